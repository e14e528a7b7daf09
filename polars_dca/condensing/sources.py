"""The part of `condense` that runs where the rows are. It is written once, on narwhals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import polars as pl

from polars_dca.engine.dataset import get_materialization_limit
from polars_dca.engine.parallel import BATCH_SIZE
from polars_dca.inference.formulas import compute_odds
from polars_dca.validation.columns import select_literally
from polars_dca.validation.errors import InputError
from polars_dca.validation.thresholds import RELATIVE_TOLERANCE

# Values of `percent` for risks that cannot be used.
_OUTSIDE, _MISSING = -1.0, -2.0


@dataclass(frozen=True)
class RowSource:
    rows: nw.LazyFrame[Any]

    @classmethod
    def from_native(cls, frame: Any) -> RowSource:
        try:
            return cls(nw.from_native(frame).lazy())
        except TypeError:
            raise InputError(f"condense cannot read a {type(frame).__name__}.") from None

    @property
    def columns(self) -> list[str]:
        return self.rows.collect_schema().names()

    def select_renamed(self, user_names: Mapping[str, str]) -> RowSource:
        """Just these columns, under internal names. Engines read dots and patterns into names."""
        native, engine = self.rows.to_native(), self.rows.implementation
        if engine.is_polars():
            return self.from_native(
                native.select(**{new: select_literally(old) for new, old in user_names.items()})
            )
        if engine.is_duckdb():
            # DuckDB trusts Parquet statistics, which leave NaN out, except through try().
            selected = (
                f"try(#{self.columns.index(old) + 1}) AS {new}" for new, old in user_names.items()
            )
            return self.from_native(native.select(", ".join(selected)))
        internal_names = {old: new for new, old in user_names.items()}
        names = {
            name: internal_names.get(name, f"unused{i}") for i, name in enumerate(self.columns)
        }
        if engine.is_spark_like():
            return RowSource(nw.from_native(native.toDF(*names.values())).select(*user_names))
        rows = self.rows.rename(names).select(*user_names)
        # A pandas frame is local already, and only its values tell Decimals from other objects.
        return (
            self.from_native(_collect_polars(rows)) if engine.is_pandas_like() else RowSource(rows)
        )

    def collect_empty(self) -> pl.DataFrame:
        native = self.rows.to_native()
        is_polars = isinstance(native, pl.LazyFrame)
        empty = native.clear().collect() if is_polars else _collect_polars(self.rows.head(0))
        if pl.Float16 in empty.dtypes:
            raise InputError("condense does not take Float16 columns. Cast them to Float32.")
        return empty

    def materialize_rows(self) -> RowSource:
        """Read a Polars query into memory, unless its rows exceed the materialization limit."""
        query, remaining_bytes = self.rows.to_native(), get_materialization_limit()
        batches = [query.clear().collect()]
        for batch in query.collect_batches(chunk_size=BATCH_SIZE):
            remaining_bytes -= batch.estimated_size()
            if remaining_bytes < 0:
                return self
            batches.append(batch)
        return self.from_native(pl.concat(batches, rechunk=False))

    def drop_missing(self, *names: str) -> RowSource:
        return RowSource(self.rows.filter(*(~self._is_missing(name) for name in names)))

    def count_half_cells(self, keys: Sequence[str], score: str, bins_per_unit: int) -> pl.DataFrame:
        """Patients by `keys`, by whole `percent` reached, and by `half` of a cell of the logit.

        `score` is the mean, from `low` to `high`. Invalid risks stay invalid, for the usual checks.
        """
        is_float32 = self.rows.collect_schema()[score] == nw.Float32
        p, risk, usable = nw.col("p"), nw.col("risk"), nw.col("usable")
        nearest = (risk * 100.0).round()
        edge = nearest / 100.0 * (1 - RELATIVE_TOLERANCE)
        if is_float32:
            edge = edge.cast(nw.Float32).cast(nw.Float64)
        percent = nearest - (risk < edge).cast(nw.Float64)
        unusable = nw.when(p.is_null()).then(_MISSING).otherwise(_OUTSIDE)
        cells = (
            self.rows.select(
                *keys, p=nw.when(~self._is_missing(score)).then(nw.col(score).cast(nw.Float64))
            )
            .with_columns(usable=~p.is_null() & (p.fill_null(0.0) >= 0) & (p.fill_null(0.0) <= 1))
            .with_columns(risk=nw.when(usable).then(p).otherwise(0.5))
            .with_columns(
                percent=nw.when(usable).then(percent).otherwise(unusable),
                half=(
                    compute_odds(risk.clip(1e-300, 1 - 2**-53)).log() * (2.0 * bins_per_unit)
                ).floor(),
            )
            .group_by(*keys, "percent", "half")
            .agg(count=nw.len(), mean=p.mean(), low=p.min(), high=p.max())
        )
        worst = pl.when(pl.col("high") > 1).then("high").otherwise("low")
        value = pl.when(pl.col("percent") >= 0).then("mean").otherwise(worst)
        return _collect_polars(cells).with_columns(
            pl.col("count").cast(pl.Int64),
            value.cast(pl.Float32 if is_float32 else pl.Float64).alias(score),
        )

    def _is_missing(self, name: str) -> nw.Expr:
        column = nw.col(name)
        if not self.rows.collect_schema()[name].is_float():
            return column.is_null()
        return column.is_null() | column.fill_null(0.0).is_nan()


def _collect_polars(rows: nw.LazyFrame[Any]) -> pl.DataFrame:
    frame: pl.DataFrame = rows.collect(backend="polars").to_native()
    return frame
