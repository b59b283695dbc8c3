"""The finite population's own statistics, in the layout of the estimates table."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline.data import ALL


def population_statistics(
    scores: Mapping[str, Floats], variables: pd.DataFrame, levels: Mapping[str, float]
) -> pd.DataFrame:
    """`scale, variable, group, statistic, truth`, by plain NumPy. The levels apply to the first scale."""
    groups: dict[tuple[str, str], slice | np.ndarray] = {(ALL, ALL): slice(None)}
    for name, column in variables.items():
        groups |= {(str(name), label): (column == label).to_numpy() for label in column.cat.categories}
    rows = []
    for number, (scale, everyone) in enumerate(scores.items()):
        for key, members in groups.items():
            values = everyone[members]
            points = (10, 25, 50, 75, 90)
            facts = {"mean": values.mean(), "sd": values.std()}
            facts |= dict(zip((f"p{point}" for point in points), np.percentile(values, points), strict=True))
            if not number:
                facts |= {f"at_or_above_{level}": 100 * np.mean(values >= cut) for level, cut in levels.items()}
            rows += [(scale, *key, statistic, truth) for statistic, truth in facts.items()]
    return pd.DataFrame(rows, columns=["scale", "variable", "group", "statistic", "truth"])
