"""Frames and Series are matched to students by their index. Only bare arrays and lists are matched by position."""

from typing import Any

import pandas as pd

from naep_pipeline._core.compiled import Integers
from naep_pipeline._core.errors import InputError


def aligned(values: Any, students: pd.Index, name: str) -> Any:
    """A frame or Series with its rows in the order of `students`, or anything else as it is."""
    if not isinstance(values, pd.Series | pd.DataFrame):
        return values
    rows = rows_for(values.index, students, name)
    return values if rows is None else values.iloc[rows]


def rows_for(index: pd.Index, students: pd.Index, name: str) -> Integers | None:
    """Where each student is in `index`, or None if the two agree already.

    They must hold the same labels. Taking a subset would let row numbers pass for ids.
    """
    if index.equals(students):
        return None
    if not (index.is_unique and students.is_unique):
        fault = "differs from the students', and one of the two repeats a label"
    elif len(lacking := students[~students.isin(index)]):
        fault = f"lacks {len(lacking):,} of the students' labels, such as {lacking[:1].tolist()[0]!r}"
    elif len(index) > len(students):
        fault = f"has {len(index) - len(students):,} labels that are not the students'"
    else:
        return index.get_indexer(students)
    raise InputError(
        f"The index of {name} {fault}. Rows are matched by index, so give both the same one. An assessment's frames "
        "are indexed by id, and sorted by it."
    )
