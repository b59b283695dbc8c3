"""Where each item, and each level of partial credit, sits on the scale."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from naep_pipeline._core.compiled import Floats
from naep_pipeline.items import ItemParameters


def on_reporting_scale(parameters: ItemParameters, constants: Mapping[str, tuple[float, float]]) -> ItemParameters:
    """The items of the scales in `constants`, each moved by its scale's slope and intercept."""
    return ItemParameters.concatenate(
        [parameters[parameters.scales == scale].transform(*line) for scale, line in constants.items()]
    )


def item_map(
    items: ItemParameters, options: ArrayLike | None = None, response_probability: float = 0.65
) -> pd.DataFrame:
    """NAEP's map, hardest first. A multiple-choice item's probability is raised for guessing: 0.74 with 4 options.

    options: each item's number of choices. Where it is missing, the item's c stands for the chance of a lucky guess.
    """
    choices = np.full(len(items), np.nan) if options is None else np.asarray(options, dtype=float)
    chance = np.where(choices > 1, 1 / choices, items.c)
    raised = np.where(
        chance > 0, (response_probability + (1 - response_probability) * chance).round(2), response_probability
    )
    return _locations(items, raised).sort_values("location", ascending=False, kind="stable", ignore_index=True)


def ordered_item_booklet(items: ItemParameters, response_probability: float = 0.65) -> pd.DataFrame:
    """One page for each item and score, easiest first. What never crosses the probability has no page."""
    table = _locations(items, np.full(len(items), response_probability)).dropna(subset="location")
    table = table.sort_values("location", kind="stable", ignore_index=True)
    return table.assign(page=table.index + 1)[["page", *table]]


def _locations(items: ItemParameters, probability: Floats) -> pd.DataFrame:
    """Where `P(X ≥ score)` reaches each item's probability."""
    parts = []
    for j in range(len(items)):
        item, scores = items[j : j + 1], np.arange(1, items.max_score[j] + 1)
        parts.append(invert(lambda theta: _at_or_above(item, theta), np.full(len(scores), probability[j]), item))  # noqa: B023
    row = np.repeat(np.arange(len(items)), items.max_score)
    labels = {
        "item": items.names[row],
        "scale": items.scales[row],
        "score": np.arange(len(row)) - row.searchsorted(row) + 1,
    }
    figures = {
        "max_score": items.max_score[row],
        "response_probability": probability[row],
        "location": np.hstack(parts),
    }
    return pd.DataFrame(labels | figures)


def _at_or_above(item: ItemParameters, theta: Floats) -> Floats:
    """Score 1 or more at the first θ, 2 or more at the second, and so on."""
    return np.tril(item.probabilities(theta)[0, 1:]).sum(axis=0)


def invert(curve: Callable[[Floats], Floats], target: Floats, items: ItemParameters) -> Floats:
    """Where a rising curve of these items meets each target, by bisection; NaN where it never does."""
    reach = 40 / np.abs(items.D * items.a).min() + np.nanmax(np.abs(items.steps))
    low, high = np.full(len(target), items.b.min() - reach), np.full(len(target), items.b.max() + reach)
    crosses = (curve(low) < target - 1e-9) & (target + 1e-9 < curve(high))
    for _ in range(50):
        middle = (low + high) / 2
        below = curve(middle) < target
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.where(crosses, low, np.nan)
