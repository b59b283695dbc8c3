"""Posterior moments from around the mode: Laplace's method with corrections, and adaptive Gauss-Hermite quadrature.

Both read the log-likelihood and its derivatives from a quintic spline, so they serve every item model.
"""

import math

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers, kernel
from naep_pipeline.latent.posteriors.moments import MomentMethod, Moments, StudentPriors
from naep_pipeline.latent.space import Grid

# Row p holds what each of six neighbouring B-spline coefficients adds to the term in t**p.
_POLYNOMIAL = (
    np.array(
        [
            [1, 26, 66, 26, 1, 0],
            [-5, -50, 0, 50, 5, 0],
            [10, 20, -60, 20, 10, 0],
            [-10, 20, 0, -20, 10, 0],
            [5, -20, 30, -20, 5, 0],
            [-1, 5, -10, 10, -5, 1],
        ]
    )
    / 120
)
_LARGEST_CORRECTION = 0.9


class Laplace(MomentMethod):
    """The mode and the curvature there, with the first-order corrections of Thomas (1993).

    Attributes
    ----------
    mode : ndarray or None
        Each student's under the latest priors, from which the next search starts.
    """

    mode: Floats | None = None

    @staticmethod
    def item_table(log_probability: Floats) -> Floats:
        """The spline's coefficients, which add up over items as the curves do."""
        from scipy.ndimage import spline_filter1d

        margin = 30  # odd reflection carries the slope on, so the ends do not ring
        padded = np.pad(log_probability, [(0, 0), (0, 0), (margin, margin)], mode="reflect", reflect_type="odd")
        return spline_filter1d(padded, 5)[:, :, margin:-margin]

    def load(self, table: Floats) -> None:
        """Keep each student's spline."""
        self._spline = table, self.grid.origin, self.grid.spacing

    def moments(self, prior: StudentPriors) -> Moments:
        """Under these priors."""
        mode = self.mode = (prior.mean if self.mode is None else self.mode).copy()
        precision, derivatives = prior.precisions(), np.empty((5, *mode.shape))
        _find_modes(*self._spline, prior.mean, precision, mode, derivatives)
        log_likelihood, _, second, third, fourth = derivatives
        shift, covariance, log_width = _expansion(precision, second, third, fourth)
        residual = mode - prior.mean
        log_prior = -(np.einsum("ik,ikm,im->i", residual, precision, residual) + prior.log_determinants()) / 2
        return Moments(mode + shift, covariance, log_likelihood.sum(axis=1) + log_prior + log_width)


class GaussHermite(Laplace):
    """A product rule, placed and shaped by each student's Laplace moments (Naylor and Smith, 1982).

    Parameters
    ----------
    grid, answered
        As for every `MomentMethod`.
    nodes : int
        The rule's points in each dimension.
    """

    def __init__(self, grid: Grid, answered: Booleans, nodes: int) -> None:
        super().__init__(grid, answered)
        points, weights = np.polynomial.hermite_e.hermegauss(nodes)
        log_weights = np.log(weights / np.sqrt(2 * np.pi)) + points**2 / 2
        n_scales = answered.shape[1]
        self._rule = Grid(points, n_scales).nodes.T.copy(), Grid(log_weights, n_scales).nodes.sum(axis=0)

    def moments(self, prior: StudentPriors) -> Moments:
        """Under these priors."""
        placed, found = super().moments(prior), Moments.empty(*prior.mean.shape)
        root = np.linalg.cholesky(placed.covariance)
        priors = prior.mean, np.linalg.inv(prior.covariance), prior.group, prior.variance_factor
        arguments = *self._spline, *priors, placed.mean, root, *self._rule, *found
        _integrate(*arguments)
        log_volume = np.log(np.einsum("ikk->ik", root)).sum(axis=1) - prior.log_determinants() / 2
        return found._replace(log_marginal=found.log_marginal + log_volume)


