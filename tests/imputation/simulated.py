"""Students of known ability and their responses, made with numpy alone."""

import numpy as np
import pandas as pd

from naep_pipeline.conditioning import build_conditioning_set
from naep_pipeline.imputation import PlausibleValueOptions, draw_plausible_values
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent_regression import PopulationModelOptions, fit_latent_regression


def correlated(rng, n, n_scales, correlation):
    return np.sqrt(correlation) * rng.normal(size=(n, 1)) + np.sqrt(1 - correlation) * rng.normal(size=(n, n_scales))


def take_test(rng, theta, items_a_scale=8):
    """Responses to 3PL items whose difficulties centre on 0, and the items."""
    scale = np.tile(np.arange(theta.shape[1]), items_a_scale)
    a, b = rng.uniform(0.7, 1.3, len(scale)), rng.permutation(np.linspace(-1.8, 1.8, len(scale)))
    c = rng.choice([0, 0.2], len(scale))
    right = rng.random((len(theta), len(scale))) < c + (1 - c) / (1 + np.exp(-1.7 * a * (theta[:, scale] - b)))
    names = [f"I{j}" for j in range(len(scale))]
    table = {"item": names, "scale": [f"S{k}" for k in scale], "model": np.where(c, "3PL", "2PL")}
    items = ItemParameters.from_frame(pd.DataFrame(table | {"a": a, "b": b, "c": c}))
    return pd.DataFrame(right.astype(float), columns=names), items


def fit_to(rng, theta, background, key_terms=(), *, weights=None, schools=None, **options):
    """The model of every variable in `background`, fitted to a new test of these students."""
    responses, items = take_test(rng, theta)
    model = PopulationModelOptions(variables=list(background), **options)
    frame = pd.DataFrame(background, index=responses.index)
    conditioning = build_conditioning_set(frame, model, weights=weights, key_terms=key_terms)
    return fit_latent_regression(responses, items, conditioning, model, weights=weights, schools=schools)


def values_of(rng, fit, count=10, **options):
    """`(n_students, n_scales, count)`."""
    draws, seed = PlausibleValueOptions(count=count, **options), int(rng.integers(2**32))
    return np.asarray(draw_plausible_values(fit, draws, seed=seed)).transpose(1, 0, 2)


def mean_correlation(theta):
    return np.corrcoef(theta.T)[np.triu_indices(theta.shape[1], 1)].mean()
