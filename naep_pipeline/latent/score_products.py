"""Sums over students of products of their scores, from which information matrices are made.

A student's score for an item's coefficient is a function of θ. It is expanded in the orthonormal polynomials of their
posterior: the constant term is its posterior mean, and the others make up its posterior covariance.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline.items.coefficients import SMALLEST_PROBABILITY
from naep_pipeline.items.unknowns import HELD
from naep_pipeline.latent.model import Subtest


class ScoreProducts:
    """Adds up the products that involve an item. Each free coefficient has a position, and the population's follow.

    A coefficient has its own position even where it is the same parameter as another.

    Parameters
    ----------
    subtests : sequence of Subtest
        All on the same grid.
    n_population : int
        The number of the population's parameters.
    """

    def __init__(self, subtests: Sequence[Subtest], n_population: int) -> None:
        self._subtests, self.n_coefficients = subtests, 0
        self.positions: list[Integers] = []
        for subtest in subtests:
            is_free = subtest.parameter_map.is_free
            self.positions.append(
                np.where(is_free, self.n_coefficients - 1 + is_free.cumsum().reshape(is_free.shape), HELD)
            )
            self.n_coefficients += int(is_free.sum())
        self.size = self.n_coefficients + n_population

        # The subtests' free items, stacked, and padded to the most coefficients and scores.
        self._is_estimated = [(position != HELD).any(axis=1) for position in self.positions]
        self._subtest_of = np.repeat(np.arange(len(subtests)), [np.count_nonzero(each) for each in self._is_estimated])
        width, n_scores = np.max(
            [(each.coefficients.values.shape[1], each.curves.probability.shape[1]) for each in subtests], axis=0
        )
        self._position = np.full((len(self._subtest_of), width), HELD)
        self._log_gradient = np.zeros((*self._position.shape, n_scores, len(subtests[0].grid)))
        for k in np.unique(self._subtest_of):
            (probability, gradient), own, rows = subtests[k].curves, self._is_estimated[k], self._subtest_of == k
            self._position[rows, : gradient.shape[1]] = self.positions[k][own]
            log_gradient = gradient[own] / np.maximum(probability[own], SMALLEST_PROBABILITY)[:, None]
            self._log_gradient[rows, : gradient.shape[1], : gradient.shape[2]] = log_gradient
        self._max_score = np.concatenate(
            [each.coefficients.max_score[own] for each, own in zip(subtests, self._is_estimated, strict=True)]
        )

    def add(
        self,
        products: Floats,
        rows: slice,
        weights: Floats,
        node_weights: Floats,
        coupling: Floats,
        population: Floats,
        population_position: Integers,
    ) -> None:
        """Add these students' part to the lower triangle of `products`.

        node_weights: (n_subtests, n_students, n_terms, n_nodes), from `polynomial_weights`.
        coupling: (n_students, n_subtests * n_terms, the same), what multiplies each product of two terms.
        population: (n_students, n_own, n_subtests * n_terms), likewise for a term and a parameter of the population.
        population_position: (n_students, n_own), where each of those stands among the population's.
        """
        scores = [
            each.likelihood.scores[own, rows] for each, own in zip(self._subtests, self._is_estimated, strict=True)
        ]
        items = self._subtest_of, self._max_score, self._position, self._log_gradient
        students = np.vstack(scores).T, weights, node_weights, coupling, population
        position = self.n_coefficients + population_position
        arguments: list[Any] = [*items, *map(np.ascontiguousarray, (*students, position)), products]
        _add_products(*arguments)


def polynomial_weights(posterior: Floats, theta: Floats, degree: int) -> Floats:
    """`(n_students, degree, n_nodes)`: each posterior times its orthonormal polynomials, from the linear one up."""
    weights = np.empty((len(posterior), degree, len(theta)))
    _fill_polynomials(posterior, theta, weights)
    return weights


@kernel
def _fill_polynomials(posterior: Floats, theta: Floats, weights: Floats) -> None:
    """By Stieltjes's recurrence."""
    present, before = np.empty(len(theta)), np.empty(len(theta))
    for i in range(len(posterior)):
        for q in range(len(theta)):
            present[q], before[q] = 1.0, 0.0
        norm = 0.0
        for degree in range(weights.shape[1]):
            centre, squares = 0.0, 0.0
            for q in range(len(theta)):
                centre += posterior[i, q] * theta[q] * present[q] * present[q]
            for q in range(len(theta)):
                present[q], before[q] = (theta[q] - centre) * present[q] - norm * before[q], present[q]
                squares += posterior[i, q] * present[q] * present[q]
            norm = math.sqrt(squares) + 1e-12
            for q in range(len(theta)):
                present[q] /= norm
                weights[i, degree, q] = posterior[i, q] * present[q]


@kernel
def _add_products(
    subtest_of: Integers,
    max_score: Integers,
    item_position: Integers,
    log_gradient: Floats,
    scores: Floats,
    weights: Floats,
    node_weights: Floats,
    coupling: Floats,
    population: Floats,
    population_position: Integers,
    products: Floats,
) -> None:
    """Only the coefficients of each student's own items are touched."""
    n_subtests, _, n_terms, n_nodes = node_weights.shape
    terms, position = np.empty((n_terms, len(products))), np.empty(len(products), dtype=np.uint32)
    ends, row = np.empty(n_subtests + 1, dtype=np.uint64), np.empty(len(products))
    for i in range(len(scores)):
        count, ends[:] = 0, 0
        for j in range(scores.shape[1]):
            if math.isnan(scores[i, j]):
                continue
            k, below = subtest_of[j], min(int(scores[i, j]), max_score[j] - 1)
            credit = scores[i, j] - below
            for u in range(item_position.shape[1]):
                if item_position[j, u] != HELD:
                    for term in range(n_terms):
                        total = 0.0
                        for q in range(n_nodes):
                            lower, upper = log_gradient[j, u, below, q], log_gradient[j, u, below + 1, q]
                            total += node_weights[k, i, term, q] * ((1 - credit) * lower + credit * upper)
                        terms[term, count] = total
                    position[count] = item_position[j, u]
                    count += 1
            ends[k + 1 :] = count

        # A row is a coefficient's, up to the diagonal, or else a population parameter's.
        own_subtest = 0
        for u in range(count + population.shape[1]):
            while u < count and u >= ends[own_subtest + 1]:
                own_subtest += 1
            length = np.uint64(min(u + 1, count))
            for v in range(length):
                row[v] = 0.0
            for k in range(own_subtest + 1):
                for term in range(n_terms):
                    factor, column = 0.0, k * n_terms + term
                    if u < count:
                        for own in range(n_terms):
                            factor += terms[own, u] * coupling[i, own_subtest * n_terms + own, column]
                    else:
                        factor = population[i, u - count, column]
                    if factor:
                        for v in range(ends[k], min(ends[k + 1], length)):
                            row[v] += factor * terms[term, v]
            target = position[u] if u < count else np.uint32(population_position[i, u - count])
            for v in range(length):
                products[target, position[v]] += weights[i] * row[v]
