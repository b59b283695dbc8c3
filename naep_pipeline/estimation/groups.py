"""Who belongs to which cell of the tables. A cell is one student group in one population."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.data import ALL, Assessment, expand
from naep_pipeline.estimation.options import ReportOptions

MAX_GROUPS = 10_000
SEPARATOR = " | "


@dataclass(frozen=True, eq=False)
class Population:
    """The whole sample, a jurisdiction or an aggregate of jurisdictions.

    Attributes
    ----------
    name : str
        Its entry in the column `jurisdiction`.
    rows : ndarray
        Its students.
    membership : ndarray
        `(n_students, n_tables)`: each student's cell, counted from the first of `cells`, or -1.
    cells : slice
        Where its cells lie among all cells.
    """

    name: str
    rows: Integers
    membership: Integers
    cells: slice

    @cached_property
    def starts(self) -> Integers:
        """Where each cell begins if the cells' students are listed one cell after another, and where the last ends."""
        return np.r_[0, np.cumsum(np.bincount(self.membership.ravel() + 1)[1:])]


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups of every table, `All` first, and the cells that they form. Empty cells are left out.

    Attributes
    ----------
    tables : list of tuple
        The variables of each table.
    table, levels : ndarray, list of tuple
        Each group's table, and its label on each variable.
    parent : ndarray
        A code shared by the groups that differ only in their last variable, whose shares add up to 100.
    populations : list of Population
        The whole sample, the aggregates and then the jurisdictions.
    population, group : ndarray
        Of each cell.
    """

    tables: list[tuple[str, ...]]
    table: Integers
    levels: list[tuple[str, ...]]
    parent: Integers
    populations: list[Population]
    population: Integers
    group: Integers

    @property
    def siblings(self) -> Integers:
        """A code for each run of cells with one population and parent."""
        return np.unique(self.population * len(self.parent) + self.parent[self.group], return_inverse=True)[1]

    def grid(self) -> Integers:
        """`(n_populations, n_groups)`: the cell, or -1."""
        grid = np.full((len(self.populations), len(self.levels)), -1)
        grid[self.population, self.group] = np.arange(len(self.group))
        return grid

    def members(self, cell: int) -> Integers:
        """The rows of a cell's students."""
        population = self.populations[self.population[cell]]
        return population.rows[population.membership[:, self.table[self.group[cell]]] == cell - population.cells.start]

    def labels(self, cells: Integers) -> dict[str, pd.api.extensions.ExtensionArray]:
        """The columns `jurisdiction, variable, group` for these cells."""
        return {
            "jurisdiction": text([population.name for population in self.populations], self.population[cells]),
            "variable": text([label(names) for names in self.tables], self.table[self.group[cells]]),
            "group": text([label(levels) for levels in self.levels], self.group[cells]),
        }


def form_groups(assessment: Assessment, tables: Sequence[tuple[str, ...]], report: ReportOptions) -> Groups:
    """Sort the students into the groups of each table, within each population."""
    tables = [(), *tables]
    codes = np.zeros((len(assessment), len(tables)), np.int32)
    levels: list[tuple[str, ...]] = [()]
    table = [0]
    for t, names in enumerate(tables[1:], 1):
        crossed, found = _cross(assessment.students, names, report.exclude_groups)
        codes[:, t] = np.where(crossed < 0, -1, crossed + len(levels))
        levels += found
        table += [t] * len(found)
    parents: dict[tuple[int, tuple[str, ...]], int] = {}
    parent = [parents.setdefault((t, group[:-1]), len(parents)) for t, group in zip(table, levels, strict=True)]

    populations, present, start = [], [], 0
    for name, rows in _populations(assessment, report).items():
        group_codes = codes[rows]
        groups = np.flatnonzero(np.bincount(group_codes.ravel() + 1)[1:])
        cell_of_group = np.full(len(levels) + 1, -1, np.int32)  # the last entry serves the code -1
        cell_of_group[groups] = np.arange(len(groups))
        populations.append(Population(name, rows, cell_of_group[group_codes], slice(start, start + len(groups))))
        present.append(groups)
        start += len(groups)
    population = np.repeat(np.arange(len(present)), [len(groups) for groups in present])
    return Groups(tables, np.array(table), levels, np.array(parent), populations, population, np.concatenate(present))


