"""The estimated items' error: its size, its way into the plausible values, and the links that it shows to be weak."""

import numpy as np
import pytest

from naep_pipeline.calibration import CalibrationOptions, calibrate
from naep_pipeline.calibration.calibrate import calibrate_assessment
from naep_pipeline.data import build_assessment
from naep_pipeline.diagnostics import diagnose
from naep_pipeline.fitting import FitOptions, fit_assessment
from naep_pipeline.imputation import PlausibleValueOptions, ScaleOptions, impute
from tests.calibration.simulated import answer, draw_items, table_of
from tests.calibration.test_joint import subscales

MANY = PlausibleValueOptions(count=200)


def test_the_stated_error_is_how_far_estimated_items_move_a_population():
    """On the same responses, against all items known. The second group has a hundredth of the weight."""
    squares = []
    for seed in range(60):
        rng, group = np.random.default_rng(seed), np.repeat([0, 1], 400)
        items, table, responses = subscales(rng, 800, 2, ["2PL"] * 12, 0.8, shift=0.3 * group)
        place, students = np.arange(24) % 12, {"populations": group, "weights": np.where(group, 0.01, 1)}
        responses = responses.where(np.where(group[:, None], place >= 4, place < 8))
        found, known = (calibrate(responses, table, fixed=fixed, **students) for fixed in (items[place < 4], items))
        mine, theirs = (fit.populations[["mean", "sd"]].to_numpy() for fit in (found, known))
        moved = np.column_stack([mine[:, 0] - theirs[:, 0], np.log(mine[:, 1] / theirs[:, 1])])
        squares.append((moved.ravel() ** 2, found.metric_covariance.diagonal()))
    real, stated = np.reshape(squares, (60, 2, 2, 4)).mean(axis=(0, 2))
    np.testing.assert_allclose(np.sqrt(stated / real), 1, atol=0.2)  # 120 draws give each within 7%


@pytest.fixture(scope="module")
def loosely_anchored():
    rng = np.random.default_rng(0)
    items = draw_items(["2PL"] * 24, rng)
    return items[:3], build_assessment(answer(items, rng.standard_normal(600), rng), table_of(items))


def by_set(fit):
    theta = np.asarray(fit.plausible_values.values["theta"])
    return np.array([theta.mean(axis=0), np.log(theta.std(axis=0))])


def test_the_values_carry_it_and_the_estimates_stay(loosely_anchored):
    anchors, assessment = loosely_anchored
    carried, plain = (
        fit_assessment(assessment, FitOptions(plausible_values=MANY, calibration=options), fixed=anchors)
        for options in (CalibrationOptions(), CalibrationOptions(standard_errors=False))
    )
    added = by_set(carried).var(axis=1) - by_set(plain).var(axis=1)
    np.testing.assert_allclose(added, carried.calibration.metric_covariance.diagonal(), rtol=0.3)
    np.testing.assert_allclose(by_set(carried).mean(axis=1), by_set(plain).mean(axis=1), atol=0.005)


def test_impute_carries_it_from_a_calibration_and_not_from_bare_parameters(loosely_anchored):
    anchors, assessment = loosely_anchored
    whole = fit_assessment(assessment, fixed=anchors)
    carried, plain = (
        impute(assessment, items, seed=whole.options.seed).theta["theta"]
        for items in (whole.calibration, whole.calibration.parameters)
    )
    np.testing.assert_array_equal(carried, whole.imputation.theta["theta"])
    assert carried.std(axis=0).var() > 2 * plain.std(axis=0).var()


@pytest.mark.parametrize("is_anchored", [True, False])
def test_a_metric_that_the_sample_itself_defines_has_none(loosely_anchored, is_anchored):
    anchors, assessment = loosely_anchored
    scales = {"theta": ScaleOptions(mean=0, sd=1)} if is_anchored else {}
    carried, plain = (
        fit_assessment(
            assessment, FitOptions(scales=scales, calibration=options), fixed=anchors if is_anchored else None
        )
        for options in (CalibrationOptions(), CalibrationOptions(standard_errors=False))
    )
    np.testing.assert_allclose(by_set(carried), by_set(plain), atol=1e-6)


def test_the_weak_link_of_a_chain_is_named():
    rng, group = np.random.default_rng(1), np.repeat(range(3), 1_000)
    items, item = draw_items(["2PL"] * 60, rng), np.arange(60)
    took = np.array([item < 30, (item >= 10) & (item < 42), item >= 41])[group]
    students = answer(items, rng.standard_normal(3_000), rng).where(took).assign(STATE=np.array([*"ABC"])[group])
    assessment = build_assessment(students, table_of(items), jurisdiction="STATE")
    tables = diagnose(assessment, calibrate_assessment(assessment, fixed=items[:10]))
    links = tables["population_links"]
    assert links[["population", "linked_to", "items", "weak"]].to_numpy().tolist() == [
        ["A", "the fixed items", 10, False],
        ["B", "A", 20, False],
        ["C", "B", 1, True],
    ]
    (finding,) = tables["attention"].query("reason == 'weak link'").itertuples()
    assert finding.item == "I41"
    assert finding.detail.startswith("alone ties C to B")
