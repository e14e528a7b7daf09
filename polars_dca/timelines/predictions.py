"""Read the predictions in validated batches, each with its encounter's columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_dca.engine.groups import HashLookup
from polars_dca.engine.parallel import BATCH_SIZE, map_parallel
from polars_dca.timelines.timeline import INDEX, TIME, Timeline
from polars_dca.types import Array, Columns
from polars_dca.validation.arguments import build_argument_error
from polars_dca.validation.columns import ResolvedColumn, resolve_columns, select_literally
from polars_dca.validation.nan import propagate_column_nan
from polars_dca.validation.options import should_drop_missing
from polars_dca.validation.rules import build_missing_value_error, build_row_error
from polars_dca.validation.times import convert_to_ticks


def resolve_scores(
    frame: pl.DataFrame | pl.LazyFrame, scores: Columns
) -> dict[str, ResolvedColumn]:
    """By internal name."""
    columns = resolve_columns(frame.collect_schema(), scores, "scores")
    if not columns:
        raise build_argument_error("scores", scores, "name at least one column")
    for column in columns:
        column.cast_numeric("scores")
    typed = (
        ResolvedColumn(each.name, pl.Float64(), each.cast_numeric("scores"))
        if each.dtype == pl.Null
        else each
        for each in map(propagate_column_nan, columns)
    )
    return {f"__score_{index}": column for index, column in enumerate(typed)}


@dataclass(frozen=True)
class PredictionReader:
    timeline: Timeline
    scores: Mapping[str, ResolvedColumn]
    drops_missing: bool

    @classmethod
    def from_arguments(
        cls, timeline: Timeline, scores: Mapping[str, ResolvedColumn], missing: object
    ) -> PredictionReader:
        return cls(timeline, scores, should_drop_missing("raise" if missing is None else missing))

    def read_batches(
        self,
        frame: pl.DataFrame | pl.LazyFrame,
        encounters: pl.DataFrame,
        encounter_columns: Sequence[str] = (),
        own_columns: Sequence[str] = (),
        missing_counts: Array | None = None,
    ) -> Iterator[pl.DataFrame]:
        """`INDEX`, `TIME`, the scores and the named columns. Errors come after the last batch.

        missing_counts: By encounter; the rows that are dropped are added to it.
        """
        timeline = self.timeline
        required = {TIME: timeline.timestamp, **self.scores}
        query = frame.lazy().select(
            *map(select_literally, dict.fromkeys([*timeline.key_names, *own_columns])),
            **{name: each.expr for name, each in required.items()},
        )
        # A computed column in `query` would split each batch into chunks, which must be copied.
        selected = {name: replace(each, expr=pl.col(name)) for name, each in required.items()}
        conversions = {name: selected[name].key_expr for name in self.scores}
        conversions[TIME] = convert_to_ticks(selected[TIME], timeline.unit)
        lookup = HashLookup.from_hashes(timeline.hash_encounters(encounters).astype(np.int64))

        def join_encounters(_: int, batch: pl.DataFrame) -> pl.DataFrame:
            batch = batch.with_columns(**conversions)
            indices, unknown = lookup.find_groups(timeline.hash_encounters(batch))
            index = pl.Series(INDEX, indices.view(np.uint32))
            index = index.scatter(unknown, None) if unknown.size else index
            return batch.hstack([index, *(encounters[name][index] for name in encounter_columns)])

        null_counts, unknown_key = dict.fromkeys([INDEX, *required], 0), None
        last_times = []
        for batch in map_parallel(join_encounters, query.collect_batches(chunk_size=BATCH_SIZE)):
            last_times.append(batch[TIME].max())
            counts = {name: batch[name].null_count() for name in null_counts}
            null_counts = {name: null_counts[name] + counts[name] for name in counts}
            if counts[INDEX]:
                unknown_key = timeline.describe_key(batch.filter(pl.col(INDEX).is_null()))
            elif any(counts.values()):
                dropped = batch.filter(pl.any_horizontal(pl.col(required).is_null()))[INDEX]
                if missing_counts is not None:
                    np.add.at(missing_counts, dropped.to_numpy(), 1)
                yield batch.drop_nulls(required)
            else:
                yield batch
        if null_counts[INDEX]:
            hint = "Add those encounters, or remove their predictions."
            description = "a key that is not in `encounters`"
            raise build_row_error(
                timeline.key_names[0], null_counts[INDEX], description, unknown_key, hint
            )
        for name, column in required.items():
            if null_counts[name] and not self.drops_missing:
                raise build_missing_value_error(column.name, null_counts[name])
        if isinstance(last_time := pl.Series(last_times, dtype=pl.Int64).max(), int):
            timeline.reject_late_onsets(encounters, last_time)
