"""The base of every stage's options."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Options(BaseModel):
    """Frozen options that refuse unknown keys. One subclass stands for one table of the spec."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def _from_spec_folder(path: Path, info: ValidationInfo) -> Path:
    return (Path((info.context or {}).get("folder", ".")) / path).resolve()


SpecPath = Annotated[Path, AfterValidator(_from_spec_folder)]
"""A file named in a spec: relative to the `folder` of the validation context, else to the working directory."""
