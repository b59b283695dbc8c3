"""How each unit of items moves one jurisdiction's scores in one year: a jackknife over units, without refits.

The items of a unit on one scale form a cell. In this jurisdiction, cell c acts as if θ were `θ + δ_c + γ_c θ`. One
step of Fisher scoring from 0 estimates every (δ, γ), with the item parameters held and θ multivariate normal, so that
all of a student's responses count, those that routed the student too.

For student i, let `u_ic` be the posterior mean of `(1, θ)` times the derivative of the cell's log-likelihood, `g_ic`
that of `(1, θ)` times its information, and `C_i` the covariance of θ under that information. With k and l the scales
of cells c and d, the score and the information are

    S_c = Σ_i w_i u_ic        I_cd = Σ_i w_i ([c = d] / g_ic0 - C_i,kl) g_ic g_id'.

The scale's shift and stretch are `Σ_c W_c (δ_c, γ_c)`, where the 2 × 2 shares `W_c` sum to the identity. Leaving a cell
out changes them by `-(1 - W_c)⁻¹ W_c` times its departure from that sum.
"""

from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.matrices import symmetric_root
from naep_pipeline._core.weights import relative_weights
from naep_pipeline.data import Assessment
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent import ByMoments
from naep_pipeline.latent.posteriors.moments import LikelihoodTables
from naep_pipeline.latent_regression import LatentRegression
from naep_pipeline.linking.jackknife import multiplier
from naep_pipeline.parallel import chunks
from naep_pipeline.trend.takers import fit_normal

_STUDENTS_A_PIECE = 2_000
_FEWEST_SCHOOLS, _STUDENT_GROUPS = 10, 500
_MOST_LEVERAGE = 0.9  # so that a few answers to the other units do not stand in for a unit that everyone took
_LEAST_PROBABILITY, _RIDGE = 1e-12, 1e-7


def unit_influences(year: Assessment, items: ItemParameters, units: pd.Series) -> pd.DataFrame:
    """`scale, noise, unit, shift, stretch` for the students of one jurisdiction, on the metric of `items`.

    A unit's row is the change in the scores without it, scaled so that the squares sum to a jackknife variance. The
    rows marked `noise` are a root of what that sum would be expected to be from the noise of the responses alone.
    """
    fit, weights = fit_normal(year, items), relative_weights(year.sample.weight, year.students.index)
    cells = _Cells.of(items, units)
    cluster = _clusters(year)
    scores, information, shares = _sums(fit, items, cells, weights, cluster)

    # The clusters' scatter about their part of the total is noise, whether or not the items drift.
    total, part = scores.sum(axis=0), np.bincount(cluster, weights * year.responded)
    scatter = (scores - np.outer(part / part.sum(), total)) * np.sqrt(len(scores) / (len(scores) - 1))
    information += _RIDGE * information.diagonal().mean() * np.eye(len(total))
    departures = np.linalg.solve(information, np.vstack([total, scatter]).T).T.reshape(len(scores) + 1, -1, 2)
    changes = _without_each_cell(departures, shares, cells.scale)

    scales, (unit_of_cell, names) = np.array(fit.scales), pd.factorize(cells.unit)
    by_unit = np.zeros((len(scatter), len(names), len(scales), 2))
    by_unit[:, unit_of_cell, cells.scale] = changes[1:]
    noise = by_unit.reshape(-1, 2 * len(scales))
    root = symmetric_root(noise.T @ noise).reshape(-1, 2)
    labels = {
        "scale": np.append(scales[cells.scale], np.tile(scales, 2 * len(scales))),
        "noise": np.repeat([False, True], [len(cells.unit), len(root)]),
        "unit": np.append(cells.unit, np.arange(2 * len(scales)).repeat(len(scales)).astype(str)),
    }
    shift, stretch = np.vstack([changes[0], root]).T
    return pd.DataFrame(labels | {"shift": shift, "stretch": stretch})


class _Cells(NamedTuple):
    """Each cell's scale, by number, and unit; and for each scale, which of its cells holds each of its items."""

    scale: Integers
    unit: np.ndarray
    members: list[Floats]

    @classmethod
    def of(cls, items: ItemParameters, units: pd.Series) -> "_Cells":
        codes, names = zip(*(pd.factorize(units[own.names]) for own in items.by_scale().values()), strict=True)
        scale = np.repeat(np.arange(len(names)), [len(own) for own in names])
        return cls(scale, np.concatenate(names), [np.eye(own.max() + 1)[own] for own in codes])


def _clusters(year: Assessment) -> Integers:
    """Schools, since what a school teaches is noise that the replicate weights count; else groups of students."""
    schools = year.sample.school
    if schools is not None and len(np.unique(schools)) >= _FEWEST_SCHOOLS:
        return pd.factorize(schools)[0]
    return np.arange(len(year)) % _STUDENT_GROUPS


