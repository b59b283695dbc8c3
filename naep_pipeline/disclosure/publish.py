"""The exact tables to the publishable ones.

Each figure is rounded once. Whatever else depends on it, such as an interval, a difference or a p-value, is worked out
again from the rounded figures, since a second rounding of the same quantity would narrow it down. Only the verdict of a
test stays that of the exact figures.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline.comparison import adjust_within_families
from naep_pipeline.disclosure.rounding import ROW_KEYS, Rounding, is_percent, round_step
from naep_pipeline.disclosure.sides import sides_of
from naep_pipeline.estimation.options import ReportOptions
from naep_pipeline.estimation.rules import REVEALING
from naep_pipeline.estimation.variance import two_sided_p

ROUNDED = "rounded to the nearest {:g} to protect a small group"
FROM_ROUNDED = "from estimates rounded to protect a small group"
UPPER_BOUND = "p is an upper bound"
ROUGH_ERROR = "its standard error is rounded to about one digit"
ERROR_SOURCES = ["student_sampling", "measurement", "model_fitting", "item_sampling", "linking"]

_ESTIMATE = ROW_KEYS["estimates"]
_TEST = [*_ESTIMATE, "versus"]
_ALLOWANCES = ["error", "se_step"]  # how far a figure may be from the exact one, infinitely if withheld; its SE's step


def publishable_tables(
    tables: Mapping[str, pd.DataFrame], rounding: Rounding, report: ReportOptions, year: int | str | None
) -> dict[str, pd.DataFrame]:
    """Apply a rounding to exact tables, and restate whatever follows from the rounded figures.

    Parameters
    ----------
    tables : mapping of str to pandas.DataFrame
        The exact tables, by the stems of their files. They are not changed.
    rounding : Rounding
        From `plan_rounding` or `blanket_rounding`, for the years of these tables.
    report : ReportOptions
        Its level and adjustment of tests, and its threshold.
    year : int, str or None
        The year of the tables that have no column `year`.

    Returns
    -------
    dict of str to pandas.DataFrame
        Only those tables that may not be published as they are, in the form that may.
    """
    found = {}  # each with the columns `_ALLOWANCES`
    for name in rounding.steps.keys() & tables.keys():
        steps = _looked_up(rounding.steps[name], tables[name], ROW_KEYS[name], ["step", "se_step"], year).fillna(0)
        found[name] = _estimates(tables[name], steps["step"].to_numpy(), steps["se_step"].to_numpy())
    if "estimates" in found:
        estimates = found["estimates"]
        found["comparisons"] = _comparisons(tables["comparisons"], estimates, report)
        if "changes" in tables:
            found["changes"] = _changes(tables["changes"], estimates, _ESTIMATE, report)
            found["gap_changes"] = _changes(tables["gap_changes"], _gaps(found["comparisons"]), _TEST, report)
        for name, restate in (("error_components", _error_components), ("sensitivity_estimates", _refits)):
            if name in tables:
                published = _looked_up(estimates, tables[name], _ESTIMATE, ["estimate", "flag", *_ALLOWANCES], year)
                found[name] = restate(tables[name], published).assign(error=published["error"].fillna(0))

    def finished(name: str) -> pd.DataFrame:
        """As in the exact tables, a suppressed estimate keeps its row, and what follows from it has none."""
        table = found[name] if name in (*ROW_KEYS, "changes") else found[name][np.isfinite(found[name]["error"])]
        return table.drop(columns=_ALLOWANCES, errors="ignore").reset_index(drop=True)

    return {name: finished(name) for name in tables if name in found and found[name]["error"].any()}


def _estimates(table: pd.DataFrame, step: Floats, se_step: Floats) -> pd.DataFrame:
    withheld = np.isinf(step)
    touched = (step > 0) & ~withheld
    rows, own = table[touched].copy(), step[touched]
    exact, rows["estimate"] = rows["estimate"].to_numpy(), _nearest(rows["estimate"], own)
    _restate_errors(rows, "estimate", exact, own / 2, se_step[touched])
    interval = ["ci_low", "ci_high"]
    if "statistic" in rows:
        rows.loc[is_percent(rows), interval] = rows.loc[is_percent(rows), interval].clip(0, 100)
    elif "first" in rows:  # a correlation
        rows[interval] = rows[interval].clip(-1, 1)
    if "design_effect" in rows:  # its divisor is the group's variance, so it keeps about one digit
        rows["design_effect"] = _nearest(rows["design_effect"], round_step(np.fmax(rows["design_effect"] / 10, 0.1)))
    reasons = pd.Series(own, rows.index).map({size: ROUNDED.format(size) for size in np.unique(own)})
    rows["flag"] = _with_reason(rows["flag"], reasons)
    rough = se_step[touched] > 1.001 * own / 10
    rows.loc[rough, "flag"] = _with_reason(rows["flag"][rough], ROUGH_ERROR)
    if "p" in rows:
        rows["t"], rows["flag"] = rows["estimate"] / rows["se"], _with_reason(rows["flag"], UPPER_BOUND)
    result = _patched(table, rows, touched)
    result.loc[withheld, result.select_dtypes(float).columns] = np.nan
    result.loc[withheld, ["flag", "suppressed"]] = REVEALING, True
    return result.assign(error=step / 2, se_step=se_step)


def _comparisons(table: pd.DataFrame, estimates: pd.DataFrame, report: ReportOptions) -> pd.DataFrame:
    def column(name: str, unknown: float) -> Floats:
        return np.append(estimates[name].to_numpy(float), [0.0, unknown])  # for NOTHING and UNKNOWN

    value, error, se, size = column("estimate", 0), column("error", np.inf), column("se", 0), column("n", 0)
    terms, sd_rows = sides_of(table, estimates)
    a, b, c, d = terms.T  # rows of the estimates in (a - b) - (c - d)
    difference = value[terms] @ [1, -1, -1, 1]
    most_error = error[terms].sum(axis=1)  # how far that difference may be from the exact one
    se_step = column("se_step", 0)[terms].max(axis=1)

    effect = (table["statistic"] == "effect_size").to_numpy()
    with np.errstate(invalid="ignore", divide="ignore"):
        pooled_sd = np.sqrt((value[sd_rows[effect]] ** 2).mean(axis=1))
        sd_error = error[sd_rows[effect]].max(axis=1)
        difference[effect] /= pooled_sd
        effect_error = (most_error[effect] + np.abs(difference[effect]) * sd_error) / (pooled_sd - sd_error)
    most_error[effect], se_step[effect] = np.where(effect_error >= 0, effect_error, np.inf), 0.01

    # Between groups that differ by a few students only, the standard error itself is those students' result.
    alike = np.abs(size[a] - size[c]) + np.abs(size[b] - size[d]) < report.protected
    overlapping = (table["kind"] != "groups") & (table["se"] < 0.5 * np.minimum(se[a], se[c])) & ~effect
    most_error[alike & (overlapping | (table["kind"] == "part_whole"))] = np.inf
    return _tests(table, difference, most_error, se_step, report)


def _changes(table: pd.DataFrame, published: pd.DataFrame, keys: list[str], report: ReportOptions) -> pd.DataFrame:
    """Tests between two years' rows of `published`."""
    table, most_error, se_step = table.copy(), np.zeros(len(table)), np.zeros(len(table))
    for column, year in (("estimate", "year"), ("earlier_estimate", "earlier_year")):
        side = _looked_up(published, table.assign(year=table[year]), keys, ["estimate", *_ALLOWANCES], None)
        error, side_step = side[_ALLOWANCES].fillna(0).where(table[column].notna(), 0).to_numpy().T
        table[column] = table[column].where(error == 0, side["estimate"])
        most_error, se_step = most_error + error, np.maximum(se_step, side_step)
    result = _tests(table, (table["estimate"] - table["earlier_estimate"]).to_numpy(), most_error, se_step, report)
    withheld = np.isinf(most_error)
    of_the_test = result.select_dtypes(float).columns.drop(["estimate", "earlier_estimate", *_ALLOWANCES])
    result.loc[withheld, of_the_test] = np.nan
    result.loc[withheld, ["flag", "significant"]] = REVEALING, False
    return result


