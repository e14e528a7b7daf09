"""The report's tables, as text."""

from collections.abc import Callable
from typing import NamedTuple

from polars_dca.labels import format_group_labels, format_group_value
from polars_dca.reporting.formatting import (
    NOT_AVAILABLE,
    format_estimate,
    format_fixed,
    format_percent,
)
from polars_dca.reporting.results import METRIC_LABELS, WITHHELD, ReportResults, Row

_RATES = ("sensitivity", "specificity", "ppv", "npv")


class Table(NamedTuple):
    """The first `label_count` columns are names, and the rest are figures."""

    header: list[str]
    rows: list[list[str]]
    label_count: int = 1


def build_discrimination_table(results: ReportResults) -> Table:
    return _build_model_table(
        results,
        results.settings.models,
        {
            "AUC": ("auc", lambda row: format_estimate(row, "auc", 3)),
            "Average precision": (
                "average_precision",
                lambda row: format_fixed(row["average_precision"], 3),
            ),
        },
    )


def build_calibration_table(results: ReportResults) -> Table:
    return _build_model_table(
        results,
        results.settings.risk_models,
        {
            "O/E": ("summary", lambda row: format_estimate(row, "oe", 2)),
            "In the large": ("cox", lambda row: format_estimate(row, "citl", 2)),
            "Slope": ("cox", lambda row: format_estimate(row, "slope", 2)),
            "Brier": ("summary", lambda row: format_fixed(row["brier"], 4)),
            "Scaled Brier": ("summary", lambda row: format_fixed(row["brier_scaled"], 3)),
        },
    )


def build_utility_table(results: ReportResults) -> Table:
    rows, digits = [], _choose_benefit_digits(results)
    for threshold in results.settings.thresholds:
        for verdict in results.get_rows("verdict", threshold=threshold):
            benefit = results.get_row("net_benefit", model=verdict["model"], threshold=threshold)
            rows.append(
                [
                    format_percent(threshold),
                    results.settings.get_label(verdict["model"]),
                    format_estimate(benefit, "net_benefit", digits, 1000),
                    format_estimate(benefit, "net_benefit_all", digits, 1000),
                    _format_probability(verdict["p_useful"]),
                    format_estimate(verdict, "evpi", digits + 1, 1000),
                    _format_verdict(verdict),
                ]
            )
    figures = ["Net benefit per 1,000", "Treat all", "P(useful)", "EVPI", "Verdict"]
    return Table(["Threshold", "Model", *figures], rows, 2)


def build_accuracy_table(results: ReportResults) -> Table:
    def format_rate(row: Row, rate: str) -> str:
        """Under censoring, an estimate can pass 100%."""
        ends = (rate, f"{rate}_lo", f"{rate}_hi")
        return format_estimate({end: row[end] and min(row[end], 1) for end in ends}, rate, 1, 100)

    settings = results.settings
    rows = [
        [
            _format_cutoff(results, row),
            settings.get_label(row["model"]),
            *(format_rate(row, rate) for rate in _RATES),
        ]
        for row in results.get_rows("confusion")
        if row["threshold"] in settings.thresholds or row["model"] in settings.cutoffs
    ]
    return Table(["Threshold", "Model", *(f"{METRIC_LABELS[each]}, %" for each in _RATES)], rows, 2)


def build_comparison_table(results: ReportResults) -> Table:
    settings, rows = results.settings, []
    reference, *models = settings.models
    for model in models:
        names = [settings.get_label(model), settings.get_label(reference)]
        auc = results.get_row("auc_difference", model=model)
        difference = format_estimate(auc, "delta", 3) if auc else WITHHELD
        if (p := auc.get("p_value")) is not None:
            difference += ", p < 0.001" if p < 0.001 else f", p = {p:.3f}"
        rows.append([*names, "AUC", difference])
        for threshold in settings.thresholds:
            gain = results.get_row(
                "net_benefit_difference", model=model, versus=reference, threshold=threshold
            )
            difference = format_estimate(gain, "delta", _choose_benefit_digits(results), 1000)
            measure = f"Net benefit per 1,000 at {format_percent(threshold)}"
            rows.append([*names, measure, difference if gain else WITHHELD])
    return Table(["Model", "Compared with", "Measure", "Difference"], rows, 3)


def build_recalibration_table(results: ReportResults) -> Table:
    rows, digits = [], _choose_benefit_digits(results)
    for row in results.get_rows("recalibration"):
        if row["threshold"] in results.settings.thresholds:
            before = results.get_row("net_benefit", model=row["model"], threshold=row["threshold"])
            figures = (format_estimate(each, "net_benefit", digits, 1000) for each in (before, row))
            name = results.settings.get_label(row["model"])
            rows.append([format_percent(row["threshold"]), name, *figures])
    return Table(["Threshold", "Model", "Net benefit per 1,000 now", "Recalibrated"], rows, 2)


