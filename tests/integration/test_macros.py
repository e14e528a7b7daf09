"""The macros as DuckDB users meet them."""

import math
import shutil
import subprocess

import duckdb
import polars as pl
import pytest

import polars_dca as pdca
from polars_dca.macros import read_macro_sql
from tests.support.assertions import assert_close, assert_frames_close
from tests.support.cohorts import simulate_cohort
from tests.support.engines import Engine, format_macro_call, run_query
from tests.support.paths import PROJECT_DIRECTORY

FRAME = simulate_cohort()
AUC = FRAME.roc.auc("y", "a")["auc"].item()


@pytest.fixture
def database(tmp_path):
    FRAME.write_parquet(tmp_path / "cohort.parquet")
    with duckdb.connect(tmp_path / "study.duckdb") as connection:
        connection.read_parquet(str(tmp_path / "cohort.parquet")).create("cohort")
    return tmp_path / "study.duckdb"


def query_auc(connection, source="cohort", before=""):
    return connection.execute(
        f"{before} SELECT auc FROM roc_auc(?, 'y', 'a')", [source]
    ).fetchall()[0][0]


@pytest.mark.parametrize("read_only", [True, False])
def test_installing_leaves_a_database_file_as_it_is(database, read_only):
    with duckdb.connect(database, read_only=read_only) as connection:
        pdca.install_macros(connection)
        assert_close(query_auc(connection), AUC)
    with duckdb.connect(database) as connection, pytest.raises(duckdb.CatalogException):
        query_auc(connection)


def test_macros_can_be_stored(database):
    with duckdb.connect(database) as connection:
        pdca.install_macros(connection, persist=True)
    with duckdb.connect(database, read_only=True) as connection:
        assert_close(query_auc(connection.cursor()), AUC)


def test_every_kind_of_source(database, tmp_path):
    FRAME.with_columns(y=pl.col("y").replace_strict({0: "No", 1: "Yes"})).write_csv(
        tmp_path / "words.csv"
    )
    with duckdb.connect(database) as connection:
        pdca.install_macros(connection)
        connection.execute("CREATE SCHEMA ward; CREATE VIEW ward.cells AS FROM cohort")
        for source in ("ward.cells", str(tmp_path / "*.parquet")):
            assert_close(query_auc(connection, source), AUC)
        assert_close(query_auc(connection, "parts", "WITH parts AS (FROM cohort)"), AUC)
        expected_terms = connection.execute(
            "SELECT auc FROM roc_auc(?, 'y', 'a', event := 'Yes')", [str(tmp_path / "words.csv")]
        )
        assert_close(expected_terms.fetchall()[0][0], AUC)


@pytest.mark.parametrize("use_pyarrow", [False, True])
@pytest.mark.parametrize("column", ["y", "a", "w", "t"])
def test_nan_is_found_though_parquet_statistics_omit_it(tmp_path, column, use_pyarrow):
    frame, path = (
        FRAME.cast({"y": float}).with_columns(FRAME[column].cast(float).scatter(7, math.nan)),
        tmp_path / "nan.parquet",
    )
    frame.sort("y").write_parquet(path, row_group_size=50, use_pyarrow=use_pyarrow)
    for method in ("roc.auc", "calib.summary", "dca.net_benefit"):
        options = {"t": {"time": "t", "horizon": 5}, "w": {"weight": "w"}}.get(column, {})
        with pytest.raises(duckdb.Error, match="1 row with a missing"):
            run_query(f"FROM {format_macro_call(method, str(path), 'y', 'a', **options)}")
        options["missing"] = "drop"
        expected = Engine("eager")(method, frame, "y", "a", **options)
        assert_frames_close(
            run_query(f"FROM {format_macro_call(method, str(path), 'y', 'a', **options)}"), expected
        )
        assert_frames_close(
            Engine("lazy")(method, pl.scan_parquet(path), "y", "a", **options), expected
        )


def test_names_are_never_run_as_sql(database):
    with duckdb.connect(database) as connection:
        pdca.install_macros(connection)
        with pytest.raises(duckdb.Error, match="not found"):
            connection.execute(
                "FROM roc_auc('cohort', 'y', 'a\" FROM cohort; DROP TABLE cohort; --')"
            )
        assert_close(query_auc(connection), AUC)


def test_a_lazy_relation_is_a_frame_like_any_other(database):
    with duckdb.connect(database) as connection:
        lazy = connection.table("cohort").pl(lazy=True)
        for method in (pdca.roc.auc, pdca.dca.net_benefit, pdca.calib.bins):
            assert_frames_close(
                method(lazy, "y", ["a", "b"], by="site").collect(),
                method(FRAME, "y", ["a", "b"], by="site"),
            )


@pytest.mark.parametrize("level", [0.5, 0.9, 0.999, 1 - 1e-7])
def test_any_level(engine, level):
    assert_frames_close(
        engine("calib.cox", FRAME, "y", "a", level=level),
        FRAME.calib.cox("y", "a", level=level),
        1e-7,
    )


@pytest.mark.skipif(not shutil.which("duckdb"), reason="the DuckDB shell is not on the PATH")
def test_the_files_load_in_the_shell(database):
    question = "SELECT auc FROM roc_auc('cohort', 'y', ['a']);"
    reads = "".join(
        f".read '{path}'\n" for path in sorted((PROJECT_DIRECTORY / "sql").glob("*.sql"))
    )
    for flags, script in ((["-readonly"], read_macro_sql(temporary=True)), ([], reads)):
        shell = ["duckdb", "-bail", "-csv", "-noheader", *flags, str(database)]
        result = subprocess.run(
            shell, input=script + question, capture_output=True, text=True, check=True
        )
        assert_close(float(result.stdout), AUC)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("roc_auc('cohort', 'failed', 'a', time := 't', horizon := '3 days')", "of type VARCHAR"),
        ("roc_auc('cohort', 'y', 'a', \"interval\" := NULL)", "`interval` must be .* got NULL"),
        ("roc_best_cutoff('cohort', 'y', 'a', method := NULL)", "`method` must be .* got NULL"),
        ("calib_fit('cohort', 'y', 'a', method := NULL)", "`method` must be .* got NULL"),
        ("calib_bins('cohort', 'y', 'a', bins := NULL)", "`bins` must be a whole number"),
        ("calib_bins('cohort', 'y', 'a', strategy := NULL)", "`strategy` must be .* got NULL"),
        ("dca_at_capacity('cohort', 'y', 'a', rates := NULL)", "`rates` needs at least one"),
        ("calib_apply('repaired', 'fit', 'a')", "'a_recal' exists already"),
    ],
)
def test_arguments_that_only_sql_can_get_wrong(call, message):
    cohort = simulate_cohort()
    tables = {"repaired": cohort.with_columns(A_Recal=0), "fit": cohort.calib.fit("y", "a")}
    with pytest.raises(duckdb.InvalidInputException, match=message):
        run_query(f"FROM {call}", cohort=cohort, **tables)
