"""The pages of a booklet that exists already: which item and score each one shows."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline._core.options import InputFrame
from naep_pipeline.data import read_table
from naep_pipeline.items.cells import with_standard_headers

PAGE_COLUMNS = ["page", "item", "score"]


def read_pages(booklet: Path | InputFrame, max_scores: Mapping[str, int], response_probability: float) -> pd.DataFrame:
    """A booklet's `page, item, score`, each of one of these items. Its locations are not read."""
    table = with_standard_headers(read_table(booklet, PAGE_COLUMNS), str(booklet), PAGE_COLUMNS)
    pages = pd.DataFrame({"item": table["item"].fillna("").str.strip()})
    for name in ("page", "score"):
        numbers = pd.to_numeric(table[name], errors="coerce")
        for row in np.flatnonzero(~((numbers >= 1) & (numbers % 1 == 0))):
            cell = table[name].fillna("").iloc[row]
            raise InputError(f"In {booklet}, data row {row + 1} has {name} = {cell!r}. Give a whole number from 1.")
        pages[name] = numbers.astype(int)
    for row in pages[pages.duplicated("page") | pages.duplicated(["item", "score"])].itertuples():
        raise InputError(f"In {booklet}, page {row.page} or score {row.score} of {row.item} is there twice. Keep one.")
    for row in pages[~(pages["score"] <= pages["item"].map(max_scores))].itertuples():
        raise InputError(
            f"In {booklet}, page {row.page} shows score {row.score} of item {row.item}, which this scale lacks."
            f"{'' if row.item in max_scores else suggest(row.item, max_scores)} Choose the booklet's own scale or, if "
            "the item was dropped, name a copy of the booklet without that row."
        )
    for stated in pd.to_numeric(table.get("response_probability", pd.Series()), errors="coerce").dropna().unique():
        if not np.isclose(stated, response_probability):
            raise InputError(
                f"{booklet} was made for a response probability of {stated:g}, not {response_probability:g}. Give "
                f"response_probability = {stated:g} (--response-probability)."
            )
    return pages[PAGE_COLUMNS]


def on_pages(located: pd.DataFrame, pages: pd.DataFrame) -> pd.DataFrame:
    """The rows of `locations` as a booklet with these pages, whatever the order of the locations."""
    row_of = pd.MultiIndex.from_frame(located[["item", "score"]])
    pages = pages.sort_values("page")
    table = located.iloc[row_of.get_indexer(pd.MultiIndex.from_frame(pages[["item", "score"]]))]
    return table.assign(page=pages["page"].to_numpy(np.int64))[["page", *located]].reset_index(drop=True)
