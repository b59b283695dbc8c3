"""A link's error, by leaving out one anchor, or one unit of anchors, at a time."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline.linking.anchors import Anchors, Line


def leave_out(anchors: Anchors, method: str, line: Line, weights: Floats, units: Mapping[str, str]) -> dict[str, Line]:
    """The constants without each unit; NaN where the rest do not suffice. An item not in `units` is its own unit.

    A constant's variance is `multiplier(n) Σ_u (its value without u - its value in line)²`, over the n units.

    References
    ----------
    Monseur and Berezner (2007), The computation of equating errors in international surveys in education, Journal
    of Applied Measurement 8.
    """
    unit_of_anchor, names = pd.factorize(np.array([units.get(name, f"item {name}") for name in anchors.source.names]))
    lines = {}
    for unit, name in enumerate(names):
        remaining = weights * (unit_of_anchor != unit)
        enough = anchors.determine(method, remaining)
        lines[str(name)] = anchors.constants(method, remaining, line) if enough else (np.nan, np.nan)
    return lines


def multiplier(units: int) -> float:
    """The jackknife's `(n - 1) / n`. A lone unit counts in full: a factor of 0 would pass its link off as exact."""
    return (units - 1) / units if units > 1 else 1.0
