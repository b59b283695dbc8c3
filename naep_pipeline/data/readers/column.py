"""One column of any file, in a form that does not depend on the file's format."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline.data.names import natural

NO_NUMBER = frozenset({"NA", "NaN", "nan", ".", "#N/A", "#NULL!"})  # how R, Stata and Excel write a missing number
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_WHOLE = re.compile(r"-?[0-9]+\.0+")


def _convention(decimal_mark: str, thousands_marks: str) -> tuple[re.Pattern[str], dict[int, int | None]]:
    """The numbers that may be written with these marks, and the translation that makes them plain."""
    whole_part = rf"[1-9][0-9]{{0,2}}([{thousands_marks}][0-9]{{3}})+|[0-9]*"
    pattern = re.compile(rf"[+-]?({whole_part})([{decimal_mark}][0-9]+)?([eE][+-]?[0-9]+)?")
    return pattern, str.maketrans(decimal_mark, ".", thousands_marks)


_CONVENTIONS = [_convention(".", ", '"), _convention(",", ". '")]


@dataclass(frozen=True, eq=False)
class Column:
    """Either numbers, or positions in a list of distinct texts.

    data: floats with NaN for a blank where `values` is None; otherwise positions in `values`, with -1 for a blank.
    labels, missing: the file's value labels and the values that it declares missing.
    merged: the labels that the spec gave. Codes that share one of those form one group.
    key: a NAEP layout's score key.
    exact_below: a whole number this large may have lost its last digits to the file's floating-point type.
    """

    data: NDArray[Any]
    values: list[str] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    missing: frozenset[str] = frozenset()
    merged: frozenset[str] = frozenset()
    key: str = ""
    exact_below: float = math.inf

    @classmethod
    def of_codes(cls, codes: Integers, values: Iterable[Any]) -> Self:
        """Values that read alike, such as 1, "1.0" and " 1", become one; empty ones become blanks."""
        distinct: dict[str, int] = {}
        places = [distinct.setdefault(text, len(distinct)) if text else -1 for text in map(as_text, values)]
        return cls(_renumbered(codes, places, len(distinct)), list(distinct))

    @classmethod
    def of(cls, cells: Any, numeric: bool = False) -> Self:
        """From a NumPy, pandas or Arrow array. It is stored as numbers if `numeric` and it holds numbers."""
        if isinstance(cells, pa.Array):
            if numeric and (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
                return cls(cells.to_numpy(zero_copy_only=False).astype(float, copy=False))
            encoded = cells.dictionary_encode()
            codes, values = encoded.indices, encoded.dictionary
            codes = codes.cast(pa.int32()).fill_null(-1) if codes.null_count else codes
            known = values.to_numpy(zero_copy_only=False) if pa.types.is_floating(values.type) else values.to_pylist()
            return replace(cls.of_codes(codes.to_numpy(), known), exact_below=_exact_below(known))
        if numeric and cells.dtype.kind in "iuf":
            return cls(np.asarray(cells, float))
        codes, values = pd.factorize(cells)
        known = values.tolist() if values.dtype.kind in "iu" else np.asarray(values)
        return replace(cls.of_codes(codes, known), exact_below=_exact_below(known))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """The parts end to end, with the labels and missing codes of them all."""
        if len(parts) == 1:
            return parts[0]
        labels = {code: label for part in reversed(parts) for code, label in part.labels.items()}
        missing = frozenset().union(*(part.missing for part in parts))
        whole = replace(parts[0], labels=labels, missing=missing, exact_below=min(part.exact_below for part in parts))
        if all(part.values is None for part in parts):
            return replace(whole, data=np.concatenate([part.data for part in parts]))
        coded = [part.coded() for part in parts]
        places: dict[str, int] = {}
        new_places = [[places.setdefault(value, len(places)) for value in values] for _, values in coded]
        data = [_renumbered(codes, new, len(places)) for new, (codes, _) in zip(new_places, coded, strict=True)]
        return replace(whole, data=np.concatenate(data), values=list(places))

    def take(self, rows: Integers, with_blanks: bool = False) -> Self:
        """These rows. With `with_blanks`, row -1 is a blank."""
        data = self.data
        if with_blanks:
            data = np.append(data, np.array(np.nan if self.values is None else -1, data.dtype))
        return replace(self, data=data.take(rows))

    def blank(self) -> Booleans:
        """Which rows are empty. A code that is declared missing is not."""
        return np.isnan(self.data) if self.values is None else self.data < 0

    def text(self, row: int) -> str:
        """One cell, as a message shows it."""
        return as_text(self.data[row]) if self.values is None else [*self.values, ""][self.data[row]]

    def coded(self) -> tuple[Integers, list[str]]:
        """Positions and texts. A text may be in no row."""
        return self.of(self.data).coded() if self.values is None else (self.data, self.values)

    def groups(self, with_missing: bool = False) -> tuple[Integers, list[str]]:
        """Positions and texts of the values that occur, in order. Missing values get -1.

        "NA" and its kin are missing among numbers, and a group among words.
        """
        codes, values = self.coded()
        seen = np.flatnonzero(np.bincount(codes + 1, minlength=len(values) + 1)[1:]).tolist()
        numbers = {place: as_number(values[place]) for place in seen if values[place] not in NO_NUMBER}
        if numbers and not any(map(math.isnan, numbers.values())):
            order = sorted(numbers, key=lambda place: (numbers[place], values[place]))
        else:
            order = sorted(seen, key=lambda place: natural(values[place]))
        order = [place for place in order if with_missing or values[place] not in self.missing]
        ranks = np.full(len(values) + 1, -1, np.min_scalar_type(-len(values) - 1))
        ranks[order] = np.arange(len(order))
        return ranks.take(codes), [values[place] for place in order]

    def with_plain_numbers(self) -> Self:
        """Respell numbers such as "1.234,5", if one convention fits them all and no other reads them differently."""
        if self.values is None or not any("," in value or " " in value or "'" in value for value in self.values):
            return self
        readings = {
            tuple(value if value in NO_NUMBER else value.translate(plain) for value in self.values)
            for pattern, plain in _CONVENTIONS
            if all(value in NO_NUMBER or pattern.fullmatch(value) for value in self.values)
        }
        if len(readings) != 1:
            return self
        respelled = self.of_codes(self.data, readings.pop())
        return replace(self, data=respelled.data, values=respelled.values)

    def numbers(self) -> tuple[Floats, Booleans]:
        """The numbers, NaN where missing, and the rows that hold something else."""
        if self.values is None:
            numbers, wrong = self.data, np.isinf(self.data)
        else:
            codes, values = self.with_plain_numbers().coded()
            parsed = np.array([*map(as_number, values), np.nan])
            allowed = [value in NO_NUMBER or value in self.missing for value in values]
            is_wrong = ~np.isfinite(parsed) & ~np.array([*allowed, True])
            numbers, wrong = parsed.take(codes), is_wrong[codes]
        if self.missing:
            numbers = np.where(np.isin(numbers, [*map(as_number, self.missing)]), np.nan, numbers)
        return numbers, wrong


def _renumbered(codes: Integers, new_places: list[int], count: int) -> Integers:
    """Each code's new place, in the smallest type that holds `count` of them. A blank's -1 picks the -1 at the end."""
    return np.array([*new_places, -1], np.min_scalar_type(-count - 1)).take(codes)


def _exact_below(values: Any) -> float:
    """A spreadsheet keeps 15 digits of a double, and Stata's default type 24 bits."""
    if not isinstance(values, np.ndarray):
        return math.inf
    if values.dtype == object:
        return 1e15 if any(isinstance(value, float) for value in values) else math.inf
    return {"float32": 2.0**24, "float64": 1e15}.get(values.dtype.name, math.inf)


def as_text(value: Any) -> str:
    """A value as we spell it: 1.0 is "1", "007" stays, and a blank is ""."""
    if isinstance(value, str):
        text = value.strip() if value.isascii() else normalize("NFC", " ".join(value.split()).replace("−", "-"))
        return text.partition(".")[0] if text.endswith("0") and _WHOLE.fullmatch(text) else text
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(int(value)) if value.is_integer() else str(value)
    return "" if value is None else as_text(str(value))


def as_number(text: str) -> float:
    """The number that a text spells with a decimal point, or NaN."""
    return float(text) if _NUMBER.fullmatch(text) else math.nan


def as_code(value: Any) -> str:
    """A value as codes are compared: "01" is 1, and "b" is "B"."""
    text = as_text(value)
    if text.isascii() and text.isdigit():
        return text.lstrip("0") or "0"
    return as_text(as_number(text)) or text.upper()
