"""The split of each headline variance."""

import numpy as np
import pandas as pd

_PARTS = {
    "sampling_variance": "student_sampling",
    "imputation_variance": "measurement",
    "model_fitting_variance": "model_fitting",
    "item_sampling_variance": "item_sampling",
}


def error_components(estimates: pd.DataFrame, linking: pd.Series | float = 0.0) -> pd.DataFrame:
    """The variance of each published estimate by source. `se` is the usual error; `se_total` holds all five parts."""
    table = estimates.rename(columns=_PARTS).assign(linking=linking).dropna(subset=["se"])
    table = table[table["statistic"] != "percent_of_students"]
    parts = [*_PARTS.values(), "linking"]
    table = table.assign(se=np.sqrt(table[parts[:2]].sum(axis=1)), se_total=np.sqrt(table[parts].sum(axis=1)))
    labels = ["jurisdiction", "scale", "variable", "group", "statistic", "estimate", "se", "se_total"]
    return table[labels + parts].assign(flag="").reset_index(drop=True)
