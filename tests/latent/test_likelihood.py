"""The packed likelihood and the E-step on a grid, against plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from naep_pipeline import InputError
from naep_pipeline.items import MODELS
from naep_pipeline.items.unknowns import Unknowns
from naep_pipeline.latent import Grid, Likelihood, OnGrid, ParameterMap, Subtest, choose_grid
from naep_pipeline.latent.posteriors.grid import GridPrior, student_posteriors
from naep_pipeline.latent.space import INTEGRATION, INTERPOLATION
from naep_pipeline.parallel import chunks
from tests.calibration.simulated import draw_items


@given(st.integers(0, 10**6), st.integers(1, 150), st.integers(1, 300), st.floats(0, 0.9))
def test_likelihoods_and_expected_counts_match_a_plain_e_step(seed, n_items, n, missing):
    rng = np.random.default_rng(seed)
    items = draw_items(list(rng.choice(list(MODELS), n_items)), rng)
    scores = items.simulate(rng.standard_normal(n), rng)
    scores[(rng.random(scores.shape) < 0.1) & (items.max_score == 1)] = 0.25
    scores[rng.random(scores.shape) < missing] = np.nan
    theta, group, weights = np.linspace(-4, 4, 17), rng.integers(2, size=n), rng.uniform(0.2, 3, n)
    density, log_probability = rng.dirichlet(np.ones(17), 2), items.log_probabilities(theta)

    credit = np.fmax(1 - np.abs(scores[:, :, None] - np.arange(log_probability.shape[1])), 0)
    log_likelihood = np.einsum("ijk,jkq->iq", credit, log_probability)
    joint = log_likelihood + np.log(density[group])
    marginal, counted = logsumexp(joint, axis=1), weights * ~np.isnan(scores).all(axis=1)
    posterior = np.exp(joint - marginal[:, None])

    likelihood = Likelihood.pack(np.ascontiguousarray(scores.T), items.max_score, items.names, pd.RangeIndex(n))
    np.testing.assert_allclose(likelihood.student_sums(likelihood.pattern_sums(log_probability)), log_likelihood)
    free = ParameterMap(Unknowns([MODELS[name] for name in items.models], items.max_score).parameter_numbers())
    subtest, prior = Subtest(likelihood, items.coefficients, Grid(theta), free), GridPrior(density, group)
    found, counts = OnGrid().expect([subtest], prior, weights), np.einsum("ijk,iq,i->jkq", credit, posterior, weights)
    np.testing.assert_allclose(found.item_counts[0], counts, atol=1e-9)
    np.testing.assert_allclose(found.group_counts, (np.eye(2)[group].T * counted) @ posterior, atol=1e-9)
    assert found.log_likelihood == pytest.approx(marginal @ counted, abs=1e-7)
    pieces = [student_posteriors(subtest, prior)(rows) for rows in chunks(len(prior.group), 100)]
    np.testing.assert_allclose(np.vstack(pieces), posterior, atol=1e-9)
    by_pattern = likelihood.pattern_counts(posterior * weights[:, None], slice(None))
    np.testing.assert_allclose(likelihood.item_counts(by_pattern), counts, atol=1e-9)


@pytest.mark.parametrize("scores", [[1, 2], [1, -1], [0.25, 0.5], [0, np.inf]])
def test_a_score_that_the_item_does_not_allow_is_named(scores):
    with pytest.raises(InputError, match=f"Item M1 has the score {scores[1]:g} for student B. It allows whole scores"):
        Likelihood.pack(np.array([scores], "f4"), np.array([1]), np.array(["M1"]), pd.Index(["A", "B"]))


@given(st.floats(1, 400), st.floats(-1, 1))
def test_a_chosen_grid_integrates_the_narrowest_posterior(precision, mean):
    for resolution, error in ((INTEGRATION, 1e-3), (INTERPOLATION, 1e-7)):
        grid = choose_grid((-7, 7), precision, resolution)
        density = np.exp(-precision * (grid.axis - mean) ** 2 / 2) * np.sqrt(precision / 2 / np.pi)
        assert density.sum() * grid.spacing == pytest.approx(1, abs=error)
