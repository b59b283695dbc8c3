"""Scoring steps and draws for the residual variances: Σ, each group's own matrix, and the log-linear model's α.

Steps are taken in the canonical directions of `effects`, where the information about the entry (k, m) of a log
covariance is `ρ_k ρ_m / 2` for each student.
"""

from typing import Literal

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline.latent.populations.regression.design import Design
from naep_pipeline.latent.populations.regression.effects import Equations
from naep_pipeline.latent.populations.regression.parameters import RegressionParameters, lower_triangle
from naep_pipeline.latent.populations.regression.scores import StudentScores

Free = Literal["everything", "each scale", "correlations"]

VARIANCE_PRIOR_PRECISION = 8.0  # of the normal prior on a group's log variance ratio: an SD of 0.35
_WISHART_DF = 2.0
_LONGEST_STEP = 0.5


def variance_scores(
    design: Design, parameters: RegressionParameters, scores: StudentScores, variance_factor: Floats
) -> tuple[Floats, Floats]:
    """Twice the score of each group's log covariance, and of each student's log variance."""
    weights, by_student = design.weights * variance_factor, np.empty(len(design.group))
    by_group = np.empty(parameters.log_group_covariances.shape)
    for group, root in enumerate(parameters.group_roots):
        members = slice(None) if len(by_group) == 1 else design.group == group
        score, information = scores.score[members] @ root, scores.information[members].reshape(-1, root.size)
        total_information = (weights[members] @ information).reshape(root.shape)
        by_group[group] = (score.T * weights[members]) @ score - root.T @ total_information @ root
        by_student[members] = np.einsum("ik,ik->i", score, score) - information @ (root @ root.T).ravel()
    return by_group, weights * by_student


def new_covariance(basis: Floats, score: Floats, information: Floats, free: Free) -> Floats:
    """Σ after a scoring step along the entries that are `free`. The score and information are twice the canonical ones.

    A weak Wishart prior, `(ν/2) (log|Σ| - tr Σ / K)` with ν = 2, keeps Σ away from singular and from infinite.
    """
    n_scales = len(basis)
    n_together = 1 if free == "each scale" else n_scales
    score = score + _WISHART_DF * (np.eye(n_scales) - basis.T @ basis / n_together)
    information = information + _WISHART_DF
    if free == "each scale":
        rows, columns = np.diag_indices(n_scales)
    else:
        rows, columns = lower_triangle(n_scales, -1 if free == "correlations" else 0)
    inverse = np.linalg.inv(basis).T
    halves = inverse[rows, :, None] * inverse[columns, None, :]
    directions = (halves + halves.mT).reshape(len(rows), -1)  # each free entry of Σ, in the canonical basis
    amounts = np.linalg.solve((directions * information.ravel()) @ directions.T, directions @ score.ravel())
    change = (amounts @ directions).reshape(n_scales, n_scales)
    eigenvalues = np.linalg.eigvalsh(change)
    damping = max(1.0, eigenvalues[0] / -0.7, eigenvalues[-1] / 1.5)  # no variance falls by over 70% or grows by 150%
    return basis @ (np.eye(n_scales) + change / damping) @ basis.T


def new_variance_coefficients(design: Design, present: Floats, by_student: Floats, reliability: Floats) -> Floats:
    """α after a scoring step, with the common level of the variance left to Σ."""
    weights = design.weights
    score = (by_student - weights * by_student.sum() / weights.sum()) @ design.variance_predictors / 2
    change = np.linalg.solve(_variance_information(design, reliability), score - VARIANCE_PRIOR_PRECISION * present)
    return present + change.clip(-_LONGEST_STEP, _LONGEST_STEP)


def new_log_group_covariances(
    design: Design, present: Floats, by_group: Floats, rotation: Floats, reliability: Floats
) -> Floats:
    """After a scoring step. They average 0, since their common part is Σ's."""
    size = design.group_size[:, None, None]
    score = (by_group - size / size.sum() * by_group.sum(axis=0)) / 2 - VARIANCE_PRIOR_PRECISION * present
    information = size * np.outer(reliability, reliability) / 2 + VARIANCE_PRIOR_PRECISION
    change = (rotation.T @ score @ rotation / information).clip(-_LONGEST_STEP, _LONGEST_STEP)
    new = present + rotation @ change @ rotation.T
    return new - (size * new).sum(axis=0) / size.sum()


def draw_variances(
    design: Design, parameters: RegressionParameters, equations: Equations, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Each group's residual covariance, and α, from their approximate posterior."""
    reliability = equations.reliability
    information = design.group_size[:, None, None] * np.outer(reliability, reliability) + _WISHART_DF
    noise = rng.standard_normal(parameters.log_group_covariances.shape)
    values, vectors = np.linalg.eigh((noise + noise.mT) / np.sqrt(2 * information))
    roots = parameters.group_roots @ np.linalg.solve(parameters.root, equations.basis) @ vectors
    covariances = (roots * (1 + values.clip(-0.8, 0.8))[:, None]) @ roots.mT
    root = np.linalg.cholesky(_variance_information(design, reliability))
    return covariances, parameters.variance_coefficients + np.linalg.solve(root.T, rng.standard_normal(len(root)))


def _variance_information(design: Design, reliability: Floats) -> Floats:
    gram = design.variance_gram
    return reliability @ reliability / 2 * gram + VARIANCE_PRIOR_PRECISION * np.eye(len(gram))
