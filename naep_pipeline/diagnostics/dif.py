"""Differential item functioning: Mantel-Haenszel for right-or-wrong items, and Mantel's test for the others."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.data import Assessment, Status, expand
from naep_pipeline.diagnostics.classical import Takers, covariance_of
from naep_pipeline.diagnostics.publishing import Minimums, clustering_effect

_SMALLEST_BOOKLET = 30
_FIGURES = ["n_focal", "n_reference", "delta", "se", "smd", "effect_size", "chi_square", "p", "design_effect", "class"]


def dif_groups(
    assessment: Assessment, wanted: list[str] | dict[str, str], excluded: Collection[str]
) -> list[tuple[str, str, str]]:
    """Each variable, focal group and reference group. Where none is named, the largest group is the reference."""
    pairs = []
    for pattern, named in (wanted if isinstance(wanted, dict) else dict.fromkeys(wanted)).items():
        for variable in expand([pattern], list(assessment.students), where="[diagnostics] dif"):
            if not isinstance(assessment.students[variable].dtype, pd.CategoricalDtype):
                raise InputError(f"[diagnostics] dif names {variable}, which is continuous. Use a variable of groups.")
            sizes = assessment.students[variable].value_counts(sort=False)
            sizes = sizes[(sizes > 0) & ~sizes.index.isin(list(excluded))]
            if len(sizes) < 2 or (named is not None and named not in sizes):
                raise InputError(
                    f"[diagnostics] dif needs a reference group of {variable} and another; its groups are "
                    f"{', '.join(sizes.index[:20])}.{suggest(named or '', sizes.index)} Name one of them."
                )
            reference = named or sizes.idxmax()
            pairs += [(variable, group, reference) for group in sizes.index if group != reference]
    return pairs


def dif(takers: Takers, assessment: Assessment, pairs: list[tuple[str, str, str]], minimums: Minimums) -> pd.DataFrame:
    """Students match on booklet and total. A second pass takes the first's C items out of the others' totals."""
    presented, school = takers.status != Status.NOT_PRESENTED.value, assessment.sample.school
    _, booklet, sizes = np.unique(np.packbits(presented, axis=0).T, axis=0, return_inverse=True, return_counts=True)
    booklet = np.where(sizes[booklet.ravel()] < _SMALLEST_BOOKLET, -1, booklet.ravel())
    everything = _total(takers, presented, np.arange(len(presented)))

    def compare(focal: Booleans, reference: Booleans, dropped: Integers) -> dict[int, tuple[object, ...]]:
        total, found = everything - _total(takers, presented, dropped), {}
        for j, (rows, scores) in enumerate(zip(takers.rows, takers.scores, strict=True)):
            if minimums.met(rows[focal[rows]], school) and minimums.met(rows[reference[rows]], school):
                used = focal[rows] | reference[rows]
                rows, scores = rows[used], scores[used].astype(float)
                matched = np.floor(total[rows] + (j in dropped) * (scores - takers.mean[j]) + 0.123456789)
                stratum = pd.factorize(matched * (len(sizes) + 1) + booklet[rows])[0]
                students = focal[rows], stratum, takers.weights[rows], None if school is None else school[rows]
                found[j] = _mantel(scores, *students, polytomous=takers.max_score[j] > 1)
        return found

    table = []
    for variable, group, versus in pairs:
        focal, reference = ((assessment.students[variable] == label).to_numpy() for label in (group, versus))
        found = compare(focal, reference, np.zeros(0, dtype=int))
        if severe := [j for j, figures in found.items() if figures[-1] in ("C", "CC")]:
            found = compare(focal, reference, np.array(severe))
        table += [(assessment.responses.columns[j], variable, group, versus, *figures) for j, figures in found.items()]
    return pd.DataFrame(table, columns=["item", "variable", "focal", "reference", *_FIGURES])


def _total(takers: Takers, presented: Booleans, items: Integers) -> Floats:
    """Not reached counts as wrong. Taken about the items' means, so that rare booklets can be pooled."""
    total = np.zeros(presented.shape[1])
    for j in items:
        total[presented[j]] -= takers.mean[j]
        total[takers.rows[j]] += takers.scores[j]
    return total


def _mantel(
    scores: Floats, focal: Booleans, stratum: Integers, weights: Floats, school: Integers | None, *, polytomous: bool
) -> tuple[object, ...]:
    """The figures of `_FIGURES`. Weights sum to the effective sample size, and schools widen the errors."""
    weights = weights * weights.sum() / (weights @ weights)
    count, total = np.bincount(stratum), np.bincount(stratum, weights)
    share, mean = (np.bincount(stratum, weights * values) / total for values in (focal, scores))
    influence = weights * (focal - share[stratum]) * (scores - mean[stratum])
    squares = np.bincount(stratum, weights * (scores - mean[stratum]) ** 2)
    effect = clustering_effect(influence, school)
    variance = effect * (share * (1 - share) * squares * count / np.maximum(count - 1, 1)).sum()
    chi_square = max(abs(influence.sum()) - 0.5 * (not polytomous), 0) ** 2 / variance
    p = chdtrc(1, chi_square)

    mixed = (share > 1e-12) & (share < 1 - 1e-12)
    smd = (np.bincount(stratum, influence)[mixed] / (1 - share[mixed])).sum() / (share * total)[mixed].sum()
    size, delta, se = smd / np.sqrt(covariance_of([scores], weights)[0, 0]), np.nan, np.nan
    if polytomous:
        grade = "AA" if not p < 0.05 or abs(size) <= 0.17 else "CC" if abs(size) > 0.25 else "BB"
    else:
        cells = np.bincount(4 * stratum + 2 * focal + (scores == 0), weights, 4 * len(total))
        A, B, C, D = cells.reshape(-1, 4).T
        odds = (A * D / total).sum() / (B * C / total).sum()
        spread = ((A * D + odds * B * C) * (A + D + odds * (B + C)) / total**2).sum() / (2 * (A * D / total).sum() ** 2)
        delta, se = -2.35 * np.log(odds), 2.35 * np.sqrt(spread * effect)
        severe = np.isinf(delta) or (abs(delta) > 1.5 and abs(delta) - 1 > 1.645 * se)
        grade = "A" if not p < 0.05 or abs(delta) < 1 else "C" if severe else "B"
    delta = delta if np.isfinite(delta) else np.nan
    return int(focal.sum()), int((~focal).sum()), delta, se, smd, size, chi_square, p, effect, grade
