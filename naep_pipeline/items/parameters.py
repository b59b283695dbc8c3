"""Item parameters in NAEP's notation, and the curves that follow from them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline._core.summary import Summarised
from naep_pipeline.items.coefficients import SMALLEST_PROBABILITY, Coefficients
from naep_pipeline.items.models import MODELS
from naep_pipeline.items.table import parse_parameter_table


@dataclass(frozen=True, eq=False, repr=False)
class ItemParameters(Summarised):
    """The parameters of a set of items, each on one scale. Index it as an array to take some of the items.

    Attributes
    ----------
    names, scales, models : ndarray of str
        One for each item.
    a, b, c, d : ndarray
        The slope, the difficulty, and the lower and upper asymptotes.
    steps : ndarray
        `(n_items, most steps)`, NaN beyond an item's maximum score. Step `v` sits at `b - steps[:, v]`, and a
        dichotomous item has one step of 0.
    D : ndarray
        The scaling constant that multiplies `a`.
    """

    names: NDArray[Any]
    scales: NDArray[Any]
    models: NDArray[Any]
    a: Floats
    b: Floats
    c: Floats
    d: Floats
    steps: Floats
    D: Floats

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, *, D: float | None = None, source: str = "the item parameters") -> Self:
        """Validate a table of parameters.

        Parameters
        ----------
        frame : DataFrame
            The columns `item, a, b` and, where needed, `scale, model, c, d, d1…, D`. The headers of NAEP, the IEA,
            mirt and TAM are read too, each under its own conventions.
        D : float, optional
            For the rows that state none, 1.7 if not given. A row that states another is refused.
        source : str
            What messages call the table.

        Returns
        -------
        ItemParameters
        """
        return cls(**parse_parameter_table(frame, D, source))

    @classmethod
    def from_coefficients(
        cls, coefficients: Coefficients, names: ArrayLike, scales: ArrayLike, models: ArrayLike, D: Floats
    ) -> Self:
        """The inverse of `coefficients`, for items on one dimension."""
        (slope,) = coefficients.slopes.T
        locations = -coefficients.intercepts / slope[:, None]
        b = np.nanmean(locations, axis=1)
        c, d = expit(coefficients.logit_guessing), expit(coefficients.logit_ceiling)
        names, scales, models = (np.asarray(labels, dtype=object) for labels in (names, scales, models))
        return cls(names, scales, models, slope / D, b, c, d, b[:, None] - locations, D)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The items of all the `parts`, in order."""
        width = max(part.steps.shape[1] for part in parts)
        padded = [
            replace(part, steps=np.pad(part.steps, ((0, 0), (0, width - part.steps.shape[1])), constant_values=np.nan))
            for part in parts
        ]
        return cls(*(np.concatenate([getattr(part, field.name) for part in padded]) for field in fields(cls)))

    def to_frame(self) -> pd.DataFrame:
        """The table that `from_frame` reads. `d` and `d1…` appear only where some item has them."""
        columns = {"item": self.names, "scale": self.scales, "model": self.models, "a": self.a, "b": self.b}
        columns["c"] = self.c
        if any(MODELS[model].ceiling for model in self.models):
            columns["d"] = self.d
        polytomous = np.array([MODELS[model].polytomous for model in self.models], dtype=bool)
        if polytomous.any():
            columns |= {f"d{v + 1}": np.where(polytomous, step, np.nan) for v, step in enumerate(self.steps.T)}
        return pd.DataFrame(columns | {"D": self.D})

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: Integers | Booleans | slice | list[int]) -> Self:
        """The items at these positions, or where this mask is true."""
        part = {field.name: getattr(self, field.name)[rows] for field in fields(self)}
        part["steps"] = part["steps"][:, : self.max_score[rows].max(initial=1)]
        return type(self)(**part)

    def select(self, names: Iterable[str]) -> Self:
        """The named items, in the order given."""
        position = {name: j for j, name in enumerate(self.names)}
        try:
            return self[[position[name] for name in names]]
        except KeyError as error:
            name = str(error.args[0])
            raise InputError(f"Item {name} has no parameters.{suggest(name, position)} Add its row.") from None

    def by_scale(self) -> dict[str, Self]:
        """Each scale's items, with the scales in order of first appearance."""
        return {scale: self[self.scales == scale] for scale in dict.fromkeys(self.scales)}

    def transform(self, slope: float, intercept: float) -> Self:
        """The same items on the metric `slope * θ + intercept`."""
        return replace(self, a=self.a / slope, b=slope * self.b + intercept, steps=slope * self.steps)

    @cached_property
    def max_score(self) -> Integers:
        """Each item's highest score."""
        return np.count_nonzero(~np.isnan(self.steps), axis=1)

    @cached_property
    def adjacent(self) -> Booleans:
        """Whether each item's logits compare adjacent scores, as in partial credit."""
        return np.array([MODELS[model].adjacent for model in self.models], dtype=bool)

    @cached_property
    def coefficients(self) -> Coefficients:
        """The slope-intercept form, which the estimation engine takes."""
        slopes = (self.D * self.a)[:, None]
        intercepts = slopes * (self.steps - self.b[:, None])
        return Coefficients.from_parts(slopes, logit(self.c), logit(self.d), intercepts, self.adjacent)

    def probabilities(self, theta: ArrayLike) -> Floats:
        """Of each score at each `theta`: `(n_items, n_scores, n_theta)`, zero above an item's maximum score."""
        return self.coefficients.curves(_as_nodes(theta)).probability

    def log_probabilities(self, theta: ArrayLike) -> Floats:
        """The logs of `probabilities`, kept finite."""
        return self.coefficients.curves(_as_nodes(theta)).log_probability()

    def probabilities_and_slopes(self, theta: ArrayLike) -> tuple[Floats, Floats]:
        """The probabilities and their derivatives by θ, both `(n_items, n_scores, n_theta)`."""
        curves = self.coefficients.curves(_as_nodes(theta), gradients=True)
        return curves.probability, self.coefficients.derivatives_by_theta(curves)[0]

    def expected_scores(self, theta: ArrayLike) -> Floats:
        """`(n_items, n_theta)`; the sum over items is the test characteristic curve."""
        probability = self.probabilities(theta)
        return np.arange(probability.shape[1]) @ probability

    def information(self, theta: ArrayLike) -> Floats:
        """Fisher information, `(n_items, n_theta)`."""
        probability, slope = self.probabilities_and_slopes(theta)
        return (slope**2 / np.maximum(probability, SMALLEST_PROBABILITY)).sum(axis=1)

    def simulate(self, theta: ArrayLike, rng: np.random.Generator) -> Floats:
        """Draw scores, `(n_students, n_items)`, for students of these abilities."""
        points = np.array(theta, dtype=float, ndmin=1)
        scores = np.empty((len(points), len(self)), dtype=np.float32)
        for j in range(len(self)):
            below = self[j : j + 1].probabilities(points)[0, :-1].cumsum(axis=0)
            scores[:, j] = (rng.random(len(points)) > below).sum(axis=0)
        return scores

    def _summary(self) -> str:
        return f"{len(self):,} items on {', '.join(dict.fromkeys(self.scales))}"

    def _main_table(self) -> pd.DataFrame:
        return self.to_frame()


def _as_nodes(theta: ArrayLike) -> Floats:
    return np.array(theta, dtype=float).reshape(1, -1)
