import numpy as np
import pandas as pd
import pytest

from naep_pipeline import InputError, check
from naep_pipeline.simulation import SimulationOptions, draw_sample, make_items, make_population, simulate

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


def test_the_first_stage_routes_by_its_total_over_all_subscales():
    options = SimulationOptions(schools=20, students=900, scales=3, items=45, blocks=5, routes=3, questions=0)
    rng = np.random.default_rng(0)
    items = make_items(options, rng)
    responses = draw_sample(make_population(options, rng), items, options, rng).responses
    totals = responses.T.groupby(items["block"].to_numpy()).sum(min_count=1).T
    assert (totals[[1, 2]].count(axis=1) == 1).all()
    assert totals[[3, 4, 5]].count().tolist() == [300, 300, 300]
    for easier, harder in ((3, 4), (4, 5)):
        assert totals[1][totals[easier].notna()].max() <= totals[1][totals[harder].notna()].min()
    assert np.diff(items.groupby("block")["b"].mean()[2:]).min() > 0.5


def test_an_oversampled_group_is_a_fifth_of_the_sample_and_little_of_the_weight():
    options = SMALL.model_copy(update={"oversampling": 50, "oversampled_sd": 0.5, "selection": 0})
    rng = np.random.default_rng(0)
    population = make_population(options, rng)
    sample = draw_sample(population, make_items(options, rng), options, rng)
    weights = sample.design["WEIGHT"].groupby(sample.background["SAMPLE"])
    assert weights.size().tolist() == [320, 80]
    assert weights.mean()["Main"] / weights.mean()["Oversampled"] == pytest.approx(50, rel=0.01)
    assert weights.sum().sum() == pytest.approx(population.weight.sum())
    assert np.average(population.theta[:, 0], weights=population.weight) == pytest.approx(0, abs=1e-12)
    assert population.theta[population.variables["SAMPLE"] == "Oversampled"].std() < 0.8


def test_secondary_variables_raise_every_subscale_or_only_the_first():
    options = SimulationOptions(scales=2, secondary_effect=0.3, subscale_effect=0.25, school_share=0)
    population = make_population(options, np.random.default_rng(0))
    theta = pd.DataFrame(population.theta)
    expected = {"HOMEWORK": [0.3, 0.3], "FUNDING": [0.3, 0.3], "COURSE": [0.25, 0], "CURRICULUM": [0.25, 0]}
    for name, gaps in expected.items():
        means = theta.groupby(population.variables[name]).mean()
        assert (means.loc["Yes"] - means.loc["No"]).tolist() == pytest.approx(gaps, abs=0.04)


def test_location_modes_and_slopes():
    options = SMALL.model_copy(update={"location": -2, "bimodality": 0.7, "slope": 0.5})
    theta = make_population(options, np.random.default_rng(0)).theta[:, 0]
    assert (theta.mean(), theta.std()) == pytest.approx((-2, 1))
    assert np.mean(np.abs(theta + 2) < 0.1) < np.mean(np.abs(theta + 1.2) < 0.1)
    weak, usual = (make_items(shape, np.random.default_rng(0))["a"] for shape in (options, SMALL))
    assert weak.tolist() == pytest.approx((usual / 2).tolist(), abs=0.001)


def test_the_spec_of_a_strained_design_reports_and_conditions_on_its_variables(tmp_path):
    shape = {"schools": 20, "students": 600, "scales": 2, "items": 24, "blocks": 4, "questions": 1}
    options = SimulationOptions(**shape, reporting_variables=1, routes=2, oversampling=10, subscale_effect=0.2)
    spec = simulate(options, tmp_path)
    check(spec)
    assert 'variables = ["COURSE", "CURRICULUM", "Q*"]' in spec.read_text()
    assert 'by = ["SEX", "SAMPLE"]' in spec.read_text()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"routes": 1}, "routes must"),
        ({"routes": 10}, "routes must"),
        ({"schools": 8, "students": 80, "oversampling": 2}, "10 schools"),
    ],
)
def test_impossible_designs_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        SimulationOptions(**keys)
