"""The E-step, over responses packed so that a student costs one multiplication for each bundle of items.

Within a bundle, the response patterns that occur form a tree. A pattern's likelihood is its parent's times one item's
probability, and its expected count flows back up the same edges.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline._core.errors import InputError
from naep_pipeline.parallel import chunks, map_threads

_STUDENTS_A_PIECE = 12_500
_PARENT, _ITEM, _SCORE = 0, 1, 2
_FRACTIONAL = -1


@dataclass(frozen=True, eq=False)
class Patterns:
    """codes: (n_students, n_bundles), each a row of `tree`, where row 0 is the empty pattern.
    tree: (n_patterns, 3): parent, item and score; credit: (n_items,), each item's fractional score or 0.
    counts: (n_items, n_scores), the students with each whole score; n_responses: (n_students,).
    """

    codes: Integers
    tree: Integers
    credit: Floats
    counts: Floats
    n_responses: Integers

    @classmethod
    def pack(cls, scores: Floats, max_score: Integers, names: NDArray[Any]) -> Self:
        """scores: (n_items, n_students), NaN where an item does not count."""
        n_items, n_students = scores.shape
        order = np.isnan(scores).argmin(axis=1).argsort(kind="stable")  # the items of a block side by side
        size = min(max(n_students // 16, 8), 100)
        codes = np.zeros((n_items, n_students), dtype=np.int32)
        tree = np.zeros((1 + n_items * (size + 1) * (int(max_score.max()) + 2), 3), dtype=np.int32)
        credit, counts = np.zeros(n_items), np.zeros((n_items, max_score.max() + 1))
        n_responses = np.zeros(n_students, dtype=np.int32)
        n_bundles, n_patterns, item, student = _grow(
            scores, order, max_score, size, codes, tree, credit, counts, n_responses
        )
        if item >= 0:
            raise InputError(
                f"Item {names[item]} has the score {scores[item, student]:g} in row {student + 1}. It allows whole "
                f"scores from 0 to {max_score[item]} and one fractional credit below 1. Recode it, or raise max_score."
            )
        return cls(np.ascontiguousarray(codes[:n_bundles].T), tree[:n_patterns].copy(), credit, counts, n_responses)

    def select(self, rows: Integers | slice) -> Self:
        """The same tree, for the E-step of these students alone."""
        return replace(self, codes=self.codes[rows], n_responses=self.n_responses[rows])

    def expected_counts(
        self, probability: Floats, density: Floats, population: Integers, weights: Floats
    ) -> tuple[Floats, Floats, float]:
        """Return the expected weight at each node, by item and score and by population, and the log-likelihood.

        probability: (n_items, n_scores, n_nodes); density: (n_populations, n_nodes).
        """
        likelihood = self._likelihood(probability)

        def count(rows: slice) -> tuple[Floats, Floats, float]:
            by_pattern, by_population = np.zeros(likelihood.shape), np.zeros(density.shape)
            arguments = (self.codes[rows], population[rows], weights[rows], likelihood, density)
            return by_pattern, by_population, _count(*arguments, by_pattern, by_population, np.empty((0, 0)))

        (by_pattern, by_population, log_likelihood), *others = map_threads(
            count, chunks(len(weights), _STUDENTS_A_PIECE)
        )
        for patterns, populations, part in others:
            by_pattern += patterns
            by_population += populations
            log_likelihood += part
        by_item = np.zeros(probability.shape)
        _share_out(self.tree, self.credit, by_pattern, by_item)
        return by_item, by_population, log_likelihood

    def posterior(self, probability: Floats, density: Floats, population: Integers) -> Floats:
        """`(n_students, n_nodes)`, each row summing to 1."""
        likelihood, out = self._likelihood(probability), np.empty((len(population), density.shape[1]))
        unused = np.zeros(likelihood.shape), np.zeros(density.shape)
        _count(self.codes, population, np.ones(len(out)), likelihood, density, *unused, out)
        return out

    def _likelihood(self, probability: Floats) -> Floats:
        likelihood = np.ones((len(self.tree), probability.shape[2]))
        _multiply_down(self.tree, self.credit, probability, likelihood)
        return likelihood


@kernel
def _grow(
    scores: Floats,
    order: Integers,
    max_score: Integers,
    size: int,
    codes: Integers,
    tree: Integers,
    credit: Floats,
    counts: Floats,
    n_responses: Integers,
) -> tuple[int, int, int, int]:
    """Add items to a bundle until it has `size` patterns. The last two results locate a bad score, if any."""
    bundle, first, total = 0, 1, 1
    for j in order:
        if total - first > size:
            bundle, first = bundle + 1, total
        children = np.zeros((size + 1, max_score[j] + 2), dtype=np.int32)
        for i in range(scores.shape[1]):
            score = scores[j, i]
            if math.isnan(score):
                continue
            if not 0 <= score <= max_score[j]:
                return 0, 0, j, i
            kind = int(score)
            if kind == score:
                counts[j, kind] += 1
            elif kind == 0 and credit[j] in (0.0, np.float64(score)):
                credit[j], kind = score, _FRACTIONAL
            else:
                return 0, 0, j, i
            parent = codes[bundle, i]
            row = max(parent - first + 1, 0)
            if children[row, kind + 1] == 0:
                children[row, kind + 1] = total
                tree[total, _PARENT], tree[total, _ITEM], tree[total, _SCORE] = parent, j, kind
                total += 1
            codes[bundle, i] = children[row, kind + 1]
            n_responses[i] += 1
    return bundle + 1, total, -1, -1


@kernel
def _multiply_down(tree: Integers, credit: Floats, probability: Floats, likelihood: Floats) -> None:
    n_nodes = likelihood.shape[1]
    fractional = np.empty((len(credit), n_nodes))
    for j in range(len(credit)):
        if credit[j]:
            for q in range(n_nodes):
                fractional[j, q] = probability[j, 0, q] * (probability[j, 1, q] / probability[j, 0, q]) ** credit[j]
    for pattern in range(1, len(tree)):
        parent, j, score = tree[pattern, _PARENT], tree[pattern, _ITEM], tree[pattern, _SCORE]
        factor = fractional[j] if score == _FRACTIONAL else probability[j, score]
        for q in range(n_nodes):
            likelihood[pattern, q] = likelihood[parent, q] * factor[q]


@kernel
def _count(
    codes: Integers,
    population: Integers,
    weights: Floats,
    likelihood: Floats,
    density: Floats,
    by_pattern: Floats,
    by_population: Floats,
    kept: Floats,
) -> float:
    n_nodes = density.shape[1]
    posterior = np.empty(n_nodes)
    log_likelihood = 0.0
    for i in range(len(codes)):
        group, used = population[i], 0
        for q in range(n_nodes):
            posterior[q] = density[group, q]
        for bundle in range(codes.shape[1]):
            pattern = codes[i, bundle]
            if pattern == 0:
                continue
            used += 1
            if used % 12 == 0:  # rescale, so that a long test does not underflow
                total = 0.0
                for q in range(n_nodes):
                    total += posterior[q]
                log_likelihood += weights[i] * math.log(total)
                for q in range(n_nodes):
                    posterior[q] = posterior[q] / total if posterior[q] > 1e-150 * total else 0.0
            for q in range(n_nodes):
                posterior[q] *= likelihood[pattern, q]
        if used == 0 and not len(kept):
            continue
        total = 0.0
        for q in range(n_nodes):
            total += posterior[q]
        log_likelihood += weights[i] * math.log(total)
        share = weights[i] / total
        for q in range(n_nodes):
            posterior[q] *= share
            by_population[group, q] += posterior[q]
        if len(kept):
            for q in range(n_nodes):
                kept[i, q] = posterior[q]
            continue
        for bundle in range(codes.shape[1]):
            pattern = codes[i, bundle]
            if pattern:
                for q in range(n_nodes):
                    by_pattern[pattern, q] += posterior[q]
    return log_likelihood


@kernel
def _share_out(tree: Integers, credit: Floats, by_pattern: Floats, by_item: Floats) -> None:
    for pattern in range(len(tree) - 1, 0, -1):
        parent, j, score = tree[pattern, _PARENT], tree[pattern, _ITEM], tree[pattern, _SCORE]
        for q in range(by_pattern.shape[1]):
            by_pattern[parent, q] += by_pattern[pattern, q]
        if score == _FRACTIONAL:
            for q in range(by_pattern.shape[1]):
                by_item[j, 0, q] += (1 - credit[j]) * by_pattern[pattern, q]
                by_item[j, 1, q] += credit[j] * by_pattern[pattern, q]
        else:
            for q in range(by_pattern.shape[1]):
                by_item[j, score, q] += by_pattern[pattern, q]
