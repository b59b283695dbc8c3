"""How students are scored."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from naep_pipeline._core.options import Options


class ScoreOptions(Options):
    """The normal prior serves `eap` and `map`. Every method keeps θ within `bounds`."""

    method: Literal["ml", "wl", "eap", "map"] = Field(default="wl", description="The estimator of θ.")
    prior_mean: float = Field(default=0.0, description="Of the normal prior on θ.")
    prior_sd: PositiveFloat = Field(default=1.0, description="Of the normal prior on θ.")
    bounds: tuple[float, float] | None = Field(default=None, description="The lowest and highest θ.")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.bounds and self.bounds[0] >= self.bounds[1]:
            raise ValueError("bounds are the lowest θ and then the highest")
        return self

    @property
    def range(self) -> tuple[float, float]:
        """The `bounds` or, by default, six prior SDs on each side of the prior mean."""
        half_width = 6 * max(self.prior_sd, 1)
        return self.bounds or (self.prior_mean - half_width, self.prior_mean + half_width)

    def _idle_keys(self) -> dict[str, str]:
        if self.bounds and self.method in ("ml", "wl"):
            return dict.fromkeys(["prior_mean", "prior_sd"], f"{self.method} has no prior, and the bounds are given")
        return {}
