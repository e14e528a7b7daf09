"""Validate the arguments of a report, before any data is read."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import polars as pl

from polars_dca.design import SamplingDesign
from polars_dca.specification import EvaluationSpec, build_specification
from polars_dca.tables.decisions import Decision
from polars_dca.tables.periods import Calendar
from polars_dca.validation.arguments import (
    Grid,
    build_argument_error,
    round_significant,
    validate_clip,
    validate_float,
    validate_integer,
)
from polars_dca.validation.columns import resolve_column, resolve_columns
from polars_dca.validation.condensed import UNPAIRED_MARKER
from polars_dca.validation.errors import InputError, Parameter
from polars_dca.validation.inputs import InputSpec
from polars_dca.validation.rules import FINITE_RULE, RISK_RULE
from polars_dca.validation.subgroups import validate_references

MAX_MODELS, MAX_THRESHOLDS = 10, 20
_COLUMN_PARAMETERS = (
    "outcome",
    "scores",
    "versus",
    "by",
    "subgroups",
    "date",
    "count",
    "weight",
    "cluster",
    "time",
)
_RISK_RULE = replace(RISK_RULE, hint="For a score that is not a risk, give its cut-off.")


@dataclass(frozen=True)
class Settings:
    """The arguments as plain values. An expression can hold data, so columns are only named.

    models: The first is the one that the others are compared with.
    thresholds: Empty if none was given.
    cutoffs: Of the models that are not risks.
    arguments: As text, for the page.
    """

    models: list[str]
    outcome_name: str
    site_names: list[str]
    subgroup_names: list[str]
    is_paired: bool
    design: SamplingDesign
    has_competing_events: bool
    horizon: float | None
    level: float
    thresholds: Grid
    cutoffs: Mapping[str, float]
    harms: Mapping[str, float]
    prevalence: float | None
    clip: float | None
    labels: Mapping[str, str]
    unit: str
    time_unit: str | None
    min_cell: int
    min_events: int
    arguments: Mapping[str, str]

    @property
    def risk_models(self) -> list[str]:
        return [name for name in self.models if name not in self.cutoffs]

    @property
    def has_plain_rows(self) -> bool:
        """Whether rows are independent, unweighted and uncensored."""
        return self.design == SamplingDesign() and self.prevalence is None

    def get_label(self, column: str) -> str:
        return self.labels.get(column, column)


@dataclass(frozen=True)
class ReportRequest:
    """The group keys of `spec` are the sites, then the subgroup columns, then any period."""

    frame: pl.DataFrame | pl.LazyFrame
    spec: EvaluationSpec
    settings: Settings
    references: Mapping[str, object]
    calendar: Calendar | None


def build_request(
    frame: pl.DataFrame | pl.LazyFrame, arguments: Mapping[str, Any], options: Mapping[str, Any]
) -> ReportRequest:
    """`arguments` are the report's own parameters, and `options` the shared ones."""
    outcome, scores, versus = (arguments[name] for name in ("outcome", "scores", "versus"))
    requested = build_specification("report", frame, outcome, scores, options, versus=versus)
    if requested.inputs.horizon_key is not None:
        raise build_argument_error("horizon", options["horizon"], "be one value in a report")
    decision = Decision.from_arguments(
        requested, arguments["thresholds"], arguments["harm"], arguments["prevalence"]
    )
    thresholds = () if arguments["thresholds"] is None else decision.thresholds
    schema, given = frame.collect_schema(), {**arguments, **options}
    columns = {
        name: [] if given.get(name) is None else resolve_columns(schema, given[name], name)
        for name in _COLUMN_PARAMETERS
    }
    names = {parameter: [each.name for each in resolved] for parameter, resolved in columns.items()}
    models = {each.name: each for each in (*columns["versus"], *columns["scores"])}
    validate_size("scores", "models", len(models), MAX_MODELS)
    validate_size("thresholds", "thresholds", len(thresholds), MAX_THRESHOLDS)

    calendar = _build_calendar(schema, arguments)
    keys = [each.expr for each in columns["subgroups"]]
    keys += [calendar.period.alias("__period")] if calendar else []
    expressions = [each.expr for each in models.values()]
    spec = build_specification(
        "report", frame, outcome, expressions, options, subgroups=keys or None
    )
    cutoffs = {name: 1.0 for name, each in models.items() if each.dtype == pl.Boolean}
    for name, cutoff in _validate_mapping("cutoffs", arguments["cutoffs"], [*models]).items():
        cutoffs[name] = round_significant(validate_float("cutoffs", cutoff, -1e300, 1e300))
    inputs = _set_score_rules(spec.inputs, cutoffs)
    if calendar:
        inputs = calendar.restrict_inputs(inputs)
        if calendar.as_of is not None:
            frame = frame.lazy().filter(calendar.mark_mature(calendar.period))

    horizon, time_unit = options.get("horizon"), arguments["time_unit"]
    if time_unit is not None and horizon is None:
        raise InputError(t"{Parameter('time_unit')} requires {Parameter('time')}.", value=time_unit)
    if isinstance(horizon, datetime.timedelta):
        horizon, time_unit = horizon / datetime.timedelta(days=1), "days"
    labels = _validate_mapping("labels", arguments["labels"], [*schema, *chain(*names.values())])
    unit = arguments["unit"]
    if unit is None:
        unit = "prediction" if spec.design.is_clustered else "patient"
    settings = Settings(
        models=[*models],
        outcome_name=names["outcome"][0],
        site_names=names["by"],
        subgroup_names=names["subgroups"],
        is_paired=len(models) > 1 and UNPAIRED_MARKER not in schema,
        design=spec.design,
        has_competing_events=options.get("competing") is not None,
        horizon=None if horizon is None else float(horizon),
        level=spec.level,
        thresholds=thresholds,
        cutoffs=cutoffs,
        harms={model.name: harm for model, harm in reversed([*decision.harms.items()])},
        prevalence=decision.prevalence,
        clip=validate_clip(arguments["clip"]),
        labels={name: _validate_text("labels", text) for name, text in labels.items()},
        unit=_validate_text("unit", unit),
        time_unit=None if time_unit is None else _validate_text("time_unit", time_unit),
        min_cell=validate_integer("min_cell", arguments["min_cell"], 0, 10**9),
        min_events=validate_integer("min_events", arguments["min_events"], 0, 10**9),
        arguments=_format_arguments(given | {"thresholds": [*thresholds]} | names),
    )
    _reject_equal_labels(settings)
    references = validate_references(names["subgroups"], arguments["reference"])
    return ReportRequest(frame, replace(spec, inputs=inputs), settings, references, calendar)


