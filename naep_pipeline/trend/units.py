"""The units of items that drift together, and that a link's jackknife therefore leaves out whole."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from naep_pipeline.data import Assessment
from naep_pipeline.data.blocks import item_blocks

FEWEST_UNITS = 3  # for a jackknife
ITEM = "item"


class Units(NamedTuple):
    """Each item's unit in the two years, by item; and what is to be said of a scale that has too few blocks."""

    earlier: pd.Series
    later: pd.Series
    flags: dict[str, str]


def drift_units(earlier: Assessment, later: Assessment, anchors: Collection[str], column: str | None) -> Units:
    """Take the units of this `column` or, without one, the widest that give each scale `FEWEST_UNITS` with anchors.

    The widest are the blocks, joined wherever a testlet spans them; then come the testlets, and then single items.
    An anchor belongs to its unit of the later year. A unit has the same name on every scale that it spans.
    """
    old, new = (_choices(year, column) for year in (earlier, later))
    old_scale, new_scale = (year.items.set_index("item")["scale"] for year in (earlier, later))
    before, after, flags = old.iloc[:, -1].copy(), new.iloc[:, -1].copy(), {}
    for scale, choices in new[new.index.isin(anchors)].groupby(new_scale):
        counts = choices.nunique()
        kind = next((kind for kind in choices if counts[kind] >= FEWEST_UNITS), choices.columns[-1])
        before[old_scale == scale], after[new_scale == scale] = old[kind], new[kind]
        if kind != choices.columns[0]:
            used = "items" if counts[kind] == len(choices) else "testlets"
            flags[str(scale)] = f"too few blocks ({counts.iloc[0]}), so the error takes {used} to drift independently"
    before[before.index.isin(anchors)] = after
    return Units(before, after, flags)


def _choices(year: Assessment, column: str | None) -> pd.DataFrame:
    """A column of units for each choice, from the widest to the narrowest."""
    items = year.items.set_index(ITEM, drop=False).rename_axis(None)

    def named(column: str) -> pd.Series:
        """An item without an entry is a unit by itself."""
        entries = items[column].dropna() if column in items and column != ITEM else items[ITEM][:0]
        return (f"{column} " + entries.astype(str)).reindex(items.index).fillna(f"{ITEM} " + items[ITEM])

    if column:
        return pd.DataFrame({column: named(column)})
    testlets, listed = named("testlet"), named("block")
    blocks = _joined(_joined("block " + item_blocks(year), listed), testlets)
    return pd.DataFrame({"block": blocks, "listed": _joined(listed, testlets), "testlet": testlets, ITEM: named(ITEM)})


def _joined(units: pd.Series, ties: pd.Series) -> pd.Series:
    """Merge the units that share a tie, under the first of their names."""
    codes, names = pd.factorize(units, sort=True)
    merged = pd.Series(codes, units.index)
    while not np.array_equal(wider := merged.groupby(ties).transform("min").groupby(codes).transform("min"), merged):
        merged = wider
    return pd.Series(names[merged], units.index)
