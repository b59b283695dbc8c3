"""The results: for all students, by group, by jurisdiction and by scale."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.estimation.groups import SEPARATOR
from naep_pipeline.estimation.rules import EXTREME_PERCENTAGE
from naep_pipeline.reporting import charts, differences
from naep_pipeline.reporting.blocks import Block, Figure, KeyFigure, KeyFigures, Section, Table
from naep_pipeline.reporting.numbers import SYMBOLS, estimate_text, ordinal, rounded
from naep_pipeline.reporting.view import Row, View

_ACROSS = 6  # estimates in a row of a printed table
_ERRORS = "Standard errors (SE) are in parentheses."
_SUMS = "Detail may not sum to totals because of rounding."

Column = tuple[str, str, str]  # heading, scale and statistic


def headline(view: View) -> Section:
    blocks: list[Block] = []
    for scale in view.featured:
        figures = []
        for statistic in ["mean", *(view.levels(scale) or ["sd"])]:
            cell, (unit, decimals) = view.cell(view.everyone, scale, statistic), view.unit(scale, statistic)
            value, error = estimate_text(cell.estimate, cell.se, cell.flag, decimals=decimals)
            name = f"{view.label(scale)}: mean score" if statistic == "mean" else view.heading(statistic)
            if unit == "%" and value[0].isdigit():
                value = value.replace("!", "") + "%" + "!" * ("!" in value)
            detail = SYMBOLS.get(value) or (f"Standard error {error[1:-1]}" if cell.se > 0 else "No standard error")
            figures.append(KeyFigure(name, value, detail))
        blocks.append(KeyFigures(figures))
    statistics = ["mean", "sd", *view.percentiles(view.scales[0])]
    for scales in _in_parts(view.scales):
        cells: dict = {"Statistic": [view.heading(name) for name in statistics]}
        for scale in scales:
            texts = [_text(view, view.everyone, scale, name) for name in statistics]
            cells[view.label(scale), "Score"], cells[view.label(scale), "SE"] = zip(*texts, strict=True)
        blocks.append(Table("Scores of all students", pd.DataFrame(cells), notes=[_ERRORS]))
    return Section("Headline results", blocks)


def by_group(view: View, scale: str) -> Section:
    rows, what = view.groups(crossed=False), "student group"
    blocks: list[Block] = [*_means(view, scale, rows, what), *summary(view, scale, rows, what)]
    blocks += differences.between_groups(view, scale)
    blocks += _distributions(view, scale, rows, what)
    if crossed := [row for row in view.groups() if SEPARATOR in row.variable]:
        note = "A share of students is taken within the groups of the earlier variables."
        blocks.append(Section("Cross-tabulations", [note, *summary(view, scale, crossed, what)], len(crossed) > 40))
    return Section(_titled(view, scale, "Student groups" if len(rows) > 1 else "Score distribution"), blocks)


def by_jurisdiction(view: View, scale: str) -> Section:
    ranked, what = view.jurisdictions(scale), "jurisdiction"
    blocks: list[Block] = [*_means(view, scale, ranked, what), *summary(view, scale, view.jurisdictions(), what)]
    blocks += differences.between_jurisdictions(view, scale)
    blocks += _distributions(view, scale, ranked, what)
    return Section(_titled(view, scale, "Jurisdictions"), blocks)


def within_jurisdictions(view: View) -> Section:
    parts = []
    for place in view.jurisdictions()[1:]:
        rows, what = view.groups(place.jurisdiction, crossed=False), f"student group: {place.name}"
        tables = [table for scale in view.featured for table in summary(view, scale, rows, what, stars=False)]
        parts += [Section(place.name, tables, folded=True)] * (len(rows) > 1)
    return Section("Groups within jurisdictions", parts)


def by_scale(view: View) -> Section:
    columns = [(view.label(scale), scale, "mean") for scale in view.scales if scale not in view.featured]
    blocks: list[Block] = []
    for what, rows in (("student group", view.groups(crossed=False)), ("jurisdiction", view.jurisdictions())):
        if len(rows) > 1:
            blocks += _tables(view, f"Mean scores on each scale, by {what}", rows, columns, what, stars=False)
    return Section("Subscales", blocks)


def summary(view: View, scale: str, rows: Sequence[Row], what: str, stars: bool = True) -> list[Table]:
    """Shares, means and cumulative achievement levels."""
    levels, shares = view.levels(scale), any(row.variable != ALL for row in rows)
    statistics = ["percent_of_students"] * shares + ["mean"] + (levels or ["sd"])
    caption = f"{view.label(scale)} scale: mean scores{' and achievement levels' * bool(levels)}, by {what}"
    return _tables(view, caption, rows, _columns(view, scale, statistics), what.partition(":")[0], stars)


def _means(view: View, scale: str, rows: Sequence[Row], what: str) -> Iterator[Figure]:
    if not 1 < len(rows) <= charts.MOST_GROUPS:
        return
    cells = [view.cell(row, scale, "mean") for row in rows]
    verdicts = [view.against_whole(row, scale, "mean") for row in rows]
    styles = [{None: "c6" if any(verdicts) else "c0", "pale": "grey"}.get(name, name or "") for name in verdicts]
    names = {"higher": "Above the overall mean", "grey round": "Not significantly different", "lower": "Below it"}
    legend = [(name, style) for style, name in names.items() if any(verdicts)]
    caption = f"{view.label(scale)} scale: mean scores, by {what}"
    texts = [_text(view, row, scale, "mean")[0] for row in rows]
    intervals = [
        charts.Interval(cell.ci_low, cell.estimate, cell.ci_high, text, style)
        for cell, text, style in zip(cells, texts, styles, strict=True)
    ]
    labels = [charts.Label(row.heading, row.name) for row in rows]
    drawn = charts.intervals(caption, labels, intervals, "Scale score", legend)
    note = f"Lines are {100 * (1 - view.report['alpha']):g}% confidence intervals. The dashed rule is the overall mean."
    yield Figure(caption, drawn, [_key(texts), note])


def _distributions(view: View, scale: str, rows: Sequence[Row], what: str) -> Iterator[Section]:
    """Discrete achievement levels and percentiles, each as a chart and a table."""
    marks = ["!" * ("unstable" in view.cell(row, scale, "mean").flag) for row in rows]
    labels = [charts.Label(row.heading, f"{row.name} {mark}".rstrip()) for row, mark in zip(rows, marks, strict=True)]
    name = view.label(scale)
    for title, statistics in (
        ("Achievement levels", view.levels(scale, "at")),
        ("Percentiles", view.percentiles(scale)),
    ):
        if not statistics:
            continue
        values = [[view.cell(row, scale, statistic).estimate for statistic in statistics] for row in rows]
        notes = [_key([*marks, *("‡" for own in values if math.isnan(own[0]))])]
        if title == "Percentiles":
            caption = f"{name} scale: percentiles, by {what}"
            drawn = charts.ranges(caption, labels, values, [ordinal(p[1:]) for p in statistics], "Scale score")
        else:
            caption = f"{name} scale: percentage of students at each achievement level, by {what}"
            drawn = charts.stacked_bars(caption, labels, values, list(map(view.heading, statistics)), "Percent")
            cuts = view.report["achievement_levels"].items()
            notes.append(f"Cut scores: {', '.join(f'{view.label(level)} {cut:g}' for level, cut in cuts)}. {_SUMS}")
        figures = [Figure(caption, drawn, notes)] * (len(rows) <= charts.MOST_GROUPS)
        tables = _tables(view, caption, rows, _columns(view, scale, statistics), what)
        folded = [Section("The numbers, with standard errors", tables, folded=True)]
        yield Section(title, [*figures, *(folded if len(rows) > 25 and figures else tables)])


def _tables(
    view: View, caption: str, rows: Sequence[Row], columns: Sequence[Column], stub: str, stars: bool = True
) -> list[Table]:
    tables = []
    for part in _in_parts(columns):
        frame: dict = {"": [row.heading for row in rows], stub.capitalize(): [row.name for row in rows]}
        for heading, scale, statistic in part:
            texts = [_text(view, row, scale, statistic, stars) for row in rows]
            frame[heading, view.unit(scale, statistic)[0]], frame[heading, "SE"] = zip(*texts, strict=True)
        notes = [_star_note(view, rows, part) if stars else "", _ERRORS]
        tables.append(Table(caption, pd.DataFrame(frame, dtype=object), 2, notes=notes, grouped=True))
    return tables


def _star_note(view: View, rows: Sequence[Row], columns: Sequence[Column]) -> str:
    """What a star means, and where its absence means nothing."""
    untested = [name for name, *column in columns if not any(view.against_whole(row, *column) for row in rows)]
    if len(untested) == len(columns):
        return ""
    extreme = any(EXTREME_PERCENTAGE in view.cell(row, *column[1:]).flag for row in rows for column in columns)
    untested += ["percentages near 0 or 100"] * (extreme and not view.report["test_extreme_percentages"])
    note = f"A star marks a difference from the first row. {differences.test_note(view)}"
    return f"{note} Not tested: {'; '.join(untested)}." if untested else note


def _text(view: View, row: Row, scale: str, statistic: str, stars: bool = False) -> tuple[str, str]:
    if statistic == "percent_of_students" and row[1:3] == view.everyone[1:3]:
        return rounded(100), "(†)"
    cell = view.cell(row, scale, statistic)
    star = stars and view.against_whole(row, scale, statistic) in ("higher", "lower")
    return estimate_text(cell.estimate, cell.se, cell.flag, star, view.unit(scale, statistic)[1])


def _columns(view: View, scale: str, statistics: Sequence[str]) -> list[Column]:
    return [(view.heading(statistic), scale, statistic) for statistic in statistics]


def _in_parts(columns: Sequence) -> list[Sequence]:
    size = math.ceil(len(columns) / math.ceil(len(columns) / _ACROSS)) if columns else 1
    return [columns[start : start + size] for start in range(0, len(columns), size)]


def _key(texts: Sequence[str]) -> str:
    return " ".join(f"{symbol} {meaning}" for symbol, meaning in SYMBOLS.items() if symbol in "".join(texts))


def _titled(view: View, scale: str, title: str) -> str:
    return title if len(view.featured) == 1 else f"{view.label(scale)}: {title.lower()}"
