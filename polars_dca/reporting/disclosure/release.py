"""Choose the score intervals, groups, periods and paired thresholds of a report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from polars_dca.reporting.disclosure.audit import PROTECTED_PRIORITY, Auditor
from polars_dca.reporting.disclosure.breakdowns import Breakdown, FlaggedPeriods, Groups, Intervals
from polars_dca.reporting.disclosure.cells import SizeRule
from polars_dca.reporting.grids import rank_roundness
from polars_dca.types import Array
from polars_dca.validation.arguments import Grid
from polars_dca.validation.errors import InputError, Parameter
from polars_dca.validation.inputs import Model

# Above `rank_roundness`. A group adds its fraction of the patients, so small ones go first.
_PERIOD_PRIORITY, _GROUP_PRIORITY = PROTECTED_PRIORITY - 1, PROTECTED_PRIORITY + 1
_REFERENCE_PRIORITY, _THRESHOLD_PRIORITY, _LOWEST_EDGE_PRIORITY = 20, 100, 1000


class ScoreAxis(NamedTuple):
    """edges: Those of the patient cells. The lowest flags every patient.
    candidates: The edges to publish if they are safe.
    requested: The user's thresholds, or the cut-off.
    """

    model: Model
    edges: Grid
    candidates: Grid
    requested: Grid
    has_cutoff: bool


class GroupAxis(NamedTuple):
    """codes: The group of each crossed group. reference: The group to keep if any can be."""

    codes: Array
    reference: int | None = None


@dataclass(frozen=True)
class Release:
    """All that a report may publish. Groups and periods are masks by their codes.

    edges: By model, the lower edges of its merged intervals.
    sizes: By model, the patients in each of those intervals.
    groups_at_thresholds: By grouping and model, the groups that its requested edges may divide.
    period_starts: Whether each period starts a merged one.
    paired_thresholds: By reference model and model.
    unpaired_models: Those with two values that differ from the first model's two in a small set.
    has_few_outcomes: Whether the events or the non-events are a small set.
    """

    edges: Mapping[Model, Grid]
    sizes: Mapping[Model, Array]
    groups: Mapping[str, Array]
    groups_at_thresholds: Mapping[tuple[str, Model], Array]
    period_starts: Array | None
    paired_thresholds: Mapping[tuple[Model, Model], Grid]
    unpaired_models: Sequence[Model]
    unit_count: int
    has_few_outcomes: bool


class ReleasePlanner:
    """grid: The thresholds of the curves. thresholds: Those that the user gave."""

    def __init__(self, rule: SizeRule, axes: Sequence[ScoreAxis], grid: Grid, thresholds: Grid):
        self._rule, self._auditor, self._axes = rule, Auditor(rule), axes
        self._grid, self._thresholds = grid, thresholds
        self._scores = {
            axis: _build_intervals(
                rule.cells[f"interval_{position}"], axis.edges, axis.candidates, axis.requested
            )
            for position, axis in enumerate(axes)
        }
        # For each score with two values, the edge below the higher. It ranks as a threshold.
        self._binary_edges = {}
        for axis, intervals in self._scores.items():
            if len(occupied := np.flatnonzero(np.bincount(intervals.codes))) == 2:
                edge = self._binary_edges[axis] = occupied[1] - 1
                if not axis.has_cutoff:
                    intervals.priorities[edge], intervals.is_kept[edge] = _THRESHOLD_PRIORITY, True

    def plan_release(
        self, groupings: Mapping[str, GroupAxis], period_codes: Array | None, *, is_paired: bool
    ) -> Release:
        rule = self._rule
        everyone = np.ones_like(rule.is_event)
        if rule.is_small(everyone):
            raise self._build_size_error("The cohort is too small to report")
        groups = {name: self._build_groups(axis) for name, axis in groupings.items()}
        periods = [] if period_codes is None else [self._build_periods(period_codes)]
        breakdowns: list[Breakdown] = [*self._scores.values(), *groups.values(), *periods]
        breakdowns += self._divide_by_binary_risks([*groups.values()], periods)
        self._auditor.coarsen_breakdowns(breakdowns, combinations(breakdowns, 2))
        self._reject_merged_flags()
        class_sizes = map(rule.count_units, (rule.is_event, ~rule.is_event))
        return Release(
            edges={axis.model: self._get_edges(axis) for axis in self._axes},
            sizes={
                axis.model: np.bincount(
                    each.get_parts()[each.codes], rule.cells["count"], each.is_kept.sum() + 1
                )[1:]
                for axis, each in self._scores.items()
            },
            groups={name: each.is_kept for name, each in groups.items()},
            groups_at_thresholds=self._divide_groups(groups),
            period_starts=np.r_[True, periods[0].is_kept] if periods else None,
            paired_thresholds=self._pair_models() if is_paired else {},
            unpaired_models=[*self._find_unpaired_models()],
            unit_count=rule.count_units(everyone),
            has_few_outcomes=any(0 < size < rule.min_cell for size in class_sizes),
        )

    def _get_edges(self, axis: ScoreAxis) -> Grid:
        return _select_values(axis.edges, self._scores[axis].is_kept)

    def _build_groups(self, axis: GroupAxis) -> Groups:
        codes = axis.codes[self._rule.cells["group"]]
        sizes = np.bincount(codes, self._rule.cells["count"], axis.codes.max() + 1)
        priorities = _GROUP_PRIORITY + sizes / sizes.sum()
        if axis.reference is not None:
            priorities[axis.reference] = _REFERENCE_PRIORITY
        return Groups(codes, priorities, sizes > 0)

    def _build_periods(self, period_codes: Array) -> Intervals:
        codes = period_codes[self._rule.cells["group"]]
        is_occupied = np.bincount(codes, minlength=period_codes.max() + 1) > 0
        is_start = is_occupied & (is_occupied.cumsum() > 1)
        return Intervals(codes, np.full(len(is_start) - 1, _PERIOD_PRIORITY), is_start[1:])

    def _reject_merged_flags(self) -> None:
        """The AUC of a score with two values gives its whole 2x2 table."""
        for axis, intervals in self._scores.items():
            if axis.has_cutoff:
                is_merged = axis.requested[0] not in self._get_edges(axis)
            else:
                edge = self._binary_edges.get(axis)
                is_merged = edge is not None and not intervals.is_kept[edge]
            if is_merged:
                raise self._build_size_error(
                    f"Score {axis.model.name!r} sets apart too few patients to report"
                )

    def _get_binary_flags(self, axis: ScoreAxis) -> Array:
        return np.asarray(self._scores[axis].codes > self._binary_edges[axis])

    def _find_unpaired_models(self) -> Iterator[Model]:
        """The paired AUC's interval gives the joint table of two scores with two values each."""
        first, *others = self._axes
        for axis in others:
            if {first, axis} <= self._binary_edges.keys():
                joint = 2 * self._get_binary_flags(first) + self._get_binary_flags(axis)
                if any(self._rule.is_small(joint == code) for code in range(4)):
                    yield axis.model

    def _divide_by_binary_risks(
        self, groupings: Sequence[Groups], periods: Sequence[Intervals]
    ) -> Iterator[Breakdown]:
        """The mean of a risk with two values gives how many of a group have each value.

        Each breakdown shares `is_kept` with the one that it divides.
        """
        for axis in self._binary_edges:
            if not axis.has_cutoff:
                flags = self._get_binary_flags(axis)
                for each in groupings:
                    yield Groups(2 * each.codes + flags, each.priorities, each.is_kept, 2)
                for edges in periods:
                    yield FlaggedPeriods(2 * edges.codes + flags, edges.priorities, edges.is_kept)

    def _divide_groups(self, groups: Mapping[str, Groups]) -> dict[tuple[str, Model], Array]:
        divided = {}
        for axis, intervals in self._scores.items():
            is_cut = intervals.is_kept & np.isin(axis.edges, axis.requested)
            levels, level_count = np.r_[0, is_cut.cumsum()][intervals.codes], int(is_cut.sum()) + 1
            for name, each in groups.items() if is_cut.any() else ():
                codes = each.codes * level_count + levels
                divided[name, axis.model] = Groups(
                    codes, each.priorities, each.is_kept.copy(), level_count
                )
        self._auditor.coarsen_breakdowns([*divided.values()], combinations(divided.values(), 2))
        return {key: each.is_kept for key, each in divided.items()}

    def _pair_models(self) -> dict[tuple[Model, Model], Grid]:
        """A paired interval gives the patients whom both models flag, and whom either does.

        The first model is compared at every threshold, and the others at the user's.
        """
        sides: dict[tuple[ScoreAxis, ScoreAxis], list[Intervals]] = {}
        for pair in combinations(self._axes, 2):
            candidates = self._grid if pair[0] is self._axes[0] else self._thresholds
            first, second = map(self._count_flagging_thresholds, pair)
            both = _build_intervals(
                np.minimum(first, second), self._grid, candidates, self._thresholds
            )
            for axis, codes in zip(pair, (first, second), strict=True):
                both.is_kept &= axis.has_cutoff | np.isin(self._grid, self._get_edges(axis))
                self._withhold_discordant(both, codes)
            if both.is_kept.any():
                either = Intervals(np.maximum(first, second), both.priorities, both.is_kept)
                sides[pair] = [both, either]
        overlapping = [
            breakdowns
            for first, second in combinations(sides, 2)
            if {*first} & {*second}
            for breakdowns in zip(sides[first], sides[second], strict=True)
        ]
        self._auditor.coarsen_breakdowns([b for each in sides.values() for b in each], overlapping)
        return {
            (first.model, second.model): _select_values(self._grid, both.is_kept)
            for (first, second), (both, _) in sides.items()
            if both.is_kept.any()
        }

    def _count_flagging_thresholds(self, axis: ScoreAxis) -> Array:
        """By patient cell, the number of thresholds of the grid at which the model flags it."""
        cutoffs = axis.requested * len(self._grid) if axis.has_cutoff else self._grid
        counts = np.searchsorted(cutoffs, axis.edges, side="right")
        return np.r_[0, counts].astype(np.int16)[self._scores[axis].codes]

    def _withhold_discordant(self, both: Intervals, codes: Array) -> None:
        """Withhold each threshold at which `codes` alone flags a small set."""
        rule, size = self._rule, len(self._grid) + 1
        unflagged = (rule.sum_sizes(both.codes, size) - rule.sum_sizes(codes, size)).cumsum(axis=-1)
        for index in np.flatnonzero(both.is_kept & rule.mark_suspects(unflagged[..., :-1])):
            both.is_kept[index] = not rule.is_small((codes > index) & (both.codes <= index))

    def _build_size_error(self, cause: str) -> InputError:
        rule = self._rule
        units = "clusters" if "cluster" in rule.cells else "patients"
        message = t"{cause}: {Parameter('min_cell')} requires {rule.min_cell} {units} in each set"
        parameters = t"{Parameter('min_cell')}"
        if rule.min_events:
            message += t", and {Parameter('min_events')} {rule.min_events} of each outcome or none"
            parameters += t" and {Parameter('min_events')}"
        hint = t"If the report stays with the data's holders, set " + parameters + t" to 0."
        return InputError(message + t".", value=rule.min_cell, hint=hint)


def _build_intervals(codes: Array, edges: Grid, candidates: Grid, requested: Grid) -> Intervals:
    priorities = np.where(np.isin(edges, requested), _THRESHOLD_PRIORITY, rank_roundness(edges))
    priorities[0] = _LOWEST_EDGE_PRIORITY
    return Intervals(codes, priorities, np.isin(edges, candidates))


def _select_values(values: Grid, is_selected: Array) -> Grid:
    return tuple(np.array(values)[is_selected].tolist())
