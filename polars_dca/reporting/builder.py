"""Compute all the results of a report, on the sets of patients that its release allows."""

import datetime
from collections.abc import Callable

import numpy as np
import polars as pl

from polars_dca.reporting import intervals, sites
from polars_dca.reporting.arguments import ReportRequest
from polars_dca.reporting.criteria import is_miscalibrated
from polars_dca.reporting.groupings import SITES, Grouping
from polars_dca.reporting.periods import monitor_periods
from polars_dca.reporting.recalibration import estimate_recalibrated_benefit
from polars_dca.reporting.results import WITHHELD, ReportResults, Withheld
from polars_dca.reporting.session import Frames, NamedPlans, Session
from polars_dca.reporting.subgroups import compare_subgroups, summarize_subgroups
from polars_dca.tables import calibration, discrimination
from polars_dca.tables.bins import plan_bins
from polars_dca.tables.confusion import plan_confusion
from polars_dca.tables.decisions import plan_benefit_difference, plan_net_benefit
from polars_dca.tables.verdicts import plan_verdict
from polars_dca.types import Array

# With the standard error of O/E, these give the sum of the risks of a set's events.
_LOSS_COLUMNS = pl.col(
    "brier", "brier_se", "brier_lo", "brier_hi", "brier_scaled", "log_loss", "spiegelhalter_z"
)
_MISSING_FRACTION_STEP = 0.05


def build_results(request: ReportRequest, progress: Callable[[str], None]) -> ReportResults:
    progress("reading")
    session = Session(request)
    progress("computing")
    has_sites = SITES in session.groupings
    frames = session.compute_frames(
        _plan_discrimination(session),
        _plan_calibration(session),
        _plan_utility(session),
        sites.plan_sites(session) if has_sites else (),
    )
    frames |= sites.name_sites(session, frames) if has_sites else {}
    frames |= _derive_curves(session, frames)
    frames |= _recalibrate_models(session, frames)
    frames |= _summarize_verdicts(session, frames)
    if request.settings.subgroup_names:
        frames["subgroups"] = compare_subgroups(session)
        if frames["subgroups"].filter(metric="oe")["estimate_lo"].has_nulls():
            frames["subgroup_summary"] = summarize_subgroups(session)
    if request.calendar and session.risk_models:
        frames["drift"] = monitor_periods(session)
    if request.settings.min_cell:
        frames = {name: _withhold_columns(session, name, frame) for name, frame in frames.items()}
    return ReportResults(
        frames=frames,
        settings=request.settings,
        withheld=_count_withheld(session),
        site_count=session.groupings[SITES].values.height if has_sites else 0,
        unit_count=session.release.unit_count,
        created_on=datetime.date.today(),
    )


def _plan_discrimination(session: Session) -> NamedPlans:
    sample, population, models = session.sample, session.population, session.models
    yield "auc", sample, discrimination.plan_auc(session.build_spec(sample, models))
    if not session.settings.design.is_censored:
        plan = discrimination.plan_average_precision(session.build_spec(population, models))
        yield "average_precision", population, plan
    # The paired interval of two alerts gives the patients on whom they differ.
    compared = [
        model
        for model in models[1:]
        if model not in session.release.unpaired_models
        and (
            {model, models[0]} & {*session.risk_models}
            or session.release.paired_thresholds.get((models[0], model), ())[1:]
        )
    ]
    if session.settings.is_paired and compared:
        spec = session.build_spec(sample, compared, versus=models[0])
        yield "auc_difference", sample, discrimination.plan_auc_difference(spec)


def _plan_calibration(session: Session) -> NamedPlans:
    view, release = session.population, session.release
    if session.risk_models:
        spec = session.build_spec(view, session.risk_models)
        yield "summary", view, calibration.plan_summary(spec)
        yield "cox", view, calibration.plan_cox(spec, session.settings.clip)
    for model in session.risk_models:
        spec, edges = session.build_spec(view, [model]), release.edges[model]
        binning = intervals.MergedBinning.from_intervals(
            edges, release.sizes[model], release.unit_count
        )
        yield "bins", view, plan_bins(spec, binning)
        yield "distribution", view, intervals.plan_intervals(spec, edges)


def _plan_utility(session: Session) -> NamedPlans:
    sample, population, prevalence = session.sample, session.population, session.settings.prevalence
    for model in session.models:
        spec = session.build_spec(sample, [model])
        decision = session.build_decision(spec, session.list_thresholds(model), prevalence)
        yield "net_benefit", sample, plan_net_benefit(decision)
        yield "verdict", sample, plan_verdict(decision)
        spec = session.build_spec(population, [model])
        yield "confusion", population, plan_confusion(spec, session.release.edges[model])
    for (versus, model), thresholds in session.release.paired_thresholds.items():
        spec = session.build_spec(sample, [model], versus=versus)
        decision = session.build_decision(spec, thresholds, prevalence)
        yield "net_benefit_difference", sample, plan_benefit_difference(decision)