def _gaps(comparisons: pd.DataFrame) -> pd.DataFrame:
    """Each difference as an estimate, either way round, since two years may order their groups differently."""
    gaps = comparisons.rename(columns={"difference": "estimate"})
    return pd.concat([gaps, gaps.assign(group=gaps["versus"], versus=gaps["group"], estimate=-gaps["estimate"])])


def _tests(
    table: pd.DataFrame, difference: Floats, error: Floats, se_step: Floats, report: ReportOptions
) -> pd.DataFrame:
    """Restate each test whose published `difference` may be off by `error`."""
    touched = (error > 0) & np.isfinite(error)
    rows = table[touched].copy()
    exact, rows["difference"] = rows["difference"].to_numpy(), difference[touched].round(10)
    _restate_errors(rows, "difference", exact, error[touched], se_step[touched])
    rows["p"] = rows["p"].mask(rows["significant"], rows["p"].clip(upper=report.alpha))
    rows["flag"] = _with_reason(rows["flag"], FROM_ROUNDED)
    result = _patched(table, rows, touched)

    # An adjusted p-value may be a multiple of another test's p, so it is bounded afresh throughout the family.
    bounds = result["p"].mask(np.isinf(error) & result["p"].notna(), 1.0)
    families = result[["family"]].assign(p=bounds)
    adjusted = adjust_within_families(families, report.adjustment, report.alpha)["p_adjusted"]
    adjusted = adjusted.mask(result["significant"], adjusted.clip(upper=report.alpha))
    affected = result["family"].isin(result["family"][error > 0].unique())
    bounded = affected & (touched | (adjusted != result["p_adjusted"])) & bounds.notna()
    result["p_adjusted"] = result["p_adjusted"].mask(bounded, adjusted)
    result.loc[bounded, "flag"] = _with_reason(result["flag"][bounded], UPPER_BOUND)
    return result.assign(error=error, se_step=se_step)


