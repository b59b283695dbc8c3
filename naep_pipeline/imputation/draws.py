"""Drawing plausible values from a fitted population model."""

import math
from copy import copy
from typing import Literal

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline._core.drawn import holding
from naep_pipeline.imputation.options import PlausibleValueOptions
from naep_pipeline.imputation.skew import TILT_GRID, draw_skews, log_tilts
from naep_pipeline.latent_regression import LatentRegression
from naep_pipeline.latent_regression.posterior import Posterior, Prior
from naep_pipeline.parallel import map_threads, threads

PROPOSALS = 6
_TRIAL_SETS = 3
_TILT_ORIGIN, _TILT_SPACING = float(TILT_GRID[0]), float(TILT_GRID[1] - TILT_GRID[0])
_HALF_DF = 4  # proposals are Student's t on twice this many degrees of freedom


@threads()
def draw_plausible_values(
    fit: LatentRegression, options: PlausibleValueOptions | None = None, *, seed: int | list[int] = 0
) -> Floats:
    """Return θ as `(n_scales, n_students, count)`: for each set, a new model and then each student."""
    options, rng = options or PlausibleValueOptions(), np.random.default_rng(seed)
    skews: Floats = np.zeros(options.count)
    if options.draws == "posterior" and options.skewed_residuals:
        skews = draw_skews(fit, draw_sets(fit, np.zeros(_TRIAL_SETS), "posterior", rng)[1], options.count, rng)
    return holding(draw_sets(fit, skews, options.draws, rng)[0], fit.held)


