"""The E-step by each student's posterior mean and covariance, for subscales that each have their own items."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline.latent.model import Expectations, Posterior, Subtest
from naep_pipeline.latent.posteriors.grid import GridPrior, item_counts_of
from naep_pipeline.latent.space import Grid
from naep_pipeline.parallel import chunks, map_threads

STUDENTS_A_PIECE = 2_200
_LEAST_CAVITY_PRECISION = 0.01


class StudentPriors(NamedTuple):
    """Student i has the prior `N(mean[i], variance_factor[i] * covariance[group[i]])`."""

    mean: Floats
    covariance: Floats
    group: Integers
    variance_factor: Floats

    def select(self, rows: slice) -> "StudentPriors":
        """Those of these students."""
        return StudentPriors(self.mean[rows], self.covariance, self.group[rows], self.variance_factor[rows])

    def precisions(self) -> Floats:
        """`(n_students, n_scales, n_scales)`."""
        return np.linalg.inv(self.covariance)[self.group] / self.variance_factor[:, None, None]

    def log_determinants(self) -> Floats:
        """Of each student's covariance."""
        return np.linalg.slogdet(self.covariance)[1][self.group] + self.mean.shape[1] * np.log(self.variance_factor)


class Moments(NamedTuple):
    """mean: (n_students, n_scales); covariance: (n_students, n_scales, n_scales); log_marginal: (n_students,)."""

    mean: Floats
    covariance: Floats
    log_marginal: Floats

    @classmethod
    def empty(cls, n_students: int, n_scales: int) -> "Moments":
        """Arrays to be filled in."""
        return cls(np.empty((n_students, n_scales)), np.empty((n_students, n_scales, n_scales)), np.empty(n_students))

    def select(self, rows: slice | Integers) -> "Moments":
        """Those of these students; uncopied, for a slice."""
        return Moments(self.mean[rows], self.covariance[rows], self.log_marginal[rows])


@dataclass(frozen=True, eq=False)
class MomentExpectations(Expectations):
    """With the students' priors, and their posterior moments under them."""

    prior: StudentPriors
    moments: Moments


class MomentMethod(ABC):
    """It serves one run of students, and may carry its approximations from one EM step to the next.

    It replaces them and never writes into them, so that using a shallow copy leaves the original as it was.

    Parameters
    ----------
    grid : Grid
        Every subscale's. Beyond it, a likelihood counts as flat.
    answered : ndarray
        `(n_students, n_scales)`, who has responses on which.
    """

    def __init__(self, grid: Grid, answered: Booleans) -> None:
        self.grid, self.answered = grid, answered

    @staticmethod
    def item_table(log_probability: Floats) -> Floats:
        """The form in which it wants the items' log curves summed over each student's responses."""
        return log_probability.astype(np.float32)

    @abstractmethod
    def load(self, table: Floats) -> None:
        """Take over those sums, `(n_scales, n_students, n_nodes)`."""

    @abstractmethod
    def moments(self, prior: StudentPriors) -> Moments:
        """Under these priors."""

    def stand_ins(self, prior: StudentPriors, moments: Moments) -> tuple[Floats, Floats]:
        """The `normal_likelihoods` of the moments that it has just given."""
        return normal_likelihoods(prior, moments)


class LikelihoodTables:
    """Each student's log-likelihood on each subscale, or the like sum of `item_table`, made as it is needed."""

    def __init__(
        self, subtests: Sequence[Subtest], item_table: Callable[[Floats], Floats] = MomentMethod.item_table
    ) -> None:
        self._likelihoods = [subtest.likelihood for subtest in subtests]
        self._by_pattern = [
            each.likelihood.pattern_sums(item_table(each.curves.log_probability())) for each in subtests
        ]

    def of(self, rows: slice) -> Floats:
        """`(n_scales, n_students, n_nodes)`."""
        first = self._by_pattern[0]
        table = np.zeros((len(self._by_pattern), rows.stop - rows.start, first.shape[1]), dtype=first.dtype)
        for likelihood, by_pattern, of_scale in zip(self._likelihoods, self._by_pattern, table, strict=True):
            likelihood.student_sums(by_pattern, rows, of_scale)
        return table


