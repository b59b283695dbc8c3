"""The columns that were read from a file, and where each row came from."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.data.limits import MAX_RESPONSES
from naep_pipeline.data.problems import counted
from naep_pipeline.data.readers.column import Column, as_number

Batch = dict[str, Column]
_NO_ANSWER = re.compile(
    r"omit|multiple$|not (reached|admin|applicable|stated)|no (response|answer)|invalid|missing|refus|valid skip"
    r"|.*don.?t know"
)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of one length.

    rows: each row's position among the data rows of all `files`, which gives each file's name and length.
    origins: the file of each joined column.
    """

    columns: dict[str, Column]
    rows: Integers
    files: tuple[tuple[str, int], ...]
    origins: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def take(self, rows: Integers) -> Self:
        """Keep these rows. The columns move to the result one by one, so that no second copy is held."""
        columns = {name: self.columns.pop(name).take(rows) for name in list(self.columns)}
        return replace(self, columns=columns, rows=self.rows[rows])

    def keep_only(self, names: Collection[str]) -> None:
        """Free the memory of the other columns."""
        for name in self.columns.keys() - names:
            del self.columns[name]

    def place(self, row: int) -> str:
        """A row's file and its number there, for a message."""
        position = int(self.rows[row])
        for name, length in self.files:
            if position < length:
                return f"{name}, data row {position + 1}"
            position -= length
        raise IndexError(row)

    def refuse(self, name: str, wrong: Booleans, fault: str) -> None:
        """Name the first wrong cell of a column, and count them all."""
        if wrong.any():
            rows = np.flatnonzero(wrong)
            first = int(rows[self.rows[rows].argmin()])
            value = self[name].text(first)
            others = f" (one of {counted(len(rows), 'such row')})" if len(rows) > 1 else ""
            column = f"{name} (joined from {self.origins[name]})" if name in self.origins else name
            shown = repr(value[:60]) if value else "blank"
            raise InputError(f"In {self.place(first)}, {column} is {shown}{others}. {fault}")

    def numbers(self, name: str, if_missing: str | None = None) -> Floats:
        """A column of numbers. Missing ones are refused with the remedy `if_missing`, where one is given."""
        numbers, wrong = self[name].numbers()
        self.refuse(name, wrong, "Give a plain number, with the same decimal mark throughout.")
        if if_missing:
            self.refuse(name, np.isnan(numbers), if_missing)
        return numbers

    def measurements(self, name: str) -> Floats:
        """A continuous variable. A code labelled as a non-answer, such as NAEP's 88 "Omitted", is missing."""
        unanswered = [as_number(code) for code, label in self[name].labels.items() if _NO_ANSWER.match(label.lower())]
        numbers = self.numbers(name)
        return np.where(np.isin(numbers, unanswered), np.nan, numbers)


class Source(ABC):
    """An open file. `names` are its headers without stray spaces; `keyed` are those that a layout marks as items."""

    name: str
    names: list[str]
    keyed: Collection[str] = ()
    descriptions: Mapping[str, str] = {}
    encodings: Mapping[str, str] = {}  # what each text file was read as

    @abstractmethod
    def batches(self, names: Sequence[str], numeric: Collection[str], verbatim: Collection[str]) -> Iterator[Batch]:
        """Yield these columns, some rows at a time."""

    def read(
        self,
        names: Iterable[str],
        numeric: Collection[str] = (),
        verbatim: Collection[str] = (),
        max_rows: int = MAX_RESPONSES,
    ) -> Table:
        """Read only these columns. `numeric` ones are best held as numbers; `verbatim` ones keep leading zeros."""
        names = list(dict.fromkeys(names)) or self.names[:1]
        uses = Counter(self.names)
        for name in (name for name in names if uses[name] > 1):
            raise InputError(f"In {self.name}, the column {name} appears twice. Rename or remove one.")
        parts: dict[str, list[Column]] = {name: [] for name in names}
        length = 0
        with reading(self.name):
            for batch in self.batches(names, set(numeric), set(verbatim)):
                length += len(batch[names[0]].data)
                if length > max_rows:
                    raise InputError(
                        f"There are over {max_rows:,} rows in {self.name}, which is the limit for this many items. "
                        "Analyse fewer jurisdictions, grades or subjects at a time."
                    )
                for name in names:
                    parts[name].append(batch[name])
            columns = {name: Column.concat(parts.pop(name)) for name in names if length}
            others = [name for name in self.names if name not in columns and uses[name] == 1]
            filled = np.flatnonzero(~self._empty_rows(columns, others, length))
        if not len(filled):
            raise InputError(f"There are no rows of data in {self.name}. Check that the file was saved whole.")
        if len(filled) < length:
            columns = {name: columns.pop(name).take(filled) for name in names}
        return Table(columns, np.arange(len(filled)), self.parts(len(filled)))

    def parts(self, length: int) -> tuple[tuple[str, int], ...]:
        """The name and length of each file that was read."""
        return ((self.name, length),)

    def _empty_rows(self, columns: Batch, others: list[str], length: int) -> Booleans:
        """A row is empty only if it is blank in the `others`, the columns that were not read, too."""
        empty = np.ones(length, bool)
        for column in columns.values():
            if empty.any():
                empty &= column.blank()
        if others and empty.any():
            batches = self.batches(others, (), others)
            empty &= np.concatenate([np.all([part.blank() for part in batch.values()], axis=0) for batch in batches])
        return empty


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the complaint of any format's library into a message about the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        remedy = "It may be cut short, or not in the format that its name says. Copy or save it again."
        if isinstance(error, UnicodeError) or "UTF8" in cause or "encoding" in cause:
            remedy = "Save it as UTF-8, or name its encoding with the key encoding."
        raise InputError(f"{name} cannot be read ({cause}). {remedy}") from error
