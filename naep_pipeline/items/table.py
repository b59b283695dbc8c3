"""Validation of an item parameter table."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline.items.cells import NAEP_D, item_names, number_column, refuse_item, with_standard_headers
from naep_pipeline.items.conventions import in_standard_columns
from naep_pipeline.items.models import Model, model_named

ONLY_SCALE = "theta"
_MANY_TAKERS = 100
_MOST_FLAT = 0.2  # of the polytomous items: published steps now and then round to 0, but more are filler
_STEP_SUM_TOLERANCE = 0.03  # published steps have two decimals


def parse_parameter_table(frame: pd.DataFrame, D: float | None, source: str) -> dict[str, Any]:
    """Return the fields of `ItemParameters`, or name the first faulty cell."""
    frame = with_standard_headers(in_standard_columns(frame, source), source, ["b"])
    names = item_names(frame, source)
    refuse = partial(refuse_item, names, source)

    def numbers(column: str, default: float = np.nan) -> Floats:
        return number_column(frame, column, names, source, default)

    a, b, c, d = numbers("a"), numbers("b"), numbers("c", 0.0), numbers("d", 1.0)
    n_steps = max((int(name[1:]) for name in frame if name[:1] == "d" and name[1:].isdecimal()), default=1)
    steps = np.column_stack([numbers(f"d{v + 1}") for v in range(min(n_steps, frame.shape[1]))])
    stepped = ~np.isnan(steps)
    implied = np.select([stepped.any(axis=1), d < 1, c > 0], ["GPCM", "4PL", "3PL"], "2PL")
    stated = frame.get("model", implied)
    models = [model_named(model, f"In {source}, item {name}") for name, model in zip(names, stated, strict=True)]
    unit, guessing, polytomous, adjacent = np.array(
        [(model.slope == "unit", model.guessing, model.polytomous, model.adjacent) for model in models]
    ).T
    _refuse_ambiguous(frame, names, source, models, steps, D is not None)
    scaling = numbers("D", NAEP_D if D is None else D)
    a = np.where(unit & np.isnan(a), 1 / scaling, a)

    refuse(scaling <= 0, lambda j: f"has D = {scaling[j]}. Use 1.7 for the normal metric or 1 for the logistic.")
    if D is not None:
        refuse(scaling != D, lambda j: f"has D = {scaling[j]}, but D = {D} was asked for. Ask for the table's own D.")
    refuse(np.isnan(b), lambda _: "lacks a or b. Fill in both.")
    refuse(a <= 0, lambda j: f"has the slope a = {a[j]}. A slope must be positive: check the item's key, or drop it.")
    refuse((c < 0) | (c >= d) | (d > 1), lambda j: f"has c = {c[j]} and d = {d[j]}. They must satisfy 0 ≤ c < d ≤ 1.")
    refuse(~guessing & (c > 0), lambda j: f"is {models[j].name} but has c = {c[j]}. Clear c, or make it 3PL.")
    refuse(polytomous & ~stepped[:, 0], lambda j: f"is {models[j].name} but has no d1. Give its steps d1, d2, …")
    refuse(
        ~polytomous & (np.nan_to_num(steps) != 0).any(axis=1),
        lambda j: f"is {models[j].name} but has steps d1, d2, … Clear them, or make it GPCM.",
    )
    steps[~polytomous] = [0.0] + [np.nan] * (steps.shape[1] - 1)
    refuse(polytomous & (stepped[:, 1:] & ~stepped[:, :-1]).any(axis=1), lambda _: "skips a step. Fill in d1, d2, …")
    total = np.nansum(steps, axis=1)
    refuse(
        np.abs(total) > _STEP_SUM_TOLERANCE + 1e-9,
        lambda j: f"has steps that sum to {total[j]:.3g}, not 0. Step v sits at b - dv: make b the steps' mean place.",
    )
    refuse(
        ~adjacent & (np.diff(steps, axis=1) >= 0).any(axis=1),
        lambda _: "is GRM but its steps do not fall. Step v sits at b - dv, so give d1 > d2 > …",
    )
    scales = frame["scale"].fillna(ONLY_SCALE).astype(str).str.strip() if "scale" in frame else [ONLY_SCALE] * len(a)
    return {
        "names": names,
        "scales": np.array(scales, dtype=object),
        "models": np.array([model.name for model in models], dtype=object),
        **{"a": a, "b": b, "c": c, "d": d, "D": scaling},
        "steps": steps[:, : np.count_nonzero(~np.isnan(steps), axis=1).max()],
    }


def refuse_filler_step(name: str, steps: Floats, scores: Floats) -> None:
    """Refuse an item's last step if it is exactly 0 and, of many students, nobody reached it."""
    top, highest = np.count_nonzero(~np.isnan(steps)), np.fmax.reduce(scores, initial=0)
    if top > 1 and steps[top - 1] == 0 and 0 < highest < top and np.count_nonzero(scores >= 0) > _MANY_TAKERS:
        raise InputError(
            f"Item {name} has d{top} = 0 among its parameters, but nobody scored {top}, so the 0 may stand for a step "
            "that the item lacks. Clear it or, if it is meant, write it as 1e-9."
        )


