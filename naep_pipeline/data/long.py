"""Responses given as one row for each student and item."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.data.joins import match_keys
from naep_pipeline.data.limits import MAX_STUDENTS, check_size
from naep_pipeline.data.names import as_list, expand, fold
from naep_pipeline.data.options import LongOptions
from naep_pipeline.data.problems import listing
from naep_pipeline.data.readers.table import Batch, Source, Table


class LongFile(Source):
    """A long file seen as a wide one: a row for each student, and a column for each of the item table's `items`.

    With `has_students`, its other columns are offered too; they must not vary within a student.
    """

    def __init__(
        self, source: Source, ids: Sequence[str], items: Sequence[str], options: LongOptions, has_students: bool
    ) -> None:
        if not ids:
            raise InputError("Long responses are matched to students by id. Name that column under [data] id.")
        where = f"[data.responses], for {source.name},"
        self.source, self.name, self.items = source, source.name, items
        self.ids = expand(as_list(options.id) or ids, source.names, where)
        self.item, self.response = (expand(name, source.names, where)[0] for name in (options.item, options.response))
        self.descriptions = source.descriptions
        shared = [name for name in source.names if name not in (self.item, self.response)]
        self.names = [*(shared if has_students else self.ids), *items]

    def batches(self, names: Sequence[str], numeric: Collection[str], verbatim: Collection[str]) -> Iterator[Batch]:
        items = set(self.items)
        shared = [name for name in names if name not in items]
        table = self.source.read([*self.ids, self.item, self.response, *shared], numeric, self.ids)
        keys, self.encodings = [table[name] for name in self.ids], self.source.encodings
        _, students = match_keys([key.take(np.arange(0)) for key in keys], keys)
        table.refuse(self.ids[-1], students < 0, "Give every response its student's id.")
        table.refuse(self.item, table[self.item].blank(), "Give every response its item.")
        first = np.unique(students, return_index=True)[1]
        check_size(len(first), len(items))
        batch = {name: table[name].take(first) for name in shared}
        for name, column in batch.items():
            cells, expected = table[name], column.take(students)
            differs = (cells.data != expected.data) & ~(cells.blank() & expected.blank())
            table.refuse(name, differs, "An earlier row of the same student has another value. Make them agree.")
        yield batch | self._spread(table, students, [name for name in names if name in items])

    def _spread(self, table: Table, students: Integers, items: list[str]) -> Batch:
        codes, values = table[self.item].coded()
        places = {fold(item): place for place, item in enumerate(items)}
        present = set(map(fold, values))
        if absent := [item for item in items if fold(item) not in present]:
            raise InputError(f"{self.name} has no row for {listing(absent)}. Correct the name in the item table.")
        columns = np.array([places.get(fold(value), -1) for value in values])[codes]
        listed = columns >= 0
        again = pd.Index(columns * MAX_STUDENTS + students).duplicated() & listed
        table.refuse(self.item, again, "An earlier row has the same student and item. Keep one response.")
        responses, texts = table[self.response].coded()
        wide = np.full((len(items), students.max() + 1), -1, responses.dtype)
        wide[columns[listed], students[listed]] = responses[listed]
        return {item: replace(table[self.response], data=wide[j], values=texts) for j, item in enumerate(items)}
