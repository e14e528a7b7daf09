"""A reader who subtracts a report's figures from each other isolates no small set of patients.

The reader uses none of the report's code. Each published figure names a set of patients, such as
"flagged by `a` at 10%". The cohort shows who is in it, and so how large each difference is.
"""

import json
import pickle
import re
import struct
from functools import cache
from itertools import combinations, pairwise, permutations

import numpy as np
import polars as pl
import pytest

import polars_dca as pdca
from tests.support.cohorts import simulate_cohort

MIN_CELL = 11
# Polars stores a string of this length in a buffer that the other rows share.
SOLO_SITE = "The home of Ms Solo"
MODELS = ["a", "b", "c"]
DESIGNS = {
    "plain": {},
    "no thresholds": {"thresholds": None},
    "weight and count": {"weight": "w", "count": "k"},
    "cluster": {"cluster": "person"},
    "time": {"time": "t", "horizon": 5, "weight": "w"},
    "min_events": {"min_events": 11},
    "cluster and min_events": {"cluster": "person", "count": "k", "min_events": 5},
}


@cache
def build_cohort(seed, row_count=900):
    """`c` is a rescaling of `a`, and sites nest in regions. Some groups and months are tiny."""
    rng, index = np.random.default_rng(seed), pl.int_range(pl.len())
    site = pl.when(index == 0).then(pl.lit(SOLO_SITE)).when(index < 14).then(pl.lit("clinic"))
    site = site.otherwise(pl.col("site") + (index % 2).cast(pl.String))
    return simulate_cohort(row_count, seed, decimals=14).with_columns(
        c=pl.col("a") ** 1.03,
        site=site,
        region=pl.when(index == 0)
        .then(pl.lit("north"))
        .otherwise(site.str.head(5).str.strip_chars("01")),
        race=pl.Series(
            rng.choice(["white", "black", "asian", "rare"], row_count, p=[0.6, 0.3, 0.097, 0.003])
        ),
        day=pl.Series(np.datetime64("2024-01-01") + rng.exponential(60, row_count).astype("m8[D]")),
        person=index // 3,
    )


def build_report(cohort, **options):
    outcome = "failed" if "time" in options else "y"
    options = {"thresholds": [0.2, 0.4], **options}
    return pdca.report(
        cohort, outcome, MODELS, by="site", subgroups=["region", "race"], date="day", **options
    )


