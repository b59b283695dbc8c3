"""Rerunning a saved run from its manifest, and naming what differs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from naep_pipeline._core.errors import ConvergenceError, InputError
from naep_pipeline._core.options import InputFrame
from naep_pipeline.data import expand
from naep_pipeline.data.problems import listing
from naep_pipeline.runs.folder import reading
from naep_pipeline.runs.manifest import files_hashed
from naep_pipeline.runs.page_order import BOOKLET
from naep_pipeline.runs.provenance import file_hash, named_frames, versions
from naep_pipeline.runs.run import Run, read_run
from naep_pipeline.runs.stages import Progress
from naep_pipeline.workflow.pipeline import run

OTHER_RELEASE = "This run was made by another release"


def verify(
    folder: str | Path,
    *,
    inputs: str | Path | None = None,
    frames: Iterable[pd.DataFrame] = (),
    jobs: int | None = None,
    progress: Progress | None = None,
) -> list[str]:
    """Check a saved run's hashes, run its spec again in memory, and say what differs.

    Parameters
    ----------
    folder
        The saved run.
    inputs
        A folder to search, by name and contents, for data files that have moved.
    frames
        The DataFrames that the spec held in place of files, in any order. Each is recognised by its contents.
    jobs
        Threads, by default one a core.
    progress
        Hears a stage's name, how many of its parts are done, and how many there are.

    Returns
    -------
    list of str
        A line for each difference; none means that the run reproduces exactly. Another release may rightly give other
        numbers: if one made the run, a single last line says what a rerun changes.
    """
    folder = Path(folder)
    with reading(folder) as published:
        differences = [
            f"{name} {'was changed after the run' if (folder / name).is_file() else 'is missing'}."
            for name, digest in published["outputs"].items()
            if not (folder / name).is_file() or file_hash(folder / name) != digest
        ]
        try:
            saved = read_run(folder)
            given = _recognised(saved, frames)
        except InputError as error:
            if not differences:
                raise
            return [*differences, str(error)]
    manifest = saved.manifest
    files = files_hashed(saved.spec, manifest["inputs"])
    moved = {name: _locate(Path(name), digest, inputs) for name, digest in files.items()}
    differences += [
        f"The input {path} is not the file that the run read."
        for name, path in moved.items()
        if file_hash(path) != files[name]
    ]
    spec = _with_booklets(_repointed(manifest["spec"], moved, given), [*saved.earlier_runs, saved])
    rerun = partial(run, spec, jobs=jobs, progress=progress)
    if _release(manifest["versions"]) != _release(versions()):
        return differences + _across_releases(saved, rerun)
    differences += [line for _, line in compare_runs(saved, rerun())]
    if differences:
        differences += [
            f"Note: {name} was {then} and is now {versions().get(name)}."
            for name, then in manifest["versions"].items()
            if versions().get(name) != then
        ]
    return differences


def _with_booklets(spec: Any, years: list[Run]) -> Any:
    """The spec with each year's stored booklet, whose pages may have been kept from a run that it replaced."""
    if not (years and isinstance(spec, dict)):
        return spec
    *earlier, latest = years
    if BOOKLET in latest.tables and spec["standard_setting"] and not spec["standard_setting"].get("booklet"):
        spec = spec | {"standard_setting": spec["standard_setting"] | {"booklet": latest.tables[BOOKLET]}}
    return spec | {"earlier": _with_booklets(spec["earlier"], earlier)}


def _release(software: dict[str, str]) -> str:
    return f"{software['naep-pipeline']}, source {software['source_sha256'][:12]}"


def _across_releases(saved: Run, rerun: Callable[[], Run]) -> list[str]:
    """A line on what this release makes of another's run, unless it gives the same results."""
    try:
        changed = [name for name, _ in compare_runs(saved, rerun())]
    except (InputError, ConvergenceError) as error:
        outcome = f"This release does not run its spec: {error}"
    else:
        if not changed:
            return []
        outcome = f"This release gives other results in {listing(changed)}."
    return [
        f"{OTHER_RELEASE} ({_release(saved.manifest['versions'])}; this is {_release(versions())}), so a difference "
        f"on rerun is no sign of a fault. To reproduce it, verify it with that release. {outcome}"
    ]


