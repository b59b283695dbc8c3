"""The `[diagnostics]` table of a spec."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from naep_pipeline._core.options import Options
from naep_pipeline.calibration import PriorOptions
from naep_pipeline.calibration.options import NamedPriors
from naep_pipeline.items import model_named


class Alternative(Options):
    """One refit of the sensitivity check. `models` maps a model to the one that replaces it."""

    models: dict[str, str] = Field(
        default_factory=dict, description="The item models to replace, each with its replacement."
    )
    priors: NamedPriors | PriorOptions | None = Field(default=None, description="Other priors on item parameters.")
    distribution: Literal["normal", "multinomial"] | None = Field(
        default=None, description="Another shape of ability distribution."
    )

    @field_validator("models")
    @classmethod
    def _known(cls, models: dict[str, str]) -> dict[str, str]:
        pairs = [(model_named(old, "it"), model_named(new, "it")) for old, new in models.items()]
        for old, new in pairs:
            if old.polytomous and not new.polytomous:
                raise ValueError(f"{new.name} is for right-or-wrong items and cannot replace {old.name}")
        return {old.name: new.name for old, new in pairs}


class DiagnosticOptions(Options):
    """The quick checks always run. `dif` lists variables, or maps each to its reference group."""

    distractors: bool = Field(default=False, description="Option statistics for every keyed item, not only weak ones.")
    blocks: bool = Field(default=False, description="Alpha, and the share who reach the end, for each block.")
    curves: bool = Field(default=False, description="Observed and fitted curves for every item, not only flagged ones.")
    s_x2: bool = Field(default=False, description="Orlando and Thissen's S-X² for each item.")
    m2: bool = Field(default=False, description="The M2 statistic of model fit, with its RMSEA.")
    dif: list[str] | dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = Field(
        default_factory=list, description="Variables to test for DIF, or each with its reference group."
    )
    sensitivity: bool | dict[str, Alternative] = Field(
        default=False, description="Refits under other models: the usual ones, or these by name."
    )

    min_biserial: float = Field(default=0.15, ge=0, lt=1, description="An item with a lower biserial is flagged.")
    max_missing_percent: float = Field(
        default=10.0, gt=0, le=100, description="An item that more students omit or do not reach is flagged."
    )
    max_rmsd: float = Field(default=0.12, gt=0, le=1, description="An item with a larger RMSD is flagged.")
    max_drift: float = Field(
        default=0.04, gt=0, le=1, description="A fixed item that drifts by a larger share of its score is flagged."
    )
    max_q3: float = Field(default=0.25, gt=0, le=1, description="A pair of items with a larger Q3 is flagged.")
