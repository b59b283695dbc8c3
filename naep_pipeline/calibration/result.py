"""What a calibration returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.linalg import block_diag

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline._core.summary import Summarised
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent.populations.groups import moments

DIFFICULTIES = "difficulties"  # among a covariance's `attrs`: the estimates of b, by which its metric is known


@dataclass(frozen=True, eq=False)
class ScaleFit:
    """One scale's fit, on the metric of the reported parameters.

    density: (n_populations, n_nodes), the fitted distributions on `grid`; share: each population's share of the weight.
    trace: the log posterior after each EM step. The likelihood uses weights that average 1. Scales that were calibrated
    together have shares of both, and of the number of parameters, which sum to the whole's.
    covariance: of the estimated parameters, whose item and name are the rows of `estimated`; None if not asked for.
    """

    populations: NDArray[Any]
    share: Floats
    grid: Floats
    density: Floats
    n: int
    n_parameters: int
    iterations: int
    log_likelihood: float
    trace: Floats
    estimated: NDArray[Any]
    covariance: Floats | None


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Summarised):
    """Calibrated items, with the populations that they were calibrated in.

    Attributes
    ----------
    parameters : ItemParameters
        In the order of the item table.
    is_fixed : ndarray of bool
        Which of them were held.
    fits : dict of ScaleFit
        By scale.
    correlation : ndarray or None
        Between the scales within populations, where they were calibrated together.
    metric_covariance : ndarray or None
        What the items' errors do to the populations. It has a row and a column for each scale, within that for each
        population, and within that for the mean and the log SD. None without standard errors.
    """

    parameters: ItemParameters
    is_fixed: Booleans
    fits: dict[str, ScaleFit]
    correlation: Floats | None = None
    metric_covariance: Floats | None = None

    @cached_property
    def table(self) -> pd.DataFrame:
        """The item parameter table, with a column `se_…` for each parameter: empty where it was not estimated."""
        table = self.parameters.to_frame()
        errors = {name: np.full(len(table), np.nan) for name in table.columns.drop(["item", "scale", "model", "D"])}
        row = {name: j for j, name in enumerate(self.parameters.names)}
        for fit in self.fits.values():
            if fit.covariance is not None:
                for (item, name), variance in zip(fit.estimated, fit.covariance.diagonal(), strict=True):
                    errors[name][row[item]] = np.sqrt(variance) if variance >= 0 else np.nan
        return table.assign(**{f"se_{name}": error for name, error in errors.items()}, fixed=self.is_fixed)

    @property
    def covariance(self) -> pd.DataFrame:
        """Of the estimated parameters, labelled by item and parameter. Those between scales are left at 0."""
        fits = [fit for fit in self.fits.values() if fit.covariance is not None]
        if not fits:
            raise InputError(
                "This calibration has no standard errors. Free some items, and set standard_errors = true."
            )
        labels = pd.MultiIndex.from_arrays(np.vstack([fit.estimated for fit in fits]).T, names=["item", "parameter"])
        covariance = pd.DataFrame(block_diag(*(fit.covariance for fit in fits)), labels, labels)
        covariance.attrs[DIFFICULTIES] = dict(zip(self.parameters.names, self.parameters.b.tolist(), strict=True))
        return covariance

    @property
    def populations(self) -> pd.DataFrame:
        """Each population's share of the weight, mean and SD, on each scale."""
        rows = []
        for scale, fit in self.fits.items():
            mean, sd = moments(fit.grid, fit.density)
            rows += [(scale, *row) for row in zip(fit.populations, fit.share, mean, sd, strict=True)]
        return pd.DataFrame(rows, columns=["scale", "population", "share", "mean", "sd"])

    @property
    def convergence(self) -> pd.DataFrame:
        """Each scale's size, number of EM steps and log-likelihood."""
        rows = [
            (scale, fit.n, fit.n_parameters, fit.iterations, fit.log_likelihood, fit.trace[-1], True)
            for scale, fit in self.fits.items()
        ]
        columns = ["scale", "n", "parameters", "iterations", "log_likelihood", "log_posterior", "converged"]
        return pd.DataFrame(rows, columns=columns)

    def _summary(self) -> str:
        return f"{len(self.parameters):,} items, {self.is_fixed.sum():,} of them fixed, on {', '.join(self.fits)}"

    def _main_table(self) -> pd.DataFrame:
        return self.table
