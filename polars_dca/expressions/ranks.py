"""Rank statistics of a sample, as expressions."""

import polars as pl

from polars_dca.aggregations.sort_keys import MAGNITUDE_MASK
from polars_dca.expressions.samples import Sample
from polars_dca.inference import formulas
from polars_dca.types import Operand

_TP, _FP = (pl.element().struct.field(name) for name in ("tp", "fp"))
_WORD = pl.lit(2**64, pl.UInt128)


def compute_auc(sample: Sample) -> Operand:
    score, is_event = sample.score, sample.is_event
    if sample.weight is not None:
        outranking = formulas.compute_outranking_weight(_FP, _compute_increments(_FP))
        placement_sum = (_compute_increments(_TP) * outranking).sum() / _FP.last()
        return _compute_runs(sample, sample.weight).list.agg(
            formulas.compute_auc(placement_sum, _TP.last())
        )
    # One search serves both ends of a tie: no score lies between a double and the next.
    both_ends = pl.element().append(_decode_float(_encode_float(pl.element()) + 1))
    ends = score.filter(is_event).sort().implode().list.eval(both_ends).explode(empty_as_null=False)
    at_or_above = sample.compute_total(~is_event) - score.filter(~is_event).sort().search_sorted(
        ends, "left"
    )
    return formulas.compute_auc(
        at_or_above.sum() / 2 / sample.compute_total(~is_event), sample.compute_total(is_event)
    )


def compute_average_precision(sample: Sample) -> Operand:
    if sample.weight is not None:
        events, precision = (
            _compute_increments(_TP),
            formulas.compute_precision(_TP, _FP).fill_nan(0),
        )
        return _compute_runs(sample, sample.weight).list.agg(
            (events * precision).sum() / events.sum()
        )
    event_scores = sample.score.filter(sample.is_event).sort()
    flagged = sample.compute_total() - sample.score.sort().search_sorted(event_scores, "left")
    return (event_scores.rank("max", descending=True) / flagged).mean()


def _compute_runs(sample: Sample, weight: pl.Expr) -> pl.Expr:
    """A list with `tp` and `fp` at each distinct score, highest first.

    Within a group Polars recomputes a repeated expression, but not the elements of a list. Each
    element is a descending key in the high word, and the signed weight in the low word.
    """
    key = (pl.lit(MAGNITUDE_MASK, pl.Int64) - _encode_float(sample.score)).reinterpret(
        dtype=pl.UInt64
    )
    payload = pl.when(sample.is_event).then(weight).otherwise(-weight).reinterpret(dtype=pl.UInt64)
    rows = key.cast(pl.UInt128) * _WORD + payload.cast(pl.UInt128)
    signed_weight = pl.element().cast(pl.UInt64, wrap_numerical=True).reinterpret(dtype=pl.Float64)
    sorted_key = (pl.element() // _WORD).cast(pl.UInt64, wrap_numerical=True)
    totals = pl.struct(tp=signed_weight.clip(0).cum_sum(), fp=(-signed_weight).clip(0).cum_sum())
    return (
        rows.sort().implode().list.eval(totals.filter(sorted_key.ne_missing(sorted_key.shift(-1))))
    )


def _compute_increments(cumulative: pl.Expr) -> pl.Expr:
    return cumulative - cumulative.shift(fill_value=0)


def _encode_float(value: pl.Expr) -> pl.Expr:
    """Each double's rank among all doubles."""
    bits = value.reinterpret(dtype=pl.Int64)
    return pl.when(bits < 0).then(-(bits & MAGNITUDE_MASK)).otherwise(bits)


def _decode_float(rank: pl.Expr) -> pl.Expr:
    """The rank after that of infinity gives NaN, which Polars sorts last."""
    magnitude = rank.abs().reinterpret(dtype=pl.Float64)
    return pl.when(rank < 0).then(-magnitude).otherwise(magnitude)
