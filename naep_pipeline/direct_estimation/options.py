"""The `[direct_estimation]` table of a spec."""

from typing import Literal

from pydantic import Field

from naep_pipeline._core.options import Options


class DirectOptions(Options):
    """The keys of `[direct_estimation]`. The table's presence asks for the estimates."""

    variance: Literal["taylor", "replicate"] = Field(default="taylor", description="The method for standard errors.")
