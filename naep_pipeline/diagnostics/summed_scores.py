"""S-X² (Orlando and Thissen; Kang and Chen for polytomous items), booklet by booklet."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from naep_pipeline._core.compiled import Floats
from naep_pipeline.diagnostics.fit import ScaleEvidence
from naep_pipeline.diagnostics.routing import unrepresentative_takers

_SMALLEST_BOOKLET = 100
_LONGEST_BOOKLET = 300  # points; the work grows with its cube
_SMALLEST_CELL = 1.0


def s_x2(evidence: ScaleEvidence) -> pd.DataFrame:
    """A booklet is a set of the scale's items that many students answered. Its statistics and cells are added up."""
    if reason := unrepresentative_takers(evidence, within_populations=True):
        figures = dict.fromkeys(["s_x2", "df", "p", "rmsea"], np.nan)
        return pd.DataFrame({"item": evidence.items.names, "n": 0, **figures, "note": f"no S-X²: {reason}"})
    items, taken, weights = evidence.items, ~np.isnan(evidence.scores), evidence.sample.weight
    _, booklet, sizes = np.unique(np.packbits(taken, axis=0).T, axis=0, return_inverse=True, return_counts=True)
    statistic, cells, n = np.zeros((3, len(items)))
    for code in np.flatnonzero(sizes >= _SMALLEST_BOOKLET):
        member = booklet.ravel() == code
        own = np.flatnonzero(taken[:, member.argmax()])
        if len(own) < 3 or items.max_score[own].sum() > _LONGEST_BOOKLET:
            continue
        density = np.array([weights[rows] @ member[rows] for rows in evidence.members]) @ evidence.fit.density
        scores, share = evidence.scores[np.ix_(own, member)].astype(int), weights[member]
        curves = [evidence.probability[j, : items.max_score[j] + 1] for j in own]
        for j, score, joint in zip(own, scores, _joint_distributions(curves, density), strict=True):
            observed = np.zeros(joint.shape)
            np.add.at(observed, (scores.sum(axis=0), score), share * share.sum() / (share @ share))
            statistic[j], cells[j] = np.add((statistic[j], cells[j]), _pearson(observed, joint))
            n[j] += member.sum()
    estimated = evidence.unknowns().estimated  # a slope always counts, since a Rasch item's is the population's SD
    df = cells - estimated.difficulty * (items.max_score + 1) - estimated.guessing - estimated.ceiling
    statistic, df = np.where(df > 0, [statistic, df], np.nan)
    table = {"item": items.names, "n": n.astype(int), "s_x2": statistic, "df": df, "p": chdtrc(df, statistic)}
    return pd.DataFrame(table | {"rmsea": np.sqrt(np.maximum(statistic - df, 0) / (df * (n - 1)))})


def _joint_distributions(curves: list[Floats], density: Floats, rest: Floats | None = None) -> list[Floats]:
    """For each item, the mass of each total and item score. Lord and Wingersky's recursion, shared by halving."""
    rest = density[None] if rest is None else rest
    if len(curves) == 1:
        joint = np.zeros((len(rest) + len(curves[0]) - 1, len(curves[0])))
        for score, curve in enumerate(curves[0]):
            joint[score : score + len(rest), score] = rest @ curve
        return [joint]
    halves, found = (curves[: len(curves) // 2], curves[len(curves) // 2 :]), []
    for studied, others in (halves, halves[::-1]):
        totals = rest
        for item in others:
            earlier, totals = totals, np.zeros((len(totals) + len(item) - 1, len(density)))
            for score, curve in enumerate(item):
                totals[score : score + len(earlier)] += earlier * curve
        found += _joint_distributions(studied, density, totals)
    return found


def _pearson(observed: Floats, joint: Floats) -> tuple[float, int]:
    """The statistic and its free cells, once every cell expects at least one student."""
    top = joint.shape[1] - 1
    table = np.stack([observed, observed.sum(axis=1, keepdims=True) * joint / joint.sum(axis=1, keepdims=True)], axis=2)
    table[top] += table[1:top].sum(axis=0)  # nearer the ends, some of the item's scores cannot occur
    table[-top - 1] += table[-top:-1].sum(axis=0)
    rows = [row for row in table[top:-top] if row[:, 0].any()]
    if top == 1:
        rows = _merged(rows, fewest=1)
    else:
        rows = [np.array(_merged(list(row), fewest=2)) for row in _merged(rows, fewest=1, by_total=True)]
    return sum(((row[:, 0] - row[:, 1]) ** 2 / row[:, 1]).sum() for row in rows), sum(len(row) - 1 for row in rows)


def _merged(parts: list[Floats], fewest: int, *, by_total: bool = False) -> list[Floats]:
    """Join each sparse part to its smaller neighbour. The last axis holds the observed and the expected count."""
    while len(parts) > fewest:
        least = [part[..., 1].sum() / 2 if by_total else part[..., 1].min() for part in parts]
        sparse = [k for k, count in enumerate(least) if count < _SMALLEST_CELL - 1e-9]
        if not sparse:
            break
        k = sparse[0] if fewest == 1 else int(np.argmin(least))
        other = min((m for m in (k - 1, k + 1) if 0 <= m < len(parts)), key=lambda m: parts[m][..., 1].sum().round(6))
        parts[other] = parts[other] + parts[k]
        del parts[k]
    return parts
