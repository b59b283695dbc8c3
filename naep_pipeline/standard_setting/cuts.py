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
from naep_pipeline._core.summary import Summarised
from naep_pipeline.data import read_table
from naep_pipeline.items import ItemParameters
from naep_pipeline.items.cells import with_standard_headers
from naep_pipeline.standard_setting.locations import invert


@dataclass(frozen=True, eq=False, repr=False)
class Cuts(Summarised):
    """table: `method, level, cut, se, judges`, the lowest level first. judges: `method, level, judge, cut`."""

    table: pd.DataFrame
    judges: pd.DataFrame

    def _summary(self) -> str:
        return f"{self.table['level'].nunique()} levels, from {self.judges['judge'].nunique()} judges"

    def _main_table(self) -> pd.DataFrame:
        return self.table


def read_ratings(path: Path) -> pd.DataFrame:
    return read_table(path, ["judge", "level"])


def bookmark_cuts(ratings: pd.DataFrame, booklet: pd.DataFrame, source: str = "the ratings") -> Cuts:
    """The median of the judges' cuts, with Maritz and Jarrett's standard error.

    ratings: `judge, level, page`: the last page that a student at the level's lower border should master.
    """
    table = checked_bookmarks(ratings, len(booklet), source)
    judges = table.assign(cut=booklet.set_index("page")["location"].reindex(table["page"]).to_numpy())

    def panel(level: str) -> tuple[float, float]:
        cuts = np.sort(judges.loc[judges["level"] == level, "cut"].to_numpy())
        middle = (len(cuts) + 1) / 2
        chance = np.diff(betainc(middle, middle, np.linspace(0, 1, len(cuts) + 1)))
        return float(np.median(cuts)), np.sqrt(chance @ (cuts - chance @ cuts) ** 2)

    return _summarised("bookmark", judges, panel)


def angoff_cuts(ratings: pd.DataFrame, items: ItemParameters, source: str = "the ratings") -> Cuts:
    """Where the test characteristic curve meets the judges' mean ratings, with a jackknife over judges.

    ratings: `judge, level, item, rating`: the mean score at the level's lower border, a proportion if right or wrong.
    """
    table = checked_angoff_ratings(ratings, dict(zip(items.names, items.max_score, strict=True)), source)

    def cut(rows: pd.DataFrame) -> float:
        means = rows.groupby("item")["rating"].mean()
        return _angoff(items.select(means.index), means.to_numpy())

    def panel(level: str) -> tuple[float, float]:
        rows = table[table["level"] == level]
        if np.isnan(whole := cut(rows)):
            raise InputError(
                f"In {source}, no score fits the mean ratings for level {level}: they are at or below what guessing "
                "gives, or at the maximum. Review them with the panel."
            )
        names = rows["judge"].unique()
        without = [cut(rows[rows["judge"] != name]) for name in names] if len(names) > 1 else [np.nan]
        return whole, np.sqrt((len(names) - 1) * np.var(without))

    each = [(*key, cut(rows)) for key, rows in table.groupby(["level", "judge"], sort=False)]
    return _summarised("angoff", pd.DataFrame(each, columns=["level", "judge", "cut"]), panel)


def checked_bookmarks(ratings: pd.DataFrame, pages: int, source: str) -> pd.DataFrame:
    """The last round's bookmarks, each on one of a booklet's pages."""
    table = _checked(ratings, ["judge", "level"], "page", source)
    wrong = ~table["page"].isin(range(1, pages + 1))
    _refuse(table, wrong, source, lambda row: f"the page {row.page:g}. The booklet has pages 1 to {pages}.")
    return table


def checked_angoff_ratings(ratings: pd.DataFrame, max_scores: Mapping[str, int], source: str) -> pd.DataFrame:
    """The last round's ratings, each of one of these items and within its scores."""
    table = _checked(ratings, ["judge", "level", "item"], "rating", source)
    top = table["item"].map(max_scores)
    unknown = "a rating of item {}, which is not on this scale.{} Correct or remove it."
    _refuse(table, top.isna(), source, lambda row: unknown.format(row.item, suggest(row.item, max_scores)))
    outside = "item {} the rating {:g}. Give a mean score from 0 to {:g}, not a percentage."
    wrong = ~table["rating"].between(0, top)
    _refuse(table, wrong, source, lambda row: outside.format(row.item, row.rating, top[row.Index]))
    return table


def _angoff(items: ItemParameters, ratings: Floats) -> float:
    """Right-or-wrong and partial-credit items each give a cut; NAEP weights the two by their information there."""

    def cut(own: ItemParameters, total: float) -> tuple[float, float]:
        theta = invert(lambda at: own.expected_scores(at).sum(axis=0), np.array([total]), own)
        return theta[0], own.information(theta).sum()

    kinds = [kind for kind in (items.max_score == 1, items.max_score > 1) if kind.any()]
    cuts, information = np.array([cut(items[kind], ratings[kind].sum()) for kind in kinds]).T
    return float(cuts @ information / information.sum())


def _summarised(method: str, judges: pd.DataFrame, panel: Callable[[str], tuple[float, float]]) -> Cuts:
    counts = judges.groupby("level", sort=False).size()
    table = pd.DataFrame([panel(level) for level in counts.index], counts.index, ["cut", "se"]).assign(judges=counts)
    table = (
        table.assign(method=method, se=table["se"].where(counts > 1)).sort_values("cut", kind="stable").reset_index()
    )
    listed = judges.assign(method=method)[["method", "level", "judge", "cut"]].reset_index(drop=True)
    return Cuts(table[["method", "level", "cut", "se", "judges"]], listed)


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
    for row in table[wrong].head(1).itertuples():
        raise InputError(f"In {source}, data row {row.Index + 1}, judge {row.judge} gives {fault(row)}")
