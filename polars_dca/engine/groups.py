"""Number the groups as they appear in a stream of batches."""

from collections.abc import Sequence
from threading import Lock
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_dca.types import Array

_NULL_HASH = 0x5851F42D4C957F2D
_SLOTS_PER_GROUP = 64
# Unless that leaves under four slots per group.
_MAX_SLOTS = 2**22
_INITIAL_SAMPLE_SIZE = 2**12


class HashLookup(NamedTuple):
    """Finds the group of a hash.

    hashes: By group.
    slots: By the low bits of a hash, a group that has them, or -1.
    offset: Each hash minus its group, if that is one number, as for consecutive integer keys.
    """

    hashes: Array
    slots: Array
    sorted_groups: Array
    offset: int | None

    @classmethod
    def from_hashes(cls, hashes: Array) -> HashLookup:
        max_slots = max(_MAX_SLOTS, 1 << (4 * len(hashes)).bit_length())
        slot_count = min(1 << (_SLOTS_PER_GROUP * len(hashes)).bit_length(), max_slots)
        slots = np.full(slot_count, -1, dtype=np.int32)
        slots[hashes & (slot_count - 1)] = np.arange(len(hashes))
        is_consecutive = (
            len(hashes) and 0 <= hashes[0] < _MAX_SLOTS and (np.diff(hashes) == 1).all()
        )
        offset = int(hashes[0]) if is_consecutive else None
        return cls(hashes, slots, np.argsort(hashes, kind="stable"), offset)

    def find_groups(self, hashes: Array) -> tuple[Array, Array]:
        """Each hash's group, and the indices of the hashes that have none."""
        if not len(self.hashes):
            return np.zeros(len(hashes), dtype=np.int32), np.arange(len(hashes))
        if self.offset is not None and self._are_consecutive(hashes, self.offset):
            if self.offset or hashes.dtype != np.int32:
                hashes = np.subtract(hashes, self.offset, dtype=np.int32, casting="unsafe")
            return hashes, np.arange(0)
        if self._are_slots(hashes) and self._are_slots(self.hashes):
            groups = self.slots.take(hashes, mode="wrap")
            return groups, np.flatnonzero(groups < 0)
        groups = self.slots.take(hashes & np.int64(len(self.slots) - 1), mode="clip")
        missed = np.flatnonzero(self.hashes.take(groups) != hashes)
        if missed.size:
            positions = np.searchsorted(self.hashes, hashes[missed], sorter=self.sorted_groups)
            groups[missed] = self.sorted_groups.take(positions, mode="clip")
            missed = missed[self.hashes[groups[missed]] != hashes[missed]]
        return groups, missed

    def _are_consecutive(self, hashes: Array, offset: int) -> bool:
        end = offset + len(self.hashes)
        return not len(hashes) or offset <= int(hashes.min()) <= int(hashes.max()) < end

    def _are_slots(self, hashes: Array) -> bool:
        """Small non-negative integers index the slots directly, and cannot collide."""
        limit = min(len(self.slots), np.iinfo(hashes.dtype).max)
        return bool(hashes.view(f"u{hashes.itemsize}").max(initial=0) < limit)


class GroupEncoder:
    """Maps group keys to indices by a 64-bit hash. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._lookup = HashLookup.from_hashes(np.empty(0, dtype=np.int64))
        self._keys: list[pl.DataFrame] = []

    @property
    def group_count(self) -> int:
        return max(len(self._lookup.hashes), 1)

    def get_keys(self) -> pl.DataFrame:
        """One row per group, in the order of their indices."""
        return pl.concat(self._keys, rechunk=True)

    def encode_keys(self, keys: Sequence[pl.Series]) -> Array:
        hashes = hash_keys(keys)
        groups, unseen = self._lookup.find_groups(hashes)
        # A sample of the rows usually holds all the new groups.
        sample_size = _INITIAL_SAMPLE_SIZE
        while unseen.size:
            self._add_groups(keys, hashes, unseen[:: max(len(unseen) // sample_size, 1)])
            groups, unseen = self._lookup.find_groups(hashes)
            sample_size *= 16
        return groups

    def _add_groups(self, keys: Sequence[pl.Series], hashes: Array, rows: Array) -> None:
        with self._lock:
            rows = rows[self._lookup.find_groups(hashes[rows])[1]]
            rows = rows[np.unique(hashes[rows], return_index=True)[1]]
            self._keys.append(pl.DataFrame([key.gather(rows) for key in keys]))
            self._lookup = HashLookup.from_hashes(np.append(self._lookup.hashes, hashes[rows]))


def hash_keys(keys: Sequence[pl.Series]) -> Array:
    """A single key with an integer representation is its own hash."""
    physical = keys[0].to_physical()
    if len(keys) == 1 and physical.dtype in (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt32):
        if physical.has_nulls():
            physical = physical.cast(pl.Int64).fill_null(_NULL_HASH)
        return physical.to_numpy()
    return pl.DataFrame(keys).hash_rows().to_numpy().view(np.int64)
