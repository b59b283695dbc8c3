"""A file of item parameters, in any convention that we read."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline._core.options import InputFrame
from naep_pipeline.data.names import fold
from naep_pipeline.data.readers.files import read_table
from naep_pipeline.items.conventions import LANDMARKS, in_standard_columns, with_item_column


def read_parameter_table(path: Path | str | InputFrame, *more: str) -> pd.DataFrame:
    """The table as its author wrote it, with the items' names in `item`. `more` are further columns to expect."""
    table = with_item_column(read_table(path, [*LANDMARKS, *more]), str(path))
    is_full_row = table.notna().sum(axis=1) > 1
    up_to_last_full_row = is_full_row[::-1].cummax()[::-1]  # a lone cell under the table is a note
    return table[up_to_last_full_row]


def read_bank(path: Path | InputFrame, models: Mapping[str, str | None]) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of a test's items in our columns, and the names of the other items, which are not checked.

    models: the test's items, each with the model that the item table gives it, if any. Names match in any letter case.
    """
    table = read_parameter_table(path)
    spelled = {fold(name): name for name in models}
    names = table["item"].fillna("").map(lambda name: spelled.get(fold(name)))
    if names.isna().all():
        first = str(table["item"].iloc[0])
        raise InputError(
            f"In {path}, none of the fixed items, such as {first}, is in the item table, so nothing ties the results "
            f"to their scale.{suggest(first, models)} Use the same item names in both."
        )
    used = table.assign(item=names)[names.notna() | table["item"].isna()].reset_index(drop=True)
    standard = in_standard_columns(used, str(path), models)
    if "model" not in standard and "c" not in standard:
        for name in (name for name in standard["item"] if models.get(name) == "3PL"):
            raise InputError(
                f"In {path}, item {name} has no c, but the item table makes it 3PL, by its model or its options. Add "
                "the column c, or give it the model 2PL."
            )
    return standard, table["item"][names.isna()].tolist()
