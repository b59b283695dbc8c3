"""The error of each link between years, and what it does to a table's cell.

A link that is off moves a score x by `shift + stretch * (x - centre)`. The links table holds the SDs of the shift
(`linking_error`) and of the stretch, and their covariance. Links are independent, so variances add along a chain.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from naep_pipeline._core.compiled import Floats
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
    """A row for each scale, then one for each published error to a further year.

    values, weights: the later year's. earlier, later: the two years' estimates, with `year`.
    """
    moments = {scale: mean_and_sd(scores, weights) for scale, scores in values.values.items()}
    years = {"year": later["year"].iloc[0], "earlier_year": earlier["year"].iloc[0]}
    matched, rows = options.method == "equivalent-samples", []
    for scale in values.values:
        parts = [scale] if scale in link.scales else [name for name, own in link.scales.items() if own.weight]
        if options.linking_error != "jackknife":
            error = _published(options.linking_error, scale)
        else:
            error = _of_samples(scale, earlier, later) if matched else _of_anchors(link, parts, moments)
        slope, intercept = values.constants.get(scale, (np.nan, np.nan))
        method = options.method if matched or link.calibration else "supplied"
        anchors = int(link.anchors["scale"].isin(parts).sum()) if len(link.anchors) else 0
        how = {"method": method, "slope": slope, "intercept": intercept, "anchors": anchors}
        rows.append(years | {"scale": scale} | how | error | {"flag": link.flags.get(scale, "")})
    for year, published in options.linking_error_since.items():
        pair = {"earlier_year": year, "method": "published", "anchors": 0, "flag": ""}
        rows += [years | pair | {"scale": scale} | _published(published, scale) for scale in values.values]
    return pd.DataFrame(rows)


def linking_variance(estimates: pd.DataFrame, links: pd.DataFrame, since: int | str | None = None) -> pd.Series:
    """The variance that linking adds to each row of one year's estimates, against `since` or else the first year."""
    variance, _ = propagate(loadings(estimates), estimates["scale"], chain(links, estimates["year"].iloc[0], since))
    return pd.Series(variance, estimates.index)


def chain(links: pd.DataFrame, year: int | str, since: int | str | None) -> Iterator[pd.DataFrame]:
    """The rows of each link on the way back from `year`, indexed by scale."""
    while str(year) != str(since):
        own = links[links["year"].astype(str) == str(year)]
        if own.empty and since is None:
            return
        if own.empty:
            raise InputError(
                f"The links do not lead back to {since}: they end at {year}. Name an earlier year of the run."
            )
        before = own["earlier_year"].astype(str)
        year = str(since) if (before == str(since)).any() else before.iloc[0]
        yield own[before == year].set_index("scale")


def loadings(estimates: pd.DataFrame) -> Floats:
    """`(n_rows, 2)`: how fast each estimate moves as 1 is added to every score x, and as x is.

    A percentage at or above a cut moves by the density there: that of a normal curve with the group's SD and this
    percentage. `estimates` holds whole cells of one year.
    """
    statistic, value = estimates["statistic"].astype(str), estimates["estimate"].to_numpy()
    cell = estimates.groupby(CELL, sort=False, observed=True).ngroup().to_numpy()
    mean, sd = (np.bincount(cell, np.where(statistic == name, value, 0))[cell] for name in ("mean", "sd"))
    located = statistic.str.fullmatch(r"mean|p[\d.e-]+").to_numpy()
    result = np.column_stack([located, np.where(located | (statistic == "sd"), value, 0)])

    above = np.flatnonzero(statistic.str.startswith(_ABOVE))
    z = ndtri((value[above] / 100).clip(1e-12, 1 - 1e-12))
    density = 100 * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / sd[above]
    result[above] = density[:, None] * np.column_stack([np.ones(len(z)), mean[above] - z * sd[above]])
    levels, same = statistic.iloc[above].str.removeprefix(_ABOVE), cell[above][1:] == cell[above][:-1]
    bands = result[above]
    bands[:-1][same] -= result[above[1:][same]]
    rows = pd.MultiIndex.from_arrays([cell, statistic])
    for prefix, moved in (("at_", bands), ("below_", -result[above])):
        found = rows.get_indexer(pd.MultiIndex.from_arrays([cell[above], prefix + levels]))
        result[found[found >= 0]] = moved[found >= 0]
    return result


def propagate(moves: Floats, scales: pd.Series, links: Iterator[pd.DataFrame]) -> tuple[Floats, Floats]:
    """The linking variance of statistics with these `loadings`, and its degrees of freedom."""
    parts = [(np.zeros(len(moves)), np.full(len(moves), np.inf))]
    for link in links:
        error, centre, stretch_error, covariance, df = link[list(_NO_ERROR)].reindex(scales).to_numpy(float).T
        shift, stretch = moves[:, 0], moves[:, 1] - centre * moves[:, 0]
        variance = (shift * error) ** 2 + (stretch * stretch_error) ** 2 + 2 * shift * stretch * covariance
        parts.append((variance.clip(0), df))
    return np.sum([variance for variance, _ in parts], axis=0), pooled_df(*parts)


def _published(error: Published, scale: str) -> dict[str, Any]:
    return _NO_ERROR | {"linking_error": error[scale] if isinstance(error, dict) else error}


def _of_anchors(link: YearLink, parts: list[str], moments: Mapping[str, tuple[float, float]]) -> dict[str, Any]:
    """For one scale, or for the composite of several. A unit that spans scales moves them together."""
    shares = pd.Series({name: link.scales[name].weight or 1.0 for name in parts})
    shares /= shares.sum()
    points = shares * [moments[name][1] for name in parts]
    rows = link.deviations[link.deviations["scale"].isin(parts)]
    moved = rows[["shift", "stretch"]].mul(rows["scale"].map(points), axis=0).groupby(rows["unit"]).sum()
    shift, stretch = moved["shift"], moved["stretch"] / points.sum()
    return {
        "linking_error": np.linalg.norm(shift),
        "centre": moments[parts[0] if len(parts) == 1 else COMPOSITE][0],
        "stretch_error": np.linalg.norm(stretch),
        "covariance": shift @ stretch,
        "df": len(moved) - 1.0,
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
