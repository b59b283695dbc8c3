"""The jackknife of a link in score points, for all students and for each jurisdiction.

Without a unit of items, the link moves everyone's scores. A jurisdiction's move further, by what the unit does for it
beyond what it does for all: in the later year less the earlier, so that an anchor's lasting effect cancels and that of
an item of one year does not. Each row of the table says that a score x moves by `shift + stretch * x`.

The squares of those moves also hold the noise of the responses, which the estimates' standard errors count already.
The rows marked `noise` move the scores in the same way, and their squares are taken off.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline.data import ALL
from naep_pipeline.estimation.variance import pooled_df
from naep_pipeline.imputation import PlausibleValues
from naep_pipeline.imputation.reporting_scale import mean_and_sd
from naep_pipeline.trend.link import YearLink

DEVIATIONS = "link_deviations"
"""The key of this table among a year's others."""

_MOVES = ["shift", "stretch"]
_SOURCE = ["scale", "noise", "unit"]


class Side(NamedTuple):
    """One term of each of some statistics: its jurisdiction, and its `loadings` `(n_rows, 2)`."""

    jurisdiction: pd.Series
    loadings: Floats


class Squares(NamedTuple):
    """Sums of squared moves: over the units with anchors, over the `n_others` without, and over the rows of noise."""

    anchors: Floats
    others: Floats
    noise: Floats
    n_others: int

    @property
    def variance(self) -> Floats:
        """What the units add beyond the noise."""
        return np.maximum(self.anchors + self.others - self.noise, 0)

    def df(self, anchors_df: float) -> Floats:
        """Of the jackknife, given those of its anchors' part."""
        return pooled_df((self.anchors, anchors_df), (self.others, max(self.n_others, 1)))


def link_deviations(
    link: YearLink, values: PlausibleValues, weights: Floats, earlier_year: int | str, year: int | str
) -> pd.DataFrame:
    """Tabulate how each unit of items moves each jurisdiction's change between two years.

    Parameters
    ----------
    link : YearLink
        From `link_year`.
    values, weights : PlausibleValues, ndarray
        The later year's plausible values on the reporting scales, and its students' weights.
    earlier_year, year : int or str
        The two years.

    Returns
    -------
    DataFrame
        `year, jurisdiction, weight, scale, noise, unit, shift, stretch`, for `compare_years` and `linking_variance`.
        It is empty for a link without anchors. No small group is protected in it, so it is not for publication.

    References
    ----------
    Monseur and Berezner (2007), The computation of equating errors in international surveys in education, Journal
    of Applied Measurement 8.
    """
    if link.deviations.empty:
        return pd.DataFrame()
    in_sds, shares = _in_sds(link, earlier_year, year)
    moments, parts = {scale: mean_and_sd(scores, weights) for scale, scores in values.values.items()}, []
    for scale, (centre, _) in moments.items():
        # A unit that spans the subscales of a composite moves them together.
        points = points_per_sd(link, scale, moments)
        own = in_sds[in_sds["scale"].isin(points.index)]
        in_points = own[_MOVES].mul(own["scale"].map(points), axis=0)
        moves = in_points.groupby([own[key] for key in ("jurisdiction", "noise", "unit")]).sum().reset_index()
        stretch = moves["stretch"] / points.sum()
        parts.append(moves.assign(scale=scale, shift=moves["shift"] - centre * stretch, stretch=stretch))
    table = pd.concat(parts, ignore_index=True)
    table = table.assign(year=str(year), weight=table["jurisdiction"].map(shares))
    return table[["year", "jurisdiction", "weight", *_SOURCE, *_MOVES]]


def points_per_sd(link: YearLink, scale: str, moments: Mapping[str, tuple[float, float]]) -> pd.Series:
    """How far a scale, or the composite, moves for one SD of each of its subscales."""
    weights = {name: part.weight for name, part in link.scales.items() if part.weight}
    shares = pd.Series({scale: 1.0} if scale in link.scales else weights)
    return shares / shares.sum() * [moments[name][1] for name in shares.index]


