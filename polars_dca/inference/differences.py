"""Confidence intervals and tests for a difference between two estimates of one metric."""

from dataclasses import replace

import numpy as np

from polars_dca.inference.distribution import (
    ErrorDistribution,
    compute_normal_critical_value,
    compute_test_statistic,
)
from polars_dca.inference.estimate import Estimate
from polars_dca.inference.intervals import compute_wald_interval
from polars_dca.types import Array, Operand

# The small-sample tests need to confirm only a Wald p-value under this.
_MAX_CONFIRMED_P_VALUE = 0.1


def estimate_paired_difference(
    value: Array,
    standard_error: Array,
    resolution: Operand,
    distribution: ErrorDistribution,
    level: float,
) -> tuple[Estimate, Array]:
    """Wald's interval and p-value.

    resolution: What one more patient whom the two treat differently would change. It is added to
        the standard error in quadrature, as in Agresti and Min's interval.
    """
    spread = np.hypot(standard_error, resolution)
    wald = compute_wald_interval(value, spread, distribution.compute_critical_value(level))
    p_value = distribution.compute_p_value(compute_test_statistic(value, spread))
    return replace(wald, standard_error=standard_error), p_value


def compute_p_value_from_limits(
    difference: Estimate, distribution: ErrorDistribution, level: float
) -> Array:
    """The distance to the limit on the side of 0 gives the spread, so the two always agree."""
    value = difference.value
    distance = np.where(value > 0, value - difference.lower, difference.upper - value)
    spread = distance / distribution.compute_critical_value(level)
    return distribution.compute_p_value(compute_test_statistic(value, spread))


def estimate_unpaired_difference(
    first: Estimate, second: Estimate, correlation: Operand, bounds: Array, level: float
) -> tuple[Estimate, Array]:
    """The interval holds both Wald's and the one that combines the two estimates' own (MOVER).

    The p-value is Wald's. Where that is small, it is the largest among Wald's, MOVER's, and Wald's
    on the scale that maps the metric's `bounds` to infinity. Skewness makes any single one too
    small in the far tail, on which an adjustment for many comparisons depends.
    """
    # Without variance, the influences and their correlation are rounding error.
    correlation = np.where(first.standard_error * second.standard_error > 0, correlation, 0)

    def combine_spreads(own: Array, other: Array) -> Array:
        return np.asarray(np.sqrt(np.maximum(own**2 + other**2 - 2 * correlation * own * other, 0)))

    value = first.value - second.value
    standard_error = combine_spreads(first.standard_error, second.standard_error)
    half_width = compute_normal_critical_value(level) * standard_error
    below = combine_spreads(first.value - first.lower, second.upper - second.value)
    above = combine_spreads(first.upper - first.value, second.value - second.lower)
    span = bounds[1] - bounds[0]
    difference = Estimate(
        value,
        standard_error,
        np.maximum(value - np.maximum(below, half_width), -span),
        np.minimum(value + np.maximum(above, half_width), span),
        np.minimum(first.status, second.status),
    )

    normal = ErrorDistribution()
    (own, own_error), (other, other_error) = (
        _remove_bounds(each, bounds) for each in (first, second)
    )
    unbounded = normal.compute_p_value((own - other) / combine_spreads(own_error, other_error))
    from_limits = compute_p_value_from_limits(difference, normal, level)
    wald = normal.compute_p_value(compute_test_statistic(value, standard_error))
    p_value = np.where(wald < _MAX_CONFIRMED_P_VALUE, np.fmax(from_limits, unbounded), wald)
    return difference, np.where(np.isnan(from_limits), np.nan, p_value)


def _remove_bounds(estimate: Estimate, bounds: Array) -> tuple[Array, Array]:
    """The value and its standard error on the logit, log or identity scale."""
    distances = np.array([estimate.value - bounds[0], bounds[1] - estimate.value])
    logs = np.where(np.isfinite(bounds), np.log(distances), 0)
    is_bounded = np.isfinite(bounds).any(axis=0)
    return (
        np.where(is_bounded, logs[0] - logs[1], estimate.value),
        estimate.standard_error * np.where(is_bounded, (1 / distances).sum(axis=0), 1),
    )
