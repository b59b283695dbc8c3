"""The manifest on disk. manifest.json may be published, so its paths and `keep` lists lie apart, in `students/`."""

import json
from copy import deepcopy
from pathlib import Path, PurePosixPath
from typing import Any

from naep_pipeline._core.errors import InputError
from naep_pipeline.reporting.provenance import MANIFEST, publishable_manifest
from naep_pipeline.runs.format_1 import migrate_manifest

SAVED = "students/saved"
PRIVATE = f"{SAVED}/private.json"
FORMAT = "naep-pipeline run"
FORMAT_VERSION = 2

_Changes = list[tuple[list[str], Any]]  # the keys that lead to a value, and that value


def write_private_part(manifest: dict[str, Any], folder: Path) -> None:
    """Write whatever `write_public_part` leaves out or shortens."""
    _write(_differences(manifest, publishable_manifest(manifest), []), folder / PRIVATE)


def write_public_part(manifest: dict[str, Any], folder: Path) -> None:
    """Write manifest.json."""
    _write(publishable_manifest(manifest), folder / MANIFEST)


def read_manifest(folder: Path) -> dict[str, Any]:
    """Read manifest.json, of this or any earlier format, as it stands."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        manifest = None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise InputError(f"{folder} has no {MANIFEST} from naep-pipeline, so it is not a saved run.")
    if manifest.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{folder} is a run of format {manifest.get('format_version')}, and this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade naep-pipeline."
        )
    for name in manifest["outputs"]:
        if not (folder / name).resolve().is_relative_to(folder.resolve()) or ".." in PurePosixPath(name).parts:
            raise InputError(
                f"{folder / MANIFEST} lists {name}, which lies outside the run's folder. Restore the file."
            )
    return manifest


def whole_manifest(folder: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """The manifest as the run had it, in today's format, from the `stored` one of `read_manifest`."""
    manifest = deepcopy(stored)
    if manifest["format_version"] == 1:
        return migrate_manifest(manifest)
    try:
        for (*parents, key), value in json.loads((folder / PRIVATE).read_text(encoding="utf-8")):
            table = manifest
            for parent in parents:
                table = table[parent]
            table[key] = value
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(
            f"{folder / PRIVATE} is missing or damaged. Restore the run's folder students, or run the spec again."
        ) from None
    return manifest


def _differences(whole: Any, public: Any, keys: list[str]) -> _Changes:
    if isinstance(whole, dict) and isinstance(public, dict) and list(whole) == list(public):
        return [change for key in whole for change in _differences(whole[key], public[key], [*keys, key])]
    return [] if whole == public else [(keys, whole)]


def _write(value: Any, path: Path) -> None:
    path.write_bytes(json.dumps(value, indent=1, ensure_ascii=False).encode())
