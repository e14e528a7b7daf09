"""The report's sentences on its data, its criteria and what it withholds."""

from polars_dca.reporting import criteria
from polars_dca.reporting.formatting import format_per_thousand, format_percent
from polars_dca.reporting.results import ReportResults
from polars_dca.reporting.text import (
    Name,
    Text,
    describe_horizon,
    get_name,
    join_texts,
    pluralize_unit,
)
from polars_dca.validation.errors import format_count


def describe_cohort(results: ReportResults) -> Text:
    settings, row = results.settings, results.get_row("auc")
    text: Text = [f"{row['n']:,} {pluralize_unit(settings)}"]
    if settings.design.is_clustered:
        text.append(f" in {results.unit_count:,} clusters")
    text += [f"; {row['n_events']:,} had the event (", get_name(settings, settings.outcome_name)]
    text.append(f"){describe_horizon(settings)}")
    if results.prevalence is not None:
        kind = "" if settings.has_plain_rows else "an estimated "
        text.append(f", {kind}{format_per_thousand(results.prevalence)} in 1,000")
    return [*text, "."]


def describe_data(results: ReportResults) -> list[Text]:
    """The rows that were left out, and the design."""
    settings, withheld = results.settings, results.withheld
    missing_count, units = results.get_row("auc")["n_missing"], pluralize_unit(settings)
    if missing_count is not None:
        dropped = f"{missing_count:,} {units}"
    elif fraction := withheld.missing_fraction:
        dropped = f"About {fraction:.0%} of the {units}"
    elif fraction is not None:
        dropped = f"Under 3% of the {units}"
    else:
        dropped = f"A few {units}"
    if missing_count == 0:
        dropped = f"No {units}"
    texts: list[Text] = [[f"{dropped} were dropped for missing values."]]
    if withheld.lost_sites:
        lost = join_texts([[Name(label)] for label in withheld.lost_sites])
        texts.append(["Every row was dropped for missing values in: ", *lost, "."])
    design, arguments = settings.design, settings.arguments
    sentences = {
        "Estimates are weighted; rows of weight 0 are left out.": design.is_weighted,
        "Intervals allow for clustering.": design.is_clustered,
        "Estimates allow for censoring.": design.is_censored,
        "Competing events count as not having the event.": settings.has_competing_events,
        "The sample is case-control, and is reweighted to a prevalence of "
        f"{format_percent(settings.prevalence or 0)}.": settings.prevalence is not None,
        f"Periods whose outcomes were incomplete on {arguments.get('as_of')} are left out of "
        "every result.": "as_of" in arguments,
        "For the slope, risks at or near 0 and 1 were clipped.": any(
            row["n_clipped"] != 0 for row in results.get_rows("cox")
        ),
    }
    texts += [[sentence] for sentence, applies in sentences.items() if applies]
    for model, cutoff in settings.cutoffs.items():
        texts.append([get_name(settings, model), f" flags a score of {cutoff:g} or more."])
    for model, harm in settings.harms.items():
        if harm:
            cost = f" is taken to cost {harm:g} true cases per {settings.unit}."
            texts.append(["Using ", get_name(settings, model), cost])
    return texts


def describe_criteria() -> Text:
    low, high = criteria.RATIO_BOUNDS
    auc, sensitivity = (criteria.MIN_DIFFERENCES[name] for name in ("auc", "sensitivity"))
    return [
        "A concern is both statistically clear and large: observed over expected events (O/E) or "
        f"the calibration slope outside {low} to {high}, alone or as a ratio between groups; a gap "
        f"between groups of {auc} in AUC, or {100 * sensitivity:g} points in the sensitivity of "
        f"a cut-off; or a drift in the odds beyond a factor of {criteria.DRIFT_TOLERANCE}."
    ]


def describe_disclosure(results: ReportResults) -> list[Text]:
    settings, withheld = results.settings, results.withheld
    if not (settings.min_cell or settings.min_events):
        return [["Disclosure control is off: single patients can be recovered from this report."]]
    units = "clusters" if settings.design.is_clustered else pluralize_unit(settings)
    rule = f"Each set that this report counts holds at least {max(settings.min_cell, 1)} {units}"
    if settings.min_events:
        rule += f", and at least {settings.min_events} with each outcome, or none"
    texts: list[Text] = [
        [f"{rule}. So do the gaps between thresholds, and a total less the groups shown."]
    ]
    for model, count in withheld.thresholds.items():
        if count:
            merged = f", score intervals were merged across {format_count(count, 'threshold')}."
            texts.append(["For ", get_name(settings, model), merged])
    for column, count in withheld.subgroups.items():
        if count:
            verb = "was" if count == 1 else "were"
            merged = f", {format_count(count, 'group')} {verb} merged."
            texts.append(["In ", get_name(settings, column), merged])
    if withheld.sites:
        texts.append(
            [f"Sites counted overall but not shown: {withheld.sites} of {results.site_count}."]
        )
    if withheld.periods:
        texts.append([f"Periods that were merged with the one before: {withheld.periods}."])
    texts.append(
        ["Paired differences, and groups at a threshold, appear only where they meet the rule."]
    )
    return texts
