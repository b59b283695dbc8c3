"""The error of each link between years, and what it does to a table's cell.

A link that is off moves a score x by `shift + stretch * (x - centre)`. The links table holds the SDs of the shift
(`linking_error`) and of the stretch, and their covariance. For all students, variances add along a chain.
A jurisdiction's error comes from `deviations`, which holds its own drift too.
"""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline.data import ALL
from naep_pipeline.estimation.variance import pooled_df
from naep_pipeline.estimation.woodruff import normal_density
from naep_pipeline.imputation import PlausibleValues
from naep_pipeline.imputation.reporting_scale import mean_and_sd
from naep_pipeline.linking.options import Published, TrendOptions
from naep_pipeline.trend.deviations import Side, link_deviations, points_per_sd, squared_moves
from naep_pipeline.trend.link import YearLink

CELL = ["jurisdiction", "scale", "variable", "group"]
_ABOVE = "at_or_above_"
_ERROR = {"linking_error": 0.0, "centre": 0.0, "stretch_error": 0.0, "covariance": 0.0, "df": np.inf}
_JACKKNIFE = {"shift_noise": 0.0, "stretch_noise": 0.0, "jackknife_df": np.nan}
_NO_ERROR = _ERROR | {"units": 0} | _JACKKNIFE | {"jurisdiction_error": np.nan}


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
    deviations = link_deviations(link, values, weights, years["earlier_year"], years["year"])
    for scale in values.values:
        points = points_per_sd(link, scale, moments)
        if options.linking_error != "jackknife":
            error = _published(options.linking_error, scale)
        elif equivalent_samples:
            error = _of_samples(scale, earlier, later)
        else:
            own, centre = deviations[deviations["scale"] == scale], moments[scale][0]
            error = _of_anchors(own[own["jurisdiction"] == ALL], centre, _jackknife_df(link.deviations, points))
            error["jurisdiction_error"] = _of_jurisdictions(own, centre, earlier, later)
        slope, intercept = values.constants.get(scale, (np.nan, np.nan))
        method = options.method if equivalent_samples or link.calibration else "supplied"
        anchors = int(link.anchors["scale"].isin(points.index).sum()) if len(link.anchors) else 0
        how = {"method": method, "slope": slope, "intercept": intercept, "anchors": anchors}
        rows.append(years | {"scale": scale} | how | error | {"flag": link.flags.get(scale, "")})
    for year, published in options.linking_error_since.items():
        pair = {"earlier_year": year, "method": "published", "anchors": 0, "flag": ""}
        rows += [years | pair | {"scale": scale} | _published(published, scale) for scale in values.values]
    return pd.DataFrame(rows)


