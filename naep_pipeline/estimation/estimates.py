"""The table of group estimates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Integers
from naep_pipeline._core.summary import Summarised
from naep_pipeline.data import Assessment, DesignOptions
from naep_pipeline.estimation.cells import MEAN, PERCENTILES, SD
from naep_pipeline.estimation.groups import text
from naep_pipeline.estimation.options import ReportOptions
from naep_pipeline.estimation.rules import Counts
from naep_pipeline.estimation.tables import Contrasts, Refits, Tables, Values
from naep_pipeline.estimation.variance import Variance


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(Summarised):
    """Estimates of groups. `comparison.compare` tests their differences.

    Attributes
    ----------
    table : DataFrame
        A row for each cell and statistic: unrounded, under the reporting rules.
    tables : Tables
        The plan of that table. It holds the students' data.
    refits : Refits or None
        The refitted estimates, if total error was asked for.
    """

    table: pd.DataFrame
    tables: Tables
    refits: Refits | None = None

    def _summary(self) -> str:
        return f"{len(self.table):,} rows"

    def _main_table(self) -> pd.DataFrame:
        return self.table


def estimate(
    values: Values,
    assessment: Assessment,
    design: DesignOptions,
    report: ReportOptions,
    refits: Refits | None = None,
) -> Estimates:
    """Estimate means, SDs, percentiles, achievement levels and shares for every jurisdiction, scale and group.

    A statistic t is computed on each of the M plausible values, and averaged. Its variance is the replicates' sampling
    variance plus `(1 + 1/M) var_m(t_m)`.

    Parameters
    ----------
    values : mapping of str to ndarray or DataFrame
        `(n_students, n_values)` plausible values for each scale. A frame is matched to the students by its index.
    assessment : Assessment
        The students, with their background variables and weights.
    design : DesignOptions
        How the sample was drawn, and how its variance is estimated.
    report : ReportOptions
        The groups, statistics and reporting rules.
    refits : Refits, optional
        Estimates from refitted models, for total error.

    Returns
    -------
    Estimates
        The table, and what `compare` needs.

    References
    ----------
    Rubin (1987), Multiple Imputation for Nonresponse in Surveys.

    Mislevy, Johnson and Muraki (1992), Scaling procedures in NAEP, Journal of Educational Statistics 17.
    """
    tables = Tables(values, assessment, design, report)
    variances = [tables.variance(scale, Contrasts(alone(rows)), refits) for scale, rows in tables.positions.items()]
    return Estimates(estimates_table(tables, variances, refits is not None), tables, refits)


def alone(positions: Integers) -> Integers:
    """The terms that estimate these positions themselves."""
    return np.column_stack([positions, np.full_like(positions, -1)])


def estimates_table(tables: Tables, variances: list[Variance], total_error: bool) -> pd.DataFrame:
    """Label each scale's rows and apply the reporting rules."""
    scales, names = list(tables.positions), max(tables.statistics.values(), key=len)
    scale = np.repeat(np.arange(len(scales)), [len(rows) for rows in tables.positions.values()])
    cell, statistic = np.hstack([np.divmod(tables.positions[s], len(tables.statistics[s])) for s in scales])
    n_values = np.array([tables.values[s].shape[1] for s in scales])[scale]
    variance = Variance.joined(variances)
    counts = Counts.joined([tables.counts_on(name)[cell[scale == s]] for s, name in enumerate(scales)])
    smoothed = (statistic >= PERCENTILES) & np.array([tables.averages_shape(name) for name in scales])[scale]
    columns = tables.rules.columns(variance, counts, n_values, tables.is_percent(statistic), smoothed)

    means, design_effect = statistic == MEAN, np.full(len(cell), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        simple_random_variance = variance.estimate[statistic == SD] ** 2 / columns["n"][means]
        design_effect[means] = columns["sampling_variance"][means] / simple_random_variance
    columns["design_effect"] = design_effect
    if total_error:
        for part in ("model_fitting", "item_sampling"):
            columns[f"{part}_variance"] = np.where(np.isnan(columns["se"]), np.nan, getattr(variance, part))
    labels = tables.groups.labels(cell)
    first = {"jurisdiction": labels.pop("jurisdiction"), "scale": text(scales, scale)}
    return pd.DataFrame(first | labels | {"statistic": text(names, statistic)} | columns, copy=False)
