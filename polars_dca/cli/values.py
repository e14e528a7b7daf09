"""Convert text fields to outcomes and keys."""

import unicodedata
from collections.abc import Sequence

import polars as pl

from polars_dca.validation.errors import InputError

MISSING_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null", "\\n", ".", "-", "?")
_UNICODE_HYPHENS = str.maketrans("\u2010\u2011", "--")
_INTEGER_PATTERN = r"^(0|-?[1-9]\d{0,17})$"


def normalize_text(text: str) -> str:
    """Remove invisible differences in whitespace, format characters and accent encoding."""
    if not text.isascii():
        visible = "".join(each for each in text if unicodedata.category(each) != "Cf")
        text = unicodedata.normalize("NFC", visible).translate(_UNICODE_HYPHENS)
    return " ".join(text.split())


def fold_text(text: str) -> str:
    return normalize_text(text).casefold()


def find_key_corrections(distinct: pl.Series) -> dict[str, str | None]:
    """The replacement for each key that is a missing-value marker, or is not normalized."""
    values = distinct.drop_nulls()
    is_suspect = values.str.contains(r"[^!-~]") | values.str.to_lowercase().is_in(MISSING_MARKERS)
    # A dash is a label beside a plus, and otherwise a missing value.
    markers = set(MISSING_MARKERS) - ({"-"} if "+" in values else set())
    corrections: dict[str, str | None] = {}
    for value in values.filter(is_suspect):
        normalized = None if fold_text(value) in markers else normalize_text(value)
        if normalized != value:
            corrections[value] = normalized
    return corrections


def remove_missing_markers(text: pl.Series) -> pl.Series:
    return text.set(text.str.to_lowercase().is_in(MISSING_MARKERS).fill_null(False), None)


def is_canonical_integer(text: pl.Series) -> bool:
    """Whether reading the values as integers loses nothing, such as a leading zero."""
    return bool(text.str.contains(_INTEGER_PATTERN).all())


def parse_key(name: str, text: pl.Series) -> pl.Series:
    """Integers sort as numbers; all else stays text."""
    text = text.replace(find_key_corrections(text.unique()))
    distinct = text.unique().drop_nulls()
    # pandas writes 7 as 7.0 in a column that has missing values.
    if is_canonical_integer(distinct.str.strip_suffix(".0")):
        return text.str.strip_suffix(".0").cast(pl.Int64)
    if len(variants := distinct.filter(distinct.str.to_lowercase().is_duplicated()).sort()):
        first, second, *_ = (value for value in variants if value.lower() == variants[0].lower())
        raise InputError(
            f"Column {name!r} has values that differ only in letter case, "
            f"such as {first!r} and {second!r}.",
            column=name,
            value=first,
            hint="Spell them alike if they are one, or rename them if they are two.",
        )
    return text


def parse_booleans(text: pl.Series) -> pl.Series | None:
    """None unless the values are true and false, in any letter case."""
    if not text.str.contains("(?i)^(true|false)$").any():
        return None
    words = remove_missing_markers(text).str.to_lowercase()
    return words == "true" if words.is_in(["true", "false"]).all() else None


def parse_outcome(text: pl.Series, labels: Sequence[str]) -> pl.Series | None:
    """Booleans or labels, whatever their case; None for a numeric outcome."""
    distinct = text.unique(maintain_order=True).drop_nulls()
    corrections = find_key_corrections(distinct)
    present = distinct.replace(corrections).drop_nulls()
    if present.str.contains(r"^[+-]?\d*[.,]?\d+$").all():
        return None
    # A missing-value marker is a label if the user names it.
    spellings: dict[str, object] = {fold_text(label): label for label in labels}
    for value in present:
        spellings.setdefault(fold_text(value), value)
    if spellings.keys() <= {"true", "false"}:
        spellings = {"true": True, "false": False}
    known = (value for value in distinct if fold_text(value) in spellings)
    return text.replace_strict(
        {value: spellings[fold_text(value)] for value in known}, default=None
    )
