"""The sampling design: the one place that knows what weights, clusters and censoring require.

Metrics ask the design for aggregations, and get the variant that suits it. All variants of an
aggregation have the same type of result, so no estimator depends on the design.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from polars_dca.aggregations.censoring import (
    ClassPseudoValues,
    InverseProbability,
    StepLookup,
    split_censoring,
)
from polars_dca.aggregations.clusters import ClusteredTable, ClusterSamples
from polars_dca.aggregations.histograms import Predictor
from polars_dca.aggregations.moments import Moments, MomentSums
from polars_dca.aggregations.placements import Placement, RunPlacementTotals
from polars_dca.aggregations.regressions import AnyFit
from polars_dca.aggregations.row_placements import RowPlacementTotals
from polars_dca.aggregations.runs import ScoreRuns
from polars_dca.aggregations.sandwiches import ClusteredHazardsFit, ClusterRobustFit, PseudoValueFit
from polars_dca.aggregations.strata import CensoringModel, LostValue, StratumCounts
from polars_dca.aggregations.thresholds import CensoredTable, ObservedTable, ThresholdCounts
from polars_dca.aggregations.units import ClusterCounts, PatientCounts
from polars_dca.aggregations.values import IsEvent, Score
from polars_dca.engine.aggregation import Aggregation, RowIndex, RowValue
from polars_dca.inference.contingency import ContingencyTable
from polars_dca.inference.totals import Totals
from polars_dca.regression.models import LOGISTIC, PROPORTIONAL_HAZARDS, PSEUDO_VALUES, Regression
from polars_dca.types import Array
from polars_dca.validation.inputs import Model
from polars_dca.validation.options import reject_combination

STRATUM_COUNT_COLUMN = "n_censoring_strata"


@dataclass(frozen=True)
class SamplingDesign:
    """`count` needs no flag: it is equivalent to repeating rows."""

    is_weighted: bool = False
    is_clustered: bool = False
    censoring: CensoringModel | None = None
    assumes_proportional_hazards: bool = False

    @classmethod
    def from_options(cls, options: Mapping[str, Any], models: tuple[Model, ...]) -> SamplingDesign:
        censoring = CensoringModel(models, options.get("censoring", "auto"))
        return cls(
            is_weighted="weight" in options,
            is_clustered="cluster" in options,
            censoring=censoring if "time" in options else None,
            assumes_proportional_hazards=options.get("estimator") == "hazards",
        )

    @property
    def is_censored(self) -> bool:
        return self.censoring is not None

    @property
    def unit_keys(self) -> tuple[str, ...]:
        return ("cluster",) if self.is_clustered else ()

    def without_intervals(self) -> SamplingDesign:
        """Clusters change only standard errors, so a point estimate can ignore them."""
        return replace(self, is_clustered=False)

    @property
    def count_dtype(self) -> pl.DataType:
        """Of `tp` and its like: integers, unless they are sums of weights or estimates."""
        return pl.Float64() if self.is_weighted or self.is_censored else pl.Int64()

    def validate_prevalence(self, method: str, prevalence: object) -> None:
        reject_combination(method, "prevalence", prevalence, ["time"] if self.is_censored else [])

    def validate_bootstrap(self, method: str, interval: object) -> None:
        reject_combination(method, "interval", interval, ["time"] if self.is_censored else [])

    def request_unit_counts(self) -> Aggregation[Array]:
        return ClusterCounts() if self.is_clustered else PatientCounts()

    def request_group_counts(self) -> dict[str, Aggregation[Array]]:
        """The columns that this design adds to every result."""
        return {STRATUM_COUNT_COLUMN: StratumCounts(self.censoring)} if self.censoring else {}

    def request_moments(self, request: Moments) -> Moments:
        return replace(request, unit_keys=self.unit_keys, censoring=self.censoring)

    def request_loss_moments(self, loss: RowValue, expected_loss: RowValue) -> Moments:
        """Under censoring, the sum `lost_value` estimates the bias of the summed `loss`."""
        sums = [("lost_value", LostValue(self.censoring, expected_loss))] if self.censoring else []
        return self.request_moments(Moments(loss, sums=tuple(sums)))

    def request_event(self, bins: RowIndex | None = None) -> RowValue:
        """The event indicator. Under censoring, its pseudo-value for the risk in each of `bins`."""
        if self.censoring is None:
            return IsEvent()
        return StepLookup(ClassPseudoValues(split_censoring(self.censoring, bins)))

    def weigh_for_censoring(self, value: RowValue) -> RowValue:
        """The value whose plain sum estimates that of `value` over fully observed rows."""
        return InverseProbability(self.censoring, value) if self.censoring else value

    def compute_null_variance(self, sums: MomentSums, residuals: Array, modeled: Array) -> Array:
        """The variance of a sum of residuals: `modeled` by cell, or estimated from clusters."""
        if self.is_clustered:
            return sums.build_totals_of(residuals).compute_variance(lambda totals: totals["value"])
        return sums.sum_cells(modeled)

    def request_counts(
        self, *indices: RowIndex, minimum_of: RowValue | None = None
    ) -> ThresholdCounts:
        unit_keys = self.unit_keys if self.censoring else ()
        return ThresholdCounts(indices, unit_keys, minimum_of, self.censoring)

    def request_table(self, observed: ObservedTable) -> Aggregation[ContingencyTable]:
        if self.censoring:
            return CensoredTable(observed, self.censoring)
        if self.is_clustered:
            return ClusteredTable(observed, 1e-9 if self.is_weighted else 1e-13)
        return observed

    def request_bootstrap_table(self, observed: ObservedTable) -> Aggregation[ContingencyTable]:
        """Rows are resampled from the table's cells, and clusters from their own totals."""
        table = self.request_table(observed)
        return ClusterSamples(observed, table) if self.is_clustered else table

    def request_runs(self, model: Model) -> ScoreRuns:
        return ScoreRuns(Score(model), censoring=self.censoring)

    def request_placement_totals(
        self, model: Model, versus: Model | None = None
    ) -> Aggregation[Totals]:
        runs = self.request_runs(model)
        if not (versus or self.is_clustered or self.is_censored):
            return RunPlacementTotals(runs)
        placement = Placement(runs, versus and self.request_runs(versus))
        return RowPlacementTotals(self.request_moments(Moments(placement)))

    def build_predictor(
        self, model: Model, clip: float | None, *, is_marker: bool = False
    ) -> Predictor:
        """For a risk, follow-up ends at the horizon. A marker uses all, as in model fitting."""
        is_robust = self.is_weighted and not self.is_clustered
        if self.censoring is None:
            return Predictor(model, replace(LOGISTIC, is_robust=is_robust), clip, is_marker)
        if not (is_marker or self.assumes_proportional_hazards):
            family = replace(PSEUDO_VALUES, is_robust=not self.is_clustered)
            return Predictor(model, family, clip, response=self.request_event())
        family = replace(PROPORTIONAL_HAZARDS, is_robust=is_robust)
        return Predictor(model, family, clip, is_marker, uses_exits=True)

    def request_regression(self, fit: AnyFit) -> Aggregation[Regression]:
        if not self.is_clustered:
            return PseudoValueFit(fit) if fit.predictor.response else fit
        if self.assumes_proportional_hazards:
            return ClusteredHazardsFit(fit, Moments(unit_keys=self.unit_keys))
        return ClusterRobustFit(fit)
