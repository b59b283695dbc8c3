"""Subscales calibrated together: against simulated truth, a dense grid, and the likelihood's own differences."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from naep_pipeline.calibration import CalibrationOptions, calibrate, errors, fitting
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent import CorrelatedGroups, Grid, LatentModel, NormalGroups, OnGrid, fit_by_em
from naep_pipeline.latent.information import information_matrix
from tests.calibration.simulated import draw_items, table_of
from tests.latent.test_configurations import free_subtest


def subscales(rng, n, count, models, correlation, shift=0.0):
    """The true items, their table, and everyone's responses to all of them."""
    theta = np.sqrt(correlation) * rng.normal(size=(n, 1)) + np.sqrt(1 - correlation) * rng.normal(size=(n, count))
    parts = [draw_items(models, rng, prefix=f"S{k}_") for k in range(count)]
    for k, part in enumerate(parts):
        part.scales[:] = f"s{k}"
    items = ItemParameters.concatenate(parts)
    scores = np.hstack([part.simulate(theta[:, k] + shift, rng) for k, part in enumerate(parts)])
    return items, table_of(items).assign(scale=items.scales), pd.DataFrame(scores, columns=items.names)


@pytest.fixture
def engine_fits(monkeypatch):
    fits, run = [], fitting.fit_by_em
    monkeypatch.setattr(fitting, "fit_by_em", lambda *given, **keys: fits.append(run(*given, **keys)) or fits[-1])
    return fits


@pytest.mark.parametrize("model", ["3PL", "Rasch"])
def test_many_populations_converge_as_fast_as_a_few_and_whichever_holds_the_metric(model):
    rng, group = np.random.default_rng(2), np.arange(12_000) % 60
    _, table, responses = subscales(rng, 12_000, 4, [model] * 8, 0.9, shift=rng.normal(0, 0.3, 60)[group])
    first, second = (
        calibrate(responses, table, CalibrationOptions(standard_errors=False), populations=labels)
        for labels in (group, 59 - group)
    )
    assert max(first.fits["s0"].iterations, second.fits["s0"].iterations) < 40
    np.testing.assert_allclose(first.parameters.b, second.parameters.b, atol=0.02)  # the weak priors differ


def test_routing_on_the_total_score_leaves_slopes_and_sds_unbiased():
    rng = np.random.default_rng(0)
    items, table, responses = subscales(rng, 6_000, 4, ["2PL"] * 12, 0.9)
    module = np.arange(48) % 12 // 3  # the first is everyone's, and chooses one of the others
    total = responses.loc[:, module == 0].sum(axis=1) + rng.random(6_000)
    chosen = 1 + np.digitize(total, np.quantile(total, [1 / 3, 2 / 3]))
    routed = responses.where((module == 0) | (module == chosen[:, None]))

    def slope_ratio(fit):
        return np.exp(np.log(fit.parameters.a / items.a)[module > 0].mean())

    joint = calibrate(routed, table, fixed=items[module == 0])
    assert slope_ratio(joint) == pytest.approx(1, abs=0.04)  # the standard error is about 0.015
    assert joint.populations["sd"].mean() == pytest.approx(1, abs=0.03)
    assert joint.correlation[np.triu_indices(4, 1)].mean() == pytest.approx(0.9, abs=0.02)
    alone = calibrate(routed, table, CalibrationOptions(subscales="separate"), fixed=items[module == 0])
    assert slope_ratio(alone) < 0.8
    assert alone.correlation is None


def test_the_estimates_and_the_summed_log_likelihood_are_those_of_a_dense_grid():
    items, table, responses = subscales(np.random.default_rng(1), 3_000, 2, ["2PL"] * 8, 0.8)
    joint = calibrate(responses, table, CalibrationOptions(priors="none"))

    grid, loadings = Grid(np.linspace(-5, 5, 41), 2), np.repeat(np.eye(2, dtype=bool), 8, axis=0)
    groups = NormalGroups.standard(grid, np.zeros(3_000, int), 1, reference=0)
    model = LatentModel([free_subtest(responses.T, "2PL", grid, loadings)], groups, OnGrid(), np.ones(3_000))
    exact = fit_by_em(model, tolerance=1e-6, max_iterations=300)
    found, dense = joint.parameters.coefficients, exact.model.subtests[0].coefficients
    np.testing.assert_allclose(found.slopes[:, 0], dense.slopes[loadings], atol=0.01)  # a tenth of a standard error
    np.testing.assert_allclose(found.intercepts, dense.intercepts, atol=0.01)
    assert joint.correlation[0, 1] == pytest.approx(exact.model.population.correlation[0, 0, 1], abs=0.003)
    assert joint.convergence["log_likelihood"].sum() == pytest.approx(exact.log_likelihood, abs=1)
    assert joint.convergence["parameters"].sum() == 2 * len(items) + 1


