"""How few students a diagnostic may describe."""

from dataclasses import dataclass

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers

FEWEST_RESPONSES = 20  # for a figure about the whole sample, which is no group of students


@dataclass(frozen=True)
class Minimums:
    """The reporting rules, for diagnostics about a jurisdiction or a group.

    Attributes
    ----------
    students, schools : int
        The fewest of each that a published figure may describe.
    """

    students: int = 62
    schools: int = 5

    def met(self, rows: Integers, school: Integers | None) -> bool:
        """Whether the students in `rows` are enough. `school` has a code for every student, if any has one."""
        if len(rows) < self.students:
            return False
        return school is None or int(np.count_nonzero(np.bincount(school[rows]))) >= self.schools


def clustering_effect(influence: Floats, school: Integers | None) -> float:
    """How much schools add to the variance of a sum of these terms: a factor of 1 or more."""
    centred = influence - influence.mean()
    if school is None or not centred.any():
        return 1.0
    totals = np.bincount(school, centred)
    return max(1.0, float(totals @ totals / (centred @ centred)))
