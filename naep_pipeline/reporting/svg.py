"""What charts are made of: linear axes with round ticks, and shapes whose looks are in the style sheet.

We draw our own charts because a library is too slow. matplotlib 3.11 takes 0.23 s to import, and 0.22 s to draw four
charts like those of the NAEP Primer's report. That is a sixth of the Primer's whole run of 2.6 s.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from naep_pipeline.reporting.numbers import rounded

WIDTH = 720  # of a chart that fills the page


class Text(NamedTuple):
    """Words centred on the line `y`, or `turned` to read upward. `tooltip` shows under the pointer."""

    x: float
    y: float
    words: str
    style: str
    turned: bool = False
    tooltip: str = ""


class Path(NamedTuple):
    """A line or an outline. `steps` are SVG's path commands."""

    steps: str
    style: str


class Dot(NamedTuple):
    """A filled circle about (x, y)."""

    x: float
    y: float
    radius: float
    style: str


class Box(NamedTuple):
    """A filled rectangle whose top left corner is (x, y)."""

    x: float
    y: float
    width: float
    height: float
    style: str


Shape = Text | Path | Dot | Box | None  # None where a missing value leaves nothing to draw


@dataclass(frozen=True)
class Axis:
    """Maps the values from `low` to `high` onto the pixels from `start` to `end`, with a tick every `step`."""

    low: float
    high: float
    start: float
    end: float
    step: float

    @classmethod
    def over(cls, values: Iterable[float], start: float, end: float, ticks: int = 6) -> Self:
        """The shortest axis between round ticks that holds every finite value."""
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        if high - low <= 1e-9 * max(1, abs(high)):
            low, high = low - 1, high + 1
        rough_step = (high - low) / ticks
        power = 10.0 ** math.floor(math.log10(rough_step))
        step = power * next(factor for factor in (1, 2, 5, 10) if factor * power >= rough_step * 0.999)
        return cls(math.floor(low / step + 1e-9) * step, math.ceil(high / step - 1e-9) * step, start, end, step)

    def __call__(self, value: float) -> float:
        """The pixel at which a value lies."""
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self) -> dict[float, str]:
        """The value of each tick, and how it is printed."""
        decimals = max(0, -math.floor(math.log10(self.step)))
        values = np.arange(math.ceil(self.low / self.step - 1e-9), self.high / self.step + 1e-9) * self.step
        return {value: rounded(value, decimals) for value in values.tolist()}


def text(x: float, y: float, words: str, style: str = "start", *, turned: bool = False, room: float = math.inf) -> Text:
    """A label. One that needs more than `room` is cut, and shown whole under the pointer."""
    if room < math.inf and (needed := length(words)) > room:
        letters = int(len(words) * room / needed) - 1
        return Text(x, y, f"{words[:letters]}…", style, turned, tooltip=words)
    return Text(x, y, words, style, turned)


def length(words: str) -> float:
    """About how wide a label is set. Capitals are wider, and East Asian letters are square."""
    return sum(11.5 if letter > "\u2e80" else 8.8 if letter.isupper() else 6.2 for letter in words)


def line(points: Sequence[tuple[float, float]], style: str) -> Path | None:
    """A line through the points, with a gap wherever one is missing."""
    steps, command = [], "M"
    for x, y in points:
        if math.isfinite(x + y):
            steps.append(f"{command}{x:g} {y:g}")
            command = "L"
        else:
            command = "M"
    return Path("".join(steps), f"line {style}") if len(steps) > 1 else None


def dot(x: float, y: float, style: str, radius: float = 3.5) -> Dot | None:
    """A point, unless it is missing."""
    return Dot(x, y, radius, style) if math.isfinite(x + y) else None


def marker(x: float, y: float, style: str, radius: float = 4.5) -> Shape:
    """A triangle that points up if the style says "higher" and down if "lower", so that colour is not needed."""
    up = ("higher" in style) - ("lower" in style)
    if not up:
        return dot(x, y, style)
    steps = f"M{x:g} {y - up * radius:.1f}l{radius:.1f} {2 * up * radius:.1f}h{-2 * radius:.1f}z"
    return Path(steps, "white" if "white" in style else style)


def horizontal_axis(
    x: Axis, top: float, bottom: float, label: str, ticks: Mapping[float, str] | None = None
) -> list[Shape]:
    """Grid lines from `top` to `bottom`, with their values and the axis's name below."""
    shapes: list[Shape] = [text((x.start + x.end) / 2, bottom + 28, label, "middle muted")]
    for value, name in (ticks or x.ticks()).items():
        shapes.append(line([(x(value), top), (x(value), bottom)], "grid"))
        shapes.append(text(x(value), bottom + 11, name, "middle muted"))
    return shapes
