"""Each encounter's bounds on the times of its eligible and its positive predictions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple, NotRequired, TypedDict

import polars as pl

from polars_dca.engine.groups import hash_keys
from polars_dca.frames.conversion import AnyFrame, convert_frame
from polars_dca.types import Array, Column, Columns
from polars_dca.validation.arguments import build_argument_error
from polars_dca.validation.columns import (
    TEXT_DTYPES,
    ResolvedColumn,
    resolve_column,
    resolve_columns,
    select_literally,
)
from polars_dca.validation.errors import InputError, Parameter, format_count
from polars_dca.validation.nan import propagate_column_nan
from polars_dca.validation.times import (
    TICKS_PER_MICROSECOND,
    Duration,
    TimeUnit,
    convert_to_wide_ticks,
    find_common_unit,
    validate_duration,
)

# Internal columns. Times are ticks: Int64 for `TIME` and the two bounds, and otherwise Int128.
INDEX, TIME, ONSET, EXPOSURE = (f"__{name}" for name in ("encounter", "time", "onset", "exposure"))
LAST_ELIGIBLE, FIRST_POSITIVE, HAS_EVENT = "__last_eligible", "__first_positive", "__has_event"
_MIN_TICK, _MAX_TICK = -(2**63), 2**63 - 1
# A longer exposure comes from a sentinel date such as 9999-12-31, and would dilute the daily rate.
_MAX_EXPOSURE_YEARS = 120
# Dates outside these years are sentinels: 1899-12-30, 1900-01-01, 2262-04-11, 9999-12-31 and so on.
_MIN_YEAR, _MAX_YEAR = 1901, 2261
# Shifted dates can be as late as 2079-06-06 or 2099-12-31, so only the predictions show whether an
# onset from that year on is a sentinel.
_FIRST_LATE_YEAR, _MAX_YEARS_TO_ONSET = 2079, 30
_SENTINEL_HINT = "Replace sentinel dates, such as 9999-12-31 or 1900-01-01, with null."
_OPEN_END_HINT = "For an encounter that has not ended, use the time of the extract."


class TimelineOptions(TypedDict):
    """What every method of `alerts` takes.

    encounters: One row per encounter.
    key: The columns that identify an encounter, in both frames.
    timestamp: The predictions' column of times.
    onset: The encounters' column with the time of the first event; null if there is none.
    window: How long before `lead` a prediction is positive. By default, any time.
    lead: How long before the onset a prediction must come. By default 0.
    stop: The encounters' column with a time from which no prediction is eligible.
    by, cluster: Columns of `encounters`.
    """

    encounters: AnyFrame
    key: str | list[str]
    timestamp: Column
    onset: Column
    window: NotRequired[Duration | None]
    lead: NotRequired[Duration | None]
    stop: NotRequired[Column | None]
    by: NotRequired[Columns | None]
    cluster: NotRequired[Column | None]


class _EncounterRule(NamedTuple):
    column: str
    is_violation: pl.Expr
    description: str
    hint: str = "Correct or remove them."


@dataclass(frozen=True)
class Timeline:
    """The validated arguments. It has read no data.

    times: The encounters' `onset`, and any `stop`, `start` and `end`.
    attributes: The encounters' columns that `by` and `cluster` use.
    """

    encounters: pl.LazyFrame
    keys: list[ResolvedColumn]
    key_dtypes: list[pl.DataType]
    timestamp: ResolvedColumn
    times: Mapping[str, ResolvedColumn]
    attributes: list[str]
    cluster: ResolvedColumn | None
    unit: TimeUnit
    window: timedelta | None
    lead: timedelta

    @classmethod
    def from_arguments(
        cls,
        method: str,
        frame: pl.DataFrame | pl.LazyFrame,
        options: TimelineOptions,
        **exposure: Column | None,
    ) -> Timeline:
        _validate_names(method, options)
        arguments = [*options.values(), *exposure.values()]
        encounters = convert_frame(method, options["encounters"], arguments).lazy()
        schema, encounter_schema = frame.collect_schema(), encounters.collect_schema()
        key = options["key"]
        if not all(
            isinstance(each, str) for each in (key if isinstance(key, list | tuple) else [key])
        ):
            hint = "Add a computed key to both frames with `with_columns`."
            raise build_argument_error("key", key, "be a column name or a list of names", hint)
        keys, own_keys = (resolve_columns(each, key, "key") for each in (encounter_schema, schema))
        if not keys:
            raise build_argument_error("key", key, "name at least one column")
        timestamp = propagate_column_nan(resolve_column(schema, options["timestamp"], "timestamp"))
        given = {"onset": options["onset"], "stop": options.get("stop"), **exposure}
        times = {
            name: propagate_column_nan(resolve_column(encounter_schema, column, name))
            for name, column in given.items()
            if column is not None
        }
        attributes = {
            root: None
            for name, columns in (("by", options.get("by")), ("cluster", options.get("cluster")))
            for column in resolve_columns(
                encounter_schema, [] if columns is None else columns, name
            )
            for root in (
                [column.name]
                if column.expr.meta.is_column_selection()
                else column.expr.meta.root_names()
            )
        }
        window, lead, cluster = options.get("window"), options.get("lead"), options.get("cluster")
        return cls(
            encounters=encounters,
            keys=keys,
            key_dtypes=[*map(_find_key_dtype, keys, own_keys, strict=True)],
            timestamp=timestamp,
            times=times,
            attributes=list(attributes),
            cluster=None
            if cluster is None
            else resolve_column(encounter_schema, cluster, "cluster"),
            unit=find_common_unit([timestamp, *times.values()]),
            window=None if window is None else validate_duration("window", window),
            lead=timedelta() if lead is None else validate_duration("lead", lead),
        )

    @property
    def key_names(self) -> list[str]:
        return [key.name for key in self.keys]

    def count_ticks(self, duration: timedelta) -> int:
        return duration // timedelta(microseconds=1) * TICKS_PER_MICROSECOND[self.unit]

    def _count_ticks_to_year(self, year: int) -> int:
        return self.count_ticks(date(year, 1, 1) - date(1970, 1, 1))

    def select_encounters(self) -> pl.LazyFrame:
        """The keys, the attributes and the internal columns, before validation."""
        ticks = {name: convert_to_wide_ticks(each, self.unit) for name, each in self.times.items()}
        onset, stop = ticks["onset"], ticks.get("stop", pl.lit(None, pl.Int128))
        latest = onset - self.count_ticks(self.lead)
        earliest = _MIN_TICK if self.window is None else latest - self.count_ticks(self.window)
        internal = {
            ONSET: onset,
            HAS_EVENT: onset.is_not_null(),
            LAST_ELIGIBLE: _narrow_bound(pl.min_horizontal(onset - 1, latest, stop - 1)),
            FIRST_POSITIVE: _narrow_bound(pl.when(onset.is_not_null()).then(earliest)),
            **{f"__{name}": ticks[name] for name in ticks.keys() & {"stop", "start", "end"}},
        }
        if ticks.keys() >= {"start", "end"}:
            exposure = pl.min_horizontal(ticks["end"], onset, stop) - ticks["start"]
            internal[EXPOSURE] = exposure.clip(0) / self.count_ticks(timedelta(days=1))
        names = dict.fromkeys([*self.key_names, *self.attributes])
        return self.encounters.select(*map(select_literally, names), **internal).with_row_index(
            INDEX
        )

    def read_encounters(self, *, requires_cluster: bool = False) -> pl.DataFrame:
        table = self.select_encounters().collect()
        for rule in (*self._generate_key_rules(requires_cluster), *self._generate_time_rules()):
            self._apply_rule(table, rule)
        return table

    def reject_late_onsets(self, encounters: pl.DataFrame, last_prediction_time: int) -> None:
        latest = last_prediction_time + self.count_ticks(timedelta(365 * _MAX_YEARS_TO_ONSET))
        description = f"an onset over {_MAX_YEARS_TO_ONSET} years after the last prediction"
        latest = max(latest, self._count_ticks_to_year(_FIRST_LATE_YEAR))
        is_late = pl.col(ONSET) > pl.lit(latest, pl.Int128)
        rule = _EncounterRule(self.times["onset"].name, is_late, description, _SENTINEL_HINT)
        self._apply_rule(encounters, rule)

    def _apply_rule(self, encounters: pl.DataFrame, rule: _EncounterRule) -> None:
        if (invalid := encounters.filter(rule.is_violation)).height:
            example = self.describe_key(invalid)
            raise InputError(
                f"Column {rule.column!r} of `encounters` has {format_count(invalid.height, 'row')} "
                f"with {rule.description} (for example encounter {example!r}).",
                column=rule.column,
                value=example,
                row_count=invalid.height,
                hint=rule.hint,
            )

    def _generate_key_rules(self, requires_cluster: bool) -> Iterator[_EncounterRule]:
        is_missing = pl.any_horizontal(key.key_expr.is_null() for key in self.keys)
        yield _EncounterRule(self.key_names[0], is_missing, "a missing key")
        keys = pl.struct(map(select_literally, self.key_names))
        yield _EncounterRule(self.key_names[0], keys.is_duplicated(), "a duplicate key")
        if requires_cluster and (cluster := self.cluster):
            yield _EncounterRule(cluster.name, cluster.key_expr.is_null(), "a missing value")

    def _generate_time_rules(self) -> Iterator[_EncounterRule]:
        names = {parameter: column.name for parameter, column in self.times.items()}
        onset, stop, start, end = map(pl.col, (ONSET, "__stop", "__start", "__end"))
        earliest, latest = map(self._count_ticks_to_year, (_MIN_YEAR, _MAX_YEAR + 1))
        description = f"a date before {_MIN_YEAR} or after {_MAX_YEAR}"
        is_sentinel = (onset < earliest) | (onset >= latest)
        yield _EncounterRule(names["onset"], is_sentinel, description, _SENTINEL_HINT)
        if "stop" in names:
            description = f"a date before {_MIN_YEAR}"
            yield _EncounterRule(names["stop"], stop < earliest, description, _SENTINEL_HINT)
        if "start" in names:
            yield _EncounterRule(names["start"], start.is_null(), "a missing value")
            yield _EncounterRule(names["onset"], onset < start, "an onset before `start`")
        if names.keys() >= {"start", "end"}:
            name, exposure = names["end"], pl.col(EXPOSURE)
            yield _EncounterRule(name, end < start, "an end before `start`")
            yield _EncounterRule(name, exposure.is_null(), "a missing value", _OPEN_END_HINT)
            is_too_long = exposure > 365 * _MAX_EXPOSURE_YEARS
            description = f"an end over {_MAX_EXPOSURE_YEARS} years after `start`"
            yield _EncounterRule(name, is_too_long, description, _OPEN_END_HINT)

    def hash_encounters(self, rows: pl.DataFrame) -> Array:
        """The hash of each row's key, which is the same in both frames."""
        pairs = zip(self.key_names, self.key_dtypes, strict=True)
        return hash_keys([rows[name].cast(dtype) for name, dtype in pairs])

    def describe_key(self, rows: pl.DataFrame) -> object:
        """The key of the first row."""
        first, *others = (rows[name][0] for name in self.key_names)
        return (first, *others) if others else first


