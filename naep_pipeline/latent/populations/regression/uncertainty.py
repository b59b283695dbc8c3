"""The posterior of a fitted latent regression's parameters, from which each set of plausible values takes its own.

The direct contrasts and the variances are drawn together, under each student's own information. Where a test is too
hard or too easy their errors are strongly correlated, since the responses fix only one tail of the distribution.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve, eigh

from naep_pipeline._core.compiled import Floats
from naep_pipeline.latent.populations.regression.effects import STEADYING, exact_information, stacked_precision
from naep_pipeline.latent.populations.regression.parameters import lower_triangle
from naep_pipeline.latent.populations.regression.population import Regression, RegressionStep
from naep_pipeline.latent.populations.regression.variances import VARIANCE_PRIOR_PRECISION
from naep_pipeline.latent.posteriors.moments import STUDENTS_A_PIECE
from naep_pipeline.parallel import chunks, map_threads

_STEADYING_STUDENTS = 20.0  # of average information, beside products of scores, which are noisy in a small group
_LARGEST_CHANGE = 0.8  # of a variance, as a share of it
_LARGEST_ALLOWANCE = 0.85


class DrawnParameters(NamedTuple):
    """The errors of Γ and of the schools' effects; each group's residual covariance; and α."""

    coefficient_errors: Floats
    school_errors: Floats
    covariances: Floats
    variance_coefficients: Floats


class ParameterPosterior:
    """A normal approximation to the posterior of a `regression`, at the `step` where it converged.

    The variance parameters η are α and the entries of E in each group's `Σ = B (I + E) B'`, with B the canonical basis.
    η is drawn from its marginal posterior, and the direct coefficients given it.
    """

    def __init__(self, regression: Regression, step: RegressionStep) -> None:
        self._regression, self._scores, self._equations = regression, step.scores, step.equations
        design, parameters, (basis, reliability) = regression.design, regression.parameters, self._directions
        self._bases = parameters.group_roots @ np.linalg.solve(parameters.root, basis)
        self._units = _symmetric_units(len(basis))
        average = np.kron(np.eye(design.n_direct), np.linalg.inv((basis / reliability) @ basis.T))
        penalty = np.transpose([model.penalty[: design.n_direct] for model in step.equations.models])
        prior = stacked_precision(penalty, basis)

        exact = exact_information(design.direct, design.weights, step.scores.information)
        self._direct_root = _relative_root(exact, prior + STEADYING * average, lambda ratio: 1 / (ratio + 1))
        self._weighting_root = np.kron(self._cost_of_weighting(), basis / np.sqrt(reliability))

        products, split = self._products_of_scores(), len(prior)
        steadied = cho_factor(products[:split, :split] + prior + _STEADYING_STUDENTS * average)
        self._slopes = cho_solve(steadied, products[:split, split:])
        information = self._variance_information(products[split:, split:] - products[split:, :split] @ self._slopes)
        self._variance_root = np.linalg.inv(np.linalg.cholesky(information)).T

    def draw(self, rng: np.random.Generator, *, hold_variances: bool = False) -> DrawnParameters:
        """One set of parameters."""
        design, parameters, n_scales = self._regression.design, self._regression.parameters, self._bases.shape[1]
        change = self._variance_root @ rng.standard_normal(len(self._variance_root)) * (not hold_variances)
        of_covariances, of_groups = np.split(change, [len(self._bases) * len(self._units)])
        values, vectors = np.linalg.eigh(
            (of_covariances.reshape(len(self._bases), -1) @ self._units).reshape(self._bases.shape)
        )
        factors = (vectors * (1 + values.clip(-_LARGEST_CHANGE, _LARGEST_CHANGE))[:, None]) @ vectors.mT
        if not hold_variances:
            kept = np.sqrt(1 - self._allowance())
            factors *= np.outer(kept, kept)
        of_covariances[:] = ((factors - np.eye(n_scales)).reshape(len(factors), -1) @ self._units.T).ravel()

        coefficients, schools = self._equations.draw(design, rng)
        own, of_weighting = rng.standard_normal((2, len(self._direct_root)))
        direct = self._direct_root @ own + self._weighting_root @ of_weighting - self._slopes @ change
        coefficients[: design.n_direct] += direct.reshape(-1, n_scales)
        covariances = self._bases @ factors @ self._bases.mT
        return DrawnParameters(coefficients, schools, covariances, parameters.variance_coefficients + of_groups)

    def variance_factors(self, rows: slice, variance_coefficients: Floats) -> Floats:
        """`(n_students, n_sets)`: `exp(α'z)` for these drawn α, scaled so that their errors add nothing on average."""
        z = self._regression.design.variance_predictors[rows]
        errors = z @ self._variance_root[len(self._bases) * len(self._units) :]
        return np.exp(z @ variance_coefficients.T - (errors * errors).sum(axis=1, keepdims=True) / 2)

    def variance_of_means(self, reliability: Floats) -> Floats:
        """Of each student's prior mean in the scales' common direction, over Σ; from each one's `reliability` there."""
        design, model = self._regression.design, self._equations.models[-1]
        average, size = self._equations.reliability[-1], design.weights.sum()
        of_all = (model.predictor_df.sum() + model.school_df.sum()) / (size * average)
        if design.school is None:
            return np.full(len(reliability), of_all)
        of_schools = design.school_weight / model.school_information
        beyond_average = design.school_sums(reliability[:, None] - average)[:, 0]
        own = design.school_weight / np.maximum(model.school_information + beyond_average, model.school_information / 4)
        return own[design.school] + max(of_all - design.school_size @ of_schools / size, 0)

    @property
    def _directions(self) -> tuple[Floats, Floats]:
        return self._equations.basis, self._equations.reliability

    def _allowance(self) -> Floats:
        """The share of Σ, in each direction, that makes way for the noise of the unshrunk coefficients.

        Each adds twice the variance of measurement, over n, to the values': once as estimated and once as drawn.
        """
        design, reliability = self._regression.design, self._equations.reliability
        if not self._regression.shrinkage:
            return np.zeros(len(reliability))
        unshrunk = design.n_direct + design.n_promoted
        return np.minimum(2 * unshrunk / (design.weights.sum() * reliability * (1 + reliability)), _LARGEST_ALLOWANCE)

    def _cost_of_weighting(self) -> Floats:
        """A root of what the design's weights add to the direct coefficients' covariance, beyond the groups' own."""
        design = self._regression.design
        weighted = (design.direct * design.population_weights[:, None]) @ design.direct_rescaling.T
        gram = design.gram[: design.n_direct, : design.n_direct]
        return _relative_root(weighted.T @ weighted - gram, gram + STEADYING * np.eye(len(gram)), lambda ratio: ratio)

    def _student_scores(self, rows: slice) -> Floats:
        """`(n_students, n_parameters)`: for the direct coefficients, and then for η."""
        design, parameters = self._regression.design, self._regression.parameters
        score, group, z = self._scores.score[rows], design.group[rows], design.variance_predictors[rows]
        by_covariance = score[:, :, None] * score[:, None, :] - self._scores.information[rows]
        by_covariance *= np.exp(z @ parameters.variance_coefficients)[:, None, None] / 2
        by_group, by_level = np.zeros((len(score), len(self._bases), len(self._units))), np.empty((len(score), 1))
        for number, basis in enumerate(self._bases):
            members = group == number
            canonical = by_covariance[members].reshape(-1, basis.size) @ np.kron(basis, basis)
            by_group[members, number] = canonical @ self._units.T
            by_level[members, 0] = canonical[:, :: len(basis) + 1].sum(axis=1)
        by_direct = design.direct[rows, :, None] * score[:, None, :]
        return np.hstack([by_direct.reshape(len(score), -1), by_group.reshape(len(score), -1), z * by_level])

    def _products_of_scores(self) -> Floats:
        weights = self._regression.design.weights

        def product(rows: slice) -> Floats:
            scaled = self._student_scores(rows) * np.sqrt(weights[rows, None])
            return scaled.T @ scaled

        pieces = chunks(len(weights), max(STUDENTS_A_PIECE, len(weights) // 16))
        return np.sum(map_threads(product, pieces), axis=0)

    def _variance_information(self, observed: Floats) -> Floats:
        """About η: what the products of scores give, steadied by the average information, and the priors'."""
        design, (basis, reliability) = self._regression.design, self._directions
        of_one = (self._units * np.outer(reliability, reliability).ravel()) @ self._units.T / 2
        average = block_diag(
            np.kron(np.diag(design.group_size), of_one), reliability @ reliability / 2 * design.variance_gram
        )
        of_covariance = self._units @ self._regression.covariance_prior.terms(basis)[1] @ self._units.T / 2
        prior = block_diag(
            *[of_covariance] * len(self._bases), VARIANCE_PRIOR_PRECISION * np.eye(len(design.variance_gram))
        )
        share = 1 / (1 + design.weights.sum() / len(observed))  # a student for each parameter
        return (1 - share) * observed + share * average + prior


def _relative_root(matrix: Floats, unit: Floats, variance: Callable[[Floats], Floats]) -> Floats:
    """A root of the covariance that is `variance(λ) / unit` wherever `matrix` is λ times `unit`, with λ at least 0.

    It is continuous in the matrices, so that under one seed a small change of the model moves the draws little.
    """
    ratios, vectors = eigh(matrix, unit)
    return (vectors * np.sqrt(variance(np.maximum(ratios, 0)))) @ vectors.T @ np.linalg.cholesky(unit)


def _symmetric_units(size: int) -> Floats:
    """An orthonormal basis of the symmetric matrices, each flattened."""
    rows, columns = lower_triangle(size)
    halves = np.eye(size)[rows, :, None] * np.eye(size)[columns, None, :]
    units = (halves + halves.mT).reshape(len(rows), -1)
    return units / np.linalg.norm(units, axis=1, keepdims=True)
