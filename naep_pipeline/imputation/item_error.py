"""The error of estimated items, carried into the plausible values.

To a population's results, wrong item parameters are mostly a shifted and stretched metric. Each set of values therefore
gets a shift and a stretch of its own for each population and scale, which puts that error into the imputation variance.
"""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.matrices import symmetric_root
from naep_pipeline.calibration import Calibration
from naep_pipeline.calibration.metric_error import about_the_whole
from naep_pipeline.latent.populations.groups import moments

_STREAM = 1  # with the seed, it keeps these random numbers apart from the students'


def with_item_error(
    theta: Mapping[str, Floats],
    jurisdiction: pd.Categorical,
    calibration: Calibration,
    matched: Collection[str],
    seed: int,
) -> dict[str, Floats]:
    """θ `(n_students, count)` for each scale, with the same means and SDs on average over the sets.

    matched: the scales that will be set to a mean and SD, which leaves the whole sample's without this error.
    """
    fits, covariance = calibration.fits, calibration.metric_covariance
    if covariance is None:
        return dict(theta)
    labels, count = pd.Index(next(iter(fits.values())).populations), next(iter(theta.values())).shape[1]
    population = labels.get_indexer(jurisdiction.categories)[jurisdiction.codes] * (len(labels) > 1)
    if (population < 0).any():  # a calibration of other students
        return dict(theta)

    whole = np.eye(2 * len(labels))
    kept = block_diag(*(about_the_whole(fit) if scale in matched else whole for scale, fit in fits.items()))
    root = symmetric_root(kept @ covariance @ kept.T)
    noise = np.random.default_rng([seed, _STREAM]).standard_normal((len(root), count))
    # Centred draws add nothing to an estimate, so they must not count toward the 1/M of Rubin's rule.
    noise = (noise - noise.mean(axis=1, keepdims=True)) * np.sqrt(count / (count + 1))
    errors = (root @ noise).reshape(len(fits), len(labels), 2, count)

    moved = {}
    for (scale, fit), of_scale in zip(fits.items(), errors, strict=True):
        stretch = np.exp(of_scale[:, 1])
        stretch /= stretch.mean(axis=1, keepdims=True)
        intercept = of_scale[:, 0] + (1 - stretch) * moments(fit.grid, fit.density)[0][:, None]
        moved[scale] = stretch[population] * np.asarray(theta[scale]) + intercept[population]
    return {scale: moved[scale] for scale in theta}
