"""Confidence intervals."""

from dataclasses import replace

import numpy as np

from polars_dca.inference.distribution import LARGE_SAMPLE_SIZE, compute_normal_critical_value
from polars_dca.inference.estimate import Estimate
from polars_dca.inference.totals import CLASSES, Statistic, Totals
from polars_dca.types import Array, Operand
from polars_dca.validation.outcomes import CENSORED, EVENT

# With fewer events than this, in effective units, a normal approximation is unreliable.
MIN_EVENTS = 10
# With fewer effective clusters than this, large-sample methods such as the bootstrap are too.
MIN_CLUSTERS = 30
# A proportion's variance below this is rounding error in its gradient.
_NEGLIGIBLE_VARIANCE = 1e-24
# A value this close to a bound of its metric is on it, but for rounding.
BOUND_TOLERANCE = 1e-12


def has_too_few(totals: Totals, name: str) -> Array:
    """Whether the effective number of `events` or `non_events` is under `MIN_EVENTS`."""
    return totals.compute_effective_sample_size(name) < MIN_EVENTS - 1e-6


def has_few_clusters(totals: Totals) -> Array:
    """Whether the units are clusters, with an effective number under `MIN_CLUSTERS`."""
    return np.asarray(
        totals.is_clustered and totals.compute_effective_sample_size("total") < MIN_CLUSTERS - 1e-6
    )


def compute_continuity_correction(outcome_counts: Array) -> Array:
    """In patients, as a column by group. `outcome_counts` are by group and outcome code.

    Where censoring leaves under 30 known outcomes in a class, an estimate moves in steps
    of one patient's censoring weight. The correction is half of the mean step, and elsewhere 0.
    """
    total, events, censored = outcome_counts.sum(axis=1), *outcome_counts.T[[EVENT, CENSORED]]
    is_coarse = (censored > 0) & (np.minimum(events, total - events - censored) < LARGE_SAMPLE_SIZE)
    correction: Array = np.where(is_coarse, 0.5 * total / np.maximum(total - censored, 1), 0)
    return correction[:, None]


def compute_subset_critical_value(
    totals: Totals, subsets: tuple[Statistic | str, ...], level: float
) -> Array:
    """Normal for rows. For clusters, the degrees of freedom are those of the smallest subset."""
    if not totals.is_clustered:
        return totals.compute_critical_value(level)
    return totals.build_error_distribution(*subsets).compute_critical_value(level)


def compute_wald_interval(
    value: Array,
    standard_error: Array,
    critical_value: Operand,
    bounds: tuple[float, float] | None = None,
) -> Estimate:
    half_width = critical_value * standard_error
    lower, upper = value - half_width, value + half_width
    if bounds:
        lower, upper = np.clip([lower, upper], *bounds)
    return Estimate(value, standard_error, lower, upper)


def compute_wilson_interval(
    proportion: Array, size: Array, critical_value: Operand
) -> tuple[Array, Array]:
    shrinkage = critical_value**2 / size
    center = proportion + shrinkage / 2
    half_width = np.sqrt(shrinkage * (proportion * (1 - proportion) + shrinkage / 4))
    lower, upper = (center - half_width) / (1 + shrinkage), (center + half_width) / (1 + shrinkage)
    # The limit at 0 or 1 is exact, but is still NaN if `size` or `critical_value` is.
    exact = proportion + 0 * shrinkage
    return np.where(proportion == 0, exact, lower), np.where(proportion == 1, exact, upper)


def estimate_proportion(
    totals: Totals,
    proportion: Statistic,
    denominator: Statistic | str,
    level: float,
    max_size: Operand = np.inf,
    continuity_correction: Operand = 0.0,
    margins: tuple[Operand, Operand] = (0.0, 0.0),
) -> Estimate:
    """Wilson's interval, at the sample size that gives the proportion its variance.

    For independent patients of equal weight, that size is `denominator`.

    continuity_correction: Each limit is that of a proportion this many patients further out.
    margins: The same for the lower and the upper limit, on the scale of the proportion.
    """
    value, variance = totals.compute_statistic(proportion), totals.compute_variance(proportion)
    # Without a usable variance, each cluster counts as one patient, which needs no correction.
    is_unusable = totals.has_too_few_clusters | (variance < _NEGLIGIBLE_VARIANCE)
    usable_variance = np.where(is_unusable, 0.0, variance)
    size = np.fmin(compute_proportion_size(totals, value, usable_variance, denominator), max_size)
    critical_value = np.where(
        usable_variance > 0,
        compute_subset_critical_value(totals, (denominator,), level),
        compute_normal_critical_value(level),
    )
    lower, upper = compute_wilson_interval(np.clip(value, 0, 1), size, critical_value)
    if any(map(np.any, (continuity_correction, *margins))):
        shift = continuity_correction / size
        lowered, raised = value - shift - margins[0], value + shift + margins[1]
        lower = compute_wilson_interval(np.clip(lowered, 0, 1), size, critical_value)[0]
        upper = compute_wilson_interval(np.clip(raised, 0, 1), size, critical_value)[1]
    lower, upper = np.minimum(lower, value), np.maximum(upper, value)
    return Estimate(value, np.sqrt(variance), lower, upper, totals.status)


