"""Setting one scale up for the EM: what is free, where it starts, and what ties each population to the metric."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.calibration.em import ScaleModel
from naep_pipeline.calibration.options import CalibrationOptions
from naep_pipeline.calibration.patterns import Patterns
from naep_pipeline.calibration.populations import NormalPopulations
from naep_pipeline.calibration.priors import DIFFICULTY, NormalPrior, Penalty, build_penalty
from naep_pipeline.data import check_estimable
from naep_pipeline.items import ItemParameters, Model
from naep_pipeline.items.models import CEILING, FIRST_STEP, GUESSING, SLOPE

_STARTING_SLOPE = 1.4
CONSTANT_BY_CHANCE = 500  # with this many responses, a constant item is taken for a scoring fault


@dataclass(frozen=True, eq=False)
class ScaleItems:
    """One scale's items. scores: (n_items, n_students); `fixed` holds those that `is_fixed` marks, in order."""

    scale: str
    names: NDArray[Any]
    models: list[Model]
    options: Floats
    max_score: Integers
    scores: Floats
    is_fixed: Booleans
    fixed: ItemParameters | None


def build_scale_model(
    items: ScaleItems,
    populations: pd.Categorical,
    weights: Floats,
    options: CalibrationOptions,
    prior: NormalPrior | None,
    reach: float,
) -> ScaleModel:
    """The grid runs from `-reach` to `reach`."""
    patterns = Patterns.pack(items.scores, items.max_score, items.names)
    population = populations.codes.astype(np.int64)
    sizes = np.bincount(population, weights * (patterns.n_responses > 0), len(populations.categories))
    if len(sizes) > 1 or items.is_fixed.any():
        check_ties(items, population, populations.categories, int(sizes.argmax()))

    width = FIRST_STEP + items.max_score.max()
    free = np.arange(width) < FIRST_STEP + items.max_score[:, None]
    free[:, :FIRST_STEP] = [(model.slope != "unit", model.guessing, model.ceiling) for model in items.models]
    free[items.is_fixed] = False
    common = np.array([model.slope == "common" for model in items.models])
    owner = np.arange(len(free))
    owner[common & ~items.is_fixed] = (common & ~items.is_fixed).argmax()
    if (common & items.is_fixed).any():
        owner[common & ~items.is_fixed], free[common, SLOPE] = (common & items.is_fixed).argmax(), False
    adjacent = np.array([model.adjacent for model in items.models])
    penalty = build_penalty(options.priors, prior, items.names, items.options, free, owner, patterns.counts.sum(axis=1))
    _check_categories(items, patterns, penalty)

    estimated = np.ones((len(sizes), 2), dtype=bool)
    if not items.is_fixed.any():
        estimated[sizes.argmax()] = False, not free[:, SLOPE].all()
    grid = np.linspace(-reach, reach, options.nodes or _node_count(items, patterns, reach))
    normal = NormalPopulations(grid, np.zeros(estimated.shape), estimated)
    start = _starting_coefficients(items, patterns.counts, free, adjacent, penalty)
    start[:, SLOPE] = start[owner, SLOPE]
    return ScaleModel(patterns, population, weights, start, free, owner, items.max_score, adjacent, penalty, normal)


def _node_count(items: ScaleItems, patterns: Patterns, reach: float) -> int:
    """Nodes about 1.5 posterior SDs apart on the longest test, and at most 0.26; a multiple of 8 suits SIMD."""
    information = 0.6 * patterns.n_responses.max() * items.max_score.mean()
    return 8 * int(np.ceil(2 * reach / min(0.26, 1.55 / np.sqrt(1 + information)) / 8))


def _starting_coefficients(
    items: ScaleItems, counts: Floats, free: Booleans, adjacent: Booleans, penalty: Penalty
) -> Floats:
    start = np.empty(free.shape)
    beta = penalty.beta[:, GUESSING]
    guessing = np.where(beta[:, 0] >= 1, beta[:, 0] / np.maximum(beta.sum(axis=1), 1), 0.2)
    start[:, SLOPE] = np.where(free[:, SLOPE], _STARTING_SLOPE, 1.0)
    start[:, GUESSING] = np.where(free[:, GUESSING], logit(guessing), -np.inf)
    start[:, CEILING] = np.where(free[:, CEILING], logit(0.95), np.inf)
    counts = counts + 0.5 * (np.arange(counts.shape[1]) <= items.max_score[:, None])
    above = 1 - counts.cumsum(axis=1)[:, :-1] / counts.sum(axis=1, keepdims=True)
    c = expit(start[:, [GUESSING]])
    with np.errstate(all="ignore"):
        cumulative = 1.3 * logit(np.maximum((above - c) / (1 - c), above / 3))
        steps = np.where(adjacent[:, None], np.log(counts[:, 1:] / counts[:, :-1]), cumulative)
    start[:, FIRST_STEP:] = np.where(free[:, FIRST_STEP:], steps, np.nan)
    if items.fixed is not None:
        start[items.is_fixed, : items.fixed.coefficients.shape[1]] = items.fixed.coefficients
    return start


def _check_categories(items: ScaleItems, patterns: Patterns, penalty: Penalty) -> None:
    """A small sample may all pass or fail an item by chance, and then the prior on b decides."""
    empty = ((patterns.counts == 0) & (np.arange(patterns.counts.shape[1]) <= items.max_score[:, None])).any(axis=1)
    taken = patterns.counts.sum(axis=1)
    held = (items.max_score == 1) & (penalty.precision[:, DIFFICULTY, DIFFICULTY] > 0)
    suspect = empty & ~items.is_fixed & ~(held & (taken > 0) & (taken < CONSTANT_BY_CHANCE))
    if suspect.any():
        table = {"item": items.names, "model": [model.name for model in items.models], "max_score": items.max_score}
        responses = pd.DataFrame(items.scores[suspect].T, columns=items.names[suspect])
        check_estimable(responses, pd.DataFrame(table)[suspect])


def check_ties(items: ScaleItems, population: Integers, labels: pd.Index, reference: int) -> None:
    """Every population must reach the fixed items, or else the reference population, through shared items."""
    taken = np.array([np.bincount(population[~np.isnan(row)], minlength=len(labels)) > 0 for row in items.scores])
    tied = items.is_fixed if items.is_fixed.any() else taken[:, reference]
    for _ in labels:
        reached = taken[tied].any(axis=0)
        tied = tied | taken[:, reached].any(axis=1)
        if reached.all():
            return
    target = "the fixed items" if items.is_fixed.any() else f"population {labels[reference]}"
    raise InputError(
        f"On scale {items.scale}, nothing ties population {labels[reached.argmin()]} to {target}: its students "
        "answered no shared item. Check that the anchor items' columns are filled in, or leave the population out."
    )
