"""Slips in the naming and anchoring of scales, each of which would still give plausible scores."""

import re
from collections.abc import Collection, Mapping
from difflib import SequenceMatcher

import pandas as pd

from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.data.names import fold
from naep_pipeline.data.problems import Problems, listing
from naep_pipeline.imputation.options import ScaleOptions

_ALIKE = 0.8  # difflib's ratio; one wrong letter in five gives this
_FEWEST_ITEMS = 3


def check_scale_names(scales: Mapping[str, ScaleOptions], items: pd.DataFrame, source: str) -> None:
    """Refuse a scale of the item table that `[scales]` does not list, if it looks like a slip for another."""
    sizes, problems = items["scale"].value_counts(sort=False), Problems()
    for name in sizes.index.difference(list(scales)):
        likely = [other for other in sizes.index if other != name and _misspells(name, other, sizes, scales)]
        if likely or (scales and sizes[name] < _FEWEST_ITEMS):
            problems.append(
                f"In {source}, the scale of {listing(items['item'][items['scale'] == name].tolist())} is {name!r}, "
                f"which [scales] does not list.{suggest(name, likely)} Correct it or, if it is a scale of its own, add "
                f'"{name}" = {{}} under [scales].'
            )
    problems.refuse()


def check_anchored(scales: Mapping[str, ScaleOptions], anchored: Collection[str], unanchored: Collection[str]) -> None:
    """A slope and intercept belong to the metric of the fixed items. A scale without any is merely standardised."""
    for name in set(unanchored) - set(scales):
        raise InputError(f"[calibration] unanchored names {name!r}, which is not in [scales].{suggest(name, scales)}")
    for name, scale in scales.items():
        if scale.slope is not None and name not in anchored and name not in unanchored:
            raise InputError(
                f"[scales] gives {name} a slope and intercept, but [calibration] fixed holds none of its items, so its "
                f"mean would be {scale.intercept:g} whatever the students know. Add its items to the fixed table, or "
                f'give it a mean and sd. If that is meant, set [calibration] unanchored = ["{name}"].'
            )


def _misspells(name: str, other: str, sizes: pd.Series, listed: Collection[str]) -> bool:
    first, second = (re.sub(r"[\W_]", "", fold(text)) for text in (name, other))
    if first == second:
        return other in listed or sizes[other] >= sizes[name]
    numbered_apart = re.sub("[0-9]", "", first) == re.sub("[0-9]", "", second)
    alike = SequenceMatcher(None, first, second).ratio() >= _ALIKE or sorted(first) == sorted(second)
    return alike and not numbered_apart and sizes[other] >= (1 if other in listed else 2) * sizes[name]
