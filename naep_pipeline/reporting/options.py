"""The `[output]` table of a spec."""

from typing import Literal

from pydantic import Field

from naep_pipeline._core.options import Options


class OutputOptions(Options):
    """The formats of the students' file, and how the page and the workbook name and round their figures."""

    plausible_values: tuple[Literal["parquet", "csv", "spss", "stata"], ...] = Field(
        default=("parquet",), description="The formats of the students' file."
    )
    labels: dict[str, str] = Field(default_factory=dict, description="What readers see for a variable, scale or level.")
    decimals: int | None = Field(
        default=None, ge=0, le=4, description="Of a score on the page. By default, by the scale's SD."
    )
