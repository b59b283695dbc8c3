from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from naep_pipeline import InputError
from naep_pipeline.imputation import (
    PlausibleValueOptions,
    ScaleOptions,
    draw_plausible_values,
    impute,
    to_reporting_scale,
)
from naep_pipeline.imputation.impute import condition, fit_model
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent.populations.regression.uncertainty import DrawnParameters, ParameterPosterior
from naep_pipeline.latent.posteriors.marginal import posterior_of_sum
from naep_pipeline.latent.posteriors.moments import LikelihoodTables
from naep_pipeline.latent_regression import PopulationModelOptions
from naep_pipeline.simulation import SimulationOptions, draw_sample, make_items, make_population
from tests.brute_force import posterior_moments

MODEL = PopulationModelOptions(variables=["Q*"])


@pytest.fixture(scope="module")
def short_test(state):
    """Few items a student, so that posteriors are visibly skewed."""
    items, data = state.items[::2], state.assessment.select(np.arange(300))
    return fit_model(data, items, condition(data, items, MODEL, []), MODEL)


@pytest.mark.parametrize("kind", ["posterior", "normal"])
def test_draws_have_the_posteriors_moments(short_test, state, kind, monkeypatch):
    held = short_test.parameters
    variances = short_test.prior.covariance, held.variance_coefficients
    unmoved = DrawnParameters(0 * held.coefficients, 0 * held.school_effects, *variances)
    monkeypatch.setattr(ParameterPosterior, "draw", lambda *_, **__: unmoved)
    options = PlausibleValueOptions(count=500, draws=kind, skewed_residuals=False)
    theta = np.concatenate([draw_plausible_values(short_test, options, seed=seed) for seed in range(3)], axis=2).T
    mean, variance, skew, _ = posterior_moments(short_test, state.items[::2], range(300), points=2**12)
    assert np.sqrt(np.mean((theta.mean(axis=0) - mean) ** 2 / variance * len(theta))) < 1.1  # 1 is pure chance
    assert np.mean(theta.var(axis=0) / variance) == pytest.approx(1, abs=0.012 if kind == "normal" else 0.005)
    slope = np.polyfit(skew.ravel(), stats.skew(theta).ravel(), 1)[0]
    assert slope == pytest.approx(float(kind == "posterior"), abs=0.05)


def test_coefficient_draws_match_the_exact_information(state):
    model = PopulationModelOptions(school_effects=False, group_variances=False)
    fit = fit_model(state.assessment, state.items, condition(state.assessment, state.items, model, ["SEX"]), model)
    rng, design, step = np.random.default_rng(0), fit.design, fit.em.population_step
    posterior = ParameterPosterior(fit.em.model.population, step)
    drawn = np.cov([posterior.draw(rng, hold_variances=True)[0].ravel() for _ in range(4000)], rowvar=False)
    exact = np.einsum("i,ip,iq,ikl->pkql", design.weights, *[design.predictors] * 2, step.scores.information)
    np.testing.assert_allclose(np.linalg.eigvals(drawn @ exact.reshape(6, 6)).real, 1, atol=0.12)


def test_a_small_change_of_the_items_changes_few_values(state):
    """A trend's link draws the earlier year again under new items, and counts on the same random numbers."""
    first, second = (
        impute(state.assessment, items, MODEL).theta["number"]
        for items in (state.items, state.items.transform(1, 1e-3))
    )
    assert np.mean(np.abs(second - first) > 0.01) < 0.01


def test_the_posterior_of_the_sum_has_the_fits_moments(short_test):
    subtests, (prior, posterior) = short_test.em.model.subtests, (short_test.prior, short_test.posterior)
    table = LikelihoodTables(subtests).of(slice(0, 300))
    sums, probability = posterior_of_sum(table, subtests[0].grid, prior, posterior, np.random.default_rng(0))
    mean, sd = (posterior.mean - prior.mean).sum(axis=1), np.sqrt(posterior.covariance.sum(axis=(1, 2)))
    standardised = (sums - mean[:, None]) / sd[:, None]
    assert np.sqrt(np.mean((probability * standardised).sum(axis=1) ** 2)) < 0.03
    assert (probability * standardised**2).sum(axis=1).mean() == pytest.approx(1, abs=0.01)


def test_skewed_residuals_bring_the_values_nearer_a_skewed_truth():
    rng, shape = np.random.default_rng(0), SimulationOptions(students=5000, scales=1, items=60, questions=0, skew=-0.8)
    items = make_items(shape, rng)
    sample = draw_sample(make_population(shape, rng), items, shape, rng)
    misses = []
    for skewed in (False, True):
        options = PlausibleValueOptions(skewed_residuals=skewed)
        values = impute(sample.to_assessment(), ItemParameters.from_frame(items), None, options).theta["number"]
        misses.append(abs(stats.skew(values).mean() - stats.skew(sample.theta["number"])))
    assert misses[1] < 0.75 * misses[0]


def test_group_means_and_spreads_recover_the_sampled_students_own(state):
    values = impute(state.assessment, state.items, MODEL, key_terms=["DISABILITY"]).theta
    for members in state.assessment.students.groupby("DISABILITY").indices.values():
        for scale, truth in state.sample.theta.iloc[members].items():
            for statistic in (np.mean, np.std):
                each = statistic(values[scale][members], axis=0)
                assert abs(each.mean() - statistic(truth)) < 3.5 * each.std(ddof=1)


def test_unless_it_borrows_a_jurisdictions_values_do_not_depend_on_the_others(state):
    model = MODEL.model_copy(update={"share_correlations": False})
    data = replace(state.assessment, jurisdiction=pd.Categorical(np.where(np.arange(1500) < 800, "North", "South")))
    both, south = (
        impute(part, state.items, model).theta["number"] for part in (data, data.select(np.arange(800, 1500)))
    )
    np.testing.assert_array_equal(both[800:], south)


def test_reporting_scale_and_composite():
    rng = np.random.default_rng(1)
    theta, weights = {"a": rng.normal(1, 2, (50, 3)), "b": rng.normal(size=(50, 3))}, rng.random(50)
    scales = {
        "a": ScaleOptions(weight=0.25, mean=500, sd=100),
        "b": ScaleOptions(weight=0.75, slope=30, intercept=250, limits=(230, 500)),
    }
    values = to_reporting_scale(theta, scales, weights).values
    assert np.average(values["a"], axis=0, weights=weights).mean() == pytest.approx(500)
    assert np.sqrt(np.cov(values["a"].T, aweights=weights, ddof=0).diagonal()).mean() == pytest.approx(100)
    np.testing.assert_allclose(values["composite"], values["a"] / 4 + 0.75 * np.maximum(30 * theta["b"] + 250, 230))


def test_composite_weights_must_sum_to_one():
    with pytest.raises(InputError, match=r"sum to 0\.7, not 1"):
        to_reporting_scale({"a": np.ones((2, 2))}, {"a": ScaleOptions(weight=0.7)})
