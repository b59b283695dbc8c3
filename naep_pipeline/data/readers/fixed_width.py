"""NAEP's `.dat` files: one fixed-width record a line, described by a layout."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from naep_pipeline._core.errors import InputError
from naep_pipeline.data.programmes.naep import Variable, parse_layout
from naep_pipeline.data.readers.column import Column, as_code, as_number
from naep_pipeline.data.readers.table import Batch, Source, reading
from naep_pipeline.data.readers.text import encoding_of, open_text

_BATCH_CHARACTERS = 1 << 25
_EXACT_DIGITS = 15


class FixedWidthFile(Source):
    """A `.dat` file, with the names, value labels and score keys of its `.fr2` layout."""

    def __init__(self, path: Path, layout: Path, encoding: str | None) -> None:
        self.path, self.name, self.layout, self.encoding = path, path.name, layout, encoding
        with reading(layout.name), open_text(layout, encoding) as text:
            self.variables = parse_layout(text.read(), layout.name)
            self.encodings = {layout.name: encoding_of(text)}
        self.names = list(self.variables)
        self.keyed = [name for name, variable in self.variables.items() if variable.key]
        self.descriptions = {name: variable.description for name, variable in self.variables.items()}

    def batches(self, names: Sequence[str], numeric: Collection[str], verbatim: Collection[str]) -> Iterator[Batch]:
        """Yield these columns, cut from some records at a time."""
        for records in self._records():
            yield {name: _column(records, self.variables[name], name in numeric, name in verbatim) for name in names}

    def _records(self) -> Iterator[NDArray[np.uint8]]:
        """Yield `(n_records, width)` characters."""
        width = max(variable.start + variable.width for variable in self.variables.values())
        lines_read = record_length = 0
        with open_text(self.path, self.encoding) as text:
            self.encodings = {**self.encodings, self.name: encoding_of(text)}
            while lines := text.readlines(_BATCH_CHARACTERS):
                records = []
                for number, line in enumerate(lines, lines_read + 1):
                    record = line.rstrip("\n\x1a")
                    if record and not record.isspace():
                        record_length = record_length or len(record)
                        if len(record) != record_length or record_length < width:
                            raise InputError(
                                f"In {self.name}, line {number} has {len(record)} characters, but a record has "
                                f"{max(record_length, width)}. The file is cut short or edited, or {self.layout.name} "
                                "is not its layout. Copy both again."
                            )
                        records.append(record)
                lines_read += len(lines)
                if records:
                    one_byte_each = "".join(records).encode("latin-1", "replace")
                    yield np.frombuffer(one_byte_each, np.uint8).reshape(-1, record_length)


def _column(records: NDArray[np.uint8], variable: Variable, numeric: bool, verbatim: bool) -> Column:
    cells = records[:, variable.start : variable.start + variable.width]
    column = _plain_numbers(cells, variable.decimals) if numeric else None
    if column is None:
        if variable.width <= 2:
            codes, distinct = pd.factorize(np.ascontiguousarray(cells).view(f"u{variable.width}")[:, 0])
        else:
            distinct, codes = np.unique(np.ascontiguousarray(cells).view(f"S{variable.width}"), return_inverse=True)
        texts = [cell.decode("latin-1") for cell in distinct.view(f"S{variable.width}")]
        values = texts if verbatim else [_value(text.strip(), variable.decimals) for text in texts]
        column = Column.of_codes(codes.ravel(), values)
    return replace(column, labels=variable.labels, key=variable.key)


def _value(text: str, decimals: int) -> str | float:
    if not text.lstrip("+-").isdecimal():
        return text
    return as_number(text) / 10**decimals if decimals else as_code(text)


def _plain_numbers(cells: NDArray[np.uint8], decimals: int) -> Column | None:
    """Read all cells at once, where each is blank or holds right-justified digits."""
    characters = np.ascontiguousarray(cells.T)
    digits, spaces = characters - np.uint8(ord("0")), characters == ord(" ")
    has_other_characters, has_space_after_digit = ((digits > 9) & ~spaces).any(), (spaces[1:] > spaces[:-1]).any()
    if len(digits) > _EXACT_DIGITS or has_other_characters or has_space_after_digit:
        return None
    place_values = 10.0 ** np.arange(len(digits))[::-1]
    numbers = place_values @ (digits * ~spaces) / 10**decimals
    numbers[spaces[-1]] = np.nan
    return Column(numbers)
