"""The one estimation engine. docs/architecture.md shows how the stages configure it.

Every model is responses given θ, and θ given a population. A `LatentModel` is a choice of five parts, and `fit_by_em`
estimates whatever is free in it.

==============  ================================================================================================
Space           `Grid`, from `choose_grid`: one for each subscale, or a few dense dimensions
Likelihood      `Likelihood`, the packed responses
Parameter map   `Entries` and `ParameterMap`: fixed, shared, group-specific or loading on several dimensions
Population      `NormalGroups`, `MultinomialGroups`, `CorrelatedGroups` or `Regression`
Posterior       `OnGrid`; or `ByMoments`, with `ExpectationPropagation`, `Laplace` or `GaussHermite`
==============  ================================================================================================
"""

from naep_pipeline.latent.driver import Fit, fit_by_em
from naep_pipeline.latent.likelihood import Likelihood
from naep_pipeline.latent.model import LatentModel, Subtest
from naep_pipeline.latent.parameter_map import Entries, ParameterMap
from naep_pipeline.latent.populations.correlated import CorrelatedGroups
from naep_pipeline.latent.populations.groups import MultinomialGroups, NormalGroups
from naep_pipeline.latent.populations.regression import Regression
from naep_pipeline.latent.posteriors.expectation_propagation import ExpectationPropagation
from naep_pipeline.latent.posteriors.grid import OnGrid
from naep_pipeline.latent.posteriors.laplace import GaussHermite, Laplace
from naep_pipeline.latent.posteriors.moments import ByMoments
from naep_pipeline.latent.space import Grid, choose_grid

__all__ = [
    "ByMoments",
    "CorrelatedGroups",
    "Entries",
    "ExpectationPropagation",
    "Fit",
    "GaussHermite",
    "Grid",
    "Laplace",
    "LatentModel",
    "Likelihood",
    "MultinomialGroups",
    "NormalGroups",
    "OnGrid",
    "ParameterMap",
    "Regression",
    "Subtest",
    "choose_grid",
    "fit_by_em",
]