def _derive_curves(session: Session, frames: Frames) -> Frames:
    """The other edges of a score that is not a risk are quantiles, so only its cut-off stays."""
    cutoffs, confusion = session.settings.cutoffs, frames["confusion"]
    threshold = pl.col("threshold")
    cutoff = pl.col("model").replace_strict(cutoffs, default=threshold, return_dtype=pl.Float64)
    curves = {
        "roc_curve": intervals.build_roc_curve(confusion),
        "confusion": confusion.filter(threshold == cutoff),
    }
    if session.risk_models:
        curves["calibration_curve"] = pl.concat(
            intervals.fit_calibration_curve(each, session.settings)
            for each in frames["distribution"].partition_by("model")
        )
    return curves


def _recalibrate_models(session: Session, frames: Frames) -> Frames:
    results = []
    for index, model in enumerate(session.risk_models):
        summary, cox = (frames[name].row(index, named=True) for name in ("summary", "cox"))
        if is_miscalibrated(summary, "oe") or is_miscalibrated(cox, "slope"):
            table = frames["distribution"].filter(model=model.name)
            if (result := estimate_recalibrated_benefit(session, model, table)) is not None:
                results.append(result)
    return {"recalibration": pl.concat(results)} if results else {}


def _summarize_verdicts(session: Session, frames: Frames) -> Frames:
    """The ranges of useful thresholds, and the verdicts at the user's thresholds if any."""
    settings, verdicts = session.settings, frames["verdict"]
    columns = "model", "threshold", "is_useful"
    curves = [
        verdicts.with_columns(is_useful=pl.col("verdict") == "use").select(
            *columns, is_recalibrated=False
        )
    ]
    if "recalibration" in frames:
        curves.append(frames["recalibration"].select(*columns, is_recalibrated=True))
    ranges = (
        pl.concat(curves)
        .with_columns(run=pl.col("is_useful").rle_id())
        .filter("is_useful")
        .group_by("model", "is_recalibrated", "run", maintain_order=True)
        .agg(lower=pl.min("threshold"), upper=pl.max("threshold"))
        .drop("run")
    )
    if not settings.thresholds:
        return {"threshold_ranges": ranges, "verdict": verdicts.filter(pl.col("threshold") > 0)}
    requested = pl.DataFrame({"model": settings.models}).join(
        pl.DataFrame({"threshold": settings.thresholds}), how="cross", maintain_order="left_right"
    )
    verdicts = requested.join(verdicts, on=requested.columns, how="left", maintain_order="left")
    return {
        "threshold_ranges": ranges,
        "verdict": verdicts.with_columns(
            pl.col("verdict").fill_null("unclear"), pl.col("status").fill_null(WITHHELD)
        ),
    }


def _withhold_columns(session: Session, name: str, frame: pl.DataFrame) -> pl.DataFrame:
    """Null the columns that describe sets of patients outside the release."""
    is_overall = not (name.endswith("_by_group") or name in ("subgroups", "drift"))
    missing_count, settings = session.summary.missing_counts.sum(), session.settings
    shows_missing = missing_count >= settings.min_cell and not settings.design.is_clustered
    withheld = []
    if "n_missing" in frame and missing_count and not (is_overall and shows_missing):
        withheld.append(pl.col("n_missing"))
    if "n_clipped" in frame and frame["n_clipped"].sum():
        withheld.append(pl.col("n_clipped"))
    if "brier" in frame and (not is_overall or session.release.has_few_outcomes):
        withheld.append(_LOSS_COLUMNS)
    return frame.with_columns(pl.when(False).then(columns) for columns in withheld)


def _count_withheld(session: Session) -> Withheld:
    release, summary, keys = (
        session.release,
        session.summary,
        session.request.spec.inputs.group_keys,
    )

    def count_occupied(grouping: Grouping, is_selected: Array) -> int:
        sizes = np.bincount(grouping.codes, summary.patient_counts)
        return int(np.count_nonzero(sizes[is_selected]))

    counts = {
        key: count_occupied(session.groupings[key], ~is_kept)
        for key, is_kept in release.groups.items()
    }
    periods, is_start = session.periods, release.period_starts
    merged_count = (
        0
        if periods is None or is_start is None
        else count_occupied(periods, np.ones_like(is_start)) - int(is_start.sum())
    )
    missing_count = summary.missing_counts.sum()
    fraction = missing_count / (missing_count + summary.patient_counts.sum())
    step = _MISSING_FRACTION_STEP
    return Withheld(
        thresholds={
            model.name: len(session.grid) - len(release.edges[model])
            for model in session.risk_models
        },
        sites=counts.pop(SITES, 0),
        subgroups={keys[key].name: count for key, count in counts.items()},
        periods=merged_count,
        lost_sites=sites.list_lost_sites(session) if SITES in session.groupings else [],
        missing_fraction=step * round(fraction / step)
        if missing_count >= session.settings.min_cell
        else None,
    )
