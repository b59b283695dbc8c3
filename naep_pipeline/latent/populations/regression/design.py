"""The predictors, schools, groups and weights of a latent regression, with the sums that no step changes."""

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline.parallel import chunks, map_threads


class Design:
    """What a latent regression knows of the students, but for their responses.

    Parameters
    ----------
    predictors : ndarray
        `(n_students, n_predictors)`, the intercept first.
    n_direct : int
        How many of them, from the first, are not shrunk.
    weights : ndarray
        0 for students with no responses. They are rescaled to sum to Kish's effective sample size. A school's weight
        is what is left of its students' weights once they sum to the school's own effective size.
    school, group : ndarray, optional
        Each student's, counted from 0. Each group has a residual covariance matrix of its own.
    variance_predictors : ndarray, optional
        `(n_students, n_columns)`, centred: the predictors of the log residual variance.
    """

    def __init__(
        self,
        predictors: Floats,
        n_direct: int,
        weights: Floats,
        school: Integers | None = None,
        group: Integers | None = None,
        variance_predictors: Floats | None = None,
    ) -> None:
        n_students, self.predictors, self.n_direct = len(weights), predictors, n_direct
        self.n_components = predictors.shape[1] - n_direct
        self.weights = weights = weights * weights.sum() / (weights @ weights)

        def product(rows: slice) -> Floats:
            scaled = predictors[rows] * np.sqrt(weights[rows, None])
            return scaled.T @ scaled

        self.gram = np.sum(map_threads(product, chunks(n_students, max(5_000, n_students // 16))), axis=0)

        self.school, self.n_schools = school, 0 if school is None else int(school.max()) + 1
        self.by_school = self.school_sums(predictors)
        self.school_size, squares = self.school_sums(np.column_stack([np.ones(n_students), weights])).T
        self.school_weight = np.divide(squares, self.school_size, out=np.ones(self.n_schools), where=squares > 0)

        self.group = np.zeros(n_students, dtype=np.intp) if group is None else group
        self.group_size = np.bincount(self.group, weights)
        self.variance_predictors = np.ascontiguousarray(
            np.empty((n_students, 0)) if variance_predictors is None else variance_predictors
        )
        self.variance_gram = (self.variance_predictors.T * weights) @ self.variance_predictors

    def school_sums(self, values: Floats) -> Floats:
        """`(n_schools, n_columns)`, weighted."""
        sums = np.zeros((self.n_schools, values.shape[1]))
        if self.school is not None:
            _add_by_school(self.school, self.weights, np.ascontiguousarray(values), sums)
        return sums

    def fitted(self, rows: slice, coefficients: Floats, school_effects: Floats) -> Floats:
        """These students' prior means."""
        mean = self.predictors[rows] @ coefficients
        return mean if self.school is None else mean + school_effects[self.school[rows]]


@kernel
def _add_by_school(school: Integers, weights: Floats, values: Floats, sums: Floats) -> None:
    for i in range(len(values)):
        for k in range(values.shape[1]):
            sums[school[i], k] += weights[i] * values[i, k]
