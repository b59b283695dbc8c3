"""The share of students that a set of cut scores puts at each level."""

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline.data import ALL, Assessment, DesignOptions
from naep_pipeline.estimation import ReportOptions, estimate


def students_at_levels(
    cuts: pd.DataFrame, values: Floats, assessment: Assessment, design: DesignOptions
) -> pd.DataFrame:
    """Estimate the whole sample's percentage at each level, and at or above it, taking the cuts as given.

    Parameters
    ----------
    cuts : DataFrame
        One method's `Cuts.table`. Of two levels with the same cut, the earlier is the lower, and holds nobody.
    values : ndarray
        `(n_students, n_values)` plausible values on the cuts' scale.
    assessment : Assessment
        The students and their weights.
    design : DesignOptions
        How standard errors are computed.

    Returns
    -------
    DataFrame
        `cuts`, with `percent_at_or_above, se_at_or_above, percent_at, se_at`.
    """
    if "method" in cuts and cuts["method"].nunique() > 1:
        raise InputError("The cuts are of several methods, whose levels overlap. Pass one method's at a time.")
    level_of_cut = {cut: f"level{number}" for number, cut in enumerate(sorted(set(cuts["cut"])))}
    report = ReportOptions(achievement_levels={level: cut for cut, level in level_of_cut.items()}, percentiles=[])
    estimates = estimate({"scale": values}, assessment, design, report).table
    whole_sample = estimates[estimates["jurisdiction"] == ALL].astype({"statistic": str}).set_index("statistic")
    levels = cuts["cut"].map(level_of_cut)
    above, within = whole_sample.loc["at_or_above_" + levels], whole_sample.loc["at_" + levels]
    empty = cuts["cut"].duplicated(keep="last").to_numpy()
    return cuts.assign(
        percent_at_or_above=above["estimate"].to_numpy(),
        se_at_or_above=above["se"].to_numpy(),
        percent_at=np.where(empty, 0, within["estimate"]),
        se_at=np.where(empty, np.nan, within["se"]),
    )
