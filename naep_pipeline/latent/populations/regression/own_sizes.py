"""Weights under which every reporting group counts as many students as it effectively has.

One factor for the whole sample would leave a group sampled at 100 times the rest's rate with a hundredth of its size,
and at the mercy of every prior. The model holds the groups, so it may ignore the part of the weights that they explain
(Pfeffermann and Sverchkov, 1999). The groups' own equations keep the design's weights: see `rescaling`.
"""

import numpy as np

from naep_pipeline._core.compiled import Floats

_MOST_STEPS = 50
_SETTLED = 1e-6


def own_size_weights(weights: Floats, groups: Floats) -> Floats:
    """`q = w exp(-β'z)`, such that `Σq = Σq²` in the sample and in each group: so `Σq` is Kish's effective size.

    groups: (n_students, n_columns), the groups' dummies z, centred or not.
    """
    counted = weights > 0
    z, log_weights = np.column_stack([np.ones(len(weights)), groups])[counted], np.log(weights[counted])
    log_weights -= z @ np.linalg.lstsq(z.T @ z, z.T @ log_weights)[0]
    for _ in range(_MOST_STEPS):
        q = np.exp(log_weights)
        excess = z.T @ (q * q - q)
        if np.abs(excess).max() < _SETTLED:
            break
        curvature = np.maximum(2 * q * q - q, q / 2)  # Newton's, kept positive
        log_weights -= z @ np.linalg.lstsq((z.T * curvature) @ z, excess)[0]
    own = np.zeros(len(weights))
    own[counted] = np.exp(log_weights)
    return own


def rescaling(own_gram: Floats, design_gram: Floats) -> Floats:
    """The map that brings a score under the design's weights to the size that it has under the groups' own.

    The score keeps its root, so a group's estimate stays consistent whatever the model leaves out.
    """
    return own_gram @ np.linalg.pinv(design_gram, rtol=1e-12, hermitian=True)
