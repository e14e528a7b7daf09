"""Resolve and validate the inputs of an expression, where there is no frame to inspect."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, TypedDict, cast

import polars as pl
import polars.selectors as cs

from polars_dca.arrays import mask_infinite
from polars_dca.types import Column
from polars_dca.validation import condensed
from polars_dca.validation.columns import ResolvedColumn, select_literally
from polars_dca.validation.inputs import Field
from polars_dca.validation.nan import propagate_nan
from polars_dca.validation.options import CENSORING_OPTIONS, should_drop_missing, validate_options
from polars_dca.validation.outcomes import EVENT, BinaryOutcome, resolve_outcome
from polars_dca.validation.rules import (
    MULTIPLIER_RULES,
    SCORE_RULES,
    ScoreScale,
    ValidationRule,
    build_missing_value_error,
)

type _TypedInputs = list[tuple[pl.Expr, pl.DataType]]

# Its dtype lists those of these columns that the frame has.
_CONDENSED_COLUMNS = pl.struct(
    pl.lit(None).alias(""),
    cs.by_name(condensed.COUNT_COLUMN, *condensed.MARKERS, require_all=False),
)


class ExpressionOptions(TypedDict, total=False):
    """The shared options that an expression takes. Groups come from the query around it."""

    event: object
    missing: Literal["raise", "drop"]
    count: Column | None
    weight: Column | None


@dataclass(frozen=True)
class Sample:
    """The complete rows of the current group. `dtype` is that of the user's score."""

    score: pl.Expr
    dtype: pl.DataType
    outcome: pl.Expr
    weight: pl.Expr | None

    @property
    def is_event(self) -> pl.Expr:
        return self.outcome == EVENT

    def compute_total(self, value: pl.Expr | None = None) -> pl.Expr:
        """The weighted sum of a value, or the total weight."""
        if self.weight is None:
            total = self.score.len() if value is None else value.sum()
        else:
            total = (self.weight if value is None else self.weight * value).sum()
        return total.cast(pl.Float64)


def aggregate_sample(
    method: str,
    score: pl.Expr,
    outcome: Column,
    options: Mapping[str, Any],
    statistic: Callable[[Sample], pl.Expr],
    score_scale: ScoreScale,
) -> pl.Expr:
    """One number per group, under the score's name; null where it cannot be estimated."""
    given = validate_options(method, options, ("by", "level", "cluster", *CENSORING_OPTIONS))
    drop_missing = should_drop_missing(given.get("missing", "raise"))
    arguments = {"score": score, "outcome": outcome}
    arguments |= {name: given[name] for name in MULTIPLIER_RULES if name in given}

    def build_expression(inputs: _TypedInputs) -> pl.Expr:
        columns = _resolve_inputs(list(arguments), inputs)
        score_column = columns["score"]
        binary_outcome = resolve_outcome(columns["outcome"], given.get("event"), None)
        fields = [Field(binary_outcome.name, binary_outcome.values, binary_outcome.rules)]
        values = {"outcome": binary_outcome.values}
        for name, rules in {"score": SCORE_RULES[score_scale], **MULTIPLIER_RULES}.items():
            if column := columns.get(name):
                values[name] = column.cast_numeric(f"{name}s")
                fields.append(_build_field(column, values[name], rules))
        if drop_missing:
            is_complete = pl.all_horizontal(value.is_not_nan() for value in values.values())
            values = {name: value.filter(is_complete) for name, value in values.items()}
        result = statistic(
            Sample(values["score"], score_column.dtype, values["outcome"], _combine_weights(values))
        )
        checked = _attach_checks(result, pl.Float64(), fields, drop_missing, binary_outcome)
        return checked.alias(score_column.name)

    exprs = (
        select_literally(each) if isinstance(each, str) else each for each in arguments.values()
    )
    return pl.pipe_with_dtype([*map(propagate_nan, exprs), _CONDENSED_COLUMNS], build_expression)


