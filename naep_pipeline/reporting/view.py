"""The latest estimates and comparisons, indexed for the tables and charts that show them."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.estimation.groups import SEPARATOR
from naep_pipeline.estimation.options import JURISDICTION
from naep_pipeline.imputation import COMPOSITE
from naep_pipeline.reporting.numbers import Printed, estimate_text, ordinal
from naep_pipeline.reporting.results import Results

_MOST_FEATURED = 4


class Key(NamedTuple):
    """The columns that identify a row of estimates within a year."""

    jurisdiction: str
    variable: str
    group: str
    scale: str
    statistic: str


class Row(NamedTuple):
    """A group of students, and the heading and name that it is shown under."""

    jurisdiction: str
    variable: str
    group: str
    heading: str
    name: str

    def key(self, scale: str, statistic: str) -> Key:
        """Where the table of estimates has this statistic of the group."""
        return Key(self.jurisdiction, self.variable, self.group, scale, statistic)


class Cell(NamedTuple):
    """A row of the table of estimates. The defaults stand for one that it lacks."""

    estimate: float = math.nan
    se: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    flag: str = ""
    n: int = 0
    schools: int = 0
    design_effect: float = math.nan


class View:
    """A run's latest year, as the page and the workbook read it.

    featured: the scales that are reported in full. Of the others, the groups show only their means.
    tests: the comparisons on those scales. tests_against_whole: those of a jurisdiction with the whole sample.
    """

    def __init__(self, results: Results) -> None:
        self.results, self.report = results, results.manifest["spec"]["report"]
        self.label, self.decimals = cache(results.label), cache(results.decimals)
        self.scales = list(results.plausible_values.values)
        self.featured = _featured(self.scales, self.report["level_scales"] or [])

        rows = results.latest("estimates")
        rows = rows[rows["scale"].isin(self.featured) | (rows["statistic"] == "mean") | (rows["variable"] == ALL)]
        self._cells = dict(zip(records(rows, *Key._fields), map(Cell._make, records(rows, *Cell._fields)), strict=True))
        self._groups: dict[str, list[Row]] = {}
        for jurisdiction, variable, group in dict.fromkeys(records(rows, "jurisdiction", "variable", "group")):
            heading, name = ("", "All students") if variable == ALL else (self.label(variable), group)
            self._groups.setdefault(jurisdiction, []).append(Row(jurisdiction, variable, group, heading, name))
        self.everyone = self._groups[ALL][0]

        tests = results.latest("comparisons")
        self.tests = tests = tests[tests["scale"].isin(self.featured)]
        against_whole = (tests["kind"] == "part_whole") & (tests["variable"] == JURISDICTION) & (tests["versus"] == ALL)
        self.tests_against_whole = tests[against_whole]
        self._verdicts = {
            (jurisdiction, scale, statistic): verdict(difference, significant)
            for jurisdiction, scale, statistic, difference, significant in records(
                self.tests_against_whole, "group", "scale", "statistic", "difference", "significant"
            )
        }

    @property
    def subtitle(self) -> str:
        """The year and the size of the sample."""
        assessment, year = self.results.assessment, self.results.manifest.get("year")
        parts = [] if year is None else [str(year)]
        parts.append(f"{len(assessment):,} students")
        if assessment.sample.school is not None:
            parts.append(f"{len(pd.unique(assessment.sample.school)):,} schools")
        if (jurisdictions := len(assessment.jurisdiction.categories)) > 1:
            parts.append(f"{jurisdictions} jurisdictions")
        return " · ".join(parts)

    @cached_property
    def family_sizes(self) -> pd.Series:
        """The number of tests in each family of comparisons."""
        return self.results.latest("comparisons")["family"].astype(str).value_counts()

    def cell(self, row: Row, scale: str, statistic: str) -> Cell:
        """A group's estimate, or an empty cell if the run has none."""
        return self._cells.get(row.key(scale, statistic), Cell())

    def printed(self, row: Row, scale: str, statistic: str, star: bool = False) -> Printed:
        """A group's estimate and standard error, rounded and with their symbols."""
        cell = self.cell(row, scale, statistic)
        return estimate_text(cell.estimate, cell.se, cell.flag, star, self.decimals_of(scale, statistic))

    def groups(self, jurisdiction: str = ALL, crossed: bool = True) -> list[Row]:
        """All students of a jurisdiction and then its groups, with or without those of cross-tabulations."""
        return [row for row in self._groups[jurisdiction] if crossed or SEPARATOR not in row.variable]

    def jurisdictions(self, ranked_on: str | None = None) -> list[Row]:
        """The whole sample, the aggregates and then the jurisdictions, by name or from the highest mean down."""
        rows = [Row(name, ALL, ALL, "", name) for name in self._groups if name != ALL]
        if ranked_on:
            means = {row: self.cell(row, ranked_on, "mean").estimate for row in rows}
            rows.sort(key=lambda row: math.inf if math.isnan(means[row]) else -means[row])
        if aggregates := self.report["aggregates"]:
            rows = [row._replace(heading="Aggregates" if row.name in aggregates else "Jurisdictions") for row in rows]
            rows.sort(key=lambda row: row.heading)
        return [self.everyone._replace(name="All jurisdictions"), *rows] if rows else []

    def groups_and_jurisdictions(self, crossed: bool = True) -> list[Row]:
        """The whole sample's groups and then the jurisdictions, for one table of both."""
        jurisdictions = [row._replace(heading=row.heading or "Jurisdictions") for row in self.jurisdictions()[1:]]
        return [*self.groups(crossed=crossed), *jurisdictions]

    def breakdowns(self) -> dict[str, list[Row]]:
        """The rows by "student group" and by "jurisdiction", where the run has them."""
        both = {"student group": self.groups(crossed=False), "jurisdiction": self.jurisdictions()}
        return {by: rows for by, rows in both.items() if len(rows) > 1}

    def against_whole(self, row: Row, scale: str, statistic: str) -> str | None:
        """The verdict on a jurisdiction against the whole sample, if that was tested."""
        return self._verdicts.get((row.jurisdiction, scale, statistic)) if row.variable == ALL else None

    def cumulative_levels(self, scale: str) -> list[str]:
        """The statistics of reaching each achievement level, if the scale has levels."""
        return self._present(scale, [f"at_or_above_{level}" for level in self.report["achievement_levels"]])

    def discrete_levels(self, scale: str) -> list[str]:
        """The statistics of lying below the first cut, and at each level but not the next."""
        levels = list(self.report["achievement_levels"])
        return self._present(scale, [f"below_{level}" for level in levels[:1]] + [f"at_{level}" for level in levels])

    def percentiles(self, scale: str) -> list[str]:
        """The statistics of the percentiles, from the lowest up."""
        return self._present(scale, [f"p{p:g}" for p in self.report["percentiles"]])

    def _present(self, scale: str, statistics: Sequence[str]) -> list[str]:
        return [name for name in statistics if self.everyone.key(scale, name) in self._cells]

    def heading(self, statistic: str) -> str:
        """A statistic in words."""
        for prefix, words in (("at_or_above_", "At or above"), ("below_", "Below"), ("at_", "At")):
            if statistic.startswith(prefix):
                return f"{words} {self.label(statistic.removeprefix(prefix))}"
        plain = {"mean": "Mean", "sd": "Standard deviation", "percent_of_students": "Share of students"}
        return plain.get(statistic) or f"{percentile_rank(statistic)} percentile"

    def decimals_of(self, scale: str, statistic: str) -> int:
        """Percentages are whole, and scores have their scale's decimals."""
        return 0 if is_percentage(statistic) else self.decimals(scale)


def is_percentage(statistic: str) -> bool:
    """Whether a statistic is a percentage of students, and not a score."""
    return statistic.startswith(("at_", "below_", "percent_"))


def percentile_rank(statistic: str) -> str:
    """As "10th" is of the statistic "p10"."""
    return ordinal(statistic.removeprefix("p"))


def records(frame: pd.DataFrame, *columns: str) -> list[tuple[Any, ...]]:
    """These columns, row by row, as Python's own numbers and texts."""
    return list(zip(*(frame[column].tolist() for column in columns), strict=True))


def verdict(difference: float, significant: bool) -> str:
    """A test's outcome as the style sheet names it: "higher", "lower", or "pale" if it is not significant."""
    if not significant:
        return "pale"
    return "higher" if difference > 0 else "lower"


def _featured(scales: list[str], level_scales: list[str]) -> list[str]:
    if COMPOSITE in scales:
        return list(dict.fromkeys([COMPOSITE, *level_scales]))[:_MOST_FEATURED]
    chosen = list(dict.fromkeys([scales[0], *level_scales, *scales]))[:_MOST_FEATURED]
    return [scale for scale in scales if scale in chosen]
