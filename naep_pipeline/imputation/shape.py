"""The shape of the residuals, which the normal model leaves out and the draws put back.

It acts on z, the standardised sum of a student's residuals over the subscales. Under skew or two modes a normal fit
gets means and SDs wrong too, wherever the test measures poorly. So z is given the model

    z = b'x + exp(a'g) u,        u has the density  φ(u) exp(s'h(u)) / Z(s),

where x holds the direct contrasts, g a constant and the reporting groups, and h four smooth functions from the third
degree up (Efron, 2016, Biometrika 103, 1-20). The prior variance of s is estimated, so without evidence u stays normal.
"""

import math
from typing import NamedTuple

import numpy as np

from naep_pipeline._core.acceleration import Update, find_fixed_point
from naep_pipeline._core.compiled import Floats, kernel
from naep_pipeline._core.matrices import symmetric_root
from naep_pipeline.latent import Grid
from naep_pipeline.latent.populations.regression import Design
from naep_pipeline.latent.populations.regression.variances import VARIANCE_PRIOR_PRECISION

SHAPE_GRID = Grid(np.linspace(-8, 8, 641))  # of z, and of u
_RELATIVE_SD = np.array([1.0, 0.4, 0.15, 0.1])  # of the prior on each function's coefficient
_USUAL_SD = 0.25  # of the first; worth one degree of freedom
_LOCATION_PRECISION = 2.0  # it keeps a very small group where the normal fit put it
_LONGEST_STEP = 0.3
_TOLERANCE, _MOST_STEPS, _SLACK = 1e-3, 60, 0.7


class Residuals(NamedTuple):
    """Under the normal fit: nodes of each student's z, their probabilities, and the fitted mean's error in z."""

    z: Floats
    probability: Floats
    error_of_origin: Floats


class Shapes(NamedTuple):
    """For each set: b, the groups' a, and the log of z's density over the normal's where both are 0, on the grid."""

    locations: Floats
    log_scales: Floats
    log_ratios: Floats

    @classmethod
    def normal(cls, design: Design, count: int) -> "Shapes":
        """No departure from the fit."""
        sizes = design.n_direct, design.variance_predictors.shape[1], len(SHAPE_GRID)
        return cls(*(np.zeros((count, size)) for size in sizes))


def draw_shapes(design: Design, residuals: Residuals, count: int, rng: np.random.Generator) -> Shapes:
    """Fit the model, and draw a shape for each set."""
    model = _ShapeModel(design, residuals)
    start = np.r_[np.zeros(len(model.precision)), np.log(_USUAL_SD)]
    with np.errstate(all="ignore"):
        found = find_fixed_point(model.update, start, tolerance=_TOLERANCE, max_iterations=_MOST_STEPS, slack=_SLACK)
    if not found.converged:
        return Shapes.normal(design, count)
    estimate, errors = found.point[:-1], model.draw_errors(count, rng)
    drawn, axis, log_ratios = estimate + errors, SHAPE_GRID.axis, []
    for log_scale, error in zip(drawn[:, design.n_direct], errors[:, model.shape], strict=True):
        below, at, above = (_FUNCTIONS @ (estimate[model.shape] + sign * error) for sign in (-1, 0, 1))
        widening = (_log_sd(below) + _log_sd(above)) / 2 - _log_sd(at)  # a follows s to first order only
        u = axis * np.exp(widening - log_scale)
        log_ratios.append(np.interp(u, axis, above) + (axis**2 - u**2) / 2)
    return Shapes(drawn[:, : design.n_direct], drawn[:, design.n_direct + 1 : model.shape.start], np.array(log_ratios))


def _log_sd(tilt: Floats) -> Floats:
    return np.log(np.cov(SHAPE_GRID.axis, aweights=np.exp(tilt - SHAPE_GRID.axis**2 / 2), ddof=0)) / 2


