"""How often does each 95% interval cover the truth?

    python -m benchmarks.coverage [--replicates N] [DESIGN ...]

A default interval that is given must cover at least 90% everywhere, and 93% to 97% from 100 events
and 30 clusters. The exit status is 1 if a cell is outside that rule beyond Monte Carlo error.
"""

import argparse
import math
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

import polars_dca  # noqa: F401
from benchmarks.coverage_designs import (
    CENSORING_OPTIONS,
    DESIGNS,
    POPULATIONS,
    draw_plain,
)
from benchmarks.printing import print_header, print_row

TRUTH_ROW_COUNT, MAX_BATCH_ROWS = 500_000, 2_000_000
# In Monte Carlo standard errors. Among 2,000 cells on a bound, chance takes one this far past it.
TOLERANCE = 3.3
METRICS = {
    "AUC": "auc",
    "Sens": "sensitivity",
    "Spec": "specificity",
    "PPV": "ppv",
    "NPV": "npv",
    "Slope": "slope",
    "Intercept": "intercept",
    "citl": "citl",
    "O/E": "oe",
    "Brier": "brier",
    "Scaled Brier": "brier_scaled",
    "Log loss": "log_loss",
}
CENSORED_METRICS = {"Harrell's C": "harrell_c", "Uno's C": "uno_c"}
STATISTICS = [*METRICS, "ΔAUC", "Curve", "ICI at 0", "ICI", "Bin", "NB", "ΔNB", *CENSORED_METRICS]


def compute_intervals(frame, threshold, options):
    """Each statistic's result and column. A case-control sample has no calibration statistics."""
    call, at = ("y", "new"), {"thresholds": threshold}
    shared = {name: value for name, value in options.items() if name != "prevalence"}
    is_case_control = "prevalence" in options
    metrics = dict(list(METRICS.items())[: 3 if is_case_control else None])
    if "time" in options:
        metrics |= CENSORED_METRICS
    table = frame.dca.compute_metrics(*call, metrics=list(metrics.values()), **at, **shared)
    results = {name: (table.filter(metric=metric), "estimate") for name, metric in metrics.items()}
    results |= {
        "ΔAUC": (frame.roc.compare(*call, versus="old", **shared), "delta"),
        "NB": (frame.dca.net_benefit(*call, **at, **options), "net_benefit"),
        "ΔNB": (frame.dca.compare(*call, versus="old", **at, **options), "delta"),
    }
    if not is_case_control:
        bins = frame.calib.bins(*call, bins=[threshold, 2 * threshold], **shared)
        results["Bin"] = bins.filter(bin=2), "observed"
        results["Curve"] = frame.calib.curve(*call, at=threshold, **shared), "observed"
        indices = frame.dca.compute_metrics("y", ["new", "old"], metrics="ici", **shared)
        results["ICI at 0"] = indices.filter(model="new"), "estimate"
        results["ICI"] = indices.filter(model="old"), "estimate"
    return results


@cache
def compute_true_values(population, follow_up):
    """From one large sample with complete follow-up. Harrell's index depends on the censoring."""
    rng = np.random.default_rng(0)
    frame, options = draw_plain(population, TRUTH_ROW_COUNT, 1, rng)
    true_values = {"ICI at 0": 0.0}
    if follow_up:
        censored = follow_up.censor_rows(frame, rng).roc.concordance(
            "y", "new", **CENSORING_OPTIONS
        )
        true_values["Harrell's C"] = censored["concordance"].item()
        frame = replace(follow_up, censoring_rate=1e-12).censor_rows(frame, rng)
        options = CENSORING_OPTIONS | {"censoring": "independent"}
    results = compute_intervals(frame, population.prevalence, options)
    return {name: result[column].item() for name, (result, column) in results.items()} | true_values


def measure_coverage(design, population, event_count, replicate_count):
    """By statistic: how many intervals were `given`, and the share of those that cover."""
    rng, row_count = np.random.default_rng(1), round(event_count / population.prevalence)
    batch_count = math.ceil(row_count * replicate_count / MAX_BATCH_ROWS)
    batches = []
    for _ in range(batch_count):
        frame, options = design.draw_samples(
            population, row_count, replicate_count // batch_count, rng
        )
        truth = compute_true_values(population, design.follow_up)
        results = compute_intervals(frame, population.prevalence, options | {"by": "replicate"})
        batches += [
            result.select(
                statistic=pl.lit(name),
                covers=pl.lit(truth[name]).is_between(f"{column}_lo", f"{column}_hi"),
            )
            for name, (result, column) in results.items()
        ]
    covers = pl.col("covers")
    return pl.concat(batches).group_by("statistic").agg(given=covers.count(), rate=covers.mean())


def build_violation_expression():
    """Whether a cell's `rate` is outside the rule by more than Monte Carlo error."""

    def compute_margin(bound):
        return TOLERANCE * (bound * (1 - bound) / pl.col("given")).sqrt()

    lowest = pl.when("is_large").then(0.93).otherwise(0.9)
    is_too_high = pl.col("is_large") & (pl.col("rate") > 0.97 + compute_margin(0.97))
    return (pl.col("rate") < lowest - compute_margin(lowest)) | is_too_high


def simulate_cells(design_names, replicate_count):
    """Print a row per scenario, and return a row per scenario and statistic."""
    print_header("Design", "Population", "Events", *STATISTICS)
    scenarios = []
    for name in design_names:
        design = DESIGNS[name]
        for population in POPULATIONS:
            for event_count in design.event_counts:
                cells = measure_coverage(design, population, event_count, replicate_count)
                rates = dict(cells.select("statistic", "rate").iter_rows())
                percentages = (format_percentage(rates.get(each)) for each in STATISTICS)
                print_row(name, population.name, event_count, *percentages)
                scenarios.append(
                    cells.with_columns(
                        scenario=pl.lit(f"{name}, {population.name}, {event_count} events"),
                        is_large=event_count >= 100 and (design.site_count or math.inf) >= 30,
                    )
                )
    return pl.concat(scenarios)


def print_ranges(cells, replicate_count):
    """A range leaves out the cells in which under a tenth of the samples have an interval."""
    print()
    print_header("Statistic", "Everywhere", "From 100 events and 30 clusters")
    for name in STATISTICS:
        own = cells.filter(pl.col("given") >= replicate_count / 10, statistic=name)
        ranges = (
            f"{format_percentage(rates.min())} to {format_percentage(rates.max())}"
            if len(rates)
            else ""
            for rates in (own["rate"], own.filter("is_large")["rate"])
        )
        print_row(name, *ranges)


def format_percentage(rate):
    return "" if rate is None else f"{100 * rate:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", choices=list(DESIGNS))
    parser.add_argument("--replicates", type=int, default=2000)
    arguments = parser.parse_args()
    cells = simulate_cells(arguments.designs or DESIGNS, arguments.replicates)
    print_ranges(cells, arguments.replicates)
    violations = cells.filter(build_violation_expression())
    for cell in violations.iter_rows(named=True):
        print(
            f"Outside the rule: {cell['statistic']} covers {cell['rate']:.1%} in {cell['scenario']}"
        )
    sys.exit(not violations.is_empty())


if __name__ == "__main__":
    main()
