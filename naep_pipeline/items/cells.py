"""The headers and cells of any table with a row for each item."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.errors import InputError

NAEP_D = 1.7
_NOT_APPLICABLE = ["", "†", "—", "–", "NA"]  # NAEP's tables and R's


def with_standard_headers(frame: pd.DataFrame, source: str, required: list[str]) -> pd.DataFrame:
    """Headers may be in any case, except that `d` is the upper asymptote and `D` the scaling constant."""
    headers = [str(name).strip() for name in frame.columns]
    frame = frame.set_axis([name if name == "D" else name.lower() for name in headers], axis=1)
    for name in frame.columns[frame.columns.duplicated()]:
        raise InputError(f"In {source}, the column {name} appears twice. Keep one.")
    for name in required:
        if name not in frame:
            raise InputError(f"In {source}, there is no column {name}; found {', '.join(headers)}. Add it.")
    if frame.empty:
        raise InputError(f"In {source}, there are no rows under the header. Fill it in.")
    return frame


def item_names(frame: pd.DataFrame, source: str) -> NDArray[Any]:
    """The column `item`, with no name blank or repeated."""
    names = frame["item"].fillna("").astype(str).str.strip().to_numpy(object)
    refuse_item(names, source, names == "", lambda _: "has no name. Fill in the item column.")
    refuse_item(names, source, pd.Index(names).duplicated(), lambda _: "is listed twice. Keep one row.")
    return names


def number_column(
    frame: pd.DataFrame, column: str, names: NDArray[Any], source: str, default: float = np.nan
) -> Floats:
    """`default` stands for a blank cell or an absent column."""
    if column not in frame:
        return np.full(len(frame), default)
    cells = frame[column]
    if cells.dtype == float and not np.isinf(cells.to_numpy()).any():
        return cells.to_numpy(copy=True, na_value=default)
    blank = (cells.isna() | cells.astype(str).str.strip().isin(_NOT_APPLICABLE)).to_numpy()
    valid = np.isfinite(pd.to_numeric(cells, errors="coerce").to_numpy(float))
    refuse_item(names, source, ~blank & ~valid, lambda j: f"has {column} = {cells.iloc[j]!r}. Give a number.")
    return cells.astype(object).mask(blank, default).to_numpy(float)


def refuse_item(names: NDArray[Any], source: str, wrong: Booleans, fault: Callable[[int], str]) -> None:
    """Name the first item that is `wrong`. `fault` words what is wrong with the item in a row."""
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(f"In {source}, item {names[row] or f'number {row + 1}'} {fault(row)}")