def with_aggregates(deviations: pd.DataFrame, aggregates: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Add rows for each aggregate that has none: the mean of its members', by their weights."""
    if deviations.empty:
        return deviations
    parts = [deviations]
    for year, link in deviations.groupby("year"):
        for name in [name for name in aggregates if not (link["jurisdiction"] == name).any()]:
            members = link[link["jurisdiction"].isin(aggregates[name])]
            if weight := members.drop_duplicates("jurisdiction")["weight"].sum():
                labels = {"year": year, "jurisdiction": name, "weight": weight}
                parts.append(_sum(members, members["weight"] / weight).assign(**labels))
    return pd.concat(parts, ignore_index=True)


def squared_moves(sides: Sequence[Side], links: Sequence[pd.DataFrame]) -> Squares:
    """The jackknife of statistics that are sums of `sides`, from these links' rows of one scale.

    A unit's moves are added along the chain before they are squared, so whatever is peculiar to a year between the two
    cancels. A jurisdiction that has no rows in a link moves as all students do.
    """
    places = pd.Index(np.concatenate([side.jurisdiction for side in sides])).unique()
    moves = pd.DataFrame()
    for link in links:
        own = link.pivot(index=["noise", "unit"], columns="jurisdiction", values=_MOVES).fillna(0)
        stand_ins = places.where(places.isin(link["jurisdiction"]), ALL)
        by_place = np.stack([own[move][stand_ins].to_numpy() for move in _MOVES], axis=2)
        table = pd.DataFrame(by_place.reshape(len(own), -1), own.index)
        moves = table if moves.empty else moves.add(table, fill_value=0)

    columns = np.hstack([2 * places.get_indexer(side.jurisdiction)[:, None] + [0, 1] for side in sides])
    loadings = np.hstack([side.loadings for side in sides])
    is_noise = moves.index.get_level_values("noise").to_numpy(bool)
    anchor_units = pd.concat([link["unit"][link["jurisdiction"] == ALL] for link in links])
    is_other = ~is_noise & ~moves.index.get_level_values("unit").isin(anchor_units)

    def squares(which: Booleans) -> Floats:
        rows = moves[which].to_numpy()
        return np.einsum("ra,rab,rb->r", loadings, (rows.T @ rows)[columns[:, :, None], columns[:, None]], loadings)

    return Squares(squares(~is_noise & ~is_other), squares(is_other), squares(is_noise), int(is_other.sum()))


def _in_sds(link: YearLink, earlier_year: int | str, year: int | str) -> tuple[pd.DataFrame, pd.Series]:
    """Each place's moves on each subscale, about the year's mean and in its SDs; and its share of the weight."""
    common = link.deviations.assign(noise=False)[[*_SOURCE, *_MOVES]]
    if link.influences.empty:
        return common.assign(jurisdiction=ALL), pd.Series({ALL: 1.0})
    rows = link.influences.copy()
    rows.loc[~rows["later"], _MOVES] *= -1
    # Each sample's noise is independent of every other's, so it has names of its own.
    sample = rows["later"].map({False: str(earlier_year), True: str(year)}) + ", " + rows["jurisdiction"] + ", "
    rows["unit"] = rows["unit"].mask(rows["noise"], sample + rows["unit"])
    overall = _sum(rows, rows["share"])
    parts = [pd.concat([common, overall[overall["noise"]]]).assign(jurisdiction=ALL)]
    beyond_overall = overall[~overall["noise"]].copy()
    beyond_overall[_MOVES] *= -1
    for name, own in rows[rows["jurisdiction"] != ALL].groupby("jurisdiction"):
        parts.append(pd.concat([common, beyond_overall, own[[*_SOURCE, *_MOVES]]]).assign(jurisdiction=name))
    shares = rows.sort_values("later", kind="stable").groupby("jurisdiction")["share"].last()
    return pd.concat(parts, ignore_index=True), pd.Series(shares.to_dict() | {ALL: 1.0})


def _sum(rows: pd.DataFrame, weights: pd.Series) -> pd.DataFrame:
    return rows[_MOVES].mul(weights, axis=0).groupby([rows[key] for key in _SOURCE]).sum().reset_index()
