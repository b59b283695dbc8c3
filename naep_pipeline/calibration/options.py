"""The `[calibration]` table of a spec."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from naep_pipeline.options import Options, SpecPath

_Normal = tuple[float, PositiveFloat]
_Correlation = Annotated[float, Field(gt=-1, lt=1)]
Learner = Literal["ridge", "random-forest", "gradient-boosting"]


class PriorOptions(Options):
    """Each pair is a mean and an SD. The defaults are BILOG's, with its optional prior on b switched on."""

    log_slope: _Normal | Literal["none"] = (0.0, 0.5)  # of a as stated with D = 1.7
    difficulty: _Normal | Literal["none"] = (0.0, 2.0)
    guessing_weight: float = Field(default=20.0, ge=0)  # of a beta prior whose mode is 1 / options
    logit_guessing: _Normal | None = None  # takes the beta prior's place
    ceiling_weight: float = Field(default=20.0, ge=0)  # of a beta prior whose mode is `ceiling`
    ceiling: float = Field(default=0.95, gt=0.5, lt=1)
    logit_ceiling: _Normal | None = None  # takes the beta prior's place
    max_slope: PositiveFloat | Literal["none"] = 4.0  # a soft limit on a, which two copies of one item would pass


class InformativePriorOptions(Options):
    """Where a normal prior on `(log a, b, logit c)` comes from. The residuals' keys are in that order."""

    pool: SpecPath | None = None
    predictions: SpecPath | None = None
    residual_sd: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    residual_correlations: tuple[_Correlation, _Correlation, _Correlation] = (0.0, 0.0, 0.0)  # ab, ac, bc
    features: SpecPath | None = None
    learner: Learner = "ridge"

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.predictions and self.features:
            raise ValueError("give predictions, or features to learn them from, not both")
        if not self.predictions and (self.residual_sd or any(self.residual_correlations)):
            raise ValueError("residual_sd and residual_correlations describe predictions. Add those, or remove these")
        if any(self.residual_correlations) and not self.residual_sd:
            raise ValueError("residual_correlations needs residual_sd")
        if not self.pool and not self.residual_sd:
            raise ValueError("give a pool of calibrated items, or predictions with their residual_sd")
        return self


class CalibrationOptions(Options):
    fixed: SpecPath | None = None
    unanchored: list[str] = Field(default_factory=list)  # scales with a slope and intercept but no fixed item
    priors: Literal["bilog", "none"] | PriorOptions = "bilog"
    informative: InformativePriorOptions | None = None
    populations: Literal["jurisdiction", "pooled"] = "jurisdiction"
    distribution: Literal["normal", "multinomial"] = "normal"
    standard_errors: bool = True
    D: PositiveFloat = 1.7
    nodes: Annotated[int, Field(ge=15, le=1001)] | None = None  # by default, as many as the longest test needs
    tolerance: float = Field(default=1e-4, gt=0, le=1e-2)
    max_iterations: int = Field(default=3000, ge=1)
