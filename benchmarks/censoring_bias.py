"""Does censoring that depends on the risk mislead?

    python -m benchmarks.censoring_bias [--replicates N]

The model is the true risk, so its O/E is 1. Its harm equals its true gain over the best default
strategy, so every verdict of `use` is false.
The exit status is 1 if a default result is outside `MAX_BIAS`, `MIN_COVERAGE` or `MAX_FALSE_USE`.
"""

import argparse
import sys

import numpy as np
import polars as pl

import polars_dca  # noqa: F401
from benchmarks.coverage_designs import DESIGNS, POPULATIONS, draw_plain
from benchmarks.printing import print_header, print_row

ROW_COUNT, TRUTH_ROW_COUNT = 2000, 2_000_000
POPULATION = POPULATIONS[1]
# The best default strategy is to treat all at the first threshold, and no one at the second.
THRESHOLDS = (0.15, 0.45)
MAX_BIAS, MIN_COVERAGE, MAX_FALSE_USE = 0.01, 0.92, 0.05


def measure_errors(frame, harms, **options):
    """The bias and coverage of O/E, and the highest share of false `use` verdicts."""
    summary = frame.calib.summary("y", "new", **options)
    false_use = max(
        frame.dca.verdict("y", "new", thresholds=threshold, harm=harm, **options)["verdict"]
        .eq("use")
        .mean()
        for threshold, harm in zip(THRESHOLDS, harms, strict=True)
    )
    coverage = summary.select(pl.lit(1).is_between("oe_lo", "oe_hi").mean()).item()
    return summary["oe"].mean() - 1, coverage, false_use


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=500)
    replicate_count, rng = parser.parse_args().replicates, np.random.default_rng(0)
    population, _ = draw_plain(POPULATION, TRUTH_ROW_COUNT, 1, rng)
    harms = population.dca.verdict("y", "new", thresholds=THRESHOLDS)["delta"]
    print_header("Design", "censoring", "O/E bias", "O/E coverage", "False use")
    has_failed = False
    for name in ("high-risk-censored", "low-risk-censored"):
        frame, options = DESIGNS[name].draw_samples(POPULATION, ROW_COUNT, replicate_count, rng)
        for censoring in ("auto", "independent"):
            bias, coverage, false_use = measure_errors(
                frame, harms, by="replicate", censoring=censoring, **options
            )
            print_row(name, censoring, f"{bias:.3f}", f"{coverage:.1%}", f"{false_use:.1%}")
            if censoring == "auto":
                has_failed |= (
                    abs(bias) >= MAX_BIAS or coverage < MIN_COVERAGE or false_use > MAX_FALSE_USE
                )
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
