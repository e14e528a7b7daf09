"""Proportions of the 2x2 table at a threshold."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from polars_dca.aggregations.indices import ThresholdIndex
from polars_dca.aggregations.influence import TableGradient, TableInfluence
from polars_dca.aggregations.thresholds import ObservedTable
from polars_dca.engine.aggregation import Aggregation
from polars_dca.inference.contingency import ContingencyTable
from polars_dca.inference.estimate import Estimate
from polars_dca.inference.formulas import compute_precision
from polars_dca.inference.intervals import (
    compute_proportion_size,
    compute_pure_subset_size,
    estimate_proportion,
)
from polars_dca.inference.status import compute_status
from polars_dca.inference.totals import Statistic, Sums
from polars_dca.metrics.definition import LOGIT_SCALE, UNIT_INTERVAL, Metric, MetricArguments
from polars_dca.types import Array, Operand


def request_table(arguments: MetricArguments) -> Aggregation[ContingencyTable]:
    design = arguments.design
    counts = design.request_counts(ThresholdIndex(arguments.model, arguments.thresholds))
    return design.request_table(ObservedTable(counts, (0,)))


def request_table_influence(arguments: MetricArguments, statistic: Statistic) -> TableInfluence:
    design = arguments.design.without_intervals()
    is_flagged = ThresholdIndex(arguments.model, arguments.thresholds)
    gradient = TableGradient(request_table(replace(arguments, design=design)), statistic)
    return TableInfluence(
        gradient, is_flagged, design.request_event(), design.request_event(is_flagged)
    )


def compute_table_resolution(table: ContingencyTable, statistic: Statistic) -> Array:
    """The change in a statistic when an event and a non-event become flagged, in quadrature."""
    rows = ContingencyTable.from_cells(table.cells).observed
    coefficients = {name: {name: 1.0} for name in table.totals.sums}
    gradient = table.totals.compute_gradient(statistic, coefficients)[1]
    changes = (
        gradient.get(flagged, 0) * table.totals[name] / rows.compute_effective_sample_size(name)
        for flagged, name in (("tp", "events"), ("fp", "non_events"))
    )
    return np.asarray(np.hypot(*map(np.nan_to_num, changes)))


def compute_flagged(sums: Sums) -> Operand:
    return sums["tp"] + sums["fp"]


def compute_fn(sums: Sums) -> Operand:
    return sums["events"] - sums["tp"]


def compute_tn(sums: Sums) -> Operand:
    return sums["non_events"] - sums["fp"]


def compute_table_status(table: ContingencyTable) -> Array:
    totals = table.totals
    smallest = np.minimum(
        totals.compute_statistic(compute_fn), totals.compute_statistic(compute_tn)
    )
    return compute_status(totals.status, out_of_range=smallest < -1e-9 * totals["total"])


@dataclass(frozen=True)
class Proportion:
    """A ratio of cells of the table.

    empty_status: The status where the cells in `denominator_cells` have no patient.
    denominator_cells: For a predictive value, its cell of events comes first.
    class_totals: For a predictive value, the events and the non-events in its denominator.
    """

    statistic: Statistic
    denominator: Statistic | str
    empty_status: str = "no_rows"
    denominator_cells: tuple[str, ...] = ("tp", "fp", "fn", "tn")
    class_totals: Callable[[Sums], tuple[Operand, Operand]] | None = None

    def __call__(self, table: ContingencyTable, arguments: MetricArguments) -> Estimate:
        estimate = estimate_proportion(
            table.totals,
            self.statistic,
            self.denominator,
            arguments.level,
            self._compute_max_size(table),
            table.continuity_correction,
            table.compute_bias_margins(self.statistic),
        )
        is_empty = {self.empty_status: table.count_patients(*self.denominator_cells) == 0}
        return replace(estimate, status=compute_status(compute_table_status(table), **is_empty))

    def _compute_max_size(self, table: ContingencyTable) -> Operand:
        """An upper bound on the sample size, for variances that are small only by chance."""
        totals = table.totals
        max_size: Operand = np.inf
        if self.class_totals:
            event_count = table.count_patients(self.denominator_cells[0])
            class_totals = self.class_totals(totals.sums)
            max_size = compute_pure_subset_size(totals, *class_totals, event_count)
        if totals is table.observed:
            return max_size
        # Censoring cannot add information to that of the observed outcomes.
        rows = ContingencyTable.from_cells(table.cells).observed
        value = rows.compute_statistic(self.statistic)
        variance = rows.compute_variance(self.statistic)
        return np.fmin(max_size, compute_proportion_size(rows, value, variance, self.denominator))


PROPORTIONS = {
    "sensitivity": Proportion(
        lambda sums: sums["tp"] / sums["events"], "events", "no_events", ("tp", "fn")
    ),
    "specificity": Proportion(
        lambda sums: 1 - sums["fp"] / sums["non_events"],
        "non_events",
        "no_non_events",
        ("fp", "tn"),
    ),
    "ppv": Proportion(
        lambda sums: compute_precision(sums["tp"], sums["fp"]),
        compute_flagged,
        "none_flagged",
        ("tp", "fp"),
        lambda sums: (sums["tp"], sums["fp"]),
    ),
    "npv": Proportion(
        lambda sums: compute_precision(compute_tn(sums), compute_fn(sums)),
        lambda sums: sums["total"] - compute_flagged(sums),
        "all_flagged",
        ("fn", "tn"),
        lambda sums: (compute_fn(sums), compute_tn(sums)),
    ),
    "flagged_rate": Proportion(lambda sums: compute_flagged(sums) / sums["total"], "total"),
    "accuracy": Proportion(lambda sums: (sums["tp"] + compute_tn(sums)) / sums["total"], "total"),
}


def _define_metric(
    name: str, label: str, *, depends_on_prevalence: bool = True, is_default: bool = True
) -> Metric[ContingencyTable]:
    statistic = PROPORTIONS[name].statistic
    return Metric(
        name=name,
        label=label,
        direction="higher",
        get_aggregation=request_table,
        compute_estimate=PROPORTIONS[name],
        get_influence=lambda arguments: request_table_influence(arguments, statistic),
        compute_resolution=lambda table, _: compute_table_resolution(table, statistic),
        bounds=UNIT_INTERVAL,
        pooling_scale=LOGIT_SCALE,
        score_scale="any",
        uses_thresholds=True,
        unsupported_options=("prevalence",) if depends_on_prevalence else (),
        is_default=is_default,
    )


SENSITIVITY = _define_metric("sensitivity", "Sensitivity", depends_on_prevalence=False)
SPECIFICITY = _define_metric("specificity", "Specificity", depends_on_prevalence=False)
PPV = _define_metric("ppv", "Positive predictive value")
NPV = _define_metric("npv", "Negative predictive value")
FLAGGED_RATE = replace(_define_metric("flagged_rate", "Flagged rate"), direction=None)
ACCURACY = _define_metric("accuracy", "Accuracy", is_default=False)
