"""Open any file that we read."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd

from naep_pipeline._core.errors import InputError, warn_of_no_effect
from naep_pipeline._core.options import InputFrame
from naep_pipeline.data.limits import MAX_STUDENTS
from naep_pipeline.data.names import fold
from naep_pipeline.data.options import FileOptions, TableOptions
from naep_pipeline.data.problems import listing
from naep_pipeline.data.programmes.naep import layout_beside
from naep_pipeline.data.readers.column import Column
from naep_pipeline.data.readers.delimited import DelimitedFile
from naep_pipeline.data.readers.fixed_width import FixedWidthFile
from naep_pipeline.data.readers.frames import Frame, ParquetFile
from naep_pipeline.data.readers.table import Source, reading
from naep_pipeline.items.conventions import ITEM_HEADERS

_SAS = (".sas7bdat", ".xpt")
_STATISTICAL = (".sav", ".zsav", ".dta", *_SAS)
_WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_KEY_USES = {"sheet": "workbooks", "encoding": "text, SPSS, Stata and SAS files", "layout": "NAEP and SAS files"}


def read_table(path: Path | str | InputFrame, columns: Iterable[str] | None = None) -> pd.DataFrame:
    """Read a small table whole, from any format that we read.

    Parameters
    ----------
    path
        The file, or a spec's frame.
    columns
        Names that the table should have. They locate the header under a title, and a header that differs from one only
        in letter case takes its spelling. The caller says what to do about one that is absent.

    Returns
    -------
    DataFrame
        Every cell is text, NaN where blank; `.astype(float)` gives numbers exactly.
    """
    expected = list(columns or ())
    return text_frame(open_file(path if isinstance(path, InputFrame) else Path(path), expected), expected)


def text_frame(source: Source, expected: Collection[str]) -> pd.DataFrame:
    """`read_table`, of a file that is open."""
    # In a parameter table, d and D are different columns.
    spelled = {fold(name): name for name in expected if name not in source.names and fold(name) != "d"}
    if "item" in expected and not source.names[0] and {"item", *ITEM_HEADERS}.isdisjoint(map(fold, source.names)):
        source.names[0] = "item"  # R's row names
    table = source.read(filter(None, source.names), max_rows=MAX_STUDENTS)
    cells = {}
    for name, column in table.columns.items():
        codes, values = _plain(column).coded()
        cells[spelled.pop(fold(name), name)] = pd.array(values, "str").take(codes, allow_fill=True)
    return pd.DataFrame(cells)


def _plain(column: Column) -> Column:
    """Numbers that a workbook holds as text may still have decimal commas. A list such as "1 200" stays as it is."""
    return column if any(" " in value for value in column.values or ()) else column.with_plain_numbers()


def open_file(path: Path | InputFrame, expected: Collection[str], how: TableOptions | None = None) -> Source:
    """Open a spec's frame, or a file as the format that its name ends in; any other ending means delimited text."""
    if isinstance(path, InputFrame):
        return Frame(path.contents, path.name)
    how = how or TableOptions()
    layout = how.layout if isinstance(how, FileOptions) else None
    for file in filter(None, (path, layout)):
        if not file.is_file():
            raise InputError(f"There is no file {file}. Check the path; in a spec, it starts from the spec's folder.")
    suffix = path.suffix.lower()
    with reading(path.name):
        if suffix in _STATISTICAL:
            from naep_pipeline.data.readers.statistical import StatisticalFile

            return StatisticalFile(path, layout if suffix in _SAS else None, how.encoding)
        if suffix in _WORKBOOK:
            from naep_pipeline.data.readers.workbook import Workbook

            return Workbook(path, expected, how.sheet)
        if suffix in _PARQUET:
            return ParquetFile(path)
        if layout:
            return FixedWidthFile(path, layout, how.encoding)
        if layout := layout_beside(path):
            raise InputError(f'{path.name} has fixed-width records. Name its layout: layout = "{layout.name}".')
        return DelimitedFile(path, expected, how.encoding)


def warn_of_unused_keys(paths: Sequence[Path | InputFrame], how: TableOptions) -> None:
    """Name a `sheet`, `encoding` or `layout` that applies to none of the files that it was given for."""
    used = {key for path in paths for key in _keys_used(path)}
    for key, formats in _KEY_USES.items():
        if getattr(how, key, None) and key not in used:
            warn_of_no_effect(f"The key {key} of {listing([path.name for path in paths])}", f"it is for {formats}")


def _keys_used(path: Path | InputFrame) -> list[str]:
    if isinstance(path, InputFrame) or (suffix := path.suffix.lower()) in _PARQUET:
        return []
    if suffix in _WORKBOOK:
        return ["sheet"]
    return ["encoding"] if suffix in _STATISTICAL and suffix not in _SAS else ["encoding", "layout"]
