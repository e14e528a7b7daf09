"""The report's sentences follow from its results, and its page works in a browser."""

import json
import re
import shutil

import polars as pl
import pytest

import polars_dca as pdca
from tests.support.assertions import assert_close
from tests.support.cohorts import simulate_cohort

FRAME = simulate_cohort(3000, decimals=12)
MARKUP = "</script><b>x"


def get_conclusion(frame, scores, **options):
    return json.loads(pdca.report(frame, "y", scores, **options).to_json())["conclusions"][0]


@pytest.mark.parametrize(
    ("frame", "scores", "threshold", "expected_terms"),
    [
        (FRAME, ["b", "a"], 0.3, ["supports using `a`", "`a` beats `b` by"]),
        (FRAME, ["a", "b"], 0.3, ["supports using `a`", "`a` beats `b` by"]),
        (
            FRAME.head(150),
            ["b", "a"],
            0.3,
            ["`a` helps at 30%, but it is unclear whether it beats `b`"],
        ),
        (FRAME.head(150), "a", 0.08, ["The evidence for `a` at 8% is unclear"]),
        (FRAME.with_columns(a=1 - pl.col("a")), "a", 0.5, ["Do not use `a`", "run the wrong way"]),
        (
            FRAME.with_columns(a=0.9),
            "a",
            0.1,
            ["Using `a` at 10% is the same as treating everyone"],
        ),
        (FRAME.with_columns(a=0.01), "a", 0.5, ["same as treating no one", "finds 0 of the"]),
        (FRAME.with_columns(a=0.9), "a", 0.5, ["Do not use `a`", "over treating no one is -"]),
        (FRAME.with_columns(b="a"), ["a", "b"], 0.3, ["flag the same patients"]),
        (FRAME.head(15), "a", None, ["`a` cannot be judged", "too few events"]),
        (FRAME.with_columns(a=0.3), "a", None, ["`a` is not shown to help at any threshold"]),
        (FRAME.head(15), "a", 0.3, ["unclear", "too few events"]),
        (FRAME.with_columns(y=0), ["a", "b"], 0.3, ["unclear", "no events"]),
    ],
)
def test_sentences_follow_from_the_numbers(frame, scores, threshold, expected_terms):
    text = get_conclusion(frame, scores, thresholds=threshold, min_cell=0)
    assert all(term in text for term in expected_terms), text


@pytest.mark.parametrize(
    ("frame", "outcome", "options", "expected_terms"),
    [
        (
            FRAME,
            "y",
            {"weight": "w", "cluster": "id", "level": 0.9},
            ["weighted", "clustering", "90%", "3,000 predictions"],
        ),
        (
            FRAME,
            "failed",
            {"time": "t", "horizon": 5, "time_unit": "years", "unit": "stay"},
            ["Kaplan-Meier", "pseudo-values", "3,000 stays", "within 5 years"],
        ),
        (FRAME, "cause", {"time": "t", "horizon": 5, "competing": 2}, ["Aalen-Johansen"]),
        (FRAME, "failed", {"time": "t", "horizon": 500}, ["follow-up ends before the horizon"]),
        (
            FRAME,
            "y",
            {"prevalence": 0.05, "harm": {"a": 0.01}},
            ["case-control", "0.01 true cases"],
        ),
        (FRAME.with_columns(y=0), "y", {}, ["no events"]),
        (FRAME.head(14), "y", {}, ["No site is large enough", "withheld"]),
        (
            FRAME.with_columns(a=pl.when(pl.col("site") != "east").then("a")),
            "y",
            {"missing": "drop"},
            ["dropped"],
        ),
    ],
    ids=[
        "weighted",
        "censored",
        "competing",
        "short",
        "case-control",
        "no events",
        "tiny",
        "missing",
    ],
)
def test_every_design_gives_a_page(frame, outcome, options, expected_terms):
    report = pdca.report(
        frame.lazy(), outcome, ["a", "b"], by="site", thresholds=[0.15, 0.4], **options
    )
    text = re.sub(r"<script>.*?</script>|<[^>]*>", "", report.html, flags=re.DOTALL)
    assert all(term in text for term in expected_terms)
    assert not re.search(r"\b(None|nan|NaN|undefined)\b", text + repr(report))


def test_a_page_of_alerts_has_no_calibration():
    html = pdca.report(FRAME, "y", pl.col("a") > 0.3, by="site", subgroups="site").html
    assert "Does not apply" in html
    assert 'id="calibration"' not in html


def test_the_best_model_is_compared_with_the_runner_up():
    text = get_conclusion(
        FRAME.with_columns(c=pl.col("a") * 0.999), ["b", "a", "c"], thresholds=0.3, min_cell=0
    )
    assert re.search(r"`[ac]` helps at 30%, but it is unclear whether it beats `[ac]`", text)
    assert "beats `b` by" in text


