"""From an assessment's responses to plausible values on its reporting scales: the one way that every caller takes."""

from naep_pipeline.fitting.fit import AssessmentFit, fit_assessment
from naep_pipeline.fitting.options import FitOptions
from naep_pipeline.fitting.warm_start import WarmStart

__all__ = ["AssessmentFit", "FitOptions", "WarmStart", "fit_assessment"]