def _sums(
    fit: LatentRegression, items: ItemParameters, cells: _Cells, weights: Floats, cluster: Integers
) -> tuple[Floats, Floats, Floats]:
    """Each cluster's score `(n_clusters, 2 n_cells)`, the information, and the shares `(n_cells, 2, 2)`."""
    subtests, n_cells = fit.em.model.subtests, len(cells.unit)
    theta, log_likelihoods = subtests[0].grid.axis, LikelihoodTables(subtests, np.asarray)
    cavities = np.array(cast(ByMoments, fit.em.model.posterior).cavities(fit.prior, fit.posterior))
    curves = [_curves(own, theta) for own in items.by_scale().values()]
    scores, between = np.zeros((cluster.max() + 1, 2 * n_cells)), np.zeros((2 * n_cells, 2 * n_cells))
    within, shares = np.zeros((2, n_cells, 2, 2))
    scale_of_column = cells.scale.repeat(2)
    for rows in chunks(len(weights), _STUDENTS_A_PIECE):
        posteriors = _posteriors(log_likelihoods.of(rows), cavities[:, :, rows], theta)
        terms = [
            _cell_terms(posterior, own, subtest.likelihood.scores[:, rows].T, members)
            for posterior, own, subtest, members in zip(posteriors, curves, subtests, cells.members, strict=True)
        ]
        u, g = np.concatenate(terms, axis=2)
        weighted, flat = weights[rows, None, None] * g, g.reshape(len(g), -1)
        np.add.at(scores, cluster[rows], weights[rows, None] * u.reshape(len(u), -1))

        prior_precision, identity = fit.prior.select(rows).precisions(), np.eye(len(subtests))
        covariance = np.linalg.inv(prior_precision + (g[:, :, 0] @ identity[cells.scale])[:, None] * identity)
        within += np.einsum("ica,icb->cab", weighted / np.maximum(g[:, :, :1], 1e-300), g)
        for k in range(len(subtests)):
            own = scale_of_column == k
            between[own] += (weights[rows, None] * flat[:, own]).T @ (covariance[:, k, scale_of_column] * flat)

        # The population's mean follows each student's posterior mean, and its SD does so by the student's distance.
        pull = np.einsum("ikl,ilk->ik", prior_precision, covariance)
        by_moment = np.stack([pull, pull * fit.posterior.mean[rows]], axis=2)
        shares += np.einsum("ica,icb->cab", by_moment[:, cells.scale], weighted)

    for k in range(len(subtests)):
        shares[cells.scale == k] = np.linalg.pinv(shares[cells.scale == k].sum(axis=0)) @ shares[cells.scale == k]
    information = np.einsum("cd,cab->cadb", np.eye(n_cells), within).reshape(between.shape) - between
    return scores, information, shares


def _curves(items: ItemParameters, theta: Floats) -> Floats:
    """`(n_nodes, n_items, n_scores + 1, 2)`: each log probability's derivative, then the information, by `(1, θ)`."""
    probability, slope = items.probabilities_and_slopes(theta)
    derivative = slope / np.maximum(probability, _LEAST_PROBABILITY)
    curves = np.concatenate([derivative, items.information(theta)[:, None]], axis=1)
    return np.ascontiguousarray(np.stack([curves, curves * theta], axis=3).transpose(2, 0, 1, 3))


def _posteriors(log_likelihood: Floats, cavities: Floats, theta: Floats) -> Floats:
    """`(n_scales, n_students, n_nodes)`: a scale's own likelihood, times a normal for the prior and the others."""
    mean, precision = cavities[..., None]
    log_posterior = log_likelihood - precision * (theta - mean) ** 2 / 2
    posterior = np.exp(log_posterior - log_posterior.max(axis=2, keepdims=True))
    return posterior / posterior.sum(axis=2, keepdims=True)


def _cell_terms(posterior: Floats, curves: Floats, scores: Floats, members: Floats) -> Floats:
    """`(2, n_students, n_cells, 2)`: u and g on one scale. Fractional credit counts in part as each of 0 and 1."""
    terms = np.zeros((2, len(scores), members.shape[1], 2))
    for cell, in_cell in enumerate(members.T > 0):
        own = scores[:, in_cell]
        takers = np.flatnonzero(~np.isnan(own).all(axis=1))
        expected, own = np.tensordot(posterior[takers], curves[:, in_cell], 1), own[takers]
        credit = np.fmax(1 - np.abs(own[:, :, None] - np.arange(curves.shape[2] - 1)), 0)
        terms[0, takers, cell] = np.einsum("ijs,ijsa->ia", credit, expected[:, :, :-1])
        terms[1, takers, cell] = np.einsum("ij,ija->ia", ~np.isnan(own), expected[:, :, -1])
    return terms


def _without_each_cell(departures: Floats, shares: Floats, scale: Integers) -> Floats:
    """The change in shift and stretch, for each set of departures `(n_sets, n_cells, 2)`."""
    changes = np.empty_like(departures)
    for own in (scale == k for k in np.unique(scale)):
        share = shares[own]
        overall = np.einsum("cab,scb->sa", share, departures[:, own])
        leverage = np.abs(np.linalg.eigvals(share)).max(axis=1)
        rest = np.eye(2) - share * (_MOST_LEVERAGE / np.maximum(leverage, _MOST_LEVERAGE))[:, None, None]
        pull = np.linalg.solve(rest, share) * np.sqrt(multiplier(int(np.count_nonzero(leverage))))
        changes[:, own] = np.einsum("cab,scb->sca", pull, overall[:, None] - departures[:, own])
    return changes
