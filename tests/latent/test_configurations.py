"""Models that no stage offers, fitted by choosing the engine's parts and checked against plain NumPy."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

from naep_pipeline.items import MODELS
from naep_pipeline.items.priors import DIFFICULTY, LOG_SLOPE, ItemPriors
from naep_pipeline.items.unknowns import Unknowns
from naep_pipeline.latent import (
    ByMoments,
    Entries,
    ExpectationPropagation,
    GaussHermite,
    Grid,
    Laplace,
    LatentModel,
    Likelihood,
    MultinomialGroups,
    NormalGroups,
    OnGrid,
    ParameterMap,
    Regression,
    Subtest,
    choose_grid,
    fit_by_em,
)
from naep_pipeline.latent.information import information_matrix
from naep_pipeline.latent.populations.regression import Design
from naep_pipeline.latent.space import INTEGRATION, INTERPOLATION
from tests.calibration.simulated import draw_items

CROSS_LOADING, DIFFERING = 10, 2
fit = partial(fit_by_em, tolerance=1e-6, max_iterations=500)


def free_subtest(scores, model, grid, loadings=None, priors=None, fixed=None):
    """Right-or-wrong items of one model, from `scores: (n_entries, n_students)`. The `fixed` ones come first."""
    count, ones = len(scores), np.ones(len(scores), int)
    likelihood = Likelihood.pack(
        np.array(scores, "f4", order="C"), ones, np.arange(count), pd.RangeIndex(len(scores.T))
    )
    unknowns = Unknowns([MODELS[model]] * count, ones, np.arange(count) < len(fixed or ()), loadings)
    start = unknowns.starting_coefficients(likelihood.counts, fixed=fixed and fixed.coefficients)
    return Subtest(likelihood, start, grid, ParameterMap(unknowns.parameter_numbers(), priors))


@pytest.fixture(scope="module")
def two_dimensions():
    """Five items on each dimension and one on both. One item is harder and flatter in the second of two groups."""
    rng, n = np.random.default_rng(0), 8_000
    group, weights = np.arange(n) % 2, rng.uniform(0.5, 1.5, n)
    means, sds, correlations = np.array([[0, 0], [0.5, -0.3]]), np.array([[1, 1], [0.8, 1.2]]), np.array([0.6, 0.3])
    first, second = rng.standard_normal((2, n))
    second = correlations[group] * first + np.sqrt(1 - correlations[group] ** 2) * second
    theta = means[group] + sds[group] * np.column_stack([first, second])

    entries = Entries.common(11, 2).apart([DIFFERING], [1])
    loadings = np.array([[True, False]] * 5 + [[False, True]] * 5 + [[True, True]])[entries.item]
    slopes, intercepts = loadings * rng.uniform(1.2, 2, (12, 2)), rng.uniform(-1, 1, 12)
    slopes[CROSS_LOADING] = 1.1, 0.7
    slopes[11], intercepts[11] = slopes[DIFFERING] * 0.6, intercepts[DIFFERING] - 1
    entry = np.where(np.outer(group == 1, np.arange(11) == DIFFERING), 11, np.arange(11))
    scores = (rng.random((n, 11)) < expit((slopes[entry] * theta[:, None]).sum(axis=2) + intercepts[entry])) * 1.0
    scores[rng.random(scores.shape) < 0.1] = np.nan

    grid = choose_grid((-6, 6), 10, INTEGRATION, n_dimensions=2)
    subtest = free_subtest(entries.scores(scores.T, group), "2PL", grid, loadings)
    found = fit(LatentModel([subtest], NormalGroups.standard(grid, group, 2, reference=0), OnGrid(), weights))

    def plain_log_likelihood(point):
        """Of the free slopes and the intercept of each entry in turn, and then the groups' free values."""
        items = np.zeros((12, 3))
        items[np.column_stack([loadings, np.ones(12, bool)])] = point[:25]
        nodes, total = np.stack(np.meshgrid(*[np.linspace(-6, 6, 41)] * 2), axis=2).reshape(-1, 2), 0.0
        for g, values in enumerate([[0, 0, 0, 0, point[25]], point[26:]]):
            sd, r, own = np.exp(values[2:4]), np.tanh(values[4]), items[entry[g]]
            log_density = stats.multivariate_normal(values[:2], np.outer(sd, sd) * [[1, r], [r, 1]]).logpdf(nodes)
            right, x = expit(own[:, :2] @ nodes.T + own[:, 2:]), scores[group == g]
            joint = (x == 1) @ np.log(right) + (x == 0) @ np.log1p(-right) + log_density - logsumexp(log_density)
            total += weights[group == g] @ logsumexp(joint, axis=1)
        return total

    items = np.column_stack([slopes, intercepts])[np.column_stack([loadings, np.ones(12, bool)])]
    z = np.arctanh(correlations)
    truth = np.concatenate([items, z[:1], means[1], np.log(sds[1]), z[1:]])
    return SimpleNamespace(fit=found, point=np.concatenate(found.model.parts), truth=truth, plain=plain_log_likelihood)


