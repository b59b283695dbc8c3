"""The covariance of a calibration's estimates, and how much of its populations' error comes from the items."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.weights import weight_per_effective_student
from naep_pipeline.calibration.checks import check_parameter_count
from naep_pipeline.latent import CorrelatedGroups, LatentModel, ParameterMap, Subtest
from naep_pipeline.latent.information import information_matrix
from naep_pipeline.latent.populations.correlated import positive

_STUDENTS_A_PARAMETER = 30  # with fewer, the cross-product of scores overstates the errors
_RIDGE = 1e-9
_STEADYING = 1.0  # a student's worth of information, for a population that is too small to have any of its own


@dataclass(frozen=True, eq=False)
class Errors:
    """Of one fit, which may hold several scales. Students count as independent.

    by_scale: the covariance of each scale's free item parameters, and then its populations' free means and log SDs.
    from_items: the covariance that the items' errors give the populations, which they would not have if the items were
    known. It has a row for each scale, within that for each population, and within that for the mean and the log SD.
    """

    by_scale: list[Floats]
    from_items: Floats

    @classmethod
    def of(cls, model: LatentModel[Any]) -> Self:
        """At the model's estimates: the inverse information or, under unequal weights, the sandwich."""
        groups, sizes = model.population, [subtest.parameter_map.n_parameters for subtest in model.subtests]
        n_items, count = sum(sizes), len(sizes)
        check_parameter_count(n_items + len(groups.point))
        is_free = np.ones(n_items + len(groups.point) + np.count_nonzero(~groups.is_free), dtype=bool)
        position = n_items + np.arange(groups.values.size).reshape(-1, 2, count).transpose(2, 0, 1)
        is_free[n_items : n_items + groups.values.size] = groups.is_free.ravel()

        information, covariance = _information_and_inverse(model, is_free)
        if not np.allclose(model.weights[model.weights > 0], 1):
            covariance = covariance @ information_matrix(_squared(model), observed=False, held_groups=True) @ covariance

        of_items, of_groups = slice(n_items), slice(n_items, None)
        of_groups_alone = positive(information[of_groups, of_groups])
        values = np.arange(groups.values.size)
        of_groups_alone[values, values] += _STEADYING * _by_population(model).repeat(2 * count)
        response = np.linalg.solve(of_groups_alone, information[of_groups, of_items])[position.ravel() - n_items]
        from_items = response @ covariance[of_items, of_items] @ response.T

        item_positions = np.split(np.arange(n_items), np.cumsum(sizes)[:-1])
        own = [
            np.append(items, values[is_free[values]]) for items, values in zip(item_positions, position, strict=True)
        ]
        return cls([covariance[np.ix_(rows, rows)] for rows in own], from_items)


def _information_and_inverse(model: LatentModel[Any], is_free: Booleans) -> tuple[Floats, Floats]:
    """The inverse is of the free parameters' part, and 0 elsewhere."""
    n_students = np.count_nonzero(sum(subtest.likelihood.n_responses for subtest in model.subtests))
    free, covariance = np.ix_(is_free, is_free), np.zeros((len(is_free), len(is_free)))
    is_small = n_students < _STUDENTS_A_PARAMETER * np.count_nonzero(is_free)
    for observed in (True, False) if is_small else (False,):
        information = information_matrix(model, observed=observed, held_groups=True)
        of_free = information[free] + _RIDGE * np.eye(is_free.sum())
        if lapack.dpotrf(of_free)[1] == 0:  # in a tiny sample, the observed information can be indefinite
            break
    covariance[free] = np.linalg.inv(of_free)
    return information, covariance


def _squared(model: LatentModel[Any]) -> LatentModel[Any]:
    """With the weights squared, and the priors counted to match: its information is the variance of the score."""

    def reweighted(subtest: Subtest) -> Subtest:
        takers, parameter_map = (~np.isnan(row) for row in subtest.likelihood.scores), subtest.parameter_map
        priors = parameter_map.priors.times(weight_per_effective_student(model.weights, takers))
        return Subtest(
            subtest.likelihood, subtest.coefficients, subtest.grid, ParameterMap(parameter_map.numbers, priors)
        )

    groups = model.population
    if isinstance(groups, CorrelatedGroups):
        groups = replace(groups, prior_weight=groups.prior_weight**2)
    return LatentModel([reweighted(each) for each in model.subtests], groups, model.posterior, model.weights**2)


def _by_population(model: LatentModel[Any]) -> Floats:
    groups = model.population
    return weight_per_effective_student(model.weights, (groups.group == g for g in range(len(groups.values))))
