"""Every figure that one year's tables would publish, as a weighted sum over students.

Figure c is `Σ_i w_i U_ic y_i`. For a group, U is its indicator over its total weight, and y is a score, its square or
whether it reaches a level. For a regression coefficient, U is a column of `X (X'WX)⁻¹`. A correlation with a variable
weights each student by that variable's standard score; one between scales counts as a mean.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline.data import ALL, Assessment, DesignOptions
from naep_pipeline.estimation.correlation import read_variables
from naep_pipeline.estimation.groups import Groups, form_groups
from naep_pipeline.estimation.options import ReportOptions
from naep_pipeline.estimation.regression import RegressionModel, read_models
from naep_pipeline.estimation.tables import Sampled, Values

CELL = ["jurisdiction", "variable", "group"]
TERM = ["jurisdiction", "model", "term"]


@dataclass(frozen=True, eq=False)
class Ledger:
    """`U = columns @ mixing`, which keeps a regression's dummies sparse. columns: `(n_students, n_columns)`.

    figures: a row for each column of U, with
        table, jurisdiction, variable, group: where it is published; for a regression, the last two are model and term;
        spread: the SD of y on the figure's own scale, for a model's figures; slope: 1 over the SD of its predictor;
        is_rare: whether it is of a logistic model of too few events, all of whose coefficients are their results.
    """

    columns: sparse.csr_array
    mixing: sparse.csr_array
    figures: pd.DataFrame

    @classmethod
    def of(
        cls,
        tables: Mapping[str, pd.DataFrame],
        values: Values,
        assessment: Assessment,
        design: DesignOptions,
        report: ReportOptions,
        protect_below: int,
    ) -> Self:
        """From the exact tables, which say what is published, and the students behind them."""
        shown = {name: _shown(table, protect_below) for name, table in tables.items()}
        groups, everyone = form_groups(assessment, report.tables, report), np.ones(len(assessment), bool)
        parts = [_group_figures("estimates", shown["estimates"], groups, everyone, assessment.sample.weight)]
        if report.regressions or report.correlations:
            parts += _model_figures(shown, Sampled(values, assessment, design, report), protect_below)
        columns, mixing, figures = zip(*parts, strict=True)
        stacked = sparse.csr_array(sparse.hstack(columns)), sparse.csr_array(sparse.block_diag(mixing))
        return cls(*stacked, pd.concat(figures, ignore_index=True))

    @property
    def of_whole_sample(self) -> Booleans:
        """The figures for all students. A spec or a link may state them, so they count as known exactly."""
        return ((self.figures["table"] == "estimates") & (self.figures[CELL] == ALL).all(axis=1)).to_numpy()


_Part = tuple[sparse.coo_array, sparse.csr_array, pd.DataFrame]


def _shown(table: pd.DataFrame, fewest: int) -> pd.DataFrame:
    return table[table["estimate"].notna() & (table["n"] >= fewest)]


def _group_figures(
    name: str, shown: pd.DataFrame, groups: Groups, complete: Booleans, weight: Floats, variable: Floats | None = None
) -> _Part:
    """For each published cell, over its students who are `complete`: a mean, or a correlation with the `variable`."""
    labels = pd.DataFrame(groups.labels(np.arange(len(groups.group))))
    published = pd.MultiIndex.from_frame(labels).isin(pd.MultiIndex.from_frame(shown[CELL].drop_duplicates()))
    number = np.where(published, published.cumsum() - 1, -1)
    students, cells = [], []
    for population in groups.populations:
        own = np.append(number[population.cells], -1).astype(np.int32)[population.membership]
        row, table = np.nonzero((own >= 0) & complete[population.rows, None])
        students.append(population.rows[row].astype(np.int32))
        cells.append(own[row, table])
    student, cell = np.concatenate(students), np.concatenate(cells)  # a pair for each membership
    count, entries = int(published.sum()), np.ones(len(student))

    def cell_sums(values: Floats) -> Floats:
        return np.maximum(np.bincount(cell, weight[student] * values, count), 1e-300)

    totals = cell_sums(entries)
    if variable is not None:
        shifted = variable[student] - np.nanmin(variable)  # so that no sum is negative
        deviations = shifted - (cell_sums(shifted) / totals)[cell]
        sds = np.maximum(np.sqrt(cell_sums(deviations**2) / totals), 1e-9 * np.nanstd(variable) + 1e-300)
        entries = deviations / sds[cell]
    columns = sparse.coo_array((entries, (student, cell)), (len(weight), count))
    mixing = sparse.diags_array(1 / totals, format="csr")
    return columns, mixing, labels[published].assign(table=name, spread=1.0, slope=1.0, is_rare=False)


def _model_figures(shown: Mapping[str, pd.DataFrame], sampled: Sampled, fewest: int) -> Iterator[_Part]:
    assessment, report = sampled.assessment, sampled.report
    for options in report.correlations:
        scales, continuous = read_variables(sampled, options)
        complete, weight = np.asarray(np.isfinite(continuous).all(axis=0)), assessment.sample.weight
        groups = form_groups(assessment, [(name,) for name in options.by], report)
        for variable in [None, *(continuous if scales else ())]:
            yield _group_figures("correlations", shown["correlations"], groups, complete, weight, variable)
    populations = form_groups(assessment, [], report).populations
    for model in read_models(sampled):
        of_model = shown["regressions"][shown["regressions"]["model"] == model.name]
        for population in populations:
            if len(terms := of_model["term"][of_model["jurisdiction"] == population.name]):
                yield _coefficients(model, sampled, population.name, population.rows, set(terms), fewest)


def _coefficients(
    model: RegressionModel, sampled: Sampled, place: str, rows: Integers, published: set[str], fewest: int
) -> _Part:
    """The coefficient of a scale is no sum over students. It counts as the mean of those in the model."""
    rows, terms, predictors, _ = model.design(sampled, rows)
    weight, fixed = sampled.assessment.sample.weight[rows], predictors.shape[1]
    numeric = np.arange(fixed) >= fixed - model.continuous.shape[1]
    centre, sd = np.where(numeric, predictors.mean(axis=0), 0), np.where(numeric, predictors.std(axis=0), 1)
    sd[sd == 0] = 1
    standard = (predictors - centre) / sd
    restore = np.diag(1 / sd)  # from the standardised coefficients to the published ones
    restore[0, 1:] = -(centre / sd)[1:]
    mixing = np.linalg.pinv((standard.T * weight) @ standard, rcond=1e-12, hermitian=True) @ restore.T
    mixing = np.column_stack([mixing, *[np.eye(fixed)[0] / weight.sum()] * len(model.scales)])

    events = model.outcome[rows].mean(axis=1).sum()
    is_rare = model.logistic and min(events, len(rows) - events) < fewest
    outcome_sd = model.outcome[rows, 0].std()
    spread = np.full(len(terms), 1 / max(outcome_sd, 0.01) if model.logistic else outcome_sd)
    spread[fixed:] /= [sampled.values[scale][rows, 0].std() for scale in model.scales]
    slope = np.r_[1 / sd, np.ones(len(model.scales))]
    figures = pd.DataFrame({"jurisdiction": place, "variable": model.name, "group": terms, "table": "regressions"})
    kept, entries = figures["group"].isin(published).to_numpy(), sparse.coo_array(standard)
    columns = sparse.coo_array((entries.data, (rows[entries.row], entries.col)), (len(sampled.assessment), fixed))
    return (
        columns,
        sparse.csr_array(mixing[:, kept]),
        figures.assign(spread=spread, slope=slope, is_rare=is_rare)[kept],
    )
