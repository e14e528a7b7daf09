"""Each subgroup's metrics, and their differences from those of a reference subgroup."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from polars_dca.aggregations.covariances import request_correlations
from polars_dca.engine.aggregation import OutcomeCounts
from polars_dca.engine.planner import Planner
from polars_dca.engine.views import Request, View
from polars_dca.inference.differences import estimate_unpaired_difference
from polars_dca.inference.estimate import ESTIMATE_SUFFIXES, Estimate
from polars_dca.inference.status import compute_status
from polars_dca.tables.execution import compute_results
from polars_dca.tables.imputation import build_pooled_schema, pool_copies
from polars_dca.tables.metric_table import MetricSelection, plan_metric_table
from polars_dca.tables.results import (
    STATUS_NAMES,
    ResultPlan,
    build_estimate_schema,
    build_float_schema,
    find_group_columns,
    find_group_order,
    parse_statuses,
)
from polars_dca.types import Array, Schema
from polars_dca.validation.columns import reject_result_names, select_literally
from polars_dca.validation.errors import InputError, Parameter
from polars_dca.validation.imputation import COPY_KEY
from polars_dca.validation.subgroups import (
    format_values,
    match_value,
    reject_continuous_values,
    validate_references,
)

_LABEL_SCHEMA: Schema = dict.fromkeys(("subgroup", "value", "reference"), pl.String())
_CONTRAST_SCHEMA = build_estimate_schema("delta") | build_float_schema("p_value", "p_adjusted")


@dataclass(frozen=True)
class SubgroupComparison:
    """The specification groups by the `by` columns and all the subgroup columns, crossed.

    references: By the name of a subgroup column.
    """

    selection: MetricSelection
    references: Mapping[str, object]

    @classmethod
    def from_arguments(cls, selection: MetricSelection, reference: object) -> SubgroupComparison:
        inputs = selection.spec.inputs
        names = [inputs.group_keys[key].name for key in inputs.subgroup_keys]
        comparison = cls(selection, validate_references(names, reference))
        reject_result_names(
            selection.spec.method, comparison.group_names, _LABEL_SCHEMA | _CONTRAST_SCHEMA
        )
        return comparison

    @property
    def group_names(self) -> list[str]:
        return find_group_columns([*self.schema])

    @property
    def schema(self) -> Schema:
        columns = [*build_pooled_schema(self._plan_table().schema).items()]
        names = [name for name, _ in columns]
        labels, contrasts = names.index("model") + 1, names.index("estimate_hi") + 1
        return (
            dict(columns[:labels])
            | _LABEL_SCHEMA
            | dict(columns[labels:contrasts])
            | _CONTRAST_SCHEMA
            | dict(columns[contrasts:])
        )

    def compute_result(self, frame: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
        planner = Planner(frame, self.selection.spec.inputs, will_run_again=True)
        # The crossed groups must be known before the rows can be grouped by a subset of the keys.
        planner.run_requests([Request(View(), OutcomeCounts())])
        if not planner.dataset.first_batch:
            return pl.DataFrame(schema=self.schema)
        inputs, keys = self.selection.spec.inputs, planner.dataset.get_keys()
        for key in inputs.subgroup_keys:
            reject_continuous_values(keys[key].alias(inputs.group_keys[key].name))
        return self.compare_groups(planner, View())

    def compare_groups(self, planner: Planner, base_view: View) -> pl.DataFrame:
        """`planner` has the summary of the crossed groups. `base_view` gives any class weights."""
        inputs = self.selection.spec.inputs
        plans = {key: self._plan_table(key) for key in inputs.subgroup_keys}
        views = [replace(base_view, keys=plan.spec.inputs.key_names) for plan in plans.values()]
        references = [
            self._choose_references(planner, *each) for each in zip(views, plans, strict=True)
        ]
        tables = compute_results(planner, [*zip(views, plans.values(), strict=True)])
        with np.errstate(all="ignore"):
            parts = [
                self._add_contrasts(planner, *each)
                for each in zip(views, plans, tables, references, strict=True)
            ]
        models = pl.Enum([model.name for model in inputs.models])
        family = [*map(select_literally, self.group_names), pl.col("model").cast(models)]
        result = pool_copies(pl.concat(parts), self.selection.spec)
        result = result.sort(family, nulls_last=True, maintain_order=True)
        return result.with_columns(p_adjusted=adjust_p_values(family)).select(
            map(select_literally, self.schema)
        )

    def _plan_table(self, *subgroup_keys: str) -> ResultPlan[Any]:
        """The metric table by `by` and by these subgroup columns, under their internal names."""
        spec = self.selection.spec
        group_keys = {
            key: replace(column, name=key) if key in subgroup_keys else column
            for key, column in spec.inputs.group_keys.items()
            if key in subgroup_keys or key not in spec.inputs.subgroup_keys
        }
        inputs = replace(spec.inputs, group_keys=group_keys)
        return plan_metric_table(replace(self.selection, spec=replace(spec, inputs=inputs)))

    def _choose_references(self, planner: Planner, view: View, key: str) -> Array:
        """For each group of the view, the group that it is compared with; -1 if that has no rows.

        By default it is the largest among those with the same `by` values, and null only if alone.
        Its size is summed over any imputed copies, so that all of them have the same reference.
        """
        context, name = planner.get_context(view), self.selection.spec.inputs.group_keys[key].name
        # A window needs at least one key.
        keys = context.get_keys().with_columns(constant=0)
        by = ["constant", *(each for each in view.keys or () if each != key)]
        if name in self.references:
            is_reference = match_value(keys[key].alias(name), self.references[name])
            keys = keys.with_columns(is_reference=is_reference)
        else:
            crossed_sizes = planner.get_context(View()).summary.patient_counts
            keys = keys.with_columns(size=np.bincount(context.group_map, crossed_sizes))
            across_copies = [each for each in by if each != COPY_KEY]
            keys = keys.with_columns(pl.sum("size").over(*across_copies, key))
            order = pl.col(key).is_null(), -pl.col("size"), pl.col(key)
            largest = pl.col(key).sort_by(order).first().over(across_copies)
            keys = keys.with_columns(is_reference=pl.col(key).eq_missing(largest))
        index = pl.col("index").filter("is_reference").first()
        return (
            keys.with_row_index()
            .select(index.cast(pl.Int64).over(by))
            .to_series()
            .fill_null(-1)
            .to_numpy()
        )

    def _add_contrasts(
        self, planner: Planner, view: View, key: str, table: pl.DataFrame, references: Array
    ) -> pl.DataFrame:
        """The table has the same rows for each group, in the order of the groups' keys."""
        selection, context = self.selection, planner.get_context(view)
        order = find_group_order(context.get_keys())
        is_absent = references < 0
        references = np.where(is_absent, np.arange(len(order)), references)
        row_count = table.height // len(order)
        reference_rows = (
            order.argsort()[references[order], None] * row_count + np.arange(row_count)
        ).ravel()

        correlation: Array | float = 0.0
        if selection.spec.design.is_clustered:
            influences = [
                influence
                for model in selection.spec.inputs.models
                for metric in selection.metrics
                for influence in metric.list_influences(selection.bind_model(model))
            ]
            correlation = context[request_correlations(influences, references)][order].ravel()
        estimate, bounds = _read_estimates(table, selection)
        reference = _read_estimates(table[reference_rows], selection)[0]
        delta, p_value = estimate_unpaired_difference(
            estimate, reference, correlation, bounds, selection.spec.level
        )

        is_own = reference_rows == np.arange(table.height)
        is_absent = is_absent[order].repeat(row_count)
        contrasts = {
            name: pl.Series(np.where(is_own, np.nan, values), nan_to_null=True)
            for name, values in (delta.to_columns("delta") | {"p_value": p_value}).items()
        }
        lacks_reference = is_absent | np.isnan(reference.lower) & ~np.isnan(estimate.lower)
        values = format_values(table[key])
        return table.with_columns(
            subgroup=pl.lit(selection.spec.inputs.group_keys[key].name),
            value=values,
            reference=values[reference_rows].set(pl.Series(is_absent), None),
            status=STATUS_NAMES.gather(
                compute_status(estimate.status, no_reference=lacks_reference)
            ),
            **contrasts,
        ).drop(key)


