"""pandas, Arrow, DuckDB and dicts give the results of the same rows in Polars."""

import datetime
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import polars_dca as pdca

COHORT = pdca.datasets.cohort(600)
ROWS = {"y": [0, 0, 1, 1], "p": [0.1, 0.4, 0.35, 0.8]}
NOON = datetime.datetime(2026, 1, 1, 12)
MIXED = [1, "a", None, object()]


@pytest.fixture
def connection():
    with duckdb.connect() as opened:
        yield opened


@pytest.fixture(params=["pandas", "pandas_arrow", "arrow", "duckdb", "dict"])
def convert_frame(request, connection):
    return {
        "pandas": pl.DataFrame.to_pandas,
        "pandas_arrow": lambda frame: frame.to_pandas(use_pyarrow_extension_array=True),
        "arrow": pl.DataFrame.to_arrow,
        "duckdb": lambda frame: connection.from_arrow(frame.to_arrow()),
        "dict": lambda frame: {column.name: column.to_numpy() for column in frame},
    }[request.param]


def assert_same_values(actual, expected):
    assert isinstance(actual, pl.DataFrame)
    assert_frame_equal(actual, expected, check_dtypes=False)


@pytest.mark.parametrize(
    "function",
    [
        getattr(module, name)
        for module in (pdca.roc, pdca.calib, pdca.dca, pdca.alerts)
        for name in module.__all__
    ],
)
def test_every_function_names_the_supported_frames(function):
    arguments = ["y", "p"][: function is not pdca.calib.to_sql and 2]
    with pytest.raises(pdca.InputError, match=r"pandas frame, .* got builtins\.list"):
        function([[0, 0.5]], *arguments)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (pdca.roc.compare, {"versus": pl.col("old") * 2, "cluster": "patient"}),
        (pdca.calib.bins, {"by": cs.starts_with("hosp")}),
        (pdca.calib.monitor_drift, {"date": "admitted", "every": "1y"}),
        (pdca.dca.compare_subgroups, {"subgroups": ["hospital"], "metrics": "oe"}),
    ],
)
def test_results_equal_those_of_polars(convert_frame, function, arguments):
    expected = function(COHORT, "died", "new", **arguments)
    assert_same_values(function(convert_frame(COHORT), "died", "new", **arguments), expected)


@pytest.mark.parametrize("convert_frame", ["pandas", "duckdb"], indirect=True)
def test_a_report_takes_other_frames(convert_frame):
    expected = pdca.report(COHORT, "died", "new").results["verdict"]
    assert_same_values(
        pdca.report(convert_frame(COHORT), "died", "new").results["verdict"], expected
    )


@pytest.mark.parametrize("method", ["logistic", "isotonic"])
def test_rows_and_fits_are_converted(convert_frame, method):
    rows = COHORT.select("hospital", "died", "old")
    fit = pdca.calib.fit(rows, "died", "old", by="hospital", method=method)
    assert_same_values(
        pdca.calib.apply(convert_frame(rows), convert_frame(fit)), rows.calib.apply(fit)
    )
    assert pdca.calib.to_sql(convert_frame(fit)) == pdca.calib.to_sql(fit)


def test_results_are_converted_for_pooling_and_charts(convert_frame):
    result = COHORT.dca.compute_metrics("died", "new", metrics="auc", by="hospital")
    pooled = pdca.pool(convert_frame(result), "auc", over="hospital")
    assert_same_values(pooled, pdca.pool(result, "auc", over="hospital"))
    assert (
        pdca.format_table(convert_frame(result)).as_latex() == pdca.format_table(result).as_latex()
    )
    charts = [pdca.charts.forest(each, "auc") for each in (result, convert_frame(result))]
    assert charts[0].to_dict()["datasets"] == charts[1].to_dict()["datasets"]


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (pdca.alerts.label_predictions, {}),
        (pdca.alerts.aggregate_encounters, {"scores": "ews"}),
        (
            pdca.alerts.simulate_policy,
            {"scores": "ews", "cutoffs": 5, "snooze": "8h", "start": "admitted"}
            | {"end": "discharged"},
        ),
    ],
)
def test_predictions_and_encounters_are_converted(convert_frame, function, arguments):
    scores, stays = pdca.datasets.early_warning(40)
    arguments = arguments | {"key": "stay_id", "timestamp": "scored_at", "onset": "sepsis_at"}
    actual = function(convert_frame(scores), encounters=convert_frame(stays), **arguments)
    assert_same_values(actual, function(scores, encounters=stays, **arguments))


def test_condensed_counts_are_applied(convert_frame):
    counts = pdca.condense(pl.concat([pl.DataFrame(ROWS)] * 3), "y", "p")
    assert pdca.roc.auc(convert_frame(counts), "y", "p")["n"].item() == 12


