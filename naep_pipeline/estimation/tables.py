"""The rows of the tables, and the variance of any row or difference of rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from naep_pipeline._core.alignment import aligned
from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.drawn import Drawn, holding
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.data import Assessment, DesignOptions
from naep_pipeline.estimation.cells import MEAN, PERCENTILES, SD, SHARE, cell_statistics, statistic_names
from naep_pipeline.estimation.groups import form_groups
from naep_pipeline.estimation.modelled import require_modelled
from naep_pipeline.estimation.options import ReportOptions
from naep_pipeline.estimation.replicates import build_replicates
from naep_pipeline.estimation.rules import Counts, Flag, Rules, count_members
from naep_pipeline.estimation.shape import AverageShape, without_shape_noise
from naep_pipeline.estimation.variance import (
    Jackknives,
    Variance,
    critical_t,
    pool,
    replicated_values,
    summarise,
    with_total_error,
)
from naep_pipeline.estimation.weights import Weights
from naep_pipeline.estimation.woodruff import slope_windows
from naep_pipeline.parallel import map_threads, thread_count, threads

Values = Mapping[str, Floats]
_THREADED_FROM = 8000  # with fewer students, handing work to threads costs more than it saves


@dataclass(frozen=True, eq=False)
class Refits:
    """Every row of the estimates table, worked out again from refitted models.

    Attributes
    ----------
    centre : ndarray
        `(n_rows,)`, from all students and items.
    by_replicate : ndarray
        `(n_rows, n_replicates)`, under each replicate weight.
    by_item_group : ndarray
        `(n_rows, n_groups)`, without each group of items.
    """

    centre: Floats
    by_replicate: Floats
    by_item_group: Floats


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Differences to estimate on one scale, as `(n, 2)` positions: the first minus the second, where -1 is zero.

    A position is `cell * n_statistics + statistic`. Further positions stand for the differences in `inner`.
    Where `spreads` gives two SDs for an inner difference, it is divided by their root mean square.
    """

    terms: Integers
    inner: Integers = field(default_factory=lambda: np.empty((0, 2), np.int64))
    spreads: Integers = field(default_factory=lambda: np.empty((0, 2), np.int64))

    @np.errstate(divide="ignore", invalid="ignore")
    def summarise(self, replicated: Floats, multiplier: Floats) -> Floats:
        """`variance.summarise` for these differences, from the replicated statistics of every position."""
        if len(self.inner):
            spread = np.where(self.spreads[:, :1] < 0, 1, np.sqrt((replicated[self.spreads] ** 2).mean(axis=1)))
            replicated = np.vstack([replicated, (replicated[self.inner[:, 0]] - replicated[self.inner[:, 1]]) / spread])
        return summarise(replicated, multiplier, self.terms)


class Sampled:
    """Plausible values with their sample design and reporting rules: what every kind of table starts from."""

    def __init__(self, values: Values, assessment: Assessment, design: DesignOptions, report: ReportOptions) -> None:
        self.values = _checked(values, assessment.students.index)
        self._held = {scale: columns.held if isinstance(columns, Drawn) else None for scale, columns in values.items()}
        self.assessment, self._design = assessment, design
        self.report = report.expanded(assessment.students.columns)
        require_modelled(values.values(), assessment, self.report)
        self.replicates = build_replicates(assessment, report.design_for(design))
        self.rules = Rules(assessment, self.replicates, self.report)

    def scale(self, name: str | None, key: str) -> str:
        """The scale that `[report] key` names: by default the composite, or the only one."""
        if name is None and "composite" not in self.values and len(self.values) > 1:
            raise InputError(f"There are several scales and no composite, so [report] {key} must name a scale.")
        if name is not None and name not in self.values:
            raise InputError(f"[report] {key} names {name!r}, which is not a scale.{suggest(name, self.values)}")
        return name or ("composite" if "composite" in self.values else next(iter(self.values)))

    def lacks_responses(self, scale: str, rows: Integers, membership: Integers, size: int) -> Integers:
        """The flag of each cell that has no responses on a scale, or on a part of the composite.

        The model would give it the scale's average, or what the other scales predict. Arguments as for `Rules.count`.
        """
        lacking = np.zeros(size, bool)
        for part in (part for part in self._parts(scale) if part in self._answered):
            lacking |= count_members(membership[self._answered[part][rows]], size) == 0
        return lacking * int(Flag.NOT_ON_SCALE)

    @cached_property
    def _answered(self) -> dict[str, Booleans]:
        """Who has a response on each scale, where there are several and some students lack one."""
        responses, items = self.assessment.responses, self.assessment.items
        if "scale" not in items or items["scale"].nunique() < 2:
            return {}
        given, scales = ~np.isnan(responses.to_numpy(np.float32)), items["scale"].to_numpy()
        answered = {scale: np.asarray(given[:, scales == scale].any(axis=1)) for scale in dict.fromkeys(scales)}
        return {scale: who for scale, who in answered.items() if (who != self.assessment.responded).any()}

    def _parts(self, scale: str) -> list[str]:
        """The scale itself or, for the composite, the scales that it is a weighted sum of."""
        others = [name for name in self.values if name != scale]
        if scale != "composite" or not others or not self._answered:
            return [scale]
        subscales = np.column_stack([self.values[name][:200, 0] for name in others])
        weights = np.linalg.lstsq(subscales, self.values[scale][:200, 0])[0]
        return [name for name, weight in zip(others, weights, strict=True) if weight > 1e-6]