def compare_runs(saved: Run, again: Run) -> Iterator[tuple[str, str]]:
    """Each file whose contents differ between two runs, and how."""
    pairs = {
        f"tables/{name}.csv": [each.tables.get(name) for each in (saved, again)] for name in saved.tables | again.tables
    }
    pairs["students/plausible_values.parquet"] = [
        each.plausible_values.to_frame(each.assessment.students.index) for each in (saved, again)
    ]
    return ((name, line) for name, pair in pairs.items() for line in _compare(name, *pair))


def _compare(name: str, saved: pd.DataFrame | None, again: pd.DataFrame | None) -> Iterator[str]:
    if saved is None or again is None or saved.shape != again.shape or list(saved) != list(again):
        sizes = [
            "no table" if table is None else "{} rows of {} columns".format(*table.shape) for table in (saved, again)
        ]
        yield f"{name} has {sizes[0]}, and the rerun {sizes[1]}."
        return
    counts, largest = {}, 0.0
    for column in saved:
        numeric = saved[column].dtype.kind == again[column].dtype.kind == "f"
        old, new = (table[column].to_numpy(float if numeric else object) for table in (saved, again))
        blank = pd.isna(old), pd.isna(new)
        unequal = blank[0] != blank[1]
        both = ~(blank[0] | blank[1])
        unequal[both] = old[both] != new[both]
        if unequal.any():
            counts[column] = int(unequal.sum())
            largest = max(largest, np.abs(old - new)[both & unequal].max(initial=0) if numeric else 0)
    if counts:
        columns = ", ".join(f"{column} in {count}" for column, count in list(counts.items())[:6])
        yield f"{name} differs on rerun, by up to {largest:.3g}: {columns} of {len(saved)} rows."


def _recognised(saved: Run, frames: Iterable[pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """The frames that a run read, by their hashes."""
    offered = (InputFrame.of(frame, "") for frame in ([frames] if isinstance(frames, pd.DataFrame) else frames))
    given = {frame.sha256: frame.contents for frame in offered}
    if absent := list(dict.fromkeys(frame.name for frame in named_frames(saved.spec) if frame.sha256 not in given)):
        raise InputError(
            f"The run cannot be repeated without the DataFrames that it read as {listing(absent)}, of which it keeps "
            "only hashes. From Python, give them to verify as frames=[...], with the same columns, types and rows."
        )
    return given


def _locate(path: Path, digest: str, search: str | Path | None) -> Path:
    for candidate in Path(search).rglob("*") if search else ():
        if candidate.name == path.name and candidate.is_file() and file_hash(candidate) == digest:
            return candidate.resolve()
    if not path.is_file():
        raise InputError(f"The run read {path}, which is not there. Give its present folder as --inputs.")
    return path


def _repointed(value: Any, moved: dict[str, Path], frames: dict[str, pd.DataFrame]) -> Any:
    """The spec with its frames, and each file where it is now. A name with `*` becomes the files that the run read."""
    if isinstance(value, dict) and set(value) == {"frame", "sha256"}:
        return InputFrame(value["frame"], value["sha256"], frames[value["sha256"]])
    if isinstance(value, dict):
        return {key: _repointed(part, moved, frames) for key, part in value.items()}
    if isinstance(value, list):
        return [each for part in value for each in _matches(part, moved) or [_repointed(part, moved, frames)]]
    return _matches(value, moved) or (str(moved.get(value, value)) if isinstance(value, str) else value)


def _matches(value: Any, moved: dict[str, Path]) -> list[str]:
    if isinstance(value, str) and "*" in Path(value).name:
        beside = {Path(old).name: str(new) for old, new in moved.items() if Path(old).parent == Path(value).parent}
        with suppress(InputError):  # it is no file's name
            return [beside[name] for name in expand(Path(value).name, beside)]
    return []
