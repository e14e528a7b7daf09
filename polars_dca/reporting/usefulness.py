"""Sentences on what acting on a model does. Counts come before any net figure."""

import polars as pl

from polars_dca.inference.formulas import compute_odds
from polars_dca.inference.net_benefit import TREAT_ALL
from polars_dca.reporting.formatting import (
    format_interval,
    format_per_thousand,
    format_percent,
    format_rounded,
)
from polars_dca.reporting.results import CELLS, WITHHELD, ReportResults, Row
from polars_dca.reporting.text import Text, describe_status, get_name, pluralize_unit


def compute_rates(confusion: Row) -> list[float] | None:
    """The four cells as fractions. Under censoring, an estimated cell can be negative."""
    if any(confusion.get(cell) is None for cell in CELLS):
        return None
    total = sum(confusion[cell] for cell in CELLS)
    return [max(confusion[cell], 0) / total for cell in CELLS]


def describe_counts(results: ReportResults, model: str, threshold: float) -> str:
    """What follows the model's name. It is empty without an estimate."""
    if (rates := compute_rates(results.get_confusion(model, threshold))) is None:
        return ""
    tp, fp, fn, _ = rates
    found, alarms, cases = map(format_per_thousand, (tp, fp, tp + fn))
    return (
        f"finds {found} of the {cases} cases in 1,000 {pluralize_unit(results.settings)}, "
        f"and raises {alarms} false alarms"
    )


def describe_ranges(results: ReportResults, model: str, *, is_recalibrated: bool = False) -> str:
    """Such as "from 2% to 40%". It is empty if the model helps at no threshold."""
    ranges = results.get_frame("threshold_ranges", model=model, is_recalibrated=is_recalibrated)
    if ranges.is_empty():
        return ""
    widest = ranges.sort(pl.col("upper") / pl.col("lower"), maintain_order=True).row(-1, named=True)
    lower, upper = format_percent(widest["lower"]), format_percent(widest["upper"])
    text = f"at {lower}" if lower == upper else f"from {lower} to {upper}"
    return f"{text} (and at some others)" if ranges.height > 1 else text


def find_blocking_status(results: ReportResults, model: str) -> str | None:
    """The status that prevents every verdict on the model, if there is one."""
    statuses = results.get_frame("verdict", model=model)["status"].to_list()
    return None if "ok" in statuses else next(iter(statuses), WITHHELD)


def describe_alternative(verdict: Row) -> str:
    return "treating everyone" if verdict["best_alternative"] == TREAT_ALL else "treating no one"


def describe_benefit(results: ReportResults, verdict: Row) -> Text:
    """The counts, then the gain over the better default strategy."""
    model, threshold, settings = verdict["model"], verdict["threshold"], results.settings
    name = get_name(settings, model)
    if verdict["status"] != "ok":
        return [name, f" cannot be judged, because {describe_status(verdict['status'])}."]
    text: Text = [name, f" {describe_counts(results, model, threshold)}."]
    alternative = describe_alternative(verdict)
    if verdict["verdict"] == "no_difference":
        return [*text, f" That is the same as {alternative}."]
    if threshold:
        text.append(f" At this threshold one case is worth {1 / compute_odds(threshold):.3g}")
        text.append(" false alarms.")
    gain = format_gain(results, *(verdict[f"delta{end}"] for end in ("", "_lo", "_hi")))
    return [*text, f" The net gain over {alternative} is {gain}."]


def describe_comparison(results: ReportResults, gain: Row) -> Text:
    name, other = (get_name(results.settings, gain[key]) for key in ("model", "versus"))
    delta, lo, hi = gain["delta"], gain["delta_lo"], gain["delta_hi"]
    if delta == gain["delta_se"] == 0:
        return [name, " and ", other, f" flag the same {pluralize_unit(results.settings)}."]
    if lo > 0:
        return [name, " beats ", other, f" by {format_gain(results, delta, lo, hi)}."]
    if hi < 0:
        return [other, " beats ", name, f" by {format_gain(results, -delta, -hi, -lo)}."]
    size = format_gain(results, delta, lo, hi)
    return ["It is unclear whether ", name, " beats ", other, f": the difference is {size}."]


def format_gain(results: ReportResults, value: float, lo: float, hi: float) -> str:
    interval = format_interval(results.settings.level, 1000 * lo, 1000 * hi)
    return f"{format_rounded(1000 * value)} cases per 1,000 ({interval})"
