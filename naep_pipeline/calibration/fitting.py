"""One scale's calibration, as a configuration of the engine: free items, and populations on a grid."""

from dataclasses import replace
from typing import Any

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import ConvergenceError, InputError
from naep_pipeline.calibration.checks import check_categories, check_populations_linked
from naep_pipeline.calibration.fitted_scale import FittedScale
from naep_pipeline.calibration.inputs import Populations, ScaleItems
from naep_pipeline.calibration.options import CalibrationOptions
from naep_pipeline.calibration.priors import NormalPrior, item_priors, starting_guessing
from naep_pipeline.items import ItemParameters
from naep_pipeline.items.priors import DIFFICULTY
from naep_pipeline.latent import (
    Fit,
    LatentModel,
    Likelihood,
    MultinomialGroups,
    NormalGroups,
    OnGrid,
    ParameterMap,
    Subtest,
    choose_grid,
    fit_by_em,
)
from naep_pipeline.latent.space import INTEGRATION

_GRID_BOUNDS = (5.0, 7.0, 10.0, 15.0)  # each is tried if a population runs off the one before
_MOST_AT_THE_EDGE = 1e-4
_USUAL_INFORMATION = 0.6  # of each score point, before the items are known
_NEAR_THE_ORIGIN = 0.5


def fit_scale(
    items: ScaleItems,
    populations: Populations,
    weights: Floats,
    options: CalibrationOptions,
    prior: NormalPrior | None,
    start: ItemParameters | None = None,
) -> FittedScale:
    """Fit under normal populations, on a wider grid if one runs off it; then, if asked, under multinomial ones."""
    is_standard_normal = len(populations.labels) == 1 and not items.is_fixed.any()
    is_informed = prior is not None and bool(np.isin(items.names[~items.is_fixed], prior.names).any())
    for bound in _GRID_BOUNDS[0 if is_standard_normal else 1 :]:
        fit: Fit[Any] = _run_em(_configure(items, populations, weights, options, prior, start, bound), options)
        at_edge = fit.model.population.density[:, [0, -1]].max(axis=1)
        if at_edge.max() < _MOST_AT_THE_EDGE:
            break
    else:
        raise ConvergenceError(
            f"On scale {items.scale}, population {populations.labels[at_edge.argmax()]} does not fit within θ = "
            f"±{bound:g}. Check its scores, and that any fixed parameters are on a θ metric, not a reporting scale."
        )
    _require_convergence(items, fit)

    def continued(model: LatentModel[Any]) -> Fit[Any]:
        again = _run_em(model, options)
        _require_convergence(items, again)
        return replace(again, iterations=fit.iterations + again.iterations)

    if not is_standard_normal and not is_informed and (recentred := _with_priors_at_takers(items, fit.model)):
        fit = continued(recentred)
    if options.distribution == "multinomial":
        normal = fit.model.population
        fit = continued(replace(fit.model, population=MultinomialGroups(normal.grid, normal.group, normal.density)))
        fit = replace(fit, model=replace(fit.model, population=fit.model.population.with_shapes_held(normal.is_free)))
    return FittedScale(items, populations, fit, options, is_anchored=items.fixed is not None or is_informed)


def _configure(
    items: ScaleItems,
    populations: Populations,
    weights: Floats,
    options: CalibrationOptions,
    prior: NormalPrior | None,
    start: ItemParameters | None,
    bound: float,
) -> LatentModel[NormalGroups]:
    """Unless items are fixed, the largest population has mean 0 and, if the slopes are free, SD 1."""
    likelihood = Likelihood.pack(items.scores, items.max_score, items.names, items.students)
    sizes = np.bincount(populations.codes, weights * (likelihood.n_responses > 0), len(populations.labels))
    largest = int(sizes.argmax())
    if len(sizes) > 1 or items.is_fixed.any():
        check_populations_linked(items, populations, largest)
        if not sizes.all():
            raise InputError(
                f"On scale {items.scale}, every student of population {populations.labels[sizes.argmin()]} who has "
                "responses has a weight of 0. Leave the population out."
            )

    unknowns = items.unknowns()
    priors = item_priors(options.priors, prior, items.names, items.options, unknowns, likelihood.counts.sum(axis=1))
    check_categories(items, likelihood.counts, priors)
    parameter_map = ParameterMap(unknowns.parameter_numbers(), priors)
    fixed = None if items.fixed is None else items.fixed.coefficients
    coefficients = unknowns.starting_coefficients(likelihood.counts, starting_guessing(priors), fixed)
    if start is not None:
        earlier = parameter_map.point(start.select(items.names).coefficients.values)
        coefficients = parameter_map.coefficients(earlier, coefficients)

    longest_test = likelihood.n_responses.max() * items.max_score.mean()
    grid = choose_grid((-bound, bound), 1 + _USUAL_INFORMATION * longest_test, INTEGRATION, count=options.nodes)
    reference, slopes_are_free = None if items.is_fixed.any() else largest, bool(unknowns.estimated.slope.all())
    groups = NormalGroups.standard(grid, populations.codes, len(sizes), reference, unit_sd=slopes_are_free)
    return LatentModel([Subtest(likelihood, coefficients, grid, parameter_map)], groups, OnGrid(), weights)


def _run_em(model: LatentModel[Any], options: CalibrationOptions) -> Fit[Any]:
    return fit_by_em(model, tolerance=options.tolerance, max_iterations=options.max_iterations)


def _with_priors_at_takers(items: ScaleItems, model: LatentModel[NormalGroups]) -> LatentModel[NormalGroups] | None:
    """Move each default prior on b to the mean of the students who took the item, if any lies far from 0.

    Otherwise the priors of many items together would draw a weakly linked population toward the origin.
    """
    (subtest,), means = model.subtests, model.population.mean[:, 0]
    priors = subtest.parameter_map.priors
    if np.abs(means).max() < _NEAR_THE_ORIGIN or not priors.precision[:, DIFFICULTY].any():
        return None
    sums = np.array([model.weights * means[model.population.group], model.weights])
    total, size = np.array([sums @ ~np.isnan(row) for row in items.scores]).T
    takers_mean = total / np.maximum(size, 1e-300)
    if np.abs(takers_mean[~items.is_fixed]).max() < _NEAR_THE_ORIGIN:
        return None
    centres = priors.mean.copy()
    centres[:, DIFFICULTY] += takers_mean
    recentred = ParameterMap(subtest.parameter_map.numbers, replace(priors, mean=centres))
    return replace(model, subtests=[Subtest(subtest.likelihood, subtest.coefficients, subtest.grid, recentred)])


def _require_convergence(items: ScaleItems, fit: Fit[Any]) -> None:
    if not fit.converged:
        (subtest,) = fit.model.subtests
        free_values = np.where(subtest.parameter_map.is_free, subtest.coefficients.values, 0)
        extremity = np.nan_to_num(np.abs(free_values), nan=np.inf).max(axis=1)
        raise ConvergenceError(
            f"The calibration of scale {items.scale} had not converged after {fit.iterations} steps (still moving "
            f"by {fit.distance:.2g}); item {items.names[extremity.argmax()]} has the most extreme parameters. "
            "Use the default priors, drop that item, or raise [calibration] max_iterations."
        )
