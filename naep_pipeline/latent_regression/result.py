"""What a latent regression returns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from naep_pipeline._core.drawn import Held
from naep_pipeline._core.summary import Summarised
from naep_pipeline.latent import Fit, Regression
from naep_pipeline.latent.populations.regression import Design, RegressionParameters
from naep_pipeline.latent.populations.regression.parameters import SCHOOLS
from naep_pipeline.latent.posteriors.moments import Moments, StudentPriors


@dataclass(frozen=True, eq=False, repr=False)
class LatentRegression(Summarised):
    """A converged population model.

    Attributes
    ----------
    scales : list of str
        The dimensions of θ.
    predictor_names : list of str
        The conditioning set's, and then the promoted contrasts.
    em : Fit
        The engine's fit, with `iterations`, the `distance` that may remain, and the log-likelihood's `trace`.
    held : Held or None
        The variables that tables of its plausible values may be made of.
    """

    scales: list[str]
    predictor_names: list[str]
    em: Fit[Regression]
    held: Held | None

    @property
    def coefficients(self) -> pd.DataFrame:
        """Γ, with a row for each predictor."""
        return pd.DataFrame(self.parameters.coefficients, index=self.predictor_names, columns=self.scales)

    @property
    def covariance(self) -> pd.DataFrame:
        """The residual covariance Σ."""
        return pd.DataFrame(self.parameters.root @ self.parameters.root.T, index=self.scales, columns=self.scales)

    @property
    def school_variance_ratio(self) -> float:
        """The schools' variance as a multiple of Σ, in the scales' common direction; NaN without school effects."""
        return float(np.exp(self.parameters.log_variance_ratios[SCHOOLS, 0])) if self.design.n_schools else np.nan

    @property
    def log_likelihood(self) -> float:
        """Marginal over θ, given the estimated coefficients and school effects, under weights that average 1."""
        return self.em.log_likelihood

    @property
    def n_without_responses(self) -> int:
        """The students who are drawn from the model alone."""
        return int(np.count_nonzero(sum(subtest.likelihood.n_responses for subtest in self.em.model.subtests) == 0))

    @property
    def parameters(self) -> RegressionParameters:
        """All the estimates, from which another fit can start."""
        return self.em.model.population.parameters

    @property
    def design(self) -> Design:
        """The predictors, schools, groups and weights."""
        return self.em.model.population.design

    @property
    def prior(self) -> StudentPriors:
        """Each student's distribution of θ, given their background."""
        return self.em.expectations.prior

    @property
    def posterior(self) -> Moments:
        """Each student's mean and covariance of θ, given their responses too."""
        return self.em.expectations.moments

    def _summary(self) -> str:
        return f"{', '.join(self.scales)} on {len(self.predictor_names):,} predictors, in {self.em.iterations} steps"

    def _main_table(self) -> pd.DataFrame:
        return self.coefficients.rename_axis("predictor").reset_index(allow_duplicates=True)
