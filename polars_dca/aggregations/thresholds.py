"""Counts by threshold interval, and the contingency tables of each sampling design."""

from dataclasses import dataclass, replace

import numpy as np

from polars_dca.aggregations.censoring import Censoring, ClassPseudoValues, build_step_index
from polars_dca.aggregations.strata import CensoringModel, SuspectedDependence
from polars_dca.arrays import Table
from polars_dca.engine.aggregation import (
    CellReduction,
    Context,
    Dependencies,
    Derivation,
    RowIndex,
    RowValue,
    collect_dependencies,
)
from polars_dca.engine.cells import CellInputs, Index
from polars_dca.inference.contingency import ContingencyTable, IntervalCounts
from polars_dca.inference.intervals import compute_continuity_correction
from polars_dca.inference.product_limit import compute_product_limit_totals, estimate_event_bias


@dataclass(frozen=True)
class ThresholdCounts(CellReduction[IntervalCounts]):
    """Patients by the threshold index of one or two scores.

    minimum_of: A value whose `value_min` each cell keeps.
    """

    indices: tuple[RowIndex, ...]
    unit_keys: tuple[str, ...] = ()
    minimum_of: RowValue | None = None
    censoring: Censoring | None = None

    @property
    def splits_groups(self) -> bool:
        return self.censoring is None

    def get_dependencies(self) -> Dependencies:
        return [
            *collect_dependencies(*self.indices, self.minimum_of),
            *filter(None, [self.censoring]),
        ]

    def compute_inputs(self, batch: Table, context: Context) -> CellInputs:
        steps = build_step_index(self.censoring, batch, context) if self.censoring else {}
        indices = steps | {
            f"index_{position}": Index(
                index.compute_values(batch, context), index.get_size(context)
            )
            for position, index in enumerate(self.indices)
        }
        minima = (
            {"value": self.minimum_of.compute_values(batch, context)} if self.minimum_of else {}
        )
        keys = {name: batch[name] for name in self.unit_keys}
        return CellInputs(batch, indices, keys, minima=minima)

    def build_result(self, table: Table, context: Context) -> IntervalCounts:
        threshold_count = self.indices[0].get_size(context) - 1
        context.validate_result_size(threshold_count)
        indices = [table[f"index_{position}"] for position in range(len(self.indices))]
        if self.censoring:
            exits, steps = context[self.censoring], table["step"]
            table |= {"group": exits.get_groups(steps), "outcome": exits.steps["outcome"][steps]}
        return IntervalCounts(table, indices, context.summary.group_count, threshold_count)


@dataclass(frozen=True)
class ObservedTable(Derivation[ContingencyTable]):
    """The table of independent, uncensored rows, for the indices at `positions` of the counts.

    is_agreement: The second index is that of a continuous truth, and not of a second model.
    """

    counts: ThresholdCounts
    positions: tuple[int, ...]
    is_agreement: bool = False

    def get_dependencies(self) -> Dependencies:
        return [self.counts]

    def derive_result(self, context: Context) -> ContingencyTable:
        counts = context[self.counts]
        return (
            counts.build_agreement_table()
            if self.is_agreement
            else counts.build_table(self.positions)
        )


@dataclass(frozen=True)
class CensoredTable(Derivation[ContingencyTable]):
    """The table with Kaplan-Meier or Aalen-Johansen totals."""

    observed: ObservedTable
    censoring: CensoringModel

    def get_dependencies(self) -> Dependencies:
        censoring = self.censoring
        return [self.observed, ClassPseudoValues(censoring), SuspectedDependence(censoring)]

    def derive_result(self, context: Context) -> ContingencyTable:
        counts, positions = context[self.observed.counts], self.observed.positions
        pseudo_values = context[ClassPseudoValues(self.censoring)]
        is_stratified = context[self.censoring].stratum_counts > 1
        table = replace(
            context[self.observed],
            totals=compute_product_limit_totals(counts, positions, is_stratified, pseudo_values),
            continuity_correction=compute_continuity_correction(context.summary.counts),
        )
        is_suspected = context[SuspectedDependence(self.censoring)]
        if len(positions) > 1 or not is_suspected.any():
            return table
        bias = estimate_event_bias(counts, positions[0], table, pseudo_values)
        return replace(table, event_bias=np.where(is_suspected[:, None], bias, 0))
