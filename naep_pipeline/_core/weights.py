"""Sampling weights as the models take them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from naep_pipeline._core.alignment import aligned
from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.errors import InputError


def relative_weights(weights: ArrayLike | None, students: pd.Index) -> Floats:
    """These students' weights, scaled to average 1 so that their unit never matters. None gives equal weights."""
    n_students = len(students)
    if not n_students:
        raise InputError("There are no students. Give one row a student.")
    if weights is None:
        return np.ones(n_students)
    values = np.asarray(aligned(weights, students, "weights"), dtype=float)
    if values.shape != (n_students,):
        raise InputError(f"There are {values.size} weights for {n_students} students. Give one for each.")
    wrong = ~(np.isfinite(values) & (values >= 0))
    if wrong.any() or not values.any():
        row = wrong.argmax()
        raise InputError(f"The weight in row {row + 1} is {values[row]}. Weights must be finite, and 0 or more.")
    return values / values.mean()


def effective_size(weights: Floats) -> float:
    """`(Σw)² / Σw²`: the equally weighted sample that would be as precise (Kish, 1965, Survey Sampling)."""
    return float(weights.sum() ** 2 / (weights @ weights)) if len(weights) else 0.0


def weight_per_effective_student(weights: Floats, members: Iterable[Booleans]) -> Floats:
    """`Σ w² / Σ w` within each set of students, or 1 for one without weight: their weight over Kish's effective size.

    A weighted log-likelihood counts each effective student this many times, and a prior must count as often.
    """
    powers = np.array([weights**2, weights])
    squares, total = np.array([powers @ is_member for is_member in members]).T
    return np.divide(squares, total, out=np.ones(len(total)), where=total > 0)
