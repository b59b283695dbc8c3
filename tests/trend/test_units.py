"""Which items the jackknife of a link leaves out together."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from naep_pipeline.data import build_assessment
from naep_pipeline.trend.units import drift_units

NAMES = [f"I{j:02d}" for j in range(24)]
BLOCK = np.arange(24) // 6


def year(booklets=True, **columns):
    """Two scales take turns through four blocks. With booklets, a student takes two neighbouring blocks."""
    scores = np.random.default_rng(0).integers(2, size=(200, 24)).astype(float)
    if booklets:
        scores[(BLOCK - np.arange(200)[:, None]) % 4 > 1] = np.nan
    items = pd.DataFrame({"item": NAMES, "scale": ["a", "b"] * 12, "model": "2PL"} | columns)
    return build_assessment(pd.DataFrame(scores, columns=NAMES), items)


def grouping(units):
    return pd.factorize(units[NAMES])[0].tolist()


@pytest.mark.parametrize("data", [{}, {"block": BLOCK, "booklets": False}, {"testlet": np.arange(24) // 3}])
def test_blocks_come_from_the_item_table_or_from_the_booklets(data):
    units = drift_units(year(**data), year(**data), NAMES, None)
    assert grouping(units.later) == grouping(units.earlier) == BLOCK.tolist()
    assert not units.flags


def test_a_testlet_joins_the_blocks_that_it_spans():
    data = year(testlet=["T" if j in (5, 6) else None for j in range(24)])
    assert grouping(drift_units(data, data, NAMES, None).later) == np.maximum(BLOCK - 1, 0).tolist()


@pytest.mark.parametrize(("size", "used"), [(4, "testlets"), (12, "items")])
def test_too_few_blocks_give_way_to_testlets_or_items_and_say_so(size, used):
    data = year(booklets=False, testlet=np.arange(24) // size)
    units = drift_units(data, data, NAMES, None)
    assert grouping(units.later) == (np.arange(24) // (size if used == "testlets" else 1)).tolist()
    assert units.flags == dict.fromkeys("ab", f"too few blocks (1), so the error takes {used} to drift independently")


def test_only_blocks_with_anchors_count_and_each_scale_has_its_own():
    data, anchors = year(), [name for j, name in enumerate(NAMES) if j < 12 or j % 2 == 0]
    units = drift_units(data, data, anchors, None)
    assert list(units.flags) == ["b"]
    assert (units.later[NAMES[::2]].nunique(), units.later[NAMES[1::2]].nunique()) == (4, 12)


@pytest.mark.parametrize(("column", "count"), [("item", 24), ("passage", 8)])
def test_a_named_column_overrides_the_blocks(column, count):
    data = year(passage=np.arange(24) // 3)
    units = drift_units(data, data, NAMES, column)
    assert (units.later.nunique(), units.flags) == (count, {})


def test_an_anchor_keeps_one_unit_when_its_block_is_renamed():
    later = year(block=BLOCK)
    earlier = replace(later, items=later.items.assign(block="old " + later.items["block"]))
    units = drift_units(earlier, later, NAMES[:18], None)
    assert (units.earlier == units.later).tolist() == [True] * 18 + [False] * 6
