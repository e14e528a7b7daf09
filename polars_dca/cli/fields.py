"""A table of text fields, as people save it in CSV files and workbooks."""

import math
from collections.abc import Mapping, Sequence

import polars as pl

from polars_dca.cli import values
from polars_dca.cli.dates import parse_dates
from polars_dca.cli.numbers import parse_numbers
from polars_dca.cli.selection import ColumnSelection
from polars_dca.validation.errors import InputError, Parameter

MAX_HEADER_ROW = 50
_MIN_ROWS_FOR_TOTAL = 20


def find_header(rows: Sequence[Sequence[str]], selection: ColumnSelection) -> int:
    """The index of the first row with the most selected names, and then the most fields."""
    ranks = [(selection.count_matches(row), sum(map(bool, row))) for row in rows]
    return ranks.index(max(ranks))


def find_column_indices(header: Sequence[str], selection: ColumnSelection) -> dict[str, int]:
    return {name: header.index(column) for name, column in selection.match_columns(header).items()}


def trim_fields(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(pl.all().str.strip_chars().replace("", None))


def select_fields(rows: pl.DataFrame, indices: Mapping[str, int]) -> pl.DataFrame:
    """The named columns, trimmed. A row is omitted if its fields in all columns are empty."""
    rows = trim_fields(rows).filter(pl.any_horizontal(pl.all().is_not_null()))
    return pl.DataFrame({name: rows.to_series(index) for name, index in indices.items()})


def parse_fields(text: pl.DataFrame, selection: ColumnSelection) -> pl.DataFrame:
    """Convert each column of `text` according to its role in `selection`."""
    selection = selection.include_condensed(text.columns)
    columns, numeric = {}, {}
    for name, column in text.to_dict().items():
        if name == selection.outcome:
            if (outcome := values.parse_outcome(column, selection.labels)) is None:
                numeric[name] = column
            else:
                columns[name] = outcome
        elif name in selection.numbers:
            if (flags := values.parse_booleans(column)) is None:
                numeric[name] = column
            else:
                columns[name] = flags
        elif name in selection.dates:
            columns[name] = parse_dates(name, column)
        else:
            columns[name] = values.parse_key(name, column)
    return pl.DataFrame(columns | parse_numbers(numeric, selection.percentages))


def validate_data_rows(frame: pl.DataFrame, selection: ColumnSelection) -> None:
    """Raise if the first or last row is evidently part of the layout, and not an observation."""
    if frame.is_empty():
        raise InputError("The file has no usable rows below its header.")
    numbers = [frame[name] for name in selection.numbers]
    if numbers and _ends_with_sum(numbers[0].cast(pl.Float64)):
        raise InputError(
            f"The last row is a total: in column {numbers[0].name!r}, it is the sum of the others.",
            column=numbers[0].name,
            hint="Remove it.",
        )
    for index, position, example in ((0, "first", "a row of units"), (-1, "last", "a footer")):
        is_blank = all(column[index] is None for column in (frame[selection.outcome], *numbers))
        if is_blank and not selection.drops_missing:
            raise InputError(
                f"The outcome and the scores are missing in the {position} row below the header, "
                f"which may be {example}.",
                hint=t"Remove it, or pass {Parameter('missing', 'drop')}.",
            )


def _ends_with_sum(column: pl.Series) -> bool:
    """A signed score can equal the sum by chance. The tolerance allows for rounded values."""
    others, last = column[:-1].drop_nulls(), column[-1]
    if last is None or (others < 0).any() or (others > 0).sum() < _MIN_ROWS_FOR_TOTAL:
        return False
    return math.isclose(last, float(others.sum()), rel_tol=0.01)
