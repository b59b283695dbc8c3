"""Correlated subscales calibrated together: free items, and a multivariate normal for each population.

A subscale by itself leaves out the responses to the others. That loses precision, and where those responses chose a
student's items, as in a multistage test, it is biased.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.weights import weight_per_effective_student
from naep_pipeline.calibration.result import Calibration
from naep_pipeline.latent import (
    ByMoments,
    CorrelatedGroups,
    ExpectationPropagation,
    Fit,
    Grid,
    LatentModel,
    NormalGroups,
    OnGrid,
    Subtest,
)
from naep_pipeline.latent.populations.groups import moments
from naep_pipeline.latent.posteriors.grid import GridPrior
from naep_pipeline.latent.posteriors.moments import StudentPriors

_STARTING_CORRELATION = 0.85


def together(
    models: Sequence[LatentModel[NormalGroups]], grid: Grid, correlation: Floats | None = None
) -> LatentModel[CorrelatedGroups]:
    """One model of all the subscales, at the values of theirs."""
    subtests = [
        Subtest(subtest.likelihood, subtest.coefficients, grid, subtest.parameter_map)
        for model in models
        for subtest in model.subtests
    ]
    values, is_free = (
        np.stack([getattr(model.population, name) for model in models], axis=2).reshape(-1, 2 * len(models))
        for name in ("values", "is_free")
    )
    if correlation is None:
        correlation = _STARTING_CORRELATION + (1 - _STARTING_CORRELATION) * np.eye(len(models))
    group, weights = models[0].population.group, models[0].weights
    prior_weight = weight_per_effective_student(weights, (group == g for g in range(len(values))))
    groups = CorrelatedGroups(group, weights, values, is_free, CorrelatedGroups.terms_of(correlation), prior_weight)
    posterior = _posterior(subtests)
    return LatentModel(subtests, groups, posterior, weights * posterior.answered.any(axis=1))


def cavities(calibration: Calibration, subtests: Mapping[str, Subtest], population: Integers) -> dict[str, GridPrior]:
    """For each scale of a joint calibration, what a student's population and their other responses say of it."""
    fits = [calibration.fits[scale] for scale in subtests]
    low, high = min(fit.grid[0] for fit in fits), max(fit.grid[-1] for fit in fits)
    grid = Grid(np.linspace(low, high, int((high - low) / min(Grid(fit.grid).spacing for fit in fits) + 1.5)))
    on_one_grid = [Subtest(each.likelihood, each.coefficients, grid) for each in subtests.values()]
    mean, sd = np.array([moments(fit.grid, fit.density) for fit in fits]).transpose(1, 2, 0)
    order = [list(calibration.fits).index(scale) for scale in subtests]
    assert calibration.correlation is not None
    covariance = calibration.correlation[np.ix_(order, order)] * sd[:, :, None] * sd[:, None]
    prior = StudentPriors(mean[population], covariance, population, np.ones(len(population)))
    posterior = _posterior(on_one_grid)
    means, precisions = posterior.cavities(prior, posterior.expect(on_one_grid, prior, prior.variance_factor).moments)
    return {
        scale: GridPrior.of_normals(subtest.grid, means[k], precisions[k])
        for k, (scale, subtest) in enumerate(subtests.items())
    }


def _posterior(subtests: Sequence[Subtest]) -> ByMoments:
    """Without the pair corrections, so that EM climbs the very likelihood that it reports."""
    return ByMoments(subtests, partial(ExpectationPropagation, pair_corrections=False))


def margins(model: LatentModel[CorrelatedGroups]) -> list[LatentModel[NormalGroups]]:
    """Each subscale's items and distributions by themselves."""
    groups, count = model.population, len(model.subtests)
    return [
        LatentModel(
            [subtest],
            NormalGroups(subtest.grid, groups.group, groups.values[:, k::count], groups.is_free[:, k::count]),
            OnGrid(),
            model.weights,
        )
        for k, subtest in enumerate(model.subtests)
    ]


def shares(fit: Fit[CorrelatedGroups]) -> list[Fit[Any]]:
    """A fit for each subscale, whose log-likelihoods and traces sum to the whole's.

    Each has its own responses' log-likelihood, and an equal share of what the correlations add.
    """
    models = margins(fit.model)
    own = [model.expect() for model in models]
    gain = (fit.log_likelihood - sum(each.log_likelihood for each in own)) / len(own)
    from_optimum = (np.array(fit.trace) - fit.log_likelihood) / len(own)
    parts = [replace(each, log_likelihood=each.log_likelihood + gain) for each in own]
    whole: Fit[Any] = fit
    return [
        replace(whole, model=model, expectations=part, trace=tuple(part.log_likelihood + from_optimum))
        for model, part in zip(models, parts, strict=True)
    ]
