"""Expressions give what the frame methods give, in every context."""

import math

import polars as pl
import pytest

import polars_dca as pdca
from tests.support.assertions import assert_close
from tests.support.cohorts import simulate_cohort

FRAME = (
    simulate_cohort()
    .with_columns(day=pl.date(2024, pl.col("k") + 1, 1 + pl.col("id") % 28))
    .sort("day")
)
A = pl.col("a")
STATISTICS = {
    "auc": (lambda **o: A.roc.auc("y", **o), lambda f, **o: f.roc.auc("y", "a", **o)),
    "average_precision": (
        lambda **o: A.roc.average_precision("y", **o),
        lambda f, **o: f.roc.average_precision("y", "a", **o),
    ),
    "net_benefit": (
        lambda **o: A.dca.net_benefit("y", 0.29, harm=0.01, **o),
        lambda f, **o: f.dca.net_benefit("y", "a", thresholds=0.29, harm=0.01, **o),
    ),
    "brier": (lambda **o: A.calib.brier("y", **o), lambda f, **o: f.calib.summary("y", "a", **o)),
    "oe": (lambda **o: A.calib.oe("y", **o), lambda f, **o: f.calib.summary("y", "a", **o)),
}
parametrize_statistics = pytest.mark.parametrize("name", STATISTICS)
VARIANTS = {
    "plain": (FRAME, {}),
    "Float32": (FRAME.cast({"a": pl.Float32, "y": pl.Boolean}), {}),
    "Decimal": (FRAME.cast({"a": pl.Decimal(3, 2)}), {}),
    "weighted": (FRAME, {"weight": "w", "count": "k"}),
    "labels": (
        FRAME.with_columns(y=pl.col("y").replace_strict({0: "No", 1: "Yes"})),
        {"event": "Yes"},
    ),
    "missing_values": (
        FRAME.with_columns(a=A.replace(0.2, math.nan), y=pl.when(pl.col("id") % 9 > 0).then("y")),
        {"missing": "drop", "weight": "w"},
    ),
    "one class": (FRAME.with_columns(y=pl.col("y") * (pl.col("site") != "east")), {}),
}


@parametrize_statistics
@pytest.mark.parametrize(("frame", "options"), VARIANTS.values(), ids=VARIANTS)
@pytest.mark.parametrize("lazy", [False, True])
def test_every_context(name, frame, options, lazy):
    expression, method = STATISTICS[name][0](**options), STATISTICS[name][1]
    subject, by_site = frame.lazy() if lazy else frame, method(frame, by="site", **options)

    def collect_values(query):
        return query.lazy().collect()["a"]

    assert_close(collect_values(subject.select(expression)), method(frame, **options)[name])
    grouped = collect_values(subject.group_by("site").agg(expression).sort("site"))
    assert_close(grouped, by_site[name])
    assert not grouped.is_nan().any()
    spread = frame.select("site").join(by_site, on="site", maintain_order="left")[name]
    assert_close(collect_values(subject.select(expression.over("site"))), spread)
    monthly = collect_values(subject.group_by_dynamic("day", every="1mo").agg(expression))
    by_month = method(frame, by=pl.col("day").dt.month(), **options)[name]
    assert_close(monthly[-len(by_month) :], by_month)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_scalar_counts_for_every_row(lazy):
    frame = FRAME.lazy() if lazy else FRAME
    null_model, doubled = (
        pl.col("y").mean().calib.brier("y"),
        A.calib.brier("y", weight=pl.lit(2.0)),
    )
    result = frame.group_by("site").agg(
        null_model, doubled, all=pl.lit(1.0).dca.net_benefit("y", 0.2)
    )
    result, summary = result.lazy().sort("site").collect(), FRAME.calib.summary("y", "a", by="site")
    assert_close(result["y"], summary["observed"] * (1 - summary["observed"]))
    assert_close(result["a"], summary["brier"])
    assert_close(
        result["all"], FRAME.dca.net_benefit("y", "a", by="site", thresholds=0.2)["net_benefit_all"]
    )


