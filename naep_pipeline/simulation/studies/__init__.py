"""Simulation studies: one parallel, resumable runner, and the kinds of study that it runs."""

from naep_pipeline.simulation.studies import priors
from naep_pipeline.simulation.studies.monte_carlo import monte_carlo
from naep_pipeline.simulation.studies.runner import run_study
from naep_pipeline.simulation.studies.spec import Study, StudySpec

__all__ = ["Study", "StudySpec", "monte_carlo", "priors", "run_study"]
