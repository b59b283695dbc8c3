"""The `[report]` table of a spec."""

from collections.abc import Iterable
from itertools import combinations
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from naep_pipeline._core.options import Options
from naep_pipeline.data import DesignOptions, expand

Adjustment = Literal["benjamini-hochberg", "benjamini-yekutieli", "bonferroni", "none"]
Kind = Literal["groups", "jurisdictions", "part_whole", "gaps"]
Label = Annotated[str, Field(coerce_numbers_to_str=True)]  # a group without a value label goes by its number
JURISDICTION = "jurisdiction"


class Gap(Options):
    """`group` minus `versus`, compared between the groups of `across`, or between jurisdictions."""

    variable: str = Field(description="The variable whose groups form the gap.")
    group: Label = Field(description="The gap is this group's result less that of `versus`.")
    versus: Label = Field(description="The group that is subtracted.")
    across: str = Field(default=JURISDICTION, description="The variable between whose groups the gap is compared.")

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if self.group == self.versus or self.variable == self.across:
            raise ValueError("a gap needs two different groups, and another variable in `across`")
        return self


class Family(Options):
    """The comparisons that match every list given here are adjusted together."""

    name: str = Field(min_length=1, description="The family's name in the tables.")
    kind: list[Kind] | None = Field(default=None, description="The kinds of comparison that belong.")
    jurisdiction: list[Label] | None = Field(default=None, description="The jurisdictions whose comparisons belong.")
    scale: list[str] | None = Field(default=None, description="The scales whose comparisons belong.")
    variable: list[str] | None = Field(default=None, description="The variables whose comparisons belong.")
    statistic: list[str] | None = Field(default=None, description="The statistics whose comparisons belong.")
    involving: list[Label] | None = Field(default=None, description="Groups, one of which must be on either side.")


class Regression(Options):
    """Linear in `scale`; logistic for reaching `at_or_above`, or for being in the `event` group of `outcome`."""

    name: str | None = Field(default=None, description="The model's name in the tables. By default, its formula.")
    scale: str | None = Field(default=None, description="The outcome. By default the composite, or the only scale.")
    predictors: list[str] = Field(default_factory=list, description="Categorical predictors.")
    continuous: list[str] = Field(default_factory=list, description="Numeric predictors.")
    predictor_scales: list[str] = Field(default_factory=list, description="Scales that are predictors.")
    reference: dict[str, Label] = Field(
        default_factory=dict, description="Each categorical predictor's reference group."
    )
    at_or_above: str | float | None = Field(
        default=None, description="A level or score, for a logistic model of reaching it."
    )
    outcome: str | None = Field(default=None, description="A background variable, for a logistic model of `event`.")
    event: Label | None = Field(default=None, description="The group of `outcome` whose odds are modelled.")

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if (self.outcome is None) != (self.event is None):
            raise ValueError("`outcome` and `event` go together: a variable, and the group whose odds are modelled")
        if self.outcome and (self.scale or self.at_or_above is not None):
            raise ValueError("give `outcome` or `scale`, not both; a scale that predicts goes in `predictor_scales`")
        if stray := set(self.reference) - set(self.predictors):
            raise ValueError(f"`reference` names {min(stray)!r}, which is not in `predictors`")
        return self

    @property
    def categorical(self) -> list[str]:
        """The predictors that are not also listed as continuous."""
        return [name for name in self.predictors if name not in self.continuous]


class Correlation(Options):
    """Every pair among the scales (all of them by default) and continuous variables, within each group of `by`."""

    scales: list[str] | None = Field(default=None, description="The scales to correlate. By default, all.")
    continuous: list[str] = Field(default_factory=list, description="Numeric variables to correlate too.")
    by: list[str] = Field(default_factory=list, description="Variables within whose groups to correlate as well.")


