"""Every interface applies the counts of a condensed frame without being told."""

import json

import polars as pl
import pytest

import polars_dca as pdca
from polars_dca.cli import main
from tests.support.assertions import assert_close, assert_frames_close
from tests.support.cohorts import parametrize_methods, simulate_cohort

FRAME = simulate_cohort()
CONDENSED = pdca.condense(FRAME, "y", "a", by="site")


@parametrize_methods
def test_methods_apply_the_counts(polars_engine, method, arguments):
    frame = CONDENSED.with_columns(b=pl.col("a") ** 2)
    assert_frames_close(
        polars_engine(method, frame, "y", "a", **arguments),
        polars_engine(method, frame.drop("condensed_cells"), "y", "a", count="count", **arguments),
    )


def test_expressions_apply_the_counts():
    score = pl.col("a")
    statistics = {
        "auc": score.roc.auc("y"),
        "average_precision": score.roc.average_precision("y"),
        "brier": score.calib.brier("y"),
        "oe": score.calib.oe("y"),
        "net_benefit": score.dca.net_benefit("y", 0.3),
    }
    assert_frames_close(CONDENSED.select(**statistics), FRAME.select(**statistics))
    assert_frames_close(
        *(frame.group_by("site").agg(**statistics).sort("site") for frame in (CONDENSED, FRAME))
    )


@pytest.mark.parametrize("scores", [["a"], ["a", "b"]], ids=str)
def test_reports_apply_the_counts(scores):
    actual = pdca.report(pdca.condense(FRAME, "y", scores), "y", scores).results["auc"]
    assert_frames_close(actual, FRAME.roc.auc("y", scores))


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
@pytest.mark.parametrize("scores", [["a"], ["a", "b"]], ids=str)
def test_the_command_applies_the_counts(capsys, tmp_path, file_format, scores):
    path = tmp_path / f"cells.{file_format}"
    getattr(pdca.condense(FRAME, "y", scores), f"write_{file_format}")(path)
    assert main(["report", str(path), "--outcome", "y", "--score", *scores, "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert_close([row["auc"] for row in results["auc"]], FRAME.roc.auc("y", scores)["auc"])
    assert "auc_difference" not in results


def test_a_condensed_frame_without_its_counts_raises(polars_engine):
    with polars_engine.assert_raises_input_error("condensed", "'count'"):
        polars_engine("roc.auc", CONDENSED.drop("count"), "y", "a")


def test_condensing_twice_raises():
    with pytest.raises(pdca.InputError, match="already condensed"):
        pdca.condense(CONDENSED, "y", "a")
