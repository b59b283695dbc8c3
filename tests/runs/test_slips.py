"""Slips in a spec or its files: `check` and `run` agree, and what is accepted gives the right numbers."""

import tomllib
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import naep_pipeline
from naep_pipeline import InputError
from naep_pipeline.spec import merged


class Project:
    """The small project's files as frames to change, and its spec as a dictionary."""

    def __init__(self, folder):
        self.spec = tomllib.loads((folder / "spec.toml").read_text())
        self.frames = {name: pd.read_csv(folder / f"{name}.csv") for name in ("students", "items")}
        self.frames["fixed"] = pd.read_csv(folder / "truth/item_parameters.csv").drop(columns=["options", "block"])
        self.students, self.items, self.fixed = self.frames.values()

    def saved(self, **changes):
        for name, frame in self.frames.items():
            frame.to_csv(f"{name}.csv", index=False)
        return merged(self.spec, changes)


@pytest.fixture
def edited(project, monkeypatch):
    monkeypatch.chdir(project / "data")
    return Project(project / "data")


def means(run):
    table = run.estimates.query("jurisdiction == 'All' and scale == 'composite' and statistic == 'mean'")
    return table.set_index("group")


FIXED = {"calibration": {"fixed": "fixed.csv"}}
LINES = {name: {"weight": 0.5, "slope": 50, "intercept": 250} for name in ("number", "geometry")}


def misspelt_scale(project):
    project.items.loc[[0, 2, 4], "scale"] = "Number"
    return project.saved()


def scale_without_constants(project):
    return project.saved() | {"scales": LINES | {"number": {"weight": 0.5}}}


def unanchored_scale(project):
    project.frames["fixed"] = project.fixed.query("scale == 'number'")
    return project.saved(**FIXED) | {"scales": LINES}


def other_model(project):
    project.fixed.loc[project.fixed["model"] == "3PL", ["model", "c"]] = "2PL", 0
    return project.saved(**FIXED)


def filler_step(project):
    row = project.fixed.index[project.fixed["model"] == "GPCM"][0]
    project.fixed.loc[row, f"d{project.fixed.filter(regex=r'd[0-9]').loc[row].count() + 1}"] = 0
    return project.saved(**FIXED)


def options_without_guessing(project):
    project.frames |= {
        "fixed": project.fixed.drop(columns=["model", "c"]),
        "items": project.items.drop(columns="model"),
    }
    return project.saved(**FIXED)


def metric_in_doubt(project):
    project.frames["fixed"] = project.fixed.drop(columns="D")
    return project.saved(calibration={"fixed": "fixed.csv", "D": 1})


def untied_jurisdiction(project):
    first, names = project.students["STATE"] == "State 01", project.items["item"]
    project.students.loc[first, names[:12]] = project.students.loc[~first, names[12:]] = np.nan
    return project.saved()


def too_many_groups(project):
    project.students["CLASS"] = np.arange(700) % 230
    return project.saved(report={"by": ["CLASS"]})


def bad_ratings(project):
    project.frames["ratings"] = pd.DataFrame({"judge": ["a"], "level": ["basic"], "page": [500]})
    return project.saved(standard_setting={"bookmark": "ratings.csv"})


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (misspelt_scale, r"the scale of M001, M003, M005 is 'Number'.*Did you mean 'number'.*\[scales\]"),
        (scale_without_constants, "gives number a weight but no constants"),
        (unanchored_scale, r'fixed holds none of its items.*unanchored = \["geometry"\]'),
        (other_model, "is 3PL in the item table but 2PL among the fixed"),
        (filler_step, "may stand for a step that the item lacks"),
        (options_without_guessing, "has no c, but the item table makes it 3PL"),
        (metric_in_doubt, "has no column D"),
        (untied_jurisdiction, "nothing ties population"),
        (too_many_groups, "direct contrasts need"),
        (bad_ratings, "the page 500"),
        (lambda p: p.saved(report={"families": [{"name": "x", "variable": ["SEXX"]}]}), "no comparison matches"),
        (lambda p: p.saved(conditioning={"posterior": "gauss-hermite", "covariance_by": "Q9"}), "Q9"),
        (lambda p: p.saved(**FIXED, diagnostics={"sensitivity": True}), "but all are fixed"),
    ],
)
def test_check_finds_what_run_refuses_and_run_refuses_it_before_fitting(edited, slip, message):
    spec, stages = slip(edited), set()
    with pytest.raises(InputError, match=message):
        naep_pipeline.check(spec)
    with pytest.raises(InputError, match=message):
        naep_pipeline.run(spec, progress=lambda stage, *_: stages.add(stage))
    assert stages == {"data"}


