"""The false alarms and the detection delay of `calib.monitor_drift`, over 60 simulated months.

    python -m benchmarks.drift [--runs N]

Each run is a call of its own. The exit code is 1 if over 5% of the runs without a drift ever alarm,
or if the median delay exceeds 4 months.
"""

import argparse
import sys
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl
from scipy.special import expit

import polars_dca  # noqa: F401 (registers the namespaces)
from benchmarks.printing import print_header, print_row

MONTHS = pl.date_range(date(2020, 1, 1), date(2024, 12, 1), "1mo", eager=True)
# The predictor takes these standardized values, so a month of any size is a small table of counts.
GRID = np.linspace(-3.5, 3.5, 50)
MAX_FALSE_ALARM_RATE, MAX_MEDIAN_DELAY = 0.05, 4


@dataclass(frozen=True)
class Scenario:
    """About 10% of the patients have the event.

    case_mix: How far the mean logit moves over the months, as its spread grows by that fraction.
    intercept, slope: The true calibration line.
    change_month: From this index on, the true odds are 1.5 times as high.
    """

    rows_per_month: int
    case_mix: float = 0
    intercept: float = 0
    slope: float = 1
    baseline: date | None = None
    change_month: int | None = None

    def simulate_months(self, rng):
        progress = np.linspace(0, self.case_mix, len(MONTHS))[:, None]
        x = -2.6 + progress + 1.1 * (1 + progress / 2) * GRID
        truth = self.intercept + self.slope * x
        truth[self.change_month or len(MONTHS) :] += np.log(1.5)
        density = np.exp(-(GRID**2) / 2)
        counts = rng.multinomial(self.rows_per_month, density / density.sum(), len(MONTHS))
        events = rng.binomial(counts, expit(truth))
        cells = pl.DataFrame({"month": MONTHS.to_numpy().repeat(len(GRID)), "p": expit(x).ravel()})
        return pl.concat(
            cells.with_columns(y=outcome, k=each.ravel())
            for outcome, each in enumerate([counts - events, events])
        )

    def find_first_alarm(self, rng):
        """The index of the month, or infinity."""
        result = self.simulate_months(rng).calib.monitor_drift(
            "y", "p", date="month", count="k", baseline=self.baseline
        )
        return result["alarm"].arg_max() if result["alarm"].any() else np.inf


MISCALIBRATED = {"intercept": -0.3, "slope": 0.8, "baseline": MONTHS[6]}
SCENARIOS = {
    "100 rows a month": Scenario(100),
    "1,000 rows a month": Scenario(1000),
    "100,000 rows a month": Scenario(100_000),
    "100,000 rows, odds off by the whole tolerance": Scenario(100_000, intercept=np.log(1.1)),
    "10,000 rows, changing case mix": Scenario(10_000, case_mix=1),
    "100 rows, miscalibrated with a baseline": Scenario(100, **MISCALIBRATED),
    "1,000 rows, the same": Scenario(1000, **MISCALIBRATED),
    "100,000 rows, the same with changing case mix": Scenario(100_000, 1, **MISCALIBRATED),
    "1,000 rows, odds x 1.5 from month 13": Scenario(1000, change_month=12),
    "1,000 rows, odds x 1.5 from month 49": Scenario(1000, change_month=48),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    run_count, rng, has_failed = parser.parse_args().runs, np.random.default_rng(0), False
    print_header("scenario", "runs with a false alarm", "median months to the alarm")
    for name, scenario in SCENARIOS.items():
        alarms = np.array([scenario.find_first_alarm(rng) for _ in range(run_count)])
        is_false = alarms < (scenario.change_month or np.inf)
        delay = scenario.change_month and np.median(alarms[~is_false] - scenario.change_month + 1)
        has_failed |= is_false.mean() > MAX_FALSE_ALARM_RATE or (delay or 0) > MAX_MEDIAN_DELAY
        print_row(name, f"{is_false.mean():.1%}", f"{delay:g}" if delay else "")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
