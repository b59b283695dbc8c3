"""From the free parameters to each item's coefficients in each group, and the M-step that moves them.

The map has two halves. `Entries` says which row of coefficients serves an item in a group, and `ParameterMap` says
which free parameter, if any, each coefficient of a row is.
"""

from typing import NamedTuple, Self

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers, kernel
from naep_pipeline.items.coefficients import Coefficients, Curves
from naep_pipeline.items.pooled_priors import PooledPriors
from naep_pipeline.items.priors import ItemPriors, PriorTerms
from naep_pipeline.items.unknowns import HELD

_LONGEST_STEP = 1.0
_RIDGE = 1e-9


class Entries(NamedTuple):
    """The rows of coefficients: one for an item that is the same everywhere, and more for one that differs by group.

    The rest of the engine sees each entry as an item that only its groups were given.

    Attributes
    ----------
    item : ndarray
        Each entry's item.
    serves : ndarray
        `(n_entries, n_groups)`, the groups in which it is that item.
    """

    item: Integers
    serves: Booleans

    @classmethod
    def common(cls, n_items: int, n_groups: int) -> Self:
        """One entry for each item, in all groups."""
        return cls(np.arange(n_items), np.ones((n_items, n_groups), dtype=bool))

    def apart(self, items: Integers | list[int], groups: list[int]) -> Self:
        """With a further entry for each of these items, which takes over in these groups."""
        theirs = np.isin(np.arange(self.serves.shape[1]), groups)
        remaining = self.serves & ~np.outer(np.isin(self.item, items), theirs)
        return type(self)(np.append(self.item, items), np.vstack([remaining, np.tile(theirs, (len(items), 1))]))

    def scores(self, item_scores: Floats, group: Integers) -> Floats:
        """`(n_entries, n_students)`, from the scores by item and each student's group."""
        scores = item_scores[self.item]
        for entry in np.flatnonzero(~self.serves.all(axis=1)):
            scores[entry, ~self.serves[entry, group]] = np.nan
        return scores


class ParameterMap:
    """Which coefficients are free, which of those are equal, and their priors.

    Parameters
    ----------
    numbers : ndarray
        `(n_entries, n_coefficients)`: `HELD`, or the number of the free parameter that the coefficient is.
    priors : ItemPriors or PooledPriors, optional
        None gives maximum likelihood.
    """

    def __init__(self, numbers: Integers, priors: ItemPriors | PooledPriors | None = None) -> None:
        self.numbers, self.priors = numbers, priors or ItemPriors.flat(len(numbers))
        self.is_free = numbers != HELD
        self._cells = np.flatnonzero(self.is_free)
        self._number_of_cell = numbers.ravel()[self._cells]
        _, first, uses = np.unique(self._number_of_cell, return_index=True, return_counts=True)
        self._first_cell = self._cells[first]
        self._is_private = self.is_free.copy()
        self._is_private[self.is_free] = uses[self._number_of_cell] == 1
        self.n_parameters, is_shared = len(first), self.is_free & ~self._is_private
        self._shared = _SharedParameters(numbers, is_shared) if is_shared.any() else None

    @classmethod
    def holding(cls, coefficients: Coefficients) -> Self:
        """The map of items that are all fixed."""
        return cls(np.full(coefficients.values.shape, HELD))

    def point(self, by_coefficient: Floats) -> Floats:
        """The free parameters' values, out of the coefficients'."""
        return by_coefficient.take(self._first_cell)

    def coefficients(self, point: Floats, held: Coefficients) -> Coefficients:
        """`held`, with the free parameters at `point`."""
        values = held.values.copy()
        values.put(self._cells, point.take(self._number_of_cell))
        return held.with_values(values)

    def by_parameter(self, derivatives: Floats) -> Floats:
        """Turn derivatives by the coefficients, `(n_entries, n_coefficients, …)`, into those by the free parameters."""
        totals = np.zeros((self.n_parameters, *derivatives.shape[2:]))
        np.add.at(totals, self._number_of_cell, derivatives[self.is_free])
        return totals

    def terms(self, coefficients: Coefficients, curves: Curves, counts: Floats) -> PriorTerms:
        """The log prior, with the score and Fisher information of it and the expected complete-data log-likelihood.

        counts: (n_entries, n_scores, n_nodes), from the E-step.
        """
        terms = self.priors.terms(coefficients)
        _add_likelihood_terms(counts, *curves, coefficients.max_score, self.is_free, terms.score, terms.information)
        return terms

    def scoring_step(self, score: Floats, information: Floats) -> Floats:
        """One step of Fisher scoring, for each coefficient. It uses `information` up.

        Each entry's private parameters are swept out of its equations, which leaves a small system for shared ones.
        """
        step = score * self.is_free
        _sweep(information, step, self.is_free, self._is_private)
        if self._shared is not None:
            step = self._shared.solve(information, step) * self.is_free
        _shorten(step)
        return step


