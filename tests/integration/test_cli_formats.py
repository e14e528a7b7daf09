"""Workbooks, Stata, SPSS and SAS files, encodings, percentages and dates."""

import gzip
import sys
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from polars_dca import InputError
from polars_dca.cli.selection import ColumnSelection
from polars_dca.cli.sources import Source, find_input_files, read_source
from tests.support.cohorts import simulate_cohort

SITES = ["Besançon", "Malmö", "Zürich Süd"]
FRAME = simulate_cohort(90, decimals=2).select(
    pl.col("y").cast(pl.Int64), "a", site=pl.Series(SITES * 30)
)
CODED = FRAME.with_columns(site=pl.Series([1, 2, 3] * 30))
LABELS = {"y": {0: "Alive", 1: "Dead"}, "site": dict(enumerate(SITES, 1))}
# Every risk equals a threshold, so a rounding error changes the counts.
THRESHOLDS = [risk for risk in FRAME["a"].unique().sort() if 0 < risk < 1]
ARGUMENTS = ["--outcome", "y", "--score", "a", "--by", "site", "--threshold", *THRESHOLDS]
ARGUMENTS += ["--metric", "auc", "brier", "flagged_rate"]
WRITERS = {
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "sas7bdat": pyreadstat.write_sas7bdat,
    "xpt": pyreadstat.write_xport,
    "csv": pl.DataFrame.write_csv,
    "parquet": pl.DataFrame.write_parquet,
    "xlsx": pl.DataFrame.write_excel,
}


@pytest.fixture
def assert_reads_as(command):
    def assert_same_table(frame, *arguments):
        expected = frame.dca.compute_metrics(
            "y", "a", by="site", thresholds=THRESHOLDS, metrics=ARGUMENTS[-3:], missing="drop"
        )
        actual = command.compute_table(*arguments, *ARGUMENTS)
        assert_frame_equal(actual.cast({"site": expected["site"].dtype}), expected)

    return assert_same_table


def write_file(frame, suffix, **options):
    WRITERS[suffix](frame, f"extract.{suffix}", **options)
    return f"extract.{suffix}"


def write_workbook(**sheets):
    """A cell is a value, or a pair of a value and its number format. Tables start at C2."""
    with xlsxwriter.Workbook("extract.xlsx") as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows, 1):
                for column_index, cell in enumerate(row, 2):
                    value, number_format = cell if isinstance(cell, tuple) else (cell, "General")
                    cell_format = workbook.add_format({"num_format": number_format})
                    sheet.write(row_index, column_index, value, cell_format)
    return "extract.xlsx"


def build_rows(*risk_formatters):
    """The rows of FRAME, whose risks are formatted by each function in turn."""
    rows = enumerate(FRAME.rows())
    count = len(risk_formatters)
    return [FRAME.columns, *([y, risk_formatters[i % count](a), site] for i, (y, a, site) in rows)]


def read_columns(path, **roles):
    source = Source(path, [Path(path)], None, None, None, None)
    selection = ColumnSelection(**{"outcome": "y", "labels": [], "numbers": [], "keys": []} | roles)
    return read_source(source, selection).frame.lazy().collect()


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_with_risks_and_with_percentages(assert_reads_as, command, suffix):
    assert_reads_as(FRAME, path := write_file(FRAME, suffix))
    assert "largest number in column 'a'" in command.capture_error(path, *ARGUMENTS, "--percent")
    write_file(FRAME.with_columns((pl.col("a") * 100).round()), suffix)
    assert_reads_as(FRAME, path, "--percent")
    assert "pass --percent" in command.capture_error(path, *ARGUMENTS)


@pytest.mark.parametrize("suffix", [*WRITERS, "csv.gz"])
def test_a_damaged_file_gives_one_message(command, suffix):
    for content in (b"", gzip.compress(FRAME.write_csv().encode())[:200]):
        Path(f"extract.{suffix}").write_bytes(content)
        assert command.capture_error(f"extract.{suffix}", *ARGUMENTS).count("\n") == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings_open_without_a_flag(assert_reads_as, encoding):
    content = FRAME.write_csv(line_terminator="\r\n").encode(encoding)
    Path("extract.csv").write_bytes(content)
    Path("extract.CSV.gz").write_bytes(gzip.compress(content))
    assert_reads_as(FRAME, "extract.csv")
    assert_reads_as(FRAME, "extract.CSV.gz")


