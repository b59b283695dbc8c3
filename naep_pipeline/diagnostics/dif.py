"""Differential item functioning: Mantel-Haenszel for right-or-wrong items, and Mantel's test for the others."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.data import Assessment, Status, expand
from naep_pipeline.diagnostics.classical import Takers, covariance_of
from naep_pipeline.diagnostics.publishing import Minimums, clustering_effect

_SMALLEST_BOOKLET = 30
_OFF_WHOLE = 0.123456789  # keeps totals away from whole numbers, where rounding error would split a stratum


class _ItemDIF(NamedTuple):
    """One item's figures for one focal group. `delta` and its `se` are NaN for a polytomous item."""

    n_focal: int
    n_reference: int
    delta: float
    se: float
    smd: float
    effect_size: float
    chi_square: float
    p: float
    design_effect: float
    category: str


def dif_groups(
    assessment: Assessment, wanted: list[str] | dict[str, str], excluded: Collection[str]
) -> list[tuple[str, str, str]]:
    """Each variable, focal group and reference group. Where none is named, the largest group is the reference."""
    pairs, left_out = [], {label.strip().casefold() for label in excluded}
    for pattern, named in (wanted if isinstance(wanted, dict) else dict.fromkeys(wanted)).items():
        for variable in expand([pattern], list(assessment.students), where="[diagnostics] dif"):
            if not isinstance(assessment.students[variable].dtype, pd.CategoricalDtype):
                raise InputError(f"[diagnostics] dif names {variable}, which is continuous. Use a variable of groups.")
            sizes = assessment.students[variable].value_counts(sort=False)
            sizes = sizes[(sizes > 0) & ~sizes.index.astype(str).str.strip().str.casefold().isin(left_out)]
            if len(sizes) < 2 or (named is not None and named not in sizes):
                raise InputError(
                    f"[diagnostics] dif needs a reference group of {variable} and another; its groups are "
                    f"{', '.join(sizes.index[:20])}.{suggest(named or '', sizes.index)} Name one of them."
                )
            reference = named or sizes.idxmax()
            pairs += [(variable, group, reference) for group in sizes.index if group != reference]
    return list(dict.fromkeys(pairs))


def dif(takers: Takers, assessment: Assessment, pairs: list[tuple[str, str, str]], minimums: Minimums) -> pd.DataFrame:
    """Compare each focal group with its reference group, among students of the same booklet and total score.

    A second pass takes the first's class C items out of the other items' totals. `_test_item` has the formulas.

    References
    ----------
    Holland and Thayer (1988), Differential item performance and the Mantel-Haenszel procedure, in Test Validity.

    Zwick, Donoghue and Grima (1993), Assessment of differential item functioning for performance tasks, Journal of
    Educational Measurement 30.
    """
    presented, school = takers.status != Status.NOT_PRESENTED.value, assessment.sample.school
    _, booklet, sizes = np.unique(np.packbits(presented, axis=0).T, axis=0, return_inverse=True, return_counts=True)
    booklet = np.where(sizes[booklet.ravel()] < _SMALLEST_BOOKLET, -1, booklet.ravel())  # rare ones are pooled
    full_total = _total(takers, presented, np.arange(len(presented)))

    def test_items(focal: Booleans, reference: Booleans, dropped: Integers) -> dict[int, _ItemDIF]:
        total, results = full_total - _total(takers, presented, dropped), {}
        for j, (rows, scores) in enumerate(zip(takers.rows, takers.scores, strict=True)):
            if not (minimums.met(rows[focal[rows]], school) and minimums.met(rows[reference[rows]], school)):
                continue
            compared = focal[rows] | reference[rows]
            rows, scores = rows[compared], scores[compared].astype(float)
            # The studied item always counts in its own total.
            criterion = total[rows] + (scores - takers.mean[j] if j in dropped else 0)
            stratum = pd.factorize(np.floor(criterion + _OFF_WHOLE) * (len(sizes) + 1) + booklet[rows])[0]
            schools = None if school is None else school[rows]
            results[j] = _test_item(
                scores, focal[rows], stratum, takers.weights[rows], schools, polytomous=takers.max_score[j] > 1
            )
        return results

    table = []
    for variable, group, versus in pairs:
        focal, reference = ((assessment.students[variable] == label).to_numpy() for label in (group, versus))
        results = test_items(focal, reference, np.zeros(0, dtype=int))
        if large := [j for j, result in results.items() if result.category in ("C", "CC")]:
            results = test_items(focal, reference, np.array(large))
        table += [(assessment.responses.columns[j], variable, group, versus, *result) for j, result in results.items()]
    columns = ["item", "variable", "focal", "reference", *_ItemDIF._fields]
    return pd.DataFrame(table, columns=columns).rename(columns={"category": "class"})


