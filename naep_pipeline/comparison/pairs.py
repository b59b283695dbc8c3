"""Which cells are compared with which, under what labels, and in which family."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import ArrayLike, NDArray

from naep_pipeline._core.compiled import Booleans, Integers
from naep_pipeline._core.errors import InputError, suggest, warn_of_no_effect
from naep_pipeline.data import ALL
from naep_pipeline.estimation.groups import SEPARATOR, categories, label
from naep_pipeline.estimation.options import JURISDICTION, Gap
from naep_pipeline.estimation.tables import Tables
from naep_pipeline.estimation.variance import Columns

Texts = NDArray[np.object_]


@dataclass(frozen=True, eq=False)
class Pairs(Columns):
    """`first` minus `second`, each a cell, or a gap numbered on from the cells.

    `disjoint` says whether the two lie in different jurisdictions. The other fields are labels for the table; `family`
    is the start of the family's name, which the scale and statistic complete.
    """

    first: Integers
    second: Integers
    disjoint: Booleans
    kind: Texts
    jurisdiction: Texts
    variable: Texts
    group: Texts
    versus: Texts
    family: Texts


class Plan:
    """The `pairs` that a report asks for among its published cells. `gaps` holds the two cells of each gap."""

    def __init__(self, tables: Tables) -> None:
        self._tables, self._groups, self._report = tables, tables.groups, tables.report
        groups, grid = tables.groups, tables.groups.grid()
        self._grid = np.where(tables.counts.published[grid], grid, -1)
        self._places = _texts([population.name for population in groups.populations])
        self._variables = _texts([label(names) for names in groups.tables])[groups.table]
        self._labels = _texts([label(levels) for levels in groups.levels])
        self.gaps: Integers = np.empty((0, 2), np.int64)
        names = max(tables.statistics.values(), key=len)
        for pattern in self._report.compare or []:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise InputError(f"[report] compare names {pattern!r}, which is no statistic.{suggest(pattern, names)}")

        parts = [*self._between_groups(), *self._between_jurisdictions()]
        parts += [part for gap in dict.fromkeys(self._report.gaps) for part in self._between_gaps(gap)]
        self.pairs = Pairs.joined([_pairs(np.empty(0, int), 0, "", "", "", "", "", ""), *parts])

    def _between_groups(self) -> Iterator[Pairs]:
        """Groups that differ in one variable. Past the limit for pairs, each group is set against the whole."""
        groups, limit = self._groups, self._report.max_pairwise_groups
        for t, names in enumerate(groups.tables):
            variable, of_table = label(names), np.flatnonzero(groups.table == t)
            place, column = np.nonzero(self._grid[:, of_table] >= 0)  # the table's published cells
            cell, whole = self._grid[place, of_table[column]], self._grid[place, 0]
            jurisdiction, name = self._places[place], self._labels[of_table[column]]
            too_many = np.zeros(len(cell), bool)
            for axis in reversed(range(len(names))):
                # Groups are compared where their labels agree on every other variable.
                held_fixed = [label((*groups.levels[g][:axis], "*", *groups.levels[g][axis + 1 :])) for g in of_table]
                family = jurisdiction + f": {variable}" + (", " + _texts(held_fixed)[column] if len(names) > 1 else "")
                sets = place * len(of_table) + np.unique(held_fixed, return_inverse=True)[1][column]
                a, b, over_limit = _pairs_within(sets, limit)
                too_many |= over_limit
                yield _pairs(cell[a], cell[b], "groups", jurisdiction[a], variable, name[a], name[b], family[a])
            declared = len(names) == 1 and names[0] in self._report.versus_whole
            if declared or too_many.any():
                a = np.flatnonzero((too_many | declared) & (whole >= 0))
                family = jurisdiction[a] + f": {variable}" + (", " + name[a] if declared else "") + f" versus {ALL}"
                yield _pairs(cell[a], whole[a], "part_whole", jurisdiction[a], variable, name[a], ALL, family)

    def _between_jurisdictions(self) -> Iterator[Pairs]:
        groups = self._groups
        if len(self._places) > 1:
            if (JURISDICTION,) in groups.tables:
                raise InputError(
                    f"[report] lists {JURISDICTION!r} as a variable, but every table is already by jurisdiction. "
                    "Take it out, or rename the column if it means something else."
                )
            variables = np.where(groups.table > 0, self._variables + SEPARATOR + JURISDICTION, JURISDICTION)
            prefixes = np.where(groups.table > 0, self._labels + SEPARATOR, "")
            paired = np.isin(self._variables, [ALL, *self._report.jurisdiction_pairs_by])
            yield from self._across(self._grid, variables, prefixes, paired)

    def _across(
        self, grid: Integers, variables: Texts, prefixes: Texts, paired: Booleans, kind: str = ""
    ) -> Iterator[Pairs]:
        """Compare the populations on each column of `grid`: parts with their wholes, and where `paired` in pairs."""
        places, aggregates = self._places, self._report.aggregates
        number = {name: p for p, name in enumerate(places)}
        nested = [(p, 0) for p in range(1, len(places))]
        nested += [
            (number[part], number[whole]) for whole, parts in aggregates.items() for part in dict.fromkeys(parts)
        ]
        parts, wholes = np.array(nested).T
        row, column = np.nonzero((grid[parts] >= 0) & (grid[wholes] >= 0))
        a, b = parts[row], wholes[row]
        group, versus, variable = prefixes[column] + places[a], prefixes[column] + places[b], variables[column]
        family = f"{ALL}: " + variable + ", " + group + " versus " + places[b]
        yield _pairs(grid[a, column], grid[b, column], kind or "part_whole", ALL, variable, group, versus, family)

        column, place = np.nonzero((grid.T >= 0) & paired[:, None] & (np.arange(len(places)) > 0))
        single = place > len(aggregates)  # jurisdictions are paired with jurisdictions, and aggregates with aggregates
        a, b, _ = _pairs_within(2 * column + single, self._report.max_pairwise_groups)
        side, name, variable = grid[place, column], prefixes[column] + places[place], variables[column]
        family = f"{ALL}: " + variable + ", " + prefixes[column] + _texts(["aggregates", "all pairs"])[single * 1]
        yield _pairs(
            side[a], side[b], kind or "jurisdictions", ALL, variable[a], name[a], name[b], family[a], disjoint=single[a]
        )

    def _between_gaps(self, gap: Gap) -> Iterator[Pairs]:
        groups, name = self._groups, f"{gap.group} - {gap.versus}"
        known = categories(self._tables.assessment.students, gap.variable, [])[1]
        excluded = {group.strip().casefold() for group in self._report.exclude_groups}
        for group in (gap.group, gap.versus):
            if group not in known:
                raise InputError(f"[report] gaps names {group!r}, which {gap.variable} lacks.{suggest(group, known)}")
            if group.strip().casefold() in excluded:
                warn_of_no_effect(f"The gap of {gap.group} and {gap.versus}", f"exclude_groups leaves out {group}")
        names = (gap.variable,) if gap.across == JURISDICTION else (gap.across, gap.variable)
        group_of = {groups.levels[g]: g for g in np.flatnonzero(groups.table == groups.tables.index(names))}
        levels = [key[:-1] for key in group_of if key[-1] == gap.group and (*key[:-1], gap.versus) in group_of]
        if not levels:
            return
        cells = self._grid[:, [[group_of[*level, gap.group], group_of[*level, gap.versus]] for level in levels]]
        place, column = np.nonzero((cells >= 0).all(axis=2))
        grid = np.full(cells.shape[:2], -1)
        grid[place, column] = side = len(groups.group) + len(self.gaps) + np.arange(len(place))
        self.gaps = np.vstack([self.gaps, cells[place, column]])
        if gap.across != JURISDICTION:
            a, b, _ = _pairs_within(place, self._report.max_pairwise_groups)
            where, labels = self._places[place[a]], _texts([label((*level, name)) for level in levels])[column]
            family = where + f": {label(names)}, {name}"
            yield _pairs(side[a], side[b], "gaps", where, label(names), labels[a], labels[b], family)
        elif len(self._places) > 1:
            variable, prefix = _texts([label((*names, JURISDICTION))]), _texts([name + SEPARATOR])
            yield from self._across(grid, variable, prefix, np.ones(1, bool), "gaps")
        else:
            raise InputError(f"[report] gaps: there is one jurisdiction, so {name} needs a variable in `across`.")


def _pairs_within(sets: Integers, limit: int) -> tuple[Integers, Integers, Booleans]:
    """Every pair of positions that share a set code, earlier one first, and who is in a set too large for that."""
    order = np.argsort(sets, kind="stable")
    _, inverse, sizes = np.unique(sets, return_inverse=True, return_counts=True)
    crowded = sizes[inverse] > limit
    later = np.where(crowded[order], 0, np.cumsum(sizes)[inverse[order]] - np.arange(len(sets)) - 1)
    first = np.repeat(np.arange(len(sets)), later)
    second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(later) - later, later)
    return order[first], order[second], crowded


def _pairs(first: Integers, second: ArrayLike, *labels: ArrayLike, disjoint: ArrayLike = False) -> Pairs:
    """Pairs with their labels, from `kind` to `family`. A single value stands for every pair."""
    columns = (np.full(len(first), text, object) for text in labels)
    return Pairs(first, np.full(len(first), second), np.full(len(first), disjoint), *columns)


def _texts(labels: list[str]) -> Texts:
    return np.array(labels, object)
