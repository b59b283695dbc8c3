"""Files that are written whole or not at all, and never over a file that the command reads."""

import errno
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

from naep_pipeline._core.errors import InputError, OutputError
from naep_pipeline.writing.locks import WRITER_LOCK, sole_writer

_PARTIAL = ".part"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_whole(contents: Mapping[Path, bytes]) -> None:
    """Write each file beside its place. They take their places only once all are complete."""
    staged: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            with explaining_failure(path):
                if path.exists() and not path.is_file():  # a pipe or a device can only be written to
                    path.write_bytes(content)
                    continue
                require_replaceable([path])
                target = path.resolve()
                target.parent.mkdir(parents=True, exist_ok=True)
                staged[target] = target.with_name(f".{token_hex(6)}{_PARTIAL}")
                staged[target].write_bytes(content)
                if target.exists():
                    shutil.copymode(target, staged[target])
        for target, partial in staged.items():
            with explaining_failure(target):
                partial.replace(target)
    finally:
        for partial in staged.values():
            partial.unlink(missing_ok=True)


def write_new_folder(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write these files, by their names within it, into a folder that is new or empty."""
    with explaining_failure(folder), sole_writer(folder):
        require_empty(folder)
        write_whole({folder / name: content for name, content in contents.items()})


def require_empty(folder: Path) -> None:
    """Refuse a folder that holds any file, apart from what an interrupted command of ours left."""
    if folder.is_file() or any(holds_content(path) for path in folder.rglob("*")):
        raise InputError(f"{folder} is not empty and will not be overwritten. Name a new or empty folder.")


def holds_content(path: Path) -> bool:
    """Whether this is a file, and neither a lock nor one that was never finished."""
    return path.is_file() and path.name != WRITER_LOCK and path.suffix != _PARTIAL


def require_distinct(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse to write over an input, under any of its names."""
    present = [path for path in inputs if path.exists()]
    for output in outputs:
        if output.exists() and any(map(output.samefile, present)):
            raise InputError(
                f"{output} is one of the inputs and will not be overwritten. Name another place for the results, or "
                "read a copy of that file."
            )


def require_replaceable(paths: Iterable[Path]) -> None:
    """Windows lets nobody replace a file that Excel has open. Opening it for writing finds that out in good time."""
    for path in paths:
        if path.is_file():
            with explaining_failure(path), path.open("r+b"):
                pass


@contextmanager
def explaining_failure(place: Path) -> Iterator[None]:
    """Turn the system's refusal to write into a message with a remedy."""
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        if error.errno in _NO_ROOM:
            remedy = "Free some space, or name a place on another disk."
        elif isinstance(error, PermissionError):
            place = error.filename or place
            remedy = "Close it if it is open in Excel or another program, or check its permissions."
        else:
            remedy = "Check the path and the free space."
        cause = error.strerror or error
        raise OutputError(f"Cannot write {place}: {cause}. Earlier results are as they were. {remedy}") from error
