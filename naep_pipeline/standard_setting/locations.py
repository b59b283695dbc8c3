"""Where each item, and each level of partial credit, sits on the scale."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.items import ItemParameters
from naep_pipeline.linking.anchors import for_items
from naep_pipeline.standard_setting.projection import ProjectedItems

Items = ItemParameters | ProjectedItems

_FLAT_LOGIT = 40  # this far from its steps, a curve has reached its asymptote
_MARGIN = 1e-9  # a target this near an asymptote is not crossed


def item_map(items: Items, options: ArrayLike | None = None, response_probability: float = 0.65) -> pd.DataFrame:
    """Place each item's score k where `P(X ≥ k)` reaches the response probability, as NAEP's item maps do.

    With a chance g of guessing right, the probability is raised to `RP + (1 - RP) g` and rounded to two decimals:
    0.74 with 4 options.

    Parameters
    ----------
    items : ItemParameters or ProjectedItems
        One scale's, from `on_reporting_scale`; or a composite's, from `on_composite`.
    options : array-like or Series, optional
        Each item's number of choices, which is 1 / g. Where it is missing, the item's c stands for g. A Series is
        matched by item name.
    response_probability : float
        RP, the chance of success at which an item is mapped.

    Returns
    -------
    DataFrame
        `item, scale, score, max_score, response_probability, location`, hardest first; on a composite, also
        `projected`. A curve that never crosses its probability has no location.

    References
    ----------
    Zwick, Senturk, Wang and Loomis (2001), An investigation of alternative methods for item mapping in the National
    Assessment of Educational Progress, Educational Measurement: Issues and Practice 20.
    """
    _check_probability(response_probability)
    warn_of_mixed_scales(items)
    own = _parameters(items)
    choices = np.full(len(items), np.nan) if options is None else for_items(options, own, "the options")
    guessing = np.divide(1, choices, out=own.c.astype(float), where=choices > 1)
    raised = (response_probability + (1 - response_probability) * guessing).round(2)
    table = locations(items, np.where(guessing > 0, raised, response_probability))
    return table.sort_values("location", ascending=False, kind="stable", ignore_index=True)


def ordered_item_booklet(items: Items, response_probability: float = 0.65) -> pd.DataFrame:
    """Order the items for the bookmark method, with a page for each score k ≥ 1.

    Parameters
    ----------
    items : ItemParameters or ProjectedItems
        One scale's, from `on_reporting_scale`; or a composite's, from `on_composite`.
    response_probability : float
        A page's location is where `P(X ≥ k)` reaches this. What never crosses it has no page.

    Returns
    -------
    DataFrame
        `page` and the columns of `item_map`, easiest first.
    """
    _check_probability(response_probability)
    warn_of_mixed_scales(items)
    return in_order_of_location(locations(items, response_probability))


def in_order_of_location(located: pd.DataFrame) -> pd.DataFrame:
    """Give pages to the rows of `locations`. Items that differ only by rounding error stay in their order."""
    table = located.dropna(subset="location")
    table = table.sort_values("location", kind="stable", ignore_index=True, key=lambda location: location.round(9))
    return table.assign(page=table.index + 1)[["page", *table]]


def warn_of_mixed_scales(items: Items) -> None:
    """Scores on several subscales are not scores on their composite."""
    if isinstance(items, ItemParameters) and len(scales := dict.fromkeys(items.scales)) > 1:
        warnings.warn(
            f"The items are on several scales ({', '.join(scales)}), and each is placed on its own. For scores on "
            "their composite, pass the items of on_composite, or of Run.items_on_scale.",
            stacklevel=3,
        )


def _check_probability(probability: float) -> None:
    if not 0 < probability < 1:
        raise InputError(f"The response probability is {probability:g}. Give one between 0 and 1, such as 0.65.")


def _parameters(items: Items) -> ItemParameters:
    return items.parameters if isinstance(items, ProjectedItems) else items


def locations(items: Items, probability: Floats | float) -> pd.DataFrame:
    """Where `P(X ≥ score)` reaches each item's probability: a row for each item and score, in the items' order."""
    own, rows = _parameters(items), np.repeat(np.arange(len(items)), items.max_score)
    scores, targets = np.arange(len(rows)) - rows.searchsorted(rows) + 1, np.broadcast_to(probability, len(items))[rows]
    labels = {"item": own.names[rows], "scale": own.scales[rows], "score": scores, "max_score": own.max_score[rows]}
    table = pd.DataFrame(labels | {"response_probability": targets})
    if isinstance(items, ProjectedItems):
        return table.assign(location=_first_crossings(items, rows, scores, targets), projected=True)
    wanted = zip((items[j : j + 1] for j in rows), scores, targets, strict=True)
    return table.assign(location=[invert(partial(_at_or_above, item, k), target, item) for item, k, target in wanted])


def _first_crossings(items: ProjectedItems, rows: Integers, scores: Integers, targets: Floats) -> Floats:
    """The lowest composite score at which each tabulated `P(X ≥ score)` rises through its target."""
    excess = items.curves[:, ::-1].cumsum(axis=1)[:, ::-1][rows, scores] - targets[:, None]
    crosses = (excess[:, 0] < -_MARGIN) & (excess[:, -1] > _MARGIN)
    excess, found = excess[crosses], np.full(len(rows), np.nan)
    above, each = (excess >= 0).argmax(axis=1), np.arange(len(excess))
    overshoot = excess[each, above] / (excess[each, above] - excess[each, above - 1])
    found[crosses] = items.nodes[above] - overshoot * np.diff(items.nodes)[above - 1]
    return found


def _at_or_above(item: ItemParameters, score: int, theta: float) -> float:
    return item.probabilities(theta)[0, score:].sum()


def invert(curve: Callable[[float], float], target: float, items: Items) -> float:
    """The score at which a rising curve of these items meets `target`, by Brent's method; NaN if it never does."""
    from scipy.optimize import brentq  # slow to load

    if isinstance(items, ProjectedItems):
        low, high = items.nodes[[0, -1]]
    else:
        reach = _FLAT_LOGIT / np.abs(items.D * items.a).min() + np.nanmax(np.abs(items.steps))
        low, high = items.b.min() - reach, items.b.max() + reach
    if not curve(low) + _MARGIN < target < curve(high) - _MARGIN:
        return np.nan
    return brentq(lambda theta: curve(theta) - target, low, high)
