"""The prior on the residual covariance Σ.

A few items a scale say little of how scales differ from one another, so in a small sample the prior sets their
correlations. One that only kept Σ from singular would pull them all down. This one is a Wishart density whose mode has
the pattern of a guide, at a level that mostly follows the data.
"""

from dataclasses import dataclass

import numpy as np

from naep_pipeline._core.compiled import Floats

_USUAL_CORRELATION = 0.9
_VARIANCE_DF = 2.0  # over all the scales, toward a variance of 1: it keeps them from 0 and from infinity


@dataclass(frozen=True, eq=False)
class CovariancePrior:
    """On the correlations R, `(ν/2) (log|R| - tr(R₀⁻¹R))`; and weak ones on the variances.

    R₀ is the guide with its first principal component, and all the rest, each multiplied by a factor. The first factor
    is free. The ratio of the second to it has an inverse gamma prior about 1, whose tail lets correlations be low.

    Attributes
    ----------
    guide : ndarray or None
        A correlation matrix. By default all its correlations are 0.9.
    pattern_df : float
        ν.
    level_df : float
        Of the ratio's prior, for each direction between the scales.
    log_variances : ndarray or float
        What the scales' log variances are expected to be, but for a common amount.
    spread_sd : float
        How far they may differ from that. It keeps a scale that is barely measured near the rest.
    """

    guide: Floats | None = None
    pattern_df: float = 2.0
    level_df: float = 0.5
    log_variances: Floats | float = 0.0
    spread_sd: float = 0.7

    def terms(self, basis: Floats, jointly: bool = True) -> tuple[Floats, Floats]:
        """Twice the score of E in `Σ = basis (I + E) basis'`, and twice the information about E flattened.

        Unless the scales are fitted `jointly`, each has the prior that it would have alone.
        """
        n_scales, variances = len(basis), (basis * basis).sum(axis=1)
        root = basis / np.sqrt(variances)[:, None]  # of R
        log_variances = (root[:, :, None] * root[:, None, :]).reshape(n_scales, -1)  # their derivatives by E
        variance_df = _VARIANCE_DF / (n_scales if jointly else 1)
        score = variance_df * (1 - variances) @ log_variances
        information = variance_df * log_variances.T @ log_variances
        if jointly:
            deviations = log_variances - log_variances.mean(axis=0)
            score -= 2 / self.spread_sd**2 * (np.log(variances) - self.log_variances) @ deviations
            information += 2 / self.spread_sd**2 * deviations.T @ deviations
            stretches = np.linalg.inv(root).T[:, :, None] * root[:, None, :]  # what each variance alone does to E
            to_correlations = np.eye(root.size) - (stretches + stretches.mT).reshape(n_scales, -1).T @ log_variances / 2
            pull = np.eye(n_scales) - root.T @ self._inverse_mode(root @ root.T) @ root
            score += self.pattern_df * pull.ravel() @ to_correlations
            information += self.pattern_df * to_correlations.T @ to_correlations
        return score.reshape(basis.shape), information

    def _inverse_mode(self, correlations: Floats) -> Floats:
        n_scales = len(correlations)
        usual = _USUAL_CORRELATION + (1 - _USUAL_CORRELATION) * np.eye(n_scales)
        values, vectors = np.linalg.eigh(usual if self.guide is None else self.guide)
        factors = np.einsum("kd,km,md->d", vectors, correlations, vectors) / values
        between = factors[:-1].sum() / max(n_scales - 1, 1)
        factors[:-1] = (self.pattern_df * between + self.level_df * factors[-1]) / (self.pattern_df + self.level_df)
        return (vectors / (values * factors)) @ vectors.T
