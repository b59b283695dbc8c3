"""The finite population's own statistics, in the layout of the estimates table."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline.data import ALL

_PERCENTILES = (10, 25, 50, 75, 90)


def population_statistics(
    scores: Mapping[str, Floats], variables: pd.DataFrame, levels: Mapping[str, float], weight: Floats | None = None
) -> pd.DataFrame:
    """`scale, variable, group, statistic, truth`, by plain NumPy. The levels apply to the first scale."""
    rows = []
    for number, (scale, everyone) in enumerate(scores.items()):
        for key, members in groups_of(variables).items():
            facts = statistics_of(
                everyone[members], {} if number else levels, None if weight is None else weight[members]
            )
            rows += [(scale, *key, statistic, truth) for statistic, truth in facts.items()]
    return pd.DataFrame(rows, columns=["scale", "variable", "group", "statistic", "truth"])


def groups_of(variables: pd.DataFrame) -> dict[tuple[str, str], Booleans]:
    """The members of `All` and of each group, by variable and label."""
    groups = {(ALL, ALL): np.ones(len(variables), bool)}
    for name, column in variables.items():
        codes = column.cat.codes.to_numpy()
        groups |= {(str(name), label): codes == code for code, label in enumerate(column.cat.categories)}
    return groups


def statistics_of(values: Floats, levels: Mapping[str, float], weight: Floats | None = None) -> dict[str, float]:
    """One group's statistics, under the names of the estimates table."""
    mean = np.average(values, weights=weight)
    facts = {"mean": mean, "sd": np.sqrt(np.average((values - mean) ** 2, weights=weight))}
    if weight is None:
        percentiles = np.percentile(values, _PERCENTILES)
    else:
        percentiles = np.percentile(values, _PERCENTILES, method="inverted_cdf", weights=weight)
    facts |= {f"p{point}": value for point, value in zip(_PERCENTILES, percentiles, strict=True)}
    facts |= {f"at_or_above_{level}": 100 * np.average(values >= cut, weights=weight) for level, cut in levels.items()}
    return {name: float(value) for name, value in facts.items()}
