"""The spec: one options object for each stage."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, InstanceOf, SerializeAsAny, ValidationInfo, field_validator, model_validator

from naep_pipeline._core.errors import warn_of_no_effect
from naep_pipeline._core.options import Options, SpecPath
from naep_pipeline._core.toml_options import read_options, validate_options
from naep_pipeline.calibration import CalibrationOptions
from naep_pipeline.data import Assessment, Columns, DataOptions, DesignOptions, ItemOptions, read_assessment
from naep_pipeline.data.parameter_table import read_bank
from naep_pipeline.diagnostics import DiagnosticOptions
from naep_pipeline.direct_estimation import DirectOptions
from naep_pipeline.estimation import ReportOptions
from naep_pipeline.fitting import FitOptions
from naep_pipeline.imputation import PlausibleValueOptions, ScaleOptions
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent_regression import PopulationModelOptions
from naep_pipeline.linking.options import TrendOptions, Year, calendar_year
from naep_pipeline.reporting import OutputOptions
from naep_pipeline.reporting.provenance import MANIFEST
from naep_pipeline.standard_setting import StandardSettingOptions
from naep_pipeline.total_error import TotalErrorOptions

SavedRun = Annotated[SpecPath, AfterValidator(lambda path: path if path.name == MANIFEST else path / MANIFEST)]
"""A run's folder, which its manifest stands for among the inputs."""


class _Years(Options):
    years: dict[Year, dict[str, Any]] = Field(
        min_length=1, max_length=50, description="The keys that are particular to each year."
    )


