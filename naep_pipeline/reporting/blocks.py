"""The parts of a page. Their text is plain text: the templates escape it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from naep_pipeline.reporting import svg

Legend = Sequence[tuple[str, str]]  # the name of each series, and its class in the style sheet


@dataclass(frozen=True, eq=False)
class Table:
    """A frame whose column names are headings, or pairs of a spanning heading and a column's own.

    stubs: how many leading columns name the row. decimals: for the float columns, all alike or by column (else 2).
    grouped: the first column, one of the stubs, is set as headings between the rows.
    """

    caption: str
    frame: pd.DataFrame
    stubs: int = 1
    decimals: int | Mapping[Any, int] = 2
    notes: Sequence[str] = ()
    grouped: bool = False

    def decimals_of(self, column: Hashable) -> int:
        """The decimals to which this column's floats are rounded."""
        return self.decimals if isinstance(self.decimals, int) else self.decimals.get(column, 2)


class KeyFigure(NamedTuple):
    """A large number, under its name and over a line of small print."""

    name: str
    value: str
    detail: str


@dataclass(frozen=True)
class KeyFigures:
    """A few large numbers, side by side."""

    figures: Sequence[KeyFigure]


@dataclass(frozen=True)
class Chart:
    """A drawing, in pixels from its top left corner. Later shapes cover earlier ones."""

    title: str
    width: float
    height: float
    shapes: Sequence[svg.Shape]
    legend: Legend = ()

    @property
    def percent_of_page(self) -> float:
        """Its width on the page, so that text is of one size in every chart."""
        return round(100 * self.width / svg.WIDTH, 1)


@dataclass(frozen=True)
class Figure:
    """Charts that are set side by side, under one caption."""

    caption: str
    charts: Sequence[Chart]
    notes: Sequence[str] = ()

    @property
    def legend(self) -> Legend:
        """The series of all its charts, each once."""
        return list(dict.fromkeys(entry for chart in self.charts for entry in chart.legend))


@dataclass(frozen=True)
class Section:
    """A heading over blocks, of which a text is a paragraph. A folded one is closed on the screen until opened."""

    title: str
    blocks: Sequence["Block"]
    folded: bool = False


Block = str | KeyFigures | Table | Figure | Section


def folded_if_long(table: Table, most_open: int = 25) -> Block:
    """The table, folded under its caption if it has more rows than that."""
    return Section(table.caption, [table], folded=True) if len(table.frame) > most_open else table
