"""The step to which each row of the tables is rounded before it is published."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline.data import ALL, Assessment, DesignOptions
from naep_pipeline.disclosure.coarsening import COARSEST, Figures, coarsen
from naep_pipeline.disclosure.exposure import Span, TooIntricate, find_exposure
from naep_pipeline.disclosure.ledger import CELL, TERM, Ledger
from naep_pipeline.estimation.groups import form_groups
from naep_pipeline.estimation.options import ReportOptions
from naep_pipeline.estimation.tables import Values

ROW_KEYS = {
    "estimates": [*CELL, "scale", "statistic"],
    "direct_estimates": [*CELL, "scale", "statistic"],
    "regressions": TERM,
    "direct_regressions": TERM,
    "correlations": [*CELL, "first", "second"],
}
_NEEDED_ERROR = 2.5  # in SDs; an attacker's best guess then misses by 2.5 / √(1 + 2.5²) = 0.93 of an SD
_MAIN_MEAN_SHARE = 0.6  # of what a group's statistics may tell between them
_PERCENT_SD = 50.0  # the largest SD of reaching a level, in percent
_LEVEL_READINGS = 0.8  # what a level's cumulative and discrete percentages tell of a score, as a multiple of a mean
_UNEQUAL_WEIGHTS = 1.5  # allowed for where the weights are not known
_PERCENTILE = r"p[\d.e-]+"

Tables = Mapping[str, pd.DataFrame]
Decimals = Callable[[str], int]


@dataclass(frozen=True, eq=False)
class Rounding:
    """Which rows of a run's tables are rounded for publication, and how far.

    Attributes
    ----------
    protect_below : int
        The rounding hides the results of any set of fewer students than this.
    steps : dict of str to pandas.DataFrame
        For each table at risk, the `year` and keys of its rows to round, with the `step` of the estimate and the
        `se_step` of its standard error. An infinite step withholds its row.
    """

    protect_below: int
    steps: dict[str, pd.DataFrame]

    def dated(self, year: int | str | None) -> Self:
        """The same, for tables of this year."""
        return type(self)(self.protect_below, {name: own.assign(year=str(year)) for name, own in self.steps.items()})

    @classmethod
    def joined(cls, years: Iterable[Self]) -> Self:
        """For tables that hold all of these years."""
        years = list(years)
        parts: dict[str, list[pd.DataFrame]] = {}
        for year in years:
            for name, steps in year.steps.items():
                parts.setdefault(name, []).append(steps)
        strictness = min(year.protect_below for year in years)
        return cls(strictness, {name: pd.concat(own, ignore_index=True) for name, own in parts.items()})


def plan_rounding(
    tables: Tables,
    values: Values,
    assessment: Assessment,
    design: DesignOptions,
    report: ReportOptions,
    protect_below: int,
    decimals: Decimals,
) -> Rounding:
    """Round one year's tables no more than it takes to hide every set of fewer than `protect_below` students.

    Parameters
    ----------
    tables : mapping of str to pandas.DataFrame
        That year's exact tables, by the stems of their files.
    values : mapping of str to numpy.ndarray
        Each scale's plausible values, `(n_students, n_values)`.
    assessment : Assessment
        The students behind the tables.
    design : DesignOptions
        The design that the tables were made with.
    report : ReportOptions
        The options that they were made with.
    protect_below : int
        The fewest students whose result may be worked out.
    decimals : callable
        From a scale's name to the decimals of its scores on the page. No rounded score keeps more.

    Returns
    -------
    Rounding
        Without steps if nothing is at risk. Call its `dated` if the tables have a year.
    """
    tables = {name: table for name, table in tables.items() if name in ROW_KEYS}
    ledger, page = Ledger.of(tables, values, assessment, design, report, protect_below), _Page(tables, decimals)
    figures, weight = ledger.figures.assign(coarseness=0.0, nested=False), assessment.sample.weight
    try:
        if len(figures) and (exposure := find_exposure(span := Span(ledger), protect_below)):
            figures["nested"] = _nearly_equal_groups(ledger, span, protect_below)
            table_number = figures.groupby(["table", "jurisdiction", "variable"], sort=False).ngroup()
            together = np.where(ledger.of_whole_sample, -1, table_number)
            printed = Figures(together, page.coarseness(figures), figures["slope"].to_numpy())
            figures["coarseness"] = coarsen(span, exposure, printed, _NEEDED_ERROR * weight[exposure.students])
    except TooIntricate:
        weights = {own.name: weight[own.rows] for own in form_groups(assessment, [], report).populations}
        heaviest = {name: own.max() / own.mean() for name, own in weights.items()}
        return blanket_rounding(tables, protect_below, decimals, heaviest)
    figures = figures.assign(coarseness=figures["coarseness"].mask(figures["is_rare"], np.inf))
    figures = figures.assign(spread=figures["spread"] * figures["slope"])[figures["coarseness"] > 0]

    def figures_of(name: str, rows: pd.DataFrame) -> pd.DataFrame:
        own = figures[figures["table"] == name.removeprefix("direct_")].groupby(CELL)
        figure_keys = rows[TERM if name.endswith("regressions") else CELL]
        return own[["coarseness", "spread", "nested"]].max().reindex(pd.MultiIndex.from_frame(figure_keys))

    return page.rounding(protect_below, figures_of if figures["coarseness"].any() else None)


def blanket_rounding(
    tables: Tables, protect_below: int, decimals: Decimals, heaviest: Mapping[str, float] | None = None
) -> Rounding:
    """Round each group so that it alone hides a few of its students. This needs no more than the tables.

    They do not say on how few students a coefficient or a correlation rests, so those are withheld.

    Parameters
    ----------
    tables, protect_below, decimals
        As for `plan_rounding`.
    heaviest : mapping of str to float, optional
        Each jurisdiction's largest weight over its mean weight. By default, 1.5.

    Returns
    -------
    Rounding
        With a step for every group but the whole sample.
    """

    def figures_of(_: str, rows: pd.DataFrame) -> pd.DataFrame:
        unequal = rows["jurisdiction"].map(heaviest or {}).astype(float).fillna(_UNEQUAL_WEIGHTS)
        coarseness = _NEEDED_ERROR * unequal * np.sqrt(12 * (protect_below - 1)) / rows["n"]
        coarseness *= (rows[CELL] != ALL).any(axis=1) if "statistic" in rows else np.inf
        return pd.DataFrame({"coarseness": coarseness, "spread": 1.0, "nested": True})

    return _Page(tables, decimals).rounding(protect_below, figures_of)


def round_step(least: Floats) -> Floats:
    """The smallest of 1, 2 and 5 times a power of ten that is at least this."""
    with np.errstate(divide="ignore", invalid="ignore"):
        power = 10.0 ** np.floor(np.log10(least) + 1e-9)
        return power * np.array([1, 2, 5, 10, 10])[np.searchsorted([1, 2, 5, 10], least / power * (1 - 1e-9))]


def is_percent(rows: pd.DataFrame) -> Booleans:
    """Which rows of estimates are percentages."""
    return rows["statistic"].str.startswith(("at_", "below_", "percent_")).to_numpy(bool)


def _is_extreme_score(rows: pd.DataFrame) -> Booleans:
    """The percentiles that lie so far out as to be a group's highest or lowest score."""
    if "statistic" not in rows:
        return np.zeros(len(rows), bool)
    tails = {
        name: 50 - abs(float(name[1:]) - 50) for name in rows["statistic"].unique() if re.fullmatch(_PERCENTILE, name)
    }
    return (rows["statistic"].map(tails).astype(float) * rows["n"] < 100).to_numpy()


