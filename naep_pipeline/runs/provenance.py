"""What went into a run: hashes of its files and code, and the versions of its libraries."""

import hashlib
import json
import os
import platform
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import naep_pipeline
from naep_pipeline._core.errors import InputError
from naep_pipeline._core.options import InputFrame, Options

_SOURCES = (".py", ".html", ".css")
_LIBRARIES = ("numba", "numpy", "pandas", "pyarrow", "scipy")


def file_hash(path: Path) -> str:
    """The SHA-256 of a file's bytes, in hexadecimal."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def named_paths(options: Any) -> Iterator[Path]:
    """Every path in these options, however deep."""
    return (value for value in _values_in(options) if isinstance(value, Path))


def named_frames(options: Any) -> Iterator[InputFrame]:
    """Every frame in these options, however deep."""
    return (value for value in _values_in(options) if isinstance(value, InputFrame))


def _values_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Options | dict):
        value = list(dict(value).values())
    if isinstance(value, list | tuple):
        for part in value:
            yield from _values_in(part)
    else:
        yield value


def fingerprint(parts: Any, hashes: dict[str, str]) -> str:
    """One hash of these options, in which a file or frame stands for its contents, and of the code."""

    def plain(value: Any) -> Any:
        if isinstance(value, InputFrame):
            return value.sha256
        return hashes.get(str(value), str(value)) if isinstance(value, Path) else dict(value)

    return hashlib.sha256(json.dumps([versions(), parts], default=plain).encode()).hexdigest()


@cache
def versions() -> dict[str, str]:
    """The software that can change a result: our release and source, Python, the machine and the libraries."""
    folders = os.walk(Path(naep_pipeline.__file__).parent)
    sources = sorted(
        os.path.join(folder, name) for folder, _, names in folders for name in names if name.endswith(_SOURCES)
    )
    return {
        "naep-pipeline": naep_pipeline.__version__,
        "source_sha256": hashlib.sha256(b"".join(Path(name).read_bytes() for name in sources)).hexdigest(),
        "python": platform.python_version(),
        "machine": f"{platform.system()} {platform.machine()}",
    } | {name: version(name) for name in _LIBRARIES}
