"""The ability distributions of calibration, on a fixed grid: normal, or NAEP's multinomial."""

from dataclasses import dataclass

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats

_SMOOTHING = 0.01  # the share of each multinomial's weight that is lent by the normal fit


@dataclass(frozen=True, eq=False)
class NormalPopulations:
    """values: (n_populations, 2), a mean and a log SD. `shape` is a fixed departure from the normal log density."""

    grid: Floats
    values: Floats
    free: Booleans
    shape: Floats | float = 0.0

    def density(self, values: Floats) -> Floats:
        return _normalised(self.shape - self.standardised(values) ** 2 / 2)

    def standardised(self, values: Floats) -> Floats:
        return (self.grid - values[:, :1]) * np.exp(-values[:, 1:])

    def update(self, values: Floats, density: Floats, counts: Floats) -> tuple[float, Floats, Floats]:
        """Return the log prior, the gradient and the scoring step, given the expected counts."""
        size = counts.sum(axis=1, keepdims=True)
        z, sd = self.standardised(values), np.exp(values[:, 1])
        surplus = (counts - size * density) * z
        first, second = surplus.sum(axis=1), (surplus * z).sum(axis=1)
        step = np.array([first * sd, second / 2]).T / size
        return 0.0, np.array([first / sd, second]).T, step.clip(-0.5, 0.5)


@dataclass(frozen=True, eq=False)
class MultinomialPopulations:
    """values: (n_populations, n_nodes), square roots of the probabilities.

    A plain multinomial has no unique optimum, so each is drawn slightly toward `normal`, which also fixes the metric.
    """

    grid: Floats
    values: Floats
    normal: Floats

    @property
    def free(self) -> Booleans:
        return np.ones(self.normal.shape, dtype=bool)

    def density(self, values: Floats) -> Floats:
        return _normalised(np.log(values**2 + 1e-300))

    def update(self, values: Floats, density: Floats, counts: Floats) -> tuple[float, Floats, Floats]:
        lent = _SMOOTHING * counts.sum(axis=1, keepdims=True) * self.normal
        total = counts + lent
        step = np.sqrt(total / total.sum(axis=1, keepdims=True)) - values
        return float((lent * np.log(density)).sum()), np.zeros(values.shape), step

    def as_tilted_normal(self, free: Booleans) -> NormalPopulations:
        """The fitted shapes, held fixed but for their place and spread."""
        density = self.density(self.values)
        mean, sd = moments(self.grid, density)
        shape = np.log(density) + ((self.grid - mean[:, None]) / sd[:, None]) ** 2 / 2
        return NormalPopulations(self.grid, np.column_stack([mean, np.log(sd)]), free, shape)


def moments(grid: Floats, density: Floats) -> tuple[Floats, Floats]:
    """The mean and SD of each row's distribution."""
    mean = density @ grid
    return mean, np.sqrt(density @ grid**2 - mean**2)


def _normalised(log_density: Floats) -> Floats:
    density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    return density / density.sum(axis=1, keepdims=True)
