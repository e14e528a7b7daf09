"""Merge the tied rows of a batch, which is cheaper than sorting them."""

from dataclasses import dataclass

import numpy as np

from polars_dca.arrays import HASH_MULTIPLIER, Table, concat_tables, is_ascending, select_rows
from polars_dca.engine.batches import compute_row_weights
from polars_dca.types import Array
from polars_dca.validation.outcomes import EVENT

# Rows with other scores gain a `count`, which makes them slower to sort.
_MIN_TIED_FRACTION = 0.8
_MIN_SAMPLE_ROWS_PER_CELL = 2
_SLOT_BITS = 18


@dataclass(frozen=True)
class FrequentScores:
    """The distinct scores of a sample. `slots` has, by a score's hash, its index or another."""

    scores: Array
    slots: Array
    group_count: int

    @classmethod
    def from_sample(cls, sample: Array, group_count: int) -> FrequentScores | None:
        """None unless most of the other rows are likely to have one of these scores."""
        # Rows that are in order say nothing about the rest.
        if is_ascending(sample) or is_ascending(sample[::-1]):
            return None
        scores, counts = np.unique(sample, return_counts=True)
        has_few_ties = counts[counts > 1].sum() < _MIN_TIED_FRACTION * len(sample)
        if has_few_ties or len(scores) * group_count * _MIN_SAMPLE_ROWS_PER_CELL > len(sample):
            return None
        # The more frequent of two scores with one hash gets the slot.
        scores, slots = scores[counts.argsort()], np.zeros(2**_SLOT_BITS, dtype=np.intp)
        np.maximum.at(slots, _hash_scores(scores), np.arange(len(scores)))
        return cls(scores, slots, group_count)

    def merge_rows(self, rows: Table, scores: Array) -> tuple[Table, Array]:
        """A row per group, class and frequent score, then the other rows; and their scores."""
        columns = {name: rows[name] for name in rows.keys() & {"count", "weight"}}
        columns |= {"group": rows["group"], "outcome": rows["outcome"], "score": scores}
        cells = self.slots.take(_hash_scores(scores), mode="clip")
        rare = np.flatnonzero(self.scores.take(cells, mode="clip") != scores)
        if self.group_count > 1:
            cells += rows["group"] * len(self.scores)
        cells <<= 1
        cells |= rows["outcome"] == EVENT
        cell_count = cells[rare] = 2 * self.group_count * len(self.scores)

        def sum_cells(weights: Array | None) -> Array:
            return np.bincount(cells, weights)[:cell_count]

        # A censored row has no weight, but its score is still a threshold.
        sizes, weights = sum_cells(None), compute_row_weights(rows)
        occupied = np.flatnonzero(sizes)
        group, index = np.divmod(occupied >> 1, len(self.scores))
        merged = {"group": group, "outcome": (occupied & 1) * EVENT, "score": self.scores[index]}
        merged["count"] = (sizes if weights is None else sum_cells(weights))[occupied].astype(float)
        if "weight" in rows:
            # This count and weight reproduce both the sum of the weights and that of their squares.
            squares = sum_cells(compute_row_weights(rows, 2))[occupied]
            merged["weight"] = np.where(squares > 0, squares / merged["count"], 1)
            merged["count"] /= merged["weight"]
        result = concat_tables([merged, {"count": np.ones(len(rare))} | select_rows(columns, rare)])
        return result, result["score"]


def _hash_scores(scores: Array) -> Array:
    hashes = scores.view(np.uint64) * HASH_MULTIPLIER
    hashes >>= 64 - _SLOT_BITS
    return hashes.view(np.intp)