class Tables(Sampled):
    """The plan of the estimates table: which cells and statistics it has, and which may be published.

    Parameters
    ----------
    values : mapping of str to ndarray or DataFrame
        `(n_students, n_values)` plausible values for each scale. A frame is matched to the students by its index.
    assessment : Assessment
        The students, with their background variables and weights.
    design : DesignOptions
        How the sample was drawn, and how its variance is estimated.
    report : ReportOptions
        The groups, statistics and reporting rules.

    Attributes
    ----------
    groups : Groups
        Who belongs to each cell.
    counts : Counts
        Each cell's numbers of students and schools, and its flags.
    statistics : dict of str to list
        The names of the statistics on each scale.
    positions : dict of str to ndarray
        Each scale's rows of the table, as `cell * n_statistics + statistic`.
    """

    @threads()
    def __init__(self, values: Values, assessment: Assessment, design: DesignOptions, report: ReportOptions) -> None:
        super().__init__(values, assessment, design, report)
        report, replicates = self.report, self.replicates
        self.groups = form_groups(assessment, report.tables, report)
        self._weights = Weights.pack(self.groups, replicates.weight, replicates.weights)
        self.counts, self._shares = self.rules.count_cells(self.groups), np.array(report.percentiles, float) / 100
        linear = replicates.design.standard_errors == "smoothed" or self.rules.tiny_units
        self._windows = slope_windows(self.counts.students, self._shares) if linear else None
        size, squares, _ = summarise(self._weights.totals, replicates.multiplier)
        self.counts.flags[np.sqrt(squares) > report.max_size_cv * size] |= Flag.UNSTABLE_SIZE

        named: list[str | None] = [*(report.level_scales or [])] or [None]
        levelled = [self.scale(name, "level_scales") for name in named] if report.achievement_levels else []
        levels = {scale: report.achievement_levels if scale in levelled else {} for scale in self.values}
        self._cuts = {scale: np.array([*cuts.values()], float) for scale, cuts in levels.items()}
        self.statistics = {scale: statistic_names(report.percentiles, [*cuts]) for scale, cuts in levels.items()}
        self.positions = {}
        for scale, names in self.statistics.items():
            listed = np.ones((len(size), len(names)), bool)
            listed[self.groups.group == 0, SHARE] = False
            self.positions[scale] = np.flatnonzero(listed)

    def counts_on(self, scale: str) -> Counts:
        """`counts`, in which a cell that was not measured on this scale is suppressed."""
        return replace(self.counts, flags=self.counts.flags | self._unmeasured[scale] * self.counts.published)

    def with_report(self, report: ReportOptions) -> "Tables":
        """The plan of another report on the same values, which are checked again for what their model held."""
        values = {scale: holding(columns, self._held[scale]) for scale, columns in self.values.items()}
        return Tables(values, self.assessment, self._design, report)

    def is_percent(self, statistic: Integers) -> np.ndarray:
        """Which of these positions among a cell's statistics hold percentages."""
        return (statistic == SHARE) | (statistic >= PERCENTILES + len(self.report.percentiles))

    def averages_shape(self, scale: str) -> bool:
        """Whether the variances of this scale's percentiles and levels leave out the noise of each value's shape."""
        several = replicated_values(self.replicates, self.values[scale].shape[1]) > 1
        return several and self.replicates.design.standard_errors == "smoothed"

    @threads()
    def point_estimates(self, values: Values, weight: Floats) -> Floats:
        """The estimates table's `estimate` column for other plausible values and one other weight."""
        ids = self.assessment.students.index
        values, weight = _checked(values, ids), np.asarray(aligned(weight, ids, "the weights"), float)
        if weight.shape != (len(ids),):
            raise InputError(f"There are {weight.size:,} weights for {len(ids):,} students. Give one for each.")
        weights, parts = Weights.pack(self.groups, weight), []
        for scale, positions in self.positions.items():
            each = [self._replicated(scale, scores, weights)[positions, 0] for scores in values[scale].T]
            published = self.counts_on(scale).published[positions // len(self.statistics[scale])]
            parts.append(np.where(published, np.mean(each, axis=0), np.nan))
        return np.concatenate(parts)

    @threads()
    def variance(self, scale: str, contrasts: Contrasts, refits: Refits | None = None) -> Variance:
        """Estimate `contrasts` on each plausible value and replicate weight, and pool the results."""
        values, replicates, n_statistics = self.values[scale], self.replicates, len(self.statistics[scale])
        several = replicated_values(replicates, values.shape[1]) > 1

        # An inner difference takes its cell and statistic from its first side.
        n_positions = len(self.counts.flags) * n_statistics
        sources = np.concatenate([np.arange(n_positions), contrasts.inner[:, 0]])
        cells, statistics = np.divmod(sources[contrasts.terms], n_statistics)
        (first, second), statistic = contrasts.terms.T, statistics[:, 0]
        design_df = np.where(second < 0, self.counts.design_df[cells[:, 0]], self._joint_df(cells))
        of_shape = (statistic >= PERCENTILES) & self.averages_shape(scale)
        is_percentile = (second < 0) & (first < n_positions) & (statistic >= PERCENTILES) & ~self.is_percent(statistic)
        own_interval = is_percentile & ~of_shape & (several and replicates.design.percentile_intervals == "averaged")

        with threads(1 if len(values) < _THREADED_FROM else None):
            summaries, average, moments = self._by_value(scale, contrasts, bool((of_shape | own_interval).any()))
            if of_shape.any():
                shape = AverageShape.of(average, len(self._shares), self._cuts[scale])
                chosen = replace(contrasts, terms=contrasts.terms[of_shape])
                averaged = map_threads(lambda own: chosen.summarise(shape.at(own), replicates.multiplier), moments)
                summaries[:, :, of_shape] = without_shape_noise(summaries[:, :, of_shape], np.array(averaged))
        variance = pool(summaries, replicates, design_df, statistic != SHARE)
        jackknives = None if refits is None else self._jackknives(scale, contrasts, refits)
        if own_interval.any():
            # A percentile moves in steps, which inflate its replicate variance; their mean over the values is smooth.
            summaries = summaries[:, :, own_interval]
            percentiles = average.reshape(n_positions, -1)[first[own_interval]]
            summaries[:, 1:] = summarise(percentiles, replicates.multiplier)[1:]
            smooth = pool(summaries, replicates, design_df[own_interval])
            smooth = smooth if jackknives is None else with_total_error(smooth, jackknives[own_interval])
            variance.margin[own_interval] = critical_t(smooth.df, self.report.alpha) * smooth.se
        return variance if jackknives is None else with_total_error(variance, jackknives)

    def _by_value(self, scale: str, contrasts: Contrasts, averaging: bool) -> tuple[Floats, Floats, list[Floats]]:
        """Each value's summaries. If `averaging`, also the values' average statistics, and each one's means and SDs.

        Values are taken a few at a time, to spare memory, and added in order, so that threads change no digit.
        """
        values, n_cells = self.values[scale], len(self.counts.flags)
        count, n_replicated = values.shape[1], replicated_values(self.replicates, values.shape[1])
        later_weights = self._weights if n_replicated == count else self._full_weight

        def one_value(m: int) -> tuple[Floats, Floats | None]:
            replicated = self._replicated(scale, values[:, m], self._weights if m < n_replicated else later_weights)
            return contrasts.summarise(replicated, self.replicates.multiplier), replicated if averaging else None

        total = np.zeros((n_cells * averaging, len(self.statistics[scale]), self._weights.totals.shape[1]))
        summaries, moments, batch = [], [], thread_count() if averaging else count
        for start in range(0, count, batch):
            for summary, replicated in map_threads(one_value, range(count)[start : start + batch]):
                summaries.append(summary)
                if replicated is not None:
                    total += replicated.reshape(total.shape)
                    moments.append(replicated.reshape(total.shape)[:, [MEAN, SD]])
        return np.array(summaries), total / count, moments

    def _joint_df(self, cell: Integers) -> Floats:
        """A pair of cells reaches at most the strata of both, and no more than a population that holds both."""
        first, second = self.groups.population[cell].T
        whole = np.searchsorted(self.groups.population, np.where(first == second, first, 0))
        return np.minimum(self.counts.design_df[cell].sum(axis=1), self.counts.design_df[whole])

    @cached_property
    def _unmeasured(self) -> dict[str, Integers]:
        """For each scale, every cell's flag from `lacks_responses`."""
        populations = [(p.rows, p.membership, p.cells.stop - p.cells.start) for p in self.groups.populations]
        return {
            scale: np.concatenate([self.lacks_responses(scale, *population) for population in populations])
            for scale in self.values
        }

    @cached_property
    def _full_weight(self) -> Weights:
        return Weights.pack(self.groups, self.replicates.weight)

    def _replicated(self, scale: str, scores: Floats, weights: Weights) -> Floats:
        scores = np.ascontiguousarray(scores)
        statistics = cell_statistics(scores, self.groups, weights, self._shares, self._cuts[scale], self._windows)
        return statistics.reshape(-1, statistics.shape[2])

    def _jackknives(self, scale: str, contrasts: Contrasts, refits: Refits) -> Jackknives:
        scales = np.repeat(list(self.positions), [len(rows) for rows in self.positions.values()])
        if len(refits.centre) != len(scales):
            raise InputError(f"The refits need one row for each of the table's {len(scales):,} estimates.")

        def variance(estimates: Floats, multiplier: Floats) -> Floats:
            replicated = np.zeros((len(self.counts.flags) * len(self.statistics[scale]), 1 + len(multiplier)))
            replicated[self.positions[scale]] = np.column_stack([refits.centre, estimates])[scales == scale]
            return contrasts.summarise(replicated, multiplier)[1]

        count = refits.by_item_group.shape[1]
        items = variance(refits.by_item_group, np.full(count, 1 - 1 / max(count, 1)))
        return Jackknives(
            variance(refits.by_replicate, self.replicates.multiplier), items, np.full(len(items), count - 1)
        )


def _checked(values: Values, ids: pd.Index) -> dict[str, Floats]:
    students = len(ids)
    checked = {
        scale: np.asarray(aligned(columns, ids, f"the plausible values of {scale}"), float)
        for scale, columns in values.items()
    }
    if not checked or not students:
        raise InputError("There are no plausible values to tabulate.")
    for scale, columns in checked.items():
        if columns.ndim != 2 or len(columns) != students or not columns.size:
            raise InputError(
                f"The plausible values of {scale} have the shape {columns.shape}, but one row for each of the "
                f"{students:,} students and one column for each value are needed."
            )
        if not np.isfinite(columns).all():
            raise InputError(
                f"{(~np.isfinite(columns)).any(axis=1).sum():,} students lack plausible values of {scale}. "
                "Leave them out with [data] keep, or tabulate that scale in a run of its own."
            )
    return checked
