"""The alerts that fire in each encounter, for all cutoffs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from polars_dca.arrays import (
    Table,
    argsort_groups,
    concat_tables,
    find_segment_starts,
    is_ascending,
    iterate_segments,
    mark_segment_starts,
    select_rows,
)
from polars_dca.engine.parallel import BATCH_SIZE, map_parallel, run_parallel
from polars_dca.types import Array

_MAX_TICK = 2**63 - 1
# A longer snooze acts as this one, so that adding it to a time in a chunk cannot overflow.
_MAX_SNOOZE = 2**62 - 1
# Each step along the chains of alerts has a fixed cost per chunk, so a chunk is several batches.
_BATCHES_PER_CHUNK = 4


class Bounds(NamedTuple):
    """By encounter: as in `Timeline`, then the extent of its predictions."""

    last_eligible: Array
    first_positive: Array
    row_count: Array
    first_time: Array
    last_time: Array

    @classmethod
    def from_limits(cls, last_eligible: Array, first_positive: Array) -> Bounds:
        """The bounds before any prediction is added."""
        extent = (np.full(len(last_eligible), each) for each in (0, _MAX_TICK, -_MAX_TICK))
        return cls(last_eligible, first_positive, *extent)

    def add_predictions(self, encounter: Array, time: Array) -> None:
        """Adjacent rows of one encounter, as most extracts have them, are reduced first."""
        row_count, first_time, last_time = np.ones((), dtype=np.int64), time, time
        if 4 * len(starts := find_segment_starts(encounter)) < len(encounter):
            encounter, row_count = encounter[starts], np.diff(starts, append=len(encounter))
            first_time = np.minimum.reduceat(time, starts)
            last_time = np.maximum.reduceat(time, starts)
        index = encounter.astype(np.intp)
        np.add.at(self.row_count, index, row_count)
        np.minimum.at(self.first_time, index, first_time)
        np.maximum.at(self.last_time, index, last_time)

    def clip_to_predictions(self) -> Bounds:
        """Equivalent bounds that are at most one tick outside each encounter's predictions."""
        has_rows = self.row_count > 0
        first, last = np.where(has_rows, self.first_time, 0), np.where(has_rows, self.last_time, -1)
        last_eligible = self.last_eligible.clip(first - 1, last)
        return Bounds(
            last_eligible, self.first_positive.clip(first, last + 1), self.row_count, first, last
        )


class Alerts(NamedTuple):
    """By cutoff and encounter. `first_true_time` is undefined without a true alert."""

    true_count: Array
    false_count: Array
    first_true_time: Array


class Simulation(NamedTuple):
    """By encounter, beside each score's alerts."""

    alerts: dict[str, Alerts]
    ineligible_count: Array
    positive_count: Array
    duplicate_count: Array


def simulate_alerts(
    batches: list[Table], bounds: Bounds, fields: list[str], cutoff_count: int, snooze: int | None
) -> Simulation:
    """The rows have `encounter`, `time`, and for each field the number of cutoffs that they reach.

    `batches` is emptied, to free its memory. Chunks of encounters are sorted and simulated apart.
    """
    shape = (cutoff_count, len(bounds.row_count))
    result = Simulation(
        {
            field: Alerts(*(np.zeros(shape, each) for each in (np.int32, np.int32, np.int64)))
            for field in fields
        },
        *np.zeros((3, shape[1]), dtype=np.int64),
    )
    bounds = bounds.clip_to_predictions()
    # A chunk has about `chunk_size` rows, and its encounters fit end to end on an Int64 time axis.
    chunk_size = _BATCHES_PER_CHUNK * BATCH_SIZE
    load = bounds.row_count / chunk_size + (bounds.last_time - bounds.first_time + 1) / 2**60
    chunks = (load.cumsum() - load).astype(np.int32)
    extents = dict(iterate_segments(chunks))

    def simulate_chunk(_: int, item: tuple[int, list[Table]]) -> None:
        own = extents[item[0]]
        chunk = _Chunk(concat_tables(item[1]), Bounds(*(each[own] for each in bounds)), own.start)
        for counts, values in zip(result[1:], chunk.count_rows(), strict=True):
            counts[own] = values
        for field, alerts in result.alerts.items():
            for cutoff, fired in enumerate(chunk.fire_alerts(field, snooze)):
                for target, each in zip(alerts, fired, strict=True):
                    target[cutoff, own] = each

    run_parallel(simulate_chunk, _partition_rows(batches, chunks))
    return result


