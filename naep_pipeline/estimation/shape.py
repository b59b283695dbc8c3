"""The variance of percentiles and levels, without the part of the draws' noise that averages away.

On one plausible value, a percentile or a level is the part that the group's mean and SD predict, plus a rest, which is
the shape of that draw. Rubin's rules count each value's noise twice, in U and in B. For a mean or an SD that is right:
the population model estimates them from the same responses, and so passes the noise on to every value. The shape comes
mostly from the model's form, so its noise is new in each value and only 1/M of it reaches the estimate. Counting it
twice makes standard errors a tenth to a fifth too large, as Meng shows of any estimator that assumes less than the
imputer did.

So each value keeps its own mean and SD, and takes the average shape. Where the values' shapes differ by more than
their noise explains, as when a skew is drawn for each, that excess stays in B.

References
----------
Meng (1994), Multiple-imputation inferences with uncongenial sources of input, Statistical Science 9.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from naep_pipeline._core.compiled import Floats, kernel
from naep_pipeline.estimation.cells import MEAN, PERCENTILES, SD, fill_bands
from naep_pipeline.estimation.woodruff import normal_density


@dataclass(frozen=True, eq=False)
class AverageShape:
    """Every statistic averaged over the plausible values, and how it follows its cell's mean and SD.

    Attributes
    ----------
    average : ndarray
        `(n_cells, n_statistics, 1 + n_replicates)`.
    by_mean, by_sd : ndarray
        `(n_cells, n_statistics)` derivatives, under a shift of the cell's scores and a stretch about their mean.
    """

    average: Floats
    by_mean: Floats
    by_sd: Floats

    @classmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def of(cls, average: Floats, n_percentiles: int, cuts: Floats) -> Self:
        """The density at a cut is that of a normal distribution with the cell's SD, at the cell's share above it."""
        estimates, first_level = average[:, :, 0], PERCENTILES + n_percentiles
        mean, sd = estimates[:, [MEAN]], estimates[:, [SD]]
        by_mean, by_sd = np.zeros((2, *estimates.shape))
        by_mean[:, PERCENTILES:first_level] = 1
        by_sd[:, PERCENTILES:first_level] = (estimates[:, PERCENTILES:first_level] - mean) / sd
        if len(cuts):
            levels = slice(first_level, first_level + len(cuts))
            by_mean[:, levels] = 100 * normal_density(ndtri(estimates[:, levels].clip(0, 100) / 100)) / sd
            by_sd[:, levels] = by_mean[:, levels] * (cuts - mean) / sd
            fill_bands(by_mean[:, first_level:], 0)
            fill_bands(by_sd[:, first_level:], 0)
        return cls(average, *(np.where(np.isfinite(slopes), slopes, 0) for slopes in (by_mean, by_sd)))

    def at(self, moments: Floats) -> Floats:
        """The percentiles and levels, by position, at one value's `(n_cells, 2, 1 + n_replicates)` means and SDs."""
        statistics = np.empty_like(self.average)
        _move(self.average, self.by_mean, self.by_sd, moments - self.average[:, [MEAN, SD]], statistics)
        return statistics.reshape(-1, statistics.shape[2])


@np.errstate(divide="ignore", invalid="ignore")
def without_shape_noise(own: Floats, averaged: Floats) -> Floats:
    """The `(n_values, 3, n)` summaries to pool, from each value's with its own shape and with the average one."""
    count, rest = len(own), own[:, 0] - averaged[:, 0]
    noise = np.maximum((own[:, 1] - averaged[:, 1]).sum(axis=0), 0) / (count - 1)  # as the replicates measure it
    between = rest.var(axis=0, ddof=1)
    summaries = averaged.copy()
    summaries[:, 0] += rest * np.sqrt(np.where(between > noise, 1 - noise / between, 0))
    return summaries


@kernel
def _move(average: Floats, by_mean: Floats, by_sd: Floats, change: Floats, out: Floats) -> None:
    for cell in range(len(average)):
        for s in range(average.shape[1]):
            a, b = by_mean[cell, s], by_sd[cell, s]
            for r in range(average.shape[2]):
                out[cell, s, r] = average[cell, s, r] + a * change[cell, 0, r] + b * change[cell, 1, r]
