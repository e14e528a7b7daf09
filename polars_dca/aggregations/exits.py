"""The order in which patients leave follow-up, as steps that every censored statistic shares.

A step is a maximal run of consecutive exits with one outcome. A product-limit estimate, for all
patients or for any subset, depends on the times only through the steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from polars_dca.arrays import Table, iterate_segments, mark_segment_starts, select_rows
from polars_dca.engine.aggregation import (
    BlockReduction,
    Context,
    Dependencies,
    OutcomeCounts,
    Reduction,
    RowIndex,
    Stream,
    collect_dependencies,
)
from polars_dca.engine.batches import compute_row_weights
from polars_dca.engine.parallel import run_parallel
from polars_dca.engine.sorting import sort_rows
from polars_dca.inference.censoring import CensoringWeights
from polars_dca.key_index import KeyIndex
from polars_dca.memory import allocate_array, copy_array
from polars_dca.types import Array
from polars_dca.validation.outcomes import CENSORED, COMPETING, EVENT, NON_EVENT

# An exit key has the time, and then the outcome's rank among tied exits. The times span this many
# doubles below the horizon, so those under about 1e-19 of it are tied.
_TIME_BITS, _RANK_BITS = 58, 2
_KEY_BITS = _TIME_BITS + _RANK_BITS
_OUTCOMES_BY_RANK = np.array([EVENT, COMPETING, CENSORED, NON_EVENT], dtype=np.uint8)
_RANKS = _OUTCOMES_BY_RANK.argsort().astype(np.uint8)
_PAST_HORIZON_KEY = 2**_KEY_BITS - 1


def _encode_exits(batch: Table, context: Context) -> Array:
    top = int(np.float64(context.max_time).view(np.int64))
    keys: Array = batch["time"].view(np.int64) - (top - 2**_TIME_BITS + 1)
    keys = keys.clip(0, 2**_TIME_BITS - 1, out=keys) << _RANK_BITS
    keys |= _RANKS.take(batch["outcome"])
    return keys


def _find_segments(strata: RowIndex | None, batch: Table, context: Context) -> Array:
    if strata is None:
        return batch["group"]
    first = batch["group"] * np.intp(strata.get_size(context))
    return np.asarray(first + strata.compute_values(batch, context))


class ExitTable:
    """The steps, by group, stratum and exit order. A segment is one stratum of one group.

    steps: `segment`, `outcome`, `weight`, and `is_past` the horizon.
    stratum_counts: By group.
    inverse_probabilities: By step. 0 if it is censored, or if its segment's follow-up is too short.
    """

    def __init__(self, steps: Table, strata: RowIndex | None, context: Context) -> None:
        self.strata, self._group_count = strata, context.summary.group_count
        self._max_strata = strata.get_size(context) if strata else 1
        self._index = KeyIndex(steps["key"], steps["segment"], self._group_count * self._max_strata)
        self.steps = {name: steps[name] for name in ("segment", "outcome", "weight")}
        self.steps["is_past"] = copy_array(steps["key"] == _PAST_HORIZON_KEY)
        groups = steps["segment"][mark_segment_starts(steps["segment"])] // self._max_strata
        self.stratum_counts = np.bincount(groups, minlength=self._group_count).clip(min=1)
        factors = self.compute_by_segment(lambda censoring, _: censoring.inverse_probabilities)
        self.inverse_probabilities = np.nan_to_num(factors, copy=False)

    @property
    def step_count(self) -> int:
        return len(self.steps["segment"])

    def find_steps(self, batch: Table, context: Context) -> Array:
        segments = _find_segments(self.strata, batch, context)
        steps = self._index.find_positions(_encode_exits(batch, context), segments)
        return steps.clip(max=self.step_count - 1, out=steps)

    def get_groups(self, steps: Array | slice) -> Array:
        return self.steps["segment"][steps] // self._max_strata

    def compute_stratum_indices(self) -> Array:
        """Each step's stratum within its group."""
        return np.asarray(self.steps["segment"] % self._max_strata, dtype=np.uint8)

    def compute_pseudo_values(self, values: Array) -> Array:
        """What a patient in each step adds to the estimated sum of `values`."""
        weights = self.steps["weight"]
        return self.compute_by_segment(
            lambda censoring, span: censoring.compute_pseudo_values(values[span], weights[span])
        )

    def compute_by_segment(self, compute: Callable[[CensoringWeights, slice], Array]) -> Array:
        """A value for each step; NaN in a segment whose follow-up is too short."""
        values = allocate_array((self.step_count,))
        for _, span in iterate_segments(self.steps["segment"]):
            censoring = CensoringWeights.from_cells(select_rows(self.steps, span))
            values[span] = np.nan if censoring.is_follow_up_short else compute(censoring, span)
        return values

    @cached_property
    def class_weights(self) -> tuple[Array, Array]:
        """Each group's estimated weight of events and of non-events."""
        index = self.get_groups(slice(None)) * 2 + (self.steps["outcome"] != EVENT)
        totals = np.zeros(2 * self._group_count)
        np.add.at(totals, index, self.steps["weight"] * self.inverse_probabilities)
        return totals[::2], totals[1::2]


