"""Find many keys in a long sorted table."""

import numpy as np

from polars_dca.memory import allocate_array
from polars_dca.types import Array

_MAX_CELL_BITS = 16
# The entries that this many keys probe stay in the processor's cache between probes.
_LOOKUP_CHUNK_SIZE = 2**15


def _split_chunks(length: int) -> list[slice]:
    starts = range(0, length or 1, _LOOKUP_CHUNK_SIZE)
    return [slice(start, start + _LOOKUP_CHUNK_SIZE) for start in starts]


class KeyIndex:
    """Finds Int64 keys in a long table that is sorted by segment and key, in about one probe.

    A coarse histogram of the table's keys predicts a key's rank, which selects a bucket of about
    one entry. A binary search finishes within the bucket, so a poor prediction costs only time.
    """

    def __init__(self, keys: Array, segment: Array, segment_count: int) -> None:
        self._keys = keys
        self._bounds = low, high = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
        cell_bits = min(len(keys).bit_length() + 4, _MAX_CELL_BITS)
        self._shift = max((high - low).bit_length() - cell_bits, 0)
        self._cell_sizes = np.zeros((high >> self._shift) - (low >> self._shift) + 1)
        for chunk in _split_chunks(len(keys)):
            np.add.at(self._cell_sizes, self._find_cells(keys[chunk]), 1.0)
        self._cell_starts = self._cell_sizes.cumsum() - self._cell_sizes

        sizes = np.diff(np.searchsorted(segment, np.arange(segment_count + 1, dtype=np.int32)))
        self._scales = sizes / max(len(keys), 1)
        self._first_buckets = (sizes + 1).cumsum() - (sizes + 1)
        starts = allocate_array(
            (len(keys) + segment_count + 1,), np.min_scalar_type(-2 * len(keys) - 1)
        )
        starts.fill(0)
        for chunk in _split_chunks(len(keys)):
            buckets = self._find_buckets(keys[chunk], segment[chunk])
            np.add.at(starts[1:], buckets, starts.dtype.type(1))
        self._bucket_starts = starts.cumsum(dtype=starts.dtype, out=starts)

    def find_positions(self, keys: Array, segment: Array) -> Array:
        """The position of the first entry that is not before each pair of segment and key."""
        chunks = _split_chunks(len(keys))
        return np.concatenate([self._search_chunk(keys[each], segment[each]) for each in chunks])

    def _search_chunk(self, keys: Array, segment: Array) -> Array:
        buckets = self._find_buckets(keys.clip(*self._bounds), segment)
        positions, ends = self._bucket_starts.take(buckets), self._bucket_starts[1:].take(buckets)
        rows = np.flatnonzero(positions < ends)
        low, high, keys = positions.take(rows), ends.take(rows), keys.take(rows)
        while rows.size:
            middle = (low + high) >> 1
            is_after = keys > self._keys.take(middle)
            low += is_after * (middle + 1 - low)
            high = middle + is_after * (high - middle)
            positions[rows] = low
            remaining = np.flatnonzero(low < high)
            rows, low, high, keys = (each.take(remaining) for each in (rows, low, high, keys))
        return np.asarray(positions)

    def _find_cells(self, keys: Array) -> Array:
        return np.asarray((keys >> self._shift) - (self._bounds[0] >> self._shift))

    def _find_buckets(self, keys: Array, segment: Array) -> Array:
        cells = self._find_cells(keys)
        rank: Array = (keys & (2**self._shift - 1)) * 2.0**-self._shift
        rank *= self._cell_sizes.take(cells)
        rank += self._cell_starts.take(cells)
        if len(self._scales) == 1:
            return rank.astype(np.intp)
        rank *= self._scales.take(segment)
        return np.asarray(rank.astype(np.intp) + self._first_buckets.take(segment))
