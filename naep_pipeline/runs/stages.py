"""Running stages: timing them, reporting progress, and reusing the saved ones whose inputs are unchanged."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

from naep_pipeline.runs.manifest_files import MANIFEST, read_manifest
from naep_pipeline.runs.provenance import file_hash
from naep_pipeline.runs.store import load_stage, stage_file

YEARS = "students/years"  # a whole run for each earlier year of the spec

Progress = Callable[[str, int, int], None]
"""Hears a stage's name, how many of its parts are done, and how many there are."""

_Result = TypeVar("_Result")


@dataclass
class Stages:
    """`earlier` is the manifest of the run that `folder` holds, if any."""

    folder: Path | None = None
    earlier: dict[str, Any] | None = None
    progress: Progress | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    reused: list[str] = field(default_factory=list)

    def of_year(self, year: int | str | None) -> "Stages":
        """The stages of one of the spec's earlier years."""
        folder = None if self.folder is None else self.folder / YEARS / str(year)
        manifest = read_manifest(folder) if folder and (folder / MANIFEST).exists() else None
        hear = self.progress
        return Stages(folder, manifest, hear and (lambda name, done, parts: hear(f"{year} {name}", done, parts)))

    @contextmanager
    def timed(self, name: str) -> Iterator[Callable[[int, int], None]]:
        """Yield a function that takes the stage's progress."""
        total = 1

        def advance(done: int, parts: int) -> None:
            nonlocal total
            total = parts
            if self.progress:
                self.progress(name, done, parts)

        advance(0, 1)
        before, start = self.seconds.get(name, 0.0), perf_counter()
        yield advance
        self.seconds[name] = before + perf_counter() - start
        advance(total, total)

    def reuse_or(self, name: str, compute: Callable[[Callable[[int, int], None]], _Result]) -> _Result:
        """The saved result of this stage if it has the same entry in `keys` and is intact, or else a new one."""
        with self.timed(name) as advance:
            if self.folder and self.earlier and self.earlier["stage_keys"].get(name) == self.keys[name]:
                file = stage_file(name)
                path = self.folder / file
                if path.is_file() and file_hash(path) == self.earlier["outputs"].get(file):
                    self.reused.append(name)
                    return load_stage(name, self.folder, self.earlier)
            return compute(advance)
