"""What a calibration refuses before it fits."""

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline.calibration.inputs import Populations, ScaleItems
from naep_pipeline.data import check_estimable
from naep_pipeline.data.limits import check_limit
from naep_pipeline.items.priors import DIFFICULTY, ItemPriors

CONSTANT_BY_CHANCE = 500  # with this many responses, a constant item is taken for a scoring fault
_MOST_PARAMETERS = 8_000


def check_parameter_count(count: int) -> None:
    """Refuse a fit whose covariance matrix would be too large."""
    remedy = 'Set [calibration] standard_errors = false or, if there are several scales, subscales = "separate".'
    check_limit(count, _MOST_PARAMETERS, "parameters in one fit that need standard errors", remedy)


def check_categories(items: ScaleItems, counts: Floats, priors: ItemPriors) -> None:
    """Refuse a score that nobody has, unless a small sample may lack it by chance and the prior on b can decide."""
    has_empty_score = ((counts == 0) & (np.arange(counts.shape[1]) <= items.max_score[:, None])).any(axis=1)
    n_takers = counts.sum(axis=1)
    prior_decides = (items.max_score == 1) & (priors.precision[:, DIFFICULTY, DIFFICULTY] > 0)
    by_chance = prior_decides & (n_takers > 0) & (n_takers < CONSTANT_BY_CHANCE)
    suspect = has_empty_score & ~items.is_fixed & ~by_chance
    if suspect.any():
        table = {"item": items.names, "model": [model.name for model in items.models], "max_score": items.max_score}
        responses = pd.DataFrame(items.scores[suspect].T, columns=items.names[suspect])
        check_estimable(responses, pd.DataFrame(table)[suspect])


def populations_that_took(items: ScaleItems, populations: Populations) -> Booleans:
    """`(n_items, n_populations)`."""
    count = len(populations.labels)
    if count == 1:
        return ~np.isnan(np.fmax.reduce(items.scores, axis=1, initial=np.nan, keepdims=True))
    return np.array([np.bincount(populations.codes[~np.isnan(row)], minlength=count) > 0 for row in items.scores])


def check_populations_linked(items: ScaleItems, populations: Populations, took: Booleans, reference: int) -> None:
    """Every population must be linked to the fixed items, or else to the reference population, through shared items."""
    labels = populations.labels
    linked_items = items.is_fixed if items.is_fixed.any() else took[:, reference]
    for _ in labels:
        linked = took[linked_items].any(axis=0)
        linked_items = linked_items | took[:, linked].any(axis=1)
        if linked.all():
            return
    target = "the fixed items" if items.is_fixed.any() else f"population {labels[reference]}"
    raise InputError(
        f"On scale {items.scale}, nothing ties population {labels[linked.argmin()]} to {target}: its students "
        "answered no shared item. Check that the anchor items' columns are filled in, or leave the population out."
    )
