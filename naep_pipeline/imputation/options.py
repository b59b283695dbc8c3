"""The `[plausible_values]` and `[scales]` tables of a spec."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from naep_pipeline._core.options import Options


class PlausibleValueOptions(Options):
    """The keys of `[plausible_values]`."""

    count: int = Field(default=20, ge=1, le=500, description="Plausible values for each student and scale.")
    draws: Literal["posterior", "normal"] = Field(
        default="posterior", description="From the true posterior or, as in NAEP, a normal one."
    )
    skewed_residuals: bool = Field(default=True, description="Whether posterior draws allow for skew and two modes.")


class ScaleOptions(Options):
    """A reporting scale: set to a `mean` and `sd`, or `slope * θ + intercept`, or read from the file's columns."""

    weight: PositiveFloat | None = Field(default=None, description="The scale's share of the composite.")
    mean: float | None = Field(default=None, description="The weighted mean to give the whole sample.")
    sd: PositiveFloat | None = Field(default=None, description="The weighted SD to give the whole sample.")
    slope: PositiveFloat | None = Field(default=None, description="Score points for each unit of θ.")
    intercept: float | None = Field(default=None, description="The score at θ = 0.")
    plausible_values: str | list[str] | None = Field(
        default=None, description="The columns that hold its values already, as a pattern or a list."
    )
    limits: tuple[float, float] | None = Field(default=None, description="The lowest and highest score.")

    @model_validator(mode="after")
    def _one_definition(self) -> Self:
        pairs = [(self.mean, self.sd), (self.slope, self.intercept), (self.plausible_values,) * 2]
        given = [pair for pair in pairs if pair != (None, None)]
        if len(given) > 1 or any(None in pair for pair in given):
            raise ValueError("give one of: mean and sd, slope and intercept, or plausible_values")
        if self.limits and self.limits[0] >= self.limits[1]:
            raise ValueError("limits are the lowest score and then the highest")
        return self

    def with_constants(self, slope: float, intercept: float) -> Self:
        """The same weight and limits, for the scale `slope * θ + intercept`."""
        return self.model_copy(update={"mean": None, "sd": None, "slope": slope, "intercept": intercept})
