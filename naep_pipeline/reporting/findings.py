"""The results: for all students, by group, by jurisdiction and by scale."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.estimation.groups import SEPARATOR
from naep_pipeline.estimation.rules import EXTREME_PERCENTAGE
from naep_pipeline.reporting import charts, differences
from naep_pipeline.reporting.blocks import Block, Chart, Figure, KeyFigure, KeyFigures, Section, Table
from naep_pipeline.reporting.numbers import SYMBOLS, Printed, is_approximate, symbol_key
from naep_pipeline.reporting.view import Row, View, is_percentage, percentile_rank

_ACROSS = 6  # estimates in a row of a printed table
_ERRORS = "Standard errors (SE) are in parentheses."
_SUMS = "Detail may not sum to totals because of rounding."
_VERDICTS = [("Above the overall mean", "higher"), ("Not significantly different", "grey round"), ("Below it", "lower")]

_Each = TypeVar("_Each")


class _Column(NamedTuple):
    heading: str
    scale: str
    statistic: str


def headline(view: View) -> Section:
    """The whole sample's mean and levels in large print, and its distribution on every scale."""
    blocks: list[Block] = []
    for scale in view.featured:
        statistics = ["mean", *(view.cumulative_levels(scale) or ["sd"])]
        blocks.append(KeyFigures([_key_figure(view, scale, statistic) for statistic in statistics]))
    statistics = ["mean", "sd", *view.percentiles(view.featured[0])]
    for scales in _in_parts(view.scales):
        frame: dict = {"Statistic": [view.heading(statistic) for statistic in statistics]}
        for scale in scales:
            printed = [view.printed(view.everyone, scale, statistic) for statistic in statistics]
            frame[view.label(scale), "Score"], frame[view.label(scale), "SE"] = zip(*printed, strict=True)
        blocks.append(Table("Scores of all students", pd.DataFrame(frame), notes=[_ERRORS]))
    return Section("Headline results", blocks)


def by_group(view: View, scale: str) -> Section:
    """The whole sample's student groups: means, their differences, distributions and cross-tabulations."""
    rows, by = view.groups(crossed=False), "student group"
    blocks: list[Block] = [*_means(view, scale, rows, by), *summary(view, scale, rows, by)]
    blocks += differences.between_groups(view, scale)
    blocks += [*_levels(view, scale, rows, by), *_percentiles(view, scale, rows, by)]
    if crossed := [row for row in view.groups() if SEPARATOR in row.variable]:
        note = "A share of students is taken within the groups of the earlier variables."
        tables = summary(view, scale, crossed, by)
        blocks.append(Section("Cross-tabulations", [note, *tables], folded=len(crossed) > 40))
    return Section(_titled(view, scale, "Student groups" if len(rows) > 1 else "Score distribution"), blocks)


def by_jurisdiction(view: View, scale: str) -> Section:
    """The jurisdictions: means, their differences and distributions. Charts rank them by their means."""
    ranked, by = view.jurisdictions(ranked_on=scale), "jurisdiction"
    blocks: list[Block] = [*_means(view, scale, ranked, by), *summary(view, scale, view.jurisdictions(), by)]
    blocks += differences.between_jurisdictions(view, scale)
    blocks += [*_levels(view, scale, ranked, by), *_percentiles(view, scale, ranked, by)]
    return Section(_titled(view, scale, "Jurisdictions"), blocks)


def within_jurisdictions(view: View) -> Section:
    """Each jurisdiction's own groups, folded under its name."""
    parts = []
    for place in view.jurisdictions()[1:]:
        rows, by = view.groups(place.jurisdiction, crossed=False), f"student group: {place.name}"
        if len(rows) > 1:
            tables = [table for scale in view.featured for table in summary(view, scale, rows, by, stars=False)]
            parts.append(Section(place.name, tables, folded=True))
    return Section("Groups within jurisdictions", parts)


