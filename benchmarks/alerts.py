"""`alerts.simulate_policy` against a plain loop, and its memory on a large Parquet scan.

    python -m benchmarks.alerts [--stays N] [--copies N]

A stay has about 96 predictions. The scan reads `--copies` of them, each with its own keys.
"""

import argparse
import tempfile
from datetime import timedelta
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import polars as pl

import polars_dca as pdca
from benchmarks.printing import format_milliseconds, print_header, print_row
from benchmarks.timing import (
    measure_call,
    run_in_subprocess,
    time_alternately,
)

CUTOFFS = range(3, 13)
SNOOZE, WINDOW, LEAD = (timedelta(hours=each) for each in (8, 12, 1))


def count_alerts(scores, stays):
    policy = scores.alerts.simulate_policy(
        "ews",
        cutoffs=CUTOFFS,
        snooze=SNOOZE,
        threshold=0.1,
        start="admitted",
        end="discharged",
        encounters=stays,
        key="stay_id",
        timestamp="scored_at",
        onset="sepsis_at",
        window=WINDOW,
        lead=LEAD,
    )
    return policy.lazy().select("n_false_alerts", "n_detected").collect().rows()


def count_alerts_in_loop(scores, stays):
    """Two counts per cutoff, without validation or intervals. Each row is labelled only once."""
    onsets = dict(stays.select("stay_id", "sepsis_at").iter_rows())
    ordered = scores.select("stay_id", "scored_at", "ews").sort("stay_id", "scored_at")
    false_alerts, detections = dict.fromkeys(CUTOFFS, 0), dict.fromkeys(CUTOFFS, 0)
    for stay, rows in groupby(ordered.iter_rows(), itemgetter(0)):
        onset = onsets[stay]
        labeled = [
            (time, score, onset is not None and time >= onset - LEAD - WINDOW)
            for _, time, score in rows
            if onset is None or time <= onset - LEAD
        ]
        for cutoff in CUTOFFS:
            last_alert, is_detected = None, False
            for time, score, is_positive in labeled:
                if score >= cutoff and (last_alert is None or time - last_alert >= SNOOZE):
                    last_alert, is_detected = time, is_detected or is_positive
                    false_alerts[cutoff] += not is_positive
            detections[cutoff] += is_detected
    return list(zip(false_alerts.values(), detections.values(), strict=True))


def measure_scan(directory, copy_count):
    scores, stays = (
        pl.scan_parquet([directory / f"{name}_{copy}.parquet" for copy in range(copy_count)])
        for name in ("scores", "stays")
    )
    return measure_call(lambda: count_alerts(scores, stays))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stays", type=int, default=105_000)
    parser.add_argument("--copies", type=int, default=10)
    arguments = parser.parse_args()
    frames = scores, stays = pdca.datasets.early_warning(arguments.stays)
    calls = {each: lambda each=each: each(*frames) for each in (count_alerts, count_alerts_in_loop)}
    (seconds, actual), (loop_seconds, expected) = time_alternately(calls).values()
    if actual != expected:
        raise SystemExit(f"The results differ: {actual} and {expected}.")
    print_header("predictions", "ms", "plain loop, ms", "ratio")
    times = map(format_milliseconds, (seconds, loop_seconds))
    print_row(f"{scores.height:,}", *times, f"{loop_seconds / seconds:.1f}")

    print_header("predictions from Parquet", "s", "peak MB")
    with tempfile.TemporaryDirectory() as name:
        for copy in range(arguments.copies):
            for kind, frame in (("scores", scores), ("stays", stays)):
                shifted = frame.with_columns(pl.col("stay_id") + copy * arguments.stays)
                shifted.write_parquet(Path(name) / f"{kind}_{copy}.parquet", compression="lz4")
        for copy_count in sorted({1, arguments.copies}):
            seconds, megabytes = run_in_subprocess(measure_scan, Path(name), copy_count)
            print_row(f"{scores.height * copy_count:,}", f"{seconds:.1f}", f"{megabytes:,.0f}")


if __name__ == "__main__":
    main()
