"""The bootstrap with `cluster` resamples whole clusters."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import bootstrap

import polars_dca as pdca
from tests.support import oracles
from tests.support.assertions import assert_frames_close
from tests.support.cohorts import repeat_rows, simulate_cohort

# Clusters of similar rows, so that resampling the rows would give too short an interval.
FRAME = simulate_cohort(400, seed=5).sort("y", "a").with_columns(id=pl.int_range(400) // 5)
Y, A, B = (FRAME[name].to_numpy() for name in "yab")
THRESHOLD = 0.3
CALLS = {
    "dca.net_benefit": ("y", {}),
    "dca.compare": ("y", {"versus": "b"}),
    "roc.confusion": ("y", {}),
    "roc.agreement": ("b", {}),
}


def run_bootstrap(frame, method, **options):
    outcome, arguments = CALLS[method]
    defaults = {"thresholds": [0.1, THRESHOLD], "interval": "bca", "cluster": "id"}
    namespace, name = method.split(".")
    function = getattr(getattr(pdca, namespace), name)
    return function(frame, outcome, "a", **defaults | arguments | options)


def compute_statistic(method, weights, prevalence):
    """The name of a result column, and its value by definition."""
    first, second = (
        oracles.compute_net_benefit(Y, score, weights, THRESHOLD, prevalence) for score in (A, B)
    )
    is_flagged = A >= THRESHOLD
    return {
        "dca.net_benefit": ("net_benefit", first),
        "dca.compare": ("delta", first - second),
        "roc.confusion": ("ppv", np.average(Y, weights=weights * is_flagged)),
        "roc.agreement": ("npv", np.average(B < THRESHOLD, weights=weights * ~is_flagged)),
    }[method]


@pytest.mark.parametrize(
    ("method", "design", "interval"),
    [
        ("dca.net_benefit", {}, "percentile"),
        ("dca.net_benefit", {"prevalence": 0.1}, "bca"),
        ("dca.compare", {"weight": "w"}, "bca"),
        ("roc.confusion", {"count": "k"}, "percentile"),
        ("roc.agreement", {"weight": "w"}, "bca"),
    ],
    ids=str,
)
def test_limits_match_resampling_the_clusters(method, design, interval):
    column = design.get("weight") or design.get("count")
    weights, prevalence = FRAME[column].to_numpy() if column else 1.0, design.get("prevalence")

    def compute_resampled(clusters):
        frequencies = np.bincount(clusters, minlength=80).repeat(5)
        return compute_statistic(method, weights * frequencies, prevalence)[1]

    expected = bootstrap(
        [np.arange(80)], compute_resampled, n_resamples=3000, method=interval, rng=0
    )
    name = compute_statistic(method, np.ones(400), prevalence)[0]
    result = run_bootstrap(FRAME, method, interval=interval, resamples=20_000, **design)
    assert result.select(f"{name}_lo", f"{name}_hi").row(1) == pytest.approx(
        tuple(expected.confidence_interval), abs=0.2 * expected.standard_error
    )


def test_bca_with_clusters_of_one_row_matches_that_of_rows():
    frame = pl.DataFrame({"y": 1, "a": (np.arange(200) < 193) * 1.0, "id": range(200)})
    clusters, rows = (
        run_bootstrap(frame, "roc.confusion", resamples=50_000, cluster=cluster)
        .select("sensitivity_lo", "sensitivity_hi")
        .row(0)
        for cluster in ("id", None)
    )
    assert clusters == pytest.approx(rows)


@pytest.mark.parametrize("method", CALLS)
@pytest.mark.parametrize("design", [{}, {"weight": "w"}], ids=str)
def test_the_result_follows_from_the_seed(method, design):
    options = design | {"seed": 1, "resamples": 200}
    expected = run_bootstrap(FRAME, method, **options)
    shuffled = FRAME.sample(fraction=1, shuffle=True, seed=0).with_columns(id=-pl.col("id"))
    assert_frames_close(run_bootstrap(shuffled.lazy(), method, **options).collect(), expected)
    assert not run_bootstrap(FRAME, method, **options | {"seed": 2}).equals(expected)
    assert_frames_close(
        run_bootstrap(FRAME, method, by="site", **options).filter(site="south").drop("site"),
        run_bootstrap(FRAME.filter(site="south"), method, **options),
    )
    assert_frames_close(
        run_bootstrap(FRAME, method, count="k", **options),
        run_bootstrap(repeat_rows(FRAME, FRAME["k"]), method, **options),
    )


@pytest.mark.parametrize("method", CALLS)
def test_equal_weights_change_no_limit(method):
    limits = pl.selectors.ends_with("_lo", "_hi")
    options = {"thresholds": [0, THRESHOLD, 0.9], "interval": "percentile"}
    assert_frames_close(
        run_bootstrap(FRAME.with_columns(w=0.1), method, weight="w", **options).select(limits),
        run_bootstrap(FRAME, method, **options).select(limits),
    )


def test_few_clusters_are_reported_by_group():
    groups = [FRAME.with_columns(site=count, id=pl.col("id") % count) for count in (0, 1, 10, 40)]
    result = run_bootstrap(
        pl.concat(groups), "dca.net_benefit", by="site", thresholds=THRESHOLD, missing="drop"
    )
    assert result.select("status", pl.col("net_benefit_lo").is_null()).rows() == [
        ("no_rows", True),
        ("too_few_clusters", True),
        ("too_few_clusters", False),
        ("ok", False),
    ]


def test_too_many_draws_raise():
    frame = simulate_cohort(20_000).with_columns(id=pl.int_range(20_000))
    with pytest.raises(pdca.InputError, match="Distinct clusters times `resamples`"):
        run_bootstrap(frame, "dca.net_benefit", weight="w", resamples=100_000)


def test_weighted_bca_agrees_with_that_of_clusters_of_one_row():
    frame = pl.DataFrame(
        {
            "y": [1] * 100 + [0] * 100,
            "p": [0.9] * 90 + [0.1] * 110,
            "w": [1] * 99 + [10] + [1] * 100,
        }
    ).with_row_index("id")
    options = {"thresholds": 0.5, "interval": "bca", "resamples": 20_000, "weight": "w"}
    by_row, by_cluster = (
        frame.roc.confusion("y", "p", **options, cluster=cluster)["sensitivity_lo"].item()
        for cluster in (None, "id")
    )
    assert by_row == pytest.approx(by_cluster, abs=0.02)
