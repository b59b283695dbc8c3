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
from naep_pipeline.items.models import (
    CEILING,
    FIRST_STEP,
    GUESSING,
    MODELS,
    SLOPE,
    SMALLEST_PROBABILITY,
    category_curves,
    sum_over_responses,
)
from naep_pipeline.items.table import parse_parameter_table


@dataclass(frozen=True, eq=False, repr=False)
class ItemParameters(Summarised):
    """One entry an item. `c` and `d` are the lower and upper asymptotes; step `v` sits at `b - steps[:, v]`.

    `steps` is `(n_items, most steps)`, NaN beyond an item's maximum score; a dichotomous item has one step of 0.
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
        """Validate a table with the columns `item, a, b` and, where needed, `scale, model, c, d, d1…, D`.

        The headers of NAEP, the IEA, mirt and TAM are read too, each under its own conventions.
        `D` serves the rows that state none (1.7 if not given); a row that states another is refused.
        """
        return cls(**parse_parameter_table(frame, D, source))

    @classmethod
    def from_coefficients(
        cls, coefficients: Floats, names: ArrayLike, scales: ArrayLike, models: ArrayLike, D: Floats
    ) -> Self:
        """The inverse of `coefficients`."""
        locations = -coefficients[:, FIRST_STEP:] / coefficients[:, [SLOPE]]
        b = np.nanmean(locations, axis=1)
        c, d = expit(coefficients[:, GUESSING]), expit(coefficients[:, CEILING])
        names, scales, models = (np.asarray(labels, dtype=object) for labels in (names, scales, models))
        return cls(names, scales, models, coefficients[:, SLOPE] / D, b, c, d, b[:, None] - locations, D)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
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

    def transform(self, slope: float, intercept: float) -> Self:
        """The same items on the metric `slope * θ + intercept`."""
        return replace(self, a=self.a / slope, b=slope * self.b + intercept, steps=slope * self.steps)

    @cached_property
    def max_score(self) -> Integers:
        return np.count_nonzero(~np.isnan(self.steps), axis=1)

    @cached_property
    def adjacent(self) -> Booleans:
        return np.array([MODELS[model].adjacent for model in self.models], dtype=bool)

    @cached_property
    def coefficients(self) -> Floats:
        """`(n_items, 3 + most steps)`: the kernels' form, described in `items.models`."""
        slope = self.D * self.a
        intercepts = slope[:, None] * (self.steps - self.b[:, None])
        return np.ascontiguousarray(np.column_stack([slope, logit(self.c), logit(self.d), intercepts]))

    def curves(self, theta: ArrayLike, *, gradients: bool = False) -> tuple[Floats, Floats]:
        """`items.models.category_curves` for these items."""
        points = np.array(theta, dtype=float, ndmin=1)
        return category_curves(self.coefficients, self.max_score, self.adjacent, points, gradients=gradients)

    def probabilities(self, theta: ArrayLike) -> Floats:
        """`(n_items, n_scores, n_theta)`, zero above an item's maximum score."""
        return self.curves(theta)[0]

    def log_probabilities(self, theta: ArrayLike) -> Floats:
        return np.log(np.maximum(self.probabilities(theta), SMALLEST_PROBABILITY))

    def probabilities_and_slopes(self, theta: ArrayLike) -> tuple[Floats, Floats]:
        """The probabilities and their derivatives by θ, both `(n_items, n_scores, n_theta)`."""
        probability, gradient = self.curves(theta, gradients=True)
        return probability, self.coefficients[:, SLOPE, None, None] * gradient[:, FIRST_STEP:].sum(axis=1)

    def expected_scores(self, theta: ArrayLike) -> Floats:
        """`(n_items, n_theta)`; the sum over items is the test characteristic curve."""
        probability = self.probabilities(theta)
        return np.arange(probability.shape[1]) @ probability

    def information(self, theta: ArrayLike) -> Floats:
        """Fisher information, `(n_items, n_theta)`."""
        probability, slope = self.probabilities_and_slopes(theta)
        return (slope**2 / np.maximum(probability, SMALLEST_PROBABILITY)).sum(axis=1)

    def log_likelihood(self, scores: Floats, theta: ArrayLike) -> Floats:
        """`(n_students, n_theta)` from `scores: (n_students, n_items)`, which is NaN where an item is left out."""
        table = self.log_probabilities(theta)
        return sum_over_responses(table, scores, np.zeros((len(scores), table.shape[2])))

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