def label(parts: tuple[str, ...]) -> str:
    """What a crossing of variables or groups is called in the tables; the empty one is `All`."""
    return SEPARATOR.join(parts) or ALL


def text(labels: Sequence[str] | np.ndarray, codes: Integers) -> pd.api.extensions.ExtensionArray:
    """A text column, built without a Python string for each row."""
    return pd.array(labels, dtype="str").take(codes)


def categories(students: pd.DataFrame, name: str, exclude: Sequence[str]) -> tuple[Integers, list[str]]:
    """Each student's group of a variable, -1 if missing or excluded, and the groups' labels."""
    column = pd.Categorical(_column(students, name))
    labels = [str(value).removesuffix(".0") if isinstance(value, float) else str(value) for value in column.categories]
    excluded = {value.strip().casefold() for value in exclude}
    kept = [*(-1 if value.strip().casefold() in excluded else code for code, value in enumerate(labels)), -1]
    return np.array(kept)[column.codes], labels


def numbers(students: pd.DataFrame, name: str) -> Floats:
    """A continuous variable's values, NaN where missing."""
    column = _column(students, name)
    if not pd.api.types.is_numeric_dtype(column):
        raise InputError(f"[report] uses {name} as continuous, but it was read as labels. Read it as numbers.")
    return column.to_numpy(float, na_value=np.nan)


def _column(students: pd.DataFrame, name: str) -> pd.Series:
    if "*" in name:
        raise InputError(f"[report] takes patterns such as {name!r} only in `by`. Name the variable in full.")
    return students[name if name in students else expand(name, students.columns, "[report]")[0]]


def _cross(
    students: pd.DataFrame, names: tuple[str, ...], exclude: Sequence[str]
) -> tuple[Integers, list[tuple[str, ...]]]:
    """Each student's combination of groups, or -1, and the labels of the combinations that occur."""
    crossed: Integers = np.zeros(len(students), np.int64)
    found: list[tuple[str, ...]] = [()]
    for name in names:
        codes, labels = categories(students, name, exclude)
        known = (crossed >= 0) & (codes >= 0)
        pairs, crossed[known] = np.unique(crossed[known] * len(labels) + codes[known], return_inverse=True)
        crossed[~known] = -1
        if len(pairs) > MAX_GROUPS:
            raise InputError(
                f"The table by {label(names)} would have {len(pairs):,} groups, and the limit is {MAX_GROUPS:,}. "
                "Band the values, or take the variable out of [report]."
            )
        found = [(*found[pair // len(labels)], labels[pair % len(labels)]) for pair in pairs]
    return crossed, found


def _populations(assessment: Assessment, report: ReportOptions) -> dict[str, Integers]:
    jurisdictions = assessment.jurisdictions()
    populations = {ALL: np.arange(len(assessment))}
    if ALL in jurisdictions and len(jurisdictions) > 1:
        raise InputError(f"A jurisdiction is named {ALL!r}, which stands for the whole sample. Rename it.")
    for name, members in report.aggregates.items():
        if name == ALL or name in jurisdictions:
            raise InputError(f"[report] aggregates: {name!r} already names a jurisdiction. Choose another name.")
        for member in members:
            if member not in jurisdictions:
                raise InputError(
                    f"[report] aggregates: {name} lists {member!r}, which is not a jurisdiction of the data."
                    + suggest(member, jurisdictions)
                )
        populations[name] = np.sort(np.concatenate([jurisdictions[member] for member in set(members)]))
    return populations | jurisdictions
