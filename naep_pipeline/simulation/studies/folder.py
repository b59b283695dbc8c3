"""A study's folder: its replications, its tables, and the record of how they were made."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import pandas as pd

from naep_pipeline import __version__
from naep_pipeline._core.errors import InputError
from naep_pipeline.reporting.provenance import without_paths
from naep_pipeline.runs.provenance import file_hash, versions
from naep_pipeline.simulation.studies.spec import StudySpec
from naep_pipeline.writing.delimited import csv_bytes
from naep_pipeline.writing.locks import sole_writer
from naep_pipeline.writing.whole import explaining_failure, holds_content, require_distinct, write_whole

_RECORD = "study.json"
_FORMAT = {"format": "naep-pipeline study", "format_version": 1}


@contextmanager
def study_folder(path: Path, spec: StudySpec, inputs: Collection[Path]) -> Iterator["StudyFolder"]:
    """Take a new or empty folder, or one that holds a study of the same kind."""
    with ExitStack() as stack:
        with explaining_failure(path):
            stack.enter_context(sole_writer(path))
        described = without_paths(spec.model_dump(mode="json"))
        record: dict[str, Any] = _FORMAT | {
            "study": spec.study,
            "spec": described,
            "versions": versions(),
            "outputs": {},
        }
        if any(map(holds_content, path.rglob("*"))):
            record = _read_record(path, spec.study)
        folder = StudyFolder(path, record, described, inputs)
        folder.require_expendable(record.get("outputs", ()))
        yield folder


@dataclass
class StudyFolder:
    """record: as in study.json, whose `spec` is that of the tables. spec: that of the present call."""

    path: Path
    record: dict[str, Any]
    spec: dict[str, Any]
    inputs: Collection[Path]
    extended: bool = False

    def replications(self, files: Iterable[str]) -> dict[str, pd.DataFrame]:
        """Those of these replications that are done."""
        return {file: _read(self.path / file) for file in files if (self.path / file).exists()}

    def earlier_tables(self, n_replications: int) -> dict[str, pd.DataFrame] | None:
        """The tables of this very study, if it was finished when its kind had other options.

        Its replications are then filed under keys that the options no longer give. Those keys also vouch for the
        contents of input files, so a study that reads any is run again.
        """
        present = sorted(path.name for path in self.path.glob("*.csv"))  # for a record that lists no tables
        made_by, names = self.record["versions"], list(self.record.get("outputs", present))
        same = without_paths(self.record["spec"]) == self.spec and made_by.get("naep-pipeline") == __version__
        kept = sum(1 for _ in self.path.glob("replications/*/*.parquet")) >= n_replications
        if self.inputs or not (same and kept and names and all((self.path / name).exists() for name in names)):
            return None
        return {name.removesuffix(".csv"): pd.read_csv(self.path / name, engine="pyarrow") for name in names}

    def add_replication(self, file: str, frame: pd.DataFrame) -> None:
        """Keep a replication, and with the first, the software that made it."""
        if not self.extended:
            if versions() not in [self.record["versions"], *self.record.get("later_versions", [])]:
                self.record.setdefault("later_versions", []).append(versions())
            write_whole(self._record_file())
            self.extended = True
        write_whole({self.path / file: frame.to_parquet(index=False)})

    def finish(self, tables: Mapping[str, pd.DataFrame]) -> None:
        """Write the tables and the record, unless the folder already holds this very study."""
        files = {f"{name}.csv": csv_bytes(table) for name, table in tables.items()}
        unchanged = not self.extended and without_paths(self.record["spec"]) == self.spec
        if unchanged and all((self.path / name).exists() for name in files):
            return
        self.require_expendable(files)
        self.record |= {"spec": self.spec, "outputs": {name: sha256(own).hexdigest() for name, own in files.items()}}
        write_whole({self.path / name: content for name, content in files.items()} | self._record_file())

    def require_expendable(self, names: Iterable[str]) -> None:
        """Refuse to replace an input, or a table that is not as the record has it. A record may list no tables."""
        present = [name for name in names if (self.path / name).exists()]
        require_distinct(map(self.path.joinpath, present), self.inputs)
        for name in present if "outputs" in self.record else ():
            if file_hash(self.path / name) != self.record["outputs"].get(name):
                raise InputError(
                    f"{self.path / name} is not as the study wrote it and will not be overwritten. Move or delete it."
                )

    def _record_file(self) -> dict[Path, bytes]:
        return {self.path / _RECORD: json.dumps(self.record, indent=1).encode()}


def _read_record(path: Path, kind: str) -> dict[str, Any]:
    try:
        record = json.loads((path / _RECORD).read_bytes())
        if (_FORMAT | {"study": kind}).items() <= record.items():
            return record
    except (OSError, ValueError, AttributeError):
        pass
    raise InputError(
        f"{path} is not empty and holds no {kind} study that this release can read, so it will not be overwritten. "
        "Name a new or empty folder."
    )


def _read(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path)
    except ValueError:
        raise InputError(f"The replication {path} is damaged. Delete it, and it will be run again.") from None
