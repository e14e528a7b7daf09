"""`KeyIndex` and `search_edges` against NumPy's binary search."""

import numpy as np
import pytest

from polars_dca.key_index import KeyIndex
from polars_dca.reporting.grids import build_full_grid
from polars_dca.search import search_edges

GRID = np.array(build_full_grid((0.1001,)))
LIMITS = np.iinfo(np.int64)
KEY_GENERATORS = {
    "uniform": lambda rng, size: rng.integers(0, 10**6, size),
    "tied": lambda rng, size: rng.integers(-3, 3, size),
    "full_range": lambda rng, size: rng.integers(LIMITS.min + 1, LIMITS.max, size),
    "skewed": lambda rng, size: rng.lognormal(0, 8, size).clip(max=1e18).astype(np.int64),
}


@pytest.mark.parametrize("generate_keys", KEY_GENERATORS.values(), ids=KEY_GENERATORS)
@pytest.mark.parametrize("segment_count", [1, 7])
@pytest.mark.parametrize("size", [0, 1, 60, 5000])
def test_positions_equal_binary_search(generate_keys, segment_count, size):
    rng = np.random.default_rng(size)
    segment, keys = rng.integers(0, segment_count, size), generate_keys(rng, size)
    order = np.lexsort((keys, segment))
    segment, keys = segment[order], keys[order]
    queries = np.concatenate([keys, generate_keys(rng, 500), [LIMITS.min, LIMITS.max]])
    query_segment = rng.integers(0, segment_count, len(queries))

    actual = KeyIndex(keys, segment, segment_count).find_positions(queries, query_segment)

    for index in range(segment_count):
        is_own = query_segment == index
        expected = np.searchsorted(keys[segment == index], queries[is_own])
        np.testing.assert_array_equal(actual[is_own], expected + (segment < index).sum())


@pytest.mark.parametrize(
    "edges",
    [GRID, GRID[1:], GRID * 1e5, GRID - 0.5, GRID.repeat(4), np.r_[GRID, np.inf]],
    ids=["from 0", "positive", "large", "negative", "repeated", "infinite"],
)
def test_many_values_against_one_row_of_edges(edges):
    special = [0.0, -0.0, -1, 5e-324, 1e300, np.inf, -np.inf]
    neighbours = [np.nextafter(edges, end) for end in (-np.inf, np.inf)]
    values = np.hstack([special, edges, *neighbours, np.random.default_rng(0).random(20_000) ** 4])
    actual = search_edges(values, edges[None], np.zeros(len(values), dtype=np.int32))
    assert np.array_equal(actual, np.searchsorted(edges, values, side="right"))