def _expansion(precision: Floats, l2: Floats, l3: Floats, l4: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean less the mode, the covariance, and the log of the posterior's integral over its height.

    `l2, l3, l4` are the log-likelihood's derivatives. With `V = (Σ⁻¹ - diag(l2))⁻¹` and `v = diag(V)`, the shift is
    `s = ½V(l3∘v)` and the covariance `V + VGV`, where `G = diag(½ l4∘v + l3∘s) + ½ (l3 l3')∘V∘V`. Capping both keeps
    the covariance positive. The integral is `|V|^½ (1 + l4·v²/8 + (l3∘v)·s/4 + l3'(V∘V∘V)l3/12)`, without its 2πs.
    """
    identity = np.eye(l2.shape[1])
    concave_variance = np.einsum("ikk->ik", np.linalg.inv(precision - identity * np.minimum(l2, 0)[:, None]))
    most_convex = 0.8 / l2.shape[1] / concave_variance
    V = np.linalg.inv(precision - identity * np.minimum(l2, most_convex)[:, None])
    v = np.einsum("ikk->ik", V)
    s = np.einsum("ikm,im->ik", V, l3 * v) / 2
    s /= np.maximum(np.abs(s / np.sqrt(v)).max(axis=1) / _LARGEST_CORRECTION, 1)[:, None]
    pairs = l3[:, None] * l3[:, :, None] * V**2
    VG = V @ (identity * (l4 * v / 2 + l3 * s)[:, None] + pairs / 2)
    VG /= np.sqrt(np.maximum(np.einsum("ikm,imk->i", VG, VG) / _LARGEST_CORRECTION**2, 1))[:, None, None]
    gain = (v * (l4 * v / 8 + l3 * s / 4)).sum(axis=1) + np.einsum("ikm,ikm->i", pairs, V) / 12
    log_width = np.linalg.slogdet(V)[1] / 2 + np.log1p(gain.clip(-_LARGEST_CORRECTION, _LARGEST_CORRECTION))
    return s, V + VG @ V, log_width


@kernel
def _locate(theta: float, origin: float, spacing: float, n_nodes: int) -> tuple[int, float]:
    """The first of the six nodes around θ, and θ's place between the middle two."""
    place = (theta - origin) / spacing
    place = min(place, n_nodes - 3.000001) if place > 2 else 2.0
    return int(place) - 2, place - int(place)


@kernel
def _value(spline: Floats, k: int, i: int, node: int, t: float, order: int) -> float:
    """The spline's derivative of this order, in units of the grid."""
    total = 0.0
    for power in range(5, order - 1, -1):
        term = 0.0
        for m in range(6):
            term += _POLYNOMIAL[power, m] * spline[k, i, node + m]
        for m in range(order):
            term *= power - m
        total = total * t + term
    return total


@kernel
def _find_modes(
    spline: Floats, origin: float, spacing: float, prior_mean: Floats, precision: Floats, mode: Floats, out: Floats
) -> None:
    """Newton's method with step halving, from the last mode. `out` receives derivatives 0 to 4 at the new one."""
    n_scales = mode.shape[1]
    step, system = np.empty(n_scales), np.empty((n_scales, n_scales + 1))
    for i in range(len(mode)):
        best, size = -np.inf, np.inf
        for _ in range(200):
            height = 0.0
            for k in range(n_scales):
                node, t = _locate(mode[i, k], origin, spacing, spline.shape[2])
                inside = abs(origin + (node + 2 + t) * spacing - mode[i, k]) < 1e-9
                for order in range(5):
                    out[order, i, k] = _value(spline, k, i, node, t, order) / spacing**order * (inside or order == 0)
                prior_gradient = 0.0
                for m in range(n_scales):
                    prior_gradient += precision[i, k, m] * (mode[i, m] - prior_mean[i, m])
                    system[k, m] = precision[i, k, m]
                height += out[0, i, k] - prior_gradient * (mode[i, k] - prior_mean[i, k]) / 2
                system[k, k] -= min(out[2, i, k], 0.0)
                system[k, n_scales] = out[1, i, k] - prior_gradient
            if size < 1e-8:
                break
            if height < best - 1e-10:  # too far: take half of the step back
                size /= 2
                for k in range(n_scales):
                    step[k] /= 2
                    mode[i, k] -= step[k]
                continue
            best, size = height, 0.0  # accepted: solve for the next step by Gauss-Jordan
            for k in range(n_scales):
                for m in range(n_scales):
                    factor = system[m, k] / system[k, k] * (m != k)
                    for r in range(n_scales + 1):
                        system[m, r] -= factor * system[k, r]
            for k in range(n_scales):
                step[k] = system[k, n_scales] / system[k, k]
                mode[i, k] += step[k]
                size = max(size, abs(step[k]))


@kernel
def _integrate(
    spline: Floats,
    origin: float,
    spacing: float,
    prior_mean: Floats,
    precision: Floats,
    group: Integers,
    variance_factor: Floats,
    centre: Floats,
    root: Floats,
    points: Floats,
    log_weights: Floats,
    mean: Floats,
    covariance: Floats,
    log_integral: Floats,
) -> None:
    """The rule's points are `centre + root @ point`. `log_integral` lacks the normal densities' constants."""
    n_points, n_scales = points.shape
    theta, mass = np.empty((n_scales, n_points)), np.empty(n_points)
    for i in range(len(mean)):
        peak = -np.inf
        for q in range(n_points):
            height = log_weights[q]
            for k in range(n_scales):
                theta[k, q] = centre[i, k]
                for m in range(k + 1):
                    theta[k, q] += root[i, k, m] * points[q, m]
                node, t = _locate(theta[k, q], origin, spacing, spline.shape[2])
                height += _value(spline, k, i, node, t, 0)
                for m in range(k + 1):
                    square = (theta[k, q] - prior_mean[i, k]) * (theta[m, q] - prior_mean[i, m])
                    height -= square * precision[group[i], k, m] / variance_factor[i] * (0.5 if m == k else 1.0)
            mass[q], peak = height, max(peak, height)
        total = 0.0
        for q in range(n_points):
            mass[q] = math.exp(mass[q] - peak)
            total += mass[q]
        log_integral[i] = peak + math.log(total)
        for k in range(n_scales):
            first = 0.0
            for q in range(n_points):
                first += mass[q] * theta[k, q]
            mean[i, k] = first / total
            for m in range(k + 1):
                second = 0.0
                for q in range(n_points):
                    second += mass[q] * (theta[k, q] - mean[i, k]) * (theta[m, q] - mean[i, m])
                covariance[i, k, m] = covariance[i, m, k] = second / total