class _ShapeModel:
    """Scoring steps for b, a and s, and the log of s's prior SD, end to end."""

    def __init__(self, design: Design, residuals: Residuals) -> None:
        z, probability, error = residuals
        self._design, self._z = design, z
        self._log_likelihood = np.log(probability + 1e-300) + z * z / 2
        self._groups = np.column_stack([np.ones(len(z)), design.variance_predictors])
        of_scales = np.full(self._groups.shape[1], 4 * VARIANCE_PRIOR_PRECISION)  # a is half a log variance
        self.precision = np.r_[np.full(design.n_direct, _LOCATION_PRECISION), of_scales, _RELATIVE_SD**-2]
        self.shape = slice(len(self.precision) - len(_RELATIVE_SD), len(self.precision))
        self._covariance, self._shape_precision = np.diag(1 / self.precision), self.precision[self.shape]
        # The normal fit balances the groups' scores against its priors and the design's weights. That pull stays.
        normal, level = np.zeros(len(self.precision)), design.n_direct
        scores = self._scores(normal)
        overall = np.average(scores[:, level], weights=design.population_weights)
        self._pull = design.weights @ scores
        self._pull[level : self.shape.start] -= overall * design.weights @ self._groups
        self._pull[self.shape] = 0
        # The fitted means follow the students' own responses, which biases every score, most of all at a test's floor.
        averaged = (self._scores(normal, error) + self._scores(normal, -error)) / 2
        self._pull -= design.weights @ (averaged - scores)

    def update(self, point: Floats) -> Update:
        values, weights, precision = point[:-1], self._design.weights, self.precision.copy()
        precision[self.shape] *= np.exp(-2 * point[-1])
        scores = self._scores(values)
        self._shape_precision = precision[self.shape]
        self._covariance = np.linalg.inv((scores.T * weights) @ scores + np.diag(precision))
        step = self._covariance @ (weights @ scores - self._pull - precision * values)
        step /= max(1.0, np.abs(step).max() / _LONGEST_STEP)
        squares = (((values + step)[self.shape] / _RELATIVE_SD) ** 2).sum()
        df = (1 - precision * self._covariance.diagonal())[self.shape].sum()
        step = np.r_[step, np.log((squares + _USUAL_SD**2) / (df + 1)) / 2 - point[-1]]
        return Update(step, -np.log(np.linalg.norm(step) + 1e-300), 0.0)

    def draw_errors(self, count: int, rng: np.random.Generator) -> Floats:
        """`(count, n_parameters)`: the sampling errors of s, which b and a follow. The regression draws their own."""
        with_shape = self._covariance[self.shape]
        posterior = with_shape[:, self.shape]
        root = symmetric_root(posterior - (posterior * self._shape_precision) @ posterior)
        return rng.standard_normal((count, len(root))) @ root @ np.linalg.solve(posterior, with_shape)

    def _scores(self, values: Floats, shift: Floats | float = 0.0) -> Floats:
        """`(n_students, n_parameters)`."""
        direct, axis = self._design.direct, SHAPE_GRID.axis
        b, a, s = np.split(values, [direct.shape[1], self.shape.start])
        tilt, inverse_scale = _FUNCTIONS @ s, np.exp(-self._groups @ a)
        expected = np.zeros((len(direct), 2 + len(s)))
        tables = tilt, np.gradient(tilt, axis), _FUNCTIONS, SHAPE_GRID.origin, SHAPE_GRID.spacing
        _posterior_means(self._z, self._log_likelihood, direct @ b + shift, inverse_scale, *tables, expected)
        density = np.exp(tilt - axis**2 / 2)
        by_location, by_scale = expected[:, :1] * inverse_scale[:, None], expected[:, 1:2] - 1
        by_shape = expected[:, 2:] - density @ _FUNCTIONS / density.sum()
        return np.hstack([direct * by_location, self._groups * by_scale, by_shape])


@kernel
def _posterior_means(
    z: Floats,
    log_likelihood: Floats,
    location: Floats,
    inverse_scale: Floats,
    tilt: Floats,
    tilt_slope: Floats,
    functions: Floats,
    origin: float,
    spacing: float,
    expected: Floats,
) -> None:
    """Of `ψ(u)`, `u ψ(u)` and `h(u)`, where ψ is minus the slope of u's log density."""
    for i in range(len(z)):
        total = 1e-300
        for j in range(z.shape[1]):
            u = (z[i, j] - location[i]) * inverse_scale[i]
            place = min(max((u - origin) / spacing, 0.0), len(tilt) - 1.001)
            node = int(place)
            t = place - node
            weight = math.exp(log_likelihood[i, j] - u * u / 2 + (1 - t) * tilt[node] + t * tilt[node + 1])
            psi = u - (1 - t) * tilt_slope[node] - t * tilt_slope[node + 1]
            total += weight
            expected[i, 0] += weight * psi
            expected[i, 1] += weight * psi * u
            for k in range(functions.shape[1]):
                expected[i, 2 + k] += weight * ((1 - t) * functions[node, k] + t * functions[node + 1, k])
        for k in range(expected.shape[1]):
            expected[i, k] /= total


def _shape_functions() -> Floats:
    """The h: orthonormal under φ, and nearly so to 1, u and u². They level off, so the tails stay normal."""
    axis = SHAPE_GRID.axis
    levelled, bounded = axis / (1 + (axis / 4.5) ** 8) ** (1 / 8), 3 * np.tanh(axis / 3)
    powers = np.hstack([levelled[:, None] ** np.arange(3), bounded[:, None] ** np.arange(3, 3 + len(_RELATIVE_SD))])
    density = np.exp(-(axis**2) / 2)
    root = np.linalg.cholesky((powers.T * density) @ powers / density.sum())
    return np.ascontiguousarray(np.linalg.solve(root, powers.T).T[:, 3:])


_FUNCTIONS = _shape_functions()
