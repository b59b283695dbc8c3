"""The mixed-model equations (Henderson, 1975) for the regression coefficients and the schools' effects.

Student i's information about their own prior mean is `A_i = Σ⁻¹ - Σ⁻¹ C_i Σ⁻¹`. With its average in place of each
`A_i`, the equations fall apart into one mixed model for each canonical direction: a direction in which Σ is 1 and the
average `A` is a reliability ρ. The effects' priors are independent across these directions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import block_diag, eigh, lapack

from naep_pipeline._core.compiled import Floats
from naep_pipeline.latent.populations.regression.design import Design
from naep_pipeline.parallel import map_threads

STEADYING = 0.5  # students' worth of information lent to each direct contrast, so that a lone student cannot fling it


@dataclass(frozen=True, eq=False)
class MixedModel:
    """One canonical direction's equations, with the schools eliminated.

    penalty: each coefficient's prior precision.
    root: its transpose times itself is the coefficients' covariance.
    school_slopes: (n_schools, n_predictors), how far a school's effect gives way to each coefficient.
    predictor_df, school_df: the effective degrees of freedom that each coefficient and each school uses.
    """

    penalty: Floats
    root: Floats
    school_slopes: Floats
    school_information: Floats
    predictor_df: Floats
    school_df: Floats

    @classmethod
    def factorise(cls, design: Design, reliability: float, penalty: Floats, school_variance: float) -> Self:
        """Under these priors for the coefficients and the schools' effects."""
        school_penalty = design.school_weight / school_variance
        school_information = reliability * design.school_size + school_penalty
        scaled = design.by_school * (reliability / np.sqrt(school_information))[:, None]
        information = reliability * design.gram - scaled.T @ scaled + np.diag(penalty)
        root = lapack.dtrtri(np.linalg.cholesky(information), lower=1)[0]
        from_coefficients = scaled @ root.T
        effect_variance = (1 + np.einsum("sp,sp->s", from_coefficients, from_coefficients)) / school_information
        return cls(
            penalty=penalty,
            root=root,
            school_slopes=scaled / np.sqrt(school_information)[:, None],
            school_information=school_information,
            predictor_df=1 - penalty * np.einsum("pq,pq->q", root, root),
            school_df=design.school_weight * (1 - school_penalty * effect_variance),
        )


@dataclass(frozen=True, eq=False)
class Equations:
    """The columns of `basis` are the canonical directions. `correction` comes from `direct_correction`."""

    basis: Floats
    reliability: Floats
    models: list[MixedModel]
    correction: Floats

    def solve(self, score: Floats, school_score: Floats) -> tuple[Floats, Floats]:
        """Newton's step for the coefficients `(n_predictors, n_scales)` and the schools `(n_schools, n_scales)`."""
        score, school_score = _corrected(score, self.correction.T) @ self.basis, school_score @ self.basis
        whitened = [
            (model.root @ (of_predictors - of_schools @ model.school_slopes), of_schools / model.school_information)
            for model, of_predictors, of_schools in zip(self.models, score.T, school_score.T, strict=True)
        ]
        change, school_change = self._unwhiten(whitened)
        return _corrected(change, self.correction), school_change

    def draw(self, design: Design, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Errors of the coefficients and of the schools' effects, drawn from their joint posterior.

        The direct contrasts only give way to the rest. Their own error, which is independent of it, is left to add.
        """
        direct, rest, n_scales = slice(design.n_direct), slice(design.n_direct, None), len(self.models)
        # Under one seed, another promoted contrast changes none of the other random numbers.
        of_predictors, of_schools = (
            stream.standard_normal((count, n_scales)).T
            for stream, count in zip(rng.spawn(2), (len(design.gram), design.n_schools), strict=True)
        )
        of_schools = of_schools * np.sqrt(design.school_weight / [model.school_information for model in self.models])
        coefficients, schools = self._unwhiten(list(zip(of_predictors, of_schools, strict=True)))
        overlap = design.gram[direct, rest] @ coefficients[rest] + design.by_school[:, direct].T @ schools
        given_way = [
            np.linalg.solve(design.gram[direct, direct] + np.diag(model.penalty[direct] / rho), canonical)
            for model, rho, canonical in zip(
                self.models, self.reliability, np.linalg.solve(self.basis, overlap.T), strict=True
            )
        ]
        coefficients[direct] = -np.transpose(given_way) @ self.basis.T
        return coefficients, schools

    def _unwhiten(self, whitened: Sequence[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
        coefficients, schools = [], []
        for model, (of_predictors, of_schools) in zip(self.models, whitened, strict=True):
            coefficients.append(of_predictors @ model.root)
            schools.append(of_schools - model.school_slopes @ coefficients[-1])
        return np.transpose(coefficients) @ self.basis.T, np.transpose(schools) @ self.basis.T


def stacked_precision(penalty: Floats, basis: Floats) -> Floats:
    """The prior precision of coefficients stacked predictor by predictor, from `(n_predictors, n_directions)`."""
    inverse = np.linalg.inv(basis)
    return block_diag(*(inverse.T * penalty[:, None]) @ inverse)


def direct_correction(design: Design, information: Floats, average: Floats, prior: Floats) -> Floats:
    """The map that turns the averaged equations for the direct contrasts into their exact ones.

    It matters for a group that is measured far worse than the rest, such as one that took no item of a subscale.
    information: (n_students, n_scales, n_scales), each `A_i`; prior: the precision of the stacked coefficients.
    """
    count = design.n_direct
    exact = exact_information(design.direct, design.weights, information)
    floor = prior + STEADYING * np.kron(np.eye(count), average)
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


def _corrected(by_predictor: Floats, correction: Floats) -> Floats:
    stacked = by_predictor.flatten()
    stacked[: len(correction)] = correction @ stacked[: len(correction)]
    return stacked.reshape(by_predictor.shape)
