"""Where each item, and each level of partial credit, sits on the scale."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.items import ItemParameters
from naep_pipeline.linking.anchors import for_items

_FLAT_LOGIT = 40  # this far from its steps, a curve has reached its asymptote


def on_reporting_scale(parameters: ItemParameters, constants: Mapping[str, tuple[float, float]]) -> ItemParameters:
    """Move items from θ to their reporting scales.

    Parameters
    ----------
    parameters : ItemParameters
        A calibration's items.
    constants : mapping of str to (float, float)
        The slope and intercept of each scale that is wanted.

    Returns
    -------
    ItemParameters
        The items of those scales, one scale after another.
    """
    for scale in (scale for scale in constants if scale not in parameters.scales):
        raise InputError(f"There are constants for {scale!r}, which has no item.{suggest(scale, parameters.scales)}")
    return ItemParameters.concatenate(
        [parameters[parameters.scales == scale].transform(*line) for scale, line in constants.items()]
    )


def item_map(
    items: ItemParameters, options: ArrayLike | None = None, response_probability: float = 0.65
) -> pd.DataFrame:
    """Place each item's score k where `P(X ≥ k)` reaches the response probability, as NAEP's item maps do.

    With a chance g of guessing right, the probability is raised to `RP + (1 - RP) g` and rounded to two decimals:
    0.74 with 4 options.

    Parameters
    ----------
    items : ItemParameters
        On the metric that the locations are to have.
    options : array-like or Series, optional
        Each item's number of choices, which is 1 / g. Where it is missing, the item's c stands for g. A Series is
        matched by item name.
    response_probability : float
        RP, the chance of success at which an item is mapped.

    Returns
    -------
    DataFrame
        `item, scale, score, max_score, response_probability, location`, hardest first. A curve that never crosses
        its probability has no location.

    References
    ----------
    Zwick, Senturk, Wang and Loomis (2001), An investigation of alternative methods for item mapping in the National
    Assessment of Educational Progress, Educational Measurement: Issues and Practice 20.
    """
    _check_probability(response_probability)
    choices = np.full(len(items), np.nan) if options is None else for_items(options, items, "the options")
    guessing = np.divide(1, choices, out=items.c.astype(float), where=choices > 1)
    raised = (response_probability + (1 - response_probability) * guessing).round(2)
    table = _locations(items, np.where(guessing > 0, raised, response_probability))
    return table.sort_values("location", ascending=False, kind="stable", ignore_index=True)


def ordered_item_booklet(items: ItemParameters, response_probability: float = 0.65) -> pd.DataFrame:
    """Order the items for the bookmark method, with a page for each score k ≥ 1.

    Parameters
    ----------
    items : ItemParameters
        On the metric that the cuts are to have.
    response_probability : float
        A page's location is where `P(X ≥ k)` reaches this. What never crosses it has no page.

    Returns
    -------
    DataFrame
        `page` and the columns of `item_map`, easiest first.
    """
    _check_probability(response_probability)
    table = _locations(items, np.full(len(items), response_probability)).dropna(subset="location")
    table = table.sort_values("location", kind="stable", ignore_index=True)
    return table.assign(page=table.index + 1)[["page", *table]]


def _check_probability(probability: float) -> None:
    if not 0 < probability < 1:
        raise InputError(f"The response probability is {probability:g}. Give one between 0 and 1, such as 0.65.")


def _locations(items: ItemParameters, probability: Floats) -> pd.DataFrame:
    """Where `P(X ≥ score)` reaches each item's probability."""
    rows, scores, locations = [], [], []
    for j in range(len(items)):
        item = items[j : j + 1]
        for score in range(1, items.max_score[j] + 1):
            rows.append(j)
            scores.append(score)
            locations.append(invert(partial(_at_or_above, item, score), probability[j], item))
    labels = {"item": items.names[rows], "scale": items.scales[rows], "score": scores}
    figures = {"max_score": items.max_score[rows], "response_probability": probability[rows], "location": locations}
    return pd.DataFrame(labels | figures)


def _at_or_above(item: ItemParameters, score: int, theta: float) -> float:
    return item.probabilities(theta)[0, score:].sum()


def invert(curve: Callable[[float], float], target: float, items: ItemParameters) -> float:
    """The θ at which a rising curve of these items meets `target`, by Brent's method; NaN if it never does."""
    from scipy.optimize import brentq  # slow to load

    margin = _FLAT_LOGIT / np.abs(items.D * items.a).min() + np.nanmax(np.abs(items.steps))
    low, high = items.b.min() - margin, items.b.max() + margin
    if not curve(low) + 1e-9 < target < curve(high) - 1e-9:
        return np.nan
    return brentq(lambda theta: curve(theta) - target, low, high)