def test_an_explicit_encoding_is_used(assert_reads_as, command):
    Path("extract.csv").write_text(FRAME.write_csv(), "cp850")
    assert_reads_as(FRAME, "extract.csv", "--encoding", "cp850")
    for encoding in ("utf-8", "unknown"):
        assert encoding in command.capture_error("extract.csv", *ARGUMENTS, "--encoding", encoding)


def test_the_encoding_is_detected_from_the_whole_file(command):
    Path("extract.csv").write_text("y,site\n" + "0,North\n" * 50_000 + "1,Malmö\n", "utf-8")
    assert read_columns("extract.csv", keys=["site"])["site"][-1] == "Malmö"


def test_a_workbook_with_a_title_empty_rows_and_numbers_as_text(assert_reads_as, command):
    _, *rows = build_rows(float, lambda risk: f" {risk} ".replace(".", ","))
    rows = [["Ward 7"], [], ["Y ", "A", " Site"], *rows[:9], [], [" "], *rows[9:]]
    path = write_workbook(data=[*rows, [1, "n/a", "Malmö"], [None, 0.5, "Malmö"]])
    assert "missing" in command.capture_error(path, *ARGUMENTS)
    extra = pl.DataFrame({"y": [1, None], "a": [None, 0.5], "site": "Malmö"})
    assert_reads_as(pl.concat([FRAME, extra]), path, "--missing", "drop")


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_rows_that_are_not_observations_are_named(command, suffix):
    total = FRAME.select(y=None, a=pl.col("a").sum(), site=pl.lit("Total"))
    note = FRAME.select(y=None, a=None, site=pl.lit("(name)"))
    for parts, flags, cause in [
        ([FRAME, total], [], "is a total"),
        ([FRAME, total], ["--percent", "--missing", "drop"], "is a total"),
        ([note, FRAME], [], "row of units"),
        ([FRAME, note], [], "footer"),
        ([FRAME.clear()], ["--event", "Dead"], "no usable rows"),
    ]:
        path = write_file(pl.concat(parts, how="vertical_relaxed"), suffix)
        assert cause in command.capture_error(path, *ARGUMENTS, *flags)
    path = write_file(pl.concat([note, FRAME, note], how="vertical_relaxed"), suffix)
    table = command.compute_table(path, *ARGUMENTS, "--missing", "drop")
    assert table.filter(metric="auc")["n"].sum() == FRAME.height


def test_numeric_cells_keep_their_digits_beside_decimal_commas(command):
    risks = [1.234e-12, 0.123456789012345, 1.234]
    path = write_workbook(data=[["y", "a"], *([True, each] for each in risks), [False, "0,5"]])
    expected = {"y": [True, True, True, False], "a": [*risks, 0.5]}
    assert read_columns(path, numbers=["a"]).to_dict(as_series=False) == expected


def test_a_sheet_is_chosen_by_its_columns_or_by_name(assert_reads_as, command):
    rows = build_rows(float)
    assert_reads_as(FRAME, write_workbook(empty=[], notes=[["y", "site"]], data=rows))
    path = write_workbook(training=rows[:40], validation=rows, empty=[])
    assert "['training', 'validation']. Name one with --sheet" in command.capture_error(
        path, *ARGUMENTS
    )
    assert_reads_as(FRAME, path, "--sheet", "Validation")
    assert "'training'" in command.capture_error(path, *ARGUMENTS, "--sheet", "test")
    assert "is empty" in command.capture_error(path, *ARGUMENTS, "--sheet", "empty")
    assert "workbook" in command.capture_error(write_file(FRAME, "csv"), *ARGUMENTS, "--sheet", "a")


def test_a_percentage_is_divided_once(assert_reads_as):
    scaled = [lambda risk: (risk, "0.0%"), lambda risk: f"{risk:.0%}"]
    plain = [lambda risk: round(risk * 100), lambda risk: (round(risk * 100), '0"%"')]
    assert_reads_as(FRAME, write_workbook(data=build_rows(*scaled)))
    assert_reads_as(FRAME, write_workbook(data=build_rows(*scaled)), "--percent")
    assert_reads_as(FRAME, write_workbook(data=build_rows(*scaled, *plain)), "--percent")
    header, *rows = build_rows(scaled[1], lambda risk: f"{risk * 100:.0f}")
    path = write_file(pl.DataFrame(rows, header, orient="row"), "csv")
    assert_reads_as(FRAME, path, "--percent")


