"""Item maps, ordered item booklets, and cut scores from judges' ratings."""

from naep_pipeline.standard_setting.cuts import Cuts, angoff_cuts, bookmark_cuts
from naep_pipeline.standard_setting.impact import students_at_levels
from naep_pipeline.standard_setting.locations import item_map, ordered_item_booklet
from naep_pipeline.standard_setting.options import StandardSettingOptions
from naep_pipeline.standard_setting.projection import ProjectedItems, on_composite, on_reporting_scale
from naep_pipeline.standard_setting.ratings import read_ratings

__all__ = [
    "Cuts",
    "ProjectedItems",
    "StandardSettingOptions",
    "angoff_cuts",
    "bookmark_cuts",
    "item_map",
    "on_composite",
    "on_reporting_scale",
    "ordered_item_booklet",
    "read_ratings",
    "students_at_levels",
]
