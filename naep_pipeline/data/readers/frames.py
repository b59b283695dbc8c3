"""Sources that already hold typed columns: Parquet files and pandas frames."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from naep_pipeline._core.errors import InputError
from naep_pipeline._core.options import with_index_columns
from naep_pipeline.data.readers.column import Column
from naep_pipeline.data.readers.table import Batch, Source


class Frame(Source):
    """A DataFrame, in which a named index counts as a column."""

    def __init__(self, frame: pd.DataFrame, name: str) -> None:
        self.frame = with_index_columns(frame)
        if self.frame.empty:
            raise InputError(f"There are no rows of data in {name}. Check how the frame was made.")
        self.name, self.names = name, [str(header).strip() for header in self.frame.columns]

    def batches(self, names: Sequence[str], numeric: Collection[str], verbatim: Collection[str]) -> Iterator[Batch]:
        """Yield these columns whole."""
        headers = dict(zip(self.names, self.frame.columns, strict=True))
        batch = {}
        for name in names:
            try:
                batch[name] = Column.of(self.frame[headers[name]].array, name in numeric)
            except TypeError as error:
                raise InputError(f"In {self.name}, {name} cannot be read ({error}). Give numbers or text.") from None
        yield batch


class ParquetFile(Source):
    """A Parquet file, of which only the needed columns are read."""

    def __init__(self, path: Path) -> None:
        self.path, self.name, self.headers = path, path.name, pq.read_schema(path).names
        self.names = [header.strip() for header in self.headers]

    def batches(self, names: Sequence[str], numeric: Collection[str], verbatim: Collection[str]) -> Iterator[Batch]:
        """Yield these columns, one row group at a time."""
        headers = dict(zip(self.names, self.headers, strict=True))
        with pq.ParquetFile(self.path) as file:
            for group in range(file.num_row_groups):
                cells = (file.read_row_group(group, [headers[name]], use_threads=False)[0] for name in names)
                yield {
                    name: Column.of(column.combine_chunks(), name in numeric)
                    for name, column in zip(names, cells, strict=True)
                }
