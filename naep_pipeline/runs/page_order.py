"""The manifest's `page_order`: which ordered item booklet a page number refers to, in a run's folder.

A run that stores no booklet still has one, which `item-map` writes. Without the key, that one is in the order of the
items' locations on their own subscales.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from naep_pipeline.data import read_table
from naep_pipeline.imputation import COMPOSITE
from naep_pipeline.runs.stages import Stages
from naep_pipeline.standard_setting import StandardSettingOptions
from naep_pipeline.standard_setting.pages import PAGE_COLUMNS

BOOKLET = "ordered_item_booklet"
BOOKLET_FILE = f"tables/{BOOKLET}.csv"
PAGE_ORDER = "page_order"
PROJECTED = "projected"  # a booklet that is not stored is in the order of the projected locations
UNCERTAIN = "uncertain"  # the run took the place of one that may have had other pages

_Manifest = Mapping[str, Any]


def booklet_file(place: Stages) -> Path | None:
    """The booklet of the run that a folder holds, if it stored one and the file is still there."""
    stored = place.folder and place.earlier and BOOKLET_FILE in place.earlier["outputs"]
    return path if stored and place.folder and (path := place.folder / BOOKLET_FILE).is_file() else None


def scale_and_probability(manifest: _Manifest) -> tuple[str, float]:
    """Those of a run's own booklet."""
    keys = StandardSettingOptions().model_dump() | (manifest["spec"]["standard_setting"] or {})
    main_scale = COMPOSITE if _composite_weights(manifest) else next(iter(manifest["scales"]))
    return keys["scale"] or main_scale, keys["response_probability"]


def in_place_of(place: Stages, manifest: dict[str, Any], booklet: pd.DataFrame | None) -> dict[str, Any]:
    """A run's manifest as it is to stand in a folder: uncertain, unless the run that was there had the same pages."""
    earlier = place.earlier
    if earlier is None:
        return manifest
    if BOOKLET_FILE in earlier["outputs"]:
        path = booklet_file(place)
        same = path is not None and booklet is not None and _listed(read_table(path)) == _listed(booklet)
    else:
        same = _what_orders_pages(earlier) == _what_orders_pages(manifest) and not _names_pages(manifest)
    return manifest if same and earlier.get(PAGE_ORDER) != UNCERTAIN else manifest | {PAGE_ORDER: UNCERTAIN}


def _what_orders_pages(manifest: _Manifest) -> list[Any]:
    """One scale's order follows from its items alone; a composite's, from the plausible values too."""
    keys, weights = manifest["stage_keys"], _composite_weights(manifest)
    of_composite = [manifest.get(PAGE_ORDER), keys.get("imputation"), manifest["scales"], weights] if weights else []
    return [keys.get("calibration"), scale_and_probability(manifest), *of_composite]


def _names_pages(manifest: _Manifest) -> bool:
    return bool((manifest["spec"]["standard_setting"] or {}).get("booklet"))


def _composite_weights(manifest: _Manifest) -> dict[str, Any]:
    scales = manifest["spec"]["scales"]
    return {name: (scale["weight"], scale["limits"]) for name, scale in scales.items() if scale["weight"]}


def _listed(booklet: pd.DataFrame) -> list[list[str]]:
    return booklet[PAGE_COLUMNS].astype(str).to_numpy().tolist()
