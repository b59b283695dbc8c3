import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from naep_pipeline import InputError, check, load_run, run, verify
from naep_pipeline.estimation import estimate
from naep_pipeline.spec import merged
from naep_pipeline.trend import linking_variance

DATA = Path(__file__).parents[2] / "data_samples" / "trend"
WHOLE = "jurisdiction == 'All' and variable == 'All' and scale == 'composite'"
MEAN = f"{WHOLE} and statistic == 'mean'"


def one(table, query):
    (row,) = table.query(query).itertuples()
    return row


def test_the_earlier_year_is_byte_for_byte_as_it_was_alone(first, folder):
    for name in ("estimates", "comparisons"):
        assert (folder / f"tables/{name}.csv").read_bytes().startswith((first / f"tables/{name}.csv").read_bytes())
    values = "students/plausible_values.parquet"
    assert (folder / "students/years/2022" / values).read_bytes() == (first / values).read_bytes()
    assert {path.name for path in folder.iterdir() if path.is_dir()} == {"tables", "students"}


def test_a_saved_run_gives_the_same_trend_as_one_spec(follow, both):
    followed = run(follow())
    assert list(followed.tables) == list(both.tables)
    for name, table in both.tables.items():
        assert followed.tables[name].to_csv() == table.to_csv(), name


@pytest.mark.parametrize("method", ["concurrent", "fixed", "stocking-lord", "mean-mean"])
def test_each_method_recovers_the_true_changes(follow, method):
    result = run(follow(method=method, split=["M008"]))
    truth = pd.read_csv(DATA / "truth.csv").pivot(index="jurisdiction", columns="year", values="mean")
    rows = result.tables["changes"].query("scale == 'composite' and variable == 'All' and statistic == 'mean'")
    rows = rows.set_index("jurisdiction").loc[truth.index]
    assert ((rows["difference"] - (truth[2024] - truth[2022])).abs() < 2 * rows["se"]).all()
    assert rows["se"].max() < 6
    assert rows["significant"]["North"]
    assert not result.tables["anchors"]["drifting"].any()


def test_fixed_anchors_keep_their_values_and_every_item_its_model(follow, first):
    old, new = load_run(first).tables["item_parameters"], run(follow(method="fixed")).tables["item_parameters"]
    columns = ["item", "model", "a", "b", "c"]
    held = new.loc[new["fixed"], columns]
    assert len(held.merge(old[columns])) == len(held) == 29
    assert new["model"].tolist() == pd.read_csv(DATA / "items-2024.csv")["model"].tolist()
    assert (new.query("not fixed and model == '3PL'")["c"] > 0.05).all()


@pytest.mark.parametrize("method", ["concurrent", "fixed"])
def test_the_same_students_under_other_weights_show_no_change(spec, first, tmp_path, method):
    students = pd.read_csv(DATA / "students-2022.csv", dtype=str)
    students.assign(WEIGHT=students["WEIGHT"].astype(float) * 1e6).to_csv(tmp_path / "s.csv", index=False)
    again = spec(
        2022, year=2023, earlier=str(first), data={"students": str(tmp_path / "s.csv")}, trend={"method": method}
    )
    assert one(run(again).tables["changes"], MEAN).difference == pytest.approx(0, abs=0.05)


def test_the_drifting_anchor_is_named_and_dropping_it_lowers_the_error(follow, both, folder):
    assert both.tables["anchors"].query("drifting")["item"].tolist() == ["M008"]
    assert "drifting anchors (M008)" in (folder / "report.html").read_text(encoding="utf-8")
    dropped = run(follow(drop=["M008"]))
    assert "M008" not in set(dropped.tables["item_parameters"]["item"])
    errors = [one(each.tables["links"], "scale == 'geometry'").linking_error for each in (dropped, both)]
    assert errors[0] < 0.7 * errors[1]


def test_a_change_adds_both_variances_and_the_linking_error(both):
    old, new = both.estimates.query(MEAN).itertuples()
    change, link = one(both.tables["changes"], MEAN), one(both.tables["links"], "scale == 'composite'")
    assert change.difference == new.estimate - old.estimate
    assert change.se == pytest.approx(np.linalg.norm([old.se, new.se, link.linking_error]))
    parts = [(old.se, old.df), (new.se, new.df), (link.linking_error, link.df)]
    assert change.df == pytest.approx(change.se**4 / sum(se**4 / df for se, df in parts))
    assert (both.tables["changes"]["p"].dropna() == both.tables["changes"]["p_adjusted"].dropna()).all()


