"""A table as it is printed: the text of each cell, each column's alignment, and the key to its symbols."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal, NamedTuple

import pandas as pd

from naep_pipeline.reporting.blocks import Table
from naep_pipeline.reporting.numbers import rounded, symbol_key

MOST_ROWS = 2_000
_NUMBER = re.compile(r"\(?([<≤+−-]?[0-9][0-9,.]*(e[+-][0-9]+)?%?|[—†#‡]|)\)?[~!*]*")

Kind = Literal["text", "number", "se"]  # text is set left, a number right, and a standard error close to its estimate


class Cell(NamedTuple):
    """A number's `marks` hang in the margin, so that the digits of a column line up."""

    text: str
    marks: str
    kind: Kind


class Row(NamedTuple):
    """`heading` is that of the group of rows that starts here, if one does. `stubs` name the row."""

    heading: str
    stubs: Sequence[str]
    cells: Sequence[Cell]


@dataclass(frozen=True)
class Layout:
    """`spanners` are the upper headings, with how many columns each spans. `columns` are the lower, with their kind."""

    caption: str
    spanners: list[tuple[str, int]]
    columns: list[tuple[str, Kind]]
    rows: list[Row]
    notes: list[str]
    is_short: bool
    is_narrow: bool


def lay_out(table: Table) -> Layout:
    """Round a table's numbers and arrange its headings. A very long one is cut, with a note."""
    frame, notes = table.frame.head(MOST_ROWS), list(table.notes)
    if len(frame) < len(table.frame):
        notes.append(f"These are the first {MOST_ROWS:,} of {len(table.frame):,} rows. The CSV tables hold all.")

    texts = [_texts(column, table.decimals_of(name)) for name, column in frame.items()]
    stubs, body = texts[: table.stubs], texts[table.stubs :]
    body_kinds = [_kind(column) for column in body]
    cells = [_cells(column, kind) for column, kind in zip(body, body_kinds, strict=True)]
    numbers = (text for column, kind in zip(body, body_kinds, strict=True) if kind != "text" for text in column)

    first = 1 if table.grouped else 0  # a grouped table's first column goes between the rows
    headings = [_headings(name) for name in frame.columns[first:]]
    kinds: list[Kind] = ["text"] * (len(stubs) - first)
    spanners = [(upper, len(list(spanned))) for upper, spanned in groupby(upper for upper, _ in headings)]
    return Layout(
        caption=table.caption,
        spanners=spanners if any(upper for upper, _ in spanners) else [],
        columns=[(lower, kind) for (_, lower), kind in zip(headings, kinds + body_kinds, strict=True)],
        rows=list(_rows(stubs, cells, table.grouped)),
        notes=[symbol_key(numbers), *notes],
        is_short=len(frame) < 30,
        is_narrow=len(texts) < 4,
    )


def _texts(column: pd.Series, decimals: int) -> list[str]:
    def text(value: Any) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, bool):
            return "yes" if value else "no"
        return "—" if pd.isna(value) else rounded(value, 0 if isinstance(value, int) else decimals)

    return [text(value) for value in column.tolist()]


def _kind(column: list[str]) -> Kind:
    distinct = set(column)
    if not all(map(_NUMBER.fullmatch, distinct)):
        return "text"
    return "se" if any(text.startswith("(") for text in distinct) else "number"


def _cells(column: list[str], kind: Kind) -> list[Cell]:
    def cell(text: str) -> Cell:
        digits = text.rstrip("!*") if kind == "number" else text
        return Cell(digits, text.removeprefix(digits), kind)

    distinct = {text: cell(text) for text in set(column)}
    return [distinct[text] for text in column]


def _headings(name: Hashable) -> tuple[str, str]:
    """A column's spanning heading, which may be empty, and its own."""
    upper, lower = name if isinstance(name, tuple) else ("", name)
    return str(upper), str(lower)


def _rows(stubs: list[list[str]], cells: list[list[Cell]], grouped: bool) -> Iterator[Row]:
    """A stub is left blank where it and those before it repeat the row above. The last one is always shown."""
    above: tuple[str, ...] = ()
    for position, names in enumerate(zip(*stubs, strict=True)):
        shown = ["" if names[:depth] == above[:depth] else name for depth, name in enumerate(names[:-1], 1)]
        shown.append(names[-1])
        heading = shown.pop(0) if grouped else ""
        yield Row(heading, shown, [column[position] for column in cells])
        above = names
