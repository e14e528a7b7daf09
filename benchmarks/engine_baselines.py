"""Each engine's minimum time for one step of a method, without validation or estimation.

    python -m benchmarks.engine_baselines [ROWS]

Where a step takes over half of a peer's whole time, no method built on it can be twice as fast.
"""

import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.cohorts import simulate_cohort
from benchmarks.printing import describe_machine, format_milliseconds, print_header, print_row
from benchmarks.timing import time_call
from benchmarks.workloads import create_database

P, Y = pl.col("p"), pl.col("y")
BITS = P.reinterpret(dtype=pl.UInt64)
WIDE = BITS.cast(pl.UInt128) * pl.lit(2**64, pl.UInt128)
LOSS = (Y - P) ** 2
QUERIES = {
    "count by outcome and percent": "SELECT y, floor(p * 100), count(*) FROM cohort GROUP BY ALL",
    "rank": "SELECT sum(r) FROM (SELECT rank() OVER (ORDER BY p) AS r FROM cohort)",
    "one cumulative sum": "SELECT sum(r) FROM (SELECT sum(w) OVER (ORDER BY p) AS r FROM cohort)",
    "a macro on no rows": "FROM dca_net_benefit('empty_table', 'y', 'p')",
}


def build_polars_queries(frame, path):
    rows, keys = frame.lazy(), frame.select(narrow=BITS, wide=WIDE).lazy()
    ordered = pl.LazyFrame({"key": frame["p"].sort().to_numpy()})
    many_groups = simulate_cohort(frame.height, group_count=10_000).lazy()
    cell = ((P / (1 - P)).log() * 32).floor()
    sums = [(P**power).sum().alias(str(power)) for power in (1, 2, 3)]
    return {
        "read two Parquet columns": pl.scan_parquet(path).select("y", "p"),
        "count by outcome and percent": rows.group_by(Y, (P * 100).cast(pl.UInt32)).len(),
        "the same by 200 groups": rows.group_by("site", Y, (P * 100).cast(pl.UInt32)).len(),
        "count by a text column": frame.select(pl.format("University hospital {}", "site"))
        .lazy()
        .group_by(pl.first())
        .len(),
        "three sums by logit cell in 10,000 groups": many_groups.group_by("site", Y, cell).agg(
            sums
        ),
        "sort 64-bit keys": keys.select("narrow").sort("narrow"),
        "sort keys that are in order": ordered.sort("key"),
        "sort 128-bit keys": keys.select("wide").sort("wide"),
        "one cumulative sum": rows.select(P.cum_sum().max()),
    }


def main():
    frame = simulate_cohort(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
    print(f"{describe_machine()}; {frame.height:,} rows\n")
    print_header("engine", "step", "ms")
    with tempfile.TemporaryDirectory() as directory, create_database(frame) as connection:
        frame.write_parquet(path := Path(directory, "cohort.parquet"))
        connection.execute("CREATE TABLE empty_table AS FROM cohort LIMIT 0")
        steps = {
            ("Polars", name): query.collect
            for name, query in build_polars_queries(frame, path).items()
        }
        steps["Polars", "mean squared error in `select`"] = lambda: frame.select(LOSS.mean())
        steps["Polars", "the same in `agg`"] = lambda: frame.group_by("site").agg(LOSS.mean())
        for name, query in QUERIES.items():
            steps["DuckDB", name] = lambda query=query: connection.sql(query).fetchall()
        for labels, step in steps.items():
            print_row(*labels, format_milliseconds(time_call(step)[0]))


if __name__ == "__main__":
    main()
