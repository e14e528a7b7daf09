"""The charts of alert policies and of the drift monitor."""

from datetime import date

import polars as pl
import polars.selectors as cs
import pytest

import polars_dca as pdca
from polars_dca import charts
from tests.integration.test_charts import deferred_validation, get_colors, render_svg  # noqa: F401
from tests.support.assertions import assert_close
from tests.support.timelines import COLUMNS, HOUR, simulate_timelines

PREDICTIONS, ENCOUNTERS = simulate_timelines(0)
COHORT = pdca.datasets.cohort()
MATURITY = {"maturity": "60d", "as_of": date(2026, 1, 1)}
parametrize_policy_charts = pytest.mark.parametrize(
    "build_chart", [charts.alert_burden, charts.lead_time]
)


def simulate_policy(scores="score", **options):
    defaults = {"encounters": ENCOUNTERS, "cutoffs": [2, 5, 8], "start": "start", "end": "end"}
    return PREDICTIONS.alerts.simulate_policy(scores, snooze="3h", **COLUMNS | defaults | options)


def monitor_drift(scores="deployed", frame=COHORT, **options):
    return frame.calib.monitor_drift("died", scores, date="admitted", **options)


def get_layer_rows(chart, mark_type):
    """The rows of each layer with this type of mark, with times as dates."""
    data = chart.data.with_columns(pl.from_epoch(pl.col("at", "until"), "ms").dt.date())
    return [
        data.filter(layer=int(str(layer.transform[0].filter).split("=== ")[1].rstrip(")")))
        for layer in chart.layer
        if layer.mark.type == mark_type
    ]


def test_alert_burden_has_a_labeled_point_and_intervals_for_each_cutoff():
    policy = simulate_policy()
    chart = charts.alert_burden(policy)
    for suffix in ("", "_lo", "_hi"):
        assert_close(chart.data[f"x{suffix}"], policy[f"alerts_per_100_days{suffix}"], 1e-5)
        assert_close(chart.data[f"y{suffix}"], policy[f"sensitivity{suffix}"], 1e-5)
    svg = render_svg(chart)
    assert all(f">{text}</text>" in svg for text in (2, 5, 8, "Alerts per 100 patient-days"))


def test_alert_burden_requires_exposure():
    with pytest.raises(pdca.InputError, match="`start` and `end`"):
        charts.alert_burden(simulate_policy(start=None, end=None))


@pytest.mark.parametrize(
    ("factor", "unit"), [(1, "hours"), (24, "days"), (1 / 60, "minutes"), (1 / 3600, "seconds")]
)
def test_lead_time_chooses_its_unit(factor, unit):
    policy = simulate_policy(start=None, end=None)
    chart = charts.lead_time(policy.with_columns(cs.duration() * factor))
    for field, name in {"lo": "lead_q1", "y": "lead_median", "hi": "lead_q3"}.items():
        assert_close(chart.data[field], policy.select(pl.col(name) / HOUR)[name], 1e-5)
    assert f"Lead time ({unit})" in render_svg(chart)


@parametrize_policy_charts
def test_policy_charts_render_names_as_text(build_chart):
    encounters = ENCOUNTERS.with_columns(pl.col("ward").replace({"a": "</script><b>x", "b": None}))
    scores = [pl.col("score").alias("p.old"), (pl.col("score") - 1).alias("[b]")]
    policy = simulate_policy(scores, encounters=encounters, by="ward")
    chart = build_chart(policy.lazy(), models=["[b]", "p.old"])
    svg = render_svg(chart)
    assert all(text in svg for text in ("p.old", "[b]", "(missing)", "script&gt;&lt;b&gt;x"))
    assert f"n = 60, {ENCOUNTERS['onset'].count()} events" in svg
    assert "</script><b>" not in chart.to_html()
    assert get_colors(chart) == {"[b]": "#0072B2", "p.old": "#D55E00"}


