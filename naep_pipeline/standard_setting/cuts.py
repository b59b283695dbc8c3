"""Cut scores from a panel's bookmarks or Angoff ratings. Their standard errors are those of choosing the judges."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betainc

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline._core.options import InputFrame
from naep_pipeline._core.summary import Summarised
from naep_pipeline.data import read_table
from naep_pipeline.items import ItemParameters
from naep_pipeline.items.cells import with_standard_headers
from naep_pipeline.standard_setting.locations import invert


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


def read_ratings(path: Path | InputFrame) -> pd.DataFrame:
    """Read a file of judges' bookmarks or Angoff ratings.

    Parameters
    ----------
    path : Path or InputFrame
        A table with the columns `judge` and `level`, and those of its method.

    Returns
    -------
    DataFrame
        The ratings, for `bookmark_cuts` or `angoff_cuts` to check.
    """
    return read_table(path, ["judge", "level"])


def bookmark_cuts(ratings: pd.DataFrame, booklet: pd.DataFrame, source: str = "the ratings") -> Cuts:
    """Set each level's cut at the median location of the judges' bookmarks.

    The standard error is Maritz and Jarrett's: the SD of the n ordered cuts when the i-th has the probability that
    a Beta((n + 1)/2, (n + 1)/2) variable lies between (i - 1)/n and i/n. For odd n, that is the exact bootstrap.

    Parameters
    ----------
    ratings : DataFrame
        `judge, level, page`: the last page that a student at the level's lower border should master. With a column
        `round`, each level's last round counts.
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
    table = checked_bookmarks(ratings, len(booklet), source)
    judges = table.assign(cut=booklet.set_index("page")["location"].reindex(table["page"]).to_numpy())

    def panel_cut(level: str) -> tuple[float, float]:
        cuts = np.sort(judges.loc[judges["level"] == level, "cut"].to_numpy())
        middle = (len(cuts) + 1) / 2
        chance_of_median = np.diff(betainc(middle, middle, np.linspace(0, 1, len(cuts) + 1)))
        variance = chance_of_median @ (cuts - chance_of_median @ cuts) ** 2
        return float(np.median(cuts)), np.sqrt(variance)

    return _summarised("bookmark", judges, panel_cut)


def angoff_cuts(ratings: pd.DataFrame, items: ItemParameters, source: str = "the ratings") -> Cuts:
    """Set each level's cut where the test characteristic curve meets the judges' mean ratings.

    The cut solves `Σ_j E[X_j | θ] = Σ_j (mean rating of item j)`. Right-or-wrong and partial-credit items each give
    one, and the two are weighted by the information at each, as in NAEP. The standard error is a jackknife's, over
    judges.

    Parameters
    ----------
    ratings : DataFrame
        `judge, level, item, rating`: the mean score at the level's lower border, which is a proportion for a
        right-or-wrong item. With a column `round`, each level's last round counts.
    items : ItemParameters
        On the metric that the cuts are to have.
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


def checked_bookmarks(ratings: pd.DataFrame, pages: int, source: str) -> pd.DataFrame:
    """The last round's bookmarks, each on one of a booklet's pages."""
    table = _checked(ratings, ["judge", "level"], "page", source)
    wrong = ~table["page"].isin(range(1, pages + 1))
    _refuse(table, wrong, source, lambda row: f"the page {row.page:g}. The booklet has pages 1 to {pages}.")
    return table


def checked_angoff_ratings(ratings: pd.DataFrame, max_scores: Mapping[str, int], source: str) -> pd.DataFrame:
    """The last round's ratings, each of one of these items and within its scores."""
    table = _checked(ratings, ["judge", "level", "item"], "rating", source)
    max_score = table["item"].map(max_scores)
    unknown = "a rating of item {}, which is not on this scale.{} Correct or remove it."
    _refuse(table, max_score.isna(), source, lambda row: unknown.format(row.item, suggest(row.item, max_scores)))
    outside = "item {} the rating {:g}. Give a mean score from 0 to {:g}, not a percentage."
    wrong = ~table["rating"].between(0, max_score)
    _refuse(table, wrong, source, lambda row: outside.format(row.item, row.rating, max_score[row.Index]))
    return table


def _angoff_cut(items: ItemParameters, ratings: Floats) -> float:
    """The cut for one rating of each item."""

    def cut_and_information(part: ItemParameters, total_rating: float) -> tuple[float, float]:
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


def _checked(ratings: pd.DataFrame, keys: list[str], value: str, source: str) -> pd.DataFrame:
    """One row for each combination of `keys`; with a column `round`, those of the last round."""
    table = with_standard_headers(ratings, source, [*keys, value]).reset_index(drop=True)
    for name in [*keys, value, *(["round"] if "round" in table else [])]:
        cells = table[name].astype(str).str.strip().replace("", np.nan)
        typed = cells if name in keys else pd.to_numeric(cells, errors="coerce")
        if typed.isna().any():
            row, kind = int(typed.isna().argmax()), "name" if name in keys else "number"
            raise InputError(f"In {source}, data row {row + 1} has {name} = {cells.fillna('')[row]!r}. Give a {kind}.")
        table[name] = typed
    table["level"] = table.groupby(table["level"].str.casefold())["level"].transform("first")
    if "round" in table:
        table = table[table["round"] == table.groupby("level")["round"].transform("max")]
    _refuse(table, table.duplicated(keys), source, lambda _: "the same rating twice. Keep one, or add a column round.")
    return table


def _refuse(table: pd.DataFrame, wrong: pd.Series, source: str, fault: Callable[[Any], str]) -> None:
    """Raise an error for the first of the `wrong` rows, if there is one."""
    for row in table[wrong].head(1).itertuples():
        raise InputError(f"In {source}, data row {row.Index + 1}, judge {row.judge} gives {fault(row)}")
