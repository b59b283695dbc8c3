"""Each student's likelihood for each subscale, on one uniform grid."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.items import ItemParameters
from naep_pipeline.items.models import sum_over_responses

_SPACINGS = (0.005, 0.2)
_PRIOR_PRECISION = 10.0  # allowed for beside the items' information


@dataclass(frozen=True, eq=False)
class Likelihood:
    """scores: for each scale, `(n_students, its items)`; answered: (n_students, n_scales).

    Beyond the grid a likelihood counts as flat.
    """

    scales: list[str]
    items: list[ItemParameters]
    scores: list[Floats]
    answered: Booleans
    grid: Floats

    @classmethod
    def from_responses(cls, responses: pd.DataFrame, parameters: ItemParameters) -> Self:
        """The nodes lie at most one posterior SD apart, where the trapezoid rule is exact to about eight digits."""
        columns = responses.columns.get_indexer(parameters.names)
        if (columns < 0).any():
            name = parameters.names[columns.argmin()]
            raise InputError(f"Item {name} has no column of responses.{suggest(name, responses.columns)} Add it.")
        everything = responses.iloc[:, columns].to_numpy(np.float32)
        seen = ~np.isnan(everything)
        wrong = (everything > parameters.max_score) | (everything < 0)
        if wrong.any():
            row, j = np.argwhere(wrong)[0]
            raise InputError(
                f"Item {parameters.names[j]} has the score {everything[row, j]:g} for student {responses.index[row]}, "
                f"but its parameters allow 0 to {parameters.max_score[j]}. Recode it, or calibrate the item anew."
            )
        information = (seen @ parameters.information(np.linspace(-4, 4, 17)).astype(np.float32)).max()
        spacing = np.clip(np.floor(400 / np.sqrt(information + _PRIOR_PRECISION)) / 400, *_SPACINGS)
        low, high = np.clip([parameters.b.min() - 3, parameters.b.max() + 3], [-15, 6], [-6, 15])
        grid = spacing * np.arange(np.floor(low / spacing), high / spacing + 1)
        scales = list(dict.fromkeys(parameters.scales))
        masks = [parameters.scales == scale for scale in scales]
        scores = [np.ascontiguousarray(everything[:, mask]) for mask in masks]
        answered = np.column_stack([seen[:, mask].any(axis=1) for mask in masks])
        return cls(scales, [parameters[mask] for mask in masks], scores, answered, grid)

    @property
    def spacing(self) -> float:
        return float(self.grid[1] - self.grid[0])

    @cached_property
    def log_probabilities(self) -> list[Floats]:
        return [items.log_probabilities(self.grid) for items in self.items]

    def tabulate(self, rows: slice, tables: list[Floats] | None = None, dtype: type = np.float32) -> Floats:
        """The log-likelihood `(n_scales, n_students, n_nodes)`, or the like sum of other tables of the items."""
        out: Floats = np.zeros((len(self.scales), rows.stop - rows.start, len(self.grid)), dtype=dtype)
        for table, scores, part in zip(tables or self.log_probabilities, self.scores, out, strict=True):
            sum_over_responses(table, scores[rows], part)
        return out
