"""Delimited text as people save it: any separator, decimal mark and line end, perhaps under a title."""

import csv
import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from naep_pipeline._core.errors import InputError
from naep_pipeline.data.problems import counted
from naep_pipeline.data.readers.column import NO_NUMBER, Column, as_number
from naep_pipeline.data.readers.header import HEADER_ROWS, Fit, find_header
from naep_pipeline.data.readers.table import Batch, Source
from naep_pipeline.data.readers.text import encoding_of, open_text

_SEPARATORS = ",;\t|"
_BLOCK_BYTES = 1 << 21  # small enough for the parser to stay in cache
_BLOCKS_A_BATCH = 24
_GUARD = re.compile(r"^'(?=[=+@-])")  # our own files put it before text that a spreadsheet would take for a formula
_GROUPED = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # 1,234 is either a thousand and more, or just over one


class DelimitedFile(Source):
    """A text file, whose separator is the one that gives the likeliest header."""

    def __init__(self, path: Path, expected: Collection[str], encoding: str | None) -> None:
        self.path, self.name = path, path.name
        with open_text(path, encoding) as text:
            self.encoding = text.encoding.replace("utf_8_sig", "utf8")  # Arrow skips the byte-order mark itself
            self.encodings = {self.name: encoding_of(text)}
            lines = list(islice(text, HEADER_ROWS))
        if "\0" in "".join(lines):
            raise InputError(f"{self.name} is not delimited text. Give it its format's ending, or save it as UTF-8.")
        header = max((_header(lines, separator, expected) for separator in _SEPARATORS), key=lambda found: found.fit)
        self.separator, self.header_lines = header.separator, header.last_line
        self.names = [_GUARD.sub("", cell.strip()) for cell in header.cells]
        if not any(self.names):
            raise InputError(f"{self.name} is empty. Check that the file was saved whole.")

    def batches(self, names: Sequence[str], numeric: Collection[str], verbatim: Collection[str]) -> Iterator[Batch]:
        """Yield these columns, then refuse any mark that could be for decimals or for thousands."""
        numbered = {name: str(place) for place, name in enumerate(self.names)}
        last = str(len(self.names) - 1)
        marks = _DecimalMarks()
        blocks = self._parse(dict.fromkeys([last, *map(numbered.__getitem__, names)], pa.string()))
        while batch := list(islice(blocks, _BLOCKS_A_BATCH)):
            table = pa.Table.from_batches(batch)
            self._check_quotes(table[last])
            columns = {}
            for name in names:
                cells = table[numbered[name]].combine_chunks()
                columns[name] = _text(cells) if name in verbatim else marks.read(name, cells, name in numeric)
            yield columns
        marks.check(self.name, "," if self.separator == ";" else ".")

    def _parse(self, types: dict[str, pa.DataType]) -> Iterator[pa.RecordBatch]:
        faults = []

        def ragged(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(_SEPARATORS + ' "\x1a'):
                return "skip"
            faults.append(row)
            return "error"

        headers = [str(place) for place in range(len(self.names))]
        reading = {"skip_rows": self.header_lines, "block_size": _BLOCK_BYTES, "encoding": self.encoding}
        try:
            yield from pyarrow.csv.open_csv(
                self.path,
                pyarrow.csv.ReadOptions(column_names=headers, use_threads=False, **reading),
                pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True, invalid_row_handler=ragged),
                pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
            )
        except pa.ArrowInvalid as error:
            if faults:
                row = faults[0]
                raise InputError(
                    f"In {self.name}, the row that starts {row.text[:20]!r}, near line {row.number}, has "
                    f"{counted(row.actual_columns, 'cell')}, but the header has {row.expected_columns}. If the file is "
                    "cut short, copy it again. Otherwise remove any note under the table, and put quotes round each "
                    f"cell that holds a {self.separator!r}."
                ) from None
            if not re.match("Empty CSV|Could not skip", str(error)):  # nothing under the header
                raise

    def _check_quotes(self, last_cells: pa.ChunkedArray) -> None:
        """A quote that opens the last cell of a row and is not closed takes in the rows below."""
        row = f"[\r\n]([^\r\n]*[{self.separator}]){{{min(len(self.names) - 1, 20)}}}"
        if swallowed := last_cells.filter(pc.match_substring_regex(last_cells, row))[:1].to_pylist():
            raise InputError(f"In {self.name}, the quote before {swallowed[0][:20]!r} is not closed. Remove it.")


def _text(cells: pa.Array) -> Column:
    column = Column.of(cells)
    codes, values = column.coded()
    if any(value[0] == "'" for value in values):
        return Column.of_codes(codes, [_GUARD.sub("", value) for value in values])
    return column


class _Header(NamedTuple):
    fit: Fit
    separator: str
    last_line: int
    cells: list[str]


def _header(lines: list[str], separator: str, expected: Collection[str]) -> _Header:
    """The likeliest header, if this is the file's separator."""
    reader = csv.reader(lines, delimiter=separator)
    rows = [(reader.line_num, cells) for cells in _rows(reader)] or [(0, [])]
    fit, row = find_header([cells for _, cells in rows], expected)
    return _Header(fit, separator, *rows[row])


def _rows(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    """Under the wrong separator, a long line is one cell that passes the library's limit."""
    with suppress(csv.Error):
        yield from reader


class _DecimalMarks:
    """Reads numbers with either decimal mark, and refuses a file in which a mark may set off thousands instead."""

    def __init__(self) -> None:
        # An example for each column and mark: of one that must mark decimals, and of one that may not.
        self.certain: dict[tuple[str, str], str] = {}
        self.doubtful: dict[tuple[str, str], str] = {}

    def read(self, name: str, cells: pa.Array, numeric: bool) -> Column:
        if numeric:
            texts = pc.if_else(pc.is_in(cells, pa.array(["", *NO_NUMBER])), None, cells)
            for attempt in (lambda: texts, lambda: pc.replace_substring(texts, ",", ".")):
                with suppress(pa.ArrowInvalid):
                    column = Column.of(attempt().cast(pa.float64()), numeric=True)
                    self._note(name, texts)
                    return column
        column = _text(cells)
        codes, values = column.coded()
        marked = [value for value in values if "," in value or "." in value]
        if not marked or any(math.isnan(as_number(v.replace(",", "."))) for v in values if v not in NO_NUMBER):
            return column
        self._note(name, pa.array(marked))
        return Column.of_codes(codes, [value.replace(",", ".") for value in values])

    def _note(self, name: str, texts: pa.Array) -> None:
        for mark in ".,":
            if (name, mark) not in self.certain and len(marked := texts.filter(pc.match_substring(texts, mark))):
                decimals = marked.filter(pc.invert(pc.match_substring_regex(marked, _GROUPED)))
                if len(decimals):
                    self.certain[name, mark] = decimals[0].as_py()
                else:
                    self.doubtful[name, mark] = marked[0].as_py()

    def check(self, file: str, usual: str) -> None:
        used = {mark for _, mark in self.certain} or {usual}
        for (name, mark), example in self.doubtful.items():
            other_mark = "." if mark == "," else ","
            if mark not in used or (name, other_mark) in self.certain:
                raise InputError(
                    f"In {file}, {name} holds {example}, where {mark!r} could mark decimals or thousands. Save the "
                    "file without thousands marks, with commas between cells and points for decimals."
                )
