"""The calibration stage: each scale by itself, all of its populations together."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from naep_pipeline._core.acceleration import FixedPoint
from naep_pipeline._core.alignment import aligned
from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import ConvergenceError, InputError
from naep_pipeline._core.weights import relative_weights
from naep_pipeline.calibration.covariance import check_parameter_count, parameter_covariance
from naep_pipeline.calibration.em import ScaleModel
from naep_pipeline.calibration.informative import read_prior
from naep_pipeline.calibration.inputs import read_fixed, split_scales
from naep_pipeline.calibration.options import CalibrationOptions
from naep_pipeline.calibration.populations import MultinomialPopulations, moments
from naep_pipeline.calibration.priors import DIFFICULTY, NormalPrior
from naep_pipeline.calibration.result import Calibration, ScaleFit
from naep_pipeline.calibration.scale_model import ScaleItems, build_scale_model, check_ties
from naep_pipeline.data import ALL, check_estimable
from naep_pipeline.items import ItemParameters
from naep_pipeline.items.models import FIRST_STEP, SLOPE
from naep_pipeline.parallel import map_threads, threads

_EVERYONE = pd.CategoricalDtype([ALL])
_REACHES = (5.0, 7.0, 10.0, 15.0)
_MOST_AT_THE_EDGE = 1e-4
_NEAR_THE_ORIGIN = 0.5


@threads()
def calibrate(
    responses: pd.DataFrame,
    items: pd.DataFrame,
    options: CalibrationOptions | None = None,
    *,
    weights: ArrayLike | None = None,
    populations: ArrayLike | None = None,
    fixed: ItemParameters | None = None,
    prior: NormalPrior | None = None,
    start: Calibration | None = None,
) -> Calibration:
    """Estimate item parameters by marginal maximum likelihood (Bock and Aitkin, 1981), or raise `ConvergenceError`.

    responses: scores, one column an item, NaN where the item does not count.
    items: `item, model` and optionally `scale, options, max_score`.
    weights: one for each student. Here and in `populations`, a Series is matched to `responses` by index.
    populations: a label for each student; each label gets an ability distribution of its own.
    fixed: items held at these values, in place of the file `options.fixed`. They set the metric.
    prior: an informative prior, in place of `options.informative`.
    start: a calibration of similar data, to start from. A scale with other items or models starts afresh.
    """
    options = options or CalibrationOptions()
    weight = relative_weights(weights, responses.index)
    groups = _populations(aligned(populations, responses.index, "populations"), len(responses), options)
    if fixed is None and options.fixed is not None:
        fixed = read_fixed(options.fixed, items, options.D)
    names, scales = split_scales(responses, items, fixed)
    if prior is None and options.informative is not None:
        prior = read_prior(options.informative, names)

    def calibrate_scale(scale: ScaleItems) -> tuple[ItemParameters, ScaleFit]:
        earlier = start.parameters if start and _holds_alike(start.parameters, scale) else None
        return _report(scale, *_fit(scale, groups, weight, options, prior, earlier), groups.categories, options)

    parameters, fits = zip(*map_threads(calibrate_scale, scales), strict=True)
    together = parameters[0] if len(scales) == 1 else ItemParameters.concatenate(parameters).select(names)
    is_fixed = np.isin(names, [] if fixed is None else fixed.names)
    return Calibration(together, is_fixed, {scale.scale: fit for scale, fit in zip(scales, fits, strict=True)})


def check_calibration(
    responses: pd.DataFrame, items: pd.DataFrame, options: CalibrationOptions, populations: ArrayLike | None
) -> list[str]:
    """Raise what `calibrate` would before it fits. Return the scales that have fixed items."""
    fixed = None if options.fixed is None else read_fixed(options.fixed, items, options.D)
    check_estimable(responses, items, fixed=() if fixed is None else fixed.names)
    groups, (names, scales) = _populations(populations, len(responses), options), split_scales(responses, items, fixed)
    for scale in scales:
        if len(groups.categories) > 1 or scale.is_fixed.any():
            population = groups.codes.astype(np.int64)
            takers = np.bincount(population, ~np.isnan(scale.scores).all(axis=0))
            check_ties(scale, population, groups.categories, int(takers.argmax()))
        if options.standard_errors:
            free = [(model.slope == "free") + model.guessing + model.ceiling for model in scale.models]
            check_parameter_count(int((free + scale.max_score)[~scale.is_fixed].sum()) + 2 * len(groups.categories))
    if options.informative is not None:  # whatever is wrong with features shows under the quickest learner too
        read_prior(options.informative.model_copy(update={"learner": "ridge"}), names)
    return [scale.scale for scale in scales if scale.is_fixed.any()]


def _holds_alike(start: ItemParameters, items: ScaleItems) -> bool:
    """Whether `start` has each of a scale's items, with the same model and number of scores."""
    wanted = zip(items.names, (model.name for model in items.models), items.max_score, strict=True)
    return set(wanted) <= set(zip(start.names, start.models, start.max_score, strict=True))


