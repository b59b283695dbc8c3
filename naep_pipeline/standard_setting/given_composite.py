"""The distribution of a subscale's scores among the students who have one composite score."""

import numpy as np
from scipy.special import ndtr

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline._core.weights import effective_size

_NODES = np.sinh(np.linspace(-5, 5, 501))  # in SDs from the mean: 0.02 apart at the centre, and out to 74
_STEP, _STEPS = 0.2, 40  # residuals are counted in steps of this many of their SDs, up to so many on either side
_OUTER_KNOT = 2.5  # as a normal deviate: 0.6% of the students lie beyond it


class GivenComposite:
    """A linear spline in the composite. Each draw counts towards the knots on either side of it, by its nearness.

    composite: `(n_students, count)` plausible values; weights: `(n_students,)`.
    """

    def __init__(self, composite: Floats, weights: Floats) -> None:
        if not np.isfinite(composite).all():
            raise InputError("Some students lack plausible values on the composite. Leave them out.")
        scores, weight = composite.ravel(), np.repeat(weights, composite.shape[1])
        # Students piled up at a limit stand for every score beyond it, and say nothing of those next to it.
        weight = weight * ((scores.min() < scores) & (scores < scores.max()))
        self.knots = _knots(composite[:, 0], weight[:: composite.shape[1]])
        self.weight = weight / weight.sum()
        self.mean = self.weight @ scores
        self.centred = scores - self.mean
        self.variance = self.weight @ self.centred**2
        self.nodes = self.mean + np.sqrt(self.variance) * _NODES
        self.below, self.share = between(self.knots, scores)
        self.to_lower, self.to_upper = self.weight * (1 - self.share), self.weight * self.share
        count = len(self.knots)
        overlap = np.bincount(self.below, self.to_lower * self.share, count - 1)
        self.gram = np.diag(self._at_knots(1.0) - np.r_[overlap, 0] - np.r_[0, overlap])
        self.gram += np.diag(overlap, 1) + np.diag(overlap, -1)

    def distribution(self, subscale: Floats) -> tuple[Floats, Floats]:
        """Subscale scores, and their chances at each of `nodes`: `(n_scores,)` and `(n_nodes, n_scores)`.

        subscale: its plausible values, in the order of the composite's when flattened.
        """
        mean = self.weight @ subscale
        slope = (self.weight * self.centred) @ subscale / self.variance
        off_line = subscale - mean - slope * self.centred
        bend = np.linalg.lstsq(self.gram, self._at_knots(off_line), rcond=None)[0]
        residuals, chances = self._residuals(off_line - bend[self.below] - self.share * np.diff(bend)[self.below])
        means = mean + slope * (self.nodes - self.mean) + np.interp(self.nodes, self.knots, bend)

        scores = mean + np.sqrt(self.weight @ (subscale - mean) ** 2) * _NODES
        below, share = between(scores, means[:, None] + residuals)
        cells, size = below + len(scores) * np.arange(len(means))[:, None], len(means) * len(scores)
        table = _shared_out(cells.ravel(), (chances * (1 - share)).ravel(), (chances * share).ravel(), size)
        return scores, table.reshape(len(means), len(scores))

    def _residuals(self, residual: Floats) -> tuple[Floats, Floats]:
        """A grid of residuals, and their chances at each of `nodes`: the histograms at the knots, interpolated."""
        step = _STEP * np.sqrt(self.weight @ residual**2) or 1.0
        column = np.rint(residual / step).clip(-_STEPS, _STEPS).astype(np.intp) + _STEPS
        grid, count = step * np.arange(-_STEPS, _STEPS + 1), len(self.knots)
        counts = _shared_out(column * count + self.below, self.to_lower, self.to_upper, len(grid) * count)
        at_knots = counts.reshape(len(grid), count).T / self._at_knots(1.0)[:, None]
        below, share = between(self.knots, self.nodes)
        return grid, (1 - share[:, None]) * at_knots[below] + share[:, None] * at_knots[below + 1]

    def _at_knots(self, values: Floats | float) -> Floats:
        return _shared_out(self.below, self.to_lower * values, self.to_upper * values, len(self.knots))


def between(nodes: Floats, points: Floats) -> tuple[Integers, Floats]:
    """The node below each point, and the point's share of the way to the next. One beyond the ends counts as there."""
    position = np.interp(points, nodes, np.arange(len(nodes)))
    below = np.minimum(position.astype(np.intp), len(nodes) - 2)
    return below, position - below


def _knots(scores: Floats, weights: Floats) -> Floats:
    """Weighted quantiles, evenly spaced as normal deviates. They grow with the fifth root of Kish's sample size."""
    scores, weights = scores[weights > 0], weights[weights > 0]
    if len(np.unique(scores)) < 2:
        raise InputError("The composite does not vary, so no item can be placed on it. Check its scales' limits.")
    count = max(2, round(1.5 * effective_size(weights) ** 0.2))
    order = np.argsort(scores, kind="stable")
    shares = ndtr(np.linspace(-_OUTER_KNOT, _OUTER_KNOT, count))
    knots = np.unique(scores[order[np.searchsorted(weights[order].cumsum(), shares * weights.sum())]])
    return knots if len(knots) > 1 else scores[order[[0, -1]]]


def _shared_out(cells: Integers, to_cell: Floats, to_next: Floats, size: int) -> Floats:
    return np.add(np.bincount(cells, to_cell, size), np.bincount(cells + 1, to_next, size), dtype=float)
