"""Item curves as functions of the composite score."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from naep_pipeline._core.alignment import aligned
from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline._core.summary import Summarised
from naep_pipeline._core.weights import relative_weights
from naep_pipeline.imputation import COMPOSITE, ScaleOptions, to_reporting_scale
from naep_pipeline.items import ItemParameters
from naep_pipeline.items.coefficients import SMALLEST_PROBABILITY
from naep_pipeline.standard_setting.given_composite import GivenComposite, between


@dataclass(frozen=True, eq=False, repr=False)
class ProjectedItems(Summarised):
    """Items whose curves are functions of the composite score, from `on_composite`. Index it to take some of them.

    Attributes
    ----------
    parameters : ItemParameters
        The same items, each on its own subscale's reporting metric.
    nodes : ndarray
        Composite scores, ascending. The curves are linear between them.
    curves : ndarray
        `(n_items, n_scores, n_nodes)`: the probability of each score among the students of that composite score.
    """

    parameters: ItemParameters
    nodes: Floats
    curves: Floats

    def __len__(self) -> int:
        return len(self.parameters)

    def __getitem__(self, rows: Integers | Booleans | slice | list[int]) -> Self:
        return replace(self, parameters=self.parameters[rows], curves=self.curves[rows])

    @property
    def names(self) -> NDArray[Any]:
        """Each item's name."""
        return self.parameters.names

    @property
    def max_score(self) -> Integers:
        """Each item's highest score."""
        return self.parameters.max_score

    def select(self, names: Iterable[str]) -> Self:
        """The named items, in the order given."""
        return self[pd.Index(self.names).get_indexer(self.parameters.select(names).names)]

    def probabilities(self, composite: ArrayLike) -> Floats:
        """Of each score at each composite score: `(n_items, n_scores, n_points)`."""
        below, share = between(self.nodes, np.ravel(composite))
        return (1 - share) * self.curves[..., below] + share * self.curves[..., below + 1]

    def expected_scores(self, composite: ArrayLike) -> Floats:
        """`(n_items, n_points)`; the sum over items is the test characteristic curve."""
        return np.arange(self.curves.shape[1]) @ self.probabilities(composite)

    def information(self, composite: ArrayLike) -> Floats:
        """Each item's Fisher information about the composite, `(n_items, n_points)`."""
        at, step = np.ravel(composite), np.diff(self.nodes).min()
        slope = (self.probabilities(at + step) - self.probabilities(at - step)) / (2 * step)
        return (slope**2 / np.maximum(self.probabilities(at), SMALLEST_PROBABILITY)).sum(axis=1)

    def _summary(self) -> str:
        return f"{len(self):,} items on the composite of {', '.join(dict.fromkeys(self.parameters.scales))}"

    def _main_table(self) -> pd.DataFrame:
        return self.parameters.to_frame()


def on_composite(
    parameters: ItemParameters, theta: Mapping[str, Floats], scales: Mapping[str, ScaleOptions], weights: Floats | None
) -> ProjectedItems:
    """Project the items' curves on to the composite: `P(X = k | c) = E[P(X = k | subscale) | composite = c]`.

    A subscale's mean given c is a linear spline, fitted to the plausible values by weighted least squares. About it
    lie the residuals of the students near c, whatever their shape. Beyond the outer knots, the mean goes on at the
    slope of the straight regression line. `limits` bound the scores that make up c, but not the ability behind an
    answer.

    Parameters
    ----------
    parameters : ItemParameters
        A calibration's items, on the metric of θ.
    theta : dict of ndarray or DataFrame
        `(n_students, count)` plausible values for each scale, drawn jointly. Frames are matched by index.
    scales : dict of ScaleOptions
        The reporting scales. Those with a weight form the composite.
    weights : array_like or None
        The students' sampling weights.

    Returns
    -------
    ProjectedItems
        The items of the composite's scales, for `item_map`, `ordered_item_booklet` and `angoff_cuts`.
    """
    parts = [name for name, scale in scales.items() if scale.weight]
    if not parts:
        raise InputError("No scale has a weight, so there is no composite. Give weights, or use on_reporting_scale.")
    reported = to_reporting_scale(theta, scales, weights)
    items = on_reporting_scale(parameters, {name: reported.constants[name] for name in parts})
    composite = reported.values[COMPOSITE]
    frames = (values.index for values in theta.values() if isinstance(values, pd.DataFrame))
    students = next(frames, pd.RangeIndex(len(composite)))
    given = GivenComposite(np.asarray(composite), relative_weights(weights, students))
    curves = np.zeros((len(items), items.max_score.max() + 1, len(given.nodes)))
    for name in parts:
        slope, intercept = reported.constants[name]
        unbounded = slope * np.asarray(aligned(theta[name], students, f"the values of {name}")) + intercept
        nodes, chances = given.distribution(unbounded.ravel())
        own = items[items.scales == name].probabilities(nodes)
        projected = own.reshape(-1, len(nodes)) @ chances.T
        curves[items.scales == name, : own.shape[1]] = projected.reshape(*own.shape[:2], -1)
    return ProjectedItems(items, given.nodes, curves)


def on_reporting_scale(parameters: ItemParameters, constants: Mapping[str, tuple[float, float]]) -> ItemParameters:
    """Move items from θ to their own reporting scales. For a composite of those, use `on_composite`.

    Parameters
    ----------
    parameters : ItemParameters
        A calibration's items.
    constants : mapping of str to (float, float)
        The slope and intercept of each scale that is wanted.

    Returns
    -------
    ItemParameters
        The items of those scales, one scale after another.
    """
    for scale in (scale for scale in constants if scale not in parameters.scales):
        raise InputError(f"There are constants for {scale!r}, which has no item.{suggest(scale, parameters.scales)}")
    return ItemParameters.concatenate(
        [parameters[parameters.scales == scale].transform(*line) for scale, line in constants.items()]
    )