class Spec(Options):
    """One analysis: its data, the options of each stage, and its tables.

    `load_spec` makes one. Each attribute is a key or table of the spec, which docs/spec.md lists and
    `Spec.model_fields` describes.

    Attributes
    ----------
    version, title, seed
        The spec's format, the report's title and the seed of the plausible values.
    year, earlier, trend
        In a trend: this year, the saved run or `Spec` of the year before, and how the two are linked.
    data, design, items
        The students' files, the sample design, and the item table with its scoring rules. `items` is None where the
        data hold plausible values.
    calibration, conditioning, plausible_values, scales
        The options of the models, and the reporting scales by name.
    report, output
        The tables, and the files that a run writes.
    diagnostics, standard_setting, direct_estimation, total_error
        Further analyses. The last three are None unless asked for.
    """

    version: Literal[1] = Field(default=1, description="Of the spec's format.")
    title: str = Field(default="Assessment results", description="Of the report.")
    seed: int = Field(default=0, ge=0, description="Of the plausible values.")
    year: Year | None = Field(default=None, description="The year of these data, in a trend.")
    earlier: SerializeAsAny[SavedRun | InstanceOf[Options] | None] = Field(
        default=None, description="The earlier year's saved run, or its Spec."
    )
    trend: TrendOptions = Field(default_factory=TrendOptions, description="How this year is linked to the earlier one.")
    data: DataOptions = Field(description="The students' files.")
    design: DesignOptions = Field(default_factory=DesignOptions, description="The weights and the sample design.")
    items: ItemOptions | None = Field(default=None, description="The item table and the scoring rules.")
    calibration: CalibrationOptions = Field(
        default_factory=CalibrationOptions, description="How item parameters are estimated."
    )
    diagnostics: DiagnosticOptions = Field(
        default_factory=DiagnosticOptions, description="Checks of the items and their models."
    )
    scales: dict[str, ScaleOptions] = Field(default_factory=dict, description="The reporting scales, by name.")
    conditioning: PopulationModelOptions = Field(
        default_factory=PopulationModelOptions, description="The population model."
    )
    plausible_values: PlausibleValueOptions = Field(
        default_factory=PlausibleValueOptions, description="How plausible values are drawn."
    )
    report: ReportOptions = Field(default_factory=ReportOptions, description="The tables, tests and reporting rules.")
    standard_setting: StandardSettingOptions | None = Field(default=None, description="Item maps and cut scores.")
    direct_estimation: DirectOptions | None = Field(
        default=None, description="Group results without plausible values, too."
    )
    total_error: TotalErrorOptions | None = Field(
        default=None, description="Standard errors that include model fitting and item sampling."
    )
    output: OutputOptions = Field(default_factory=OutputOptions, description="The files that a run writes.")

    @model_validator(mode="before")
    @classmethod
    def _chain_years(cls, values: Any, info: ValidationInfo) -> Any:
        """Each `[years.N]` changes the other keys for its year. The latest year's spec holds the one before it."""
        if not isinstance(values, Mapping) or "years" not in values:
            return values
        common, folder = dict(values), (info.context or {}).get("folder", Path())
        years = validate_options(_Years, {"years": common.pop("years")}, "[years]").years
        earlier = common.pop("earlier", None)
        if common.get("trend") and earlier is None and ["earlier" in keys for keys in years.values()] == [False]:
            warn_of_no_effect("[trend]", "there is only one year")
        for year in sorted(years, key=calendar_year):
            first = earlier is None and "earlier" not in years[year]
            own = merged(common | {"trend": {}} if first else common, years[year])  # the first has nothing to link to
            if own.get("year") is not None and str(own["year"]) != str(year):
                warn_of_no_effect(f"year = {own['year']!r}", "[years] names each year")
            earlier = validate_options(cls, {"earlier": earlier} | own | {"year": year}, f"[years.{year}]", folder)
        return {name: getattr(earlier, name) for name in earlier.model_fields_set}

    @field_validator("earlier", mode="before")
    @classmethod
    def _earlier_spec(cls, value: Any, info: ValidationInfo) -> Any:
        return cls.model_validate(value, context=info.context) if isinstance(value, Mapping) else value

    @model_validator(mode="after")
    def _dependent_jurisdictions_share_strata(self) -> Self:
        object.__setattr__(self, "design", self.report.design_for(self.design))
        return self

    @model_validator(mode="after")
    def _follows_a_year(self) -> Self:
        if self.earlier is None and self.trend != TrendOptions():
            raise ValueError("[trend] has nothing to link to. Name the saved run as `earlier`, or add [years]")
        if self.earlier is not None and None in (self.year, getattr(self.earlier, "year", "saved")):
            raise ValueError("a run that follows an `earlier` one needs its `year`. Add it above the first table")
        return self

    @model_validator(mode="after")
    def _one_source_of_scores(self) -> Self:
        supplied = [name for name, scale in self.scales.items() if scale.plausible_values]
        if self.items is not None and supplied:
            raise ValueError(f"scale {supplied[0]} names plausible_values, and [items] would draw new ones. Keep one")
        if self.items is None and (self.standard_setting or self.diagnostics != DiagnosticOptions()):
            raise ValueError("[diagnostics] and [standard_setting] are about items. Add [items], or remove them")
        if self.items is None and (self.direct_estimation or self.total_error):
            raise ValueError("[direct_estimation] and [total_error] fit models to items. Add [items], or remove them")
        if self.items is None and (not supplied or len(supplied) < len(self.scales)):
            raise ValueError("there is nothing to score. Add [items], or give every scale its plausible_values")
        return self

    def read_assessment(self) -> Assessment:
        """Read, join, check and score the columns that some stage needs.

        Returns
        -------
        Assessment
            Of this spec's own year. `check` also tests it against the models and tables.

        Raises
        ------
        InputError
            With a line for each fault in the data.
        """
        categorical, continuous = list(self.report.variables), list(self.report.continuous)
        if self.items is not None:
            model = self.conditioning
            categorical += [*model.variables, *model.direct, *(name for term in model.interactions for name in term)]
            categorical += [model.covariance_by] if model.covariance_by else []
            categorical += self.diagnostics.dif
            continuous += model.continuous
        supplied = {name: scale.plausible_values for name, scale in self.scales.items() if scale.plausible_values}
        columns = Columns(categorical=categorical, continuous=continuous, plausible_values=supplied)
        through_items = self.earlier is not None and self.trend.method != "equivalent-samples"
        fixed = None if through_items else self.calibration.fixed  # such a link refuses it

        def held(models: dict[str, str | None]) -> ItemParameters:
            assert fixed is not None
            return ItemParameters.from_frame(read_bank(fixed, models)[0], source=str(fixed))

        return read_assessment(self.data, self.design, self.items, columns, held if fixed else None)

    def key_terms(self, assessment: Assessment) -> list[tuple[str, ...]]:
        """The variables and crossings that the tables need in the population model."""
        return self.report.expanded(list(assessment.students)).terms

    def population_model(self) -> PopulationModelOptions:
        """`[conditioning]`, in which a variable that the report takes as a number is continuous too."""
        continuous = tuple(dict.fromkeys([*self.conditioning.continuous, *self.report.continuous]))
        return self.conditioning.model_copy(update={"continuous": continuous})

    def fit_options(self, assessment: Assessment) -> FitOptions:
        """What `fit_assessment` needs of the spec, with the report's terms in the population model."""
        return FitOptions.model_construct(  # the parts are valid already
            calibration=self.calibration,
            trend=self.trend,
            conditioning=self.population_model(),
            key_terms=self.key_terms(assessment),
            plausible_values=self.plausible_values,
            seed=self.seed,
            scales=self.scales,
        )


SpecSource = str | Path | Mapping[str, Any] | Spec


def merged(base: Any, change: Any) -> Any:
    """`change` laid over `base`, table by table."""
    if isinstance(base, Mapping) and isinstance(change, Mapping):
        return {**base, **{key: merged(base.get(key), value) for key, value in change.items()}}
    return change


def load_spec(source: SpecSource) -> Spec:
    """Read and validate a spec, without opening its data files.

    Parameters
    ----------
    source
        A TOML file, whose paths count from its folder. Or the same keys as a dictionary, whose paths count from the
        working directory, and which may hold a DataFrame in place of any data file. A `Spec` is returned as it is.

    Returns
    -------
    Spec
        With `[years]`, that of the latest year, which holds the one before it as `earlier`.

    Raises
    ------
    InputError
        With a line for each key that is unknown, missing or wrong.
    """
    if isinstance(source, Spec):
        return source
    return validate_options(Spec, source, "the spec") if isinstance(source, Mapping) else read_options(Spec, source)
