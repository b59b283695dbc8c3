"""Confidentiality: the tables as they may be published. docs/confidentiality.md gives the method and its limits.

`ledger` lists what the tables would tell, `exposure` finds the few students that it singles out, `coarsening` decides
which figures lose digits, `rounding` turns that into a step for each row, and `publish` applies the steps.
"""

from naep_pipeline.disclosure.publish import publishable_tables
from naep_pipeline.disclosure.rounding import Rounding, blanket_rounding, plan_rounding

__all__ = ["Rounding", "blanket_rounding", "plan_rounding", "publishable_tables"]
