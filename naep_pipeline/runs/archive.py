"""A zip file of named parts: JSON, NumPy arrays and Parquet tables. Reading one runs no code from it."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from naep_pipeline._core.errors import InputError

Parts = dict[str, Any]
"""An archive's contents by name. A name's ending gives its kind: `.json`, `.npy` or `.parquet`."""


def write_archive(parts: Mapping[str, Any], path: Path) -> None:
    """Write the parts that are not None, in order. Equal parts give equal bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            if part is None:
                continue
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as file:
                if name.endswith(".npy"):
                    np.save(file, part, allow_pickle=False)
                elif name.endswith(".parquet"):
                    file.write(part.to_parquet(write_statistics=False))
                else:
                    file.write(json.dumps(part, indent=1).encode())


def read_archive(path: Path) -> Parts:
    """Every part, in the order in which it was written."""
    parts: Parts = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                if name.endswith(".npy"):
                    parts[name] = np.lib.format.read_array(file, allow_pickle=False)
                elif name.endswith(".parquet"):
                    parts[name] = pd.read_parquet(BytesIO(file.read()))
                else:
                    parts[name] = json.load(file)
    return parts


@contextmanager
def explaining_damage(path: Path) -> Iterator[None]:
    """Turn a failure to make sense of a saved file into a message with a remedy."""
    try:
        yield
    except InputError:
        raise
    except (OSError, zipfile.BadZipFile, LookupError, ValueError, TypeError) as error:
        raise InputError(f"The saved stage {path} is missing or damaged ({error}). Run the spec again.") from None
