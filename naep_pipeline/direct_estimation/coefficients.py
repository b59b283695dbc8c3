"""One scale's latent regression under the full weight and under each replicate weight."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline.conditioning import ConditioningSet
from naep_pipeline.direct_estimation.options import DirectOptions
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent_regression import LatentRegression, PopulationModelOptions, fit_latent_regression
from naep_pipeline.latent_regression.em import SPREAD_PRECISION, Expectations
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
) -> Floats:
    """`(n_predictors, n_weights)` on the θ metric. The first predictor is the intercept, the first weight the full one.

    With `group_variances` the other predictors are dummies, and each has a residual variance of its own.
    """
    count, centre = predictors.shape[1], np.average(predictors, axis=0, weights=weights[:, 0])
    unit = np.where(np.isin(predictors, (0, 1)).all(axis=0), 1, np.maximum(predictors.std(axis=0), 1e-12))
    restore = np.diag(1 / unit)
    restore[0, 1:] = -centre[1:] / unit[1:]
    is_group = (np.arange(count) > 0) & group_variances
    design = ConditioningSet(predictors @ restore, [""] * count, count, is_group, pd.DataFrame(), np.nan)
    model = PopulationModelOptions(shrinkage=False, tolerance=1e-6)
    fit = partial(fit_latent_regression, responses[items.names], items, design, model, direct_ratio=_VAGUE)

    full = fit(weights=weights[:, 0])
    if options.variance == "taylor":
        return restore @ (full.parameters.coefficients + _influence(full) @ (weights / weights[:, :1] - 1))
    refits = map_threads(lambda weight: fit(weights=weight, start=full.parameters).parameters, weights.T[1:])
    return restore @ np.hstack([each.coefficients for each in (full.parameters, *refits)])


def _influence(fit: LatentRegression) -> Floats:
    """`(n_predictors, n_students)`: how the coefficients move as each student's weight grows by its own size.

    It is the inverse Hessian times the student's score, with the log variances as nuisance parameters.
    """
    model, now, weights = fit.model, fit.parameters, fit.model.design.weights

    def scores(seen: Expectations) -> Floats:
        """Each student's score for their own mean and log variance."""
        by_mean, variance = seen.score[:, 0], seen.prior.spread * seen.prior.covariance[0, 0, 0]
        return np.array([by_mean, variance * (by_mean**2 - seen.information[:, 0, 0]) / 2])

    above, below = (scores(model.expect(replace(now, log_sd=now.log_sd + by))) for by in (_NUDGE, -_NUDGE))
    cross, own = weights * (below - above) / (4 * _NUDGE)
    x, z = model.design.predictors, np.column_stack([np.ones(len(weights)), model.spread_predictors])
    information = np.block(
        [
            [(x.T * weights * fit.posterior.information[:, 0, 0]) @ x, (x.T * cross) @ z],
            [(z.T * cross) @ x, (z.T * own) @ z],
        ]
    )
    priors = [0, *[np.exp(-2 * now.log_sd[0]) / _VAGUE] * (x.shape[1] - 1), 0, *[SPREAD_PRECISION] * (z.shape[1] - 1)]
    by_mean, by_variance = weights * scores(fit.posterior)
    return np.linalg.inv(information + np.diag(priors))[: x.shape[1]] @ np.vstack([x.T * by_mean, z.T * by_variance])
