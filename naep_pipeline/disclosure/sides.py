"""The estimates behind each row of a table of comparisons, found by their labels."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Integers
from naep_pipeline.data import ALL
from naep_pipeline.estimation.groups import SEPARATOR
from naep_pipeline.estimation.options import JURISDICTION

NOTHING, UNKNOWN = -2, -1  # in place of a row: a term that the difference lacks, and one that was not found

_Name = tuple[str, str, str]  # jurisdiction, variable and group


def sides_of(comparisons: pd.DataFrame, estimates: pd.DataFrame) -> tuple[Integers, Integers]:
    """Rows of `estimates`: `(n, 4)` for the difference (a - b) - (c - d), and `(n, 2)` for the SDs of a and c.

    Only a comparison of gaps has b and d.
    """
    cell, cells = _factorized(estimates, ["jurisdiction", "variable", "group"])
    known = {name: number for number, own in enumerate(cells) for name in _names(*own)}
    pair, pairs = _factorized(comparisons, ["kind", "jurisdiction", "variable", "group", "versus"])
    terms = np.array([_terms(known, *own) for own in pairs], np.int64).reshape(-1, 4)[pair]

    dated = ["year"] if "year" in estimates else []
    column, columns = _factorized(estimates, [*dated, "scale", "statistic"])
    rows = np.full((len(cells) + 2, len(columns) + 1), UNKNOWN)
    rows[cell, column], rows[NOTHING] = np.arange(len(estimates)), NOTHING
    position = {own: number for number, own in enumerate(columns)}
    test, tests = _factorized(comparisons, [*dated, "scale", "statistic"])
    compared, spread = [], []
    for *year_and_scale, statistic in tests:
        compared.append(position.get((*year_and_scale, "mean" if statistic == "effect_size" else statistic), UNKNOWN))
        spread.append(position.get((*year_and_scale, "sd"), UNKNOWN))
    return rows[terms, np.array(compared, int)[test, None]], rows[terms[:, ::2], np.array(spread, int)[test, None]]


def _factorized(table: pd.DataFrame, columns: list[str]) -> tuple[Integers, list[tuple]]:
    codes = table.groupby(columns, sort=False, dropna=False).ngroup().to_numpy()
    first = np.unique(codes, return_index=True)[1]
    return codes, list(table[columns].iloc[first].itertuples(index=False, name=None))


def _names(place: str, variable: str, group: str) -> Iterator[_Name]:
    """What a cell is called within its jurisdiction, and what in a comparison between jurisdictions."""
    yield place, variable, group
    if variable == ALL:
        yield ALL, JURISDICTION, place
    else:
        yield ALL, variable + SEPARATOR + JURISDICTION, group + SEPARATOR + place


def _terms(known: dict[_Name, int], kind: str, place: str, variable: str, group: str, versus: str) -> list[int]:
    if kind == "gaps":
        return [*_gap(known, place, variable, group), *_gap(known, place, variable, versus)]
    whole = kind == "part_whole" and not _between_jurisdictions(variable)
    second = known.get((place, ALL, ALL) if whole else (place, variable, versus), UNKNOWN)
    return [known.get((place, variable, group), UNKNOWN), NOTHING, second, NOTHING]


def _gap(known: dict[_Name, int], place: str, variable: str, label: str) -> tuple[int, int]:
    """The label is "a - b | jurisdiction" or "level | a - b", and the groups' own names may hold either mark."""
    for dash in re.finditer("(?= - )", label):
        left, right = label[: dash.start()], label[dash.start() + 3 :]
        for bar in (found.start() for found in re.finditer(re.escape(SEPARATOR), label)):
            if _between_jurisdictions(variable):
                first, second = left + label[bar:], right
            else:
                first, second = left, label[:bar] + SEPARATOR + right
            if first != second and (place, variable, first) in known and (place, variable, second) in known:
                return known[place, variable, first], known[place, variable, second]
    return UNKNOWN, UNKNOWN


def _between_jurisdictions(variable: str) -> bool:
    return variable.rpartition(SEPARATOR)[2] == JURISDICTION
