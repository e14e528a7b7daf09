"""Read the fields of a CSV file as text. The requested names identify its header and separator."""

import csv
import gzip
import io
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import polars as pl
lazy import chardet

from polars_dca.cli import fields
from polars_dca.cli.numbers import reject_ambiguous_marks
from polars_dca.cli.selection import ColumnSelection
from polars_dca.validation.errors import InputError, Parameter, format_count

_SEPARATORS = ",;\t|"
# Among all code pages, a few accents are too little evidence to choose the right one.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_MAX_HEADER_OFFSET = 2**20
_NUMBER = re.compile(r"[\s\"]*[+-]?\d*[.,]?\d+([eE][+-]?\d+)?[\s%\"]*")


class _Header(NamedTuple):
    """end: The offset of the first row. line_number: Of the header's last line, from 1."""

    names: list[str]
    separator: str
    end: int
    line_number: int


def read_delimited(path: Path, selection: ColumnSelection, encoding: str | None) -> pl.DataFrame:
    """The selected columns as trimmed text, without the empty rows."""
    content = _decode_file(path, encoding)
    header = _find_header(content, selection, path)
    indices = fields.find_column_indices(header.names, selection)
    body, field_count = content[header.end :], len(header.names)
    if '"' in body and _has_irregular_quotes(body, header.separator):
        body = _normalize_quotes(body, header, len(set(selection.numbers)), path)
    # One extra column detects a row with too many fields, which may all be shifted.
    rows = pl.read_csv(
        f"{header.separator * field_count}\n{body}".encode(),
        has_header=False,
        separator=header.separator,
        schema=dict.fromkeys(map(str, range(field_count + 1)), pl.String),
        truncate_ragged_lines=True,
    )
    if len(extra := fields.trim_fields(rows.select(pl.last())).to_series().drop_nulls()):
        raise InputError(
            f"{path.name!r} has {format_count(len(extra), 'row')} with more fields than its header "
            f"(for example {extra[0]!r}).",
            value=extra[0],
            row_count=len(extra),
            hint=f"Quote the values that contain {header.separator!r}.",
        )
    _reject_uneven_rows(body, header, rows.to_series(field_count - 1), path)
    text = fields.select_fields(rows, indices)
    # Commas between fields imply a decimal point.
    if header.separator != ",":
        reject_ambiguous_marks([text[name] for name in selection.numbers])
    return text


def _reject_uneven_rows(body: str, header: _Header, last_column: pl.Series, path: Path) -> None:
    """If the last column can be empty, a row that is longer than the others may be shifted."""
    unquoted = pl.Series([body]).str.replace_all('"[^"]*"', "x")
    lines = unquoted.str.split("\n").explode(empty_as_null=False)
    lines = lines.filter(lines.str.strip_chars(f" \t{header.separator}") != "")
    counts = (lines.str.count_matches(header.separator, literal=True) + 1).clip(len(header.names))
    long_count = len(counts) - int((counts == (counts.min() or 0)).sum())
    if long_count and (last_column.str.strip_chars() != "").sum() < len(lines):
        raise InputError(
            f"{path.name!r} has {format_count(long_count, 'row')} with more fields than its header "
            "and its other rows.",
            row_count=long_count,
            hint=f"Quote the values that contain {header.separator!r}.",
        )


def _decode_file(path: Path, encoding: str | None) -> str:
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"Cannot decompress {path.name!r}: {error}.") from None
    hint = t"Pass {Parameter('encoding')}, such as cp1250 or shift_jis."
    if encoding is None:
        detected = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
        encoding = detected["encoding"]
    if encoding is None:
        raise InputError(f"{path.name!r} is not a text file in a known encoding.", hint=hint)
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read {path.name!r} as {encoding}: {error}.", hint=hint) from None


def _find_header(content: str, selection: ColumnSelection, path: Path) -> _Header:
    lines = content[:_MAX_HEADER_OFFSET].split("\n")[: fields.MAX_HEADER_ROW]
    candidates = []
    for index in range(len(lines)):
        for separator in _SEPARATORS:
            # A quoted name may continue on the next lines.
            remaining = (f"{each}\n" for each in lines[index:])
            reader = csv.reader(remaining, delimiter=separator, skipinitialspace=True)
            try:
                names = next(reader)
            except csv.Error:
                names = []
            line_number = index + reader.line_num
            end = sum(len(each) + 1 for each in lines[:line_number])
            candidates.append(_Header(names, separator, end, line_number))
    header = candidates[fields.find_header([each.names for each in candidates], selection)]
    if not header.names:
        raise InputError(f"{path.name!r} is empty.")
    return header


def _has_irregular_quotes(body: str, separator: str) -> bool:
    """Whether any line has a quote other than those around, or doubled within, a whole field."""
    delimiter = re.escape(separator)
    field = rf'(?:"(?:[^"]|"")*"|[^"{delimiter}]*)'
    lines = pl.Series([body]).str.split("\n").explode(empty_as_null=False)
    return not lines.str.contains(rf"^{field}(?:{delimiter}{field})*$").all()


def _normalize_quotes(body: str, header: _Header, number_count: int, path: Path) -> str:
    """Rewrite the rows with regular quoting. Raise if a stray quote could have joined several."""
    lines, output = body.split("\n"), io.StringIO()
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=header.separator, skipinitialspace=True
    )
    writer = csv.writer(output, delimiter=header.separator, lineterminator="\n")

    def resembles_row(line: str) -> bool:
        fields = line.split(header.separator)
        return (
            len(fields) >= len(header.names)
            and sum(map(bool, map(_NUMBER.fullmatch, fields))) >= number_count
        )

    start, is_ambiguous = 0, False
    try:
        for record in reader:
            is_ambiguous = (
                reader.line_num > start + 1
                and sum(map(resembles_row, lines[start : reader.line_num])) > 1
            )
            if is_ambiguous:
                break
            writer.writerow(record)
            start = reader.line_num
    except csv.Error:
        is_ambiguous = True
    if is_ambiguous:
        raise InputError(
            f"Line {header.line_number + start + 1:,} of {path.name!r} has an unclosed quote, "
            "which would join the following rows into one field.",
            value=lines[start],
            hint="Remove the quote, or save the file with quoted fields.",
        )
    return output.getvalue()
