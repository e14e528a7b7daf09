"""Should we use this risk model? Discrimination, calibration and decision curves.

Importing the package adds the namespaces `roc`, `calib`, `dca` and `alerts` to Polars frames, and
the first three to expressions. Each method is also a typed function here, such as
`polars_dca.roc.auc(frame, ...)`.
"""

from polars_dca import alerts, calib, datasets, dca, expressions, roc
from polars_dca import namespaces as namespaces
from polars_dca.condensing import condense
from polars_dca.macros import install_macros
from polars_dca.planning import plan_sample_size
from polars_dca.pooling import pool
from polars_dca.publishing import format_table
from polars_dca.reporting import Report, report
from polars_dca.scoring import make_scorer
from polars_dca.validation.errors import InputError
from polars_dca.validation.options import Options
lazy import polars_dca.charts as charts  # Altair is slow to import.

__all__ = [
    "InputError",
    "Options",
    "Report",
    "alerts",
    "calib",
    "charts",
    "condense",
    "datasets",
    "dca",
    "expressions",
    "format_table",
    "install_macros",
    "make_scorer",
    "plan_sample_size",
    "pool",
    "report",
    "roc",
]