def test_a_third_label_in_another_group():
    frame = pl.DataFrame({"y": ["Yes", "No", "Yes", "Unknown"], "g": [1, 1, 2, 2], "a": 0.5})
    with pytest.raises(pdca.InputError, match=r"third.*'Unknown'"):
        frame.group_by("g").agg(A.roc.auc("y", event="Yes"))


def test_a_missing_measurement_is_not_an_event():
    frame = pl.DataFrame({"x": [0.1, 0.3, math.nan], "a": 0.5})
    with pytest.raises(pdca.InputError, match="'x' has 1 row with a missing"):
        frame.select(A.roc.auc(pl.col("x") >= 0.2))


@pytest.mark.parametrize("weight", [None, "w", "zero_on_top"])
def test_ranks_on_any_scale(weight):
    frame = pl.DataFrame(
        {
            "y": [0, 1, 0, 1, 1, 0, 1],
            "a": [-math.inf, -2, -0.0, 0.0, math.inf, math.inf, -math.inf],
            "w": [2.0, 1e-9, 3, 1, 4, 0.5, 5],
            "zero_on_top": [2, 1, 3, 1, 0, 0, 5],
        }
    )
    for name in ("auc", "average_precision"):
        expression, method = STATISTICS[name]
        assert_close(
            frame.select(expression(weight=weight)).item(), method(frame, weight=weight)[name]
        )


@parametrize_statistics
@pytest.mark.parametrize(
    ("change", "options", "expected_terms"),
    [
        ({"a": A.replace(0.2, math.nan)}, {}, "'a' has .* missing"),
        ({"y": pl.col("y") + 1}, {}, "'y' has .* other than 0 and 1 .for example 2"),
        ({"y": "site"}, {}, "labels"),
        ({"y": "site"}, {"event": "north"}, "third"),
        ({"w": -1}, {"weight": "w"}, "negative weight"),
        ({}, {"cluster": "id"}, "`cluster`"),
    ],
)
def test_the_input_rules_hold(name, change, options, expected_terms):
    frame = FRAME.with_columns(**change)
    for query in (frame.select, frame.group_by("k").agg, frame.lazy().group_by("k").agg):
        with pytest.raises(pdca.InputError, match=expected_terms):
            query(STATISTICS[name][0](**options)).lazy().collect()


@pytest.mark.parametrize(
    "expression", [A.calib.brier("y"), A.calib.bin(), A.calib.recalibrate(0, 1)]
)
def test_percentages_raise(expression):
    with pytest.raises(pdca.InputError, match="divide by 100"):
        FRAME.with_columns(A * 100).select(expression)


@parametrize_statistics
@pytest.mark.parametrize("weight", [None, "w"])
def test_no_rows_give_null(name, weight):
    assert FRAME.clear().select(STATISTICS[name][0](weight=weight)).item() is None


def test_several_scores_at_once():
    result = FRAME.select(pl.col("a", "b").roc.auc("y"))
    assert result.columns == ["a", "b"]
    assert_close(result.row(0), FRAME.roc.auc("y", ["a", "b"])["auc"])


def test_bins_are_those_of_the_frame_method():
    counts = FRAME.group_by("site", bin=A.calib.bin(7).over("site")).len().sort("site", "bin")
    assert (
        counts.rows()
        == FRAME.calib.bins("y", "a", bins=7, by="site").select("site", "bin", "n").rows()
    )


def test_recalibrate_is_apply():
    fit, frame = FRAME.calib.fit("y", "a"), pl.DataFrame({"a": [0.0, 0.3, 1.0, None, math.nan]})
    risks = frame.select(A.calib.recalibrate(fit["intercept"].item(), fit["slope"].item()))["a"]
    assert_close(risks, frame.calib.apply(fit)["a_recal"])
    assert risks.null_count() == 2