def _populations(labels: ArrayLike | None, n_students: int, options: CalibrationOptions) -> pd.Categorical:
    if labels is None or options.populations == "pooled":
        return pd.Categorical.from_codes(np.zeros(n_students, dtype=np.int8), dtype=_EVERYONE, validate=False)
    groups = pd.Categorical(labels).remove_unused_categories()
    if len(groups) != n_students or groups.isna().any():
        raise InputError(f"Give a population label for each of the {n_students} students, with none missing.")
    return groups


def _fit(
    items: ScaleItems,
    groups: pd.Categorical,
    weights: Floats,
    options: CalibrationOptions,
    prior: NormalPrior | None,
    start: ItemParameters | None,
) -> tuple[ScaleModel, FixedPoint]:
    """Fit under normal populations, on a wider grid if one runs off it; then, if asked, under multinomial ones."""
    alone = len(groups.categories) == 1 and not items.is_fixed.any()
    for reach in _REACHES[0 if alone else 1 :]:
        model = build_scale_model(items, groups, weights, options, prior, reach)
        if start is not None:
            earlier = start.select(items.names).coefficients
            model = replace(model, coefficients=np.where(model.free, earlier, model.coefficients))
        model, found = model.fit(options)
        density = model.populations.density(model.populations.values)
        edge = density[:, [0, -1]].max(axis=1)
        if edge.max() < _MOST_AT_THE_EDGE:
            break
    else:
        raise ConvergenceError(
            f"On scale {items.scale}, population {groups.categories[edge.argmax()]} does not fit within θ = "
            f"±{reach:g}. Check its scores, and that any fixed parameters are on a θ metric, not a reporting scale."
        )
    _require_convergence(items, model, found)
    if not alone and (recentred := _with_priors_at_takers(items, model)):
        model, again = recentred.fit(options)
        _require_convergence(items, model, again)
        found = replace(again, iterations=found.iterations + again.iterations)
    if options.distribution == "multinomial":
        density = model.populations.density(model.populations.values)
        second = MultinomialPopulations(model.populations.grid, np.sqrt(density), density)
        fitted, again = replace(model, populations=second).fit(options)
        _require_convergence(items, fitted, again)
        shapes = replace(second, values=fitted.populations.values).as_tilted_normal(model.populations.free)
        return replace(fitted, populations=shapes), replace(again, iterations=found.iterations + again.iterations)
    return model, found


def _with_priors_at_takers(items: ScaleItems, model: ScaleModel) -> ScaleModel | None:
    """Move each default prior on b to the mean of the students who took the item, if any lies far from 0.

    Otherwise the priors of many items together would draw a weakly linked population toward the origin.
    """
    means, penalty = model.populations.values[:, 0], model.penalty
    if np.abs(means).max() < _NEAR_THE_ORIGIN or penalty.informative or not penalty.precision[:, DIFFICULTY].any():
        return None
    sums = np.array([model.weights * means[model.population], model.weights])
    total, size = np.array([sums @ ~np.isnan(row) for row in items.scores]).T
    shift = total / np.maximum(size, 1e-300)
    if np.abs(shift[model.free[:, FIRST_STEP]]).max() < _NEAR_THE_ORIGIN:
        return None
    centres = penalty.mean + np.outer(shift, np.arange(4) == DIFFICULTY)
    return replace(model, penalty=replace(penalty, mean=centres))


