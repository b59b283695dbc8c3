"""A multivariate normal for each group of students, on subscales that are too many for one grid."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline.latent.model import MetricStep, Population, PopulationStep
from naep_pipeline.latent.populations.groups import metric_directions
from naep_pipeline.latent.posteriors.moments import MomentExpectations, Moments, StudentPriors

_LOG_SD_PRECISION = 1.0  # of a weak normal prior, without which a short subscale's SD could run away
_LEAST_SD = 0.25  # a steep barrier keeps an SD from falling far below this, where the grid could not resolve it
_CORRELATION_BARRIER = 0.25  # times log|R|, which it keeps from falling for ever
_STEADYING = 2.0  # students' worth of information lent to each step, so that a tiny group cannot fling it
_LONGEST_STEP = 0.5
_DAMPING = 0.7


class PriorScores(NamedTuple):
    """The derivatives of each student's log marginal by their prior's mean.

    score: (n_students, n_scales), `v = Σ⁻¹ (m - μ)`; information: (n_students, n_scales, n_scales), `Σ⁻¹ - Σ⁻¹ C Σ⁻¹`.
    """

    score: Floats
    information: Floats


@dataclass(frozen=True, eq=False)
class CorrelatedGroups(Population):
    """Each group has means and SDs of its own, and all share the correlations R between subscales.

    The M-step scores with the observed information, which keeps its pace where R is nearly singular.

    Attributes
    ----------
    group : ndarray
        Each student's, counted from 0.
    weights : ndarray
        The model's.
    values : ndarray
        A row for each group: its means, and its log SDs.
    is_free : ndarray
        Which of `values` are estimated. Those that are not must be one group's.
    correlation_terms : ndarray
        From `terms_of`.
    prior_weight : ndarray
        How many times each group's priors count.

    References
    ----------
    Adams, Wilson and Wang (1997), Applied Psychological Measurement 21, 1-23.
    """

    group: Integers
    weights: Floats
    values: Floats
    is_free: Booleans
    correlation_terms: Floats
    prior_weight: Floats

    @staticmethod
    def terms_of(correlation: Floats) -> Floats:
        """A form that any extrapolation leaves valid: the rows of the Cholesky factor, relative to their diagonal."""
        root = np.linalg.cholesky(correlation)
        return np.arcsinh(root / root.diagonal()[:, None])[np.tri(len(root), k=-1, dtype=bool)]

    @property
    def n_scales(self) -> int:
        """The number of dimensions."""
        return self.values.shape[1] // 2

    @cached_property
    def correlation(self) -> Floats:
        """R."""
        rows = np.eye(self.n_scales)
        rows[np.tri(self.n_scales, k=-1, dtype=bool)] = np.sinh(self.correlation_terms)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        return rows @ rows.T

    @cached_property
    def covariances(self) -> Floats:
        """`(n_groups, n_scales, n_scales)`."""
        sd = np.exp(self.values[:, self.n_scales :])
        return self.correlation * sd[:, :, None] * sd[:, None]

    @property
    def point(self) -> Floats:
        """The free ones of `values`, and the `correlation_terms`."""
        return np.append(self.values[self.is_free], self.correlation_terms)

    def at(self, point: Floats) -> Self:
        """The same groups with other free parameters."""
        values = self.values.copy()
        values[self.is_free], terms = np.split(point, [np.count_nonzero(self.is_free)])
        return replace(self, values=values, correlation_terms=terms)

    def prior(self) -> StudentPriors:
        """Each student's normal."""
        means = self.values[:, : self.n_scales].take(self.group, axis=0)
        return StudentPriors(means, self.covariances, self.group, np.ones(len(self.group)))

    def members(self) -> Iterator[Integers | slice]:
        """Each group's rows."""
        if len(self.values) == 1:
            return iter([slice(None)])
        return iter(np.split(self.group.argsort(kind="stable"), np.bincount(self.group).cumsum()[:-1]))

    def prior_scores(self, g: int, moments: Moments) -> PriorScores:
        """Of students of group g, from their posterior moments."""
        precision, (n_students, count) = np.linalg.inv(self.covariances[g]), moments.mean.shape
        missing = moments.covariance.reshape(n_students, -1) @ np.kron(precision, precision)
        score = (moments.mean - self.values[g, :count]) @ precision
        return PriorScores(score, precision - missing.reshape(-1, count, count))

    def student_scores(self, g: int, moments: Moments) -> Floats:
        """Each one's derivatives by the group's means and log SDs, and by the correlations."""
        v, A = self.prior_scores(g, moments)
        by_covariance = (v[:, :, None] * v[:, None] - A) / 2
        return np.hstack([v, np.tensordot(by_covariance, self.covariance_derivatives(g), ((1, 2), (1, 2)))])

    def covariance_derivatives(self, g: int) -> Floats:
        """Of group g's covariance, by its log SDs and then by each correlation: `(n_terms, n_scales, n_scales)`."""
        covariance, sd = self.covariances[g], np.exp(self.values[g, self.n_scales :])
        halves = np.eye(self.n_scales)[:, :, None] * covariance
        return np.concatenate([halves + halves.mT, self._pairs() * np.outer(sd, sd)])

    def prior_information(self) -> Floats:
        """The curvature of the priors, by all of `values` and then the correlations."""
        return block_diag(np.diag(self._sd_prior()[2].ravel()), self._barrier_information())

    def step(self, expectations: MomentExpectations, previous: object) -> PopulationStep:
        """Fisher scoring. Each group's equations are eliminated, which leaves a small system for the correlations."""
        count, is_free = self.n_scales, self.is_free
        by_group = [self._equations(g, rows, expectations.moments) for g, rows in enumerate(self.members())]
        score, information = (np.array(part) for part in zip(*by_group, strict=True))
        own, shared = slice(2 * count), slice(2 * count, None)
        log_prior, prior_score, prior_curvature = self._sd_prior()
        score[:, own] += prior_score
        lent = _STEADYING * self.prior_weight[:, None] + prior_curvature
        own_information = information[:, own, own] + lent[:, None] * np.eye(2 * count)

        is_pair = is_free[:, :, None] & is_free[:, None]
        cross = information[:, own, shared] * is_free[:, :, None]
        sides = np.concatenate([(score[:, own] * is_free)[:, :, None], cross], axis=2)
        solved = np.linalg.solve(np.where(is_pair, own_information, np.eye(2 * count)), sides)
        eliminated = (cross.mT @ solved).sum(axis=0)
        barrier_score = _CORRELATION_BARRIER * np.tensordot(self._pairs(), np.linalg.inv(self.correlation))
        of_correlations = np.linalg.solve(
            information[:, shared, shared].sum(axis=0) + self._barrier_information() - eliminated[:, 1:],
            score[:, shared].sum(axis=0) + barrier_score - eliminated[:, 0],
        )
        of_correlations, terms = self._moved_correlation(_DAMPING * of_correlations)
        of_groups = _DAMPING * solved[:, :, 0] - solved[:, :, 1:] @ of_correlations
        of_groups = of_groups.clip(-_LONGEST_STEP, _LONGEST_STEP)

        change = np.append(of_groups[is_free], terms - self.correlation_terms)
        log_prior += _CORRELATION_BARRIER * np.linalg.slogdet(self.correlation)[1]
        if is_free.all():
            return PopulationStep(change, log_prior)
        # Moving all but the reference group is as moving that group back. Its own score says so far more exactly than
        # the sum of all the others', whose slight error would fling the metric where the reference is a small share.
        reference, directions = self._reference, metric_directions(self.values[:, :count], is_free)
        share = np.average(self.group == reference, weights=self.weights)
        of_free = directions @ (share * score[:, own] + (1 - share) * prior_score)[is_free]
        of_metric = of_free - (1 - share) * (score[reference, own] - prior_score[reference])
        directions = np.pad(directions, [(0, 0), (0, len(terms))])
        return MetricStep(change, log_prior, of_metric, directions, self._metric_information(own_information), share)

    @property
    def _reference(self) -> int:
        return int((~self.is_free).any(axis=1).argmax())

    def _pairs(self) -> Floats:
        """R's derivatives by each correlation."""
        first, second = np.eye(self.n_scales)[np.array(np.tri(self.n_scales, k=-1).nonzero())]
        halves = first[:, :, None] * second[:, None]
        return halves + halves.mT

    def _sd_prior(self) -> tuple[float, Floats, Floats]:
        """Its log, and its gradient and curvature by each of `values`."""
        log_sd = self.values * np.repeat([0, 1], self.n_scales)
        weight = np.outer(self.prior_weight, np.repeat([0, 1], self.n_scales))
        precision, barrier = _LOG_SD_PRECISION * weight, (_LEAST_SD / np.exp(log_sd)) ** 4 * weight
        return -np.sum(precision * log_sd**2 / 2 + barrier), 4 * barrier - precision * log_sd, 16 * barrier + precision

    def _barrier_information(self) -> Floats:
        whitened = np.linalg.solve(self.correlation, self._pairs())
        return _CORRELATION_BARRIER * np.einsum("pkm,qmk->pq", whitened, whitened)

    def _equations(self, g: int, rows: Integers | slice, moments: Moments) -> tuple[Floats, Floats]:
        """One group's score and Fisher information, of its means, its log SDs and the correlations."""
        (v, A), weights, count = self.prior_scores(g, moments.select(rows)), self.weights[rows], self.n_scales
        derivatives, flat = self.covariance_derivatives(g).reshape(-1, count**2), A.reshape(len(A), -1)
        of_means = (weights @ flat).reshape(count, count)
        score = np.append(weights @ v, derivatives @ ((v.T * weights) @ v - of_means).ravel() / 2)
        information = np.zeros((len(score), len(score)))
        information[:count, :count] = positive(of_means)
        information[count:, count:] = positive(trace_products(flat, weights, derivatives) / 2)
        return score, information

    def _moved_correlation(self, change: Floats) -> tuple[Floats, Floats]:
        """The change, shortened so that no variance falls by over 70% or grows by 150%; and the terms after it."""
        matrix = np.tensordot(change, self._pairs(), 1)
        relative = np.linalg.eigvals(np.linalg.solve(self.correlation, matrix)).real
        damping = max(1.0, relative.min() / -0.7, relative.max() / 1.5)
        return change / damping, self.terms_of(self.correlation + matrix / damping)

    def _metric_information(self, observed: Floats) -> Floats:
        """The reference group's: as if θ were seen, in so far as the items' own step makes up for the rest."""
        reference, count = self._reference, self.n_scales
        size, precision = self.weights @ (self.group == reference), np.linalg.inv(self.correlation)
        complete = np.zeros((2 * count, 2 * count))
        complete[:count, :count] = np.linalg.inv(self.covariances[reference])
        complete[count:, count:] = np.eye(count) + precision * self.correlation
        share, is_held = size / self.weights.sum(), ~self.is_free[reference]
        variance = share * np.linalg.inv(size * complete) + (1 - share) * np.linalg.inv(observed[reference])
        information = np.zeros(complete.shape)
        information[np.ix_(is_held, is_held)] = np.linalg.inv(variance[np.ix_(is_held, is_held)])
        return information


def trace_products(information: Floats, weights: Floats, derivatives: Floats) -> Floats:
    """`Σ_i w_i tr(A_i D_p A_i D_q)` for each p and q. Every matrix is symmetric, and comes flattened."""
    count = round(information.shape[1] ** 0.5)
    products = (
        ((information.T * weights) @ information).reshape([count] * 4).transpose(1, 2, 0, 3).reshape(count**2, -1)
    )
    return derivatives @ products @ derivatives.T


def positive(matrix: Floats) -> Floats:
    """With any negative eigenvalue turned. In a small group, observed information can have one."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.abs(values)) @ vectors.T
