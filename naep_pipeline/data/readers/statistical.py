"""SPSS, Stata and SAS files, with their value labels and declared missing codes."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyreadstat

from naep_pipeline._core.errors import InputError
from naep_pipeline.data.readers.column import Column, as_number, as_text
from naep_pipeline.data.readers.table import Batch, Source, reading

_READERS = {
    ".sav": partial(pyreadstat.read_sav, user_missing=True),
    ".zsav": partial(pyreadstat.read_sav, user_missing=True),
    ".dta": partial(pyreadstat.read_dta, user_missing=True),
    ".sas7bdat": partial(pyreadstat.read_sas7bdat, user_missing=True),
    ".xpt": partial(pyreadstat.read_xport),
}
_BATCH_CELLS = 8_000_000  # the library holds each cell as a Python object
_XPORT_RECORD = 80


class StatisticalFile(Source):
    """An SPSS, Stata or SAS file. `catalog` holds a SAS file's value labels."""

    def __init__(self, path: Path, catalog: Path | None, encoding: str | None) -> None:
        self.name = path.name
        self.load: Callable[..., Any] = partial(
            _READERS[path.suffix.lower()], path, encoding=encoding, output_format="dict"
        )
        self.meta: Any = self.load(metadataonly=True)[1]
        self.names = self.meta.column_names
        self.descriptions = {name: label for name, label in self.meta.column_names_to_labels.items() if label}
        self.labels = self.meta.variable_value_labels
        if catalog:
            with reading(catalog.name):
                formats = pyreadstat.read_sas7bcat(catalog, output_format="dict")[1].value_labels
            self.labels = {name: formats.get(used, {}) for name, used in self.meta.variable_to_label.items()}
        if path.suffix.lower() == ".xpt" and path.stat().st_size % _XPORT_RECORD:
            raise InputError(f"{self.name} is cut short in the middle of a record. Copy it again.")

    def batches(self, names: Sequence[str], numeric: Collection[str], verbatim: Collection[str]) -> Iterator[Batch]:
        """Yield these columns, then refuse a file with fewer rows than its header states."""
        size, done, total = 1 + _BATCH_CELLS // len(names), 0, self.meta.number_rows
        while not total or done < total:
            cells, meta = self.load(usecols=list(names), row_offset=done, row_limit=size)
            length = len(cells[names[0]])
            codes = meta.missing_user_values
            yield {name: self._column(name, cells.pop(name), name in numeric, codes.get(name, ())) for name in names}
            done += length
            if length < size:
                break
        if total and done < total:
            raise InputError(f"{self.name} is cut short: it has {done:,} of its {total:,} rows. Copy it again.")

    def _column(self, name: str, cells: Sequence[object], numeric: bool, lettered: Sequence[str]) -> Column:
        """`lettered` are Stata's and SAS's missing values .a to .z, which come as letters among numbers."""
        kind = self.meta.readstat_variable_types[name]
        try:
            array = np.array(cells, object if kind == "string" else np.float32 if kind == "float" else float)
        except (TypeError, ValueError):  # letters or dates
            array = np.array(cells, object)
        column = Column.of(array, numeric)
        missing = set(lettered)
        for bounds in self.meta.missing_ranges.get(name, ()):
            low, high = bounds["lo"], bounds["hi"]
            if low == high:
                missing.add(as_text(low))
            else:
                missing.update(value for value in column.coded()[1] if low <= as_number(value) <= high)
        labels = {as_text(code): label.strip() for code, label in self.labels.get(name, {}).items()}
        return replace(column, labels=labels, missing=frozenset(missing))
