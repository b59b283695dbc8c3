"""The share of students that a set of cut scores puts at each level."""

import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline.data import ALL, Assessment, DesignOptions
from naep_pipeline.estimation import ReportOptions, estimate


def students_at_levels(
    cuts: pd.DataFrame, values: Floats, assessment: Assessment, design: DesignOptions
) -> pd.DataFrame:
    """One method's `Cuts.table`, with the whole sample's percentages and their standard errors, given the cuts.

    values: `(n_students, n_values)` plausible values on the cuts' scale.
    """
    names = {cut: f"level{number}" for number, cut in enumerate(sorted(set(cuts["cut"])))}
    report = ReportOptions(achievement_levels={name: cut for cut, name in names.items()}, percentiles=[])
    found = estimate({"scale": values}, assessment, design, report).table
    found = found[found["jurisdiction"] == ALL].astype({"statistic": str}).set_index("statistic")
    above, within = (
        found[["estimate", "se"]].reindex(prefix + cuts["cut"].map(names)).to_numpy(copy=True)
        for prefix in ("at_or_above_", "at_")
    )
    within[cuts["cut"] == max(names)] = above[-1]
    within[cuts["cut"].duplicated(keep="last")] = 0, float("nan")
    return cuts.assign(
        percent_at_or_above=above[:, 0], se_at_or_above=above[:, 1], percent_at=within[:, 0], se_at=within[:, 1]
    )
