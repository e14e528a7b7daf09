"""Charts, pooling and reports, given mixed results and unusual labels; and report serialization."""

import json
import pickle
import struct
from xml.etree import ElementTree

import polars as pl
import pytest
import vl_convert

import polars_dca as pdca
from polars_dca import charts
from tests.support.cohorts import simulate_cohort

FRAME = simulate_cohort(600, decimals=12)
CHARTS = {
    "decision_curve": (charts.decision_curve, pdca.dca.net_benefit, {}),
    "difference": (charts.difference, pdca.dca.compare, {}),
    "roc": (charts.roc, pdca.roc.curve, {}),
    "precision_recall": (charts.precision_recall, pdca.roc.curve, {}),
    "calibration": (charts.calibration, pdca.calib.bins, {}),
    "forest": (lambda result: charts.forest(result, over="k"), pdca.roc.auc, {"by": "k"}),
    "drift": (lambda result: charts.drift(result, over="k"), pdca.roc.auc, {"by": "k"}),
}


def concatenate_analyses(compute, **options):
    """The results for two outcome columns, with an `analysis` column at the end."""
    return pl.concat(
        compute(FRAME, outcome, "a", **options).with_columns(analysis=pl.lit(outcome))
        for outcome in ("y", "failed")
    )


@pytest.mark.parametrize(("build_chart", "compute", "options"), CHARTS.values(), ids=CHARTS)
def test_an_extra_key_raises_unless_it_is_a_group_column(build_chart, compute, options):
    result = concatenate_analyses(compute, **options)
    for mixed in (result, result.drop("analysis")):
        with pytest.raises(pdca.InputError, match="several"):
            build_chart(mixed)
    chart = build_chart(result.select("analysis", pl.exclude("analysis")))
    assert {title.splitlines()[0] for title in chart.data["panel"].drop_nulls()} == {"y", "failed"}


def test_two_horizons_are_not_joined_into_one_line():
    result = pl.concat(
        FRAME.dca.net_benefit("failed", "a", time="t", horizon=horizon).with_columns(
            horizon=horizon
        )
        for horizon in (3, 5)
    )
    with pytest.raises(pdca.InputError, match="two horizons"):
        charts.decision_curve(result)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_pooling_rejects_repeated_sites(is_lazy):
    result = concatenate_analyses(pdca.roc.auc, by="site")
    with pytest.raises(pdca.InputError, match="several rows"):
        pdca.pool(result.lazy() if is_lazy else result, "auc", over="site").lazy().collect()
    keyed = result.select("analysis", pl.exclude("analysis"))
    assert pdca.pool(keyed, "auc", over="site")["k"].to_list() == [3, 3]


def test_unusual_labels_give_charts_and_a_report():
    groups = pl.Series(["a\0b", "c\x1ad", "e\u2028f", "constructor", "__proto__", "\uffff"] * 100)
    scores, by = ["constructor", "b\0\u2028"], ["g\x1a", "binary"]
    frame = FRAME.with_columns(groups.alias(by[0]), binary=pl.Series([b"\xff\0", b"a"] * 300))
    frame = frame.rename(dict(zip("ab", scores, strict=True)))
    chart = charts.decision_curve(
        frame.dca.net_benefit("y", scores, by=by[0], thresholds=[0.1, 0.3])
    )
    assert chart.data["panel"].drop_nulls().n_unique() == groups.n_unique()
    svg = ElementTree.fromstring(vl_convert.vegalite_to_svg(chart.to_dict()))
    assert "constructor" in "".join(svg.itertext())

    report = pdca.report(frame, "y", scores, by=by, title="\0")
    assert report.html.count("<svg") == 7
    assert not {"\0", "\x1a"} & set(report.html + repr(report))
    assert len(json.loads(report.to_json())["auc_by_group"]) == 2 * groups.n_unique()


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_pickled_report_contains_aggregates_only(is_lazy):
    frame = FRAME.with_columns(name=pl.lit("Patient Name"))
    weights = pl.lit(frame["w"]).alias("w")
    report = pdca.report(frame.lazy() if is_lazy else frame, "y", "a", by="site", weight=weights)
    content = pickle.dumps(report)
    assert b"Patient Name" not in content
    stored = {
        value for name in "abw" for value in frame[name] if struct.pack("d", value) in content
    }
    # A weighted count equals a row's weight where a threshold flags only that row.
    assert stored <= set(report.results["confusion"].unpivot(["tp", "fp"])["value"])
    assert pickle.loads(content).to_json() == report.to_json()


@pytest.mark.parametrize(
    "name", ["rows.parquet", "rows.CSV", "study.duckdb", "rows.csv.gz", "rows"]
)
def test_saving_does_not_overwrite_a_data_file(tmp_path, name):
    FRAME.write_parquet(path := tmp_path / name)
    (link := tmp_path / "link.html").symlink_to(path)
    report = pdca.report(FRAME, "y", "a")
    for target in (path, link):
        with pytest.raises(pdca.InputError, match="HTML page"):
            report.save(target)
    assert pl.read_parquet(path).equals(FRAME)


def test_saving_replaces_an_earlier_page_under_any_name(tmp_path):
    (path := tmp_path / "report").touch()
    report = pdca.report(FRAME, "y", "a")
    report.save(path).write_text(report.html + "edited", "utf-8")
    assert report.save(path).read_text("utf-8") == report.html