def _restate_errors(rows: pd.DataFrame, column: str, exact: Floats, error: Floats, se_step: Floats) -> None:
    """Round the standard errors. Widen each interval, and raise each p, to allow for the figure's `error`."""
    published = rows[column].to_numpy()
    margin = _nearest(np.maximum(exact - rows["ci_low"], rows["ci_high"] - exact), se_step) + se_step / 2 + error
    rows["ci_low"], rows["ci_high"] = (published - margin).round(10), (published + margin).round(10)
    rows["se"], rows["df"] = np.maximum(_nearest(rows["se"], se_step), se_step), np.floor(rows["df"])
    for name in rows.columns[rows.columns.str.endswith("_variance")]:
        rows[name] = (_nearest(np.sqrt(rows[name]), se_step) ** 2).round(14)
    if "linking_error" in rows:
        rows["linking_error"] = _nearest(rows["linking_error"], se_step)
    if "p" in rows:
        least = np.maximum(np.abs(published) - error, 0)
        rows["p"] = two_sided_p(least, rows["se"].to_numpy() + se_step / 2, rows["df"].to_numpy())


def _error_components(table: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    rows, touched, se_step = _following(table, published)
    rows[["se", "se_total"]] = np.maximum(_nearest(rows[["se", "se_total"]], se_step[:, None]), se_step[:, None])
    rows[ERROR_SOURCES] = (_nearest(np.sqrt(rows[ERROR_SOURCES]), se_step[:, None]) ** 2).round(14)
    return _patched(table, rows, touched)


def _refits(table: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    """A refit moves a student's score by a tenth of an SD or so, and its changes keep one more digit."""
    rows, touched, se_step = _following(table, published)
    rows["se"], rows["change"] = np.maximum(_nearest(rows["se"], se_step), se_step), _nearest(rows["change"], se_step)
    rows["refitted"], rows["change_in_se"] = (rows["estimate"] + rows["change"]).round(10), rows["change"] / rows["se"]
    return _patched(table, rows, touched)


def _following(table: pd.DataFrame, published: pd.DataFrame) -> tuple[pd.DataFrame, Booleans, Floats]:
    """The rows that repeat a rounded estimate, with that estimate; which those are; and their errors' steps."""
    touched = published["error"].between(0, np.inf, inclusive="neither").to_numpy()
    rows = table[touched].assign(estimate=published["estimate"][touched], flag=published["flag"][touched])
    return rows, touched, published["se_step"].to_numpy()[touched]


def _looked_up(
    source: pd.DataFrame, table: pd.DataFrame, keys: list[str], columns: list[str], year: int | str | None
) -> pd.DataFrame:
    """These columns of `source`, for each row of `table` by its year and keys."""
    left, right = (
        frame.assign(year=frame["year"].astype(str) if "year" in frame else str(year)).astype(dict.fromkeys(keys, str))
        for frame in (table.filter(["year", *keys]), source.filter(["year", *keys, *columns]))
    )
    return left.merge(right.drop_duplicates(["year", *keys]), "left")[columns].set_axis(table.index)


def _patched(table: pd.DataFrame, rows: pd.DataFrame, which: Booleans) -> pd.DataFrame:
    result = table.copy()
    for name in [*rows.select_dtypes(float), "flag"]:
        result.loc[which, name] = rows[name]
    return result


def _nearest(values: pd.Series | pd.DataFrame | Floats, step: Floats) -> Floats:
    return (np.floor(np.asarray(values) / step + 0.5) * step).round(14) + 0.0


def _with_reason(flags: pd.Series, reason: pd.Series | str) -> pd.Series:
    return (flags.astype(str) + "; " + reason).str.removeprefix("; ") if len(flags) else flags
