"""The likelihood of each student's responses, under local independence.

Responses are packed once, so that a student costs one operation for each bundle of items. Within a bundle, the response
patterns that occur form a tree. A pattern's likelihood is its parent's times one item's probability, and its expected
count flows back up the same edges.

A missing score contributes nothing. Fractional credit u for an omit contributes `P(1)^u P(0)^(1 - u)`.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline._core.errors import InputError, suggest

EMPTY = 0  # the pattern of a student who answered no item of a bundle
_FRACTIONAL = -1  # in place of a score
_FEWEST_PATTERNS, _MOST_PATTERNS = 8, 100  # at which a bundle is closed; it pays to have some 16 students a pattern


class PatternTree(NamedTuple):
    """Each pattern is its `parent` with one more response: this `score` on this `item`."""

    parent: Integers
    item: Integers
    score: Integers


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The responses to a set of items, packed. Given the items' curves on any grid, it gives the likelihood there.

    Attributes
    ----------
    scores : ndarray
        `(n_items, n_students)`, NaN where an item does not count.
    patterns : ndarray
        `(n_students, n_bundles)`, each a pattern of `tree`.
    tree : PatternTree
        Parents come before their children.
    credit : ndarray
        Each item's fractional score, or 0.
    counts : ndarray
        `(n_items, n_scores)`, the students with each whole score.
    n_responses : ndarray
        For each student.
    """

    scores: Floats
    patterns: Integers
    tree: PatternTree
    credit: Floats
    counts: Floats
    n_responses: Integers

    @classmethod
    def pack(cls, scores: Floats, max_score: Integers, items: NDArray[Any], students: pd.Index) -> Self:
        """From `scores: (n_items, n_students)`. The names of the items and students serve to report a bad score."""
        n_items, n_students = scores.shape
        first_taker = np.isnan(scores).argmin(axis=1) if n_students else np.zeros(n_items)
        order = first_taker.argsort(kind="stable")  # the items of a block side by side
        size = min(max(n_students // 16, _FEWEST_PATTERNS), _MOST_PATTERNS)
        patterns = np.zeros((n_items, n_students), dtype=np.int32)
        tree = np.zeros((3, 1 + n_items * (size + 1) * (int(max_score.max()) + 2)), dtype=np.int32)
        credit, counts = np.zeros(n_items), np.zeros((n_items, max_score.max() + 1))
        n_responses = np.zeros(n_students, dtype=np.int32)
        results = patterns, *PatternTree(*tree), credit, counts, n_responses
        n_bundles, n_patterns, j, i = _grow_tree(scores, order, max_score, size, *results)
        if j >= 0:
            raise InputError(
                f"Item {items[j]} has the score {scores[j, i]:g} for student {students[i]}. It allows whole scores "
                f"from 0 to {max_score[j]} and one fractional credit below 1. Recode it, or give the item more steps."
            )
        by_student = np.ascontiguousarray(patterns[:n_bundles].T)
        return cls(scores, by_student, PatternTree(*tree[:, :n_patterns].copy()), credit, counts, n_responses)

    def pattern_products(self, probability: Floats) -> Floats:
        """Each pattern's likelihood `(n_patterns, n_nodes)`, from `probability: (n_items, n_scores, n_nodes)`."""
        return _multiply_down(*self.tree, self.credit, probability)

    def pattern_sums(self, table: Floats) -> Floats:
        """Each pattern's sum of the rows of `table: (n_items, n_scores, n_nodes)` that its responses pick.

        With log probabilities this is the log-likelihood; with their derivatives, its derivative.
        """
        sums = np.zeros((len(self.tree.parent), table.shape[2]), dtype=table.dtype)
        _add_down(*self.tree, self.credit, np.ascontiguousarray(table), sums)
        return sums

    def student_sums(self, pattern_sums: Floats, rows: slice = slice(None), out: Floats | None = None) -> Floats:
        """The totals `(n_students, n_nodes)` of the patterns of these students, added to `out` if that is given."""
        patterns = self.patterns[rows]
        out = np.zeros((len(patterns), pattern_sums.shape[1]), dtype=pattern_sums.dtype) if out is None else out
        _gather(patterns, pattern_sums, out)
        return out

    def pattern_counts(self, student_counts: Floats, rows: slice) -> Floats:
        """The totals `(n_patterns, n_nodes)` of these students' weighted posteriors."""
        counts = np.zeros((len(self.tree.parent), student_counts.shape[1]))
        _scatter(self.patterns[rows], student_counts, counts)
        return counts

    def item_counts(self, pattern_counts: Floats) -> Floats:
        """The expected counts `(n_items, n_scores, n_nodes)`. It uses `pattern_counts` up."""
        counts = np.zeros((*self.counts.shape, pattern_counts.shape[1]))
        _add_up(*self.tree, self.credit, pattern_counts, counts)
        return counts


def score_matrix(responses: pd.DataFrame, names: NDArray[Any]) -> NDArray[np.float32]:
    """The scores `(n_items, n_students)` on the named items."""
    if responses.columns.tolist() != names.tolist():
        for name in names[~pd.Index(names).isin(responses.columns)]:
            raise InputError(f"Item {name} has no column of responses.{suggest(name, responses.columns)} Add it.")
        responses = responses[names]
    try:
        return np.require(responses.to_numpy(np.float32).T, requirements=["C", "W"])
    except (ValueError, TypeError) as error:
        raise InputError(f"Responses must be scores, with NaN for none ({error}). Use `build_assessment`.") from None


@kernel
def _grow_tree(
    scores: Floats,
    order: Integers,
    max_score: Integers,
    size: int,
    patterns: Integers,
    parent: Integers,
    item: Integers,
    category: Integers,
    credit: Floats,
    counts: Floats,
    n_responses: Integers,
) -> tuple[int, int, int, int]:
    """Add items to a bundle until it has `size` patterns. The last two results locate a bad score, if any."""
    bundle, first_pattern, n_patterns = 0, 1, 1
    for j in order:
        if n_patterns - first_pattern > size:
            bundle, first_pattern = bundle + 1, n_patterns
        children = np.zeros((size + 1, max_score[j] + 2), dtype=np.int32)  # by the bundle's pattern, and response
        for i in range(scores.shape[1]):
            score = scores[j, i]
            if math.isnan(score):
                continue
            if not 0 <= score <= max_score[j]:
                return 0, 0, j, i
            response = int(score)
            if response == score:
                counts[j, response] += 1
            elif response == 0 and credit[j] in (0.0, np.float64(score)):
                credit[j], response = score, _FRACTIONAL
            else:
                return 0, 0, j, i
            so_far = patterns[bundle, i]
            row = max(so_far - first_pattern + 1, 0)
            if children[row, response + 1] == 0:
                children[row, response + 1] = n_patterns
                parent[n_patterns], item[n_patterns], category[n_patterns] = so_far, j, response
                n_patterns += 1
            patterns[bundle, i] = children[row, response + 1]
            n_responses[i] += 1
    return bundle + 1, n_patterns, -1, -1


@kernel
def _multiply_down(parent: Integers, item: Integers, score: Integers, credit: Floats, probability: Floats) -> Floats:
    n_nodes = probability.shape[2]
    products = np.empty((len(parent), n_nodes))  # numba aligns its arrays for SIMD, and NumPy does not
    for q in range(n_nodes):
        products[EMPTY, q] = 1.0
    fractional = np.empty((len(credit), n_nodes))
    for j in range(len(credit)):
        if credit[j]:
            for q in range(n_nodes):
                fractional[j, q] = probability[j, 0, q] * (probability[j, 1, q] / probability[j, 0, q]) ** credit[j]
    for pattern in range(1, len(parent)):
        j, shorter = item[pattern], parent[pattern]
        factor = fractional[j] if score[pattern] == _FRACTIONAL else probability[j, score[pattern]]
        for q in range(n_nodes):
            products[pattern, q] = products[shorter, q] * factor[q]
    return products


@kernel
def _add_down(parent: Integers, item: Integers, score: Integers, credit: Floats, table: Floats, sums: Floats) -> None:
    for pattern in range(1, len(parent)):
        j, shorter, response = item[pattern], parent[pattern], score[pattern]
        if response == _FRACTIONAL:
            for q in range(sums.shape[1]):
                sums[pattern, q] = sums[shorter, q] + (1 - credit[j]) * table[j, 0, q] + credit[j] * table[j, 1, q]
        else:
            for q in range(sums.shape[1]):
                sums[pattern, q] = sums[shorter, q] + table[j, response, q]


@kernel
def _add_up(
    parent: Integers, item: Integers, score: Integers, credit: Floats, by_pattern: Floats, by_item: Floats
) -> None:
    for pattern in range(len(parent) - 1, 0, -1):
        j, shorter, response = item[pattern], parent[pattern], score[pattern]
        for q in range(by_pattern.shape[1]):
            by_pattern[shorter, q] += by_pattern[pattern, q]
        if response == _FRACTIONAL:
            for q in range(by_pattern.shape[1]):
                by_item[j, 0, q] += (1 - credit[j]) * by_pattern[pattern, q]
                by_item[j, 1, q] += credit[j] * by_pattern[pattern, q]
        else:
            for q in range(by_pattern.shape[1]):
                by_item[j, response, q] += by_pattern[pattern, q]


@kernel
def _gather(patterns: Integers, by_pattern: Floats, by_student: Floats) -> None:
    for i in range(len(patterns)):
        for bundle in range(patterns.shape[1]):
            pattern = patterns[i, bundle]
            if pattern != EMPTY:
                for q in range(by_student.shape[1]):
                    by_student[i, q] += by_pattern[pattern, q]


@kernel
def _scatter(patterns: Integers, by_student: Floats, by_pattern: Floats) -> None:
    for i in range(len(patterns)):
        for bundle in range(patterns.shape[1]):
            pattern = patterns[i, bundle]
            if pattern != EMPTY:
                for q in range(by_student.shape[1]):
                    by_pattern[pattern, q] += by_student[i, q]