@parametrize_policy_charts
@pytest.mark.parametrize(
    "options",
    [{"cutoffs": 99}, {"encounters": ENCOUNTERS.with_columns(ENCOUNTERS["onset"].clear(60))}],
    ids=["no alerts", "no events"],
)
def test_policy_charts_render_null_estimates(build_chart, options):
    assert "n = 60" in render_svg(build_chart(simulate_policy(**options)))


@parametrize_policy_charts
def test_colors_follow_the_model_order_whatever_the_cutoffs(build_chart):
    policy = simulate_policy(["score", pl.col("score").alias("copy")])[1:]
    assert get_colors(build_chart(policy)) == {"score": "#0072B2", "copy": "#D55E00"}


@parametrize_policy_charts
def test_policy_charts_stay_small(build_chart):
    policy = simulate_policy(cutoffs=[index / 50 for index in range(400)], by="patient")
    assert policy.height > 5000 >= build_chart(policy).data.height


@parametrize_policy_charts
def test_policy_charts_reject_other_results(build_chart):
    with pytest.raises(pdca.InputError, match=r"alerts\.simulate_policy"):
        build_chart(COHORT.roc.auc("died", "new"))
    with pytest.raises(pdca.InputError, match="mixes several analyses"):
        build_chart(pl.concat([simulate_policy(), simulate_policy(window="2h")]))


def test_drift_marks_the_alarm_the_change_and_immature_periods():
    months = monitor_drift(**MATURITY)
    alarm = months.filter("alarm").row(0, named=True)
    chart = charts.drift(months)
    _, alarms, changes = get_layer_rows(chart, "rule")
    assert (alarms["at"].item(), changes["at"].item()) == (alarm["period"], alarm["change_period"])
    [shaded] = get_layer_rows(chart, "rect")
    is_shaded = months["period"].is_between(shaded["at"].item(), shaded["until"].item())
    assert is_shaded.equals(months["status"] == "immature")
    svg, mature = render_svg(chart), months.filter(~is_shaded)
    assert f"alarm {alarm['period']}; risk higher from {alarm['change_period']}" in svg
    assert f"n = {mature['n'].sum():,}, {mature['n_events'].sum():,} events" in svg
    assert ">Immature<" in svg


def test_drift_shades_the_baseline():
    months = monitor_drift("new", baseline=date(2024, 7, 1))
    chart = charts.drift(months)
    [shaded] = get_layer_rows(chart, "rect")
    assert months["period"].is_between(shaded["at"].item(), shaded["until"].item()).sum() == 6
    assert all(text in render_svg(chart) for text in (">Baseline<", ">no alarm<"))


def test_drift_has_a_panel_for_each_group_and_keeps_clock_times():
    frame = COHORT.with_columns(
        pl.col("admitted").cast(pl.Datetime).dt.replace_time_zone("Asia/Tokyo"),
        sex=pl.col("sex").cast(str).replace("F", "</script><b>x"),
    )
    months = monitor_drift(["new", "deployed"], frame, by="sex", every="1q")
    chart = charts.drift(months.lazy())
    svg = render_svg(chart)
    assert "script&gt;&lt;b&gt;x" in svg
    assert "</script><b>" not in chart.to_html()
    assert svg.count(">new: no alarm<") == 2
    assert f"from {months['change_period'].min():%F}" in svg


@pytest.mark.parametrize("every", ["1mo", "10y"])
def test_drift_renders_without_a_mature_period(every):
    months = monitor_drift(every=every, maturity="30d", as_of=date(2024, 1, 2))
    assert ">not tested<" in render_svg(charts.drift(months))


def test_drift_of_a_monitor_has_one_measure():
    with pytest.raises(pdca.InputError, match="`measure`"):
        charts.drift(monitor_drift(), "auc")


@pytest.mark.parametrize("score", ["deployed", "new"])
def test_a_monitor_result_read_from_csv_gives_the_same_chart(score):
    result = monitor_drift(score)
    restored = pl.read_csv(result.write_csv().encode())
    assert charts.drift(restored).data.equals(charts.drift(result).data)
