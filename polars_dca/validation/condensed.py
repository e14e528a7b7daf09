"""Recognize the result of `condense`, whose rows are counts of patients."""

from collections.abc import Collection

from polars_dca.validation.errors import InputError, Parameter

COUNT_COLUMN = "count"
# A condensed frame has one of these columns. In the second, a row's scores are not paired.
SINGLE_SCORE_MARKER, UNPAIRED_MARKER = MARKERS = ("condensed_cells", "condensed_unpaired")


def is_condensed(columns: Collection[str]) -> bool:
    return any(marker in columns for marker in MARKERS)


def find_implicit_count(columns: Collection[str], weight_name: str | None) -> str | None:
    """The column that `count` defaults to. There is none if it already serves as `weight`."""
    if not is_condensed(columns) or weight_name == COUNT_COLUMN:
        return None
    if COUNT_COLUMN not in columns:
        raise InputError(
            f"The frame is condensed, but column {COUNT_COLUMN!r} is not in the data.",
            column=COUNT_COLUMN,
            hint=t"Pass the column of counts as {Parameter('count')}.",
        )
    return COUNT_COLUMN
