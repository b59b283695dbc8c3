"""The manifest: how a run was made. docs/runs.md lists its keys."""

import json
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from naep_pipeline.calibration import Calibration
from naep_pipeline.data import Assessment, input_files
from naep_pipeline.data.parameter_table import read_bank
from naep_pipeline.estimation import build_replicates
from naep_pipeline.imputation import Imputation, PlausibleValues
from naep_pipeline.runs.manifest_files import FORMAT, FORMAT_VERSION
from naep_pipeline.runs.page_order import PAGE_ORDER, PROJECTED
from naep_pipeline.runs.provenance import file_hash, named_frames, named_paths, versions
from naep_pipeline.runs.stages import Stages
from naep_pipeline.spec import Spec


def describe_run(
    spec: Spec,
    assessment: Assessment,
    calibration: Calibration | None,
    imputation: Imputation | None,
    values: PlausibleValues,
    stages: Stages,
    hashes: dict[str, str],
) -> dict[str, Any]:
    """The manifest of a run that is fitted. `write_run` adds its `outputs`."""
    convergence = {}
    if calibration is not None and imputation is not None:
        convergence = {"calibration": _records(calibration.convergence), "population": _records(imputation.models)}
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "spec": spec.model_dump(mode="json"),
        "inputs": hashes,
        "encodings": assessment.encodings,
        "versions": versions(),
        "seed": spec.seed,
        "year": spec.year,
        "years": [] if spec.year is None else [spec.year],
        "students": len(assessment),
        "exclusions": assessment.exclusions,
        "unused_fixed_items": unused_fixed_items(spec, assessment),
        "joins": _records(assessment.joins),
        "design": build_replicates(assessment, spec.design).design.model_dump(mode="json"),
        "scales": {
            name: {"slope": slope, "intercept": intercept} for name, (slope, intercept) in values.constants.items()
        },
        PAGE_ORDER: PROJECTED,
        "convergence": convergence,
        "stage_keys": stages.keys,
        "reused": stages.reused,
        "seconds": stages.seconds,
    }


def unused_fixed_items(spec: Spec, assessment: Assessment) -> list[str]:
    """The items of `[calibration] fixed` that the test does not hold."""
    if spec.items is None or spec.calibration.fixed is None:
        return []
    models = dict(zip(assessment.items["item"], assessment.items["model"], strict=True))
    _, unused = read_bank(spec.calibration.fixed, models)
    return unused


def hash_inputs(spec: Spec) -> dict[str, str]:
    """The SHA-256 of each file that a spec reads, by its path, and of each frame, by its key in the spec."""
    hashes = {str(path): file_hash(path) for path in files_read(spec)}
    uses: Counter[str] = Counter()
    for frame in dict.fromkeys(named_frames(spec)):
        uses[frame.name] += 1  # options that were built one by one know only their own key, such as `file`
        hashes[frame.name if uses[frame.name] == 1 else f"{frame.name} ({uses[frame.name]})"] = frame.sha256
    return hashes


def files_hashed(spec: Spec, hashes: dict[str, str]) -> dict[str, str]:
    """Those of `hash_inputs` that are of files."""
    of_frames = {frame.sha256 for frame in named_frames(spec)}
    return {name: digest for name, digest in hashes.items() if digest not in of_frames}


def files_read(spec: Spec) -> list[Path]:
    """Every file that a spec reads, in all of its years. A name with `*` stands for its matches."""
    earlier = []
    if isinstance(spec.earlier, Spec):
        earlier, spec = files_read(spec.earlier), spec.model_copy(update={"earlier": None})
    others = named_paths(spec.model_copy(update={"data": None}))
    inputs = dict.fromkeys([*earlier, *input_files(spec.data, spec.items), *others])
    return [path for path in inputs if isinstance(path, Path) and not path.is_dir()]


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(frame.to_json(orient="records", double_precision=15))