def test_a_misspelled_name_gets_a_suggestion(convert_frame):
    with pytest.raises(pdca.InputError, match="Did you mean 'died'"):
        pdca.roc.auc(convert_frame(COHORT), "dead_", "new")


@pytest.mark.parametrize(
    "outcome",
    [
        pd.Series([0, 0, 1, 1, np.nan]),
        pd.Series([0, 0, 1, 1, pd.NA], dtype="Int8"),
        pd.Series([False, False, True, True, pd.NA], dtype="boolean"),
        pd.Series([False, False, True, True, np.nan], dtype=object),
        pd.Series([0, 0.0, 1, 1.0, pd.NA], dtype=object),
        pd.Series([*map(Decimal, "0011"), None]),
        pd.Series([0, 0, 1, 1, None], dtype="category"),
        pd.Series([False, False, True, True, None], dtype="category"),
        pd.Series([0, 0, 1, 1, np.nan], dtype="Sparse[float]"),
        *(pd.Series([*"nnyy", np.nan], dtype=each) for each in (object, "str", "category")),
    ],
    ids=lambda outcome: str(outcome.dtype),
)
def test_missing_values_of_pandas_are_missing(outcome):
    frame = pd.DataFrame({"y": outcome, "p": pd.array([*ROWS["p"], 0.5], dtype="Float64")})
    event = "y" if isinstance(outcome[0], str) else None
    with pytest.raises(pdca.InputError, match="missing"):
        pdca.roc.auc(frame, "y", "p", event=event)
    result = frame.pipe(pdca.roc.auc, "y", "p", event=event, missing="drop")
    assert result.select("auc", "n", "n_missing").row(0) == (0.75, 4, 1)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (pd.Categorical(["low", "high", None, "low"], ["low", "mid", "high"]), ["low", "high"]),
        (pd.cut([5, 15, np.nan, 5], [2, 10, 20]), ["(2, 10]", "(10, 20]"]),
        (pd.PeriodIndex(["2026-02", "2026-01", None, "2026-01"], freq="M"), ["2026-01", "2026-02"]),
        (pd.Categorical([7, 3, None, 3]), [3, 7]),
        (np.array(["b", "a", np.nan, None], dtype=object), ["a", "b"]),
    ],
)
def test_groups_keep_their_labels_and_order(groups, expected):
    result = pdca.calib.summary(pd.DataFrame(ROWS | {"g": groups}), "y", "p", by="g")
    assert result["g"].to_list() == [*expected, None]


@pytest.mark.parametrize("other", [NOON.date(), NOON.replace(tzinfo=datetime.UTC)])
def test_times_of_different_kinds_are_not_coerced(other):
    frame = pd.DataFrame(ROWS | {"at": pd.Series([other, other, pd.NaT, other], dtype=object)})
    assert pdca.roc.auc(frame, "y", "p", by="at")["at"].to_list() == [other, None]
    frame.loc[1, "at"] = NOON
    with pytest.raises(pdca.InputError, match="'at' has dtype Object"):
        pdca.roc.auc(frame, "y", "p", by="at")


def test_uuids_identify_clusters():
    frame = pd.DataFrame(ROWS | {"number": [0, 1, 0, 2]})
    frame["id"] = [uuid.UUID(int=number) for number in frame["number"]]
    actual, expected = (pdca.roc.auc(frame, "y", "p", cluster=name) for name in ("id", "number"))
    assert_same_values(actual, expected)


def test_named_index_levels_are_columns():
    frame = (
        COHORT.to_pandas()
        .set_index(["hospital", "patient"])
        .set_index("died", drop=False, append=True)
    )
    expected = COHORT.roc.auc("died", "new", by="hospital", cluster="patient")
    actual = pdca.roc.auc(frame, "died", "new", by="hospital", cluster="patient")
    assert_same_values(actual, expected)


def test_unused_columns_are_not_read():
    class Unreadable(list):
        def __iter__(self):
            raise AssertionError("An unused column was read.")

    assert pdca.roc.auc(ROWS | {"notes": Unreadable(MIXED)}, "y", "p")["auc"].item() == 0.75
    frame = pd.DataFrame(ROWS | {"notes": MIXED, 7: MIXED})
    assert pdca.roc.auc(frame[["y", "p", 7, 7]], "y", "p")["auc"].item() == 0.75
    assert pdca.roc.auc(frame, "y", cs.float())["auc"].item() == 0.75