def test_single_precision_percentages_reach_their_thresholds(assert_reads_as):
    frame = FRAME.with_columns((pl.col("a") * 100).round().cast(pl.Float32))
    assert_reads_as(FRAME, write_file(frame, "parquet"), "--percent")


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels(assert_reads_as, command, suffix):
    path = write_file(CODED, suffix, variable_value_labels=LABELS)
    for event in ([], ["--event", "dead"], ["--event", "1"]):
        assert_reads_as(FRAME, path, *event)
    assert_reads_as(FRAME.with_columns(y=1 - pl.col("y")), path, "--event", "Alive")
    assert "'Alive'" in command.capture_error(path, *ARGUMENTS, "--event", "Died")


def test_ambiguous_value_labels(command):
    labels = {"y": {0: "1", 1: "2"}, "site": {1: "Other", 2: "Other"}}
    path = write_file(CODED, "dta", variable_value_labels=labels)
    assert "matches 2" in command.capture_error(path, *ARGUMENTS, "--event", "1")
    sites = command.compute_table(path, *ARGUMENTS)["site"].unique(maintain_order=True)
    assert sites.to_list() == ["Other (1)", "Other (2)", "3"]


def test_a_labeled_competing_event(command):
    frame = simulate_cohort().select("cause", "a", "t")
    path = write_file(frame, "sav", variable_value_labels={"cause": {1: "Relapse", 2: "Death"}})
    options = ["--outcome", "cause", "--score", "a", "--time", "t", "--horizon", 5]
    actual = command.compute_table(path, *options, "--competing", "Death")
    expected = frame.dca.compute_metrics("cause", "a", time="t", horizon=5, competing=2)
    assert_frame_equal(actual, expected)


@pytest.mark.parametrize("suffix", ["sas7bdat", "xpt"])
def test_sas_labels_come_from_a_catalog(assert_reads_as, monkeypatch, suffix):
    # pyreadstat cannot write a catalog.
    catalog = SimpleNamespace(value_labels={"VITAL": LABELS["y"], "SITE": LABELS["site"]})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: (None, catalog))
    path = write_file(CODED, suffix, variable_format={"y": "VITAL.", "site": "SITE12."})
    Path("formats.sas7bcat").touch()
    assert_reads_as(CODED, path)
    assert_reads_as(FRAME, path, "--catalog", "formats.sas7bcat", "--event", "Dead")


@pytest.mark.parametrize(
    ("suffix", "codes", "option"),
    [
        ("dta", ["a", "z"], "missing_user_values"),
        ("sas7bdat", ["A", "_"], "missing_user_values"),
        ("sav", [9, -99], "missing_ranges"),
    ],
)
def test_special_missing_values(assert_reads_as, command, suffix, codes, option):
    rows = [*FRAME.rows(), (codes[0], 0.5, "Malmö"), (1, codes[1], "Malmö")]
    frame = pd.DataFrame(rows, columns=FRAME.columns)
    path = write_file(frame, suffix, **{option: {"y": codes[:1], "a": codes[1:]}})
    assert "missing" in command.capture_error(path, *ARGUMENTS)
    extra = pl.DataFrame({"y": [None, 1], "a": [0.5, None], "site": "Malmö"})
    assert_reads_as(pl.concat([FRAME, extra]), path, "--missing", "drop")


def test_stata_floats_reach_their_thresholds(assert_reads_as, command):
    frame = FRAME.cast({"a": pl.Float32})
    frame.to_pandas().to_stata("extract.dta", write_index=False, version=118)
    assert_reads_as(frame, "extract.dta")


def test_a_missing_extra_gives_its_install_command(command, monkeypatch):
    path = write_file(FRAME, "dta")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    assert 'pip install ".[readstat]"' in command.capture_error(path, *ARGUMENTS)


DATES = pl.DataFrame({"y": [0, 1, 0], "day": [date(2024, 2, 1), date(2024, 1, 31), None]})


@pytest.mark.parametrize("suffix", WRITERS)
def test_dates_in_each_format(command, suffix):
    for frame in (DATES, DATES.cast({"day": pl.String})):
        assert read_columns(write_file(frame, suffix), dates=["day"])["day"].equals(DATES["day"])


def test_a_stata_date_with_a_display_format(command):
    days = DATES.with_columns((pl.col("day") - date(1960, 1, 1)).dt.total_days())
    path = write_file(days, "dta", variable_format={"day": "%tdDD/NN/CCYY"})
    assert read_columns(path, dates=["day"])["day"].equals(DATES["day"])