def test_each_refusal_of_a_scale_has_a_key_that_says_it_is_meant(edited):
    naep_pipeline.check(merged(unanchored_scale(edited), {"calibration": {"unanchored": ["geometry"]}}))
    naep_pipeline.check(merged(misspelt_scale(edited), {"scales": {"Number": {}}}))


def test_an_item_bank_gives_the_models_and_its_unused_items_are_listed(edited, command):
    expected = naep_pipeline.run(edited.saved(**FIXED) | {"scales": LINES})
    unused = pd.DataFrame({"item": ["OLD1", "OLD2"], "a": [1, -1], "b": 0})
    bank = pd.concat([unused, edited.fixed.assign(item=edited.fixed["item"].str.lower())]).drop(columns="model")
    headers = {"item": "NAEP ID", "a": "aj", "b": "bj", "c": "cj", "d1": "dj1", "d2": "dj2", "d3": "dj3", "d4": "dj4"}
    edited.frames |= {"fixed": bank.drop(columns="D").rename(columns=headers), "items": edited.items[["item", "scale"]]}
    found = naep_pipeline.run(edited.saved(**FIXED) | {"scales": LINES})
    pd.testing.assert_frame_equal(found.estimates, expected.estimates)
    assert found.manifest["unused_fixed_items"] == ["OLD1", "OLD2"]

    scored = []
    for table in ("fixed.csv", "truth/item_parameters.csv"):
        pd.read_csv(table).iloc[-24:].to_csv("table.csv", index=False)
        assert command("score", "students.csv", "--items", "table.csv", "--out", "scores.csv")[0] == 0
        scored.append(pd.read_csv("scores.csv")["theta"])
    pd.testing.assert_series_equal(*scored)


def test_absent_students_stay_in_without_inflating_the_errors(edited, finished):
    clean = naep_pipeline.load_run(finished / "out")
    absent = np.arange(700) % 12 == 5
    edited.students.loc[absent, [*edited.items["item"], "SEX", "GROUP", "Q1", "Q2", "Q3"]] = np.nan
    found = naep_pipeline.run(edited.saved())
    assert means(found)["n"]["All"] == 700
    assert means(found)["se"]["All"] == pytest.approx(means(clean)["se"]["All"], rel=0.15)
    values = found.plausible_values.values["composite"]
    assert values[absent].std() == pytest.approx(values[~absent].std(), rel=0.15)


def test_a_group_without_responses_is_suppressed_and_leaves_the_others_gap_alone(edited, finished):
    clean = means(naep_pipeline.load_run(finished / "out"))["estimate"]
    edited.students.loc[edited.students["GROUP"] == "C", edited.items["item"]] = np.nan
    found = means(naep_pipeline.run(edited.saved()))
    assert found["flag"]["C"] == "suppressed: fewer than 62 students have responses"
    assert found["estimate"]["A"] - found["estimate"]["B"] == pytest.approx(clean["A"] - clean["B"], abs=4)


def test_a_group_without_responses_on_one_scale_is_suppressed_there_and_in_the_composite(edited):
    edited.students.loc[edited.students["GROUP"] == "B", edited.items.query("scale == 'geometry'")["item"]] = np.nan
    run = naep_pipeline.run(edited.saved(report={"regressions": [{"predictors": ["GROUP"]}]}))
    rows = run.estimates.query("jurisdiction == 'All' and group == 'B' and statistic == 'mean'").set_index("scale")
    assert rows["flag"].str.contains("nobody in the group").to_dict() == {
        "composite": True,
        "number": False,
        "geometry": True,
    }
    assert set(run.comparisons.query("group == 'B' or versus == 'B'")["scale"]) == {"number"}
    assert run.tables["regressions"].query("term == 'GROUP = B'")["suppressed"].all()


@pytest.mark.parametrize("rule", ["sum", "min", "max"])
def test_an_item_that_is_computed_from_others_needs_attention(edited, finished, rule):
    assert "computed" not in set(naep_pipeline.load_run(finished / "out").tables["attention"]["reason"])
    parts = edited.items.query("block == 1 and model != 'GPCM'")["item"][:3].tolist()
    edited.students["TOTAL"] = edited.students[parts].dropna().agg(rule, axis=1)
    edited.items.loc[24, ["item", "scale", "block"]] = "TOTAL", "number", 1
    listed = naep_pipeline.run(edited.saved()).tables["attention"].query("reason == 'computed'")
    assert listed[["item", "detail"]].to_numpy().tolist() == [
        ["TOTAL", f"follows from {', '.join(parts)}; keep it or them"]
    ]


