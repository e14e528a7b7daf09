"""One statistic over time."""

from typing import Any, Unpack

import altair as alt
import polars as pl

from polars_dca.charts.data import (
    Result,
    collect_result,
    downsample_curve,
    escape_label,
    escape_labels,
    prepare_chart_data,
)
from polars_dca.charts.groups import resolve_arguments, sum_panel_sizes
from polars_dca.charts.intervals import draw_reference_line, map_estimate_columns
from polars_dca.charts.monitoring import (
    MONITOR_COLUMNS,
    draw_alarms,
    draw_untested_periods,
    is_monitor_result,
    restore_dates,
)
from polars_dca.charts.options import (
    ChartOptions,
    describe_intervals,
    get_display_name,
)
from polars_dca.charts.style import (
    FILL_ENCODING,
    LIMIT_TITLES,
    POINT_ENCODING,
    Chart,
    Figure,
    build_axis,
    build_tooltips,
    share_axis,
)
from polars_dca.metrics.registry import get_measures
from polars_dca.tables.periods import PERIOD
from polars_dca.validation.arguments import validate_choice
from polars_dca.validation.errors import InputError, Parameter
from polars_dca.validation.subgroups import format_values


def drift(
    result: Result,
    measure: str | None = None,
    *,
    over: str | None = None,
    **options: Unpack[ChartOptions],
) -> Chart:
    """A statistic that was estimated `by` a period, such as the month, with its band.

    The result of `calib.monitor_drift` needs no other argument. Its chart has observed / expected,
    and marks the first alarm, the likeliest change, and the baseline and immature periods.

    >>> from polars_dca import datasets
    >>> quarter = pl.col("admitted").dt.truncate("1q")
    >>> drift(datasets.cohort().calib.summary("died", "new", by=quarter), "oe").title.text
    'Observed / expected over time'
    """
    frame = collect_result(result)
    if is_monitored := is_monitor_result(frame):
        definition = get_measures()[validate_choice("measure", measure or "oe", ["oe"])]
        periods = [validate_choice("over", over or PERIOD, [PERIOD])]
        # A period is a group, with its own `n`.
        frame = restore_dates(pl.DataFrame([frame[PERIOD], *frame.drop(PERIOD)]))
    else:
        frame, definition, periods = resolve_arguments(frame, measure, over)
    if len(periods) != 1:
        raise InputError(
            t"{Parameter('over')} must name which of {periods} is the period.", value=over
        )
    columns = map_estimate_columns(definition.name) | {"at": periods[0]}
    columns |= MONITOR_COLUMNS if is_monitored else {}
    rows = prepare_chart_data(frame, "a method", columns, axis_groups=periods, options=options)
    # An immature period has no count of events, so its patients are not counted either.
    counted = rows.with_columns(n=pl.when(pl.col("n_events").is_not_null()).then("n"))
    dtype, counts = rows["at"].dtype, sum_panel_sizes(counted)
    rows = rows.drop_nulls("at").sort("at", maintain_order=True)
    name = escape_label(get_display_name(periods[0], options))
    if dtype in (pl.Date, pl.Datetime):
        ticks = _choose_date_ticks(rows["at"])
        # Clock times are drawn as they are written, wherever the chart is shown.
        rows = rows.with_columns(
            pl.col("at", *(["change_at"] if is_monitored else []))
            .cast(pl.Datetime("ms") if dtype == pl.Date else dtype)
            .dt.replace_time_zone(None)
            .dt.epoch("ms")
        )
        x = alt.X("at:T", scale=alt.Scale(type="utc", padding=8), axis=build_axis(name, **ticks))
    elif dtype.is_numeric():
        rows = rows.cast({"at": pl.Float64})
        axis = build_axis(name, format=".12~f", **_choose_integer_ticks(rows["at"]))
        x = alt.X("at:Q", scale=alt.Scale(zero=False, nice=False, padding=8), axis=axis)
    else:
        labels = rows["at"].bin.encode("hex") if dtype == pl.Binary else format_values(rows["at"])
        rows = rows.with_columns(at=escape_labels(labels))
        x = alt.X("at:O", sort=None, axis=build_axis(name, labelOverlap=True, labelAngle=-45))

    figure = Figure(rows, options, 520, 240)
    title, ideal = definition.label, definition.reference_value
    y = alt.Y("value:Q", scale=alt.Scale(zero=False), axis=build_axis(title))
    line = figure.add_layer(downsample_curve(rows, max_rows=2600 if is_monitored else 4500))
    when = alt.Tooltip(x["shorthand"], title=name)
    tooltips = [
        when,
        *build_tooltips(value=title, **LIMIT_TITLES, n="Patients"),
    ]
    layers = [
        *draw_reference_line(figure, ideal, y=y),
        line.mark_area(opacity=0.14).encode(x, share_axis(y, "lo"), y2="hi:Q", **FILL_ENCODING),
        line.mark_line(strokeWidth=1.6).encode(x, y, **figure.encode_stroke()),
        line.mark_point(filled=True, size=24, opacity=1).encode(
            x, y, tooltip=tooltips, **POINT_ENCODING
        ),
    ]
    note = f"Bands are pointwise {describe_intervals(options)}"
    if is_monitored:
        note += ". Solid rule: alarm; dotted: change" if rows["alarm"].any() else ""
        layers = [*draw_untested_periods(figure, rows, x), *layers, *draw_alarms(figure, rows, x)]
    return figure.build_chart(layers, f"{title} over time", counts, note)


def _choose_integer_ticks(periods: pl.Series) -> dict[str, Any]:
    """Axis options with at most 6 integer ticks, if all `periods` are integers."""
    if periods.is_empty() or not (periods % 1 == 0).all():
        return {}
    first, last = int(periods[0]), int(periods[-1])
    return {"values": list(range(first, last + 1, (last - first) // 6 + 1))}


def _choose_date_ticks(periods: pl.Series) -> dict[str, Any]:
    """Axis options with ticks at whole years, if all `periods` start a year."""
    if periods.is_empty() or not (periods.dt.truncate("1y") == periods).all():
        return {}
    years = _choose_integer_ticks(periods.dt.year())["values"]
    return {"values": [alt.DateTime(year=year, utc=True) for year in years], "format": "%Y"}
