"""What the page says of its numbers: their names, symbols and notes."""

import re
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import naep_pipeline
from naep_pipeline.disclosure.publish import FROM_ROUNDED, ROUGH_ERROR, ROUNDED
from naep_pipeline.reporting import OutputOptions, item_review, links, write_outputs
from naep_pipeline.reporting.provenance import publishable_manifest
from naep_pipeline.reporting.view import View
from tests.reporting.pages import Page, page_of


@pytest.fixture(scope="module")
def fitted(sample_spec):
    return naep_pipeline.run(sample_spec)


@pytest.fixture(scope="module")
def years(sample_spec):
    return naep_pipeline.run(sample_spec.with_name("trend.toml"))


def with_tables(results, **tables):
    return replace(results, tables=results.tables | tables)


def with_flag(results, name, query, flag):
    table = results.tables[name]
    return with_tables(results, **{name: table.assign(flag=table["flag"].astype(str).mask(table.eval(query), flag))})


def with_spec(results, **keys):
    return replace(results, manifest=results.manifest | {"spec": results.manifest["spec"] | keys})


def test_each_item_shows_its_own_scaling_constant(fitted):
    assert "D = 1.7." in page_of(fitted).html
    items = fitted.tables["item_parameters"]
    mixed = with_tables(fitted, item_parameters=items.assign(D=[1.0] + [1.702] * (len(items) - 1)))
    for page in (page_of(mixed), Page(item_review.review_page("Review", mixed.tables))):
        rows = page.rows("Item parameters")
        column = (rows.get("Item") or rows["item"]).index("D")
        assert [rows[item][column] for item in items["item"][:2]] == ["1", "1.702"]
        assert "D = " not in page.html


def test_upper_asymptotes_are_shown(fitted):
    items = fitted.tables["item_parameters"].assign(d=0.93, se_d=0.021)
    rows = page_of(with_tables(fitted, item_parameters=items)).rows("Item parameters")
    assert rows[""][:4] == ["a", "b", "c", "d"]
    assert rows[items["item"][0]][7:9] == ["0.93", "(0.02)"]


def test_weights_are_shown_as_the_composite_uses_them(fitted):
    scales = {"number": {"weight": 2}, "geometry": {"weight": 1}, "algebra": {"weight": 1}}
    rows = page_of(with_spec(fitted, scales=scales)).rows("Scales")
    column = rows["Scale"].index("Weight in the composite")
    assert [rows[scale][column] for scale in ("Number", "Geometry", "Algebra")] == ["0.50", "0.25", "0.25"]


def test_a_tiny_p_is_not_printed_as_zero(fitted):
    fit = fitted.tables["model_fit"].assign(p=[1e-9, 0.25, np.nan])
    rows = page_of(with_tables(fitted, model_fit=fit)).rows("Fit of each scale")
    assert [rows[scale][-1] for scale in fit["scale"]] == ["<0.001", "0.250", "—"]


def test_tests_that_stand_alone_are_not_called_adjusted(spec, results):
    def star_note(results):
        return re.search("A star marks a difference from the first row[^<]*", page_of(results).html)[0]

    alone = results.comparisons.query("kind == 'part_whole'")
    np.testing.assert_array_equal(alone["p_adjusted"], alone["p"])
    assert "without adjustment" in star_note(results)
    others_withheld = results.comparisons.assign(p_adjusted=2 * results.comparisons["p"])
    assert "Benjamini-Hochberg" in star_note(with_tables(results, comparisons=others_withheld))
    report = {"families": [{"name": "States against the nation", "kind": ["part_whole"]}]}
    assert "Benjamini-Hochberg" in star_note(naep_pipeline.run(spec | {"report": report}))


def test_a_variable_named_like_the_jurisdictions_keeps_its_differences(results):
    renamed = {name: results.tables[name].astype({"variable": str}) for name in ("estimates", "comparisons")}
    renamed = {name: table.replace({"variable": {"SEX": "home_jurisdiction"}}) for name, table in renamed.items()}
    expected = page_of(results).rows("differences between groups")["Male"]
    assert page_of(with_tables(results, **renamed)).rows("differences between groups")["Male"] == expected


def test_a_late_scale_with_achievement_levels_is_reported_in_full(spec):
    scales = {name: {"plausible_values": ["A1", "A2"]} for name in "abcde"}
    report = {"achievement_levels": {"pass": 250}, "level_scales": ["e"]}
    results = naep_pipeline.run(spec | {"scales": scales, "report": report})
    passed = results.estimates.query("jurisdiction == 'North' and statistic == 'at_or_above_pass'")["estimate"].item()
    assert View(results).featured == ["a", "b", "c", "e"]
    assert page_of(results).rows("E scale: mean scores and achievement")["North"][2].rstrip("*") == f"{passed:.0f}"


