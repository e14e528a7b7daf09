"""Open the files that the user names."""

import glob
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from polars_dca.cli import values
from polars_dca.cli.columnar import scan_files
from polars_dca.cli.databases import read_duckdb
from polars_dca.cli.dates import parse_dates
from polars_dca.cli.delimited import read_delimited
from polars_dca.cli.fields import parse_fields, validate_data_rows
from polars_dca.cli.labeled import ValueLabels, read_labeled_file
from polars_dca.cli.numbers import convert_percentages
from polars_dca.cli.selection import ColumnSelection
from polars_dca.cli.workbooks import read_workbook
from polars_dca.formats import DATA_SUFFIXES
from polars_dca.validation.columns import TEXT_DTYPES, select_literally
from polars_dca.validation.errors import InputError, Parameter

_LABELED_FORMATS = ("dta", "sav", "sas7bdat", "xport")
_TABLE_LOGS = {"Delta Lake": "_delta_log", "Hudi": ".hoodie", "Iceberg": "*.metadata.json"}
# The options that only some formats support, and how a message calls those.
_OPTION_FORMATS = {
    "table": (("duckdb",), "a DuckDB file"),
    "sheet": (("workbook",), "an Excel workbook"),
    "catalog": (("sas7bdat", "xport"), "a SAS file"),
}


@dataclass(frozen=True)
class Source:
    """What the user named as input. `paths` are the files that `pattern` matches."""

    pattern: str
    paths: list[Path]
    table: str | None
    sheet: str | None
    catalog: Path | None
    encoding: str | None


class Extract(NamedTuple):
    """frame: The selected columns, under the names as the user typed them.

    outcome_labels: The value label of each outcome code, if the file has any.
    """

    frame: pl.DataFrame | pl.LazyFrame
    outcome_labels: ValueLabels


def find_input_files(source: str) -> list[Path]:
    """A file, the Parquet files under a directory, or the matches of a pattern."""
    root = Path(source)
    if root.is_dir():
        entries = [*root.rglob("*")]
        _reject_versioned_table(root, entries)
        # Spark and others leave markers and unfinished parts that begin with _ or a dot.
        paths = [
            path
            for path in entries
            if path.suffix.lower() in DATA_SUFFIXES["parquet"]
            and not any(part[0] in "._" for part in path.relative_to(root).parts)
        ]
    else:
        # The pattern may be absolute, which Path.glob does not take.
        paths = [root] if root.exists() else [*map(Path, glob.glob(source, recursive=True))]  # noqa: PTH207
    if not (files := sorted(path for path in paths if path.is_file())):
        raise InputError(
            f"There is no {'Parquet file in' if root.is_dir() else 'file'} {source!r}."
        )
    return files


def _reject_versioned_table(directory: Path, entries: list[Path]) -> None:
    for table_format, pattern in _TABLE_LOGS.items():
        if any(entry.match(pattern) for entry in entries):
            raise InputError(
                f"{str(directory)!r} holds a table in the {table_format} format, whose Parquet "
                "files include deleted rows.",
                value=directory,
                hint="Export its current version as Parquet.",
            )


def read_source(source: Source, selection: ColumnSelection) -> Extract:
    """Parquet and Arrow files stay lazy."""
    file_format, paths = _resolve_format(source), source.paths
    if file_format in _LABELED_FORMATS:
        return Extract(
            *read_labeled_file(paths[0], file_format, selection, source.encoding, source.catalog)
        )
    if file_format in ("text", "workbook"):
        texts = [
            read_delimited(path, selection, source.encoding)
            if file_format == "text"
            else read_workbook(path, selection, source.sheet)
            for path in paths
        ]
        parsed = parse_fields(pl.concat(texts), selection)
        validate_data_rows(parsed, selection)
        return Extract(parsed, {})
    if file_format == "duckdb":
        frame = read_duckdb(paths[0], selection, source.table).lazy()
    elif file_format == "stream":
        frame = pl.concat(pl.read_ipc_stream(path) for path in paths).lazy()
    else:
        frame = scan_files(paths, file_format, is_partitioned=not Path(source.pattern).is_file())
    matches = selection.match_columns(frame.collect_schema().names())
    frame = frame.select(select_literally(column).alias(name) for name, column in matches.items())
    frame = convert_percentages(_convert_text(frame, selection), selection.percentages)
    return Extract(frame, {})


def _resolve_format(source: Source) -> str:
    file_format, *other_formats = set(map(_detect_format, source.paths))
    if other_formats:
        message = f"{source.pattern!r} matches files of several formats."
        raise InputError(message, hint="Narrow it to one.")
    if file_format in ("duckdb", *_LABELED_FORMATS) and len(source.paths) > 1:
        raise InputError(f"Name one {source.paths[0].suffix} file; got {len(source.paths)}.")
    for option, (formats, description) in _OPTION_FORMATS.items():
        if (value := getattr(source, option)) is not None and file_format not in formats:
            raise InputError(t"{Parameter(option)} requires {description}.", value=value)
    return file_format


def _detect_format(path: Path) -> str:
    for file_format, suffixes in DATA_SUFFIXES.items():
        if path.name.lower().endswith(suffixes):
            return file_format
    known = ", ".join(suffix for suffixes in DATA_SUFFIXES.values() for suffix in suffixes)
    message = f"Cannot read {path.name!r}: its name must end in one of {known}."
    raise InputError(message, value=path, hint="Save it in one of these formats.")


def _convert_text(frame: pl.LazyFrame, selection: ColumnSelection) -> pl.LazyFrame:
    """Read the text keys and dates of a typed file as those of a CSV file."""
    schema = frame.collect_schema()
    for name in dict.fromkeys([*selection.keys, *selection.dates]):
        if schema[name] not in TEXT_DTYPES:
            continue
        text = select_literally(name).cast(pl.String)
        distinct = frame.select(text.unique()).collect().to_series()
        if name in selection.dates:
            frame = frame.with_columns(text.replace_strict(distinct, parse_dates(name, distinct)))
        elif corrections := values.find_key_corrections(distinct):
            frame = frame.with_columns(text.replace(corrections))
    return frame
