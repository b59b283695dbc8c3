"""The `[standard_setting]` table of a spec."""

from pydantic import Field

from naep_pipeline._core.options import Options, SpecTable


class StandardSettingOptions(Options):
    """The table's presence asks for the item map and the booklet; `bookmark` and `angoff` name files of ratings."""

    scale: str | None = Field(
        default=None, description="The scale of the cuts. By default the composite, or else the first."
    )
    response_probability: float = Field(
        default=0.65, gt=0, lt=1, description="The chance of success at which an item is mapped."
    )
    bookmark: SpecTable | None = Field(default=None, description="A file of judges' bookmarks.")
    angoff: SpecTable | None = Field(default=None, description="A file of judges' Angoff ratings.")
