"""What `drift` adds for a result of `calib.monitor_drift`. Times are milliseconds since 1970."""

import altair as alt
import polars as pl

from polars_dca.charts.data import SERIES
from polars_dca.charts.style import GRAY, RULE_ENCODING, SECONDARY_TEXT_COLOR, Figure, Layer
from polars_dca.tables.measures import find_own_columns

MONITOR_COLUMNS = {
    "status": "status",
    "alarm": "alarm",
    "change_at": "change_period",
    "change_type": "change_type",
}
_UNTESTED_LABELS = {"baseline": "Baseline", "no_baseline": "No baseline", "immature": "Immature"}
_DAY_MILLISECONDS = 86_400_000


def is_monitor_result(frame: pl.DataFrame) -> bool:
    return "model" in frame and {"period", "log_evidence"} <= {*find_own_columns(frame.columns)}


def restore_dates(result: pl.DataFrame) -> pl.DataFrame:
    """Read from CSV, the periods are text, and a column without a change has no type."""
    names = {"period", "change_period"} & {*result.columns}
    parsed = result.with_columns(
        result[name].str.to_datetime()
        for name in names
        if result[name].dtype == pl.String and result[name].count()
    )
    return parsed.cast(dict.fromkeys(names, parsed["period"].dtype))


def draw_untested_periods(figure: Figure, rows: pl.DataFrame, x: alt.X) -> list[Layer]:
    """A labeled, shaded range for each status under which a period is not tested."""
    step = rows["at"].unique().sort().diff().min() or _DAY_MILLISECONDS
    # A status can depend on the model, but the shading applies to all models in a panel.
    shared = rows.filter(pl.col("status").n_unique().over("panel", "at") == 1)
    ranges = (
        shared.filter(pl.col("status").is_in(_UNTESTED_LABELS))
        .group_by("panel", "status", maintain_order=True)
        .agg(at=pl.min("at") - pl.lit(step) // 2, until=pl.max("at") + pl.lit(step) // 2)
        .with_columns(text=pl.col("status").replace_strict(_UNTESTED_LABELS))
    )
    chart = figure.add_layer(ranges)
    label = chart.mark_text(
        angle=270,
        align="left",
        baseline="top",
        dy=2,
        fontSize=figure.font_size,
        color=SECONDARY_TEXT_COLOR,
    )
    return [
        chart.mark_rect(color=GRAY, opacity=0.14, stroke="white").encode(x, x2="until:T"),
        label.encode(x, y=alt.value(figure.height - 4), text="text:N"),
    ]


def draw_alarms(figure: Figure, rows: pl.DataFrame, x: alt.X) -> list[Layer]:
    """For each series, rules at the first alarm and at the change, and a note that names them."""
    alarms = rows.filter("alarm").unique(SERIES, keep="first", maintain_order=True)
    changes = alarms.with_columns(at="change_at")
    return [
        figure.add_layer(alarms).mark_rule(strokeWidth=1.6).encode(x, **RULE_ENCODING),
        figure.add_layer(changes).mark_rule(strokeDash=[2, 3]).encode(x, **RULE_ENCODING),
        figure.add_notes(_describe_alarms(rows), "top left"),
    ]


def _describe_alarms(rows: pl.DataFrame) -> pl.DataFrame:
    """The `text` for each series."""
    has_clock_times = (rows["at"] % _DAY_MILLISECONDS != 0).any()
    alarm, change = (
        pl.from_epoch(pl.col(name).filter("alarm").first(), "ms").dt.strftime(
            "%F %R" if has_clock_times else "%F"
        )
        for name in ("at", "change_at")
    )
    change_type = pl.col("change_type").filter("alarm").first().str.replace("_", " ")
    is_tested = (pl.col("status") == "ok").any()
    return rows.group_by(SERIES, maintain_order=True).agg(
        text=pl.format("alarm {}; {} from {}", alarm, change_type, change).fill_null(
            pl.when(is_tested).then(pl.lit("no alarm")).otherwise(pl.lit("not tested"))
        )
    )
