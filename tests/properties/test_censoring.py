"""Censoring strata, clusters under censoring, and pseudo-values, against their definitions."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from scipy.optimize import least_squares
from scipy.special import expit

import polars_dca as pdca
from tests.support import oracles
from tests.support.assertions import assert_close, assert_frames_close
from tests.support.cohorts import simulate_cohort
from tests.support.engines import Engine
from tests.support.memory import force_out_of_core

HORIZON = 5.5
METRICS = ["auc", "brier", "oe", "net_benefit", "sensitivity"]


def simulate_dependent_censoring(row_count, hazard_ratio, seed=0, hazard_shape=0.0, slope=1.1):
    """`p` is the exact risk by time 1. Censoring has `hazard_ratio` per SD of its predictor."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    p = expit(slope * x - 1.2)
    event_time = (rng.exponential(size=row_count) / -np.log1p(-p)) ** np.exp(hazard_shape * x)
    censoring_time = rng.exponential(size=row_count) / (0.5 * hazard_ratio**x)
    return pl.DataFrame(
        {
            "y": event_time <= censoring_time,
            "t": np.minimum(event_time, censoring_time),
            "p": p,
            "noise": rng.random(row_count),
        }
    )


def compute_pseudo_values(time, cause, w, strata):
    """The derivative of the estimated number of events by each weight, by a complex step."""

    def sum_events(weights):
        return sum(
            weights[own].sum()
            * oracles.compute_cumulative_incidence(time[own], cause[own], weights[own], HORIZON)
            for own in (strata == stratum for stratum in np.unique(strata))
        )

    return np.array([sum_events(w + 1e-20j * unit).imag / 1e-20 for unit in np.eye(len(w))])


@pytest.fixture(scope="module")
def cohort():
    """Three distinct scores, which are the strata: each has a third of the rows."""
    frame = simulate_cohort(90, seed=2).sort("a")
    return frame.with_columns(a=np.repeat([0.2, 0.3, 0.5], 30))


@pytest.mark.parametrize("censoring", ["independent", "stratified"])
@pytest.mark.parametrize("cluster", [None, "id"])
def test_estimates_and_standard_errors_follow_their_definitions(engine, cohort, censoring, cluster):
    time, cause, p, w = (cohort[name].to_numpy() for name in ("t", "cause", "a", "w"))
    strata = p * (censoring == "stratified")
    y = (cause == 1) & (time <= HORIZON)

    def compute_statistics(w):
        weights = np.zeros(len(w))
        for own in (strata == stratum for stratum in np.unique(strata)):
            weights[own] = oracles.compute_censoring_weights(time[own], cause[own], w[own], HORIZON)
        tp = weights @ (y * (p >= 0.25))
        if censoring == "independent":
            own = p >= 0.25
            risk = oracles.compute_cumulative_incidence(time[own], cause[own], w[own], HORIZON)
            tp = w[own].sum() * risk
        return np.array(
            [
                oracles.compute_auc(y, p, weights),
                weights @ (y - p) ** 2 / w.sum(),
                weights @ y / (w @ p),
                (tp - (w @ (p >= 0.25) - tp) / 3) / w.sum(),
                tp / (weights @ y),
            ]
        )

    options = {"time": "t", "horizon": HORIZON, "competing": 2, "weight": "w", "cluster": cluster}
    table = engine(
        "dca.compute_metrics", cohort, "cause", "a", thresholds=0.25, censoring=censoring, **options
    )
    result = pl.concat(table.filter(metric=metric) for metric in METRICS)
    assert result["n_censoring_strata"].to_list() == [len(np.unique(strata))] * len(METRICS)
    expected = compute_statistics(w)
    assert_close(result["estimate"], expected)
    units = cohort["id"].to_numpy() if cluster else np.arange(len(w))
    errors = oracles.compute_standard_error(compute_statistics, w, units)
    errors[2] /= expected[2]
    assert_close(result["estimate_se"][2:], errors[2:], 1e-6)
    unit_weights = np.bincount(units, w)
    size = unit_weights.sum() ** 2 / (unit_weights**2).sum()
    assert_close(result["estimate_se"][1], errors[1] * np.sqrt(size / (size - 1)), 1e-6)
    # Each class of the AUC has its own n - 1.
    assert 1 < result["estimate_se"][0] / errors[0] < 1.06


