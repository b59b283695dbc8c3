"""tables.xlsx: a summary, a sheet for each table, and how the run was made."""

import math
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd
import xlsxwriter

from naep_pipeline.data import ALL
from naep_pipeline.reporting import provenance
from naep_pipeline.reporting.numbers import SYMBOLS
from naep_pipeline.reporting.view import Row, View, is_percentage

MOST_CELLS = 250_000  # of a sheet
_STUBS = 2  # the summary's columns that name a group
_HEAD = {"bold": True, "font_color": "white", "bg_color": "#123A5E", "text_wrap": True, "valign": "vcenter"}
_DECIMALS = {"estimate": 2, "difference": 2, "se": 2, "ci_low": 2, "ci_high": 2, "df": 1, "p": 4, "p_adjusted": 4}

Style = Callable[..., Any]


def write_workbook(view: View, path: Path) -> None:
    """The library would turn a failure to write into an error of its own, so it builds the file in memory."""
    results, content = view.results, BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        book.set_properties({"title": results.title, "created": datetime(1980, 1, 1)})  # equal runs, equal bytes
        style = cache(lambda **properties: book.add_format(properties))
        _summary(book.add_worksheet("Summary"), view, style)
        about, contents = book.add_worksheet("About this run"), []
        for name, table in results.tables.items():
            shown, which = _within_limit(table, view)
            note = ""
            if which:
                note = f"Only {len(shown):,} of {len(table):,} rows: {which}. All are in tables/{name}.csv."
            _table(book.add_worksheet(_sheet_name(name, book.sheetnames)), shown, note, style)
            contents.append(("Sheets", name, note or f"All {len(table):,} rows of tables/{name}.csv."))
        _about(about, contents, results.manifest, style)
    path.write_bytes(content.getvalue())


def _about(sheet: Any, contents: list[provenance.Fact], manifest: dict[str, Any], style: Style) -> None:
    students = [("Students", "analysed", manifest["students"])]
    students += [("Students", f"left out: {reason}", count) for reason, count in manifest["exclusions"].items()]
    facts = [*contents, *students, *provenance.origins(manifest), *provenance.settings(manifest)]
    _table(sheet, pd.DataFrame(facts, columns=["Topic", "Name", "Value"]), "", style)
    sheet.set_column("C:C", 100, style(text_wrap=True, align="left"))


def _summary(sheet: Any, view: View, style: Style) -> None:
    """The page's main tables: two columns that name the group, and then two for each statistic."""
    sheet.hide_gridlines(2)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    sheet.set_column(0, _STUBS - 1, 28)
    sheet.set_column(_STUBS, 200, 11)
    sheet.freeze_panes(0, _STUBS)
    _write_text(sheet, 0, 0, view.results.title, style(bold=True, font_size=14, font_color="#123A5E"))
    _write_text(sheet, 1, 0, view.subtitle)
    line = 3
    for scale in view.featured:
        statistics = ["percent_of_students", "mean", "sd", *view.cumulative_levels(scale), *view.percentiles(scale)]
        headings = [f"{view.label(scale)} scale", "Group"]
        for statistic in statistics:
            headings += [view.heading(statistic) + (" (%)" if is_percentage(statistic) else ""), "SE"]
        sheet.set_row(line, 48)
        for column, heading in enumerate(headings):
            _write_text(sheet, line, column, heading, style(**_HEAD, align="left" if column < _STUBS else "right"))
        for row in view.groups_and_jurisdictions():
            line += 1
            _summary_row(sheet, line, view, row, scale, statistics, style)
        line += 2
    _write_text(sheet, line, 0, " ".join(f"{symbol} {SYMBOLS[symbol]}" for symbol in "†‡!~"), style(italic=True))


