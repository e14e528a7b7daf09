"""Pool a result that has the rows of each imputed copy into one of the usual layout."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from polars_dca.aggregations.copies import CopyIndex
from polars_dca.inference.distribution import compute_normal_critical_value
from polars_dca.inference.estimate import ESTIMATE_SUFFIXES, Estimate
from polars_dca.inference.intervals import BOUND_TOLERANCE, clip_limits
from polars_dca.inference.rubin import compute_copy_mean, has_wald_limits
from polars_dca.inference.status import Status
from polars_dca.metrics.definition import IDENTITY_SCALE, Measure
from polars_dca.metrics.registry import METRICS
from polars_dca.specification import UNIT_COUNT_COLUMN, EvaluationSpec
from polars_dca.tables.results import STATUS_NAMES, find_group_columns, parse_statuses
from polars_dca.types import Array, Operand, Schema
from polars_dca.validation.columns import select_literally
from polars_dca.validation.imputation import COPY_KEY

# With the group columns, these identify a row.
_KEY_COLUMNS = ("model", "subgroup", "value", "metric", "threshold")


def build_pooled_schema(schema: Schema) -> Schema:
    return {name: schema[name] for name in schema if name not in (COPY_KEY, UNIT_COUNT_COLUMN)}


def pool_copies(table: pl.DataFrame, spec: EvaluationSpec) -> pl.DataFrame:
    """Without `imputation`, return the table as it is.

    Estimates follow Rubin's rules, and other numbers are averaged. A value that is null in any copy
    is null, since the other copies are a biased selection. The status is the worst of the copies'.
    """
    if not spec.inputs.is_imputed:
        return table
    schema = build_pooled_schema(dict(table.schema))
    if table.is_empty():
        return pl.DataFrame(schema=schema)
    group_names = find_group_columns(table.columns)
    own = table.select(table.columns[len(group_names) :])
    key_names = [*group_names, *(name for name in _KEY_COLUMNS if name in own)]
    index = CopyIndex.from_keys(
        table.select(map(select_literally, key_names)), table[UNIT_COUNT_COLUMN].to_numpy()
    )

    with np.errstate(all="ignore"):
        pooled = _pool_estimates(own, index, spec.level)
    columns = {name: table[name][index.rows.max(axis=0)] for name in key_names}
    columns |= {name: pl.Series(values, nan_to_null=True) for name, values in pooled.items()}
    columns |= {name: _pool_column(table[name], index) for name in schema if name not in columns}
    return pl.DataFrame([columns[name].alias(name) for name in schema])


def _pool_column(column: pl.Series, index: CopyIndex) -> pl.Series:
    if column.name == "status":
        codes = parse_statuses(column)
        return STATUS_NAMES.gather(index.stack_copies(codes, Status.NO_ROWS).min(axis=0))
    if column.dtype == pl.String:
        # A label is the same in all the copies in which it is not null.
        rows = np.where(column.is_null(), -1, np.arange(len(column)))
        rows = index.stack_copies(rows, -1).max(axis=0)
        return column[np.where(rows < 0, index.rows.max(axis=0), rows)]
    if column.dtype.is_integer():
        counts = index.stack_copies(column.to_numpy(), 0)
        return pl.Series(counts.mean(axis=0).round(), nan_to_null=True).cast(column.dtype)
    return pl.Series(compute_copy_mean(index.stack_copies(column.to_numpy())), nan_to_null=True)


def _pool_estimates(table: pl.DataFrame, index: CopyIndex, level: float) -> dict[str, Array]:
    """The columns of each estimate that has a standard error, and any p-value of `delta`."""
    columns: dict[str, Array] = {}
    for measure, is_selected in _select_measures(table, index).items():
        own_index = replace(index, rows=index.rows[:, is_selected])
        for name, values in _pool_measure(table, own_index, measure, level).items():
            columns.setdefault(name, np.empty(len(is_selected)))[is_selected] = values
    return columns


def _select_measures(table: pl.DataFrame, index: CopyIndex) -> Mapping[Measure, Array]:
    """Each metric of the table, with the mask of its pooled rows."""
    if "metric" not in table:
        return {METRICS["net_benefit"]: np.ones(index.rows.shape[1], dtype=bool)}
    names = table["metric"][index.rows.max(axis=0)]
    return {METRICS[name]: (names == name).to_numpy() for name in names.unique()}


def _pool_measure(
    table: pl.DataFrame, index: CopyIndex, measure: Measure, level: float
) -> dict[str, Operand]:
    columns: dict[str, Operand] = {}
    for name in (each.removesuffix("_se") for each in table.columns if each.endswith("_se")):
        copies = Estimate(*(table[name + end].to_numpy() for end in ESTIMATE_SUFFIXES))
        if name == "delta":
            pool, span = index.build_pool(copies, level), measure.bounds[1] - measure.bounds[0]
            columns |= clip_limits(pool.compute_estimate(), (-span, span)).to_columns(name)
            if "p_value" in table:
                p_values = index.stack_copies(table["p_value"].to_numpy())
                columns["p_value"] = pool.compute_p_value(p_values)
        else:
            columns |= _pool_on_scale(copies, index, measure, level).to_columns(name)
    return columns


def _pool_on_scale(copies: Estimate, index: CopyIndex, measure: Measure, level: float) -> Estimate:
    """Where a copy is on a bound, which the pooling scale maps to infinity, pool untransformed."""
    scale, (low, high) = measure.pooling_scale, measure.bounds
    plain = clip_limits(index.build_pool(copies, level).compute_estimate(), measure.bounds)
    if scale is IDENTITY_SCALE:
        return plain

    value = scale.forward(copies.value)
    standard_error = scale.standard_error(copies.value, copies.standard_error)
    half_width = compute_normal_critical_value(level) * standard_error
    lower, upper = np.where(
        has_wald_limits(copies, level),
        [value - half_width, value + half_width],
        scale.forward(np.clip([copies.lower, copies.upper], low, high)),
    )
    pooled = index.build_pool(Estimate(value, standard_error, lower, upper), level)
    estimate = pooled.compute_estimate()
    value, lower, upper = map(scale.inverse, (estimate.value, estimate.lower, estimate.upper))
    standard_error = estimate.standard_error / scale.standard_error(value, 1.0)

    is_interior = np.minimum(copies.value - low, high - copies.value) > BOUND_TOLERANCE
    return Estimate(
        *np.where(
            index.stack_copies(is_interior, False).all(axis=0),
            [value, standard_error, lower, upper],
            [plain.value, plain.standard_error, plain.lower, plain.upper],
        )
    )
