"""Compare scores with thresholds in the decimals that the user sees."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polars_dca.types import Array
from polars_dca.validation.arguments import Grid

# Far above the rounding error of `arange` or `linspace`, and far below any intended difference.
RELATIVE_TOLERANCE = 1e-12
PERCENT_THRESHOLDS: Grid = tuple(percent / 100 for percent in range(1, 100))

NARROW_FLOATS: dict[pl.DataType, type] = {pl.Float32(): np.float32, pl.Float16(): np.float16}


def compute_inclusive_bounds(thresholds: ArrayLike, dtype: pl.DataType) -> Array:
    """For each threshold, the lowest double that is at or above it in a column of `dtype`."""
    values: Array = np.asarray(thresholds)
    lowered: Array = values * (1 - RELATIVE_TOLERANCE * np.sign(values))
    with np.errstate(over="ignore"):
        return lowered.astype(NARROW_FLOATS.get(dtype, np.float64)).astype(np.float64)


def compute_exclusive_bounds(edges: ArrayLike, dtype: pl.DataType) -> Array:
    """For each edge, the lowest double that is strictly above it in a column of `dtype`."""
    return np.nextafter(-compute_inclusive_bounds(-np.asarray(edges), dtype), np.inf)