def build_subgroup_table(results: ReportResults, *, at_thresholds: bool) -> Table:
    settings, cells = results.settings, dict[tuple[str, ...], dict[str, str]]()
    for row in results.get_rows("subgroups"):
        if (row["threshold"] is not None) != at_thresholds:
            continue
        key = (
            settings.get_label(row["model"]),
            *([_format_cutoff(results, row)] if at_thresholds else []),
            settings.get_label(row["subgroup"]),
            format_group_value(row["value"]),
            f"{row['n']:,}",
            f"{row['n_events']:,}",
        )
        cells.setdefault(key, {})[row["metric"]] = format_estimate(row, "estimate", 2)
    metrics = [name for name in METRIC_LABELS if any(name in each for each in cells.values())]
    names = ["Model", *(["Threshold"] if at_thresholds else []), "Column", "Subgroup"]
    rows = [[*key, *(each.get(m, NOT_AVAILABLE) for m in metrics)] for key, each in cells.items()]
    return Table(
        [*names, "n", "Events", *(METRIC_LABELS[name] for name in metrics)], rows, len(names)
    )


def build_site_table(results: ReportResults) -> Table:
    settings = results.settings
    by_site = {name: _index_by_site(results, name) for name in ("auc", "summary", "cox", "verdict")}
    rows = []
    for (site, model, _), auc in by_site["auc"].items():
        verdicts = (by_site["verdict"].get((site, model, t)) for t in settings.thresholds)
        rows.append(
            [
                site,
                settings.get_label(model),
                f"{auc['n']:,}",
                f"{auc['n_events']:,}",
                format_estimate(auc, "auc", 2),
                format_estimate(by_site["summary"].get((site, model, None), {}), "oe", 2),
                format_estimate(by_site["cox"].get((site, model, None), {}), "slope", 2),
                *(_format_verdict(row) if row else WITHHELD for row in verdicts),
            ]
        )
    verdict_at = [f"At {format_percent(threshold)}" for threshold in settings.thresholds]
    return Table(["Site", "Model", "n", "Events", "AUC", "O/E", "Slope", *verdict_at], rows, 2)


def build_heterogeneity_table(results: ReportResults) -> Table:
    rows = [
        [
            METRIC_LABELS[row["measure"]],
            results.settings.get_label(row["model"]),
            f"{row['k']} of {results.site_count}",
            format_estimate(row, "estimate", 2),
            NOT_AVAILABLE
            if row["pi_lo"] is None
            else f"{row['pi_lo']:z.2f} to {row['pi_hi']:z.2f}",
            format_fixed(row["i2"], 0),
        ]
        for row in results.get_rows("pooled")
    ]
    return Table(["Measure", "Model", "Sites", "Pooled", "A new site", "I², %"], rows, 2)


def _index_by_site(results: ReportResults, name: str) -> dict[tuple[str, str, float | None], Row]:
    """By site label, model and any threshold."""
    settings, frame = results.settings, results.get_frame(f"{name}_by_group")
    if frame.is_empty():
        return {}
    labels = format_group_labels(frame, settings.site_names, settings.labels)
    rows = zip(labels, frame.to_dicts(), strict=True)
    return {
        (label, row["model"], row["threshold"] if name == "verdict" else None): row
        for label, row in rows
    }


def _build_model_table(
    results: ReportResults, models: list[str], columns: dict[str, tuple[str, Callable[[Row], str]]]
) -> Table:
    """A row per model, with the columns whose results the report has."""
    columns = {title: column for title, column in columns.items() if column[0] in results.frames}
    rows = [
        [
            results.settings.get_label(model),
            *(cell(results.get_row(source, model=model)) for source, cell in columns.values()),
        ]
        for model in models
    ]
    return Table(["Model", *columns], rows)


def _choose_benefit_digits(results: ReportResults) -> int:
    return 1 if (results.prevalence or 1) >= 0.01 else 3


def _format_cutoff(results: ReportResults, row: Row) -> str:
    if row["model"] in results.settings.cutoffs:
        return f"Score ≥ {row['threshold']:g}"
    return format_percent(row["threshold"])


def _format_verdict(row: Row) -> str:
    reason = "" if row["status"] == "ok" else f" ({row['status']})"
    return f"{row['verdict']}{reason}".replace("_", " ")


def _format_probability(value: float | None) -> str:
    if value is None:
        return NOT_AVAILABLE
    return "> 99%" if value > 0.99 else "< 1%" if value < 0.01 else f"{value:.0%}"
