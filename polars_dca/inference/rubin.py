"""Rubin's (1987) rules, with the degrees of freedom of Barnard and Rubin (1999).

The imputed copies are on the first axis of every array. NaN in any copy gives NaN.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.special import stdtr, stdtrit

from polars_dca.inference.distribution import compute_normal_critical_value, compute_test_statistic
from polars_dca.inference.estimate import Estimate
from polars_dca.types import Array, Operand

# As in mice, the fraction of the variance that is due to missing data is at least this.
_MIN_MISSING_FRACTION = 1e-4
# The p-value of a test statistic under this is too close to 1 to imply a variance.
_MIN_RATIO = 1e-6


@dataclass(frozen=True)
class RubinPool:
    """The estimates of one quantity in each copy, on the scale on which they are pooled.

    A copy whose interval is not Wald's gives each limit the within-copy variance that reproduces
    that limit. Corrections for skewness and for small samples therefore survive the pooling.

    complete_degrees: The degrees of freedom without missing data. It has no axis of copies.
    level: That of the copies' intervals, and of the pooled one.
    """

    copies: Estimate
    complete_degrees: Operand
    level: float

    def compute_estimate(self) -> Estimate:
        copies = self.copies
        variance = np.mean(copies.standard_error**2, axis=0) + self._between_variance
        critical_value = stdtrit(self.degrees_of_freedom, 0.5 + self.level / 2)
        half_widths = critical_value * self._compute_total_spreads(self._spreads)
        # The interval of a biased estimate can exclude it.
        below, above = half_widths + np.minimum(self._distances, 0).mean(axis=1)
        value = self._value
        return Estimate(value, np.sqrt(variance), value - below, value + above)

    def compute_p_value(self, p_values: Array) -> Array:
        """For the null value 0. It is under `1 - level` only if the interval excludes 0.

        p_values: The copies' own. Each copy gets the variance that reproduces its p-value.
        """
        copies = self.copies
        degrees = np.where(has_wald_limits(copies, self.level), np.inf, self._baseline_degrees)
        ratios = -stdtrit(degrees, p_values / 2)
        is_informative = (ratios > _MIN_RATIO) & (p_values > 0)
        spreads = np.where(is_informative, np.abs(copies.value) / ratios, self._spreads)
        from_tests, from_limits = map(self._test_against_zero, (spreads, self._spreads))
        is_contradicted = (from_tests < 1 - self.level) & (from_limits >= 1 - self.level)
        return np.where(is_contradicted, from_limits, from_tests)

    def _test_against_zero(self, spreads: Array) -> Array:
        below, above = self._compute_total_spreads(spreads)
        spread = np.where(self._value > 0, below, above)
        ratio = compute_test_statistic(np.abs(self._value), spread)
        return np.asarray(2 * stdtr(self.degrees_of_freedom, -ratio))

    @cached_property
    def degrees_of_freedom(self) -> Array:
        within, between = np.mean(self._spreads**2, axis=(0, 1)), self._between_variance
        return self._compute_degrees(between / (within + between))

    @cached_property
    def _baseline_degrees(self) -> Array:
        """The degrees of freedom of identical copies."""
        return self._compute_degrees(0.0)

    def _compute_degrees(self, missing_fraction: Operand) -> Array:
        fraction = np.fmax(missing_fraction, _MIN_MISSING_FRACTION)
        complete = np.asarray(self.complete_degrees, dtype=float)
        observed = complete * (1 - 2 / (complete + 3)) * (1 - fraction)
        return np.asarray(np.maximum(1 / (fraction**2 / (self._copy_count - 1) + 1 / observed), 1))

    @property
    def _copy_count(self) -> int:
        return len(self.copies.value)

    @cached_property
    def _value(self) -> Array:
        return compute_copy_mean(self.copies.value)

    @cached_property
    def _between_variance(self) -> Array:
        return compute_between_covariance(self.copies.value[..., None])[..., 0, 0]

    @cached_property
    def _distances(self) -> Array:
        """To the lower limits, and to the upper limits."""
        copies = self.copies
        return np.stack([copies.value - copies.lower, copies.upper - copies.value])

    @cached_property
    def _spreads(self) -> Array:
        """By limit and copy, the square root of the within-copy variance."""
        critical_value = stdtrit(self._baseline_degrees, 0.5 + self.level / 2)
        implied: Array = np.maximum(self._distances, 0) / critical_value
        is_wald = has_wald_limits(self.copies, self.level)
        return np.asarray(np.where(is_wald, self.copies.standard_error, implied))

    def _compute_total_spreads(self, spreads: Array) -> Array:
        return np.asarray(np.sqrt(np.mean(spreads**2, axis=1) + self._between_variance))


def compute_copy_mean(values: Array) -> Array:
    """Without rounding error where the copies are equal."""
    origin = np.where(np.isfinite(values[0]), values[0], 0)
    return np.asarray(origin + np.mean(values - origin, axis=0))


def compute_between_covariance(values: Array) -> Array:
    """What imputation adds to the covariance of the pooled `values`, over their last axis."""
    copy_count, deviations = len(values), values - compute_copy_mean(values)
    products = np.einsum("m...i,m...j->...ij", deviations, deviations)
    return np.asarray((1 + 1 / copy_count) * products / (copy_count - 1))


def has_wald_limits(estimate: Estimate, level: float) -> Array:
    """Whether both limits are the normal critical value times the standard error away."""
    half_width = compute_normal_critical_value(level) * estimate.standard_error
    distances = [estimate.value - estimate.lower, estimate.upper - estimate.value]
    return np.asarray(np.isclose(distances, half_width, rtol=1e-9, atol=0).all(axis=0))
