"""The statistics of every cell under every replicate weight, in one pass over the students in score order."""

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline.estimation.groups import Groups
from naep_pipeline.estimation.weights import FIRST, LANES, LENGTH, OFFSET, Weights

MEAN, SD, SHARE, PERCENTILES = range(4)  # positions among a cell's statistics; the achievement levels come last
_SCORE, _WEIGHT, _FIRST_CHANGE = range(3)  # the columns of `students`
_W, _WX, _WXX = range(3)  # the rows of a cell's `sums`
_NEXT_MEMBER, _NEXT_PERCENTILE, _NEXT_LEVEL = range(3)  # the columns of `progress`
_BLOCK = 512


def statistic_names(percentiles: list[float], levels: list[str]) -> list[str]:
    """A cell's statistics as the table calls them, in the order in which they are computed."""
    bands = [f"below_{name}" for name in levels[:1]] + [f"at_{name}" for name in levels]
    cumulative = [f"at_or_above_{name}" for name in levels]
    return ["mean", "sd", "percent_of_students", *(f"p{p:.10g}" for p in percentiles), *cumulative, *bands]


@np.errstate(divide="ignore", invalid="ignore")
def cell_statistics(
    scores: Floats, groups: Groups, weights: Weights, shares: Floats, cuts: Floats, windows: Floats | None = None
) -> Floats:
    """`(n_cells, n_statistics, 1 + n_replicates)` for one plausible value, in the order of `statistic_names`.

    `shares` are the percentiles, ascending from 0 to 1, and `cuts` the achievement levels, ascending. With the
    `windows` of `woodruff`, each replicate's percentiles move along a line, and not from one score to the next.
    """
    totals, changes = weights.totals, weights.changes
    n_cells, n_weights = totals.shape
    first_level = PERCENTILES + len(shares)
    first_band = first_level + len(cuts)
    shares = shares * (1 - 1e-11)  # a share that is reached exactly must not be missed by rounding
    out = np.empty((n_cells, first_band + len(cuts) + bool(len(cuts)), n_weights))
    sums, lowest = np.zeros((n_cells, 3, n_weights + -n_weights % LANES)), np.empty((n_cells, 1))
    windows = np.empty((n_cells, 0, 3)) if windows is None or n_weights == 1 else windows
    for population in groups.populations:
        rows, cells, starts = population.rows, population.cells, population.starts
        population_scores = scores[rows]
        order = population_scores.argsort()
        students, runs = _gather(population_scores, order, rows, weights.weight, weights.runs, changes)
        members = _sort_into_cells(population.membership.take(order, axis=0), starts)
        _sweep(
            students,
            runs,
            changes,
            members,
            starts,
            totals[cells],
            shares,
            windows[cells],
            cuts,
            sums[cells],
            out[cells],
        )
        lowest[cells, 0] = students[members[starts[:-1]], _SCORE]
    sums[:, :, 1:] += sums[:, :, :1]
    mean, mean_square = sums[:, _WX, :n_weights] / totals, sums[:, _WXX, :n_weights] / totals
    out[:, MEAN], out[:, SD] = lowest + mean, np.sqrt(np.maximum(mean_square - mean**2, 0))
    emptied, replicate = np.nonzero(totals == 0)
    out[emptied, :, replicate] = np.nan
    out[:, SHARE] = weights.shares
    if len(cuts):
        fill_bands(out[:, first_level:], 100)
    return out


def fill_bands(levels: Floats, whole: float) -> None:
    """Along axis 1, `levels` starts with the part of the `whole` at or above each cut. Fill in the bands after."""
    count = levels.shape[1] // 2
    at_or_above = levels[:, :count]
    levels[:, count] = whole - at_or_above[:, 0]
    levels[:, count + 1 :] = at_or_above
    levels[:, count + 1 : -1] -= at_or_above[:, 1:]


