"""The table of comparisons, made in the same pass over the students as the estimates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline._core.summary import Summarised
from naep_pipeline.comparison.pairs import Plan
from naep_pipeline.comparison.significance import adjust_within_families, t_test
from naep_pipeline.data import Assessment, DesignOptions
from naep_pipeline.estimation import Estimates, Refits, ReportOptions, Tables, correlate, regress
from naep_pipeline.estimation.cells import MEAN, SD
from naep_pipeline.estimation.correlation import read_variables
from naep_pipeline.estimation.estimates import alone, estimates_table
from naep_pipeline.estimation.groups import text
from naep_pipeline.estimation.options import Family
from naep_pipeline.estimation.regression import read_models
from naep_pipeline.estimation.rules import NO_ERROR, SUPPRESSED, Flag
from naep_pipeline.estimation.statistic import value_count
from naep_pipeline.estimation.tables import Contrasts, Values
from naep_pipeline.estimation.variance import Variance, pooled_df
from naep_pipeline.parallel import threads

_COMPARED = ("mean", "p*", "at_or_above_*")  # "p*" is the percentiles and percent_of_students
_EFFECT_SIZE = -1  # its place among the statistics


@dataclass(frozen=True, eq=False, repr=False)
class Comparisons(Summarised):
    """Tests of differences between estimates.

    Attributes
    ----------
    table : DataFrame
        A row for each test: `group` minus `versus`, with its standard error, p-value and family.
    """

    table: pd.DataFrame

    def _summary(self) -> str:
        return f"{len(self.table):,} tests, {self.table['significant'].sum():,} significant"

    def _main_table(self) -> pd.DataFrame:
        return self.table


@threads()
def tabulate(
    values: Values,
    assessment: Assessment,
    design: DesignOptions,
    report: ReportOptions,
    refits: Refits | None = None,
) -> dict[str, pd.DataFrame]:
    """Make every table that a report asks for, with the reporting rules applied.

    Parameters
    ----------
    values : mapping of str to ndarray or DataFrame
        `(n_students, n_values)` plausible values for each scale. A frame is matched to the students by its index.
    assessment : Assessment
        The students, with their background variables and weights.
    design : DesignOptions
        How the sample was drawn, and how its variance is estimated.
    report : ReportOptions
        The groups, statistics, tests and models.
    refits : Refits, optional
        Estimates from refitted models, for total error.

    Returns
    -------
    dict of str to DataFrame
        `estimates` and `comparisons`; and `regressions` and `correlations`, if the report has any.
    """
    tables = Tables(values, assessment, design, report)
    variances, comparisons = _estimate_and_compare(tables, refits)
    frames = {"estimates": estimates_table(tables, variances, refits is not None), "comparisons": comparisons}
    if report.regressions:
        frames["regressions"] = regress(values, assessment, design, report)
    if report.correlations:
        frames["correlations"] = correlate(values, assessment, design, report)
    return frames


@threads()
def compare(estimates: Estimates, report: ReportOptions) -> Comparisons:
    """Test groups, jurisdictions, parts against wholes and gaps, and adjust the p-values within families.

    A difference is a statistic of its own, computed on each plausible value and under each replicate weight, so its
    two-sided t test allows for shared schools and students. Independent jurisdictions add their variances instead.

    Parameters
    ----------
    estimates : Estimates
        From `estimate`.
    report : ReportOptions
        The tests and their families. It may differ from the report that `estimates` was made for.

    Returns
    -------
    Comparisons
        The table of tests.
    """
    tables = estimates.tables
    if report.expanded(tables.assessment.students.columns) != tables.report:
        tables = tables.with_report(report)
        if estimates.refits is not None and _layout(tables) != _layout(estimates.tables):
            raise InputError(
                "The refits for total error belong to other groups or statistics than this report's. Compare with "
                "the report of the estimates, changing only its tests."
            )
    return Comparisons(_estimate_and_compare(tables, estimates.refits)[1])


def check_report(values: Values, assessment: Assessment, design: DesignOptions, report: ReportOptions) -> None:
    """Raise the faults that `tabulate` would find in the names of a report, without estimating.

    Parameters
    ----------
    values : mapping of str to ndarray
        Any values of the right shape, for each scale.
    assessment : Assessment
        The students, with their background variables and weights.
    design : DesignOptions
        How the sample was drawn.
    report : ReportOptions
        The report to check.
    """
    tables = Tables(values, assessment, design, report)
    _check_families(tables, Plan(tables))
    for model in read_models(tables):
        model.design(tables, np.arange(len(assessment)))
    for options in report.correlations:
        value_count(tables, read_variables(tables, options)[0])


def _layout(tables: Tables) -> list[object]:
    """Whatever decides the rows of the estimates table, and the replicates behind them."""
    report, groups = tables.report, tables.groups
    cells = [groups.tables, groups.levels, list(report.aggregates.items())]
    return [*cells, tables.statistics, report.achievement_levels, tables.replicates.design]


def _estimate_and_compare(tables: Tables, refits: Refits | None) -> tuple[list[Variance], pd.DataFrame]:
    plan, report = Plan(tables), tables.report
    _check_families(tables, plan)
    parts = [_one_scale(tables, plan, scale, refits) for scale in tables.values]
    estimates, tests, pair, statistic = zip(*parts, strict=True)
    labels = _labels(tables, plan, pair, statistic)
    family, kind, variance = labels.pop("family"), labels.pop("kind"), Variance.joined(tests)
    columns = t_test(variance.estimate, variance.se, variance.df, report.alpha)
    table = pd.DataFrame(
        labels | columns | {"p_adjusted": np.nan, "family": family, "significant": False, "kind": kind, "flag": ""}
    )
    for declared in reversed(report.families):  # a row goes to the first that it matches
        table.loc[_matching(table, declared), "family"] = declared.name
    return list(estimates), adjust_within_families(table, report.adjustment, report.alpha)


def _planned(tables: Tables, plan: Plan, scale: str) -> tuple[Integers, Integers]:
    """The pair and the statistic of each test that the report asks for on a scale."""
    report, first = tables.report, plan.pairs.first
    patterns = _COMPARED if report.compare is None else report.compare
    names = tables.statistics[scale]
    compared = [s for s, name in enumerate(names) if any(fnmatchcase(name, pattern) for pattern in patterns)]
    chosen = np.array(compared + [_EFFECT_SIZE] * report.effect_sizes, np.int64)
    pair, statistic = np.repeat(np.arange(len(first)), len(chosen)), np.tile(chosen, len(first))
    asked = (statistic != _EFFECT_SIZE) | (first[pair] < len(tables.counts.flags))
    return pair[asked], statistic[asked]


def _one_scale(
    tables: Tables, plan: Plan, scale: str, refits: Refits | None
) -> tuple[Variance, Variance, Integers, Integers]:
    """A scale's estimates; and its permitted tests, each with its pair and statistic.

    Positions, as in `Contrasts`, run through the cells' statistics, then the gaps', and then the effect sizes.
    """
    pairs, n_statistics = plan.pairs, len(tables.statistics[scale])
    pair, statistic = _planned(tables, plan, scale)
    is_effect_size = statistic == _EFFECT_SIZE
    compared = np.where(is_effect_size, MEAN, statistic)
    sides = np.column_stack([pairs.first[pair], pairs.second[pair]]) * n_statistics + compared[:, None]
    gap_sides = (plan.gaps[:, None] * n_statistics + np.arange(n_statistics)[:, None]).reshape(-1, 2)
    first_gap = len(tables.counts.flags) * n_statistics
    first_effect_size = first_gap + len(gap_sides)

    # Every cell and gap is estimated by itself, and the tests follow.
    tested = sides.copy()
    tested[is_effect_size] = alone(first_effect_size + np.arange(is_effect_size.sum()))
    contrasts = Contrasts(
        terms=np.vstack([alone(np.arange(first_effect_size)), tested]),
        inner=np.vstack([gap_sides, sides[is_effect_size]]),
        spreads=np.vstack([np.full_like(gap_sides, -1), sides[is_effect_size] - MEAN + SD]),
    )
    variance = tables.variance(scale, contrasts, refits)
    estimates, tests = variance[tables.positions[scale]], variance[first_effect_size:]
    if _independent(tables, refits):
        disjoint = pairs.disjoint[pair] & ~is_effect_size
        tests = _as_independent(tests, variance[sides[:, 0]], variance[sides[:, 1]], disjoint)

    usable = np.zeros(first_effect_size, bool)
    usable[tables.positions[scale]] = _usable(tables, scale, estimates)
    usable[first_gap:] = usable[gap_sides].all(axis=1)
    with np.errstate(invalid="ignore"):  # a part that is its whole differs from it only by rounding
        has_error = (tests.se > 1e-9 * variance.se[sides[:, 0]]) & np.isfinite(tests.se)
    kept = usable[sides].all(axis=1) & has_error
    return estimates, tests[kept], pair[kept], statistic[kept]


def _usable(tables: Tables, scale: str, estimates: Variance) -> Booleans:
    cell, statistic = np.divmod(tables.positions[scale], len(tables.statistics[scale]))
    flags = tables.rules.flag(
        estimates, tables.counts_on(scale)[cell], tables.values[scale].shape[1], tables.is_percent(statistic)
    )
    barred = SUPPRESSED | NO_ERROR | (0 if tables.report.test_extreme_percentages else Flag.EXTREME)
    return (flags & barred == 0) & (estimates.se > 0)


def _independent(tables: Tables, refits: Refits | None) -> bool:
    """Whether jurisdictions count as separate samples. Replicates that refit a shared model tie them together."""
    declared, design = tables.report.independent_jurisdictions, tables.replicates.design
    usually = design.preset is not None or (tables.replicates.paired and not design.shared_strata)
    return refits is None and (usually if declared is None else declared)


def _as_independent(tests: Variance, first: Variance, second: Variance, disjoint: Booleans) -> Variance:
    """Where `disjoint`, add the sides' variances in place of differencing their replicates."""
    sides = [(side.sampling + side.imputation, side.df) for side in (first, second)]
    return replace(
        tests,
        sampling=np.where(disjoint, first.sampling + second.sampling, tests.sampling),
        imputation=np.where(disjoint, first.imputation + second.imputation, tests.imputation),
        df=np.where(disjoint, pooled_df(*sides), tests.df),
    )