def exclude_prevalence_metrics(selection: MetricSelection, is_default: bool) -> MetricSelection:
    """One `prevalence` for every subgroup would erase the differences between their own."""
    if selection.prevalence is None:
        return selection
    for metric in selection.metrics:
        if metric.uses_prevalence and not is_default:
            raise InputError(
                t"The metric {metric.name!r} depends on each subgroup's own prevalence, and "
                t"{Parameter('prevalence')} is one value for all subgroups.",
                value=selection.prevalence,
                hint=t"Pass the inverse of each row's sampling fraction as {Parameter('weight')}.",
            )
    metrics = [metric for metric in selection.metrics if not metric.uses_prevalence]
    return replace(selection, metrics=metrics)


def adjust_p_values(family: list[pl.Expr]) -> pl.Expr:
    """Holm's adjustment of the column `p_value`, within each family. Nulls do not count."""
    p_value = pl.col("p_value")
    scaled = p_value * (p_value.count() - p_value.rank("ordinal") + 1)
    return scaled.cum_max().clip(upper_bound=1).over(family, order_by=p_value)


def _read_estimates(table: pl.DataFrame, selection: MetricSelection) -> tuple[Estimate, Array]:
    """With every standard error on the metric's own scale, and each row's lower and upper bound."""
    metrics = selection.metrics
    index = table["metric"].cast(pl.Enum([each.name for each in metrics])).to_physical().to_numpy()
    value, error, lower, upper = (table[f"estimate{end}"].to_numpy() for end in ESTIMATE_SUFFIXES)
    is_relative = np.array([metric.has_relative_error for metric in metrics])[index]
    bounds = np.transpose([metric.bounds for metric in metrics])[:, index]
    error = np.where(is_relative, error * value, error)
    return Estimate(value, error, lower, upper, parse_statuses(table["status"])), bounds
