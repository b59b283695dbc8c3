"""Matrix algebra that several stages share."""

import numpy as np

from naep_pipeline._core.compiled import Floats


def symmetric_root(covariance: Floats) -> Floats:
    """Of a covariance that may be singular, or a little indefinite. Unlike Cholesky's, it is continuous there."""
    variances, axes = np.linalg.eigh(covariance)
    return (axes * np.sqrt(variances.clip(0))) @ axes.T
