"""The sampling covariance of item parameters, treating students as independent."""

import math
from collections.abc import Callable

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline.calibration.em import ScaleModel
from naep_pipeline.calibration.item_step import add_likelihood_terms, prior_terms
from naep_pipeline.calibration.populations import NormalPopulations
from naep_pipeline.data.limits import check_limit
from naep_pipeline.items.models import SLOPE, SMALLEST_PROBABILITY
from naep_pipeline.parallel import chunks

_STUDENTS_A_PARAMETER = 40  # with fewer, the cross-product of scores overstates the errors
_MOST_PARAMETERS = 6_000
_STUDENTS_A_PIECE = 2_500
_NUDGE = 1e-6


def check_parameter_count(count: int) -> None:
    """Refuse a scale whose covariance matrix would be too large."""
    remedy = "Set [calibration] standard_errors = false."
    check_limit(count, _MOST_PARAMETERS, "parameters on one scale that need standard errors", remedy)


def parameter_covariance(model: ScaleModel, scores: Floats, reported: Callable[[Floats], Floats]) -> Floats:
    """The covariance of `reported(point)`, by the delta method. Unequal weights count as Kish's effective sample."""
    point = model.point
    check_parameter_count(len(point))
    position = np.full(model.free.shape, -1)
    position[model.free] = np.arange(np.count_nonzero(model.free))
    shared = position.copy()
    shared[:, SLOPE] = position[model.slope_owner, SLOPE]
    owners = np.concatenate([shared[model.free], np.arange(np.count_nonzero(model.free), len(point))])
    order = owners.argsort(kind="stable")
    distinct, first = np.unique(owners[order], return_index=True)

    weights = model.weights[model.patterns.n_responses > 0]
    information = _information(model, scores, position, observed=len(weights) < _STUDENTS_A_PARAMETER * len(distinct))
    for axis in (0, 1):  # a shared slope is one parameter
        information = np.add.reduceat(information.take(order, axis), first, axis)
    base = reported(point)
    jacobian = np.array([reported(point + _NUDGE * (owners == owner)) - base for owner in distinct]) / _NUDGE
    covariance = np.linalg.solve((information + information.T) / 2 + 1e-9 * np.eye(len(distinct)), jacobian)
    return jacobian.T @ covariance * (weights @ weights) / weights.sum()


def _information(model: ScaleModel, scores: Floats, position: Integers, *, observed: bool) -> Floats:
    """The cross-product of the students' score vectors, or the observed information; each with the prior's curvature.

    The observed information is the complete data's, less the posterior covariance of the score (Louis, 1982). That
    covariance is a sum of cross-products, one for each orthogonal polynomial of the student's posterior.
    """
    populations = model.populations
    assert isinstance(populations, NormalPopulations)
    probability, gradient = model.curves(model.coefficients)
    density = populations.density(populations.values)
    posterior = model.patterns.posterior(probability, density, model.population)

    z = populations.standardised(populations.values)
    by_population = np.stack([z * np.exp(-populations.values[:, 1:]), z**2], axis=1)
    by_population -= (by_population * density[:, None]).sum(axis=2, keepdims=True)
    population_position = np.full(populations.free.shape, -1)
    population_position[populations.free] = np.arange(np.count_nonzero(model.free), len(model.point))
    by_item = gradient / np.maximum(probability, SMALLEST_PROBABILITY)[:, None]

    information = np.zeros((len(model.point),) * 2)
    degree = int(np.clip(50 / np.sqrt(1 + np.median(model.patterns.n_responses)), 2, 14))  # long tests need few
    for rows in chunks(len(posterior), _STUDENTS_A_PIECE):
        own, students = np.ascontiguousarray(scores[:, rows].T), (model.weights[rows], model.population[rows])
        for part in _polynomials(posterior[rows], populations.grid, degree) if observed else [posterior[rows]]:
            _add_cross_products(
                own, part, *students, by_item, position, by_population, population_position, information
            )
    information += np.tril(information, -1).T
    if observed:
        information *= -1
        of_items, of_populations = _complete_information(model, populations, probability, density)
    else:
        of_items = prior_terms(model.coefficients, model.max_score, model.penalty)[2]
        of_populations = np.zeros((len(density), 2, 2))
    for place, block in zip([*position, *population_position], [*of_items, *of_populations], strict=True):
        free = place >= 0
        information[np.ix_(place[free], place[free])] += block[np.ix_(free, free)]
    return information


def _polynomials(posterior: Floats, grid: Floats, degree: int) -> Floats:
    """`(degree, n_students, n_nodes)`: each posterior times its orthonormal polynomials, from the linear one up."""
    root, offset = np.sqrt(posterior), grid - (posterior @ grid)[:, None]
    powers = np.stack([root, *[offset] * degree], axis=2).cumprod(axis=2)
    return np.ascontiguousarray(np.linalg.qr(powers).Q.transpose(2, 0, 1)[1:] * root)


def _complete_information(
    model: ScaleModel, populations: NormalPopulations, probability: Floats, density: Floats
) -> tuple[Floats, Floats]:
    """Each item's and each population's curvature, with the expected counts held."""
    counts, by_population, _ = model.patterns.expected_counts(probability, density, model.population, model.weights)

    def item_score(coefficients: Floats) -> Floats:
        _, score, unused = prior_terms(coefficients, model.max_score, model.penalty)
        add_likelihood_terms(counts, *model.curves(coefficients), model.max_score, model.free, score, unused)
        return score

    def population_score(values: Floats) -> Floats:
        return populations.update(values, populations.density(values), by_population)[1]

    def curvature(score: Callable[[Floats], Floats], at: Floats) -> Floats:
        nudges = _NUDGE * np.eye(at.shape[1])
        return np.stack([score(at - nudge) - score(at + nudge) for nudge in nudges], axis=1) / (2 * _NUDGE)

    return curvature(item_score, model.coefficients), curvature(population_score, populations.values)


@kernel
def _add_cross_products(
    scores: Floats,
    posterior: Floats,
    weights: Floats,
    population: Integers,
    by_item: Floats,
    position: Integers,
    by_population: Floats,
    population_position: Integers,
    information: Floats,
) -> None:
    """Fill the lower triangle, touching only the parameters of each student's own items and population."""
    value, place = np.empty(len(information)), np.empty(len(information), dtype=np.uint32)
    for i in range(len(scores)):
        count = 0
        for j in range(scores.shape[1]):
            if math.isnan(scores[i, j]):
                continue
            below = min(int(scores[i, j]), by_item.shape[2] - 2)
            part = scores[i, j] - below
            for u in range(position.shape[1]):
                if position[j, u] >= 0:
                    total = 0.0
                    for q in range(posterior.shape[1]):
                        change = (1 - part) * by_item[j, u, below, q] + part * by_item[j, u, below + 1, q]
                        total += posterior[i, q] * change
                    value[count], place[count] = total, position[j, u]
                    count += 1
        for u in range(2):
            if population_position[population[i], u] >= 0:
                total = 0.0
                for q in range(posterior.shape[1]):
                    total += posterior[i, q] * by_population[population[i], u, q]
                value[count], place[count] = total, population_position[population[i], u]
                count += 1
        for u in range(count):
            weighted = weights[i] * value[u]
            for v in range(u + 1):
                information[place[u], place[v]] += weighted * value[v]
