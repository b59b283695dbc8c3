"""The information about the free parameters of a calibration. Students count as independent."""

from collections.abc import Callable
from typing import Any

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline.items.pooled_priors import PooledPriors
from naep_pipeline.items.unknowns import HELD
from naep_pipeline.latent.linear_response import correlated_products
from naep_pipeline.latent.model import LatentModel, Subtest
from naep_pipeline.latent.parameter_map import ParameterMap
from naep_pipeline.latent.populations.groups import NormalGroups
from naep_pipeline.latent.posteriors.grid import GridExpectations, student_posteriors
from naep_pipeline.latent.score_products import ScoreProducts, polynomial_weights
from naep_pipeline.parallel import chunks

_STUDENTS_A_PIECE = 2_500
_NUDGE = 1e-6


def information_matrix(model: LatentModel[Any], *, observed: bool, held_groups: bool = False) -> Floats:
    """The cross-product of the students' score vectors, or the observed information; each with the prior's curvature.

    The observed information is the complete data's, less the posterior covariance of the score (Louis, 1982).

    Parameters
    ----------
    model : LatentModel
        At its estimates, with `NormalGroups` or `CorrelatedGroups`.
    observed : bool
        Whether to give the observed information, which is slower, and better in a small sample. It needs one dimension
        a subtest.
    held_groups : bool
        Whether to keep the rows of the groups' values that are not free.

    Returns
    -------
    ndarray
        A row and a column for each free parameter, in the order of `model.parts`. For `CorrelatedGroups`, the last
        are of the correlations themselves.
    """
    if observed and model.subtests[0].grid.n_dimensions > 1:
        raise ValueError("The observed information needs one dimension a subtest.")
    groups, expectations = model.population, model.expect()
    n_correlations = len(groups.point) - np.count_nonzero(groups.is_free)
    products = ScoreProducts(model.subtests, groups.values.size + n_correlations)
    of_students = _grid_products if isinstance(groups, NormalGroups) else correlated_products
    lower = of_students(model, expectations, products, observed)
    information = (np.tril(lower) + np.tril(lower, -1).T) * (-1 if observed else 1)

    counts, parameters, first = iter(expectations.item_counts), [], 0
    for subtest, position in zip(model.subtests, products.positions, strict=True):
        if subtest.is_estimated:
            _add_item_curvature(information, subtest, position, next(counts) if observed else None)
            parameters.append(first + subtest.parameter_map.numbers[position != HELD])
            first += subtest.parameter_map.n_parameters
    is_kept = np.append(groups.is_free | held_groups, np.ones(n_correlations, dtype=bool))
    parameter = np.concatenate([*parameters, np.where(is_kept, first + np.arange(len(is_kept)), HELD)])

    order = parameter.argsort(kind="stable")[np.count_nonzero(parameter == HELD) :]
    starts = np.unique(parameter[order], return_index=True)[1]
    information = information[np.ix_(order, order)]
    for axis in (0, 1) if len(starts) < len(order) else ():  # coefficients that are one parameter
        information = np.add.reduceat(information, starts, axis)
    return (information + information.T) / 2


def _grid_products(
    model: LatentModel[NormalGroups], expectations: GridExpectations, products: ScoreProducts, observed: bool
) -> Floats:
    """The sum of the squares of the scores' posterior means; or of their covariances, less the groups' curvature."""
    (subtest,), groups = model.subtests, model.population
    posteriors, gradient = student_posteriors(subtest, groups.prior()), groups.log_density_gradient()
    degree = int(np.clip(50 / np.sqrt(1 + np.median(subtest.likelihood.n_responses)), 2, 14))  # long tests need few
    total = np.zeros((products.size, products.size))
    position = np.arange(groups.values.size).reshape(gradient.shape[:2])
    of_groups = np.zeros((*gradient.shape[:2], gradient.shape[1]))
    for rows in chunks(len(model.weights), _STUDENTS_A_PIECE):
        weights, group = model.weights[rows] * (subtest.likelihood.n_responses[rows] > 0), groups.group[rows]
        posterior = posteriors(rows)
        node_weights = polynomial_weights(posterior, subtest.grid.axis, degree) if observed else posterior[:, None]
        terms, identity = gradient[group] @ node_weights.mT, np.eye(node_weights.shape[1])
        products.add(
            total, rows, weights, node_weights[None], np.tile(identity, (len(group), 1, 1)), terms, position[group]
        )
        np.add.at(of_groups, group, weights[:, None, None] * terms @ terms.mT)

    def group_score(values: Floats) -> Floats:
        return np.einsum("gvq,gq->gv", groups.with_values(values).log_density_gradient(), expectations.group_counts)

    position += products.n_coefficients
    total[position[:, :, None], position[:, None]] = of_groups - (
        _curvature(group_score, groups.values) if observed else 0
    )
    return total


def _add_item_curvature(information: Floats, subtest: Subtest, position: Integers, counts: Floats | None) -> None:
    """The prior's and, given the expected counts, the complete data's."""
    priors, items, is_free = subtest.parameter_map.priors, subtest.coefficients, position != HELD
    held = priors.with_centres_held(items) if isinstance(priors, PooledPriors) else priors
    with_centres_held, of_prior = ParameterMap(subtest.parameter_map.numbers, held), held.terms(items).information

    def item_score(values: Floats) -> Floats:
        assert counts is not None
        moved = items.with_values(values)
        return with_centres_held.terms(moved, moved.curves(subtest.grid.nodes, gradients=True), counts).score

    blocks = of_prior if counts is None else _curvature(item_score, items.values)
    is_pair = is_free[:, :, None] & is_free[:, None]
    rows, columns = np.broadcast_arrays(position[:, :, None], position[:, None])
    information[rows[is_pair], columns[is_pair]] += blocks[is_pair]
    if isinstance(priors, PooledPriors):
        directions = priors.centre_directions(items)[:, is_free]
        information[np.ix_(position[is_free], position[is_free])] -= directions.T @ directions


def _curvature(score: Callable[[Floats], Floats], at: Floats) -> Floats:
    """Of each row by itself, where no row's score depends on another row."""
    nudges = _NUDGE * np.eye(at.shape[1])
    return np.stack([score(at - nudge) - score(at + nudge) for nudge in nudges], axis=1) / (2 * _NUDGE)
