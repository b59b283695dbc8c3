"""The page's content, and its safety."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import naep_pipeline
from naep_pipeline.reporting import charts
from naep_pipeline.reporting.blocks import Figure, KeyFigure, KeyFigures, Section, Table
from naep_pipeline.reporting.layout import MOST_ROWS
from naep_pipeline.reporting.lines import Series, line_chart
from naep_pipeline.reporting.markup import document
from tests.reporting.pages import Page, page_of


@pytest.fixture(scope="module")
def page(folder):
    return Page((folder / "report.html").read_text(encoding="utf-8"))


def test_the_page_is_self_contained_and_labels_stay_text(page, labels):
    assert not page.tags & {"script", "link", "img", "iframe"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert set(labels.values()) - {"Refused"} | {"Grade 8 <i>results</i>", "Kind of student"} <= set(page.texts)
    assert "confidential" not in page.html
    assert page.html.count("<svg") == len(re.findall('<svg role="img"[^>]*><title>.', page.html)) > 5


def test_tables_show_the_estimates_and_the_tests(page, results):
    shown = page.rows("mean scores and achievement levels, by jurisdiction")
    rows = results.estimates.query("scale == 'composite' and variable == 'All' and jurisdiction != 'All'")
    tests = results.comparisons.query("scale == 'composite' and variable == 'jurisdiction' and versus == 'All'")
    significant = set(tests.query("significant")[["group", "statistic"]].itertuples(index=False, name=None))
    assert significant
    for k, statistic in enumerate(["mean", "at_or_above_basic", "at_or_above_proficient"]):
        for row in rows[rows["statistic"] == statistic].itertuples():
            star = "*" * ((row.jurisdiction, statistic) in significant)
            assert shown[row.jurisdiction][2 * k : 2 * k + 2] == [f"{row.estimate:.0f}{star}", f"({row.se:.1f})"]


def test_a_suppressed_group_shows_only_symbols(page):
    rows = [row for rows in page.tables.values() for row in rows if row and row[0].endswith("Tiny group")]
    assert len(rows) > 8
    assert {cell for row in rows for cell in row[1:]} <= {"‡", "(†)", "—"}
    # Its mean is near 870, so an axis that made room for it would have such a tick.
    assert max(int(text) for text in re.findall(r'class="middle muted">([0-9]+)<', page.html)) <= 400


def test_jurisdictions_are_compared_in_the_right_direction(page):
    listed = page.rows("against every other's")
    assert (listed["North"][1:], listed["West"][1:]) == (["3", "0", "None"], ["0", "3", "None"])
    assert listed["South"][1:] == ["1", "1", "@East"]
    grid = charts.significance_grid("t", ["A", "B"], {("A", "B"): "higher", ("B", "A"): "lower"})
    html = document("t", "", [Section("s", [Figure("f", [grid])])])
    at = {kind: (float(x), float(y)) for x, y, kind in re.findall(r'<rect x="(.*?)" y="(.*?)".*?class="(.*?)"', html)}
    assert at["higher"][0] > at["lower"][0]
    assert at["higher"][1] < at["lower"][1]


def test_a_trend_run_shows_its_latest_year(results, page):
    earlier = results.estimates.assign(estimate=results.estimates["estimate"] - 50, year=2019)
    tables = {"estimates": pd.concat([results.estimates.assign(year=2024), earlier])}
    latest = replace(results, tables=results.tables | tables, manifest=results.manifest | {"year": 2024})
    assert page_of(latest).rows("Scores of all students") == page.rows("Scores of all students")


def test_error_components_are_shown_as_shares(results):
    keys = ["jurisdiction", "scale", "variable", "group", "statistic", "estimate", "se", "flag"]
    parts = {"student_sampling": 2.0, "measurement": 1.0, "model_fitting": np.nan, "item_sampling": 1.0}
    components = results.estimates[keys].assign(se_total=2.0, **parts)
    page = page_of(replace(results, tables=results.tables | {"error_components": components}))
    rows = page.rows("by source")
    assert "It also holds the rest of the total error" in page.html
    assert rows["Result"][-3:] == ["Student sampling", "Measurement", "Item sampling"]
    assert rows["North"][2:] == rows["Mean"][2:] == ["2.00", "50", "25", "25"]
    assert "Tiny group" not in rows


@pytest.mark.parametrize(
    "change",
    [
        {"report": {"percentiles": []}},
        {"report": {"by": ["SEX"], "min_students": 5000, "achievement_levels": {"pass": 250}}},
        {"report": {"by": ["SEX"]}, "scales": {"one": {"plausible_values": ["A1"]}}},
        {"scales": {"a": {"plausible_values": ["A1", "A2"]}, "b": {"plausible_values": ["B1", "B2"]}}, "report": {}},
        {"report": {"aggregates": {"Cold": ["North", "West"]}, "percentiles": [2.5, *range(10, 100, 10)]}},
    ],
    ids=["no groups", "all suppressed", "one value", "no composite", "aggregates"],
)
@pytest.mark.parametrize("jurisdiction", [None, "STATE"])
def test_every_shape_of_run_has_a_page(spec, change, jurisdiction):
    data = spec["data"] | {"jurisdiction": "STATE" if "aggregates" in change["report"] else jurisdiction}
    results = naep_pipeline.run(spec | change | {"data": data})
    mean = results.estimates["estimate"].iloc[0]
    assert page_of(results).rows("Scores of all")["Mean"][0] == ("‡" if np.isnan(mean) else f"{mean:.0f}")


def test_a_fitted_run_has_the_whole_appendix(sample_spec):
    results = naep_pipeline.run(sample_spec)
    page, item = page_of(results), results.tables["item_parameters"].iloc[0]
    assert page.rows("Item parameters")[item["item"]][:2] == [item["model"], f"{item['a']:.2f}"]
    for words in ("design effects", "Contrasts of each", "item calibration", "population models", "latent scales"):
        assert len(page.rows(words)) > 3


def test_the_notebook_view_styles_only_itself(results, page):
    html = results._repr_html_()
    assert Page(html).rows("Scores of all students") == page.rows("Scores of all students")
    rules = re.findall(r"^(\S.*?) \{", re.search("<style>(.*)</style>", html, re.S)[1], re.M)
    assert all(".naep" in selector for rule in rules for selector in rule.split(","))
    assert len(repr(results)) < 300


def test_added_sections_leave_gaps_and_own_up_to_cuts():
    chart = line_chart(
        "<t>", [Series("<s>", [1, 2, 3, 4], [1, 2, np.nan, 4], labels=["<l>", "", "gone", ""])], "x", "y"
    )
    blocks = [Figure("f", [chart]), Table("t", pd.DataFrame({"row": range(MOST_ROWS + 1), "x": 0.125}))]
    page = Page(document("Title", "", [Section("s", blocks)]))
    assert {"<t>", "<s>", "<l>"} <= set(page.texts)
    assert (page.html.count("<circle"), "gone" in page.texts) == (3, False)
    assert page.rows("t")["0"] == ["0.13"]
    assert "the first 2,000 of 2,001 rows" in page.html


def test_markup_in_any_text_stays_text():
    words = '"><script>{{ 1 + 1 }}</script>&amp;'
    table = Table(words, pd.DataFrame({"": [words], words: [words], (words, words): [words]}), 2, 2, [words], True)
    chart = charts.stacked_bars(words, [charts.Label(words, words * 3)], [[100.0]], [words], words)
    blocks = [words, KeyFigures([KeyFigure(words, words, words)]), table, Figure(words, chart, [words])]
    html = document(words, words, [Section(words, [Section(words, blocks, folded=True)])])
    assert "script" not in Page(html).tags
    assert Page(html).texts.count(words) == 22
    assert words * 3 in Page(html).texts


def test_chromium_prints_the_folded_sections_too(folder, tmp_path):
    if not (shutil.which("chromium") and shutil.which("pdftotext")):
        pytest.skip("chromium and pdftotext are not installed")
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={tmp_path}", f"--print-to-pdf={tmp_path / 'r.pdf'}"]
    subprocess.run(["chromium", *flags, (folder / "report.html").as_uri()], capture_output=True, check=True, timeout=90)
    text = subprocess.check_output(["pdftotext", tmp_path / "r.pdf", "-"], encoding="utf-8")
    assert "by student group: West" in text
    assert "<b>bold</b> & <script>" in text


def test_variables_that_share_a_label_stay_apart(results):
    assessment = replace(results.assessment, descriptions={"SEX": "Kind of student", "AGE": "Age in years"})
    named = replace(results, assessment=assessment)
    assert named.label("SEX | AGE") == "Kind of student (SEX) by Age in years"
    assert (named.label("KIND"), named.label("algebra")) == ("Kind of student (KIND)", "Algebra")
