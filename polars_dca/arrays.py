"""Tables of NumPy arrays, and operations on arrays that are ordered by group."""

from collections.abc import Iterator, Sequence

import numpy as np

from polars_dca.types import Array

# Columns of equal length, by name.
type Table = dict[str, Array]

# 2**64 over the golden ratio. The high bits of a product with it depend on all of a key's bits.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def get_row_count(table: Table) -> int:
    return len(next(iter(table.values())))


def select_rows(table: Table, selection: Array | slice) -> Table:
    """Select rows by Boolean mask, integer indices or slice."""
    if isinstance(selection, np.ndarray) and selection.dtype == bool:
        selection = np.flatnonzero(selection)
    return {name: column[selection] for name, column in table.items()}


def split_rows(table: Table, size: int) -> Iterator[Table]:
    """Yield views of up to `size` rows. An empty table gives one."""
    for start in range(0, get_row_count(table) or 1, size):
        yield select_rows(table, slice(start, start + size))


def concat_tables(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def argsort_groups(group: Array) -> Array:
    """A stable order. NumPy sorts integers of up to 16 bits in linear time."""
    return np.argsort(group.astype(np.min_scalar_type(group.max(initial=0))), kind="stable")


def is_ascending(values: Array) -> bool:
    """Ties are allowed."""
    return bool((values[1:] >= values[:-1]).all())


def mark_segment_starts(values: Array) -> Array:
    """True at the first element of each segment of equal values."""
    is_start = np.ones(len(values), dtype=bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start


def mark_ties(values: Array) -> Array:
    """True for each element that equals a neighbour."""
    is_tied = ~mark_segment_starts(values)
    is_tied[:-1] |= is_tied[1:]
    return is_tied


def find_segment_starts(values: Array) -> Array:
    return np.flatnonzero(mark_segment_starts(values))


def iterate_segments(values: Array) -> Iterator[tuple[int, slice]]:
    """Each value of a sorted integer array, with the slice that holds it."""
    starts = find_segment_starts(values).tolist()
    for start, end in zip(starts, [*starts[1:], len(values)], strict=False):
        yield int(values[start]), slice(start, end)


def repeat_over_segments(values: Array, starts: Array, length: int) -> Array:
    """Expand one value per segment to one value per element."""
    return np.repeat(values, np.diff(starts, append=length))


def accumulate_segments(values: Array, starts: Array) -> Array:
    """A cumulative sum that restarts at each of `starts`."""
    return restart_segments(values.cumsum(), starts)


def restart_segments(cumulative: Array, starts: Array) -> Array:
    if len(starts) < 2:
        return cumulative
    offsets = np.insert(cumulative[starts[1:] - 1], 0, 0)
    return np.asarray(cumulative - repeat_over_segments(offsets, starts, len(cumulative)))


def pad_by_group(group: Array, values: Array, group_count: int) -> Array:
    """Arrange values that are ordered by group as one row per group, padded with NaN."""
    lengths = np.bincount(group, minlength=group_count)
    padded = np.full((group_count, lengths.max(initial=1)), np.nan)
    padded[group, np.arange(len(group)) - (lengths.cumsum() - lengths)[group]] = values
    return padded


def take_by_group(values: Array, group: Array) -> Array:
    """Each row's element of an array by group. With one group, that element broadcasts."""
    return values if len(values) == 1 else values.take(group)


def mask_infinite(values: Array) -> Array:
    """Replace the infinite result of a division by 0 with NaN."""
    return np.where(np.isinf(values), np.nan, values)


def compute_matrix_roots(matrices: Array, min_eigenvalue: float = 0.0) -> Array:
    """The symmetric square roots, which are unique even if singular. Lower eigenvalues become 0."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    eigenvalues[eigenvalues < min_eigenvalue] = 0
    return np.asarray(eigenvectors * np.sqrt(eigenvalues)[:, None] @ eigenvectors.mT)
