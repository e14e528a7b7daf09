"""The censoring model: Kaplan-Meier, within strata of a score where censoring depends on it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_dca.aggregations.censoring import CensoringResiduals, InverseProbability, StepLookup
from polars_dca.aggregations.exits import ExitSteps, ExitTable
from polars_dca.aggregations.indices import GroupEdgeIndex
from polars_dca.aggregations.moments import Moments, MomentSums
from polars_dca.aggregations.quantiles import QuantileBinEdges
from polars_dca.aggregations.values import Score
from polars_dca.arrays import Table, take_by_group
from polars_dca.engine.aggregation import (
    Choice,
    Context,
    Dependencies,
    Derivation,
    RowIndex,
    RowValue,
)
from polars_dca.inference.distribution import compute_normal_critical_value
from polars_dca.inference.quantiles import Probabilities
from polars_dca.search import search_edges
from polars_dca.types import Array
from polars_dca.validation.inputs import Model
from polars_dca.validation.options import CensoringMode
from polars_dca.validation.outcomes import NON_EVENT

# Dependence is tested across this many equal quantile bins. Risk varies most within the top one,
# so that is halved repeatedly. Each stratum is a union of the resulting bins.
_BIN_COUNT, _RESOLUTION = 32, 1024
_BIN_STARTS = np.append(
    np.arange(0, _RESOLUTION, _BIN_COUNT), _RESOLUTION - 2 ** np.arange(5)[::-1]
)
_BINS = _BIN_STARTS * _BIN_COUNT // _RESOLUTION
_MIN_TAIL_PATIENTS = 50
# Dependence at the first level selects strata. At the second, it widens some confidence limits.
_TEST_LEVEL, _SUSPICION_LEVEL = 0.999, 0.95


class _Strata(NamedTuple):
    """By group: the stratifying model's index, the edges, padded with NaN, and the test's |z|."""

    model_index: Array
    edges: Array
    z: Array


@dataclass(frozen=True)
class _ChosenStrata(Derivation[_Strata]):
    """Each group is stratified by the score on which its censoring depends most clearly."""

    models: tuple[Model, ...]
    mode: CensoringMode

    def get_dependencies(self) -> Dependencies:
        return [_request_residuals(model) for model in self.models]

    def derive_result(self, context: Context) -> _Strata:
        sums = [context[_request_residuals(model)] for model in self.models]
        # Rounding makes the choice between equivalent scores independent of the order of the rows.
        z = np.abs([_test_dependence(each) for each in sums]).round(6)
        best, groups = z.argmax(axis=0), np.arange(context.summary.group_count)
        followed = np.array(
            [
                each.sum_cells(each.cells["count"] * (each.cells["outcome"] == NON_EVENT))
                for each in sums
            ]
        )
        edges = np.array([context[_request_bin_edges(model)] for model in self.models])

        is_edge = _mark_stratum_edges(followed[best, groups], context.summary.patient_counts)
        min_z = compute_normal_critical_value(_TEST_LEVEL) if self.mode == "auto" else 0
        is_edge &= (z[best, groups] > min_z)[:, None]
        chosen = np.sort(np.where(is_edge, edges[best, groups], np.nan), axis=1)
        chosen = np.ascontiguousarray(chosen[:, : is_edge.sum(axis=1).max()])
        return _Strata(best, chosen, z[best, groups])


def _request_bin_edges(model: Model) -> QuantileBinEdges:
    probabilities = Probabilities(tuple(_BIN_STARTS[1:].tolist()), _RESOLUTION)
    return QuantileBinEdges(Score(model), probabilities)


def _request_residuals(model: Model) -> Moments:
    return Moments(
        StepLookup(CensoringResiduals(ExitSteps())),
        GroupEdgeIndex(model, _request_bin_edges(model)),
    )


def _test_dependence(residuals: MomentSums) -> Array:
    """The z of a log-rank trend test across the bins, with a robust variance. 0 if undefined."""
    weights = residuals.sum_column("weight")
    centered = _BINS - (weights @ _BINS / weights.sum(axis=1))[:, None]
    centered[((weights > 0) * np.abs(centered)).max(axis=1) < 1e-9] = 0
    score = (centered * residuals.sum_column("value")).sum(axis=1)
    variance = (centered**2 * residuals.sum_column("squared_weight_square")).sum(axis=1)
    return np.asarray(np.where(variance > 0, score / np.sqrt(variance), 0))


def _mark_stratum_edges(followed: Array, patient_counts: Array) -> Array:
    """By group, the inner bin edges that separate strata.

    There are up to the cube root of n equal strata. The top bin and its halves are split off where
    they have `_MIN_TAIL_PATIENTS`. In a stratum where no patient is `followed` to the horizon, no
    one could take the weight of the censored. It joins the next that has one, or else the last.
    """
    stratum = _BINS * np.cbrt(patient_counts).round().clip(1, _BIN_COUNT)[:, None] // _BIN_COUNT
    patients_above = np.outer(patient_counts, 1 - _BIN_STARTS / _RESOLUTION)
    stratum += ((_BINS == _BIN_COUNT - 1) & (patients_above >= _MIN_TAIL_PATIENTS)).cumsum(axis=1)
    index = (stratum + np.arange(len(stratum))[:, None] * (stratum.max() + 1)).astype(np.intp)
    is_sufficient = np.bincount(index.ravel(), followed.ravel())[index] > 0
    has_later = np.logical_or.accumulate(is_sufficient[:, ::-1], axis=1)[:, ::-1]
    return np.asarray((np.diff(stratum) > 0) & is_sufficient[:, :-1] & has_later[:, 1:])


@dataclass(frozen=True)
class _Stratum(RowIndex):
    strata: _ChosenStrata

    def get_dependencies(self) -> Dependencies:
        return [self.strata]

    def get_size(self, context: Context) -> int:
        return int(context[self.strata].edges.shape[1]) + 1

    def compute_values(self, batch: Table, context: Context) -> Array:
        (model_index, edges, _), models = context[self.strata], self.strata.models
        first, *others = np.unique(model_index)
        scores = batch[models[first].field]
        for index in others:
            is_own = take_by_group(model_index == index, batch["group"])
            scores = np.where(is_own, batch[models[index].field], scores)
        return search_edges(scores, edges, batch["group"])


@dataclass(frozen=True)
class CensoringModel(Choice[ExitTable]):
    """One model per group, which serves all of the call's `models`."""

    models: tuple[Model, ...]
    mode: CensoringMode

    def get_dependencies(self) -> Dependencies:
        return [] if self.mode == "independent" else [_ChosenStrata(self.models, self.mode)]

    def choose_aggregation(self, context: Context) -> ExitSteps:
        if self.mode == "independent":
            return ExitSteps()
        strata = _ChosenStrata(self.models, self.mode)
        context.release_result(CensoringResiduals(ExitSteps()))
        if not context[strata].edges.size:
            return ExitSteps()
        context.release_result(ExitSteps())
        return ExitSteps(_Stratum(strata))