def by_scale(view: View) -> Section:
    """The means on the scales that are not reported in full."""
    columns = [_Column(view.label(scale), scale, "mean") for scale in view.scales if scale not in view.featured]
    blocks: list[Block] = []
    for by, rows in view.breakdowns().items():
        blocks += _tables(view, f"Mean scores on each scale, by {by}", rows, columns, by, stars=False)
    return Section("Subscales", blocks)


def summary(view: View, scale: str, rows: Sequence[Row], by: str, stars: bool = True) -> list[Table]:
    """Shares, means and cumulative achievement levels. `by` says what the rows are, and after a colon, where."""
    levels = view.cumulative_levels(scale)
    shares = ["percent_of_students"] if any(row.variable != ALL for row in rows) else []
    columns = _columns(view, scale, [*shares, "mean", *(levels or ["sd"])])
    contents = "mean scores and achievement levels" if levels else "mean scores"
    return _tables(view, f"{view.label(scale)} scale: {contents}, by {by}", rows, columns, by.partition(":")[0], stars)


def _key_figure(view: View, scale: str, statistic: str) -> KeyFigure:
    name = f"{view.label(scale)}: mean score" if statistic == "mean" else view.heading(statistic)
    value, error = view.printed(view.everyone, scale, statistic)
    if value in SYMBOLS:
        return KeyFigure(name, value, SYMBOLS[value])
    if is_percentage(statistic) and value[0].isdigit():
        digits = value.rstrip("~!")
        value = f"{digits}%{value.removeprefix(digits)}"
    has_error = view.cell(view.everyone, scale, statistic).se > 0
    return KeyFigure(name, value, f"Standard error {error.strip('()')}" if has_error else "No standard error")


def _means(view: View, scale: str, rows: Sequence[Row], by: str) -> Iterator[Figure]:
    if not 1 < len(rows) <= charts.MOST_GROUPS:
        return
    verdicts = [view.against_whole(row, scale, "mean") for row in rows]
    untested_style = "c6" if any(verdicts) else "c0"  # the usual blue would read as "higher"
    intervals = []
    for row, verdict in zip(rows, verdicts, strict=True):
        cell, text = view.cell(row, scale, "mean"), view.printed(row, scale, "mean").estimate
        style = "grey" if verdict == "pale" else verdict or untested_style
        intervals.append(charts.Interval(cell.ci_low, cell.estimate, cell.ci_high, text, style))
    caption = f"{view.label(scale)} scale: mean scores, by {by}"
    labels = [charts.Label(row.heading, row.name) for row in rows]
    drawn = charts.intervals(caption, labels, intervals, "Scale score", _VERDICTS if any(verdicts) else [])
    note = f"Lines are {100 * (1 - view.report['alpha']):g}% confidence intervals. The dashed rule is the overall mean."
    yield Figure(caption, drawn, [symbol_key(interval.text for interval in intervals), note])


def _levels(view: View, scale: str, rows: Sequence[Row], by: str) -> Iterator[Section]:
    if not (statistics := view.discrete_levels(scale)):
        return
    caption = f"{view.label(scale)} scale: percentage of students at each achievement level, by {by}"
    labels, percentages, key = _bars(view, scale, rows, statistics)
    drawn = charts.stacked_bars(caption, labels, percentages, [view.heading(name) for name in statistics], "Percent")
    cuts = ", ".join(f"{view.label(level)} {cut:g}" for level, cut in view.report["achievement_levels"].items())
    tables = _tables(view, caption, rows, _columns(view, scale, statistics), by)
    yield Section("Achievement levels", _charted(tables, drawn, [key, f"Cut scores: {cuts}. {_SUMS}"]))


def _percentiles(view: View, scale: str, rows: Sequence[Row], by: str) -> Iterator[Section]:
    if not (statistics := view.percentiles(scale)):
        return
    caption = f"{view.label(scale)} scale: percentiles, by {by}"
    labels, scores, key = _bars(view, scale, rows, statistics)
    drawn = charts.ranges(caption, labels, scores, [percentile_rank(name) for name in statistics], "Scale score")
    tables = _tables(view, caption, rows, _columns(view, scale, statistics), by)
    yield Section("Percentiles", _charted(tables, drawn, [key]))


