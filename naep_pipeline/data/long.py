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
        """Yield one batch, as a student's responses may be anywhere in the file."""
        items = set(self.items)
        of_students = [name for name in names if name not in items]
        table = self.source.read([*self.ids, self.item, self.response, *of_students], numeric, self.ids)
        self.encodings = self.source.encodings
        ids = [table[name] for name in self.ids]
        no_rows = [column.take(np.arange(0)) for column in ids]
        _, student = match_keys(no_rows, ids)  # numbers each row's student, in order of appearance
        table.refuse(self.ids[-1], student < 0, "Give every response its student's id.")
        table.refuse(self.item, table[self.item].blank(), "Give every response its item.")
        first_rows = np.unique(student, return_index=True)[1]
        check_size(len(first_rows), len(items))
        batch = {name: table[name].take(first_rows) for name in of_students}
        for name, column in batch.items():
            cells, expected = table[name], column.take(student)
            differs = (cells.data != expected.data) & ~(cells.blank() & expected.blank())
            table.refuse(name, differs, "An earlier row of the same student has another value. Make them agree.")
        yield batch | self._item_columns(table, student, [name for name in names if name in items])

    def _item_columns(self, table: Table, student: Integers, items: list[str]) -> Batch:
        """A column of responses for each of `items`. The rows of other items are left out."""
        codes, item_names = table[self.item].coded()
        present = set(map(fold, item_names))
        if absent := [item for item in items if fold(item) not in present]:
            raise InputError(f"{self.name} has no row for {listing(absent)}. Correct the name in the item table.")
        numbers = {fold(item): number for number, item in enumerate(items)}
        item_number = np.array([numbers.get(fold(name), -1) for name in item_names])[codes]
        listed = item_number >= 0
        repeated = pd.Index(item_number * MAX_STUDENTS + student).duplicated() & listed
        table.refuse(self.item, repeated, "An earlier row has the same student and item. Keep one response.")
        responses, texts = table[self.response].coded()
        wide = np.full((len(items), student.max() + 1), -1, responses.dtype)
        wide[item_number[listed], student[listed]] = responses[listed]
        return {item: replace(table[self.response], data=wide[j], values=texts) for j, item in enumerate(items)}
