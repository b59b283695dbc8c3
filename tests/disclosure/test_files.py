"""Nothing outside `students/` holds an exact figure that is at risk, an id or a folder's name."""

import json
import tomllib
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import naep_pipeline
from naep_pipeline.disclosure import exposure
from naep_pipeline.simulation import simulate
from naep_pipeline.spec import merged
from tests.disclosure.attacks import design
from tests.runs.conftest import SMALL


@pytest.fixture
def spec_for(tmp_path):
    def spec_for(kind, size, seed=0, **changes):
        frame, spec = design(seed, kind, min(size, 4))
        frame.loc[frame.index[~frame["EXPOSED"]][: size - min(size, 4)], "SEX"] = "other"
        path = tmp_path / "secret folder" / f"{kind}{size}{seed}.parquet"
        path.parent.mkdir(exist_ok=True)
        frame.assign(ID="PUPIL" + frame["ID"].astype(str)).to_parquet(path)
        return merged(spec, {"data": {"students": path}} | changes)

    return spec_for


def published_text(folder):
    with zipfile.ZipFile(folder / "tables.xlsx") as book:
        parts = [book.read(name) for name in book.namelist()]
    files = [path for path in folder.rglob("*") if path.is_file() and path.relative_to(folder).parts[0] != "students"]
    return b"".join([*parts, *(path.read_bytes() for path in files)]).decode(errors="ignore")


def assert_no_exact_figure(run, tables, text):
    """No digits of a rounded row's exact figures are anywhere in the text."""
    hidden, shown = [], []
    for name, table in tables.items():
        if "flag" in table:
            keys = [column for column in table if table[column].dtype.kind not in "fb" and column != "flag"]
            rounded = table["flag"].str.contains("protect")
            for found, rows in ((hidden, table[rounded]), (shown, table[~rounded])):
                exact = run.tables[name].merge(rows[keys]).filter(["estimate", "difference", "se", "p", "refitted"])
                found += [repr(abs(value))[:12] for value in exact.to_numpy().ravel().tolist()]
    at_risk = {digits for digits in set(hidden) - set(shown) if len(digits) == 12}
    assert len(at_risk) > 100
    assert not [digits for digits in at_risk if digits in text]


def test_where_nothing_is_at_risk_the_tables_are_exact(spec_for, tmp_path):
    run = naep_pipeline.run(spec_for("rare group", 5), tmp_path / "out")
    assert all(table is run.tables[name] for name, table in run.published().items())
    assert not (tmp_path / "out/students/tables").exists()


@pytest.mark.parametrize("key", ["protect_below", "min_remainder"])
def test_a_key_raises_the_threshold(spec_for, key):
    def is_rounded(size):
        report = {key: 10, "by": ["HOME"], "regressions": [{"predictors": ["SEX"]}]}
        published = naep_pipeline.run(spec_for("rare group", size, report=report)).published()
        return published["regressions"]["flag"].str.contains("protect").any()

    assert (is_rounded(9), is_rounded(10)) == (True, False)


def test_only_the_groups_at_risk_are_rounded_in_every_file(spec_for, tmp_path):
    gap = {"variable": "SEX", "group": "boy", "versus": "girl"}
    report = {"effect_sizes": True, "gaps": [gap, gap | {"across": "HOME"}], "correlations": [{"by": ["SEX"]}]}
    run = naep_pipeline.run(spec_for("rare group", 1, report=report | {"versus_whole": ["SEX"]}), tmp_path / "out")
    published = run.published()
    assert_no_exact_figure(run, published, published_text(tmp_path / "out"))
    rounded = published["estimates"][published["estimates"]["flag"].str.contains("protect")]
    assert set(rounded["jurisdiction"]) == {"All", "A"}
    assert set(published["comparisons"]["kind"]) == set(run.comparisons["kind"])
    for name in ("estimates", "comparisons"):
        exact = pd.read_csv(tmp_path / f"out/students/tables/{name}.csv", engine="pyarrow")
        assert list(exact) == list(pd.read_csv(tmp_path / f"out/tables/{name}.csv"))
        np.testing.assert_array_equal(exact["se"], run.tables[name]["se"])
    sheet = openpyxl.load_workbook(tmp_path / "out/tables.xlsx")["Summary"]
    assert next(row for row in sheet.values if row[1] == "boy")[4] % 1 == 0
    assert "to protect a small group" in (tmp_path / "out/report.html").read_text("utf-8")
    assert naep_pipeline.verify(tmp_path / "out") == []


