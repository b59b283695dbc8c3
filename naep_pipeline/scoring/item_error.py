"""The variance that error in the item parameters adds to a score, by the delta method."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from naep_pipeline._core.alignment import aligned
from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.calibration import Calibration
from naep_pipeline.calibration.result import DIFFICULTIES
from naep_pipeline.items import MODELS, ItemParameters
from naep_pipeline.items.cells import item_names, number_column
from naep_pipeline.items.conventions import in_standard_columns

_NUDGE = 1e-7
_ROUNDING = 0.01  # of a published table's parameters
_SIGNS = {"a": 1, "b": 1, "c": -1, "d": 1}  # c and d are nudged away from their limits


def independent_errors(table: pd.DataFrame, source: str = "the item parameters") -> pd.DataFrame:
    """The covariance of item parameters, from their standard errors alone.

    Parameters
    ----------
    table : DataFrame
        A parameter table with any of the columns `se_a, se_b, se_c, se_d, se_d1…`.
    source : str
        What messages call the table.

    Returns
    -------
    DataFrame
        Diagonal, and labelled as `Calibration.covariance` is.
    """
    table = in_standard_columns(table, source)
    names = item_names(table, source)
    columns = {name[3:]: number_column(table, name, names, source) for name in table if name.startswith("se_")}
    errors = pd.DataFrame(columns, names).stack().dropna()
    if errors.empty:
        raise InputError(f"In {source}, there are no standard errors. Add the columns se_a, se_b and so on.")
    return pd.DataFrame(np.diag(errors**2), errors.index, errors.index)


def errors_from(calibration: Calibration | None, parameters: ItemParameters) -> pd.DataFrame:
    """The covariance of item parameters, from the calibration that gave them.

    Parameters
    ----------
    calibration : Calibration or None
        A run's. It is refused unless it has these parameters, give or take rounding.
    parameters : ItemParameters
        The items to be scored.

    Returns
    -------
    DataFrame
        `calibration.covariance`.
    """
    if calibration is not None:
        own = calibration.parameters.select(parameters.names)
        if np.allclose([own.a, own.b], [parameters.a, parameters.b], atol=_ROUNDING):
            return calibration.covariance
    raise InputError("That run did not estimate these item parameters. Name the run whose table this is.")


def checked_covariance(covariance: pd.DataFrame, parameters: ItemParameters) -> pd.DataFrame:
    """With its columns in the order of its rows. One of other items, other parameters or another metric is refused."""
    position = {name: j for j, name in enumerate(parameters.names)}
    labels = [(item, name) for item, name in covariance.index if item in position]
    if not labels:
        raise InputError(
            f"The errors of the item parameters are of other items than {parameters.names[0]} and the rest. Use the "
            "same names in both."
        )
    estimates = covariance.attrs.get(DIFFICULTIES, {})
    covariance = aligned(covariance.T, covariance.index, "the covariance's columns").T
    variances = dict(zip(covariance.index, np.diagonal(covariance), strict=True))
    for item, name in labels:
        j = position[item]
        model, n_steps = MODELS[parameters.models[j]], parameters.max_score[j]
        known = ["a", "b", *["c"] * model.guessing, *["d"] * model.ceiling, *(f"d{v + 1}" for v in range(n_steps))]
        if name not in known and variances[item, name] > 0:
            raise InputError(
                f"Item {item} has an error for {name}, but its parameters as a {model.name} item are "
                f"{', '.join(known)}. Give the errors of those; an intercept's cannot be converted."
            )
        if abs(estimates.get(item, parameters.b[j]) - parameters.b[j]) > _ROUNDING:
            raise InputError(
                f"The covariance is from a calibration in which item {item} has b = {estimates[item]:.4g}, not "
                f"{parameters.b[j]:.4g}. Score on that calibration's metric, and transform the scores afterward."
            )
    return covariance


@dataclass(frozen=True, eq=False)
class ItemError:
    """For each uncertain parameter: its item, and the derivative of that item's `(n_scores, n_nodes)` log curves."""

    item: Integers
    derivative: Floats
    covariance: Floats

    @classmethod
    def tabulate(cls, items: ItemParameters, grid: Floats, covariance: pd.DataFrame) -> Self:
        """For those of the `covariance`'s parameters that are these items'."""
        nudged = {name: replace(items, **{name: getattr(items, name) - _NUDGE * sign}) for name, sign in _SIGNS.items()}
        for v, nudge in enumerate(_NUDGE * np.eye(items.steps.shape[1])):
            nudged[f"d{v + 1}"] = replace(items, steps=items.steps - nudge)
        base = items.log_probabilities(grid)
        derivatives = np.array(
            [(base - at.log_probabilities(grid)) / _NUDGE * _SIGNS.get(name, 1) for name, at in nudged.items()]
        )
        item = pd.Index(items.names).get_indexer(covariance.index.get_level_values(0))
        parameter = pd.Index(list(nudged)).get_indexer(covariance.index.get_level_values(1))
        used = (item >= 0) & (parameter >= 0)
        return cls(item[used], derivatives[parameter[used], item[used]], covariance.to_numpy()[np.ix_(used, used)])

    def variance(self, scores: Floats, influence: Floats) -> Floats:
        """influence: (n_students, n_nodes), the derivative of each θ by the log-likelihood at each node."""
        item_scores, gradient = scores[:, self.item], np.zeros((len(scores), len(self.item)))
        for category in range(self.derivative.shape[1]):
            credit = np.fmax(1 - np.abs(item_scores - category), 0)  # 1 for this score, a part for an omit, or 0
            gradient += credit * (influence @ self.derivative[:, category].T)
        return np.maximum((gradient @ self.covariance * gradient).sum(axis=1), 0)