@pytest.mark.parametrize("censoring", ["independent", "stratified"])
@pytest.mark.parametrize("cluster", [None, "id"])
def test_calibration_is_least_squares_on_pseudo_values(engine, cohort, censoring, cluster):
    time, cause, w = (cohort[name].to_numpy() for name in ("t", "cause", "w"))
    score = "a" if censoring == "stratified" else "b"
    x = np.log(-np.log1p(-cohort[score].to_numpy()))
    pseudo = compute_pseudo_values(time, cause, w, x * (censoring == "stratified"))

    def compute_residuals(beta):
        return np.sqrt(w) * (pseudo + np.expm1(-np.exp(beta[0] + beta[1] * x)))

    fit = least_squares(compute_residuals, [0, 1], "3-point", xtol=1e-14, ftol=1e-14, gtol=1e-14)
    units = cohort["id"].to_numpy() if cluster else np.arange(len(w))
    scores = np.array([np.bincount(units, column * fit.fun) for column in fit.jac.T])
    influence = np.linalg.solve(fit.jac.T @ fit.jac, scores)

    options = {"time": "t", "horizon": HORIZON, "competing": 2, "weight": "w", "cluster": cluster}
    result = engine("calib.cox", cohort, "cause", score, censoring=censoring, **options)
    assert_close(result.select("intercept", "slope").row(0), fit.x, 1e-5)
    assert_close(
        result.select("intercept_se", "slope_se").row(0), np.hypot.reduce(influence, 1), 1e-5
    )


def test_clustered_proportional_hazards_errors():
    frame = simulate_cohort(60, seed=5, decimals=9)
    options = {"time": "t", "horizon": 6, "weight": "w", "estimator": "hazards"}

    def compute_coefficients(w):
        result = frame.with_columns(w=w).calib.cox("failed", "a", **options)
        return np.array(result.select("slope", "citl").row(0))

    result = frame.calib.cox("failed", "a", cluster="id", **options)
    w, clusters = frame["w"].to_numpy(), frame["id"].to_numpy()
    expected = oracles.compute_standard_error(compute_coefficients, w, clusters)
    assert_close(result.select("slope_se", "citl_se").row(0), expected, 1e-4)


@pytest.mark.parametrize("hazard_ratio", [1.65, 1 / 1.65])
def test_dependent_censoring_is_corrected_for_every_score(hazard_ratio):
    frame = simulate_dependent_censoring(100_000, hazard_ratio)
    options = {"time": "t", "horizon": 1}
    risk = frame["p"].mean()
    assert (
        abs(frame.calib.summary("y", "p", censoring="independent", **options)["oe"][0] - 1) > 0.04
    )

    summary = frame.calib.summary("y", ["noise", "p"], **options)
    # Of the 37 quantile bins, one in which no patient reaches the horizon joins another.
    edges = np.quantile(frame["p"], [*np.arange(1, 32) / 32, *(1 - 0.5 ** np.arange(6, 11))])
    stratum_count = len(set(np.searchsorted(edges, frame.filter(pl.col("t") > 1)["p"])))
    assert summary["n_censoring_strata"].to_list() == [stratum_count] * 2
    assert_close(summary["observed"], [risk, risk], 0.004)
    bins = frame.calib.bins("y", ["noise", "p"], bins=3, **options)
    assert_close(bins["observed"], [risk] * 3 + bins["predicted"][3:].to_list(), 0.01)


