"""Values that are computed from a row alone, and their extremes."""

from dataclasses import dataclass

import numpy as np

from polars_dca.arrays import Table
from polars_dca.engine.aggregation import (
    BlockReduction,
    CellReduction,
    Context,
    Dependencies,
    RowValue,
)
from polars_dca.engine.cells import CellInputs
from polars_dca.inference.formulas import compute_squared_error
from polars_dca.types import Array
from polars_dca.validation.inputs import Model
from polars_dca.validation.outcomes import EVENT


@dataclass(frozen=True)
class Score(RowValue):
    model: Model

    def compute_values(self, batch: Table, context: Context) -> Array:
        return batch[self.model.field]


@dataclass(frozen=True)
class IsEvent(RowValue):
    def compute_values(self, batch: Table, context: Context) -> Array:
        return np.asarray(batch["outcome"] == EVENT)


@dataclass(frozen=True)
class SquaredError(RowValue):
    model: Model

    def compute_values(self, batch: Table, context: Context) -> Array:
        return np.asarray(compute_squared_error(batch["outcome"] == EVENT, batch[self.model.field]))


@dataclass(frozen=True)
class LogLoss(RowValue):
    model: Model

    def compute_values(self, batch: Table, context: Context) -> Array:
        loss: Array = (batch["outcome"] != EVENT) - batch[self.model.field]
        for function in (np.abs, np.log, np.negative):
            function(loss, out=loss)
        return loss


@dataclass(frozen=True)
class ExpectedLoss(RowValue):
    """The mean of a row's squared error, if its risk is calibrated."""

    model: Model

    def compute_values(self, batch: Table, context: Context) -> Array:
        risk = batch[self.model.field]
        return np.asarray(risk * (1 - risk))


@dataclass(frozen=True)
class ExpectedLogLoss(RowValue):
    """The mean of a row's log loss, if its risk is calibrated."""

    model: Model

    def compute_values(self, batch: Table, context: Context) -> Array:
        risk = batch[self.model.field]
        return np.asarray(-np.nan_to_num(risk * np.log(risk) + (1 - risk) * np.log1p(-risk)))


@dataclass(frozen=True)
class LossVariance(ExpectedLoss):
    """The variance of a row's squared error, if its risk is calibrated."""

    def compute_values(self, batch: Table, context: Context) -> Array:
        expected_loss = super().compute_values(batch, context)
        return np.asarray(expected_loss * (1 - 4 * expected_loss))


@dataclass(frozen=True)
class ValueBounds(BlockReduction[tuple[float, float]]):
    """The minimum and maximum of a value over all groups."""

    value: RowValue

    @property
    def ignores_view(self) -> bool:
        return isinstance(self.value, Score)

    def get_dependencies(self) -> Dependencies:
        return self.value.get_dependencies()

    def reduce_block(self, batch: Table, context: Context) -> Table:
        values = self.value.compute_values(batch, context)
        return {"bounds": np.array([values.min(), values.max()] if len(values) else [])}

    def build_result(self, table: Table, context: Context) -> tuple[float, float]:
        bounds = table["bounds"]
        return (float(bounds.min()), float(bounds.max())) if len(bounds) else (0.0, 0.0)


@dataclass(frozen=True)
class GroupExtremes(CellReduction[tuple[Array, Array]]):
    """The minimum and maximum of a value in each group."""

    value: RowValue
    splits_outcomes = False

    def get_dependencies(self) -> Dependencies:
        return self.value.get_dependencies()

    def compute_inputs(self, batch: Table, context: Context) -> CellInputs:
        values = {"value": self.value.compute_values(batch, context)}
        return CellInputs(batch, minima=values, maxima=values)

    def build_result(self, table: Table, context: Context) -> tuple[Array, Array]:
        return context.summary.find_extremes(table, "value")
