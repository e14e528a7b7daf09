"""The `alerts` macros against a plain loop over each encounter, and against the methods."""

from datetime import UTC, datetime, timedelta

import duckdb
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_dca as pdca
from tests.integration.test_macro_environment import SETTINGS
from tests.support.engines import format_macro_call
from tests.support.timelines import COLUMNS, HOUR, iterate_encounters, simulate_timelines

PREDICTIONS, ENCOUNTERS = simulate_timelines(0)
METHODS = ["label_predictions", "aggregate_encounters"]
parametrize_methods = pytest.mark.parametrize("method", METHODS)


@pytest.fixture(scope="module")
def connection():
    """Every setting differs from its default. London's clocks change within the timelines."""
    with duckdb.connect(config={"threads": 1}) as connection:
        for name, value in (SETTINGS | {"TimeZone": "Europe/London"}).items():
            connection.execute(f"SET {name} = '{value}'").complete()
        pdca.install_macros(connection)
        yield connection


def format_call(method, predictions="predictions", scores="score", **options):
    arguments = [predictions, scores] if method == "aggregate_encounters" else [predictions]
    options = {"encounters": "stays"} | COLUMNS | options
    return format_macro_call(f"alerts.{method}", *arguments, **options)


def run_query(connection, query, predictions=PREDICTIONS, encounters=ENCOUNTERS):
    for name, frame in {"predictions": predictions, "stays": encounters}.items():
        connection.execute(f"DROP TABLE IF EXISTS {name}").complete()
        connection.from_arrow(frame.to_arrow()).create(name)
    result = connection.sql(query).pl()
    return result.with_columns(cs.datetime(time_zone="*").dt.convert_time_zone("UTC"))


def assert_matches_method(connection, method, predictions, encounters, scores="score", **options):
    query = f"FROM {format_call(method, scores=scores, **options)}"
    actual = run_query(connection, query, predictions, encounters)
    arguments = [scores] if method == "aggregate_encounters" else []
    expected = getattr(predictions.alerts, method)(
        *arguments, encounters=encounters, **COLUMNS | options
    )
    assert_frame_equal(actual, expected, check_row_order=False)


@pytest.mark.parametrize(
    ("window", "lead", "arguments"),
    [
        (None, 0 * HOUR, ""),
        (6 * HOUR, 0 * HOUR, ", \"window\" := '6h', lead := '0s'"),
        (0 * HOUR, HOUR, ', "window" := INTERVAL 0 HOUR, lead := INTERVAL 60 MINUTE'),
        (24 * HOUR, 2 * HOUR, ", \"window\" := INTERVAL 1 DAY, lead := '1h60m'"),
        (3 * HOUR, 24 * HOUR, ", \"window\" := '10800000ms', lead := '1d'"),
    ],
)
def test_labels_and_maxima_match_the_loop(connection, window, lead, arguments):
    predictions, encounters = simulate_timelines(1, 300)
    expected_labels, expected_maxima = [], []
    for encounter, rows in iterate_encounters(predictions, encounters, window, lead):
        stay, outcome = encounter["stay"], int(encounter["onset"] is not None)
        expected_labels += [(stay, *row) for row in rows if row[2] is not None]
        scores = [score for _, score, label in rows if label == outcome]
        expected_maxima.append((stay, max(scores, default=-1), outcome, len(scores)))
    labels, maxima = (
        run_query(
            connection,
            f"FROM {format_call(method, stop='stop').removesuffix(')')}{arguments})",
            predictions,
            encounters,
        ).rows()
        for method in METHODS
    )
    assert sorted(labels) == sorted(expected_labels)
    assert maxima == sorted(expected_maxima)


@parametrize_methods
@pytest.mark.parametrize(
    "options",
    [
        {"by": "ward", "cluster": "patient"},
        {"by": ["ward"], "cluster": "ward"},
        {"cluster": "stay"},
    ],
)
def test_columns_and_types_match_the_method(connection, method, options):
    predictions = PREDICTIONS.with_columns(
        (pl.col("score") / 10 + 0.5).cast(pl.Float32).alias("p.new"),
        name=pl.col("score") > 6,
        key="at",
    ).cast({"stay": pl.Int16})
    scores = ["score", "p.new", "name"]
    assert_matches_method(connection, method, predictions, ENCOUNTERS, scores, **options)


