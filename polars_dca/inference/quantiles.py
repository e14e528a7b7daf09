"""Weighted quantiles of type 7, as in NumPy and R.

Weights are scaled to sum to the number of patients, so equal weights change nothing. A value's
depth is the weight at or above it, and a patient lies at the middle of their own weight.
"""

from dataclasses import dataclass

import numpy as np

from polars_dca.arrays import iterate_segments
from polars_dca.engine.summary import GroupSummary
from polars_dca.types import Array


@dataclass(frozen=True)
class Probabilities:
    """Ascending fractions. Positions come from integers, so that no rounding moves a row."""

    numerators: tuple[int, ...]
    denominator: int

    def compute_depths(self, summary: GroupSummary) -> Array:
        """By group: the depths of the order statistics below the quantiles, then of those above."""
        last, position, _ = self._locate_quantiles(summary)
        ranks = np.hstack([position, np.minimum(position + 1, last)])
        mean_weights = summary.total_weights / summary.patient_counts
        return np.asarray((last - ranks + 0.5 - 1e-7) * mean_weights[:, None])

    def interpolate_quantiles(self, order_statistics: Array, summary: GroupSummary) -> Array:
        below, above = np.hsplit(order_statistics, 2)
        return np.asarray(
            below + (above - below) * (self._locate_quantiles(summary)[2] / self.denominator)
        )

    def compute_quantiles(
        self, group: Array, values: Array, weights: Array, summary: GroupSummary
    ) -> Array:
        """The quantiles of weighted points that represent the patients, ordered by group."""
        depths = self.compute_depths(summary)
        order_statistics = np.full(depths.shape, np.nan)
        for index, span in iterate_segments(group):
            order = np.argsort(-values[span])
            positions = np.searchsorted(weights[span][order].cumsum(), depths[index])
            order_statistics[index] = values[span][order.take(positions, mode="clip")]
        return self.interpolate_quantiles(order_statistics, summary)

    def _locate_quantiles(self, summary: GroupSummary) -> tuple[Array, Array, Array]:
        last = np.maximum(summary.patient_counts - 1, 0).astype(np.int64)[:, None]
        # Dividing first keeps the product within 64 bits.
        quotient, remainder = np.divmod(last, self.denominator)
        numerators = np.array(self.numerators, dtype=np.int64)
        carry, fraction = np.divmod(remainder * numerators, self.denominator)
        return last, quotient * numerators + carry, fraction