def map_risks(score: pl.Expr, missing: str, function: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    """A function of each risk, under the score's name. With "drop", a missing risk gives null."""
    drop_missing = should_drop_missing(missing)

    def build_expression(expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        column = ResolvedColumn(expr.meta.output_name(), dtype, expr)
        risks = column.cast_numeric("scores")
        field = _build_field(column, risks, SCORE_RULES["risk"])
        zero = _attach_checks(pl.lit(0, pl.Int8), pl.Int8(), [field], drop_missing)
        return (function(risks.fill_nan(None)) + zero).alias(column.name)

    return score.pipe_with_dtype(build_expression)


def _build_field(
    column: ResolvedColumn, doubles: pl.Expr, rules: tuple[ValidationRule, ...]
) -> Field:
    """Each check would repeat the cast to `doubles`, which costs more than the check itself."""
    is_comparable = column.dtype.is_float() or column.dtype.is_decimal()
    is_comparable &= all(rule.is_range for rule in rules)
    return Field(column.name, column.expr if is_comparable else doubles, rules)


def _mark_nan(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Null for a null. Polars has no `is_nan` for decimals."""
    return (values.to_physical() if dtype.is_decimal() else values).is_nan()


def _resolve_inputs(parameters: Sequence[str], inputs: _TypedInputs) -> dict[str, ResolvedColumn]:
    """A scalar, such as the prevalence as a null model, is repeated to count once for each row."""
    *inputs, (_, condensed_dtype) = inputs
    columns = {}
    for parameter, (expr, dtype) in zip(parameters, inputs, strict=True):
        name = expr.meta.output_name()
        if not expr.meta.is_column():
            others = (other.is_null().alias(str(index)) for index, (other, _) in enumerate(inputs))
            expr = pl.struct(expr.alias("value"), *others).struct.field("value")
        columns[parameter] = ResolvedColumn(name, dtype, expr)
    assert isinstance(condensed_dtype, pl.Struct)
    schema, weight_name = (
        condensed_dtype.to_schema(),
        columns["weight"].name if "weight" in columns else None,
    )
    if "count" not in columns and (count := condensed.find_implicit_count(schema, weight_name)):
        columns["count"] = ResolvedColumn(count, cast("pl.DataType", schema[count]), pl.col(count))
    return columns


def _combine_weights(values: Mapping[str, pl.Expr]) -> pl.Expr | None:
    """Sampling weights are taken relative to the largest, so that their products stay finite."""
    count, weight = values.get("count"), values.get("weight")
    if weight is None:
        return count
    return weight / weight.max() if count is None else weight / weight.max() * count


def _attach_checks(
    result: pl.Expr,
    dtype: pl.DataType,
    fields: Sequence[Field],
    drop_missing: bool,
    outcome: BinaryOutcome | None = None,
) -> pl.Expr:
    """The aggregate `result`, null unless it is finite, or an `InputError`.

    Python sees one row of counts per group, once for all the groups.
    """
    rules = [(field, rule) for field in fields for rule in field.rules]
    aggregates = {"result": result}
    for index, (field, rule) in enumerate(rules):
        is_violation = ~rule.is_valid(field.expr) & ~field.expr.pipe_with_dtype(_mark_nan)
        aggregates[f"violations_{index}"] = is_violation.sum()
        aggregates[f"example_{index}"] = (
            pl.when(is_violation).then(field.expr).max().cast(pl.Float64)
        )
    required = [] if drop_missing else fields
    for index, field in enumerate(required):
        aggregates[f"missing_{index}"] = field.expr.pipe_with_dtype(_mark_nan).fill_null(True).sum()
    labels = outcome.undeclared_labels if outcome else None
    if labels is not None:
        aggregates["labels"] = labels.drop_nulls().alias("label").value_counts().implode()

    def check_groups(packed: pl.Series) -> pl.Series:
        groups = packed.struct.unnest()
        for index, (field, rule) in enumerate(rules):
            if row_count := int(groups[f"violations_{index}"].sum()):
                example: Any = groups[f"example_{index}"].max()
                raise rule.build_error(field.column, row_count, example)
        for index, field in enumerate(required):
            if row_count := int(groups[f"missing_{index}"].sum()):
                raise build_missing_value_error(field.column, row_count)
        if outcome and labels is not None:
            label_counts: Counter[Any] = Counter()
            for entry in chain.from_iterable(groups["labels"].to_list()):
                label_counts[entry["label"]] += entry["count"]
            outcome.validate_labels(label_counts)
        values = groups["result"].to_numpy()
        return (
            pl.Series(mask_infinite(values), nan_to_null=True)
            if dtype.is_float()
            else groups["result"]
        )

    packed = pl.struct(expr.alias(name) for name, expr in aggregates.items())
    return packed.map_batches(check_groups, dtype, is_elementwise=True)
