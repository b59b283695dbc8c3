"""Replicate weights packed for speed, with their totals in each cell."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline.estimation.groups import Groups

LANES = 16  # long runs are padded to multiples of this, so that SIMD loops are aligned and leave no remainder
OFFSET, FIRST, LENGTH = range(3)  # the columns of `Weights.runs`


@dataclass(frozen=True, eq=False)
class Weights:
    """Full and replicate weights, keeping for each student only the run of replicates that change the weight.

    A jackknife changes one or two, so its cost hardly grows with the number of replicates.

    Attributes
    ----------
    weight : ndarray
        Each student's full weight.
    runs : ndarray
        `(n_students, 3)`: the run's `OFFSET` in `changes`, its `FIRST` replicate, counted from 1, and its `LENGTH`.
    changes : ndarray
        The replicate weights less the full weight, one run after another.
    totals, shares : ndarray
        `(n_cells, 1 + n_replicates)` sums of weights, and the same in percent of each cell's siblings.
    """

    weight: Floats
    runs: Integers
    changes: Floats
    totals: Floats
    shares: Floats

    @classmethod
    def pack(cls, groups: Groups, weight: Floats, replicates: Floats | None = None) -> Self:
        """From the full weights and, if there are any, the `(n_students, n_replicates)` replicate weights."""
        weight = np.array(weight, float)
        replicates = np.empty((len(weight), 0)) if replicates is None else np.ascontiguousarray(replicates)
        runs, changes = _find_runs(weight, replicates)
        totals = np.zeros((len(groups.group), 1 + replicates.shape[1] + LANES))
        for population in groups.populations:
            _add_totals(population.rows, population.membership, weight, runs, changes, totals[population.cells])
        totals = totals[:, :-LANES].copy()
        totals[:, 1:] += totals[:, :1]
        totals[totals <= 1e-10 * totals[:, :1]] = 0  # a replicate that drops the whole cell leaves only rounding
        siblings = groups.siblings
        wholes = np.add.reduceat(totals, np.unique(siblings, return_index=True)[1])[siblings]
        with np.errstate(invalid="ignore"):
            return cls(weight, runs, changes, totals, 100 * (totals / wholes))

    def total(self, rows: Integers) -> Floats:
        """`(1 + n_replicates,)` sums of these students' weights."""
        totals = np.zeros((1, self.totals.shape[1] + LANES))
        _add_totals(rows, np.zeros((len(rows), 1), np.int32), self.weight, self.runs, self.changes, totals)
        totals[0, 1:] += totals[0, 0]
        return totals[0, :-LANES]


@kernel
def _find_runs(weight: Floats, replicates: Floats) -> tuple[Integers, Floats]:
    runs, size = np.empty((len(weight), 3), np.uint32), 0
    for i in range(len(weight)):
        start, stop = 0, replicates.shape[1]
        while start < stop and replicates[i, start] == weight[i]:
            start += 1
        while start < stop and replicates[i, stop - 1] == weight[i]:
            stop -= 1
        start, stop = start + 1, stop + 1
        if stop - start > LANES:
            start, stop = start - start % LANES, stop + -stop % LANES
        runs[i, OFFSET], runs[i, FIRST], runs[i, LENGTH] = size, start, stop - start
        size += stop - start
    changes = np.zeros(size + 1)
    for i in range(len(weight)):
        offset, start = int(runs[i, OFFSET]), int(runs[i, FIRST])
        for r in range(max(start, 1), min(start + runs[i, LENGTH], 1 + replicates.shape[1])):
            changes[offset + r - start] = replicates[i, r - 1] - weight[i]
    return runs, changes


@kernel
def _add_totals(
    rows: Integers, membership: Integers, weight: Floats, runs: Integers, changes: Floats, totals: Floats
) -> None:
    """Add to each cell its students' full weights, in column 0, and their changes under each replicate."""
    for i in range(len(rows)):
        offset, first, length = runs[rows[i], OFFSET], runs[rows[i], FIRST], runs[rows[i], LENGTH]
        for t in range(membership.shape[1]):
            cell = membership[i, t]
            if cell >= 0:
                totals[cell, 0] += weight[rows[i]]
                for r in range(np.uint64(length)):
                    totals[cell, first + r] += changes[offset + r]
