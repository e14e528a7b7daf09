"""Type aliases that every layer shares."""

from collections.abc import Sequence
from typing import Any

import polars as pl
from numpy.typing import NDArray

type Array = NDArray[Any]
type Column = str | pl.Expr
type Columns = Column | Sequence[Column]
type Numbers = float | Sequence[float] | Array | pl.Series
type Schema = dict[str, pl.DataType]

# An array or an expression. A formula on operands serves the frame methods and the expressions.
type Operand = Any