def _refuse_ambiguous(
    frame: pd.DataFrame, names: NDArray[Any], source: str, models: list[Model], steps: Floats, D_given: bool
) -> None:
    """Refuse the rows whose author may have meant something other than what our defaults would make of them."""
    refuse = partial(refuse_item, names, source)
    a, c, d, scaling, top = (number_column(frame, name, names, source) for name in ("a", "c", "d", "D", "max_score"))
    unit, guessing, ceiling, polytomous = np.array(
        [(model.slope == "unit", model.guessing, model.ceiling, model.polytomous) for model in models]
    ).T
    refuse(
        np.isnan(a) & ~unit,
        lambda _: "lacks a, the slope. Give a and D or, for difficulties in logits, a column model with Rasch or PCM.",
    )
    refuse(
        unit & np.isnan(scaling) & (np.abs(a * NAEP_D - 1) > 0.01) & (not D_given),
        lambda j: f"is {models[j].name} with a = {a[j]:g} but no D. Add a column D: 1 for logits, or else 1.7.",
    )
    not_ceiling = "d is the upper asymptote of a 4PL item. Rename it: to D if it is the scaling constant"
    intercepts = "or, for mirt's intercept, name the slope a1."
    is_filler = (d == 1) & (ceiling.any() | ~np.isnan(scaling))
    implausible = ceiling & ("model" not in frame) & (np.isnan(c) | (d < 0.5))
    refuse(
        ~np.isnan(d) & (~ceiling & ~is_filler | implausible),
        lambda j: f"has d = {d[j]:g} but is not stated to be 4PL, and {not_ceiling}, {intercepts}",
    )
    refuse(guessing & np.isnan(c), lambda j: f"is {models[j].name} but has no c. Fill it in, or make the item 2PL.")
    if guessing.sum() >= 3 and not c[guessing].any() and "fixed" not in frame:
        refuse(guessing, lambda j: f"is {models[j].name}, but every c is 0. Fill them in, or make the items 2PL.")
    if not D_given and (np.abs(scaling[~unit] - NAEP_D) > 0.01).any():
        refuse(~unit & np.isnan(scaling), lambda _: "has no D, though others have one that is not 1.7. Fill it in.")
    refuse(ceiling & np.isnan(d), lambda _: "is 4PL but has no d. Fill it in, or make the item 3PL.")
    count = np.count_nonzero(~np.isnan(steps), axis=1)
    flat = polytomous & (count > 1) & ~np.nan_to_num(steps).any(axis=1)
    is_rare = flat.sum() <= _MOST_FLAT * polytomous.sum()
    refuse(
        flat & (top != count) & (not is_rare and "fixed" not in frame),
        lambda _: "has steps that are all 0. Clear those that it lacks; if they are meant, give it a max_score.",
    )