class Reader:
    """Holds the published sets as masks, in families whose members one would subtract."""

    def __init__(self, cohort, report, options):
        self.options, self.cohort = options, cohort.filter(pl.col(options.get("count", "a")) > 0)
        self.counts = (
            self.cohort[options["count"]]
            if "count" in options
            else pl.repeat(1, self.cohort.height, eager=True)
        )
        is_event = (
            (pl.col("failed") == 1) & (pl.col("t") <= 5) if "time" in options else pl.col("y") == 1
        )
        self.is_event, self.everyone = (
            self.select_patients(is_event),
            np.ones(self.cohort.height, bool),
        )
        # The pickle holds the charts' data too.
        self.frames = pickle.loads(pickle.dumps(report))._results.frames
        assert report.results.keys() <= self.frames.keys()

    def select_patients(self, condition):
        return self.cohort.select(condition).to_series().to_numpy()

    def select_flagged(self, model, threshold):
        return self.cohort[model].to_numpy() >= threshold

    def count_units(self, mask):
        if "cluster" in self.options:
            return len(np.unique(self.cohort["person"].to_numpy()[mask]))
        return self.counts.to_numpy()[mask].sum()

    def is_small(self, mask):
        classes = (mask & self.is_event, mask & ~self.is_event)
        return 0 < self.count_units(mask) < MIN_CELL or any(
            0 < self.count_units(each) < self.options.get("min_events", 0) for each in classes
        )

    def confirm_size(self, mask, row):
        assert self.counts.to_numpy()[mask].sum() == row["n"]
        return mask

    def list_flags(self, model):
        thresholds = {0}
        for name, column in (
            ("net_benefit", "threshold"),
            ("confusion", "threshold"),
            ("bins", "lower"),
            ("distribution", "lower"),
        ):
            thresholds |= {*self.frames[name].filter(model=model)[column]}
        for name in ("bins", "distribution"):
            for row in self.frames[name].filter(model=model).to_dicts():
                self.confirm_size(
                    self.select_flagged(model, row["lower"])
                    & ~self.select_flagged(model, row["upper"]),
                    row,
                )
        return [self.select_flagged(model, each) for each in sorted(thresholds)]

    def list_groups(self, column, rows):
        """The named groups, then the rest: a merged group, or the total less those shown."""
        values = self.cohort[column].to_numpy()
        named = {row.get("value", row.get("site")): row for row in rows.to_dicts()}
        masks = [
            self.confirm_size(values == v, row) for v, row in named.items() if "(merged)" not in v
        ]
        return [*masks, ~np.any([~self.everyone, *masks], axis=0)]

    def list_periods(self):
        days = self.cohort["day"].to_numpy()
        starts = self.frames["drift"]["period"].unique().sort().to_numpy()
        return [days >= start for start in starts]

    def list_groups_at_thresholds(self, model):
        subgroups = self.frames["subgroups"].filter(model=model).drop_nulls("threshold")
        tables = {name: subgroups.filter(subgroup=name) for name in ("region", "race")}
        if "verdict_by_group" in self.frames:
            tables["site"] = self.frames["verdict_by_group"].filter(model=model)
        for column, rows in tables.items():
            if rows.height:
                flags = [
                    self.everyone,
                    *(self.select_flagged(model, t) for t in rows["threshold"].unique().sort()),
                ]
                yield (
                    column,
                    [[group & each for each in flags] for group in self.list_groups(column, rows)],
                )

    def find_leaks(self):
        """The kinds of subtraction that leave a small set."""
        families = {f"thresholds {model}": [self.list_flags(model)] for model in MODELS}
        families["periods"] = [self.list_periods()]
        families["sites"] = [
            [each] for each in self.list_groups("site", self.frames["auc_by_group"])
        ]
        for column in ("region", "race"):
            rows = self.frames["subgroups"].filter(subgroup=column, metric="oe")
            families[f"subgroups {column}"] = [[each] for each in self.list_groups(column, rows)]
        divided = {
            f"cells {column} {model}": chains
            for model in MODELS
            for column, chains in self.list_groups_at_thresholds(model)
        }
        return {
            *self.subtract_families(families),
            *self.subtract_families(divided),
            *self.subtract_pairs(),
        }

    def subtract_families(self, families):
        """A family is a list of chains, each of nested sets from the largest down."""
        parts = {
            name: np.array([p for chain in chains for p in split_chain(chain)])
            for name, chains in families.items()
        }
        for name, masks in parts.items():
            if any(map(self.is_small, masks)):
                yield name.split()[0]
        for outer, inner in permutations(families, 2):
            sides = [
                side
                for chain in families[outer]
                for each in chain
                for side in (each, chain[0] & ~each)
            ]
            sets = np.array([*sides, *parts[outer]])
            inner_parts = parts[inner].astype(np.float32)
            is_inside = (~sets).astype(np.float32) @ inner_parts.T == 0
            remainders = sets & (is_inside.astype(np.float32) @ inner_parts == 0)
            if any(map(self.is_small, remainders[(remainders != sets).any(axis=1)])):
                yield "nested"

    def subtract_pairs(self):
        """A paired standard error gives the patients whom only one of the models flags."""
        differences, joint = self.frames.get("net_benefit_difference"), {}
        for (model, versus), rows in (
            () if differences is None else differences.group_by("model", "versus")
        ):
            flags = [
                (self.select_flagged(model, t), self.select_flagged(versus, t))
                for t in rows["threshold"].sort()
            ]
            both, either = (
                [self.everyone, *(join(*each) for each in flags)]
                for join in (np.logical_and, np.logical_or)
            )
            alone = [a & ~b for each in flags for a, b in permutations(each)]
            joint[model, versus] = both, either
            if any(map(self.is_small, [*alone, *split_chain(both), *split_chain(either)])):
                yield "paired"
        for first, second in combinations(joint.values(), 2):
            for own, other in zip(first, second, strict=True):
                yield from self.subtract_families({"paired 1": [own], "paired 2": [other]})


def split_chain(chain):
    return [*(outer & ~inner for outer, inner in pairwise(chain)), chain[-1]]


@pytest.mark.parametrize(("seed", "name"), [*enumerate([*DESIGNS, "plain"])])
def test_no_subtraction_isolates_a_small_set(seed, name):
    cohort, options = build_cohort(seed, 300 if seed == len(DESIGNS) else 900), DESIGNS[name]
    report = build_report(cohort, **options)
    assert Reader(cohort, report, options).find_leaks() == set()
    assert not re.search(SOLO_SITE.encode(), pickle.dumps(report) + report.to_json().encode())
    assert report.results["net_benefit"].filter(model="b").height >= 5


