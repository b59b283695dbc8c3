"""The `[data]`, `[design]` and `[items]` tables of a spec."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from naep_pipeline.options import Options, SpecPath

Codes = list[int | float | str]
Paths = SpecPath | Annotated[list[SpecPath], Field(min_length=1)]
Names = Annotated[str | list[str], Field(min_length=1)]

_CONVENTIONS = {
    "naep": {"omitted": "fractional", "not_reached": "ignore", "first_trailing_blank": "not-reached"},
    "timss": {"omitted": "wrong", "not_reached": "ignore-in-calibration", "first_trailing_blank": "omitted"},
    "pisa": {"omitted": "wrong", "not_reached": "ignore", "first_trailing_blank": "omitted"},
}
_CONVENTIONS["pirls"] = _CONVENTIONS["pisa-2012"] = _CONVENTIONS["timss"]


class TableOptions(Options):
    """How to open a file, where it does not say so itself."""

    sheet: str | None = None
    encoding: str | None = None


class FileOptions(TableOptions):
    layout: SpecPath | None = None


class JoinOptions(FileOptions):
    """One `[[data.joins]]`. `on` names the keys, or maps the students' column to the joined file's."""

    file: Paths
    on: Annotated[str | list[str] | dict[str, str], Field(min_length=1)]
    cardinality: Literal["many-to-one", "one-to-one", "many-to-many"] = "many-to-one"
    prefix: str = ""
    min_match_rate: float = Field(default=0.5, gt=0, le=1)


class LongOptions(FileOptions):
    """`[data.responses]`: a row for each student and item. Without `file`, the students' file itself is long."""

    file: Paths | None = None
    id: Names | None = None
    item: str = "item"
    response: str = "response"


class StudentOptions(Options):
    """The keys of `[data]` that name no file."""

    id: Names | None = None
    jurisdiction: str | None = None
    keep: dict[str, Annotated[Codes, Field(min_length=1)]] = Field(default_factory=dict)
    labels: dict[str, dict[str, str]] = Field(default_factory=dict)
    missing: dict[str, Codes] = Field(default_factory=dict)
    as_given: list[str] = Field(default_factory=list)  # columns whose odd-looking values are meant


class DataOptions(FileOptions, StudentOptions):
    students: Paths
    responses: LongOptions | None = None
    joins: list[JoinOptions] = Field(default_factory=list)


class DesignOptions(Options):
    """What is left as None follows `preset`, which `estimation` resolves."""

    preset: Literal["naep", "timss", "pirls", "pisa"] | None = None
    method: Literal["jk2", "jk2-full", "jk1", "brr", "fay", "bootstrap"] | None = None
    weight: str | None = None
    replicate_weights: str | list[str] | None = None
    stratum: str | None = None
    unit: str | None = None
    school: str | None = None
    shared_strata: bool | None = None  # whether a stratum's code means one stratum in every jurisdiction
    fay_factor: float | None = Field(default=None, ge=0, lt=1)
    multiplier: float | None = Field(default=None, gt=0)
    sampling_variance: Literal["first", "all"] | None = None
    degrees_of_freedom: Literal["johnson-rust", "satterthwaite", "replicates", "combined"] | None = None
    percentile_intervals: Literal["averaged", "standard-error"] | None = None


class ScoringOptions(Options):
    """The keys of `[items]` that name no file. What is left as None follows `rules`, and that the design's preset."""

    rules: Literal["naep", "timss", "pirls", "pisa", "pisa-2012"] | None = None
    omitted: Literal["fractional", "wrong", "ignore"] | None = None
    not_reached: Literal["ignore", "wrong", "ignore-in-calibration"] | None = None
    omitted_codes: Codes = Field(default_factory=list)
    not_reached_codes: Codes = Field(default_factory=list)
    not_presented_codes: Codes = Field(default_factory=list)
    blanks: Literal["not-presented", "by-position"] | None = None
    first_trailing_blank: Literal["not-reached", "omitted"] | None = None
    booklet: str | None = None
    booklets: dict[str, list[int | str | list[int | str]]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.booklet) != bool(self.booklets):
            raise ValueError("booklet and booklets go together: the first names the column, the second the blocks")
        codes = [str(code) for codes in self.special_codes().values() for code in set(codes)]
        if len(set(codes)) < len(codes):
            raise ValueError("a code may be in only one of omitted_codes, not_reached_codes and not_presented_codes")
        return self

    def resolved(self, preset: str | None) -> Self:
        rules = self.rules or preset or "naep"
        chosen = {key: getattr(self, key) or value for key, value in _CONVENTIONS[rules].items()}
        return self.model_copy(update={"rules": rules, **chosen})

    def special_codes(self) -> dict[str, Codes]:
        return {
            "OMITTED": self.omitted_codes,
            "NOT_REACHED": self.not_reached_codes,
            "NOT_PRESENTED": self.not_presented_codes,
        }


class ItemOptions(TableOptions, ScoringOptions):
    table: SpecPath