@kernel
def _gather(
    scores: Floats, order: Integers, rows: Integers, weight: Floats, all_runs: Integers, changes: Floats
) -> tuple[Floats, Integers]:
    """In score order: `students`, with each one's score, weight and first change; and their `runs` of changes."""
    students, runs = np.empty((len(order), 3)), np.empty((len(order), 3), np.uint32)
    for i in range(len(order)):
        row = rows[order[i]]
        offset, first, length = all_runs[row, OFFSET], all_runs[row, FIRST], all_runs[row, LENGTH]
        score, full_weight, change = scores[order[i]], weight[row], changes[offset]
        students[i, _SCORE], students[i, _WEIGHT], students[i, _FIRST_CHANGE] = score, full_weight, change
        runs[i, OFFSET], runs[i, FIRST], runs[i, LENGTH] = offset, first, length
    return students, runs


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
    runs: Integers,
    changes: Floats,
    members: Integers,
    starts: Integers,
    totals: Floats,
    shares: Floats,
    windows: Floats,
    cuts: Floats,
    sums: Floats,
    out: Floats,
) -> None:
    """Fill `sums` going up each cell's scores, pausing to note the sums of w at each cut and percentile.

    All cells advance together through blocks of students, so that a block's weights stay in the processor's cache.
    """
    (n_cells, n_weights), first_level = totals.shape, PERCENTILES + len(shares)
    progress, block = np.zeros((n_cells, 3), np.int64), max(_BLOCK, 4 * n_cells)
    for stop in range(block, len(students) + block, block):
        for cell in range(n_cells):
            ranks, cell_sums = members[starts[cell] : starts[cell + 1]], sums[cell]
            k, p, level = progress[cell, _NEXT_MEMBER], progress[cell, _NEXT_PERCENTILE], progress[cell, _NEXT_LEVEL]
            while k < len(ranks) and ranks[k] < stop:
                target = shares[p] * totals[cell, 0] if p < len(shares) else np.inf
                cut = cuts[level] if level < len(cuts) else np.inf
                k = _add_students(students, runs, changes, ranks, k, stop, target, cut, cell_sums)
                while p < len(shares) and (cell_sums[_W, 0] >= shares[p] * totals[cell, 0] or k == len(ranks)):
                    found = out[cell, PERCENTILES + p]
                    if windows.shape[1]:
                        _slide(
                            students, runs, changes, ranks, k - 1, cell_sums[_W], totals[cell], windows[cell, p], found
                        )
                    else:
                        _walk(students, runs, changes, ranks, k - 1, cell_sums[_W], totals[cell], shares[p], found)
                    p += 1
                while level < len(cuts) and (k == len(ranks) or students[ranks[k], _SCORE] >= cuts[level]):
                    for r in range(n_weights):
                        below = cell_sums[_W, 0] + (cell_sums[_W, r] if r else 0.0)
                        out[cell, first_level + level, r] = 100 * (1 - below / totals[cell, r]) * (k < len(ranks))
                    level += 1
            progress[cell, _NEXT_MEMBER], progress[cell, _NEXT_PERCENTILE], progress[cell, _NEXT_LEVEL] = k, p, level


@kernel
def _add_students(
    students: Floats,
    runs: Integers,
    changes: Floats,
    ranks: Integers,
    k: int,
    stop: int,
    target: float,
    cut: float,
    sums: Floats,
) -> int:
    """Add from `ranks[k]` on until rank `stop`, the weight `target` or the score `cut`; return the next position.

    `sums` are of w, wx and wx², with x measured from the cell's lowest score. Each row holds the full weight's sum,
    then each replicate's difference from it.
    """
    origin, w, wx, wxx = students[ranks[0], _SCORE], sums[_W, 0], sums[_WX, 0], sums[_WXX, 0]
    start, longest = k, np.uint32(0)
    while k < len(ranks) and w < target:
        i = ranks[np.uint64(k)]
        if i >= stop or students[i, _SCORE] >= cut:
            break
        x, weight, first = students[i, _SCORE] - origin, students[i, _WEIGHT], runs[i, FIRST]
        w, wx, wxx, k = w + weight, wx + weight * x, wxx + weight * x * x, k + 1
        if runs[i, LENGTH] == 1:
            sums[_W, first] += students[i, _FIRST_CHANGE]
            sums[_WX, first] += students[i, _FIRST_CHANGE] * x
            sums[_WXX, first] += students[i, _FIRST_CHANGE] * x * x
        longest = max(longest, runs[i, LENGTH])
    sums[_W, 0], sums[_WX, 0], sums[_WXX, 0] = w, wx, wxx
    if longest > 1:
        _add_long_runs(students, runs, changes, ranks[start:k], origin, sums)
    return k


