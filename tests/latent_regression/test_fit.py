from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from naep_pipeline import ConvergenceError, InputError
from naep_pipeline.conditioning import ConditioningOptions, build_conditioning_set
from naep_pipeline.imputation import draw_plausible_values
from naep_pipeline.imputation.impute import condition, fit_model
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent_regression import PopulationModelOptions, fit_latent_regression
from naep_pipeline.simulation import SimulationOptions, make_items
from tests.brute_force import kernel_errors, log_likelihood, make_kernel, posterior_moments

PLAIN = {"shrinkage": False, "school_effects": False, "group_variances": False}


def fit_state(state, **options):
    model = PopulationModelOptions(variables=["Q*"], **options)
    conditioning = condition(state.assessment, state.items, model, ["SEX", "GROUP"])
    return fit_model(state.assessment, state.items, conditioning, model)


def simulate(theta, items_a_scale, seed=0):
    """Complete responses to NAEP-like items."""
    rng, n_scales = np.random.default_rng(seed), theta.shape[1]
    items = ItemParameters.from_frame(
        make_items(SimulationOptions(scales=n_scales, items=items_a_scale * n_scales), rng)
    )
    parts = [items[items.scales == scale] for scale in dict.fromkeys(items.scales)]
    frames = [pd.DataFrame(part.simulate(theta[:, k], rng), columns=part.names) for k, part in enumerate(parts)]
    return pd.concat(frames, axis=1), items


def by_group(group):
    return build_conditioning_set(pd.DataFrame({"G": group}), key_terms=["G"])


def equicorrelated(correlation, n, n_scales, rng):
    return rng.multivariate_normal(np.zeros(n_scales), correlation + (1 - correlation) * np.eye(n_scales), n)


@pytest.fixture(scope="module")
def fit(state):
    return fit_state(state)


def test_kernels_match_brute_force(fit, state):
    truth = posterior_moments(fit, state.items, range(100))
    for name in ("ep", "gauss-hermite", "laplace"):
        kernel = make_kernel(name, fit, 100)
        mean_error, variance_error, log_marginal_error = kernel_errors(kernel, fit, 100, truth)
        assert log_marginal_error < 0.01
        if name == "laplace":  # an expansion, whose error grows as tests shorten: it must remove most of the mode's
            assert mean_error < np.sqrt(np.mean((kernel.mode - truth[0]) ** 2)) / 4
        else:
            assert mean_error < 0.001
            assert variance_error < 0.01


@pytest.mark.parametrize(("name", "nodes"), [("laplace", None), ("gauss-hermite", 5)])
def test_kernels_reach_the_same_model(state, fit, name, nodes):
    other = fit_state(state, posterior=name, nodes=nodes)
    np.testing.assert_allclose(other.coefficients, fit.coefficients, atol=0.005)
    np.testing.assert_allclose(other.covariance, fit.covariance, atol=0.01)


def test_one_scale_maximises_the_penalised_marginal_likelihood():
    rng = np.random.default_rng(3)
    group, weights = rng.integers(2, size=500), rng.uniform(0.5, 2, 500)
    responses, items = simulate((0.5 * group + rng.normal(0, 0.8, 500))[:, None], 8)
    conditioning = by_group(group)
    result = fit_latent_regression(
        responses, items, conditioning, PopulationModelOptions(**PLAIN), weights=weights, direct_ratio=1e9
    )
    grid = np.linspace(-7, 7, 281)
    likelihood = np.exp([log_likelihood(items, row, grid) for row in responses[items.names].to_numpy()])

    def loss(x):
        density = np.exp(-((grid - (conditioning.predictors @ x[:2])[:, None]) ** 2) / 2 / np.exp(2 * x[2]) - x[2])
        return (
            -weights @ np.log((likelihood * density).sum(axis=1)) * weights.sum() / (weights @ weights)
            - 2 * x[2]
            + np.exp(2 * x[2])
        )

    best = optimize.minimize(loss, np.zeros(3)).x
    np.testing.assert_allclose([*result.parameters.coefficients[:, 0], *result.parameters.log_sd], best, atol=1e-4)
    density = stats.norm.pdf(grid, result.prior.mean, np.exp(result.parameters.log_sd))
    marginals = np.trapezoid(likelihood * density, grid)
    assert result.log_likelihood == pytest.approx(weights @ np.log(marginals) / weights.mean(), abs=1e-3)
    assert result.em.trace[-1] == result.log_likelihood


@pytest.mark.parametrize("correlation", [0.0, 0.6, 0.97, 0.9999])
def test_the_optimum_is_the_same_from_any_start_and_near_the_truth(correlation):
    rng = np.random.default_rng(4)
    group = rng.integers(2, size=3000)
    responses, items = simulate(0.4 * group[:, None] + 0.8 * equicorrelated(correlation, 3000, 3, rng), 10)
    first = fit_latent_regression(responses, items, by_group(group))
    elsewhere = replace(first.parameters, correlation_terms=np.full(3, -0.2), log_sd=np.full(3, 0.4))
    second = fit_latent_regression(responses, items, by_group(group), start=elsewhere)
    np.testing.assert_allclose(second.covariance, first.covariance, atol=5e-5)
    sd = np.sqrt(np.diag(first.covariance))
    np.testing.assert_allclose(sd, 0.8, atol=0.05)
    np.testing.assert_allclose((first.covariance.to_numpy() / sd / sd[:, None])[1:, 0], correlation, atol=0.06)


