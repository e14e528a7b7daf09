"""Every method, through every interface, on every shape of data.

    python -m benchmarks.input_matrix [PATTERN ...] [--rows N ...] [--interface NAME ...]

A PATTERN is a substring of "shape: job", such as "weights: AUC". The measured rows replace theirs
in `matrix.csv`. A job that raises ends the run, and the exit code is 1 if a frame method's answer
differs between interfaces or from expert NumPy. `targets.py` compares answers with the libraries.

Baselines work in memory, and run once for each model. For Parquet and the command, their time
includes reading the columns.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from polars.exceptions import ComputeError

from benchmarks import numpy_baselines, peers
from benchmarks.cohorts import SHAPES, build_input
from benchmarks.printing import describe_machine, print_header, print_row
from benchmarks.timing import run_in_subprocess, time_alternately, time_call
from benchmarks.workloads import JOBS, check_agreement, create_database

INTERFACES = ["DataFrame", "Parquet", "expression", "SQL", "command"]
MATRIX_PATH = Path(__file__).with_name("matrix.csv")
SCHEMA = {
    "rows": pl.Int64,
    **dict.fromkeys(["shape", "job", "interface"], pl.String),
    "ms": pl.Float64,
    "library": pl.String,
    **dict.fromkeys(["library_ratio", "numpy_ratio"], pl.Float64),
    "failed_baselines": pl.String,
}
NUMPY = "expert NumPy"
# Above this, libraries that take minutes are left out.
MAX_SLOW_PEER_ROWS = 10**6
# A ROC curve has a row per score, and every group of a report has its charts.
OVERSIZED = {("10 models", "ROC curve"), ("10,000 groups", "report"), ("10,000 groups", "drift")}


def select_baselines(name, shape, row_count, options):
    job_name = JOBS[name].peer_job or name
    calls = peers.select_peers(job_name, options)
    if row_count > MAX_SLOW_PEER_ROWS:
        slow = {*peers.SLOW_PEERS, "scikit-learn"} if "polarbearings" in calls else set()
        if shape != "plain":
            slow |= {"MLstatkit"}
        # This sweep joins every row with every threshold.
        if job_name in ("net benefit", "confusion") and options.keys() & {"by", "thresholds"}:
            slow |= {"polarbearings"}
        calls = {peer: call for peer, call in calls.items() if peer not in slow | {"lifelines"}}
    is_supported = options.keys() <= {"by"} and (shape, job_name) != (
        "negative scores",
        "ROC curve",
    )
    if is_supported and job_name in numpy_baselines.BASELINES:
        calls[NUMPY] = numpy_baselines.BASELINES[job_name]
    return calls


def run_baseline(call, frame, options):
    """None if it fails on the data, as on a group without events. A wrong call still raises."""
    try:
        return call(peers.cast_decimal_scores(frame), **options)
    except ValueError, ZeroDivisionError, AssertionError, ComputeError:
        return None


def list_interface_calls(job, frame, path, connection):
    calls = {
        "DataFrame": job.method and partial(job.run_on_frame, frame),
        "Parquet": job.method and partial(job.run_on_frame, pl.scan_parquet(path)),
        "expression": job.expression and partial(job.run_as_expression, frame),
        "SQL": job.method and job.sql and partial(job.run_on_table, connection),
        "command": job.command and partial(job.run_as_command, path),
    }
    return {interface: call for interface, call in calls.items() if call}


def find_mismatches(name, shape, results, run_on_frame):
    """Interfaces must agree on any shape, and expert NumPy on the plain one, without tied ranks."""
    job = JOBS[name]
    if run_on_frame is None or not results:
        return []
    expected = results["DataFrame"] if "DataFrame" in results else run_on_frame()
    expected = np.asarray(job.extract_values(expected), dtype=float)
    answers = {
        key: np.asarray(job.extract_values(results[key]), dtype=float)
        for key in results.keys() & {"Parquet", "SQL"}
    }
    if "expression" in results and isinstance(job.answer, str):
        answers["expression"] = results["expression"].drop("site", strict=False).to_numpy().ravel()
    keys = [
        key
        for key, answer in answers.items()
        if answer.shape != expected.shape or not np.allclose(answer, expected, 1e-7, 1e-7, True)
    ]
    if shape == "plain" and name in numpy_baselines.BASELINES:
        is_equal = check_agreement(expected, results[NUMPY], job.tolerance, allow_missing=False)
        keys += [] if is_equal else [NUMPY]
    return [f"{shape}: {name} by {key} differs" for key in keys]


def measure_shape(shape, row_count, names, interfaces):
    """Print and return a row for each job and interface. Also return the mismatches."""
    frame, scores, options = build_input(shape, row_count)
    models, rows, mismatches = np.atleast_1d(scores).tolist(), [], []
    with (
        tempfile.TemporaryDirectory() as directory,
        create_database(frame, directory) as connection,
    ):
        frame.write_parquet(path := Path(directory, "cohort.parquet"))
        used = {"y", *models, *(options[key] for key in ("by", "weight") if key in options)}
        columns = [column for column in frame.columns if column in used]
        read_seconds, _ = time_call(partial(pl.read_parquet, path, columns=columns), 0.5)
        for name in (name for name in names if JOBS[name].supports_input(shape, options)):
            job = JOBS[name]
            all_calls = {
                interface: partial(call, scores, **options)
                for interface, call in list_interface_calls(job, frame, path, connection).items()
            }
            calls = {key: call for key, call in all_calls.items() if key in interfaces}
            baselines = {
                peer: partial(run_baseline, call, frame, job.peer_arguments | options)
                for peer, call in select_baselines(name, shape, row_count, options).items()
            }
            max_runs = 7 if row_count > 1000 else 30
            timings = time_alternately(calls | baselines, 0.5, max_runs) if calls else {}
            results = {key: result for key, (_, result) in timings.items()}
            mismatches += find_mismatches(name, shape, results, all_calls.get("DataFrame"))
            failed = [peer for peer in baselines if peer in results and results[peer] is None]
            times = {
                peer: timings[peer][0] * len(models)
                for peer in baselines
                if results.get(peer) is not None
            }
            library = min(times.keys() - {NUMPY}, key=times.get, default=None)
            for interface in calls:
                seconds = timings[interface][0]
                extra = read_seconds if interface in ("Parquet", "command") else 0
                ratios = [
                    round_figure((times[peer] + extra) / seconds) if peer in times else None
                    for peer in (library, NUMPY)
                ]
                row = row_count, shape, name, interface, round_figure(seconds * 1e3), library
                rows.append((*row, *ratios, "; ".join(failed) or None))
                print_row(*("" if cell is None else cell for cell in rows[-1]))
    return rows, mismatches


def round_figure(value):
    return float(f"{value:.3g}")


def store_rows(rows):
    matrix = pl.DataFrame(rows, SCHEMA, orient="row")
    if MATRIX_PATH.exists():
        matrix = pl.concat([matrix, pl.read_csv(MATRIX_PATH, schema=SCHEMA)])
    orders = {"shape": SHAPES, "job": list(JOBS), "interface": INTERFACES}
    keys = [pl.col(name).cast(pl.Enum(values)) for name, values in orders.items()]
    matrix.unique(["rows", *orders], keep="first").sort("rows", *keys).write_csv(MATRIX_PATH)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 10_000_000])
    parser.add_argument("--interface", nargs="+", choices=INTERFACES, default=INTERFACES)
    args, mismatches = parser.parse_args(), []
    print(f"{describe_machine()}\n")
    print_header(*SCHEMA)
    for row_count in args.rows:
        for shape in SHAPES:
            names = [
                name
                for name in JOBS
                if (shape, name) not in OVERSIZED
                and any(pattern in f"{shape}: {name}" for pattern in args.patterns)
            ]
            if names:
                # A process for each shape, so that memory kept from one does not add to the next.
                arguments = shape, row_count, names, args.interface
                rows, differing = run_in_subprocess(measure_shape, *arguments)
                store_rows(rows)
                mismatches += differing
    print("", *mismatches or ["All answers agree."], sep="\n")
    return bool(mismatches)


if __name__ == "__main__":
    raise SystemExit(main())
