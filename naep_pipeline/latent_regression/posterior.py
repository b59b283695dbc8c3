"""What every posterior-moment kernel takes and gives."""

from typing import NamedTuple, Protocol

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers


class Prior(NamedTuple):
    """Student i has the prior `N(mean[i], spread[i] * covariance[group[i]])`."""

    mean: Floats
    covariance: Floats
    group: Integers
    spread: Floats

    def select(self, rows: slice) -> "Prior":
        return Prior(self.mean[rows], self.covariance, self.group[rows], self.spread[rows])

    def empty_moments(self) -> tuple[Floats, Floats]:
        n_students, n_scales = self.mean.shape
        return np.empty((n_students, n_scales)), np.empty((n_students, n_scales, n_scales))


class Posterior(Protocol):
    """A kernel serves a fixed set of students, and may carry its approximations from one EM step to the next.

    It replaces them and never writes into them, so that using a shallow copy leaves the original as it was.
    """

    def moments(self, prior: Prior) -> tuple[Floats, Floats]:
        """The posterior means `(n_students, n_scales)` and covariances `(n_students, n_scales, n_scales)`."""
        ...
