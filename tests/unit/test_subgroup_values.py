"""How `dca.compare_subgroups` labels subgroups and finds the reference among them."""

from datetime import time, timedelta

import numpy as np
import polars as pl
import pytest

import polars_dca as pdca
from tests.support.cohorts import simulate_cohort


def build_frame(values):
    """Each value gets one event and one non-event."""
    patients = pl.DataFrame({"y": [0, 1], "p": [0.2, 0.6]})
    return pl.DataFrame({"s": values}).join(patients, how="cross", maintain_order="left_right")


def compare_subgroups(frame, **options):
    return frame.dca.compare_subgroups("y", "p", subgroups="s", metrics="oe", **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([timedelta(hours=1), None], ["1:00:00", None]),
        ([time(8), time(8, microsecond=5)], ["08:00:00", "08:00:00.000005"]),
        ([[1, 2], [3]], ["[1, 2]", "[3]"]),
        ([{"a": 1}, {"a": 2}], ["{'a': 1}", "{'a': 2}"]),
        ([-0.0, 0.0, 1.5, None], ["0.0", "1.5", None]),
    ],
)
def test_each_subgroup_has_its_own_label(values, expected):
    assert compare_subgroups(build_frame(values))["value"].to_list() == expected


def test_negative_zero_is_one_subgroup_across_imputed_copies():
    copies = [
        build_frame([zero]).with_columns(copy=index) for index, zero in enumerate([-0.0, 0.0])
    ]
    result = compare_subgroups(pl.concat(copies), imputation="copy")
    assert result.select("value", "n").rows() == [("0.0", 2)]


@pytest.mark.parametrize(
    ("values", "reference", "expected"),
    [
        ([False, True], "True", "true"),
        ([False, True], "true", "true"),
        (pl.Series([0.0, 0.1], dtype=pl.Float32), 0.1, "0.1"),
        ([0.0, 1.0], np.int64(1), "1.0"),
        (["0", "1"], 1, "1"),
        (["A", None, "None"], "None", "None"),
        (["A", "None", None], None, None),
    ],
)
def test_the_reference_is_a_value_or_its_text(values, reference, expected):
    result = compare_subgroups(build_frame(values), reference={"s": reference})
    assert result.filter(pl.col("delta").is_null())["value"].to_list() == [expected]


@pytest.mark.parametrize("reference", [pl.lit(1), pl.Series([1]), np.array([0, 1])])
def test_the_reference_must_be_one_value(reference):
    with pytest.raises(pdca.InputError, match="`reference` must be one value"):
        compare_subgroups(build_frame([0, 1]), reference=reference)


def test_one_prevalence_gives_no_net_benefit_by_subgroup():
    frame = pl.DataFrame({"y": [0, 1, 1, 0, 0, 1], "p": 0.5, "sex": [*"FFFMMM"]})
    options = {"subgroups": "sex", "thresholds": 0.2, "prevalence": 0.1}
    table = frame.dca.compare_subgroups("y", "p", **options)
    assert set(table["metric"]) == {"auc", "sensitivity", "specificity"}
    for metric in ("net_benefit", "standardized_net_benefit", "interventions_avoided"):
        with pytest.raises(pdca.InputError, match="each subgroup's own prevalence"):
            frame.dca.compare_subgroups("y", "p", metrics=metric, **options)


def test_a_continuous_subgroup_column_raises():
    frame = simulate_cohort(2000, decimals=14)
    with pytest.raises(pdca.InputError, match="'b' of `subgroups` has 2,000 distinct floats"):
        frame.dca.compare_subgroups("y", "a", subgroups=["site", "b"])
