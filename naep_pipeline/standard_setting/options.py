"""The `[standard_setting]` table of a spec."""

from pydantic import Field

from naep_pipeline._core.errors import InputError, suggest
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
    booklet: SpecTable | None = Field(
        default=None, description="The ordered item booklet that the judges used, whose pages are kept."
    )
    angoff: SpecTable | None = Field(default=None, description="A file of judges' Angoff ratings.")


def check_scale(scale: str, known: list[str]) -> None:
    """Refuse a `scale` that the run does not report."""
    if scale not in known:
        raise InputError(
            f"Standard setting names the scale {scale!r}.{suggest(scale, known)} Use one of {', '.join(known)}."
        )
