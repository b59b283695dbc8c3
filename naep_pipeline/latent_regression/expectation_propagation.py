"""Posterior moments by expectation propagation (Minka, 2001).

The likelihood factors by subscale, so each factor is stood in for by a Gaussian site, `exp(shift·θ - precision·θ²/2)`,
which is refitted from a one-dimensional quadrature of the factor times the rest of the posterior (the cavity).
What pairs of non-Gaussian factors do together is added at the end, from their third and fourth cumulants.
"""

import math

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers, kernel
from naep_pipeline.latent_regression.likelihood import Likelihood
from naep_pipeline.latent_regression.posterior import Prior

_NEGLIGIBLE = 1e-7
_MOST_WIDENING = 5.0  # a 3PL site can have negative precision
_SETTLED = 1e-3  # a sweep that moves no mean further than this leaves an error some 50 times smaller
_MOST_SWEEPS = 8


class ExpectationPropagation:
    def __init__(self, likelihood: Likelihood, rows: slice) -> None:
        table = likelihood.tabulate(rows)
        table -= table.max(axis=2, keepdims=True)
        self._table = np.exp(np.maximum(table, -80, out=table), out=table)
        self._answered = likelihood.answered[rows]
        self._origin, self._spacing = float(likelihood.grid[0]), likelihood.spacing
        self._sites = np.zeros((*self._answered.shape, 2))

    def moments(self, prior: Prior) -> tuple[Floats, Floats]:
        mean, covariance = prior.empty_moments()
        self._sites = self._sites.copy()
        _propagate(self._table, self._answered, self._origin, self._spacing, *prior, self._sites, mean, covariance)
        return mean, covariance


@kernel
def _propagate(
    table: Floats,
    answered: Booleans,
    origin: float,
    spacing: float,
    prior_mean: Floats,
    prior_covariance: Floats,
    group: Integers,
    spread: Floats,
    sites: Floats,
    mean: Floats,
    covariance: Floats,
) -> None:
    n_scales, last = mean.shape[1], table.shape[2] - 1
    column, shape, work = np.empty(n_scales), np.empty((n_scales, 2)), np.empty((n_scales + 1, n_scales))
    for i in range(len(mean)):
        for k in range(n_scales):
            mean[i, k], shape[k, 0], shape[k, 1] = prior_mean[i, k], 0.0, 0.0
            for m in range(n_scales):
                covariance[i, k, m] = spread[i] * prior_covariance[group[i], k, m]
        # Sweeps -2 and -1 put back the stored sites, the narrowing ones first; the later ones refit them.
        for sweep in range(-2, _MOST_SWEEPS):
            moved = 0.0
            for k in range(n_scales):
                if not answered[i, k] or (sweep < 0 and (sites[i, k, 0] >= 0) != (sweep == -2)):
                    continue
                variance = covariance[i, k, k]
                if sweep < 0:
                    sites[i, k, 0] = max(sites[i, k, 0], (1 / _MOST_WIDENING - 1) / variance)
                    new_variance = variance / (1 + sites[i, k, 0] * variance)
                    new_mean = new_variance * (mean[i, k] / variance + sites[i, k, 1])
                else:
                    precision = 1 / variance - sites[i, k, 0]
                    if not precision * spread[i] * prior_covariance[group[i], k, k] * _MOST_WIDENING > 1:
                        continue
                    shift = mean[i, k] / variance - sites[i, k, 1]

                    # Walk out from the cavity's centre. Its density follows by recurrence, and bounds what is left.
                    centre = min(max((shift / precision - origin) / spacing, -1e4), 1e4)
                    node = math.floor(centre + 0.5)
                    bend = min(max(precision * spacing * spacing, 1e-5), 30.0)
                    decay = math.exp(-bend)
                    rise = math.exp(bend * (centre - node - 0.5))
                    fall = decay / rise
                    above, below, distance = rise, fall, 1.0
                    total = np.float64(table[k, i, min(max(node, 0), last)])
                    first = second = third = fourth = 0.0
                    up, down = node + 1, node - 1
                    while above + below > _NEGLIGIBLE * total:
                        high = above * table[k, i, np.uint64(min(max(up, 0), last))]
                        low = below * table[k, i, np.uint64(min(max(down, 0), last))]
                        total += high + low
                        first += (high - low) * distance
                        second += (high + low) * distance * distance
                        third += (high - low) * distance * distance * distance
                        fourth += (high + low) * distance * distance * distance * distance
                        rise, fall = rise * decay, fall * decay
                        above, below = above * rise, below * fall
                        up, down, distance = up + 1, down - 1, distance + 1
                    first, second, third, fourth = first / total, second / total, third / total, fourth / total
                    new_mean = origin + (node + first) * spacing
                    fourth -= first * (4 * third - first * (6 * second - 3 * first * first))
                    third -= first * (3 * second - 2 * first * first)
                    second = max(second - first * first, 1e-3)
                    new_variance = second * spacing * spacing
                    shape[k, 0], shape[k, 1] = third / (second * math.sqrt(second)), fourth / (second * second) - 3
                    sites[i, k, 0], sites[i, k, 1] = 1 / new_variance - precision, new_mean / new_variance - shift
                change, widening = new_mean - mean[i, k], new_variance - variance
                moved = max(moved, abs(change), abs(widening))
                for m in range(n_scales):
                    column[m] = covariance[i, k, m] / variance
                for m in range(n_scales):
                    mean[i, m] += column[m] * change
                    for r in range(n_scales):
                        covariance[i, m, r] += column[m] * column[r] * widening
            if sweep >= 0 and (moved < _SETTLED or n_scales == 1):
                break
        _correct(i, shape, work, mean, covariance)


@kernel
def _correct(i: int, shape: Floats, work: Floats, mean: Floats, V: Floats) -> None:
    """With `l3 = κ3 / v³` and `l4 = κ4 / v⁴`, and sums over pairs of different scales, the mean gains
    `Σ V_k l4_k l3_m V_km³ / 6` and the covariance `Σ V_k V_m' l3_k l3_m V_km² / 2`.

    shape: each tilted distribution's skewness and excess kurtosis, capped here where the expansion would fail.
    """
    n_scales = len(shape)
    for k in range(n_scales):
        shape[k, 0] = min(max(shape[k, 0], -1.0), 1.0) / (V[i, k, k] * math.sqrt(V[i, k, k]))
        shape[k, 1] = min(shape[k, 1], 1.5) / (V[i, k, k] * V[i, k, k])
    work[:] = 0.0
    for k in range(n_scales):
        pull = 0.0
        for m in range(n_scales):
            pair = shape[m, 0] * V[i, k, m] * V[i, k, m] * (k != m)
            pull += shape[k, 1] * pair * V[i, k, m] / 6
            for r in range(n_scales):
                work[r, k] += shape[k, 0] * pair * V[i, r, m] / 2
        for r in range(n_scales):
            mean[i, r] += V[i, k, r] * pull
    for k in range(n_scales):
        for r in range(n_scales):
            total = 0.0
            for m in range(n_scales):
                total += V[i, k, m] * work[r, m]
            work[n_scales, r] = total
        for r in range(n_scales):
            V[i, k, r] += work[n_scales, r]