def test_only_groups_with_dependent_censoring_are_stratified(monkeypatch):
    groups = [simulate_dependent_censoring(1000, ratio) for ratio in (1, 2)]
    groups.append(groups[1].rename({"p": "noise", "noise": "p"}).select(groups[0].columns))
    frame = pl.concat(each.with_columns(site=index) for index, each in enumerate(groups))

    def run_methods(rows, **options):
        options |= {"time": "t", "horizon": 1}
        return [
            rows.dca.compute_metrics("y", ["p", "noise"], thresholds=0.3, **options),
            rows.dca.compare("y", "p", versus="noise", thresholds=[0.2, 0.4], **options),
            rows.calib.bins("y", ["p", "noise"], bins=4, **options),
        ]

    separate = [run_methods(groups[0], censoring="independent"), *map(run_methods, groups[1:])]
    assert [results[0]["n_censoring_strata"][0] for results in separate] == [1, 10, 10]
    in_memory = run_methods(frame, by="site")
    force_out_of_core(monkeypatch, 700)
    for results in (in_memory, run_methods(frame, by="site")):
        for actual, expected in zip(results, zip(*separate, strict=True), strict=True):
            assert_frames_close(actual.drop("site"), pl.concat(expected), 1e-7)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("dca.compute_metrics", {"thresholds": [0, 0.3], "weight": "w"}),
        ("calib.bins", {"bins": 4, "count": "k", "cluster": "id"}),
        ("dca.compare", {"versus": "p", "thresholds": [0, 0.2, 0.9], "cluster": "id"}),
        ("dca.verdict", {"versus": "p", "thresholds": 0.2, "horizon": [0.5, 1]}),
    ],
)
def test_macros_choose_the_strata_of_polars(method, arguments):
    """Censoring depends on no score, on `p`, and on the tied score `rounded`."""
    groups = [simulate_dependent_censoring(700, ratio, seed=3) for ratio in (1, 2.5, 0.4)]
    groups[2] = groups[2].with_columns(p="noise", noise="p")
    rng, frame = np.random.default_rng(0), pl.concat(groups)
    frame = frame.select(
        "y",
        "p",
        t=pl.col("t").round(2),
        rounded=pl.col("noise").round(1),
        site=np.repeat([0, 1, 2], 700),
        w=rng.uniform(0.5, 2, frame.height),
        k=rng.integers(0, 3, frame.height),
        id=rng.integers(0, 60, frame.height),
    )
    scores = "rounded" if "versus" in arguments else ["rounded", "p"]
    options, sql = {"time": "t", "horizon": 1, "by": "site"} | arguments, Engine("sql")
    actual = sql(method, frame, "y", scores, **options)
    assert ((actual["n_censoring_strata"] > 1) == (actual["site"] > 0)).all()
    # Polars fits `citl` and `slope` on a histogram, and the macro on the distinct scores.
    tolerance = 1e-5 if method == "dca.compute_metrics" else 1e-8
    expected = sql.compute_expected(method, frame, "y", scores, **options)
    assert_frames_close(actual, expected, tolerance)