def test_the_reader_finds_every_kind_of_leak_without_control():
    cohort, options = build_cohort(0, 300), DESIGNS["cluster"]
    leaks = Reader(cohort, build_report(cohort, min_cell=0, **options), options).find_leaks()
    assert leaks == {"thresholds", "periods", "sites", "subgroups", "cells", "nested", "paired"}


@cache
def build_small_report(min_cell):
    cohort = build_cohort(1, 300).with_columns(pl.when(pl.int_range(pl.len()) != 20).then("a"))
    return cohort, pdca.report(cohort, "y", "a", by="site", missing="drop", min_cell=min_cell)


def list_published_differences(report):
    """By arithmetic on the JSON and the page alone."""
    content = json.loads(report.to_json())
    total = content["summary"][0]["n"]
    flagged = [row["tp"] + row["fp"] for row in content["confusion"]]
    below_bins = np.cumsum([row["n"] for row in content["bins"]])
    steps = json.loads(re.search(r"const control = (.*);", report.html)[1])["steps"]
    on_page = [
        round(total * (float(s["counts"][0][0]) + float(s["counts"][0][1])) / 1000) for s in steps
    ]
    return {
        "thresholds and bins": np.diff(np.unique([0, total, *flagged, *(total - below_bins)])),
        "slider": np.diff(np.unique([0, total, *on_page])),
        "sites": [total - sum(sizes := [row["n"] for row in content["auc_by_group"]]), *sizes],
        "missing": [
            row["n_missing"] or 0 for name in ("auc", "auc_by_group") for row in content[name]
        ],
    }


@pytest.mark.parametrize("min_cell", [0, MIN_CELL])
def test_differences_on_the_page_and_in_the_json(min_cell):
    for name, sizes in list_published_differences(build_small_report(min_cell)[1]).items():
        assert any(0 < size < MIN_CELL for size in sizes) == (min_cell == 0), name


@pytest.mark.parametrize("min_cell", [0, MIN_CELL])
def test_no_score_of_a_patient_appears(min_cell):
    cohort, report = build_small_report(min_cell)
    scores, content = cohort["a"].drop_nulls().to_numpy(), pickle.dumps(report)
    assert any(struct.pack("d", score) in content for score in scores) == (min_cell == 0)
    if min_cell:
        labels = " ".join(re.findall(r'aria-label="([^"]*)"', report.html))
        printed = np.array(re.findall(r"0\.\d{6,}", labels + report.to_json()), dtype=float)
        assert np.abs(printed[:, None] - scores).min() > 1e-9
        assert not any(f"{score:.6g}" in report.html for score in (scores.min(), scores.max()))


@pytest.mark.parametrize("by", [None, "site"])
def test_the_risk_of_a_single_event_cannot_be_solved_for(by):
    """The Brier score and the O/E standard error are two equations with two unknowns."""
    cohort = simulate_cohort(decimals=14).with_columns(y=pl.col("a").rank().over(by or 1) == 40)

    def solve_for_risks(min_cell):
        results = pdca.report(cohort, "y", "a", by=by, min_cell=min_cell).results
        rows = results["summary_by_group" if by else "summary"]
        n, brier, error, expected = (
            pl.col("n"),
            pl.col("brier"),
            pl.col("oe_se"),
            pl.col("predicted") * pl.col("n"),
        )
        squares = n * brier - 1
        risk = (error**2 - 1 - squares / expected**2) / (2 / expected**2 - 2 / expected)
        return rows.select(risk).to_series()

    assert solve_for_risks(0).sort().to_list() == pytest.approx(
        cohort.filter("y")["a"].sort().to_list()
    )
    assert solve_for_risks(MIN_CELL).is_null().all()


def test_a_threshold_that_flags_too_few_is_withheld():
    cohort = build_cohort(0)
    threshold = round(cohort["a"].sort()[-4], 3)
    report = pdca.report(cohort, "y", "a", thresholds=[0.3, threshold])
    assert report.results["verdict"]["status"].to_list() == ["ok", "withheld"]
    assert threshold not in report.results["confusion"]["threshold"]
    assert "is withheld" in " ".join(repr(report).split())


