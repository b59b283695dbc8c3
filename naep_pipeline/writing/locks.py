"""Locks between commands that share a folder. The system releases those of a process that dies."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from naep_pipeline._core.errors import InputError

WRITER_LOCK = ".writing.lock"


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Keep other writers out of a folder. One that comes second is refused, as it would replace the first's work."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the results.")
    with locked(folder / WRITER_LOCK, patience=0):
        yield


@contextmanager
def locked(file: Path, patience: float) -> Iterator[None]:
    """Hold a lock, after waiting for up to `patience` seconds. It leaves no file or empty folder behind."""
    from filelock import FileLock, Timeout

    new_folders = list(takewhile(lambda folder: not folder.exists(), file.parents))
    file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(file, timeout=patience)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another command is using {file.parent}. Wait until it has finished, or name another folder."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows keeps an open file, and there the library removes it on release
            file.unlink()
        lock.release()
        with suppress(OSError):
            for folder in new_folders:
                folder.rmdir()
