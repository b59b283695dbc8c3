import numpy as np
import pandas as pd
import pytest

from naep_pipeline import InputError
from naep_pipeline.simulation import SimulationOptions, draw_sample, make_items, make_population, simulate
from naep_pipeline.simulation.studies import run_study

SMALL = SimulationOptions(schools=20, students=400, scales=1, items=4, blocks=2, questions=0, selection=0.4)


def test_the_shipped_sample_is_what_the_simulator_makes(sample_spec, tmp_path):
    simulate("sample", tmp_path, seed=1)
    for name in ("students.csv", "items.csv", "truth/estimates.csv"):
        shipped = sample_spec.parents[1] / "data_samples" / "sample" / name
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name), pd.read_csv(shipped))


def test_weights_undo_a_selection_that_goes_with_ability():
    rng = np.random.default_rng(0)
    population, items = make_population(SMALL, rng), make_items(SMALL, rng)
    samples = [draw_sample(population, items, SMALL, rng) for _ in range(100)]
    theta = np.concatenate([sample.theta["number"] for sample in samples])
    weights = np.concatenate([sample.design["WEIGHT"] for sample in samples])
    assert theta.mean() < -0.2
    assert np.average(theta, weights=weights) == pytest.approx(0, abs=0.03)
    assert weights.sum() / 100 == pytest.approx(len(population.theta), rel=0.01)


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "students.csv").write_text("mine")
    with pytest.raises(InputError, match="is not empty"):
        simulate("sample", tmp_path)
    assert (tmp_path / "students.csv").read_text() == "mine"


def test_the_validation_study_finds_honest_intervals():
    shape = {"students": 1000, "schools": 50, "scales": 2, "items": 40, "blocks": 4, "questions": 3}
    settings = {"assessment": shape | {"reporting_variables": 2}}
    tables = run_study({"study": "validation", "replications": 20, "settings": settings}, jobs=1)
    means = tables["summary"].query("measure in ('mean', 'gap')")
    assert (means["bias"].abs() < 3.5 * means["bias_mcse"]).all()
    assert means["coverage"].between(88, 100).all()
