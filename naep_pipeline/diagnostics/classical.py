"""Classical item analysis. An omit counts as wrong, and a student who did not reach an item is left out of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline.data import Assessment, Status
from naep_pipeline.diagnostics.publishing import FEWEST_RESPONSES, effective_size


@dataclass(frozen=True, eq=False)
class Takers:
    """For each item, the rows of the students who reached it, their whole scores, and the weighted mean of those.

    surplus: each student's points above the means of the items taken; possible: the points on offer.
    status: (n_items, n_students).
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
        responses, status = assessment.responses.to_numpy().T, np.ascontiguousarray(assessment.status.to_numpy().T)
        if not status.size:  # an assessment that was put together by hand
            status = np.isnan(responses) * np.int8(Status.NOT_PRESENTED)
        weights, max_score = assessment.sample.weight, assessment.items["max_score"].to_numpy(int)
        rows = [np.flatnonzero(cells <= Status.OMITTED.value) for cells in status]
        scores = [np.floor(np.fmax(column[own], 0)) for column, own in zip(responses, rows, strict=True)]
        mean, (surplus, possible) = np.zeros(len(rows)), np.zeros((2, len(weights)))
        for j, own in enumerate(rows):
            mean[j] = _mean(scores[j], weights[own])
            surplus[own] += scores[j] - mean[j]
            possible[own] += max_score[j]
        return cls(rows, scores, mean, max_score, surplus, possible, weights, status)

    def rest(self, rows: Integers, without: dict[int, Floats]) -> Floats:
        """The score on the other items, as a share of their points and about their means, so that booklets compare."""
        surplus, possible = self.surplus[rows], self.possible[rows]
        for j, scores in without.items():
            surplus, possible = surplus - (scores - self.mean[j]), possible - self.max_score[j]
        return surplus / np.maximum(possible, 1) * (possible > 0)


def item_statistics(takers: Takers, items: pd.DataFrame) -> pd.DataFrame:
    table = np.full((len(items), 6), np.nan)
    for j, (rows, scores) in enumerate(zip(takers.rows, takers.scores, strict=True)):
        if len(rows) < FEWEST_RESPONSES:
            continue
        weights = takers.weights[rows]
        covariance = covariance_of([scores, takers.rest(rows, {j: scores})], weights)
        reached, left = weights.sum(), takers.weights[takers.status[j] == Status.NOT_REACHED.value].sum()
        omitted = weights[takers.status[j, rows] == Status.OMITTED.value].sum()
        cuts = ndtri((np.bincount(scores.astype(int), weights).cumsum()[:-1] / reached).clip(0, 1))
        r = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
        biserial = r * np.sqrt(2 * np.pi * covariance[0, 0]) / np.exp(-(cuts**2) / 2).sum()
        shares = takers.mean[j] / takers.max_score[j], 100 * omitted / reached, 100 * left / (reached + left)
        table[j] = effective_size(weights), *shares, r, biserial
    columns = ["n_effective", "p_plus", "percent_omitted", "percent_not_reached", "correlation", "biserial"]
    labels = {name: items[name].to_numpy() for name in ("item", "scale")} | {"n": [len(rows) for rows in takers.rows]}
    figures = dict(zip(columns, table.T, strict=True))
    return pd.DataFrame(labels | figures | {"delta": 13 - 4 * ndtri(figures["p_plus"].clip(1e-6, 1 - 1e-6))})


def distractors(takers: Takers, assessment: Assessment, positions: Integers) -> pd.DataFrame:
    """Who chose each option of these items: how many, and their mean rest score in SDs."""
    table = []
    for j in positions:
        name, rows, scores = assessment.responses.columns[j], takers.rows[j], takers.scores[j]
        if name not in assessment.answers or len(rows) < FEWEST_RESPONSES:
            continue
        chosen, weights = assessment.answers[name].to_numpy()[rows], takers.weights[rows]
        rest, lettered = takers.rest(rows, {j: scores}), str(assessment.items["key"].iloc[j])[0].isalpha()
        rest = (rest - _mean(rest, weights)) / np.sqrt(covariance_of([rest], weights)[0, 0])
        for option in np.unique(chosen[chosen > 0]).tolist():
            own = chosen == option
            figures = 100 * _mean(own, weights), _mean(rest[own], weights[own]), effective_size(weights[own]) ** -0.5
            label, is_key = chr(ord("A") + option - 1) if lettered else str(option), bool(scores[own].any())
            table.append((name, label, is_key, *(figures if own.sum() >= FEWEST_RESPONSES else [np.nan] * 3)))
    return pd.DataFrame(table, columns=["item", "option", "is_key", "percent", "rest_score", "se"])


def blocks(takers: Takers, items: pd.DataFrame) -> pd.DataFrame:
    """Each block, or without blocks each scale. Alpha counts those who reached every item."""
    table = []
    for name, own in items.reset_index(drop=True).groupby(items["block"].fillna(items["scale"]).array).indices.items():
        status = takers.status[own]
        given, finished = (
            (status != Status.NOT_PRESENTED.value).any(axis=0),
            (status <= Status.OMITTED.value).all(axis=0),
        )
        alpha = reached = np.nan
        if finished.sum() >= FEWEST_RESPONSES and len(own) > 1:
            scores = [takers.scores[j][finished[takers.rows[j]]] for j in own]
            covariance = covariance_of(scores, takers.weights[finished])
            alpha = len(own) / (len(own) - 1) * (1 - covariance.trace() / covariance.sum())
        if given.sum() >= FEWEST_RESPONSES:
            reached = 100 * _mean((status[:, given] != Status.NOT_REACHED.value).all(axis=0), takers.weights[given])
        table.append((name, len(own), int(given.sum()), reached, alpha))
    return pd.DataFrame(table, columns=["block", "items", "n", "percent_reaching_end", "alpha"])


def covariance_of(variables: list[Floats], weights: Floats) -> Floats:
    values, share = np.array(variables, dtype=float), weights / weights.sum()
    values -= (values @ share)[:, None]
    return (values * share) @ values.T


def _mean(values: np.ndarray, weights: Floats) -> float:
    return float(values @ weights / weights.sum()) if len(values) else 0.0
