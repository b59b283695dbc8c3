"""The groups of items that the item jackknife leaves out in turn."""

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.data import Assessment
from naep_pipeline.data.assessment import Status
from naep_pipeline.total_error.options import TotalErrorOptions

_FEWEST_BLOCKS = 5
_MOST_GROUPS = 30


def item_groups(assessment: Assessment, options: TotalErrorOptions) -> list[Booleans]:
    """A mask of the items for each group: the blocks if there are five or more, else items dealt out scale by scale."""
    if options.item_groups == "none":
        return []
    items = assessment.items
    group = _blocks(assessment)
    if options.item_groups == "items" or group.max() + 1 < _FEWEST_BLOCKS:
        group = np.argsort(np.argsort(pd.factorize(items["scale"])[0], kind="stable"))
    group = group % _MOST_GROUPS
    for scale, own in pd.Series(group).groupby(items["scale"].to_numpy()):
        if own.nunique() == 1:
            raise InputError(
                f"All items of scale {scale} fall in one group, so leaving it out would leave no scale. "
                'Set [total_error] item_groups to "items" or "none".'
            )
    return [group == number for number in range(group.max() + 1)]


def _blocks(assessment: Assessment) -> Integers:
    """From the item table, or else from the booklets: a block's items go to the same students, give or take a few."""
    if "block" in assessment.items and assessment.items["block"].notna().all():
        return pd.factorize(assessment.items["block"])[0]
    status = assessment.status
    presented = (status != Status.NOT_PRESENTED if status.size else assessment.responses.notna()).to_numpy(np.float32)
    together = presented.T @ presented
    alike = together >= 0.75 * np.maximum.outer(together.diagonal(), together.diagonal())
    return pd.factorize(alike.argmax(axis=1))[0]
