"""A saved run comes back as it was, under the names that docs/format.md gives, with nothing large stored twice."""

import json
import re
import shutil
import zipfile
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import naep_pipeline
from naep_pipeline import InputError, load_run
from naep_pipeline.data import ScoringOptions
from naep_pipeline.runs.run import rounding_of

ROOT = Path(__file__).parents[2]
STUDENT_FILE = "students/plausible_values.parquet"


def assert_same(first, second):
    if is_dataclass(first):
        for field in fields(first):
            assert_same(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, ScoringOptions):
        assert second.model_dump().items() <= first.model_dump().items()
    elif isinstance(first, pd.DataFrame):
        pd.testing.assert_frame_equal(first, second, check_exact=True, check_dtype=False, check_column_type=False)
    elif isinstance(first, pd.Categorical):
        pd.testing.assert_extension_array_equal(first, second)
    elif isinstance(first, np.ndarray):
        np.testing.assert_array_equal(first, second, strict=first.dtype.kind not in "UO")
    elif isinstance(first, dict):
        assert list(first) == list(second)
        assert_same(list(first.values()), list(second.values()))
    elif isinstance(first, list | tuple):
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    else:
        assert first == second


def assert_saved(run, folder):
    """The time taken to write it, and the rounding, are known only as a run is written."""

    def as_written(run):
        manifest, earlier = run.manifest | {"seconds": None}, tuple(map(as_written, run.earlier_runs))
        return replace(run, manifest=manifest, rounding=rounding_of(run, 5), earlier_runs=earlier)

    assert_same(as_written(run), as_written(load_run(folder)))


def parts_in(folder):
    return {
        (path.name, name) for path in folder.glob("students/saved/*.zip") for name in zipfile.ZipFile(path).namelist()
    }


@pytest.fixture
def supplied(finished):
    """A spec for supplied plausible values and replicate weights: the finished run's own."""
    return {
        "data": {"students": finished / "out" / STUDENT_FILE, "id": "id", "jurisdiction": "jurisdiction"},
        "design": {"method": "jk2", "weight": "weight", "replicate_weights": "replicate*"},
        "scales": {
            "number": {"plausible_values": "number_pv*", "weight": 0.3},
            "geometry": {"plausible_values": "geometry_pv*", "weight": 0.7, "limits": [200, 300]},
        },
        "report": {"by": ["SEX"]},
    }


@pytest.fixture(scope="module")
def trend(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trend")
    return naep_pipeline.run(ROOT / "specs/trend.toml", folder), folder


def test_a_trend_comes_back_as_it_was(trend):
    run, folder = trend
    assert_saved(run, folder)
    assert not (folder / "students/saved/calibration.zip").exists()  # the link has it


@pytest.mark.parametrize("formats", [["parquet"], ["csv"], []])
def test_supplied_values_come_back_as_they_were(supplied, tmp_path, formats):
    run = naep_pipeline.run(supplied | {"output": {"plausible_values": formats}}, tmp_path)
    assert_saved(run, tmp_path)
    arrays = {name for _, name in parts_in(tmp_path) if name.endswith(".npy")}
    exported = {"replicate_weights.npy", "supplied_values/1.npy"} if "parquet" not in formats else set()
    assert arrays == exported | {"supplied_values/2.npy"}  # which the file has only within their limits


def test_a_run_that_needs_its_changed_students_file_says_so(supplied, tmp_path):
    naep_pipeline.run(supplied, tmp_path)
    pd.read_parquet(tmp_path / STUDENT_FILE)[::-1].to_parquet(tmp_path / STUDENT_FILE)
    with pytest.raises(InputError, match=r"plausible_values\.parquet is missing or was changed"):
        load_run(tmp_path)
    assert naep_pipeline.verify(tmp_path)[0] == f"{STUDENT_FILE} was changed after the run."
    (tmp_path / STUDENT_FILE).unlink()
    assert_saved(naep_pipeline.run(supplied, tmp_path), tmp_path)


def test_an_archive_without_one_of_its_parts_is_named(project):
    with zipfile.ZipFile(project / "out/students/saved/imputation.zip", "w") as archive:
        archive.writestr("about.json", "{}")
    with pytest.raises(InputError, match=r"imputation\.zip is missing or damaged"):
        load_run(project / "out")


def test_the_manual_names_every_part(finished, trend, supplied, tmp_path):
    naep_pipeline.run(supplied, tmp_path)
    manual = (ROOT / "docs/format.md").read_text(encoding="utf-8")
    for archive, name in parts_in(finished / "out") | parts_in(trend[1]) | parts_in(tmp_path):
        assert f"`{archive}`" in manual
        if archive not in ("tables.zip", "rounding.zip"):
            assert f"`{re.sub('[0-9]+', 'N', name)}`" in manual


def test_a_run_of_format_1_opens_with_keys_that_had_no_effect(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "format_1/saved.zip", tmp_path)
    path = tmp_path / "one-year/manifest.json"
    manifest = json.loads(path.read_text())
    manifest["spec"]["calibration"]["priors"] = {"logit_guessing": [-1.4, 0.5], "guessing_weight": 5}
    path.write_text(json.dumps(manifest))
    with pytest.warns(UserWarning, match="guessing_weight has no effect"):
        assert naep_pipeline.load_run(path.parent).spec.calibration.priors.guessing_weight == 5
