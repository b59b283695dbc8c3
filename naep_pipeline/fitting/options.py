"""Everything that decides an assessment's plausible values, but its data."""

from collections.abc import Sequence

from pydantic import Field

from naep_pipeline._core.options import Options
from naep_pipeline.calibration import CalibrationOptions
from naep_pipeline.imputation import PlausibleValueOptions, ScaleOptions
from naep_pipeline.latent_regression import PopulationModelOptions
from naep_pipeline.linking import TrendOptions


class FitOptions(Options):
    """The options of each stage from calibration to the reporting scales. `Spec.fit_options` gives a spec's."""

    calibration: CalibrationOptions = Field(
        default_factory=CalibrationOptions, description="How item parameters are estimated."
    )
    trend: TrendOptions = Field(default_factory=TrendOptions, description="How an earlier year, if any, is linked to.")
    conditioning: PopulationModelOptions = Field(
        default_factory=PopulationModelOptions, description="The population model."
    )
    key_terms: Sequence[str | tuple[str, ...]] = Field(
        default_factory=list, description="The variables and crossings that tables need in that model."
    )
    plausible_values: PlausibleValueOptions = Field(
        default_factory=PlausibleValueOptions, description="How plausible values are drawn."
    )
    seed: int = Field(default=0, ge=0, description="Of the plausible values.")
    scales: dict[str, ScaleOptions] = Field(default_factory=dict, description="The reporting scales, by name.")
