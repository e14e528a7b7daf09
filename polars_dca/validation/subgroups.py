"""The values of subgroup columns as text, and the `reference` argument that names one."""

import reprlib
from collections.abc import Mapping

import numpy as np
import polars as pl

from polars_dca.validation.arguments import build_argument_error
from polars_dca.validation.errors import InputError, Parameter
from polars_dca.validation.limits import MAX_FLOAT_SUBGROUPS

_MAX_LISTED_VALUES = 20


def validate_references(names: list[str], reference: object) -> Mapping[str, object]:
    """By subgroup column. A single `reference` value suffices for a single column."""
    if reference is None:
        return {}
    if not isinstance(reference, Mapping):
        if len(names) != 1:
            raise build_argument_error("reference", reference, f"be a dict with keys in {names}")
        reference = {names[0]: reference}
    for name in reference.keys() - names:
        raise build_argument_error("reference", name, f"name only the subgroup columns {names}")
    for value in reference.values():
        if isinstance(value, pl.Expr | pl.Series | np.ndarray):
            raise build_argument_error("reference", value, "be one value per subgroup column")
    return reference


def reject_continuous_values(values: pl.Series) -> None:
    if values.dtype.is_float() and (value_count := values.n_unique()) > MAX_FLOAT_SUBGROUPS:
        raise InputError(
            t"Column {values.name!r} of {Parameter('subgroups')} has {value_count:,} distinct "
            t"floats, which exceeds the maximum of {MAX_FLOAT_SUBGROUPS:,}.",
            column=values.name,
            value=value_count,
            hint="Divide a continuous column into bands, or cast codes to integers.",
        )


def format_values(values: pl.Series) -> pl.Series:
    """Equal values get one text, and different values different ones."""
    if values.dtype.is_nested() or values.dtype in (pl.Duration, pl.Binary, pl.Time):
        texts = [None if value is None else str(value) for value in values.to_list()]
        return pl.Series(values.name, texts, pl.String)
    # Rounding a small negative number gives -0.0, which is in the group of 0.0.
    return (values.set(values == 0, 0.0) if values.dtype.is_float() else values).cast(pl.String)


def match_value(values: pl.Series, reference: object) -> pl.Series:
    """The reference equals one of the values, or has its text. Only None matches null."""

    def is_reference(value: object, text: str | None) -> bool:
        if value is None or reference is None:
            return value is reference
        spellings = text, str(value), f"{value}.0" if isinstance(value, int) else text
        return bool(value == reference) or str(reference) in spellings

    is_match = pl.Series([*map(is_reference, values.to_list(), format_values(values), strict=True)])
    if not is_match.any():
        valid = format_values(values.unique().sort(nulls_last=True)).to_list()
        listed = reprlib.Repr(maxlist=_MAX_LISTED_VALUES, maxstring=100).repr(valid)
        raise InputError(
            t"{Parameter('reference')} is {reference!r} for column {values.name!r}, whose values "
            t"are {listed}.",
            column=values.name,
            value=reference,
        )
    return is_match
