"""The sites, subgroups and periods of a report, as keys in which withheld groups are merged."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_dca.labels import format_group_value
from polars_dca.reporting.arguments import ReportRequest, validate_size
from polars_dca.reporting.disclosure.release import GroupAxis
from polars_dca.types import Array
from polars_dca.validation.errors import format_count
from polars_dca.validation.subgroups import format_values, match_value

SITES = "sites"
MAX_SITES, MAX_SUBGROUPS, MAX_PERIODS = 200, 100, 500
_MAX_NAMED_GROUPS = 2


@dataclass(frozen=True)
class Grouping:
    """values: One row per group, in ascending order. codes: The group of each crossed group."""

    values: pl.DataFrame
    codes: Array
    reference: int | None = None

    @classmethod
    def from_keys(cls, keys: pl.DataFrame) -> Grouping:
        values = keys.unique().sort(keys.columns, nulls_last=True)
        numbered = values.with_row_index("code")
        codes = keys.join(numbered, on=keys.columns, nulls_equal=True, maintain_order="left")
        return cls(values, codes["code"].to_numpy().astype(np.intp))

    @property
    def axis(self) -> GroupAxis:
        return GroupAxis(self.codes, self.reference)

    def build_index_key(self, is_kept: Array) -> pl.Series:
        """Each crossed group's code, or null if its group is withheld."""
        return pl.Series(self.codes).set(pl.Series(~is_kept[self.codes]), None)

    def build_label_key(self, is_kept: Array, is_nameable: Array) -> pl.Series:
        """Each crossed group's value as text. The withheld ones share a label."""
        texts = format_values(self.values.to_series())
        named = [*map(format_group_value, texts.filter(is_nameable & ~is_kept)[:_MAX_NAMED_GROUPS])]
        other_count = int((~is_kept).sum()) - len(named)
        others = [format_count(other_count, "other group")] if other_count else []
        merged = f"{' + '.join([*named, *others])} (merged)"
        categories = pl.Enum([*dict.fromkeys([*texts.filter(is_kept).drop_nulls(), merged])])
        return texts.set(pl.Series(~is_kept), merged).cast(categories).gather(self.codes)

    def build_period_key(self, is_start: Array) -> pl.Series:
        """Each crossed group's period, or the first of those that it is merged with."""
        starts = np.maximum.accumulate(np.arange(len(is_start)) * is_start)
        return self.values.to_series().gather(starts[self.codes])


def find_groupings(
    request: ReportRequest, keys: pl.DataFrame
) -> tuple[dict[str, Grouping], Grouping | None]:
    """The sites and each subgroup column by its internal name, and the periods."""
    inputs, groupings, periods = request.spec.inputs, {}, None
    subgroup_keys = list(inputs.subgroup_keys)
    if site_keys := [key for key in inputs.group_keys if key not in subgroup_keys]:
        groupings[SITES] = Grouping.from_keys(keys.select(site_keys))
        validate_size("by", "groups", groupings[SITES].values.height, MAX_SITES)
    if request.calendar:
        periods = Grouping.from_keys(keys.select(subgroup_keys.pop()))
        validate_size("date", "periods", periods.values.height, MAX_PERIODS)
    subgroup_count = sum(keys[key].n_unique() for key in subgroup_keys)
    validate_size("subgroups", "subgroups", subgroup_count, MAX_SUBGROUPS)
    for key in subgroup_keys:
        grouping, name = Grouping.from_keys(keys.select(key)), inputs.group_keys[key].name
        reference = None
        if name in request.references:
            is_match = match_value(grouping.values[key].alias(name), request.references[name])
            reference = is_match.arg_max()
        groupings[key] = Grouping(grouping.values, grouping.codes, reference)
    return groupings, periods
