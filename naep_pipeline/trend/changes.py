"""Tests of change between two years, for every estimate and for every gap."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline.comparison import adjust_within_families, independent_test, testable
from naep_pipeline.data import ALL
from naep_pipeline.estimation import ReportOptions
from naep_pipeline.estimation.options import JURISDICTION
from naep_pipeline.estimation.variance import pooled_df
from naep_pipeline.trend.linking_error import CELL, chain, loadings, propagate

_ROW = [*CELL, "statistic"]
_GAP = [*CELL, "versus", "statistic"]
NOT_IN_BOTH = "not compared: absent from the earlier year"
OTHER_JURISDICTIONS = "not compared: the years cover different jurisdictions"
MATCHED = "not compared: the link made them equal"


def compare_years(
    earlier: Mapping[str, pd.DataFrame],
    later: Mapping[str, pd.DataFrame],
    links: pd.DataFrame,
    report: ReportOptions | None = None,
    families: str = "single",
) -> dict[str, pd.DataFrame]:
    """The tables `changes` and `gap_changes`: the later year minus the earlier, with the error of the links between.

    earlier, later: one year's `estimates` and `comparisons` each, with `year`. report: its alpha and adjustment.
    families: "single" leaves each test by itself, as NAEP does; "groups" adjusts a variable's groups together.
    """
    report, old, new = report or ReportOptions(), earlier["estimates"], later["estimates"]
    year, since = new["year"].iloc[0], old["year"].iloc[0]
    steps, moves = list(chain(links, year, since)), loadings(new)
    alike = _members(old, report) == _members(new, report)

    def tests(rows: pd.DataFrame, keys: list[str], moved: Floats) -> pd.DataFrame:
        table = _test(rows, keys, moved, iter(steps), report.alpha)
        table.insert(0, "earlier_year", since)
        table.insert(0, "year", year)
        named = [key for key in keys if families == "single" or key not in ("group", "versus")]
        table["family"] = f"{year} - {since}: " + table[named[0]].str.cat(table[named[1:]], sep="; ")
        table = adjust_within_families(table, report.adjustment, report.alpha)
        return table[[*table.columns.drop(["linking_error", "flag"]), "linking_error", "flag"]]

    rows = _estimates(new, report).merge(_estimates(old, report), "left", _ROW, suffixes=("", "_old"))
    suppressed = rows["estimate_old"].isna() & rows["estimate"].notna()
    rows["flag"] = rows["flag"].mask(suppressed | (rows["flag"] == ""), rows["flag_old"].fillna(NOT_IN_BOTH))
    whole = rows["jurisdiction"] == ALL
    _withhold(rows, whole & (not alike), OTHER_JURISDICTIONS)
    if all((step["method"] == "equivalent-samples").all() for step in steps):
        _withhold(rows, whole & (rows["variable"] == ALL) & rows["statistic"].isin(["mean", "sd"]), MATCHED)

    before = _gaps(earlier["comparisons"])
    turned = before.assign(group=before["versus"], versus=before["group"], estimate=-before["estimate"])
    gaps = _gaps(later["comparisons"]).merge(pd.concat([before, turned]), "inner", _GAP, suffixes=("", "_old"))
    of_whole = np.where(gaps["variable"] == JURISDICTION, gaps["versus"], gaps["jurisdiction"]) == ALL
    _withhold(gaps, of_whole & (not alike), OTHER_JURISDICTIONS)
    sides = [_side(gaps, column, rows, moves) for column in ("group", "versus")]
    return {"changes": tests(rows, _ROW, moves), "gap_changes": tests(gaps, _GAP, sides[0] - sides[1])}


def _members(estimates: pd.DataFrame, report: ReportOptions) -> set[str]:
    return set(estimates["jurisdiction"]) - set(report.aggregates)


def _estimates(table: pd.DataFrame, report: ReportOptions) -> pd.DataFrame:
    """A row that may enter no test loses its standard error."""
    se = table["se"] if report.test_extreme_percentages else table["se"].where(testable(table))
    return (
        table[[*_ROW, "estimate", "df"]].astype(dict.fromkeys(_ROW, str)).assign(se=se, flag=table["flag"].astype(str))
    )


def _gaps(comparisons: pd.DataFrame) -> pd.DataFrame:
    """The differences between two groups of a jurisdiction, and between whole jurisdictions."""
    rows = comparisons[(comparisons["kind"] == "groups") | (comparisons["variable"] == JURISDICTION)]
    return rows[[*_GAP, "se", "df"]].astype(dict.fromkeys(_GAP, str)).assign(estimate=rows["difference"], flag="")


def _withhold(rows: pd.DataFrame, which: pd.Series, reason: str) -> None:
    rows.loc[which, ["estimate_old", "flag"]] = np.nan, reason


def _side(gaps: pd.DataFrame, column: str, rows: pd.DataFrame, moves: Floats) -> Floats:
    """The loadings of one side of each gap; none for an effect size, which no link can change."""
    between = gaps["variable"] == JURISDICTION
    cells = gaps.assign(
        jurisdiction=gaps["jurisdiction"].mask(between, gaps[column]),
        variable=gaps["variable"].mask(between, ALL),
        group=gaps[column].mask(between, ALL),
    )
    found = pd.MultiIndex.from_frame(rows[_ROW]).get_indexer(pd.MultiIndex.from_frame(cells[_ROW]))
    return np.where(found[:, None] >= 0, moves[found], 0)


def _test(
    rows: pd.DataFrame, keys: list[str], moves: Floats, steps: Iterator[pd.DataFrame], alpha: float
) -> pd.DataFrame:
    variance, df = propagate(moves, rows["scale"], steps)
    own = rows["se"].to_numpy() ** 2
    # The linking error is an estimate too, so it joins the later year's variance with its degrees of freedom.
    later = rows["estimate"], np.sqrt(own + variance), pooled_df((own, rows["df"].to_numpy()), (variance, df))
    table = independent_test(*later, rows["estimate_old"], rows["se_old"], rows["df_old"], alpha=alpha)
    untested = table["p"].isna()
    table.loc[untested, ["se", "df"]] = np.nan
    shown = rows[[*keys, "estimate"]].assign(earlier_estimate=rows["estimate_old"])
    return shown.join(table).assign(linking_error=np.where(untested, np.nan, np.sqrt(variance)), flag=rows["flag"])
