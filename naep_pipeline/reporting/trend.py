"""The report's account of trend: results by year, their changes, and changes in gaps."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.linking.options import calendar_year
from naep_pipeline.reporting.blocks import Block, Chart, Figure, Section, Table
from naep_pipeline.reporting.lines import COLOURS, Series, line_chart
from naep_pipeline.reporting.numbers import estimate_cells, flagged
from naep_pipeline.reporting.view import Key, Row, View, is_percentage, percentile_rank, records

_YEARS_SHOWN = 5  # in a table: the first and the latest ones
_MOST_OPEN = 30
_PAIR = ["variable", "group", "versus"]


class _Line(NamedTuple):
    """One statistic over the years: a row of a table, or a line of a chart."""

    heading: str
    name: str
    key: Key


def section(view: View) -> Section:
    """Empty, unless the run has several years."""
    if "links" not in view.results.tables:
        return Section("Trend", [])
    trend = _Trend(view)
    blocks: list[Block] = [*trend.cautions()]
    for scale in view.featured:
        blocks += [trend.overall_chart(scale), trend.overall_table(scale)]
        for by, rows in view.breakdowns().items():
            title = f"{view.label(scale)} by {by}"
            blocks.append(Section(title, list(trend.means(scale, rows, by)), folded=len(rows) > _MOST_OPEN))
        blocks += trend.gaps(scale)
    return Section("Trend", blocks)


class _Trend:
    """Each year's estimates, and the latest year's tests against the others."""

    def __init__(self, view: View) -> None:
        self.view, self.results = view, view.results
        self.years = [str(year) for year in self.results.manifest["years"]]
        self.latest = self.years[-1]
        self.shown = list(dict.fromkeys([self.years[0], *self.years[1 - _YEARS_SHOWN :]]))
        self._estimates = _by_year(self.results.estimates, "year")
        self._changes = _by_year(self.results.latest("changes"), "earlier_year")
        for year, changes in self._changes.items():
            self._estimates[year] = self._estimates[year].join(changes["significant"])

        if self.results.manifest["spec"]["trend"]["families"] == "single" or view.report["adjustment"] == "none":
            adjustment = "Each test is a family of one."
        else:
            adjustment = "A variable's groups are adjusted together, year by year."
        self.note = (
            f"A star marks a significant change to {self.latest}. Standard errors (SE) are in parentheses; those of "
            f"changes include the linking error. {adjustment}"
        )

    def cautions(self) -> Iterator[str]:
        for link in self.results.tables["links"].query("flag != ''").itertuples():
            scale = self.view.label(link.scale)
            yield f"Review the link of {scale} from {link.year} to {link.earlier_year}: {link.flag}."
        for year, changes in self._changes.items():
            first_reasons = dict.fromkeys(flag.partition("; ")[0] for flag in changes["flag"].unique())
            for reason in first_reasons:
                if reason.startswith("not compared"):
                    yield f"Against {year}, some results are {reason}."

    def overall_chart(self, scale: str) -> Figure:
        view = self.view

        def panel(title: str, statistics: list[str]) -> Chart:
            return self._chart(title, [_Line("", "", view.everyone.key(scale, name)) for name in statistics], across=2)

        charts = [panel("Mean score", ["mean"])]
        note = f"A star marks a significant difference from {self.latest}. Whiskers are confidence intervals."
        if percentiles := view.percentiles(scale)[:COLOURS]:
            charts.append(panel("Percentiles", percentiles))
            note += f" From the bottom up: {', '.join(map(percentile_rank, percentiles))} percentile."
        return Figure(f"{view.label(scale)}: trend for all students", charts, [note])

    def overall_table(self, scale: str) -> Table:
        view, lines = self.view, []
        for statistic in ["mean", "sd", *view.percentiles(scale), *view.cumulative_levels(scale)]:
            heading = "Percentage of students" if is_percentage(statistic) else "Score"
            lines.append(_Line(heading, view.heading(statistic), view.everyone.key(scale, statistic)))
        if scale == view.featured[0]:
            others = [name for name in view.scales if name not in view.featured]
            lines += [_Line("Mean of a subscale", view.label(name), view.everyone.key(name, "mean")) for name in others]
        return self._table(f"{view.label(scale)}: all students, by year", lines, "Statistic")

    def means(self, scale: str, rows: list[Row], by: str) -> Iterator[Block]:
        """A table, and a chart for each variable that has no more groups than there are colours."""
        name = self.view.label(scale)
        whole, *parts = (_Line(row.heading, row.name, row.key(scale, "mean")) for row in rows)
        yield self._table(f"{name}: mean scores by {by} and year", [whole, *parts], by.capitalize())
        for heading in dict.fromkeys(line.heading for line in parts):
            lines = [line for line in parts if line.heading == heading]
            if len(lines) <= COLOURS:
                yield Figure(f"{name}: mean scores by {heading or by}", [self._chart("Mean score", lines, across=1)])

    def gaps(self, scale: str) -> Iterator[Section]:
        view, decimals = self.view, self.view.decimals(scale)
        changes = _of_means(self.results.latest("gap_changes"), scale).astype({"earlier_year": str})
        changes = changes[changes["variable"].isin({row.variable for row in view.groups(crossed=False)})]
        if changes.empty:
            return
        pairs = changes.drop_duplicates(_PAIR).set_index(_PAIR)
        since = {
            year: changes[changes["earlier_year"] == year].set_index(_PAIR).reindex(pairs.index)
            for year in self.shown[:-1]
        }
        frame: dict = {
            "Variable": [view.label(variable) for variable, _, _ in pairs.index],
            "Gap": [f"{group} − {versus}" for _, group, versus in pairs.index],
        }
        sizes = {year: rows["earlier_estimate"] for year, rows in since.items()} | {self.latest: pairs["estimate"]}
        flags = self._gap_flags(scale)
        for year, gaps in sizes.items():
            frame["Gap in", year] = [flagged(gap, decimals, flags.get((year, *pair), "")) for pair, gap in gaps.items()]
        for year, rows in since.items():
            frame[f"Since {year}", "Change"], frame[f"Since {year}", "SE"] = estimate_cells(
                rows, decimals, "difference"
            )
        notes = [
            self.note,
            "A shift of the whole scale cancels in a gap, so only the error of the link's slope counts.",
        ]
        caption = f"{view.label(scale)}: gaps between mean scores"
        table = Table(caption, pd.DataFrame(frame), stubs=2, notes=notes, grouped=True)
        yield Section(f"{view.label(scale)}: changes in gaps", [table], folded=len(pairs) > _MOST_OPEN)

    def _gap_flags(self, scale: str) -> dict[tuple[str, ...], str]:
        """The flag of each year's gaps, either way round, since two years may order their groups differently."""
        flags: dict[tuple[str, ...], str] = {}
        gaps = _of_means(self.results.comparisons, scale).astype({"year": str})
        for year, variable, group, versus, flag in records(gaps, "year", *_PAIR, "flag"):
            flags[year, variable, group, versus] = flags[year, variable, versus, group] = flag
        return flags

    def _table(self, caption: str, lines: list[_Line], stub: str) -> Table:
        keys = [line.key for line in lines]
        decimals = [self.view.decimals_of(key.scale, key.statistic) for key in keys]
        frame: dict = {"": [line.heading for line in lines], stub: [line.name for line in lines]}
        for year in self.shown:
            frame[year, "Estimate"], frame[year, "SE"] = estimate_cells(self._estimates[year].reindex(keys), decimals)
        first, previous = self.years[0], self.years[-2]
        for year in dict.fromkeys([first, previous]):
            printed = estimate_cells(self._changes[year].reindex(keys), decimals, "difference")
            frame[f"Since {year}", "Change"], frame[f"Since {year}", "SE"] = printed
        return Table(caption, pd.DataFrame(frame), stubs=2, notes=[self.note], grouped=True)

    def _chart(self, title: str, lines: list[_Line], across: int) -> Chart:
        """Named lines get colours and a legend. Unnamed ones get their scores, and a lone one its intervals."""
        x = [float(calendar_year(year)) for year in self.years]
        if len(set(x)) < len(x):  # as in a change of mode within one year
            x = [float(position) for position in range(len(x))]
        series = []
        for _, name, key in lines:
            rows = pd.concat([self._estimates[year].reindex([key]) for year in self.years])
            low, high = (rows["ci_low"], rows["ci_high"]) if len(lines) == 1 else (None, None)
            if name:
                series.append(Series(name, x, rows["estimate"], low=low, high=high))
            else:
                scores, _ = estimate_cells(rows, self.view.decimals(key.scale))
                series.append(Series("", x, rows["estimate"], low=low, high=high, labels=scores, colour=0))
        return line_chart(title, series, "Year", "Score", x_ticks=dict(zip(x, self.years, strict=True)), across=across)


def _by_year(table: pd.DataFrame, year_column: str) -> dict[str, pd.DataFrame]:
    """Each year's means and statistics of all students, by their keys."""
    table = table[(table["statistic"] == "mean") | (table["variable"] == ALL)]
    return {str(year): rows.set_index(list(Key._fields)) for year, rows in table.groupby(year_column)}


def _of_means(tests: pd.DataFrame, scale: str) -> pd.DataFrame:
    """The whole sample's tests of means on one scale."""
    return tests[(tests["jurisdiction"] == ALL) & (tests["scale"] == scale) & (tests["statistic"] == "mean")]