def test_a_withheld_pairing_does_not_hide_a_clear_winner():
    cohort = build_cohort(0)
    cohort = cohort.with_columns(
        b=pl.when(pl.col("a").rank(descending=True) > 3).then(0.9).otherwise(0.1)
    )
    cohort = cohort.with_columns(b=pl.when(pl.col("a").rank() < 30).then(0.1).otherwise("b"))
    report = pdca.report(cohort, "y", ["b", "a"], thresholds=0.4)
    assert 0.4 not in report.results["net_benefit_difference"]["threshold"]
    text = json.loads(report.to_json())["conclusions"][0]
    assert text.startswith("The evidence supports using `a` at 40%")
    assert "comparison is withheld" in text


def test_the_sites_of_an_alert_follow_its_counts():
    """A Boolean score's AUC and its standard error give its 2x2 table."""
    cohort = build_cohort(0).with_columns(
        alert=(pl.col("a") > 0.4) & ((pl.col("site") != "east0") | (pl.col("a") > 0.85))
    )
    assert 0 < cohort.filter("alert", site="east0").height < MIN_CELL
    sites = pdca.report(cohort, "y", ["a", "alert"], by="site").results["auc_by_group"]
    assert sites.filter(site="east0")["model"].to_list() == ["a"]


@pytest.mark.parametrize(
    ("frame", "score", "options", "message"),
    [
        (build_cohort(0).head(10), "a", {}, "too small"),
        (build_cohort(0).head(30), "a", {"cluster": "person"}, "11 clusters"),
        (build_cohort(0).head(25), "a", {"min_events": 20}, "min_events"),
        (build_cohort(0), pl.col("a").rank() < 4, {}, "sets apart too few"),
        (build_cohort(0), (pl.col("a").rank() < 4) / 2, {}, "sets apart too few"),
        (build_cohort(0), "a", {"subgroups": "site", "reference": SOLO_SITE}, "larger subgroup"),
    ],
)
def test_what_is_too_small_to_report_raises(frame, score, options, message):
    with pytest.raises(pdca.InputError, match=message):
        pdca.report(frame, "y", score, **options)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0.05, 0.4)])
def test_the_mean_of_a_binary_risk_counts_no_small_set(low, high):
    cohort = build_cohort(0).with_columns(
        risk=pl.when(pl.col("a") > pl.col("a").quantile(0.9)).then(high).otherwise(low)
    )
    results = pdca.report(cohort, "y", "risk", by="site", date="day").results
    high_count = ((pl.col("predicted") - low) / (high - low) * pl.col("n")).round()
    for name in ("summary_by_group", "drift"):
        counts = results[name].select(high_count).to_series()
        assert len(counts) > 1
        assert not counts.is_between(1, MIN_CELL - 1).any()


@pytest.mark.parametrize(("low", "high"), [(False, True), (0, 1), (0.05, 0.4)])
def test_two_alerts_that_differ_in_a_few_patients_are_not_compared(low, high):
    rank = pl.col("a").rank("ordinal")

    def report_alerts(is_flagged):
        alerts = {"old": rank > 600, "new": is_flagged}
        cohort = build_cohort(0).with_columns(
            pl.when(each).then(high).otherwise(low).alias(name) for name, each in alerts.items()
        )
        return pdca.report(cohort, "y", [*alerts]).results

    with pytest.raises(pdca.InputError, match="sets apart too few"):
        report_alerts(rank > 599)
    assert "auc_difference" not in report_alerts(rank.is_between(600, 899))
    assert "auc_difference" in report_alerts(rank.is_between(560, 860))


def test_a_pickle_has_no_withheld_category():
    cohort = build_cohort(0).cast({"site": pl.Categorical})
    assert SOLO_SITE.encode() not in pickle.dumps(pdca.report(cohort, "y", "a", by="site"))


def test_groups_without_a_usable_row_are_not_counted_as_withheld():
    index = pl.int_range(pl.len())
    cohort = simulate_cohort(3000).with_columns(
        a=pl.when(index >= 30).then("a"),
        site=pl.when(index < 30).then(pl.lit("closed")).otherwise("site"),
        day=pl.when(index > 0).then(pl.date(2024, 1 + index % 3, 1)),
        person=index,
    )
    page = pdca.report(
        cohort, "y", "a", by="site", date="day", cluster="person", missing="drop"
    ).html
    assert "Under 3% of the predictions were dropped" in page
    assert not re.search("but not shown|merged with the one before", page)
