"""Cut scores from a panel's bookmarks or Angoff ratings. Their standard errors are those of choosing the judges."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import betainc

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline._core.summary import Summarised
from naep_pipeline.standard_setting.locations import Items, invert, warn_of_mixed_scales
from naep_pipeline.standard_setting.ratings import checked_angoff_ratings, checked_bookmarks


@dataclass(frozen=True, eq=False, repr=False)
class Cuts(Summarised):
    """A panel's cut scores.

    Attributes
    ----------
    table : DataFrame
        `method, level, cut, se, judges`, the lowest level first.
    judges : DataFrame
        `method, level, judge, cut`: each judge's own.
    """

    table: pd.DataFrame
    judges: pd.DataFrame

    def _summary(self) -> str:
        return f"{self.table['level'].nunique()} levels, from {self.judges['judge'].nunique()} judges"

    def _main_table(self) -> pd.DataFrame:
        return self.table


def bookmark_cuts(ratings: pd.DataFrame, booklet: pd.DataFrame, source: str = "the ratings") -> Cuts:
    """Set each level's cut at the median location of the judges' bookmarks.

    A bookmark's location is that of its own page, even in a booklet whose locations do not rise with every page.

    The standard error is Maritz and Jarrett's: the SD of the n ordered cuts when the i-th has the probability that
    a Beta((n + 1)/2, (n + 1)/2) variable lies between (i - 1)/n and i/n. For odd n, that is the exact bootstrap.

    Parameters
    ----------
    ratings : DataFrame
        `judge, level, page`: the last page that a student at the level's lower border should master. Columns `item`
        and `score`, if there are both, name that page in place of its number. With a column `round`, each level's
        last round counts.
    booklet : DataFrame
        The `ordered_item_booklet` that the judges used.
    source : str
        What error messages call the ratings.

    Returns
    -------
    Cuts
        The panel's cuts, and each judge's.

    References
    ----------
    Mitzel, Lewis, Patz and Green (2001), The bookmark procedure: psychological perspectives, in Setting Performance
    Standards.

    Maritz and Jarrett (1978), A note on estimating the variance of the sample median, Journal of the American
    Statistical Association 73.
    """
    table = checked_bookmarks(ratings, booklet, source)
    judges = table.assign(cut=booklet.set_index("page")["location"].reindex(table["page"]).to_numpy())
    _check_located(judges, source)

    def panel_cut(level: str) -> tuple[float, float]:
        cuts = np.sort(judges.loc[judges["level"] == level, "cut"].to_numpy())
        middle = (len(cuts) + 1) / 2
        chance_of_median = np.diff(betainc(middle, middle, np.linspace(0, 1, len(cuts) + 1)))
        variance = chance_of_median @ (cuts - chance_of_median @ cuts) ** 2
        return float(np.median(cuts)), np.sqrt(variance)

    return _summarised("bookmark", judges, panel_cut)


def angoff_cuts(ratings: pd.DataFrame, items: Items, source: str = "the ratings") -> Cuts:
    """Set each level's cut where the test characteristic curve meets the judges' mean ratings.

    The cut solves `Σ_j E[X_j | θ] = Σ_j (mean rating of item j)`. Right-or-wrong and partial-credit items each give
    one, and the two are weighted by the information at each, as in NAEP. The standard error is a jackknife's, over
    judges.

    Parameters
    ----------
    ratings : DataFrame
        `judge, level, item, rating`: the mean score at the level's lower border, which is a proportion for a
        right-or-wrong item. With a column `round`, each level's last round counts.
    items : ItemParameters or ProjectedItems
        One scale's, from `on_reporting_scale`; or a composite's, from `on_composite`.
    source : str
        What error messages call the ratings.

    Returns
    -------
    Cuts
        The panel's cuts, and each judge's.

    References
    ----------
    Angoff (1971), Scales, norms, and equivalent scores, in Educational Measurement, 2nd edition.
    """
    warn_of_mixed_scales(items)
    table = checked_angoff_ratings(ratings, dict(zip(items.names, items.max_score, strict=True)), source)

    def cut_from(rows: pd.DataFrame) -> float:
        means = rows.groupby("item")["rating"].mean()
        return _angoff_cut(items.select(means.index), means.to_numpy())

    def panel_cut(level: str) -> tuple[float, float]:
        rows = table[table["level"] == level]
        if np.isnan(cut := cut_from(rows)):
            raise InputError(
                f"In {source}, no score fits the mean ratings for level {level}: they are at or below what guessing "
                "gives, or at the maximum. Review them with the panel."
            )
        judges = rows["judge"].unique()
        if len(judges) == 1:
            return cut, np.nan
        without_each = [cut_from(rows[rows["judge"] != judge]) for judge in judges]
        return cut, np.sqrt((len(judges) - 1) * np.var(without_each))

    by_judge = [(*key, cut_from(rows)) for key, rows in table.groupby(["level", "judge"], sort=False)]
    return _summarised("angoff", pd.DataFrame(by_judge, columns=["level", "judge", "cut"]), panel_cut)


def _check_located(judges: pd.DataFrame, source: str) -> None:
    """Pages that were ordered under other locations may have lost theirs, or may turn two levels round."""
    for row in judges[judges["cut"].isna()].head(1).itertuples():
        raise InputError(
            f"In {source}, judge {row.judge} marks page {row.page:g}, whose item no longer reaches the response "
            "probability at any score. Have the judge mark another page."
        )
    levels = judges.groupby("level")[["page", "cut"]].median().sort_values(["page", "cut"])
    for lower, higher in pairwise(levels.itertuples()):
        if higher.cut < lower.cut:
            raise InputError(
                f"In {source}, level {higher.Index} is marked later in the booklet than {lower.Index}, but its cut is "
                f"lower ({higher.cut:.4g} against {lower.cut:.4g}), as those pages are not in order of location. "
                "Review the two levels with the panel."
            )


def _angoff_cut(items: Items, ratings: Floats) -> float:
    """The cut for one rating of each item."""

    def cut_and_information(part: Items, total_rating: float) -> tuple[float, float]:
        theta = invert(lambda at: part.expected_scores(at).sum(), total_rating, part)
        return theta, part.information(theta).sum()

    kinds = [kind for kind in (items.max_score == 1, items.max_score > 1) if kind.any()]
    cuts, information = np.array([cut_and_information(items[kind], ratings[kind].sum()) for kind in kinds]).T
    return float(cuts @ information / information.sum())


def _summarised(method: str, judges: pd.DataFrame, panel_cut: Callable[[str], tuple[float, float]]) -> Cuts:
    """Both tables, from the judges' cuts and a function that gives a level's cut and standard error."""
    n_judges = judges.groupby("level", sort=False).size()
    table = pd.DataFrame([panel_cut(level) for level in n_judges.index], n_judges.index, ["cut", "se"])
    table = table.assign(method=method, judges=n_judges, se=table["se"].where(n_judges > 1))
    table = table.sort_values("cut", kind="stable").reset_index()
    by_judge = judges.assign(method=method)[["method", "level", "judge", "cut"]].reset_index(drop=True)
    return Cuts(table[["method", "level", "cut", "se", "judges"]], by_judge)