@pytest.fixture(scope="module")
def weakly_dependent_sites():
    """Sites on both sides of each critical value of the test for dependence."""
    frame = simulate_dependent_censoring(3600, 0.7, seed=4, slope=3)
    index = pl.int_range(pl.len())
    return frame.with_columns(site=index % 12, w=1 + index % 5 / 4, id=index // 24)


@pytest.mark.parametrize("options", [{}, {"weight": "w", "cluster": "id"}], ids=str)
@pytest.mark.parametrize(
    ("method", "name"),
    [("roc.confusion", "npv"), ("dca.compare", "delta"), ("calib.summary", "brier")],
)
def test_suspected_dependence_only_widens_limits(weakly_dependent_sites, method, name, options):
    call = (method, weakly_dependent_sites, "y", "p")
    options = {"time": "t", "horizon": 1, "by": "site", **options}
    options |= {} if name == "brier" else {"thresholds": [0, 0.3, 0.99]}
    result = Engine("eager")(*call, **options)
    assert_frames_close(Engine("sql")(*call, **options), result)

    is_unstratified = result["n_censoring_strata"] == 1
    pooled = Engine("eager")(*call, **options, censoring="independent").filter(is_unstratified)
    result, limits = result.filter(is_unstratified), pl.selectors.ends_with("_lo", "_hi")
    assert_frames_close(result.drop(limits), pooled.drop(limits))
    below, above = (result[name + end] - pooled[name + end] for end in ("_lo", "_hi"))
    assert max(below.max(), -above.min()) < 1e-12
    widened_count = result.filter(above - below > 1e-9)["site"].n_unique()
    assert 0 < widened_count < result["site"].n_unique() < 12


def test_the_widened_limit_follows_the_estimate_among_the_unflagged():
    frame = simulate_dependent_censoring(20_000, 0.965, seed=10)
    options = {"time": "t", "horizon": 1, "thresholds": 0.3}
    result = frame.roc.confusion("y", "p", **options)
    pooled = frame.roc.confusion("y", "p", **options, censoring="independent")
    time, cause = frame.filter(pl.col("p") < 0.3).select("t", "y").to_numpy().T
    direct = 1 - oracles.compute_cumulative_incidence(time, cause, np.ones(len(time)), 1)
    shift = sum((result[name] - pooled[name]).item() for name in ("npv_lo", "npv_hi"))
    assert shift == pytest.approx(direct - pooled["npv"].item(), rel=0.15)


def test_a_stratum_without_follow_up_joins_its_neighbor(engine):
    frame = simulate_dependent_censoring(1000, 2)
    is_cut = (pl.col("p") > pl.col("p").quantile(0.8)) & (pl.col("t") > 0.5)
    frame = frame.with_columns(t=pl.when(is_cut).then(0.5).otherwise("t"), y=pl.col("y") & ~is_cut)
    result = engine("calib.summary", frame, "y", "p", time="t", horizon=1)
    assert result.select("n_censoring_strata", "status").row(0) == (8, "ok")


def test_a_model_that_is_exact_at_the_horizon_is_calibrated_without_proportional_hazards():
    frame = simulate_dependent_censoring(50_000, 1, hazard_shape=-0.6)
    options = {"time": "t", "horizon": 1}
    assert abs(frame.calib.cox("y", "p", estimator="hazards", **options)["slope"][0] - 1) > 0.05
    result = frame.calib.cox("y", "p", **options)
    assert_close(result.select("intercept", "slope", "citl").row(0), [0, 1, 0], 0.03)
    assert frame.calib.error("y", "p", **options)["eavg"][0] < 0.006


def test_recalibration_under_competing_risks_restores_the_cumulative_incidence(engine):
    frame = simulate_cohort(4000).with_columns(pl.col("a").sqrt().clip(0.01, 0.99))
    options = {"time": "t", "horizon": HORIZON, "competing": 2}
    recalibrated = engine.apply_fit(frame, engine("calib.fit", frame, "cause", "a", **options))
    result = recalibrated.calib.cox("cause", "a_recal", **options)
    assert_close(result.select("intercept", "slope").row(0), [0, 1], 1e-4)


@pytest.mark.censored
@pytest.mark.parametrize("method", ["roc.auc", "calib.cox", "calib.bins", "dca.net_benefit"])
@pytest.mark.parametrize("is_duration", [False, True])
def test_a_list_of_horizons_equals_separate_calls(engine, method, is_duration):
    frame, horizons = simulate_cohort(), [3, 5, 8]
    frame = frame.with_columns(pl.when(pl.col("id") > 3).then("a"))
    if is_duration:
        frame = frame.with_columns(t=pl.duration(days=pl.col("t").cast(int)))
        horizons = [timedelta(days=each) for each in horizons]
    options = {"time": "t", "by": "site", "missing": "drop", "count": "k", "competing": 2}
    result = engine(method, frame, "cause", "a", horizon=horizons[::-1] * 2, **options)
    assert result.columns[:3] == ["site", "horizon", "model"]
    assert result["horizon"].unique(maintain_order=True).to_list() == horizons
    for horizon in horizons:
        expected = engine.compute_expected(method, frame, "cause", "a", horizon=horizon, **options)
        assert_frames_close(result.filter(horizon=horizon).drop("horizon"), expected)


@pytest.mark.parametrize("labels", [(0, 1, 2, 3), ("well", "died", "moved", "transplanted")])
def test_several_competing_values_act_as_one(engine, labels):
    frame, options = simulate_cohort(), {"time": "t", "horizon": 5}
    split = (pl.col("cause") + (pl.col("cause") == 2) * (pl.col("id") % 2)).alias("label")
    labeled = frame.with_columns(split.replace_strict(dict(enumerate(labels))))
    event = labels[1] if isinstance(labels[1], str) else None
    assert_frames_close(
        engine(
            "calib.summary", labeled, "label", "a", event=event, competing=labels[2:], **options
        ),
        engine("calib.summary", frame, "cause", "a", competing=2, **options),
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": []}, "`horizon` must have from 1 to 100"),
        ({"horizon": [1, -2]}, "`horizon` must be a number"),
        ({"horizon": [1, 2], "by": pl.col("site").alias("horizon")}, "'horizon' has the name"),
        ({"competing": []}, "`competing` must name at least one"),
        ({"competing": [2, 1]}, "`competing` must differ from the event"),
        ({"censoring": "none"}, "`censoring` must be one of"),
        ({"estimator": "cox"}, "`estimator` must be one of"),
        ({"estimator": "hazards", "competing": 2}, "does not support `competing`"),
        ({"time": None, "horizon": None, "censoring": "auto"}, "`censoring` requires `time`"),
        ({"time": None, "horizon": None, "estimator": "pseudo"}, "`estimator` requires `time`"),
    ],
)
def test_invalid_censoring_options(options, message):
    with pytest.raises(pdca.InputError, match=message):
        simulate_cohort().calib.cox("failed", "a", **{"time": "t", "horizon": 5} | options)


