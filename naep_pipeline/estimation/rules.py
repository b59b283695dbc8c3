"""Reporting rules: which cells are suppressed or flagged, and why."""

from dataclasses import dataclass
from enum import IntFlag, auto

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats, Integers, kernel
from naep_pipeline.data import Assessment, DesignOptions
from naep_pipeline.estimation.groups import Groups, text
from naep_pipeline.estimation.options import ReportOptions
from naep_pipeline.estimation.replicates import Replicates
from naep_pipeline.estimation.variance import Columns, Variance, critical_t, wilson_interval

EXTREME_PERCENTAGE = "extreme percentage"
REVEALING = "suppressed: would reveal a smaller group by subtraction"
_STABLE_STRATA = 5
_TINY_UNIT = 5  # students, on average


class Flag(IntFlag):
    """Why a cell is suppressed, lacks a standard error or needs care. `Rules._reasons` has the words for each."""

    FEW_STUDENTS = auto()
    FEW_SCHOOLS = auto()
    FEW_STRATA = auto()
    FEW_RESPONSES = auto()
    NOT_ON_SCALE = auto()
    REVEALING = auto()
    UNDEFINED = auto()
    ONE_UNIT = auto()
    LONE_CONTRAST = auto()
    ONE_VALUE = auto()
    NO_VARIANCE = auto()
    UNSTABLE_SIZE = auto()
    UNSTABLE_STRATA = auto()
    EXTREME = auto()


SUPPRESSED = (
    Flag.FEW_STUDENTS
    | Flag.FEW_SCHOOLS
    | Flag.FEW_STRATA
    | Flag.FEW_RESPONSES
    | Flag.NOT_ON_SCALE
    | Flag.REVEALING
    | Flag.UNDEFINED
)
NO_ERROR = Flag.ONE_UNIT | Flag.LONE_CONTRAST | Flag.ONE_VALUE | Flag.NO_VARIANCE


@dataclass(frozen=True, eq=False)
class Counts(Columns):
    """What the sample holds of each cell. `schools` counts variance units where the design names no school."""

    students: Integers
    schools: Integers
    design_df: Floats
    flags: Integers

    @property
    def published(self) -> Booleans:
        """The cells that no rule suppresses."""
        return self.flags & SUPPRESSED == 0


def fewest_students(report: ReportOptions, design: DesignOptions) -> int:
    """The smallest group that is published: the report's, or else the programme's, or else NAEP's 62."""
    return report.min_students or (design.programme.min_students if design.programme else None) or 62


