"""Classical item analysis. An omit counts as wrong, and a student who did not reach an item is left out of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.weights import effective_size
from naep_pipeline.data import Assessment, Status
from naep_pipeline.diagnostics.publishing import FEWEST_RESPONSES


@dataclass(frozen=True, eq=False)
class Takers:
    """The students who reached each item, and their whole scores on it.

    Attributes
    ----------
    rows, scores : list of ndarray
        For each item, those students' positions, ascending, and their scores.
    mean, max_score : ndarray
        Each item's weighted mean score, and its maximum.
    surplus, possible : ndarray
        Each student's points above the means of the items reached, and the points on offer in those items.
    weights : ndarray
        Each student's sampling weight.
    status : ndarray
        `(n_items, n_students)` codes of `Status`.
    """

    rows: Sequence[Integers]
    scores: list[Floats]
    mean: Floats
    max_score: Integers
    surplus: Floats
    possible: Floats
    weights: Floats
    status: Integers

    @classmethod
    def of(cls, assessment: Assessment) -> Self:
        """Collect them from an assessment. An omit's fractional credit is dropped."""
        responses, status = assessment.responses.to_numpy().T, np.ascontiguousarray(assessment.status.to_numpy().T)
        if not status.size:  # an assessment that was put together by hand
            status = np.isnan(responses) * np.int8(Status.NOT_PRESENTED)
        weights, max_score = assessment.sample.weight, assessment.items["max_score"].to_numpy(int)
        rows = [np.flatnonzero(item_status <= Status.OMITTED.value) for item_status in status]
        scores = [np.floor(np.fmax(column[reached], 0)) for column, reached in zip(responses, rows, strict=True)]
        mean, surplus, possible = np.zeros(len(rows)), np.zeros(len(weights)), np.zeros(len(weights))
        for j, reached in enumerate(rows):
            mean[j] = _mean(scores[j], weights[reached])
            surplus[reached] += scores[j] - mean[j]
            possible[reached] += max_score[j]
        return cls(rows, scores, mean, max_score, surplus, possible, weights, status)

    def rest(self, rows: Integers, without: dict[int, Floats]) -> Floats:
        """The score on the other items, as a share of their points and about their means, so that booklets compare.

        `without` maps each item that is left out to these students' scores on it.
        """
        surplus, possible = self.surplus[rows], self.possible[rows]
        for j, scores in without.items():
            surplus, possible = surplus - (scores - self.mean[j]), possible - self.max_score[j]
        return surplus / np.maximum(possible, 1) * (possible > 0)


def item_statistics(takers: Takers, items: pd.DataFrame) -> pd.DataFrame:
    """Each item's difficulty, its rates of missing answers, and its correlation r with the rest score.

    `p_plus` is the mean score over the maximum, and `delta = 13 - 4 Φ⁻¹(p_plus)`. The biserial, or polyserial, is
    `r SD / Σ_k φ(τ_k)`, where τ_k is the normal quantile of the share who score below k.

    References
    ----------
    Olsson, Drasgow and Dorans (1982), The polyserial correlation coefficient, Psychometrika 47.
    """
    columns = ["n_effective", "p_plus", "percent_omitted", "percent_not_reached", "correlation", "biserial"]
    figures = {name: np.full(len(items), np.nan) for name in columns}
    for j, (rows, scores) in enumerate(zip(takers.rows, takers.scores, strict=True)):
        if len(rows) < FEWEST_RESPONSES:
            continue
        weights = takers.weights[rows]
        reached = weights.sum()
        not_reached = takers.weights[takers.status[j] == Status.NOT_REACHED.value].sum()
        omitted = weights[takers.status[j, rows] == Status.OMITTED.value].sum()
        figures["n_effective"][j] = effective_size(weights)
        figures["p_plus"][j] = takers.mean[j] / takers.max_score[j]
        figures["percent_omitted"][j] = 100 * omitted / reached
        figures["percent_not_reached"][j] = 100 * not_reached / (reached + not_reached)
        if scores.min() == scores.max():  # its variance would be rounding error
            continue
        (variance, covariance), (_, rest_variance) = covariance_of([scores, takers.rest(rows, {j: scores})], weights)
        correlation = covariance / np.sqrt(variance * rest_variance)
        share_below = np.bincount(scores.astype(int), weights).cumsum()[:-1] / reached
        thresholds = ndtri(share_below.clip(0, 1))
        figures["correlation"][j] = correlation
        figures["biserial"][j] = correlation * np.sqrt(2 * np.pi * variance) / np.exp(-(thresholds**2) / 2).sum()
    labels = {name: items[name].to_numpy() for name in ("item", "scale")} | {"n": [len(rows) for rows in takers.rows]}
    return pd.DataFrame(labels | figures | {"delta": 13 - 4 * ndtri(figures["p_plus"].clip(1e-6, 1 - 1e-6))})


