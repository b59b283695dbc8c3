"""Plausible values against the same students' true abilities, on designs that strain the population model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from naep_pipeline.conditioning import build_conditioning_set
from naep_pipeline.data import Columns, DesignOptions, build_assessment
from naep_pipeline.imputation import PlausibleValueOptions, impute
from naep_pipeline.latent_regression import PopulationModelOptions, fit_latent_regression
from naep_pipeline.parallel import threads
from tests.imputation.simulated import correlated, fit_to, mean_correlation, take_test, values_of


def questionnaire(rng, n, count=40):
    return {f"Q{j}": rng.integers(3, size=n) for j in range(count)}


def kept_of_subscale_gaps(seed, **options):
    """Of a course, a school's curriculum, and a variable's commonest category: each raises one subscale."""
    rng, school = np.random.default_rng(seed), np.arange(2500) // 25
    background = questionnaire(rng, 2500) | {
        "COURSE": rng.random(2500) < 0.35,
        "CURRICULUM": (rng.random(100) < 0.5)[school],
        "TRACK": rng.choice(5, 2500, p=[0.32, 0.17, 0.17, 0.17, 0.17]),
    }
    raised = np.column_stack([background["COURSE"], background["CURRICULUM"], background["TRACK"] == 0])
    theta = 0.8 * correlated(rng, 2500, 3, 0.9) + 0.3 * correlated(rng, 100, 3, 0.9)[school] + 0.3 * raised
    values = values_of(rng, fit_to(rng, theta, background, schools=school, **options)).mean(axis=2)
    centred = raised - raised.mean(axis=0)
    return (centred * values).sum(axis=0), (centred * theta).sum(axis=0)


def test_a_gap_on_one_subscale_keeps_its_size():
    found, true = np.mean([kept_of_subscale_gaps(seed) for seed in range(6)], axis=0)
    np.testing.assert_allclose(found / true, 1, atol=0.1)


def test_without_promotion_such_a_gap_is_shrunk():
    found, true = kept_of_subscale_gaps(0, promotion=False)
    assert (found / true).mean() < 0.85


def test_promotion_follows_the_students_and_a_refit_keeps_it():
    rng = np.random.default_rng(1)
    background = pd.DataFrame(questionnaire(rng, 1000, 10))
    theta = 0.8 * correlated(rng, 1000, 2, 0.8) + np.outer(background["Q3"] == 1, [0.6, 0])
    (responses, items), model = take_test(rng, theta), PopulationModelOptions(variables=["Q*"])
    conditioning = build_conditioning_set(background, model)
    fit = fit_latent_regression(responses, items, conditioning)
    assert any(name.startswith("Q3=") for name in fit.predictor_names)
    for start in (None, fit.parameters):
        again = fit_latent_regression(responses[::-1], items, conditioning, start=start)
        pd.testing.assert_frame_equal(again.coefficients, fit.coefficients, atol=1e-4)


def test_an_oversampled_group_keeps_its_own_mean_spread_and_precision():
    errors, variances, school = [], [], np.arange(1500) // 25
    group = school < 20
    for seed in range(12):
        rng = np.random.default_rng(seed)
        theta = np.where(group, 0.65, 0.9)[:, None] * correlated(rng, 1500, 2, 0.9) - 0.6 * group[:, None]
        theta += 0.25 * rng.normal(size=(60, 1))[school]
        fit = fit_to(rng, theta, {"G": group}, ["G"], weights=np.where(group, 0.01, 1), schools=school)
        values, true = values_of(rng, fit)[group].mean(axis=1), theta[group].mean(axis=1)
        errors.append([values.mean() - true.mean(), values.std(axis=0).mean() / true.std() - 1])
        variances.append(values.mean(axis=0).var(ddof=1))
    assert fit.design.weights[group].sum() == pytest.approx(500)
    mean_bias, sd_bias = np.mean(errors, axis=0)
    assert abs(mean_bias) < 3 * np.sqrt(np.mean(variances) / 12)
    assert abs(sd_bias) < 0.03
    assert np.sqrt(np.mean(variances)) < 0.025  # 500 students measured to 0.4 give 0.018


def test_an_oversampled_groups_own_gap_stays_out_of_the_populations():
    """The model has no term for the crossing, so only the design's weights can keep it out."""
    rng, group = np.random.default_rng(2), np.arange(8000) < 4000
    sex, weights = rng.random(8000) < 0.5, np.where(group, 0.01, 1)
    theta = 0.7 * rng.normal(size=(8000, 1)) + (group * (sex - 0.5))[:, None]
    values = values_of(rng, fit_to(rng, theta, {"G": group, "SEX": sex}, ["G", "SEX"], weights=weights))
    error = (values.mean(axis=2) - theta)[~group, 0]
    assert abs(error[sex[~group]].mean() - error[~sex[~group]].mean()) < 0.05  # unweighted, it would be 0.2


