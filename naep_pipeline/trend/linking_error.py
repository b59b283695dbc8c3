"""The error of each link between years, and what it does to a table's cell.

A link that is off moves a score x by `shift + stretch * (x - centre)`. The links table holds the SDs of the shift
(`linking_error`) and of the stretch, and their covariance. Links are independent, so variances add along a chain.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline.data import ALL
from naep_pipeline.estimation.variance import pooled_df
from naep_pipeline.imputation import COMPOSITE, PlausibleValues
from naep_pipeline.imputation.reporting_scale import mean_and_sd
from naep_pipeline.linking.options import Published, TrendOptions
from naep_pipeline.trend.link import YearLink

CELL = ["jurisdiction", "scale", "variable", "group"]
_ABOVE = "at_or_above_"
_NO_ERROR = {"linking_error": 0.0, "centre": 0.0, "stretch_error": 0.0, "covariance": 0.0, "df": np.inf}


def links_table(
    link: YearLink,
    values: PlausibleValues,
    weights: Floats,
    earlier: pd.DataFrame,
    later: pd.DataFrame,
    options: TrendOptions,
) -> pd.DataFrame:
    """Tabulate the link between two years, with its error.

    Parameters
    ----------
    link : YearLink
        From `link_year`.
    values, weights : PlausibleValues, ndarray
        The later year's plausible values on the reporting scales, and its students' weights.
    earlier, later : DataFrame
        The two years' estimates, each with a column `year`.
    options : TrendOptions
        The method, and any published errors.

    Returns
    -------
    DataFrame
        A row for each scale, then one for each published error to a further year.
    """
    moments = {scale: mean_and_sd(scores, weights) for scale, scores in values.values.items()}
    years = {"year": year_of(later), "earlier_year": year_of(earlier)}
    equivalent_samples, rows = options.method == "equivalent-samples", []
    for scale in values.values:
        subscales = [scale] if scale in link.scales else [name for name, part in link.scales.items() if part.weight]
        if options.linking_error != "jackknife":
            error = _published(options.linking_error, scale)
        elif equivalent_samples:
            error = _of_samples(scale, earlier, later)
        else:
            error = _of_anchors(link, subscales, moments)
        slope, intercept = values.constants.get(scale, (np.nan, np.nan))
        method = options.method if equivalent_samples or link.calibration else "supplied"
        anchors = int(link.anchors["scale"].isin(subscales).sum()) if len(link.anchors) else 0
        how = {"method": method, "slope": slope, "intercept": intercept, "anchors": anchors}
        rows.append(years | {"scale": scale} | how | error | {"flag": link.flags.get(scale, "")})
    for year, published in options.linking_error_since.items():
        pair = {"earlier_year": year, "method": "published", "anchors": 0, "flag": ""}
        rows += [years | pair | {"scale": scale} | _published(published, scale) for scale in values.values]
    return pd.DataFrame(rows)


def linking_variance(estimates: pd.DataFrame, links: pd.DataFrame, since: int | str | None = None) -> pd.Series:
    """Find the variance that linking adds to each estimate, by the delta method.

    An estimate that moves by u for a unit of shift and by v for a unit of stretch gains from each link
    `u² var(shift) + v² var(stretch) + 2uv cov(shift, stretch)`.

    Parameters
    ----------
    estimates : DataFrame
        One year's estimates, with a column `year`. An achievement level needs its group's mean and SD among them.
    links : DataFrame
        The rows of `links_table` for that year and the earlier ones.
    since : int or str, optional
        The year to compare with; by default, the first.

    Returns
    -------
    Series
        The variances, under the index of `estimates`.
    """
    links_between = chain(links, year_of(estimates), since)
    variance, _ = propagate(loadings(estimates), estimates["scale"], links_between)
    return pd.Series(variance, estimates.index)


def year_of(table: pd.DataFrame) -> int | str:
    """The year of a table that must hold only one."""
    years = table["year"].unique()
    if len(years) != 1:
        raise InputError(f"The table has rows of {len(years)} years. Select those of one.")
    return years[0]


def chain(links: pd.DataFrame, year: int | str, since: int | str | None) -> Iterator[pd.DataFrame]:
    """The rows of each link on the way back from `year`, indexed by scale. A published error to `since` ends it."""
    while str(year) != str(since):
        from_year = links[links["year"].astype(str) == str(year)]
        if from_year.empty and since is None:
            return
        if from_year.empty:
            raise InputError(
                f"The links do not lead back to {since}: they end at {year}. Name an earlier year of the run."
            )
        earlier = from_year["earlier_year"].astype(str)
        previous = earlier.iloc[(from_year["method"] != "published").argmax()]
        year = str(since) if (earlier == str(since)).any() else previous
        yield from_year[earlier == year].set_index("scale")


def loadings(estimates: pd.DataFrame) -> Floats:
    """`(n_rows, 2)`: how fast each of one year's estimates moves as 1 is added to every score x, and as x is.

    A percentage at or above a cut moves by the density there: that of a normal curve with the group's SD and this
    percentage. A band moves by the difference between its two cuts.
    """
    statistic, value = estimates["statistic"].astype(str), estimates["estimate"].to_numpy()
    is_score = statistic.str.fullmatch(r"mean|p[\d.e-]+").to_numpy()
    result = np.column_stack([is_score, np.where(is_score | (statistic == "sd"), value, 0)])
    cell = estimates.groupby(CELL, sort=False, observed=True).ngroup().to_numpy()
    rows = pd.MultiIndex.from_arrays([cell, statistic])

    def of_same_cell(which: Booleans, names: ArrayLike) -> Floats:
        found = rows.get_indexer(pd.MultiIndex.from_arrays([cell[which], np.broadcast_to(names, which.sum())]))
        if (found < 0).any():
            raise InputError(
                "The linking error of an achievement level needs its group's mean, SD and percentages at or above "
                "the cuts. Pass all of a group's estimates."
            )
        return value[found]

    def at_cut(which: Booleans, percent_above: Floats) -> Floats:
        mean, sd = of_same_cell(which, "mean"), of_same_cell(which, "sd")
        z = ndtri((percent_above / 100).clip(1e-12, 1 - 1e-12))
        density = 100 * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / sd
        return np.column_stack([density, density * (mean - z * sd)])

    above, below = (statistic.str.startswith(prefix).to_numpy() for prefix in (_ABOVE, "below_"))
    band = statistic.str.startswith("at_").to_numpy() & ~above
    result[above] = at_cut(above, value[above])
    result[below] = -at_cut(below, 100 - value[below])
    from_lower_cut = of_same_cell(band, _ABOVE + statistic[band].str.removeprefix("at_"))
    result[band] = at_cut(band, from_lower_cut) - at_cut(band, from_lower_cut - value[band])
    return result


def propagate(moves: Floats, scales: pd.Series, links: Iterable[pd.DataFrame]) -> tuple[Floats, Floats]:
    """The linking variance of statistics with these `loadings`, and its degrees of freedom."""
    parts = [(np.zeros(len(moves)), np.full(len(moves), np.inf))]
    for link in links:
        shift_error, centre, stretch_error, covariance, df = link[list(_NO_ERROR)].reindex(scales).to_numpy(float).T
        by_shift, by_stretch = moves[:, 0], moves[:, 1] - centre * moves[:, 0]
        variance = (by_shift * shift_error) ** 2 + (by_stretch * stretch_error) ** 2
        variance += 2 * by_shift * by_stretch * covariance
        parts.append((variance.clip(0), df))
    return np.sum([variance for variance, _ in parts], axis=0), pooled_df(*parts)


def _published(error: Published, scale: str) -> dict[str, Any]:
    return _NO_ERROR | {"linking_error": error[scale] if isinstance(error, dict) else error}


def _of_anchors(link: YearLink, subscales: list[str], moments: Mapping[str, tuple[float, float]]) -> dict[str, Any]:
    """For one scale, or for the composite of several. A unit that spans scales moves them together."""
    weights = pd.Series({name: link.scales[name].weight or 1.0 for name in subscales})
    points_per_sd = weights / weights.sum() * [moments[name][1] for name in subscales]
    deviations = link.deviations[link.deviations["scale"].isin(subscales)]
    in_points = deviations[["shift", "stretch"]].mul(deviations["scale"].map(points_per_sd), axis=0)
    by_unit = in_points.groupby(deviations["unit"]).sum()
    shift, stretch = by_unit["shift"], by_unit["stretch"] / points_per_sd.sum()
    return {
        "linking_error": np.linalg.norm(shift),
        "centre": moments[subscales[0] if len(subscales) == 1 else COMPOSITE][0],
        "stretch_error": np.linalg.norm(stretch),
        "covariance": shift @ stretch,
        "df": len(by_unit) - 1.0,
    }


def _of_samples(scale: str, earlier: pd.DataFrame, later: pd.DataFrame) -> dict[str, Any]:
    """Matching two samples' means and SDs is off by their standard errors."""
    both = pd.concat([earlier, later])
    whole = both[(both[CELL] == [ALL, scale, ALL, ALL]).all(axis=1)]
    mean, sd = whole[whole["statistic"] == "mean"], whole[whole["statistic"] == "sd"]
    return _NO_ERROR | {
        "linking_error": np.linalg.norm(mean["se"]),
        "centre": mean["estimate"].iloc[-1],
        "stretch_error": np.linalg.norm(sd["se"] / sd["estimate"]),
        "df": float(pooled_df(*zip(mean["se"] ** 2, mean["df"], strict=True))),
    }
