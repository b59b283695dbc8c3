"""The base of every stage's options, and the types of the files and frames that options name."""

import hashlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from naep_pipeline._core.errors import InputError, warn_of_no_effect


class Options(BaseModel):
    """Frozen options that refuse unknown keys. One subclass stands for one table of the spec."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def _idle_keys(self) -> dict[str, str]:
        """The keys that the other keys leave without effect, each with the reason."""
        return {}

    @model_validator(mode="after")
    def _warn_of_idle_keys(self) -> Self:
        for key, reason in self._idle_keys().items():
            if getattr(self, key) != type(self).model_fields[key].get_default(call_default_factory=True):
                warn_of_no_effect(key, reason)
        return self


class InputFrame:
    """A DataFrame that takes a file's place in a spec. Its `name`, for messages, is the spec's key.

    Only the name and the hash are written to a manifest, so one that is read back from there has no `contents`.
    """

    def __init__(self, name: str, sha256: str, contents: pd.DataFrame | None = None) -> None:
        self.name, self.sha256, self._contents = name, sha256, contents

    @classmethod
    def of(cls, frame: pd.DataFrame, name: str) -> Self:
        """Take a copy of the caller's frame, which later changes to that frame cannot reach."""
        contents = with_index_columns(frame).copy()
        return cls(name, _content_hash(contents), contents)

    @property
    def contents(self) -> pd.DataFrame:
        """The frame as it was given, with any named index among its columns."""
        if self._contents is None:
            raise InputError(
                f"{self.name} was a DataFrame, of which a saved run keeps only the hash. Run the spec again from "
                "Python, with that frame."
            )
        return self._contents

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return "a DataFrame"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputFrame) and (self.name, self.sha256) == (other.name, other.sha256)

    def __hash__(self) -> int:
        return hash((self.name, self.sha256))


def with_index_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Turn each named level of the index into a column, unless a column has that name already."""
    named = [level for level in frame.index.names if level is not None and level not in frame]
    return frame.reset_index(named) if named else frame


def _content_hash(frame: pd.DataFrame) -> str:
    """The SHA-256 of the headers, types and cells, in order. The index plays no part."""
    digest = hashlib.sha256()
    for header, column in frame.items():
        digest.update(repr((header, str(column.dtype), len(column))).encode())
        cells = column.astype(str) if column.dtype.kind == "O" else column  # a cell may be any object, such as a list
        digest.update(pd.util.hash_pandas_object(cells, index=False).to_numpy().tobytes())
    return digest.hexdigest()


def _from_spec_folder(path: Path, info: ValidationInfo) -> Path:
    return (Path((info.context or {}).get("folder", ".")) / path).resolve()


def _file_or_frame(value: Any, info: ValidationInfo) -> Path | InputFrame:
    if isinstance(value, str | PathLike):
        return _from_spec_folder(Path(value), info)
    if isinstance(value, pd.DataFrame):
        return InputFrame.of(value, str(info.field_name))
    if isinstance(value, Mapping) and set(value) == {"frame", "sha256"}:
        return InputFrame(value["frame"], value["sha256"])
    if isinstance(value, InputFrame):
        return value
    raise ValueError("it should be a file's name or, from Python, a DataFrame")


def _for_manifest(table: Path | InputFrame) -> Any:
    return {"frame": table.name, "sha256": table.sha256} if isinstance(table, InputFrame) else table


SpecPath = Annotated[Path, AfterValidator(_from_spec_folder)]
"""A file named in a spec: relative to the `folder` of the validation context, else to the working directory."""

SpecTable = Annotated[
    Path | InputFrame, PlainValidator(_file_or_frame), PlainSerializer(_for_manifest, when_used="json")
]
"""A table of data in a spec: a file, found as a `SpecPath` is, or a DataFrame."""