def draw_sets(
    fit: LatentRegression, skews: Floats, kind: Literal["posterior", "normal", "smooth"], rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """A set for each skewness; and for `posterior`, the standardised sums of residuals `(n_students, n_sets)`.

    `normal` is NAEP's way: Σ held, and a normal posterior. `smooth` holds the coefficients too, so that under one seed
    the values move smoothly with the fit.
    """
    model, seen, n_scales, count = fit.model, fit.posterior, len(fit.scales), len(skews)
    first, *streams = rng.spawn(1 + len(model.kernels))
    theta, z = np.empty((n_scales, len(seen.mean), count)), np.empty((len(seen.mean), count))
    if kind != "smooth":
        effects = [fit.equations.draw(first) for _ in range(count)]
        coefficients, schools = (np.hstack(part) for part in zip(*effects, strict=True))
        variances = [model.draw_variances(fit.parameters, fit.equations, first) for _ in range(count)]
        covariances, log_spreads = (np.array(part) for part in zip(*variances, strict=True))
        inverses, tilts = np.linalg.inv(covariances), log_tilts(skews)

    def draw(piece: tuple[tuple[slice, Posterior], np.random.Generator]) -> None:
        (rows, posterior), rng = piece
        prior, mean, covariance = seen.prior.select(rows), seen.mean[rows], seen.covariance[rows]
        values: Floats = rng.standard_normal((len(mean), count, n_scales))
        if kind == "smooth":
            theta[:, rows] = (mean[:, None] + values @ np.linalg.cholesky(covariance).mT).transpose(2, 0, 1)
            return
        prior_means = prior.mean[:, None] + model.design.fitted(rows, coefficients, schools).reshape(values.shape)
        if kind == "normal":
            posterior = copy(posterior)  # the fit's own must stay as it converged
            for m in range(count):
                centre, shape = posterior.moments(prior._replace(mean=prior_means[:, m].copy()))
                values[:, m] = centre + np.einsum("ikl,il->ik", np.linalg.cholesky(shape), values[:, m])
        else:
            table, origin, spacing = fit.likelihood.tabulate(rows), fit.likelihood.grid[0], fit.likelihood.spacing
            spreads = np.exp(model.spread_predictors[rows] @ log_spreads.T)
            z[rows] = 1 / np.sqrt(spreads * covariances.sum(axis=(2, 3)).T[prior.group])
            priors = prior_means, inverses, prior.group, spreads, tilts
            precision, shift = _normal_likelihood(prior, mean, covariance, seen.score[rows])
            _sample(table, origin, spacing, *priors, precision, shift, rng, values, z[rows])
        theta[:, rows] = values.transpose(2, 0, 1)

    map_threads(draw, zip(model.kernels, streams, strict=True))
    return theta, z


def _normal_likelihood(prior: Prior, mean: Floats, covariance: Floats, score: Floats) -> tuple[Floats, Floats]:
    """The precision and shift of a normal stand-in for each likelihood, which give back the posterior's moments."""
    prior_precision = np.einsum("gkk->gk", np.linalg.inv(prior.covariance))[prior.group] / prior.spread[:, None]
    precision = np.maximum(np.einsum("ikk->ik", np.linalg.inv(covariance)) - prior_precision, 0)
    return precision, score + precision * mean


@kernel
def _sample(
    table: Floats,
    origin: float,
    spacing: float,
    prior_mean: Floats,
    prior_precision: Floats,
    group: Integers,
    spread: Floats,
    tilt: Floats,
    precision: Floats,
    shift: Floats,
    rng: np.random.Generator,
    values: Floats,
    sums: Floats,
) -> None:
    """Turn the standard normal `values` into draws from the true posterior, by independence Metropolis-Hastings.

    A chain starts from the normal approximation, which is close already. The heavy-tailed proposals bound the ratio
    of posterior to proposal, so what error is left falls geometrically with each.
    `sums` comes in as the factor that standardises a sum of residuals, and goes out as that standardised sum.
    """
    n_students, count, n_scales = values.shape
    root, centre, theta = np.empty((n_scales, n_scales)), np.empty(n_scales), np.empty(n_scales)
    for i in range(n_students):
        for m in range(count):
            # The approximation's precision as a Cholesky factor with its diagonal inverted, and its mean whitened.
            for k in range(n_scales):
                pull = shift[i, k]
                for r in range(n_scales):
                    pull += prior_precision[m, group[i], k, r] / spread[i, m] * prior_mean[i, m, r]
                for r in range(k + 1):
                    entry = prior_precision[m, group[i], k, r] / spread[i, m]
                    for s in range(r):
                        entry -= root[k, s] * root[r, s]
                    if r < k:
                        root[k, r] = entry * root[r, r]
                        pull -= root[k, r] * centre[r]
                    else:
                        root[k, k] = 1 / math.sqrt(entry + precision[i, k])
                centre[k] = pull * root[k, k]
            current, standardise = 0.0, sums[i, m]
            for proposal in range(PROPOSALS + 1):
                stretch, length, height, residual = 1.0, 0.0, 0.0, 0.0
                if proposal:
                    gamma = 0.0
                    for _ in range(_HALF_DF):
                        gamma += rng.standard_exponential()
                    stretch = math.sqrt(_HALF_DF / gamma)
                for k in range(n_scales - 1, -1, -1):
                    z = stretch * rng.standard_normal() if proposal else values[i, m, k]
                    length += z * z
                    z += centre[k]
                    for r in range(k + 1, n_scales):
                        z -= root[r, k] * theta[r]
                    theta[k] = z * root[k, k]
                    residual += (theta[k] - prior_mean[i, m, k]) * standardise
                    place = min(max((theta[k] - origin) / spacing, 0.5), table.shape[2] - 1.501)
                    node = int(place + 0.5)
                    low, middle, high, t = table[k, i, node - 1], table[k, i, node], table[k, i, node + 1], place - node
                    height += middle + t * (high - low + t * (high + low - 2 * middle)) / 2
                    height += theta[k] * (precision[i, k] * theta[k] / 2 - shift[i, k])
                height += (_HALF_DF + n_scales / 2) * math.log(1 + length / (2 * _HALF_DF)) - length / 2
                place = min(max((residual - _TILT_ORIGIN) / _TILT_SPACING, 0.0), tilt.shape[1] - 1.001)
                node = int(place)
                height += tilt[m, node] + (place - node) * (tilt[m, node + 1] - tilt[m, node])
                if not proposal or height >= current or current - height < rng.standard_exponential():
                    current, sums[i, m] = height, residual
                    for k in range(n_scales):
                        values[i, m, k] = theta[k]
