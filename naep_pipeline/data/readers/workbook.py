"""Excel and OpenDocument workbooks."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

from naep_pipeline._core.errors import InputError
from naep_pipeline.data.problems import listing
from naep_pipeline.data.readers.column import Column, as_text
from naep_pipeline.data.readers.header import HEADER_ROWS, find_header
from naep_pipeline.data.readers.table import Batch, Source

_BATCH_CELLS = 2_000_000


class Workbook(Source):
    """Without `sheet`, it is the one visible sheet whose header has the most `expected` names."""

    def __init__(self, path: Path, expected: Collection[str], sheet: str | None) -> None:
        self.name = path.name
        with CalamineWorkbook.from_path(path) as book:
            if sheet and sheet not in book.sheet_names:
                raise InputError(f"{self.name} has no sheet {sheet!r}. Choose from {listing(book.sheet_names)}.")
            visible = [about.name for about in book.sheets_metadata if about.visible == SheetVisibleEnum.Visible]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in ([sheet] if sheet else visible)]
        tables = [_find_table(sheet, expected) for sheet in sheets if sheet.height]
        if not tables:
            raise InputError(f"{self.name} is empty. Check that the file was saved whole.")
        best = max(tables, key=lambda table: table.expected_names)
        self.sheet, self.header, self.names = best.sheet, best.header_row, best.names
        if len(rivals := [table.sheet.name for table in tables if table.expected_names == best.expected_names]) > 1:
            raise InputError(
                f"In {self.name}, the table could be on any of the sheets {listing(rivals)}. "
                "Name one with the key sheet, or save it as a file of its own."
            )

    def batches(self, names: Sequence[str], numeric: Collection[str], verbatim: Collection[str]) -> Iterator[Batch]:
        """Yield these columns, from the rows under the header."""
        rows = islice(self.sheet.iter_rows(preserve_errors=True), self.header + 1, None)
        while block := list(islice(rows, 1 + _BATCH_CELLS // len(self.names))):
            cells = np.array(block, object)
            yield {name: _column(cells[:, self.names.index(name)], name in numeric) for name in names}


class _SheetTable(NamedTuple):
    sheet: CalamineSheet
    header_row: int
    names: list[str]
    expected_names: int


def _find_table(sheet: CalamineSheet, expected: Collection[str]) -> _SheetTable:
    rows = [[as_text(cell) for cell in row] for row in islice(sheet.iter_rows(), HEADER_ROWS)]
    fit, header_row = find_header(rows, expected)
    return _SheetTable(sheet, header_row, rows[header_row], fit.expected_names)


def _column(cells: np.ndarray, numeric: bool) -> Column:
    if numeric and all(type(cell) is float for cell in cells):
        return Column(cells.astype(float))
    return Column.of(np.array([cell.value if isinstance(cell, CellError) else cell for cell in cells], object))
