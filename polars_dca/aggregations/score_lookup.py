"""A table of values by group, score and class, in which rows look up their own."""

from typing import NamedTuple

import numpy as np

from polars_dca.aggregations.sort_keys import encode_sortable_float
from polars_dca.arrays import Table
from polars_dca.key_index import KeyIndex
from polars_dca.types import Array
from polars_dca.validation.outcomes import EVENT


def encode_descending_key(scores: Array) -> Array:
    return -encode_sortable_float(scores)


class ScoreLookup(NamedTuple):
    """Entries by group and `encode_descending_key`. A row gets the first at or below its score.

    values: Two per entry: for a non-event, and then for an event.
    """

    key_index: KeyIndex
    values: Array

    def find_values(self, batch: Table, scores: Array) -> Array:
        entries = self.key_index.find_positions(encode_descending_key(scores), batch["group"])
        flat_index = entries * np.intp(2) + (batch["outcome"] == EVENT)
        return np.asarray(self.values.take(flat_index, mode="clip"))