def _partition_rows(batches: list[Table], chunks: Array) -> Iterator[tuple[int, list[Table]]]:
    def split_batch(_: int, rows: Table) -> list[tuple[int, Table]]:
        encounter = rows["encounter"]
        if len(encounter) and (chunk := chunks[encounter.min()]) == chunks[encounter.max()]:
            return [(int(chunk), rows)]
        chunk = chunks.take(encounter)
        if not is_ascending(chunk):
            order = argsort_groups(chunk)
            rows, chunk = select_rows(rows, order), chunk.take(order)
        return [(index, select_rows(rows, span)) for index, span in iterate_segments(chunk)]

    pieces: dict[int, list[Table]] = {}
    for parts in map_parallel(split_batch, (batches.pop(0) for _ in range(len(batches)))):
        for index, rows in parts:
            pieces.setdefault(index, []).append(rows)
    while pieces:
        yield pieces.popitem()


class _Chunk:
    """Rows in order on one time axis, on which each encounter starts where the last one ends."""

    def __init__(self, rows: Table, bounds: Bounds, first_encounter: int) -> None:
        spans = bounds.last_time - bounds.first_time + 1
        self._shifts = spans.cumsum() - spans - bounds.first_time
        self._first_positive = bounds.first_positive + self._shifts
        self._row_ends = bounds.row_count.cumsum()
        encounter = rows["encounter"] - first_encounter
        if is_ascending(encounter):
            # Several times faster than `take`.
            time = self._shifts.repeat(bounds.row_count)
        else:
            time = self._shifts.take(encounter)
        time += rows["time"]
        rows = rows | {"encounter": encounter, "time": time}
        self._is_increasing = (time[1:] > time[:-1]).all()
        self._rows = rows if self._is_increasing else select_rows(rows, time.argsort())
        last_eligible = bounds.last_eligible + self._shifts
        self._eligible_ends = np.searchsorted(self._rows["time"], last_eligible, side="right")

    def count_rows(self) -> Iterator[Array]:
        """The ineligible, the positive and the duplicate rows of each encounter."""
        time = self._rows["time"]
        yield self._row_ends - self._eligible_ends
        yield np.maximum(self._eligible_ends - np.searchsorted(time, self._first_positive), 0)
        duplicates = slice(0) if self._is_increasing else ~mark_segment_starts(time)
        yield self._count_by_encounter(self._rows["encounter"][duplicates])

    def fire_alerts(self, field: str, snooze: int | None) -> Iterator[Alerts]:
        """For each cutoff that any row reaches, in ascending order."""
        rows = {name: self._rows[name] for name in ("encounter", "time", field)}
        rows = select_rows(rows, self._mark_eligible_rows() & (rows[field] > 0))
        cutoff = 0
        while len(rows[field]):
            fired = _find_firing_rows(rows["time"], rows["encounter"], snooze)
            encounter, time = rows["encounter"].take(fired), rows["time"].take(fired)
            true_alerts = np.flatnonzero(time >= self._first_positive.take(encounter))
            first_true_time = np.full(len(self._shifts), _MAX_TICK)
            np.minimum.at(first_true_time, encounter[true_alerts], time[true_alerts])
            true_count = self._count_by_encounter(encounter[true_alerts])
            false_count = self._count_by_encounter(encounter) - true_count
            yield Alerts(true_count, false_count, first_true_time - self._shifts)
            cutoff += 1
            rows = select_rows(rows, rows[field] > cutoff)

    def _mark_eligible_rows(self) -> Array:
        """Each encounter has a run of eligible rows, then a run of ineligible ones."""
        run_ends = np.column_stack([self._eligible_ends, self._row_ends]).ravel()
        return np.tile([True, False], len(self._row_ends)).repeat(np.diff(run_ends, prepend=0))

    def _count_by_encounter(self, encounter: Array) -> Array:
        return np.bincount(encounter, minlength=len(self._shifts))


def _find_firing_rows(time: Array, encounter: Array, snooze: int | None) -> Array:
    """Among rows that reach the cutoff, the indices of those that no earlier alert snoozes.

    A row fires for certain if it is its encounter's first, or a whole snooze after the previous
    row. From each such row, a chain of alerts is followed up to the next one, for all at once.
    """
    is_head = mark_segment_starts(encounter)
    if snooze is None:
        return np.flatnonzero(is_head)
    step = min(max(snooze, 1), _MAX_SNOOZE)
    is_head[1:] |= np.diff(time) >= step
    current = np.flatnonzero(is_head)
    last, fired = time.take(np.append(current[1:], len(time)) - 1), []
    while current.size:
        fired.append(current)
        resumed = time.take(current) + step
        continued = np.flatnonzero(resumed <= last)
        current, last = np.searchsorted(time, resumed.take(continued)), last.take(continued)
    return np.concatenate(fired)
