"""The `[total_error]` table of a spec."""

from typing import Literal

from pydantic import Field

from naep_pipeline._core.options import Options


class TotalErrorOptions(Options):
    """The keys of `[total_error]`. The table's presence asks for the refits."""

    item_groups: Literal["blocks", "items", "none"] = Field(
        default="blocks", description="The items that the jackknife leaves out together."
    )
