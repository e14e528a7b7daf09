"""Each row's influence on the average precision."""

from dataclasses import dataclass

import numpy as np

from polars_dca.aggregations.runs import RunReduction, ScoreRuns
from polars_dca.aggregations.score_lookup import ScoreLookup, encode_descending_key
from polars_dca.arrays import (
    Table,
    accumulate_segments,
    find_segment_starts,
    mark_segment_starts,
    select_rows,
)
from polars_dca.engine.aggregation import Context, Dependencies, RowValue
from polars_dca.inference.formulas import compute_precision
from polars_dca.key_index import KeyIndex
from polars_dca.types import Array


@dataclass(frozen=True)
class _InfluenceTable(RunReduction[ScoreLookup]):
    """One entry per run with events, and one for the non-events below a group's last event.

    A row changes the precision of every event at or below its score. An event also adds its own.
    """

    allows_merging = True

    def reduce_block(self, batch: Table, context: Context) -> Table:
        is_kept = (batch["events"] > 0) | np.roll(mark_segment_starts(batch["group"]), -1)
        names = ("group", "score", "events", "tp", "fp")
        return select_rows({name: batch[name] for name in names}, is_kept)

    def build_result(self, table: Table, context: Context) -> ScoreLookup:
        summary, group, events = context.summary, table["group"], table["events"]
        precision = np.nan_to_num(compute_precision(table["tp"], table["fp"]))
        fraction = np.nan_to_num(events / (table["tp"] + table["fp"]))

        def sum_at_or_below(terms: Array) -> Array:
            return accumulate_segments(terms[::-1], find_segment_starts(group[::-1]))[::-1]

        average = (
            np.bincount(group, events * precision, summary.group_count) / summary.event_weights
        )
        of_non_event = -sum_at_or_below(fraction * precision)
        of_event = precision - average[group] + sum_at_or_below(fraction * (1 - precision))
        values = np.column_stack([of_non_event, of_event]) / summary.event_weights[group, None]
        index = KeyIndex(encode_descending_key(table["score"]), group, summary.group_count)
        return ScoreLookup(index, values.ravel())


@dataclass(frozen=True)
class AveragePrecisionInfluence(RowValue):
    runs: ScoreRuns

    def get_dependencies(self) -> Dependencies:
        return [_InfluenceTable(self.runs)]

    def compute_values(self, batch: Table, context: Context) -> Array:
        scores = self.runs.score.compute_values(batch, context)
        return context[_InfluenceTable(self.runs)].find_values(batch, scores)
