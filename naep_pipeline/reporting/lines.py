"""Line and scatter charts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from naep_pipeline.reporting import svg
from naep_pipeline.reporting.blocks import Chart
from naep_pipeline.reporting.svg import Axis, Shape

COLOURS = 7  # the classes c0 to c6 of the style sheet
_HEIGHTS = {1: 320, 2: 270, 3: 190, 4: 190}  # by the number of charts across the page


@dataclass(frozen=True, eq=False)
class Series:
    """Points, the line through them, or both. A NaN leaves a gap.

    name: its entry in the legend, if any. low, high: a whisker at each point. labels: text beside each point.
    colour: a number from 0, or "grey"; by default the series' position.
    """

    name: str
    x: ArrayLike
    y: ArrayLike
    line: bool = True
    points: bool = True
    dashed: bool = False
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    labels: Sequence[str] | None = None
    colour: int | str | None = None


def line_chart(
    title: str,
    series: Sequence[Series],
    x_label: str,
    y_label: str,
    *,
    x_ticks: Mapping[float, str] | None = None,
    y_range: tuple[float, float] | None = None,
    across: int = 1,
) -> Chart:
    """A chart of which `across` fit in a row of the page. Where that is several, each shows its title."""
    is_panel, is_small = across > 1, across > 2
    width = svg.WIDTH // across - 4 if is_panel else svg.WIDTH
    height, top = _HEIGHTS[across], 26 if is_panel else 10
    ticks = 4 if is_small else 6

    x = Axis.over(_values(*(each.x for each in series)), 52, width - 14, ticks)
    if x_ticks:
        margin = 0.06 * (max(x_ticks) - min(x_ticks)) or 1
        x = replace(x, low=min(x_ticks) - margin, high=max(x_ticks) + margin)
    y_values = _values(*(part for each in series for part in (each.y, each.low, each.high)))
    y = Axis.over(y_range or y_values, height - 40, top, ticks)

    shapes = svg.horizontal_axis(x, y.end, y.start, x_label, x_ticks)
    shapes.append(svg.text(8, (y.start + y.end) / 2, y_label, "middle muted", turned=True))
    for value, name in y.ticks().items():
        shapes.append(svg.line([(x.start, y(value)), (x.end, y(value))], "grid"))
        shapes.append(svg.text(47, y(value), name, "end muted"))
    if is_panel:
        shapes.append(svg.text(x.start, 10, title, "start strong", room=(width - x.start) * 0.92))

    legend = []
    for position, each in enumerate(series):
        style = _style(each, position)
        shapes += _draw(each, style, x, y, radius=2.5 if is_small else 3.5)
        if each.name:
            legend.append((each.name, style))
    return Chart(title, width, height, shapes, legend)


def _values(*parts: ArrayLike | None) -> list[float]:
    return [value for part in parts if part is not None for value in np.asarray(part, float).tolist()]


def _style(series: Series, position: int) -> str:
    colour = position if series.colour is None else series.colour
    style = colour if isinstance(colour, str) else f"c{colour % COLOURS}"
    return f"{style} dashed" if series.dashed else style


def _draw(series: Series, style: str, x: Axis, y: Axis, radius: float) -> list[Shape]:
    points = [(x(across), y(up)) for across, up in zip(_values(series.x), _values(series.y), strict=True)]
    shapes: list[Shape] = [svg.line(points, style)] if series.line else []
    for (across, _), low, high in zip(points, _values(series.low), _values(series.high), strict=False):
        shapes.append(svg.line([(across, y(low)), (across, y(high))], f"{style} thin"))
    if series.points:
        shapes += [svg.dot(across, up, style, radius) for across, up in points]
    for (across, up), label in zip(points, series.labels or (), strict=False):
        if label and math.isfinite(across + up):
            shapes.append(svg.text(across, up - 11, label, "middle halo"))
    return shapes
