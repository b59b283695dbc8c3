"""A link's error, by leaving out one anchor, or one unit of anchors, at a time."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline.linking.anchors import Anchors, Line


def leave_out(anchors: Anchors, method: str, line: Line, weights: Floats, units: Mapping[str, str]) -> dict[str, Line]:
    """The constants without each unit; NaN where the rest do not suffice. An item not in `units` is its own unit."""
    unit, names = pd.factorize(np.array([units.get(name, f"item {name}") for name in anchors.source.names]))
    lines = {}
    for number, name in enumerate(names):
        rest = weights * (unit != number)
        lines[str(name)] = (
            anchors.constants(method, rest, line) if anchors.determine(method, rest) else (np.nan, np.nan)
        )
    return lines


def multiplier(units: int) -> float:
    return (units - 1) / units
