"""Degenerate samples in which rounding error must not become a result."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import polars_dca  # noqa: F401
from tests.support.assertions import assert_frames_close


def test_a_nearly_separated_spline_has_one_sandwich_in_any_row_order():
    rng = np.random.default_rng(122)
    risks = expit(1.5 * rng.normal(size=1000) - 4.5)
    frame = pl.DataFrame(
        {"p": risks, "y": rng.random(1000) < risks, "w": rng.lognormal(0, 0.5, 1000)}
    )
    forward, backward = (
        rows.dca.compute_metrics("y", "p", metrics="ici", weight="w")
        for rows in (frame, frame.reverse())
    )
    assert_frames_close(forward, backward, 1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_group_without_pairs_has_no_concordance(seed):
    rng = np.random.default_rng(seed)
    site = rng.integers(2, size=200)
    frame = pl.DataFrame(
        {
            "site": site,
            "p": rng.random(200),
            "t": rng.exponential(8, 200),
            "y": (rng.random(200) < 0.5) & (site == 0),
        }
    )
    result = frame.roc.concordance("y", "p", time="t", horizon=5, by="site", method="uno")
    assert result["concordance"].is_null().to_list() == [False, True]


def test_a_subgroup_without_variance_is_uncorrelated_with_the_others():
    rng, index = np.random.default_rng(3), np.arange(120)
    y, sex = rng.integers(2, size=120), index % 2
    risks = np.where(sex, 0.5 * y + 0.2 * rng.random(120), 0.15 * (y + rng.normal(size=120)))
    frame = pl.DataFrame(
        {"y": y, "p": risks, "sex": sex, "id": index // 12, "w": rng.lognormal(0, 0.5, 120)}
    )
    first, *others = (
        frame.with_columns(pl.col("w") * factor).dca.compare_subgroups(
            "y", "p", subgroups="sex", metrics="auc", cluster="id", weight="w"
        )
        for factor in (1, 3, 7)
    )
    for other in others:
        assert_frames_close(other, first)


def test_the_limits_of_a_difference_are_possible_values():
    frame = pl.DataFrame({"y": [0, 1] * 2, "p": [0.05, 0.6, 0.3, 0.7], "q": [0.3, 0.05, 0.3, 0.7]})
    result = frame.dca.compare_models("y", "p", versus="q", metrics="npv", thresholds=0.1)
    assert result.select("delta_lo", "delta_hi").row(0) == (-1, 1)


def test_an_infinite_loss_stays_infinite_over_imputations():
    frame = pl.DataFrame(
        {"y": [0, 1, 1, 0] * 2, "p": [0.2, 0, 0.7, 0.4] * 2, "copy": [0] * 4 + [1] * 4},
        strict=False,
    )
    result = frame.dca.compute_metrics("y", "p", metrics="log_loss", imputation="copy")
    assert result.select("estimate", "status").row(0) == (np.inf, "infinite_loss")
