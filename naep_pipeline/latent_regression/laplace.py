"""Posterior moments from around the mode: Laplace's method with corrections, and adaptive Gauss-Hermite quadrature.

Both read the log-likelihood and its derivatives from a quintic spline, so they serve every item model.
"""

import math
from itertools import product

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline._core.errors import InputError
from naep_pipeline.data.limits import MAX_QUADRATURE_POINTS
from naep_pipeline.latent_regression.likelihood import Likelihood
from naep_pipeline.latent_regression.posterior import Prior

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
_USUAL_POINTS = 1_100
_LARGEST_CORRECTION = 0.9


class Laplace:
    def __init__(self, likelihood: Likelihood, rows: slice) -> None:
        self._spline = likelihood.tabulate(rows, [_spline(table) for table in likelihood.log_probabilities], np.float64)
        self._origin, self._spacing = float(likelihood.grid[0]), likelihood.spacing
        self._mode: Floats | None = None

    def moments(self, prior: Prior) -> tuple[Floats, Floats]:
        self._mode = (prior.mean if self._mode is None else self._mode).copy()
        precision = np.linalg.inv(prior.covariance)[prior.group] / prior.spread[:, None, None]
        derivatives = np.empty((5, *prior.mean.shape))
        _find_modes(self._spline, self._origin, self._spacing, prior.mean, precision, self._mode, derivatives)
        return _corrected(self._mode, precision, *derivatives[2:])


def nodes_per_scale(asked: int | None, n_scales: int) -> int:
    """The size of the Gauss-Hermite rule in each dimension, if the whole rule is within the limit."""
    nodes = asked or int(np.clip(_USUAL_POINTS ** (1 / n_scales), 3, 21))
    if nodes**n_scales > MAX_QUADRATURE_POINTS:
        raise InputError(
            f"gauss-hermite with {nodes} nodes on {n_scales} scales needs {nodes**n_scales:,} points; the limit "
            f'is {MAX_QUADRATURE_POINTS:,}. Lower [conditioning] nodes, or use posterior = "ep".'
        )
    return nodes


class GaussHermite(Laplace):
    """A product rule, placed and shaped by each student's corrected Laplace moments."""

    def __init__(self, likelihood: Likelihood, rows: slice, nodes: int | None = None) -> None:
        n_scales = len(likelihood.scales)
        nodes = nodes_per_scale(nodes, n_scales)
        super().__init__(likelihood, rows)
        points, weights = np.polynomial.hermite_e.hermegauss(nodes)
        index = np.array(list(product(range(nodes), repeat=n_scales)))
        self._rule = points[index], (np.log(weights) + points**2 / 2)[index].sum(axis=1)

    def moments(self, prior: Prior) -> tuple[Floats, Floats]:
        centre, shape = super().moments(prior)
        mean, covariance = prior.empty_moments()
        students = prior.mean, np.linalg.inv(prior.covariance), prior.group, prior.spread
        _integrate(
            self._spline,
            self._origin,
            self._spacing,
            *students,
            centre,
            np.linalg.cholesky(shape),
            *self._rule,
            mean,
            covariance,
        )
        return mean, covariance


def _spline(table: Floats) -> Floats:
    from scipy.ndimage import spline_filter1d

    margin = 30  # odd reflection carries the slope on, so the ends do not ring
    padded = np.pad(table, [(0, 0), (0, 0), (margin, margin)], mode="reflect", reflect_type="odd")
    return spline_filter1d(padded, 5)[:, :, margin:-margin]


def _corrected(mode: Floats, precision: Floats, l2: Floats, l3: Floats, l4: Floats) -> tuple[Floats, Floats]:
    """With `V = (Σ⁻¹ - diag(l2))⁻¹` and `v = diag(V)`, the mean is `mode + s` and the covariance `V + VGV`, where
    `s = ½V(l3∘v)` and `G = diag(½ l4∘v + l3∘s) + ½ (l3 l3')∘V∘V`. Capping both keeps the covariance positive."""
    identity = np.eye(mode.shape[1])
    room = 0.8 / mode.shape[1] / np.einsum("ikk->ik", np.linalg.inv(precision - identity * np.minimum(l2, 0)[:, None]))
    V = np.linalg.inv(precision - identity * np.minimum(l2, room)[:, None])
    v = np.einsum("ikk->ik", V)
    s = np.einsum("ikm,im->ik", V, l3 * v) / 2
    s /= np.maximum(np.abs(s / np.sqrt(v)).max(axis=1) / _LARGEST_CORRECTION, 1)[:, None]
    VG = V @ (identity * (l4 * v / 2 + l3 * s)[:, None] + l3[:, None] * l3[:, :, None] * V**2 / 2)
    VG /= np.sqrt(np.maximum(np.einsum("ikm,imk->i", VG, VG) / _LARGEST_CORRECTION**2, 1))[:, None, None]
    return mode + s, V + VG @ V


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
                pull = 0.0
                for m in range(n_scales):
                    pull += precision[i, k, m] * (mode[i, m] - prior_mean[i, m])
                    system[k, m] = precision[i, k, m]
                height += out[0, i, k] - pull * (mode[i, k] - prior_mean[i, k]) / 2
                system[k, k] -= min(out[2, i, k], 0.0)
                system[k, n_scales] = out[1, i, k] - pull
            if size < 1e-8:
                break
            if height < best - 1e-10:
                size /= 2
                for k in range(n_scales):
                    step[k] /= 2
                    mode[i, k] -= step[k]
                continue
            best, size = height, 0.0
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
    spread: Floats,
    centre: Floats,
    root: Floats,
    points: Floats,
    log_weights: Floats,
    mean: Floats,
    covariance: Floats,
) -> None:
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
                    height -= square * precision[group[i], k, m] / spread[i] * (0.5 if m == k else 1.0)
            mass[q], peak = height, max(peak, height)
        total = 0.0
        for q in range(n_points):
            mass[q] = math.exp(mass[q] - peak)
            total += mass[q]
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
