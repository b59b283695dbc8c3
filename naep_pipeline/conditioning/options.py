"""The keys of a spec's `[conditioning]` table that choose the predictors."""

from typing import Annotated, Literal

from pydantic import Field

from naep_pipeline._core.options import Options


class ConditioningOptions(Options):
    """Which background variables enter the population model, and how they are reduced."""

    variables: tuple[str, ...] = Field(default=(), description="Categorical conditioning variables.")
    continuous: tuple[str, ...] = Field(default=(), description="Numeric conditioning variables.")
    interactions: tuple[Annotated[tuple[str, ...], Field(min_length=2, max_length=3)], ...] = Field(
        default=(), description="Lists of two or three variables to cross."
    )
    direct: tuple[str, ...] = Field(default=(), description="Key variables, beside those that the report names.")
    key_variables: Literal["direct", "components"] = Field(
        default="direct", description="Whether key variables enter directly or, as in NAEP, in components."
    )
    reduction: Literal["correlation", "covariance", "lasso"] = Field(
        default="correlation", description="How the other contrasts are reduced."
    )
    variance_retained: float = Field(
        default=0.9, gt=0, le=1, description="The share of variance that the components keep. NAEP's is 0.9."
    )
    max_components_per_student: float = Field(
        default=0.05, gt=0, le=0.5, description="Caps the components in a small sample."
    )
    min_students: int = Field(
        default=5, ge=1, description="A rarer category is dropped as near-constant, unless direct."
    )
    collinearity: float = Field(
        default=1e-4, gt=0, lt=0.5, description="The least 1 - R² of a contrast on those before it."
    )

    def _idle_keys(self) -> dict[str, str]:
        return {"variance_retained": "the lasso forms no components"} if self.reduction == "lasso" else {}
