"""The few students whom some combination of published figures singles out.

A combination of figures is a vector in the span of the ledger's U, with an entry for each student. It exposes the
students whose entries are not 0, if those are few. With P the projection on that span, a set S is exposed exactly when
the block P_SS has the eigenvalue 1. The block's trace is the sum of its students' leverages, so a set of fewer than k
holds a student whose leverage is at least 1/(k - 1). In most runs nobody's is, and the search ends there.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from naep_pipeline.compiled import Floats, Integers
from naep_pipeline.disclosure.ledger import Ledger
from naep_pipeline.parallel import chunks

MOST_EXPOSED = 3_000  # students, or figures to round; past this, a search would take longer than the run
_RIDGE = 1e-10  # far below the 1/n that one student among n adds to an eigenvalue of U'U
_PROBES, _PROBES_AT_ONCE = 32, 8
_SCREEN = 5  # the chance that the probes put a leverage under a fifth of its value is 3 in 10 million
_MOST_PAIRS = 2e8
_OUTLYING = 0.6  # the leverage at which one student sets a figure, as an extreme value of a predictor does
_POWER_STEPS = 4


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

    def combinations(self, columns: sparse.csr_array, targets: Floats) -> Floats:
        """The shortest combinations of figures that come nearest to `targets`, over the students of `columns`."""
        first = self._factors.solve(self.mixing.T @ (columns.T @ targets))
        return first + _RIDGE * self._factors.solve(first)  # takes out the ridge's shrinkage

    def project(self, columns: sparse.csr_array, vectors: Floats) -> Floats:
        """P times vectors that are 0 outside the students of `columns`, for those students."""
        return columns @ (self.mixing @ self.combinations(columns, vectors))

    def identities(self, figures: Integers) -> Floats:
        """For each of these figures, its projection on the combinations that are always 0: a whole less its parts."""
        each = np.zeros((len(self.length), len(figures)))
        each[figures, np.arange(len(figures))] = 1
        return _RIDGE * self._factors.solve(_RIDGE * self._factors.solve(each))


@dataclass(frozen=True, eq=False)
class Exposure:
    """vectors: `(len(students), n_vectors)`, an orthonormal basis of all that can be worked out about small sets."""

    students: Integers
    vectors: Floats


def find_exposure(span: Span, fewest: int) -> Exposure | None:
    """Whatever the figures tell of sets of fewer than `fewest` students, or None."""
    probes = _probes(span)
    leverage, least = np.mean(probes, axis=0), 1 / (_SCREEN * (fewest - 1))
    pool = np.flatnonzero(leverage > least)
    starts = np.unique(leverage[pool], return_index=True)[1]  # students of the same groups are alike
    if not len(starts):
        return None
    columns = span.columns[pool]
    starts = starts[_leverages(span, columns[starts]) > 0.9 / (fewest - 1)]
    if len(starts) * len(pool) > _MOST_PAIRS:
        raise TooIntricate
    found: dict[tuple[int, ...], Floats] = {}
    for part in chunks(len(starts), 1 + 2_000_000 // len(pool)) if len(starts) else ():
        found |= _exposed_sets(span, columns, starts[part], fewest - 1)
    return _basis(span, pool, found) if found else None


def _probes(span: Span) -> list[Floats]:
    """Estimates of each student's leverage: for normal noise z, the mean of (Pz)² is the diagonal of P."""
    rng, shape = np.random.default_rng(0), (span.columns.shape[0], _PROBES_AT_ONCE)
    noises = (rng.standard_normal(shape) for _ in range(_PROBES // _PROBES_AT_ONCE))
    return [np.square(span.project(span.columns, noise)).mean(axis=1) for noise in noises]


def _leverages(span: Span, columns: sparse.csr_array) -> Floats:
    parts = [columns[rows] for rows in chunks(columns.shape[0], 256)]
    return np.concatenate([span.project(part, np.eye(part.shape[0])).diagonal() for part in parts])


def _exposed_sets(span: Span, columns: sparse.csr_array, starts: Integers, size: int) -> dict[tuple[int, ...], Floats]:
    """From each start, follow the truncated power method (Yuan and Zhang, 2013) to a set, and test its block of P."""
    count, size = columns.shape[0], min(size, columns.shape[0])
    vectors, sets = np.zeros((count, len(starts))), set()
    vectors[starts, np.arange(len(starts))] = 1
    for _ in range(_POWER_STEPS):
        projected = span.project(columns, vectors)
        largest = np.argpartition(-np.abs(projected), size - 1, axis=0)[:size]
        vectors[:] = 0
        np.put_along_axis(vectors, largest, np.take_along_axis(projected, largest, axis=0), axis=0)
        sets |= set(map(tuple, np.sort(largest, axis=0).T.tolist()))
    found = {}
    for members in sorted(sets):
        block = span.project(columns[list(members)], np.eye(size))
        values, axes = np.linalg.eigh(block)
        # A published group of just `size + 1` students gives its subsets the eigenvalue 1 - 1/(size + 1).
        exposed = np.hstack([axes[:, values > 1 - 0.1 / (size + 1)], np.eye(size)[:, block.diagonal() > _OUTLYING]])
        if exposed.size:
            found[members] = exposed
    return found


def _basis(span: Span, pool: Integers, found: dict[tuple[int, ...], Floats]) -> Exposure:
    involved = sorted(
        {i for members, own in found.items() for i, row in zip(members, own, strict=True) if np.abs(row).max() > 1e-6}
    )
    if len(involved) > MOST_EXPOSED:
        raise TooIntricate
    place, products = dict(zip(involved, range(len(involved)), strict=True)), np.zeros((len(involved) + 1,) * 2)
    for members, own in found.items():
        places = [place.get(i, -1) for i in members]
        products[np.ix_(places, places)] += own @ own.T
    sizes, axes = np.linalg.eigh(products[:-1, :-1])
    students, spanning = pool[involved], axes[:, sizes > 1e-3]
    # Of nearly exposed sets that overlap, the differences may be well hidden.
    known, axes = np.linalg.eigh(spanning.T @ span.project(span.columns[students], spanning))
    return Exposure(students, spanning @ axes[:, known > _OUTLYING - 0.01])