def test_groups_that_lost_their_rows_are_named_and_one_patients_rows_are_not_a_group():
    site = pl.when(pl.col("id") < 3).then(pl.lit("Trio")).otherwise("site")
    frame = FRAME.with_columns(site=site, a=pl.when(site != "east").then("a"))
    assert frame.filter(site="Trio").height >= 5
    options = {"by": "site", "missing": "drop", "min_cell": 5}
    content = pdca.report(frame, "y", "a", cluster="id", **options).to_json()
    assert "Trio" not in content
    assert "not shown: 2 of 4" in content
    assert "About 35% of the predictions were dropped" in content
    assert "missing values in: `east`" in pdca.report(frame, "y", "a", **options).to_json()


def test_clipping_is_reported_and_configurable():
    frame = FRAME.with_columns(pl.col("a").round(1))
    report = pdca.report(frame, "y", "a", clip=0.05)
    assert_close(report.results["cox"]["slope"], frame.calib.cox("y", "a", clip=0.05)["slope"])
    assert "were clipped" in report.to_json()
    assert report.results["cox"]["n_clipped"].item() is None


def test_a_case_control_sample_is_judged_as_the_population():
    results = pdca.report(FRAME, "y", "a", prevalence=0.05, thresholds=0.3).results
    assert_close(results["summary"]["observed"], 0.05)
    table = results["confusion"].filter(threshold=0.3).row(0, named=True)
    net = (table["tp"] - table["fp"] * 3 / 7) / FRAME.height
    assert_close(results["net_benefit"].filter(threshold=0.3)["net_benefit"], net)


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_context(offline=True).new_page()
        browser.close()


def read_mark_positions(page):
    """By chart, the first model's dot, as fractions of the plot's width and height."""
    return page.evaluate(
        """() => Object.fromEntries([...document.querySelectorAll("figure")].flatMap((figure) => {
          const dot = figure.querySelector(".threshold-marks circle")?.getBoundingClientRect();
          const plot = figure.querySelector(".role-frame .background").getBoundingClientRect();
          if (!dot) return [];
          const x = (dot.x + dot.width / 2 - plot.x) / plot.width;
          return [[figure.dataset.chart, [x, 1 - (dot.y + dot.height / 2 - plot.y) / plot.height]]];
        }))"""
    )


def test_in_a_browser(page, tmp_path):
    frame = FRAME.with_columns(pl.col("site").replace("east", MARKUP), **{f"{MARKUP}a": "a"})
    frame = frame.with_columns(day=pl.date(2025, pl.col("id") % 12 + 1, 1))
    report = pdca.report(
        frame,
        "y",
        ["b", f"{MARKUP}a"],
        by="site",
        subgroups="site",
        date="day",
        thresholds=0.2,
        title=MARKUP,
        labels={"b": f"{MARKUP}b"},
        unit=MARKUP,
    )
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    url = report.save(tmp_path / "report.html").as_uri()
    page.set_viewport_size({"width": 1280, "height": 900})
    page.goto(url)

    assert page.title() == MARKUP
    assert page.locator("b").count() == 0
    assert page.get_by_role("cell", name=MARKUP, exact=True).count() >= 2
    assert all(box.bounding_box()["width"] > 200 for box in page.locator("figure > svg").all())
    last_panel = page.locator(".panel").last.bounding_box()
    assert last_panel["y"] + last_panel["height"] < 900
    content = json.loads(report.to_json())
    assert (
        page.locator(".answer").inner_text().split()
        == content["conclusions"][0].replace("`", "").split()
    )
    assert page.locator(".panel .value").all_inner_texts() == [
        row["figure"] for row in content["findings"]
    ]
    for link in page.locator("a[href]").all():
        assert page.locator(link.get_attribute("href")).count() == 1

    page.locator("#threshold").focus()
    positions = []
    for key in ("ArrowRight", "ArrowLeft", "Home"):
        page.keyboard.press(key)
        threshold = float(page.locator("#chosen").inner_text().removesuffix("%")) / 100
        row = frame.roc.confusion("y", "b", thresholds=threshold).row(0, named=True)
        shown = page.locator("#counts tbody tr").first.locator("td").all_inner_texts()
        expected = [row[cell] / 3 for cell in ("tp", "fp", "fn", "tn")]
        assert [*map(float, shown[1:5])] == pytest.approx(expected, abs=0.5)
        marks = read_mark_positions(page)
        assert marks["roc"] == pytest.approx([1 - row["specificity"], row["sensitivity"]], abs=0.01)
        positions.append(marks["decision"][0])
    assert positions[0] > positions[1] > positions[2]

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.emulate_media(media="print")
    assert not page.locator("#threshold").is_visible()
    assert page.pdf().startswith(b"%PDF")
    assert (errors, requests) == ([], [url])

    page.set_content(report._repr_html_())
    assert page.frame_locator("iframe").locator("h1").inner_text() == MARKUP