def _bars(
    view: View, scale: str, rows: Sequence[Row], statistics: Sequence[str]
) -> tuple[list[charts.Label], list[list[float]], str]:
    """Each row's label and estimates, and the key to the symbols. A bar has no room for those, so its label does."""
    labels, estimates, symbols = [], [], []
    for row in rows:
        cells = {statistic: view.cell(row, scale, statistic) for statistic in statistics}
        marks = ""
        if any(is_approximate(cell.flag, view.decimals_of(scale, name)) for name, cell in cells.items()):
            marks += "~"
        if "unstable" in view.cell(row, scale, "mean").flag:
            marks += "!"
        labels.append(charts.Label(row.heading, f"{row.name} {marks}".rstrip()))
        estimates.append([cell.estimate for cell in cells.values()])
        symbols.append(marks + "‡" if any(map(math.isnan, estimates[-1])) else marks)
    return labels, estimates, symbol_key(symbols)


def _charted(tables: list[Table], drawn: list[Chart], notes: list[str]) -> list[Block]:
    """A figure over the tables of its numbers. Long tables are folded, and very long ones stand alone."""
    caption, length = tables[0].caption, len(tables[0].frame)
    if length > charts.MOST_GROUPS:
        return [*tables]
    numbers = [Section("The numbers, with standard errors", tables, folded=True)] if length > 25 else tables
    return [Figure(caption, drawn, notes), *numbers]


def _tables(
    view: View, caption: str, rows: Sequence[Row], columns: Sequence[_Column], stub: str, stars: bool = True
) -> list[Table]:
    tables = []
    for part in _in_parts(columns):
        frame: dict = {"": [row.heading for row in rows], stub.capitalize(): [row.name for row in rows]}
        for heading, scale, statistic in part:
            printed = [_printed(view, row, scale, statistic, stars) for row in rows]
            unit = "%" if is_percentage(statistic) else "Score"
            frame[heading, unit], frame[heading, "SE"] = zip(*printed, strict=True)
        notes = [_star_note(view, rows, part) if stars else "", _ERRORS]
        tables.append(Table(caption, pd.DataFrame(frame, dtype=object), stubs=2, notes=notes, grouped=True))
    return tables


def _printed(view: View, row: Row, scale: str, statistic: str, stars: bool) -> Printed:
    if statistic == "percent_of_students" and row.variable == ALL:
        return Printed("100", "(†)")
    differs = view.against_whole(row, scale, statistic) in ("higher", "lower")
    return view.printed(row, scale, statistic, star=stars and differs)


def _star_note(view: View, rows: Sequence[Row], columns: Sequence[_Column]) -> str:
    """What a star means, and where its absence means nothing."""
    tested = [each for each in columns if any(view.against_whole(row, each.scale, each.statistic) for row in rows)]
    if not tested:
        return ""
    untested = [each.heading for each in columns if each not in tested]
    flags = (view.cell(row, each.scale, each.statistic).flag for row in rows for each in columns)
    if not view.report["test_extreme_percentages"] and any(EXTREME_PERCENTAGE in flag for flag in flags):
        untested.append("percentages near 0 or 100")
    tests = view.tests_against_whole
    shown = (tests["scale"] == tested[0].scale) & tests["statistic"].isin([each.statistic for each in tested])
    note = f"A star marks a difference from the first row. {differences.how_tested(view, tests[shown])}"
    return f"{note} Not tested: {'; '.join(untested)}." if untested else note


def _columns(view: View, scale: str, statistics: Sequence[str]) -> list[_Column]:
    return [_Column(view.heading(statistic), scale, statistic) for statistic in statistics]


def _in_parts(columns: Sequence[_Each]) -> list[Sequence[_Each]]:
    """As few parts of near-equal size as will fit across a page."""
    if not columns:
        return []
    size = math.ceil(len(columns) / math.ceil(len(columns) / _ACROSS))
    return [columns[start : start + size] for start in range(0, len(columns), size)]


def _titled(view: View, scale: str, title: str) -> str:
    return title if len(view.featured) == 1 else f"{view.label(scale)}: {title.lower()}"