def distractors(takers: Takers, assessment: Assessment, positions: Integers) -> pd.DataFrame:
    """Who chose each option of these items: how many, and their mean rest score in SDs."""
    table = []
    for j in positions:
        name, rows, scores = assessment.responses.columns[j], takers.rows[j], takers.scores[j]
        if name not in assessment.answers or len(rows) < FEWEST_RESPONSES:
            continue
        answers, weights = assessment.answers[name].to_numpy()[rows], takers.weights[rows]
        lettered = str(assessment.items["key"].iloc[j])[0].isalpha()
        rest = takers.rest(rows, {j: scores})
        standardised = (rest - _mean(rest, weights)) / np.sqrt(covariance_of([rest], weights)[0, 0])
        for option in np.unique(answers[answers > 0]).tolist():
            chose = answers == option
            label = chr(ord("A") + option - 1) if lettered else str(option)
            percent = rest_score = se = np.nan
            if chose.sum() >= FEWEST_RESPONSES:
                percent, rest_score = 100 * _mean(chose, weights), _mean(standardised[chose], weights[chose])
                se = effective_size(weights[chose]) ** -0.5
            table.append((name, label, bool(scores[chose].any()), percent, rest_score, se))
    return pd.DataFrame(table, columns=["item", "option", "is_key", "percent", "rest_score", "se"])


def blocks(takers: Takers, items: pd.DataFrame) -> pd.DataFrame:
    """Each block's alpha, and the share who reach its end. Without blocks, each scale stands for one.

    For k items, `alpha = k / (k - 1) (1 - Σ_j var(X_j) / var(Σ_j X_j))`, among those who reached every one.

    References
    ----------
    Cronbach (1951), Coefficient alpha and the internal structure of tests, Psychometrika 16.
    """
    table, block_of_item = [], items["block"].fillna(items["scale"]).array
    for name, members in items.groupby(block_of_item).indices.items():
        status, k = takers.status[members], len(members)
        presented = (status != Status.NOT_PRESENTED.value).any(axis=0)
        complete = (status <= Status.OMITTED.value).all(axis=0)
        alpha = percent_reaching_end = np.nan
        if complete.sum() >= FEWEST_RESPONSES and k > 1:
            scores = [takers.scores[j][complete[takers.rows[j]]] for j in members]
            covariance = covariance_of(scores, takers.weights[complete])
            alpha = k / (k - 1) * (1 - covariance.trace() / covariance.sum())
        if presented.sum() >= FEWEST_RESPONSES:
            reached_end = (status[:, presented] != Status.NOT_REACHED.value).all(axis=0)
            percent_reaching_end = 100 * _mean(reached_end, takers.weights[presented])
        table.append((name, k, int(presented.sum()), percent_reaching_end, alpha))
    return pd.DataFrame(table, columns=["block", "items", "n", "percent_reaching_end", "alpha"])


def covariance_of(variables: list[Floats], weights: Floats) -> Floats:
    """The weighted covariance matrix, whose divisor is the sum of the weights."""
    values, share = np.array(variables, dtype=float), weights / weights.sum()
    values -= (values @ share)[:, None]
    return (values * share) @ values.T


def _mean(values: np.ndarray, weights: Floats) -> float:
    return float(values @ weights / weights.sum()) if len(values) else 0.0
