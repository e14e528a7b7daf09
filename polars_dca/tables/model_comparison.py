"""Paired differences between models, in any registered metrics."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polars_dca.aggregations.covariances import InfluenceDifference, request_variances
from polars_dca.aggregations.moments import Moments
from polars_dca.engine.aggregation import Combined, RowValue
from polars_dca.engine.summary import GroupSummary
from polars_dca.inference.differences import estimate_paired_difference
from polars_dca.inference.estimate import Estimate
from polars_dca.inference.intervals import clip_limits
from polars_dca.inference.status import compute_status
from polars_dca.inference.totals import CLASSES, Totals
from polars_dca.metrics.definition import Metric, MetricArguments
from polars_dca.tables.metric_table import MetricSelection
from polars_dca.tables.results import ResultPlan, Rows, build_estimate_schema, build_float_schema
from polars_dca.types import Array
from polars_dca.validation.inputs import Model

_SCHEMA = {
    "versus": pl.String(),
    "metric": pl.String(),
    **build_float_schema("threshold"),
    **build_estimate_schema("delta"),
    **build_float_schema("p_value"),
}


def plan_model_comparison(selection: MetricSelection) -> ResultPlan[list[Any]]:
    spec = selection.spec
    versus = spec.require_versus()

    def bind_pair(model: Model) -> tuple[MetricArguments, MetricArguments]:
        return selection.bind_model(model), selection.bind_model(versus)

    def request_difference(metric: Metric[Any], model: Model) -> Combined:
        pair = bind_pair(model)
        if metric.paired_method:
            return Combined((metric.paired_method.get_aggregation(*pair),))
        differences: list[RowValue] = [
            *map(InfluenceDifference, *map(metric.list_influences, pair), strict=True)
        ]
        return Combined(
            (
                *map(metric.get_aggregation, pair),
                request_variances(differences, spec.design.unit_keys),
                Moments(unit_keys=spec.design.unit_keys),
            )
        )

    def compute_difference(metric: Metric[Any], model: Model, aggregates: list[Any]) -> Rows:
        pair = bind_pair(model)
        if metric.paired_method:
            delta, p_value = metric.paired_method.compute_difference(aggregates[0], *pair)
        else:
            *by_model, variances, classes = aggregates
            delta, p_value = _compare_by_influence(
                metric, pair, by_model, variances, classes.totals
            )
        return delta.to_columns("delta") | {"p_value": p_value, "status": delta.status}

    def compute_rows(model: Model, aggregates: list[Any], summary: GroupSummary) -> Rows:
        pairs = zip(selection.metrics, aggregates, strict=True)
        blocks = [compute_difference(metric, model, own) for metric, own in pairs]
        return selection.stack_metrics(blocks, summary) | {"versus": versus.name}

    return ResultPlan(
        spec,
        _SCHEMA,
        lambda model: Combined(
            tuple(request_difference(each, model) for each in selection.metrics)
        ),
        compute_rows,
        requires_non_events=selection.requires_non_events,
    )


def _compare_by_influence(
    metric: Metric[Any],
    pair: tuple[MetricArguments, MetricArguments],
    aggregates: list[Any],
    variances: Array,
    classes: Totals,
) -> tuple[Estimate, Array]:
    first, second = map(metric.compute_estimate, aggregates, pair, strict=True)
    if metric.uses_thresholds:
        classes = classes.reshape((-1, 1))
    # The order of summation must not make two equal models differ.
    is_close = np.isclose(first.value, second.value, rtol=1e-11, atol=1e-13)
    is_equal = is_close & np.isfinite(first.value)
    value = np.where(is_equal, 0, first.value - second.value)
    is_known = np.isfinite(first.standard_error + second.standard_error) & classes.has_several_units
    standard_error = np.where(is_known, np.sqrt(variances).reshape(value.shape), np.nan)
    resolution = np.maximum(*map(metric.compute_resolution, aggregates, pair, strict=True))
    delta, p_value = estimate_paired_difference(
        value, standard_error, resolution, classes.build_error_distribution(*CLASSES), pair[0].level
    )
    status = compute_status(np.minimum(first.status, second.status))
    span = metric.bounds[1] - metric.bounds[0]
    return replace(clip_limits(delta, (-span, span)), status=status), p_value
