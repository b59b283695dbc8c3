"""The `[data]`, `[design]` and `[items]` tables of a spec."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from naep_pipeline._core.options import Options, SpecPath, SpecTable
from naep_pipeline.data.programmes import NON_RESPONSE, PRESETS
from naep_pipeline.data.programmes.programme import Programme

USUAL_FAY_FACTOR = 0.5

Codes = list[int | float | str]
Paths = Annotated[list[SpecTable], Field(min_length=1)] | SpecTable
Names = Annotated[str | list[str], Field(min_length=1)]


class TableOptions(Options):
    """How to open a file, where it does not say so itself."""

    sheet: str | None = Field(default=None, description="The sheet of a workbook.")
    encoding: str | None = Field(default=None, description="The text encoding, such as cp1251.")


class FileOptions(TableOptions):
    """How to open a data file, which may need a second one to explain it."""

    layout: SpecPath | None = Field(default=None, description="A NAEP .fr2 layout, or a SAS catalog.")


class JoinOptions(FileOptions):
    """One `[[data.joins]]`. `on` names the keys, or maps the students' column to the joined file's."""

    file: Paths = Field(description="The file or files to join.")
    on: Annotated[str | list[str] | dict[str, str], Field(min_length=1)] = Field(
        description="The key columns, or a map from the students' columns to the file's."
    )
    cardinality: Literal["many-to-one", "one-to-one", "many-to-many"] = Field(
        default="many-to-one", description="How many students and rows may share a key."
    )
    prefix: str = Field(default="", description="Put before the file's column names.")
    min_match_rate: float = Field(
        default=0.5, gt=0, le=1, description="The least share of students that must find a row."
    )


class LongOptions(FileOptions):
    """`[data.responses]`: a row for each student and item. Without `file`, the students' file itself is long."""

    file: Paths | None = Field(default=None, description="The responses, with a row for each student and item.")
    id: Names | None = Field(default=None, description="The student's id in that file. By default, as in [data].")
    item: str = Field(default="item", description="The column of item names.")
    response: str = Field(default="response", description="The column of answers or scores.")


class StudentOptions(Options):
    """The keys of `[data]` that name no file."""

    id: Names | None = Field(default=None, description="The column or columns that identify a student.")
    jurisdiction: str | None = Field(default=None, description="The column of the state or country.")
    keep: dict[str, Annotated[Codes, Field(min_length=1)]] = Field(
        default_factory=dict, description="For each of these columns, the codes or labels to keep."
    )
    labels: dict[str, dict[str, str]] = Field(
        default_factory=dict, description="For each of these columns, the label of each code."
    )
    missing: dict[str, Codes] = Field(
        default_factory=dict, description="For each of these columns, the codes that mean missing."
    )
    as_given: list[str] = Field(default_factory=list, description="Columns whose odd-looking values are meant.")


class DataOptions(FileOptions, StudentOptions):
    """The `[data]` table: the students' files, who is kept, and what is joined to them."""

    students: Paths = Field(description="A file, a list of files, or a name with *. Several are stacked.")
    responses: LongOptions | None = Field(default=None, description="Responses in long form.")
    joins: list[JoinOptions] = Field(default_factory=list, description="School, teacher or other files to join.")


