"""`plan_sample_size` against Riley's formulas, and against the intervals of simulated studies."""

import math

import numpy as np
import polars as pl
import pytest
from scipy import integrate, stats
from scipy.special import expit, logit, ndtri

import polars_dca as pdca
from tests.support.reference_cases import parametrize_extended_cases


def plan_sizes(**arguments):
    return dict(pdca.plan_sample_size(**arguments).select("criterion", "n").rows())


@parametrize_extended_cases("sample_size")
def test_sizes_match_the_reference(case):
    arguments = {name: value for name, value in case.input.items() if name != "data"}
    if "prediction" in arguments:
        arguments["risks"] = case.frame[arguments.pop("prediction")]
    sizes = {name.removeprefix("n_"): math.ceil(size) for name, size in case.expected.items()}
    expected = [(name, n, math.ceil(n * arguments["prevalence"])) for name, n in sizes.items()]
    assert pdca.plan_sample_size(**arguments).rows() == expected


def test_a_study_of_the_planned_size_has_the_planned_widths():
    prevalence, auc, rng = 0.2, 0.78, np.random.default_rng(0)
    widths = {"oe": 0.02, "slope": 0.03, "auc": 0.01, "net_benefit": 0.02}
    options = {f"{name}_width": width for name, width in widths.items()}
    sizes = plan_sizes(prevalence=prevalence, auc=auc, threshold=0.25, level=0.9, **options)
    separation = math.sqrt(2) * ndtri(auc)
    for name, size in sizes.items():
        outcome = rng.random(size) < prevalence
        logits = rng.normal(logit(prevalence) + (outcome - 0.5) * separation**2, separation)
        metric = {"metrics": name}
        if name == "net_benefit":
            metric = {"metrics": "standardized_net_benefit", "thresholds": 0.25}
        frame = pl.DataFrame({"y": outcome, "p": expit(logits)})
        row = frame.dca.compute_metrics("y", "p", level=0.9, **metric).row(0, named=True)
        # Riley's O/E variance takes the expected count as fixed, which is conservative.
        lowest = 0.85 if name == "oe" else 0.93
        assert lowest < (row["estimate_hi"] - row["estimate_lo"]) / widths[name] < 1.05


@pytest.mark.parametrize("shapes", [(0.05, 3), (2, 9), (300, 2000)])
def test_omitted_values_are_those_of_the_distribution(shapes):
    a, b = shapes
    events, non_events = stats.beta(a + 1, b), stats.beta(a, b + 1)
    expected = {
        "prevalence": a / (a + b),
        "auc": integrate.quad(lambda q: non_events.cdf(events.ppf(q)), 0, 1)[0],
        "sensitivity": events.sf(0.13),
        "specificity": non_events.cdf(0.13),
    }
    arguments = {"risk_beta": shapes, "threshold": 0.13}
    assert plan_sizes(**arguments) == pytest.approx(plan_sizes(**arguments, **expected), rel=2e-3)


def test_pilot_risks_may_be_tied_or_certain():
    risks = [0, 0.2, 0.2, 0.6, 1]
    expected = {
        "prevalence": 0.4,
        "auc": (0.4 * 1.8 + 0.6 * 2.8 + 3) / 6,
        "sensitivity": 0.8,
        "specificity": 2.6 / 3,
    }
    arguments = {"risks": risks, "threshold": 0.6}
    assert plan_sizes(**arguments) == plan_sizes(**arguments, **expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"auc": None}, "requires `auc`"),
        ({"prevalence": None}, "requires `prevalence`"),
        ({"prevalence": 10}, "`prevalence` must"),
        ({"auc": 0.5}, "`auc` must"),
        ({"lp_normal": (0, 1), "risk_beta": (1, 1)}, "only one"),
        ({"lp_normal": 1}, "pair"),
        ({"lp_normal": (0, 0)}, r"lp_normal\[1\]"),
        ({"risk_beta": (-1, 1)}, r"risk_beta\[0\]"),
        ({"risks": "new"}, "Pass a column"),
        ({"risks": pl.Series([0.1, None, 20])}, "2 values missing or outside"),
        ({"risks": [0, 0.1, 0.1]}, "two distinct"),
        ({"risks": [0.1, 0.2], "threshold": 0.5}, "reached"),
        ({"sensitivity": 0.8}, "Without a threshold"),
        ({"threshold": 0.1, "specificity": 80}, "`specificity` must"),
        ({"slope_width": 0}, "`slope_width` must"),
        ({"oe_width": 1e300}, "`oe_width` must"),
        ({"risks": [1e-320, 2e-320]}, "two distinct"),
        ({"slope_width": 1e-8}, "exceeds the maximum"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(pdca.InputError, match=message):
        pdca.plan_sample_size(**{"prevalence": 0.1, "auc": 0.8} | arguments)


def test_risks_meet_the_threshold_in_their_visible_decimals():
    risks = pl.Series([0.1, 0.2, 0.7, 0.7, 0.7, 0.9] * 10)
    expected = pdca.plan_sample_size(risks=risks, threshold=0.7)["n"][-1]
    for same_risks in (risks.cast(pl.Float32), risks - 1e-16):
        actual = pdca.plan_sample_size(risks=same_risks, threshold=0.7)["n"][-1]
        assert actual == pytest.approx(expected, abs=1)
