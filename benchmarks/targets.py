"""The speed targets: polars_dca against the fastest baseline, with results compared.

    python -m benchmarks.targets [PATTERN ...] [--section NAME ...] [--rows N]

Each input shape has its own process, in which a target's contenders run alternately. A ratio is
the baseline's minimum time divided by that of polars_dca. The exit code is 1 if results differ.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import peers
from benchmarks.cohorts import build_input, simulate_cohort
from benchmarks.printing import describe_machine, format_milliseconds, print_header, print_row
from benchmarks.target_definitions import SECTIONS, TARGETS
from benchmarks.timing import (
    read_memory_megabytes,
    reset_peak_memory,
    run_in_subprocess,
    time_alternately,
)
from benchmarks.workloads import check_agreement, select_names

LIBRARY = "polars_dca"


def load_input(target, path):
    frame = pl.read_ipc(path.read_bytes()).rechunk()
    return target.prepare_input(frame) if target.prepare_input else frame


def get_contenders(target):
    return {LIBRARY: target.workload, **target.baselines}


def measure_memory(name, contender, path):
    """Return the peak memory of one call above that of its input, in megabytes."""
    data = load_input(TARGETS[name], path)
    reset_peak_memory()
    initial_megabytes = read_memory_megabytes("VmRSS")
    get_contenders(TARGETS[name])[contender](data)
    return read_memory_megabytes() - initial_megabytes


def run_targets(names, path, row_count, args):
    """Print a row for each target in `names`, which share one input. Return the mismatches."""
    data, mismatches = load_input(TARGETS[names[0]], path), []
    for name in names:
        target = TARGETS[name]
        calls = {key: partial(call, data) for key, call in get_contenders(target).items()}
        if args.skip_slow_peers and target.baselines.keys() - peers.SLOW_PEERS:
            calls = {key: call for key, call in calls.items() if key not in peers.SLOW_PEERS}
        timings = time_alternately(calls, args.budget, 200 if row_count <= 1000 else 7)
        seconds, actual = timings.pop(LIBRARY)
        # Peers omit thresholds that flag no rows, and return NaN where follow-up is too short.
        allow_missing = name not in SECTIONS["core"]
        for baseline, (_, expected) in timings.items():
            if target.tolerance and not check_agreement(
                actual, expected, target.tolerance, allow_missing=allow_missing
            ):
                mismatches.append(f"{name}: {baseline} differs by more than {target.tolerance:g}")
        fastest = min(timings, key=lambda baseline: timings[baseline][0])
        baseline_seconds = timings[fastest][0]
        ratio = baseline_seconds / seconds
        memory_cells = [
            f"{run_in_subprocess(measure_memory, name, contender, path):,.0f}"
            for contender in ((LIBRARY, fastest) if args.memory else ())
        ]
        print_row(
            name,
            format_milliseconds(seconds),
            fastest,
            format_milliseconds(baseline_seconds),
            f"{ratio:.{2 if ratio < 10 else 1}f}",
            f"{target.min_ratio:.3g}" + (", **missed**" if ratio < target.min_ratio else ""),
            *memory_cells,
        )
    return mismatches


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", help="exact job names, or else substrings")
    parser.add_argument("--section", nargs="+", choices=list(SECTIONS), default=list(SECTIONS))
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--budget", type=float, default=3.0, help="seconds for each contender")
    parser.add_argument(
        "--memory", action="store_true", help="also measure peak memory, in a process per call"
    )
    parser.add_argument(
        "--skip-slow-peers",
        action="store_true",
        help="skip dcurves and oncothresh where a job has another baseline",
    )
    return parser.parse_args()


def main():
    args, names_by_shape, mismatches = parse_arguments(), {}, []
    available = [name for section in args.section for name in SECTIONS[section]]
    for name in select_names(available, args.patterns):
        target = TARGETS[name]
        shape = min(target.row_count or args.rows, args.rows), target.shape, target.prepare_input
        names_by_shape.setdefault(shape, []).append(name)
    print(f"{describe_machine()}; {args.rows:,} rows unless stated\n")
    memory_columns = ["MB", "baseline MB"] if args.memory else []
    print_header("job", "ms", "fastest baseline", "ms", "ratio", "target", *memory_columns)
    with tempfile.TemporaryDirectory() as directory:
        for (row_count, shape, _), names in names_by_shape.items():
            if not (path := Path(directory, f"{row_count} {shape}.arrow")).exists():
                frame = build_input(shape, row_count)[0] if shape else simulate_cohort(row_count)
                frame.write_ipc(path)
            mismatches += run_in_subprocess(run_targets, names, path, row_count, args)
    print("", *mismatches or ["All comparable results agree."], sep="\n")
    return bool(mismatches)


if __name__ == "__main__":
    raise SystemExit(main())
