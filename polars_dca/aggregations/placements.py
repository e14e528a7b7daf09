"""DeLong's placement values: the fraction of the other class that is discordant with a row."""

from dataclasses import dataclass

import numpy as np

from polars_dca.aggregations.runs import RunReduction, RunSums, ScoreRuns
from polars_dca.aggregations.score_lookup import ScoreLookup, encode_descending_key
from polars_dca.arrays import (
    Table,
    mark_segment_starts,
    select_rows,
)
from polars_dca.engine.aggregation import (
    Context,
    Dependencies,
    RowValue,
)
from polars_dca.inference.formulas import compute_outranking_weight
from polars_dca.inference.moments import MOMENT_COEFFICIENTS
from polars_dca.inference.totals import Totals
from polars_dca.key_index import KeyIndex
from polars_dca.types import Array

# Weights are summed in two orders, which must not make equal rankings differ.
_MIN_DIFFERENCE = 1e-11


def compute_placements(runs: Table) -> tuple[Array, Array]:
    """The placement values of each run's events and non-events."""
    non_events_above = compute_outranking_weight(runs["fp"], runs["non_events"])
    events_above = compute_outranking_weight(runs["tp"], runs["events"])
    return non_events_above / runs["total_non_events"], 1 - events_above / runs["total_events"]


@dataclass(frozen=True)
class RunPlacementTotals(RunSums[Totals]):
    """Totals of the placement values of independent rows, equal within a run and class."""

    def compute_terms(self, runs: Table) -> Table:
        terms = {}
        for name, placement in zip(("events", "non_events"), compute_placements(runs), strict=True):
            terms[f"{name} value"] = linear = runs[name] * placement
            if (squared_weight := runs.get(f"squared_{name}")) is not None:
                terms[f"{name} squared"] = squared_weight
                terms[f"{name} squared value"] = linear = squared_weight * placement
            terms[f"{name} squared square"] = linear * placement
        return terms

    def combine_sums(self, sums: Table, context: Context) -> Totals:
        totals, products = context.summary.get_class_totals(), {}
        for name, value in (("events", "event_value"), ("non_events", "non_event_value")):
            totals[value] = sums[f"{name} value"]
            products[name, name] = sums.get(f"{name} squared", totals[name])
            products[name, value] = sums.get(f"{name} squared value", totals[value])
            products[value, value] = sums[f"{name} squared square"]
        return Totals(totals, MOMENT_COEFFICIENTS, products)


@dataclass(frozen=True)
class _PlacementTable(RunReduction[ScoreLookup]):
    """Adjacent runs without events have one placement value, so they share an entry.

    If the next run has only events, its entry holds that value too.
    """

    allows_merging = True
    ignores_censored = True

    def reduce_block(self, batch: Table, context: Context) -> Table:
        has_events = batch["events"] > 0
        is_mixed = has_events & (batch["non_events"] > 0)
        is_last = has_events | np.roll(is_mixed | mark_segment_starts(batch["group"]), -1)
        runs = batch if is_last.all() else select_rows(batch, is_last)
        # A tie counts half, so doubling the events excludes them from those above a non-event.
        tied = {"events": runs["events"] * (1 + (runs["non_events"] <= 0))}
        values = np.column_stack(compute_placements(runs | tied)[::-1])
        values[~np.isfinite(values)] = 0
        return {
            "group": runs["group"],
            "key": encode_descending_key(runs["score"]),
            "values": values,
        }

    def build_result(self, table: Table, context: Context) -> ScoreLookup:
        index = KeyIndex(table["key"], table["group"], context.summary.group_count)
        return ScoreLookup(index, table["values"].ravel())


def subtract_placements(first: Array, second: Array) -> Array:
    difference = first - second
    return np.asarray(difference * (np.abs(difference) > _MIN_DIFFERENCE))


@dataclass(frozen=True)
class Placement(RowValue):
    """A row's placement value in `runs`, minus any in `versus`. 0 if the other class is empty."""

    runs: ScoreRuns
    versus: ScoreRuns | None = None

    def get_dependencies(self) -> Dependencies:
        return [_PlacementTable(runs) for runs in (self.runs, self.versus) if runs]

    def compute_values(self, batch: Table, context: Context) -> Array:
        def find_placements(runs: ScoreRuns) -> Array:
            scores = runs.score.compute_values(batch, context)
            return context[_PlacementTable(runs)].find_values(batch, scores)

        first = find_placements(self.runs)
        return subtract_placements(first, find_placements(self.versus)) if self.versus else first
