"""A lazy source is read once. Beyond the memory budget, each further read is verified."""

from itertools import count

import polars as pl
import pytest

import polars_dca as pdca
from tests.support.assertions import assert_frames_close
from tests.support.cohorts import parametrize_methods, simulate_cohort
from tests.support.memory import force_out_of_core

FRAME = simulate_cohort(600, decimals=6)
DESIGNS = {
    "plain": {},
    "clustered": {"by": "site", "weight": "w", "count": "k", "cluster": "id"},
}
CHANGES = {
    "599 rows, not 600": lambda rows: rows.slice(1),
    "checksum": lambda rows: rows.with_columns(pl.col("a").reverse()),
    "new groups": lambda rows: rows.with_columns(site=pl.lit("west")),
    "invalid values": lambda rows: rows.with_columns(pl.col("y") + 2),
}


def build_counted_source():
    reads = []
    return FRAME.lazy().map_batches(lambda rows: reads.append(rows.height) or rows), reads


def build_changing_source(change):
    read_indices = count()
    return FRAME.lazy().map_batches(lambda rows: change(rows) if next(read_indices) else rows)


def call_method(frame, method, scores, /, **options):
    namespace, name = method.split(".")
    return getattr(getattr(frame, namespace), name)("y", scores, **options)


@parametrize_methods
def test_a_method_reads_once_and_not_before_collect(method, arguments):
    source, reads = build_counted_source()
    query = call_method(source, method, ["a", "b"], by="site", **arguments)
    assert query.collect_schema().len() > 3
    assert reads == []
    query.collect()
    assert reads == [FRAME.height]


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_a_report_reads_once(design):
    source, reads = build_counted_source()
    pdca.report(source, "y", ["a", "b"], **design)
    assert reads == [FRAME.height]


@parametrize_methods
def test_further_reads_in_another_order_give_the_in_memory_result(monkeypatch, method, arguments):
    options = {"by": "site", "weight": "w", **arguments}
    expected = call_method(FRAME, method, "a", **options)
    force_out_of_core(monkeypatch, batch_size=250)
    source = build_changing_source(pl.DataFrame.reverse)
    assert_frames_close(call_method(source, method, "a", **options).collect(), expected, 1e-7)


@pytest.mark.parametrize(("message", "change"), CHANGES.items(), ids=CHANGES)
@pytest.mark.parametrize("method", ["calib.bins", "calib.decompose", "dca.at_capacity"])
def test_a_source_that_changes_between_reads_raises(monkeypatch, method, message, change):
    force_out_of_core(monkeypatch, batch_size=250)
    query = call_method(build_changing_source(change), method, "a", by="site")
    with pytest.raises(pdca.InputError, match=message):
        query.collect()
