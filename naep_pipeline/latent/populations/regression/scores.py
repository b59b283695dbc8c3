"""What each student's posterior says of their prior: the score and the observed information."""

from typing import NamedTuple

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline.latent.populations.regression.design import Design
from naep_pipeline.latent.posteriors.moments import STUDENTS_A_PIECE, MomentExpectations
from naep_pipeline.parallel import chunks, map_threads


class StudentScores(NamedTuple):
    """With a prior `N(μ_i, Σ_i)` and posterior moments `m_i, C_i`, the derivatives of the log marginal by `μ_i`.

    score: (n_students, n_scales), `v_i = Σ_i⁻¹ (m_i - μ_i)`.
    information: (n_students, n_scales, n_scales), `A_i = Σ_i⁻¹ - Σ_i⁻¹ C_i Σ_i⁻¹`.
    by_predictor: (n_predictors, n_scales), `Σ w_i x_i v_i'`; for the direct contrasts, under the design's weights.
    """

    score: Floats
    information: Floats
    by_predictor: Floats


def student_scores(design: Design, expectations: MomentExpectations) -> StudentScores:
    """From an E-step."""
    prior, moments = expectations.prior, expectations.moments
    precisions, n_scales = np.linalg.inv(prior.covariance), prior.mean.shape[1]
    # Σ⁻¹ ⊗ Σ⁻¹ takes C to Σ⁻¹ C Σ⁻¹, both flattened.
    sandwiches = np.einsum("gkl,gmr->gkmlr", precisions, precisions).reshape(-1, n_scales**2, n_scales**2)
    score, information = np.empty(moments.mean.shape), np.empty(moments.covariance.shape)

    def fill(rows: slice) -> Floats:
        for group, (precision, sandwich) in enumerate(zip(precisions, sandwiches, strict=True)):
            members = rows if len(precisions) == 1 else rows.start + np.flatnonzero(prior.group[rows] == group)
            inverse_factor = 1 / prior.variance_factor[members, None]
            score[members] = (moments.mean[members] - prior.mean[members]) @ precision * inverse_factor
            missing = moments.covariance[members].reshape(-1, n_scales**2) @ sandwich * inverse_factor
            information[members] = ((precision.ravel() - missing) * inverse_factor).reshape(-1, n_scales, n_scales)
        return (score[rows].T * design.weights[rows]) @ design.predictors[rows]

    by_predictor = np.sum(map_threads(fill, chunks(len(score), STUDENTS_A_PIECE)), axis=0).T
    by_predictor[: design.n_direct] = (
        design.direct_rescaling @ ((score.T * design.population_weights) @ design.direct).T
    )
    return StudentScores(score, information, by_predictor)
