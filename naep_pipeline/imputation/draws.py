"""Drawing plausible values from a fitted population model."""

from collections.abc import Callable
from copy import copy
from typing import TypeVar

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.drawn import holding
from naep_pipeline.imputation.options import PlausibleValueOptions
from naep_pipeline.imputation.shape import SHAPE_GRID, Residuals, Shapes, draw_shapes
from naep_pipeline.latent import ByMoments
from naep_pipeline.latent.populations.regression.uncertainty import DrawnParameters, ParameterPosterior
from naep_pipeline.latent.posteriors.marginal import posterior_of_sum
from naep_pipeline.latent.posteriors.moments import LikelihoodTables, MomentMethod, normal_likelihoods
from naep_pipeline.latent.posteriors.sampling import PriorsBySet, sample_posteriors
from naep_pipeline.latent_regression import LatentRegression
from naep_pipeline.parallel import map_threads, threads

_Result = TypeVar("_Result")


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
    tables, (of_shapes, of_values) = LikelihoodTables(fit.em.model.subtests), rng.spawn(2)
    shapes = Shapes.normal(fit.design, options.count)
    if options.skewed_residuals:
        residuals = _residuals(fit, posterior, tables, of_shapes)
        shapes = draw_shapes(fit.design, residuals, options.count, of_shapes)
    return holding(_posterior_draws(fit, posterior, tables, shapes, of_values), fit.held)


def draw_smoothly(fit: LatentRegression, count: int, *, seed: int | list[int]) -> Floats:
    """From normal posteriors, with the whole model held: under one seed, the values move smoothly with the fit."""
    rng = np.random.default_rng(seed)
    rng.spawn(1)  # the model's stream, so that the students' streams are those of the other kinds of draw

    def draw(rows: slice, _: MomentMethod, rng: np.random.Generator) -> Floats:
        posterior = fit.posterior.select(rows)
        noise = rng.standard_normal((len(posterior.mean), count, len(fit.scales)))
        return posterior.mean[:, None] + noise @ np.linalg.cholesky(posterior.covariance).mT

    return _by_pieces(fit, count, draw, rng)


def _residuals(
    fit: LatentRegression, posterior: ParameterPosterior, tables: LikelihoodTables, rng: np.random.Generator
) -> Residuals:
    """Each student's posterior of their standardised sum of residuals."""
    prior, grid = fit.prior, fit.em.model.subtests[0].grid

    def integrate(rows: slice, _: MomentMethod, rng: np.random.Generator) -> tuple[Floats, Floats]:
        return posterior_of_sum(tables.of(rows), grid, prior.select(rows), fit.posterior.select(rows), rng)

    sums, probability = (np.vstack(part) for part in zip(*_map_pieces(fit, integrate, rng), strict=True))
    variance = prior.variance_factor * prior.covariance.sum(axis=(1, 2))[prior.group]
    reliability = 1 - fit.posterior.covariance.sum(axis=(1, 2)) / variance
    of_origin = posterior.variance_of_means(reliability / prior.variance_factor) / prior.variance_factor
    return Residuals(sums / np.sqrt(variance)[:, None], probability, np.sqrt(of_origin))


def _posterior_draws(
    fit: LatentRegression,
    posterior: ParameterPosterior,
    tables: LikelihoodTables,
    shapes: Shapes,
    rng: np.random.Generator,
) -> Floats:
    """A set for each shape, from the true posteriors."""
    (of_model,) = rng.spawn(1)
    drawn = [posterior.draw(of_model) for _ in shapes.locations]
    prior_means, covariances = _prior_means(fit, drawn), np.array([each.covariances for each in drawn])
    variance_coefficients = np.array([each.variance_coefficients for each in drawn]) + 2 * shapes.log_scales
    precisions, variance_of_sum = np.linalg.inv(covariances), covariances.sum(axis=(2, 3)).T
    with_sum, grid = fit.prior.covariance.sum(axis=2), fit.em.model.subtests[0].grid
    with_z = with_sum / np.sqrt(with_sum.sum(axis=1, keepdims=True))  # how far each scale moves as z does

    def draw(rows: slice, _: MomentMethod, rng: np.random.Generator) -> Floats:
        prior = fit.prior.select(rows)
        shift = fit.design.direct[rows] @ shapes.locations.T * np.sqrt(prior.variance_factor)[:, None]
        means = prior_means(rows) + shift[:, :, None] * with_z[prior.group, None]
        variance_factor = posterior.variance_factors(rows, variance_coefficients)
        inverse_sd = 1 / np.sqrt(variance_factor * variance_of_sum[prior.group])
        priors = PriorsBySet(means, precisions, prior.group, variance_factor, inverse_sd, shapes.log_ratios)
        stand_ins = normal_likelihoods(prior, fit.posterior.select(rows), least_precision=0)
        return sample_posteriors(tables.of(rows), grid, priors, SHAPE_GRID, stand_ins, rng)

    return _by_pieces(fit, len(drawn), draw, rng)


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
    """`(n_scales, n_students, count)`, from a function that draws any rows' `(n_students, count, n_scales)`."""
    theta = np.empty((len(fit.scales), len(fit.prior.mean), count))

    def fill(rows: slice, method: MomentMethod, rng: np.random.Generator) -> None:
        theta[:, rows] = draw(rows, method, rng).transpose(2, 0, 1)

    _map_pieces(fit, fill, rng)
    return theta


def _map_pieces(
    fit: LatentRegression,
    function: Callable[[slice, MomentMethod, np.random.Generator], _Result],
    rng: np.random.Generator,
) -> list[_Result]:
    """Each run of students has a random stream of its own, so that the threads' order does not matter."""
    posterior = fit.em.model.posterior
    assert isinstance(posterior, ByMoments)
    pieces = zip(posterior.pieces, rng.spawn(len(posterior.pieces)), strict=True)
    return map_threads(lambda piece: function(*piece[0], piece[1]), pieces)