def _labels(tables: Tables, plan: Plan, pairs_of: Sequence[Integers], statistics_of: Sequence[Integers]) -> dict:
    """The text columns of each scale's tests, one scale after another."""
    scales, names = list(tables.values), [*max(tables.statistics.values(), key=len), "effect_size"]
    scale = np.repeat(np.arange(len(scales)), [len(tested) for tested in pairs_of])
    pairs, pair, statistic = plan.pairs, np.concatenate(pairs_of), np.concatenate(statistics_of) % len(names)
    # A family's name is its pair's stem and an ending for the scale and statistic. Only those that occur are spelled.
    stem, stems = pd.factorize(pairs.family)
    family, found = pd.factorize((stem[pair] * len(scales) + scale) * len(names) + statistic)
    endings = np.array([f"; {scale}; {name}" for scale in scales for name in names], object)
    return {
        "jurisdiction": text(pairs.jurisdiction, pair),
        "scale": text(scales, scale),
        **{column: text(getattr(pairs, column), pair) for column in ("variable", "group", "versus", "kind")},
        "statistic": text(names, statistic),
        "family": text(stems[found // len(endings)] + endings[found % len(endings)], family),
    }


def _check_families(tables: Tables, plan: Plan) -> None:
    """Each declared family must match a test that is asked for, though the estimates may yet rule that test out."""
    if not tables.report.families:
        return
    pair, statistic = zip(*(_planned(tables, plan, scale) for scale in tables.values), strict=True)
    planned = pd.DataFrame(_labels(tables, plan, pair, statistic))
    for family in tables.report.families:
        if not _matching(planned, family).any():
            raise InputError(
                f"[report] families: no comparison matches {family.name!r}. Its lists must spell the kinds, "
                "jurisdictions, scales, variables, statistics and groups as the comparisons table does."
            )


def _matching(table: pd.DataFrame, family: Family) -> Booleans:
    rows = np.ones(len(table), bool)
    for column, listed in family.model_dump(exclude={"name"}, exclude_none=True).items():
        columns = ["group", "versus"] if column == "involving" else [column]
        rows &= table[columns].isin(listed).any(axis=1).to_numpy()
    return rows
