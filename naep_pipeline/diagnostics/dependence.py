"""Local dependence: pairs of items that share more than ability."""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.weights import effective_size
from naep_pipeline.diagnostics.classical import Takers, covariance_of
from naep_pipeline.diagnostics.publishing import FEWEST_RESPONSES
from naep_pipeline.parallel import chunks

_SCREENED_CORRELATION, _SCREENED_Q3 = 0.4, 0.1


@dataclass(frozen=True, eq=False)
class ItemPairs:
    """`(n_items, n_items)`, without weights: how many took both, and the correlations of scores and of residuals."""

    together: Floats
    correlation: Floats
    q3: Floats

    @classmethod
    def of(cls, takers: Takers, residuals: list[Floats]) -> Self:
        """From each item's takers, and every student's residual on it."""
        n_items = len(residuals)
        together, score_products, residual_products = np.zeros((3, n_items, n_items), dtype=np.float32)
        for rows in chunks(len(takers.weights), 20_000):
            reached, centred, residual = np.zeros((3, n_items, rows.stop - rows.start), dtype=np.float32)
            for j, students in enumerate(takers.rows):
                in_chunk = slice(*students.searchsorted([rows.start, rows.stop]))
                columns = students[in_chunk] - rows.start
                reached[j, columns] = 1
                centred[j, columns] = takers.scores[j][in_chunk] - takers.mean[j]
                residual[j] = residuals[j][rows]
            together += reached @ reached.T
            score_products += centred @ centred.T
            residual_products += residual @ residual.T

        def correlations(products: Floats) -> Floats:
            sd = np.sqrt(products.diagonal() / together.diagonal())
            return products / together / sd / sd[:, None]

        return cls(together, correlations(score_products), correlations(residual_products))

    def within_booklets(self) -> Floats:
        """`correlation`, with NaN unless the column's item is another that nearly all takers of the row's had."""
        accompanies = (self.together >= 0.8 * self.together.diagonal()[:, None]) & ~np.eye(len(self.q3), dtype=bool)
        return np.where(accompanies, self.correlation, np.nan)


def local_dependence(
    takers: Takers, residuals: list[Floats], pairs: ItemPairs, names: np.ndarray, max_q3: float
) -> pd.DataFrame:
    """Yen's Q3 and a partial correlation, for each item and its closest partner, if that is at all close.

    Q3 is the correlation of two items' residuals, the scores less their posterior expectations. Two copies of an item
    draw θ toward themselves, which hides them from Q3. Their correlation given the score on the other items needs no
    model, and does not share that fault.

    References
    ----------
    Yen (1984), Effects of local item dependence on the fit and equating performance of the three-parameter logistic
    model, Applied Psychological Measurement 8.
    """
    table = []
    for j, k in _closest_pairs(pairs, min(max_q3, _SCREENED_Q3)):
        rows, in_j, in_k = np.intersect1d(takers.rows[j], takers.rows[k], assume_unique=True, return_indices=True)
        scores, weights = {j: takers.scores[j][in_j], k: takers.scores[k][in_k]}, takers.weights[rows]
        r_jk, r_j_rest, r_k_rest = _correlations([scores[j], scores[k], takers.rest(rows, scores)], weights)
        partial = (r_jk - r_j_rest * r_k_rest) / np.sqrt((1 - r_j_rest**2) * (1 - r_k_rest**2))
        (q3,) = _correlations([residuals[j][rows], residuals[k][rows]], weights)
        table.append((names[j], names[k], len(rows), effective_size(weights), r_jk, partial, q3))
    columns = ["item", "versus", "n", "n_effective", "correlation", "partial_correlation", "q3"]
    return pd.DataFrame(table, columns=columns).sort_values("partial_correlation", ascending=False, ignore_index=True)


def _correlations(variables: list[Floats], weights: Floats) -> list[float]:
    """Of the first variable with each later one, then of the second, and so on."""
    covariance = covariance_of(variables, weights)
    pairs = combinations(range(len(variables)), 2)
    return [covariance[i, j] / np.sqrt(covariance[i, i] * covariance[j, j]) for i, j in pairs]


def _closest_pairs(pairs: ItemPairs, least_q3: float) -> list[tuple[int, int]]:
    """Screen every pair at once by the lower end of each correlation's interval."""
    found = set()
    for correlation, least in ((pairs.correlation, _SCREENED_CORRELATION), (pairs.q3, least_q3)):
        lower = np.nan_to_num(correlation - 3 / np.sqrt(pairs.together), posinf=0)
        lower[pairs.together < FEWEST_RESPONSES] = 0
        np.fill_diagonal(lower, 0)
        partners = lower.argmax(axis=1).tolist()
        found |= {(min(j, k), max(j, k)) for j, k in enumerate(partners) if lower[j, k] > least}
    return sorted(found)
