"""The plausible value files."""

import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import naep_pipeline
from naep_pipeline.reporting import labelled, students

KEYS = ["jurisdiction", "scale", "variable", "group", "statistic"]


@pytest.mark.parametrize("ending", ["parquet", "csv", "sav", "dta"])
def test_each_file_reproduces_the_estimates(spec, folder, results, ending):
    path = folder / "students" / f"plausible_values.{ending}"
    again = {
        "data": {"students": str(path), "id": "id", "jurisdiction": "jurisdiction"},
        "design": {"method": "jk2", "weight": "weight", "replicate_weights": "replicate*", "school": "school"},
        "scales": {name: {"plausible_values": f"{name}_pv*"} for name in results.plausible_values.values},
        "report": {key: spec["report"][key] for key in ("by", "cross", "achievement_levels")},
    }
    first, second = (run.estimates.set_index(KEYS).sort_index() for run in (results, naep_pipeline.run(again)))
    columns = ["estimate", "se", "df", "n", "flag"]
    pd.testing.assert_frame_equal(first[columns], second[columns], rtol=1e-9)


def test_parquet_columns_and_pieces(folder, results, tmp_path, monkeypatch):
    saved = pd.read_parquet(folder / "students" / "plausible_values.parquet")
    assert list(saved)[:4] == ["id", "composite_pv1", "composite_pv2", "composite_pv3"]
    assert list(saved)[-7:] == ["replicate60", "stratum", "unit", "school", "KIND", "SEX", "AGE"]
    np.testing.assert_array_equal(saved.filter(like="biology"), results.plausible_values.values["biology"])
    assert pd.read_csv(folder / "students" / "columns.csv")["column"].tolist() == list(saved)
    monkeypatch.setattr(students, "_CELLS_A_PIECE", 50_000)
    students.write_students(results, tmp_path, ["parquet", "csv"])
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "plausible_values.parquet"), saved)
    name = "plausible_values.csv"
    assert (tmp_path / name).read_bytes() == (folder / "students" / name).read_bytes()


def test_codes_labels_and_missing_declarations_survive(spec, folder, labels):
    source = pyreadstat.read_sav(spec["data"]["students"], user_missing=True)[0]
    frame, meta = pyreadstat.read_sav(folder / "students" / "plausible_values.sav", user_missing=True)
    assert frame["KIND"].tolist() == source["KIND"].tolist()
    assert meta.variable_value_labels["KIND"] == labels
    assert meta.missing_ranges["KIND"] == [{"lo": 9, "hi": 9}]
    frame, meta = pyreadstat.read_dta(folder / "students" / "plausible_values.dta", user_missing=True)
    assert frame["KIND"].tolist() == ["a" if code == 9 else code for code in source["KIND"]]
    assert meta.variable_value_labels["KIND"]["a"] == "Refused"
    assert meta.column_names_to_labels["KIND"] == "Kind of student"


@pytest.mark.parametrize(
    ("codes", "missing"),
    [
        (["1", "2", "96", "97", "98", "99"], ["96", "97", "98", "99"]),
        (["-1", "1", "6", "7", "8"], ["-1", "6", "7", "8"]),
        (["1", "2", "3", "4", "5", "6", "7"], ["1", "3", "5", "7"]),
        (["1", "2", "a"], ["a"]),
        (["007", "1.5", "Boy", "x" * 100, "n/a"], ["n/a"]),
        (["9"], ["9"]),
    ],
)
@pytest.mark.parametrize("ids", [np.arange(2400) + 2**53, [f"0{k}é" for k in range(2400)]], ids=["long", "text"])
def test_any_codes_and_ids_come_back(results, tmp_path, codes, missing, ids):
    cells, index = pd.Categorical(np.resize(codes, 2400), codes), pd.Index(ids, name="id")
    book = pd.DataFrame({"variable": "KIND", "code": codes, "label": None, "missing": np.isin(codes, missing)})
    frames = {"students": results.assessment.students.set_axis(index), "codes": pd.DataFrame({"KIND": cells}, index)}
    assessment = replace(results.assessment, codebook=book, **frames)
    design = results.manifest["design"] | {"method": "brr"}
    changed = replace(results, assessment=assessment, manifest=results.manifest | {"design": design})
    students.write_students(changed, tmp_path, ["spss", "stata"])
    for read, ending in ((pyreadstat.read_sav, "sav"), (pyreadstat.read_dta, "dta")):
        frame, meta = read(tmp_path / f"plausible_values.{ending}", usecols=["id", "KIND"])
        names = meta.variable_value_labels.get("KIND", {})
        found = [None if pd.isna(value) else names.get(value) or f"{value:g}" for value in frame["KIND"]]
        assert found == [None if code in missing else code for code in cells]
        assert frame["id"].tolist() == list(map(str, ids))


