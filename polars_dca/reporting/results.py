"""What a report is rendered from. It holds aggregates, and no reference to the source."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from polars_dca.reporting.arguments import Settings

type Row = Mapping[str, Any]

# The measures that are pooled across sites, and the results that hold them.
POOLED_MEASURES = {"auc": "auc", "slope": "cox", "citl": "cox", "oe": "summary"}
WITHHELD = "withheld"
CELLS = ("tp", "fp", "fn", "tn")
METRIC_LABELS = {
    "auc": "AUC",
    "slope": "Slope",
    "citl": "In the large",
    "oe": "O/E",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
}
_INTERNAL_RESULTS = ("roc_curve", "calibration_curve", "distribution", "subgroup_summary")


class Withheld(NamedTuple):
    """What disclosure control merged or withheld.

    thresholds: By model, how many of the grid were merged away.
    subgroups: By column, how many groups were merged.
    lost_sites: The labels of those in which every row has a missing value.
    missing_fraction: Of the rows, rounded to 5%. None if under `min_cell` rows were dropped.
    """

    thresholds: Mapping[str, int]
    sites: int
    subgroups: Mapping[str, int]
    periods: int
    lost_sites: list[str]
    missing_fraction: float | None


@dataclass(frozen=True)
class ReportResults:
    """frames: Those by site have the suffix `_by_group`. One that does not apply is absent.
    unit_count: Patients, or else clusters.
    """

    frames: Mapping[str, pl.DataFrame]
    settings: Settings
    withheld: Withheld
    site_count: int
    unit_count: int
    created_on: datetime.date

    def get_frame(self, name: str, /, **conditions: Any) -> pl.DataFrame:
        frame = self.frames.get(name, pl.DataFrame())
        return frame.filter(**conditions) if conditions and frame.width else frame

    def get_rows(self, name: str, /, **conditions: Any) -> list[dict[str, Any]]:
        return self.get_frame(name, **conditions).to_dicts()

    def get_row(self, name: str, /, **conditions: Any) -> dict[str, Any]:
        """The first that matches; empty if none does."""
        return next(self.get_frame(name, **conditions).iter_rows(named=True), {})

    def get_confusion(self, model: str, threshold: float) -> dict[str, Any]:
        cutoff = self.settings.cutoffs.get(model, threshold)
        return self.get_row("confusion", model=model, threshold=cutoff)

    @property
    def prevalence(self) -> float | None:
        """The overall risk, which allows for the design."""
        row = self.get_row("confusion", model=self.settings.models[0])
        if any(row[cell] is None for cell in CELLS):
            return None
        return float((row["tp"] + row["fn"]) / sum(row[cell] for cell in CELLS))

    def get_public_frames(self) -> dict[str, pl.DataFrame]:
        return {name: each for name, each in self.frames.items() if name not in _INTERNAL_RESULTS}
