"""How a run was made, fit to publish: files go by name, and nothing says which students were kept."""

import json
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

from naep_pipeline.data.problems import counted

Fact = tuple[str, str, str]  # heading, name and value

MANIFEST = "manifest.json"
_FILE_KEYS = {  # the spec's keys that name files
    *("earlier", "students", "layout", "file", "table", "fixed"),
    *("pool", "predictions", "features", "bookmark", "booklet", "angoff"),
}
_KEYED_BY_USERS = {"labels", "aggregates", "keep", "reference", "dif", "on"}  # their keys are names in the data


def publishable_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """The manifest with each path cut to its file's name, and each `keep` list to its length."""
    keep, inputs = manifest["spec"]["data"]["keep"], {}
    for path, digest in manifest["inputs"].items():
        name, copy = PureWindowsPath(path).name, 1
        while name in inputs:
            copy += 1
            name = f"{PureWindowsPath(path).name} ({copy})"
        inputs[name] = digest
    exclusions = {_reason(reason, keep): count for reason, count in manifest["exclusions"].items()}
    return manifest | {
        "spec": _without_lists(without_paths(manifest["spec"])),
        "inputs": inputs,
        "exclusions": exclusions,
    }


def without_paths(value: Any, key: str = "") -> Any:
    """The same options, with each path of any system cut to its file's name."""
    if key in _KEYED_BY_USERS:
        return value
    if isinstance(value, dict):
        return {name: without_paths(part, name) for name, part in value.items()}
    if isinstance(value, list):
        return [without_paths(part, key) for part in value]
    return PureWindowsPath(value).name if isinstance(value, str) and key in _FILE_KEYS else value


def origins(manifest: dict[str, Any]) -> list[Fact]:
    """The seed, inputs and software of a publishable manifest. Nothing in them varies between equal runs."""
    return [
        ("Random numbers", "seed", str(manifest["seed"])),
        *(("Input files (SHA-256)", name, digest) for name, digest in manifest["inputs"].items()),
        *(("Text read as", name, encoding) for name, encoding in manifest["encodings"].items()),
        *(("Software", name, version) for name, version in manifest["versions"].items()),
    ]


def settings(manifest: dict[str, Any]) -> Iterator[Fact]:
    """Every key that has a value, of the stages that ran, with the design as its preset resolved it."""
    idle = set()
    if manifest["spec"]["items"] is None:
        idle |= {"calibration", "conditioning", "plausible_values"}
    if len(manifest.get("years") or ()) < 2:
        idle.add("trend")
    for table, keys in _set_keys(manifest["spec"] | {"design": manifest["design"]}).items():
        heading, entries = (f"Spec: [{table}]", keys) if isinstance(keys, dict) else ("Spec", {table: keys})
        for key, value in entries.items():
            if table not in idle and value not in ([], {}):
                yield heading, key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _without_lists(spec: Any) -> Any:
    """The spec of each year, with counts in place of the values to keep, which may be students' ids."""
    if not isinstance(spec, dict):
        return spec
    keep = {name: counted(len(values), "value") for name, values in spec["data"]["keep"].items()}
    return spec | {"data": spec["data"] | {"keep": keep}, "earlier": _without_lists(spec["earlier"])}


def _reason(reason: str, keep: dict[str, list[Any]]) -> str:
    """Why students were left out, without the values to keep."""
    for name, values in keep.items():
        if reason.startswith(f"{name} is not "):
            kept = f"among the {len(values):,} values" if len(values) > 1 else "the value"
            return f"{name} is not {kept} to keep"
    return reason


def _set_keys(value: Any) -> Any:
    """The same options without the keys that are None."""
    if isinstance(value, dict):
        return {key: _set_keys(part) for key, part in value.items() if part is not None}
    return [_set_keys(part) for part in value] if isinstance(value, list) else value