def test_a_group_of_under_five_is_not_published_whatever_the_reporting_rules_allow(spec_for):
    run = naep_pipeline.run(spec_for("rare group", 3, report={"min_students": 1, "min_schools": 1}))
    assert run.estimates.query("group == 'other'")["estimate"].notna().all()
    published = run.published()
    assert published["estimates"].query("group == 'other'").select_dtypes(float).isna().all(axis=None)
    assert not published["comparisons"][["group", "versus"]].map(lambda name: "other" in name).any(axis=None)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("correlations", {"scales": ["composite"], "continuous": ["EXPOSED"]}),
        ("regressions", {"outcome": "EXPOSED", "event": 1, "predictor_scales": ["composite"]}),
    ],
)
def test_a_model_of_a_rare_mark_is_withheld(tmp_path, name, model):
    frame, spec = design(0, "rare group", 2)
    frame.astype({"EXPOSED": int}).to_parquet(tmp_path / "students.parquet")
    spec = merged(spec, {"data": {"students": tmp_path / "students.parquet"}}) | {"report": {name: [model]}}
    run = naep_pipeline.run(spec)
    exact, published = run.tables[name].dropna(subset="estimate"), run.published()[name]
    assert set(exact["jurisdiction"]) >= {"All", "A"}
    if name == "correlations":  # r is the marked students' z, each times its share of the weight, over √(their share)
        step = published["flag"][exact.index].str.extract(r"nearest (\S+)")[0].astype(float).fillna(np.inf)
        marked, totals = (
            frame["W"][frame["EXPOSED"]],
            np.array([frame["W"].sum(), frame.query("STATE == 'A'")["W"].sum()]),
        )
        assert (step / np.sqrt(12) > 2 * np.linalg.norm(marked) / np.sqrt(marked.sum() * totals)).all()
    else:
        assert published["estimate"].isna().all()


def test_models_are_withheld_where_the_search_gives_up(spec_for, monkeypatch):
    monkeypatch.setattr(exposure, "MOST_EXPOSED", 0)
    run = naep_pipeline.run(spec_for("rare group", 2, report={"regressions": [{"predictors": ["SEX"]}]}))
    assert run.tables["regressions"]["estimate"].notna().any()
    published = run.published()["regressions"]
    assert published["estimate"].isna().all()
    assert published["flag"].str.startswith("suppressed").all()


def test_a_percentile_that_is_the_highest_score_is_withheld(spec_for):
    table = naep_pipeline.run(spec_for("rare group", 20, report={"percentiles": [50, 99.99]})).published()["estimates"]
    assert table.query("statistic == 'p99.99'")["estimate"].isna().all()
    assert table.query("statistic == 'p50' and n > 100")["estimate"].notna().all()


def test_where_the_search_gives_up_every_group_is_rounded(spec_for, monkeypatch):
    monkeypatch.setattr(exposure, "MOST_EXPOSED", 0)
    table = naep_pipeline.run(spec_for("regression", 1)).published()["estimates"]
    of_everyone = (table[["jurisdiction", "variable"]] == "All").all(axis=1)
    assert (table["flag"].str.contains("protect|suppressed") != of_everyone).all()


def test_rows_from_an_earlier_year_stay_as_that_year_published_them(spec_for, tmp_path):
    first = naep_pipeline.run(spec_for("rare group", 1), tmp_path / "2022")
    later = {"year": 2024, "earlier": tmp_path / "2022", "trend": {"earlier_year": 2022, "linking_error": 1.0}}
    run = naep_pipeline.run(spec_for("rare group", 20, **later), tmp_path / "2024")
    published = naep_pipeline.load_run(tmp_path / "2024").published()
    carried = published["estimates"].query("year == 2022").drop(columns="year")
    pd.testing.assert_frame_equal(carried, first.published()["estimates"])
    assert not published["estimates"].query("year == 2024")["flag"].str.contains("protect").any()
    assert {"changes", "gap_changes"} < {path.stem for path in (tmp_path / "2024/students/tables").iterdir()}
    assert_no_exact_figure(run, published, published_text(tmp_path / "2024"))
    assert (published["changes"]["significant"] == run.tables["changes"]["significant"]).mean() > 0.99


def test_refitted_and_direct_estimates_are_protected_too(tmp_path, monkeypatch, command):
    path = simulate(SMALL, tmp_path / "data", seed=3)
    monkeypatch.chdir(path.parent)
    students = pd.read_csv("students.csv")
    students.assign(SEX=students["SEX"].mask(students.index == 3, "Another")).to_csv("students.csv", index=False)
    changes = {
        "report": {"by": ["SEX"], "regressions": [{"predictors": ["SEX"]}]},
        "diagnostics": {"sensitivity": {"none": {"priors": {"guessing_weight": 5}}}},
        "plausible_values": {"count": 3},
        "direct_estimation": {},
        "total_error": {},
    }
    run = naep_pipeline.run(merged(tomllib.loads(path.read_text()), changes), tmp_path / "out")
    rounded = {path.stem for path in (tmp_path / "out/students/tables").iterdir()}
    assert rounded > {"direct_estimates", "direct_regressions", "error_components", "sensitivity_estimates"}
    assert_no_exact_figure(run, run.published(), published_text(tmp_path / "out"))
    assert command("sensitivity", tmp_path / "out", "--out", tmp_path / "refits")[0] == 0
    name = "sensitivity_estimates.csv"
    assert (tmp_path / "refits" / name).read_bytes() == (tmp_path / "out/tables" / name).read_bytes()


def test_no_id_keep_list_or_folder_is_published_and_verify_still_works(spec_for, tmp_path):
    spec = spec_for("rare group", 20)
    spec["data"]["keep"] = {"ID": [f"PUPIL{number}" for number in range(7, 400)]}
    run = naep_pipeline.run(spec, tmp_path / "out")
    text = published_text(tmp_path / "out")
    assert not [word for word in ("PUPIL", "secret folder", tmp_path.name) if word in text]
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert manifest["spec"]["data"]["keep"] == {"ID": "393 values"}
    assert list(manifest["exclusions"]) == ["ID is not among the 393 values to keep"]
    assert naep_pipeline.load_run(tmp_path / "out").spec == run.spec
    assert naep_pipeline.verify(tmp_path / "out") == []
