"""Each speed target: the call, its baselines and the ratio that it should reach."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import polars as pl
from sklearn.metrics import roc_auc_score

import polars_dca as pdca
from benchmarks import numpy_baselines, peers, sql_baselines
from benchmarks.cohorts import HORIZON, SUBGROUP_SIZES, assign_subgroups
from benchmarks.workloads import JOBS, create_database, simulate_fit


@dataclass
class Target:
    """`tolerance` is None if the baselines compute other statistics than `workload` does."""

    min_ratio: float
    workload: Callable
    baselines: dict
    row_count: int | None = None
    tolerance: float | None = 1e-6
    prepare_input: Callable | None = None
    shape: str | None = None


def compute_job_values(name, frame, **options):
    return JOBS[name].extract_values(JOBS[name].run_on_frame(frame, **options))


def build_peer_target(name, min_ratio=2, row_count=None, only=None, exclude=(), **options):
    job = JOBS[name]
    baselines = {
        peer: partial(call, **options | job.peer_arguments)
        for peer, call in peers.select_peers(job.peer_job or name, options).items()
        if peer not in exclude and only in (None, peer)
    }
    workload = partial(compute_job_values, name, **options)
    return Target(min_ratio, workload, baselines, row_count, job.tolerance)


def build_numpy_target(name, min_ratio, **options):
    workload, baseline = (
        partial(compute_job_values, name, **options),
        numpy_baselines.BASELINES[name],
    )
    tolerance = JOBS[name].tolerance if name == "capacity" else 1e-9
    return Target(min_ratio, workload, {"NumPy": partial(baseline, **options)}, tolerance=tolerance)


def build_shape_target(name, min_ratio, shape, **options):
    """Peers get Decimal scores as floats, and their time includes that cast."""
    target = build_peer_target(name, min_ratio, exclude=peers.SLOW_PEERS, **options)
    baselines = {
        peer: lambda frame, call=call: call(peers.cast_decimal_scores(frame))
        for peer, call in target.baselines.items()
    }
    return replace(target, baselines=baselines, shape=shape)


def build_expression_target(name, min_ratio, **options):
    target = build_peer_target(name, min_ratio, exclude=["scikit-learn"], **options)
    return replace(
        target, workload=lambda frame: JOBS[name].run_as_expression(frame, **options)["p"]
    )


def fetch_rows(query, connection):
    return connection.execute(query).fetchall()


def build_sql_target(name, min_ratio, queries, **options):
    job = JOBS[name]
    return Target(
        min_ratio,
        lambda connection: job.extract_values(job.run_on_table(connection, **options)),
        {label: partial(fetch_rows, query) for label, query in queries.items()},
        tolerance=job.tolerance,
        prepare_input=create_database,
    )


def build_sql_paired_target():
    """`roc_compare` should take at most four times as long as `roc_auc`."""
    target = build_sql_target(
        "paired DeLong", 0.25, {"roc_auc": "FROM roc_auc('cohort', 'y', 'p')"}
    )
    return replace(target, tolerance=None)


def create_database_with_fit(frame):
    connection = create_database(frame)
    connection.from_arrow(simulate_fit().to_arrow()).create("fit")
    return connection


def build_sql_apply_target():
    """`calib_apply` should take at most twice as long as the expression from `to_sql`."""

    def sum_expression(connection):
        expression = pdca.calib.to_sql(simulate_fit())
        return fetch_rows(f"SELECT sum({expression}) FROM cohort", connection)

    workload = partial(fetch_rows, "SELECT sum(p_recal) FROM calib_apply('cohort', 'fit', 'p')")
    return Target(0.5, workload, {"to_sql": sum_expression}, prepare_input=create_database_with_fit)


def build_overhead_target(name, max_factor=2, **options):
    """A call with `options` should take at most `max_factor` times as long as one without."""
    run_job = JOBS[name].run_on_frame
    return Target(
        1 / max_factor, partial(run_job, **options), {"the default call": run_job}, tolerance=None
    )


def build_censored_target(time):
    def compute_net_benefit(frame):
        return frame.dca.net_benefit("failed", "p", time=time, horizon=HORIZON)["net_benefit"]

    baseline = partial(peers.compute_dcurves_censored_benefit, time=time)
    return Target(100, compute_net_benefit, {"dcurves": baseline}, 100_000)


def compute_sklearn_auc(frame, score="p"):
    return roc_auc_score(frame["y"].to_numpy(), frame[score].to_numpy())


def assign_twenty_sites(frame):
    return frame.with_columns(site=pl.format("Hospital {}", pl.col("site") % 20))


def write_temporary_parquet(frame):
    """Return a directory with `cohort.parquet`, which is deleted when it is garbage collected."""
    directory = tempfile.TemporaryDirectory()
    assign_twenty_sites(frame).write_parquet(f"{directory.name}/cohort.parquet")
    return directory


def run_report_command(directory):
    arguments = "report cohort.parquet --outcome y --score p --score q --by site -o report.html"
    command = [sys.executable, "-m", "polars_dca", *arguments.split()]
    subprocess.run(command, cwd=directory.name, check=True, capture_output=True)


def run_sklearn_script(directory):
    """Run a minimal script that computes two AUCs."""
    code = (
        "import polars, sklearn.metrics\n"
        "frame = polars.read_parquet('cohort.parquet', columns=['y', 'p', 'q'])\n"
        "[sklearn.metrics.roc_auc_score(frame['y'], frame[score]) for score in 'pq']"
    )
    subprocess.run([sys.executable, "-c", code], cwd=directory.name, check=True)


ONE_AUC = {"one roc_auc_score": compute_sklearn_auc}
SECTIONS = {
    "core": {
        "net benefit against bincount": build_numpy_target("net benefit", 1.3),
        "net benefit by 200 groups against bincount": build_numpy_target(
            "net benefit", 1.1, by="site"
        ),
        "AUC against two sorts": build_numpy_target("AUC", 2),
        **{
            f"{name} on 1,000 rows against one AUC": Target(
                1, partial(compute_job_values, name), ONE_AUC, 1000, 1e-9 if name == "AUC" else None
            )
            for name in ("AUC", "net benefit", "Cox calibration", "quantile bins")
        },
        "compute_metrics, 2 models, 20 sites": Target(
            3,
            lambda frame: frame.dca.compute_metrics("y", ["p", "q"], by="site"),
            ONE_AUC,
            tolerance=None,
            prepare_input=assign_twenty_sites,
        ),
        "report results, 2 models, 20 sites": Target(
            1.2,
            lambda frame: pdca.report(frame, "y", ["p", "q"], by="site").results,
            ONE_AUC,
            tolerance=None,
            prepare_input=assign_twenty_sites,
        ),
    },
    "headline": {
        "net benefit": build_peer_target("net benefit", 12),
        "AUC": build_peer_target("AUC", 3),
        "Cox calibration": build_peer_target("Cox calibration", 20),
    },
    "methods": {
        "net benefit by 200 groups": build_peer_target(
            "net benefit", 8, exclude=["dcurves"], by="site"
        ),
        "net benefit, 1,000 rows": build_peer_target("net benefit", 20, 1000, only="dcurves"),
        "AUC by 200 groups": build_peer_target("AUC", 3, by="site"),
        "10 quantile bins": build_peer_target("quantile bins", 2.5),
        "average precision": build_peer_target("average precision", 3),
        "paired DeLong, 1 million rows": build_peer_target("paired DeLong", 10, 1_000_000),
        "concordance, 1 million rows": Target(
            10,
            partial(compute_job_values, "concordance"),
            {"lifelines": peers.compute_lifelines_concordance},
            1_000_000,
        ),
        "confusion": build_peer_target("confusion", 10),
        **{
            name: build_peer_target(name)
            for name in (
                *("partial AUC", "ROC curve", "best cut-off", "agreement", "boundary", "summary"),
                *("spline", "isotonic", "recalibration"),
            )
        },
        "capacity": build_numpy_target("capacity", 2.5),
        "applying a recalibration": build_numpy_target("applying a recalibration", 2),
    },
    "shapes": {
        **{
            f"{name} by 200 groups against one": build_overhead_target(name, 4, by="site")
            for name in ("smooth curve", "condense")
        },
        **{
            f"{name} by 10,000 groups": build_shape_target(name, 2, "10,000 groups", by="site")
            for name in ("Cox calibration", "recalibration")
        },
        "AUC with weights": build_peer_target("AUC", 3, weight="w"),
        "AUC, negative scores": build_shape_target("AUC", 3, "negative scores"),
        **{
            f"{name}, {shape}": build_shape_target(name, 1.5, shape)
            for shape in ("heavy ties", "Decimal")
            for name in ("net benefit", "confusion", "ROC curve", "best cut-off")
        },
    },
    "sql": {
        "SQL net benefit": build_sql_target(
            "net benefit", 12, {"cross join": sql_baselines.CROSS_JOIN}
        ),
        "SQL AUC": build_sql_target(
            "AUC",
            2,
            {
                "mid-ranks": sql_baselines.MID_RANKS,
                "rank and cume_dist": sql_baselines.CUME_DIST_RANKS,
            },
        ),
        "SQL paired DeLong": build_sql_paired_target(),
        "SQL weighted AUC": build_sql_target(
            "AUC",
            1,
            {
                "sums by score": sql_baselines.WEIGHTED_AUC,
                "sums by row": sql_baselines.WEIGHTED_AUC_BY_ROW,
            },
            weight="w",
        ),
        "SQL best cut-off": build_sql_target(
            "best cut-off", 2, {"window sums": sql_baselines.YOUDEN}
        ),
        "SQL quantile bins": build_sql_target(
            "quantile bins",
            1,
            {"ntile": sql_baselines.NTILE, "quantile_cont": sql_baselines.QUANTILE_BINS},
        ),
        "SQL capacity": build_sql_target("capacity", 1, {"quantile_disc": sql_baselines.CAPACITY}),
        "SQL applying a recalibration": build_sql_apply_target(),
        **{
            f"SQL {name} on 1,000 rows": replace(
                build_sql_target(name, 1 / 12, {"mid-ranks": sql_baselines.MID_RANKS}),
                row_count=1000,
                tolerance=1e-9 if name == "AUC" else None,
            )
            for name in ("AUC", "net benefit")
        },
    },
    "expressions": {
        f"{name} expression by 200 groups": build_expression_target(name, min_ratio, by="site")
        for name, min_ratio in (("AUC", 1), ("average precision", 2), ("Brier", 1))
    },
    "designs": {
        "bootstrap": build_overhead_target("net benefit", interval="percentile", resamples=1000),
        **{
            f"weighted {name}": build_overhead_target(name, weight="w")
            for name in ("net benefit", "AUC", "Cox calibration")
        },
        "clustered net benefit": Target(
            0.2,
            partial(JOBS["net benefit"].run_on_frame, cluster="patient"),
            {"one group_by": lambda frame: frame.group_by("patient").agg(pl.col("y").sum())},
            tolerance=None,
        ),
        "censored net benefit, 100,000 rows, days": build_censored_target("day"),
        "censored net benefit, 100,000 rows, distinct times": build_censored_target("time"),
    },
    "subgroups": {
        "four subgroup columns against one": Target(
            0.5,
            lambda frame: frame.dca.compare_subgroups("y", "p", subgroups=list(SUBGROUP_SIZES)),
            {"one column": lambda frame: frame.dca.compare_subgroups("y", "p", subgroups="race")},
            tolerance=None,
            prepare_input=assign_subgroups,
        ),
        "subgroup audit, 100,000 rows": Target(
            100,
            lambda frame: frame.dca.compare_subgroups(
                "y", "p", subgroups="race", metrics=["auc", "brier"]
            )["estimate"],
            {"fairlearn, 200 resamples": peers.compute_fairlearn_metrics},
            100_000,
            prepare_input=assign_subgroups,
        ),
    },
    "report": {
        "report page, 2 models, 20 sites": Target(
            1,
            lambda frame: pdca.report(frame, "y", ["p", "q"], by="site").html,
            {"2 scikit-learn AUCs": lambda frame: [compute_sklearn_auc(frame, s) for s in "pq"]},
            tolerance=None,
            prepare_input=assign_twenty_sites,
        ),
        "report command, 2 models, 20 sites": Target(
            1,
            run_report_command,
            {"2 scikit-learn AUCs in a script": run_sklearn_script},
            tolerance=None,
            prepare_input=write_temporary_parquet,
        ),
    },
}
TARGETS = {name: target for section in SECTIONS.values() for name, target in section.items()}
