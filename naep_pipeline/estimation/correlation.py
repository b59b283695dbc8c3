"""Weighted correlations among scales and continuous variables."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.data import Assessment, DesignOptions
from naep_pipeline.estimation.groups import form_groups, numbers
from naep_pipeline.estimation.options import Correlation, ReportOptions
from naep_pipeline.estimation.statistic import estimate_replicated, value_count
from naep_pipeline.estimation.tables import Sampled, Values
from naep_pipeline.parallel import threads


@threads()
def correlate(values: Values, assessment: Assessment, design: DesignOptions, report: ReportOptions) -> pd.DataFrame:
    """Estimate weighted Pearson correlations, for every jurisdiction, among students who have all the variables.

    Value m of one scale is set beside value m of another. Intervals are symmetric in `atanh r`.

    Parameters
    ----------
    values : mapping of str to ndarray or DataFrame
        `(n_students, n_values)` plausible values for each scale. A frame is matched to the students by its index.
    assessment : Assessment
        The students, with their background variables and weights.
    design : DesignOptions
        How the sample was drawn, and how its variance is estimated.
    report : ReportOptions
        Its `correlations` say what to correlate, and in which groups.

    Returns
    -------
    DataFrame
        A row for each group and pair, `first` and `second`, with the estimates table's columns and `t, p`.
    """
    sampled = Sampled(values, assessment, design, report)
    if not report.correlations:
        raise InputError("The report has no `correlations`. Add one; an empty one correlates every scale.")
    parts = [part for options in report.correlations for part in _correlate(sampled, options)]
    return pd.concat(parts, ignore_index=True)


def read_variables(sampled: Sampled, options: Correlation) -> tuple[list[str], Floats]:
    """The scales to correlate, and the `(n_variables, n_students)` continuous variables."""
    named = sampled.values if options.scales is None else options.scales
    scales, students = [sampled.scale(name, "correlations") for name in named], sampled.assessment.students
    names = [*scales, *options.continuous]
    if len(set(names)) < max(len(names), 2):
        raise InputError("[report] correlations needs two or more different scales or continuous variables.")
    return scales, np.array([numbers(students, name) for name in options.continuous]).reshape(-1, len(students))


def _correlate(sampled: Sampled, options: Correlation) -> Iterator[pd.DataFrame]:
    scales, continuous = read_variables(sampled, options)
    names, count = [*scales, *options.continuous], value_count(sampled, scales)
    first, second = np.array(list(combinations(range(len(names)), 2))).T
    groups = form_groups(sampled.assessment, [(name,) for name in options.by], sampled.report)
    for cell in range(len(groups.group)):
        rows = groups.members(cell)
        rows = rows[np.isfinite(continuous[:, rows]).all(axis=0)]

        @np.errstate(divide="ignore", invalid="ignore")
        def replicated(m: int, weights: Floats, rows: Integers = rows) -> Floats:
            x = np.vstack([*(sampled.values[scale][rows, m] for scale in scales), continuous[:, rows]])
            x -= x[:, :1].copy()  # keeps the sums of squares small, and exactly zero for a constant
            shares = weights / weights.sum(axis=0)
            mean = x @ shares
            sd = np.sqrt(x**2 @ shares - mean**2)
            return ((x[first] * x[second]) @ shares - mean[first] * mean[second]) / (sd[first] * sd[second])

        one_cell = np.zeros((len(rows), 1), np.int32)
        counts = sampled.rules.count(rows, one_cell, 1)[np.zeros_like(first)]
        unmeasured = np.zeros(len(names), int)
        unmeasured[: len(scales)] = [sampled.lacks_responses(scale, rows, one_cell, 1)[0] for scale in scales]
        counts.flags[:] |= counts.published * (unmeasured[first] | unmeasured[second])
        columns = estimate_replicated(sampled, replicated, rows, count, counts, first < len(scales))
        pairs = {"first": np.array(names)[first], "second": np.array(names)[second]}
        yield pd.DataFrame(groups.labels(np.full(len(first), cell)) | pairs | columns | _fisher_interval(columns))


@np.errstate(divide="ignore", invalid="ignore")
def _fisher_interval(columns: dict) -> dict[str, Floats]:
    """Move the symmetric interval to the scale of atanh r, so that it stays between -1 and 1."""
    r = columns["estimate"]
    half = (columns["ci_high"] - r) / (1 - r**2)
    return {"ci_low": np.tanh(np.arctanh(r) - half), "ci_high": np.tanh(np.arctanh(r) + half)}
