"""NAEP's `.fr2` layout: one line a variable, with its place, score key and value labels."""

import re
from dataclasses import dataclass

from naep_pipeline._core.errors import InputError
from naep_pipeline.data.readers.column import as_code

_NAME_WIDTHS = (8, 32)  # before 2022, and since
_ENTRY_WIDTH = 28
_COUNT = re.compile(r" *[0-9]+ *")


@dataclass(frozen=True)
class Variable:
    """start: counted from 0. labels, counts: by code; the counts are unweighted and cover the whole file."""

    name: str
    start: int
    width: int
    decimals: int
    description: str
    key: str
    labels: dict[str, str]
    counts: dict[str, int]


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
    return bool(_COUNT.fullmatch(rest[:4]) and _COUNT.fullmatch(rest[4:6]))


def _parse_line(name: str, rest: str, where: str) -> Variable:
    """`rest` is the line after the name. Fields touch, so they are sliced by position."""

    def fault(what: str) -> InputError:
        return InputError(f"{where} {what}. Use the .fr2 file that came with the data, unedited.")

    def whole(text: str, what: str) -> int:
        if not _COUNT.fullmatch(text):
            raise fault(f"has {text!r} where {what} belongs")
        return int(text)

    start, width = whole(rest[:4], "the start column"), whole(rest[4:6], "the width")
    decimals = whole(rest[6:7].strip(" *") or "0", "the number of decimals")
    key = rest[62:72].strip()
    if not name or not start or not width:
        raise fault("lacks a name, a start column or a width")
    if key:
        whole(key, "the score key")
    labels: dict[str, str] = {}
    counts: dict[str, int] = {}
    for index in range(whole(rest[80:82], "the number of value labels")):
        entry = rest[82 + index * _ENTRY_WIDTH :][:_ENTRY_WIDTH]
        code = as_code(entry[:2])
        if len(entry) < 23 or code in labels:
            raise fault(f"is cut short or repeats a code at value label {index + 1}")
        labels[code], counts[code] = entry[2:22].strip(), whole(entry[22:], "a count")
    return Variable(name, start - 1, width, decimals, rest[12:62].strip(), key, labels, counts)
