"""Stage results on disk: a zip of JSON, NumPy arrays and Parquet frames. Reading one runs no code from it."""

import json
import zipfile
from dataclasses import fields, is_dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from naep_pipeline.calibration.result import Calibration, ScaleFit
from naep_pipeline.data import Assessment, ItemOptions, Sample, ScoringOptions
from naep_pipeline.disclosure import Rounding
from naep_pipeline.errors import InputError
from naep_pipeline.imputation import Imputation, PlausibleValues, ScaleOptions
from naep_pipeline.items import ItemParameters
from naep_pipeline.options import Options
from naep_pipeline.trend import YearLink

# These classes' names and fields are part of the saved format: changing one needs a new version and a migration.
_CLASSES = {
    kind.__name__: kind
    for kind in (
        Assessment,
        Calibration,
        Imputation,
        ItemParameters,
        PlausibleValues,
        Rounding,
        Sample,
        ScaleFit,
        ScoringOptions,
        ItemOptions,
        ScaleOptions,
        YearLink,
    )
}
_INDEX = "index.json"


def save(value: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(_encode(value, archive)))


def load(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            return _decode(json.loads(archive.read(_INDEX)), archive)
    except (OSError, zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise InputError(f"The saved stage {path} is missing or damaged ({error}). Run the spec again.") from None


def _encode(value: Any, archive: zipfile.ZipFile) -> Any:
    def member(suffix: str) -> zipfile.ZipInfo:
        return zipfile.ZipInfo(f"{len(archive.filelist)}.{suffix}")

    if is_dataclass(value):
        parts = {field.name: _encode(getattr(value, field.name), archive) for field in fields(value)}
        return {"class": type(value).__name__, "fields": parts}
    if isinstance(value, Options):
        return {"class": type(value).__name__, "options": value.model_dump(mode="json")}
    if isinstance(value, pd.Categorical):
        return {"categories": value.categories.tolist(), "codes": _encode(value.codes, archive)}
    if isinstance(value, pd.DataFrame):
        entry = member("parquet")
        archive.writestr(entry, value.to_parquet(write_statistics=False))
        return {"frame": entry.filename}
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"labels": value.ravel().tolist(), "shape": value.shape}
        entry = member("npy")
        with archive.open(entry, "w", force_zip64=True) as file:
            np.save(file, value, allow_pickle=False)
        return {"array": entry.filename}
    if isinstance(value, dict):
        return {"dict": {key: _encode(part, archive) for key, part in value.items()}}
    if isinstance(value, tuple):
        return {"tuple": [_encode(part, archive) for part in value]}
    return {"value": value.item() if isinstance(value, np.generic) else value}


def _decode(node: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    match node:
        case {"class": name, "fields": parts}:
            return _CLASSES[name](**{key: _decode(part, archive) for key, part in parts.items()})
        case {"class": name, "options": options}:
            return _CLASSES[name](**options)
        case {"categories": categories, "codes": codes}:
            return pd.Categorical.from_codes(_decode(codes, archive), categories)
        case {"frame": name}:
            return pd.read_parquet(BytesIO(archive.read(name)))
        case {"labels": labels, "shape": shape}:
            return np.array(labels, dtype=object).reshape(shape)
        case {"array": name}:
            with archive.open(name) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        case {"dict": parts}:
            return {key: _decode(part, archive) for key, part in parts.items()}
        case {"tuple": parts}:
            return tuple(_decode(part, archive) for part in parts)
    return node["value"]