@pytest.mark.parametrize(("shift", "stretch"), [(3.0, 0.0), (0.0, 0.05), (3.0, 0.05)])
def test_the_linking_error_of_a_cell_is_what_moving_the_scores_does_to_it(both, shift, stretch):
    error = {"linking_error": shift, "stretch_error": stretch, "covariance": shift * stretch, "centre": 260}
    girls = (both.assessment.students["SEX"] == "Girl").to_numpy()
    scores = np.random.default_rng(0).normal(255 + 20 * girls[:, None], 48, (len(girls), 100))
    rows, up, down = (
        estimate(
            {"composite": scores + sign * (shift + stretch * (scores - 260))},
            both.assessment,
            both.spec.design,
            both.spec.report,
        ).table
        for sign in (0, 1, -1)
    )
    links = both.tables["links"].drop(columns="jurisdiction_error").assign(**error)
    found = np.sqrt(linking_variance(rows.assign(year=2024), links))
    moved = (up["estimate"] - down["estimate"]).abs() / 2
    level = rows["statistic"].str.match("at_|below_")
    np.testing.assert_allclose(found[~level & moved.notna()], moved[~level].dropna(), atol=1e-8)
    large = level & (rows["n"] >= 900)  # the moved percentages have a Monte Carlo error of up to 0.05
    np.testing.assert_allclose(found[large], moved[large], atol=0.15)


def test_a_published_error_enters_scores_and_levels_and_cancels_in_gaps(follow):
    result = run(follow(linking_error=3.0, families="groups"))
    errors = result.tables["changes"].query(WHOLE).set_index("statistic")["linking_error"]
    assert errors[["mean", "p10", "sd"]].tolist() == [3, 3, 0]
    assert errors["at_or_above_proficient"] == pytest.approx(3 * 0.84, rel=0.05)  # the density is 0.84% a point
    gaps = result.tables["gap_changes"].query("statistic == 'mean'")
    assert (gaps["linking_error"] == 0).all()
    where = (
        "jurisdiction == 'All' and scale == 'composite' and group == 'Boy' and versus == 'Girl' and statistic == 'mean'"
    )
    assert one(gaps, where).se == pytest.approx(np.linalg.norm(result.comparisons.query(where)["se"]))
    assert one(gaps, where).significant
    assert result.tables["changes"].query("variable == 'GROUP'").groupby("family").size().max() == 4


def test_a_third_year_follows_and_errors_add_along_the_chain(spec, folder, both):
    third = spec(2024, year=2026, earlier=str(folder), trend={"linking_error": 2.0})
    result = run(third)
    assert result.manifest["years"] == [2022, 2024, 2026]
    for name in ("estimates", "changes", "links"):
        assert result.tables[name].to_csv().startswith(both.tables[name].to_csv())
    errors = result.tables["changes"].query(MEAN).set_index(["year", "earlier_year"])["linking_error"]
    assert errors[2026, 2024] == 2
    assert errors[2026, 2022] == pytest.approx(np.hypot(2, errors[2024, 2022]), rel=1e-3)
    direct = run(merged(third, {"trend": {"method": "haebara", "linking_error_since": {"2022": 2.5}}}))
    assert one(direct.tables["changes"], f"{MEAN} and year == 2026 and earlier_year == 2022").linking_error == 2.5


def test_equivalent_samples_match_mean_and_sd(spec, first, tmp_path):
    result = run(spec(2024, year="2022 digital", earlier=str(first), trend={"method": "equivalent-samples"}), tmp_path)
    rows = result.tables["changes"].query("jurisdiction == 'All' and variable == 'All' and statistic in ['mean', 'sd']")
    assert rows.query("scale == 'number'")["estimate"].tolist() == pytest.approx([250, 50])
    assert rows["p"].isna().all()
    assert rows["flag"].str.contains("made them equal").all()
    error = one(result.tables["links"], "scale == 'composite'").linking_error
    assert error == pytest.approx(np.linalg.norm(result.estimates.query(MEAN)["se"]))


@pytest.mark.filterwarnings("ignore:.plausible_values. has no effect")
def test_supplied_values_take_a_published_error(spec, first, both, tmp_path):
    years = {}
    for year, result in ((2022, load_run(first)), (2024, both)):
        values = result.plausible_values.to_frame().filter(like="composite")
        pd.read_csv(DATA / f"students-{year}.csv").join(values).to_parquet(tmp_path / f"{year}.parquet")
        years[year] = {"data": {"students": str(tmp_path / f"{year}.parquet")}}
    supplied = spec() | {"years": years, "scales": {"composite": {"plausible_values": "composite_pv*"}}}
    with pytest.raises(InputError, match=r"Give \[trend\] linking_error"):
        check(supplied)
    error = one(both.tables["links"], "scale == 'composite'").linking_error
    change = one(run(supplied | {"trend": {"linking_error": error}}, tmp_path / "out").tables["changes"], MEAN)
    expected = one(both.tables["changes"], MEAN)
    assert (change.difference, change.se) == pytest.approx((expected.difference, expected.se))

    mode = {"trend": {"method": "equivalent-samples"}}
    bridged = {2022: years[2022], "2022 digital": years[2024] | mode, 2024: years[2024]}
    means = run(supplied | {"years": bridged, "trend": {"linking_error": 0}}).estimates.query(MEAN)["estimate"]
    assert means.tolist() == pytest.approx([250] * 3)


