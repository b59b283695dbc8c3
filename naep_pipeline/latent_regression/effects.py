"""The equations for the regression coefficients and the schools' effects.

Student i's information about their own prior mean is `A_i = Σ⁻¹ - Σ⁻¹ C_i Σ⁻¹`. With its average in place of each
`A_i`, and priors proportional to Σ, the equations fall apart into one mixed model for each canonical direction: a
direction in which Σ is 1 and the average `A` is a reliability ρ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh, lapack

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline.parallel import chunks, map_threads

_STEADYING = 0.5  # students' worth of information lent to each direct contrast, so that a lone student cannot fling it


class Design:
    """predictors: (n_students, n_predictors), the first `n_direct` unshrunk. `school` counts from 0.

    The weights sum to Kish's effective sample size, and are 0 for students with no responses. A school's weight is
    what is left of its students' weights once they sum to the school's own effective size.
    """

    def __init__(self, predictors: Floats, n_direct: int, weights: Floats, school: Integers | None) -> None:
        self.predictors, self.n_direct, self.weights, self.school = predictors, n_direct, weights, school
        self.n_schools = 0 if school is None else int(school.max()) + 1

        def product(rows: slice) -> Floats:
            scaled = predictors[rows] * np.sqrt(weights[rows, None])
            return scaled.T @ scaled

        self.gram = np.sum(map_threads(product, chunks(len(weights), max(5_000, len(weights) // 16))), axis=0)
        self.by_school = self.school_sums(predictors)
        self.school_size, squares = self.school_sums(np.column_stack([np.ones(len(weights)), weights])).T
        self.school_weight = np.divide(squares, self.school_size, out=np.ones(self.n_schools), where=squares > 0)

    def school_sums(self, values: Floats) -> Floats:
        """`(n_schools, n_columns)`, weighted."""
        sums = np.zeros((self.n_schools, values.shape[1]))
        if self.school is not None:
            _add_by_school(self.school, self.weights, np.ascontiguousarray(values), sums)
        return sums

    def fitted(self, rows: slice, coefficients: Floats, school_effects: Floats) -> Floats:
        mean = self.predictors[rows] @ coefficients
        return mean if self.school is None else mean + school_effects[self.school[rows]]


@dataclass(frozen=True, eq=False)
class MixedModel:
    """One canonical direction's equations, with the schools eliminated.

    root: its transpose times itself is the coefficients' covariance. pull: (n_schools, n_predictors), how far a
    school's effect gives way to each coefficient. The `used` arrays are effective degrees of freedom.
    """

    root: Floats
    pull: Floats
    school_information: Floats
    used_by_predictor: Floats
    used_by_school: Floats

    @classmethod
    def factorise(cls, design: Design, reliability: float, penalty: Floats, school_variance: float) -> Self:
        school_penalty = design.school_weight / school_variance
        school_information = reliability * design.school_size + school_penalty
        scaled = design.by_school * (reliability / np.sqrt(school_information))[:, None]
        information = reliability * design.gram - scaled.T @ scaled + np.diag(penalty)
        root = lapack.dtrtri(np.linalg.cholesky(information), lower=1)[0]
        spill = scaled @ root.T
        variance = (1 + np.einsum("sp,sp->s", spill, spill)) / school_information
        used = 1 - penalty * np.einsum("pq,pq->q", root, root), design.school_weight * (1 - school_penalty * variance)
        return cls(root, scaled / np.sqrt(school_information)[:, None], school_information, *used)


@dataclass(frozen=True, eq=False)
class Equations:
    """basis: its columns are the canonical directions. `correction` mends the direct contrasts' share (see below)."""

    basis: Floats
    reliability: Floats
    models: list[MixedModel]
    correction: Floats
    school_weight: Floats

    def solve(self, score: Floats, school_score: Floats) -> tuple[Floats, Floats]:
        """Newton's step for the coefficients `(n_predictors, n_scales)` and the schools `(n_schools, n_scales)`."""
        score, school_score = _mend(score, self.correction.T) @ self.basis, school_score @ self.basis
        parts = zip(self.models, score.T, school_score.T, strict=True)
        whitened = [(m.root @ (own - school @ m.pull), school / m.school_information) for m, own, school in parts]
        return self._unwhiten(whitened)

    def draw(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Departures of the coefficients and the schools' effects, drawn from their joint posterior."""
        whitened = [
            (rng.standard_normal(len(m.root)), rng.normal(0, np.sqrt(self.school_weight / m.school_information)))
            for m in self.models
        ]
        return self._unwhiten(whitened)

    def _unwhiten(self, whitened: Sequence[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
        coefficients = [own @ model.root for model, (own, _) in zip(self.models, whitened, strict=True)]
        schools = [w[1] - model.pull @ c for model, w, c in zip(self.models, whitened, coefficients, strict=True)]
        return _mend(np.transpose(coefficients) @ self.basis.T, self.correction), np.transpose(schools) @ self.basis.T


def direct_correction(design: Design, information: Floats, average: Floats, prior: Floats) -> Floats:
    """The map that turns the averaged equations for the direct contrasts into their exact ones.

    It matters for a group that is measured far worse than the rest, such as one that took no item of a subscale.
    information: (n_students, n_scales, n_scales), each `A_i`; prior: the precision of the stacked coefficients.
    """
    count = design.n_direct
    exact = exact_information(np.ascontiguousarray(design.predictors[:, :count]), design.weights, information)
    floor = prior + _STEADYING * np.kron(np.eye(count), average)
    averaged = np.kron(design.gram[:count, :count], average) + prior
    _, vectors = eigh(exact + floor, averaged)
    ratio = np.maximum(((exact @ vectors) * vectors).sum(axis=0), 0) + ((floor @ vectors) * vectors).sum(axis=0)
    return (vectors / np.sqrt(ratio)) @ vectors.T @ averaged


def exact_information(predictors: Floats, weights: Floats, information: Floats) -> Floats:
    """`Σ w_i x_i x_i' ⊗ A_i`, for coefficients stacked predictor by predictor."""
    count, n_scales = predictors.shape[1], information.shape[1]
    pairs = [(k, m) for k in range(n_scales) for m in range(k + 1)]
    out = np.empty((count, n_scales, count, n_scales))

    def fill(pair: tuple[int, int]) -> None:
        k, m = pair
        out[:, k, :, m] = out[:, m, :, k] = (predictors.T * (weights * information[:, k, m])) @ predictors

    map_threads(fill, pairs)
    return out.reshape(count * n_scales, -1)


def _mend(by_predictor: Floats, correction: Floats) -> Floats:
    stacked = by_predictor.flatten()
    stacked[: len(correction)] = correction @ stacked[: len(correction)]
    return stacked.reshape(by_predictor.shape)


@kernel
def _add_by_school(school: Integers, weights: Floats, values: Floats, sums: Floats) -> None:
    for i in range(len(values)):
        for k in range(values.shape[1]):
            sums[school[i], k] += weights[i] * values[i, k]
