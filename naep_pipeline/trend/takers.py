"""Where on the scale each item's takers lie. In a routed test, that is far from where all students do."""

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.weights import relative_weights
from naep_pipeline.conditioning import build_conditioning_set
from naep_pipeline.data import Assessment
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent_regression import LatentRegression, PopulationModelOptions, fit_latent_regression
from naep_pipeline.linking.anchors import THETA, Line

_ROUGH_MODEL = PopulationModelOptions(tolerance=0.01)


def fit_normal(year: Assessment, items: ItemParameters) -> LatentRegression:
    """One multivariate normal for all of these students, roughly. Its posteriors draw on all of their responses."""
    intercept = build_conditioning_set(year.students[[]], _ROUGH_MODEL, weights=year.sample.weight)
    return fit_latent_regression(year.responses, items, intercept, _ROUGH_MODEL, weights=year.sample.weight)


def takers(year: Assessment, items: ItemParameters, anchors: list[str]) -> pd.DataFrame:
    """`weight, mean, sd` of the θ of those who answered each anchor. The weights of all students average 1."""
    fit, weights, rows = fit_normal(year, items), relative_weights(year.sample.weight, year.students.index), []
    for name, scale in zip(anchors, items.select(anchors).scales, strict=True):
        k, answered = fit.scales.index(scale), year.responses[name].notna().to_numpy()
        weight, theta = weights[answered], fit.posterior.mean[answered, k]
        mean = np.average(theta, weights=weight)
        variance = np.average((theta - mean) ** 2 + fit.posterior.covariance[answered, k, k], weights=weight)
        rows.append((weight.sum(), mean, np.sqrt(variance)))
    return pd.DataFrame(rows, anchors, ["weight", "mean", "sd"])


def counts_in_both(earlier: pd.DataFrame, later: pd.DataFrame, line: Line) -> Floats:
    """`(n_anchors, n_theta)`: `1 / (1/n₁ + 1/n₂)` of the years' `takers` at `THETA`, the precision of a gap there.

    `line` takes the later year's θ to the earlier year's.
    """
    slope, intercept = line
    inverse = np.zeros((len(earlier), len(THETA)))
    for year in (earlier, later.assign(mean=slope * later["mean"] + intercept, sd=slope * later["sd"])):
        weight, mean, sd = year[["weight", "mean", "sd"]].to_numpy().T[:, :, None]
        density = np.exp(-(((THETA - mean) / sd) ** 2) / 2) + 1e-100
        inverse += density.sum(axis=1, keepdims=True) / (weight * density)
    return 1 / inverse
