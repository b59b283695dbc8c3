"""The few students whom some combination of published figures singles out.

A combination of figures is a vector v in the span of the ledger's U, with an entry for each student. It exposes the
students whose entries are not 0, if there are fewer than k of them. With P the projection on that span, Pv = v, so:

1. one of those students has a leverage P_ii of at least 1/(k - 1). In most runs nobody has, and the search ends;
2. in the row of P of each student with a largest entry, the k - 1 largest entries add up to 1 or more in size;
3. v is an eigenvector, with the eigenvalue 1, of the block of P for such students and those entries' students.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline.disclosure.ledger import Ledger
from naep_pipeline.parallel import chunks

MOST_EXPOSED = 5_000  # students, or identities among the figures; past this, a search would take longer than the run
_MOST_ENTRIES = 1e10  # of P
_RIDGE = 1e-10  # far below the 1/n that one student among n adds to an eigenvalue of U'U
_PROBES, _PROBES_AT_ONCE = 32, 8
_SCREEN = 5  # the chance that the probes put a leverage under a fifth of its value is 3 in 10 million
_OUTLYING = 0.6  # the leverage at which one student sets a figure, as an extreme value of a predictor does
_LEAST_ENTRY = 0.1  # of a row's largest


class TooIntricate(Exception):
    """So many small groups overlap that each figure must be rounded enough by itself."""


class Span:
    """Solves for combinations of a ledger's figures. Each figure is first divided by the `length` of its column."""

    def __init__(self, ledger: Ledger) -> None:
        self.columns, self.overlaps = ledger.columns, ledger.columns.T @ ledger.columns
        gram = ledger.mixing.T @ self.overlaps @ ledger.mixing
        self.length = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
        scaling = sparse.diags_array(1 / self.length)
        self.mixing = ledger.mixing @ scaling
        ridged = sparse.csc_array(scaling @ gram @ scaling + _RIDGE * sparse.eye_array(len(self.length)))
        self._factors = splu(ridged, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def combinations(self, students: Integers, targets: Floats) -> Floats:
        """The shortest combinations of figures that come nearest to vectors with these entries for these students."""
        first = self._factors.solve(self.mixing.T @ (self.columns[students].T @ targets))
        return first + _RIDGE * self._factors.solve(first)  # takes out the ridge's shrinkage

    def project(self, vectors: Floats) -> Floats:
        """P times `(n_students, n_vectors)`."""
        return self.columns @ (self.mixing @ self._factors.solve(self.mixing.T @ (self.columns.T @ vectors)))

    def block(self, rows: Integers, columns: Integers) -> Floats:
        """The entries of P for these students."""
        solved = self._factors.solve((self.columns[rows] @ self.mixing).T.toarray())
        return (self.columns[columns] @ (self.mixing @ solved)).T

    @cached_property
    def identities(self) -> Floats:
        """`(n_figures, n_identities)`: a basis of the combinations that are always 0, as a whole less its parts is."""
        dependent = np.flatnonzero(self._factors.U.diagonal()[self._factors.perm_c] < 1e-3)  # on the figures before
        if len(dependent) > MOST_EXPOSED:
            raise TooIntricate
        each = np.zeros((len(self.length), len(dependent)))
        each[dependent, np.arange(len(dependent))] = 1
        found = _RIDGE * self._factors.solve(_RIDGE * self._factors.solve(each))
        sizes, axes = np.linalg.eigh(found.T @ found)
        return found @ (axes[:, sizes > 1e-10] / np.sqrt(sizes[sizes > 1e-10]))


@dataclass(frozen=True, eq=False)
class Exposure:
    """vectors: `(len(students), n_vectors)`, an orthonormal basis of what can be worked out about them."""

    students: Integers
    vectors: Floats


def find_exposure(span: Span, fewest: int) -> Exposure | None:
    """Whatever the figures tell of sets of fewer than `fewest` students, or None."""
    nearly_one = 1 - 0.1 / fewest  # all but one of a published group of `fewest` reach 1 - 1/fewest
    students = _suspects(span, fewest, nearly_one)
    if len(students) > MOST_EXPOSED:
        raise TooIntricate
    if not len(students):
        return None
    block = span.block(students, students)
    values, axes = np.linalg.eigh(block)
    vectors = axes[:, values > nearly_one]
    outlying = (block.diagonal() > _OUTLYING) & (np.square(vectors).sum(axis=1) < 0.01)
    vectors = np.linalg.qr(np.hstack([vectors, np.eye(len(students))[:, outlying]]))[0]
    involved = np.abs(vectors).max(axis=1, initial=0) > 1e-6
    return Exposure(students[involved], vectors[involved]) if involved.any() else None


def _suspects(span: Span, fewest: int, nearly_one: float) -> Integers:
    """The students of the block in the module's third step."""
    estimates = _estimated_leverages(span)
    pool = np.flatnonzero(estimates > 1 / (_SCREEN * (fewest - 1)))
    distinct = pool[np.unique(estimates[pool], return_index=True)[1]]  # students of the same groups are alike
    if not len(pool):
        return pool
    leverages = np.hstack(
        [span.block(distinct[part], distinct[part]).diagonal() for part in chunks(len(distinct), 256)]
    )
    starts, size = distinct[leverages > 0.5 / (fewest - 1)], min(fewest - 1, len(pool))
    if len(starts) * len(pool) > _MOST_ENTRIES:
        raise TooIntricate
    suspects = [distinct[leverages > _OUTLYING]]
    for part in chunks(len(starts), 1 + 4_000_000 // len(pool)) if len(starts) else ():
        rows = np.abs(span.block(starts[part], pool), order="C")
        largest = np.partition(rows, -size)[:, -size:]
        least = np.maximum(largest.min(axis=1) * (1 - 1e-3), _LEAST_ENTRY * largest.max(axis=1))
        suspects.append(pool[(rows >= least[:, None])[largest.sum(axis=1) > nearly_one].any(axis=0)])
    return np.unique(np.hstack(suspects))


def _estimated_leverages(span: Span) -> Floats:
    """For normal noise z, the mean of (Pz)² is the diagonal of P."""
    rng, shape = np.random.default_rng(0), (span.columns.shape[0], _PROBES_AT_ONCE)
    noises = (rng.standard_normal(shape) for _ in range(_PROBES // _PROBES_AT_ONCE))
    return np.mean([np.square(span.project(noise)).mean(axis=1) for noise in noises], axis=0)
