"""From θ to reported scores: a linear transformation for each scale, and the weighted composite."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from naep_pipeline._core.alignment import aligned
from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline._core.summary import Summarised
from naep_pipeline.imputation.options import ScaleOptions

COMPOSITE = "composite"


@dataclass(frozen=True, eq=False, repr=False)
class PlausibleValues(Summarised):
    """Plausible values on the reporting scales.

    Attributes
    ----------
    values : dict of ndarray
        `(n_students, count)` for each scale, with any composite first.
    constants : dict of tuple
        The slope and intercept that took each scale's θ there.
    """

    values: dict[str, Floats]
    constants: dict[str, tuple[float, float]]

    def pinned(self, scales: Mapping[str, ScaleOptions]) -> dict[str, ScaleOptions]:
        """`scales` with the constants found here, which put any other θ on the same reporting scale."""
        return {
            name: scales.get(name, ScaleOptions()).with_constants(slope, intercept)
            for name, (slope, intercept) in self.constants.items()
        }

    def to_frame(self, ids: pd.Index | None = None) -> pd.DataFrame:
        """One row a student, with the columns `{scale}_pv1…`."""
        names = [name for scale, values in self.values.items() for name in value_columns(scale, values.shape[1])]
        return pd.DataFrame(np.hstack(list(self.values.values())), columns=names, index=ids, copy=False)

    def _summary(self) -> str:
        return "; ".join(f"{scale} {len(own):,} × {own.shape[1]}" for scale, own in self.values.items())

    def _main_table(self) -> pd.DataFrame:
        return pd.DataFrame(
            [(scale, *pair) for scale, pair in self.constants.items()], columns=["scale", "slope", "intercept"]
        )


def value_columns(scale: str, count: int) -> list[str]:
    """The column names of a scale's plausible values, in frames and in the students' file."""
    return [f"{scale}_pv{m}" for m in range(1, count + 1)]


def to_reporting_scale(
    theta: Mapping[str, Floats], scales: Mapping[str, ScaleOptions], weights: Floats | None = None
) -> PlausibleValues:
    """Transform each scale's θ linearly, and add the composite if the scales have weights.

    Parameters
    ----------
    theta : dict of ndarray or DataFrame
        `(n_students, count)` for each scale. Frames are matched by index.
    scales : dict of ScaleOptions
        A scale that is left out, or has no constants, stays as it is.
    weights : array_like, optional
        The students', for scales that are set to a mean and SD.

    Returns
    -------
    PlausibleValues
    """
    check_scales(scales, list(theta))
    theta, weights = _in_one_order(theta, weights)
    values, constants = {}, {}
    for name in dict.fromkeys([*scales, *theta]):
        scale = scales.get(name, ScaleOptions())
        slope, intercept = scale.slope or 1.0, scale.intercept or 0.0
        if scale.mean is not None and scale.sd is not None:
            mean, sd = mean_and_sd(theta[name], weights)
            slope, intercept = scale.sd / sd, scale.mean - scale.sd / sd * mean
        constants[name] = slope, intercept
        values[name] = slope * theta[name] + intercept
        if scale.limits:
            values[name] = values[name].clip(*scale.limits)
    parts = {name: scale.weight for name, scale in scales.items() if scale.weight}
    if parts:
        composite_count({name: values[name].shape[1] for name in parts})
        composite = sum((weight * values[name] for name, weight in parts.items()), np.zeros(()))
        values = {COMPOSITE: composite / sum(parts.values())} | values
    return PlausibleValues(values, constants)


def _in_one_order(theta: Mapping[str, Floats], weights: Floats | None) -> tuple[Mapping[str, Floats], Floats | None]:
    """Frames and a Series of weights follow the first frame's index. Beside arrays, which have none, they cannot."""
    frames = [values for values in theta.values() if isinstance(values, pd.DataFrame)]
    if not frames:
        if isinstance(weights, pd.Series):
            raise InputError(
                "The weights have an index and the values have none, so they cannot be matched. Pass the weights as "
                "an array in the values' order, such as an assessment's sample.weight."
            )
        return theta, weights
    students = frames[0].index
    theta = {name: aligned(values, students, f"the values of {name}") for name, values in theta.items()}
    return theta, aligned(weights, students, "weights")


def composite_count(counts: Mapping[str, int]) -> int:
    """The composite's number of plausible values, which each of its scales must have."""
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name} {count}" for name, count in counts.items())
        raise InputError(f"The scales of the composite have unequal numbers of plausible values: {listed}. Match them.")
    return max(counts.values())


def mean_and_sd(values: Floats, weights: Floats | None) -> tuple[float, float]:
    """As the tables report them: worked out on each plausible value, then averaged."""
    means = np.average(values, axis=0, weights=weights)
    return float(means.mean()), float(np.sqrt(np.average((values - means) ** 2, axis=0, weights=weights)).mean())


def check_scales(scales: Mapping[str, ScaleOptions], known: list[str]) -> None:
    """Refuse a scale that has no items, and weights that cannot form a composite."""
    for name in scales:
        if name not in known:
            raise InputError(
                f"[scales] names {name!r}, but the items' scales are {', '.join(known)}.{suggest(name, known)} "
                "Rename it, or give it items."
            )
    weights = [scale.weight for scale in scales.values() if scale.weight]
    if weights and COMPOSITE in known:
        raise InputError(f"[scales] has weights, which form {COMPOSITE!r}, and a scale of that name. Rename the scale.")
    defined = {
        name: bool(scale.sd or scale.slope or scale.plausible_values) for name, scale in scales.items() if scale.weight
    }
    for name in (name for name in defined if not defined[name] and any(defined.values())):
        raise InputError(
            f"[scales] gives {name} a weight but no constants, so the composite would mix its θ with the others' "
            "scores. Give it a mean and sd, or a slope and intercept; slope = 1 and intercept = 0 keep θ as it is."
        )
    if weights and abs(sum(weights) - 1) > 0.011:
        raise InputError(
            f"The weights in [scales] sum to {sum(weights):g}, not 1. Give each scale of the composite its share."
        )
