"""The students' part of the information, for subscales that are fitted together by expectation propagation.

EP sees each subscale's likelihood through two statistics, `z` and `(z² - 1) / √2` of its standardised θ. Its observed
information follows from how their expectations respond to the parameters (Opper and Winther, 2004). With `Q` their
covariance under the normal approximation, and `T` that under each subscale's own posterior, the response is
`(Q⁻¹ + T⁻¹ - I)⁻¹`. It takes the place of the posterior covariance in Louis's formula.
"""

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline.latent.model import LatentModel
from naep_pipeline.latent.populations.correlated import CorrelatedGroups, trace_products
from naep_pipeline.latent.posteriors.grid import GridPrior, student_posteriors
from naep_pipeline.latent.posteriors.moments import ByMoments, MomentExpectations, Moments
from naep_pipeline.latent.score_products import ScoreProducts, polynomial_weights
from naep_pipeline.parallel import chunks, map_threads

_STUDENTS_A_PIECE, _SHARES = 500, 2  # each share has a matrix of its own, whatever the number of threads


def correlated_products(
    model: LatentModel[CorrelatedGroups], expectations: MomentExpectations, products: ScoreProducts, observed: bool
) -> Floats:
    """The sum of the squares of the scores; or of their covariances, less the groups' curvature. A lower triangle."""
    groups, moments, theta = model.population, expectations.moments, model.subtests[0].grid.axis
    assert isinstance(model.posterior, ByMoments)
    cavities = zip(model.subtests, *model.posterior.cavities(expectations.prior, moments), strict=True)
    posteriors = [student_posteriors(own, GridPrior.of_normals(own.grid, *normals)) for own, *normals in cavities]
    degree = min(3 + int(5 * np.median(np.einsum("ikk->ik", moments.covariance)) ** 0.5), 10)  # narrow ones need few
    n_groups, n_values = groups.values.shape
    correlations = groups.values.size + np.arange(len(groups.correlation_terms))
    position = np.hstack([np.arange(groups.values.size).reshape(-1, n_values), np.tile(correlations, (n_groups, 1))])

    def add_up(pieces: list[slice]) -> Floats:
        total = np.zeros((products.size, products.size))
        of_population = total[products.n_coefficients :, products.n_coefficients :]
        for rows in pieces:
            posterior, group = np.array([of_scale(rows) for of_scale in posteriors]), groups.group[rows]
            weights, own = model.weights[rows], moments.select(rows)
            node_weights = (
                np.array([polynomial_weights(each, theta, degree) for each in posterior])
                if observed
                else posterior[:, :, None]
            )
            size = len(posterior) * node_weights.shape[2]
            coupling, population = np.ones((len(group), size, size)), np.zeros((len(group), position.shape[1], size))
            for g in np.unique(group):
                members = np.flatnonzero(group == g)
                if observed:
                    response = _Response(own.select(members), node_weights[:, members], theta)
                    coupling[members] = response.between_items()
                    population[members], block = response.with_population(groups, g, weights[members])
                else:
                    score = groups.student_scores(g, own.select(members))
                    population[members], block = score[:, :, None], (score.T * weights[members]) @ score
                of_population[np.ix_(position[g], position[g])] += block
            products.add(total, rows, weights, node_weights, coupling, population, position[group])
        return total

    pieces = chunks(len(model.weights), _STUDENTS_A_PIECE)
    total = sum(map_threads(add_up, [pieces[first::_SHARES] for first in range(_SHARES)]), np.zeros(()))
    total[products.n_coefficients :, products.n_coefficients :] += groups.prior_information() * (-1 if observed else 1)
    return total


class _Response:
    """Of some students. The statistics come subscale by subscale, as do the polynomials of `node_weights`."""

    def __init__(self, moments: Moments, node_weights: Floats, theta: Floats) -> None:
        (count, n_students, degree, _), self._moments = node_weights.shape, moments
        self._sd = np.sqrt(np.einsum("ikk->ik", moments.covariance))
        correlation = moments.covariance / self._sd[:, :, None] / self._sd[:, None]
        self._normal = np.zeros((n_students, 2 * count, 2 * count))
        self._normal[:, ::2, ::2], self._normal[:, 1::2, 1::2] = correlation, correlation**2

        # z is the first polynomial. The other statistic is `skew` times it, plus `rest` times the second.
        sd, by_square = node_weights[:, :, 0] @ theta, node_weights[:, :, :2] @ theta**2
        skew = ((by_square[:, :, 0] / sd - 2 * moments.mean.T) / sd / np.sqrt(2)).T
        rest = (by_square[:, :, 1] / sd**2 / np.sqrt(2)).T
        linear, self._to_polynomials = 2 * np.arange(count), np.zeros(self._normal.shape)
        self._to_polynomials[:, linear, linear], self._to_polynomials[:, linear + 1, linear + 1] = 1, 1 / rest
        self._to_polynomials[:, linear + 1, linear] = -skew / rest
        self._excess = self._to_polynomials.mT @ self._to_polynomials - np.eye(2 * count)  # T⁻¹ - I
        self._gain = np.linalg.inv(np.eye(2 * count) + self._normal @ self._excess)
        self._columns, self._size = (degree * np.arange(count)[:, None] + [0, 1]).ravel(), degree * count

    def between_items(self) -> Floats:
        """The covariances of all the polynomials. Those above the second are each subscale's own."""
        coupling = np.tile(np.eye(self._size), (len(self._gain), 1, 1))
        response = self._to_polynomials @ self._gain @ self._normal @ self._to_polynomials.mT
        coupling[:, self._columns[:, None], self._columns] = response
        return coupling

    def with_population(self, groups: CorrelatedGroups, g: int, weights: Floats) -> tuple[Floats, Floats]:
        """Each polynomial's response to group g's parameters, and the log-likelihood's second derivatives by those."""
        v, A = groups.prior_scores(g, self._moments)
        derivatives, count = groups.covariance_derivatives(g), groups.n_scales
        # To the first order, each parameter acts as this change of the prior's mean.
        as_mean = np.concatenate([np.tile(np.eye(count), (len(v), 1, 1)), np.tensordot(v, derivatives, (1, 1))], axis=1)
        prior_share = self._moments.covariance @ np.linalg.inv(groups.covariances[g])
        standardised = prior_share / self._sd[:, :, None]
        direct = np.zeros((len(v), as_mean.shape[1], 2 * count))  # the statistics' response, with the sites held
        direct[:, :, ::2] = as_mean @ standardised.mT
        squares = (standardised[:, :, :, None] * standardised[:, :, None]).reshape(len(v), count, -1)
        direct[:, count:, 1::2] = (squares @ derivatives.reshape(-1, count**2).T).mT / np.sqrt(2)
        full = direct @ self._gain.mT

        def summed(left: Floats, right: Floats) -> Floats:
            return np.tensordot(left * weights[:, None, None], right, ((0, 2), (0, 2)))

        hessian, flat = -summed(as_mean @ A, as_mean) - summed(direct @ self._excess, full), A.reshape(len(A), -1)
        hessian[count:, count:] += trace_products(flat, weights, derivatives.reshape(-1, count**2)) / 2
        by_polynomial = np.zeros((len(v), as_mean.shape[1], self._size))
        by_polynomial[:, :, self._columns] = full @ self._to_polynomials.mT
        return by_polynomial, hessian