def clip_limits(estimate: Estimate, bounds: tuple[float, float]) -> Estimate:
    """The limits still hold an estimate that censoring has put out of bounds."""
    low, high = np.fmin(bounds[0], estimate.value), np.fmax(bounds[1], estimate.value)
    return replace(
        estimate,
        lower=np.where(estimate.lower < low + BOUND_TOLERANCE, low, estimate.lower),
        upper=np.where(estimate.upper > high - BOUND_TOLERANCE, high, estimate.upper),
    )


def compute_bias_margins(shift: Operand, variance: Operand) -> tuple[Array, Array]:
    """How far the lower and the upper limit move out, to cover the estimate plus `shift` as well.

    A shift under half of a standard error changes the coverage little, and is ignored.
    """
    shift = np.where(4 * shift**2 > variance, shift, 0)
    return np.maximum(-shift, 0), np.maximum(shift, 0)


def compute_proportion_size(
    totals: Totals, value: Array, variance: Array, denominator: Statistic | str
) -> Array:
    """`value * (1 - value) / variance`; or at 0 and 1, the effective size of `denominator`."""
    unit_variance = value * (1 - value)
    return np.where(
        (variance > 0) & (unit_variance > 1e-14),
        unit_variance / variance,
        totals.compute_effective_sample_size(denominator),
    )


def compute_pure_subset_size(
    totals: Totals, events: Array, non_events: Array, event_count: Array
) -> Array:
    """For a subset of one class only, its weight in patients of the other class. Else infinite.

    Such a subset may lack the other class only because that class was sampled more sparsely.
    `totals` are of the whole group. One last event can raise a product-limit risk to 1, so that
    risk is also sized at most in the subset's observed events, `event_count`.
    """
    event_weight, non_event_weight = (
        totals[name] / totals.compute_effective_sample_size(name) for name in CLASSES
    )
    negligible = 1e-12 * (events + non_events)
    size = np.select(
        [np.asarray(totals.is_clustered), non_events <= negligible, events <= negligible],
        [np.inf, events / non_event_weight, non_events / event_weight],
        np.inf,
    )
    return np.where(non_events <= negligible, np.fmin(size, np.maximum(event_count, 1)), size)


def estimate_observed_risk(
    totals: Totals, event_counts: Array, outcome_counts: Array, level: float
) -> Estimate:
    """`totals` and `event_counts` are by group and bin, `outcome_counts` by group and outcome."""
    max_size = compute_pure_subset_size(
        totals.sum_bins(), totals["events"], totals["non_events"], event_counts
    )
    correction = compute_continuity_correction(outcome_counts)
    return estimate_proportion(
        totals, lambda sums: sums["events"] / sums["total"], "total", level, max_size, correction
    )


def estimate_with_bessel(
    totals: Totals,
    statistic: Statistic,
    level: float,
    bounds: tuple[float, float] | None = None,
    subsets: tuple[str, ...] = ("total",),
) -> Estimate:
    """Wald's interval for a mean, or a function of means, with n - 1 in its variance.

    subsets: The totals whose smallest effective size gives the degrees of freedom.
    """
    variance = totals.compute_variance(statistic) * totals.compute_bessel_correction("total")
    estimate = compute_wald_interval(
        totals.compute_statistic(statistic),
        np.sqrt(variance),
        compute_bessel_critical_value(totals, subsets, level),
        bounds,
    )
    return replace(estimate, status=totals.status)


def compute_bessel_critical_value(totals: Totals, subsets: tuple[str, ...], level: float) -> Array:
    """The multiplier on a standard error from `estimate_with_bessel`.

    Its n - 1 is part of the correction for few clusters, but not of that for a few rows among many.
    """
    distribution = totals.build_error_distribution(*subsets)
    corrected = replace(distribution, has_bessel_correction=totals.is_clustered)
    return corrected.compute_critical_value(level)