def test_a_report_takes_one_horizon():
    with pytest.raises(pdca.InputError, match="`horizon` must be one value"):
        pdca.report(simulate_cohort(), "failed", "a", time="t", horizon=[3, 5])


@pytest.mark.parametrize("method", ["roc.auc", "calib.summary", "dca.compute_metrics"])
def test_dropping_every_row_gives_a_status(engine, method):
    frame = simulate_cohort().with_columns(a=pl.lit(None, pl.Float64))
    result = engine(method, frame, "failed", "a", time="t", horizon=HORIZON, missing="drop")
    assert result.select("n_missing", "status").unique().rows() == [(frame.height, "no_rows")]


@pytest.mark.parametrize("options", [{}, {"weight": "w", "count": "k"}, {"cluster": "id"}])
def test_hazards_do_not_depend_on_cells_or_chunks(monkeypatch, options):
    frame, options = simulate_cohort(300), options | {"time": "t", "horizon": 5, "by": "site"}

    def compute_fits():
        return [
            frame.calib.cox("failed", "a", estimator="hazards", **options),
            frame.calib.curve("failed", "a", estimator="hazards", at=[0.2, 0.5], **options),
            frame.calib.fit("failed", "a", method="platt", **options),
        ]

    expected = compute_fits()
    monkeypatch.setattr("polars_dca.aggregations.histograms.MAX_EXIT_CELLS_PER_UNIT", 0)
    monkeypatch.setattr("polars_dca.regression.risk_sets.CHUNK_SIZE", 16)
    for actual, fit in zip(compute_fits(), expected, strict=True):
        assert_frames_close(actual, fit, 1e-6)
