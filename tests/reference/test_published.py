"""The figures printed in the worked examples, to the digits that they were printed with."""

import re

import polars as pl

from tests.support.reference_cases import load_dataset, parametrize_cases

DEFAULT_SCORE = {
    "roc_small": "score",
    "low_prevalence": "score",
    "asah": "s100b",
    "diabetes_evaluation": "p_before",
}
# A figure's name, as the method and the column that give it.
COLUMNS = {
    **{name: ("roc.auc", name) for name in ("auc", "n")},
    "ci_lower": ("roc.auc", "auc_lo"),
    "ci_upper": ("roc.auc", "auc_hi"),
    "n_positive": ("roc.auc", "n_events"),
    "n_negative": ("roc.auc", pl.col("n") - pl.col("n_events")),
    **{name: ("roc.average_precision", name) for name in ("average_precision", "baseline")},
    **{
        name: ("roc.confusion", name)
        for name in ("tp", "fp", "fn", "tn", "sensitivity", "accuracy")
    },
    "fpr": ("roc.confusion", 1 - pl.col("specificity")),
    **{
        f"best_{name}": ("roc.best_cutoff", name)
        for name in ("youden", "sensitivity", "specificity", "ppv", "npv")
    },
    **{name: ("calib.cox", name) for name in ("intercept", "slope", "citl")},
    "brier": ("calib.summary", "brier"),
    "mean_predicted": ("calib.summary", "predicted"),
    "prevalence": ("calib.summary", "observed"),
    "net_benefit": ("dca.net_benefit", "net_benefit"),
    "treat_all": ("dca.net_benefit", "net_benefit_all"),
    "net_benefit_gain": ("dca.compare", "delta"),
}


def compute_figure(engine, name, quantity):
    frame, options = load_dataset(name), {}
    if quantity.startswith("largest gap"):
        grid = [k / 100 for k in range(5, 91)]
        return engine("dca.compare", frame, "y", "p_squeezed", thresholds=grid)["delta"].abs().max()
    subject, measure, threshold = re.match(r"(?:(\w+)\.)?(\w+)(?:@([\d.]+))?", quantity).groups()
    score = subject if subject in frame.columns else DEFAULT_SCORE.get(name, "p")
    if subject == "controls20":
        options["count"] = "w_controls20"
    elif subject == "log_s100b":
        frame = frame.with_columns(pl.col("s100b").log())
    elif subject == "recalibration":
        return engine("calib.fit", frame.filter(part="recalibration"), "y", "p")[measure].item()
    elif subject and subject.startswith("fifth_"):
        return engine("calib.bins", frame, "y", "p", bins=5)[measure.removeprefix("mean_")][
            int(subject[-1]) - 1
        ]
    method, column = COLUMNS[measure]
    options |= {"thresholds": float(threshold)} if threshold else {}
    return engine(method, frame, "y", score, **options).select(column)[-1].item()


def is_reproducible(case):
    """Exclude pair counts, which no method returns, and what the reference cannot refit."""
    return list(case["expected"].values())[2] and ".pairs_" not in case["input"]["quantity"]


@parametrize_cases("published_figures", is_reproducible)
def test_a_published_figure(engine, case):
    printed, *_ = case.expected.values()
    decimals = len(printed.partition(".")[2])
    assert f"{compute_figure(engine, case.name, case.input['quantity']):z.{decimals}f}" == printed