@dataclass(frozen=True)
class _SortedExits(Stream):
    """Blocks of `segment`, `key` and `weight`, in that order."""

    strata: RowIndex | None

    def get_dependencies(self) -> Dependencies:
        return [OutcomeCounts(), *collect_dependencies(self.strata)]

    def feed_batches(
        self,
        context: Context,
        readers: Sequence[Reduction[Any]],
        consume: Callable[[int, Table], None],
    ) -> None:
        stratum_count = self.strata.get_size(context) if self.strata else 1
        is_wide = context.summary.group_count * stratum_count > 2 ** (64 - _KEY_BITS)

        def encode_batch(_: int, batch: Table) -> Table:
            key = _encode_exits(batch, context).view(np.uint64)
            segment = _find_segments(self.strata, batch, context).astype(np.uint64)
            rows = (
                {"prefix": segment, "key": key} if is_wide else {"key": segment << _KEY_BITS | key}
            )
            weights = compute_row_weights(batch)
            return rows if weights is None else rows | {"weight": weights}

        def decode_block(position: int, rows: Table) -> None:
            segment = rows["prefix"] if is_wide else rows["key"] >> _KEY_BITS
            key = (rows["key"] & _PAST_HORIZON_KEY).view(np.int64)
            weight = rows.get("weight", np.broadcast_to(1.0, len(key)))
            consume(position, {"segment": segment.astype(np.int32), "key": key, "weight": weight})

        batches = context.scan_batches(encode_batch)
        run_parallel(decode_block, sort_rows(batches, context.materialized_row_count))


@dataclass(frozen=True)
class ExitSteps(BlockReduction[ExitTable]):
    strata: RowIndex | None = None

    def get_stream(self) -> Stream:
        return _SortedExits(self.strata)

    def reduce_block(self, batch: Table, context: Context) -> Table:
        """Each step keeps the key of its last exit."""
        outcome = _OUTCOMES_BY_RANK.take(batch["key"] & (2**_RANK_BITS - 1))
        is_start = mark_segment_starts(outcome) | mark_segment_starts(batch["segment"])
        is_start |= mark_segment_starts(batch["key"] == _PAST_HORIZON_KEY)
        weight = np.add.reduceat(batch["weight"], np.flatnonzero(is_start))
        ends = {"segment": batch["segment"], "key": batch["key"], "outcome": outcome}
        return select_rows(ends, np.roll(is_start, -1)) | {"weight": weight}

    def build_result(self, table: Table, context: Context) -> ExitTable:
        table |= {
            name: copy_array(each) for name, each in self.reduce_block(table, context).items()
        }
        return ExitTable(table, self.strata, context)
