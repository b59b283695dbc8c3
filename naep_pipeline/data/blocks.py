"""The blocks of items that students are given whole."""

import numpy as np
import pandas as pd

from naep_pipeline.data.assessment import Assessment, Status

_SHARED_TAKERS = 0.75


def item_blocks(assessment: Assessment) -> pd.Series:
    """Name each item's block, from the item table if that gives one for every item, and else from the booklets.

    In the booklets, a block's items go to the same students, give or take a few. It is named after its first item.

    Parameters
    ----------
    assessment : Assessment
        Its items, and who was given which.

    Returns
    -------
    Series
        Indexed by item, in the order of the item table.
    """
    items = assessment.items.set_index("item")
    if "block" in items and items["block"].notna().all():
        return items["block"].astype(str)
    status = assessment.status
    given = status != Status.NOT_PRESENTED if status.size else assessment.responses.notna()
    presented = given[items.index].to_numpy(np.float32)
    together = presented.T @ presented
    alike = together >= _SHARED_TAKERS * np.maximum.outer(together.diagonal(), together.diagonal())
    return items.index.to_series().groupby(alike.argmax(axis=1)).transform("min")
