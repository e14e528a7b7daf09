"""The `alerts` namespace against a plain loop over each encounter."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_dca as pdca
from tests.support import oracles, timelines
from tests.support.assertions import assert_close, assert_frames_close
from tests.support.timelines import COLUMNS, HOUR, simulate_timelines

COUNTS = [
    "n_alerts",
    "n_false_alerts",
    "n_detected",
    "n_unscored_events",
    "n_ineligible",
    "n_events",
]
RULES = [(None, 0 * HOUR), (6 * HOUR, 0 * HOUR), (5 * HOUR, 2 * HOUR), (0 * HOUR, HOUR)]
parametrize_rules = pytest.mark.parametrize(("window", "lead"), RULES)


def convert_zones(predictions, encounters):
    """The same instants in other zones and units."""
    return (
        predictions.with_columns(
            cs.datetime().dt.convert_time_zone("Europe/London").dt.cast_time_unit("ns")
        ),
        encounters.with_columns(
            cs.datetime().dt.convert_time_zone("Asia/Kolkata").dt.cast_time_unit("ms")
        ),
    )


@parametrize_rules
@pytest.mark.parametrize("seed", range(2))
def test_labels_and_maxima(window, lead, seed):
    predictions, encounters = simulate_timelines(seed)
    labeled = list(timelines.iterate_encounters(predictions, encounters, window, lead))
    zoned, zoned_encounters = convert_zones(predictions, encounters)
    options = COLUMNS | {
        "encounters": zoned_encounters.lazy(),
        "window": window,
        "lead": lead,
        "stop": "stop",
    }

    result = zoned.lazy().alerts.label_predictions(by="ward", **options).collect()
    labels = {
        (each["stay"], row[0]): (each["ward"], row[2]) for each, rows in labeled for row in rows
    }
    expected = [
        (*row, *labels[row[:2]]) for row in predictions.rows() if labels[row[:2]][1] is not None
    ]
    assert result.with_columns(pl.col("at").dt.convert_time_zone("UTC")).rows() == expected

    expected = []
    for encounter, rows in labeled:
        outcome = int(encounter["onset"] is not None)
        scores = [score for _, score, label in rows if label == outcome]
        expected.append((encounter["stay"], max(scores, default=-1), outcome, len(scores)))
    assert zoned.alerts.aggregate_encounters("score", **options).rows() == expected


@parametrize_rules
@pytest.mark.parametrize("snooze", [None, 0 * HOUR, 3 * HOUR, 24 * HOUR])
def test_policies(window, lead, snooze, monkeypatch):
    for module in ("firing", "predictions"):
        monkeypatch.setattr(f"polars_dca.timelines.{module}.BATCH_SIZE", 25)
    predictions, encounters = simulate_timelines(3)
    zoned, zoned_encounters = convert_zones(predictions, encounters)
    cutoffs, rules = [0, 4, 8, 9], {"snooze": snooze, "window": window, "lead": lead}
    options = COLUMNS | rules | {name: name for name in ("start", "end", "stop")}
    result = zoned.alerts.simulate_policy(
        "score", encounters=zoned_encounters, cutoffs=cutoffs, threshold=0.2, by="ward", **options
    )
    total = {name: pl.sum(name) for name in COUNTS}
    for cutoff in cutoffs:
        expected = (
            timelines.simulate_encounters(predictions, encounters, cutoff, **rules)
            .group_by("ward")
            .agg(
                **total,
                sensitivity=total["n_detected"] / total["n_events"],
                alerted_rate=(pl.col("n_alerts") > 0).mean(),
                alert_ppv=1 - total["n_false_alerts"] / total["n_alerts"],
                alerts_per_100_days=100 * total["n_alerts"] / pl.sum("days"),
                net_benefit=(total["n_detected"] - total["n_false_alerts"] / 4) / pl.len(),
                lead_q1=pl.quantile("lead", 0.25, "linear"),
                lead_median=pl.median("lead"),
            )
            .sort("ward")
            .fill_nan(None)
        )
        actual = result.filter(cutoff=cutoff).with_columns(cs.duration() / HOUR)
        assert_frames_close(actual.select(expected.columns), expected)


@pytest.mark.parametrize("cluster", [None, "patient"])
def test_standard_errors_take_encounters_or_clusters_as_units(cluster):
    predictions, encounters = simulate_timelines(4, 200)
    rules = {"snooze": 2 * HOUR, "window": 6 * HOUR, "lead": 0 * HOUR}
    options = COLUMNS | rules | {name: name for name in ("start", "end", "stop")}
    result = predictions.alerts.simulate_policy(
        "score", encounters=encounters, cutoffs=5, threshold=0.2, cluster=cluster, **options
    )
    rows = timelines.simulate_encounters(predictions, encounters, 5, **rules)
    benefit = (rows["n_detected"] - rows["n_false_alerts"] / 4).to_numpy()
    units = rows[cluster or "stay"].to_numpy()
    expected = oracles.compute_standard_error(lambda w: w @ benefit / w.sum(), np.ones(200), units)
    assert_close(result["net_benefit_se"], expected, 1e-7)
    alerts, days = rows["n_alerts"].to_numpy(), rows["days"].to_numpy()
    expected = oracles.compute_standard_error(
        lambda w: np.log(w @ alerts / (w @ days)), np.ones(200), units
    )
    half_width = np.log(result["alerts_per_100_days_hi"] / result["alerts_per_100_days"])[0]
    assert 1.9599 < half_width / expected < 2.1


@pytest.mark.parametrize("options", [{}, {"by": "ward"}, {"cluster": "patient"}])
def test_one_alert_per_encounter_is_the_decision_curve_of_the_maxima(options):
    scores, stays = pdca.datasets.early_warning(600)
    timeline = {
        "encounters": stays,
        "key": "stay_id",
        "timestamp": "scored_at",
        "onset": "sepsis_at",
    }
    maxima = scores.alerts.aggregate_encounters("risk", **timeline, **options)
    policy = scores.alerts.simulate_policy(
        "risk", cutoffs=0.1, threshold=0.1, snooze=None, **timeline, **options
    )
    expected = maxima.dca.net_benefit("outcome", "risk", thresholds=0.1, **options)
    columns = [f"net_benefit{end}" for end in ("", "_se", "_lo", "_hi")] + ["n", "n_events"]
    assert_frames_close(policy[columns], expected[columns])


def test_lazy_calls_read_nothing_until_collected():
    predictions, encounters = simulate_timelines(0)
    reads = []
    source = pl.defer(lambda: reads.append(1) or predictions, schema=predictions.schema)
    options = COLUMNS | {"encounters": encounters, "by": "ward"}
    queries = [
        source.alerts.label_predictions(**options).filter(outcome=1).select("score").head(3),
        source.alerts.aggregate_encounters("score", **options),
        source.alerts.simulate_policy("score", cutoffs=[1, 5], snooze="1d", **options),
    ]
    assert reads == []
    results = [query.collect() for query in queries]
    assert [each.schema for each in results] == [query.collect_schema() for query in queries]
    assert (len(reads), results[0].height) == (3, 3)


def test_missing_scores_can_be_dropped_and_their_events_remain():
    predictions, encounters = simulate_timelines(0)
    predictions = predictions.with_columns(
        pl.when(pl.col("stay") > 20).then("score").otherwise(np.nan)
    )
    options = COLUMNS | {"encounters": encounters, "cutoffs": 3, "snooze": "2h"}
    result = predictions.alerts.simulate_policy("score", missing="drop", **options)
    expected = predictions.drop_nans().alerts.simulate_policy("score", **options)
    assert_frames_close(result.drop("n_missing"), expected.drop("n_missing"))
    assert result.select("n_missing", "n_events").row(0) == (
        predictions["score"].is_nan().sum(),
        encounters["onset"].count(),
    )


@pytest.mark.parametrize("offset", ["0y", "-120y"])
def test_sentinel_dates_and_long_durations_do_not_overflow(offset):
    predictions, encounters = (
        each.with_columns(cs.datetime().dt.replace_time_zone(None).dt.offset_by(offset))
        for each in simulate_timelines(0)
    )
    options = COLUMNS | {"cutoffs": 3, "stop": "stop"}
    expected = predictions.alerts.simulate_policy(
        "score", encounters=encounters, snooze=None, **options
    )
    predictions = predictions.with_columns(cs.datetime().dt.cast_time_unit("ns"))
    encounters = encounters.with_columns(pl.col("stop").fill_null(datetime(9999, 12, 31)))
    result = predictions.alerts.simulate_policy(
        "score", encounters=encounters, snooze="213503983d", window=timedelta.max, **options
    )
    assert result.equals(expected)


def test_a_score_of_dtype_null_keeps_every_encounter():
    predictions, encounters = simulate_timelines(0)
    result = predictions.with_columns(score=None).alerts.aggregate_encounters(
        "score", encounters=encounters, missing="drop", **COLUMNS
    )
    assert result["score"].to_list() == [0] * encounters.height


def test_a_score_name_is_not_a_pattern():
    predictions, encounters = simulate_timelines(0)
    options, names = COLUMNS | {"encounters": encounters}, {"score": "^s.*$"}
    result = predictions.rename(names).alerts.aggregate_encounters("^s.*$", **options)
    assert result.equals(predictions.alerts.aggregate_encounters("score", **options).rename(names))


def test_a_group_column_in_both_frames_is_rejected():
    predictions, encounters = simulate_timelines(0)
    with pytest.raises(pdca.InputError, match="'ward' would be in the result twice"):
        predictions.with_columns(ward=1).alerts.label_predictions(
            encounters=encounters, by="ward", **COLUMNS
        )


def test_encounters_without_any_prediction():
    predictions, encounters = simulate_timelines(0)
    options = COLUMNS | {"encounters": encounters}
    assert predictions.clear().alerts.label_predictions(**options).is_empty()
    assert (
        predictions.clear().alerts.aggregate_encounters("score", **options)["score"].to_list()
        == [0] * 60
    )
    result = predictions.clear().alerts.simulate_policy("score", cutoffs=1, snooze="1h", **options)
    assert result.select("n_unscored_events", "status").row(0) == (
        encounters["onset"].count(),
        "none_flagged",
    )


@pytest.mark.parametrize(
    ("edit_predictions", "edit_encounters", "options", "message"),
    [
        (
            None,
            lambda each: each.filter(pl.col("stay") > 9),
            {},
            "a key that is not in `encounters`",
        ),
        (None, lambda each: pl.concat([each, each[:1]]), {}, "2 rows with a duplicate key"),
        (lambda each: pl.concat([each, each[:1]]), None, {}, "1 row with the time of another"),
        (
            None,
            lambda each: each.with_columns(pl.col("onset") - 30 * HOUR),
            {},
            "an onset before `start`",
        ),
        (
            lambda each: each.with_columns(pl.col("at").dt.replace_time_zone(None)),
            None,
            {},
            "'at' has none",
        ),
        (lambda each: each.cast({"stay": pl.String}), None, {}, "dtype String in the predictions"),
        (
            lambda each: each.with_columns(pl.col("score").replace(3, None)),
            None,
            {},
            "'score' has .* missing",
        ),
        (None, None, {"snooze": "1mo"}, "`snooze` must have a fixed length"),
        (None, None, {"window": "12 hours"}, "`window` must be a non-negative timedelta"),
        (None, None, {"lead": timedelta(hours=-1)}, "`lead` must be a non-negative"),
        (None, None, {"onset": "ward"}, "must hold dates or times"),
        (None, None, {"weight": "w"}, "no option `weight`"),
        (None, None, {"window": "4y"}, "`window` must have a fixed length"),
        (None, None, {"lead": "1i"}, "`lead` must be a non-negative"),
        (None, None, {"key": pl.col("stay") // 2}, "`key` must be a column name"),
        (
            None,
            lambda each: each.with_columns(pl.col("end").dt.offset_by("500y")),
            {},
            "an end over 120 years after `start`",
        ),
        (
            None,
            lambda each: each.with_columns(pl.when(pl.col("stay") > 20).then("end")),
            {},
            "'end' of `encounters` has .* a missing value .* the time of the extract",
        ),
        (
            None,
            lambda each: each.with_columns(patient=pl.when(pl.col("stay") > 9).then("stay")),
            {"cluster": "patient", "missing": "drop"},
            "'patient' of `encounters` has .* a missing value",
        ),
        (None, None, {"key": None}, "requires `key`"),
    ],
)
def test_invalid_timelines(edit_predictions, edit_encounters, options, message):
    predictions, encounters = (
        edit(frame) if edit else frame
        for frame, edit in zip(
            simulate_timelines(0), (edit_predictions, edit_encounters), strict=True
        )
    )
    options = COLUMNS | {"cutoffs": 3, "snooze": "2h", "start": "start", "end": "end"} | options
    with pytest.raises(pdca.InputError, match=message):
        predictions.lazy().alerts.simulate_policy(
            "score", encounters=encounters, **options
        ).collect()


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt16, pl.Float32])
def test_narrow_scores_give_the_same_policies(dtype):
    predictions, encounters = simulate_timelines(0)
    predictions = predictions.with_columns(pl.col("score").abs())
    options = COLUMNS | {"encounters": encounters, "snooze": "2h"}
    options["cutoffs"] = [-np.inf, -300, 0, 2.5, 3, 1e6]
    assert_frames_close(
        predictions.cast({"score": dtype}).alerts.simulate_policy("score", **options),
        predictions.alerts.simulate_policy("score", **options),
    )


def test_nan_within_an_expression_is_missing():
    predictions, encounters = simulate_timelines(0)
    is_present = pl.int_range(pl.len()) % 3 > 0
    with_nulls = predictions.with_columns(pl.when(is_present).then(pl.col("score").cast(float)))
    options = COLUMNS | {"encounters": encounters, "cutoffs": 1, "snooze": None, "missing": "drop"}
    actual, expected = (
        frame.alerts.simulate_policy(pl.col("score") >= 3, **options)
        for frame in (with_nulls.with_columns(pl.col("score").fill_null(float("nan"))), with_nulls)
    )
    assert actual.equals(expected)
    assert actual["n_missing"].item() > 0


def test_decimal_keys_of_different_precision_match():
    predictions = pl.DataFrame({"id": [7], "at": [datetime(2025, 1, 1)], "score": [3]})
    encounters = pl.DataFrame({"id": [7, 200], "onset": [None, datetime(2025, 1, 2)]})
    result = predictions.cast({"id": pl.Decimal(1, 0)}).alerts.aggregate_encounters(
        "score",
        encounters=encounters.cast({"id": pl.Decimal(3, 0)}),
        key="id",
        timestamp="at",
        onset="onset",
    )
    assert result["score"].to_list() == [3, 0]


@pytest.mark.parametrize(("false_alert_risk", "mean_repeats"), [(0.02, 12), (0.004, 2)])
def test_intervals_cover_when_few_encounters_have_many_false_alerts(false_alert_risk, mean_repeats):
    rng, size, start = np.random.default_rng(1), 400 * 1000, datetime(2025, 1, 1)
    has_event = rng.random(size) < 0.05
    false_counts = (rng.random(size) < false_alert_risk) * rng.geometric(1 / mean_repeats, size)
    counts = np.where(has_event, rng.random(size) < 0.5, false_counts)
    encounters = pl.DataFrame({"id": np.arange(size), "has_event": has_event}).with_columns(
        sample=pl.col("id") // 400, onset=pl.when("has_event").then(start + HOUR)
    )
    predictions = pl.DataFrame({"id": np.arange(size).repeat(counts)}).with_columns(
        score=1, at=start + pl.duration(days=pl.int_range(pl.len()).over("id"))
    )
    result = predictions.alerts.simulate_policy(
        "score",
        cutoffs=1,
        snooze="6h",
        threshold=0.1,
        encounters=encounters,
        key="id",
        timestamp="at",
        onset="onset",
        by="sample",
    )
    tp, fp = 0.05 * 0.5, 0.95 * false_alert_risk * mean_repeats
    # The target of 90%, less two Monte Carlo errors.
    for name, truth in {"net_benefit": tp - fp / 9, "alerts_per_detection": 1 + fp / tp}.items():
        assert (
            result.select(pl.lit(truth).is_between(f"{name}_lo", f"{name}_hi").mean()).item() > 0.88
        )
