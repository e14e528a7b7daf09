"""Reduce rows to a small frame of counts, in the engine where they live."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_dca.condensing.cells import Cells
from polars_dca.engine.aggregation import OutcomeCounts
from polars_dca.engine.planner import Planner
from polars_dca.engine.views import Request, View
from polars_dca.specification import build_specification
from polars_dca.validation import condensed
from polars_dca.validation.columns import reject_result_names, resolve_columns
from polars_dca.validation.errors import InputError
from polars_dca.validation.inputs import InputSpec
from polars_dca.validation.outcomes import EVENT
lazy from polars_dca.condensing.sources import RowSource

# Cells per unit of the logit.
_INITIAL_BINS_PER_UNIT, _MAX_BINS_PER_UNIT = 2**10, 2**40
# Cells are refined until the AUC's expected error is a fifth of the documented 1e-5.
_MAX_EXPECTED_ERROR = 2e-6


def condense(
    frame: Any,
    outcome: str,
    scores: str | Sequence[str],
    *,
    by: str | Sequence[str] | None = None,
    event: object = None,
    missing: Literal["raise", "drop"] = "raise",
) -> pl.DataFrame:
    """Counts of patients in narrow cells of the risk, which the methods take in place of the rows.

    `frame` is a PySpark DataFrame, a DuckDB relation, or a Polars or pandas frame. Only the
    counts leave it. Results from separate partitions can be concatenated.

    No cell spans a whole percent, so net benefit on the default thresholds is exact. Each cell
    lies at its mean risk, and cells are narrow enough to keep the AUC and the calibration slope
    within 1e-5. Several scores are condensed one by one, so their pairing is lost, and `versus`
    then raises `InputError`.

    Columns: the groups, the outcome (as 0 and 1), the scores, `count`, and a marker that makes
    methods apply the counts: `condensed_cells`, or for several scores `condensed_unpaired`.

    >>> rows = pl.DataFrame({"y": [0, 0, 0, 1], "p": [0.1, 0.1, 0.1, 0.6]})
    >>> condense(rows, "y", "p").select("y", "p", "count").rows()
    [(0, 0.1, 3), (1, 0.6, 1)]
    """
    source = RowSource.from_native(frame)
    if condensed.is_condensed(source.columns):
        raise InputError("The frame is already condensed.", hint="Pass it to the methods as it is.")
    score_names, group_names = (
        [each] if isinstance(each, str) else list(each or ()) for each in (scores, by)
    )
    untyped = pl.Schema(dict.fromkeys(source.columns, pl.Null()))
    selected = [*group_names, outcome, *score_names]
    names = [column.name for column in resolve_columns(untyped, selected, "scores")]
    reject_result_names("condense", names, (condensed.COUNT_COLUMN, *condensed.MARKERS))
    group_keys = [f"g{index}" for index in range(len(group_names))]
    keys, models = [*group_keys, "y"], [f"p{index}" for index in range(len(score_names))]
    user_names = dict(zip([*keys, *models], names, strict=True))
    source = source.select_renamed(user_names)
    options = {"by": group_names, "event": event, "missing": missing, "count": "count"}

    def restore_names(cells: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame(
            [column.alias(user_names.get(column.name, column.name)) for column in cells]
        )

    def validate_cells(cells: pl.DataFrame, *checked: str) -> tuple[InputSpec, pl.Series]:
        """Apply the usual rules. Return the specification, and the outcome as 0 and 1."""
        rows = restore_names(cells.select(*keys, *checked, "count"))
        checked_names = [user_names[name] for name in checked]
        inputs = build_specification("condense", rows, outcome, checked_names, options).inputs
        Planner(rows, inputs).run_requests([Request(View(), OutcomeCounts())])
        return inputs, rows.select(y=(inputs.fields["outcome"].expr == EVENT).cast(pl.Int8))["y"]

    if validate_cells(source.collect_empty().with_columns(count=1), *models)[0].drop_missing:
        source = source.drop_missing("y", *models)
    if isinstance(frame, pl.LazyFrame):
        source = source.materialize_rows()

    def condense_score(score: str) -> pl.DataFrame:
        bins_per_unit = _INITIAL_BINS_PER_UNIT
        while True:
            halves = source.count_half_cells(keys, score, bins_per_unit)
            _, outcomes = validate_cells(halves, score)
            is_finest = bins_per_unit >= _MAX_BINS_PER_UNIT
            if not is_finest and 2 * halves.height > halves["count"].sum():
                # Most patients have a cell of their own, so the finest cells cost little more.
                bins_per_unit = _MAX_BINS_PER_UNIT
                continue
            halves = halves.with_columns(outcomes)
            if halves.is_empty():
                return halves.select(*keys, score, "count")
            cells = Cells(halves, group_keys)
            if is_finest or (excess := cells.estimate_auc_error() / _MAX_EXPECTED_ERROR) <= 1:
                return cells.build_frame(score)
            bins_per_unit *= 2 ** math.ceil(math.log2(min(excess, 32)))

    marker = condensed.UNPAIRED_MARKER if len(models) > 1 else condensed.SINGLE_SCORE_MARKER
    result = restore_names(_align_scores([condense_score(score) for score in models], keys))
    return result.with_columns(pl.lit(True).alias(marker))


def _align_scores(by_score: list[pl.DataFrame], keys: list[str]) -> pl.DataFrame:
    """One frame that holds each score's patients, split wherever any score has a new cell."""
    if len(by_score) == 1:
        return by_score[0]
    first, *others = (
        cells.group_by(keys, maintain_order=True).agg(pl.sum("count")) for cells in by_score
    )
    if not all(map(first.equals, others)):
        hint = "Store the rows in a table or a file first."
        raise InputError("The source changed between two reads: its counts differ.", hint=hint)
    cumulative = [cells["count"].to_numpy().cumsum() for cells in by_score]
    ends = pl.Series(np.concatenate(cumulative)).sort().unique(maintain_order=True).to_numpy()
    rows: list[pl.DataFrame] = [
        cells.drop("count")[np.searchsorted(totals, ends)]
        for cells, totals in zip(by_score, cumulative, strict=True)
    ]
    other_scores = [other.get_columns()[-1] for other in rows[1:]]
    return rows[0].with_columns(*other_scores, count=np.diff(ends, prepend=0))
