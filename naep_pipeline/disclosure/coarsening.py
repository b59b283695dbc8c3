"""Which figures lose digits, and how many.

Rounding to a step h adds an error with the SD h/√12. The best attack on an exposed set is the combination of figures
that gives its result with the least such error (the best linear unbiased estimate). Figures are coarsened until that
error is several times the SD of the result itself, in every direction of the exposure.

A figure's *coarseness* is its step over the SD of what it averages; 0 is exact.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline.disclosure.exposure import Exposure, Span, TooIntricate

COARSEST = 0.45  # a figure that needs more is withheld
_WITHHELD = 10.0  # as a coarseness: such a figure tells next to nothing, which spares the others
_NO_ERROR = 1e-8  # as a share of the variance that is needed
_LEAST_RISE = 1.1
_MOST_ROUNDS = 200


@dataclass(frozen=True, eq=False)
class Figures:
    """For each figure of a ledger.

    table: a code shared by the figures that are first rounded together, or -1 for one that is known exactly.
    printed: its coarseness at the digits of the page. slope: its step for a coarseness of 1, in SDs of y.
    """

    table: Integers
    printed: Floats
    slope: Floats


def coarsen(span: Span, exposure: Exposure, figures: Figures, needed: Floats) -> Floats:
    """The coarseness of each figure.

    needed: for each exposed student, the weight times the error that must hide the student, in SDs of y.
    """
    shortest = span.combinations(exposure.students, exposure.vectors)
    signal = (exposure.vectors.T * needed**2) @ exposure.vectors
    coarseness, attack = np.zeros(len(span.length)), None
    for _ in range(_MOST_ROUNDS):
        rounded = np.flatnonzero(coarseness)
        if attack is None or len(rounded) > len(attack.rounded):
            attack = _Attack(span, shortest, rounded)
        noise = (coarseness * figures.slope / span.length)[rounded] / np.sqrt(12)
        errors = attack.errors(noise)
        ratios, directions = eigh(errors.T @ errors, signal)
        if ratios[0] >= 1:
            return coarseness
        exact = directions[:, ratios < _NO_ERROR]
        tables = _tables_to_round(attack.in_full(errors @ exact / noise[:, None], exact), figures, coarseness)
        if len(tables):
            coarseness = np.where(np.isin(figures.table, tables) & (coarseness == 0), figures.printed, coarseness)
        else:
            coarseness[rounded] *= _rises(errors @ directions[:, ratios < 1], ratios[ratios < 1])
            withheld = coarseness > COARSEST
            coarseness[withheld] = np.maximum(coarseness[withheld], _WITHHELD)
    raise TooIntricate


class _Attack:
    """The combinations that give the exposed results: the `shortest`, plus any identity among the figures."""

    def __init__(self, span: Span, shortest: Floats, rounded: Integers) -> None:
        self.shortest, self.rounded, through = shortest, rounded, span.identities[rounded]
        sizes, axes = np.linalg.eigh(through.T @ through)
        self.identities = span.identities @ (axes[:, sizes > 1e-9] / np.sqrt(sizes[sizes > 1e-9]))
        self.detours = self.identities[rounded]  # orthonormal

    def errors(self, noise: Floats) -> Floats:
        """`(n_rounded, n_vectors)`: each rounded figure's part in the error of the best attack on each vector."""
        direct, avoidable = noise[:, None] * self.shortest[self.rounded], np.linalg.qr(noise[:, None] * self.detours)[0]
        return direct - avoidable @ (avoidable.T @ direct)

    def in_full(self, on_rounded: Floats, directions: Floats) -> Floats:
        """The shortest combinations of all figures that have these weights on the rounded ones."""
        direct = self.shortest @ directions
        return direct + self.identities @ (self.detours.T @ (on_rounded - direct[self.rounded]))


def _tables_to_round(attacks: Floats, figures: Figures, coarseness: Floats) -> Integers:
    """For each attack that meets no rounding, the table that it leans on most. A lone total is spared if possible."""
    free: Booleans = (figures.table >= 0) & (coarseness == 0)
    if not free.any():
        return np.zeros(0, int)
    tables = figures.table[free]
    preference = np.minimum(np.bincount(tables), 2)
    return np.unique([(preference * np.bincount(tables, own[free] ** 2)).argmax() for own in attacks.T]).astype(int)


def _rises(errors: Floats, ratios: Floats) -> Floats:
    """The figures that give most of an attack's error are coarsened by the factor that it falls short."""
    shortfall = np.clip(1 / np.sqrt(np.maximum(ratios, _NO_ERROR)), _LEAST_RISE, None)
    leading = errors**2 >= 0.5 * (errors**2).max(axis=0)
    return np.where(leading, shortfall, 1).max(axis=1)
