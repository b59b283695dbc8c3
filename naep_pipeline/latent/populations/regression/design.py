"""The predictors, schools, groups and weights of a latent regression, with the sums that no step changes."""

from copy import copy
from typing import Self

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers, kernel
from naep_pipeline.latent.populations.regression.own_sizes import own_size_weights, rescaling
from naep_pipeline.parallel import chunks, map_threads


class Design:
    """What a latent regression knows of the students, but for their responses.

    The predictors are the direct contrasts, then the components, then any promoted contrasts.

    Parameters
    ----------
    predictors : ndarray
        `(n_students, n_predictors)`, the intercept first.
    n_direct : int
        How many of them, from the first, are not shrunk.
    weights : ndarray
        The sample design's, with 0 for students with no responses.
    school, group : ndarray, optional
        Each student's, counted from 0. Each group has a residual covariance matrix of its own.
    variance_predictors : ndarray, optional
        `(n_students, n_columns)`, centred: the predictors of the log residual variance.
    is_reporting_group : ndarray, optional
        Which predictors mark the groups that count by their own effective sizes.

    Attributes
    ----------
    weights : ndarray
        They sum to Kish's effective size, in the sample and in each reporting group. A school's weight is what is left
        of its students' weights once they sum to the school's own effective size.
    population_weights : ndarray
        The sample design's, with the same sum. The direct contrasts and the variances are estimated under these.
    """

    def __init__(
        self,
        predictors: Floats,
        n_direct: int,
        weights: Floats,
        school: Integers | None = None,
        group: Integers | None = None,
        variance_predictors: Floats | None = None,
        is_reporting_group: Booleans | None = None,
    ) -> None:
        n_students, self.predictors, self.n_direct = len(weights), predictors, n_direct
        self.n_components, self.n_promoted = predictors.shape[1] - n_direct, 0
        dummies = predictors[:, :0] if is_reporting_group is None else predictors[:, is_reporting_group]
        self.weights = own = own_size_weights(weights, dummies)
        self.population_weights = weights = weights * own.sum() / weights.sum()

        def product(rows: slice) -> Floats:
            scaled = predictors[rows] * np.sqrt(own[rows, None])
            return scaled.T @ scaled

        self.gram = np.sum(map_threads(product, self._pieces), axis=0)
        self.direct = direct = np.ascontiguousarray(predictors[:, :n_direct])
        self.direct_rescaling = rescaling(self.gram[:n_direct, :n_direct], (direct.T * weights) @ direct)

        self.school, self.n_schools = school, 0 if school is None else int(school.max()) + 1
        self.by_school = self.school_sums(predictors)
        self.school_size, squares = self.school_sums(np.column_stack([np.ones(n_students), own])).T
        self.school_weight = np.divide(squares, self.school_size, out=np.ones(self.n_schools), where=squares > 0)

        self.group = np.zeros(n_students, dtype=np.intp) if group is None else group
        self.group_share = np.bincount(self.group, weights) / weights.sum()
        self.group_size = np.bincount(self.group, own) ** 2 / np.maximum(np.bincount(self.group, own * own), 1e-300)
        self.variance_predictors = np.ascontiguousarray(
            np.empty((n_students, 0)) if variance_predictors is None else variance_predictors
        )
        self.variance_gram = _centred_gram(self.variance_predictors, own)
        self.variance_rescaling = rescaling(self.variance_gram, _centred_gram(self.variance_predictors, weights))

    @property
    def components(self) -> slice:
        """The predictors that may be shrunk."""
        return slice(self.n_direct, self.n_direct + self.n_components)

    @property
    def _pieces(self) -> list[slice]:
        return chunks(len(self.weights), max(5_000, len(self.weights) // 16))

    def products(self, columns: Floats) -> tuple[Floats, Floats]:
        """The weighted products of these columns with the predictors, and with themselves."""

        def product(rows: slice) -> tuple[Floats, Floats]:
            weighted = columns[rows].T * self.weights[rows]
            return weighted @ self.predictors[rows], weighted @ columns[rows]

        with_predictors, with_themselves = zip(*map_threads(product, self._pieces), strict=True)
        return np.sum(with_predictors, axis=0), np.sum(with_themselves, axis=0)

    def with_promoted(self, columns: Floats) -> Self:
        """The same, with these further predictors, which are not shrunk."""
        new, (cross, own) = copy(self), self.products(columns)
        new.predictors, new.n_promoted = np.hstack([self.predictors, columns]), self.n_promoted + columns.shape[1]
        new.gram = np.block([[self.gram, cross.T], [cross, own]])
        new.by_school = np.hstack([self.by_school, self.school_sums(columns)])
        return new

    def school_sums(self, values: Floats) -> Floats:
        """`(n_schools, n_columns)`, weighted."""
        if self.school is None:
            return np.zeros((0, values.shape[1]))
        return sums_by_code(self.school, self.n_schools, self.weights, values)

    def fitted(self, rows: slice, coefficients: Floats, school_effects: Floats) -> Floats:
        """These students' prior means."""
        mean = self.predictors[rows] @ coefficients
        return mean if self.school is None else mean + school_effects[self.school[rows]]


def sums_by_code(code: Integers, n_codes: int, weights: Floats, values: Floats) -> Floats:
    """`(n_codes, n_columns)`, the weighted sums of the rows with each code. A code of -1 is left out."""
    sums = np.zeros((n_codes, values.shape[1]))
    _add_by_code(code.astype(np.intp, copy=False), weights, np.ascontiguousarray(values), sums)
    return sums


def _centred_gram(columns: Floats, weights: Floats) -> Floats:
    centred = columns - weights @ columns / weights.sum()
    return (centred.T * weights) @ centred


@kernel
def _add_by_code(code: Integers, weights: Floats, values: Floats, sums: Floats) -> None:
    for i in range(len(values)):
        if code[i] >= 0:
            for k in range(values.shape[1]):
                sums[code[i], k] += weights[i] * values[i, k]