@kernel
def _add_long_runs(
    students: Floats, runs: Integers, changes: Floats, added: Integers, origin: float, sums: Floats
) -> None:
    """Writing the sums is what takes time, so up to four students whose runs coincide are added at once."""
    k = 0
    while k < len(added):
        a, n = added[k], 1
        first, length = runs[a, FIRST], runs[a, LENGTH]
        while n < 4 and k + n < len(added):
            if runs[added[k + n], FIRST] != first or runs[added[k + n], LENGTH] != length:
                break
            n += 1
        b, c, d = added[k + min(1, n - 1)], added[k + min(2, n - 1)], added[k + n - 1]
        oa, ob, oc, od = runs[a, OFFSET], runs[b, OFFSET], runs[c, OFFSET], runs[d, OFFSET]  # of students a to d
        pa, pb, pc, pd = 1.0, 1.0 * (n > 1), 1.0 * (n > 2), 1.0 * (n > 3)  # powers of x, or zero for a repeat
        for moment in range(3 if length > 1 else 0):
            for j in range(np.uint64(length)):
                pairs = changes[oa + j] * pa + changes[ob + j] * pb, changes[oc + j] * pc + changes[od + j] * pd
                sums[moment, first + j] += pairs[0] + pairs[1]
            pa, pb = pa * (students[a, _SCORE] - origin), pb * (students[b, _SCORE] - origin)
            pc, pd = pc * (students[c, _SCORE] - origin), pd * (students[d, _SCORE] - origin)
        k += n


@kernel
def _walk(
    students: Floats,
    runs: Integers,
    changes: Floats,
    ranks: Integers,
    start: int,
    sums: Floats,
    totals: Floats,
    share: float,
    found: Floats,
) -> None:
    """Find each replicate's percentile by a short walk from the full sample's, `ranks[start]`, where w has `sums`."""
    for r in range(len(found)):
        excess = sums[0] + (sums[r] if r else 0.0) - share * totals[r]  # the weight so far, beyond the target
        down = excess >= 0
        step = 1 - 2 * down
        k, last = start + (not down), 0 if down else len(ranks) - 1
        while k * step < last * step:
            i = ranks[np.uint64(k)]
            place = np.uint64(r - np.int64(runs[i, FIRST]))  # wraps around to a huge number if r lies before the run
            change = changes[runs[i, OFFSET] + place] if place < runs[i, LENGTH] else 0.0
            excess += step * (students[i, _WEIGHT] + change)
            if (excess < 0) == down:
                break
            k += step
        found[r] = students[ranks[min(k, len(ranks) - 1)], _SCORE]


@kernel
def _slide(
    students: Floats,
    runs: Integers,
    changes: Floats,
    ranks: Integers,
    start: int,
    sums: Floats,
    totals: Floats,
    window: Floats,
    found: Floats,
) -> None:
    """Move the full sample's percentile, `ranks[start]`, against each replicate's change in the share up to it.

    Students with one score count as one point, so that their order does not matter.
    """
    score, up_to, weight = students[ranks[start], _SCORE], sums[0], students[ranks[start], _WEIGHT]
    first = last = start
    for r in range(len(found)):
        found[r] = sums[r]
    while first > 0 and students[ranks[first - 1], _SCORE] == score:
        first -= 1
        weight += students[ranks[first], _WEIGHT]
    while last + 1 < len(ranks) and students[ranks[last + 1], _SCORE] == score:
        last += 1
        i = ranks[last]
        up_to, weight = up_to + students[i, _WEIGHT], weight + students[i, _WEIGHT]
        offset, begin = np.int64(runs[i, OFFSET]), np.int64(runs[i, FIRST])
        for r in range(begin, min(begin + runs[i, LENGTH], len(found))):
            found[r] += changes[offset + r - begin]
    middle, share = up_to - weight / 2, up_to / totals[0]
    lower = _score_at(students, ranks, first, last, weight, window[0] * totals[0] - middle)
    upper = _score_at(students, ranks, first, last, weight, window[1] * totals[0] - middle)
    slope, found[0] = (upper - lower) * window[2], score
    for r in range(1, len(found)):
        found[r] = score - slope * (found[r] - share * (totals[r] - totals[0])) / totals[r]


@kernel
def _score_at(students: Floats, ranks: Integers, first: int, last: int, weight: float, distance: float) -> float:
    """Interpolate the score at a `distance`, in weight, from the middle of the tied students `first` to `last`."""
    step, k, end = (1, last, len(ranks) - 1) if distance > 0 else (-1, first, 0)
    left, score, next_weight = abs(distance), students[ranks[k], _SCORE], 0.0
    while k != end:
        k += step
        i = ranks[np.uint64(k)]
        next_score, next_weight = students[i, _SCORE], next_weight + students[i, _WEIGHT]
        if next_weight > 0 and (k == end or students[ranks[np.uint64(k + step)], _SCORE] != next_score):
            gap = (weight + next_weight) / 2
            if gap >= left:
                return score + (next_score - score) * left / gap
            left, score, weight, next_weight = left - gap, next_score, next_weight, 0.0
    return score
