"""The user's names and group values as display text."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

import polars as pl

from polars_dca.validation.columns import TEXT_DTYPES

# Control characters, surrogates, unassigned code points, and line and paragraph separators.
_UNPRINTABLE_CATEGORIES = ("Cc", "Cs", "Cn", "Zl", "Zp")


def escape_control_characters(text: str) -> str:
    """Write as escapes the characters that XML forbids, or that could control a terminal."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _UNPRINTABLE_CATEGORIES
        else character
        for character in text
    )


def format_group_labels(
    result: pl.DataFrame, groups: Sequence[str], display_names: Mapping[str, str] | None = None
) -> pl.Series:
    """Each row's group, such as "North" or "site North, year 2024". Labels are unique.

    display_names: What to call the `groups` columns. An empty name is omitted.
    """
    if not groups:
        return pl.repeat("", result.height, eager=True)
    keys = pl.DataFrame({f"key_{index}": result[name] for index, name in enumerate(groups)})
    # Widening through text keeps a Float32 0.1 from becoming 0.10000000149011612.
    keys = keys.with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64))
    distinct = keys.unique(maintain_order=True)
    shows_names = len(groups) > 1 or keys.dtypes[0] not in TEXT_DTYPES
    names = [(display_names or {}).get(name, name) for name in groups]
    prefixes = [f"{name} " if shows_names and name else "" for name in names]
    labels, occurrences = [], Counter[str]()
    for row in distinct.iter_rows():
        values = map(format_group_value, row)
        label = escape_control_characters(
            ", ".join(map(str.__add__, prefixes, values, strict=True))
        )
        occurrences[label] += 1
        labels.append(label if occurrences[label] == 1 else f"{label} ({occurrences[label]})")
    labeled = distinct.with_columns(label=pl.Series(labels, dtype=pl.String))
    return keys.join(labeled, on=keys.columns, nulls_equal=True, maintain_order="left")["label"]


def format_group_value(value: object) -> str:
    if value is None:
        return "(missing)"
    return str(value) if str(value).strip(" ") else "(blank)"
