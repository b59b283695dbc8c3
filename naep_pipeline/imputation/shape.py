"""The skew of the residuals, which the normal model leaves out and the draws put back.

It acts on z, the standardised sum of a student's residuals over the subscales.
"""

import numpy as np
from scipy.special import log_ndtr

from naep_pipeline._core.compiled import Floats
from naep_pipeline.latent import Grid
from naep_pipeline.latent_regression import LatentRegression

SKEW_GRID = Grid(np.linspace(-8, 8, 321))  # of z
_PRIOR_PRECISION = 4.0
_MOST_SKEW = 0.9  # a skew-normal reaches 0.995


def draw_skews(fit: LatentRegression, z: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Draw from the skewness's posterior, given `z: (n_students, n_sets)` drawn under normal residuals.

    Where the true skewness is s, such draws have `E[z³ - 3z] = s ρ³`, with ρ the student's reliability.
    """
    prior, weights = fit.prior, fit.design.weights
    prior_variance = prior.variance_factor * prior.covariance.sum(axis=(1, 2))[prior.group]
    reliability = 1 - fit.posterior.covariance.sum(axis=(1, 2)) / prior_variance
    precision = weights @ reliability.clip(0) ** 3 / 6 + _PRIOR_PRECISION
    centre = weights @ (z * (z * z - 3)).mean(axis=1) / 6 / precision
    return rng.normal(centre, precision**-0.5, count).clip(-_MOST_SKEW, _MOST_SKEW)


def log_skew_ratios(skews: Floats) -> Floats:
    """`(n_sets, n_points)`: the log of a standardised skew-normal density (Azzalini, 1985) over the normal's."""
    mean = np.cbrt(2 * skews / (4 - np.pi))[:, None]  # of the unshifted variable, in its own SDs
    scale = np.sqrt(1 + mean**2)
    delta = np.sqrt(np.pi / 2) * mean / scale
    x = (SKEW_GRID.axis + mean) / scale
    return (SKEW_GRID.axis**2 - x**2) / 2 + log_ndtr(x * delta / np.sqrt(1 - delta**2))
