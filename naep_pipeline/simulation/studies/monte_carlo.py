"""Averages over replications, with their Monte Carlo errors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def monte_carlo(results: pd.DataFrame, by: Sequence[str], measures: Sequence[str]) -> pd.DataFrame:
    """Average a study's measures over its replications.

    Rows of one replication are not independent, so they are averaged first. Missing values are left out.

    Parameters
    ----------
    results : DataFrame
        Every replication's rows.
    by : sequence of str
        The columns that form the groups.
    measures : sequence of str
        The columns to average.

    Returns
    -------
    DataFrame
        For each group: `replications`, and each measure's mean and its error `{measure}_mcse`.
    """
    keys = list(dict.fromkeys([*by, "condition", "replication"]))
    each = results.astype(dict.fromkeys(measures, float)).groupby(keys, sort=False, dropna=False)[list(measures)].mean()
    groups = each.groupby(list(by), sort=False, dropna=False)
    mean, error = groups.mean(), groups.std() / np.sqrt(groups.count())
    columns = {"replications": groups.size()}
    for name in measures:
        columns |= {name: mean[name], f"{name}_mcse": error[name]}
    return pd.DataFrame(columns).reset_index()