def _summary_row(sheet: Any, line: int, view: View, row: Row, scale: str, statistics: list[str], style: Style) -> None:
    """A cell holds the published number. Its format rounds it and adds the page's symbols."""
    _write_text(sheet, line, 0, row.heading)
    _write_text(sheet, line, 1, row.name)
    figures = []
    for statistic in statistics:
        cell, printed = view.cell(row, scale, statistic), view.printed(row, scale, statistic)
        decimals = view.decimals_of(scale, statistic)
        figures.append((cell.estimate, printed.estimate, _pattern(decimals)))
        figures.append((cell.se, printed.se, f"({_pattern(decimals + 1)})"))
    for column, (value, text, pattern) in enumerate(figures, _STUBS):
        if math.isfinite(value):
            marks = "".join(f'"{mark}"' for mark in "~!" if mark in text)
            sheet.write_number(line, column, value, style(num_format=pattern + marks))
        else:
            _write_text(sheet, line, column, text.replace("—", "†"), style(align="right"))


def _table(sheet: Any, table: pd.DataFrame, note: str, style: Style) -> None:
    header = 1 if note else 0
    if note:
        _write_text(sheet, 0, 0, note, style(bold=True, font_color="#B34700"))
    for column, (name, cells) in enumerate(table.rename(columns=str).items()):
        values, kind = cells.tolist(), cells.dtype.kind
        _write_text(sheet, header, column, name, style(**_HEAD))
        widest = 8 if kind in "fiub" else max(map(len, map(str, set(values))), default=0)
        rounding = style(num_format=_pattern(_DECIMALS.get(name, 3))) if kind == "f" else None
        sheet.set_column(column, column, min(max(widest, len(name) + 2) + 2, 50), rounding)
        for line, value in enumerate(values, header + 1):
            if isinstance(value, str):
                if value:
                    _write_text(sheet, line, column, value)
            elif isinstance(value, bool):
                sheet.write_boolean(line, column, value)
            elif isinstance(value, int | float) and math.isfinite(value):
                sheet.write_number(line, column, value)
            elif not pd.isna(value):
                _write_text(sheet, line, column, str(value))
    sheet.freeze_panes(header + 1, 0)
    sheet.repeat_rows(header)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    sheet.ignore_errors({"number_stored_as_text": "A:XFD"})
    sheet.autofilter(header, 0, header + len(table), max(table.shape[1] - 1, 0))


def _write_text(sheet: Any, row: int, column: int, text: str, *style: Any) -> None:
    """The library's `write` makes formulas and links of text, and its `write_string` takes "<r>…</r>" for markup."""
    if text.startswith("<r>"):
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], *style)
    else:
        sheet.write_string(row, column, text, *style)


def _within_limit(table: pd.DataFrame, view: View) -> tuple[pd.DataFrame, str]:
    """Narrow a table to its most wanted rows until it fits a sheet, and say which those are."""
    steps: dict[str, str] = {}
    for column, wanted in _narrowings(view):
        if table.size > MOST_CELLS and column in table:
            kept = table[table[column].isin(wanted)]
            if 0 < len(kept) < len(table):
                table, steps[column] = kept, f"{column} is {' or '.join(kept[column].unique())}"
    which = [f"those whose {' and whose '.join(steps.values())}"] if steps else []
    if table.size > MOST_CELLS:
        table, which = table.head(MOST_CELLS // table.shape[1]), ["the first", *which]
    return table, " of ".join(which)


def _narrowings(view: View) -> Iterator[tuple[str, list[str]]]:
    yield "scale", view.featured
    yield "statistic", ["mean", "percent_of_students", *view.cumulative_levels(view.featured[0])]
    yield "statistic", ["mean"]
    yield "jurisdiction", [ALL]


def _sheet_name(name: str, taken: Any) -> str:
    """Excel allows 31 characters, and one sheet of a name in any letter case."""
    used = {other.lower() for other in taken}
    return name[:31] if name[:31].lower() not in used else f"{name[:27]} {len(used)}"


def _pattern(decimals: int) -> str:
    """Excel's format for a number with these decimals, such as 0.00."""
    return f"{0:.{decimals}f}"
