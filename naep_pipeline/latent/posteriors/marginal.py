"""Each student's posterior of the sum of their subscales, as weights on a few nodes.

The nodes lie along lines through the posterior. What is left of θ given the sum is integrated by importance sampling
from the normal approximation, with the same points at every node, so that the weights are smooth in the sum.
"""

import math

import numpy as np

from naep_pipeline._core.compiled import Floats, kernel
from naep_pipeline.latent.posteriors.moments import Moments, StudentPriors
from naep_pipeline.latent.space import Grid

_EVEN = np.linspace(-3.6, 3.6, 15) / 2.2
_NODES, _WIDTHS = 2.2 * np.sinh(_EVEN), np.cosh(_EVEN)  # in posterior SDs: wider apart in the tails, which can be long
_ANTITHETIC_PAIRS = 2


def posterior_of_sum(
    table: Floats, grid: Grid, prior: StudentPriors, posterior: Moments, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The sum of the residuals `θ - μ` at each node, and its probability: both `(n_students, n_nodes)`.

    table: (n_scales, n_students, n_nodes), the log-likelihoods on `grid`.
    """
    root = np.linalg.cholesky(posterior.covariance)
    sd = np.sqrt(posterior.covariance.sum(axis=(1, 2)))[:, None]
    along = root.sum(axis=1) / sd  # in the whitened space
    across = rng.standard_normal((len(root), _ANTITHETIC_PAIRS, root.shape[1]))
    across -= (across @ along[:, :, None]) * along[:, None]
    across = np.concatenate([across, -across], axis=1)

    residual, direction = posterior.mean - prior.mean, posterior.covariance.sum(axis=2) / sd
    centres, precision = residual[:, None] + across @ root.mT, prior.precisions()
    pull = centres @ precision
    # The log of the prior over the proposal is a parabola along each line.
    level = (np.einsum("irk,irk->ir", across, across) - np.einsum("irk,irk->ir", pull, centres)) / 2
    slope = np.einsum("irk,ik->ir", pull, direction)
    curvature = np.einsum("ik,ikm,im->i", direction, precision, direction)
    weights = np.zeros((len(root), len(_NODES)))
    lines = centres + prior.mean[:, None], direction, _NODES
    _add_lines(table, grid.origin, grid.spacing, *lines, level, slope, curvature, weights)
    weights *= _WIDTHS
    return residual.sum(axis=1, keepdims=True) + sd * _NODES, weights / weights.sum(axis=1, keepdims=True)


@kernel
def _add_lines(
    table: Floats,
    origin: float,
    spacing: float,
    centres: Floats,
    direction: Floats,
    nodes: Floats,
    level: Floats,
    slope: Floats,
    curvature: Floats,
    weights: Floats,
) -> None:
    n_students, n_lines, n_scales = centres.shape
    logs = np.empty((n_lines, len(nodes)))
    for i in range(n_students):
        for r in range(n_lines):
            for j in range(len(nodes)):
                total = level[i, r] - nodes[j] * (slope[i, r] + nodes[j] * curvature[i] / 2)
                for k in range(n_scales):  # each log-likelihood, by a parabola through three of its nodes
                    place = (centres[i, r, k] + nodes[j] * direction[i, k] - origin) / spacing
                    place = min(max(place, 0.5), table.shape[2] - 1.501)
                    node = int(place + 0.5)
                    low, middle, high, t = table[k, i, node - 1], table[k, i, node], table[k, i, node + 1], place - node
                    total += middle + t * (high - low + t * (high + low - 2 * middle)) / 2
                logs[r, j] = total
        peak = logs.max()
        for r in range(n_lines):
            for j in range(len(nodes)):
                weights[i, j] += math.exp(logs[r, j] - peak)
