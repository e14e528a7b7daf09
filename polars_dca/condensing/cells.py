"""The cells of a condensed frame, and how much of the AUC they can lose."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_dca.arrays import argsort_groups, mark_segment_starts
from polars_dca.engine.groups import GroupEncoder
from polars_dca.engine.sorting.orders import find_order
from polars_dca.tables.results import find_group_order
from polars_dca.types import Array

# A group with fewer events is treated as if it had this many: more may come with other partitions.
_MIN_EVENTS = 10
_PERCENT_COUNT = 101
_UNIFORM_VARIANCE, _SHARED_PAIR_ERROR = 1 / 12, 0.1
# The non-events, then the events in each half.
_PART_COUNT = 3


class Cells:
    """Cells in order of group and risk, from the result of `RowSource.count_half_cells`.

    The halves of a cell are joined for the non-events, but not for the events. The non-events' mean
    then lies between the events' two, so a cell's pairs count one half on average. With equal
    cells, the events' slightly higher mean would win them all.
    """

    def __init__(self, halves: pl.DataFrame, groups: Sequence[str]) -> None:
        half, percent = (halves[name].cast(pl.Int64).to_numpy() for name in ("half", "percent"))
        group, key = _rank_groups(halves, groups), (half >> 1) * _PERCENT_COUNT + percent
        order = find_order(group.view(np.uint64), (key - key.min()).view(np.uint64))
        is_start = mark_segment_starts(group[order]) | mark_segment_starts(key[order])
        self._group = group[order[is_start]]
        self._parts = np.empty_like(order)
        self._parts[order] = _PART_COUNT * (is_start.cumsum() - 1)
        self._parts += halves["y"].to_numpy() * (1 + (half & 1))
        self._halves, self._keys = halves, [*groups, "y"]
        self._counts = self._reduce_parts(np.add, pl.col("count"), 0)
        self._lows = self._reduce_parts(np.minimum, pl.col("low"), np.inf)
        self._highs = self._reduce_parts(np.maximum, pl.col("high"), -np.inf)

    def _reduce_parts(self, reducer: np.ufunc, value: pl.Expr, initial: float) -> Array:
        result = np.full(_PART_COUNT * len(self._group), initial)
        reducer.at(result, self._parts, self._halves.select(value).to_series().to_numpy())
        return result

    def build_frame(self, score: str) -> pl.DataFrame:
        """The groups, `y`, `score` and `count` of each occupied part, in that order."""
        parts = np.flatnonzero(self._counts)
        cell, position = np.divmod(parts, _PART_COUNT)
        parts = parts[argsort_groups(2 * self._group[cell] + (position > 0))]
        sums = self._reduce_parts(np.add, pl.col("mean") * pl.col("count"), 0.0)
        # Rounding must not move a mean off the one value that it is the mean of.
        means = (sums[parts] / self._counts[parts]).clip(self._lows[parts], self._highs[parts])
        rows = np.empty(len(self._counts), dtype=np.intp)
        rows[self._parts] = np.arange(len(self._parts))
        return self._halves.select(self._keys)[rows[parts]].with_columns(
            pl.Series(score, means).cast(self._halves[score].dtype), count=self._counts[parts]
        )

    def estimate_auc_error(self) -> float:
        """The AUC's expected error, in the worst group, from ranks that are lost within cells."""
        counts, lows, highs = (
            each.reshape(-1, _PART_COUNT).T for each in (self._counts, self._lows, self._highs)
        )
        has_range = np.minimum.reduce([*lows]) < np.maximum.reduce([*highs])
        classes = counts[1] + counts[2], counts[0]
        group = self._group[has_range]
        variances = _compute_cell_variances(
            *(each[has_range] for each in classes),
            *(np.bincount(self._group, each)[group] for each in classes),
        )
        return math.sqrt(np.bincount(group, variances).max(initial=0))


def _rank_groups(rows: pl.DataFrame, groups: Sequence[str]) -> Array:
    """Each row's group, numbered in the order of the keys."""
    if not groups:
        return np.zeros(rows.height, dtype=np.int64)
    encoder = GroupEncoder()
    indices = encoder.encode_keys([rows[name] for name in groups])
    return np.asarray(find_group_order(encoder.get_keys()).argsort()[indices])


def _compute_cell_variances(
    events: Array, non_events: Array, event_total: Array, non_event_total: Array
) -> Array:
    """What each cell of unequal scores adds to the squared error of the AUC."""
    event_count, non_event_count = event_total.clip(1), non_event_total.clip(1)
    event_fraction, non_event_fraction = events / event_count, non_events / non_event_count
    pair_fraction = event_fraction * non_event_fraction
    # Each patient's rank is off by a uniform fraction of the other class in the cell.
    observed = pair_fraction * (non_event_fraction / event_count + event_fraction / non_event_count)
    with_unseen_events = non_event_fraction**3 / event_total.clip(_MIN_EVENTS)
    rank_variance = np.maximum(observed, with_unseen_events) * _UNIFORM_VARIANCE
    # Where a cell is not narrow against the spread of the scores, its pairs are also off together.
    return np.asarray(rank_variance + (_SHARED_PAIR_ERROR * pair_fraction) ** 2)