def _total(takers: Takers, presented: Booleans, items: Integers) -> Floats:
    """Not reached counts as wrong. Taken about the items' means, so that rare booklets can be pooled."""
    total = np.zeros(presented.shape[1])
    for j in items:
        total[presented[j]] -= takers.mean[j]
        total[takers.rows[j]] += takers.scores[j]
    return total


def _test_item(
    scores: Floats, focal: Booleans, stratum: Integers, weights: Floats, school: Integers | None, *, polytomous: bool
) -> _ItemDIF:
    """Mantel's test, the standardised mean difference and, for a right-or-wrong item, Δ.

    With F the focal group's sum of scores in a stratum, `χ² = (Σ F - Σ E[F])² / Σ var(F)`, with a continuity
    correction of ½ for a right-or-wrong item. The SMD averages the strata's differences of means by their focal
    weights. Weights sum to the effective sample size, and the design effect of schools multiplies each variance.
    """
    weights = weights * weights.sum() / (weights @ weights)
    count, size = np.bincount(stratum), np.bincount(stratum, weights).astype(float)
    focal_share = np.bincount(stratum, weights * focal) / size
    mean = np.bincount(stratum, weights * scores) / size
    deviation = scores - mean[stratum]
    contribution = weights * (focal - focal_share[stratum]) * deviation  # each student's, to Σ F - Σ E[F]
    design_effect = clustering_effect(contribution, school)

    sum_of_squares = np.bincount(stratum, weights * deviation**2)
    variances = focal_share * (1 - focal_share) * sum_of_squares * count / np.maximum(count - 1, 1)
    continuity = 0 if polytomous else 0.5
    chi_square = max(abs(contribution.sum()) - continuity, 0) ** 2 / (design_effect * variances.sum())
    p = chdtrc(1, chi_square)

    has_both = (focal_share > 1e-12) & (focal_share < 1 - 1e-12)
    weighted_differences = np.bincount(stratum, contribution)[has_both] / (1 - focal_share[has_both])
    smd = weighted_differences.sum() / (focal_share * size)[has_both].sum()
    effect_size = smd / np.sqrt(covariance_of([scores], weights)[0, 0])

    if polytomous:
        delta = se = np.nan
        category = "AA" if not p < 0.05 or abs(effect_size) <= 0.17 else "CC" if abs(effect_size) > 0.25 else "BB"
    else:
        log_odds_ratio, variance = _mantel_haenszel(scores, focal, stratum, weights, size)
        delta, se = -2.35 * log_odds_ratio, 2.35 * np.sqrt(variance * design_effect)
        large = np.isinf(delta) or (abs(delta) > 1.5 and abs(delta) - 1 > 1.645 * se)
        category = "A" if not p < 0.05 or abs(delta) < 1 else "C" if large else "B"
    delta = delta if np.isfinite(delta) else np.nan
    n_focal, n_reference = int(focal.sum()), int((~focal).sum())
    return _ItemDIF(n_focal, n_reference, delta, se, smd, effect_size, chi_square, p, design_effect, category)


def _mantel_haenszel(
    scores: Floats, focal: Booleans, stratum: Integers, weights: Floats, T: Floats
) -> tuple[float, float]:
    """The log of the common odds ratio, and its variance by Phillips and Holland (1987, Biometrics 43).

    In each stratum of size T, A and B are the reference group's right and wrong, and C and D the focal group's.
    """
    A, B, C, D = np.bincount(4 * stratum + 2 * focal + (scores == 0), weights, 4 * len(T)).reshape(-1, 4).T
    numerator = (A * D / T).sum()
    odds_ratio = numerator / (B * C / T).sum()
    terms = (A * D + odds_ratio * B * C) * (A + D + odds_ratio * (B + C)) / T**2
    return np.log(odds_ratio), terms.sum() / (2 * numerator**2)