def test_a_wildcard_runs_and_verifies_after_its_files_have_moved(edited, project, finished):
    for name, rows in edited.students.groupby("STATE"):
        rows.to_csv(f"part {name}.csv", index=False)
    run = naep_pipeline.run(edited.saved(data={"students": "part*.csv"}), project / "parts")
    pd.testing.assert_frame_equal(run.estimates, naep_pipeline.load_run(finished / "out").estimates)
    assert naep_pipeline.verify(project / "parts") == []
    (project / "data").rename(project / "moved")
    assert naep_pipeline.verify(project / "parts", inputs=project / "moved") == []


def supplied_values(edited):
    edited.students[["PV1", "PV2"]] = np.random.default_rng(0).normal(size=(len(edited.students), 2))
    spec = edited.saved()
    return {"data": spec["data"], "design": spec["design"], "scales": {"m": {"plausible_values": "PV*"}}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"calibration": {"priors": {"logit_guessing": [-1.4, 0.5], "guessing_weight": 5}}}, "guessing_weight"),
        ({"calibration": {"priors": {"logit_ceiling": [3, 0.5], "ceiling": 0.9}}}, "ceiling"),
        ({"calibration": {"informative": {"pool": "fixed.csv", "learner": "random-forest"}}}, "learner"),
        ({"calibration": {"unanchored": ["number"]}}, "unanchored"),
        ({"conditioning": {"nodes": 5}}, "nodes"),
        ({"conditioning": {"reduction": "lasso", "variance_retained": 0.5}}, "variance_retained"),
        ({"year": 2020, "years": {2022: {}, 2024: {}}}, "year = 2020"),
        ({"trend": {"unit": "block"}, "years": {2022: {}}}, r"\[trend\]"),
        ({"trend": {"method": "equivalent-samples", "unit": "block"}, "years": {2022: {}, 2024: {}}}, "unit"),
    ],
)
def test_a_key_without_effect_is_named(edited, keys, message):
    with pytest.warns(UserWarning, match=f"^{message} has no effect, since"):
        naep_pipeline.load_spec(edited.saved(**keys))


def test_an_earlier_year_that_the_spec_contradicts_is_named(edited):
    with pytest.warns(UserWarning, match="earlier_year has no effect, since the year before is 2022"):
        naep_pipeline.check(edited.saved(trend={"earlier_year": 2020}, years={2022: {}, 2024: {}}))


def test_supplied_values_warn_of_the_keys_of_a_model(edited):
    with pytest.warns(UserWarning, match=r"\[conditioning\] has no effect"):
        naep_pipeline.check(supplied_values(edited) | {"conditioning": {"variables": ["Q*"]}})


@pytest.mark.parametrize("change", [lambda part: part.unlink(), lambda part: part.rename("part3.csv")])
def test_a_new_variable_is_refused_once_other_files_match_the_pattern(edited, tmp_path, change):
    spec = merged(supplied_values(edited), {"data": {"students": "part*.csv"}})
    for number, (_, part) in enumerate(edited.students.groupby("STATE"), 1):
        part.to_csv(f"part{number}.csv", index=False)
    run = naep_pipeline.run(spec)
    change(Path("part2.csv"))
    with pytest.raises(InputError, match="changed since this run, so no variable can be added"):
        run.tabulate(by=["SEX"])


def test_a_runs_item_parameters_score_blanks_as_its_item_table_did(edited):
    edited.items["position"] = edited.items.index[::-1]
    for item in edited.items["item"][:3]:
        edited.students.loc[::5, item] = np.nan
    spec = edited.saved(items={"blanks": "by-position"})
    run = naep_pipeline.run(spec)
    assert run.assessment.response_counts["not_reached"][0] > 0
    again = naep_pipeline.check(merged(spec, {"items": {"table": run.tables["item_parameters"]}}))
    pd.testing.assert_frame_equal(again.status, run.assessment.status)


def test_fixed_items_give_their_models_in_a_year_linked_by_equivalent_samples(edited):
    edited.frames["items"] = edited.items[["item", "scale"]]
    spec = edited.saved(**FIXED, trend={"method": "equivalent-samples"}, years={2022: {}, 2024: {}})
    assert list(naep_pipeline.check(spec).items["model"]) == list(edited.fixed["model"])


def test_saving_leaves_the_run_as_it_is(edited, tmp_path):
    run = naep_pipeline.run(supplied_values(edited))
    before = deepcopy(run.manifest)
    run.save(tmp_path / "saved")
    assert run.manifest == before
    assert "tables/estimates.csv" in naep_pipeline.load_run(tmp_path / "saved").manifest["outputs"]
