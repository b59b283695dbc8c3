"""Local dependence: pairs of items that share more than ability."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline.diagnostics.classical import Takers, covariance_of
from naep_pipeline.diagnostics.publishing import FEWEST_RESPONSES, effective_size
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
        products = np.zeros((3, n_items, n_items), dtype=np.float32)
        for rows in chunks(len(takers.weights), 20_000):
            block = np.zeros((3, n_items, rows.stop - rows.start), dtype=np.float32)
            for j, own in enumerate(takers.rows):
                part = slice(*own.searchsorted([rows.start, rows.stop]))
                place = own[part] - rows.start
                block[0, j, place], block[1, j, place] = 1, takers.scores[j][part] - takers.mean[j]
                block[2, j] = residuals[j][rows]
            for product, values in zip(products, block, strict=True):
                product += values @ values.T
        together = products[0]
        for product in products[1:]:
            sd = np.sqrt(product.diagonal() / together.diagonal())
            product[:] = product / together / sd / sd[:, None]
        return cls(*products)

    def within_booklets(self) -> Floats:
        """`correlation`, with NaN unless the column's item is another that nearly all takers of the row's had."""
        accompanies = (self.together >= 0.8 * self.together.diagonal()[:, None]) & ~np.eye(len(self.q3), dtype=bool)
        return np.where(accompanies, self.correlation, np.nan)


def local_dependence(
    takers: Takers, residuals: list[Floats], pairs: ItemPairs, names: np.ndarray, max_q3: float
) -> pd.DataFrame:
    """Yen's Q3 and a partial correlation, for each item and its closest partner, if that is at all close.

    Two copies of an item draw θ toward themselves, which hides them from Q3. Their correlation given the score on
    the other items needs no model, and does not share that fault.
    """
    table = []
    for j, k in _closest_pairs(pairs, min(max_q3, _SCREENED_Q3)):
        rows, first, second = np.intersect1d(takers.rows[j], takers.rows[k], assume_unique=True, return_indices=True)
        pair, weights = {j: takers.scores[j][first], k: takers.scores[k][second]}, takers.weights[rows]
        c = covariance_of([*pair.values(), takers.rest(rows, pair), residuals[j][rows], residuals[k][rows]], weights)
        r = c / np.sqrt(np.outer(c.diagonal(), c.diagonal()))
        partial = (r[0, 1] - r[0, 2] * r[1, 2]) / np.sqrt((1 - r[0, 2] ** 2) * (1 - r[1, 2] ** 2))
        table.append((names[j], names[k], len(rows), effective_size(weights), r[0, 1], partial, r[3, 4]))
    columns = ["item", "versus", "n", "n_effective", "correlation", "partial_correlation", "q3"]
    return pd.DataFrame(table, columns=columns).sort_values("partial_correlation", ascending=False, ignore_index=True)


def _closest_pairs(pairs: ItemPairs, least_q3: float) -> list[tuple[int, int]]:
    """Screen every pair at once by the lower end of each correlation's interval."""
    found = set()
    for correlation, least in ((pairs.correlation, _SCREENED_CORRELATION), (pairs.q3, least_q3)):
        lower = np.nan_to_num(correlation - 3 / np.sqrt(pairs.together), posinf=0)
        lower[pairs.together < FEWEST_RESPONSES] = 0
        np.fill_diagonal(lower, 0)
        found |= {(min(j, k), max(j, k)) for j, k in enumerate(lower.argmax(axis=1).tolist()) if lower[j, k] > least}
    return sorted(found)