class ByMoments(Posterior):
    """For one subtest a dimension, all on the same axis.

    Parameters
    ----------
    subtests : sequence of Subtest
        The model's.
    method : callable
        A `MomentMethod`, such as `ExpectationPropagation`. Each run of students gets one, in `pieces`.
    """

    rounding: ClassVar[float] = 1e-6  # its tables are in single precision

    def __init__(self, subtests: Sequence[Subtest], method: Callable[[Grid, Booleans], MomentMethod]) -> None:
        self.answered = np.column_stack([subtest.likelihood.n_responses > 0 for subtest in subtests])
        runs = chunks(len(self.answered), STUDENTS_A_PIECE)
        self.pieces = [(rows, method(subtests[0].grid, self.answered[rows])) for rows in runs]
        self._loaded: list[Subtest] = []

    def expect(self, subtests: Sequence[Subtest], prior: StudentPriors, weights: Floats) -> MomentExpectations:
        """The moments and, for subtests that are estimated, the expected counts."""
        is_new = list(subtests) != self._loaded  # held items are tabulated only once
        tables = LikelihoodTables(subtests, self.pieces[0][1].item_table) if is_new else None
        moments = Moments.empty(*prior.mean.shape)

        def integrate(piece: tuple[slice, MomentMethod]) -> None:
            rows, method = piece
            if tables:
                method.load(tables.of(rows))
            moments.mean[rows], moments.covariance[rows], moments.log_marginal[rows] = method.moments(
                prior.select(rows)
            )

        map_threads(integrate, self.pieces)
        self._loaded = list(subtests)
        item_counts = self._item_counts(subtests, prior, moments, weights)
        return MomentExpectations(float(weights @ moments.log_marginal), item_counts, prior, moments)

    def cavities(self, prior: StudentPriors, moments: Moments) -> tuple[Floats, Floats]:
        """For each subscale, a normal of what the prior and the other subscales say of it, after the last E-step.

        Times the subscale's own exact likelihood, it is the subscale's posterior. Returns the means and the
        precisions, each `(n_scales, n_students)`.
        """
        parts = [method.stand_ins(prior.select(rows), moments.select(rows)) for rows, method in self.pieces]
        own_precision, own_shift = np.concatenate(parts, axis=1)
        variance = np.einsum("ikk->ik", moments.covariance)
        precision = np.maximum(1 / variance - own_precision, _LEAST_CAVITY_PRECISION)
        return ((moments.mean / variance - own_shift) / precision).T, precision.T

    def _item_counts(
        self, subtests: Sequence[Subtest], prior: StudentPriors, moments: Moments, weights: Floats
    ) -> list[Floats]:
        estimated = [k for k, subtest in enumerate(subtests) if subtest.is_estimated]
        if not estimated:
            return []
        means, precisions = self.cavities(prior, moments)

        def count(k: int) -> Floats:
            cavity = GridPrior.of_normals(subtests[k].grid, means[k], precisions[k])
            return item_counts_of(subtests[k], cavity, weights, [slice(None)])[0]

        return map_threads(count, estimated)


def normal_likelihoods(
    prior: StudentPriors, moments: Moments, least_precision: float = -np.inf
) -> tuple[Floats, Floats]:
    """Stand-ins `exp(shift·θ - precision·θ²/2)` for each subscale's likelihood, which give back the moments.

    Returns the precisions and the shifts, each `(n_students, n_scales)`.
    """
    prior_precision = prior.precisions()
    precision = np.einsum("ikk->ik", np.linalg.inv(moments.covariance)) - np.einsum("ikk->ik", prior_precision)
    precision = np.maximum(precision, least_precision)
    return precision, np.einsum("ikm,im->ik", prior_precision, moments.mean - prior.mean) + precision * moments.mean
