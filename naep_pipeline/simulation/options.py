"""The shape of a simulated assessment."""

from typing import Self

from pydantic import Field, model_validator

from naep_pipeline._core.options import Options

SCHOOL_SIZE = 50


class SimulationOptions(Options):
    """The defaults give one state. θ has mean 0 and SD 1 on each subscale before a jurisdiction's shift."""

    jurisdictions: int = Field(default=1, ge=1, le=500, description="The number of jurisdictions.")
    schools: int = Field(
        default=100, ge=4, le=20_000, multiple_of=2, description="Schools sampled in each jurisdiction."
    )
    students: int = Field(default=2_500, ge=40, le=500_000, description="Students sampled in all.")
    schools_per_sampled_school: int = Field(
        default=40, ge=2, le=200, description="The population's schools for each one sampled."
    )
    scales: int = Field(default=5, ge=1, le=12, description="The number of subscales.")
    items: int = Field(default=180, ge=2, le=10_000, description="The number of items.")
    blocks: int = Field(default=10, ge=2, le=1_000, description="Blocks of items. A booklet holds two.")
    questions: int = Field(
        default=60, ge=0, le=1_500, description="Of five contrasts each. Three in ten describe the school."
    )
    reporting_variables: int = Field(default=10, ge=1, le=10, description="The number of reporting variables.")
    correlation: float = Field(default=0.9, ge=0, lt=1, description="Between subscales, of the residuals.")
    school_share: float = Field(
        default=0.1, ge=0, le=0.5, description="The variance's share from schools' effects that nothing explains."
    )
    skew: float = Field(default=0.0, ge=-1.5, le=1.5, description="Of the students' residuals.")
    variance_ratio: float = Field(
        default=1.0, gt=0, description="Of residual variances: boys to girls, and GROUP A to the others."
    )
    item_variation: float = Field(
        default=0.0, ge=0, le=1, description="The SD of an item's own shift, for the jurisdiction and each group."
    )
    selection: float = Field(
        default=0.0, ge=0, le=0.5, description="How fast a student's log chance of selection falls with θ."
    )
    location: float = Field(default=0.0, ge=-4, le=4, description="The mean θ. The items stay centred on 0.")
    bimodality: float = Field(default=0.0, ge=0, lt=1, description="The variance's share that lies between two modes.")
    slope: float = Field(default=1.0, ge=0.1, le=4, description="Multiplies every item's slope.")
    routes: int = Field(
        default=0, ge=0, description="The last blocks, of rising difficulty, to which a first block's total routes."
    )
    oversampling: float = Field(
        default=1.0, ge=1, le=1_000, description="The sampling rate of every fifth stratum, over that of the rest."
    )
    oversampled_sd: float = Field(default=1.0, gt=0, description="Multiplies the residual SD in those strata.")
    secondary_effect: float = Field(
        default=0.0, ge=-1, le=1, description="On every subscale, of two variables that are not reported."
    )
    subscale_effect: float = Field(
        default=0.0, ge=-1, le=1, description="On the first subscale, of SEX and two variables that are not reported."
    )

    @property
    def has_oversample(self) -> bool:
        """Whether every fifth stratum forms a group of its own."""
        return self.oversampling != 1 or self.oversampled_sd != 1

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if not 1 <= self.students / self.jurisdictions / self.schools <= SCHOOL_SIZE:
            raise ValueError(f"students must come to between 1 and {SCHOOL_SIZE} a school")
        if self.routes == 1 or self.routes >= self.blocks:
            raise ValueError("routes must be 0, or from 2 to one fewer than blocks")
        if self.has_oversample and self.schools < 10:
            raise ValueError("an oversampled group needs 10 schools or more")
        return self


PRESETS = {
    "sample": SimulationOptions(
        jurisdictions=3, schools=40, students=3_000, scales=3, items=54, blocks=6, questions=10, reporting_variables=4
    ),
    "state": SimulationOptions(),
    "national": SimulationOptions(
        jurisdictions=52, schools=124, students=180_000, questions=300, schools_per_sampled_school=10
    ),
}
