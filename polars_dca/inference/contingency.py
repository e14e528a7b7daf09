"""The 2x2 table at every threshold, from counts of the intervals between thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from polars_dca.arrays import Table
from polars_dca.inference.intervals import compute_bias_margins
from polars_dca.inference.totals import Coefficients, Statistic, Totals, combine_components
from polars_dca.types import Array, Operand
from polars_dca.validation.outcomes import EVENT


class Cell(NamedTuple):
    """A cell of the table, by group and threshold."""

    count: Array  # type: ignore[assignment]
    weight: Array
    squared_weight: Array

    def subtract_cells(self, *others: Cell) -> Cell:
        count = self.count - sum(other.count for other in others)
        if self.weight is self.count:
            return Cell(count, count, count)
        # Counts are exact, so they distinguish an empty cell from a rounding error in the weights.
        weight, squared_weight = (
            np.where(count > 0, self[index] - sum(other[index] for other in others), 0.0)
            for index in (1, 2)
        )
        return Cell(count, weight, squared_weight)


@dataclass(frozen=True)
class ContingencyTable:
    """The totals `tp`, `fp`, `events`, `non_events` and `total`, by group and threshold.

    For a pair of models, `tp` and `fp` are the first model's minus the second's.

    cells: The observed patients in the disjoint cells `tp`, `fp`, `fn` and `tn`. For a pair, `tp`
        and `fp` are flagged by the first model alone, `tp_lost` and `fp_lost` by the second alone,
        and the rest are treated alike.
    observed: The totals of those cells. Only censoring makes them differ from `totals`.
    continuity_correction: For the table's proportions, as in `compute_continuity_correction`.
    event_bias: The amount by which `events` is too high, if censoring differs among the flagged.
    """

    cells: Mapping[str, Cell]
    observed: Totals
    totals: Totals
    continuity_correction: Operand = field(default=0.0, kw_only=True)
    event_bias: Operand = field(default=0.0, kw_only=True)

    @classmethod
    def from_cells(cls, cells: Mapping[str, Cell]) -> ContingencyTable:
        """With rows as the units, each is in one cell, so cells have no cross products."""
        coefficients = build_cell_coefficients(cells)
        sums = combine_components(coefficients, {name: cell.weight for name, cell in cells.items()})
        products = {(name, name): cell.squared_weight for name, cell in cells.items()}
        totals = Totals(sums, coefficients, products)
        return cls(cells, totals, totals)

    def count_patients(self, *names: str) -> Array:
        return np.asarray(sum(self.cells[name].count for name in names))

    def compute_bias_margins(self, statistic: Statistic) -> tuple[Operand, Operand]:
        """How far each limit moves out, to cover the statistic without `event_bias` as well."""
        if not np.any(self.event_bias):
            return 0.0, 0.0
        sums = self.totals.sums
        corrected = {
            "events": sums["events"] - self.event_bias,
            "non_events": sums["non_events"] + self.event_bias,
        }
        shift = statistic({**sums, **corrected}) - statistic(sums)
        return compute_bias_margins(shift, self.totals.compute_variance(statistic))


def build_cell_coefficients(cells: Mapping[str, Cell]) -> Coefficients:
    events = {name: 1.0 for name in cells if name in ("tp", "tp_lost", "fn")}
    non_events = {name: 1.0 for name in cells if name not in events}
    is_paired = "tp_lost" in cells
    return {
        "tp": {"tp": 1.0, "tp_lost": -1.0} if is_paired else {"tp": 1.0},
        "fp": {"fp": 1.0, "fp_lost": -1.0} if is_paired else {"fp": 1.0},
        "events": events,
        "non_events": non_events,
        "total": events | non_events,
    }


@dataclass(frozen=True)
class IntervalCounts:
    """Cells whose `indices` give, for each score, the number of thresholds that flag them."""

    cells: Table
    indices: Sequence[Array]
    group_count: int
    threshold_count: int

    def build_table(self, positions: Sequence[int]) -> ContingencyTable:
        """The table of one score, or the difference between the tables of two."""
        is_event = self.cells["outcome"] == EVENT
        first, *others = (self.indices[position] for position in positions)
        (tp, fp), (events, non_events) = self._accumulate_cells(first, is_event)
        by_class = [{"tp": tp}, {"fp": fp}]
        for second in others:
            both, lost = (
                self._accumulate_cells(index, is_event)[0]
                for index in (np.minimum(first, second), second)
            )
            by_class = [
                {name: flagged.subtract_cells(shared), f"{name}_lost": other.subtract_cells(shared)}
                for name, flagged, other, shared in zip(
                    ("tp", "fp"), (tp, fp), lost, both, strict=True
                )
            ]
        event_cells, non_event_cells = by_class
        unflagged = {
            "fn": events.subtract_cells(*event_cells.values()),
            "tn": non_events.subtract_cells(*non_event_cells.values()),
        }
        return ContingencyTable.from_cells(event_cells | non_event_cells | unflagged)

    def build_agreement_table(self) -> ContingencyTable:
        """The table where each threshold cuts the second value, the truth, as well as the score."""
        score, truth = self.indices
        everyone = np.ones(len(score), dtype=bool)
        (tp, _), (total, _) = self._accumulate_cells(np.minimum(score, truth), everyone)
        flagged, events = (
            self._accumulate_cells(index, everyone)[0][0] for index in (score, truth)
        )
        fp = flagged.subtract_cells(tp)
        cells = {
            "tp": tp,
            "fp": fp,
            "fn": events.subtract_cells(tp),
            "tn": total.subtract_cells(events, fp),
        }
        return ContingencyTable.from_cells(cells)

    def _accumulate_cells(self, index: Array, is_event: Array) -> tuple[list[Cell], list[Cell]]:
        """The flagged patients and all patients, each as [events, non-events]."""
        cells, last = self.cells, self.threshold_count
        shape = (2, self.group_count, last + 1)
        flat_index = (~is_event * self.group_count + cells["group"]) * (last + 1) + last - index
        is_weighted = cells["weight"] is not cells["count"]
        names = Cell._fields if is_weighted else ["count"]
        cumulative = [
            np.bincount(flat_index, cells[name], 2 * shape[1] * shape[2]).reshape(shape).cumsum(-1)
            for name in names
        ]

        def select_cells(span: slice) -> list[Cell]:
            by_class = ([array[side, :, span] for array in cumulative] for side in (0, 1))
            return [Cell(*each) if is_weighted else Cell(*each, *each, *each) for each in by_class]

        return select_cells(slice(last - 1, None, -1)), select_cells(slice(last, None))
