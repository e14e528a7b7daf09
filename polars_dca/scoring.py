"""The metrics as scikit-learn scorers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
lazy from sklearn.utils.metadata_routing import MetadataRequest

from polars_dca.dca import compute_metrics
from polars_dca.extras import require_extra
from polars_dca.metrics.registry import METRICS
from polars_dca.types import Array
from polars_dca.validation.arguments import reject_arguments, validate_choice, validate_float
from polars_dca.validation.errors import InputError, Parameter

# As text in lower case. scikit-learn sorts the classes, and these come after their opposites.
_EVENT_LABELS = {"1", "1.0", "true", "t", "yes", "y", "positive", "pos", "present", "dead", "died"}


def make_scorer(
    metric: str,
    threshold: float | None = None,
    *,
    event: object = None,
    horizon: float | None = None,
) -> Scorer:
    """A metric of `dca.compute_metrics` as a scikit-learn scorer. It requires the extra `sklearn`.

    Greater is better, so a loss such as "brier" is negated. An undefined estimate is NaN.

    threshold: For a metric that requires one, on the scale of `predict_proba`.
    event: The class that is the event. It can be omitted where that is 1, True or a word such as
        "yes", and for metrics that treat both classes alike.
    horizon: For "harrell_c" and "uno_c". Then `y` is a structured array of the event indicator and
        the time, in that order, and `predict` gives a score that increases with the risk.

    >>> from sklearn.dummy import DummyClassifier
    >>> features, labels = [[0]] * 4, ["alive", "alive", "alive", "dead"]
    >>> make_scorer("brier")(DummyClassifier().fit(features, labels), features, labels)
    -0.1875
    """
    require_extra("sklearn", module="sklearn", feature="make_scorer")
    valid_names = [name for name, each in METRICS.items() if each.direction is not None]
    if metric in METRICS and metric not in valid_names:
        raise InputError(
            f"The metric {metric!r} has no direction: neither higher nor lower is always better.",
            value=metric,
            hint=f"Use one of {', '.join(map(repr, valid_names))}.",
        )
    definition = METRICS[validate_choice("metric", metric, valid_names)]
    subject, uses_time = f"The metric {metric!r}", "time" in definition.required_options
    for name, value, is_required in (
        ("threshold", threshold, definition.uses_thresholds),
        ("horizon", horizon, uses_time),
    ):
        if not is_required:
            reject_arguments(subject, **{name: value})
        elif value is None:
            raise InputError(t"{subject} requires {Parameter(name)}.")
    if threshold is not None:
        threshold = validate_float("threshold", threshold, 0, 1)
    if horizon is not None:
        horizon = validate_float("horizon", horizon, 0, math.inf)
    return Scorer(metric, threshold, event, horizon)


@dataclass(frozen=True)
class Scorer:
    """Unlike a function in scikit-learn's `make_scorer`, it sees the estimator's `classes_`."""

    metric: str
    threshold: float | None
    event: object
    horizon: float | None

    def __call__(self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None) -> float:
        targets = np.asarray(y_true).ravel()
        if self.horizon is None:
            columns = self._predict_classes(estimator, X, targets)
        else:
            columns = self._predict_survival(estimator, X, targets)
        if sample_weight is not None:
            columns["sample_weight"] = np.asarray(sample_weight)
        result = compute_metrics(
            columns,
            "y",
            "prediction",
            metrics=self.metric,
            thresholds=self.threshold,
            weight=None if sample_weight is None else "sample_weight",
            time=None if self.horizon is None else "time",
            horizon=self.horizon,
            event=None if self.horizon is None else self.event,
        )
        estimate: float = result.select(pl.col("estimate").first().fill_null(math.nan)).item()
        return estimate if METRICS[self.metric].direction == "higher" else -estimate

    def get_metadata_routing(self) -> Any:
        """With metadata routing enabled, request `sample_weight`."""
        request = MetadataRequest(owner=self)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """Without routing, a search with several scorers calls this on each of them."""
        return True

    def _predict_classes(self, estimator: Any, features: Any, labels: Array) -> dict[str, Array]:
        classes = np.asarray(getattr(estimator, "classes_", [])).tolist()
        if len(classes) != 2:
            raise InputError(f"A scorer requires a classifier of two classes; got {classes}.")
        if (is_unknown := (labels != classes[0]) & (labels != classes[1])).any():
            label = labels[is_unknown].tolist()[0]
            raise InputError(
                f"The label {label!r} is not one of the classes {classes}.", value=label
            )
        event = self._resolve_event(classes)
        index = classes.index(event)
        # Probabilities can round to ties, so a ranking prefers the decision function.
        is_ranking = METRICS[self.metric].score_scale == "any" and self.threshold is None
        if is_ranking and hasattr(estimator, "decision_function"):
            scores = estimator.decision_function(features) * (1 if index else -1)
        else:
            scores = estimator.predict_proba(features)[:, index]
        return {"y": labels == event, "prediction": scores}

    def _resolve_event(self, classes: list[object]) -> object:
        parameter = Parameter("event")
        if self.event is None:
            if METRICS[self.metric].is_symmetric or str(classes[-1]).lower() in _EVENT_LABELS:
                return classes[-1]
            raise InputError(
                t"Pass {parameter}: either of the classes {classes} could be the event."
            )
        if self.event not in classes:
            message = t"{parameter} is {self.event!r}, but the classes are {classes}."
            raise InputError(message, value=self.event)
        return self.event

    def _predict_survival(self, estimator: Any, features: Any, targets: Array) -> dict[str, Array]:
        if len(fields := targets.dtype.names or ()) != 2:
            raise InputError(
                f"The metric {self.metric!r} requires `y` to be a structured array of the event "
                f"indicator and the time; got dtype {targets.dtype}."
            )
        outcome, time = (targets[name].copy() for name in fields)
        return {"y": outcome, "time": time, "prediction": estimator.predict(features)}