def validate_size(parameter: str, noun: str, size: int, maximum: int) -> None:
    if size > maximum:
        message = t"A report takes at most {maximum} {noun}; {Parameter(parameter)} gives {size:,}."
        raise InputError(message, value=size)


def _build_calendar(schema: pl.Schema, arguments: Mapping[str, Any]) -> Calendar | None:
    every, maturity, as_of = (arguments[name] for name in ("every", "maturity", "as_of"))
    if arguments["date"] is not None:
        column = resolve_column(schema, arguments["date"], "date")
        return Calendar.from_arguments(
            column, "1mo" if every is None else every, maturity, as_of, None
        )
    for name in ("every", "maturity", "as_of"):
        if arguments[name] is not None:
            raise InputError(t"{Parameter(name)} requires {Parameter('date')}.")
    return None


def _set_score_rules(inputs: InputSpec, cutoffs: Mapping[str, float]) -> InputSpec:
    fields = dict(inputs.fields)
    for model in inputs.models:
        rule = FINITE_RULE if model.name in cutoffs else _RISK_RULE
        fields[model.field] = fields[model.field]._replace(rules=(rule,))
    return replace(inputs, fields=fields)


def _validate_mapping(parameter: str, mapping: object, keys: list[str]) -> Mapping[str, object]:
    if mapping is None:
        return {}
    if not isinstance(mapping, Mapping):
        raise build_argument_error(parameter, mapping, "be a dict by column name")
    for key in mapping.keys() - keys:
        raise build_argument_error(parameter, key, f"have keys among {[*dict.fromkeys(keys)][:20]}")
    return mapping


def _validate_text(parameter: str, text: object) -> str:
    if not isinstance(text, str) or not text.strip():
        raise build_argument_error(parameter, text, "be text that is not empty")
    return text


def _reject_equal_labels(settings: Settings) -> None:
    labels = [*map(settings.get_label, settings.models)]
    if len(set(labels)) < len(labels):
        raise build_argument_error("labels", labels, "give each model a different name")


def _format_arguments(arguments: Mapping[str, Any]) -> dict[str, str]:
    def format_value(value: object) -> str:
        if isinstance(value, Mapping):
            return ", ".join(f"{key}: {each}" for key, each in value.items())
        return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    texts = {name: format_value(value) for name, value in arguments.items() if value is not None}
    return {name: text for name, text in texts.items() if text}
