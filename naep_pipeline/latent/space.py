"""The space of θ: the nodes at which likelihoods are tabulated, and the one rule that picks them."""

from typing import NamedTuple

import numpy as np

from naep_pipeline._core.compiled import Floats

_MOST_NODES = 2_048  # along one dimension


class Grid:
    """The nodes at which θ is evaluated. A few points on the axis make them discrete classes.

    Attributes
    ----------
    axis : ndarray
        Equally spaced points.
    n_dimensions : int
        Each has the same axis.
    nodes : ndarray
        `(n_dimensions, n_nodes)`, every combination of the points.
    """

    def __init__(self, axis: Floats, n_dimensions: int = 1) -> None:
        self.axis, self.n_dimensions = axis, n_dimensions
        self.nodes = axis[np.indices([len(axis)] * n_dimensions).reshape(n_dimensions, -1)]

    def __len__(self) -> int:
        return self.nodes.shape[1]

    @property
    def origin(self) -> float:
        """The lowest point of the axis."""
        return float(self.axis[0])

    @property
    def spacing(self) -> float:
        """The distance between neighbouring points."""
        return float(self.axis[1] - self.axis[0])


class Resolution(NamedTuple):
    """How far apart nodes may lie: in SDs of the narrowest posterior, and in units of θ however short the test is."""

    posterior_sds: float
    theta_units: float
    multiple: int = 1  # of the number of nodes


# With nodes h posterior SDs apart, the trapezoid rule has a relative error of about 2 exp(-2π²/h²).
INTEGRATION = Resolution(1.55, 0.26, multiple=8)  # errors average out over students; rows of 8 suit SIMD
INTERPOLATION = Resolution(1.0, 0.2)  # each student's moments to eight digits, and the likelihood between nodes
ROOT_FINDING = Resolution(0.5, 0.05)  # each student's mode, from a cubic through four nodes


def choose_grid(
    bounds: tuple[float, float],
    precision: float,
    resolution: Resolution,
    *,
    unit: float = 1.0,
    n_dimensions: int = 1,
    count: int | None = None,
) -> Grid:
    """Equally spaced nodes that resolve every student's posterior.

    Parameters
    ----------
    bounds : pair of float
        The lowest and the highest node.
    precision : float
        The largest precision of a posterior: the test's information plus the prior's.
    resolution : Resolution
        What the grid is for: `INTEGRATION`, `INTERPOLATION` or `ROOT_FINDING`.
    unit : float
        The SD of a usual population, where that is not 1.
    n_dimensions : int
        All get the same axis.
    count : int, optional
        The number of points on the axis, where a user has chosen it.

    Returns
    -------
    Grid
    """
    low, high = bounds
    spacing = min(resolution.posterior_sds / np.sqrt(precision), resolution.theta_units * unit)
    needed = resolution.multiple * int(np.ceil((high - low) / spacing / resolution.multiple))
    return Grid(np.linspace(low, high, count or min(needed, _MOST_NODES)), n_dimensions)
