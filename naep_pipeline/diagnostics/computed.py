"""Items that are computed from other items, such as a total of parts that are in the item table too."""

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline.diagnostics.classical import Takers

_SUSPECT = 0.5  # the correlation with some item that is worth a closer look; a part of a total has more
_MOST_PARTS = 60
_MOST_COMBINED = 6  # parts of a rule that is no sum, such as "all right"
_INSPECTED = 1_500  # students, evenly spread
_FEWEST = 100
_UNEXPLAINED = 0.03  # of an item's variance; two sound items leave over half


def computed_items(takers: Takers, correlations: Floats, names: np.ndarray) -> pd.DataFrame:
    """`item, parts`: each item whose score follows from those of two or more others.

    `correlations` is `(n_items, n_items)`, NaN where the second item was not given to nearly all who had the first.
    """
    parts_of: dict[int, Integers] = {}
    highest_correlation = np.fmax.reduce(correlations, axis=1, initial=0)
    suspects = np.flatnonzero((highest_correlation > _SUSPECT) | (takers.max_score > 3)).tolist()
    for j in sorted(suspects, key=lambda j: -takers.max_score[j]):
        closest = np.argsort(-np.nan_to_num(correlations[j]), kind="stable")[:_MOST_PARTS]
        is_total = np.isin(closest, list(parts_of))  # a part would follow from its total and the other parts
        candidates = closest[(correlations[j, closest] > 0) & ~is_total]
        if len(candidates) > 1 and len(parts := _parts(takers, j, candidates)) > 1:
            parts_of[j] = parts
    rows = [(names[j], ", ".join(names[np.sort(parts_of[j])])) for j in sorted(parts_of)]
    return pd.DataFrame(rows, columns=["item", "parts"], dtype=str)


def _parts(takers: Takers, j: int, others: Integers) -> Integers:
    """The fewest of the others that give item j's score, as a weighted sum or by any rule; none if they cannot."""
    rows = takers.rows[j][:: 1 + len(takers.rows[j]) // _INSPECTED]
    if len(rows) < max(_FEWEST, 5 * len(others)):
        return others[:0]
    score, *columns = (_scores_of(takers, k, rows) for k in (j, *others))
    centred, predictors = score - score.mean(), np.column_stack(columns) - np.mean(columns, axis=1)
    tolerated = _UNEXPLAINED * (centred @ centred)
    slopes = np.linalg.lstsq(predictors, centred)[0]
    if np.sum((centred - predictors @ slopes) ** 2) < tolerated:
        return others[slopes > 0.2 * slopes.max()]
    # No sum will do. Try any rule on the strongest predictors, and then drop those that it does not need.
    parts = np.argsort(-slopes * predictors.std(axis=0))[:_MOST_COMBINED].tolist()
    while len(parts) > 1 and not _determined(score, [columns[k] for k in parts], tolerated):
        parts.pop()  # there may be too many patterns
    for k in reversed(parts.copy()):
        if _determined(score, [columns[other] for other in parts if other != k], tolerated):
            parts.remove(k)
    return others[parts]


def _determined(score: Floats, parts: list[Floats], tolerated: float) -> bool:
    """Whether students with the same pattern of scores on the parts have the same score. Enough must share one."""
    pattern = np.zeros(len(score), np.int64)
    for part in parts:
        pattern = pd.factorize(pattern * (part.max() + 1) + part)[0]
    expected = np.bincount(pattern, score) / np.bincount(pattern)
    return bool(5 * pattern.max() < len(score) and np.sum((score - expected[pattern]) ** 2) < tolerated)


def _scores_of(takers: Takers, item: int, rows: Integers) -> Floats:
    """0 for a student who did not reach the item."""
    place = np.minimum(takers.rows[item].searchsorted(rows), len(takers.rows[item]) - 1)
    return np.where(takers.rows[item][place] == rows, takers.scores[item][place], 0).astype(float)
