"""Rerunning a saved run from its manifest, and naming what differs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from naep_pipeline._core.errors import ConvergenceError, InputError
from naep_pipeline.data import expand
from naep_pipeline.data.problems import listing
from naep_pipeline.runs.folder import reading
from naep_pipeline.runs.provenance import file_hash, versions
from naep_pipeline.runs.run import Run, read_run
from naep_pipeline.runs.stages import Progress
from naep_pipeline.workflow.pipeline import run

OTHER_RELEASE = "This run was made by another release"


def verify(
    folder: str | Path, *, inputs: str | Path | None = None, jobs: int | None = None, progress: Progress | None = None
) -> list[str]:
    """Return a line for each difference; none means that the run reproduces exactly.

    Another release may rightly give other numbers. If one made the run, a single last line says what a rerun changes.

    inputs: a folder to search, by name and contents, for data files that have moved.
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
        except InputError as error:
            if not differences:
                raise
            return [*differences, str(error)]
    manifest = saved.manifest
    moved = {name: _locate(Path(name), digest, inputs) for name, digest in manifest["inputs"].items()}
    differences += [
        f"The input {path} is not the file that the run read."
        for name, path in moved.items()
        if file_hash(path) != manifest["inputs"][name]
    ]
    rerun = partial(run, _repointed(manifest["spec"], moved), jobs=jobs, progress=progress)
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


def _locate(path: Path, digest: str, search: str | Path | None) -> Path:
    for candidate in Path(search).rglob("*") if search else ():
        if candidate.name == path.name and candidate.is_file() and file_hash(candidate) == digest:
            return candidate.resolve()
    if not path.is_file():
        raise InputError(f"The run read {path}, which is not there. Give its present folder as --inputs.")
    return path


def _repointed(value: Any, moved: dict[str, Path]) -> Any:
    """The spec with each file where it is now. A name with `*` becomes the list of the files that the run read."""
    if isinstance(value, dict):
        return {key: _repointed(part, moved) for key, part in value.items()}
    if isinstance(value, list):
        return [each for part in value for each in _matches(part, moved) or [_repointed(part, moved)]]
    return _matches(value, moved) or (str(moved.get(value, value)) if isinstance(value, str) else value)


def _matches(value: Any, moved: dict[str, Path]) -> list[str]:
    if isinstance(value, str) and "*" in Path(value).name:
        beside = {Path(old).name: str(new) for old, new in moved.items() if Path(old).parent == Path(value).parent}
        with suppress(InputError):  # it is no file's name
            return [beside[name] for name in expand(Path(value).name, beside)]
    return []
