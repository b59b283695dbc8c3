"""Sections as HTML. Every text is escaped here or in `svg`, and the page may load and run nothing."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from naep_pipeline.reporting.blocks import Block, Figure, KeyFigures, Section, Table
from naep_pipeline.reporting.numbers import SYMBOLS, rounded

MOST_ROWS = 2_000
_NUMBER = re.compile(r"\(?([<≤+−-]?[0-9][0-9,.]*(e[+-][0-9]+)?%?|[—†#‡]|)\)?[~!*]*")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def document(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    """A whole page, with its contents listed first."""
    links = "".join(f'<li><a href="#s{n}">{escape(part.title)}</a></li>' for n, part in enumerate(sections, 1))
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_style('page')}{_style('parts')}</style></head>\n"
        f'<body class="naep">{_header(title, subtitle)}<nav aria-label="Contents"><ol>{links}</ol></nav>\n'
        f"<main>{_Writer().sections(sections)}</main></body></html>\n"
    )


def fragment(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    """The same for a notebook, with styles that reach nothing outside it."""
    body = _header(title, subtitle) + _Writer().sections(sections)
    return f'<div class="naep"><style>{_style("parts")}</style>{body}</div>'


def _style(name: str) -> str:
    return Path(__file__).with_name(f"{name}.css").read_text(encoding="utf-8")


def _header(title: str, subtitle: str) -> str:
    return f"<header><h1>{escape(title)}</h1><p>{escape(subtitle)}</p></header>"


class _Writer:
    """Numbers the tables and figures as it meets them."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def sections(self, sections: Sequence[Section]) -> str:
        return "".join(self._section(part, 2, f' id="s{n}"') for n, part in enumerate(sections, 1))

    def _section(self, section: Section, level: int, anchor: str = "") -> str:
        heading = f"<h{level}>{escape(section.title)}</h{level}>"
        body = "\n".join(self._block(block, level) for block in section.blocks)
        if section.folded:
            return f"<details{anchor}><summary>{heading}</summary>{body}</details>\n"
        return f"<section{anchor}>{heading}{body}</section>\n"

    def _block(self, block: Block, level: int) -> str:
        match block:
            case Section():
                return self._section(block, min(level + 1, 6))
            case Table():
                return self._table(block)
            case Figure():
                return self._figure(block)
            case KeyFigures():
                parts = (
                    f"<div><dt>{escape(name)}</dt><dd><b>{escape(value)}</b>{escape(detail)}</dd></div>"
                    for name, value, detail in block.figures
                )
                return f"<dl>{''.join(parts)}</dl>"
        return f"<p>{escape(block)}</p>"

    def _caption(self, kind: str, caption: str) -> str:
        self._counts[kind] += 1
        return f"<span>{kind} {self._counts[kind]}.</span> {escape(caption)}"

    def _figure(self, figure: Figure) -> str:
        entries = dict.fromkeys(entry for chart in figure.charts for entry in chart.legend)
        legend = "".join(f'<li><i class="{style}"></i>{escape(name)}</li>' for name, style in entries)
        return (
            f'<figure class="{"whole" if len(figure.charts) < 7 else "long"}">'
            f"<figcaption>{self._caption('Figure', figure.caption)}</figcaption>"
            + (f'<ul class="legend">{legend}</ul>' if legend else "")
            + f'<div class="charts">{"".join(chart.svg for chart in figure.charts)}</div>'
            + f"{_notes(figure.notes)}</figure>"
        )

    def _table(self, table: Table) -> str:
        frame, notes = table.frame.head(MOST_ROWS), list(table.notes)
        if len(frame) < len(table.frame):
            notes.append(f"These are the first {MOST_ROWS:,} of {len(table.frame):,} rows. The CSV tables hold all.")
        columns = [_texts(column, name, table) for name, column in frame.items()]
        kinds = ["text" if j < table.stubs else _kind(set(cells)) for j, cells in enumerate(columns)]
        shown = "".join(cell for cells, kind in zip(columns, kinds, strict=True) if kind != "text" for cell in cells)
        key = " ".join(f"{symbol}\u00a0{meaning}" for symbol, meaning in SYMBOLS.items() if symbol in shown)
        head = _head(list(frame.columns)[table.grouped :], kinds[table.grouped :])
        shape = ("whole" if len(frame) < 30 else "long") + " narrow" * (len(columns) < 4)
        return (
            f'<div class="table {shape}"><table>'
            f"<caption>{self._caption('Table', table.caption)}</caption><thead>{head}</thead>"
            f"<tbody>{''.join(_rows(table, columns, kinds))}</tbody></table>{_notes([key, *notes])}</div>"
        )


def _notes(notes: Iterable[str]) -> str:
    return "".join(f'<p class="note">{escape(note)}</p>' for note in notes if note)


def _texts(column: pd.Series, name: Any, table: Table) -> list[str]:
    decimals = table.decimals if isinstance(table.decimals, int) else table.decimals.get(name, 2)

    def text(value: Any) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, bool):
            return "yes" if value else "no"
        return "—" if pd.isna(value) else rounded(value, 0 if isinstance(value, int) else decimals)

    return [text(value) for value in column.tolist()]


def _kind(cells: set[str]) -> str:
    """A column's class: standard errors sit close to their estimates, and other numbers to the right."""
    if not all(map(_NUMBER.fullmatch, cells)):
        return "text"
    return "se" if any(cell.startswith("(") for cell in cells) else "number"


def _head(names: list[Any], kinds: list[str]) -> str:
    pairs = [name if isinstance(name, tuple) else (None, name) for name in names]
    upper = ""
    for spanner, run in groupby(pairs, lambda pair: pair[0]):
        span = f'colspan="{len(list(run))}"'
        upper += f'<th {span} scope="colgroup">{escape(str(spanner))}</th>' if spanner else f"<td {span}></td>"
    lower = "".join(
        f'<th scope="col" class="{kind}">{escape(str(name))}</th>' for (_, name), kind in zip(pairs, kinds, strict=True)
    )
    return (f'<tr class="spanners">{upper}</tr>' if "<th" in upper else "") + f"<tr>{lower}</tr>"


def _rows(table: Table, columns: list[list[str]], kinds: list[str]) -> Iterator[str]:
    previous: tuple[str, ...] = ()
    for row in zip(*columns, strict=True):
        cells = []
        for j, cell in enumerate(row[: table.stubs]):
            name = "" if j < table.stubs - 1 and row[: j + 1] == previous[: j + 1] else escape(cell)
            if j or not table.grouped:
                cells.append(f'<th scope="row">{name}</th>')
            elif name:
                yield f'<tr class="heading"><th colspan="{len(row) - 1}">{name}</th></tr>'
        cells += map(_cell, row[table.stubs :], kinds[table.stubs :])
        previous = row
        yield f"<tr>{''.join(cells)}</tr>\n"


def _cell(text: str, kind: str) -> str:
    if kind != "number":
        return f'<td class="{kind}">{escape(text)}</td>'
    digits = text.rstrip("!*")
    marks = f"<span>{text[len(digits) :]}</span>" if digits != text else ""  # they hang, so that digits line up
    return f"<td>{escape(digits)}{marks}</td>"
