"""The groups of items that the item jackknife leaves out in turn."""

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans
from naep_pipeline._core.errors import InputError
from naep_pipeline.data import Assessment
from naep_pipeline.data.blocks import item_blocks
from naep_pipeline.total_error.options import TotalErrorOptions

_FEWEST_BLOCKS = 5
_MOST_GROUPS = 30


def item_groups(assessment: Assessment, options: TotalErrorOptions) -> list[Booleans]:
    """A mask of the items for each group: the blocks if there are five or more, else items dealt out scale by scale."""
    if options.item_groups == "none":
        return []
    items = assessment.items
    group = pd.factorize(item_blocks(assessment))[0]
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
