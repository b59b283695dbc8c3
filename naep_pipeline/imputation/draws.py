"""Drawing plausible values from a fitted population model."""

from collections.abc import Callable
from copy import copy

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.drawn import holding
from naep_pipeline.imputation.options import PlausibleValueOptions
from naep_pipeline.imputation.skew import SKEW_GRID, draw_skews, log_skew_ratios
from naep_pipeline.latent import ByMoments
from naep_pipeline.latent.populations.regression.uncertainty import DrawnParameters, ParameterPosterior
from naep_pipeline.latent.posteriors.moments import LikelihoodTables, MomentMethod, normal_likelihoods
from naep_pipeline.latent.posteriors.sampling import PriorsBySet, sample_posteriors
from naep_pipeline.latent_regression import LatentRegression
from naep_pipeline.parallel import map_threads, threads

_TRIAL_SETS = 3


@threads()
def draw_plausible_values(
    fit: LatentRegression, options: PlausibleValueOptions | None = None, *, seed: int | list[int] = 0
) -> Floats:
    """Multiple imputations of θ: for each set, new model parameters from their posterior, and then each student's θ.

    Parameters
    ----------
    fit : LatentRegression
        The population model.
    options : PlausibleValueOptions, optional
        The keys of `[plausible_values]`.
    seed : int or list of int
        The same seed gives the same values, on any number of threads.

    Returns
    -------
    ndarray
        `(n_scales, n_students, count)`. It carries what the model held, so that tables of anything else are refused.

    References
    ----------
    Mislevy (1991), Psychometrika 56, 177-196.
    """
    options, rng = options or PlausibleValueOptions(), np.random.default_rng(seed)
    posterior = ParameterPosterior(fit.em.model.population, fit.em.population_step)
    if options.draws == "normal":
        return holding(_normal_draws(fit, posterior, options.count, rng), fit.held)
    tables, skews = LikelihoodTables(fit.em.model.subtests), np.zeros(options.count)
    if options.skewed_residuals:
        _, trial_z = _posterior_draws(fit, posterior, tables, np.zeros(_TRIAL_SETS), rng)
        skews[:] = draw_skews(fit, trial_z, options.count, rng)
    return holding(_posterior_draws(fit, posterior, tables, skews, rng)[0], fit.held)


def draw_smoothly(fit: LatentRegression, count: int, *, seed: int | list[int]) -> Floats:
    """From normal posteriors, with the whole model held: under one seed, the values move smoothly with the fit."""
    rng = np.random.default_rng(seed)
    rng.spawn(1)  # the model's stream, so that the students' streams are those of the other kinds of draw

    def draw(rows: slice, _: MomentMethod, rng: np.random.Generator) -> Floats:
        posterior = fit.posterior.select(rows)
        noise = rng.standard_normal((len(posterior.mean), count, len(fit.scales)))
        return posterior.mean[:, None] + noise @ np.linalg.cholesky(posterior.covariance).mT

    return _by_pieces(fit, count, draw, rng)


def _posterior_draws(
    fit: LatentRegression,
    posterior: ParameterPosterior,
    tables: LikelihoodTables,
    skews: Floats,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """A set for each skewness, from the true posteriors; and the standardised sums of residuals that go with them."""
    (of_model,) = rng.spawn(1)
    drawn = [posterior.draw(of_model) for _ in skews]
    prior_means, covariances = _prior_means(fit, drawn), np.array([each.covariances for each in drawn])
    variance_coefficients = np.array([each.variance_coefficients for each in drawn])
    precisions, variance_of_sum = np.linalg.inv(covariances), covariances.sum(axis=(2, 3)).T
    log_skew, grid = log_skew_ratios(skews), fit.em.model.subtests[0].grid
    z = np.empty((len(fit.prior.mean), len(skews)))

    def draw(rows: slice, _: MomentMethod, rng: np.random.Generator) -> Floats:
        prior = fit.prior.select(rows)
        variance_factor = np.exp(fit.design.variance_predictors[rows] @ variance_coefficients.T)
        inverse_sd = 1 / np.sqrt(variance_factor * variance_of_sum[prior.group])
        priors = PriorsBySet(prior_means(rows), precisions, prior.group, variance_factor, inverse_sd, log_skew)
        stand_ins = normal_likelihoods(prior, fit.posterior.select(rows), least_precision=0)
        theta, z[rows] = sample_posteriors(tables.of(rows), grid, priors, SKEW_GRID, stand_ins, rng)
        return theta

    return _by_pieces(fit, len(skews), draw, rng), z


def _normal_draws(fit: LatentRegression, posterior: ParameterPosterior, count: int, rng: np.random.Generator) -> Floats:
    """NAEP's way: the variances are held, and each posterior is taken as normal."""
    (of_model,) = rng.spawn(1)
    prior_means = _prior_means(fit, [posterior.draw(of_model, hold_variances=True) for _ in range(count)])

    def draw(rows: slice, method: MomentMethod, rng: np.random.Generator) -> Floats:
        method, means = copy(method), prior_means(rows)  # the fit's own must stay as it converged
        theta = rng.standard_normal(means.shape)
        for m in range(count):
            mean, covariance, _ = method.moments(fit.prior.select(rows)._replace(mean=means[:, m].copy()))
            theta[:, m] = mean + np.einsum("ikl,il->ik", np.linalg.cholesky(covariance), theta[:, m])
        return theta

    return _by_pieces(fit, count, draw, rng)


def _prior_means(fit: LatentRegression, drawn: list[DrawnParameters]) -> Callable[[slice], Floats]:
    """What gives any rows' prior means `(n_students, n_sets, n_scales)` under these parameters."""
    of_coefficients = np.hstack([each.coefficient_errors for each in drawn])
    of_schools = np.hstack([each.school_errors for each in drawn])

    def prior_means(rows: slice) -> Floats:
        error = fit.design.fitted(rows, of_coefficients, of_schools)
        return fit.prior.mean[rows, None] + error.reshape(len(error), len(drawn), -1)

    return prior_means


def _by_pieces(
    fit: LatentRegression,
    count: int,
    draw: Callable[[slice, MomentMethod, np.random.Generator], Floats],
    rng: np.random.Generator,
) -> Floats:
    """Each run of students has a random stream of its own, so that the threads' order does not matter."""
    posterior, theta = fit.em.model.posterior, np.empty((len(fit.scales), len(fit.prior.mean), count))
    assert isinstance(posterior, ByMoments)

    def fill(piece: tuple[tuple[slice, MomentMethod], np.random.Generator]) -> None:
        (rows, method), stream = piece
        theta[:, rows] = draw(rows, method, stream).transpose(2, 0, 1)

    map_threads(fill, zip(posterior.pieces, rng.spawn(len(posterior.pieces)), strict=True))
    return theta
