"""Trend: a year on the scale of the one before it, and tests of change that carry the linking error."""

from naep_pipeline.trend.changes import compare_years
from naep_pipeline.trend.deviations import link_deviations
from naep_pipeline.trend.link import EarlierYear, YearLink, link_year
from naep_pipeline.trend.linking_error import linking_variance, links_table

__all__ = [
    "EarlierYear",
    "YearLink",
    "compare_years",
    "link_deviations",
    "link_year",
    "linking_variance",
    "links_table",
]
