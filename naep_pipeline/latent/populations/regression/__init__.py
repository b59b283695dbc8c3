"""The latent regression, as a population of the engine. docs/population-model.md has its equations."""

from naep_pipeline.latent.populations.regression.design import Design
from naep_pipeline.latent.populations.regression.parameters import RegressionParameters
from naep_pipeline.latent.populations.regression.population import Regression, RegressionStep

__all__ = ["Design", "Regression", "RegressionParameters", "RegressionStep"]
