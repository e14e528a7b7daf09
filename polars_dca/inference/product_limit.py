"""The product-limit risk among the flagged, for all thresholds, in one pass backward in time.

Patients who are followed for longer affect the earlier ones only through their weight and their
risk. The pass therefore takes one chunk of time at a time, with all later patients as one last
cell, and needs little memory however many distinct times there are. Clusters span time,
so they need all of it in one chunk.

In a stratified group, the flagged patients' events are the sum of their pseudo-values instead.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from polars_dca.arrays import Table, iterate_segments, select_rows
from polars_dca.inference.censoring import CensoringWeights
from polars_dca.inference.contingency import ContingencyTable, IntervalCounts
from polars_dca.inference.totals import Totals
from polars_dca.types import Array
from polars_dca.validation.outcomes import CENSORED, EVENT

# Cells in a chunk of time, and values in a block of thresholds. Both fit the processor's cache.
TIME_CHUNK_SIZE, _THRESHOLD_BLOCK_SIZE = 2**16, 2**14
# As a fraction of the group's weight.
_ROUNDING_TOLERANCE = 1e-12


def compute_product_limit_totals(
    counts: IntervalCounts, positions: Sequence[int], is_stratified: Array, pseudo_values: Array
) -> Totals:
    """The totals of a `ContingencyTable`, NaN where follow-up is too short.

    The cells are in the order of their `step`, which indexes the events' `pseudo_values`.
    """
    models = [f"model_{position}" for position in positions]
    subsets, is_clustered = ["everyone", *models], "cluster" in counts.cells
    names = {"group", "outcome", "weight", "squared_weight", "cluster"} & counts.cells.keys()
    cells = {name: counts.cells[name] for name in names}
    cells |= {model: counts.indices[each] for model, each in zip(models, positions, strict=True)}

    shape = (counts.group_count, counts.threshold_count)
    sums = np.zeros((*shape, len(subsets), 2))
    gram = np.zeros((*shape, 2 * len(subsets), 2 * len(subsets)))
    for group, span in iterate_segments(cells["group"]):
        state = _BackwardState(counts.threshold_count, len(subsets))
        chunk_size = span.stop - span.start if is_clustered else TIME_CHUNK_SIZE
        for end in range(span.stop, span.start, -chunk_size):
            rows = slice(max(end - chunk_size, span.start), end)
            chunk = select_rows(cells, rows)
            if is_stratified[group]:
                chunk["pseudo_value"] = pseudo_values.take(counts.cells["step"][rows])
            if is_stratified[group] and not is_clustered:
                state.add_pseudo_values(chunk, models)
            else:
                state.prepend_chunk(chunk, models)
        sums[group], gram[group] = state.get_estimates(), state.gram

    # The components are each subset's events and its size, which is observed and not estimated.
    components = [f"{subset} {total}" for subset in subsets for total in ("events", "size")]
    signs = dict(zip(models, (1.0, -1.0), strict=False))
    coefficients = {
        "tp": {f"{model} events": sign for model, sign in signs.items()},
        "fp": {f"{model} size": sign for model, sign in signs.items()}
        | {f"{model} events": -sign for model, sign in signs.items()},
        "events": {"everyone events": 1.0},
        "non_events": {"everyone size": 1.0, "everyone events": -1.0},
        "total": {"everyone size": 1.0},
    }
    tp, fp = np.einsum("gtso,s->ogt", sums[:, :, 1:], list(signs.values()))
    totals = {"tp": tp, "fp": fp, "events": sums[..., 0, 0], "non_events": sums[..., 0, 1]}
    totals["total"] = np.bincount(cells["group"], cells["weight"], counts.group_count)[:, None]
    pairs = combinations_with_replacement(enumerate(components), 2)
    products = {(first, second): gram[:, :, i, j] for (i, first), (j, second) in pairs}
    return Totals(totals, coefficients, products, is_clustered, tolerance=1e-11)


def estimate_event_bias(
    counts: IntervalCounts, position: int, table: ContingencyTable, pseudo_values: Array
) -> Array:
    """The excess of everyone's events over the sum of separate estimates in the two subsets.

    To first order, the flagged patients' pooled pseudo-values exceed their own estimate by that
    amount times the unflagged share. So the unflagged need no product-limit pass.
    """
    weights = counts.cells["weight"] * pseudo_values.take(counts.cells["step"])
    cells = counts.cells | {"count": weights, "weight": weights}
    pooled = replace(counts, cells=cells).build_table([position]).count_patients("tp", "fp")
    unflagged = table.cells["fn"].weight + table.cells["tn"].weight
    excess = (pooled - table.totals["tp"]) * table.totals["total"]
    return np.asarray(np.where(unflagged > 0, excess / unflagged, 0))


class _BackwardState:
    """The cells from some time on, by threshold and subset: everyone, then each model's flagged.

    gram: The cross products of the cells' contributions to each subset's events and weight.
    """

    def __init__(self, threshold_count: int, subset_count: int) -> None:
        shape = (threshold_count, subset_count)
        # Estimated events, estimated non-events and weight.
        self._totals = np.zeros((*shape, 3))
        self._is_follow_up_short = np.zeros(shape, dtype=bool)
        self._has_unflagged = np.zeros(shape, dtype=bool)
        self.gram = np.zeros((threshold_count, 2 * subset_count, 2 * subset_count))

    def get_estimates(self) -> Array:
        """Events and non-events. Within rounding error of 0 or of everyone's, they are exactly so.

        An empty cell of the table is then exactly 0, and a ratio over it is undefined.
        """
        estimates = self._totals[..., :2].clip(0, self._totals[..., 2:])
        tolerance = _ROUNDING_TOLERANCE * self._totals[:, :1, 2:]
        estimates[estimates <= tolerance] = 0
        estimates[self._is_follow_up_short] = np.nan
        everyone = estimates[:, :1]
        is_whole = ~self._has_unflagged[..., None] | (np.abs(estimates - everyone) <= tolerance)
        return np.where(is_whole, everyone, estimates)

    def add_pseudo_values(self, cells: Table, models: Sequence[str]) -> None:
        """Independent pseudo-values are the same in every subset, so histograms suffice."""
        threshold_count, pseudo = len(self.gram), cells["pseudo_value"]
        indices = [np.full(len(pseudo), threshold_count), *(cells[model] for model in models)]

        def sum_flagged(index: Array, weights: Array, *factors: Array | float) -> Array:
            sums = [np.bincount(index, weights * each, threshold_count + 1) for each in factors]
            return np.column_stack(sums)[:0:-1].cumsum(axis=0)[::-1]

        gram = self.gram.reshape(threshold_count, len(indices), 2, len(indices), 2)
        for subset, index in enumerate(indices):
            self._has_unflagged[index.min() :, subset] = True
            self._totals[:, subset] += sum_flagged(index, cells["weight"], pseudo, 1 - pseudo, 1)
            for other, other_index in enumerate(indices):
                both = np.minimum(index, other_index)
                powers = sum_flagged(both, cells["squared_weight"], pseudo**2, pseudo, 1)
                gram[:, subset, :, other] += powers[:, [[0, 1], [1, 2]]]

    def prepend_chunk(self, cells: Table, models: Sequence[str]) -> None:
        threshold_count, size = self.gram.shape[:2]
        # How the later cells' contributions change, and the cross products of the new cells'.
        jacobian = np.tile(np.eye(size), (threshold_count, 1, 1))
        added = np.zeros_like(self.gram)
        for subset, model in enumerate(models, start=1):
            self._has_unflagged[cells[model].min() :, subset] = True

        overall = self._update_state(slice(None), 0, cells, cells["weight"][None], jacobian)[0]
        cells = cells | {"overall": overall}
        everyone = np.stack([overall, np.ones(len(overall))])
        if is_clustered := "cluster" in cells:
            clusters, cells["cluster"] = np.unique(cells["cluster"], return_inverse=True)
            everyone = _sum_by_cluster(everyone, cells, len(clusters))
        unit_weights = 1.0 if is_clustered else cells["squared_weight"]
        added[:, :2, :2] = (everyone * unit_weights) @ everyone.T
        for block, own in _iterate_blocks(threshold_count, cells, models):
            contributions = np.empty((block.stop - block.start, size, len(own["overall"])))
            contributions[:, 0], contributions[:, 1] = own["overall"], 1
            for subset, model in enumerate(models, start=1):
                is_flagged = contributions[:, 2 * subset + 1]
                is_flagged[:] = own[model] > np.arange(block.start, block.stop)[:, None]
                events = self._update_state(
                    block, subset, own, is_flagged * own["weight"], jacobian
                )
                contributions[:, 2 * subset] = is_flagged * events
            if is_clustered:
                flagged = _sum_by_cluster(contributions[:, 2:], own, everyone.shape[1])
                products = np.concatenate([flagged @ everyone.T, flagged @ flagged.mT], axis=-1)
            else:
                products = (contributions[:, 2:] * own["squared_weight"]) @ contributions.mT
            added[block, 2:], added[block, :2, 2:] = products, products[..., :2].mT
        self.gram = jacobian @ self.gram @ jacobian.mT + added

    def _update_state(
        self, block: slice, subset: int, cells: Table, weights: Array, jacobian: Array
    ) -> Array:
        """Prepend cells to one subset, and return their contributions to its events."""
        if (pseudo := cells.get("pseudo_value")) is not None:
            sums = [weights @ pseudo, weights @ (1 - pseudo), weights.sum(axis=1)]
            self._totals[block, subset] += np.column_stack(sums)
            return pseudo[None]
        outcome = cells["outcome"]
        events, non_events, later_weight = self._totals[block, subset][: len(weights)].T
        censoring = CensoringWeights(
            np.column_stack([weights, later_weight]), np.append(outcome == CENSORED, False)
        )
        factors = censoring.inverse_probabilities[:, :-1]
        later_factor = censoring.inverse_probabilities[:, -1]
        direct = factors * (outcome == EVENT)
        weighted_events = np.column_stack([direct * weights, later_factor * events])
        indirect = censoring.compute_censoring_influence(weighted_events)

        non_events = np.einsum("ij,ij->i", factors - direct, weights) + later_factor * non_events
        self._totals[block, subset] = np.column_stack(
            [weighted_events.sum(axis=1), non_events, weights.sum(axis=1) + later_weight]
        )
        self._is_follow_up_short[block, subset] |= censoring.is_follow_up_short
        jacobian[block, 2 * subset, 2 * subset] = later_factor
        jacobian[block, 2 * subset, 2 * subset + 1] = indirect[:, -1]
        return np.asarray(direct + indirect[:, :-1])


def _sum_by_cluster(contributions: Array, cells: Table, cluster_count: int) -> Array:
    """Replace the last axis, which is by cell, with weighted sums by cluster."""
    rows = (contributions * cells["weight"]).reshape(-1, len(cells["weight"]))
    sums = [np.bincount(cells["cluster"], row, cluster_count) for row in rows]
    return np.reshape(sums, (*contributions.shape[:-1], cluster_count))


def _iterate_blocks(
    threshold_count: int, cells: Table, models: Sequence[str]
) -> Iterator[tuple[slice, Table]]:
    """Ascending blocks of thresholds, each with only the cells that its lowest one flags."""
    start = 0
    while start < threshold_count:
        flagged = np.flatnonzero(np.maximum(cells[models[0]], cells[models[-1]]) > start)
        if not flagged.size:
            return
        if flagged.size < len(cells["outcome"]):
            cells = select_rows(cells, flagged)
        stop = min(threshold_count, start + max(1, _THRESHOLD_BLOCK_SIZE // flagged.size))
        yield slice(start, stop), cells
        start = stop