def test_school_effects_and_group_variances_are_recovered():
    rng = np.random.default_rng(5)
    school, group = np.repeat(np.arange(300), 20), rng.random(6000) < 0.4
    theta = 0.4 * equicorrelated(0.8, 300, 2, rng)[school]
    theta += np.where(group, 1.0, 0.7)[:, None] * equicorrelated(0.8, 6000, 2, rng)
    responses, items = simulate(theta, 12)
    result = fit_latent_regression(responses, items, by_group(group), schools=school)
    assert result.school_variance_ratio * np.diag(result.covariance).mean() == pytest.approx(0.16, abs=0.03)
    assert np.exp(result.parameters.variance_coefficients[0] / 2) == pytest.approx(1 / 0.7, rel=0.05)


def test_each_group_can_have_its_own_correlation():
    rng = np.random.default_rng(6)
    group = np.arange(6000) % 2
    theta = np.where(group[:, None], equicorrelated(0.3, 6000, 2, rng), equicorrelated(0.85, 6000, 2, rng))
    responses, items = simulate(theta, 15)
    covariance = fit_latent_regression(responses, items, by_group(group), groups=group).prior.covariance
    np.testing.assert_allclose(
        covariance[:, 0, 1] / np.sqrt(covariance[:, 0, 0] * covariance[:, 1, 1]), [0.85, 0.3], atol=0.05
    )


def test_separate_subscales_equal_one_scale_fits(state):
    together = fit_state(state, subscales="separate", **PLAIN)
    for scale in together.scales:
        alone = fit_state(
            type(state)(assessment=state.assessment, items=state.items[state.items.scales == scale]), **PLAIN
        )
        np.testing.assert_allclose(together.coefficients[scale], alone.coefficients[scale], atol=1e-4)
        assert together.covariance.loc[scale, scale] == pytest.approx(alone.covariance.iloc[0, 0], abs=1e-4)
    assert together.covariance.iloc[0, 1] / together.covariance.iloc[0, 0] > 0.6


def test_a_group_that_took_no_item_of_a_scale_is_uncertain_on_it():
    rng = np.random.default_rng(7)
    group = np.arange(2000) % 4 == 0
    responses, items = simulate(equicorrelated(0.7, 2000, 2, rng), 10)
    responses.loc[group, items.names[items.scales == items.scales[0]]] = np.nan
    spread = (
        draw_plausible_values(fit_latent_regression(responses, items, by_group(group)))[:, group]
        .mean(axis=1)
        .std(axis=1)
    )
    assert spread[0] > 10 * spread[1]


def test_a_very_long_test_does_not_underflow():
    theta = np.random.default_rng(8).normal(size=(200, 1))
    responses, items = simulate(theta, 3000)
    result = fit_latent_regression(responses, items, by_group(np.zeros(200)))
    assert np.abs((result.posterior.mean - theta)[:, 0] / np.sqrt(result.posterior.covariance[:, 0, 0])).max() < 4


@settings(max_examples=25)
@given(st.integers(0, 10_000), st.integers(1, 4), st.integers(2, 12), st.integers(60, 400))
def test_any_small_assessment_converges_and_yields_values(seed, n_scales, length, n):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(4, size=(n, 5)), columns=list("ABCDE")).assign(LONE=np.arange(n) == 0)
    theta = rng.normal(0, 0.5) + 0.2 * frame[["A"]].to_numpy() + equicorrelated(rng.uniform(0, 0.99), n, n_scales, rng)
    responses, items = simulate(theta, length, seed)
    responses = responses.mask(rng.random(responses.shape) < 0.1)
    responses.iloc[0] = 0
    weights = rng.lognormal(0, 0.5, n)
    conditioning = build_conditioning_set(
        frame, ConditioningOptions(variables=list("BCDE")), weights=weights, key_terms=["A", "LONE"]
    )
    result = fit_latent_regression(responses, items, conditioning, weights=weights, schools=rng.integers(12, size=n))
    assert np.abs(draw_plausible_values(result)).max() < 15


def test_a_fit_that_has_not_converged_stops(state):
    with pytest.raises(ConvergenceError, match=r"had not converged after .* no tables"):
        fit_state(state, max_iterations=3)


def test_too_large_a_quadrature_is_refused():
    responses, items = simulate(np.zeros((40, 5)), 2)
    with pytest.raises(InputError, match="3,200,000 points; the limit"):
        fit_latent_regression(
            responses, items, by_group([0] * 40), PopulationModelOptions(posterior="gauss-hermite", nodes=20)
        )
