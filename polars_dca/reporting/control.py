"""The data behind the page's threshold control."""

import math
from typing import Any

from polars_dca.reporting.figures import find_axis_end
from polars_dca.reporting.formatting import (
    NOT_AVAILABLE,
    format_per_thousand,
    format_percent,
    format_rounded,
)
from polars_dca.reporting.results import CELLS, WITHHELD, ReportResults, Row
from polars_dca.reporting.usefulness import compute_rates


def build_control_data(results: ReportResults) -> dict[str, Any]:
    """A step for each of the user's thresholds, and for each at which all models have results."""
    settings, right = results.settings, find_axis_end(results)
    benefits, confusions, gains = (
        {(row["model"], row["threshold"]): row for row in rows}
        for rows in (
            results.get_rows("net_benefit"),
            results.get_rows("confusion"),
            results.get_rows("net_benefit_difference", versus=settings.models[0]),
        )
    )
    shared = {t for _, t in benefits if all((model, t) in benefits for model in settings.models)}
    thresholds = sorted({t for t in shared if 0 < t <= right} | {*settings.thresholds}) or [0]

    def build_step(threshold: float) -> dict[str, Any]:
        rows = [
            (
                confusions.get((model, settings.cutoffs.get(model, threshold)), {}),
                benefits.get((model, threshold), {}),
                gains.get((model, threshold), {}),
            )
            for model in settings.models
        ]
        return {
            "threshold": threshold,
            "label": format_percent(threshold),
            "counts": [_format_counts(confusion, benefit) for confusion, benefit, _ in rows],
            "points": [_list_points(threshold, *each) for each in rows],
        }

    start = settings.thresholds[0] if settings.thresholds else results.prevalence or 0
    return {
        "steps": [*map(build_step, thresholds)],
        "start": min(range(len(thresholds)), key=lambda index: abs(thresholds[index] - start)),
    }


def _format_counts(confusion: Row, benefit: Row) -> list[str]:
    if (rates := compute_rates(confusion)) is None or benefit.get("net_benefit") is None:
        return [NOT_AVAILABLE if confusion else WITHHELD] * (len(CELLS) + 1)
    return [*map(format_per_thousand, rates), format_rounded(1000 * benefit["net_benefit"])]


def _list_points(
    threshold: float, confusion: Row, benefit: Row, gain: Row
) -> dict[str, list[float]]:
    """One model's position on each chart."""
    sensitivity, specificity = confusion.get("sensitivity"), confusion.get("specificity")
    points = {
        "decision": [threshold, benefit.get("net_benefit")],
        "difference": [threshold, gain.get("delta")],
        "roc": [None if specificity is None else 1 - specificity, sensitivity],
        "precision": [sensitivity, confusion.get("ppv")],
    }
    return {
        chart: [float(f"{value:.4g}") for value in point]
        for chart, point in points.items()
        if all(value is not None and math.isfinite(value) for value in point)
    }
