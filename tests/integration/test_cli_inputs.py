"""The command protects its input files, and reads quotes and keys without losing rows."""

import io
import json

import duckdb
import polars as pl
import pytest

from polars_dca.cli import main
from tests.support.cohorts import simulate_cohort

FRAME = simulate_cohort(400).select("y", "a", "site", "id")
ARGUMENTS = ["--outcome", "y", "--score", "a", "--json"]


@pytest.fixture
def run_report(capsys):
    """Run the command. Return the JSON results, or the message if `exit_code` is not 0."""

    def run_command(path, *arguments, exit_code=0):
        actual_code = main(["report", str(path), *ARGUMENTS, *map(str, arguments)])
        captured = capsys.readouterr()
        assert actual_code == exit_code, captured.err
        return captured.err if exit_code else json.loads(captured.out)

    return run_command


@pytest.fixture(params=["csv", "parquet", "duckdb"])
def write_extract(request, tmp_path):
    def write_frame(frame):
        path = tmp_path / f"extract.{request.param}"
        if request.param == "duckdb":
            with duckdb.connect(path) as connection:
                connection.from_arrow(frame.to_arrow()).create("cohort")
        else:
            getattr(frame, f"write_{request.param}")(path)
        return path

    return write_frame


def get_group_sizes(results):
    return {row["site"]: row["n"] for row in results["summary_by_group"]}


def write_partitions(directory, *sites):
    for site in sites:
        FRAME.drop("site").write_parquet(directory / f"site={site}" / "0.parquet", mkdir=True)


@pytest.mark.parametrize("source", ["extract", "extract/*/*.parquet"])
def test_the_output_cannot_be_an_input(run_report, tmp_path, source):
    write_partitions(tmp_path / "extract", 7, 8)
    partition = tmp_path / "extract/site=7/0.parquet"
    content = partition.read_bytes()
    (tmp_path / "symbolic.html").symlink_to(partition)
    (tmp_path / "hard.html").hardlink_to(partition)
    for output in (partition, tmp_path / "symbolic.html", tmp_path / "hard.html"):
        assert "overwrite" in run_report(tmp_path / source, "-o", output, exit_code=2)
    assert "HTML" in run_report(tmp_path / source, "-o", partition.with_stem("1"), exit_code=2)
    assert partition.read_bytes() == content


def write_notes(path, notes, separator, position=2):
    rows = [["y", "a"], *map(list, FRAME.select("y", "a").cast(pl.String).rows())]
    for index, row in enumerate(rows):
        row.insert(position, notes.get(index, "note"))
    path.write_text("".join(separator.join(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize(
    "notes", [{50: '"dizzy', 300: '2"'}, {50: '"dizzy', 51: '2"'}, {50: '"dizzy'}]
)
def test_an_unclosed_quote_raises(run_report, tmp_path, notes, separator, position):
    path = write_notes(tmp_path / "extract.txt", notes, separator, position)
    assert "Line 51 " in run_report(path, exit_code=2)


@pytest.mark.parametrize("notes", [{50: '2"', 300: '3"'}, {50: '"a" b'}, {50: '"two\nlines"'}])
def test_unambiguous_quotes_keep_every_row(run_report, tmp_path, notes):
    path = write_notes(tmp_path / "extract.tsv", notes, "\t")
    assert run_report(path)["summary"][0]["n"] == 400


@pytest.mark.parametrize("sites", [("007", "7"), ("1.1", "1.10"), ("1e3", "1000"), ("007", "008")])
def test_keys_that_resemble_numbers_stay_distinct(run_report, tmp_path, sites):
    write_partitions(tmp_path / "extract", *sites)
    FRAME.with_columns(site=pl.Series(sites * 200)).write_csv(tmp_path / "extract.csv")
    for source, size in (("extract", 400), ("extract.csv", 200)):
        results = run_report(tmp_path / source, "--by", "site")
        assert get_group_sizes(results) == dict.fromkeys(sites, size)


def test_integer_keys_written_as_floats_are_the_same_keys(run_report, tmp_path):
    sites = pl.Series(["7", "7.0", "10.0", "10"] * 100)
    FRAME.with_columns(site=sites).write_csv(path := tmp_path / "extract.csv")
    assert get_group_sizes(run_report(path, "--by", "site")) == {7: 200, 10: 200}


def test_an_ascii_output_stream_gets_escaped_names(monkeypatch, tmp_path):
    FRAME.rename({"a": "modèle"}).write_csv(path := tmp_path / "extract.csv")
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
    monkeypatch.setattr("polars_dca.Report.html", "")
    output = tmp_path / "report.html"
    assert (
        main(["report", str(path), "--outcome", "y", "--score", "modèle", "-o", str(output)]) == 0
    )
    stream.seek(0)
    assert r"mod\xe8le" in stream.read()


def test_missing_value_markers_are_not_a_cluster(run_report, write_extract):
    clusters = ["NULL", "NA", " n/a ", "\\N", ""] * 8 + [f"P{index // 2}" for index in range(360)]
    path = write_extract(FRAME.with_columns(id=pl.Series(clusters)))
    assert "'id' has 40 rows with a missing" in run_report(path, "--cluster", "id", exit_code=2)
    assert run_report(path, "--cluster", "id", "--missing", "drop")["summary"][0]["n"] == 360


def test_invisible_differences_are_one_group(run_report, write_extract):
    spellings = ["North Wing", "North\xa0Wing", "North  Wing ", "\u200bNorth Wing"]
    path = write_extract(FRAME.with_columns(site=pl.Series(spellings * 100)))
    assert get_group_sizes(run_report(path, "--by", "site")) == {"North Wing": 400}


def test_invisible_differences_in_an_outcome_are_merged_or_named(run_report, write_extract):
    labels = ["in hospital", "in\xa0hospital", "at home", "at home"]
    path = write_extract(FRAME.with_columns(y=pl.Series(labels * 100)))
    if path.suffix == ".csv":
        assert run_report(path, "--event", "in hospital")["summary"][0]["n_events"] == 200
    else:
        assert r"'in\xa0hospital'" in run_report(path, "--event", "in hospital", exit_code=2)