def test_mixed_objects_pass_through_functions_that_return_rows():
    frame = pd.DataFrame(ROWS | {"notes": MIXED, "id": 1, "at": pd.date_range("2026", periods=4)})
    fit = pdca.calib.fit(frame, "y", "p", method="isotonic")
    assert pdca.calib.apply(frame, fit)["notes"].to_list() == MIXED
    stays = pd.DataFrame({"id": [1], "onset": [pd.Timestamp("2026-01-04")]})
    labeled = pdca.alerts.label_predictions(
        frame, encounters=stays, key="id", timestamp="at", onset="onset"
    )
    assert labeled["notes"].to_list() == MIXED[:3]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame(ROWS | {"p": [0.1, "n/a", 0.3, 0.4]}), "'p' has dtype Object"),
        (ROWS | {"p": [0.1, "n/a", 0.3, 0.4]}, "'p' has dtype Object"),
        (pd.DataFrame(ROWS)[["y", "p", "p"]], "2 columns named 'p'"),
        (ROWS | {"p": [0.5]}, "'p' has length 1, but the first column has length 4"),
        (ROWS | {"p": np.ones((4, 2))}, r"one-dimensional array; got ndarray of shape \(4, 2\)"),
        (ROWS | {"p": 0.5}, "one-dimensional array; got float"),
        (pd.Series([0, 1]), r"got pandas\.Series"),
        (pa.chunked_array([[0, 1]]), r"got pyarrow\.ChunkedArray"),
    ],
)
def test_invalid_frames_are_explained(frame, message):
    with pytest.raises(pdca.InputError, match=message):
        pdca.roc.auc(frame, "y", "p")


def test_a_relation_computes_only_the_columns_in_use(connection):
    relation = connection.sql(
        """SELECT range % 2 AS "a.b", range / 600000 AS "*", to_days(range::INT % 9) AS "x""y",
        error('unused') || range AS note FROM range(600000)"""
    )
    result = pdca.calib.summary(
        relation, "a.b", cs.by_name("*"), time='x"y', horizon=datetime.timedelta(days=9)
    )
    assert result.select("n", "n_events").row(0) == (600_000, 300_000)


def test_a_relation_can_be_read_again_after_an_error(connection):
    relation = connection.sql(
        "SELECT range % 2 AS y, range AS p, union_value(a := 1) AS other FROM range(600000)"
    )
    with pytest.raises(pdca.InputError, match="outside"):
        pdca.calib.summary(relation, "y", "p")
    assert pdca.roc.auc(relation, "y", "p")["n"].item() == 600_000
    assert pdca.roc.auc(relation.filter("p < 0"), "y", "p").is_empty()


@pytest.mark.spark
@pytest.mark.filterwarnings("default")
def test_a_spark_frame_is_directed_to_condense(spark):
    with pytest.raises(pdca.InputError, match=r"Spark frame.*polars_dca\.condense"):
        pdca.roc.auc(spark.sql("SELECT 1 AS y, 0.5 AS p"), "y", "p")


def test_array_types_that_arrow_or_polars_lack():
    days = np.array([9, 9, 1, 2], dtype="m8[D]")
    rows = ROWS | {"p": np.array(ROWS["p"], dtype=">f8"), "days": days}
    result = pdca.roc.auc(rows, "y", "p", time="days", horizon=datetime.timedelta(5))
    assert result["auc"].item() == 0.75
    frame = pd.DataFrame(ROWS).assign(at=pd.Timestamp("2026-01-01 12:00+05:30"))
    assert pdca.roc.auc(frame, "y", "p", by="at")["at"].item() == frame["at"][0]


@pytest.mark.parametrize("convert", [lambda frame: frame, pa.table])
def test_a_half_hour_offset_keeps_the_local_month(convert):
    days = pd.to_datetime(["2024-02-01T02:00+05:30", "2024-02-15T12:00+05:30"])
    frame = convert(pd.DataFrame({"y": [0, 1], "p": [0.1, 0.5], "day": days}))
    assert pdca.calib.monitor_drift(frame, "y", "p", date="day")["n"].to_list() == [2]


def test_wide_decimals_and_calendar_intervals():
    wide = pa.decimal256(76, 38)
    table = pa.table(
        {
            "y": [1, 0],
            "p": pa.array([Decimal("0.3"), Decimal("0.1")], wide),
            "id": pa.array([2**60, 2**60 + 1], wide),
            "t": pa.array([pa.MonthDayNano([0, 2, 0]), pa.MonthDayNano([1, 0, 0])]),
        }
    )
    result = pdca.calib.summary(table, "y", "p", by="id", time="t", horizon=datetime.timedelta(10))
    assert result.select("id", "predicted", "n_events").rows() == [
        (2**60, 0.3, 1),
        (2**60 + 1, 0.1, 0),
    ]
