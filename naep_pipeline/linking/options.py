"""The linking methods, and the `[trend]` table of a spec."""

import re
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field, NonNegativeFloat

from naep_pipeline._core.options import Options

Method = Literal["mean-sigma", "mean-mean", "mean-gmean", "haebara", "stocking-lord"]
METHODS: tuple[Method, ...] = get_args(Method)
ROUTES = ("chain", "direct", "simultaneous")


def _year(label: object) -> int | str:
    text = str(label)
    if not re.fullmatch(r"[0-9]{1,4}([ -][\w -]{0,30}\w)?", text):
        raise ValueError('a year is a number, or text that starts with one, such as "2023-24" or "2017 digital"')
    return int(text) if text.isdecimal() else text


Year = Annotated[int | str, BeforeValidator(_year)]
Published = NonNegativeFloat | dict[str, NonNegativeFloat]
"""A linking error in score points: one for every scale, or one for each."""


def calendar_year(year: int | str) -> int:
    """The number that a year's label starts with: 2023 for "2023-24"."""
    return int(re.split("[ -]", str(year))[0])


class TrendOptions(Options):
    """How a year is linked to the one before it."""

    method: Literal["concurrent", "fixed", "equivalent-samples"] | Method = Field(
        default="concurrent", description="How this year is put on the earlier year's scale."
    )
    split: tuple[str, ...] = Field(
        default=(), description="Items scored in both years, with parameters of their own in each."
    )
    drop: tuple[str, ...] = Field(default=(), description="Items left out of this year altogether.")
    unit: str | None = Field(
        default=None,
        description="The item table's column of items that drift together; by default, blocks and testlets.",
    )
    linking_error: Literal["jackknife"] | Published = Field(
        default="jackknife", description="Estimated by the jackknife, or a published value in score points."
    )
    linking_error_since: dict[Year, Published] = Field(
        default_factory=dict, description="Published errors to further years, in place of the chain's sum."
    )
    families: Literal["single", "groups"] = Field(
        default="single", description="Whether tests between years are adjusted over a variable's groups."
    )
    earlier_year: Year | None = Field(default=None, description="The year of a saved run that states none.")

    def _idle_keys(self) -> dict[str, str]:
        if self.method == "equivalent-samples":
            return dict.fromkeys(["split", "unit"], "equivalent samples are linked without anchors")
        return {}
