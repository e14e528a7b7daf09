"""Metrics of ranking."""

from typing import Any

from polars_dca.aggregations.covariances import request_variances
from polars_dca.aggregations.curves import AveragePrecision
from polars_dca.aggregations.influence import MomentInfluence
from polars_dca.aggregations.moments import Moments
from polars_dca.aggregations.placements import Placement
from polars_dca.aggregations.precision import AveragePrecisionInfluence
from polars_dca.aggregations.units import CountedPlacements
from polars_dca.engine.aggregation import Combined
from polars_dca.inference.delong import estimate_auc, estimate_auc_difference
from polars_dca.inference.estimate import Estimate
from polars_dca.inference.precision import estimate_average_precision
from polars_dca.inference.totals import Sums
from polars_dca.metrics.definition import (
    LOGIT_SCALE,
    UNIT_INTERVAL,
    Metric,
    MetricArguments,
    PairedMethod,
)
from polars_dca.types import Operand
from polars_dca.validation.options import CENSORING_OPTIONS


def request_auc_influence(arguments: MetricArguments) -> MomentInfluence:
    def compute_projection(sums: Sums) -> Operand:
        """Each class's mean placement value is 1 minus the AUC, with the other class held fixed."""
        return -sums["event_value"] / sums["events"] - sums["non_event_value"] / sums["non_events"]

    design = arguments.design
    moments = design.request_moments(Moments(Placement(design.request_runs(arguments.model))))
    return MomentInfluence(moments, compute_projection, is_stratified_by_class=True)


def request_average_precision(arguments: MetricArguments) -> AveragePrecision:
    """The value alone, which needs no second pass over the rows."""
    return AveragePrecision(arguments.design.request_runs(arguments.model))


def request_precision_influence(arguments: MetricArguments) -> AveragePrecisionInfluence:
    return AveragePrecisionInfluence(arguments.design.request_runs(arguments.model))


def request_precision_with_variance(arguments: MetricArguments) -> Combined:
    unit_keys = arguments.design.unit_keys
    variances = request_variances([request_precision_influence(arguments)], unit_keys)
    return Combined((request_average_precision(arguments), variances, Moments(unit_keys=unit_keys)))


def _estimate_precision(aggregates: list[Any], arguments: MetricArguments) -> Estimate:
    value, variances, classes = aggregates
    return estimate_average_precision(
        value, variances[:, 0], classes.totals, classes.count_events(), arguments.level
    )


AUC = Metric(
    name="auc",
    label="AUC",
    is_symmetric=True,
    direction="higher",
    get_aggregation=lambda arguments: CountedPlacements(
        arguments.design.request_placement_totals(arguments.model)
    ),
    compute_estimate=lambda placements, arguments: estimate_auc(placements, arguments.level),
    get_influence=request_auc_influence,
    paired_method=PairedMethod(
        lambda own, versus: CountedPlacements(
            own.design.request_placement_totals(own.model, versus.model)
        ),
        lambda placements, own, _: estimate_auc_difference(placements, own.level),
    ),
    pooling_scale=LOGIT_SCALE,
    bounds=UNIT_INTERVAL,
    score_scale="any",
    unsupported_options=(),
    is_default=True,
)
AVERAGE_PRECISION = Metric(
    name="average_precision",
    label="Average precision",
    direction="higher",
    get_aggregation=request_precision_with_variance,
    compute_estimate=_estimate_precision,
    get_influence=request_precision_influence,
    pooling_scale=LOGIT_SCALE,
    bounds=UNIT_INTERVAL,
    score_scale="any",
    unsupported_options=(*CENSORING_OPTIONS, "prevalence"),
)
