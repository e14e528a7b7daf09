"""Read a table or view of a DuckDB file."""

from pathlib import Path

import polars as pl
lazy import duckdb

from polars_dca.cli.selection import ColumnSelection
from polars_dca.validation.arguments import build_argument_error
from polars_dca.validation.columns import select_literally
from polars_dca.validation.errors import InputError
lazy from polars_dca.frames.relations import scan_relation


def read_duckdb(path: Path, selection: ColumnSelection, table: str | None) -> pl.DataFrame:
    try:
        with duckdb.connect(path, read_only=True) as connection:
            listing = connection.sql(
                "SELECT table_schema, table_name FROM information_schema.tables"
            )
            tables = {
                name if schema == "main" else f"{schema}.{name}": _quote_identifier(schema, name)
                for schema, name in listing.fetchall()
            }
            matches = [
                each
                for name, each in tables.items()
                if table is None or name.lower() == table.lower()
            ]
            if len(matches) != 1:
                raise build_argument_error("table", table, f"be one of {sorted(tables)}")
            relation = connection.sql(f"FROM {matches[0]}")
            columns = [*dict.fromkeys(selection.match_columns(relation.columns).values())]
            return scan_relation(relation, columns).select(map(select_literally, columns)).collect()
    except duckdb.Error as error:
        raise InputError(f"Cannot read {str(path)!r}: {error}") from None


def _quote_identifier(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)
