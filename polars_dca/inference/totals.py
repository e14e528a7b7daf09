"""Weighted totals, and the variance of any statistic that is a function of them.

This is the one mechanism behind `weight`, `cluster` and censoring. A row's influence on a
statistic is the statistic's gradient times what the row adds to each total. The variance is the
sum of squared influences over the independent units: rows, or clusters of them. An aggregation
therefore keeps, beside the totals, only the cross products of the units' contributions.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from polars_dca.inference.distribution import MIN_UNIT_COUNT, ErrorDistribution
from polars_dca.inference.status import compute_status
from polars_dca.types import Array, Operand

type Sums = Mapping[str, Operand]
# A function of the totals by name, such as `lambda sums: sums["tp"] / sums["events"]`.
type Statistic = Callable[[Sums], Operand]
type Coefficients = Mapping[str, Mapping[str, float]]
type CrossProducts = Mapping[tuple[str, str], Array]

CLASSES = ("events", "non_events")
_COMPLEX_STEP = 1e-30
# Kish's effective count of a single unit, allowing for rounding.
ONE_UNIT = 1 + 1e-9


@dataclass(frozen=True)
class Totals:
    """Named totals, among them `total` and `events`, as arrays that broadcast together.

    coefficients: Each total as a linear combination of components.
    cross_products: For each pair of components, in one order only, the sum over units of their
        product. An omitted pair has the product 0.
    is_clustered: Whether the units are clusters.
    tolerance: A variance that is this small a fraction of its terms is 0.
    """

    sums: Mapping[str, Array]
    coefficients: Coefficients
    cross_products: CrossProducts
    is_clustered: bool = False
    tolerance: float = 1e-13

    def __getitem__(self, name: str) -> Array:
        return self.sums[name]

    def reshape(self, shape: tuple[int, ...]) -> Totals:
        sums = {name: values.reshape(shape) for name, values in self.sums.items()}
        products = {pair: values.reshape(shape) for pair, values in self.cross_products.items()}
        return replace(self, sums=sums, cross_products=products)

    def select_first_bin(self) -> Totals:
        """The first element of the last axis, for the totals that are the same along it."""
        sums = {name: values[..., :1] for name, values in self.sums.items()}
        products = {pair: values[..., :1] for pair, values in self.cross_products.items()}
        return replace(self, sums=sums, cross_products=products)

    def sum_bins(self) -> Totals:
        """Sum over the last axis, whose bins must share no unit. NaN counts as 0."""

        def sum_last_axis[Key](arrays: Mapping[Key, Array]) -> dict[Key, Array]:
            return {key: np.nansum(each, axis=-1, keepdims=True) for key, each in arrays.items()}

        products = sum_last_axis(self.cross_products)
        return replace(self, sums=sum_last_axis(self.sums), cross_products=products)

    def compute_statistic(self, statistic: Statistic) -> Array:
        return np.asarray(statistic(self.sums))

    def compute_variance(self, statistic: Statistic) -> Array:
        """By the delta method. NaN where there is only one independent unit."""
        value, squared_influence = self._sum_squared_influence(statistic)
        return np.where(np.isfinite(value) & self.has_several_units, squared_influence, np.nan)

    def compute_standard_error(self, statistic: Statistic) -> Array:
        return np.asarray(np.sqrt(self.compute_variance(statistic)))

    def compute_effective_sample_size(self, total: Statistic | str) -> Array:
        """Kish's effective number of units behind a total, or behind a sum of totals."""
        if total not in self._effective_sizes:
            statistic = (lambda sums: sums[total]) if isinstance(total, str) else total
            value, squares = self._sum_squared_influence(statistic)
            self._effective_sizes[total] = np.where(squares > 0, value**2 / squares, 0.0)
        return self._effective_sizes[total]

    def compute_bessel_correction(self, total: str) -> Array:
        """The factor n / (n - 1) on a variance, at the effective sample size of a total."""
        size = self.compute_effective_sample_size(total)
        return np.asarray(np.where(size > ONE_UNIT, size / (size - 1), np.nan))

    def compute_critical_value(self, level: float) -> Array:
        """The multiplier on a standard error that gives a two-sided interval at `level`."""
        return self.error_distribution.compute_critical_value(level)

    def compute_smallest_size(self, *subsets: Statistic | str) -> Array:
        """The least effective sample size among some totals."""
        return reduce(np.minimum, map(self.compute_effective_sample_size, subsets))

    def build_error_distribution(self, *subsets: Statistic | str) -> ErrorDistribution:
        """For a statistic whose variance comes mostly from the smallest of `subsets`."""
        cluster_count = self.unit_count if self.is_clustered else None
        return ErrorDistribution.from_subset_size(
            self.compute_smallest_size(*subsets), cluster_count
        )

    @cached_property
    def error_distribution(self) -> ErrorDistribution:
        """Normal for rows, and a scaled t for clusters."""
        return ErrorDistribution(self.unit_count if self.is_clustered else np.inf)

    @cached_property
    def unit_count(self) -> Array:
        return self.compute_effective_sample_size("total")

    @cached_property
    def has_too_few_clusters(self) -> Array:
        """Whether the number of clusters, and not of events, rules out a confidence interval."""
        return np.asarray(self.is_clustered and self.unit_count < MIN_UNIT_COUNT)

    @cached_property
    def has_several_units(self) -> Array:
        return self.unit_count > ONE_UNIT

    @cached_property
    def status(self) -> Array:
        """Censored totals are NaN where follow-up is too short."""
        return compute_status(
            short_follow_up=np.isnan(self["events"] + self.sums.get("tp", 0.0)),
            too_few_clusters=self.has_too_few_clusters,
        )

    @cached_property
    def _effective_sizes(self) -> dict[Statistic | str, Array]:
        return {}

    def compute_gradient(
        self, statistic: Statistic, coefficients: Coefficients
    ) -> tuple[Array, dict[str, Operand]]:
        """The statistic, and its derivative by each component that `coefficients` names."""
        inputs = _AccessedSums(self.sums)
        value, step = statistic(inputs), _COMPLEX_STEP * self.sums["total"]
        gradient: dict[str, Operand] = {}
        for name, total in inputs.items():
            # A complex step gives the derivative to machine precision.
            derivative = statistic({**inputs, name: total + step * 1j}).imag / step
            for component, coefficient in coefficients[name].items():
                gradient[component] = gradient.get(component, 0.0) + coefficient * derivative
        return value, gradient

    def _sum_squared_influence(self, statistic: Statistic) -> tuple[Array, Array]:
        """The statistic, and the sum over units of their squared influence on it."""
        value, gradient = self.compute_gradient(statistic, self.coefficients)
        variance = magnitude = np.zeros(())
        for (first, second), product in self.cross_products.items():
            if first in gradient and second in gradient:
                term = gradient[first] * gradient[second] * product * (1 if first == second else 2)
                variance, magnitude = variance + term, magnitude + np.abs(term)
        return value, np.where(variance <= self.tolerance * magnitude, 0.0, variance)


class _AccessedSums(dict[str, Array]):
    """Holds only the totals that a statistic has read, so that only those are differentiated."""

    def __init__(self, sums: Mapping[str, Array]) -> None:
        self._sums = sums

    def __missing__(self, name: str) -> Array:
        return self.setdefault(name, self._sums[name])


def combine_components(coefficients: Coefficients, components: Sums) -> dict[str, Array]:
    return {
        name: np.asarray(sum(weight * components[each] for each, weight in terms.items()))
        for name, terms in coefficients.items()
    }
