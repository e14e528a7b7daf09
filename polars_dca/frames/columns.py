"""Convert columns that are in memory: pandas series, Arrow and NumPy arrays, and lists."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Set, Sized
from datetime import datetime
from itertools import compress
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from narwhals.dependencies import is_pandas_index, is_pandas_series
lazy import pandas as pd

from polars_dca.validation.errors import InputError

_DAY_MICROSECONDS = 86_400 * 10**6
# Zones with a constant offset, which keep the clock time. Any other offset keeps only the instant.
_ZONES_BY_OFFSET = {
    "-09:30": "Pacific/Marquesas",
    "+04:30": "Asia/Kabul",
    "+05:30": "Asia/Kolkata",
    "+05:45": "Asia/Kathmandu",
    "+06:30": "Asia/Yangon",
    "+08:45": "Australia/Eucla",
    "+09:30": "Australia/Darwin",
}

type NamedColumns = Iterable[tuple[object, Any]]


def list_pandas_columns(frame: pd.DataFrame) -> NamedColumns:
    """The named levels of the index, then the columns. A column hides a level of the same name."""
    for level, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns:
            yield name, frame.index.get_level_values(level)
    yield from frame.items()


def find_used_columns(names: Iterable[str], used_names: Collection[str] | None) -> set[str]:
    """Those of `names` that are in use, each of which must be unique."""
    counts = Counter(name for name in names if used_names is None or name in used_names)
    for name, count in counts.items():
        if count > 1:
            message = f"The data has {count} columns named {name!r}."
            raise InputError(message, column=name, hint="Rename or drop all but one.")
    return set(counts)


def convert_columns(columns: NamedColumns, used_names: Collection[str] | None) -> pl.DataFrame:
    arrays = [(str(label), values) for label, values in columns]
    names = find_used_columns((name for name, _ in arrays), used_names)
    converted: dict[str, pl.Series] = {}
    for name, values in arrays:
        _validate_array(name, values, next(iter(converted.values()), None))
        converted[name] = (
            _convert_column(values) if name in names else pl.repeat(None, len(values), eager=True)
        )
    return pl.DataFrame(converted)


def _validate_array(name: str, values: Any, first_column: pl.Series | None) -> None:
    is_array = isinstance(values, Sized) and not isinstance(values, str | bytes | Mapping | Set)
    if not is_array or getattr(values, "ndim", 1) != 1:
        shape = f" of shape {values.shape}" if hasattr(values, "shape") else ""
        raise InputError(
            f"Column {name!r} must be a one-dimensional array; got {type(values).__name__}{shape}.",
            column=name,
        )
    if first_column is not None and len(values) != len(first_column):
        raise InputError(
            f"Column {name!r} has length {len(values):,}, but the first column has length "
            f"{len(first_column):,}.",
            column=name,
        )


def _convert_column(values: Any) -> pl.Series:
    """Outside Polars and Arrow, NaN is null. Values without a common type have dtype Object."""
    if isinstance(values, pl.Series):
        return values
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _convert_arrow(values)
    if is_pandas_series(values) or is_pandas_index(values):
        if isinstance(values.dtype, pd.CategoricalDtype):
            return _convert_categorical(values.array)
        if isinstance(values.dtype, pd.PeriodDtype | pd.IntervalDtype):
            return _convert_categorical(pd.Categorical(values))
        if isinstance(values.dtype, pd.SparseDtype):
            values = values.to_numpy()
    if isinstance(values, np.ndarray):
        # Arrow takes neither another byte order nor durations in units above the second.
        dtype = (
            np.promote_types(values.dtype, "m8[s]") if values.dtype.kind == "m" else values.dtype
        )
        values = values.astype(dtype if dtype.isnative else dtype.newbyteorder(), copy=False)
    try:
        array = pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError:
        array = None
    if array is None or _has_mixed_times(values, array):
        return pl.Series(list(values), dtype=pl.Object)
    return _convert_arrow(array)


def _convert_arrow(array: pa.Array | pa.ChunkedArray) -> pl.Series:
    """Polars has no wide decimals, calendar intervals, or offsets in fractions of an hour."""
    dtype = array.type
    if pa.types.is_timestamp(dtype) and re.search(":(?!00)", dtype.tz or ""):
        array = array.cast(pa.timestamp(dtype.unit, _ZONES_BY_OFFSET.get(dtype.tz, "UTC")))
    elif pa.types.is_decimal256(dtype):
        try:
            array = array.cast(pa.int64())
        except pa.ArrowInvalid:
            array = array.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_interval(dtype):
        # As in DuckDB, a month is 30 days.
        lengths = [
            each and (30 * each.months + each.days) * _DAY_MICROSECONDS + each.nanoseconds // 1000
            for each in array.to_pylist()
        ]
        return pl.Series(lengths, dtype=pl.Int64).cast(pl.Duration("us"))
    return pl.Series(array)


def _has_mixed_times(values: Any, array: pa.Array) -> bool:
    """Arrow would truncate a datetime that follows a date, and take a naive one to be in UTC."""
    if not pa.types.is_temporal(array.type) or getattr(values, "dtype", "O") != "O":
        return False
    kinds = {
        (isinstance(value, datetime), getattr(value, "tzinfo", None) is None)
        for value in compress(values, array.is_valid().to_pylist())
    }
    return len(kinds) > 1


def _convert_categorical(values: pd.Categorical) -> pl.Series:
    """Text, periods and intervals become an Enum in the same order. Others keep their own dtype."""
    labels = values.categories
    if isinstance(labels.dtype, pd.PeriodDtype | pd.IntervalDtype):
        labels = labels.astype(str)
    categories = _convert_column(labels)
    if categories.dtype == pl.String:
        categories = categories.cast(pl.Enum(categories))
    return categories.gather(pl.Series(values.codes).replace(-1, None))
