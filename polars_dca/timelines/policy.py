"""The result of `alerts.simulate_policy`."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from polars_dca.arrays import Table
from polars_dca.engine.aggregation import BlockReduction, Context
from polars_dca.engine.parallel import map_parallel
from polars_dca.engine.summary import GroupSummary
from polars_dca.inference.alert_rates import estimate_alert_rates, sum_encounters
from polars_dca.search import count_edges_reached
from polars_dca.specification import build_specification
from polars_dca.tables.execution import compute_like, execute_plan
from polars_dca.tables.results import (
    ResultPlan,
    Rows,
    build_estimate_schema,
    build_float_schema,
    build_interval_schema,
    flatten_columns,
)
from polars_dca.timelines.firing import Alerts, Bounds, Simulation, simulate_alerts
from polars_dca.timelines.predictions import PredictionReader
from polars_dca.timelines.timeline import (
    EXPOSURE,
    FIRST_POSITIVE,
    HAS_EVENT,
    INDEX,
    LAST_ELIGIBLE,
    ONSET,
    TIME,
)
from polars_dca.types import Array, Schema
from polars_dca.validation.arguments import Grid
from polars_dca.validation.errors import InputError, Parameter, format_count
from polars_dca.validation.inputs import Model
from polars_dca.validation.limits import MAX_ENCOUNTER_CUTOFFS
from polars_dca.validation.thresholds import compute_inclusive_bounds

_COUNTS = ("n_alerts", "n_false_alerts", "n_detected", "n_unscored_events", "n_ineligible")
_LEAD_QUANTILES = {"lead_q1": 0.25, "lead_median": 0.5, "lead_q3": 0.75}
_LEAD_DTYPE = pl.Duration("us")
_SCHEMA: Schema = {
    **build_float_schema("cutoff"),
    **dict.fromkeys(_COUNTS, pl.Int64()),
    **build_interval_schema(
        "sensitivity", "alerted_rate", "alert_ppv", "alerts_per_100_days", "alerts_per_detection"
    ),
    **dict.fromkeys(_LEAD_QUANTILES, _LEAD_DTYPE),
    **build_estimate_schema("net_benefit"),
}


@dataclass(frozen=True)
class _EncounterRows(BlockReduction[Table]):
    """The group, outcome and any cluster of each encounter, in order."""

    def reduce_block(self, batch: Table, context: Context) -> Table:
        return {name: batch[name] for name in batch.keys() & {"group", "outcome", "cluster"}}

    def build_result(self, table: Table, context: Context) -> Table:
        return table


@dataclass(frozen=True)
class Policy:
    """options: The shared options that apply to the encounters."""

    method: str
    reader: PredictionReader
    cutoffs: Grid
    snooze: timedelta | None
    threshold: float | None
    options: Mapping[str, Any]

    def evaluate_frame[Frame: (pl.DataFrame, pl.LazyFrame)](self, frame: Frame) -> Frame:
        timeline = self.reader.timeline

        def compute_result() -> pl.DataFrame:
            encounters = timeline.read_encounters(requires_cluster=True)
            self._validate_size(encounters.height)
            simulation, missing_counts = self._simulate_alerts(frame, encounters)
            self._reject_duplicate_times(encounters, simulation.duplicate_count)
            plan = self._build_plan(encounters, simulation, missing_counts)
            return execute_plan(encounters, plan)

        schema = self._build_plan(timeline.select_encounters()).schema
        return compute_like(frame, compute_result, schema)

    def _validate_size(self, encounter_count: int) -> None:
        product = encounter_count * len(self.cutoffs) * len(self.reader.scores)
        if product > MAX_ENCOUNTER_CUTOFFS:
            raise InputError(
                t"Encounters times scores times {Parameter('cutoffs')} is {product:,}, which "
                t"exceeds the maximum of {MAX_ENCOUNTER_CUTOFFS:,}.",
                value=product,
            )

    def _simulate_alerts(
        self, frame: pl.DataFrame | pl.LazyFrame, encounters: pl.DataFrame
    ) -> tuple[Simulation, Array]:
        """The simulation, and the number of predictions dropped from each encounter."""
        scores = self.reader.scores

        def encode_batch(_: int, batch: pl.DataFrame) -> Table:
            """Each score becomes the number of cutoffs that it reaches."""
            rows = {"encounter": batch[INDEX].to_numpy(), "time": batch[TIME].to_numpy()}
            return rows | {
                name: _compute_cutoff_index(batch[name], self.cutoffs) for name in scores
            }

        bounds = Bounds.from_limits(
            encounters[LAST_ELIGIBLE].to_numpy(), encounters[FIRST_POSITIVE].to_numpy()
        )
        missing_counts = np.zeros(encounters.height, dtype=np.int64)
        source = self.reader.read_batches(frame, encounters, missing_counts=missing_counts)
        batches = []
        for rows in map_parallel(encode_batch, source):
            bounds.add_predictions(rows["encounter"], rows["time"])
            batches.append(rows)
        snooze = None if self.snooze is None else self.reader.timeline.count_ticks(self.snooze)
        simulation = simulate_alerts(batches, bounds, list(scores), len(self.cutoffs), snooze)
        return simulation, missing_counts

    def _reject_duplicate_times(self, encounters: pl.DataFrame, duplicate_counts: Array) -> None:
        if row_count := int(duplicate_counts.sum()):
            timeline = self.reader.timeline
            example = timeline.describe_key(encounters.filter(duplicate_counts > 0))
            raise InputError(
                f"Column {timeline.timestamp.name!r} has {format_count(row_count, 'row')} "
                f"with the time of another prediction (for example in encounter {example!r}).",
                column=timeline.timestamp.name,
                value=example,
                row_count=row_count,
                hint="Keep one prediction per encounter and time.",
            )

    def _build_plan(
        self,
        encounters: pl.DataFrame | pl.LazyFrame,
        simulation: Simulation | None = None,
        missing_counts: Array | None = None,
    ) -> ResultPlan[Table]:
        """A plan whose rows are the encounters. Without `simulation`, only its schema is usable.

        The engine groups the encounters and needs a column per score, so it is given their index.
        """
        fields = {column.name: field for field, column in self.reader.scores.items()}
        spec = build_specification(
            self.method,
            encounters,
            pl.col(HAS_EVENT),
            [pl.col(INDEX).alias(name) for name in fields],
            self.options,
            score_scale="any",
        )

        def compute_rows(model: Model, rows: Table, summary: GroupSummary) -> Rows:
            assert isinstance(encounters, pl.DataFrame)
            assert simulation is not None
            assert missing_counts is not None
            alerts = simulation.alerts[fields[model.name]]
            exposure = encounters[EXPOSURE].to_numpy() if EXPOSURE in encounters else np.nan
            totals = sum_encounters(
                rows | {"days": np.asarray(exposure)},
                alerts.true_count,
                alerts.false_count,
                summary.group_count,
            )
            counts = {
                "n_unscored_events": rows["outcome"] * (simulation.positive_count == 0),
                "n_ineligible": simulation.ineligible_count,
                "n_missing": missing_counts,
            }
            columns = {name: summary.sum_by_group(rows | counts, name)[:, None] for name in counts}
            columns |= estimate_alert_rates(totals, self.threshold, spec.level)
            columns["cutoff"] = np.array(self.cutoffs)
            lead_times = self._summarize_lead_times(
                encounters[ONSET], alerts, rows["group"], summary.group_count
            )
            return flatten_columns(summary, columns) | lead_times

        return ResultPlan(spec, _SCHEMA, lambda _: _EncounterRows(), compute_rows)

    def _summarize_lead_times(
        self, onset: pl.Series, alerts: Alerts, group: Array, group_count: int
    ) -> dict[str, pl.Series]:
        """The quantiles of the time from the first true alert to the onset, by group and cutoff."""
        cutoff, encounter = np.nonzero(alerts.true_count)
        ticks = onset.gather(encounter) - pl.Series(alerts.first_true_time[cutoff, encounter])
        leads = pl.DataFrame(
            {
                "row": group[encounter] * np.intp(len(self.cutoffs)) + cutoff,
                "lead": ticks / self.reader.timeline.count_ticks(timedelta(microseconds=1)),
            }
        )
        quantiles = leads.group_by("row").agg(
            pl.col("lead").quantile(probability, "linear").round().cast(pl.Int64).alias(name)
            for name, probability in _LEAD_QUANTILES.items()
        )
        all_rows = pl.DataFrame({"row": np.arange(group_count * len(self.cutoffs))})
        table = all_rows.join(quantiles, on="row", how="left", maintain_order="left")
        return table.drop("row").cast(_LEAD_DTYPE).to_dict()


def _compute_cutoff_index(scores: pl.Series, cutoffs: Grid) -> Array:
    """Scores in points are compared as narrow integers, which is several times faster."""
    edges = compute_inclusive_bounds(cutoffs, scores.dtype)
    if scores.dtype in (pl.Int8, pl.UInt8, pl.Int16, pl.UInt16, pl.Int32, pl.UInt32):
        values = scores.to_numpy()
        limits = np.iinfo(values.dtype)
        edges = np.ceil(edges[edges <= limits.max]).clip(limits.min).astype(values.dtype)
    else:
        values = scores.cast(pl.Float64).to_numpy()
    return count_edges_reached(values, edges)
