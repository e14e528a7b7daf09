"""The headlines. Each follows from the numbers, and is qualified by every concern."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from polars_dca.reporting import usefulness
from polars_dca.reporting.findings import list_findings
from polars_dca.reporting.formatting import format_percent
from polars_dca.reporting.results import ReportResults, Row
from polars_dca.reporting.text import Text, describe_status, get_name, join_texts


class Conclusion(NamedTuple):
    """verdict: One of `dca.verdict`, "caution" (use, but with a concern) or "recalibrate"."""

    verdict: str
    headline: Text
    reasons: list[Text]

    @property
    def text(self) -> Text:
        return join_texts([self.headline, *self.reasons], " ", " ")


def build_conclusions(results: ReportResults) -> list[Conclusion]:
    """One per threshold, or one over all thresholds if none was given."""
    warnings = {
        model: [[*each.warning] for each in list_findings(results, model).values() if each.warning]
        for model in results.settings.models
    }
    if not results.settings.thresholds:
        return [_conclude_over_ranges(results, warnings)]
    return [_conclude_at(results, threshold, warnings) for threshold in results.settings.thresholds]


def _finish_conclusion(
    verdict: str, headline: Text, warnings: list[Text], reasons: list[Text]
) -> Conclusion:
    if not warnings:
        return Conclusion(verdict, [*headline, "."], reasons)
    link = ", but with caution: " if verdict == "use" else ". Note that "
    headline = [
        *headline,
        link,
        *join_texts(warnings, "; ", "; and " if warnings[2:] else ", and "),
        ".",
    ]
    return Conclusion("caution" if verdict == "use" else verdict, headline, reasons)


def _conclude_over_ranges(results: ReportResults, warnings: dict[str, list[Text]]) -> Conclusion:
    settings = results.settings

    def sum_gains(model: str) -> float:
        """The area between the decision curve and the better default, where it is clear."""
        rows = results.get_frame("verdict", model=model)
        widths = rows["threshold"].diff().fill_null(rows["threshold"])
        return float((rows["delta"] * widths).filter(rows["verdict"] == "use").sum())

    def describe_model(model: str) -> Text:
        name, ranges = get_name(settings, model), usefulness.describe_ranges(results, model)
        if ranges:
            return [name, " helps ", "at thresholds " if ranges.startswith("from") else "", ranges]
        if status := usefulness.find_blocking_status(results, model):
            return [name, f" cannot be judged, because {describe_status(status)}"]
        return [name, " is not shown to help at any threshold"]

    best, *others = ranked = sorted(settings.models, key=sum_gains, reverse=True)
    after = {
        model: ranges
        for model in ranked
        if (ranges := usefulness.describe_ranges(results, model, is_recalibrated=True))
    }
    verdict, subject, headline = "use", best, describe_model(best)
    if not usefulness.describe_ranges(results, best):
        verdict = "unclear"
        if after:
            verdict, subject, others = "recalibrate", next(iter(after)), ranked
            name = get_name(settings, subject)
            headline = ["Recalibrate ", name, f" first: it then helps {after.pop(subject)}"]
    reasons = [[*describe_model(model), "."] for model in others]
    reasons += [
        ["Recalibrated, ", get_name(settings, model), f" would help {ranges}."]
        for model, ranges in after.items()
    ]
    reasons.append(["No threshold was given. Choose the risk at which you would act."])
    return _finish_conclusion(verdict, headline, warnings[subject], reasons)


def _conclude_at(
    results: ReportResults, threshold: float, warnings: dict[str, list[Text]]
) -> Conclusion:
    settings, at = results.settings, f" at {format_percent(threshold)}"
    verdicts = {row["model"]: row for row in results.get_rows("verdict", threshold=threshold)}

    # A model that is shown to help comes before one that only looks better.
    def rank_model(name: str) -> tuple[bool, float]:
        gain = verdicts[name]["delta"]
        return verdicts[name]["verdict"] == "use", -math.inf if gain is None else gain

    best, *others = sorted(verdicts, key=rank_model, reverse=True)
    gains = [
        row
        for row in results.get_rows("net_benefit_difference", threshold=threshold)
        if best in (row["model"], row["versus"]) and row["delta_lo"] is not None
    ]
    name, verdict = get_name(settings, best), verdicts[best]["verdict"]
    reasons = [usefulness.describe_benefit(results, verdicts[best])]
    reasons += [usefulness.describe_comparison(results, row) for row in gains]
    if verdict == "use" and settings.is_paired and len(gains) < len(others):
        reasons.append(["A paired comparison is withheld, since it would describe too few people."])
    if verdict == "use" and others and not settings.is_paired:
        reasons.append(["The data do not pair the models, so their difference is not tested."])
    recalibrated = results.get_rows("recalibration", threshold=threshold, is_useful=True)
    recalibrated.sort(key=lambda row: -row["net_benefit"])
    reasons += [
        _describe_recalibration(results, row)
        for row in recalibrated
        if verdict != "use" or row["model"] == best
    ]

    if verdict == "use":
        alternative = _find_unbeaten_model(results, threshold, best, others, gains)
        if alternative is None:
            headline = ["The evidence supports using ", name, at]
            return _finish_conclusion("use", headline, warnings[best], reasons)
        headline = [
            name,
            f" helps{at}, but it is unclear whether it beats ",
            get_name(settings, alternative),
        ]
        return _finish_conclusion("unclear", headline, warnings[best], reasons)
    if recalibrated:
        model = recalibrated[0]["model"]
        headline = ["Recalibrate ", get_name(settings, model), f" before using it{at}"]
        return _finish_conclusion("recalibrate", headline, warnings[model], reasons)
    if any(row["verdict"] == "unclear" for row in verdicts.values()):
        verdict, headline = "unclear", ["The evidence for ", name, f"{at} is unclear"]
        if verdicts[best]["verdict"] != "unclear":
            headline = [f"No model is shown to help{at}"]
            return _finish_conclusion(verdict, headline, [], reasons)
    elif verdict == "no_difference":
        default = usefulness.describe_alternative(verdicts[best])
        headline = ["Using ", name, f"{at} is the same as {default}"]
    elif others:
        return _finish_conclusion(verdict, [f"Do not use any of these models{at}"], [], reasons)
    else:
        headline = ["Do not use ", name, at]
    return _finish_conclusion(verdict, headline, warnings[best], reasons)


def _find_unbeaten_model(
    results: ReportResults, threshold: float, best: str, others: list[str], gains: Sequence[Row]
) -> str | None:
    """The model that the others are compared with stays preferred until one of them beats it."""
    reference = results.settings.models[0]
    if best == reference or not results.settings.is_paired:
        return None
    beaten = {row["versus"] for row in gains if row["delta_lo"] > 0}
    beaten |= {row["model"] for row in gains if row["delta_hi"] < 0}
    # If a paired difference is withheld, separate intervals still settle a wide gap.
    rows = {row["model"]: row for row in results.get_rows("net_benefit", threshold=threshold)}
    best_lower_limit = rows[best]["net_benefit_lo"]
    beaten |= {
        name
        for name, row in rows.items()
        if row["net_benefit_hi"] is not None and row["net_benefit_hi"] < best_lower_limit
    }
    unbeaten = [name for name in others if name not in beaten]
    return reference if reference in unbeaten else next(iter(unbeaten), None)


def _describe_recalibration(results: ReportResults, row: Row) -> Text:
    gain = usefulness.format_gain(
        results, row["net_benefit"], row["net_benefit_lo"], row["net_benefit_hi"]
    )
    before = results.get_row("net_benefit", model=row["model"], threshold=row["threshold"])
    now = f", against {1000 * before['net_benefit']:z.1f} now" if before else ""
    if row["net_benefit_all"] > 0:
        now += f"; treating everyone has {1000 * row['net_benefit_all']:.1f}"
    name = get_name(results.settings, row["model"])
    return ["Recalibrated, ", name, f" would have a net benefit of {gain}{now}."]
