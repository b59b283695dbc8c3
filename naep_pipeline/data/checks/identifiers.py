"""Ids, keys and design codes: whole numbers in any notation, unless rounding may have merged them."""

import re
from dataclasses import replace
from decimal import Decimal

import numpy as np

from naep_pipeline.data.readers.column import Column, as_number
from naep_pipeline.data.readers.table import Table

_SCIENTIFIC = re.compile(r"([1-9](?:[.,][0-9]+)?)[eE]\+([0-9]{1,2})")  # with its sign, as "12E3" is a name


def in_full(column: Column) -> Column:
    """The column with each whole number in scientific notation spelled out: R writes 100000 as 1e+05."""
    codes, values = column.coded()
    if not (spelled := _spelled_out(values)):
        return column
    respelled = Column.of_codes(codes, [spelled[value][0] if value in spelled else value for value in values])
    return replace(column, data=respelled.data, values=respelled.values)


def read_identifiers(table: Table, name: str, as_given: bool) -> Column:
    """`in_full`, once sure that no digits were lost. `as_given` takes the user's word for that."""
    column = table[name]
    if not as_given:
        codes, values = column.coded()
        if doubtful := _shortened(values) | _past_precision(values, column.exact_below) | _zero_filled(values):
            table.refuse(
                name,
                np.array([value in doubtful for value in values] + [False])[codes],
                "Its last digits may have been rounded away, which merges different ids. Export the column again as "
                f'text. If the values are whole as they stand, set [data] as_given = ["{name}"].',
            )
    return in_full(column)


def _spelled_out(values: list[str]) -> dict[str, tuple[str, bool]]:
    """Each whole number in scientific notation: its digits, and whether they were all written."""
    spelled = {}
    for value in values:
        if "+" in value and (match := _SCIENTIFIC.fullmatch(value)):
            number = Decimal(value.replace(",", "."))
            if number == number.to_integral_value():
                digits = str(int(number))
                spelled[value] = digits, sum(map(str.isdigit, match[1])) >= len(digits)
    return spelled


def _shortened(values: list[str]) -> set[str]:
    """Values with unwritten digits. They are exact if a value as long is written whole, or the one just below is."""
    spelled = _spelled_out(values)
    short = {value: digits for value, (digits, complete) in spelled.items() if not complete}
    if not short:
        return set()
    whole = {value for value in values if value.isdecimal()}
    whole |= {digits for digits, complete in spelled.values() if complete}
    longest = max(map(len, whole), default=0)
    return {value for value, digits in short.items() if len(digits) > longest and str(int(digits) - 1) not in whole}


def _past_precision(values: list[str], exact_below: float) -> set[str]:
    if exact_below == np.inf:
        return set()
    digits = len(f"{exact_below:.0f}")
    return {value for value in values if len(value) >= digits and as_number(value) >= exact_below}


def _zero_filled(values: list[str]) -> set[str]:
    """A spreadsheet keeps 15 digits, and writes zeros for the rest."""
    long = [value for value in values if len(value) > 15 and value.isdecimal() and value[0] != "0"]
    return set(long) if len(long) >= 5 and not any(value[15:].strip("0") for value in long) else set()