def test_the_observed_information_is_the_curvature_of_the_log_posterior(engine_fits):
    rng, group = np.random.default_rng(2), np.arange(1_500) % 2
    items, table, responses = subscales(rng, 1_500, 3, ["3PL", "2PL", "GPCM"] * 2, 0.8, shift=-0.7 * group)
    responses = responses.mask(rng.random(responses.shape) < 0.2)
    calibrate(responses, table, CalibrationOptions(tolerance=1e-5), populations=group, fixed=items[:2])
    model = engine_fits[-1].model
    information, is_pair = information_matrix(model, observed=True), np.tri(3, k=-1, dtype=bool)
    point = np.concatenate([np.concatenate(model.parts)[:-3], model.population.correlation[is_pair]])

    def log_posterior(at):
        correlation = np.eye(3)
        correlation[is_pair] = correlation.T[is_pair] = at[-3:]
        moved = model.at(np.append(at[:-3], CorrelatedGroups.terms_of(correlation)))
        moved.expect()  # so that the sites settle
        expectations = moved.expect()
        of_items = sum(each.parameter_map.priors.terms(each.coefficients).log_prior for each in moved.subtests)
        return expectations.log_likelihood + moved.population.step(expectations, None).log_prior + of_items

    # Steps of one standard error, in random directions: the weakest count as much as the firmest.
    for step in rng.normal(size=(8, len(point))) @ np.linalg.inv(np.linalg.cholesky(information)):
        step /= np.sqrt(step @ information @ step)
        curvature = 2 * log_posterior(point) - log_posterior(point + step) - log_posterior(point - step)
        assert curvature == pytest.approx(1, abs=0.03)


def test_both_kinds_of_information_agree_in_a_large_sample(monkeypatch):
    rng, group = np.random.default_rng(3), np.arange(12_000) % 2
    items, table, responses = subscales(rng, 12_000, 3, ["2PL"] * 6, 0.8, shift=0.5 * group)
    fits = []
    for threshold in (0, np.inf):
        monkeypatch.setattr(errors, "_STUDENTS_A_PARAMETER", threshold)
        fits.append(calibrate(responses, table, populations=group, fixed=items[::3]))
    np.testing.assert_allclose(fits[0].table[["se_a", "se_b"]], fits[1].table[["se_a", "se_b"]], rtol=0.08)
    np.testing.assert_allclose(*(np.sqrt(fit.metric_covariance.diagonal()) for fit in fits), rtol=0.08)


@pytest.mark.parametrize("correlation", [0.0, 1.0])
@pytest.mark.parametrize("model", ["Rasch", "1PL", "3PL", "GRM"])
def test_unrelated_subscales_and_identical_ones_both_converge(model, correlation):
    _, table, responses = subscales(np.random.default_rng(4), 1_000, 3, [model] * 8, correlation)
    fit = calibrate(responses, table, populations=np.arange(1_000) % 2)
    assert fit.correlation[np.triu_indices(3, 1)].mean() == pytest.approx(correlation, abs=0.08)
    assert fit.table["se_b"].between(0.01, 1).all()


def test_subscales_that_nobody_took_together_are_as_if_separate():
    _, table, responses = subscales(np.random.default_rng(5), 2_000, 2, ["2PL"] * 8, 0.8)
    responses.iloc[:1_000, :8] = responses.iloc[1_000:, 8:] = np.nan
    joint, alone = (calibrate(responses, table, CalibrationOptions(subscales=how)) for how in ("joint", "separate"))
    columns = ["a", "b", "se_a", "se_b"]
    np.testing.assert_allclose(joint.table[columns], alone.table[columns], atol=0.005)


def test_a_warm_start_ends_at_the_same_place():
    rng = np.random.default_rng(6)
    _, table, responses = subscales(rng, 1_500, 3, ["3PL", "2PL"] * 4, 0.9)
    first, weights = calibrate(responses, table), rng.uniform(0.5, 1.5, 1_500)
    cold, warm = (calibrate(responses, table, weights=weights, start=start) for start in (None, first))
    np.testing.assert_allclose(warm.table[["a", "b", "c"]], cold.table[["a", "b", "c"]], atol=0.002)
    other = calibrate(responses, table, weights=weights, start=replace(first, correlation=None))
    np.testing.assert_allclose(other.correlation, cold.correlation, atol=0.001)
