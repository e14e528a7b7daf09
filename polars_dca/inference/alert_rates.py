"""Rates of alerts, as ratios of totals over encounters, whose own alerts are dependent."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from polars_dca.arrays import Table, iterate_segments, mark_segment_starts, mask_infinite
from polars_dca.inference.contingency import Cell, ContingencyTable
from polars_dca.inference.estimate import Estimate
from polars_dca.inference.formulas import compute_odds
from polars_dca.inference.intervals import estimate_proportion
from polars_dca.inference.net_benefit import NetBenefitContrast
from polars_dca.inference.status import compute_status
from polars_dca.inference.totals import Totals
from polars_dca.types import Array, Operand

# `tp` counts detected events and `fp` false alerts. Those with `any` count encounters.
_COMPONENTS = ("events", "non_events", "days", "tp", "fp", "alerts", "any_alert", "any_false_alert")
_COEFFICIENTS = {name: {name: 1.0} for name in _COMPONENTS} | {
    "total": {"events": 1.0, "non_events": 1.0}
}


def sum_encounters(
    rows: Table, true_counts: Array, false_counts: Array, group_count: int
) -> Totals:
    """By group and cutoff. The rows have `group`, `outcome`, `days` and possibly `cluster`."""
    is_clustered = "cluster" in rows
    order = np.lexsort([rows[name] for name in ("cluster", "group") if name in rows])
    group = rows["group"][order]
    unit_starts = np.arange(len(order))
    if is_clustered:
        unit_starts = np.flatnonzero(
            mark_segment_starts(group) | mark_segment_starts(rows["cluster"][order])
        )
    spans = list(iterate_segments(group[unit_starts]))

    values = np.empty((len(_COMPONENTS), len(order)))
    values[0] = rows["outcome"][order]
    values[1], values[2] = 1 - values[0], np.broadcast_to(rows["days"], len(order))[order]
    sums = np.zeros((len(_COMPONENTS), group_count, len(true_counts)))
    gram = np.zeros((len(_COMPONENTS), *sums.shape))
    for cutoff, (true, false) in enumerate(zip(true_counts, false_counts, strict=True)):
        true, false = true.take(order), false.take(order)
        count = true + false
        for row, each in zip(
            values[3:], (true > 0, false, count, count > 0, false > 0), strict=True
        ):
            row[:] = each
        units = np.add.reduceat(values, unit_starts, axis=1) if is_clustered else values
        for index, span in spans:
            sums[:, index, cutoff] = units[:, span].sum(axis=1)
            gram[:, :, index, cutoff] = units[:, span] @ units[:, span].T
    pairs = combinations_with_replacement(enumerate(_COMPONENTS), 2)
    products = {(first, second): gram[i, j] for (i, first), (j, second) in pairs}
    totals = dict(zip(_COMPONENTS, sums, strict=True)) | {"total": sums[0] + sums[1]}
    return Totals(totals, _COEFFICIENTS, products, is_clustered)


def estimate_alert_rates(
    totals: Totals, threshold: float | None, level: float
) -> dict[str, Operand]:
    """The columns of `alerts.simulate_policy` that follow from the totals."""
    estimates = {
        "sensitivity": estimate_proportion(
            totals, lambda sums: sums["tp"] / sums["events"], "events", level
        ),
        "alerted_rate": estimate_proportion(
            totals, lambda sums: sums["any_alert"] / sums["total"], "total", level
        ),
        "alert_ppv": estimate_proportion(
            totals, lambda sums: 1 - sums["fp"] / sums["alerts"], "alerts", level
        ),
        "alerts_per_100_days": _estimate_daily_rate(totals, level),
        "alerts_per_detection": _estimate_alerts_per_detection(totals, level),
    }
    if threshold is not None:
        estimates["net_benefit"] = _estimate_net_benefit(totals, threshold, level)
    columns = {
        "n_alerts": totals["alerts"],
        "n_false_alerts": totals["fp"],
        "n_detected": totals["tp"],
    }
    for name, estimate in estimates.items():
        columns |= estimate.to_columns(name)
    return columns | {"status": compute_status(totals.status, none_flagged=totals["alerts"] == 0)}


def _estimate_daily_rate(totals: Totals, level: float) -> Estimate:
    """Per 100 days: Student's interval on the log scale, for the units behind either total."""
    rate = mask_infinite(100 * totals["alerts"] / totals["days"])
    log_error = totals.compute_standard_error(lambda sums: np.log(sums["alerts"] / sums["days"]))
    distribution = totals.build_error_distribution("alerts", "days")
    factor = np.exp(distribution.compute_critical_value(level) * log_error)
    return Estimate(rate, lower=rate / factor, upper=rate * factor)


def _estimate_alerts_per_detection(totals: Totals, level: float) -> Estimate:
    """The reciprocal of a proportion, whose interval has a width even if every alert detects."""
    share = estimate_proportion(totals, lambda sums: sums["tp"] / sums["alerts"], "alerts", level)
    ratio = mask_infinite(totals["alerts"] / totals["tp"])
    lower, upper = (mask_infinite(ratio * share.value / end) for end in (share.upper, share.lower))
    return Estimate(ratio, lower=lower, upper=upper)


def _estimate_net_benefit(totals: Totals, threshold: float, level: float) -> Estimate:
    """False alerts repeat within encounters, so they count as fewer units of a higher cost.

    A unit has `repeats` alerts: their mean number in the encounter of a random false alert.
    """
    products = totals.cross_products
    repeats = np.fmax(products["fp", "fp"] / products["fp", "any_false_alert"], 1)
    odds = compute_odds(threshold) * repeats
    totals = replace(
        totals,
        sums={**totals.sums, "fp": totals["fp"] / repeats},
        cross_products={
            pair: each / repeats ** pair.count("fp") for pair, each in products.items()
        },
    )
    counts = {
        "tp": totals["tp"],
        "fp": totals["fp"],
        "fn": totals["events"] - totals["tp"],
        "tn": np.maximum(totals["non_events"] - totals["fp"], 0),
    }
    table = ContingencyTable.from_cells(
        {name: Cell(each, each, each) for name, each in counts.items()}
    )
    observed = totals if totals.is_clustered else replace(table.observed, sums=totals.sums)
    table = replace(table, observed=observed, totals=totals)
    return NetBenefitContrast(table, odds / (1 + odds), 0.0, None).compute_estimate(level)
