"""The `[calibration]` table of a spec."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from naep_pipeline._core.options import Options, SpecTable

_Normal = tuple[float, PositiveFloat]
_Correlation = Annotated[float, Field(gt=-1, lt=1)]
Learner = Literal["ridge", "random-forest", "gradient-boosting"]
_REPLACED_BY_NORMAL = {"logit_guessing": ["guessing_weight"], "logit_ceiling": ["ceiling_weight", "ceiling"]}


class PriorOptions(Options):
    """Each pair is a mean and an SD. An estimated prior takes its centre from the items themselves."""

    log_slope: _Normal | Literal["estimated", "none"] = Field(
        default="estimated", description="Mean and SD of the normal prior on ln a, with D = 1.7."
    )
    difficulty: _Normal | Literal["estimated", "none"] = Field(
        default="estimated", description="Mean and SD of the normal prior on b."
    )
    guessing_weight: float = Field(
        default=20.0, ge=0, description="Weight of a beta prior on c, whose mode is 1 / options."
    )
    logit_guessing: _Normal | None = Field(
        default=None, description="Mean and SD of a normal prior on logit c, in place of the beta prior."
    )
    ceiling_weight: float = Field(
        default=20.0, ge=0, description="Weight of a beta prior on d, whose mode is `ceiling`."
    )
    ceiling: float = Field(default=0.95, gt=0.5, lt=1, description="Mode of the beta prior on the upper asymptote d.")
    logit_ceiling: _Normal | None = Field(
        default=None, description="Mean and SD of a normal prior on logit d, in place of the beta prior."
    )
    max_slope: PositiveFloat | Literal["none"] = Field(
        default=4.0, description="A soft limit on a, which two copies of one item would pass."
    )

    def _idle_keys(self) -> dict[str, str]:
        return {
            key: f"{normal} takes the place of the beta prior"
            for normal, beta_keys in _REPLACED_BY_NORMAL.items()
            for key in beta_keys
            if getattr(self, normal)
        }


NamedPriors = Literal["estimated", "bilog", "none"]
BILOG = PriorOptions(log_slope=(0.0, 0.5), difficulty=(0.0, 2.0))  # with its optional prior on b switched on


class InformativePriorOptions(Options):
    """Where a normal prior on `(log a, b, logit c)` comes from. The residuals' keys are in that order."""

    pool: SpecTable | None = Field(default=None, description="A parameter table of 10 or more calibrated items.")
    predictions: SpecTable | None = Field(
        default=None, description="A table of `item` and any of its predicted a, b and c."
    )
    residual_sd: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = Field(
        default=None, description="SDs of the predictions' errors in ln a, b and logit c."
    )
    residual_correlations: tuple[_Correlation, _Correlation, _Correlation] = Field(
        default=(0.0, 0.0, 0.0), description="Correlations of those errors: a with b, a with c, and b with c."
    )
    features: SpecTable | None = Field(
        default=None, description="A table of item features, from which to learn the predictions."
    )
    learner: Learner = Field(default="ridge", description="The method that learns them.")

    def _idle_keys(self) -> dict[str, str]:
        return {} if self.features else {"learner": "there are no features to learn from"}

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
    """The `[calibration]` table: how item parameters are estimated, and which are held fixed."""

    fixed: SpecTable | None = Field(
        default=None, description="A table of item parameters to hold. They set the metric."
    )
    unanchored: list[str] = Field(
        default_factory=list, description="Scales meant to have a slope and intercept but no fixed item."
    )
    priors: NamedPriors | PriorOptions = Field(default="estimated", description="The priors on item parameters.")
    informative: InformativePriorOptions | None = Field(
        default=None, description="Priors from an item pool or from predictions."
    )
    populations: Literal["jurisdiction", "pooled"] = Field(
        default="jurisdiction", description="Who shares an ability distribution."
    )
    distribution: Literal["normal", "multinomial"] = Field(
        default="normal", description="The shape of each ability distribution."
    )
    subscales: Literal["joint", "separate"] = Field(
        default="joint", description="Whether subscales are calibrated together or, as in NAEP, one by one."
    )
    standard_errors: bool = Field(
        default=True, description="Whether to estimate the parameters' errors, which the plausible values then carry."
    )
    D: PositiveFloat = Field(default=1.7, description="The scaling constant of the estimated items.")
    nodes: Annotated[int, Field(ge=15, le=1001)] | None = Field(
        default=None, description="Quadrature points. By default, as many as the longest test needs."
    )
    tolerance: float = Field(
        default=1e-4, gt=0, le=1e-2, description="The largest remaining distance of a coefficient from the optimum."
    )
    max_iterations: int = Field(default=3000, ge=1, description="A fit that has not converged by then stops the run.")

    @property
    def is_joint(self) -> bool:
        """Whether subscales are calibrated together. A multinomial distribution is of one subscale."""
        return self.subscales == "joint" and self.distribution == "normal"

    def _idle_keys(self) -> dict[str, str]:
        return {} if self.fixed else {"unanchored": "no items are fixed"}
