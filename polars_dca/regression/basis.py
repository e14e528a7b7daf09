"""The terms of a calibration regression: an offset, a line or a restricted cubic spline."""

from dataclasses import dataclass

import numpy as np

from polars_dca.types import Array, Operand


@dataclass(frozen=True)
class Basis:
    """Each group's terms in `x`, beside the intercept.

    Without a `scale`, the slope is fixed at 1. Otherwise `x` is standardized, which keeps the fit
    well conditioned however narrow the scores are.
    """

    center: Array
    scale: Array | None = None
    knots: Array | None = None

    @property
    def coefficient_count(self) -> int:
        if self.knots is not None:
            return int(self.knots.shape[1])
        return 1 if self.scale is None else 2

    def compute_terms(self, x: Array, group: Array | int) -> tuple[Operand, list[Array]]:
        """The offset and the terms."""
        centered = x - self.center[group]
        if self.scale is None:
            return centered, []
        standardized = centered / self.scale[group]
        if self.knots is None:
            return 0.0, [standardized]
        knots = (self.knots.T - self.center) / self.scale
        truncated = [np.maximum(standardized - knot[group], 0) for knot in knots]
        *inner, penultimate, last = (value * value * value for value in truncated)
        ratios = np.nan_to_num((knots[-2] - knots[:-2]) / (knots[-1] - knots[-2]))
        nonlinear = (
            cube - penultimate + (last - penultimate) * ratio[group]
            for cube, ratio in zip(inner, ratios, strict=True)
        )
        return 0.0, [standardized, *nonlinear]
