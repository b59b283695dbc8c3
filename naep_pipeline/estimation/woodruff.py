"""Replicates of percentiles that move along a line, in place of from one student's score to the next.

A jackknife replicate moves a percentile past a few students, so its variance rests on a few gaps between scores, and is
too large. The share of students below the percentile is a mean, for which every replication method is sound. Woodruff's
method turns a change in that share into score points by the local slope of the quantile function.

References
----------
Woodruff (1952), Confidence intervals for medians and other position measures, Journal of the American Statistical
Association 47.

Hall and Sheather (1988), On the distribution of a studentized quantile, Journal of the Royal Statistical Society B 50.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from naep_pipeline._core.compiled import Floats, Integers

_REACH = 2.0  # times n^(-1/3), in normal deviates: about Hall and Sheather's bandwidth from the median to the deciles


def slope_windows(students: Integers, shares: Floats) -> Floats:
    """`(n_cells, n_shares, 3)`: a lower and an upper share, and what turns the gap between their scores into the slope.

    The gap is read against normal deviates, so that the curve of a tail does not bias a small group's wide window.
    """
    n, z = np.maximum(students, 3)[:, None], ndtri(shares)
    reach = _REACH * n ** (-1 / 3)
    # The lowest and highest students stand at 0.5/n from the ends.
    lower = np.clip(ndtr(z - reach), 0.5 / n, 1 - 1.5 / n)
    upper = np.clip(ndtr(z + reach), 1.5 / n, 1 - 0.5 / n)
    return np.stack([lower, upper, 1 / ((ndtri(upper) - ndtri(lower)) * normal_density(z))], axis=2)


def normal_density(z: Floats) -> Floats:
    """Of the standard normal distribution."""
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
