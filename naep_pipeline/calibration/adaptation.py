"""What a first, rough fit of a scale settles about its priors."""

from dataclasses import replace

import numpy as np

from naep_pipeline._core.compiled import Booleans
from naep_pipeline.calibration.inputs import ScaleItems
from naep_pipeline.calibration.priors import as_stated
from naep_pipeline.items.pooled_priors import PooledPriors
from naep_pipeline.items.priors import DIFFICULTY, ItemPriors
from naep_pipeline.latent import Fit, LatentModel, NormalGroups, ParameterMap, Subtest

_NEAR_THE_ORIGIN = 0.5


def may_adapt(model: LatentModel[NormalGroups]) -> bool:
    """Whether a first fit could change the priors."""
    priors, is_standard_normal = model.subtests[0].parameter_map.priors, not len(model.population.point)
    return isinstance(priors, PooledPriors) or (not is_standard_normal and bool(_has_stated_difficulty(priors).any()))


def adapted(items: ScaleItems, fit: Fit[NormalGroups], is_informed: bool) -> LatentModel[NormalGroups]:
    """The fitted model, with the slopes' spread that it shows, and any stated prior on b moved to the items' takers.

    is_informed: whether an informative prior holds the metric, so that no prior may move.
    """
    (subtest,), parameter_map = fit.model.subtests, fit.model.subtests[0].parameter_map
    if not subtest.is_estimated or not np.isfinite(fit.distance):
        return fit.model
    stated = as_stated(parameter_map.priors) if is_informed else _at_takers(items, fit.model)
    priors: ItemPriors | PooledPriors = stated
    if isinstance(parameter_map.priors, PooledPriors):
        terms = parameter_map.terms(subtest.coefficients, subtest.curves, *fit.expectations.item_counts)
        pooled = PooledPriors(stated, parameter_map.priors.sets, parameter_map.priors.weight)
        priors = pooled.with_estimated_spread(subtest.coefficients, terms.information, parameter_map.is_free)
    subtest = Subtest(
        subtest.likelihood, subtest.coefficients, subtest.grid, ParameterMap(parameter_map.numbers, priors)
    )
    return replace(fit.model, subtests=[subtest])


def _has_stated_difficulty(priors: ItemPriors | PooledPriors) -> Booleans:
    has_prior = as_stated(priors).precision[:, DIFFICULTY, DIFFICULTY] > 0
    return has_prior & (priors.sets[:, DIFFICULTY] < 0) if isinstance(priors, PooledPriors) else has_prior


def _at_takers(items: ScaleItems, model: LatentModel[NormalGroups]) -> ItemPriors:
    """Move each stated prior on b to the mean of the students who took the item, if any lies far from 0.

    Otherwise the priors of many items together would draw a weakly linked population toward the origin.
    """
    priors, means = model.subtests[0].parameter_map.priors, model.population.mean[:, 0]
    stated, is_moved = as_stated(priors), _has_stated_difficulty(priors)
    if np.abs(means).max() < _NEAR_THE_ORIGIN or not is_moved.any():
        return stated
    sums = np.array([model.weights * means[model.population.group], model.weights])
    total, size = np.array([sums @ ~np.isnan(row) for row in items.scores]).T
    takers_mean = total / np.maximum(size, 1e-300) * is_moved
    if np.abs(takers_mean).max() < _NEAR_THE_ORIGIN:
        return stated
    centres = stated.mean.copy()
    centres[:, DIFFICULTY] += takers_mean
    return replace(stated, mean=centres)
