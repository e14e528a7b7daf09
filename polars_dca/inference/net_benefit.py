"""The difference in net benefit between two strategies, with its confidence interval."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_dca.arrays import mask_infinite
from polars_dca.inference.contingency import ContingencyTable, build_cell_coefficients
from polars_dca.inference.estimate import Estimate
from polars_dca.inference.formulas import compute_net_benefit, compute_odds
from polars_dca.inference.intervals import MIN_EVENTS, compute_wilson_interval
from polars_dca.inference.totals import CLASSES, Sums, Totals
from polars_dca.types import Array, Operand

TREAT_ALL, TREAT_NONE = "treat_all", "treat_none"


def compute_gain(
    sums: Sums, thresholds: Array, prevalence: float | None, versus_treat_all: bool
) -> Operand:
    """The net benefit before any harm, or its excess over that of treating all."""
    tp, fp = sums["tp"], sums["fp"]
    if versus_treat_all:
        tp, fp = tp - sums["events"], fp - sums["non_events"]
    if prevalence is None:
        total = sums["events"] + sums["non_events"] if versus_treat_all else sums["total"]
    else:
        tp, fp = tp / sums["events"] * prevalence, fp / sums["non_events"] * (1 - prevalence)
        total = 1
    return compute_net_benefit(tp, fp, total, thresholds)


@dataclass(frozen=True)
class NetBenefitContrast:
    """A model's net benefit minus that of treating no one, treating all, or a second model.

    table: The model's, or the pair's.
    harm: The model's harm minus the alternative's.
    prevalence: The population's, if the sample is case-control.
    """

    table: ContingencyTable
    thresholds: Array
    harm: float
    prevalence: float | None
    versus_treat_all: bool = False

    def compute_value(self, sums: Sums) -> Operand:
        return (
            compute_gain(sums, self.thresholds, self.prevalence, self.versus_treat_all) - self.harm
        )

    @cached_property
    def standard_error(self) -> Array:
        return self.table.totals.compute_standard_error(self.compute_value)

    @property
    def is_identically_zero(self) -> Array:
        """Whether the two strategies treat every patient alike, at the same harm."""
        return np.asarray((self.table.count_patients(*self._discordant) == 0) & (self.harm == 0))

    def compute_estimate(self, level: float) -> Estimate:
        totals = self.table.totals
        value = totals.compute_statistic(self.compute_value)
        # In a small sample, rows have the scaled t too. Clusters always have it.
        overall = totals.select_first_bin()
        critical_value = np.where(
            self._is_small_sample,
            overall.build_error_distribution("total").compute_critical_value(level),
            overall.compute_critical_value(level),
        )
        below, above = self._compute_half_widths(critical_value)
        lower_margin, upper_margin = self.table.compute_bias_margins(self.compute_value)
        lower, upper = value - below - lower_margin, value + above + upper_margin
        return Estimate(value, self.standard_error, lower, upper, totals.status)

    def _get_terms(self) -> list[tuple[int, str, str]]:
        """The cells that the strategies treat differently: a sign, the events, the non-events."""
        terms = [(-1, "fn", "tn")] if self.versus_treat_all else [(1, "tp", "fp")]
        return [*terms, (-1, "tp_lost", "fp_lost")] if "tp_lost" in self.table.cells else terms

    @property
    def _discordant(self) -> list[str]:
        return [name for _, *names in self._get_terms() for name in names]

    @property
    def _has_few_discordant(self) -> Array:
        """Whether the discordant cells weigh less than `MIN_EVENTS` patients of mean weight."""
        table = self.table
        share = sum(table.cells[name].weight for name in self._discordant) / table.observed["total"]
        return np.asarray(share * table.count_patients(*table.cells) < MIN_EVENTS - 1e-6)

    @cached_property
    def _is_small_sample(self) -> Array:
        """Whether either class has under `MIN_EVENTS` observed patients."""
        cell_names = build_cell_coefficients(self.table.cells)
        cells = self.table.cells
        counts = [sum(cells[each].count[:, :1] for each in cell_names[name]) for name in CLASSES]
        return np.asarray(np.minimum(*counts) < MIN_EVENTS)

    @cached_property
    def _unit_weights(self) -> dict[str, tuple[Array, Array]]:
        """By class, the weight of one independent observation: in a cell, and in an empty cell.

        With clusters, it is that of the rows times the contrast's design effect. An empty cell adds
        nothing to that, so it gets at least the design effect of the event rate. If the contrast
        has no variance, each cluster is one observation.
        """
        observed = self.table.observed
        unit_weights = _compute_unit_weights(observed)
        if not observed.is_clustered:
            return {name: (weight, weight) for name, weight in unit_weights.items()}
        rows = ContingencyTable.from_cells(self.table.cells).observed
        effect, event_effect = (
            mask_infinite(observed.compute_variance(statistic) / rows.compute_variance(statistic))
            for statistic in (self.compute_value, lambda sums: sums["events"] / sums["total"])
        )
        return {
            name: (
                np.where(effect > 0, weight * effect, unit_weights[name]),
                np.where(effect > 0, weight * np.fmax(effect, event_effect), unit_weights[name]),
            )
            for name, weight in _compute_unit_weights(rows).items()
        }

    def _compute_half_widths(self, critical_value: Array) -> tuple[Array, Array]:
        """The distances from the estimate to the lower and upper limits.

        The contrast is a sum of proportions, each with the coefficient 1 or the threshold's odds.
        With few patients in a proportion, a Wald interval is too short on one side. So the
        proportions' Wilson distances are added in quadrature (MOVER), and the sum is scaled to the
        sandwich standard error. Any sample can lack discordant patients by chance, so empty terms
        count too.

        With few discordant patients the standard error is unreliable, so the scale is at least 1.
        That holds in a small sample too, where both distances also grow by the correction for
        censoring.
        """
        table, observed, standard_error = self.table, self.table.observed, self.standard_error
        # At threshold 0, every model flags every patient of the population too.
        can_differ = self.thresholds > 0
        is_small = self._is_small_sample & can_differ
        min_scale = is_small | self._has_few_discordant

        below = above = nominal_variance = np.zeros(())
        for is_non_event, class_name in enumerate(CLASSES):
            unit_weight, empty_unit_weight = self._unit_weights[class_name]
            coefficient: Operand = compute_odds(self.thresholds) if is_non_event else 1.0
            denominator = observed["total"][:, :1]
            if self.prevalence is not None:
                denominator = observed[class_name][:, :1]
                coefficient *= 1 - self.prevalence if is_non_event else self.prevalence
            for sign, *names in self._get_terms():
                factor = coefficient**2 * (can_differ | (table.count_patients(*names) > 0))
                cell = table.cells[names[is_non_event]]
                proportion = np.minimum(cell.weight / denominator, 1.0)
                size = denominator / np.where(cell.count > 0, unit_weight, empty_unit_weight)
                limits = compute_wilson_interval(proportion, size, critical_value)
                worse, better = limits if (sign > 0) != bool(is_non_event) else limits[::-1]
                below = below + factor * (worse - proportion) ** 2
                above = above + factor * (better - proportion) ** 2
                nominal_variance = nominal_variance + factor * proportion * (1 - proportion) / size
        is_scalable = (standard_error > 0) & (nominal_variance > 0)
        scale = np.where(is_scalable, standard_error / np.sqrt(nominal_variance), 1.0)
        scale = np.where(np.isnan(standard_error), np.nan, np.maximum(scale, min_scale))
        corrected, uncorrected = (
            totals.compute_statistic(self.compute_value) for totals in (table.totals, observed)
        )
        correction = np.where(is_small, np.abs(corrected - uncorrected), 0.0)
        return scale * np.sqrt(below) + correction, scale * np.sqrt(above) + correction


def _compute_unit_weights(totals: Totals) -> dict[str, Array]:
    """Each class's weight per effective unit, or the whole sample's if the class is empty."""
    totals = totals.select_first_bin()
    weights = {
        name: totals[name] / totals.compute_effective_sample_size(name)
        for name in ("total", *CLASSES)
    }
    return {name: np.where(totals[name] > 0, weights[name], weights["total"]) for name in CLASSES}
