"""Replicates of percentiles for a jackknife whose units are single students, or hardly more.

Deleting one student moves a percentile to a neighbouring score or not at all, so the jackknife's variance rests on
the gap between two scores and is inconsistent. The share of students below the percentile is a mean, for which the
jackknife is sound. Woodruff's method turns a change in that share into score points by the local slope of the quantile
function.

References
----------
Woodruff (1952), Confidence intervals for medians and other position measures, Journal of the American Statistical
Association 47.
"""

import numpy as np
from scipy.special import ndtri

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline.estimation.weights import Weights

_HALF_WIDTH = ndtri(0.975)  # the slope is taken across the share's 95% interval


def woodruff_replicates(scores: Floats, ranked: Integers, weights: Weights, totals: Floats, shares: Floats) -> Floats:
    """`(n_shares, 1 + n_replicates)` percentiles of one cell.

    `ranked` holds its students, from the lowest score up, and `totals` their full weight and each replicate's.
    """
    ordered, weight = scores[ranked], weights.weight[ranked]
    cumulative = weight.cumsum() / totals[0]

    def place(share: Floats) -> Integers:
        return np.minimum(cumulative.searchsorted(share), len(ranked) - 1)

    margin = _HALF_WIDTH * np.sqrt(shares * (1 - shares) * (weight @ weight)) / totals[0]
    low, at, high = place(shares - margin), place(shares), place(shares + margin)
    slope = (ordered[high] - ordered[low]) / np.maximum(cumulative[high] - cumulative[low], 1e-12)
    parts = [weights.total(rows) for rows in np.split(ranked, at + 1)[:-1]]
    below = np.reshape(parts, (len(shares), len(totals))).cumsum(axis=0) / totals
    return ordered[at, None] - slope[:, None] * (below - below[:, :1])
