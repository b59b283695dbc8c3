"""A latent regression under the full weight and under each replicate weight."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from naep_pipeline._core.compiled import Floats
from naep_pipeline.conditioning import ConditioningSet
from naep_pipeline.direct_estimation.options import DirectOptions
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent.populations.regression.scores import StudentScores, student_scores
from naep_pipeline.latent.populations.regression.variances import VARIANCE_PRIOR_PRECISION
from naep_pipeline.latent.posteriors.moments import StudentPriors
from naep_pipeline.latent_regression import LatentRegression, PopulationModelOptions, fit_latent_regression
from naep_pipeline.parallel import map_threads

_VAGUE = 100.0  # a coefficient's prior variance over the residual's: it only keeps a lone student's finite
_NUDGE = 1e-3


def replicated_coefficients(
    responses: pd.DataFrame,
    items: ItemParameters,
    predictors: Floats,
    weights: Floats,
    options: DirectOptions,
    group_variances: bool,
) -> dict[str, Floats]:
    """Each scale's `(n_predictors, n_weights)`, on the θ metric. The intercept and the full weight come first.

    With `group_variances` the other predictors are dummies, and each has a residual variance of its own.
    """
    count, centre = predictors.shape[1], np.average(predictors, axis=0, weights=weights[:, 0])
    is_dummy = np.isin(predictors, (0, 1)).all(axis=0)
    unit = np.where(is_dummy, 1, np.maximum(predictors.std(axis=0), 1e-12))
    standardise = np.diag(1 / unit)  # it takes the predictors to the fit, and the fit's coefficients back
    standardise[0, 1:] = -centre[1:] / unit[1:]
    is_group = (np.arange(count) > 0) & group_variances
    design = ConditioningSet(predictors @ standardise, [""] * count, count, is_group, pd.DataFrame(), np.nan)
    model = PopulationModelOptions(shrinkage=False, tolerance=1e-6)
    fit = partial(fit_latent_regression, responses[items.names], items, design, model, direct_ratio=_VAGUE)

    full = fit(weights=weights[:, 0])
    if options.variance == "taylor" and len(full.scales) == 1:
        by_scale = [full.parameters.coefficients + _influence(full) @ (weights / weights[:, :1] - 1)]
    else:
        refits = map_threads(lambda weight: fit(weights=weight, start=full.parameters).parameters, weights.T[1:])
        by_scale = list(np.transpose([each.coefficients for each in (full.parameters, *refits)]))
    return {scale: standardise @ own for scale, own in zip(full.scales, by_scale, strict=True)}


def _influence(fit: LatentRegression) -> Floats:
    """`(n_predictors, n_students)`: how the coefficients move as each student's weight grows by its own size.

    It is the inverse Hessian times the student's score (Binder, 1983), with the log variances as nuisance parameters.
    """
    model, design, weights = fit.em.model, fit.design, fit.design.population_weights
    at_estimate = fit.em.population_step.scores

    def scores_with_log_sd(change: float) -> Floats:
        parameters = replace(fit.parameters, log_sd=fit.parameters.log_sd + change)
        expectations = replace(model, population=replace(model.population, parameters=parameters)).expect()
        return _by_mean_and_log_variance(student_scores(design, expectations), expectations.prior)

    above, below = scores_with_log_sd(_NUDGE), scores_with_log_sd(-_NUDGE)
    cross, of_variance = weights * (below - above) / (4 * _NUDGE)  # the log variance moves twice as far as the log SD
    of_mean = weights * at_estimate.information[:, 0, 0]
    x, z = design.predictors, np.column_stack([np.ones(len(weights)), design.variance_predictors])
    information = np.block([[(x.T * of_mean) @ x, (x.T * cross) @ z], [(z.T * cross) @ x, (z.T * of_variance) @ z]])
    coefficient_prior = np.exp(-2 * fit.parameters.log_sd[0]) / _VAGUE
    priors = block_diag(  # each is weighed against a group's own effective size
        np.linalg.pinv(design.direct_rescaling) * coefficient_prior * (np.arange(x.shape[1]) > 0),
        0,
        np.linalg.pinv(design.variance_rescaling) * VARIANCE_PRIOR_PRECISION,
    )
    by_mean, by_variance = weights * _by_mean_and_log_variance(at_estimate, fit.prior)
    return np.linalg.inv(information + priors)[: x.shape[1]] @ np.vstack([x.T * by_mean, z.T * by_variance])


def _by_mean_and_log_variance(scores: StudentScores, prior: StudentPriors) -> Floats:
    """Each student's score for their own prior's two parameters, on one scale."""
    by_mean, variance = scores.score[:, 0], prior.variance_factor * prior.covariance[0, 0, 0]
    return np.array([by_mean, variance * (by_mean**2 - scores.information[:, 0, 0]) / 2])
