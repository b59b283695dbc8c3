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
    """Every table that `report` asks for, by file stem, with the reporting rules applied."""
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
    """Test groups, jurisdictions, parts against wholes and gaps, and adjust the p-values within families."""
    tables = estimates.tables
    if report.expanded(tables.assessment.students.columns) != tables.report:
        tables = Tables(tables.values, tables.assessment, tables.replicates.design, report)
    return Comparisons(_estimate_and_compare(tables, estimates.refits)[1])


def check_report(values: Values, assessment: Assessment, design: DesignOptions, report: ReportOptions) -> None:
    """Raise the faults that `tabulate` would find in the names of a report, without estimating. Any values will do."""
    tables = Tables(values, assessment, design, report)
    _check_families(tables, Plan(tables))
    for model in read_models(tables):
        model.design(tables, np.arange(len(assessment)))
    for options in report.correlations:
        value_count(tables, read_variables(tables, options)[0])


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
    """A scale's estimates; and its permitted tests, each with its pair and statistic."""
    pairs, cells, width = plan.pairs, len(tables.counts.flags), len(tables.statistics[scale])
    pair, statistic = _planned(tables, plan, scale)
    effect = statistic == _EFFECT_SIZE
    sides = (
        np.column_stack([pairs.first[pair], pairs.second[pair]]) * width + np.where(effect, MEAN, statistic)[:, None]
    )

    gaps = (plan.gaps[:, None] * width + np.arange(width)[:, None]).reshape(-1, 2)
    size, terms = cells * width + len(gaps), sides.copy()
    terms[effect] = alone(size + np.arange(effect.sum()))
    spreads = np.vstack([np.full_like(gaps, -1), sides[effect] - MEAN + SD])
    contrasts = Contrasts(np.vstack([alone(np.arange(size)), terms]), np.vstack([gaps, sides[effect]]), spreads)
    variance = tables.variance(scale, contrasts, refits)

    tests, estimates = variance[size:], variance[tables.positions[scale]]
    if _independent(tables, refits):
        tests = _as_independent(tests, variance[sides[:, 0]], variance[sides[:, 1]], pairs.disjoint[pair] & ~effect)
    usable = np.zeros(size, bool)
    usable[tables.positions[scale]] = _usable(tables, scale, estimates)
    usable[cells * width :] = usable[gaps].all(axis=1)
    with np.errstate(invalid="ignore"):  # a part that is its whole differs from it only by rounding
        kept = usable[sides].all(axis=1) & (tests.se > 1e-9 * variance.se[sides[:, 0]]) & np.isfinite(tests.se)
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
    scale = np.repeat(np.arange(len(scales)), [len(own) for own in pairs_of])
    pairs, pair, statistic = plan.pairs, np.concatenate(pairs_of), np.concatenate(statistics_of) % len(names)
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
