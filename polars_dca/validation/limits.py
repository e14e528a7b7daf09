"""The maximum sizes of arguments and results. The reference manual lists them."""

from polars_dca.validation.errors import InputError

MAX_THRESHOLDS = 10_000
MAX_BINS = 10_000
MAX_HORIZONS = 100
MAX_FLOAT_SUBGROUPS = 1_000
MAX_RESAMPLES = 100_000
MAX_RESULT_ROWS = 20_000_000
MAX_CURVE_POINTS = 250_000_000
MAX_DRAWS_PER_CURVE = 10_000_000
MAX_ENCOUNTER_CUTOFFS = 500_000_000
MAX_DRAWS = 1_000_000_000
MAX_CONCORDANCE_ROWS = 50_000_000
# Doubles count exactly up to here.
MAX_TOTAL_COUNT = 2**53
# Products of four totals of weights must be finite.
MAX_WEIGHT_RATIO = 1e60


def validate_result_size(row_count: int) -> None:
    if row_count > MAX_RESULT_ROWS:
        raise InputError(
            f"The result would have {row_count:,} rows, which exceeds the maximum of "
            f"{MAX_RESULT_ROWS:,}.",
            value=row_count,
            hint="Use fewer groups, thresholds or bins in one call.",
        )


def validate_concordance_rows(row_count: int) -> None:
    if row_count > MAX_CONCORDANCE_ROWS:
        raise InputError(
            "The concordance index keeps all rows in memory, and their number exceeds the "
            f"maximum of {MAX_CONCORDANCE_ROWS:,}.",
            value=row_count,
            hint="Round the scores and times, and pass the number of equal rows as a count.",
        )
