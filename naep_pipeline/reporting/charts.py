"""Charts with a row for each group: intervals, stacked bars, ranges, and the grid of pairwise tests."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from naep_pipeline.reporting import svg
from naep_pipeline.reporting.blocks import Chart, Legend
from naep_pipeline.reporting.numbers import rounded
from naep_pipeline.reporting.svg import Axis, Box, Shape

MOST_GROUPS = 200  # more get tables without charts
_ROWS_A_CHART = 60  # what a printed page holds
_SHADES = 7  # the classes b0 to b6 of the style sheet, from light to dark
_FIRST_DARK_SHADE = 4

_DrawRow = Callable[[int, Axis, float], list[Shape]]  # a row's shapes, from its position, the axis and its height


class Label(NamedTuple):
    """A row's name, and the heading that it falls under, which may be empty."""

    heading: str
    name: str


class Interval(NamedTuple):
    """An estimate with its confidence interval, the `text` at the end of its row, and its class in the style sheet."""

    low: float
    estimate: float
    high: float
    text: str
    style: str


def intervals(
    title: str, labels: Sequence[Label], rows: Sequence[Interval], x_label: str, legend: Legend
) -> list[Chart]:
    """A marker and a line for each row. The first row's estimate is ruled down the chart."""

    def draw(position: int, x: Axis, y: float) -> list[Shape]:
        row = rows[position]
        if not math.isfinite(row.estimate):
            return [svg.text(x.start + 4, y, row.text)]
        return [
            svg.line([(x(row.low), y), (x(row.high), y)], row.style),
            svg.marker(x(row.estimate), y, row.style),
            svg.text(svg.WIDTH - 48, y, row.text),
        ]

    values = [value for row in rows for value in (row.low, row.estimate, row.high)]
    return _by_row(title, labels, values, x_label, draw, legend, number_room=50, rule=rows[0].estimate)


def stacked_bars(
    title: str, labels: Sequence[Label], percentages: Sequence[Sequence[float]], parts: Sequence[str], x_label: str
) -> list[Chart]:
    """A bar for each row of `percentages`, which has one for each of `parts`."""
    shades = _shades(len(parts))

    def draw(position: int, x: Axis, y: float) -> list[Shape]:
        row = percentages[position]
        if not math.isfinite(sum(row)):
            return [svg.text(x.start + 4, y, "‡")]
        shapes: list[Shape] = []
        for percent, cumulative, shade in zip(row, accumulate(row), shades, strict=True):
            left = x(cumulative - percent)
            width, number = x(cumulative) - left, rounded(percent)
            shapes.append(Box(left, y - 6.5, width, 13, f"b{shade}"))
            if width > svg.length(number) + 2:
                style = "middle white" if shade >= _FIRST_DARK_SHADE else "middle"
                shapes.append(svg.text(left + width / 2, y, number, style))
        return shapes

    legend = [(part, f"b{shade}") for part, shade in zip(parts, shades, strict=True)]
    return _by_row(title, labels, [0, 100], x_label, draw, legend)


def ranges(
    title: str, labels: Sequence[Label], percentiles: Sequence[Sequence[float]], names: Sequence[str], x_label: str
) -> list[Chart]:
    """Each row's ascending percentiles, called `names`. Outer pairs are joined by bars; an odd one is a dot."""
    pairs, has_middle = divmod(len(names), 2)
    shades = _shades(pairs + 2)[1:]

    def draw(position: int, x: Axis, y: float) -> list[Shape]:
        if not math.isfinite(sum(percentiles[position])):
            return [svg.text(x.start + 4, y, "‡")]
        at = [x(value) for value in percentiles[position]]
        bars: list[Shape] = [Box(at[k], y - 6, at[-1 - k] - at[k], 12, f"b{shades[k]}") for k in range(pairs)]
        return [*bars, svg.dot(at[pairs], y, "c6")] if has_middle else bars

    legend = [(f"{names[k]} to {names[-1 - k]} percentile", f"b{shades[k]}") for k in range(pairs)]
    if has_middle:
        legend.append((f"{names[pairs]} percentile", "c6 round"))
    return _by_row(title, labels, [value for row in percentiles for value in row], x_label, draw, legend)


def significance_grid(title: str, names: Sequence[str], verdicts: Mapping[tuple[str, str], str]) -> Chart:
    """A square for each row and column that were compared: "higher", "lower" or "pale" (no difference found)."""
    name_room = min(150.0, max(map(svg.length, names)) + 4)
    margin = name_room + 6
    square = min(26.0, math.floor((svg.WIDTH - margin) / len(names) * 10) / 10)
    size = " small" if square < 13 else ""
    centres = {name: margin + square * (position + 0.5) for position, name in enumerate(names)}
    shapes: list[Shape] = []
    for name, y in centres.items():
        shapes.append(svg.text(name_room, y, name, "end" + size, room=name_room))
        shapes.append(svg.text(y, name_room, name, "start" + size, turned=True, room=name_room))
        for other, x in centres.items():
            if verdict := verdicts.get((name, other)):
                shapes.append(Box(x - square / 2, y - square / 2, square, square, verdict))
                if verdict != "pale":
                    shapes.append(svg.marker(x, y, f"{verdict} white", square * 0.22))
    side = margin + square * len(names)
    legend = [
        ("Row is higher than column", "higher"),
        ("No significant difference", "pale"),
        ("Row is lower than column", "lower"),
    ]
    return Chart(title, side, side, shapes, legend)


def _shades(count: int) -> list[int]:
    return [round(k * (_SHADES - 1) / max(count - 1, 1)) for k in range(count)]


def _by_row(
    title: str,
    labels: Sequence[Label],
    values: Iterable[float],
    x_label: str,
    draw: _DrawRow,
    legend: Legend,
    number_room: float = 0,
    rule: float = math.nan,
) -> list[Chart]:
    """The rows, under their headings, on as many charts as they need pages. Stripes lead to numbers at the right."""
    lines: list[tuple[str, int | None]] = []  # each line's words and its row's position; a heading has none
    for position, label in enumerate(labels):
        if label.heading and (position == 0 or label.heading != labels[position - 1].heading):
            lines.append((label.heading, None))
        lines.append((label.name, position))
    name_room = min(230.0, max(100, max(svg.length(label.name) for label in labels) + 4))
    x = Axis.over(values, name_room + 20, svg.WIDTH - 16 - number_room)
    pages = math.ceil(len(lines) / _ROWS_A_CHART)
    lines_a_page = math.ceil(len(lines) / pages)
    pitch = 20 if lines_a_page < 36 else 15

    charts = []
    for start in range(0, len(lines), lines_a_page):
        page = lines[start : start + lines_a_page]
        bottom = pitch * len(page) + 4
        shapes: list[Shape] = []
        if number_room:
            shapes += [Box(0, pitch * line + 2, svg.WIDTH, pitch, "stripe") for line in range(0, len(page), 2)]
        shapes += svg.horizontal_axis(x, 0, bottom, x_label)
        shapes.append(svg.line([(x(rule), 0), (x(rule), bottom)], "grey dashed"))
        for line, (words, row) in enumerate(page):
            y = pitch * (line + 0.5) + 2
            if row is None:
                shapes.append(svg.text(0, y, words, "start strong halo", room=svg.WIDTH * 0.9))
            else:
                indent = 10 if labels[row].heading else 0
                shapes += [svg.text(indent, y, words, room=name_room), *draw(row, x, y)]
        charts.append(Chart(title, svg.WIDTH, bottom + 38, shapes, legend))
    return charts
