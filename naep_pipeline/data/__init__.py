"""Files to one validated assessment."""

from naep_pipeline.data.assessment import ALL, Assessment, Sample, Status
from naep_pipeline.data.checks.estimable import check_estimable
from naep_pipeline.data.describe import describe_file
from naep_pipeline.data.draft import draft_files, draft_spec
from naep_pipeline.data.names import expand
from naep_pipeline.data.options import DataOptions, DesignOptions, ItemOptions, ScoringOptions
from naep_pipeline.data.read import build_assessment, input_files, read_assessment
from naep_pipeline.data.readers.files import read_table
from naep_pipeline.data.selection import Columns

__all__ = [
    "ALL",
    "Assessment",
    "Columns",
    "DataOptions",
    "DesignOptions",
    "ItemOptions",
    "Sample",
    "ScoringOptions",
    "Status",
    "build_assessment",
    "check_estimable",
    "describe_file",
    "draft_files",
    "draft_spec",
    "expand",
    "input_files",
    "read_assessment",
    "read_table",
]
