"""The frames that calibration is given, checked and split by scale."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline._core.options import InputFrame
from naep_pipeline.calibration.options import CalibrationOptions
from naep_pipeline.data import ALL
from naep_pipeline.data.limits import MAX_ITEMS, MAX_SCORE, check_limit
from naep_pipeline.data.parameter_table import read_bank
from naep_pipeline.items import ItemParameters, Model, model_named
from naep_pipeline.items.cells import NAEP_D
from naep_pipeline.items.table import ONLY_SCALE, refuse_filler_step
from naep_pipeline.items.unknowns import Unknowns


class Populations(NamedTuple):
    """The groups that have an ability distribution each, and every student's position among their `labels`."""

    labels: NDArray[Any]
    codes: Integers

    @classmethod
    def of(cls, labels: ArrayLike | None, n_students: int, options: CalibrationOptions) -> Self:
        """From a label for each student, unless the options pool them."""
        if labels is None or options.populations == "pooled":
            return cls(np.array([ALL], dtype=object), np.zeros(n_students, dtype=np.int64))
        groups = pd.Categorical(labels).remove_unused_categories()
        if len(groups) != n_students or groups.isna().any():
            raise InputError(f"Give a population label for each of the {n_students} students, with none missing.")
        return cls(groups.categories.to_numpy(object), groups.codes.astype(np.int64))


@dataclass(frozen=True, eq=False)
class ScaleItems:
    """One scale's `rows` of the item table. scores: (n_items, n_students); `fixed` has those that are fixed."""

    scale: str
    rows: Integers
    names: NDArray[Any]
    models: list[Model]
    options: Floats
    max_score: Integers
    scores: Floats
    students: pd.Index
    is_fixed: Booleans
    fixed: ItemParameters | None

    def unknowns(self) -> Unknowns:
        """What is to be estimated of them."""
        return Unknowns(self.models, self.max_score, self.is_fixed)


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


def item_names_of(items: pd.DataFrame) -> NDArray[Any]:
    """The names in an item table, once it has the columns that calibration needs and no item twice."""
    for column in ("item", "model"):
        if column not in items or items.empty:
            raise InputError(f"The item table needs a column {column}, and a row for each item.")
    check_limit(len(items), MAX_ITEMS, "items", "Calibrate the subjects one at a time.")
    names = items["item"].to_numpy(object)
    if len(set(names)) < len(names):
        raise InputError(f"Item {names[pd.Index(names).duplicated()][0]} is listed twice. Keep one row.")
    return names


def split_scales(
    scores: Floats, students: pd.Index, items: pd.DataFrame, fixed: ItemParameters | None
) -> list[ScaleItems]:
    """Each scale's items, in order of first appearance. `scores` has a row for each row of `items`."""
    wanted = [column for column in ("item", "model", "scale", "options", "max_score") if column in items]
    table = {column: items[column].to_numpy(object, na_value=np.nan) for column in wanted}
    names, scales = table["item"], table.get("scale", np.full(len(items), ONLY_SCALE, dtype=object))
    if pd.isna(scales).any():
        raise InputError(f"Item {names[pd.isna(scales)][0]} has no scale. Fill it in.")
    models = [model_named(model, f"Item {name}") for name, model in zip(names, table["model"], strict=True)]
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
        rows, held = np.flatnonzero(scales == scale), None
        if fixed is not None and is_fixed[rows].any():
            held = fixed.select(names[rows][is_fixed[rows]])
            held.scales[:] = scale
        parts.append(
            ScaleItems(
                scale=scale,
                rows=rows,
                names=names[rows],
                models=[models[j] for j in rows],
                options=options[rows],
                max_score=max_score[rows],
                scores=scores if len(rows) == len(names) else scores[rows],
                students=students,
                is_fixed=is_fixed[rows],
                fixed=held,
            )
        )
    return parts


def _check_fixed(fixed: ItemParameters, j: int, model: str, scale: str, scores: Floats) -> None:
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
