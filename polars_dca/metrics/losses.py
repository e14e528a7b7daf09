"""Metrics that are ratios of means: O/E, the Brier score and the log loss."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from polars_dca.aggregations.influence import MomentInfluence
from polars_dca.aggregations.moments import Moments, MomentSums
from polars_dca.aggregations.values import (
    ExpectedLogLoss,
    ExpectedLoss,
    LogLoss,
    Score,
    SquaredError,
)
from polars_dca.arrays import mask_infinite
from polars_dca.inference import formulas, intervals
from polars_dca.inference.distribution import LARGE_SAMPLE_SIZE, MIN_UNIT_COUNT
from polars_dca.inference.estimate import Estimate
from polars_dca.inference.status import compute_status
from polars_dca.inference.totals import CLASSES, Statistic, Sums, Totals
from polars_dca.metrics.definition import (
    LOG_SCALE,
    NON_NEGATIVE,
    UNIT_INTERVAL,
    Metric,
    MetricArguments,
)
from polars_dca.types import Array, Operand

OE_INTERVALS = ("influence", "fixed_expected")
# The least standard error of a loss's logarithm, where a class is too small to estimate it.
_MIN_LOG_ERROR = 0.5

# From Wald's estimate, the critical value and whether a class has under 2 effective units.
type SkewedLimits = Callable[[Estimate, Array, Array], tuple[Array, Array]]


def compute_mean(sums: Sums) -> Operand:
    return sums["value"] / sums["total"]


def compute_oe(sums: Sums) -> Operand:
    return formulas.compute_oe_ratio(sums["events"], sums["value"])


def compute_brier_ratio(sums: Sums) -> Operand:
    return compute_mean(sums) / formulas.compute_null_brier(sums["events"], sums["non_events"])


def request_log_loss_moments(arguments: MetricArguments) -> Moments:
    model = arguments.model
    return arguments.design.request_loss_moments(LogLoss(model), ExpectedLogLoss(model))


def request_risk_moments(arguments: MetricArguments) -> Moments:
    return arguments.design.request_moments(Moments(Score(arguments.model), is_value_known=True))


def request_brier_moments(arguments: MetricArguments) -> Moments:
    model = arguments.model
    return arguments.design.request_loss_moments(SquaredError(model), ExpectedLoss(model))


def estimate_oe(
    moments: MomentSums, arguments: MetricArguments, interval: str = "influence"
) -> Estimate:
    """The standard error is of the logarithm. `"fixed_expected"` takes the mean risk as known."""
    totals, level = moments.totals, arguments.level
    ratio = mask_infinite(totals.compute_statistic(compute_oe))

    def compute_standard_error(denominator: str) -> Array:
        error = totals.compute_standard_error(
            lambda sums: np.log(sums["events"] / sums[denominator])
        )
        return np.where(np.isfinite(ratio) & (totals["non_events"] > 0), error, np.nan)

    standard_error = compute_standard_error("total")
    half_width = totals.compute_critical_value(level) * standard_error
    if interval == "influence":
        # With few events, their covariance with the risks is too uncertain to narrow the interval.
        has_floor = not totals.is_clustered and intervals.has_too_few(totals, "events")
        floor = np.where(has_floor, standard_error, 0)
        standard_error = compute_standard_error("value")
        critical_value = intervals.compute_subset_critical_value(totals, CLASSES, level)
        half_width = critical_value * np.maximum(standard_error, floor)
    factor = np.exp(half_width)
    return Estimate(ratio, standard_error, ratio / factor, ratio * factor, totals.status)


def estimate_brier(moments: MomentSums, arguments: MetricArguments) -> Estimate:
    totals = moments.totals

    def compute_wilson_limits(
        wald: Estimate, critical_value: Array, lacks_units: Array
    ) -> tuple[Array, Array]:
        variance = np.where(lacks_units, 0, wald.standard_error**2)
        size = intervals.compute_proportion_size(totals, wald.value, variance, "total")
        return intervals.compute_wilson_interval(wald.value, size, critical_value)

    brier = estimate_loss(totals, compute_mean, arguments.level, 1, compute_wilson_limits)
    return _allow_for_lost_value(brier, moments, maximum=1)


def estimate_scaled_brier(moments: MomentSums, arguments: MetricArguments) -> Estimate:
    ratio = estimate_loss(moments.totals, compute_brier_ratio, arguments.level)
    return replace(
        ratio, value=mask_infinite(1 - ratio.value), lower=1 - ratio.upper, upper=1 - ratio.lower
    )


def estimate_log_loss(moments: MomentSums, arguments: MetricArguments) -> Estimate:
    loss = estimate_loss(moments.totals, compute_mean, arguments.level)
    loss = _allow_for_lost_value(loss, moments, maximum=np.inf)
    return replace(loss, status=compute_status(loss.status, infinite_loss=np.isinf(loss.value)))


def _allow_for_lost_value(loss: Estimate, moments: MomentSums, maximum: float) -> Estimate:
    if "lost_value" not in moments.cells:
        return loss
    shift = moments.sum_column("lost_value") / moments.totals["total"]
    below, above = intervals.compute_bias_margins(shift, np.square(loss.standard_error))
    lower, upper = np.maximum(loss.lower - below, 0), np.minimum(loss.upper + above, maximum)
    return replace(loss, lower=lower, upper=upper)


def _compute_log_limits(
    wald: Estimate, critical_value: Array, lacks_units: Array
) -> tuple[Array, Array]:
    log_error = np.where(wald.value == 0, 0, wald.standard_error / wald.value)
    factor = np.exp(critical_value * np.maximum(log_error, lacks_units * _MIN_LOG_ERROR))
    return wald.value / factor, wald.value * factor


def estimate_loss(
    totals: Totals,
    loss: Statistic,
    level: float,
    maximum: float = np.inf,
    compute_skewed_limits: SkewedLimits = _compute_log_limits,
) -> Estimate:
    """Wald's interval, unless a class is small: the loss is then as skewed as that class's size."""
    wald = intervals.estimate_with_bessel(totals, loss, level, (0, maximum), CLASSES)
    critical_value = intervals.compute_bessel_critical_value(totals, CLASSES, level)
    class_size = totals.compute_smallest_size(*CLASSES)
    lower, upper = np.where(
        (class_size < LARGE_SAMPLE_SIZE) & np.isfinite(wald.lower),
        compute_skewed_limits(wald, critical_value, class_size < MIN_UNIT_COUNT),
        [wald.lower, wald.upper],
    )
    return replace(wald, lower=lower, upper=upper)


OE = Metric(
    name="oe",
    label="Observed / expected",
    get_aggregation=request_risk_moments,
    compute_estimate=estimate_oe,
    get_influence=lambda arguments: MomentInfluence(request_risk_moments(arguments), compute_oe),
    bounds=NON_NEGATIVE,
    pooling_scale=LOG_SCALE,
    reference_value=1.0,
    is_default=True,
)
BRIER = Metric(
    name="brier",
    label="Brier score",
    is_symmetric=True,
    direction="lower",
    get_aggregation=request_brier_moments,
    compute_estimate=estimate_brier,
    get_influence=lambda arguments: MomentInfluence(request_brier_moments(arguments), compute_mean),
    bounds=UNIT_INTERVAL,
    is_default=True,
)
SCALED_BRIER = Metric(
    name="brier_scaled",
    label="Scaled Brier score",
    is_symmetric=True,
    direction="higher",
    get_aggregation=request_brier_moments,
    compute_estimate=estimate_scaled_brier,
    get_influence=lambda arguments: MomentInfluence(
        request_brier_moments(arguments), lambda sums: -compute_brier_ratio(sums)
    ),
    bounds=(-np.inf, 1),
    reference_value=0.0,
    is_default=True,
)
LOG_LOSS = Metric(
    name="log_loss",
    label="Log loss",
    is_symmetric=True,
    direction="lower",
    get_aggregation=request_log_loss_moments,
    get_influence=lambda arguments: MomentInfluence(
        request_log_loss_moments(arguments), compute_mean
    ),
    bounds=NON_NEGATIVE,
    compute_estimate=estimate_log_loss,
)
