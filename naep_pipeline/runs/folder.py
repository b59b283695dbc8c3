"""The output folder: never someone else's, and never left half replaced.

A run is written to a staging folder under `students/`. Its files then change places with the last run's, under a
journal, so that an interruption at any point is undone. Files that users added stay where they are.

One command at a time may write, from its first check to its last file. Readers wait only for the exchange of files.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

from naep_pipeline._core.errors import InputError
from naep_pipeline.parallel import map_threads
from naep_pipeline.runs.manifest_files import MANIFEST, SAVED, read_manifest
from naep_pipeline.runs.provenance import file_hash
from naep_pipeline.writing.locks import locked, sole_writer
from naep_pipeline.writing.whole import explaining_failure, holds_content, require_distinct, require_replaceable

_STAGING = ".incoming-"
_JOURNAL = "journal.json"
_EXCHANGE_LOCK = ".exchange.lock"
_PATIENCE = 600  # seconds; a reader holds the lock while it loads a run


@contextmanager
def reading(folder: Path) -> Iterator[dict[str, Any]]:
    """Yield a saved run's manifest. No writer changes the run's files until the block ends."""
    with ExitStack() as stack:
        if folder.is_dir():
            with suppress(OSError):  # in a folder that we may not write to, we can only read
                stack.enter_context(_exchanging(folder))
        if _journals(folder):
            raise InputError(
                f"A command stopped while it replaced the files of {folder}, or is doing so now. Open the run as a "
                "user who may write to that folder, which restores it."
            )
        yield read_manifest(folder)


@contextmanager
def claimed(folder: Path, inputs: Collection[Path]) -> Iterator[dict[str, Any] | None]:
    """Take a folder for a run that reads `inputs`. Yield the manifest of the run that it holds, if any."""
    with ExitStack() as stack:
        with explaining_failure(folder):
            stack.enter_context(sole_writer(folder))
            with _exchanging(folder):
                earlier = _earlier_run(folder)
                for abandoned in folder.glob(f"students/{_STAGING}*"):
                    shutil.rmtree(abandoned)
        require_distinct([folder / name for name in _files_of(earlier)], inputs)
        _require_expendable(folder, earlier)
        yield earlier


@contextmanager
def replacing(folder: Path, earlier: dict[str, Any] | None) -> Iterator[Path]:
    """Yield an empty folder to write a run into. On success its files replace `earlier`'s in the claimed folder."""
    # Not tempfile.mkdtemp: on Windows, its owner-only permissions would follow the files to their places.
    staging = folder / "students" / f"{_STAGING}{token_hex(4)}"
    try:
        with explaining_failure(folder):
            (staging / "new").mkdir(parents=True)
            yield staging / "new"
            _require_expendable(folder, earlier)  # again, as a fit can take long
            with _exchanging(folder):
                _exchange(folder, staging, _files_of(earlier))
    finally:
        if not (staging / _JOURNAL).exists():
            shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):
            (folder / "students").rmdir()


def files_in(folder: Path) -> list[str]:
    """Every file under a folder, by its name within it."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _earlier_run(folder: Path) -> dict[str, Any] | None:
    """Refuse a folder that holds anything but a run of ours."""
    names = (name for name in files_in(folder) if _STAGING not in name and name != _EXCHANGE_LOCK)
    if not any(holds_content(folder / name) for name in names):
        return None
    try:
        return read_manifest(folder)
    except InputError as error:
        raise InputError(f"{error} It is not empty and will not be overwritten. Name a new or empty folder.") from None


def _files_of(run: dict[str, Any] | None) -> list[str]:
    return [MANIFEST, *run["outputs"]] if run else []


def _require_expendable(folder: Path, earlier: dict[str, Any] | None) -> None:
    """Refuse to replace a file that was edited, or that is open. A changed saved stage is damage, not an edit."""
    written = earlier["outputs"] if earlier else {}
    names = [name for name in written if SAVED not in name and (folder / name).is_file()]
    require_replaceable(map(folder.joinpath, names))
    hashes = map_threads(file_hash, map(folder.joinpath, names))
    if edited := [name for name, digest in zip(names, hashes, strict=True) if digest != written[name]]:
        raise InputError(
            f"In {folder}, these files were changed after the last run and will not be overwritten: "
            f"{', '.join(edited)}. Rename or delete them, or name another folder."
        )


@contextmanager
def _exchanging(folder: Path) -> Iterator[None]:
    """Whoever exchanges files holds this lock, so a journal that is found under it was left by an interruption."""
    with locked(folder / _EXCHANGE_LOCK, _PATIENCE):
        _undo_interrupted(folder)
        try:
            yield
        finally:
            _undo_interrupted(folder)


def _exchange(folder: Path, staging: Path, old: list[str]) -> None:
    new = sorted(files_in(staging / "new"), key=MANIFEST.__eq__)
    for name in set(new) - set(old):
        if (folder / name).exists():
            raise InputError(f"{folder / name} is not from the last run and will not be overwritten. Move it.")
    old = [name for name in old if (folder / name).exists()]
    (staging / "plan").write_text(json.dumps({"old": old, "new": new}), encoding="utf-8")
    (staging / "plan").rename(staging / _JOURNAL)
    _move(old, folder, staging / "old")
    _move(new, staging / "new", folder)
    (staging / _JOURNAL).unlink()


def _journals(folder: Path) -> list[Path]:
    return list(folder.glob(f"students/{_STAGING}*/{_JOURNAL}"))


def _undo_interrupted(folder: Path) -> None:
    for journal in _journals(folder):
        plan, staging = json.loads(journal.read_text(encoding="utf-8")), journal.parent
        _move([name for name in plan["new"] if not (staging / "new" / name).exists()], folder, staging / "new")
        _move([name for name in plan["old"] if (staging / "old" / name).exists()], staging / "old", folder)
        journal.unlink()


def _move(names: list[str], source: Path, target: Path) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(source / name, target / name)
