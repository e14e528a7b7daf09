"""Make the user's expressions treat NaN as null.

Polars orders NaN above every number, so `NaN >= 0.2` is true and a missing measurement would
become an event, or join a group.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from polars_dca.validation.columns import ResolvedColumn, select_literally

type _Builder = Callable[..., pl.Expr]

_NAN_TESTS = (pl.Expr.is_nan, pl.Expr.is_not_nan, pl.Expr.is_finite, pl.Expr.is_infinite)
_CAST_DTYPES = (
    *(pl.Boolean, pl.String, pl.Float32, pl.Float64),
    *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
)
# Polars exposes a node's inputs but not its type. A node is recognized by rebuilding it from
# its inputs. Both tables are keyed by the number of inputs.
_ORDERING_BUILDERS: dict[int, Sequence[_Builder]] = {
    1: (pl.Expr.mean, pl.Expr.median, pl.Expr.sum, pl.Expr.std, pl.Expr.var),
    2: (
        *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
        *(
            partial(pl.Expr.quantile, interpolation=method)
            for method in ("nearest", "higher", "lower", "midpoint", "linear", "equiprobable")
        ),
    ),
    3: [
        lambda value, low, high, closed=closed: value.is_between(low, high, closed)
        for closed in ("both", "left", "right", "none")
    ],
}
_CASTS: list[_Builder] = [operator.methodcaller("cast", dtype) for dtype in _CAST_DTYPES]
_TRANSPARENT_BUILDERS: dict[int, list[_Builder]] = {
    1: [pl.Expr.not_, *_CASTS],
    2: [
        *(operator.and_, operator.or_, pl.Expr.fill_null),
        *(operator.add, operator.sub, operator.mul, operator.truediv),
    ],
    3: [lambda condition, truthy, falsy: pl.when(condition).then(truthy).otherwise(falsy)],
}


def find_untested_columns(expr: pl.Expr) -> list[str]:
    """The input columns of a computed expression that it does not itself test for NaN."""
    if expr.meta.is_column():
        return []
    return sorted(set(expr.meta.root_names()).difference(_find_tested_columns(expr)))


def propagate_nan(expr: pl.Expr) -> pl.Expr:
    """Rewrite comparisons to give null for NaN, including a NaN that the expression computes."""
    inputs = _get_inputs(expr)
    if not inputs or _is_nan_test(expr):
        return expr
    name = expr.meta.output_name(raise_if_undetermined=False)
    if len(inputs) == 1 and name is not None and inputs[0].alias(name).meta.eq(expr):
        return propagate_nan(inputs[0]).alias(name)
    for build in _ORDERING_BUILDERS.get(len(inputs), ()):
        if build(*inputs).meta.eq(expr):
            return build(*(_replace_nan(propagate_nan(operand)) for operand in inputs))
    for build in _TRANSPARENT_BUILDERS.get(len(inputs), ()):
        if build(*inputs).meta.eq(expr):
            return build(*map(propagate_nan, inputs))
    if len(inputs) > 1 and inputs[0].over(inputs[1:]).meta.eq(expr):
        return propagate_nan(inputs[0]).over(inputs[1:])
    names = find_untested_columns(expr)
    return pl.pipe_with_dtype([expr, *map(select_literally, names)], _mask_nan) if names else expr


def propagate_column_nan(column: ResolvedColumn) -> ResolvedColumn:
    return replace(column, expr=propagate_nan(column.expr))


def _get_inputs(expr: pl.Expr) -> list[pl.Expr]:
    return expr.meta.pop()[::-1]


def _is_nan_test(expr: pl.Expr) -> bool:
    inputs = _get_inputs(expr)
    return len(inputs) == 1 and any(test(inputs[0]).meta.eq(expr) for test in _NAN_TESTS)


def _find_tested_columns(expr: pl.Expr) -> Iterator[str]:
    if _is_nan_test(expr):
        yield from expr.meta.root_names()
    else:
        for operand in _get_inputs(expr):
            yield from _find_tested_columns(operand)


def _replace_nan(expr: pl.Expr) -> pl.Expr:
    if expr.meta.is_literal():
        return expr
    return expr.pipe_with_dtype(lambda x, dtype: x.fill_nan(None) if dtype.is_float() else x)


def _mask_nan(inputs: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
    """Null the first input where another is NaN, unless it is a float and so carries the NaN."""
    (result, result_dtype), *columns = inputs
    is_nan = [column.is_nan().fill_null(False) for column, dtype in columns if dtype.is_float()]
    if result_dtype.is_float() or not is_nan:
        return result
    return pl.when(~pl.any_horizontal(is_nan)).then(result)
