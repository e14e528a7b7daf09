"""Time and peak memory on Parquet files that exceed the memory budget.

    python -m benchmarks.scale DIRECTORY [SECTION ...] [--job PATTERN ...] [--rows N]

Missing files are written to DIRECTORY: 4 GB, or 11 GB for a billion rows. The `data` section only
writes them. Each measurement runs in its own process, and reports that process's peak memory.
"""

import argparse
import resource
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import polars as pl

from benchmarks.cohorts import HORIZON, simulate_cohort
from benchmarks.printing import describe_machine, print_header, print_row
from benchmarks.timing import measure_call, run_in_subprocess
from benchmarks.workloads import JOBS, connect_with_macros, select_names

ROWS_PER_FILE = 10_000_000
# Files after this many have only the columns `y` and `p`.
FULL_FILE_COUNT = 10
MEMORY_LIMIT_BYTES = 4 * 10**9
READ_JOB = "reading the columns"
GROWTH_JOBS = [READ_JOB, "net benefit", "Cox calibration", "AUC", "compute_metrics"]
# Two need memory for every row, and two need columns that the files lack.
OMITTED_JOBS = {"ROC curve", "concordance", "compare_subgroups", "drift"}
FRAME_JOBS = [
    name
    for name, job in JOBS.items()
    if job.method and job.supports_input("plain", {}) and name not in OMITTED_JOBS
]
# Each section's default row count and title.
SECTIONS = {
    "data": (10**8, "files"),
    "memory": (10**8, "500 MB Polars budget"),
    "sql": (10**8, "1 GB DuckDB limit"),
    "growth": (10**8, "and a tenth of them"),
    "designs": (10**7, "study designs"),
    "billion": (10**9, "4 GB process limit"),
}


def write_missing_files(directory, row_count):
    """Return the paths of files that total `row_count` rows. Each file has its own seed."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = []
    for seed, offset in enumerate(range(0, row_count, ROWS_PER_FILE)):
        file_row_count = min(ROWS_PER_FILE, row_count - offset)
        path = directory / f"part{seed:03}-{file_row_count}.parquet"
        if not path.exists():
            frame, temporary = simulate_cohort(file_row_count, seed=seed), path.with_suffix(".tmp")
            (frame if seed < FULL_FILE_COUNT else frame.select("y", "p")).write_parquet(temporary)
            temporary.replace(path)
        paths.append(path)
    return paths


def measure_polars(name, paths, options):
    frame = pl.scan_parquet(paths, extra_columns="ignore", missing_columns="insert")
    if name == READ_JOB:
        return measure_call(frame.select(pl.col("y", "p").sum()).collect)
    if "time" in options:
        frame = frame.with_columns(y="failed")
    return measure_call(lambda: JOBS[name].run_on_frame(frame, **options))


def measure_with_memory_limit(name, paths, options):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    return measure_polars(name, paths, options)


def measure_duckdb(name, paths, options):
    spill_directory = str(paths[0].parent / "spill")
    connection = connect_with_macros(memory_limit="1GB", temp_directory=spill_directory)
    connection.read_parquet([str(path) for path in paths]).create_view("cohort")
    return measure_call(lambda: JOBS[name].run_on_table(connection, **options))


@dataclass
class Case:
    job: str
    row_count: int
    label_suffix: str = ""
    options: dict = field(default_factory=dict)
    measure: Callable = measure_polars
    budget_megabytes: int = 500

    @property
    def label(self):
        return self.job + self.label_suffix


def generate_cases(section, row_count):
    match section:
        case "memory":
            for name in [READ_JOB, *FRAME_JOBS]:
                yield Case(name, row_count)
            for name in [*GROWTH_JOBS[1:], "quantile bins"]:
                yield Case(name, row_count, " by 200 groups", {"by": "site"})
        case "sql":
            for name in FRAME_JOBS:
                if JOBS[name].sql:
                    yield Case(name, row_count, measure=measure_duckdb)
        case "designs":
            yield Case("net benefit", row_count, ", clusters of 10 rows", {"cluster": "patient"})
            for name in ("net benefit", "AUC", "summary", "quantile bins", "Cox calibration"):
                for column, label in (("day", "whole days"), ("time", "distinct times")):
                    options = {"time": column, "horizon": HORIZON}
                    yield Case(name, row_count, f", censored, {label}", options)
        case "growth":
            for count in (row_count // 10, row_count):
                for name, budget in [*((name, 16_000) for name in GROWTH_JOBS), ("AUC", 100)]:
                    suffix = f", {count:,} rows, {budget:,} MB Polars budget"
                    yield Case(name, count, suffix, budget_megabytes=budget)
        case "billion":
            for name in GROWTH_JOBS:
                yield Case(
                    name,
                    row_count,
                    measure=measure_with_memory_limit,
                    budget_megabytes=2000,
                )


def run_case(case, directory):
    paths = write_missing_files(directory, case.row_count)
    environment = {"POLARS_OOC_MEMORY_BUDGET_MB": str(case.budget_megabytes)}
    try:
        seconds, megabytes = run_in_subprocess(
            case.measure, case.job, paths, case.options, **environment
        )
    except duckdb.OutOfMemoryException:
        print_row(case.label, "out of memory", "")
    else:
        print_row(case.label, f"{seconds:.1f}", f"{megabytes:,.0f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS))
    parser.add_argument("--job", nargs="+", default=[], help="exact names, or else substrings")
    parser.add_argument("--rows", type=int, help="overrides each section's row count")
    args = parser.parse_args()
    sections = args.sections or ["memory", "sql", "growth", "designs"]
    row_counts = {section: args.rows or SECTIONS[section][0] for section in sections}
    cases = {section: [*generate_cases(section, count)] for section, count in row_counts.items()}
    labels = select_names([case.label for group in cases.values() for case in group], args.job)
    print(describe_machine())
    for section, row_count in row_counts.items():
        if section == "data":
            print(*write_missing_files(args.directory, row_count), sep="\n")
        elif selected := [case for case in cases[section] if case.label in labels]:
            print()
            print_header(f"{row_count:,} rows, {SECTIONS[section][1]}", "s", "MB")
            for case in selected:
                run_case(case, args.directory)


if __name__ == "__main__":
    main()