@dataclass(frozen=True)
class StratumCounts(Derivation[Array]):
    censoring: CensoringModel

    def get_dependencies(self) -> Dependencies:
        return [] if self.censoring.mode == "independent" else [self.censoring]

    def derive_result(self, context: Context) -> Array:
        if self.censoring.mode == "independent":
            return np.ones(context.summary.group_count, dtype=np.int64)
        return context[self.censoring].stratum_counts


@dataclass(frozen=True)
class SuspectedDependence(Derivation[Array]):
    """By group: whether it has one stratum, although its censoring may depend on a score."""

    censoring: CensoringModel

    def get_dependencies(self) -> Dependencies:
        return [StratumCounts(self.censoring), *self.censoring.get_dependencies()]

    def derive_result(self, context: Context) -> Array:
        if self.censoring.mode == "independent":
            return np.zeros(context.summary.group_count, dtype=bool)
        z = context[_ChosenStrata(self.censoring.models, self.censoring.mode)].z
        is_unstratified = context[StratumCounts(self.censoring)] == 1
        return np.asarray(is_unstratified & (z > compute_normal_critical_value(_SUSPICION_LEVEL)))


@dataclass(frozen=True)
class LostValue(RowValue):
    """Its sum is what censoring weights lose of the sum of `value`, which every row has.

    It is 0 unless dependence is suspected.
    """

    censoring: CensoringModel
    value: RowValue

    def get_dependencies(self) -> Dependencies:
        return [self.censoring, SuspectedDependence(self.censoring)]

    def compute_values(self, batch: Table, context: Context) -> Array:
        is_suspected = context[SuspectedDependence(self.censoring)]
        if not is_suspected.any():
            return np.zeros(len(batch["group"]))
        lost = 1 - InverseProbability(self.censoring).compute_values(batch, context)
        lost *= take_by_group(is_suspected, batch["group"])
        return np.asarray(lost * self.value.compute_values(batch, context))
