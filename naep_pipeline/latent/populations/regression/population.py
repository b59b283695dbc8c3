"""The latent regression's priors for the students, and its M-step.

The M-step scores with the observed information rather than the complete-data one. It has the same fixed point, and
keeps its pace where Σ is nearly singular and plain EM all but stops.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline.latent.model import Population, PopulationStep
from naep_pipeline.latent.populations.regression import variances
from naep_pipeline.latent.populations.regression.design import Design
from naep_pipeline.latent.populations.regression.effects import Equations, MixedModel, direct_correction
from naep_pipeline.latent.populations.regression.parameters import COMPONENTS, SCHOOLS, RegressionParameters
from naep_pipeline.latent.populations.regression.scores import StudentScores, student_scores
from naep_pipeline.latent.posteriors.moments import STUDENTS_A_PIECE, MomentExpectations, StudentPriors
from naep_pipeline.parallel import chunks, map_threads

_USUAL_RATIO = 0.1  # of the schools' variance, and of all components' together, to Σ; worth one degree of freedom
_STARTING_VARIANCE = 0.6
_LEAST_RELIABILITY = 1e-5


@dataclass(frozen=True, eq=False)
class RegressionStep(PopulationStep):
    """With the `scores` and the `equations` that gave it, which standard errors and draws use again."""

    scores: StudentScores
    equations: Equations


@dataclass(frozen=True, eq=False)
class Regression(Population):
    """`θ_i ~ N(Γ'x_i + u_school, exp(α'z_i) Σ_group)`, with normal priors on Γ and u that are proportional to Σ.

    The variances allow for the estimated effects as in REML, so the steps solve estimating equations, and leave the
    priors out of the log posterior that the driver traces.

    Attributes
    ----------
    design : Design
        The predictors, schools, groups and weights.
    parameters : RegressionParameters
        The present values.
    shrinkage : bool
        Whether the components' coefficients have an estimated prior variance.
    direct_ratio : float
        The prior variance of any other coefficient but the intercept, as a multiple of Σ.
    free : {"everything", "each scale", "correlations"}
        What the steps move: "each scale" holds the correlations, and "correlations" holds all else.

    References
    ----------
    Mislevy (1985), Journal of the American Statistical Association 80, 993-997.
    """

    climbs: ClassVar[bool] = False

    design: Design
    parameters: RegressionParameters
    shrinkage: bool = True
    direct_ratio: float = 9.0
    free: variances.Free = "everything"

    @staticmethod
    def starting_values(design: Design, n_scales: int, correlation: float) -> RegressionParameters:
        """No effects, and the same `correlation` between all scales."""
        return RegressionParameters(
            coefficients=np.zeros((design.predictors.shape[1], n_scales)),
            school_effects=np.zeros((design.n_schools, n_scales)),
            log_sd=np.empty(0),
            correlation_terms=np.empty(0),
            log_variance_ratios=np.log(_usual_ratios(design) * [5, 1]),
            variance_coefficients=np.zeros(design.variance_predictors.shape[1]),
            log_group_covariances=np.zeros((len(design.group_size), n_scales, n_scales)),
        ).with_covariance(_STARTING_VARIANCE * (correlation + (1 - correlation) * np.eye(n_scales)))

    @property
    def point(self) -> Floats:
        """All the parameters."""
        return self.parameters.flatten()

    def at(self, point: Floats) -> Self:
        """The same regression with other parameters."""
        return replace(self, parameters=self.parameters.with_values(point))

    def prior(self) -> StudentPriors:
        """Each student's normal."""
        design, parameters = self.design, self.parameters
        means = map_threads(
            lambda rows: design.fitted(rows, parameters.coefficients, parameters.school_effects),
            chunks(len(design.group), STUDENTS_A_PIECE),
        )
        covariances = parameters.group_roots @ parameters.group_roots.mT
        variance_factor = np.exp(design.variance_predictors @ parameters.variance_coefficients)
        return StudentPriors(np.concatenate(means), covariances, design.group, variance_factor)

    def step(self, expectations: MomentExpectations, previous: RegressionStep | None) -> RegressionStep:
        """Move the effects, their variance ratios and the residual variances, in turn."""
        design, present = self.design, self.parameters
        scores, size = student_scores(design, expectations), design.weights.sum()
        average_information = np.tensordot(design.weights, scores.information, 1) / size
        reliability, rotation = np.linalg.eigh(present.root.T @ average_information @ present.root)
        reliability, basis = np.maximum(reliability, _LEAST_RELIABILITY), present.root @ rotation
        equations = self._equations(scores, reliability, basis, previous)

        only_correlations = self.free == "correlations"
        new = present if only_correlations else self._with_new_effects(scores, equations)
        log_ratios, score_of_effects = self._variance_ratios(new, equations)
        by_group, by_student = variances.variance_scores(design, present, scores, expectations.prior.variance_factor)
        score = rotation.T @ by_group.sum(axis=0) @ rotation + score_of_effects
        information = size * np.outer(reliability, reliability)
        if only_correlations:  # effects that are held are observations of Σ too
            information += design.n_components + design.n_schools
        new = new.with_covariance(variances.new_covariance(basis, score, information, self.free))
        if not only_correlations:
            alpha = variances.new_variance_coefficients(design, present.variance_coefficients, by_student, reliability)
            new = replace(new, log_variance_ratios=log_ratios, variance_coefficients=alpha)
        if self.free != "each scale" and len(by_group) > 1:
            logs = present.log_group_covariances
            logs = variances.new_log_group_covariances(design, logs, by_group, rotation, reliability)
            new = replace(new, log_group_covariances=logs)
        return RegressionStep(new.flatten() - present.flatten(), 0.0, scores, equations)

    def _penalty(self) -> Floats:
        """Each coefficient's prior precision, as a multiple of Σ⁻¹."""
        penalty = np.full(len(self.parameters.coefficients), 1 / self.direct_ratio)
        penalty[0] = 0.0
        if self.shrinkage:
            penalty[self.design.n_direct :] = 1 / self.parameters.variance_ratio(COMPONENTS)
        return penalty

    def _equations(
        self, scores: StudentScores, reliability: Floats, basis: Floats, previous: RegressionStep | None
    ) -> Equations:
        design, penalty, school_ratio = self.design, self._penalty(), self.parameters.variance_ratio(SCHOOLS)
        if previous is None:
            prior = np.kron(np.diag(penalty[: design.n_direct]), np.linalg.inv(basis @ basis.T))
            average_information = np.linalg.inv((basis / reliability) @ basis.T)
            correction = direct_correction(design, scores.information, average_information, prior)
        else:
            correction = previous.equations.correction
        models = map_threads(lambda rho: MixedModel.factorise(design, rho, penalty, school_ratio), reliability)
        return Equations(basis, reliability, models, correction, design.school_weight)

    def _with_new_effects(self, scores: StudentScores, equations: Equations) -> RegressionParameters:
        """The coefficients and the schools' effects after Newton's step, which moves none by more than 1."""
        design, present = self.design, self.parameters
        precision = np.linalg.inv(equations.basis @ equations.basis.T)
        score = scores.by_predictor - self._penalty()[:, None] * present.coefficients @ precision
        school_penalty = design.school_weight[:, None] / present.variance_ratio(SCHOOLS)
        school_score = design.school_sums(scores.score) - school_penalty * present.school_effects @ precision
        change, school_change = equations.solve(score, school_score)
        damping = max(1.0, np.abs(change).max(), np.abs(school_change).max(initial=0))
        return replace(
            present,
            coefficients=present.coefficients + change / damping,
            school_effects=present.school_effects + school_change / damping,
        )

    def _variance_ratios(self, new: RegressionParameters, equations: Equations) -> tuple[Floats, Floats]:
        """Match each kind of random effect's sum of squares to its degrees of freedom (MacKay, 1992).

        The second result is what the effects, and their being estimated, add to the score of Σ (as in REML).
        """
        design = self.design
        predictor_df = np.array([model.predictor_df for model in equations.models])
        school_df = np.array([model.school_df.sum() for model in equations.models])
        random_effects = {}
        if self.shrinkage and design.n_components:
            component_df = predictor_df[:, design.n_direct :].sum(axis=1)
            random_effects[COMPONENTS] = new.coefficients[design.n_direct :], component_df
        if design.n_schools:
            random_effects[SCHOOLS] = new.school_effects * np.sqrt(design.school_weight)[:, None], school_df
        log_ratios, score = new.log_variance_ratios.copy(), np.zeros(equations.basis.shape)
        for kind, (effects, df) in random_effects.items():
            canonical = np.linalg.solve(equations.basis, effects.T)
            squares = canonical @ canonical.T
            score += squares / new.variance_ratio(kind) - np.diag(df)
            log_ratios[kind] = np.log((squares.trace() + _usual_ratios(design)[kind]) / (df.sum() + 1))
        if self.shrinkage or design.n_schools:
            score += np.diag(equations.reliability * (predictor_df.sum(axis=1) + school_df))
        return log_ratios, score


def _usual_ratios(design: Design) -> Floats:
    return _USUAL_RATIO / np.array([max(design.n_components, 1), 1])
