"""What the error of estimated items does to a population: it shifts and stretches the metric under it."""

import numpy as np

from naep_pipeline._core.compiled import Floats
from naep_pipeline.calibration.result import ScaleFit
from naep_pipeline.latent.populations.groups import moments


def about_the_whole(fit: ScaleFit, *, unit: bool = True) -> Floats:
    """The map that takes out of the errors of each population's mean and log SD those of all populations together.

    unit: whether the SD of all is taken out too, and not only their mean.
    """
    mean, sd = moments(fit.grid, fit.density)
    from_centre = mean - fit.share @ mean
    zeros, ones = np.zeros(len(mean)), np.ones(len(mean))
    shift, of_mean = np.column_stack([ones, zeros]), np.column_stack([fit.share, zeros])
    stretch = np.column_stack([from_centre, ones])
    of_log_sd = np.column_stack([from_centre, sd**2]) * fit.share[:, None] / (fit.share @ (from_centre**2 + sd**2))
    return np.eye(2 * len(mean)) - np.outer(shift, of_mean) - unit * np.outer(stretch, of_log_sd)