def test_a_cross_loading_item_and_one_that_differs_by_group_are_recovered(two_dimensions):
    found = two_dimensions.fit
    assert found.converged
    assert np.all(np.diff(found.trace) > -1e-4)
    weights, error = found.model.weights, two_dimensions.point - two_dimensions.truth
    information = information_matrix(found.model, observed=False) * weights.sum() / (weights @ weights)
    assert 0.001 < stats.chi2(len(error)).cdf(error @ information @ error) < 0.999
    assert np.linalg.inv(information).diagonal().max() < 0.15**2
    items = found.model.subtests[0].coefficients
    np.testing.assert_allclose(items.slopes[CROSS_LOADING], [1.1, 0.7], atol=0.1)
    assert items.intercepts[11, 0] - items.intercepts[DIFFERING, 0] == pytest.approx(-1, abs=0.2)


def test_that_fit_is_the_maximum_of_the_marginal_likelihood(two_dimensions):
    found, point, plain = two_dimensions.fit, two_dimensions.point, two_dimensions.plain
    peak, information = plain(point), information_matrix(found.model, observed=False)
    assert found.log_likelihood == pytest.approx(peak, abs=1e-3)
    for direction in np.random.default_rng(1).standard_normal((3, len(point))) * 2e-4:
        above, below = plain(point + direction), plain(point - direction)
        assert abs(above - below) < 0.01 * (2 * peak - above - below)  # the peak is within 0.5% of this short step
        assert 2 * peak - above - below == pytest.approx(direction @ information @ direction, rel=0.1)  # in the limit


def test_the_priors_of_an_item_on_two_dimensions_have_the_gradient_that_they_state(two_dimensions):
    items, priors = two_dimensions.fit.model.subtests[0].coefficients, ItemPriors.flat(12)
    priors.precision[:, LOG_SLOPE, LOG_SLOPE], priors.precision[:, DIFFICULTY, DIFFICULTY] = 4, 0.25
    length = np.linalg.norm(items.slopes, axis=1)
    terms = priors.terms(items)
    assert terms.log_prior == pytest.approx(
        -np.sum(4 * np.log(length) ** 2 + (items.intercepts[:, 0] / length) ** 2 / 4) / 2
    )
    direction = np.random.default_rng(2).standard_normal(items.values.shape) * 1e-6
    above, below = (priors.terms(items.with_values(items.values + move)).log_prior for move in (direction, -direction))
    assert (above - below) / 2 == pytest.approx(np.sum(terms.score * direction), rel=1e-6)


def test_a_slope_that_items_share_is_one_parameter_on_each_dimension():
    rng, loadings = np.random.default_rng(3), np.repeat(np.eye(2, dtype=bool), 6, axis=0)
    theta = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 4_000)
    scores = rng.random((12, 4_000)) < expit(loadings * [0.9, 1.8] @ theta.T + rng.uniform(-1, 1, (12, 1)))
    grid = choose_grid((-5, 5), 10, INTEGRATION, n_dimensions=2)
    groups = NormalGroups.standard(grid, np.zeros(4_000, int), 1, reference=0)
    found = fit(LatentModel([free_subtest(scores, "1PL", grid, loadings)], groups, OnGrid(), np.ones(4_000)))
    assert [len(part) for part in found.model.parts] == [2 + 12, 1]
    np.testing.assert_allclose(found.model.subtests[0].coefficients.slopes, loadings * [0.9, 1.8], atol=0.08)


