"""CSV files whose numbers are exact and whose text no spreadsheet will run."""

import re
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_CELLS_A_BATCH = 1_000_000


def write_csv(frames: Iterable[pd.DataFrame], path: Path) -> None:
    """Write like frames one under another, in UTF-8. A number has the fewest digits that restore it."""
    with path.open("wb") as file:
        _write(frames, file)


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """The file that `write_csv` would make of one frame."""
    file = BytesIO()
    _write([frame], file)
    return file.getvalue()


def _write(frames: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    for frame in frames:
        if not file.tell():
            file.write(",".join(_field(str(name)) for name in frame.columns).encode() + b"\n")
        size = 1 + _CELLS_A_BATCH // max(frame.shape[1], 1)
        for start in range(0, len(frame), size):
            fields = [_fields(column) for _, column in frame.iloc[start : start + size].items()]
            lines = pc.binary_join_element_wise(*fields, ",", null_handling="replace")
            (text,) = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
            file.write(text.as_buffer())
            file.write(b"\n")


def _fields(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "fiu":
        return pa.array(column).cast(pa.string())
    codes, distinct = pd.factorize(column)
    fields = pa.array([_field(str(value)) for value in distinct.tolist()], pa.string())
    return fields.take(pa.array(codes, mask=codes < 0))


def _field(text: str) -> str:
    """An apostrophe goes before what a spreadsheet would take for a formula."""
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
