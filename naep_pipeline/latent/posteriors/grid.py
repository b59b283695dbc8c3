"""The exact posterior on the nodes of one grid: the E-step of Bock and Aitkin (1981)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline.latent.likelihood import EMPTY
from naep_pipeline.latent.model import Expectations, Posterior, Subtest
from naep_pipeline.latent.space import Grid
from naep_pipeline.parallel import chunks, map_threads

_STUDENTS_A_PIECE = 12_500
_BUNDLES_BETWEEN_RESCALINGS = 12  # so that a long test does not underflow
_NEGLIGIBLE = 1e-150
_NONE = np.empty((0, 0))


class GridPrior(NamedTuple):
    """Student i has the prior `density[group[i]]`, whose nodes sum to 1, or else one of `normals`.

    normals: (n_students, 2), each one's mean and precision, with θ counted in nodes from the first.
    """

    density: Floats
    group: Integers
    normals: Floats = _NONE

    @classmethod
    def of_normals(cls, grid: Grid, mean: Floats, precision: Floats) -> Self:
        """A normal for each student. These are not rescaled, so they give posteriors but no likelihood."""
        normals = np.column_stack([(mean - grid.origin) / grid.spacing, precision * grid.spacing**2])
        return cls(np.ones((1, len(grid))), np.zeros(len(mean), dtype=np.int64), normals)


@dataclass(frozen=True, eq=False)
class GridExpectations(Expectations):
    """With each group's expected weight at each node, `(n_groups, n_nodes)`, of the students who responded."""

    group_counts: Floats


class OnGrid(Posterior):
    """For one subtest, whose grid spans all the dimensions."""

    def expect(self, subtests: Sequence[Subtest], prior: GridPrior, weights: Floats) -> GridExpectations:
        """The expected counts by item and by group."""
        (subtest,) = subtests
        products = subtest.likelihood.pattern_products(subtest.curves.probability)

        def count(rows: slice) -> _Counts:
            return _counts(subtest, products, prior, weights, rows)

        (by_pattern, by_group, log_likelihood), *others = map_threads(count, chunks(len(weights), _STUDENTS_A_PIECE))
        for other in others:
            by_pattern += other.by_pattern
            by_group += other.by_group
            log_likelihood += other.log_likelihood
        item_counts = [subtest.likelihood.item_counts(by_pattern)] if subtest.is_estimated else []
        return GridExpectations(log_likelihood, item_counts, by_group)


def item_counts_of(subtest: Subtest, prior: GridPrior, weights: Floats, members: Sequence[Integers | slice]) -> Floats:
    """The expected counts `(n_sets, n_entries, n_scores, n_nodes)` within each of these sets of students."""
    products = subtest.likelihood.pattern_products(subtest.curves.probability)
    by_pattern = (_counts(subtest, products, prior, weights, rows).by_pattern for rows in members)
    return np.array([subtest.likelihood.item_counts(counts) for counts in by_pattern])


def student_posteriors(subtest: Subtest, prior: GridPrior) -> Callable[[slice], Floats]:
    """What gives any rows' posteriors, `(n_students, n_nodes)`."""
    products, ones = subtest.likelihood.pattern_products(subtest.curves.probability), np.ones(len(prior.group))

    def posteriors(rows: slice) -> Floats:
        posterior = np.empty((rows.stop - rows.start, len(subtest.grid)))
        _counts(subtest, products, prior, ones, rows, posterior)
        return posterior

    return posteriors


class _Counts(NamedTuple):
    by_pattern: Floats
    by_group: Floats
    log_likelihood: float


def _counts(
    subtest: Subtest,
    products: Floats,
    prior: GridPrior,
    weights: Floats,
    rows: slice | Integers,
    kept: Floats = _NONE,
) -> _Counts:
    students = subtest.likelihood.patterns[rows], prior.group[rows], weights[rows]
    normals = prior.normals[rows] if len(prior.normals) else _NONE
    return _Counts(*_count(*students, normals, products, prior.density, kept))


@kernel
def _count(
    patterns: Integers,
    group: Integers,
    weights: Floats,
    normals: Floats,
    products: Floats,
    density: Floats,
    kept: Floats,
) -> tuple[Floats, Floats, float]:
    """Add each weighted posterior to its patterns' counts or, if `kept` has rows, put it there."""
    n_nodes = density.shape[1]
    by_pattern, by_group, posterior = np.zeros(products.shape), np.zeros(density.shape), np.empty(n_nodes)
    log_likelihood = 0.0
    for i in range(len(patterns)):
        g, n_bundles = group[i], 0
        if len(normals):
            _fill_normal(normals[i, 0], normals[i, 1], posterior)
        else:
            for q in range(n_nodes):
                posterior[q] = density[g, q]
        for bundle in range(patterns.shape[1]):
            pattern = patterns[i, bundle]
            if pattern == EMPTY:
                continue
            n_bundles += 1
            if n_bundles % _BUNDLES_BETWEEN_RESCALINGS == 0:
                total = 0.0
                for q in range(n_nodes):
                    total += posterior[q]
                log_likelihood += weights[i] * math.log(total)
                for q in range(n_nodes):
                    posterior[q] = posterior[q] / total if posterior[q] > _NEGLIGIBLE * total else 0.0
            for q in range(n_nodes):
                posterior[q] *= products[pattern, q]
        if n_bundles == 0 and not len(kept):
            continue
        total = 0.0
        for q in range(n_nodes):
            total += posterior[q]
        log_likelihood += weights[i] * math.log(total)
        share = weights[i] / total
        for q in range(n_nodes):
            posterior[q] *= share
            by_group[g, q] += posterior[q]
        if len(kept):
            for q in range(n_nodes):
                kept[i, q] = posterior[q]
            continue
        for bundle in range(patterns.shape[1]):
            pattern = patterns[i, bundle]
            if pattern != EMPTY:
                for q in range(n_nodes):
                    by_pattern[pattern, q] += posterior[q]
    return by_pattern, by_group, log_likelihood


@kernel
def _fill_normal(mean: float, precision: float, density: Floats) -> None:
    """By recurrence, outward from the nearest node, where the density counts as 1."""
    nearest = int(min(len(density) - 1.0, max(0.0, mean + 0.5)))
    decay, slope = math.exp(-precision), precision * (mean - nearest)
    value, ratio = 1.0, math.exp(slope - precision / 2)
    for q in range(nearest, len(density)):
        density[q] = value
        value, ratio = max(value * ratio, _NEGLIGIBLE), ratio * decay
    value, ratio = 1.0, math.exp(-slope - precision / 2)
    for q in range(nearest, -1, -1):
        density[q] = value
        value, ratio = max(value * ratio, _NEGLIGIBLE), ratio * decay
