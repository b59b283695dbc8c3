"""A TOML file to validated options, with every fault named."""

import json
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, TypeVar, get_args

import pandas as pd
from pydantic import ValidationError

from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline._core.options import InputFrame, Options

_Options = TypeVar("_Options", bound=Options)


class OptionsError(InputError):
    """`remainder` is the options without the keys at fault, if those can stand, so that checking can go on."""

    def __init__(self, message: str, remainder: Options | None = None) -> None:
        super().__init__(message)
        self.remainder = remainder


def read_options(kind: type[_Options], path: str | Path) -> _Options:
    """Paths in the file count from its folder."""
    path = Path(path)
    try:
        content = path.read_bytes()
        values = tomllib.loads(content.decode(json.detect_encoding(content)))  # PowerShell's `>` writes UTF-16
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}), as TOML must be. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Put text in double quotes, and write paths with forward slashes."
        ) from None
    return validate_options(kind, values, str(path), path.parent)


def validate_options(kind: type[_Options], values: Mapping[str, Any], source: str, folder: Path = Path()) -> _Options:
    """Turn keys into options, or raise an `OptionsError` with a line for each key of `source` that is at fault."""
    values = _with_named_frames(values, [])
    try:
        return kind.model_validate(values, context={"folder": folder})
    except ValidationError as error:
        faults: dict[str, list[str]] = {}
        sound, remainder = deepcopy(dict(values)), None
        for fault in error.errors():
            keys, place, message = _describe(kind, values, fault)
            faults.setdefault(place, []).append(message)
            with suppress(LookupError, TypeError):
                del reduce(getitem, keys[:-1], sound)[keys[-1]]
    with suppress(ValidationError):
        remainder = kind.model_validate(sound, context={"folder": folder})
    lines = [f"In {source}, {place}{'; or '.join(dict.fromkeys(messages))}" for place, messages in faults.items()]
    raise OptionsError("\n".join(line if line[-1] in ".?" else line + "." for line in lines), remainder)


def _with_named_frames(value: Any, keys: list[str]) -> Any:
    """The same keys, with each DataFrame named by those that lead to it, as in `[data.joins #2] file`."""
    if isinstance(value, pd.DataFrame):
        return InputFrame.of(value, _place(keys))
    if isinstance(value, Mapping):
        return {key: _with_named_frames(part, [*keys, str(key)]) for key, part in value.items()}
    if isinstance(value, list | tuple) and any(isinstance(part, pd.DataFrame | Mapping) for part in value):
        *tables, key = keys
        numbered = [f"{key} #{number}" for number in range(1, len(value) + 1)] if len(value) > 1 else [key]
        return [_with_named_frames(part, [*tables, own]) for part, own in zip(value, numbered, strict=True)]
    return value


def _place(keys: list[str]) -> str:
    return f"[{'.'.join(keys[:-1])}] {keys[-1]}" if len(keys) > 1 else "".join(keys)


def _describe(kind: type[Options], values: Any, fault: Mapping[str, Any]) -> tuple[list[str], str, str]:
    """The keys that lead to a fault, its place in words, and what is wrong there."""
    keys = []
    for part in fault["loc"]:  # pydantic's own labels for the members of a union are left out
        if isinstance(values, Mapping) and part in values:
            keys.append(str(part))
            values = values[part]
        elif isinstance(values, list) and isinstance(part, int) and part < len(values):
            values = values[part]
    if fault["type"] == "missing" and isinstance(fault["loc"][-1], str):
        keys.append(fault["loc"][-1])
    place = _place(keys)
    if fault["type"] == "extra_forbidden":
        return keys, place, f" is not a known key.{suggest(keys[-1], _known_keys(kind)) or ' Remove it.'}"
    if fault["type"] == "missing":
        return keys, place, " is missing or incomplete. Add it."
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if isinstance(values, Mapping):
        return keys, f"{place}: " if place else "", message
    return keys, f"{place} is {values!r}: ", message


def _known_keys(annotation: Any) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, Options):
        for name, field in annotation.model_fields.items():
            yield name
            yield from _known_keys(field.annotation)
    for argument in get_args(annotation):
        yield from _known_keys(argument)
