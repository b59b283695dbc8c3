"""The exact posterior on the nodes of one grid: the E-step of Bock and Aitkin (1981)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline.latent.likelihood import EMPTY
from naep_pipeline.latent.model import Expectations, Posterior, Subtest
from naep_pipeline.parallel import chunks, map_threads

_STUDENTS_A_PIECE = 12_500
_BUNDLES_BETWEEN_RESCALINGS = 12  # so that a long test does not underflow
_NOT_KEPT = np.empty((0, 0))


class GridPrior(NamedTuple):
    """Student i has the prior `density[group[i]]`, whose nodes sum to 1."""

    density: Floats
    group: Integers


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


def item_counts_of(subtest: Subtest, prior: GridPrior, weights: Floats, members: Sequence[Integers]) -> Floats:
    """The expected counts `(n_sets, n_entries, n_scores, n_nodes)` within each of these sets of students."""
    products = subtest.likelihood.pattern_products(subtest.curves.probability)
    by_pattern = (_counts(subtest, products, prior, weights, rows).by_pattern for rows in members)
    return np.array([subtest.likelihood.item_counts(counts) for counts in by_pattern])


def student_posteriors(subtest: Subtest, prior: GridPrior, size: int) -> Iterator[tuple[slice, Floats]]:
    """For runs of at most `size` students: their rows, and their posteriors `(n_students, n_nodes)`."""
    products, ones = subtest.likelihood.pattern_products(subtest.curves.probability), np.ones(len(prior.group))
    for rows in chunks(len(ones), size):
        posterior = np.empty((rows.stop - rows.start, len(subtest.grid)))
        _counts(subtest, products, prior, ones, rows, posterior)
        yield rows, posterior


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
    kept: Floats = _NOT_KEPT,
) -> _Counts:
    students = subtest.likelihood.patterns[rows], prior.group[rows], weights[rows]
    return _Counts(*_count(*students, products, prior.density, kept))


@kernel
def _count(
    patterns: Integers, group: Integers, weights: Floats, products: Floats, density: Floats, kept: Floats
) -> tuple[Floats, Floats, float]:
    """Add each weighted posterior to its patterns' counts or, if `kept` has rows, put it there."""
    n_nodes = density.shape[1]
    by_pattern, by_group, posterior = np.zeros(products.shape), np.zeros(density.shape), np.empty(n_nodes)
    log_likelihood = 0.0
    for i in range(len(patterns)):
        g, n_bundles = group[i], 0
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
                    posterior[q] = posterior[q] / total if posterior[q] > 1e-150 * total else 0.0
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
