"""Judges' ratings: reading them, and checking them against the booklet or the items."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline._core.options import InputFrame
from naep_pipeline.data import read_table
from naep_pipeline.items.cells import with_standard_headers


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


def by_page(bookmarks: pd.DataFrame) -> bool:
    """Whether bookmarks are bare page numbers, which mean something only in the booklet that the judges saw."""
    return not {"item", "score"} <= {str(name).strip().lower() for name in bookmarks}


def checked_bookmarks(ratings: pd.DataFrame, booklet: pd.DataFrame, source: str) -> pd.DataFrame:
    """The last round's bookmarks, each with its `page` in this booklet."""
    if by_page(ratings):
        table, pages = _checked(ratings, ["judge", "level"], "page", source), booklet["page"]
        outside = f"The booklet has pages {pages.min()} to {pages.max()}, and that is not one of them."
        _refuse(table, ~table["page"].isin(pages), source, lambda row: f"the page {row.page:g}. {outside}")
        return table
    table = _checked(ratings, ["judge", "level"], "score", source)
    table["item"] = table["item"].astype(str).str.strip()
    keys = ["item", "score"]
    table["page"] = table[keys].join(booklet.set_index(keys)["page"], keys)["page"]
    unknown = "score {0.score:g} of item {0.item}, which has no page on this scale. Correct it."
    _refuse(table, table["page"].isna(), source, unknown.format)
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