def _nearly_equal_groups(ledger: Ledger, span: Span, fewest: int) -> Booleans:
    """The groups that differ from another by a few students only. Their percentiles too then tell of those."""
    count = int((ledger.figures["table"] == "estimates").sum())
    shared = span.overlaps[:count, :count].tocoo()
    sizes = shared.diagonal()
    apart = sizes[shared.row] + sizes[shared.col] - 2 * shared.data
    return np.isin(np.arange(len(ledger.figures)), shared.row[(apart > 0) & (apart < fewest)])


class _Page:
    """One year's tables, and the digits to which the page prints them.

    A group is one figure of the ledger but has many statistics, and each is another reading of its students' scores.
    Their precisions, 1 / coarseness², add up. The main scale's mean gets the largest part of what is allowed.
    """

    def __init__(self, tables: Tables, decimals: Decimals) -> None:
        self.tables, self.decimals, estimates = tables, decimals, tables["estimates"]
        self.overall = estimates[(estimates[CELL] == ALL).all(axis=1)]
        self.fits = 2 if "direct_estimates" in tables else 1

    def coarseness(self, figures: pd.DataFrame) -> Floats:
        """That of each figure of a ledger, with all of its readings at the page's digits."""
        main, other = self._printed_coarseness()
        of_groups = (main**-2 + self._readings(figures["nested"].to_numpy()) * other**-2) ** -0.5
        step = np.full(len(figures), 0.01)
        if "regressions" in self.tables:
            rows = self.tables["regressions"].drop_duplicates(TERM)
            steps = pd.Series(self._printed_step(rows), pd.MultiIndex.from_frame(rows[TERM]))
            step = steps.reindex(pd.MultiIndex.from_frame(figures[CELL])).fillna(0.01).to_numpy()
        of_models = step / (figures["spread"] * figures["slope"] * np.sqrt(self.fits))
        return np.where(figures["table"] == "estimates", of_groups, of_models)

    def rounding(self, protect_below: int, figures_of: Callable[[str, pd.DataFrame], pd.DataFrame] | None) -> Rounding:
        """figures_of: the `coarseness`, `spread` and `nested` of the figure behind each of a table's rows."""
        steps = {}
        for name in (name for name in ROW_KEYS if name in self.tables):
            rows = self.tables[name][self.tables[name]["estimate"].notna()]
            exact = np.zeros(len(rows)), np.zeros(len(rows))
            step, se_step = self._steps(name, rows, figures_of(name, rows)) if figures_of and len(rows) else exact
            step[(rows["n"] < protect_below) | _is_extreme_score(rows)] = np.inf  # whatever the reporting rules allow
            if step.any():
                listed = rows[ROW_KEYS[name]].assign(step=step, se_step=se_step, year="None")
                steps[name] = listed[step > 0].reset_index(drop=True)
        return Rounding(protect_below, steps)

    def _steps(self, name: str, rows: pd.DataFrame, figures: pd.DataFrame) -> tuple[Floats, Floats]:
        whole, nested = figures["coarseness"].fillna(0).to_numpy(), figures["nested"].eq(True).to_numpy()
        printed, coarseness, spread = self._printed_step(rows), whole * np.sqrt(self.fits), figures["spread"].to_numpy()
        if "statistic" in rows:
            coarseness, spread = self._of_statistics(name, rows, whole, nested), self._spread(rows)
        step = round_step(np.maximum(printed, coarseness * spread))
        step[~(step <= np.maximum(COARSEST * spread, printed) * (1 + 1e-9))] = np.inf
        step[whole == 0] = 0
        se_step = step / 10
        if "statistic" in rows:
            # A percentile's standard error jumps with the students around it, and so says on which side one lies.
            jumpy = nested & rows["statistic"].str.fullmatch(_PERCENTILE).to_numpy(bool)
            se_step[jumpy] = np.fmax(se_step, round_step(rows["se"].to_numpy() / 5))[jumpy]
        return step, se_step

    @np.errstate(divide="ignore", invalid="ignore")
    def _of_statistics(self, name: str, rows: pd.DataFrame, whole: Floats, nested: Booleans) -> Floats:
        """Each statistic's coarseness, given that of its group as a `whole`. A share of students is no score."""
        main = np.maximum(self._printed_coarseness()[0], whole / np.sqrt(_MAIN_MEAN_SHARE))
        other = np.sqrt(self._readings(nested) / (whole**-2 - main**-2))
        is_main = (
            (name == "estimates") & (rows["scale"] == self.overall["scale"].iloc[0]) & (rows["statistic"] == "mean")
        )
        return np.select([is_main, rows["statistic"] == "percent_of_students"], [main, 0], other)

    def _readings(self, nested: Booleans) -> Floats:
        """How many means a group's other statistics are worth. The SDs take the place of the main mean."""
        names = self.overall["statistic"]
        usual = self.fits * (names == "mean").sum() + _LEVEL_READINGS * names.str.startswith("at_or_above_").sum()
        return usual + nested * names.str.fullmatch(_PERCENTILE).sum()

    def _printed_coarseness(self) -> tuple[float, float]:
        """Of the main scale's mean, and the least of any statistic's."""
        each = self._printed_step(self.overall) / self._spread(self.overall)
        return each[0], np.fmin.reduce(each)

    def _printed_step(self, rows: pd.DataFrame) -> Floats:
        if "statistic" not in rows:
            return np.fmin(0.01, 10.0 ** np.floor(np.log10(rows["se"].to_numpy())))
        digits = rows["scale"].map({scale: self.decimals(scale) for scale in rows["scale"].unique()}).to_numpy(float)
        return np.where(is_percent(rows), 1, 10.0**-digits)

    def _spread(self, rows: pd.DataFrame) -> Floats:
        """The SD among all students of what each row of estimates averages."""
        sds = self.overall[self.overall["statistic"] == "sd"].set_index("scale")["estimate"].replace(0, 1)
        return np.where(is_percent(rows), _PERCENT_SD, rows["scale"].map(sds).to_numpy(float))
