"""NAEP, and the `.fr2` layout of its files: one line a variable, with its place, score key and value labels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from naep_pipeline._core.errors import InputError
from naep_pipeline.data.programmes.programme import NonResponseRules, Programme

NAEP = Programme(
    presets=("naep",),
    method="jk2",
    sampling_variance="first",
    degrees_of_freedom="johnson-rust",
    min_strata=5,
    non_response={
        "naep": NonResponseRules(omitted="fractional", not_reached="ignore", first_trailing_blank="not-reached")
    },
    columns={
        "weight": "origwt",
        "jurisdiction": r"fips\d*",
        "school": "scrpsu",
        "stratum": "repgrp1",
        "unit": "jkunit",
        "keep": "rptsamp",
    },
    replicate_weights=r".*srwt_?#",
    plausible_values=r".rp(cm|s)#",
    subscale=r".rps[0-9]",
)

_NAME_WIDTHS = (8, 32)  # before 2022, and since

# A line's fields touch, so they are sliced by position, counted from the end of the name.
_START, _WIDTH, _DECIMALS = slice(0, 4), slice(4, 6), slice(6, 7)
_DESCRIPTION, _KEY, _LABEL_COUNT = slice(12, 62), slice(62, 72), slice(80, 82)
_ENTRY_WIDTH = 28  # an entry follows for each value label
_CODE, _LABEL, _STUDENTS = slice(0, 2), slice(2, 22), slice(22, _ENTRY_WIDTH)
_COUNT = re.compile(r" *[0-9]+ *")


@dataclass(frozen=True)
class Variable:
    """One line of a layout.

    start: counted from 0. key: digit j is the score of code j.
    labels, counts: by code; the counts are unweighted and cover the whole file.
    """

    name: str
    start: int
    width: int
    decimals: int
    description: str
    key: str
    labels: dict[str, str]
    counts: dict[str, int]


def layout_beside(path: Path) -> Path | None:
    """The `.fr2` file with the name of a `.dat` file."""
    layouts = [path.with_suffix(".fr2"), path.with_suffix(".FR2")] if path.suffix.lower() == ".dat" else []
    return next(filter(Path.is_file, layouts), None)


def is_multiple_choice(labels: Mapping[str, str]) -> bool:
    """Whether an item with a score key is multiple choice, which shows in a code for multiple marks."""
    return "multiple" in map(str.lower, labels.values())


def parse_layout(text: str, source: str) -> dict[str, Variable]:
    """Return the variables by name, for either width of the name field."""
    lines = [(number, line) for number, line in enumerate(re.split("\r\n?|\n", text), 1) if line.strip(" \t\x1a")]
    if not lines:
        raise InputError(f"The layout {source} is empty. Give the .fr2 file that came with the data.")
    name_width = max(_NAME_WIDTHS, key=lambda width: sum(_has_place(line[width:]) for _, line in lines))
    variables: dict[str, Variable] = {}
    for number, line in lines:
        where = f"In {source}, line {number}"
        variable = _parse_line(line[:name_width].strip(), line[name_width:], where)
        if variables.setdefault(variable.name, variable) is not variable:
            raise InputError(f"{where} describes {variable.name} a second time. Keep one line.")
    return variables


def _has_place(rest: str) -> bool:
    return bool(_COUNT.fullmatch(rest[_START]) and _COUNT.fullmatch(rest[_WIDTH]))


def _parse_line(name: str, rest: str, where: str) -> Variable:
    """`rest` is the line after the name."""

    def fault(what: str) -> InputError:
        return InputError(f"{where} {what}. Use the .fr2 file that came with the data, unedited.")

    def whole(text: str, what: str) -> int:
        if not _COUNT.fullmatch(text):
            raise fault(f"has {text!r} where {what} belongs")
        return int(text)

    start, width = whole(rest[_START], "the start column"), whole(rest[_WIDTH], "the width")
    decimals = whole(rest[_DECIMALS].strip(" *") or "0", "the number of decimals")
    key = rest[_KEY].strip()
    if not name or not start or not width:
        raise fault("lacks a name, a start column or a width")
    if key:
        whole(key, "the score key")
    labels: dict[str, str] = {}
    counts: dict[str, int] = {}
    for index in range(whole(rest[_LABEL_COUNT], "the number of value labels")):
        entry = rest[_LABEL_COUNT.stop + index * _ENTRY_WIDTH :][:_ENTRY_WIDTH]
        code = entry[_CODE].strip().upper()
        code = str(int(code)) if code.isdecimal() else code
        if not entry[_STUDENTS] or code in labels:
            raise fault(f"is cut short or repeats a code at value label {index + 1}")
        labels[code], counts[code] = entry[_LABEL].strip(), whole(entry[_STUDENTS], "a count")
    return Variable(name, start - 1, width, decimals, rest[_DESCRIPTION].strip(), key, labels, counts)