@parametrize_methods
def test_composite_keys_match_by_name_and_case(connection, method):
    key = {
        "site": pl.col("stay").mod(2).replace_strict({0: "a", 1: "A"}),
        "stay": pl.col("stay") // 2,
    }
    predictions = PREDICTIONS.with_columns(**key).select("site", "stay", "at", "score")
    encounters = ENCOUNTERS.with_columns(**key)
    assert_matches_method(connection, method, predictions, encounters, key=["stay", "site"])


@parametrize_methods
@pytest.mark.parametrize(
    ("timestamp", "onset"),
    [
        (pl.col("at").dt.replace_time_zone(None), pl.col("onset").dt.date()),
        (
            pl.col("at").dt.cast_time_unit("ns") - pl.duration(nanoseconds=1, time_unit="ns"),
            pl.col("onset").dt.convert_time_zone("Asia/Kolkata"),
        ),
        (
            pl.col("at").dt.replace_time_zone(None).dt.cast_time_unit("ns")
            + pl.duration(nanoseconds=1, time_unit="ns"),
            pl.col("onset").dt.replace_time_zone(None).dt.cast_time_unit("ms"),
        ),
    ],
    ids=["date", "zoned nanoseconds", "naive nanoseconds"],
)
def test_time_types(connection, method, timestamp, onset):
    frames = PREDICTIONS.with_columns(timestamp), ENCOUNTERS.with_columns(onset)
    assert_matches_method(connection, method, *frames, window="4h", lead=HOUR)


@parametrize_methods
def test_missing_values_can_be_dropped(connection, method):
    predictions = PREDICTIONS.with_columns(
        pl.when(pl.col("score") != -1).then("at"),
        other=pl.col("score").cast(float).replace({8: float("nan"), 7: None}),
    )
    scores = ["score", "other"]
    assert_matches_method(connection, method, predictions, ENCOUNTERS, scores, missing="drop")


@parametrize_methods
def test_encounters_without_any_prediction(connection, method):
    assert_matches_method(connection, method, PREDICTIONS.clear(), ENCOUNTERS)


def test_a_filter_on_the_result_does_not_change_the_lowest_score(connection):
    query = f"SELECT score FROM {format_call('aggregate_encounters')} WHERE stay = 7"
    assert run_query(connection, query, PREDICTIONS.filter(pl.col("stay") != 7)).item() == -1


@parametrize_methods
def test_predictions_are_streamed(method):
    """The predictions have 48 MB, and the connection cannot spill."""
    with duckdb.connect(config={"threads": 1, "temp_directory": ""}) as connection:
        pdca.install_macros(connection)
        connection.execute("""
            CREATE VIEW predictions AS
            SELECT i % 1000 AS stay, make_timestamp(i) AS "at", i AS score FROM range(2000000) t(i);
            CREATE TABLE stays AS SELECT range AS stay, DATE '2025-01-01' AS onset FROM range(1000);
            SET memory_limit = '30MB';
        """).complete()
        query = f"SELECT max(score), min(outcome) FROM {format_call(method)}"
        assert connection.execute(query).fetchall() == [(1_999_999, 1)]


def test_files_and_ctes_compose_with_other_macros(connection, tmp_path):
    PREDICTIONS.write_parquet(tmp_path / "predictions.parquet")
    path = str(tmp_path / "*.parquet")
    call = format_call("aggregate_encounters", path, encounters="encounters")
    query = f"""
        WITH encounters AS (FROM stays), maxima AS (FROM {call})
        SELECT auc FROM roc_auc('maxima', 'outcome', 'score')
    """
    maxima = PREDICTIONS.alerts.aggregate_encounters("score", encounters=ENCOUNTERS, **COLUMNS)
    expected = maxima.roc.auc("outcome", "score")["auc"].item()
    assert run_query(connection, query).item() == pytest.approx(expected)


