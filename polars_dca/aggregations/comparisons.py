"""Which pairs of rows a concordance index compares, and their weights."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from polars_dca.aggregations.pairs import PairOrder, PairSums, PairWeights, RowLookup, split_blocks
from polars_dca.engine.batches import build_single_group
from polars_dca.engine.sorting.orders import argsort_rank_pairs, rank_within_groups
from polars_dca.types import Array
from polars_dca.validation.outcomes import COMPETING, EVENT


class Steps(NamedTuple):
    """By the `step` of a row. Without censoring weights, there is one step per outcome code.

    inverse_probability: 1 / G(t-) in the step's stratum of the censoring model.
    """

    outcome: Array
    inverse_probability: Array
    stratum: Array


class PairResiduals(NamedTuple):
    """value, partner_count: As in `Concordance`. total: The weight of each group's pairs.

    residuals: For a unit of weight in the rows at `indices`, the weight of their concordant pairs
        minus `value` times that of all their pairs.
    """

    value: Array
    partner_count: Array
    total: Array
    residuals: Array
    indices: Array


class _PairSet(NamedTuple):
    """The pairs in `order`. Each weighs the product of its rows' weights and `factors`.

    is_event_later: Whether the later row is the one that should have the higher score.
    """

    order: PairOrder
    factors: PairWeights
    is_event_later: bool = False

    def apply_own_factors(self, parts: Iterable[PairSums]) -> Iterator[PairSums]:
        for indices, sums, is_of_later in parts:
            get_factors = self.factors.get_earlier if is_of_later else self.factors.get_later
            yield PairSums(indices, sums * get_factors(indices), is_of_later)


class Comparisons:
    """Compares each event with the rows that exit later, or had a competing event earlier.

    read_column: Returns all rows of a column. Each is read when it is needed, to bound the memory.
    names: `exit`, `score` and `step`; where they vary, also `group`, `count`, and `weight`, which
        includes the count.
    """

    def __init__(
        self,
        read_column: Callable[[str], Array],
        names: Collection[str],
        steps: Steps,
        group_count: int,
    ) -> None:
        self._steps, self._group_count = steps, group_count
        group = read_column("group") if "group" in names else None
        exit_rank, score_rank = (
            rank_within_groups(read_column(name), group) for name in ("exit", "score")
        )
        self._input_indices = order = argsort_rank_pairs(exit_rank, score_rank)
        exit_rank, score_rank = exit_rank[order], score_rank[order]
        self._rows = {name: read_column(name)[order] for name in {*names} - {"exit", "score"}}
        self._order = PairOrder.from_sorted_rows(
            self._rows.get("group", build_single_group(len(order))), exit_rank, score_rank
        )

    def compute_residuals(self) -> PairResiduals:
        """One array by row holds the concordant weights and then the residuals.

        If the event is the later row, the pairs that `PairOrder` calls concordant are discordant.
        """
        group, sums = self._order.group, np.zeros(len(self._order.group))
        concordant_total, total, squares = np.zeros((3, self._group_count))
        for pairs in self._iterate_pair_sets():
            weights = PairWeights(*map(self._apply_weights, pairs.factors))
            for indices, own, _ in pairs.apply_own_factors(
                pairs.order.sum_concordant_pairs(weights)
            ):
                sums[indices] += -own if pairs.is_event_later else own
            own_total, own_squares = self._sum_partners(pairs, weights)
            total, squares = total + own_total, squares + own_squares
            concordant_total += pairs.is_event_later * own_total
        for indices in split_blocks(self._order.by_exit):
            # Each pair is in the sums of both of its rows.
            np.add.at(concordant_total, group[indices], self._apply_weights(sums.take)(indices) / 2)

        value = np.where(total > 0, concordant_total / total, np.nan)
        for pairs in self._iterate_pair_sets():
            weights = PairWeights(*map(self._apply_weights, pairs.factors))
            for indices, own, _ in pairs.apply_own_factors(pairs.order.sum_all_pairs(weights)):
                sums[indices] += own * (pairs.is_event_later - value.take(group[indices]))
        return PairResiduals(value, total**2 / squares, total, sums, self._input_indices)

    def _sum_partners(self, pairs: _PairSet, weights: PairWeights) -> Array:
        """By group, the sum and the sum of squares of the weight of each partner's pairs."""
        parts = (
            pairs.order.sum_later_rows(weights.get_later)
            if pairs.is_event_later
            else pairs.order.sum_earlier_rows(weights.get_earlier)
        )
        moments = np.zeros((2, self._group_count))
        for indices, own, _ in pairs.apply_own_factors(parts):
            weight, count = (
                self._rows[name][indices] if name in self._rows else 1
                for name in ("weight", "count")
            )
            group, weighted = self._order.group[indices], own * weight
            np.add.at(moments[0], group, weighted)
            np.add.at(moments[1], group, weighted * weighted / count)
        return moments

    def _iterate_pair_sets(self) -> Iterator[_PairSet]:
        outcome, inverse_probability, stratum = self._steps
        is_event, is_competing = outcome == EVENT, outcome == COMPETING
        get_event_factors = self._build_lookup(is_event * inverse_probability)
        if stratum.any():
            for index in range(stratum.max() + 1):
                yield self._pair_with_stratum(stratum == index, get_event_factors)
        else:
            factors = PairWeights(
                lambda indices: get_event_factors(indices) ** 2,
                lambda indices: np.ones(len(indices)),
            )
            yield _PairSet(self._order, factors)
        if is_competing[self._rows["step"]].any():
            order = self._select_steps(is_competing | is_event)
            get_competing_factors = self._build_lookup(is_competing * inverse_probability)
            factors = PairWeights(get_competing_factors, get_event_factors)
            yield _PairSet(order, factors, is_event_later=True)

    def _pair_with_stratum(self, is_member: Array, get_event_factors: RowLookup) -> _PairSet:
        """Each event, with the later members of a stratum, weighted by their G at the event's time.

        Censored weight is redistributed to later rows. So 1 / G(t-) is the weighted mean of the
        inverse probabilities of the members that exit after an event at t.
        """
        order = self._select_steps(is_member | (self._steps.outcome == EVENT))
        get_membership = self._build_lookup(is_member.astype(float))
        get_member_factors = self._build_lookup(is_member * self._steps.inverse_probability)
        numerators, denominators = (
            order.sum_later_rows(self._apply_weights(get_factors))
            for get_factors in (get_member_factors, get_membership)
        )
        factors = np.zeros(len(order.group))
        for (indices, numerator, _), (_, denominator, _) in zip(
            numerators, denominators, strict=True
        ):
            means = np.where(denominator > 0, numerator / denominator, 0)
            factors[indices] = get_event_factors(indices) * means
        return _PairSet(order, PairWeights(factors.take, get_membership))

    def _select_steps(self, is_selected: Array) -> PairOrder:
        return self._order.select_rows(is_selected[self._rows["step"]])

    def _build_lookup(self, by_step: Array) -> RowLookup:
        return lambda indices: by_step.take(self._rows["step"].take(indices))

    def _apply_weights(self, get_factors: RowLookup) -> RowLookup:
        if (weights := self._rows.get("weight")) is None:
            return get_factors
        return lambda indices: get_factors(indices) * weights.take(indices)
