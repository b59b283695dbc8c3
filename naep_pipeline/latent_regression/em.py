"""One EM step of the population model, for any kernel.

The M-step scores with the observed information rather than the complete-data one. It has the same fixed point, and
keeps its pace where Σ is nearly singular and plain EM all but stops. docs/population-model.md has the equations.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline.latent_regression.effects import Design, Equations, MixedModel, direct_correction
from naep_pipeline.latent_regression.parameters import Parameters
from naep_pipeline.latent_regression.posterior import Posterior, Prior
from naep_pipeline.parallel import map_threads

Part = Literal["everything", "each scale", "correlations"]

SPREAD_PRECISION = 8.0  # of the normal prior on a group's log variance ratio: an SD of 0.35
_USUAL_RATIO = 0.1  # of the schools' variance, and of all components' together, to Σ; worth one degree of freedom
_LEAST_RELIABILITY = 1e-5
_WISHART = 2.0


class Expectations(NamedTuple):
    """score: (n_students, n_scales), `Σ_i⁻¹ (m_i - μ_i)`; information: (n_students, n_scales, n_scales), `A_i`."""

    prior: Prior
    mean: Floats
    covariance: Floats
    score: Floats
    information: Floats
    predictor_score: Floats


@dataclass(eq=False)
class PopulationModel:
    """kernels: a kernel for each run of students. spread_predictors: (n_students, n_spreads), centred dummies.
    direct_ratio: the prior variance of an unshrunk coefficient, as a multiple of Σ.
    The last three fields hold what the latest step worked out.
    """

    design: Design
    kernels: list[tuple[slice, Posterior]]
    group: Integers
    spread_predictors: Floats
    shrinkage: bool
    direct_ratio: float
    correction: Floats | None = None
    expectations: Expectations | None = None
    equations: Equations | None = None

    def starting_values(self, n_scales: int, correlation: float) -> Parameters:
        design = self.design
        return Parameters(
            coefficients=np.zeros((design.predictors.shape[1], n_scales)),
            school_effects=np.zeros((design.n_schools, n_scales)),
            **Parameters.describe(0.6 * (correlation + (1 - correlation) * np.eye(n_scales))),
            log_ratios=np.log(self._usual_ratios() * [5, 1]),
            log_spreads=np.zeros(self.spread_predictors.shape[1]),
            departures=np.zeros((self.group.max() + 1, n_scales, n_scales)),
        )

    def step(self, now: Parameters, part: Part) -> Parameters:
        design = self.design
        seen = self.expectations = self.expect(now)
        size = design.weights.sum()
        average = np.tensordot(design.weights, seen.information, 1) / size
        reliability, rotation = np.linalg.eigh(now.root.T @ average @ now.root)
        reliability, basis = np.maximum(reliability, _LEAST_RELIABILITY), now.root @ rotation
        equations = self.equations = self._equations(now, seen, reliability, basis)

        new = now
        if part != "correlations":
            precision = np.linalg.inv(basis @ basis.T)
            score = seen.predictor_score - self._penalty(now)[:, None] * now.coefficients @ precision
            school_penalty = design.school_weight[:, None] / np.exp(now.log_ratios[1])
            school_score = design.school_sums(seen.score) - school_penalty * now.school_effects @ precision
            change, school_change = equations.solve(score, school_score)
            damping = max(1.0, np.abs(change).max(), np.abs(school_change).max(initial=0))
            new = replace(
                now,
                coefficients=now.coefficients + change / damping,
                school_effects=now.school_effects + school_change / damping,
            )
        log_ratios, surplus = self._variance_ratios(new, equations, reliability)
        by_group, by_student = self._covariance_scores(now, seen)
        information = np.outer(reliability, reliability)
        score = rotation.T @ by_group.sum(axis=0) @ rotation + surplus
        held = (len(now.coefficients) - design.n_direct + design.n_schools) * (part == "correlations")
        new = replace(new, **Parameters.describe(_new_covariance(basis, score, size * information + held, part)))
        if part != "correlations":
            log_spreads = self._log_spreads(now, by_student, information.trace())
            new = replace(new, log_ratios=log_ratios, log_spreads=log_spreads)
        if part != "each scale" and len(by_group) > 1:
            new = replace(new, departures=self._departures(now, by_group, rotation, information))
        return new

    def draw_variances(self, now: Parameters, equations: Equations, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Each group's residual covariance, and the log spreads, from their approximate posterior."""
        reliability, size = equations.reliability, np.bincount(self.group, self.design.weights)[:, None, None]
        information = size * np.outer(reliability, reliability) + _WISHART
        noise = rng.standard_normal(now.departures.shape)
        values, vectors = np.linalg.eigh((noise + noise.mT) / np.sqrt(2 * information))
        roots = now.group_roots @ np.linalg.solve(now.root, equations.basis) @ vectors
        spread_root = np.linalg.cholesky(self._spread_information(float(reliability @ reliability)))
        log_spreads = now.log_spreads + np.linalg.solve(spread_root.T, rng.standard_normal(len(spread_root)))
        return (roots * (1 + values.clip(-0.8, 0.8))[:, None]) @ roots.mT, log_spreads

    def expect(self, now: Parameters) -> Expectations:
        design, (n_predictors, n_scales) = self.design, now.coefficients.shape
        covariance = now.group_roots @ now.group_roots.mT
        precision = np.linalg.inv(covariance)
        spread = np.exp(self.spread_predictors @ now.log_spreads)
        prior = Prior(np.empty((len(spread), n_scales)), covariance, self.group, spread)
        seen = Expectations(prior, *prior.empty_moments(), *prior.empty_moments(), np.zeros((n_predictors, n_scales)))

        def one_piece(piece: tuple[slice, Posterior]) -> Floats:
            rows, kernel = piece
            prior.mean[rows] = design.fitted(rows, now.coefficients, now.school_effects)
            seen.mean[rows], seen.covariance[rows] = kernel.moments(prior.select(rows))
            for group, inverse in enumerate(precision):
                own = rows if len(precision) == 1 else rows.start + np.flatnonzero(self.group[rows] == group)
                scale = 1 / spread[own, None]
                seen.score[own] = (seen.mean[own] - prior.mean[own]) @ inverse * scale
                lost = seen.covariance[own].reshape(len(scale), n_scales**2) @ np.kron(inverse, inverse) * scale
                seen.information[own] = ((inverse.ravel() - lost) * scale).reshape(-1, n_scales, n_scales)
            return (seen.score[rows].T * design.weights[rows]) @ design.predictors[rows]

        return seen._replace(predictor_score=np.sum(map_threads(one_piece, self.kernels), axis=0).T)

    def _usual_ratios(self) -> Floats:
        return _USUAL_RATIO / np.array([max(self.design.predictors.shape[1] - self.design.n_direct, 1), 1])

    def _penalty(self, now: Parameters) -> Floats:
        """Each coefficient's prior precision, as a multiple of Σ⁻¹."""
        penalty = np.full(len(now.coefficients), 1 / self.direct_ratio)
        penalty[0] = 0.0
        if self.shrinkage:
            penalty[self.design.n_direct :] = np.exp(-now.log_ratios[0])
        return penalty

    def _equations(self, now: Parameters, seen: Expectations, reliability: Floats, basis: Floats) -> Equations:
        design, penalty, ratio = self.design, self._penalty(now), np.exp(now.log_ratios[1])
        if self.correction is None:
            prior = np.kron(np.diag(penalty[: design.n_direct]), np.linalg.inv(basis @ basis.T))
            average = np.linalg.inv((basis / reliability) @ basis.T)
            self.correction = direct_correction(design, seen.information, average, prior)
        models = map_threads(lambda rho: MixedModel.factorise(design, rho, penalty, ratio), reliability)
        return Equations(basis, reliability, models, self.correction, design.school_weight)

    def _variance_ratios(self, new: Parameters, equations: Equations, reliability: Floats) -> tuple[Floats, Floats]:
        """Match each kind of random effect's sum of squares to its degrees of freedom (MacKay, 1992).

        The second result is what the effects, and their being estimated, add to the score of Σ (as in REML).
        """
        design, models = self.design, equations.models
        log_ratios, surplus = new.log_ratios.copy(), np.zeros(equations.basis.shape)
        by_predictor = np.array([model.used_by_predictor for model in models])
        by_school = np.array([model.used_by_school.sum() for model in models])
        kinds = []
        if self.shrinkage and design.n_direct < len(new.coefficients):
            kinds.append((0, new.coefficients[design.n_direct :], by_predictor[:, design.n_direct :].sum(axis=1)))
        if design.n_schools:
            kinds.append((1, new.school_effects * np.sqrt(design.school_weight)[:, None], by_school))
        for kind, effects, used in kinds:
            canonical = np.linalg.solve(equations.basis, effects.T)
            squares = canonical @ canonical.T
            surplus += squares / np.exp(new.log_ratios[kind]) - np.diag(used)
            log_ratios[kind] = np.log((squares.trace() + self._usual_ratios()[kind]) / (used.sum() + 1))
        if self.shrinkage or design.n_schools:
            surplus += np.diag(reliability * (by_predictor.sum(axis=1) + by_school))
        return log_ratios, surplus

    def _covariance_scores(self, now: Parameters, seen: Expectations) -> tuple[Floats, Floats]:
        """Twice the score of each group's log covariance, and of each student's log variance."""
        weights, by_student = self.design.weights * seen.prior.spread, np.empty(len(self.group))
        by_group = np.empty(now.departures.shape)
        for group, root in enumerate(now.group_roots):
            own = slice(None) if len(by_group) == 1 else self.group == group
            score, information = seen.score[own] @ root, seen.information[own].reshape(-1, root.size)
            total = (weights[own] @ information).reshape(root.shape)
            by_group[group] = (score.T * weights[own]) @ score - root.T @ total @ root
            by_student[own] = np.einsum("ik,ik->i", score, score) - information @ (root @ root.T).ravel()
        return by_group, weights * by_student

    def _log_spreads(self, now: Parameters, by_student: Floats, information: float) -> Floats:
        weights, predictors = self.design.weights, self.spread_predictors
        score = (by_student - weights * by_student.sum() / weights.sum()) @ predictors / 2
        change = np.linalg.solve(self._spread_information(information), score - SPREAD_PRECISION * now.log_spreads)
        return now.log_spreads + change.clip(-0.5, 0.5)

    def _spread_information(self, information: float) -> Floats:
        return information / 2 * self._spread_gram + SPREAD_PRECISION * np.eye(len(self._spread_gram))

    @cached_property
    def _spread_gram(self) -> Floats:
        return (self.spread_predictors.T * self.design.weights) @ self.spread_predictors

    def _departures(self, now: Parameters, by_group: Floats, rotation: Floats, information: Floats) -> Floats:
        size = np.bincount(self.group, self.design.weights)[:, None, None]
        score = (by_group - size / size.sum() * by_group.sum(axis=0)) / 2 - SPREAD_PRECISION * now.departures
        change = rotation.T @ score @ rotation / (size * information / 2 + SPREAD_PRECISION)
        departures = now.departures + rotation @ change.clip(-0.5, 0.5) @ rotation.T
        return departures - (size * departures).sum(axis=0) / size.sum()


def _new_covariance(basis: Floats, score: Floats, information: Floats, part: Part) -> Floats:
    """A scoring step for Σ, taken in the canonical basis, along the entries that `part` frees.

    A weak Wishart prior, `(ν/2) (log|Σ| - tr Σ / K)` with ν = 2, keeps Σ away from singular and from infinite.
    """
    size = len(basis)
    joint = 1 if part == "each scale" else size
    score = score + _WISHART * (np.eye(size) - basis.T @ basis / joint)
    information = information + _WISHART
    rows, columns = np.diag_indices(size) if part == "each scale" else np.tril_indices(size, -(part == "correlations"))
    inverse = np.linalg.inv(basis).T
    halves = inverse[rows, :, None] * inverse[columns, None, :]
    directions = (halves + halves.mT).reshape(len(rows), -1)
    amounts = np.linalg.solve((directions * information.ravel()) @ directions.T, directions @ score.ravel())
    change = (amounts @ directions).reshape(size, size)
    extremes = np.linalg.eigvalsh(change)
    return basis @ (np.eye(size) + change / max(1.0, extremes[0] / -0.7, extremes[-1] / 1.5)) @ basis.T
