"""Measures of explained variation, of the risks as given: without a refit, they can be negative.

With L the mean log loss, and L0 that of predicting the observed risk for everyone:

    cox_snell             1 - exp(2 (L - L0))            Cox and Snell 1989
    nagelkerke            cox_snell / (1 - exp(-2 L0))   Nagelkerke 1991
    mcfadden              1 - L / L0                     McFadden 1974
    discrimination_slope  The mean risk of events minus that of non-events (Tjur 2009)

Variances are by the delta method, with n - 1.

>>> import polars as pl
>>> frame = pl.DataFrame({"y": [0, 0, 1, 1], "p": [0.2, 0.2, 0.8, 0.8]})
>>> names = ["cox_snell", "nagelkerke", "mcfadden", "discrimination_slope"]
>>> frame.dca.compute_metrics("y", "p", metrics=names)["estimate"].round(3).to_list()
[0.609, 0.812, 0.678, 0.6]
"""

import numpy as np

from polars_dca.aggregations.influence import MomentInfluence
from polars_dca.aggregations.moments import Moments, MomentSums
from polars_dca.aggregations.values import Score
from polars_dca.inference.estimate import Estimate
from polars_dca.inference.intervals import compute_bessel_critical_value
from polars_dca.inference.status import compute_status
from polars_dca.inference.totals import CLASSES, Statistic, Sums
from polars_dca.metrics.definition import Metric, MetricArguments
from polars_dca.metrics.losses import compute_mean, estimate_loss, request_log_loss_moments
from polars_dca.regression.links import LOGIT
from polars_dca.types import Operand


def compute_null_log_loss(sums: Sums) -> Operand:
    fractions = (sums[name] / (sums["events"] + sums["non_events"]) for name in CLASSES)
    return -sum(fraction * np.log(fraction) for fraction in fractions)


def compute_cox_snell(sums: Sums) -> Operand:
    return -np.expm1(2 * (compute_mean(sums) - compute_null_log_loss(sums)))


def compute_nagelkerke(sums: Sums) -> Operand:
    return compute_cox_snell(sums) / -np.expm1(-2 * compute_null_log_loss(sums))


def compute_mcfadden(sums: Sums) -> Operand:
    return 1 - compute_mean(sums) / compute_null_log_loss(sums)


def compute_discrimination_slope(sums: Sums, scales: tuple[Operand, ...] = (1, 1)) -> Operand:
    """`scales` multiply the mean risks of the events and of the non-events."""
    event_mean = sums["event_value"] / sums["events"]
    return scales[0] * event_mean - scales[1] * sums["non_event_value"] / sums["non_events"]


def request_class_risk_moments(arguments: MetricArguments) -> Moments:
    return arguments.design.request_moments(Moments(Score(arguments.model)))


def estimate_discrimination_slope(moments: MomentSums, arguments: MetricArguments) -> Estimate:
    """Each class has its own n - 1, as in the variance of the IDI (Pencina et al. 2008).

    The smaller class's mean risk is skewed, so each of Wald's limits is extended to that mean's
    limit on the logit scale, if that is further. A censored row adds nothing to the variance within
    a class, so only known outcomes count as degrees of freedom.
    """
    totals, known = moments.totals, moments.known_totals
    scales = tuple(
        np.where(
            np.isnan(known.compute_bessel_correction(name)),
            np.nan,
            np.sqrt(totals.compute_bessel_correction(name)),
        )
        for name in CLASSES
    )
    value = totals.compute_statistic(compute_discrimination_slope)
    standard_error = totals.compute_standard_error(
        lambda sums: compute_discrimination_slope(sums, scales)
    )
    half_width = standard_error * compute_bessel_critical_value(known, CLASSES, arguments.level)
    mean = np.where(
        totals["events"] <= totals["non_events"],
        totals["event_value"] / totals["events"],
        1 - totals["non_event_value"] / totals["non_events"],
    )
    logit_width = half_width / (mean * (1 - mean))
    below, above = (
        np.fmax(half_width, np.abs(LOGIT.inverse(LOGIT.forward(mean) + step) - mean))
        for step in (-logit_width, logit_width)
    )
    lower, upper = np.clip([value - below, value + above], -1, 1)
    status = compute_status(
        totals.status, too_few_events=np.isnan(scales[0]), too_few_non_events=np.isnan(scales[1])
    )
    return Estimate(value, standard_error, lower, upper, status)


def _define_r_squared(name: str, label: str, statistic: Statistic) -> Metric[MomentSums]:
    def compute_estimate(moments: MomentSums, arguments: MetricArguments) -> Estimate:
        totals = moments.totals
        loss = estimate_loss(totals, lambda sums: 1 - statistic(sums), arguments.level)
        status = compute_status(loss.status, infinite_loss=np.isinf(totals["value"]))
        return Estimate(1 - loss.value, loss.standard_error, 1 - loss.upper, 1 - loss.lower, status)

    return Metric(
        name=name,
        label=label,
        is_symmetric=True,
        direction="higher",
        get_aggregation=request_log_loss_moments,
        compute_estimate=compute_estimate,
        get_influence=lambda arguments: MomentInfluence(
            request_log_loss_moments(arguments), statistic
        ),
        bounds=(-np.inf, 1),
        reference_value=0.0,
    )


COX_SNELL = _define_r_squared("cox_snell", "Cox-Snell R²", compute_cox_snell)
NAGELKERKE = _define_r_squared("nagelkerke", "Nagelkerke's R²", compute_nagelkerke)
MCFADDEN = _define_r_squared("mcfadden", "McFadden's R²", compute_mcfadden)
DISCRIMINATION_SLOPE = Metric(
    name="discrimination_slope",
    label="Discrimination slope",
    is_symmetric=True,
    direction="higher",
    get_aggregation=request_class_risk_moments,
    compute_estimate=estimate_discrimination_slope,
    get_influence=lambda arguments: MomentInfluence(
        request_class_risk_moments(arguments),
        compute_discrimination_slope,
        is_stratified_by_class=True,
    ),
    bounds=(-1, 1),
    reference_value=0.0,
)