class _SharedParameters:
    """Those that are several coefficients at once, such as the slope of 1PL items."""

    def __init__(self, numbers: Integers, is_shared: Booleans) -> None:
        self._is_shared, self._position = is_shared, np.zeros(is_shared.shape, dtype=int)
        distinct, self._position[is_shared] = np.unique(numbers[is_shared], return_inverse=True)
        self._is_pair, self._count = is_shared[:, :, None] & is_shared[:, None], len(distinct)
        self._pair_position = (self._position[:, :, None] * self._count + self._position[:, None])[self._is_pair]

    def solve(self, swept_information: Floats, swept_score: Floats) -> Floats:
        """Every coefficient's step: the shared ones' from their summed equations, and the private ones' from those."""
        count, is_shared = self._count, self._is_shared
        system = np.bincount(self._pair_position, swept_information[self._is_pair], count**2).reshape(count, count)
        score = np.bincount(self._position[is_shared], swept_score[is_shared])
        shared_step = np.linalg.solve(system + _RIDGE * np.eye(count), score)[self._position] * is_shared
        private_step = swept_score - (swept_information @ shared_step[:, :, None])[:, :, 0]
        return np.where(is_shared, shared_step, private_step)


@kernel
def _add_likelihood_terms(
    counts: Floats,
    probability: Floats,
    gradient: Floats,
    max_score: Integers,
    is_free: Booleans,
    score: Floats,
    information: Floats,
) -> None:
    n_nodes, n_coefficients = counts.shape[2], is_free.shape[1]
    students, log_gradient = np.empty(n_nodes), np.empty(n_nodes)
    for j in range(len(counts)):
        for q in range(n_nodes):
            students[q] = 0.0
            for k in range(max_score[j] + 1):
                students[q] += counts[j, k, q]
        for k in range(max_score[j] + 1):
            for u in range(n_coefficients):
                if not is_free[j, u]:
                    continue
                total = 0.0
                for q in range(n_nodes):
                    log_gradient[q] = gradient[j, u, k, q] / probability[j, k, q]
                    total += log_gradient[q] * counts[j, k, q]
                score[j, u] += total
                for v in range(n_coefficients):
                    if is_free[j, v]:
                        total = 0.0
                        for q in range(n_nodes):
                            total += log_gradient[q] * students[q] * gradient[j, v, k, q]
                        information[j, u, v] += total


@kernel
def _sweep(information: Floats, score: Floats, is_free: Booleans, is_pivot: Booleans) -> None:
    """Gauss-Jordan elimination of each entry's equations, in place, on these pivots."""
    n_entries, n_coefficients = score.shape
    for j in range(n_entries):
        for u in range(n_coefficients - 1, -1, -1):
            if not is_pivot[j, u]:
                continue
            pivot = information[j, u, u] + _RIDGE
            score[j, u] /= pivot
            for w in range(n_coefficients):
                information[j, u, w] /= pivot
            for v in range(n_coefficients):
                if is_free[j, v] and v != u:
                    factor = information[j, v, u]
                    score[j, v] -= factor * score[j, u]
                    for w in range(n_coefficients):
                        information[j, v, w] -= factor * information[j, u, w]


@kernel
def _shorten(step: Floats) -> None:
    for j in range(len(step)):
        longest = _LONGEST_STEP
        for u in range(step.shape[1]):
            longest = max(longest, abs(step[j, u]))
        for u in range(step.shape[1]):
            step[j, u] *= _LONGEST_STEP / longest
