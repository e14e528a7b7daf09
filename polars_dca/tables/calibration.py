"""Results that summarize calibration in one row per group and model."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polars_dca.aggregations.isotonic import IsotonicSteps
from polars_dca.aggregations.moments import Moments, MomentSums
from polars_dca.aggregations.regressions import ClippedCounts
from polars_dca.aggregations.values import ExpectedLoss, LogLoss, LossVariance, SquaredError
from polars_dca.arrays import mask_infinite
from polars_dca.engine.aggregation import Combined
from polars_dca.engine.summary import GroupSummary
from polars_dca.inference.formulas import compute_null_brier
from polars_dca.metrics import calibration, losses
from polars_dca.specification import EvaluationSpec
from polars_dca.tables.results import (
    ResultPlan,
    Rows,
    build_estimate_schema,
    build_float_schema,
    flatten_columns,
)
from polars_dca.types import Array
from polars_dca.validation.arguments import validate_choice, validate_clip
from polars_dca.validation.inputs import Model
from polars_dca.validation.outcomes import CENSORED

_COX_METRICS = (calibration.INTERCEPT, calibration.SLOPE, calibration.CITL)


def plan_cox(spec: EvaluationSpec, clip: float | None) -> ResultPlan[list[Any]]:
    clip = validate_clip(clip)

    def get_aggregation(model: Model) -> Combined:
        arguments = spec.bind_model(model, clip=clip)
        fits = (metric.get_aggregation(arguments) for metric in _COX_METRICS)
        return Combined((*fits, ClippedCounts(model, clip)))

    def compute_rows(model: Model, aggregates: list[Any], summary: GroupSummary) -> Rows:
        *fits, clipped_counts = aggregates
        columns = {"n_clipped": clipped_counts, "status": fits[0].status}
        for metric, fit in zip(_COX_METRICS, fits, strict=True):
            columns |= metric.compute_estimate(fit, spec.bind_model(model)).to_columns(metric.name)
        return flatten_columns(summary, columns)

    schema = build_estimate_schema(*(metric.name for metric in _COX_METRICS))
    return ResultPlan(spec, schema | {"n_clipped": pl.Int64()}, get_aggregation, compute_rows)


def plan_summary(spec: EvaluationSpec, interval: str = "influence") -> ResultPlan[list[Any]]:
    validate_choice("interval", interval, losses.OE_INTERVALS)

    def get_aggregation(model: Model) -> Combined:
        arguments = spec.bind_model(model)
        brier_moments = losses.request_brier_moments(arguments)
        loss_moments = replace(
            brier_moments,
            sums=(
                *brier_moments.sums,
                ("log_loss", spec.design.weigh_for_censoring(LogLoss(model))),
                ("expected_loss", ExpectedLoss(model)),
            ),
            squared_sums=(("loss_variance", LossVariance(model)),),
        )
        return Combined((loss_moments, losses.request_risk_moments(arguments)))

    def compute_spiegelhalter_z(moments: MomentSums, summary: GroupSummary) -> Array:
        """The Brier score's excess over what the risks themselves predict, in standard errors."""
        residuals = moments.cells["value"] - moments.cells["expected_loss"]
        variance = spec.design.compute_null_variance(
            moments, residuals, moments.cells["loss_variance"]
        )
        z = mask_infinite(moments.sum_cells(residuals) / np.sqrt(variance))
        return np.where(summary.counts[:, CENSORED] > 0, np.nan, z)

    def compute_rows(model: Model, aggregates: list[Any], summary: GroupSummary) -> Rows:
        moments, risk_moments = aggregates
        totals, arguments = moments.totals, spec.bind_model(model)
        columns = {
            "observed": totals["events"] / totals["total"],
            "predicted": risk_moments.totals.compute_statistic(losses.compute_mean),
            "log_loss": moments.sum_column("log_loss") / (totals["events"] + totals["non_events"]),
            "spiegelhalter_z": compute_spiegelhalter_z(moments, summary),
            "status": totals.status,
        }
        columns |= losses.estimate_oe(risk_moments, arguments, interval).to_columns("oe")
        for metric in (losses.BRIER, losses.SCALED_BRIER):
            columns |= metric.compute_estimate(moments, arguments).to_columns(metric.name)
        return flatten_columns(summary, columns)

    schema = {
        **build_float_schema("observed", "predicted"),
        **build_estimate_schema("oe", "brier"),
        **build_float_schema("brier_scaled", "log_loss", "spiegelhalter_z"),
    }
    return ResultPlan(spec, schema, get_aggregation, compute_rows)


def plan_decomposition(spec: EvaluationSpec) -> ResultPlan[list[Any]]:
    def get_aggregation(model: Model) -> Combined:
        return Combined(
            (Moments(sums=(("loss", SquaredError(model)),)), IsotonicSteps.from_model(model))
        )

    def compute_rows(model: Model, aggregates: list[Any], summary: GroupSummary) -> Rows:
        moments, steps = aggregates
        brier = moments.sum_column("loss") / summary.total_weights
        recalibrated = summary.compute_means(steps["group"], 1 - steps["risk"], steps["events"])
        uncertainty = compute_null_brier(summary.event_weights, summary.non_event_weights)
        columns = {
            "brier": brier,
            "miscalibration": np.maximum(brier - recalibrated, 0),
            "discrimination": np.maximum(uncertainty - recalibrated, 0),
            "uncertainty": uncertainty,
        }
        return flatten_columns(summary, columns)

    schema = build_float_schema("brier", "miscalibration", "discrimination", "uncertainty")
    return ResultPlan(spec, schema, get_aggregation, compute_rows)