class DesignOptions(Options):
    """The `[design]` table: weights and replication. What is left as None follows `preset`."""

    preset: Literal["naep", "timss", "pirls", "pisa"] | None = Field(
        default=None, description="A programme whose conventions give the defaults."
    )
    method: Literal["jk2", "jk2-full", "jk1", "brr", "fay", "bootstrap"] | None = Field(
        default=None, description="The replication method."
    )
    weight: str | None = Field(default=None, description="The column of full-sample weights.")
    replicate_weights: str | list[str] | None = Field(
        default=None, description="Their columns, as a pattern or a list."
    )
    stratum: str | None = Field(default=None, description="The column of variance strata.")
    unit: str | None = Field(default=None, description="The column of sampling units within strata.")
    school: str | None = Field(default=None, description="The column of schools.")
    shared_strata: bool | None = Field(
        default=None, description="Whether a stratum's code means one stratum in every jurisdiction."
    )
    fay_factor: float | None = Field(
        default=None, ge=0, lt=1, description="The factor of Fay's method. By default 0.5."
    )
    multiplier: float | None = Field(
        default=None, gt=0, description="Of each replicate's squared deviation, in place of the method's."
    )
    sampling_variance: Literal["first", "all"] | None = Field(
        default=None, description="Which plausible values give the sampling variance."
    )
    degrees_of_freedom: Literal["johnson-rust", "satterthwaite", "replicates", "combined"] | None = Field(
        default=None, description="The rule for degrees of freedom."
    )
    standard_errors: Literal["smoothed", "replicated"] | None = Field(
        default=None, description="Of percentiles and levels: smoothed, or replicated as the programmes do."
    )
    percentile_intervals: Literal["averaged", "standard-error"] | None = Field(
        default=None, description="How a percentile's interval is formed, where its error is replicated."
    )

    @property
    def programme(self) -> Programme | None:
        """The conventions that `preset` names."""
        return PRESETS[self.preset] if self.preset else None

    @property
    def replication_method(self) -> str | None:
        """`method`, or else the programme's."""
        return self.method or (self.programme.method if self.programme else None)

    def usual_multiplier(self, count: int) -> float:
        """Of each squared deviation in the variance, where the method has `count` replicates."""
        method = self.replication_method
        if method == "bootstrap":
            return 1 / max(count - 1, 1)
        if method in ("brr", "fay"):
            fay_factor = 0.0 if method == "brr" else USUAL_FAY_FACTOR if self.fay_factor is None else self.fay_factor
            return 1 / (count * (1 - fay_factor) ** 2)
        return {"jk2": 1.0, "jk2-full": 0.5}.get(str(method), 1 - 1 / count)


class ScoringOptions(Options):
    """The keys of `[items]` that name no file. What is left as None follows `rules`, and that the design's preset."""

    rules: Literal["naep", "timss", "pirls", "pisa", "pisa-2012"] | None = Field(
        default=None, description="A programme whose treatment of missing responses gives the defaults."
    )
    omitted: Literal["fractional", "wrong", "ignore"] | None = Field(
        default=None, description="How an omitted item is scored."
    )
    not_reached: Literal["ignore", "wrong", "ignore-in-calibration"] | None = Field(
        default=None, description="How an item that was not reached is scored."
    )
    omitted_codes: Codes = Field(default_factory=list, description="Codes that mean omitted, on any item.")
    not_reached_codes: Codes = Field(default_factory=list, description="Codes that mean not reached, on any item.")
    not_presented_codes: Codes = Field(default_factory=list, description="Codes that mean not presented, on any item.")
    blanks: Literal["not-presented", "by-position"] | None = Field(
        default=None, description="What a blank response means."
    )
    first_trailing_blank: Literal["not-reached", "omitted"] | None = Field(
        default=None, description="What the first of a block's trailing blanks means."
    )
    booklet: str | None = Field(default=None, description="The column of booklets.")
    booklets: dict[str, list[int | str | list[int | str]]] = Field(
        default_factory=dict, description="Each booklet's blocks, in order."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.booklet) != bool(self.booklets):
            raise ValueError("booklet and booklets go together: the first names the column, the second the blocks")
        codes = [str(code) for codes in self.special_codes().values() for code in set(codes)]
        if len(set(codes)) < len(codes):
            raise ValueError("a code may be in only one of omitted_codes, not_reached_codes and not_presented_codes")
        return self

    def resolved(self, preset: str | None) -> Self:
        """The same rules, with the programme's in place of those left as None. `preset` is the design's."""
        rules = self.rules or preset or "naep"
        chosen = {key: getattr(self, key) or value for key, value in NON_RESPONSE[rules]._asdict().items()}
        return self.model_copy(update={"rules": rules, **chosen})

    def special_codes(self) -> dict[str, Codes]:
        """The codes that mean no answer, by the name of their `Status`."""
        return {
            "OMITTED": self.omitted_codes,
            "NOT_REACHED": self.not_reached_codes,
            "NOT_PRESENTED": self.not_presented_codes,
        }


class ItemOptions(TableOptions, ScoringOptions):
    """The `[items]` table: the item table, and the rules that score the responses."""

    table: SpecTable = Field(description="The item table, with a row for each item.")