def test_names_are_made_legal_and_stay_distinct():
    long = "reading for literary experience and enjoyment"
    names = ["id", "Élève né", "2nd", "by", "in", "a-b", "A b", "性別", f"{long}_pv9", f"{long}_pv10", f"{long}!_pv9"]
    assert list(labelled._legal_names(names).values()) == [
        *("id", "Eleve_ne", "v_2nd", "v_by", "v_in", "a_b", "A_b_2", "v_"),
        *("reading_for_literary_exper_pv9", "reading_for_literary_exper_pv10", "reading_for_literary_exp_2_pv9"),
    ]


def test_a_variable_named_like_a_design_column_is_kept_apart(spec, tmp_path):
    frame = pyreadstat.read_sav(spec["data"]["students"])[0].rename(columns={"SEX": "Weight"})
    frame.to_parquet(tmp_path / "in.parquet")
    data = {"students": str(tmp_path / "in.parquet")}
    naep_pipeline.run(spec | {"data": data, "report": {"by": ["Weight"]}, "output": {}}, tmp_path / "out")
    saved = pd.read_parquet(tmp_path / "out" / "students" / "plausible_values.parquet")
    np.testing.assert_array_equal(saved["weight"], frame["W"])
    np.testing.assert_array_equal(saved["Weight_group"].astype(float), frame["Weight"])


HAVEN = """
for (data in list(haven::read_sav("plausible_values.sav"), haven::read_dta("plausible_values.dta"))) {
  writeLines(c(names(attr(data$KIND, "labels")), attr(data$KIND, "label"), levels(haven::as_factor(data$jurisdiction))))
  writeLines(sprintf("%d %.9f", sum(is.na(data$KIND)), weighted.mean(data$composite_pv1, data$weight)))
}
writeLines(format(attr(haven::read_sav("plausible_values.sav", user_na = TRUE)$KIND, "na_values")))
"""


def test_haven_reads_both_files(folder, results, labels):
    rscript = shutil.which("Rscript")
    if not rscript or subprocess.run([rscript, "-e", "library(haven)"], capture_output=True).returncode:
        pytest.skip("Rscript with haven is not on the PATH")
    where = {"cwd": folder / "students", "env": os.environ | {"LC_ALL": "C.UTF-8"}}
    lines = subprocess.check_output([rscript, "-e", HAVEN], encoding="utf-8", **where).splitlines()
    assessment = results.assessment
    mean = np.average(results.plausible_values.values["composite"][:, 0], weights=assessment.sample.weight)
    each = [*labels.values(), "Kind of student", *assessment.jurisdiction.categories]
    assert lines == [*each, f"{assessment.students['KIND'].isna().sum()} {mean:.9f}"] * 2 + ["9"]


def test_missing_codes_that_share_statas_last_letter_share_its_label(results, tmp_path):
    codes = [str(code) for code in range(28)]
    book = pd.DataFrame({"variable": "KIND", "code": codes, "label": None, "missing": [False] + [True] * 27})
    cells = pd.DataFrame({"KIND": pd.Categorical(np.resize(codes, 2400), codes)}, results.assessment.students.index)
    changed = replace(results, assessment=replace(results.assessment, codebook=book, codes=cells))
    students.write_students(changed, tmp_path, ["stata"])
    frame, meta = pyreadstat.read_dta(tmp_path / "plausible_values.dta", usecols=["KIND"], user_missing=True)
    assert [meta.variable_value_labels["KIND"][value] for value in frame["KIND"][25:28]] == ["25", "26; 27", "26; 27"]
