"""SPSS and Stata files: the data's own codes, with their labels and missing declarations."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyreadstat

from naep_pipeline.reporting.students import StudentFile
from naep_pipeline.reporting.view import records

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,8}")
_RESERVED = re.compile(
    r"(?i:all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with)|byte|double|float|if|in|int|long|str[0-9L]+|using"
)
_NAME_LENGTH = 32


@dataclass(frozen=True, eq=False)
class _Variable:
    """cells: the students' codes. numbers, labels: what each code is written as, and its label if it has one."""

    cells: pd.Categorical
    numbers: dict[str, int]
    labels: dict[str, str]
    missing: list[str]

    def written(self, numbers: dict[str, Any], kind: type) -> np.ndarray:
        """Each student's value in the file, or NaN for a blank."""
        return np.array([*(numbers[code] for code in self.cells.categories), np.nan], kind)[self.cells.codes]


def write_spss(file: StudentFile, path: Path) -> None:
    """Missing codes are declared. Those that SPSS cannot declare where they lie are moved above the others."""
    frame, names, descriptions = _prepare(file, 255)
    labels: dict[str, dict] = {}
    missing: dict[str, list] = {}
    for name, variable in _variables(file):
        numbers, texts = dict(variable.numbers), dict(variable.labels)
        declared = _declaration(variable.missing, numbers)
        if declared is None:
            for number, code in enumerate(variable.missing, max(numbers.values()) + 1):
                numbers[code], texts[code] = number, texts.get(code, code)
            declared = _declaration(variable.missing, numbers)
        frame[names[name]] = variable.written(numbers, float)
        labels[names[name]] = {numbers[code]: _cut(label, 120) for code, label in texts.items()}
        missing |= {names[name]: declared} if declared else {}
    integers = [*labels, *frame.select_dtypes("integer").columns]
    pyreadstat.write_sav(
        frame,
        path,
        file_label=_cut(file.results.title, 64),
        column_labels=descriptions,
        variable_value_labels={name: own for name, own in labels.items() if own},
        missing_ranges=missing,
        variable_measure=dict.fromkeys(labels, "nominal"),
        variable_format=dict.fromkeys(integers, "F16.0"),
    )


def write_stata(file: StudentFile, path: Path) -> None:
    """Stata declares no codes missing, so those become .a to .z, and keep their labels. Any more share .z."""
    frame, names, descriptions = _prepare(file, 80)
    labels: dict[str, dict] = {}
    missing: dict[str, list] = {}
    for name, variable in _variables(file):
        letters = {code: ascii_lowercase[min(k, 25)] for k, code in enumerate(variable.missing)}
        numbers = variable.numbers | letters
        frame[names[name]] = variable.written(numbers, object)
        texts = {code: code for code in letters} | variable.labels
        sharing_z = [code for code, letter in letters.items() if letter == "z"]
        texts |= dict.fromkeys(sharing_z, "; ".join(texts[code] for code in sharing_z))
        labels[names[name]] = {numbers[code]: _cut(label, 32_000) for code, label in texts.items()}
        missing |= {names[name]: sorted(set(letters.values()))} if letters else {}
    pyreadstat.write_dta(
        frame,
        path,
        file_label=_cut(file.results.title, 80),
        column_labels=descriptions,
        version=14,
        variable_value_labels={name: own for name, own in labels.items() if own},
        missing_user_values=missing,
    )


def _prepare(file: StudentFile, label_bytes: int) -> tuple[pd.DataFrame, dict[str, str], list[str | None]]:
    """The frame under legal names, each column's new name, and the descriptions."""
    frame, names = file.table().to_pandas(), _legal_names(file.descriptions)
    if frame["id"].dtype.kind == "i" and frame["id"].max() >= 10**15:  # both programs hold numbers as doubles
        frame["id"] = frame["id"].astype(str)
    descriptions: list[str | None] = [_cut(text, label_bytes) for text in file.descriptions.values()]
    return frame.rename(columns=names), names, descriptions


def _variables(file: StudentFile) -> Iterator[tuple[str, _Variable]]:
    assessment = file.results.assessment
    yield "jurisdiction", _coded(assessment.jurisdiction, [])
    for name, variable in file.variables.items():
        if variable in assessment.codes:
            book = assessment.codebook[assessment.codebook["variable"] == variable]
            yield name, _coded(pd.Categorical(assessment.codes[variable]), records(book, "code", "label", "missing"))
        elif assessment.students[variable].dtype.kind != "f":
            yield name, _coded(pd.Categorical(assessment.students[variable]), [])


def _coded(cells: pd.Categorical, book: list[tuple[Any, ...]]) -> _Variable:
    """Whole-number codes stay. Others are numbered in order, and a code without a label becomes its own."""
    labels = {code: label for code, label, _ in book if isinstance(label, str) and label}
    missing = [code for code, _, declared in book if declared]
    codes = list(dict.fromkeys([*cells.categories, *labels, *missing]))
    whole = all(_INTEGER.fullmatch(code) for code in codes if code not in missing)
    numbers = {code: int(code) for code in codes if whole and _INTEGER.fullmatch(code)}
    others = sorted((code for code in codes if code not in numbers), key=missing.__contains__)
    for number, code in enumerate(others, max(numbers.values(), default=0) + 1):
        numbers[code], labels[code] = number, labels.get(code, code)
    return _Variable(cells, numbers, labels, sorted(missing, key=numbers.__getitem__))


def _declaration(missing: list[str], numbers: dict[str, int]) -> list[Any] | None:
    """SPSS takes three missing values, or a range and one more. None if these codes fit neither."""
    values = sorted(numbers[code] for code in missing)
    if len(values) <= 3:
        return values
    valid = set(numbers.values()).difference(values)
    for span, single in ((values, []), (values[1:], values[:1]), (values[:-1], values[-1:])):
        if not any(span[0] < number < span[-1] for number in valid):
            return [{"lo": span[0], "hi": span[-1]}, *single]
    return None


def _legal_names(names: Iterable[str]) -> dict[str, str]:
    """Names that both programs accept, distinct in any letter case. A long one keeps its end, such as `_pv12`."""
    legal: dict[str, str] = {}
    taken = set()
    for name in names:
        plain = re.sub(r"\W+", "_", re.sub("[\u0300-\u036f]", "", normalize("NFKD", name)), flags=re.ASCII)
        plain = plain if plain[0].isalpha() and not _RESERVED.fullmatch(plain) else f"v_{plain.lstrip('_')}"
        stem, end = re.fullmatch(r"(.*?)((?:_pv[0-9]+)?)", plain).groups()  # type: ignore[union-attr]
        room = _NAME_LENGTH - (6 if end else 0)
        candidate, attempt = stem[:room] + end, 1
        while candidate.lower() in taken:
            attempt += 1
            candidate = f"{stem[: room - 1 - len(str(attempt))]}_{attempt}{end}"
        legal[name] = candidate
        taken.add(candidate.lower())
    return legal


def _cut(text: str, size: int) -> str:
    """As many whole letters as fit in `size` bytes."""
    return text.encode()[:size].decode(errors="ignore")
