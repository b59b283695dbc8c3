"""A distribution of θ for each group of students, on the nodes of one grid (Bock and Zimowski, 1997)."""

from typing import Self

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline.latent.model import MetricStep, Population, PopulationStep
from naep_pipeline.latent.posteriors.grid import GridExpectations, GridPrior
from naep_pipeline.latent.space import Grid

_LONGEST_STEP = 0.5
_SMOOTHING = 0.01  # the share of each multinomial's weight that is lent by its prior


class NormalGroups(Population):
    """A multivariate normal for each group, rescaled to sum to 1 over the grid.

    Parameters
    ----------
    grid : Grid
        The subtest's.
    group : ndarray
        Each student's, counted from 0.
    values : ndarray
        A row for each group: its means, its log SDs, and Fisher's z of its correlations, pair by pair.
    is_free : ndarray
        Which of `values` are estimated.
    non_normality : ndarray or float
        `(n_groups, n_nodes)`, a fixed addition to the log densities.
    """

    def __init__(
        self, grid: Grid, group: Integers, values: Floats, is_free: Booleans, non_normality: Floats | float = 0.0
    ) -> None:
        self.grid, self.group, self.values, self.is_free = grid, group, values, is_free
        self.non_normality, count = non_normality, grid.n_dimensions
        self.mean, self.sd = values[:, :count], np.exp(values[:, count : 2 * count])
        self._pairs = [(k, m) for k in range(count) for m in range(k)]
        self.correlation = np.ones((len(values), count, count))
        for z, (k, m) in zip(values[:, 2 * count :].T, self._pairs, strict=True):
            self.correlation[:, k, m] = self.correlation[:, m, k] = np.tanh(z)
        self._standardised = (grid.nodes - self.mean[:, :, None]) / self.sd[:, :, None]
        self._whitened: Floats = self._standardised
        if self._pairs:
            np.linalg.cholesky(self.correlation)  # the driver refuses a leap to where this fails
            self._whitened = np.linalg.solve(self.correlation, self._standardised)
        self.density = _normalised(non_normality - (self._standardised * self._whitened).sum(axis=1) / 2)

    @classmethod
    def standard(
        cls, grid: Grid, group: Integers, n_groups: int, reference: int | None = None, *, unit_sd: bool = True
    ) -> Self:
        """Standard normals to start from. The `reference` group keeps its means of 0 and, if `unit_sd`, its SDs."""
        count = grid.n_dimensions
        is_free = np.ones((n_groups, count * (count + 3) // 2), dtype=bool)
        if reference is not None:
            is_free[reference, : 2 * count if unit_sd else count] = False
        return cls(grid, group, np.zeros(is_free.shape), is_free)

    @property
    def point(self) -> Floats:
        """The free ones of `values`."""
        return self.values[self.is_free]

    def at(self, point: Floats) -> Self:
        """The same groups with other free values."""
        if not len(point) or np.array_equal(point, self.point):
            return self
        values = self.values.copy()
        values[self.is_free] = point
        return self.with_values(values)

    def with_values(self, values: Floats) -> Self:
        """The same groups with other `values`, free or not."""
        return type(self)(self.grid, self.group, values, self.is_free, self.non_normality)

    def prior(self) -> GridPrior:
        """Each group's density."""
        return GridPrior(self.density, self.group)

    def log_density_gradient(self) -> Floats:
        """By each of `values`: `(n_groups, n_values, n_nodes)`."""
        whitened = self._whitened
        by_z = [
            whitened[:, [k]] * whitened[:, [m]] * (1 - self.correlation[:, [k], m, None] ** 2) for k, m in self._pairs
        ]
        gradient = np.concatenate([whitened / self.sd[:, :, None], whitened * self._standardised, *by_z], axis=1)
        return gradient - gradient @ self.density[:, :, None]

    def step(self, expectations: GridExpectations, previous: object) -> PopulationStep:
        """One step of Fisher scoring on the expected counts at the nodes."""
        counts, count = expectations.group_counts, self.grid.n_dimensions
        sizes, score, change = counts.sum(axis=1), np.zeros(0), np.zeros(0)
        if self.is_free.any():
            gradient = self.log_density_gradient() * self.is_free[:, :, None]
            by_group = gradient @ counts[:, :, None]
            information = (gradient * (sizes[:, None] * self.density)[:, None]) @ gradient.mT
            change = np.linalg.solve(information + 1e-9 * np.eye(by_group.shape[1]), by_group)[self.is_free, 0]
            score, change = by_group[self.is_free, 0], change.clip(-_LONGEST_STEP, _LONGEST_STEP)
        if self.is_free.all():
            return PopulationStep(change, 0.0)
        of_reference = np.diag(sizes @ ~self.is_free[:, : 2 * count] * np.repeat([1, 2], count))
        directions = metric_directions(self.mean, self.is_free)
        return MetricStep(change, 0.0, directions @ score, directions, of_reference)


class MultinomialGroups(Population):
    """A free probability for each node in each group, as in NAEP's calibration (Mislevy, 1984).

    A plain multinomial has no unique optimum, so each is drawn slightly toward `centre`, which also fixes the metric.

    Parameters
    ----------
    grid : Grid
        The subtest's.
    group : ndarray
        Each student's, counted from 0.
    centre : ndarray
        `(n_groups, n_nodes)`, the prior's densities.
    roots : ndarray, optional
        The square roots of the probabilities, which no leap can make invalid. By default, those of `centre`.
    """

    def __init__(self, grid: Grid, group: Integers, centre: Floats, roots: Floats | None = None) -> None:
        self.grid, self.group, self.centre = grid, group, centre
        self.roots = np.sqrt(centre) if roots is None else roots
        self.density = _normalised(np.log(self.roots**2 + 1e-300))

    @property
    def point(self) -> Floats:
        """All the `roots`."""
        return self.roots.ravel()

    def at(self, point: Floats) -> Self:
        """The same groups with other roots."""
        return type(self)(self.grid, self.group, self.centre, point.reshape(self.centre.shape))

    def prior(self) -> GridPrior:
        """Each group's density."""
        return GridPrior(self.density, self.group)

    def step(self, expectations: GridExpectations, previous: object) -> PopulationStep:
        """To the shares of the expected counts, with those that the prior lends."""
        lent = _SMOOTHING * expectations.group_counts.sum(axis=1, keepdims=True) * self.centre
        counts = expectations.group_counts + lent
        change = np.sqrt(counts / counts.sum(axis=1, keepdims=True)) - self.roots
        return PopulationStep(change.ravel(), float((lent * np.log(self.density)).sum()))

    def with_shapes_held(self, is_free: Booleans) -> NormalGroups:
        """The same densities on one dimension, with only the means and SDs that `is_free` marks left to vary."""
        mean, sd = moments(self.grid.axis, self.density)
        non_normality = np.log(self.density) + ((self.grid.axis - mean[:, None]) / sd[:, None]) ** 2 / 2
        return NormalGroups(self.grid, self.group, np.column_stack([mean, np.log(sd)]), is_free, non_normality)


def metric_directions(mean: Floats, is_free: Booleans) -> Floats:
    """How the groups' free values, means and log SDs first, move as each dimension is shifted, and is stretched."""
    count = mean.shape[1]
    directions = np.zeros((2 * count, *is_free.shape))
    for k in range(count):
        directions[k, :, k] = directions[count + k, :, count + k] = 1
        directions[count + k, :, k] = mean[:, k]
    return directions[:, is_free]


def moments(theta: Floats, density: Floats) -> tuple[Floats, Floats]:
    """The mean and SD of each row's distribution over these points."""
    mean = density @ theta
    return mean, np.sqrt(density @ theta**2 - mean**2)


def _normalised(log_density: Floats) -> Floats:
    density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    return density / density.sum(axis=1, keepdims=True)
