"""What defines a metric."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from polars_dca.design import SamplingDesign
from polars_dca.engine.aggregation import Aggregation, RowValue
from polars_dca.inference.estimate import Estimate
from polars_dca.regression.links import LOGIT, compute_exp, compute_log
from polars_dca.types import Array, Operand
from polars_dca.validation.arguments import Grid
from polars_dca.validation.inputs import Model
from polars_dca.validation.rules import ScoreScale


@dataclass(frozen=True)
class MetricArguments:
    """A model, and the validated arguments that its metrics may use."""

    model: Model
    design: SamplingDesign
    level: float
    thresholds: Grid = ()
    harm: float = 0.0
    prevalence: float | None = None
    clip: float | None = None


class PoolingScale(NamedTuple):
    """The map to the scale on which sites are pooled, the standard error there, and the inverse."""

    forward: Callable[[Operand], Operand] = lambda value: value
    standard_error: Callable[[Operand, Operand], Operand] = lambda _, standard_error: standard_error
    inverse: Callable[[Operand], Operand] = lambda value: value


IDENTITY_SCALE = PoolingScale()
LOGIT_SCALE = PoolingScale(LOGIT.forward, lambda p, error: error / (p * (1 - p)), LOGIT.inverse)
# The reported standard error of a ratio is already that of its logarithm.
LOG_SCALE = PoolingScale(compute_log, inverse=compute_exp)
UNIT_INTERVAL, NON_NEGATIVE = (0.0, 1.0), (0.0, math.inf)


@dataclass(frozen=True, kw_only=True)
class Measure:
    """What pooling and charts need to know of a result column.

    reference_value: Marks perfect calibration, no benefit or no difference.
    bounds: The lowest and highest possible values.
    """

    name: str
    label: str
    pooling_scale: PoolingScale = IDENTITY_SCALE
    reference_value: float | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)

    @property
    def has_relative_error(self) -> bool:
        """Whether the reported standard error is that of the logarithm."""
        return self.pooling_scale is LOG_SCALE


class PairedMethod[T](NamedTuple):
    """A metric's own estimator of a difference between two models, and of its p-value."""

    get_aggregation: Callable[[MetricArguments, MetricArguments], Aggregation[T]]
    compute_difference: Callable[[T, MetricArguments, MetricArguments], tuple[Estimate, Array]]


@dataclass(frozen=True, kw_only=True)
class Metric[T](Measure):
    """`compute_estimate` is a pure function of the result of `get_aggregation`.

    get_influence: Each row's influence on the estimate, at one threshold if it uses any.
    compute_resolution: An error that the influences omit, which widens a paired interval: what one
        patient who crosses a threshold changes, or a bias.
    paired_method: Replaces the comparison of models through their influences.
    direction: Which values are better. None if the best is a target, such as a slope of 1.
    uses_thresholds: Whether it has a value per threshold. On the scale "risk", they lie in [0, 1).
    unsupported_options: Among the shared options and `prevalence`.
    uses_prevalence: Whether `prevalence` changes its value.
    is_symmetric: Whether its value is the same with the classes exchanged.
    requires_non_events: As in `ResultPlan`.
    """

    get_aggregation: Callable[[MetricArguments], Aggregation[T]]
    compute_estimate: Callable[[T, MetricArguments], Estimate]
    get_influence: Callable[[MetricArguments], RowValue]
    compute_resolution: Callable[[T, MetricArguments], Operand] = lambda *_: 0.0
    paired_method: PairedMethod[Any] | None = None
    direction: Literal["higher", "lower"] | None = None
    score_scale: ScoreScale = "risk"
    uses_thresholds: bool = False
    unsupported_options: tuple[str, ...] = ("prevalence",)
    required_options: tuple[str, ...] = ()
    uses_prevalence: bool = False
    is_symmetric: bool = False
    requires_non_events: bool = True
    is_default: bool = False

    def list_influences(self, arguments: MetricArguments) -> list[RowValue]:
        """One for each of the metric's rows in a table."""
        grids = [(each,) for each in arguments.thresholds] if self.uses_thresholds else [()]
        return [self.get_influence(replace(arguments, thresholds=grid)) for grid in grids]
