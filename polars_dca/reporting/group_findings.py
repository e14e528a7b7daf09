"""The panels that compare subgroups, periods and sites."""

import polars as pl

from polars_dca.labels import format_group_labels, format_group_value
from polars_dca.reporting import criteria
from polars_dca.reporting.formatting import format_fixed, format_period
from polars_dca.reporting.results import METRIC_LABELS, POOLED_MEASURES, ReportResults, Row
from polars_dca.reporting.text import Finding, Name, Text, get_name, join_texts
from polars_dca.tables.periods import PERIOD

_MAX_NAMED = 3
_CHANGE_DESCRIPTIONS = {
    "risk_higher": "more events than predicted",
    "risk_lower": "fewer events than predicted",
    "too_extreme": "risks that are too extreme",
    "too_moderate": "risks that are too moderate",
}
_SUBGROUP_CONCERNS = {
    "slope": "is less well calibrated",
    "auc": "ranks less well",
    "sensitivity": "misses more cases",
}
_SITE_CONCERNS = {
    "oe": "its calibration differs",
    "auc": "it ranks less well",
    "slope": "its calibration differs",
}


def assess_subgroups(results: ReportResults, model: str) -> Finding:
    settings = results.settings
    if not settings.subgroup_names:
        return Finding("not_assessed", "Not assessed", ["No subgroups were given."])
    # A risk's sensitivity differs wherever the case mix does, even if the risk is right.
    metrics = ["auc", "sensitivity"] if model in settings.cutoffs else ["oe", "slope", "auc"]
    rows = [
        row
        for metric in metrics
        for row in results.get_rows("subgroups", model=model, metric=metric)
    ]
    compared = [row for row in rows if row["p_adjusted"] is not None]
    compared.sort(key=lambda row: (metrics.index(row["metric"]), row["p_adjusted"]))
    large = [*filter(criteria.is_large_difference, compared)]
    disparities = [row for row in large if row["p_adjusted"] < 1 - settings.level]
    others = [(row["subgroup"], _order_subgroups(row)[0][0]) for row in disparities]

    summaries = results.get_frame("subgroup_summary", model=model)
    outliers = criteria.find_sparse_outliers(summaries, results, model).to_dicts()
    if outliers or disparities:
        subgroups = [(row["subgroup"], _name_value(row["value"])) for row in outliers] + others
        first, *rest = dict.fromkeys(subgroups)
        if outliers:
            metric, estimate = "oe", outliers[0]["oe"]
            evidence = [f" ({outliers[0]['n_events']:,} events among {outliers[0]['n']:,})"]
        else:
            metric, estimate = disparities[0]["metric"], _order_subgroups(disparities[0])[0][1]
            evidence = _describe_contrast(disparities[0])
        direction = "underestimates risk" if estimate > 1 else "overestimates risk"
        concern = [_SUBGROUP_CONCERNS.get(metric, direction), *_locate_subgroup(results, *first)]
        also = [[get_name(settings, name), " ", value] for name, value in rest]
        evidence += ["; it also differs for ", *_join_truncated_texts(also)] if also else []
        figure = f"{METRIC_LABELS[metric]} {estimate:.2f}"
        return Finding("concern", figure, ["It ", *concern, *evidence, "."], ["it ", *concern])
    if not compared:
        return Finding("unclear", "No comparison", ["The subgroups are too small to compare."])
    if large:
        row = min(large, key=lambda row: row["p_value"])
        where = _locate_subgroup(results, row["subgroup"], _order_subgroups(row)[0][0])
        sentence = ["It may do worse", *where, *_describe_contrast(row), ", or that may be chance."]
        return Finding("unclear", "No clear difference", sentence)
    if row := next((row for row in rows if row["estimate_lo"] is None), {}):
        where = _locate_subgroup(results, row["subgroup"], _name_value(row["value"]))
        sentence = ["It cannot be fully judged", *where, "."]
        return Finding("unclear", "No clear difference", sentence)
    columns = join_texts(
        [[get_name(settings, name)] for name in settings.subgroup_names], last=" or "
    )
    sentence = ["No large difference by ", *columns]
    return _report_no_concern(results, "Similar results", sentence)


def _name_value(value: str | None) -> Name:
    return Name(format_group_value(value))


def _locate_subgroup(results: ReportResults, column: str, value: Name) -> Text:
    return [" where ", get_name(results.settings, column), " is ", value]


def _describe_contrast(row: Row) -> Text:
    (_, worse), (name, better) = _order_subgroups(row)
    label = "slope" if row["metric"] == "slope" else METRIC_LABELS[row["metric"]]
    return [f" ({label} {worse:.2f}, against {better:.2f} for ", name, ")"]


def _order_subgroups(row: Row) -> list[tuple[Name, float]]:
    """The subgroup and its reference with their estimates, the worse one first."""
    names = (_name_value(row[key]) for key in ("value", "reference"))
    pairs = zip(names, (row["estimate"], row["estimate"] - row["delta"]), strict=True)
    if row["metric"] in criteria.MIN_DIFFERENCES:
        return sorted(pairs, key=lambda pair: pair[1])
    return sorted(pairs, key=lambda pair: pair[1] if pair[1] <= 1 else 1 / pair[1])


