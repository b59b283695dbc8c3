"""Any weighted statistic of plausible values, with the variance and reporting rules of the built-in ones."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.data import Assessment, DesignOptions
from naep_pipeline.estimation.groups import form_groups
from naep_pipeline.estimation.options import ReportOptions
from naep_pipeline.estimation.rules import SUPPRESSED, Counts
from naep_pipeline.estimation.tables import Sampled, Values
from naep_pipeline.estimation.variance import pool, replicated_values, summarise, two_sided_p
from naep_pipeline.parallel import map_threads, threads

Statistic = Callable[[pd.DataFrame, Floats], float | Mapping[str, float] | pd.Series]


@threads(1)  # the user's function need not be safe in threads
def estimate_statistic(
    statistic: Statistic,
    values: Values,
    assessment: Assessment,
    design: DesignOptions,
    report: ReportOptions | None = None,
) -> pd.DataFrame:
    """Estimate a statistic of your own, with the variance of the built-in ones, for every jurisdiction and group.

    Parameters
    ----------
    statistic : callable
        `statistic(students, weight)` returns a number, or several by name. `students` holds the background variables
        and, for each scale, a column with one plausible value. It never sees a student whose weight is zero, nor a
        suppressed group.
    values : mapping of str to ndarray or DataFrame
        `(n_students, n_values)` plausible values for each scale. A frame is matched to the students by its index.
    assessment : Assessment
        The students, with their background variables and weights.
    design : DesignOptions
        How the sample was drawn, and how its variance is estimated.
    report : ReportOptions, optional
        The groups and the reporting rules.

    Returns
    -------
    DataFrame
        A row for each group and `statistic`, with the estimates table's columns and `t, p`.
    """
    sampled = Sampled(values, assessment, design, report or ReportOptions())
    groups = form_groups(assessment, sampled.report.tables, sampled.report)
    counts, count = sampled.rules.count_cells(groups), value_count(sampled, list(values))
    if not counts.published.any():
        raise InputError(f"The sample of {len(assessment):,} students is too small for the reporting rules.")

    def evaluate(rows: Integers, m: int, weights: Floats) -> list[pd.Series]:
        scores = {scale: columns[rows, m] for scale, columns in sampled.values.items()}
        students = assessment.students.iloc[rows].assign(**scores)
        results = [statistic(students[w > 0], w[w > 0]) if w.any() else {} for w in weights.T]
        name = getattr(statistic, "__name__", "statistic")
        return [pd.Series(r if isinstance(r, Mapping | pd.Series) else {name: r}, dtype=float) for r in results]

    members = {cell: groups.members(cell) for cell in np.flatnonzero(counts.published).tolist()}
    found = [evaluate(rows, 0, sampled.replicates.weight[rows, None])[0].index for rows in members.values()]
    names = pd.Index(dict.fromkeys(name for of_cell in found for name in of_cell))
    parts = []
    for cell in range(len(groups.group)):
        rows = members.get(cell, np.empty(0, int))

        def replicated(m: int, weights: Floats, rows: Integers = rows) -> Floats:
            return np.column_stack([result.reindex(names) for result in evaluate(rows, m, weights)])

        cells = np.full(len(names), cell)
        labels = groups.labels(cells) | {"statistic": names.astype(str)}
        parts.append(pd.DataFrame(labels | estimate_replicated(sampled, replicated, rows, count, counts[cells])))
    return pd.concat(parts, ignore_index=True)


def estimate_replicated(
    sampled: Sampled,
    replicated: Callable[[int, Floats], Floats],
    rows: Integers,
    count: int,
    counts: Counts,
    measured: Booleans | bool = True,
) -> dict:
    """The published columns, with t and p against zero, of several statistics of the students in `rows`.

    `replicated(m, weights)` takes `(len(rows), n_weights)` weights, and returns `(n_statistics, n_weights)` results on
    plausible value m of `count`. `measured` says which statistics depend on the plausible values.
    """
    replicates, size = sampled.replicates, len(counts.flags)
    weights = np.column_stack([replicates.weight[rows], replicates.weights[rows]])
    used = replicated_values(replicates, count)
    # A replicate that changes none of these students' weights adds nothing.
    changed = np.flatnonzero(np.r_[True, (weights[:, 1:] != weights[:, :1]).any(axis=0)])
    weights, multiplier = weights[:, changed], replicates.multiplier[changed[1:] - 1]

    def one_value(m: int) -> Floats:
        if (counts.flags & SUPPRESSED).all():
            return np.full((3, size), np.nan)
        return summarise(replicated(m, weights if m < used else weights[:, :1]), multiplier)

    variance = pool(np.array(map_threads(one_value, range(count))), replicates, counts.design_df, measured)
    columns = sampled.rules.columns(variance, counts, count, np.zeros(size, bool))
    estimate, se = columns["estimate"], columns["se"]
    return columns | {"t": estimate / se, "p": two_sided_p(estimate, se, columns["df"])}


def value_count(sampled: Sampled, scales: Sequence[str]) -> int:
    """The number of plausible values of scales that are used together, value m of one with value m of another."""
    counts = {scale: sampled.values[scale].shape[1] for scale in scales}
    if len(set(counts.values())) > 1:
        raise InputError(f"Scales that are analysed together need equally many plausible values, but have {counts}.")
    return max(counts.values(), default=1)