def _require_convergence(items: ScaleItems, model: ScaleModel, found: FixedPoint) -> None:
    if not found.converged:
        size = np.nan_to_num(np.abs(np.where(model.free, model.coefficients, 0)), nan=np.inf).max(axis=1)
        raise ConvergenceError(
            f"The calibration of scale {items.scale} had not converged after {found.iterations} steps (still moving "
            f"by {found.distance:.2g}); item {items.names[size.argmax()]} has the most extreme parameters. "
            "Use the default priors, drop that item, or raise [calibration] max_iterations."
        )


def _report(
    items: ScaleItems, model: ScaleModel, found: FixedPoint, labels: pd.Index, options: CalibrationOptions
) -> tuple[ItemParameters, ScaleFit]:
    grid, density = model.populations.grid, model.populations.density(model.populations.values)
    share = np.bincount(model.population, model.weights) / model.weights.sum()
    D = np.array([1.0 if kind.slope == "unit" else options.D for kind in items.models])
    if items.fixed is not None:
        D[items.is_fixed] = items.fixed.D
    models = [kind.name for kind in items.models]
    floating = not (items.is_fixed.any() or model.penalty.informative)
    standardise = floating and (len(labels) > 1 or options.distribution == "multinomial")

    def metric(values: Floats) -> tuple[float, float]:
        """The slope and intercept that give all populations together mean 0 and, unless slopes are set, SD 1."""
        if not standardise:
            return 1.0, 0.0
        mean, sd = moments(grid, share @ model.populations.density(values))
        slope = 1 / float(sd) if model.free[:, SLOPE].all() else 1.0
        return slope, -slope * float(mean)

    def parameters_at(point: Floats) -> ItemParameters:
        coefficients, values = model.unpack(point)
        raw = ItemParameters.from_coefficients(coefficients, items.names, [items.scale] * len(D), models, D)
        return raw.transform(*metric(values))

    shown = np.column_stack([model.free[:, SLOPE], model.free[:, FIRST_STEP], model.free[:, 1:]])
    shown[model.max_score == 1, FIRST_STEP + 1] = False

    def reported(point: Floats) -> Floats:
        at = parameters_at(point)
        return np.column_stack([at.a, at.b, at.c, at.d, at.steps])[shown]

    parameters = parameters_at(model.point)
    if items.fixed is not None:  # as given, to the last digit
        parameters = ItemParameters.concatenate([parameters[~items.is_fixed], items.fixed]).select(items.names)
    wanted = options.standard_errors and shown.any()
    slope, intercept = metric(model.populations.values)
    probability = model.curves(model.coefficients)[0]
    return parameters, ScaleFit(
        populations=labels.to_numpy(object),
        share=share,
        grid=slope * grid + intercept,
        density=density,
        n=int(np.count_nonzero(model.patterns.n_responses)),
        n_parameters=_count_parameters(model, options),
        iterations=found.iterations,
        log_likelihood=model.patterns.expected_counts(probability, density, model.population, model.weights)[2],
        trace=np.array(found.trace),
        estimated=_labels(items.names, shown),
        covariance=parameter_covariance(model, items.scores, reported) if wanted else None,
    )


def _count_parameters(model: ScaleModel, options: CalibrationOptions) -> int:
    borrowed = model.free[:, SLOPE] & (model.slope_owner != np.arange(len(model.free)))
    shapes = len(model.populations.values) * (len(model.populations.grid) - 3) * (options.distribution != "normal")
    return len(model.point) - int(borrowed.sum()) + shapes


def _labels(names: NDArray[Any], shown: NDArray[np.bool_]) -> NDArray[Any]:
    parameters = np.array(["a", "b", "c", "d", *(f"d{v}" for v in range(1, shown.shape[1] - 3))], dtype=object)
    rows, columns = np.nonzero(shown)
    return np.column_stack([names[rows], parameters[columns]])
