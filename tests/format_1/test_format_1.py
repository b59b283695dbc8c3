"""What commit 7273862 saved opens whole."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import naep_pipeline
from naep_pipeline.cli import app
from naep_pipeline.data import read_table
from naep_pipeline.items import ItemParameters
from naep_pipeline.runs.folder import files_in
from naep_pipeline.simulation.studies import run_study


@pytest.fixture
def saved(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("saved.zip"), tmp_path)
    return tmp_path


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files_in(folder)}


@pytest.mark.parametrize("name", ["one-year", "trend", "following"])
def test_a_run_opens_whole_and_saves_in_todays_format(saved, name):
    before, run = contents(saved / name), naep_pipeline.load_run(saved / name)
    assert contents(saved / name) == before
    assert {f"tables/{table}.csv" for table in run.tables} == {file for file in before if file.startswith("tables/")}
    for table, frame in run.tables.items():
        written = pd.read_csv(saved / name / f"tables/{table}.csv", engine="pyarrow")
        for column in frame.select_dtypes("number"):
            np.testing.assert_array_equal(frame[column], written[column])
    values = pd.read_parquet(saved / name / "students/plausible_values.parquet")
    np.testing.assert_array_equal(run.plausible_values.values["number"], values.filter(like="_pv"))
    assert [earlier.spec.year for earlier in run.earlier_runs] == [2022] * (name == "trend")
    np.testing.assert_allclose(run.tabulate()["estimates"]["se"], run.latest("estimates")["se"], rtol=1e-9)
    parameters = ItemParameters.from_frame(read_table(saved / name / "tables/item_parameters.csv"))
    np.testing.assert_array_equal(parameters.coefficients.values, run.calibration.parameters.coefficients.values)

    run.save(saved / name)
    again = naep_pipeline.load_run(saved / name)
    assert again.spec == run.spec
    for table, frame in run.tables.items():
        pd.testing.assert_frame_equal(again.tables[table], frame)
    pd.testing.assert_frame_equal(pd.read_parquet(saved / name / "students/plausible_values.parquet"), values)
    assert "/srv" not in (saved / name / "manifest.json").read_text()
    boys = pd.read_csv(saved / name / "tables/estimates.csv").query("group == 'Boy' and statistic == 'mean'")
    assert (boys["flag"].fillna("").str.contains("protect|reveal") == (boys["year"] == 2022)).all()


def test_a_later_year_follows_it_and_protects_the_rows_that_it_carries(saved):
    run = naep_pipeline.run(saved / "data/following.toml", saved / "following")
    first = naep_pipeline.load_run(saved / "one-year")
    pd.testing.assert_frame_equal(run.estimates.query("year == 2022"), first.estimates)
    pd.testing.assert_frame_equal(run.published()["estimates"].query("year == 2022"), first.published()["estimates"])


def test_a_third_year_follows_a_link_that_has_no_jurisdictions_own_drift(saved):
    spec = saved / "data/following.toml"
    spec.write_text(spec.read_text().replace("year = 2024", "year = 2026").replace("../one-year", "../trend"))
    run = naep_pipeline.run(spec, saved / "third")
    links = run.tables["links"].set_index("year")
    assert links["jurisdiction_error"].isna().tolist() == [True, False]
    means = run.latest("changes").query("jurisdiction == 'State 01' and variable == 'All' and statistic == 'mean'")
    since = means.set_index("earlier_year")["linking_error"]
    assert since[2022] == pytest.approx(np.hypot(since[2024], links["linking_error"][2024]), rel=0.1)


def test_a_chain_of_runs_that_is_still_in_place_is_rounded_only_where_needed(saved):
    path = saved / "following/manifest.json"
    path.write_text(path.read_text().replace("/srv/assessment/saved", json.dumps(str(saved))[1:-1]))
    table = naep_pipeline.load_run(saved / "following").published()["estimates"]
    assert set(table["variable"][table["flag"].str.contains("protect")]) == {"SEX"}


def test_verify_tells_another_release_from_a_fault(saved):
    command = ["verify", str(saved / "one-year"), "--inputs", str(saved / "data")]
    edit = saved / "one-year/manifest.json"
    edit.write_text(edit.read_text().replace('"count": 3', '"count": 4'))  # stands for a change of method
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 3
    assert re.fullmatch(r"This run was made by another release \(0\.1\.0, .* tables/estimates\.csv.*\n", result.stdout)
    (saved / "one-year/tables/estimates.csv").write_text("edited")
    result = CliRunner().invoke(app, command)
    assert (result.exit_code, result.stdout.split("\n")[0]) == (1, "tables/estimates.csv was changed after the run.")


def test_its_specs_run(saved):
    assert naep_pipeline.run(saved / "data/trend.toml", saved / "trend").manifest["years"] == [2022, 2024]


def test_a_study_is_finished_as_it_stands(saved):
    before, heard = contents(saved / "study"), []
    tables = run_study(saved / "data/study.toml", saved / "study", progress=lambda *step: heard.append(step))
    assert (heard, contents(saved / "study")) == ([], before)
    written = pd.read_csv(saved / "study/results.csv", engine="pyarrow")
    pd.testing.assert_frame_equal(tables["results"], written, check_dtype=False)


def test_the_fixtures_are_of_format_1():
    with zipfile.ZipFile(Path(__file__).with_name("saved.zip")) as archive:
        records = [name for name in archive.namelist() if name.endswith(("manifest.json", "study.json"))]
        assert [json.loads(archive.read(name))["format_version"] for name in records] == [1] * 5