@pytest.mark.parametrize(
    "date_format",
    [
        *("%d/%m/%Y", "%-m/%-d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y%m%d", "%d %b %Y", "%B %-d, %Y"),
        *("%d%b%Y:23:59:00", "%Y-%m-%dT23:30:00.5-05:00", "%m/%d/%Y 1:05 PM"),
    ],
)
def test_dates_as_text(command, date_format):
    frame = DATES.with_columns(pl.col("day").dt.to_string(date_format).fill_null("NA"))
    assert read_columns(write_file(frame, "csv"), dates=["day"])["day"].equals(DATES["day"])


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["01/01/2024", "01/02/2024"], "in '01/02/2024', either the day or the month"),
        (["31/01/2024", "01/31/2024"], "'01/31/2024', .* format of '31/01/2024'"),
        (["2024-01-31", "2024-02-30"], "'2024-02-30'"),
        (["31/01/24", "01/02/24"], "four-digit year"),
        (["45322", "45323"], "'45322'.* serial number"),
    ],
)
def test_ambiguous_and_invalid_dates(command, texts, cause):
    with pytest.raises(InputError, match=cause):
        read_columns(write_file(pl.DataFrame({"y": [0, 1], "day": texts}), "csv"), dates=["day"])


@pytest.mark.parametrize("label", ["Coruña", "Tromsø", "µg", "Œil – 5 €"])  # noqa: RUF001
def test_a_single_windows_1252_label_is_unchanged(command, label):
    Path("extract.csv").write_bytes(f"y,site\n0,{label}\n1,North\n".encode("cp1252"))
    assert read_columns("extract.csv", keys=["site"])["site"].to_list() == [label, "North"]


@pytest.mark.parametrize("title", ["", "Extract\n", '"Extract of 2" nails\n', '"Unclosed title\n'])
@pytest.mark.parametrize("separator", ",;")
def test_a_header_cell_may_span_lines(command, separator, title):
    content = 'id,"Smoker\n(0/1)",y,s,note\n1,1,0,.1,\n2,0,1,.9,\n'.replace(",", separator)
    Path("extract.csv").write_text(title + content)
    assert read_columns("extract.csv", numbers=["s"]).select("y", "s").rows() == [
        (0, 0.1),
        (1, 0.9),
    ]


@pytest.mark.parametrize(
    ("separator", "scores", "expected"),
    [
        (";", ["800", "1.200"], None),
        (";", ["800", "1,200"], None),
        ("\t", ["4,512", "1,200"], None),
        (";", [".", "800", "1.200"], None),
        (";", ["800,5", "1.200"], [800.5, 1200]),
        ("\t", ["4.512", "1.200"], [4.512, 1.2]),
        (",", ["800", '"1,200"'], [800, 1200]),
        (",", ["8", "1.125"], [8, 1.125]),
    ],
)
def test_a_mark_before_three_digits_is_not_guessed(command, separator, scores, expected):
    Path("extract.csv").write_text(
        f"y{separator}s\n" + "".join(f"1{separator}{s}\n" for s in scores)
    )
    if expected is None:
        with pytest.raises(InputError, match="for decimals or for thousands"):
            read_columns("extract.csv", numbers=["s"])
    else:
        assert read_columns("extract.csv", numbers=["s"])["s"].to_list() == expected


@pytest.mark.parametrize("ending", ["", ","])
def test_a_shifted_row_is_found_though_its_last_field_is_empty(command, ending):
    def read_rows(*rows):
        Path("extract.csv").write_text("y,name,s,note\n" + "".join(f"{r}{ending}\n" for r in rows))
        return read_columns("extract.csv", numbers=["s"])["s"].to_list()

    assert read_rows("0,Lee,0.1,", ",,,,,", '1,"Roe,\nJo",0.9,') == [0.1, 0.9]
    assert read_rows("0,Lee,0.1,a", "1,Roe,0.9,b,") == [0.1, 0.9]
    with pytest.raises(InputError, match="1 row with more fields"):
        read_rows("0,Lee,0.1,", "1,Roe,2,0.9,")


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json"])
def test_a_versioned_table_is_rejected(tmp_path, log):
    FRAME.write_parquet(tmp_path / "part.parquet")
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).touch()
    with pytest.raises(InputError, match="include deleted rows"):
        find_input_files(str(tmp_path))


def test_a_score_may_be_true_or_false(command):
    Path("extract.csv").write_text("y,s\n0,TRUE\n1,NA\n1,false\n")
    assert read_columns("extract.csv", numbers=["s"])["s"].to_list() == [True, None, False]


def test_an_interval_column_of_a_database_is_a_duration(command):
    with duckdb.connect("study.duckdb") as connection:
        connection.execute("CREATE TABLE stays AS SELECT 1 AS y, to_days(3) AS t").complete()
    assert read_columns("study.duckdb", numbers=["t"])["t"].item() == timedelta(3)
