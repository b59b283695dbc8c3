"""The subscales' covariance in all the jurisdictions together, as a prior for the small ones.

Their own estimates cannot be averaged: each is kept positive definite, and so is too far from singular. Each lends
instead the estimate that one scoring step without a prior gives, which is noisier but has no such bias.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import eigh

from naep_pipeline._core.compiled import Floats
from naep_pipeline.latent.populations.regression.covariance_prior import CovariancePrior
from naep_pipeline.latent.populations.regression.variances import new_covariance
from naep_pipeline.latent_regression.options import PopulationModelOptions
from naep_pipeline.latent_regression.result import LatentRegression

SMALL = 1_000  # a jurisdiction of a lower effective size borrows
_PATTERN_DF, _LEVEL_DF = 8.0, 2.0
_SPREAD_SD = 0.2  # the ratio of two subscales' SDs may differ from the pooled one by about 14%
_POOLING_STEPS = 100


class CovarianceEvidence(NamedTuple):
    """What one jurisdiction's students say of Σ: as if `size` of them had errors of measurement of this covariance."""

    size: float
    fitted: Floats
    unconstrained: Floats
    measurement: Floats

    @classmethod
    def of(cls, fit: LatentRegression) -> Self:
        """From its fitted model."""
        step, size = fit.em.population_step, fit.design.weights.sum()
        basis, reliability = step.equations.basis, step.equations.reliability
        change = step.covariance_score / (size * np.outer(reliability, reliability))
        fitted = basis @ basis.T
        return cls(size, fitted, fitted + basis @ change @ basis.T, (basis * (1 / reliability - 1)) @ basis.T)


def borrows(weights: Floats, options: PopulationModelOptions, n_scales: int, n_jurisdictions: int) -> bool:
    """Whether the jurisdiction whose students have these weights takes the shared prior."""
    is_possible = options.share_correlations and options.subscales == "joint" and min(n_scales, n_jurisdictions) > 1
    return is_possible and bool(weights.sum() ** 2 < SMALL * (weights @ weights))


def shared_prior(evidence: Mapping[str, CovarianceEvidence]) -> CovariancePrior:
    """The prior around the pooled correlations and ratios of variances, from each jurisdiction's evidence by name."""
    in_order = [evidence[name] for name in sorted(evidence)]
    sizes, fitted, unconstrained, measurement = (np.array(part) for part in zip(*in_order, strict=True))
    pooled = np.average(fitted, axis=0, weights=sizes)
    for _ in range(_POOLING_STEPS):
        information = np.linalg.inv(pooled + measurement)
        score = np.tensordot(sizes, information @ (unconstrained - pooled) @ information, 1)
        reliability, basis = eigh(np.average(information, axis=0, weights=sizes), np.linalg.inv(pooled))
        curvature = sizes.sum() * np.outer(reliability, reliability)
        new = new_covariance(basis, basis.T @ score @ basis, curvature, CovariancePrior(), "everything")
        pooled = (pooled + new) / 2  # half steps, as the curvature is approximate
    sd = np.sqrt(pooled.diagonal())
    return CovariancePrior(pooled / np.outer(sd, sd), _PATTERN_DF, _LEVEL_DF, 2 * np.log(sd), _SPREAD_SD)