def test_two_points_on_each_axis_make_discrete_classes():
    rng, grid, loadings = (
        np.random.default_rng(4),
        Grid(np.array([-1.0, 1.0]), 2),
        np.repeat(np.eye(2, dtype=bool), 8, 0),
    )
    skills = grid.nodes[:, rng.choice(4, 6_000, p=[0.4, 0.1, 0.2, 0.3])]
    scores = rng.random((16, 6_000)) < expit(1.5 * loadings @ skills)
    classes = MultinomialGroups(grid, np.zeros(6_000, int), np.full((1, 4), 0.25))
    found = fit(LatentModel([free_subtest(scores, "2PL", grid, loadings)], classes, OnGrid(), np.ones(6_000)))
    np.testing.assert_allclose(found.model.population.density[0], [0.4, 0.1, 0.2, 0.3], atol=0.02)


@pytest.mark.parametrize("method", [ExpectationPropagation, Laplace, partial(GaussHermite, nodes=9)])
def test_items_and_a_regression_are_estimated_together_as_on_a_dense_grid(method):
    """Two correlated subscales with four anchors each. Both posteriors serve one model, so the fits must agree."""
    rng, n = np.random.default_rng(5), 3_000
    theta = rng.multivariate_normal([0.3, -0.2], [[0.8, 0.5], [0.5, 1.1]], n)
    items = [draw_items(["2PL"] * 16, rng) for _ in range(2)]
    scores = [own.simulate(ability, rng).T for own, ability in zip(items, theta.T, strict=True)]

    axis = choose_grid((-6, 6), 30, INTERPOLATION)
    subtests = [free_subtest(x, "2PL", axis, fixed=own[:4]) for x, own in zip(scores, items, strict=True)]
    design = Design(np.ones((n, 1)), 1, np.ones(n))
    regression = Regression(design, Regression.starting_values(design, 2, 0.5), shrinkage=False)
    joint = fit_by_em(
        LatentModel(subtests, regression, ByMoments(subtests, method), np.ones(n)), tolerance=1e-4, max_iterations=300
    )
    assert joint.converged

    grid, loadings = choose_grid((-6, 6), 15, INTEGRATION, n_dimensions=2), np.repeat(np.eye(2, dtype=bool), 16, axis=0)
    dense = free_subtest(np.vstack(scores), "2PL", grid, loadings)
    is_anchor, start = np.arange(32) % 16 < 4, dense.coefficients
    start.slopes[loadings] = np.concatenate([own.D * own.a for own in items])
    start.intercepts[:] = np.vstack([own.coefficients.intercepts for own in items])
    numbers = Unknowns([MODELS["2PL"]] * 32, start.max_score, is_anchor, loadings).parameter_numbers()
    dense = Subtest(dense.likelihood, start, grid, ParameterMap(numbers))
    exact = fit(LatentModel([dense], NormalGroups.standard(grid, np.zeros(n, int), 1), OnGrid(), np.ones(n)))

    error = 0.02 if method is Laplace else 0.005  # Laplace's is an expansion; the regression has a weak prior on Σ
    np.testing.assert_allclose(np.concatenate(joint.model.parts[:2]), exact.model.parts[0], atol=error)
    np.testing.assert_allclose(joint.model.population.parameters.coefficients, exact.model.population.mean, atol=error)
    assert joint.log_likelihood / n == pytest.approx(exact.log_likelihood / n, abs=error / 10)


def test_held_items_and_populations_give_their_likelihood_in_one_step():
    rng = np.random.default_rng(6)
    items, grid = draw_items(["2PL"] * 5, rng), Grid(np.linspace(-6, 6, 61))
    scores = items.simulate(rng.standard_normal(50), rng)
    model = LatentModel(
        [free_subtest(scores.T, "2PL", grid, fixed=items)],
        NormalGroups.standard(grid, np.zeros(50, int), 1, reference=0),
        OnGrid(),
        np.ones(50),
    )
    right = items.probabilities(grid.axis)[:, 1]
    joint = scores @ np.log(right) + (1 - scores) @ np.log1p(-right) + stats.norm.logpdf(grid.axis) + np.log(0.2)
    assert (fit(model).iterations, fit(model).log_likelihood) == (1, pytest.approx(logsumexp(joint, axis=1).sum()))
