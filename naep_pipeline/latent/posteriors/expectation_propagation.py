"""Posterior moments by expectation propagation (Minka, 2001).

The likelihood factors by subscale, so each factor is stood in for by a Gaussian site, `exp(shift·θ - precision·θ²/2)`.
A site is refitted from a one-dimensional quadrature of its factor times the rest of the posterior, which is called the
cavity. What pairs of non-Gaussian factors do together is added at the end, from their third and fourth cumulants
(Opper, Paquet and Winther, 2013).
"""

import math

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers, kernel
from naep_pipeline.latent.posteriors.moments import MomentMethod, Moments, StudentPriors
from naep_pipeline.latent.space import Grid

_LOWEST_LOG = -80  # of a likelihood, below its peak: single precision holds no less
_NEGLIGIBLE = 1e-7
_MOST_WIDENING = 5.0  # a 3PL site can have negative precision
_SETTLED = 1e-3  # a sweep that moves no mean further than this leaves an error some 50 times smaller
_MOST_SWEEPS = 8
_RESTORE_NARROWING, _RESTORE_WIDENING = -2, -1  # two sweeps that put the stored sites back, before any is refitted


class ExpectationPropagation(MomentMethod):
    """The sites start flat, and each EM step starts from those of the last.

    Parameters
    ----------
    grid, answered
        As for any `MomentMethod`.
    pair_corrections : bool
        Without them, the moments are rougher, but give the exact gradient of the log-likelihood that it reports.
    """

    def __init__(self, grid: Grid, answered: Booleans, pair_corrections: bool = True) -> None:
        super().__init__(grid, answered)
        self._pair_corrections = pair_corrections
        self._sites: Floats = np.zeros((2, *answered.shape))  # the precisions, and the shifts

    def load(self, table: Floats) -> None:
        """Keep each likelihood relative to its peak."""
        log_peak = table.max(axis=2, keepdims=True)
        table -= log_peak
        self._table = np.exp(np.maximum(table, _LOWEST_LOG, out=table), out=table)
        self._log_peak = log_peak.sum(axis=(0, 2), dtype=float)

    def moments(self, prior: StudentPriors) -> Moments:
        """Under these priors."""
        found, self._sites = Moments.empty(*prior.mean.shape), self._sites.copy()
        likelihoods, (precision, shift) = (self._table, self.answered, self.grid.origin, self.grid.spacing), self._sites
        arguments = *likelihoods, *prior, self._pair_corrections, precision, shift, *found
        _propagate(*arguments)
        return found._replace(log_marginal=found.log_marginal + self._log_peak)

    def stand_ins(self, prior: StudentPriors, moments: Moments) -> tuple[Floats, Floats]:
        """The sites."""
        precision, shift = self._sites
        return precision, shift


@kernel
def _propagate(
    table: Floats,
    answered: Booleans,
    origin: float,
    spacing: float,
    prior_mean: Floats,
    prior_covariance: Floats,
    group: Integers,
    variance_factor: Floats,
    pair_corrections: bool,
    site_precision: Floats,
    site_shift: Floats,
    mean: Floats,
    covariance: Floats,
    log_marginal: Floats,
) -> None:
    n_scales, last = mean.shape[1], table.shape[2] - 1
    regression, skewness, kurtosis = np.empty(n_scales), np.empty(n_scales), np.empty(n_scales)
    site_height, site_exponent, work = np.empty(n_scales), np.empty(n_scales), np.empty((n_scales + 1, n_scales))
    for i in range(len(mean)):
        for k in range(n_scales):
            mean[i, k], skewness[k], kurtosis[k] = prior_mean[i, k], 0.0, 0.0
            for m in range(n_scales):
                covariance[i, k, m] = variance_factor[i] * prior_covariance[group[i], k, m]
        volume = 1.0  # the posterior covariance's determinant over the prior's
        for sweep in range(_RESTORE_NARROWING, _MOST_SWEEPS):
            moved = 0.0
            for k in range(n_scales):
                if not answered[i, k] or (sweep < 0 and (site_precision[i, k] >= 0) != (sweep == _RESTORE_NARROWING)):
                    continue
                variance = covariance[i, k, k]
                if sweep < 0:
                    site_precision[i, k] = max(site_precision[i, k], (1 / _MOST_WIDENING - 1) / variance)
                    new_variance = variance / (1 + site_precision[i, k] * variance)
                    new_mean = new_variance * (mean[i, k] / variance + site_shift[i, k])
                else:
                    precision = 1 / variance - site_precision[i, k]  # of the cavity, as is `shift`
                    shift = mean[i, k] / variance - site_shift[i, k]
                    if not precision * variance_factor[i] * prior_covariance[group[i], k, k] * _MOST_WIDENING > 1:
                        # The cavity is all but improper, so the site stays, and meets its factor at the mean.
                        site_height[k] = table[k, i, min(max(int((mean[i, k] - origin) / spacing + 0.5), 0), last)]
                        site_exponent[k] = mean[i, k] * (site_precision[i, k] * mean[i, k] / 2 - site_shift[i, k])
                        continue
                    centre = min(max((shift / precision - origin) / spacing, -1e4), 1e4)
                    node = math.floor(centre + 0.5)
                    total, first, second, third, fourth = _quadrature(table, k, i, node, centre, precision * spacing**2)
                    new_mean, new_variance = origin + (node + first) * spacing, second * spacing * spacing
                    sd = math.sqrt(second)
                    skewness[k], kurtosis[k] = third / (second * sd), fourth / (second * second) - 3
                    site_precision[i, k], site_shift[i, k] = (
                        1 / new_variance - precision,
                        new_mean / new_variance - shift,
                    )
                    # Times height·exp(exponent), the site has the same integral over the cavity as its factor.
                    theta = origin + node * spacing
                    site_height[k] = total / (sd * math.sqrt(2 * math.pi))
                    site_exponent[k] = theta * (shift - precision * theta / 2) - new_mean * new_mean / new_variance / 2

                # The other subscales follow by regression on this one.
                change, widening = new_mean - mean[i, k], new_variance - variance
                moved, volume = max(moved, abs(change), abs(widening)), volume * new_variance / variance
                for m in range(n_scales):
                    regression[m] = covariance[i, k, m] / variance
                for m in range(n_scales):
                    mean[i, m] += regression[m] * change
                    for r in range(n_scales):
                        covariance[i, m, r] += regression[m] * regression[r] * widening
            if sweep >= 0 and (moved < _SETTLED or n_scales == 1):
                break

        # The marginal likelihood is the integral of the prior times the scaled sites.
        height, exponent = math.sqrt(volume), 0.0
        for k in range(n_scales):
            if answered[i, k]:
                gradient = site_shift[i, k] - site_precision[i, k] * mean[i, k]
                exponent += site_exponent[k] + (site_shift[i, k] * mean[i, k] + gradient * prior_mean[i, k]) / 2
                height *= site_height[k]
                if height < 1e-200:
                    height, exponent = 1.0, exponent + math.log(height)
        log_marginal[i] = math.log(height) + exponent
        if pair_corrections:
            _add_pair_corrections(i, skewness, kurtosis, work, mean, covariance)