def assess_drift(results: ReportResults, model: str) -> Finding:
    if "date" not in results.settings.arguments:
        return Finding("not_assessed", "Not assessed", ["No dates were given."])
    if model in results.settings.cutoffs:
        return Finding("not_assessed", "Does not apply", ["Only predicted risks are monitored."])
    periods = results.get_frame("drift", model=model)
    if periods.height < 2 or not periods["status"].eq("ok").any():
        return Finding("unclear", "Not tested", ["There are too few periods or events."])
    if "alarm" not in periods:
        if change := criteria.find_change_point(periods, results, model):
            since = format_period(change[PERIOD])
            ratios = f"O/E is {change['after']:.2f}, against {change['before']:.2f} before"
            sentence = [f"From about {since} {ratios}."]
            return Finding(
                "concern", "Changes over time", sentence, [f"it has drifted since {since}"]
            )
        starts = criteria.find_oe_outliers(periods, results, model)[PERIOD].sort()
        if labels := [[format_period(start)] for start in starts]:
            where = _join_truncated_texts(labels)
            sentence = ["O/E departs from its overall value in the periods from ", *where, "."]
            return Finding("concern", "Changes over time", sentence, ["it changed over time"])
    elif periods["alarm"].any():
        return _describe_alarm(periods)
    sentence = [f"No clear change over {periods.height} periods"]
    return _report_no_concern(results, "No drift found", sentence)


def _describe_alarm(periods: pl.DataFrame) -> Finding:
    """A change within the baseline is dated to the first period after it."""
    alarm = periods.filter("alarm").row(0, named=True)
    is_later, is_baseline = (
        periods[PERIOD] >= alarm["change_period"],
        periods["status"] == "baseline",
    )
    since, change = format_period(alarm["change_period"]), alarm["change_type"]
    description, ratio = _CHANGE_DESCRIPTIONS[change], _format_oe(periods.filter(is_later))
    if is_baseline.any():
        description = description.replace("than predicted", "than before")
        ratio += f", against {_format_oe(periods.filter(~is_later))} before"
        since += " or earlier" if (is_later | is_baseline).all() else ""
    evidence = f" (O/E {ratio})" if change.startswith("risk") else ""
    sentence = [f"From about {since} there are {description}{evidence}."]
    figure = f"Alarm in {format_period(alarm[PERIOD])}"
    return Finding("concern", figure, sentence, [f"it has drifted since {since}"])


def _format_oe(periods: pl.DataFrame) -> str:
    ratio = pl.sum("n_events") / pl.col("predicted").dot("n").replace(0, None)
    return format_fixed(periods.select(ratio).item(), 2)


def assess_sites(results: ReportResults, model: str) -> Finding:
    for measure, concern in _SITE_CONCERNS.items():
        rows = results.get_frame(f"{POOLED_MEASURES[measure]}_by_group", model=model)
        if measure == "oe":
            center, kind = results.get_row("summary", model=model).get("oe"), "overall"
            outliers = criteria.find_oe_outliers(rows, results, model)
        else:
            center = results.get_row("pooled", model=model, measure=measure).get("estimate")
            kind = "pooled"
            outliers = criteria.find_outliers(rows, measure, center, results.settings.level)
        if outliers.height:
            warning = [f"{concern} at ", *_list_sites(results, outliers)]
            where = [" at ", *_list_sites(results, outliers[:1])] if outliers.height > 1 else []
            value = f"{METRIC_LABELS[measure]} is {outliers[measure][0]:.2f}"
            evidence = [f". {value}", *where, f", against {center:.2f} {kind}."]
            figure = f"Differs at {outliers.height} of {rows.height}"
            sentence = [warning[0].capitalize(), *warning[1:], *evidence]
            return Finding("concern", figure, sentence, warning)
    useful = [row["threshold"] for row in results.get_rows("verdict", model=model, verdict="use")]
    failures = results.get_frame("verdict_by_group", model=model, verdict="do_not_use")
    if failures.height and (failures := failures.filter(pl.col("threshold").is_in(useful))).height:
        warning = ["it does not help at ", *_list_sites(results, failures)]
        sentence = [warning[0].capitalize(), *warning[1:], "."]
        return Finding("concern", "Not useful at all sites", sentence, warning)
    auc = results.get_row("pooled", model=model, measure="auc")
    if auc.get("estimate") is None:
        return Finding("unclear", "No comparison", ["There are too few sites of sufficient size."])
    sentence = [f"Of {auc['k']} sites, none stands out"]
    if auc["pi_lo"] is not None:
        sentence += [f"; expect an AUC of {auc['pi_lo']:.2f} to {auc['pi_hi']:.2f} at a new one"]
    return _report_no_concern(results, f"Pooled AUC {auc['estimate']:.2f}", sentence)


def _report_no_concern(results: ReportResults, figure: str, sentence: Text) -> Finding:
    """The state is "good" only if the cohort has enough events and non-events."""
    row = results.get_row("auc")
    if (
        row["auc_lo"] is None
        or min(row["n_events"], row["n"] - row["n_events"]) < criteria.MIN_CLASS_SIZE
    ):
        return Finding("unclear", figure, [*sentence, ". The data are too few to be sure."])
    return Finding("good", figure, [*sentence, "."])


def _list_sites(results: ReportResults, rows: pl.DataFrame) -> Text:
    labels = format_group_labels(rows, results.settings.site_names, results.settings.labels)
    return _join_truncated_texts([[Name(label)] for label in labels.unique(maintain_order=True)])


def _join_truncated_texts(texts: list[Text]) -> Text:
    rest = [[f"{len(texts) - _MAX_NAMED} more"]] if texts[_MAX_NAMED:] else []
    return join_texts([*texts[:_MAX_NAMED], *rest])
