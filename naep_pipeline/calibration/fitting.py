"""Calibration as configurations of the engine: each scale by itself on a grid, and then all of them together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.errors import ConvergenceError, InputError
from naep_pipeline._core.weights import weight_per_effective_student
from naep_pipeline.calibration.adaptation import adapted, may_adapt
from naep_pipeline.calibration.checks import check_categories, check_populations_linked, populations_that_took
from naep_pipeline.calibration.errors import Errors
from naep_pipeline.calibration.fitted_scale import FittedScale, FittedScales
from naep_pipeline.calibration.inputs import Populations, ScaleItems
from naep_pipeline.calibration.joint import margins, shares, together
from naep_pipeline.calibration.options import CalibrationOptions
from naep_pipeline.calibration.priors import NormalPrior, as_stated, item_priors, starting_guessing
from naep_pipeline.calibration.result import Calibration
from naep_pipeline.items.coefficients import Coefficients
from naep_pipeline.latent import (
    CorrelatedGroups,
    Fit,
    Grid,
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
from naep_pipeline.parallel import map_threads

_GRID_BOUNDS = (5.0, 7.0, 10.0, 15.0)  # each is tried if a population runs off the one before
_MOST_AT_THE_EDGE = 1e-4
_USUAL_INFORMATION = 0.6  # of each score point, before the items are known
_ROUGHER, _ROUGH_STEPS = 100, 60  # of a first pass, which only settles the priors and gives starting values


def fit_scales(
    scales: Sequence[ScaleItems],
    populations: Populations,
    weights: Floats,
    options: CalibrationOptions,
    prior: NormalPrior | None,
    start: Calibration | None = None,
) -> FittedScales:
    """Fit the scales together or one by one, as the options say."""
    sizes = np.bincount(
        populations.codes, weights * np.any([~np.isnan(each.scores).all(axis=0) for each in scales], axis=0)
    )
    fitter = _Fitter(populations, weights, options, prior, start, reference=int(sizes.argmax()))

    def fitted(items: ScaleItems, fit: Fit[Any]) -> FittedScale:
        return FittedScale(items, populations, fit, options, items.fixed is not None or fitter.is_informed(items))

    def alone(items: ScaleItems) -> tuple[FittedScale, Errors | None]:
        fit = fitter.alone(items)
        return fitted(items, fit), errors_of(fit.model)

    def errors_of(model: LatentModel[Any]) -> Errors | None:
        is_wanted = options.standard_errors and any(subtest.is_estimated for subtest in model.subtests)
        return Errors.of(model) if is_wanted else None

    if len(scales) == 1 or not options.is_joint:
        return FittedScales.separate(map_threads(alone, scales))
    fit = fitter.jointly(scales)
    parts = [fitted(items, share) for items, share in zip(scales, shares(fit), strict=True)]
    return FittedScales.joint(parts, errors_of(fit.model), fit.model.population.correlation)


@dataclass(frozen=True, eq=False)
class _Fitter:
    """Unless items are fixed, the `reference` population has mean 0 and, if the slopes are free, SD 1."""

    populations: Populations
    weights: Floats
    options: CalibrationOptions
    prior: NormalPrior | None
    start: Calibration | None
    reference: int

    def alone(self, items: ScaleItems) -> Fit[Any]:
        """Under normal populations, on a wider grid if one runs off it; then, if asked, under multinomial ones."""
        for bound in self._bounds([items]):
            model, first = self._configure(items, bound), None
            if may_adapt(model):
                first = self._run(model, rough=True)
                model = adapted(items, first, self.is_informed(items))
            fit = self._run(model, first)
            if not (beyond := self._beyond_the_grid([items], [fit.model])):
                break
        if beyond:
            raise beyond
        _require_convergence([items], fit)
        if self.options.distribution == "normal":
            return fit
        normal = fit.model.population
        fit = self._run(
            replace(fit.model, population=MultinomialGroups(normal.grid, normal.group, normal.density)), fit
        )
        _require_convergence([items], fit)
        return replace(fit, model=replace(fit.model, population=fit.model.population.with_shapes_held(normal.is_free)))

    def jointly(self, scales: Sequence[ScaleItems]) -> Fit[CorrelatedGroups]:
        """From a rough fit of each scale by itself, and likewise on a wider grid if need be."""
        is_alike = self.start is not None and list(self.start.fits) == [items.scale for items in scales]
        for bound in self._bounds(scales):
            models = map_threads(partial(self._starting_model, bound=bound), scales)
            grid = self._grid([model.subtests[0].likelihood for model in models], scales, bound)
            fit = self._run(together(models, grid, self.start.correlation if self.start and is_alike else None))
            if not (beyond := self._beyond_the_grid(scales, margins(fit.model))):
                break
        if beyond:
            raise beyond
        _require_convergence(scales, fit)
        return fit

    def is_informed(self, items: ScaleItems) -> bool:
        """Whether the informative prior names any of its estimated items."""
        return self.prior is not None and bool(np.isin(items.names[~items.is_fixed], self.prior.names).any())

    def _bounds(self, scales: Sequence[ScaleItems]) -> tuple[float, ...]:
        is_standard_normal = len(self.populations.labels) == 1 and not any(items.is_fixed.any() for items in scales)
        return _GRID_BOUNDS[0 if is_standard_normal else 1 :]

    def _grid(self, likelihoods: Sequence[Likelihood], scales: Sequence[ScaleItems], bound: float) -> Grid:
        points = sum(own.n_responses * items.max_score.mean() for own, items in zip(likelihoods, scales, strict=True))
        precision = 1 + _USUAL_INFORMATION * np.max(points)
        return choose_grid((-bound, bound), precision, INTEGRATION, count=self.options.nodes)

    def _configure(self, items: ScaleItems, bound: float) -> LatentModel[NormalGroups]:
        populations, unknowns = self.populations, items.unknowns()
        likelihood = Likelihood.pack(items.scores, items.max_score, items.names, items.students)
        sizes = np.bincount(populations.codes, self.weights * (likelihood.n_responses > 0), len(populations.labels))
        took = populations_that_took(items, populations)
        if len(sizes) > 1 or items.is_fixed.any():
            check_populations_linked(items, populations, took, int(sizes.argmax()))
            if not sizes.all():
                raise InputError(
                    f"On scale {items.scale}, every student of population {populations.labels[sizes.argmin()]} who has "
                    "responses has a weight of 0. Leave the population out."
                )

        n_responses, sets = likelihood.counts.sum(axis=1), _like_items(items, took)
        weight = weight_per_effective_student(self.weights, (~np.isnan(row) for row in items.scores))
        priors = item_priors(
            self.options.priors, self.prior, items.names, items.options, unknowns, n_responses, sets, weight
        )
        check_categories(items, likelihood.counts, as_stated(priors))
        parameter_map = ParameterMap(unknowns.parameter_numbers(), priors)
        fixed = None if items.fixed is None else items.fixed.coefficients
        coefficients = unknowns.starting_coefficients(likelihood.counts, starting_guessing(as_stated(priors)), fixed)
        coefficients = self._started(items, parameter_map, coefficients)

        grid, reference = self._grid([likelihood], [items], bound), None if items.is_fixed.any() else self.reference
        slopes_are_free = bool(unknowns.estimated.slope.all())
        groups = NormalGroups.standard(grid, populations.codes, len(sizes), reference, unit_sd=slopes_are_free)
        return LatentModel([Subtest(likelihood, coefficients, grid, parameter_map)], groups, OnGrid(), self.weights)

    def _started(self, items: ScaleItems, parameter_map: ParameterMap, coefficients: Coefficients) -> Coefficients:
        """At `start`, if that has each of the scale's items, with the same model and number of scores."""
        if self.start is None:
            return coefficients
        start, models = self.start.parameters, [model.name for model in items.models]
        wanted = set(zip(items.names, models, items.max_score, strict=True))
        if not wanted <= set(zip(start.names, start.models, start.max_score, strict=True)):
            return coefficients
        return parameter_map.coefficients(
            parameter_map.point(start.select(items.names).coefficients.values), coefficients
        )

    def _starting_model(self, items: ScaleItems, bound: float) -> LatentModel[NormalGroups]:
        """For a joint fit. A short scale may have no optimum by itself, and then starts afresh."""
        model = self._configure(items, bound)
        first = self._run(model, rough=True)
        if not first.converged:
            return model
        model = adapted(items, first, self.is_informed(items))
        (subtest,) = model.subtests
        started = self._started(items, subtest.parameter_map, subtest.coefficients)
        return replace(model, subtests=[subtest.at(subtest.parameter_map.point(started.values))])

    def _run(self, model: LatentModel[Any], after: Fit[Any] | None = None, *, rough: bool = False) -> Fit[Any]:
        tolerance, most = self.options.tolerance, self.options.max_iterations
        if rough:
            tolerance, most = _ROUGHER * tolerance, min(most, _ROUGH_STEPS)
        fit = fit_by_em(model, tolerance=tolerance, max_iterations=most)
        return replace(fit, iterations=fit.iterations + (after.iterations if after else 0))

    def _beyond_the_grid(
        self, scales: Sequence[ScaleItems], models: Sequence[LatentModel[NormalGroups]]
    ) -> ConvergenceError | None:
        for items, model in zip(scales, models, strict=True):
            at_edge = model.population.density[:, [0, -1]].max(axis=1)
            if not at_edge.max() < _MOST_AT_THE_EDGE:
                return ConvergenceError(
                    f"On scale {items.scale}, population {self.populations.labels[at_edge.argmax()]} does not fit "
                    f"within θ = ±{_GRID_BOUNDS[-1]:g}. Check its scores, and that any fixed parameters are on a θ "
                    "metric, not a reporting scale."
                )
        return None


def _like_items(items: ScaleItems, took: Booleans) -> Integers:
    """A number for each set of items that have the same model, and that the same populations took."""
    numbers: dict[tuple[str, bytes], int] = {}
    keys = ((model.name, row.tobytes()) for model, row in zip(items.models, took, strict=True))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _require_convergence(scales: Sequence[ScaleItems], fit: Fit[Any]) -> None:
    if not fit.converged:
        free_values = [np.where(each.parameter_map.is_free, each.coefficients.values, 0) for each in fit.model.subtests]
        extremity = np.concatenate([np.nan_to_num(np.abs(each), nan=np.inf).max(axis=1) for each in free_values])
        item = np.concatenate([items.names for items in scales])[extremity.argmax()]
        what = f"scale {scales[0].scale}" if len(scales) == 1 else "the scales together"
        raise ConvergenceError(
            f"The calibration of {what} had not converged after {fit.iterations} steps (still moving by "
            f"{fit.distance:.2g}); item {item} has the most extreme parameters. Use the default priors, drop that "
            "item, or raise [calibration] max_iterations."
        )