@kernel
def _quadrature(
    table: Floats, k: int, i: int, node: int, centre: float, precision: float
) -> tuple[float, float, float, float, float]:
    """The total, the mean from `node`, and three central moments of a factor times its cavity, in units of the grid.

    The walk goes outward from `node`, where the cavity's density counts as 1. That density follows by recurrence, and
    bounds what is left.
    """
    last, precision = table.shape[2] - 1, min(max(precision, 1e-5), 30.0)
    decay = math.exp(-precision)
    ratio_up = math.exp(precision * (centre - node - 0.5))
    ratio_down = decay / ratio_up
    density_up, density_down, distance = ratio_up, ratio_down, 1.0
    total = np.float64(table[k, i, min(max(node, 0), last)])
    first = second = third = fourth = 0.0
    up, down = node + 1, node - 1
    while density_up + density_down > _NEGLIGIBLE * total:
        high = density_up * table[k, i, np.uint64(min(max(up, 0), last))]
        low = density_down * table[k, i, np.uint64(min(max(down, 0), last))]
        total += high + low
        first += (high - low) * distance
        second += (high + low) * distance * distance
        third += (high - low) * distance * distance * distance
        fourth += (high + low) * distance * distance * distance * distance
        ratio_up, ratio_down = ratio_up * decay, ratio_down * decay
        density_up, density_down = density_up * ratio_up, density_down * ratio_down
        up, down, distance = up + 1, down - 1, distance + 1
    first, second, third, fourth = first / total, second / total, third / total, fourth / total
    fourth -= first * (4 * third - first * (6 * second - 3 * first * first))
    third -= first * (3 * second - 2 * first * first)
    return total, first, max(second - first * first, 1e-3), third, fourth


@kernel
def _add_pair_corrections(i: int, l3: Floats, l4: Floats, work: Floats, mean: Floats, V: Floats) -> None:
    """Correct student i's mean and covariance V for pairs of subscales k ≠ m.

    With `l3 = κ3 / v³` and `l4 = κ4 / v⁴`, the mean gains `Σ V_k l4_k l3_m V_km³ / 6`, and the covariance gains
    `Σ V_k V_m' l3_k l3_m V_km² / 2`. `l3` and `l4` come in as the skewness and the excess kurtosis, and are capped
    where the expansion would fail.
    """
    n_scales = len(l3)
    for k in range(n_scales):
        l3[k] = min(max(l3[k], -1.0), 1.0) / (V[i, k, k] * math.sqrt(V[i, k, k]))
        l4[k] = min(l4[k], 1.5) / (V[i, k, k] * V[i, k, k])
    work[:] = 0.0
    for k in range(n_scales):
        gradient = 0.0
        for m in range(n_scales):
            pair = l3[m] * V[i, k, m] * V[i, k, m] * (k != m)
            gradient += l4[k] * pair * V[i, k, m] / 6
            for r in range(n_scales):
                work[r, k] += l3[k] * pair * V[i, r, m] / 2
        for r in range(n_scales):
            mean[i, r] += V[i, k, r] * gradient
    for k in range(n_scales):
        for r in range(n_scales):
            total = 0.0
            for m in range(n_scales):
                total += V[i, k, m] * work[r, m]
            work[n_scales, r] = total
        for r in range(n_scales):
            V[i, k, r] += work[n_scales, r]
