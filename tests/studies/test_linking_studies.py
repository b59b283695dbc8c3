from pathlib import Path

import pandas as pd
import pytest

from naep_pipeline._core.toml_options import read_options
from naep_pipeline.simulation.studies import StudySpec, run_study
from naep_pipeline.simulation.studies.spec import conditions_of

EQUATING = {"study": "equating", "replications": 4, "settings": {"items": 20}, "factors": {"students": [25, 1000]}}


@pytest.fixture(scope="module")
def equating():
    return run_study(EQUATING, jobs=1)


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[2] / "specs/studies").glob("*.toml")), ids=lambda p: p.name
)
def test_the_shipped_specs_are_valid(path):
    assert conditions_of(read_options(StudySpec, path), str(path), path.parent)


def test_small_samples_converge_and_recovery_improves_with_size(equating):
    assert (equating["convergence"]["rate"] == 1).all()
    rmse = (
        equating["conditions"].query("method == 'haebara'").pivot(index="parameter", columns="students", values="rmse")
    )
    assert (rmse[1000] < rmse[25]).all()
    assert rmse[1000]["b"] < 0.25


def test_results_are_the_same_in_two_processes(equating):
    pd.testing.assert_frame_equal(run_study(EQUATING, jobs=2)["results"], equating["results"], check_exact=True)


def test_results_are_the_same_on_a_cluster(equating):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as own:
        results = run_study(EQUATING, scheduler=own.scheduler_address)["results"]
    pd.testing.assert_frame_equal(results, equating["results"], check_exact=True)


def test_the_trend_study_finds_a_large_change():
    summary = run_study({"study": "trend", "replications": 2, "settings": {"change": 0.5}}, jobs=1)["summary"]
    mean = summary.set_index("statistic").loc["mean"]
    assert mean["rejected"] == 1
    assert abs(mean["bias_in_sample"]) < 0.05