class Rules:
    """The thresholds of a report, applied to the cells of one sample."""

    def __init__(self, assessment: Assessment, replicates: Replicates, report: ReportOptions) -> None:
        sample, jurisdiction, programme = assessment.sample, assessment.jurisdiction.codes, replicates.design.programme
        self._absent = ~assessment.responded
        self.report, self.replicates = report, replicates
        self.min_students = fewest_students(report, replicates.design)
        self.min_strata = report.min_strata or (programme.min_strata if programme else None) or 1
        self._school_word = "sampling units" if sample.school is None else "schools"
        self._unit = pd.factorize(replicates.pattern)[0]
        self._contrast = pd.factorize(np.abs(replicates.pattern))[0]
        self._stratum = _within(jurisdiction, self._contrast if sample.stratum is None else sample.stratum)
        self._stratified = sample.stratum is not None
        if sample.school is not None:
            self._school = sample.school
        else:
            self._school = _within(self._stratum, self._unit if sample.unit is None else sample.unit)

    @property
    def tiny_units(self) -> bool:
        """Whether a jackknife replicate deletes so few students that a percentile moves a step or not at all."""
        jackknife = str(self.replicates.design.method).startswith("jk")
        return jackknife and len(self._unit) < _TINY_UNIT * (_within(self._stratum, self._unit).max() + 1)

    def count(self, rows: Integers, membership: Integers, size: int) -> Counts:
        """Count and flag `size` cells. `membership` is `(len(rows), n_tables)`, with -1 for no cell."""
        membership = np.ascontiguousarray(membership, np.int32)

        def distinct(codes: Integers) -> Integers:
            dense, found = pd.factorize(codes[rows])
            order = np.argsort(dense.astype(np.min_scalar_type(len(found))), kind="stable")
            return _count_distinct(dense, order, membership, size)

        students = count_members(membership, size)
        absent = count_members(membership[self._absent[rows]], size)
        unmeasured = (students - absent < self.min_students) & (2 * absent > students)
        schools, strata, units = distinct(self._school), distinct(self._stratum), distinct(self._unit)
        reweighted = count_members(membership[self.replicates.pattern[rows] != 0], size) > 0
        if self.replicates.paired:
            design_df = np.minimum(distinct(self._contrast), units - 1)
        else:
            design_df = np.maximum(units - (strata if self._stratified else 1), units // 2)
        flags = (
            (students < self.min_students) * int(Flag.FEW_STUDENTS)
            | (schools < self.report.min_schools) * int(Flag.FEW_SCHOOLS)
            | (strata < self.min_strata) * int(Flag.FEW_STRATA)
            | unmeasured * int(Flag.FEW_RESPONSES)
            | self._has_tiny_half(rows, membership, students, units) * int(Flag.LONE_CONTRAST)
            | ((units == 1) & (reweighted | (schools == 1))) * int(Flag.ONE_UNIT)
            | (self.replicates.paired & (strata < _STABLE_STRATA)) * int(Flag.UNSTABLE_STRATA)
        )
        return Counts(students, schools, np.clip(design_df, 1, len(self.replicates.multiplier)).astype(float), flags)

    def _has_tiny_half(self, rows: Integers, membership: Integers, students: Integers, units: Integers) -> Booleans:
        """In a cell of two sampling units, the standard error gives each unit's result, so neither may be tiny."""
        in_two = (units == 2) & (students >= self.min_students)
        if not in_two.any():
            return in_two
        row, table = np.nonzero(np.append(in_two, False)[membership])
        halves = pd.Series(self._unit[rows[row]]).groupby(membership[row, table]).value_counts()
        return np.isin(np.arange(len(units)), halves[halves < self.report.protected].index.get_level_values(0))

    def count_cells(self, groups: Groups) -> Counts:
        """Count and flag every cell of the tables."""
        parts = [
            self.count(part.rows, part.membership, part.cells.stop - part.cells.start) for part in groups.populations
        ]
        counts = Counts.joined(parts)
        if self.report.min_remainder:
            self._protect_remainders(groups, counts)
        return counts

    def _protect_remainders(self, groups: Groups, counts: Counts) -> None:
        """Wherever a published whole less its published parts leaves a few students, suppress the smallest part."""
        sums = _sums(groups, self.report)
        changed = True
        while changed:
            changed = False
            for whole, parts in sums:
                shown = parts[counts.flags[parts] & SUPPRESSED == 0]
                left = counts.students[whole] - counts.students[shown].sum()
                if len(shown) and 0 < left < self.report.min_remainder and not counts.flags[whole] & SUPPRESSED:
                    counts.flags[shown[counts.students[shown].argmin()]] |= Flag.REVEALING
                    changed = True

    @np.errstate(invalid="ignore")
    def columns(
        self,
        variance: Variance,
        counts: Counts,
        n_values: Integers | int,
        percent: Booleans,
        smoothed: Booleans | bool = False,
    ) -> dict:
        """The published columns of some estimates. `n_values` is the number of plausible values behind each.

        A `smoothed` percentage can be more precise than a count of its n students, unless it is extreme.
        """
        estimate, se, df, n = variance.estimate, variance.se, variance.df, counts.students
        flags = self.flag(variance, counts, n_values, percent)
        suppressed, lacks_se = (flags & SUPPRESSED) != 0, (flags & (SUPPRESSED | NO_ERROR)) != 0
        none_or_all = percent & (se == 0) & ~lacks_se  # Wilson's interval needs no standard error there
        interval_df = np.where(none_or_all, counts.design_df, df)
        t = critical_t(np.where(lacks_se, np.nan, interval_df), self.report.alpha)
        margin = np.where(np.isnan(variance.margin * t), t * se, variance.margin)
        low, high = estimate - margin, estimate + margin
        most = np.where(smoothed & (flags & Flag.EXTREME == 0), np.inf, n)
        low[percent], high[percent] = wilson_interval(estimate[percent], se[percent], most[percent], t[percent])
        blank = np.where(lacks_se | none_or_all, np.nan, 1.0)
        kinds, codes = np.unique(flags, return_inverse=True)
        return {
            "estimate": np.where(suppressed, np.nan, estimate),
            "se": se * blank,
            "df": df * blank,
            "ci_low": low,
            "ci_high": high,
            "n": n,
            "flag": text([self._reasons(int(kind)) for kind in kinds], codes),
            "suppressed": suppressed,
            "schools": counts.schools,
            "sampling_variance": variance.sampling * blank,
            "imputation_variance": variance.imputation * blank,
        }

    def flag(self, variance: Variance, counts: Counts, n_values: Integers | int, percent: Booleans) -> Integers:
        """The cells' flags, with those that depend on the estimates. A suppressed estimate adds none."""
        estimate, se = variance.estimate, variance.se
        margin = np.minimum(estimate, 100 - estimate)
        near = np.flatnonzero(percent & (margin * self.report.alpha < se))  # t is below 1/alpha on 1 df or more
        extreme = percent & (margin <= 0)
        extreme[near] |= margin[near] < critical_t(variance.df[near], self.report.alpha) * se[near]
        flags = (
            counts.flags
            | ~np.isfinite(estimate) * int(Flag.UNDEFINED)
            | (np.isnan(variance.imputation) & (n_values == 1)) * int(Flag.ONE_VALUE)
            | (~np.isfinite(variance.sampling) | (se == 0) & ~extreme) * int(Flag.NO_VARIANCE)
            | extreme * int(Flag.EXTREME)
        )
        flags = np.where(counts.published, flags, counts.flags)
        flags = np.where(flags & Flag.ONE_UNIT, flags & ~int(Flag.NO_VARIANCE), flags)
        return np.where(flags & SUPPRESSED, flags & SUPPRESSED, flags)

    def _reasons(self, flags: int) -> str:
        reasons = {
            Flag.FEW_STUDENTS: f"suppressed: fewer than {self.min_students} students",
            Flag.FEW_SCHOOLS: f"suppressed: fewer than {self.report.min_schools} {self._school_word}",
            Flag.FEW_STRATA: f"suppressed: fewer than {self.min_strata} strata",
            Flag.FEW_RESPONSES: f"suppressed: fewer than {self.min_students} students have responses",
            Flag.NOT_ON_SCALE: "suppressed: nobody in the group has responses on this scale, or on a part of it",
            Flag.REVEALING: REVEALING,
            Flag.UNDEFINED: "suppressed: cannot be estimated from these students",
            Flag.ONE_UNIT: "no standard error: the group lies in one sampling unit",
            Flag.LONE_CONTRAST: "no standard error: it would reveal the few students of one sampling unit",
            Flag.ONE_VALUE: "no standard error: two or more plausible values are needed",
            Flag.NO_VARIANCE: "no standard error: the replicates give none",
            Flag.UNSTABLE_SIZE: f"unstable standard error: the group's size has a CV over {self.report.max_size_cv:g}",
            Flag.UNSTABLE_STRATA: f"unstable standard error: fewer than {_STABLE_STRATA} strata",
            Flag.EXTREME: EXTREME_PERCENTAGE,
        }
        return "; ".join(reason for flag, reason in reasons.items() if flags & flag.value)


def count_members(membership: Integers, size: int) -> Integers:
    """How often each of `size` cells occurs in `membership`, where -1 is no cell."""
    return np.bincount(membership.ravel() + 1, minlength=size + 1)[1:]


@kernel
def _count_distinct(codes: Integers, order: Integers, membership: Integers, size: int) -> Integers:
    """How many different codes each cell holds. `order` sorts the codes."""
    counts, last = np.zeros(size, np.int64), np.full(size, -1)
    for i in order:
        for t in range(membership.shape[1]):
            cell = membership[i, t]
            if cell >= 0:
                counts[cell] += last[cell] != codes[i]
                last[cell] = codes[i]
    return counts


def _within(outer: Integers, inner: Integers) -> Integers:
    """Number the distinct pairs of codes from 0."""
    return pd.factorize(outer.astype(np.int64) * (int(inner.max()) + 1) + inner)[0]


def _sums(groups: Groups, report: ReportOptions) -> list[tuple[int, Integers]]:
    """Each cell with a set of cells that lie inside it and do not overlap: by variable, and by jurisdiction."""
    grid = groups.grid()
    keys = [
        frozenset(zip(groups.tables[t], levels, strict=True))
        for t, levels in zip(groups.table, groups.levels, strict=True)
    ]
    found = []
    for t, names in enumerate(groups.tables):
        of_table = np.flatnonzero(groups.table == t).tolist()
        for whole, key in enumerate(keys):
            if len(key) < len(names) and {name for name, _ in key} <= set(names):
                parts = [group for group in of_table if key <= keys[group]]
                found += [(cells[whole], cells[parts]) for cells in grid]
    places = [population.name for population in groups.populations]
    jurisdictions = places[1 + len(report.aggregates) :]
    for whole, members in enumerate([jurisdictions, *report.aggregates.values()]):
        parts = [places.index(member) for member in dict.fromkeys(members)]
        found += [(cells[whole], cells[parts]) for cells in grid.T]
    return [(whole, parts[parts >= 0]) for whole, parts in found if whole >= 0]
