"""The variance that error in the item parameters adds to a score, by the delta method."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from naep_pipeline._core.alignment import aligned
from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.calibration import Calibration
from naep_pipeline.items import ItemParameters
from naep_pipeline.items.cells import item_names, number_column
from naep_pipeline.items.conventions import in_standard_columns

_NUDGE = 1e-7
_SIGNS = {"a": 1, "b": 1, "c": -1, "d": 1}  # c and d are nudged away from their limits


def independent_errors(table: pd.DataFrame, source: str = "the item parameters") -> pd.DataFrame:
    """A diagonal covariance from a parameter table's columns `se_a, se_b, se_c, se_d, se_d1…`."""
    table = in_standard_columns(table, source)
    names = item_names(table, source)
    columns = {name[3:]: number_column(table, name, names, source) for name in table if name.startswith("se_")}
    errors = pd.DataFrame(columns, names).stack().dropna()
    if errors.empty:
        raise InputError(f"In {source}, there are no standard errors. Add the columns se_a, se_b and so on.")
    return pd.DataFrame(np.diag(errors**2), errors.index, errors.index)


def errors_from(calibration: Calibration | None, parameters: ItemParameters) -> pd.DataFrame:
    """The covariance from the calibration that gave these parameters."""
    if calibration is not None:
        own = calibration.parameters.select(parameters.names)
        if np.allclose([own.a, own.b], [parameters.a, parameters.b], atol=0.01):  # the table may have been rounded
            return calibration.covariance
    raise InputError("That run did not estimate these item parameters. Name the run whose table this is.")


@dataclass(frozen=True, eq=False)
class ItemError:
    """For each uncertain parameter: its item, and the derivative of that item's `(n_scores, n_nodes)` log curves."""

    item: Integers
    derivative: Floats
    covariance: Floats

    @classmethod
    def tabulate(cls, items: ItemParameters, grid: Floats, covariance: pd.DataFrame) -> Self:
        nudged = {name: replace(items, **{name: getattr(items, name) - _NUDGE * sign}) for name, sign in _SIGNS.items()}
        for v, nudge in enumerate(_NUDGE * np.eye(items.steps.shape[1])):
            nudged[f"d{v + 1}"] = replace(items, steps=items.steps - nudge)
        base = items.log_probabilities(grid)
        by_name = [(base - at.log_probabilities(grid)) / _NUDGE * _SIGNS.get(name, 1) for name, at in nudged.items()]
        item = pd.Index(items.names).get_indexer(covariance.index.get_level_values(0))
        kind = pd.Index(list(nudged)).get_indexer(covariance.index.get_level_values(1))
        own = (item >= 0) & (kind >= 0)
        covariance = aligned(covariance.T, covariance.index, "the covariance's columns").T
        return cls(item[own], np.array(by_name)[kind[own], item[own]], covariance.to_numpy()[np.ix_(own, own)])

    def variance(self, scores: Floats, influence: Floats) -> Floats:
        """influence: (n_students, n_nodes), the derivative of each θ by the log-likelihood at each node."""
        own, gradient = scores[:, self.item], np.zeros((len(scores), len(self.item)))
        for category in range(self.derivative.shape[1]):
            gradient += np.fmax(1 - np.abs(own - category), 0) * (influence @ self.derivative[:, category].T)
        return np.maximum((gradient @ self.covariance * gradient).sum(axis=1), 0)
