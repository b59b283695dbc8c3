"""Scoring steps for the residual variances: Σ, each group's own matrix, and the log-linear model's α.

Steps are taken in the canonical directions of `effects`, where the information about the entry (k, m) of a log
covariance is `ρ_k ρ_m / 2` for each student.
"""

from typing import Literal

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline.latent.populations.regression.covariance_prior import CovariancePrior
from naep_pipeline.latent.populations.regression.design import Design
from naep_pipeline.latent.populations.regression.parameters import RegressionParameters, lower_triangle
from naep_pipeline.latent.populations.regression.scores import StudentScores

Free = Literal["everything", "each scale", "correlations"]

VARIANCE_PRIOR_PRECISION = 8.0  # of the normal prior on a group's log variance ratio: an SD of 0.35
_LONGEST_STEP = 0.5


def variance_scores(
    design: Design, parameters: RegressionParameters, scores: StudentScores, variance_factor: Floats
) -> tuple[Floats, Floats]:
    """Twice the score of each group's log covariance, and of each student's log variance."""
    weights, by_student = design.population_weights * variance_factor, np.empty(len(design.group))
    by_group = np.empty(parameters.log_group_covariances.shape)
    for group, root in enumerate(parameters.group_roots):
        members = slice(None) if len(by_group) == 1 else design.group == group
        score, information = scores.score[members] @ root, scores.information[members].reshape(-1, root.size)
        total_information = (weights[members] @ information).reshape(root.shape)
        by_group[group] = (score.T * weights[members]) @ score - root.T @ total_information @ root
        by_student[members] = np.einsum("ik,ik->i", score, score) - information @ (root @ root.T).ravel()
    return by_group, weights * by_student


def new_covariance(basis: Floats, score: Floats, information: Floats, prior: CovariancePrior, free: Free) -> Floats:
    """Σ after a scoring step along the `free` entries. The score and information are twice the canonical ones."""
    n_scales = len(basis)
    prior_score, prior_information = prior.terms(basis, jointly=free != "each scale")
    score, information = score + prior_score, np.diag(information.ravel()) + prior_information
    if free == "each scale":
        rows, columns = np.diag_indices(n_scales)
    else:
        rows, columns = lower_triangle(n_scales, -1 if free == "correlations" else 0)
    inverse = np.linalg.inv(basis).T
    halves = inverse[rows, :, None] * inverse[columns, None, :]
    directions = (halves + halves.mT).reshape(len(rows), -1)  # each free entry of Σ, in the canonical basis
    amounts = np.linalg.solve(directions @ information @ directions.T, directions @ score.ravel())
    change = (amounts @ directions).reshape(n_scales, n_scales)
    eigenvalues = np.linalg.eigvalsh(change)
    damping = max(1.0, eigenvalues[0] / -0.7, eigenvalues[-1] / 1.5)  # no variance falls by over 70% or grows by 150%
    change /= damping
    if free != "everything":
        return basis @ (np.eye(n_scales) + change) @ basis.T
    # The same to first order. But as the well measured directions turn, they take no variance from the others.
    root = basis @ (np.triu(change, 1) + np.diag(np.sqrt(1 + change.diagonal())))
    return root @ root.T


def new_variance_coefficients(design: Design, present: Floats, by_student: Floats, reliability: Floats) -> Floats:
    """α after a scoring step, with the common level of the variance left to Σ."""
    weights, gram = design.population_weights, design.variance_gram
    score = (by_student - weights * by_student.sum() / weights.sum()) @ design.variance_predictors / 2
    information = reliability @ reliability / 2 * gram + VARIANCE_PRIOR_PRECISION * np.eye(len(gram))
    change = np.linalg.solve(information, design.variance_rescaling @ score - VARIANCE_PRIOR_PRECISION * present)
    return present + change.clip(-_LONGEST_STEP, _LONGEST_STEP)


def new_log_group_covariances(
    design: Design, present: Floats, by_group: Floats, rotation: Floats, reliability: Floats
) -> Floats:
    """After a scoring step. They average 0, since their common part is Σ's."""
    size, share = design.group_size[:, None, None], design.group_share[:, None, None]
    to_own_size = size / np.maximum(share * design.weights.sum(), 1e-300)
    score = to_own_size * (by_group - share * by_group.sum(axis=0)) / 2 - VARIANCE_PRIOR_PRECISION * present
    information = size * np.outer(reliability, reliability) / 2 + VARIANCE_PRIOR_PRECISION
    change = (rotation.T @ score @ rotation / information).clip(-_LONGEST_STEP, _LONGEST_STEP)
    new = present + rotation @ change @ rotation.T
    return new - (share * new).sum(axis=0)
