"""Draws from each student's true posterior, by independence Metropolis-Hastings (Tierney, 1994).

A chain starts from the normal approximation, which is close already. The proposals are Student's t around it, whose
heavy tails bound the ratio of posterior to proposal, so what error is left falls geometrically with each.

Every chain takes the same random numbers whatever it accepts. Under one seed, a small change of the model therefore
changes few of the draws.
"""

import math
from typing import NamedTuple

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline.latent.space import Grid

PROPOSALS = 6
_HALF_DF = 4  # proposals have twice this many degrees of freedom


class PriorsBySet(NamedTuple):
    """For set m, student i has the prior `N(mean[i, m], variance_factor[i, m] / precision[m, group[i]])`, reshaped.

    The shape multiplies that density by a function of z, the student's residuals summed over the subscales and
    multiplied by `inverse_sd[i, m]`. Its log is `log_shape[m]`, at the points of a grid of z.
    """

    mean: Floats
    precision: Floats
    group: Integers
    variance_factor: Floats
    inverse_sd: Floats
    log_shape: Floats


def sample_posteriors(
    table: Floats,
    grid: Grid,
    priors: PriorsBySet,
    shape_grid: Grid,
    normal_likelihoods: tuple[Floats, Floats],
    rng: np.random.Generator,
) -> Floats:
    """Return θ `(n_students, n_sets, n_scales)`.

    table: (n_scales, n_students, n_nodes), the log-likelihoods on `grid`; normal_likelihoods: their stand-ins.
    """
    theta = rng.standard_normal(priors.mean.shape)
    places = grid.origin, grid.spacing, shape_grid.origin, shape_grid.spacing
    arguments = table, *places, *priors, *normal_likelihoods, rng, theta
    _run_chains(*arguments)
    return theta


@kernel
def _run_chains(
    table: Floats,
    origin: float,
    spacing: float,
    shape_origin: float,
    shape_spacing: float,
    prior_mean: Floats,
    prior_precision: Floats,
    group: Integers,
    variance_factor: Floats,
    inverse_sd: Floats,
    log_shape: Floats,
    precision: Floats,
    shift: Floats,
    rng: np.random.Generator,
    values: Floats,
) -> None:
    """`values` comes in as standard normals, from which the chains start."""
    n_students, n_sets, n_scales = values.shape
    root, centre, theta = np.empty((n_scales, n_scales)), np.empty(n_scales), np.empty(n_scales)
    for i in range(n_students):
        for m in range(n_sets):
            # The approximation's precision as a Cholesky factor with its diagonal inverted, and its mean whitened.
            for k in range(n_scales):
                total_shift = shift[i, k]
                for r in range(n_scales):
                    total_shift += prior_precision[m, group[i], k, r] / variance_factor[i, m] * prior_mean[i, m, r]
                for r in range(k + 1):
                    entry = prior_precision[m, group[i], k, r] / variance_factor[i, m]
                    for s in range(r):
                        entry -= root[k, s] * root[r, s]
                    if r < k:
                        root[k, r] = entry * root[r, r]
                        total_shift -= root[k, r] * centre[r]
                    else:
                        root[k, k] = 1 / math.sqrt(entry + precision[i, k])
                centre[k] = total_shift * root[k, k]

            current = -np.inf
            for proposal in range(PROPOSALS + 1):
                t_scale, tolerated = 1.0, 0.0
                if proposal:
                    gamma = 0.0
                    for _ in range(_HALF_DF):
                        gamma += rng.standard_exponential()
                    t_scale, tolerated = math.sqrt(_HALF_DF / gamma), rng.standard_exponential()
                squared_length, log_ratio, z = 0.0, 0.0, 0.0  # the ratio is of the posterior to the proposal
                for k in range(n_scales - 1, -1, -1):
                    whitened = t_scale * rng.standard_normal() if proposal else values[i, m, k]
                    squared_length += whitened * whitened
                    whitened += centre[k]
                    for r in range(k + 1, n_scales):
                        whitened -= root[r, k] * theta[r]
                    theta[k] = whitened * root[k, k]
                    z += (theta[k] - prior_mean[i, m, k]) * inverse_sd[i, m]
                    # The log-likelihood, by a parabola through three nodes, less that of its stand-in.
                    place = min(max((theta[k] - origin) / spacing, 0.5), table.shape[2] - 1.501)
                    node = int(place + 0.5)
                    low, middle, high, t = table[k, i, node - 1], table[k, i, node], table[k, i, node + 1], place - node
                    log_ratio += middle + t * (high - low + t * (high + low - 2 * middle)) / 2
                    log_ratio += theta[k] * (precision[i, k] * theta[k] / 2 - shift[i, k])
                log_ratio += (_HALF_DF + n_scales / 2) * math.log(1 + squared_length / (2 * _HALF_DF))
                log_ratio -= squared_length / 2
                place = min(max((z - shape_origin) / shape_spacing, 0.0), log_shape.shape[1] - 1.001)
                node = int(place)
                log_ratio += log_shape[m, node] + (place - node) * (log_shape[m, node + 1] - log_shape[m, node])
                if not proposal or current - log_ratio < tolerated:
                    current = log_ratio
                    for k in range(n_scales):
                        values[i, m, k] = theta[k]
