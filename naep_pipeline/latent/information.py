"""The information about a model's free parameters, for a fit on one grid. Students count as independent."""

import math
from collections.abc import Callable

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline.items.coefficients import SMALLEST_PROBABILITY
from naep_pipeline.items.unknowns import HELD
from naep_pipeline.latent.model import LatentModel
from naep_pipeline.latent.populations.groups import NormalGroups
from naep_pipeline.latent.posteriors.grid import student_posteriors

_STUDENTS_A_PIECE = 2_500
_NUDGE = 1e-6


def information_matrix(model: LatentModel[NormalGroups], *, observed: bool) -> Floats:
    """The cross-product of the students' score vectors, or the observed information; each with the prior's curvature.

    The observed information is the complete data's, less the posterior covariance of the score (Louis, 1982). That
    covariance is a sum of cross-products, one for each orthogonal polynomial of the student's posterior.

    Parameters
    ----------
    model : LatentModel
        At its estimates.
    observed : bool
        Whether to give the observed information, which is slower, better in a small sample, and for one dimension.

    Returns
    -------
    ndarray
        A row and a column for each free parameter, in the order of `model.parts`.
    """
    (subtest,), groups = model.subtests, model.population
    # Every free coefficient has a position of its own at first, even where it is the same parameter as another.
    is_free = subtest.parameter_map.is_free
    n_coefficients = np.count_nonzero(is_free)
    item_position, group_position = np.full(is_free.shape, HELD), np.full(groups.is_free.shape, HELD)
    item_position[is_free] = np.arange(n_coefficients)
    group_position[groups.is_free] = n_coefficients + np.arange(len(groups.point))

    information = _score_products(model, item_position, group_position, observed)
    if observed:
        information *= -1
        item_blocks, group_blocks = _complete_data_information(model)
    else:
        item_blocks = subtest.parameter_map.priors.terms(subtest.coefficients).information
        group_blocks = np.zeros((*groups.values.shape, groups.values.shape[1]))
    for position, block in zip([*item_position, *group_position], [*item_blocks, *group_blocks], strict=True):
        free = position != HELD
        information[np.ix_(position[free], position[free])] += block[np.ix_(free, free)]

    of_groups = subtest.parameter_map.n_parameters + np.arange(len(groups.point))
    parameter = np.concatenate([subtest.parameter_map.numbers[is_free], of_groups])
    order = parameter.argsort(kind="stable")
    first = np.unique(parameter[order], return_index=True)[1]
    for axis in (0, 1):
        information = np.add.reduceat(information.take(order, axis), first, axis)
    return (information + information.T) / 2


def _score_products(
    model: LatentModel[NormalGroups], item_position: Integers, group_position: Integers, observed: bool
) -> Floats:
    """The weighted sum over students of the square of their score's posterior mean, or of its posterior covariance."""
    (subtest,), groups = model.subtests, model.population
    probability, gradient = subtest.curves
    log_gradients = gradient / np.maximum(probability, SMALLEST_PROBABILITY)[:, None], groups.log_density_gradient()
    products = np.zeros((1 + max(item_position.max(), group_position.max()),) * 2)
    degree = int(np.clip(50 / np.sqrt(1 + np.median(subtest.likelihood.n_responses)), 2, 14))  # long tests need few
    for rows, posterior in student_posteriors(subtest, groups.prior(), _STUDENTS_A_PIECE):
        students = np.ascontiguousarray(subtest.likelihood.scores[:, rows].T), model.weights[rows], groups.group[rows]
        for node_weights in _polynomials(posterior, subtest.grid.nodes, degree) if observed else [posterior]:
            _add_products(*students, node_weights, *log_gradients, item_position, group_position, products)
    return products + np.tril(products, -1).T


def _polynomials(posterior: Floats, nodes: Floats, degree: int) -> Floats:
    """`(degree, n_students, n_nodes)`: each posterior times its orthonormal polynomials, from the linear one up."""
    (theta,) = nodes  # more dimensions would take too many
    root, centred = np.sqrt(posterior), theta - (posterior @ theta)[:, None]
    powers = np.stack([root, *[centred] * degree], axis=2).cumprod(axis=2)
    return np.ascontiguousarray(np.linalg.qr(powers).Q.transpose(2, 0, 1)[1:] * root)


def _complete_data_information(model: LatentModel[NormalGroups]) -> tuple[Floats, Floats]:
    """Each entry's and each group's curvature, with the expected counts held."""
    (subtest,), groups, expectations = model.subtests, model.population, model.expect()

    def item_score(values: Floats) -> Floats:
        coefficients = subtest.coefficients.with_values(values)
        curves = coefficients.curves(subtest.grid.nodes, gradients=True)
        return subtest.parameter_map.terms(coefficients, curves, *expectations.item_counts).score

    def group_score(values: Floats) -> Floats:
        return np.einsum("gvq,gq->gv", groups.with_values(values).log_density_gradient(), expectations.group_counts)

    def curvature(score: Callable[[Floats], Floats], at: Floats) -> Floats:
        nudges = _NUDGE * np.eye(at.shape[1])
        return np.stack([score(at - nudge) - score(at + nudge) for nudge in nudges], axis=1) / (2 * _NUDGE)

    return curvature(item_score, subtest.coefficients.values), curvature(group_score, groups.values)


@kernel
def _add_products(
    scores: Floats,
    weights: Floats,
    group: Integers,
    node_weights: Floats,
    item_gradient: Floats,
    group_gradient: Floats,
    item_position: Integers,
    group_position: Integers,
    products: Floats,
) -> None:
    """Fill the lower triangle, touching only the parameters of each student's own items and group."""
    n_nodes = node_weights.shape[1]
    value, position = np.empty(len(products)), np.empty(len(products), dtype=np.uint32)
    for i in range(len(scores)):
        count = 0
        for j in range(scores.shape[1]):
            if math.isnan(scores[i, j]):
                continue
            below = min(int(scores[i, j]), item_gradient.shape[2] - 2)
            credit = scores[i, j] - below
            for u in range(item_position.shape[1]):
                if item_position[j, u] != HELD:
                    total = 0.0
                    for q in range(n_nodes):
                        lower, upper = item_gradient[j, u, below, q], item_gradient[j, u, below + 1, q]
                        total += node_weights[i, q] * ((1 - credit) * lower + credit * upper)
                    value[count], position[count] = total, item_position[j, u]
                    count += 1
        for u in range(group_position.shape[1]):
            if group_position[group[i], u] != HELD:
                total = 0.0
                for q in range(n_nodes):
                    total += node_weights[i, q] * group_gradient[group[i], u, q]
                value[count], position[count] = total, group_position[group[i], u]
                count += 1
        for u in range(count):
            weighted = weights[i] * value[u]
            for v in range(u + 1):
                products[position[u], position[v]] += weighted * value[v]
