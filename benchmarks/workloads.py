"""The polars_dca call for each job and interface, with input validation and intervals enabled."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import duckdb
import numpy as np
import polars as pl

import polars_dca as pdca
from benchmarks.cohorts import HORIZON, simulate_cohort


@dataclass
class Job:
    """A method, its fixed arguments, and the result values that are compared with peers.

    A job with `method=None` has only the expression interface.

    options: Those of the input shapes' options that it supports.
    requires_risks: Whether its scores must be probabilities.
    """

    method: str | None
    answer: Callable | str = "p"
    arguments: dict = field(default_factory=dict)
    expression: Callable | None = None
    outcome: str = "y"
    sql: bool = True
    peer_job: str | None = None
    tolerance: float = 1e-6
    options: tuple[str, ...] = ("by", "weight")
    requires_risks: bool = True
    command: str | None = None

    @property
    def peer_arguments(self):
        return {key: value for key, value in self.arguments.items() if key == "thresholds"}

    def supports_input(self, shape, options):
        is_valid = shape != "timelines" and not (self.requires_risks and shape == "negative scores")
        return is_valid and options.keys() <= set(self.options)

    def extract_values(self, result):
        return result[self.answer] if isinstance(self.answer, str) else self.answer(result)

    def run_on_frame(self, frame, scores="p", **options):
        namespace, name = self.method.split(".")
        method = getattr(getattr(frame, namespace), name)
        return method(self.outcome, scores, **self.arguments | options).lazy().collect()

    def run_on_table(self, connection, scores="p", **options):
        call = _format_macro_call(self.method, self.outcome, scores, **self.arguments | options)
        # `connection.sql` would bind the macro twice.
        return pl.DataFrame(connection.execute(f"FROM {call}").to_arrow_table())

    def run_as_command(self, path, scores="p", **options):
        arguments = [*self.command.split(), path.name, "--outcome", self.outcome]
        for name, value in [*(("score", each) for each in np.atleast_1d(scores)), *options.items()]:
            arguments += [f"--{name}", value]
        command = [sys.executable, "-m", "polars_dca", *arguments]
        subprocess.run(command, cwd=path.parent, check=True, capture_output=True)

    def run_as_expression(self, frame, scores="p", by=None, **options):
        values = [self.expression(pl.col(name), **options) for name in np.atleast_1d(scores)]
        return frame.select(values) if by is None else frame.group_by(by).agg(values).sort(by)


@cache
def simulate_fit():
    return simulate_cohort(1000).calib.fit("y", "p")


class RecalibrationJob(Job):
    """The sum of the recalibrated risks. Every group gets the same map."""

    def build_fit(self, groups, scores):
        fit = simulate_fit().with_columns(intercept=-0.2, slope=0.9)
        fit = pl.concat(fit.with_columns(model=pl.lit(name)) for name in np.atleast_1d(scores))
        return fit if groups is None else groups.join(fit, how="cross")

    def run_on_frame(self, frame, scores="p", by=None):
        fit = self.build_fit(by and frame.lazy().select(by).unique().collect(), scores)
        return frame.calib.apply(fit).lazy().select(pl.col("^p.*_recal$").sum()).collect()

    def run_on_table(self, connection, scores="p", by=None):
        fit = self.build_fit(
            by and connection.sql(f"SELECT DISTINCT {by} FROM cohort").pl(), scores
        )
        connection.register("fit", fit.to_arrow())
        applied = f"calib_apply('cohort', 'fit', {scores!r}, by := {[by] if by else []})"
        return connection.sql(f"SELECT sum(COLUMNS('_recal$')) FROM {applied}").pl()


class CondenseJob(Job):
    def run_on_frame(self, frame, scores="p", by=None):
        return pdca.condense(frame, "y", scores, by=by)

    def run_on_table(self, connection, scores="p", by=None):
        return self.run_on_frame(connection.sql("FROM cohort"), scores, by)


class ReportJob(Job):
    def run_on_frame(self, frame, scores="p", **options):
        report = pdca.report(frame, "y", scores, **options)
        assert report.html
        return report.results["net_benefit"]


class TimelineJob(Job):
    """Its frame has predictions, and its option `encounters` the stays, also as a table."""

    def supports_input(self, shape, options):
        return shape == "timelines"

    def run_on_frame(self, frame, scores, encounters):
        method = getattr(frame.alerts, self.method.removeprefix("alerts."))
        result = method(**self.arguments | _TIMELINE, encounters=encounters)
        return result.lazy().select(pl.col(self.answer).sum()).collect()

    def run_on_table(self, connection, scores, encounters):
        connection.register("stays", encounters.to_arrow())
        arguments = self.arguments | _TIMELINE | {"encounters": "stays"}
        call = _format_macro_call(self.method, **arguments)
        query = f"SELECT sum({self.answer}) AS {self.answer} FROM {call}"
        return pl.DataFrame(connection.execute(query).to_arrow_table())


def _format_macro_call(method, *positional, **named):
    arguments = [*map(repr, positional), *(f'"{k}" := {value!r}' for k, value in named.items())]
    return f"{method.replace('.', '_')}('cohort', {', '.join(arguments)})"


def connect_with_macros(**config):
    connection = duckdb.connect(config=config)
    connection.execute("SET enable_progress_bar = false")
    pdca.install_macros(connection)
    return connection


def create_database(frame, directory=None):
    config = {"memory_limit": "8GB", "temp_directory": f"{directory}/spill"} if directory else {}
    connection = connect_with_macros(**config)
    connection.from_arrow(frame.to_arrow()).create("cohort")
    return connection


def _select_first_per_group(column):
    return lambda result: result.group_by(result.columns[0], maintain_order=True).first()[column]


_TIMELINE = {
    "key": "stay_id",
    "timestamp": "scored_at",
    "onset": "sepsis_at",
    "window": "12h",
    "lead": "1h",
}
_RANKS = {"requires_risks": False}
_THRESHOLD_OPTIONS = {"options": ("by", "weight", "thresholds")}
_UNWEIGHTED = {"options": ("by",)}
JOBS = {
    "net benefit": Job("dca.net_benefit", "net_benefit", **_THRESHOLD_OPTIONS),
    "confusion": Job("roc.confusion", "tp", **_THRESHOLD_OPTIONS),
    "AUC": Job(
        "roc.auc", "auc", expression=lambda p, **options: p.roc.auc("y", **options), **_RANKS
    ),
    "average precision": Job(
        "roc.average_precision",
        "average_precision",
        expression=lambda p, **options: p.roc.average_precision("y", **options),
        **_RANKS,
    ),
    "Cox calibration": Job("calib.cox", "slope", tolerance=1e-3),
    "quantile bins": Job("calib.bins", "observed", tolerance=1e-2),
    "paired DeLong": Job(
        "roc.compare", lambda r: (r["delta"] / r["delta_se"]).abs(), {"versus": "q"}, **_RANKS
    ),
    "compute_metrics": Job("dca.compute_metrics", "estimate", command="metrics"),
    "partial AUC": Job(
        "roc.partial_auc", "standardized", {"specificity": (0.8, 1)}, sql=False, **_RANKS
    ),
    "ROC curve": Job("roc.curve", lambda result: result["tpr"].sum(), **_RANKS),
    "downsampled ROC curve": Job(
        "roc.curve", "tpr", {"max_points": 300}, peer_job="ROC curve", **_RANKS
    ),
    "best cut-off": Job("roc.best_cutoff", _select_first_per_group("youden"), **_RANKS),
    "agreement": Job(
        "roc.agreement", "sensitivity", {"thresholds": [0.1, 0.2, 0.5]}, outcome="q", sql=False
    ),
    "boundary": Job(
        "calib.boundary", _select_first_per_group("ece"), {"cutoff": 0.2}, outcome="q", sql=False
    ),
    "summary": Job("calib.summary", lambda result: result.select("brier", "log_loss").to_numpy()),
    "spline": Job("calib.error", "eavg", sql=False, tolerance=2e-3),
    "smooth curve": Job("calib.curve", "observed", sql=False),
    "isotonic": Job("calib.decompose", "miscalibration", sql=False),
    "recalibration": Job("calib.fit", "slope", peer_job="Cox calibration", tolerance=1e-3),
    "capacity": Job("dca.at_capacity", "sensitivity", tolerance=1e-2, **_RANKS),
    "paired net benefit": Job("dca.compare", "delta", {"versus": "q"}, **_THRESHOLD_OPTIONS),
    "verdict": Job("dca.verdict", "delta", {"versus": "q", "thresholds": [0.05, 0.1, 0.2]}),
    "applying a recalibration": RecalibrationJob(
        "calib.apply",
        lambda r: r.row(0),
        expression=lambda p: p.calib.recalibrate(-0.2, 0.9),
        **_UNWEIGHTED,
    ),
    "condense": CondenseJob("condense", lambda result: result["count"].sum(), **_UNWEIGHTED),
    "concordance": Job(
        "roc.concordance",
        "concordance",
        {"time": "time", "horizon": HORIZON},
        outcome="failed",
        sql=False,
        **_RANKS,
    ),
    "compare_models": Job("dca.compare_models", "delta", {"versus": "q"}, sql=False),
    "compare_subgroups": Job("dca.compare_subgroups", "delta", {"subgroups": "sex"}, sql=False),
    "reclassification": Job("dca.reclassification", "nri", {"versus": "q"}, sql=False),
    "drift": Job("calib.monitor_drift", "oe", {"date": "admitted"}, sql=False, **_UNWEIGHTED),
    "report": ReportJob("report", "net_benefit", sql=False, command="report -o report.html"),
    "labeling predictions": TimelineJob("alerts.label_predictions", "outcome"),
    "encounter maxima": TimelineJob("alerts.aggregate_encounters", "ews", {"scores": "ews"}),
    "alert policy": TimelineJob(
        "alerts.simulate_policy",
        "n_alerts",
        {"scores": "ews", "cutoffs": range(3, 13), "snooze": "8h"},
        sql=False,
    ),
    "Brier": Job(None, expression=lambda p, **options: p.calib.brier("y", **options)),
    "O/E": Job(None, expression=lambda p, **options: p.calib.oe("y", **options)),
    "one threshold": Job(None, expression=lambda p, **k: p.dca.net_benefit("y", 0.2, **k)),
    "bin indices": Job(None, expression=lambda p: p.calib.bin(10), **_UNWEIGHTED),
}


def select_names(names, patterns):
    """Filter `names`. A pattern equal to a name selects only that name; others are substrings."""
    selected = set() if patterns else set(names)
    for pattern in patterns:
        matches = [pattern] if pattern in names else [name for name in names if pattern in name]
        if not matches:
            raise SystemExit(f"No job matches {pattern!r}. Jobs: {'; '.join(names)}")
        selected.update(matches)
    return [name for name in names if name in selected]


def check_agreement(actual, expected, tolerance, *, allow_missing):
    """With `allow_missing`, `expected` may omit the last thresholds, and values may be NaN."""
    actual, expected = (np.asarray(values, dtype=float).ravel() for values in (actual, expected))
    if allow_missing and len(actual) >= len(expected):
        actual = actual[: len(expected)]
        is_finite = np.isfinite(actual + expected)
        if is_finite.mean() > 0.5:
            actual, expected = actual[is_finite], expected[is_finite]
    return actual.shape == expected.shape and np.allclose(actual, expected, tolerance, tolerance)