def test_a_change_says_nothing_of_a_suppressed_cell(both):
    keys = ["jurisdiction", "scale", "variable", "group", "statistic"]
    rows = both.tables["changes"].merge(both.estimates.query("suppressed")[keys])
    assert len(rows)
    assert rows[["difference", "se", "p", "linking_error"]].isna().all(axis=None)
    assert rows["flag"].str.startswith("suppressed").all()


def test_wholes_of_different_jurisdictions_are_not_compared(follow):
    changes = run(merged(follow(), {"data": {"keep": {"STATE": ["North"]}}})).tables["changes"]
    assert changes.query("jurisdiction == 'All'")["difference"].isna().all()
    assert "different jurisdictions" in one(changes, MEAN).flag
    assert one(changes, MEAN.replace("jurisdiction == 'All'", "jurisdiction == 'North'")).significant


def test_a_trend_run_verifies_reuses_its_stages_and_tabulates(spec, folder, both, tmp_path):
    assert verify(folder) == []
    shutil.copytree(folder, tmp_path / "out")
    again = run(spec(report={"percentiles": [50]}), tmp_path / "out")
    assert {"link", "imputation"} <= set(again.manifest["reused"])
    assert {"calibration", "imputation"} <= set(again.earlier_runs[0].manifest["reused"])
    assert again.estimates.query(MEAN)["estimate"].tolist() == both.estimates.query(MEAN)["estimate"].tolist()
    assert set(both.tabulate(percentiles=[5])["estimates"]["year"]) == {2024}


def test_a_changed_earlier_year_is_linked_anew(spec, folder, both, tmp_path):
    shutil.copytree(folder, tmp_path / "out")
    again = run(spec(scales={"number": {"mean": 350}}), tmp_path / "out")
    assert again.estimates.query(MEAN)["estimate"].to_numpy() == pytest.approx(
        both.estimates.query(MEAN)["estimate"] + 50
    )


def test_a_saved_run_without_a_year_needs_one(spec, follow, tmp_path):
    run(spec(2022, year=None), tmp_path)
    with pytest.raises(InputError, match="earlier_year"):
        check(follow() | {"earlier": str(tmp_path)})
    later = follow(earlier_year=2021, method="haebara") | {"earlier": str(tmp_path)}
    del later["scales"]
    result = run(later)
    assert result.estimates.query(MEAN)["year"].tolist() == [2021, 2024]


def test_the_earlier_run_is_never_overwritten(follow, first):
    with pytest.raises(InputError, match="must stay as it is"):
        run(follow(), first)


@pytest.mark.parametrize("method", ["concurrent", "fixed", "haebara"])
def test_a_cohort_with_empty_anchor_columns_is_refused(follow, tmp_path, method):
    students = pd.read_csv(DATA / "students-2024.csv", dtype=str)
    students.assign(**dict.fromkeys(students.filter(regex="^M"), "")).to_csv(tmp_path / "s.csv", index=False)
    with pytest.raises(InputError, match="nothing ties scale number to the earlier year"):
        check(merged(follow(method=method), {"data": {"students": str(tmp_path / "s.csv")}}))


def test_an_anchor_with_another_model_must_be_split(follow, tmp_path):
    items = pd.read_csv(DATA / "items-2024.csv", dtype=str)
    name = items.query("model == '3PL' and item.str.startswith('M')")["item"].iloc[0]
    items.assign(model=items["model"].mask(items["item"] == name, "2PL")).to_csv(tmp_path / "i.csv", index=False)
    change = {"items": {"table": str(tmp_path / "i.csv")}}
    with pytest.raises(InputError, match=f"anchor {name} has the model 2PL, but it had 3PL"):
        check(merged(follow(), change))
    assert one(run(merged(follow(split=[name]), change)).tables["item_parameters"], f"item == '{name}'").c == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"year": 2020}, "does not come after"),
        ({"year": None}, "needs its `year`"),
        ({"year": "../x"}, "a year is a number"),
        ({"earlier": None, "trend": {"method": "fixed"}}, "nothing to link to"),
        ({"earlier": str(DATA)}, "not a saved run"),
        ({"trend": {"split": ["m008"]}}, "Did you mean 'M008'"),
        ({"trend": {"unit": "passage"}}, "no column of the item table"),
        ({"trend": {"unit": "scale"}}, "a jackknife takes 3"),
        ({"trend": {"linking_error": {"number": 1}}}, "one for each of composite, number, geometry"),
        ({"trend": {"linking_error_since": {"2019": 1}}}, "not a year of the run"),
        ({"scales": {"number": {"mean": 500}}}, "keeps the earlier scales"),
        ({"report": {"achievement_levels": {"basic": 230}}}, "but it was 225"),
        ({"calibration": {"fixed": "items.csv"}}, "Keep it to the first year"),
    ],
)
def test_faults_are_named(follow, change, message):
    with pytest.raises(InputError, match=message):
        check(merged(follow(), change))


def test_a_fault_in_one_year_of_the_spec_names_that_year(spec):
    with pytest.raises(InputError, match=r"years\.2024.*studnets.*Did you mean 'students'"):
        check(spec(years={"2024": {"data": {"studnets": "x.csv"}}}))
