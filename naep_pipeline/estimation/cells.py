"""The statistics of every cell under every replicate weight, in one pass over the students in score order."""

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline.estimation.groups import Groups
from naep_pipeline.estimation.weights import LANES, Weights
from naep_pipeline.estimation.woodruff import woodruff_replicates

MEAN, SD, SHARE, PERCENTILES = range(4)  # positions among a cell's statistics; the achievement levels come last
_BLOCK = 512


def statistic_names(percentiles: list[float], levels: list[str]) -> list[str]:
    bands = [f"below_{name}" for name in levels[:1]] + [f"at_{name}" for name in levels]
    cumulative = [f"at_or_above_{name}" for name in levels]
    return ["mean", "sd", "percent_of_students", *(f"p{p:.10g}" for p in percentiles), *cumulative, *bands]


@np.errstate(divide="ignore", invalid="ignore")
def cell_statistics(
    scores: Floats, groups: Groups, weights: Weights, shares: Floats, cuts: Floats, linear: bool = False
) -> Floats:
    """`(n_cells, n_statistics, 1 + n_replicates)` for one plausible value, in the order of `statistic_names`.

    shares: the percentiles, ascending from 0 to 1. cuts: the achievement levels, ascending.
    linear: move each replicate's percentiles along a line, in place of from one student's score to the next.
    """
    totals, levels = weights.totals, PERCENTILES + len(shares)
    bands, width = levels + len(cuts), totals.shape[1]
    shares = shares * (1 - 1e-11)  # a share that is reached exactly must not be missed by rounding
    out = np.empty((len(totals), bands + len(cuts) + bool(len(cuts)), width))
    sums, lowest = np.zeros((len(totals), 3, width + -width % LANES)), np.empty((len(totals), 1))
    for population in groups.populations:
        own, cells, starts = scores[population.rows], population.cells, population.starts
        order = own.argsort()
        students, spans = _gather(own, order, population.rows, weights.weight, weights.runs, weights.changes)
        members = _sort_into_cells(population.membership.take(order, axis=0), starts)
        _sweep(students, spans, weights.changes, members, starts, totals[cells], shares, cuts, sums[cells], out[cells])
        if linear and width > 1:
            for k, ranked in enumerate(np.split(population.rows[order[members]], starts[1:-1]), cells.start):
                out[k, PERCENTILES:levels] = woodruff_replicates(scores, ranked, weights, totals[k], shares)
        lowest[cells, 0] = students[members[starts[:-1]], 0]
    sums[:, :, 1:] += sums[:, :, :1]
    mean, square = sums[:, 1, :width] / totals, sums[:, 2, :width] / totals
    out[:, MEAN], out[:, SD] = lowest + mean, np.sqrt(np.maximum(square - mean**2, 0))
    cell, replicate = np.nonzero(totals == 0)
    out[cell, :, replicate] = np.nan
    out[:, SHARE] = weights.shares
    if len(cuts):
        above = out[:, levels:bands]
        out[:, bands] = 100 - above[:, 0]
        out[:, bands + 1 :] = above
        out[:, bands + 1 : -1] -= above[:, 1:]
    return out


@kernel
def _gather(
    scores: Floats, order: Integers, rows: Integers, weight: Floats, runs: Integers, changes: Floats
) -> tuple[Floats, Integers]:
    """In score order, each student's score, weight and first change; and the run of changes."""
    students, spans = np.empty((len(order), 3)), np.empty((len(order), 3), np.uint32)
    for i in range(len(order)):
        row = rows[order[i]]
        students[i, 0], students[i, 1], students[i, 2] = scores[order[i]], weight[row], changes[runs[row, 0]]
        spans[i, 0], spans[i, 1], spans[i, 2] = runs[row, 0], runs[row, 1], runs[row, 2]
    return students, spans


@kernel
def _sort_into_cells(membership: Integers, starts: Integers) -> Integers:
    """The score ranks of each cell's students, ascending, one cell after another."""
    members, ends = np.empty(starts[-1], np.uint32), starts.astype(np.uint32)
    for i in range(len(membership)):
        for t in range(membership.shape[1]):
            if membership[i, t] >= 0:
                cell = np.uint32(membership[i, t])
                members[ends[cell]] = i
                ends[cell] += 1
    return members