class ReportOptions(Options):
    """The tables to make, their reporting rules and their tests. Thresholds left as None follow the design's preset."""

    by: list[str] = Field(default_factory=list, description="The reporting variables, with one table each.")
    cross: list[Annotated[list[str], Field(min_length=2)]] = Field(
        default_factory=list, description="Lists of variables to cross."
    )
    exclude_groups: list[Label] = Field(default_factory=list, description="Labels to treat like a missing answer.")
    aggregates: dict[str, Annotated[list[Label], Field(min_length=1)]] = Field(
        default_factory=dict, description="Further populations, each made of jurisdictions."
    )
    percentiles: list[Annotated[float, Field(gt=0, lt=100)]] = Field(
        default_factory=lambda: [10.0, 25, 50, 75, 90], description="The percentiles to estimate."
    )
    achievement_levels: dict[str, float] = Field(default_factory=dict, description="Each level's cut score.")
    level_scales: list[str] | None = Field(
        default=None, description="The scales of those cuts. By default the composite, or the only one."
    )
    regressions: list[Regression] = Field(default_factory=list, description="Linear and logistic models to fit.")
    correlations: list[Correlation] = Field(default_factory=list, description="Sets of variables to correlate.")

    min_students: int | None = Field(default=None, ge=1, description="A smaller group is suppressed.")
    min_schools: int = Field(default=5, ge=1, description="A group in fewer schools is suppressed.")
    min_strata: int | None = Field(default=None, ge=1, description="A group in fewer strata is suppressed.")
    min_remainder: int = Field(
        default=0, ge=0, description="Suppresses a part where a whole less its parts leaves fewer students."
    )
    protect_below: int = Field(
        default=5, ge=5, description="Nothing that is published reveals a result for fewer students."
    )
    max_size_cv: float = Field(
        default=0.2, gt=0, description="A group whose size has a larger CV is flagged as unstable."
    )
    test_extreme_percentages: bool = Field(
        default=False, description="Whether percentages very near 0 or 100 are tested."
    )

    compare: list[str] | None = Field(default=None, description="The statistics to compare, with * patterns.")
    effect_sizes: bool = Field(default=False, description="Whether to add standardised differences of means.")
    versus_whole: list[str] = Field(
        default_factory=list, description="Variables whose groups are tested against their jurisdiction."
    )
    gaps: list[Gap] = Field(default_factory=list, description="Gaps to compare between groups or jurisdictions.")
    jurisdiction_pairs_by: list[str] = Field(
        default_factory=list, description="Variables in whose groups jurisdictions are compared too."
    )
    independent_jurisdictions: bool | None = Field(
        default=None, description="Whether jurisdictions are compared as independent samples."
    )
    max_pairwise_groups: int = Field(
        default=100, ge=2, description="The most groups of one variable that are compared in pairs."
    )
    alpha: float = Field(default=0.05, gt=0, lt=0.5, description="The level of tests, and one minus that of intervals.")
    adjustment: Adjustment = Field(default="benjamini-hochberg", description="The adjustment for multiple comparisons.")
    families: list[Family] = Field(default_factory=list, description="Families of tests, in place of the default ones.")

    @field_validator("percentiles")
    @classmethod
    def _ascending(cls, percentiles: list[float]) -> list[float]:
        return sorted(set(percentiles))

    @field_validator("achievement_levels")
    @classmethod
    def _by_cut(cls, levels: dict[str, float]) -> dict[str, float]:
        if len(set(levels.values())) < len(levels):
            raise ValueError("two achievement levels have the same cut score")
        return dict(sorted(levels.items(), key=lambda level: level[1]))

    @field_validator("cross")
    @classmethod
    def _distinct(cls, cross: list[list[str]]) -> list[list[str]]:
        if any(len(set(names)) < len(names) for names in cross):
            raise ValueError("a variable cannot be crossed with itself")
        return cross

    @property
    def protected(self) -> int:
        """No published figure may reveal a result for fewer students than this."""
        return max(self.protect_below, self.min_remainder)

    @property
    def tables(self) -> list[tuple[str, ...]]:
        """The variables of each table of estimates, those that the comparisons need included."""
        single = [*self.by, *self.versus_whole, *self.jurisdiction_pairs_by]
        gaps = [(gap.variable,) if gap.across == JURISDICTION else (gap.across, gap.variable) for gap in self.gaps]
        return list(dict.fromkeys([*((name,) for name in single), *map(tuple, self.cross), *gaps]))

    @property
    def continuous(self) -> list[str]:
        """The background columns to read as numbers."""
        models: list[Regression | Correlation] = [*self.regressions, *self.correlations]
        return list(dict.fromkeys(name for model in models for name in model.continuous))

    @property
    def terms(self) -> list[tuple[str, ...]]:
        """Every main effect and crossing that a population model must hold for these tables to be unbiased."""
        needed = [*self.tables, *((name,) for name in self.continuous)]
        for model in self.regressions:
            needed += [(name,) for name in [*model.predictors, model.outcome] if name]
        for pairs in self.correlations:
            needed += [(name,) for name in pairs.by] + [(by, name) for by in pairs.by for name in pairs.continuous]
        parts = (part for names in needed for size in range(len(names)) for part in combinations(names, size + 1))
        return sorted({frozenset(part): part for part in parts}.values(), key=len)

    @property
    def variables(self) -> list[str]:
        """Every background column that the tables need."""
        return [term[0] for term in self.terms if len(term) == 1]

    def design_for(self, design: DesignOptions) -> DesignOptions:
        """The design, in which jurisdictions that are declared not to be independent share their strata."""
        if self.independent_jurisdictions is False and design.shared_strata is None:
            return design.model_copy(update={"shared_strata": True})
        return design

    def expanded(self, columns: Iterable[str]) -> Self:
        """The same options with the variables of `by` and its like spelled as in `columns`, `*` patterns expanded."""
        columns, keys = list(columns), ("by", "versus_whole", "jurisdiction_pairs_by")
        return self.model_copy(update={key: expand(getattr(self, key), columns, f"[report] {key}") for key in keys})
