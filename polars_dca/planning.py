"""Plan the size of a validation study."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_dca.inference.distribution import compute_normal_critical_value
from polars_dca.inference.sample_size import (
    RiskDistribution,
    compute_auc_size,
    compute_net_benefit_size,
    compute_oe_size,
    compute_slope_size,
)
from polars_dca.types import Array, Numbers
from polars_dca.validation.arguments import (
    build_argument_error,
    reject_arguments,
    validate_float,
    validate_sequence,
)
from polars_dca.validation.errors import InputError, Parameter, format_count
from polars_dca.validation.thresholds import compute_inclusive_bounds

_MAX_SAMPLE_SIZE = 10**15
_MIN_PROBABILITY, _MIN_LEVEL = 1e-9, 0.01
_MIN_WIDTH, _MAX_WIDTH = 1e-9, 100
# Within these bounds, the quadrature of `RiskDistribution` resolves the distribution.
_MEAN_BOUNDS, _SD_BOUNDS, _SHAPE_BOUNDS = (-20, 20), (1e-6, 50), (1e-3, 1e6)


def plan_sample_size(
    *,
    prevalence: float | None = None,
    auc: float | None = None,
    lp_normal: Sequence[float] | None = None,
    risk_beta: Sequence[float] | None = None,
    risks: Numbers | None = None,
    oe: float = 1.0,
    threshold: float | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    oe_width: float = 0.2,
    slope_width: float = 0.2,
    auc_width: float = 0.1,
    net_benefit_width: float = 0.2,
    level: float = 0.95,
) -> pl.DataFrame:
    """The patients needed to validate a model of a binary outcome, by each of Riley's criteria.

    A study needs the largest `n`. Each `_width` is the full width of a confidence interval; that of
    net benefit is on the standardized scale, at `threshold`. `prevalence`, `auc`, `oe`,
    `sensitivity` and `specificity` are the values that the study expects.

    The distribution of the risks is one of:

    - `lp_normal`: the mean and standard deviation of a normal logit;
    - `risk_beta`: the two shapes of a beta distribution;
    - `risks`: the predicted risks of pilot data;
    - by default, the binormal distribution that has this `prevalence` and `auc`.

    An omitted `prevalence`, `auc`, `sensitivity` or `specificity` is that of the distribution, for
    a calibrated model. The variances are those of Riley et al. (2021), Statistics in Medicine
    40:4230, with numerical integration in place of simulation. Patients are independent.

    Columns: `criterion` (`oe`, `slope`, `auc` and, with `threshold`, `net_benefit`), and `n` and
    the expected `n_events`, both rounded up.

    >>> plan_sample_size(prevalence=0.018, auc=0.8, lp_normal=(-5, 2.5), oe_width=1).rows()
    [('oe', 906, 17), ('slope', 4554, 82), ('auc', 4252, 77)]
    """
    if prevalence is not None:
        prevalence = validate_float("prevalence", prevalence, _MIN_PROBABILITY, 1)
    if auc is not None:
        auc = validate_float("auc", auc, 0.5, 1)
    distribution = _build_distribution(prevalence, auc, lp_normal, risk_beta, risks)
    prevalence = prevalence or distribution.compute_prevalence()
    auc = auc or distribution.compute_auc()
    critical_value = compute_normal_critical_value(validate_float("level", level, _MIN_LEVEL, 1))

    def convert_to_standard_error(name: str, width: float, maximum: float = _MAX_WIDTH) -> float:
        return validate_float(name, width, _MIN_WIDTH, maximum) / (2 * critical_value)

    sizes = {
        "oe": compute_oe_size(
            prevalence,
            validate_float("oe", oe, 0.01, 100),
            validate_float("oe_width", oe_width, _MIN_WIDTH, _MAX_WIDTH),
            critical_value,
        ),
        "slope": compute_slope_size(
            distribution, convert_to_standard_error("slope_width", slope_width)
        ),
        "auc": compute_auc_size(
            prevalence, auc, convert_to_standard_error("auc_width", auc_width, 1)
        ),
    }
    benefit_error = convert_to_standard_error("net_benefit_width", net_benefit_width)
    if threshold is None:
        reject_arguments(
            "Without a threshold, the plan", sensitivity=sensitivity, specificity=specificity
        )
    else:
        threshold = validate_float("threshold", threshold, 0, 1)
        is_float32 = np.asarray(risks).dtype == np.float32
        bound = compute_inclusive_bounds(threshold, pl.Float32() if is_float32 else pl.Float64())
        rates = _resolve_rates(distribution, threshold, float(bound), sensitivity, specificity)
        sizes["net_benefit"] = compute_net_benefit_size(
            prevalence, threshold, *rates, benefit_error
        )
    return pl.DataFrame(
        [_build_row(criterion, size, prevalence) for criterion, size in sizes.items()],
        schema={"criterion": pl.String, "n": pl.Int64, "n_events": pl.Int64},
        orient="row",
    )


def _build_distribution(
    prevalence: float | None,
    auc: float | None,
    lp_normal: object,
    risk_beta: object,
    risks: Numbers | None,
) -> RiskDistribution:
    sources = {"lp_normal": lp_normal, "risk_beta": risk_beta, "risks": risks}
    given = [Parameter(name) for name, value in sources.items() if value is not None]
    if given[1:]:
        raise InputError(t"{given[0]} and {given[1]} both describe the risks; pass only one.")
    if lp_normal is not None:
        mean, standard_deviation = _validate_pair("lp_normal", lp_normal, _MEAN_BOUNDS, _SD_BOUNDS)
        return RiskDistribution.from_normal_logits(mean, standard_deviation)
    if risk_beta is not None:
        shapes = _validate_pair("risk_beta", risk_beta, _SHAPE_BOUNDS, _SHAPE_BOUNDS)
        return RiskDistribution.from_beta(*shapes)
    if risks is not None:
        return RiskDistribution.from_risks(_validate_risks(risks))
    if prevalence is None or auc is None:
        missing = Parameter("prevalence" if prevalence is None else "auc")
        raise InputError(
            t"plan_sample_size requires {missing}.",
            hint="Pass `prevalence` and `auc`, or one of `lp_normal`, `risk_beta` and `risks`.",
        )
    return RiskDistribution.from_auc(prevalence, auc)


def _validate_pair(name: str, pair: object, *bounds: tuple[float, float]) -> list[float]:
    values = list(validate_sequence(name, pair))
    if len(values) != len(bounds):
        raise build_argument_error(name, pair, "be a pair of numbers")
    return [validate_float(f"{name}[{i}]", value, *bounds[i]) for i, value in enumerate(values)]


def _validate_risks(risks: Numbers) -> Array:
    try:
        values = np.asarray(risks, dtype=np.float64)
    except TypeError, ValueError:
        raise build_argument_error(
            "risks", risks, "be a sequence of numbers", 'Pass a column as frame["name"].'
        ) from None
    if values.ndim != 1:
        raise build_argument_error("risks", risks, "be one-dimensional")
    if (invalid := values[~((values >= 0) & (values <= 1))]).size:
        raise InputError(
            t"{Parameter('risks')} has {format_count(invalid.size, 'value')} missing or outside "
            t"[0, 1], such as {invalid[0]}.",
            value=float(invalid[0]),
            row_count=invalid.size,
        )
    interior = values[(values > _MIN_PROBABILITY) & (values < 1)]
    if not interior.size or interior.min() == interior.max():
        raise InputError(
            t"{Parameter('risks')} must have two distinct values between 0 and 1, for a slope."
        )
    return values


def _resolve_rates(
    distribution: RiskDistribution,
    threshold: float,
    lowest_flagged: float,
    sensitivity: float | None,
    specificity: float | None,
) -> tuple[float, float]:
    """The sensitivity and specificity, as given or else as those of the distribution."""
    if (
        sensitivity is None
        and (sensitivity := distribution.compute_sensitivity(lowest_flagged)) == 0
    ):
        raise build_argument_error("threshold", threshold, "be reached by some of the risks")
    if specificity is None:
        specificity = distribution.compute_specificity(lowest_flagged)
    return (
        validate_float("sensitivity", sensitivity, 0, 1, inclusive=True),
        validate_float("specificity", specificity, 0, 1, inclusive=True),
    )


def _build_row(criterion: str, size: float, prevalence: float) -> tuple[str, int, int]:
    if not size <= _MAX_SAMPLE_SIZE:
        raise InputError(
            t"{Parameter(f'{criterion}_width')} requires {size:.3g} patients, which exceeds the "
            t"maximum of {_MAX_SAMPLE_SIZE:.0e}."
        )
    patient_count = max(math.ceil(size), 1)
    # Rounding first keeps 100 * 0.07, which is above 7 in floating point, at 7.
    return criterion, patient_count, math.ceil(round(patient_count * prevalence, 9))
