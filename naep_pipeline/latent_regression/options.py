"""The whole `[conditioning]` table of a spec: the predictors, and the model fitted to them."""

from typing import Annotated, Literal

from pydantic import Field

from naep_pipeline.conditioning.options import ConditioningOptions


class PopulationModelOptions(ConditioningOptions):
    """The keys of `[conditioning]`: those of the conditioning set, and those of the latent regression."""

    posterior: Literal["ep", "laplace", "gauss-hermite"] = Field(
        default="ep", description="The method for each student's posterior moments."
    )
    nodes: Annotated[int, Field(ge=3, le=61)] | None = Field(
        default=None, description="Points in each dimension, for gauss-hermite."
    )
    shrinkage: bool = Field(
        default=True, description="Whether to shrink the components' coefficients, by empirical Bayes."
    )
    promotion: bool = Field(
        default=True, description="Whether contrasts whose effects the shrinkage would lose enter unshrunk."
    )
    share_correlations: bool = Field(
        default=True, description="Whether small jurisdictions borrow the subscales' correlations from the others."
    )
    school_effects: bool = Field(
        default=True, description="Whether schools get random effects, where the design names them."
    )
    group_variances: bool = Field(
        default=True, description="Whether key variables' groups scale the residual variance."
    )
    covariance_by: str | None = Field(
        default=None, description="A variable whose groups each get a residual covariance matrix."
    )
    subscales: Literal["joint", "separate"] = Field(
        default="joint", description="Whether subscales are fitted together, or one by one."
    )
    tolerance: float = Field(
        default=1e-5, gt=0, le=1e-2, description="The largest remaining distance of a parameter from the optimum."
    )
    max_iterations: int = Field(default=500, ge=1, description="A fit that has not converged by then stops the run.")

    def _idle_keys(self) -> dict[str, str]:
        idle = super()._idle_keys()
        if self.posterior != "gauss-hermite":
            idle["nodes"] = 'the posterior is not "gauss-hermite"'
        if not self.shrinkage:
            idle["promotion"] = "nothing is shrunk"
        if self.subscales == "separate":
            idle["share_correlations"] = "the subscales are fitted separately"
        return idle