@parametrize_methods
@pytest.mark.parametrize(
    ("predictions", "encounters", "options", "message"),
    [
        (
            PREDICTIONS,
            ENCOUNTERS.filter(pl.col("stay") > 9),
            {},
            rf"'stay' has {(PREDICTIONS['stay'] <= 9).sum()} rows with a key that is not in",
        ),
        (PREDICTIONS, ENCOUNTERS.clear(), {}, "a key that is not in `encounters`"),
        (
            PREDICTIONS.with_columns(PREDICTIONS["stay"].clone().scatter(0, None)),
            ENCOUNTERS,
            {"missing": "drop"},
            "1 row with a key that is not in",
        ),
        (
            PREDICTIONS,
            pl.concat([ENCOUNTERS, ENCOUNTERS.filter(stay=7)]),
            {},
            r"2 rows with a duplicate key \(for example encounter 7\)",
        ),
        (
            PREDICTIONS,
            ENCOUNTERS.with_columns(pl.col("stay").replace(7, None)),
            {},
            "1 row with a missing key",
        ),
        (
            PREDICTIONS.with_columns(pl.col("at").dt.replace_time_zone(None)),
            ENCOUNTERS,
            {},
            "'onset' has a time zone, and column 'at' has none",
        ),
        (
            PREDICTIONS,
            ENCOUNTERS.with_columns(pl.col("stop").dt.date()),
            {"stop": "stop"},
            "'stop' has none",
        ),
        (
            PREDICTIONS.with_columns(stay=pl.format("s{}", "stay")),
            ENCOUNTERS,
            {},
            "type VARCHAR in the predictions, and BIGINT",
        ),
        (
            PREDICTIONS.with_columns(PREDICTIONS["at"].clone().scatter([0, 1], None)),
            ENCOUNTERS,
            {},
            "'at' has 2 rows with a missing value",
        ),
        (
            PREDICTIONS,
            ENCOUNTERS.with_columns(score=1),
            {"by": "score"},
            "'score' would be in the result twice",
        ),
        (PREDICTIONS, ENCOUNTERS, {"onset": "ward"}, "'ward' has type VARCHAR, but must hold"),
        (PREDICTIONS, ENCOUNTERS, {"timestamp": "score"}, "must hold dates or times"),
        (PREDICTIONS, ENCOUNTERS, {"window": "1mo"}, "`window` must have a fixed length"),
        (PREDICTIONS, ENCOUNTERS, {"window": "12 hours"}, "`window` must be a non-negative"),
        (PREDICTIONS, ENCOUNTERS, {"window": 12}, "`window` must be a non-negative"),
        (PREDICTIONS, ENCOUNTERS, {"lead": timedelta(hours=-1)}, "`lead` must be a non-negative"),
        (PREDICTIONS, ENCOUNTERS, {"missing": "skip"}, "`missing` must be one of"),
        (PREDICTIONS, ENCOUNTERS, {"key": []}, "`key` must name at least one column"),
    ],
)
def test_invalid_timelines(connection, method, predictions, encounters, options, message):
    """A filter and a projection on the result hide no error."""
    call = format_call(method, **options)
    query = f"SELECT count(*) FROM {call} WHERE outcome = 1 AND stay::VARCHAR > '4'"
    with pytest.raises(duckdb.InvalidInputException, match=message):
        run_query(connection, query, predictions, encounters)


@parametrize_methods
@pytest.mark.parametrize(
    ("name", "year"), [*(("onset", year) for year in (9999, 2262, 2099, 1900)), ("stop", 1900)]
)
def test_sentinel_dates_are_rejected(connection, method, name, year):
    encounters = ENCOUNTERS.with_columns(pl.col(name).fill_null(datetime(year, 4, 1, tzinfo=UTC)))
    message = f"'{name}' of `encounters` has {ENCOUNTERS[name].null_count()} rows .* sentinel"
    with pytest.raises(duckdb.InvalidInputException, match=message):
        run_query(connection, f"FROM {format_call(method, stop='stop')}", encounters=encounters)
    arguments = ["score"] if method == "aggregate_encounters" else []
    with pytest.raises(pdca.InputError, match=message):
        getattr(PREDICTIONS.alerts, method)(
            *arguments, encounters=encounters, stop="stop", **COLUMNS
        )


@parametrize_methods
def test_a_sentinel_stop_in_the_future_is_accepted(connection, method):
    stop = pl.col("stop").fill_null(datetime(9999, 12, 30, tzinfo=UTC))
    encounters = ENCOUNTERS.with_columns(stop)
    assert_matches_method(connection, method, PREDICTIONS, encounters, stop="stop")


def test_an_interval_of_months_is_rejected(connection):
    call = format_call("label_predictions").removesuffix(")")
    with pytest.raises(duckdb.InvalidInputException, match="`lead` must have a fixed length"):
        run_query(connection, f"FROM {call}, lead := INTERVAL 1 MONTH)")


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (pl.col("score").replace(3, None), "'other' has .* rows with a missing value"),
        (pl.col("score").cast(float).replace(3, float("nan")), "'other' has .* a missing value"),
        (pl.col("score").cast(str), "'other' has type VARCHAR, but it must be numbers"),
    ],
)
def test_invalid_scores(connection, score, message):
    query = f"FROM {format_call('aggregate_encounters', scores=['score', 'other'])}"
    with pytest.raises(duckdb.InvalidInputException, match=message):
        run_query(connection, query, PREDICTIONS.with_columns(other=score))
