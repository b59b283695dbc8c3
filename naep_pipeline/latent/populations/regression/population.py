"""The latent regression's priors for the students, and its M-step.

The M-step scores with the observed information rather than the complete-data one. It has the same fixed point, and
keeps its pace where Σ is nearly singular and plain EM all but stops.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline.latent.model import Population, PopulationStep
from naep_pipeline.latent.populations.regression import variances
from naep_pipeline.latent.populations.regression.covariance_prior import CovariancePrior
from naep_pipeline.latent.populations.regression.design import Design
from naep_pipeline.latent.populations.regression.effects import (
    Equations,
    MixedModel,
    direct_correction,
    stacked_precision,
)
from naep_pipeline.latent.populations.regression.parameters import COMPONENTS, SCHOOLS, RegressionParameters
from naep_pipeline.latent.populations.regression.scores import StudentScores, student_scores
from naep_pipeline.latent.posteriors.moments import STUDENTS_A_PIECE, MomentExpectations, StudentPriors
from naep_pipeline.parallel import chunks, map_threads

_USUAL_RATIO = 0.1  # of the schools' variance, and of all components' together, to Σ; worth one degree of freedom
_STARTING_VARIANCE = 0.6
_LEAST_RELIABILITY = 1e-5
_MOST_LENGTHENING = 0.3  # of a step in the log of a variance ratio
_PROMOTED_RATIO = 1.0  # of a promoted contrast's prior variance to Σ: worth about one student
_LOOSENING = 0.9  # of an unshrunk coefficient's prior between the scales, where Σ is no guide to its size


@dataclass(frozen=True, eq=False)
class RegressionStep(PopulationStep):
    """With the `scores` and the `equations` that gave it, which standard errors and draws use again.

    covariance_score: twice the score of Σ in the canonical directions, without its prior.
    """

    scores: StudentScores
    equations: Equations
    covariance_score: Floats


@dataclass(frozen=True, eq=False)
class Regression(Population):
    """`θ_i ~ N(Γ'x_i + u_school, exp(α'z_i) Σ_group)`, with normal priors on Γ and u.

    Each prior's covariance is one multiple of Σ in the direction that the scales share, and another between them.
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
    covariance_prior : CovariancePrior
        On Σ.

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
    covariance_prior: CovariancePrior = field(default_factory=CovariancePrior)

    @staticmethod
    def starting_values(design: Design, n_scales: int, correlation: float) -> RegressionParameters:
        """No effects, and the same `correlation` between all scales."""
        return RegressionParameters(
            coefficients=np.zeros((design.predictors.shape[1], n_scales)),
            school_effects=np.zeros((design.n_schools, n_scales)),
            log_sd=np.empty(0),
            correlation_terms=np.empty(0),
            log_variance_ratios=np.log(np.outer(_usual_ratios(design) * [5, 1], np.ones(2))),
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
        # How far each direction lies between the scales. Scales that are fitted apart share no direction.
        specificity = (1 - reliability / reliability.max()) * (self.free == "everything")
        equations = self._equations(scores, reliability, specificity, basis, previous)

        only_correlations = self.free == "correlations"
        new = present if only_correlations else self._with_new_effects(scores, equations, specificity)
        log_ratios, score_of_effects, information_of_effects = self._variance_ratios(new, equations, specificity)
        by_group, by_student = variances.variance_scores(design, present, scores, expectations.prior.variance_factor)
        score = rotation.T @ by_group.sum(axis=0) @ rotation + score_of_effects
        information = size * np.outer(reliability, reliability) + information_of_effects
        if only_correlations:  # effects that are held are observations of Σ too
            information += design.n_components + design.n_schools
        new = new.with_covariance(variances.new_covariance(basis, score, information, self.covariance_prior, self.free))
        if not only_correlations:
            alpha = variances.new_variance_coefficients(design, present.variance_coefficients, by_student, reliability)
            new = replace(new, log_variance_ratios=log_ratios, variance_coefficients=alpha)
        if self.free != "each scale" and len(by_group) > 1:
            logs = present.log_group_covariances
            logs = variances.new_log_group_covariances(design, logs, by_group, rotation, reliability)
            new = replace(new, log_group_covariances=logs)
        return RegressionStep(new.flatten() - present.flatten(), 0.0, scores, equations, score)

    def _penalty(self, specificity: Floats) -> Floats:
        """`(n_predictors, n_directions)`, each coefficient's prior precision."""
        penalty = np.tile((1 - _LOOSENING * specificity) / self.direct_ratio, (len(self.parameters.coefficients), 1))
        penalty[self.design.components.stop :] = (1 - _LOOSENING * specificity) / _PROMOTED_RATIO
        penalty[0] = 0.0
        if self.shrinkage:
            penalty[self.design.components] = 1 / self.parameters.variance_ratios(COMPONENTS, specificity)
        return penalty

    def _equations(
        self,
        scores: StudentScores,
        reliability: Floats,
        specificity: Floats,
        basis: Floats,
        previous: RegressionStep | None,
    ) -> Equations:
        design, penalty = self.design, self._penalty(specificity)
        if previous is None:
            prior = stacked_precision(penalty[: design.n_direct], basis)
            average_information = np.linalg.inv((basis / reliability) @ basis.T)
            correction = direct_correction(design, scores.information, average_information, prior)
        else:
            correction = previous.equations.correction
        directions = zip(reliability, penalty.T, self.parameters.variance_ratios(SCHOOLS, specificity), strict=True)
        models = map_threads(lambda direction: MixedModel.factorise(design, *direction), directions)
        return Equations(basis, reliability, models, correction)

    def _with_new_effects(
        self, scores: StudentScores, equations: Equations, specificity: Floats
    ) -> RegressionParameters:
        """The coefficients and the schools' effects after Newton's step, which moves none by more than 1."""
        design, present, inverse = self.design, self.parameters, np.linalg.inv(equations.basis)
        score = scores.by_predictor - (self._penalty(specificity) * (present.coefficients @ inverse.T)) @ inverse
        school_penalty = design.school_weight[:, None] / present.variance_ratios(SCHOOLS, specificity)
        school_pull = (school_penalty * (present.school_effects @ inverse.T)) @ inverse
        change, school_change = equations.solve(score, design.school_sums(scores.score) - school_pull)
        damping = max(1.0, np.abs(change).max(), np.abs(school_change).max(initial=0))
        return replace(
            present,
            coefficients=present.coefficients + change / damping,
            school_effects=present.school_effects + school_change / damping,
        )

    def _variance_ratios(
        self, new: RegressionParameters, equations: Equations, specificity: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Match each kind of random effect's sum of squares to its degrees of freedom (MacKay, 1992).

        A prior worth one degree of freedom draws the common ratio to the usual one, and the other to the common one.
        The other results are what the estimated effects add to Σ's score (as in REML) and to its information.
        """
        design = self.design
        predictor_df = np.array([model.predictor_df for model in equations.models])
        school_df = np.array([model.school_df for model in equations.models])
        random_effects = {}  # the effects, the degrees of freedom of each in each direction, and their weights
        if self.shrinkage and design.n_components:
            own = design.components
            random_effects[COMPONENTS] = new.coefficients[own], predictor_df[:, own], np.ones(design.n_components)
        if design.n_schools:
            random_effects[SCHOOLS] = new.school_effects, school_df, design.school_weight
        log_ratios, (score, information) = new.log_variance_ratios.copy(), np.zeros((2, *equations.basis.shape))
        shares = np.array([1 - specificity, specificity])
        for kind, (effects, df, weights) in random_effects.items():
            sd = np.sqrt(new.variance_ratios(kind, specificity))
            standardised = np.linalg.solve(equations.basis * sd, effects.T)
            squares = (standardised * weights) @ standardised.T
            score += squares - np.diag(df.sum(axis=1))
            products = (df / weights) @ df.T
            information += products
            ratios, total_df = np.exp(log_ratios[kind]), shares @ df.sum(axis=1) + 1
            centres = np.array([_usual_ratios(design)[kind], ratios[0]])
            matching = np.log((shares @ squares.diagonal() + centres / ratios) / total_df)
            # That step is short where each effect uses little of a degree of freedom. Fisher's is longer.
            lengthened = matching * total_df / (shares @ products.diagonal() + 1)
            log_ratios[kind] += matching + (lengthened - matching).clip(-_MOST_LENGTHENING, _MOST_LENGTHENING)
        if self.shrinkage or design.n_schools:
            score += np.diag(equations.reliability * (predictor_df.sum(axis=1) + school_df.sum(axis=1)))
        return log_ratios, score, information


def _usual_ratios(design: Design) -> Floats:
    return _USUAL_RATIO / np.array([max(design.n_components, 1), 1])