def test_a_scale_labelled_like_another_keeps_its_column(results):
    output = {"labels": {"algebra": "Biology"}, "decimals": 2}
    rows = page_of(with_spec(results, output=output)).rows("Scores of all students")
    means = results.estimates.query("jurisdiction == 'All' and variable == 'All' and statistic == 'mean'")
    assert rows[""] == ["Composite", "Biology (algebra)", "Biology (biology)"]
    assert rows["Mean"][::2] == [f"{mean:.2f}" for mean in means["estimate"]]


def test_write_outputs_follows_the_options_that_it_is_given(results, tmp_path):
    options = OutputOptions(plausible_values=(), labels={"composite": "Science"}, decimals=2)
    write_outputs(results, results.published(), tmp_path, options)
    rows = Page((tmp_path / "report.html").read_text("utf-8")).rows("Scores of all students")
    assert (rows[""][0], rows["Mean"][0]) == ("Science", f"{results.estimates['estimate'][0]:.2f}")
    assert results.label("composite") == "Composite"


def test_a_label_is_not_cut_like_a_path(results):
    output = {"labels": {"students": "Full/part time"}}
    spec = publishable_manifest(with_spec(results, output=output).manifest)["spec"]
    assert (spec["output"], spec["data"]["students"]) == (output, "students.sav")


def test_rough_effect_sizes_design_effects_and_bars_are_marked(results):
    rough = with_flag(results, "comparisons", "variable == 'SEX'", FROM_ROUNDED)
    rough = with_flag(rough, "estimates", "group == 'Male'", ROUNDED.format(5))
    exact, page = (
        page_of(with_tables(each, estimates=each.estimates.assign(design_effect=4.0))) for each in (results, rough)
    )
    for caption in ("differences between groups", "design effects"):
        assert page.rows(caption)["Male"][-1] == exact.rows(caption)["Male"][-1] + "~"
    assert (page.texts.count("Male ~"), exact.texts.count("Male ~")) == (2, 0)


def test_a_rough_standard_error_is_marked(results, tmp_path):
    rough = with_flag(
        results, "estimates", "group == 'Male' and statistic == 'p10'", f"{ROUNDED.format(1)}; {ROUGH_ERROR}"
    )
    estimate, error = page_of(results).rows("percentiles, by student group")["Male"][:2]
    assert page_of(rough).rows("percentiles, by student group")["Male"][:2] == [estimate, f"{error}~"]
    write_outputs(rough, rough.tables, tmp_path, OutputOptions(plausible_values=()))
    row = next(row for row in openpyxl.load_workbook(tmp_path / "tables.xlsx")["Summary"] if row[1].value == "Male")
    assert [cell.number_format for cell in row if "~" in cell.number_format] == ['(0.0)"~"']


def test_a_rough_gap_is_marked_in_its_own_year_only(years):
    earlier, later = page_of(years).rows("gaps between mean scores")["Boy − Girl"][:2]
    rough = with_flag(years, "comparisons", "year == 2022 and variable == 'SEX'", FROM_ROUNDED)
    assert page_of(rough).rows("gaps between mean scores")["Boy − Girl"][:2] == [f"{earlier}~", later]


def test_a_bar_that_lacks_its_last_percentile_has_the_key(spec):
    results = naep_pipeline.run(spec | {"report": {"percentiles": [50, 99.9]}})
    html = page_of(with_tables(results, **results.published())).html
    figure = re.search("percentiles, by jurisdiction</figcaption>.*?</figure>", html, re.S)[0]
    assert figure.count(">‡</text>") == 4
    assert "Reporting standards not met" in figure


def test_charts_that_are_left_out_are_counted(years, monkeypatch):
    monkeypatch.setattr(links, "MOST_ANCHOR_CHARTS", 2)
    monkeypatch.setattr(item_review, "MOST_CHARTS", 1)
    curves = years.tables["item_curves"]
    page = page_of(with_tables(years, item_curves=pd.concat([curves, curves.assign(item="another")])))
    assert "These are the first 2 of 15 anchors." in page.texts
    assert f"These are the first 1 of {curves['item'].nunique() + 1} items." in page.texts


def test_the_item_map_names_what_lies_beyond_its_axis():
    items = pd.DataFrame(
        {"item": list("ABCDEF"), "score": 1, "max_score": 1, "location": [900, 270, 260, 250, 240, 230]}
    )
    page = Page(item_review.review_page("Map", {"item_map": items, "ordered_item_booklet": items}))
    assert "Beyond the axis, and set at its ends: A." in page.texts
