"""The frames that calibration is given, checked and split by scale."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline._core.options import InputFrame
from naep_pipeline.calibration.scale_model import ScaleItems
from naep_pipeline.data.limits import MAX_ITEMS, MAX_SCORE, check_limit
from naep_pipeline.data.parameter_table import read_bank
from naep_pipeline.items import ItemParameters, model_named
from naep_pipeline.items.cells import NAEP_D
from naep_pipeline.items.table import ONLY_SCALE, refuse_filler_step


def read_fixed(path: Path | InputFrame, items: pd.DataFrame, D: float = NAEP_D) -> ItemParameters:
    """Read these items' parameters to hold, which must come from the same collapse of categories.

    D: that of the estimated items.
    """
    table, _ = read_bank(path, dict(zip(items["item"], items["model"], strict=True)))
    fixed = ItemParameters.from_frame(table, source=str(path))
    if D != NAEP_D and "D" not in table and "a" in table:
        raise InputError(
            f"{path} has no column D, so it could mean 1.7 or the {D:g} of [calibration] D. Add the column."
        )
    if "recode" in table:
        present = dict(zip(items["item"], items.get("recode", pd.Series(np.nan, items.index)).fillna(""), strict=True))
        for name, recode in zip(fixed.names, table["recode"].fillna(""), strict=True):
            if present[name] != recode:
                raise InputError(
                    f"In {path}, item {name} was calibrated with the recode {recode!r}, but the item table has "
                    f"{present[name]!r}. Give the item table the same recode."
                )
    return fixed


def split_scales(
    responses: pd.DataFrame, items: pd.DataFrame, fixed: ItemParameters | None
) -> tuple[NDArray[Any], list[ScaleItems]]:
    """Return the items' names, and each scale's items in order of first appearance."""
    table = _as_arrays(items)
    names, scales = table["item"], table.get("scale", np.full(len(items), ONLY_SCALE, dtype=object))
    models = [model_named(model, f"Item {name}") for name, model in zip(names, table["model"], strict=True)]
    scores = score_matrix(responses, names)
    options = table.get("options", np.full(len(names), np.nan)).astype(float)
    polytomous = np.array([model.polytomous for model in models])
    max_score = np.ones(len(names), dtype=np.int64)
    seen = np.fmax.reduce(scores[polytomous], axis=1, initial=1)
    stated = table["max_score"][polytomous].astype(float) if "max_score" in table else seen
    max_score[polytomous] = np.where(stated >= 1, stated, seen).clip(max=MAX_SCORE)

    known = {} if fixed is None else {name: j for j, name in enumerate(fixed.names)}
    is_fixed = np.array([name in known for name in names])
    if fixed is not None:
        if not is_fixed.any():
            raise InputError(
                f"None of the fixed items, such as {fixed.names[0]}, is in the item table, so nothing ties the "
                f"results to their scale.{suggest(fixed.names[0], names)} Use the same item names in both."
            )
        for j in np.flatnonzero(is_fixed):
            _check_fixed(fixed, known[names[j]], models[j].name, scales[j], scores[j])
            max_score[j] = fixed.max_score[known[names[j]]]

    parts = []
    for scale in dict.fromkeys(scales):
        own = np.flatnonzero(scales == scale)
        held = None
        if fixed is not None and is_fixed[own].any():
            held = fixed.select(names[own][is_fixed[own]])
            held.scales[:] = scale
        own_scores = scores if len(own) == len(names) else scores[own]
        kinds = [models[j] for j in own]
        parts.append(
            ScaleItems(scale, names[own], kinds, options[own], max_score[own], own_scores, is_fixed[own], held)
        )
    return names, parts


def _as_arrays(items: pd.DataFrame) -> dict[str, NDArray[Any]]:
    for column in ("item", "model"):
        if column not in items or items.empty:
            raise InputError(f"The item table needs a column {column}, and a row for each item.")
    check_limit(len(items), MAX_ITEMS, "items", "Calibrate the subjects one at a time.")
    wanted = [column for column in ("item", "model", "scale", "options", "max_score") if column in items]
    table = {column: items[column].to_numpy(object, na_value=np.nan) for column in wanted}
    if len(set(table["item"])) < len(items):
        raise InputError(f"Item {items['item'][items['item'].duplicated()].iloc[0]} is listed twice. Keep one row.")
    if "scale" in table and pd.isna(table["scale"]).any():
        raise InputError(f"Item {table['item'][pd.isna(table['scale'])][0]} has no scale. Fill it in.")
    return table


def score_matrix(responses: pd.DataFrame, names: NDArray[Any]) -> NDArray[np.float32]:
    """`(n_items, n_students)`."""
    if responses.columns.tolist() != names.tolist():
        for name in names[~pd.Index(names).isin(responses.columns)]:
            raise InputError(f"Item {name} has no column of responses.{suggest(name, responses.columns)} Add it.")
        responses = responses[names]
    try:
        return np.require(responses.to_numpy(np.float32).T, requirements=["C", "W"])
    except (ValueError, TypeError) as error:
        raise InputError(f"Responses must be scores, with NaN for none ({error}). Use `build_assessment`.") from None


def _check_fixed(fixed: ItemParameters, j: int, model: str, scale: str, scores: NDArray[np.float32]) -> None:
    same_curve = {fixed.models[j], model} in ({"2PL", "1PL"}, {"2PL", "Rasch"}, {"GPCM", "PCM"})
    if fixed.models[j] != model and not same_curve:
        raise InputError(
            f"Item {fixed.names[j]} is {model} in the item table but {fixed.models[j]} among the fixed parameters. "
            "Give it the same model in both, or leave it out of the fixed table."
        )
    if fixed.scales[j] not in (scale, ONLY_SCALE) and scale != ONLY_SCALE:
        raise InputError(
            f"Item {fixed.names[j]} is on scale {scale} in the item table but {fixed.scales[j]} among the fixed "
            "parameters. Give it the same scale in both."
        )
    top, highest = fixed.max_score[j], np.fmax.reduce(scores, initial=0)
    if highest > top:
        raise InputError(
            f"Item {fixed.names[j]} has the score {highest:g}, but its fixed parameters allow 0 to {top}. Give it the "
            "key, codes or recode that it was calibrated with, or leave it out of the fixed table."
        )
    refuse_filler_step(fixed.names[j], fixed.steps[j], scores)
