"""Tests of change between two years, for every estimate and for every gap."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline.comparison import adjust_within_families, independent_test, testable
from naep_pipeline.data import ALL
from naep_pipeline.estimation import ReportOptions
from naep_pipeline.estimation.options import JURISDICTION
from naep_pipeline.estimation.variance import pooled_df
from naep_pipeline.trend.deviations import DEVIATIONS, Side, with_aggregates
from naep_pipeline.trend.linking_error import CELL, chain, loadings, propagate, year_of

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
    """Test the later year minus the earlier, for every estimate and every gap.

    A change has the variance `se_earlier² + se_later² + linking_error²`, on Welch-Satterthwaite degrees of freedom
    over the three.

    Parameters
    ----------
    earlier, later : mapping of str to DataFrame
        One year's `estimates` and `comparisons` each, with a column `year`. The later year's `link_deviations`, as
        from `Run.tabulate`, give each jurisdiction its own linking error.
    links : DataFrame
        The rows of `links_table` that lead from the later year back to the earlier.
    report : ReportOptions, optional
        Gives the level of the tests, their adjustment and the aggregates.
    families : {"single", "groups"}
        Leave each test by itself, as NAEP does, or adjust a variable's groups together.

    Returns
    -------
    dict of str to DataFrame
        The tables `changes` and `gap_changes`.

    References
    ----------
    Satterthwaite (1946), An approximate distribution of estimates of variance components, Biometrics Bulletin 2.
    """
    if families not in ("single", "groups"):
        raise InputError(f"There are no families {families!r}. Use single or groups.")
    report, old, new = report or ReportOptions(), earlier["estimates"], later["estimates"]
    year, since = year_of(new), year_of(old)
    for comparisons in (earlier["comparisons"], later["comparisons"]):
        if "year" in comparisons and len(comparisons):
            year_of(comparisons)
    links_between, row_loadings = list(chain(links, year, since)), loadings(new)
    other_jurisdictions = _jurisdictions(old, report) != _jurisdictions(new, report)
    deviations = with_aggregates(later.get(DEVIATIONS, pd.DataFrame()), report.aggregates)

    def tests(rows: pd.DataFrame, keys: list[str], sides: list[Side]) -> pd.DataFrame:
        table = _test(rows, keys, *propagate(sides, rows["scale"], links_between, deviations), report.alpha)
        table.insert(0, "earlier_year", since)
        table.insert(0, "year", year)
        first, *others = (key for key in keys if families == "single" or key not in ("group", "versus"))
        table["family"] = f"{year} - {since}: " + table[first].str.cat(table[others], sep="; ")
        table = adjust_within_families(table, report.adjustment, report.alpha)
        return table[[*table.columns.drop(["linking_error", "flag"]), "linking_error", "flag"]]

    rows = _estimates(new, report).merge(_estimates(old, report), "left", _ROW, suffixes=("", "_old"))
    only_later = rows["estimate_old"].isna() & rows["estimate"].notna()
    rows["flag"] = rows["flag"].mask(only_later | (rows["flag"] == ""), rows["flag_old"].fillna(NOT_IN_BOTH))
    whole = rows["jurisdiction"] == ALL
    _withhold(rows, whole & other_jurisdictions, OTHER_JURISDICTIONS)
    if all((link["method"] == "equivalent-samples").all() for link in links_between):
        _withhold(rows, whole & (rows["variable"] == ALL) & rows["statistic"].isin(["mean", "sd"]), MATCHED)

    # The earlier year may list a pair of groups the other way round.
    old_gaps = _gaps(earlier["comparisons"])
    reversed_gaps = old_gaps.assign(group=old_gaps["versus"], versus=old_gaps["group"], estimate=-old_gaps["estimate"])
    gaps = _gaps(later["comparisons"]).merge(pd.concat([old_gaps, reversed_gaps]), "inner", _GAP, suffixes=("", "_old"))
    of_whole = np.where(gaps["variable"] == JURISDICTION, gaps["versus"], gaps["jurisdiction"]) == ALL
    _withhold(gaps, of_whole & other_jurisdictions, OTHER_JURISDICTIONS)
    gap_sides = [_side(gaps, "group", rows, row_loadings), _side(gaps, "versus", rows, -row_loadings)]
    return {
        "changes": tests(rows, _ROW, [Side(rows["jurisdiction"], row_loadings)]),
        "gap_changes": tests(gaps, _GAP, gap_sides),
    }


def _jurisdictions(estimates: pd.DataFrame, report: ReportOptions) -> set[str]:
    return set(estimates["jurisdiction"]) - set(report.aggregates)


def _estimates(table: pd.DataFrame, report: ReportOptions) -> pd.DataFrame:
    """A row that may enter no test loses its standard error."""
    se = table["se"] if report.test_extreme_percentages else table["se"].where(testable(table))
    rows = table[[*_ROW, "estimate", "df"]].astype(dict.fromkeys(_ROW, str))
    return rows.assign(se=se, flag=table["flag"].astype(str))


def _gaps(comparisons: pd.DataFrame) -> pd.DataFrame:
    """The differences between two groups of a jurisdiction, and between whole jurisdictions."""
    rows = comparisons[(comparisons["kind"] == "groups") | (comparisons["variable"] == JURISDICTION)]
    return rows[[*_GAP, "se", "df"]].astype(dict.fromkeys(_GAP, str)).assign(estimate=rows["difference"], flag="")


def _withhold(rows: pd.DataFrame, which: pd.Series, reason: str) -> None:
    rows.loc[which, ["estimate_old", "flag"]] = np.nan, reason


def _side(gaps: pd.DataFrame, column: str, rows: pd.DataFrame, moves: Floats) -> Side:
    """One side of each gap. An effect size has no loadings, since no link can change it."""
    between = gaps["variable"] == JURISDICTION
    cells = gaps.assign(
        jurisdiction=gaps["jurisdiction"].mask(between, gaps[column]),
        variable=gaps["variable"].mask(between, ALL),
        group=gaps[column].mask(between, ALL),
    )
    found = pd.MultiIndex.from_frame(rows[_ROW]).get_indexer(pd.MultiIndex.from_frame(cells[_ROW]))
    return Side(cells["jurisdiction"], np.where(found[:, None] >= 0, moves[found], 0))


def _test(rows: pd.DataFrame, keys: list[str], link_variance: Floats, link_df: Floats, alpha: float) -> pd.DataFrame:
    # The linking error is an estimate too, so it joins the later year's variance with its degrees of freedom.
    later_variance = rows["se"].to_numpy() ** 2
    se = np.sqrt(later_variance + link_variance)
    df = pooled_df((later_variance, rows["df"].to_numpy()), (link_variance, link_df))
    earlier = rows["estimate_old"], rows["se_old"], rows["df_old"]
    table = independent_test(rows["estimate"], se, df, *earlier, alpha=alpha)
    untested = table["p"].isna()
    table.loc[untested, ["se", "df"]] = np.nan
    linking_error = np.where(untested, np.nan, np.sqrt(link_variance))
    estimates = rows[[*keys, "estimate"]].assign(earlier_estimate=rows["estimate_old"])
    return estimates.join(table).assign(linking_error=linking_error, flag=rows["flag"])
