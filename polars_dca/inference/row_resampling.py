"""Resample the patients of one group, by drawing the cells of each threshold's table.

Drawing patients with replacement puts a multinomial number of them in each cell, so the cost does
not depend on the number of patients.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from polars_dca.inference.contingency import Cell, ContingencyTable, build_cell_coefficients
from polars_dca.inference.totals import Coefficients, Statistic, Sums, combine_components
from polars_dca.types import Array


@dataclass(frozen=True)
class RowSample:
    """strata: The names of the cells whose number of patients is fixed together."""

    cells: Mapping[str, Cell]
    coefficients: Coefficients
    strata: list[list[str]]

    @classmethod
    def from_table(cls, table: ContingencyTable, group: int, *, is_stratified: bool) -> RowSample:
        cells = {name: Cell(*(a[group] for a in cell)) for name, cell in table.cells.items()}
        coefficients = build_cell_coefficients(cells)
        totals = ["events", "non_events"] if is_stratified else ["total"]
        return cls(cells, coefficients, [list(coefficients[name]) for name in totals])

    def compute_sums(self) -> Sums:
        return self._combine_cells({})

    def draw_sums(self, generator: np.random.Generator, resamples: int) -> Sums:
        weights = {}
        for stratum in self.strata:
            counts = np.stack([self.cells[name].count for name in stratum], axis=-1)
            size = int(counts[0].sum())
            # Resamples vary fastest, so the generator sets each distribution up only once.
            probabilities = counts[:, None] / max(size, 1)
            draws = generator.multinomial(size, probabilities, (len(counts), resamples)).T
            for name, drawn_counts in zip(stratum, draws, strict=True):
                weights[name] = _draw_total_weight(drawn_counts, self.cells[name], generator)
        return self._combine_cells(weights)

    def compute_jackknife_moments(self, statistics: Mapping[str, Statistic]) -> dict[str, Array]:
        """A cell's patients differ only by their weights, which have a gamma variate's moments."""
        moments = dict.fromkeys(statistics, np.zeros(()))
        for stratum in self.strata:
            counts = np.stack([self.cells[name].count for name in stratum])
            size = counts.sum(axis=0)
            spread = np.stack([_compute_relative_variance(self.cells[name]) for name in stratum])
            weight_moments = {2: 1 + spread, 3: (1 + spread) * (1 + 2 * spread)}
            leave_one_out = [
                self._combine_cells({name: _remove_patient(self.cells[name])}) for name in stratum
            ]
            for name, statistic in statistics.items():
                values = np.stack([statistic(sums) for sums in leave_one_out])
                values = np.nan_to_num(values, posinf=0, neginf=0)
                influence = ((counts * values).sum(axis=0) / size - values) * (size - 1) / size
                sums = [
                    (counts * moment * influence**power).sum(axis=0)
                    for power, moment in weight_moments.items()
                ]
                moments[name] = moments[name] + np.stack(sums)
        return moments

    def _combine_cells(self, replaced_weights: Mapping[str, Array]) -> Sums:
        weights = {name: cell.weight for name, cell in self.cells.items()}
        return combine_components(self.coefficients, {**weights, **replaced_weights})


def _remove_patient(cell: Cell) -> Array:
    return np.asarray(cell.weight - cell.weight / np.maximum(cell.count, 1))


def _compute_relative_variance(cell: Cell) -> Array:
    return np.asarray(np.nan_to_num(cell.squared_weight * cell.count / cell.weight**2 - 1))


def _draw_total_weight(counts: Array, cell: Cell, generator: np.random.Generator) -> Array:
    """Exact where the cell's weights are equal; else a gamma variate of the right two moments."""
    mean = np.nan_to_num(cell.weight / cell.count)
    relative_variance = _compute_relative_variance(cell)
    varies = relative_variance > 1e-9
    if not varies.any():
        return np.asarray(counts * mean)
    scale = np.where(varies, relative_variance, 1.0)
    return np.asarray(np.where(varies, generator.gamma(counts / scale, scale), counts) * mean)