@kernel
def _sweep(
    students: Floats,
    spans: Integers,
    changes: Floats,
    members: Integers,
    starts: Integers,
    totals: Floats,
    shares: Floats,
    cuts: Floats,
    sums: Floats,
    out: Floats,
) -> None:
    """Fill `sums` going up each cell's scores, pausing to note the sums of w at each cut and percentile.

    All cells advance together through blocks of students, so that a block's weights stay in the processor's cache.
    """
    (cells, width), levels = totals.shape, PERCENTILES + len(shares)
    reached, block = np.zeros((cells, 3), np.int64), max(_BLOCK, 4 * cells)
    for stop in range(block, len(students) + block, block):
        for cell in range(cells):
            own, own_sums = members[starts[cell] : starts[cell + 1]], sums[cell]
            k, p, level = reached[cell, 0], reached[cell, 1], reached[cell, 2]
            while k < len(own) and own[k] < stop:
                target = shares[p] * totals[cell, 0] if p < len(shares) else np.inf
                cut = cuts[level] if level < len(cuts) else np.inf
                k = _add_students(students, spans, changes, own, k, stop, target, cut, own_sums)
                while p < len(shares) and (own_sums[0, 0] >= shares[p] * totals[cell, 0] or k == len(own)):
                    found = out[cell, PERCENTILES + p]
                    _walk(students, spans, changes, own, k - 1, own_sums[0], totals[cell], shares[p], found)
                    p += 1
                while level < len(cuts) and (k == len(own) or students[own[k], 0] >= cuts[level]):
                    for r in range(width):
                        below = own_sums[0, 0] + (own_sums[0, r] if r else 0.0)
                        out[cell, levels + level, r] = 100 * (1 - below / totals[cell, r]) * (k < len(own))
                    level += 1
            reached[cell, 0], reached[cell, 1], reached[cell, 2] = k, p, level


@kernel
def _add_students(
    students: Floats,
    spans: Integers,
    changes: Floats,
    own: Integers,
    k: int,
    stop: int,
    target: float,
    cut: float,
    sums: Floats,
) -> int:
    """Add from `own[k]` on until rank `stop`, the weight `target` or the score `cut`; return the next position.

    sums: of w, wx and wx², with x measured from the cell's lowest score. Each row holds the full weight's sum, then
        each replicate's difference from it.
    """
    origin, w, wx, wxx = students[own[0], 0], sums[0, 0], sums[1, 0], sums[2, 0]
    start, longest = k, np.uint32(0)
    while k < len(own) and w < target:
        i = own[np.uint64(k)]
        if i >= stop or students[i, 0] >= cut:
            break
        x, weight, first = students[i, 0] - origin, students[i, 1], spans[i, 1]
        w, wx, wxx, k = w + weight, wx + weight * x, wxx + weight * x * x, k + 1
        if spans[i, 2] == 1:
            sums[0, first] += students[i, 2]
            sums[1, first] += students[i, 2] * x
            sums[2, first] += students[i, 2] * x * x
        longest = max(longest, spans[i, 2])
    sums[0, 0], sums[1, 0], sums[2, 0] = w, wx, wxx
    if longest > 1:
        _add_long_runs(students, spans, changes, own[start:k], origin, sums)
    return k


@kernel
def _add_long_runs(
    students: Floats, spans: Integers, changes: Floats, added: Integers, origin: float, sums: Floats
) -> None:
    """Writing the sums is what takes time, so up to four students whose runs coincide are added at once."""
    k = 0
    while k < len(added):
        a, n = added[k], 1
        first, length = spans[a, 1], spans[a, 2]
        while n < 4 and k + n < len(added) and spans[added[k + n], 1] == first and spans[added[k + n], 2] == length:
            n += 1
        b, c, d = added[k + min(1, n - 1)], added[k + min(2, n - 1)], added[k + n - 1]
        oa, ob, oc, od = spans[a, 0], spans[b, 0], spans[c, 0], spans[d, 0]
        pa, pb, pc, pd = 1.0, 1.0 * (n > 1), 1.0 * (n > 2), 1.0 * (n > 3)  # powers of x, or zero for a repeat
        for moment in range(3 if length > 1 else 0):
            for j in range(np.uint64(length)):
                pairs = changes[oa + j] * pa + changes[ob + j] * pb, changes[oc + j] * pc + changes[od + j] * pd
                sums[moment, first + j] += pairs[0] + pairs[1]
            pa, pb = pa * (students[a, 0] - origin), pb * (students[b, 0] - origin)
            pc, pd = pc * (students[c, 0] - origin), pd * (students[d, 0] - origin)
        k += n


@kernel
def _walk(
    students: Floats,
    spans: Integers,
    changes: Floats,
    own: Integers,
    start: int,
    sums: Floats,
    totals: Floats,
    share: float,
    found: Floats,
) -> None:
    """Find each replicate's percentile by a short walk from the full sample's, `own[start]`, where w has `sums`."""
    for r in range(len(found)):
        excess = sums[0] + (sums[r] if r else 0.0) - share * totals[r]
        down = excess >= 0
        step = 1 - 2 * down
        k, last = start + (not down), 0 if down else len(own) - 1
        while k * step < last * step:
            i = own[np.uint64(k)]
            place = np.uint64(r - np.int64(spans[i, 1]))  # wraps around to a huge number if r lies before the run
            excess += step * (students[i, 1] + (changes[spans[i, 0] + place] if place < spans[i, 2] else 0.0))
            if (excess < 0) == down:
                break
            k += step
        found[r] = students[own[min(k, len(own) - 1)], 0]
