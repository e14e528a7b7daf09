"""The panels of the first screen: for each model and topic, a figure and one plain sentence."""

from polars_dca.reporting import criteria
from polars_dca.reporting.formatting import format_percent
from polars_dca.reporting.group_findings import assess_drift, assess_sites, assess_subgroups
from polars_dca.reporting.results import ReportResults
from polars_dca.reporting.text import Finding, State, describe_status
from polars_dca.reporting.usefulness import (
    describe_alternative,
    describe_counts,
    describe_ranges,
    find_blocking_status,
)

_SLOPE_EVIDENCE = {
    "too extreme": "observed risks vary less than it predicts",
    "too moderate": "observed risks vary more than it predicts",
    "in the wrong order": "observed risks fall as its own rise",
}


def list_findings(results: ReportResults, model: str) -> dict[str, Finding]:
    """By topic. A topic is also the anchor of its section."""
    findings = {
        "usefulness": _assess_usefulness(results, model),
        "discrimination": _assess_discrimination(results, model),
        "calibration": _assess_calibration(results, model),
        "subgroups": assess_subgroups(results, model),
        "drift": assess_drift(results, model),
    }
    return findings | {"sites": assess_sites(results, model)} if results.site_count else findings


def _build_unjudged(status: str) -> Finding:
    return Finding("unclear", "No estimate", [f"Not judged, because {describe_status(status)}."])


def _assess_usefulness(results: ReportResults, model: str) -> Finding:
    ranges, verdicts = describe_ranges(results, model), results.get_rows("verdict", model=model)
    if status := find_blocking_status(results, model):
        return _build_unjudged(status)
    if not results.settings.thresholds:
        if not ranges:
            sentence = "It does not clearly beat treating everyone and no one at any threshold."
            return Finding("concern", "No clear benefit", [sentence])
        sentence = "At these thresholds it beats both treating everyone and treating no one."
        if model in results.settings.cutoffs:
            sentence = f"It {describe_counts(results, model, 0)}."
        return Finding("good", f"Helps {ranges.partition(' (')[0]}", [sentence])
    verdict = next(row for row in verdicts if row["status"] == "ok")
    at = format_percent(verdict["threshold"])
    outcomes: dict[str, tuple[State, str]] = {
        "use": ("good", f"Helps at {at}"),
        "unclear": ("unclear", f"Unclear at {at}"),
        "do_not_use": ("concern", f"Does not help at {at}"),
        "no_difference": ("concern", f"Same as {describe_alternative(verdict)} at {at}"),
    }
    helps = f"; it helps {ranges}" if ranges else ""
    sentence = f"It {describe_counts(results, model, verdict['threshold'])}{helps}."
    return Finding(*outcomes[verdict["verdict"]], [sentence])


def _assess_discrimination(results: ReportResults, model: str) -> Finding:
    row = results.get_row("auc", model=model)
    if row["auc_lo"] is None:
        return _build_unjudged(row["status"])
    figure = f"AUC {row['auc']:.2f}"
    if row["auc_hi"] < 0.5:
        sentence = "Cases get lower scores than non-cases: the score runs the wrong way."
        return Finding("concern", figure, [sentence], ["its scores run the wrong way"])
    if row["auc_lo"] <= 0.5:
        return Finding("unclear", figure, ["It does not clearly rank cases better than chance."])
    sentence = f"It ranks a case above a non-case {min(row['auc'], 0.99):.0%} of the time."
    return Finding("good", figure, [sentence])


def _assess_calibration(results: ReportResults, model: str) -> Finding:
    if model in results.settings.cutoffs:
        return Finding("not_assessed", "Does not apply", ["This score is not a predicted risk."])
    row, fit = (results.get_row(name, model=model) for name in ("summary", "cox"))
    if row["oe_lo"] is None:
        return _build_unjudged(row["status"])
    figure = f"O/E {row['oe']:.2f}" + (
        "" if fit["slope"] is None else f", slope {fit['slope']:.2f}"
    )
    predicted, observed = (format_percent(row[name], 3) for name in ("predicted", "observed"))
    means = f"it predicts {predicted} on average, and {observed} is observed"
    concerns, evidence = [], []
    if criteria.is_miscalibrated(row, "oe"):
        concerns.append("too high" if row["oe"] < 1 else "too low")
        evidence.append(means)
    if criteria.is_miscalibrated(fit, "slope"):
        spread = "too extreme" if fit["slope"] < 1 else "too moderate"
        concerns.append("in the wrong order" if fit["slope_hi"] < 0 else spread)
        evidence.append(_SLOPE_EVIDENCE[concerns[-1]])
    if concerns:
        concern = f"risks are {' and '.join(concerns)}"
        return Finding(
            "concern", figure, [f"Its {concern}: {'; '.join(evidence)}."], [f"its {concern}"]
        )
    limits = row["oe_lo"], row["oe_hi"], fit["slope_lo"], fit["slope_hi"]
    if any(limit is None or criteria.is_outside_bounds(limit) for limit in limits):
        return Finding(
            "unclear", figure, [f"A large error is neither shown nor ruled out: {means}."]
        )
    return Finding("good", figure, [f"Its risks are about right: {means}."])