@pytest.fixture(scope="module")
def small_states():
    rng, school = np.random.default_rng(3), np.arange(1600) // 10
    theta = 0.85 * correlated(rng, 1600, 4, 0.92)
    responses, items = take_test(rng, theta, 6)
    students = responses.assign(W=1.0, STRATUM=school // 2, UNIT=school % 2, SEX=rng.integers(2, size=1600))
    design = DesignOptions(method="jk2", weight="W", stratum="STRATUM", unit="UNIT")
    data = build_assessment(
        students, items.to_frame()[["item", "scale", "model"]], design=design, columns=Columns(["SEX"])
    )
    return replace(data, jurisdiction=pd.Categorical((school // 10).astype(str))), items, theta


def impute_few(data, items, **options):
    return impute(data, items, PopulationModelOptions(**options), PlausibleValueOptions(count=5), key_terms=["SEX"])


def test_small_jurisdictions_borrow_their_correlations(small_states):
    data, items, theta = small_states
    shared, alone = (impute_few(data, items, share_correlations=share).correlations for share in (True, False))
    assert shared["total"].mean() == pytest.approx(mean_correlation(theta), abs=0.03)
    assert alone["total"].mean() == pytest.approx(mean_correlation(theta), abs=0.06)
    scatter = [table.groupby(["scale", "versus"])["residual"].std().mean() for table in (shared, alone)]
    assert scatter[0] < 0.7 * scatter[1]


def test_borrowing_depends_on_neither_threads_nor_the_jurisdictions_order(small_states):
    data, items, _ = small_states
    order = np.arange(400).reshape(4, 100)[::-1].ravel()
    with threads(1):
        first = impute_few(data.select(np.arange(400)), items).theta["S0"]
    with threads(3):
        second = impute_few(data.select(order), items).theta["S0"]
    np.testing.assert_array_equal(first[order], second)


def test_a_large_jurisdiction_lends_but_does_not_borrow(small_states):
    data, items, _ = small_states
    data = replace(data, jurisdiction=pd.Categorical(np.where(np.arange(1600) < 100, "Small", "Large")))
    both, large = (impute_few(part, items).theta["S0"] for part in (data, data.select(np.arange(100, 1600))))
    np.testing.assert_array_equal(both[100:], large)


def test_a_lone_small_sample_can_have_low_correlations():
    errors = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        theta = 0.9 * correlated(rng, 300, 3, 0.4)
        values = values_of(rng, fit_to(rng, theta, {}), count=5)
        errors.append(np.mean([mean_correlation(each) for each in values.transpose(2, 0, 1)]) - mean_correlation(theta))
    assert abs(np.mean(errors)) < 0.03


def test_at_the_floor_imputation_variance_is_the_real_errors():
    errors, variances = [], []
    for seed in range(80):
        rng = np.random.default_rng(seed)
        theta = 0.9 * rng.normal(size=(1000, 1)) - 2
        values = values_of(rng, fit_to(rng, theta, {}), count=20)[:, 0]
        errors.append(np.array([values.mean() - theta.mean(), values.std(axis=0).mean() - theta.std()]))
        variances.append(1.05 * np.var([values.mean(axis=0), values.std(axis=0)], axis=1, ddof=1))
    ratio = np.mean(np.square(errors), axis=0) / np.mean(variances, axis=0)
    np.testing.assert_allclose(ratio, 1, atol=2.5 * np.sqrt(2 / 80))  # of Monte Carlo errors


def test_a_fit_far_below_the_items_converges():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        theta = 0.9 * correlated(rng, 1500, 5, 0.92) - 3
        assert fit_to(rng, theta, questionnaire(rng, 1500, 10), schools=np.arange(1500) // 20).em.iterations < 150


def test_two_modes_leave_the_sd_right():
    rng = np.random.default_rng(4)
    theta = 0.5 * correlated(rng, 8000, 3, 0.8) + rng.choice([-0.9, 0.9], (8000, 1))
    fit = fit_to(rng, theta, {})
    shaped, normal = (values_of(rng, fit, 5, skewed_residuals=shape).mean(axis=1).std() for shape in (True, False))
    assert shaped == pytest.approx(theta.mean(axis=1).std(), rel=0.015)
    assert normal > 1.02 * theta.mean(axis=1).std()
