"""The items that two calibrations share, and the line `slope * θ + intercept` from one metric to the other."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import ConvergenceError, InputError, suggest
from naep_pipeline.items import ItemParameters
from naep_pipeline.linking.options import METHODS

Line = tuple[float, float]

LIKELIHOOD = "likelihood"
"""Haebara's criterion over each score's probability: it weighs the anchors as a likelihood does."""

THETA = np.linspace(-6, 6, 49)
DENSITY = np.exp(-(THETA**2) / 2) / np.exp(-(THETA**2) / 2).sum()
_FARTHEST_CENTRE = 10
_LEAST_PROBABILITY = 1e-3
_TOLERANCE = 1e-8
_MOST_STEPS = 500


def link_constants(source: ItemParameters, target: ItemParameters, method: str = "stocking-lord") -> Line:
    """The slope and intercept that put `source` on the metric of `target`, from the items of the same name.

    `source.transform(slope, intercept)` applies them.
    """
    return Anchors.between(source, target).constants(method_named(method))


def method_named(name: str) -> str:
    if name.lower() not in METHODS:
        raise InputError(
            f"There is no linking method {name!r}.{suggest(name, METHODS)} Use one of {', '.join(METHODS)}."
        )
    return name.lower()


@dataclass(frozen=True, eq=False)
class Anchors:
    """The same items, in the same order, as two calibrations found them."""

    source: ItemParameters
    target: ItemParameters

    @classmethod
    def between(cls, source: ItemParameters, target: ItemParameters) -> Self:
        known = set(target.names)
        source = source[np.array([name in known for name in source.names], dtype=bool)]
        if not len(source):
            raise InputError("The two calibrations share no item, so nothing ties their scales. Use the same names.")
        target = target.select(source.names)
        unlike = (source.max_score != target.max_score) | (source.max_score > 1) & (source.adjacent != target.adjacent)
        for j in np.flatnonzero(unlike):
            raise InputError(
                f"Item {source.names[j]} is {source.models[j]} with scores up to {source.max_score[j]} in one "
                f"calibration and {target.models[j]} up to {target.max_score[j]} in the other. Drop it from the link."
            )
        return cls(source, target)

    def __len__(self) -> int:
        return len(self.source)

    def determine(self, method: str, weights: Floats) -> bool:
        """Whether the anchors of positive weight suffice: mean-sigma needs two different locations on each side."""
        if method != "mean-sigma" or not weights.any():
            return bool(weights.any())
        return all(locations(side, weights)[1] > 1e-9 for side in (self.source, self.target))

    def constants(self, method: str, weights: Floats | None = None, start: Line | None = None) -> Line:
        """weights: how much each anchor counts. start: where a curve method begins its search."""
        weights = np.ones(len(self)) if weights is None else weights
        if not self.determine(method, weights):
            raise InputError(f"The anchors are too few for {method}. Add some, or use another method.")
        if not method.startswith("mean-"):
            return self._match_curves(method, weights, start or self.constants("mean-gmean", weights))
        (mean, sd), (target_mean, target_sd) = locations(self.source, weights), locations(self.target, weights)
        a, target_a = self.source.D * self.source.a, self.target.D * self.target.a
        if method == "mean-sigma":
            slope = target_sd / sd
        elif method == "mean-mean":
            slope = float(weights @ a / (weights @ target_a))
        else:
            slope = np.exp(np.average(np.log(a / target_a), weights=weights))
        return float(slope), float(target_mean - slope * mean)

    @cached_property
    def target_curves(self) -> Floats:
        centre = np.median(self.target.b)
        if abs(centre) > _FARTHEST_CENTRE:
            raise InputError(
                f"The anchors' difficulties centre on {centre:.4g}, but curves are compared where θ is standard "
                "normal. Give the parameters on a θ metric, not on a reporting scale."
            )
        return self.target.probabilities(THETA)

    def _match_curves(self, method: str, weights: Floats, start: Line) -> Line:
        """Gauss-Newton with step halving, on the log slope and the intercept."""
        target, scores = self.target_curves, np.arange(self.target_curves.shape[1])
        root = np.sqrt(weights[:, None, None] / (target + _LEAST_PROBABILITY if method == LIKELIHOOD else 1))

        def weighted(curves: Floats) -> Floats:
            summed = weights @ (scores @ curves) if method == "stocking-lord" else root * curves
            return summed * np.sqrt(DENSITY)

        def misfit(point: Floats) -> tuple[Floats, Floats]:
            theta = (THETA - point[1]) * np.exp(-point[0])
            probability, rise = self.source.probabilities_and_slopes(theta)
            rise = weighted(rise)
            jacobian = np.array([(rise * theta).ravel(), rise.ravel() * np.exp(-point[0])])
            return weighted(probability - target).ravel(), jacobian

        point = np.array([np.log(start[0]), start[1]])
        residual, jacobian = misfit(point)
        for _ in range(_MOST_STEPS):
            step = np.linalg.lstsq(jacobian @ jacobian.T, jacobian @ residual)[0]
            step /= max(1, np.abs(step).max())
            while np.abs(step).max() > _TOLERANCE:
                tried = misfit(point + step)
                if tried[0] @ tried[0] <= residual @ residual:
                    break
                step /= 2
            else:
                return float(np.exp(point[0])), float(point[1])
            point, (residual, jacobian) = point + step, tried
        raise ConvergenceError(f"The {method} link did not converge: the anchors' curves disagree. Check the anchors.")


def locations(items: ItemParameters, weights: Floats) -> tuple[float, float]:
    """The weighted mean and SD of the places `b - d_v`, of which a polytomous item has one for each step."""
    places = items.b[:, None] - items.steps
    present = ~np.isnan(places)
    places, counts = places[present], (weights[:, None] * present)[present]
    mean = places @ counts / counts.sum()
    return mean, np.sqrt((places - mean) ** 2 @ counts / counts.sum())
