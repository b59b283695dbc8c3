"""A run's stages in its folder: an archive for each, and nothing large a second time.

The students' file already holds the replicate weights and any supplied plausible values, so the archive names their
columns there. Plausible values on the reporting scales follow exactly from θ and the manifest's constants.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from naep_pipeline._core.errors import InputError
from naep_pipeline.imputation.reporting_scale import value_columns
from naep_pipeline.reporting import Results
from naep_pipeline.reporting.students import STUDENT_FILE, replicate_columns
from naep_pipeline.runs.archive import Parts, explaining_damage, read_archive, write_archive
from naep_pipeline.runs.format_1 import migrate_stage
from naep_pipeline.runs.manifest_files import SAVED
from naep_pipeline.runs.provenance import file_hash
from naep_pipeline.runs.schema import REPLICATE_WEIGHTS, STAGES, SUPPLIED_VALUES

_STUDENTS = f"students/{STUDENT_FILE}"
_BORROWED = "in_student_file.json"  # the arrays that an archive leaves out, each with its columns in the students' file


def stage_file(name: str) -> str:
    """A stage's archive, within the run's folder."""
    return f"{SAVED}/{name}.zip"


def save_stages(stages: Mapping[str, Any], folder: Path, exported: Results | None) -> None:
    """Write each stage that has a result. exported: the run, if its students' file is written beside them."""
    for name, result in stages.items():
        if result is not None:
            parts = STAGES[name].parts_of(result)
            if name == "assessment" and exported:
                parts = _without_exported(parts, exported)
            write_archive(parts, folder / stage_file(name))


def load_stage(name: str, folder: Path, manifest: Mapping[str, Any]) -> Any:
    """One stage's result, from a run of any format. None if the run had no such stage.

    manifest: as `read_manifest` gives it, with the format in which the run was stored.
    """
    path = folder / stage_file(name)
    if stage_file(name) not in manifest["outputs"]:
        return None
    with explaining_damage(path):
        stored = read_archive(path)
        parts = migrate_stage(name, stored) if manifest["format_version"] == 1 else stored
        if parts and _BORROWED in parts:
            parts |= _from_student_file(parts[_BORROWED], folder / _STUDENTS, manifest["outputs"][_STUDENTS])
        return parts and STAGES[name].result_of(parts)


def _without_exported(parts: Parts, run: Results) -> Parts:
    """Name, in place of an array, the columns of the students' file that hold the very same numbers."""
    borrowed, replicates = {}, run.assessment.sample.replicate_weights
    if replicates is not None:
        borrowed[REPLICATE_WEIGHTS] = replicate_columns(replicates.shape[1])
    for number, (scale, supplied) in enumerate(run.assessment.supplied_values.items(), 1):
        if np.array_equal(supplied, run.plausible_values.values[scale]):  # unless [scales] transformed them
            borrowed[SUPPLIED_VALUES.format(number)] = value_columns(scale, supplied.shape[1])
    return parts | dict.fromkeys(borrowed) | {_BORROWED: borrowed or None}


def _from_student_file(borrowed: Mapping[str, list[str]], path: Path, digest: str) -> Parts:
    if not path.is_file() or file_hash(path) != digest:
        raise InputError(
            f"{path} is missing or was changed, and the run keeps its replicate weights or plausible values there. "
            "Restore the file, or run the spec again."
        )
    with pq.ParquetFile(path) as file:
        return {name: np.column_stack(file.read(columns).columns) for name, columns in borrowed.items()}