def linking_variance(
    estimates: pd.DataFrame, links: pd.DataFrame, since: int | str | None = None, deviations: pd.DataFrame | None = None
) -> pd.Series:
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
    deviations : DataFrame, optional
        The `link_deviations` of those links, which give each jurisdiction its own error.

    Returns
    -------
    Series
        The variances, under the index of `estimates`.
    """
    links_between = chain(links, year_of(estimates), since)
    side = Side(estimates["jurisdiction"].astype(str), loadings(estimates))
    variance, _ = propagate([side], estimates["scale"], links_between, deviations)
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
        density = 100 * normal_density(z) / sd
        return np.column_stack([density, density * (mean - z * sd)])

    above, below = (statistic.str.startswith(prefix).to_numpy() for prefix in (_ABOVE, "below_"))
    band = statistic.str.startswith("at_").to_numpy() & ~above
    result[above] = at_cut(above, value[above])
    result[below] = -at_cut(below, 100 - value[below])
    from_lower_cut = of_same_cell(band, _ABOVE + statistic[band].str.removeprefix("at_"))
    result[band] = at_cut(band, from_lower_cut) - at_cut(band, from_lower_cut - value[band])
    return result


def propagate(
    sides: Sequence[Side], scales: pd.Series, links: Iterable[pd.DataFrame], deviations: pd.DataFrame | None
) -> tuple[Floats, Floats]:
    """The linking variance of statistics that are sums of these `sides`, and its degrees of freedom."""
    moves = np.sum([side.loadings for side in sides], axis=0)
    is_part = np.any([side.jurisdiction != ALL for side in sides], axis=0)
    parts: list[tuple[Floats, Floats]] = [(np.zeros(len(moves)), np.full(len(moves), np.inf))]
    by_unit = []
    for link in links:
        variance, df = _of_all_students(moves, link.reindex(scales))
        if is_part.any() and (own := _deviations_of(link, deviations)) is not None:
            variance = np.where(is_part, 0, variance)
            by_unit.append((own, link["jackknife_df"]))
        parts.append((variance, df))
    for scale in scales[is_part].unique():
        if of_scale := [(own[own["scale"] == scale], dfs[scale]) for own, dfs in by_unit if scale in dfs]:
            rows, (variance, df) = is_part & (scales == scale).to_numpy(), np.zeros((2, len(moves)))
            selected = [Side(side.jurisdiction[rows], side.loadings[rows]) for side in sides]
            squares = squared_moves(selected, [own for own, _ in of_scale])
            variance[rows] = squares.variance
            df[rows] = _net_df(squares.variance, squares.noise, squares.df(min(each for _, each in of_scale)))
            parts.append((variance, df))
    return np.sum([variance for variance, _ in parts], axis=0), pooled_df(*parts)


def _of_all_students(moves: Floats, link: pd.DataFrame) -> tuple[Floats, Floats]:
    """From one link's row for each statistic. An earlier release's rows lack the columns of `_JACKKNIFE`."""
    shift_error, centre, stretch_error, covariance, df = link[list(_ERROR)].to_numpy(float).T
    shift_noise, stretch_noise, jackknife_df = link.reindex(columns=list(_JACKKNIFE)).to_numpy(float).T
    by_shift, by_stretch = moves[:, 0], moves[:, 1] - centre * moves[:, 0]
    variance = (by_shift * shift_error) ** 2 + (by_stretch * stretch_error) ** 2
    variance = (variance + 2 * by_shift * by_stretch * covariance).clip(0)
    noise = (by_shift * shift_noise) ** 2 + (by_stretch * stretch_noise) ** 2
    return variance, np.where(np.isnan(jackknife_df), df, _net_df(variance, noise, jackknife_df))


@np.errstate(divide="ignore", invalid="ignore")
def _net_df(variance: Floats, noise: Floats, jackknife_df: Floats | float) -> Floats:
    """Of a jackknife variance less its noise, which is as uncertain as the whole of it was."""
    return np.where(variance > 0, jackknife_df * (variance / (variance + noise)) ** 2, np.inf)


def _deviations_of(link: pd.DataFrame, deviations: pd.DataFrame | None) -> pd.DataFrame | None:
    """The link's rows of `deviations`, if it has measured the jurisdictions' own drift."""
    if "jurisdiction_error" not in link or link["jurisdiction_error"].isna().all():
        return None
    year = str(link["year"].iloc[0])
    if deviations is not None and len(deviations) and len(own := deviations[deviations["year"] == year]):
        return own
    warnings.warn(
        f"The jurisdictions' linking errors leave out their own item drift in the link of {year}. Pass the link's "
        "deviations too: Run.tabulate returns them, and link_deviations makes them.",
        stacklevel=1,
    )
    return None


def _published(error: Published, scale: str) -> dict[str, Any]:
    return _NO_ERROR | {"linking_error": error[scale] if isinstance(error, dict) else error}


def _of_anchors(deviations: pd.DataFrame, centre: float, df: float) -> dict[str, Any]:
    """From all students' deviations on one scale: the jackknife's variances, less the noise in them."""
    stretch, is_noise = deviations["stretch"].to_numpy(), deviations["noise"].to_numpy()
    moves = np.column_stack([deviations["shift"] + centre * stretch, stretch])
    jackknife, noise = (rows.T @ rows for rows in (moves[~is_noise], moves[is_noise]))
    variances = (jackknife - noise).diagonal().clip(0)
    bound = np.sqrt(variances.prod())
    return _NO_ERROR | {
        "linking_error": np.sqrt(variances[0]),
        "centre": centre,
        "stretch_error": np.sqrt(variances[1]),
        "covariance": np.clip((jackknife - noise)[0, 1], -bound, bound) + 0.0,
        "df": _net_df(variances, noise.diagonal(), df)[0],
        "units": np.count_nonzero(~is_noise),
        "shift_noise": np.sqrt(noise[0, 0]),
        "stretch_noise": np.sqrt(noise[1, 1]),
        "jackknife_df": df,
    }


def _jackknife_df(deviations: pd.DataFrame, points: pd.Series) -> float:
    """Satterthwaite's, were all units to drift alike (Bell and McCaffrey, 2002).

    For n equal units they are n - 1. Unequal units give fewer, and so do subscales that each have units of their own.
    """
    own = deviations[deviations["scale"].isin(points.index)]
    if "share" not in own:
        return own["unit"].nunique() - 1.0
    shares = own.pivot(index="scale", columns="unit", values="share").fillna(0)
    response = np.zeros((shares.shape[1],) * 2)  # of each unit's deviation, to each unit's drift
    for share, weight in zip(shares.to_numpy(), points[shares.index], strict=True):
        response += weight * (share / np.maximum(1 - share, 1e-9))[:, None] * (np.eye(len(share)) - share)
    covariance = response @ response.T
    return float(np.trace(covariance) ** 2 / (covariance**2).sum())


def _of_jurisdictions(deviations: pd.DataFrame, centre: float, earlier: pd.DataFrame, later: pd.DataFrame) -> float:
    """The root mean square of the errors at `centre`, over the jurisdictions that are reported in both years."""
    places = deviations["jurisdiction"].drop_duplicates()
    for estimates in (earlier, later):
        places = places[places.isin(estimates["jurisdiction"][estimates["estimate"].notna()]) & (places != ALL)]
    if places.empty:
        return np.nan
    squares = squared_moves([Side(places, np.tile([1, centre], (len(places), 1)))], [deviations])
    return float(np.sqrt(squares.variance.mean()))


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