def _narrow_bound(ticks: pl.Expr) -> pl.Expr:
    """The nearest Int64. A null bound is after every prediction."""
    return ticks.cast(pl.Int128).clip(_MIN_TICK, _MAX_TICK).cast(pl.Int64).fill_null(_MAX_TICK)


def _validate_names(method: str, options: TimelineOptions) -> None:
    for name in options.keys() - TimelineOptions.__annotations__.keys():
        raise InputError(t"{method} has no option {Parameter(name)}.")
    for name in sorted(TimelineOptions.__required_keys__):
        if options.get(name) is None:
            raise InputError(t"{method} requires {Parameter(name)}.")


def _find_key_dtype(key: ResolvedColumn, own_key: ResolvedColumn) -> pl.DataType:
    """The dtype on which the two frames are joined."""
    dtypes = key.dtype, own_key.dtype
    if dtypes[0] == dtypes[1]:
        return key.dtype
    if all(dtype in TEXT_DTYPES for dtype in dtypes):
        return pl.String()
    if all(dtype.is_integer() for dtype in dtypes):
        return pl.Int128() if pl.UInt64 in dtypes or pl.Int128 in dtypes else pl.Int64()
    if all(dtype.is_integer() or getattr(dtype, "scale", None) == 0 for dtype in dtypes):
        return pl.Int128()
    raise InputError(
        f"Column {key.name!r} has dtype {own_key.dtype} in the predictions, and {key.dtype} in "
        "`encounters`.",
        column=key.name,
        hint="Cast one of them.",
    )
