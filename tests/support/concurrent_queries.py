"""Collect eight queries of each method at once, and print one JSON line per comparison.

This runs as a subprocess, because a deadlocked Polars thread pool cannot be interrupted.
"""

import json
import traceback
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import polars as pl

import polars_dca as pdca
from tests.support.assertions import assert_frames_close
from tests.support.cohorts import simulate_cohort
from tests.support.combinations import ALL_METHODS

QUERY_COUNT = 8
FIT_METHODS = {"apply_logistic": "logistic", "apply_isotonic": "isotonic"}
# One call for each method and each value of its `method` argument.
DISTINCT_CALLS = {
    (method, arguments.get("method")): name
    for name, (method, arguments) in reversed(ALL_METHODS.items())
}
QUERY_NAMES = [*sorted(DISTINCT_CALLS.values()), *FIT_METHODS]


def build_query(name, frame):
    frame = frame.filter(pl.col("k") > 0)
    if name in FIT_METHODS:
        return frame.calib.apply(frame.calib.fit("y", "a", method=FIT_METHODS[name], by="site"))
    method, arguments = ALL_METHODS[name]
    namespace, function = method.split(".")
    return getattr(getattr(pdca, namespace), function)(frame, "y", "a", by="site", **arguments)


def collect_together(name, frames):
    return pl.collect_all([build_query(name, frame.lazy()) for frame in frames])


def collect_from_threads(name, frames):
    barrier = Barrier(len(frames))

    def collect_query(frame):
        barrier.wait()
        return build_query(name, frame.lazy()).collect()

    with ThreadPoolExecutor(len(frames)) as executor:
        return list(executor.map(collect_query, frames))


COLLECTORS = {"collect_all": collect_together, "threads": collect_from_threads}


def main():
    # Adjacent queries have different rows, so state shared between queries changes a result.
    frames = [simulate_cohort(200, seed) for seed in range(2)]
    repeat_count = QUERY_COUNT // len(frames)
    for name in QUERY_NAMES:
        expected = [build_query(name, frame) for frame in frames] * repeat_count
        for mode, collect in COLLECTORS.items():
            error = None
            try:
                for pair in zip(collect(name, frames * repeat_count), expected, strict=True):
                    assert_frames_close(*pair)
            except Exception:
                error = traceback.format_exc()
            print(json.dumps([name, mode, error]), flush=True)


if __name__ == "__main__":
    main()
