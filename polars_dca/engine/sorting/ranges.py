"""Sort a table in memory: divide its keys into ranges, and sort those concurrently."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from polars_dca.arrays import Table, get_row_count, is_ascending, select_rows, split_rows
from polars_dca.engine.parallel import BATCH_SIZE, get_worker_count, map_parallel, run_parallel
from polars_dca.engine.sorting.blocks import list_key_columns, sort_block
from polars_dca.engine.sorting.orders import BitField, extract_leading_bits
from polars_dca.types import Array

_MAX_RANGES, _SAMPLES_PER_RANGE, _CELL_BITS = 2**8, 2**7, 18
_ORDER_SAMPLE_STEP = 2**12


def sort_table(rows: Table) -> Iterator[Table]:
    """Yield at least one block of the sorted rows. `rows` is reordered in place."""
    if list(rows) == ["key"]:
        for block in split_rows({"key": _sort_lone_key(rows["key"])}, BATCH_SIZE):
            yield {"key": np.ascontiguousarray(block["key"])}
        return
    # A range of this size is reordered within the processor's cache.
    range_size = -(-BATCH_SIZE // 2)
    range_count = min(get_row_count(rows) // range_size, _MAX_RANGES)
    ranges = _partition_rows(rows, range_count) if range_count > 1 else [[rows]]
    for block in map_parallel(lambda _, pieces: sort_block(pieces), ranges):
        yield from split_rows(block, BATCH_SIZE)


def _sort_lone_key(keys: Array) -> Array:
    """The sorted keys, in the memory of `keys`. Extracts are often in order of score already."""
    for view in (keys, keys[::-1]) if len(keys) > BATCH_SIZE else ():
        if is_ascending(view[::_ORDER_SAMPLE_STEP]) and is_ascending(view):
            return view
    range_count = min(get_worker_count(), len(keys) // BATCH_SIZE + 1)
    ranges = list(pairwise(len(keys) * index // range_count for index in range(range_count + 1)))
    for start, end in ranges[:-1]:
        keys[start:].partition(end - start)
    run_parallel(lambda _, bounds: keys[bounds[0] : bounds[1]].sort(), ranges)
    return keys


def _partition_rows(rows: Table, range_count: int) -> Iterator[list[Table]]:
    """For each non-empty range of keys, the slices of `rows` that hold it."""
    widths = {name: int(rows[name].max()).bit_length() for name in list_key_columns(rows)}

    def find_cells(batch: Table) -> Array:
        fields = [BitField(batch[name], width) for name, width in widths.items()]
        return extract_leading_bits(fields, _CELL_BITS)[0].view(np.intp)

    step = max(get_row_count(rows) // (range_count * _SAMPLES_PER_RANGE), 1)
    sample = find_cells(select_rows(rows, slice(None, None, step)))
    ranks = np.bincount(sample, minlength=2**_CELL_BITS).cumsum()
    range_by_cell = (ranks * range_count // (len(sample) + 1)).astype(np.uint8)

    def partition_batch(_: int, batch: Table) -> list[int]:
        indices = range_by_cell.take(find_cells(batch), mode="clip")
        order = indices.argsort(kind="stable")
        for column in batch.values():
            column[:] = column.take(order, mode="clip")
        starts = np.searchsorted(indices, np.arange(range_count, dtype=np.uint8), sorter=order)
        return [*starts.tolist(), len(order)]

    batches = list(split_rows(rows, BATCH_SIZE))
    all_bounds = list(map_parallel(partition_batch, batches))
    for index in range(range_count):
        pieces = [
            select_rows(batch, slice(bounds[index], bounds[index + 1]))
            for batch, bounds in zip(batches, all_bounds, strict=True)
            if bounds[index] < bounds[index + 1]
        ]
        if pieces:
            yield pieces
