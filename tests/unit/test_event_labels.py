"""`event` combined with censoring."""

import polars as pl
import pytest

from tests.support.assertions import assert_frames_close
from tests.support.cohorts import simulate_cohort

FRAME = simulate_cohort()
FOLLOW_UP = {"time": "t", "horizon": 5}


@pytest.mark.parametrize("options", [{}, {"event": 1}], ids=str)
def test_an_event_after_the_horizon_is_a_non_event(polars_engine, options):
    frame = pl.DataFrame({"y": [1, 1, 0, 1], "t": [1, 2, 9, 9], "p": [0.9, 0.2, 0.5, 0.1]})
    assert polars_engine("roc.auc", frame, "y", "p", **FOLLOW_UP, **options)["auc"].item() == 0.75


@pytest.mark.parametrize(
    "name", ["roc.auc", "roc.confusion", "calib.summary", "calib.bins", "calib.fit", "dca.compare"]
)
@pytest.mark.parametrize(
    "labels", [(0, 1, 2), (1, 0, 2), ("alive", "relapse", "death")], ids=["same", "swapped", "text"]
)
def test_labels_do_not_change_censored_results(polars_engine, name, labels):
    labeled = FRAME.with_columns(pl.col("failed", "cause").replace_strict(dict(enumerate(labels))))
    assert_frames_close(
        polars_engine(name, labeled, "failed", "a", event=labels[1], **FOLLOW_UP),
        polars_engine(name, FRAME, "failed", "a", **FOLLOW_UP),
    )
    if name != "calib.fit":
        options = FOLLOW_UP | {"event": labels[1], "competing": labels[2]}
        assert_frames_close(
            polars_engine(name, labeled, "cause", "a", **options),
            polars_engine(name, FRAME, "cause", "a", competing=2, **FOLLOW_UP),
        )
