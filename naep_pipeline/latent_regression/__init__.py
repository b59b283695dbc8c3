"""The population model: a multivariate regression of the latent scales on the conditioning set."""

from naep_pipeline.latent_regression.fit import fit_latent_regression
from naep_pipeline.latent_regression.options import PopulationModelOptions
from naep_pipeline.latent_regression.result import LatentRegression

__all__ = ["LatentRegression", "PopulationModelOptions", "fit_latent_regression"]
