"""Search sorted edges for many values at once, without a branch per value."""

import numpy as np

from polars_dca.types import Array

_MAX_EDGES_TO_COMPARE = 32
# A bucket is the doubles that share a sign, an exponent and 7 bits of the mantissa.
_BUCKET_SHIFT, _MAX_EDGES_PER_BUCKET, _MIN_VALUES_PER_BUCKET = 45, 3, 4


def count_edges_reached(values: Array, edges: Array) -> Array:
    """The number of ascending `edges` at or below each value, in the narrowest unsigned dtype."""
    if len(edges) > _MAX_EDGES_TO_COMPARE:
        positions = search_edges(values, edges[None], np.zeros(0, dtype=np.intp))
        return positions.astype(np.min_scalar_type(len(edges)))
    counts = np.zeros(len(values), dtype=np.uint8)
    for edge in edges:
        counts += (values >= edge).view(np.uint8)
    return counts


def search_edges(values: Array, edges: Array, group: Array) -> Array:
    """The number of edges at or below each value.

    `edges` has an ascending row for each group, or one row for all. A row may end in NaN, which no
    value reaches.
    """
    row_count, edge_count = edges.shape
    if row_count == 1 and edge_count <= _MAX_EDGES_TO_COMPARE:
        return count_edges_reached(values, edges[0]).astype(np.int32)
    if row_count == 1 and (positions := _search_buckets(values, edges[0])) is not None:
        return positions

    start = group * np.intp(edge_count) if row_count > 1 else np.zeros(len(values), dtype=np.intp)
    flat_edges, position, remaining = edges.ravel(), start.copy(), edge_count
    while remaining > 1:
        half = remaining // 2
        position += (values >= flat_edges[half - 1 :].take(position, mode="clip")) * half
        remaining -= half
    if remaining:
        position += values >= flat_edges.take(position, mode="clip")
    return np.asarray(position - start)


def _search_buckets(values: Array, edges: Array) -> Array | None:
    """Look up each value's leading bits, and compare it with the few edges that share them.

    None unless the edges are non-negative and well spread, and the table is small.
    """
    if values.dtype != np.float64 or not 0 <= edges[0] < edges[-1] < np.inf:
        return None
    buckets = edges.astype(np.float64).view(np.int64) >> _BUCKET_SHIFT
    first = buckets[edges > 0][0] - 1
    if (buckets[-1] - first) * _MIN_VALUES_PER_BUCKET > len(values):
        return None
    sizes = np.bincount((buckets - first).clip(0))
    if sizes.max() > _MAX_EDGES_PER_BUCKET:
        return None
    indices = (values.view(np.int64) >> _BUCKET_SHIFT) - first
    positions = (sizes.cumsum() - sizes).take(indices, mode="clip")
    padded = np.append(edges, np.nan)
    for _ in range(sizes.max()):
        positions += values >= padded.take(positions, mode="clip")
    return np.asarray(positions)
