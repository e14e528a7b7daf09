"""An estimate with its standard error, confidence interval and status."""

from dataclasses import dataclass, field

import numpy as np

from polars_dca.inference.status import compute_status
from polars_dca.types import Array, Operand

ESTIMATE_SUFFIXES = ("", "_se", "_lo", "_hi")
INTERVAL_SUFFIXES = ("", "_lo", "_hi")


@dataclass(frozen=True)
class Estimate:
    """Arrays by group, or by group and threshold, that broadcast together. NaN becomes null."""

    value: Array
    standard_error: Operand = np.nan
    lower: Operand = np.nan
    upper: Operand = np.nan
    status: Array = field(default_factory=compute_status)

    def to_columns(self, name: str) -> dict[str, Operand]:
        """`name`, `name_se`, `name_lo` and `name_hi`. A result takes those that its schema has."""
        arrays = (self.value, self.standard_error, self.lower, self.upper)
        return {name + end: array for end, array in zip(ESTIMATE_SUFFIXES, arrays, strict=True)}
