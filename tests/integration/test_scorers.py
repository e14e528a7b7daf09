"""`make_scorer` in scikit-learn's model selection, against scikit-learn's own metrics."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import metrics
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.svm import LinearSVC

import polars_dca as pdca
from polars_dca.metrics.registry import METRICS

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(300, 2))
HAS_EVENT = RNG.logistic(size=300) < FEATURES[:, 0] - 1
LABELS = np.where(HAS_EVENT, "dead", "alive")
WEIGHTS = RNG.uniform(0.2, 3, size=300)
MODEL = LogisticRegression().fit(FEATURES, LABELS)
RISKS = MODEL.predict_proba(FEATURES)[:, 1]
EQUIVALENTS = {
    "auc": "roc_auc",
    "brier": "neg_brier_score",
    "log_loss": "neg_log_loss",
    "average_precision": "average_precision",
}
SURVIVAL_METRICS = ["harrell_c", "uno_c"]
UNDIRECTED_METRICS = ["oe", "citl", "slope", "intercept", "flagged_rate"]


class FirstFeature(BaseEstimator):
    def fit(self, features, targets):
        return self

    def predict(self, features):
        return features[:, 0]


def test_parallel_model_selection_with_text_labels():
    scoring = {name: pdca.make_scorer(name) for name in EQUIVALENTS}
    actual = cross_validate(MODEL, FEATURES, pd.Series(LABELS), scoring=scoring, cv=2, n_jobs=2)
    expected = cross_validate(MODEL, FEATURES, HAS_EVENT, scoring=EQUIVALENTS, cv=2)
    for name in EQUIVALENTS:
        assert actual[f"test_{name}"] == pytest.approx(expected[f"test_{name}"])
    scorer = pdca.make_scorer("net_benefit", 0.3)
    search = GridSearchCV(MODEL, {"alpha": [1e6, 1]}, scoring=scorer, cv=2, n_jobs=2)
    assert pickle.loads(pickle.dumps(search.fit(FEATURES, LABELS))).best_params_ == {"alpha": 1}


@pytest.mark.parametrize("name", sorted(METRICS.keys() - {*UNDIRECTED_METRICS, *SURVIVAL_METRICS}))
def test_an_informative_model_outscores_its_reverse(name):
    reverse = LogisticRegression().fit(-FEATURES, LABELS)
    scorer = pdca.make_scorer(name, 0.3 if METRICS[name].uses_thresholds else None)
    assert scorer(MODEL, FEATURES, LABELS) > scorer(reverse, FEATURES, LABELS)


@pytest.mark.parametrize("name", SURVIVAL_METRICS)
def test_concordance_takes_a_structured_array(name):
    times = np.exp(-FEATURES[:, 0])
    targets = np.rec.fromarrays([HAS_EVENT, times], names="status,days")
    scorer = pdca.make_scorer(name, horizon=2)
    scores = cross_validate(FirstFeature(), FEATURES, targets, scoring=scorer, cv=2)["test_score"]
    assert scores == pytest.approx([1, 1])
    with pytest.raises(pdca.InputError, match="structured array"):
        scorer(FirstFeature(), FEATURES, HAS_EVENT)


def test_scorers_of_different_events_do_not_share_predictions():
    scoring = {
        "default": pdca.make_scorer("sensitivity", 0.3),
        "alive": pdca.make_scorer("sensitivity", 0.8, event="alive"),
        "auc": pdca.make_scorer("auc", event="alive"),
    }
    assert metrics.check_scoring(MODEL, scoring)(MODEL, FEATURES, LABELS) == pytest.approx(
        {
            "default": np.mean(RISKS[HAS_EVENT] >= 0.3),
            "alive": np.mean(1 - RISKS[~HAS_EVENT] >= 0.8),
            "auc": metrics.roc_auc_score(HAS_EVENT, RISKS),
        }
    )


@pytest.mark.parametrize("classes", [("died", "survived"), (1, 2), ("event", "no event")])
def test_ambiguous_classes_require_the_event_where_it_matters(classes):
    labels = np.where(HAS_EVENT, *classes)
    fold = LogisticRegression().fit(FEATURES, labels), FEATURES, labels
    with pytest.raises(pdca.InputError, match="Pass `event`"):
        pdca.make_scorer("net_benefit", 0.2)(*fold)
    for name in (name for name, metric in METRICS.items() if metric.is_symmetric):
        expected = pdca.make_scorer(name, event=classes[0])(*fold)
        assert pdca.make_scorer(name)(*fold) == pytest.approx(expected)


def test_a_fold_with_one_class_keeps_the_event():
    fold = MODEL, FEATURES[~HAS_EVENT], LABELS[~HAS_EVENT]
    assert pdca.make_scorer("brier")(*fold) == pytest.approx(-np.mean(RISKS[~HAS_EVENT] ** 2))
    assert math.isnan(pdca.make_scorer("auc")(*fold))


def test_ranking_needs_no_probabilities():
    model = LinearSVC().fit(FEATURES, LABELS)
    expected = metrics.roc_auc_score(HAS_EVENT, model.decision_function(FEATURES))
    assert pdca.make_scorer("auc")(model, FEATURES, LABELS) == pytest.approx(expected)


@pytest.mark.parametrize("has_routing", [False, True])
@pytest.mark.parametrize("has_several_scorers", [False, True])
def test_sample_weights_reach_the_scorer(has_routing, has_several_scorers):
    scorer, rows = pdca.make_scorer("brier"), np.arange(len(LABELS))
    options = (
        {"scoring": {"score": scorer}, "refit": False}
        if has_several_scorers
        else {"scoring": scorer}
    )
    with sklearn.config_context(enable_metadata_routing=has_routing):
        model = LogisticRegression()
        model = model.set_fit_request(sample_weight=True) if has_routing else model
        search = GridSearchCV(model, {"fit_intercept": [True]}, cv=[(rows, rows)], **options)
        search.fit(FEATURES, LABELS, sample_weight=WEIGHTS)
    risks = model.fit(FEATURES, LABELS, WEIGHTS).predict_proba(FEATURES)[:, 1]
    expected = -np.average((risks - HAS_EVENT) ** 2, weights=WEIGHTS)
    assert search.cv_results_["mean_test_score"] == pytest.approx([expected])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(({"metric": name}, "no direction.*'auc', 'brier'") for name in UNDIRECTED_METRICS),
        ({"metric": "roc_auc"}, "'auc', 'brier'"),
        ({"metric": "net_benefit"}, "requires `threshold`"),
        ({"metric": "net_benefit", "threshold": 10}, "threshold"),
        ({"metric": "auc", "threshold": 0.1}, "threshold"),
        ({"metric": "uno_c"}, "requires `horizon`"),
    ],
)
def test_invalid_arguments_fail_before_any_fit(arguments, message):
    with pytest.raises(pdca.InputError, match=message):
        pdca.make_scorer(**arguments)


def test_invalid_classes_are_explained():
    with pytest.raises(pdca.InputError, match="'Dead', but the classes"):
        pdca.make_scorer("auc", event="Dead")(MODEL, FEATURES, LABELS)
    with pytest.raises(pdca.InputError, match="'lost' is not one of the classes"):
        pdca.make_scorer("auc")(MODEL, FEATURES, ["lost", *LABELS[1:]])
    three_classes = np.arange(len(LABELS)) % 3
    with pytest.raises(pdca.InputError, match="two classes"):
        pdca.make_scorer("auc")(
            LogisticRegression().fit(FEATURES, three_classes), FEATURES, three_classes
        )
