"""Everything that a run hands to the writers."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from naep_pipeline.calibration import Calibration
from naep_pipeline.data import Assessment
from naep_pipeline.estimation.groups import SEPARATOR
from naep_pipeline.imputation import PlausibleValues


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """tables: every table, exact, by the stem of its file. manifest: as in manifest.json, with its private parts."""

    tables: dict[str, pd.DataFrame]
    manifest: dict[str, Any]
    assessment: Assessment
    plausible_values: PlausibleValues
    calibration: Calibration | None

    @property
    def estimates(self) -> pd.DataFrame:
        return self.tables["estimates"]

    @property
    def comparisons(self) -> pd.DataFrame:
        return self.tables["comparisons"]

    @property
    def title(self) -> str:
        return self.manifest["spec"]["title"]

    @property
    def main_scale(self) -> str:
        """The composite, or else the first scale."""
        return next(iter(self.plausible_values.values))

    def latest(self, name: str) -> pd.DataFrame:
        """A table, which is empty if the run has none; of a trend run, only the latest year."""
        table = self.tables.get(name, pd.DataFrame())
        if "year" in table:
            return table[table["year"].astype(str) == str(self.manifest["year"])].drop(columns="year")
        return table

    def decimals(self, scale: str) -> int:
        """Unless the spec says, scores are whole on a scale as wide as NAEP's, and have decimals on a narrower one."""
        declared = self.manifest["spec"]["output"]["decimals"]
        if declared is not None:
            return declared
        spread = self.plausible_values.values[scale][:, 0].std()
        return 0 if spread >= 15 else 1 if spread >= 2 else 2

    def label(self, name: str) -> str:
        """What readers call a variable, a crossing of variables, a scale or an achievement level."""
        if SEPARATOR in name:
            return " by ".join(map(self.label, name.split(SEPARATOR)))
        labels = self.assessment.descriptions | self.manifest["spec"]["output"]["labels"]
        label = labels.get(name) or (name.capitalize() if name.islower() else name)
        return f"{label} ({name})" if list(labels.values()).count(label) > 1 else label

    def __repr__(self) -> str:
        tables = ", ".join(self.tables)
        return f"<{type(self).__name__} {self.title!r}: {len(self.assessment):,} students; tables {tables}>"

    def _repr_html_(self) -> str:
        from naep_pipeline.reporting.page import notebook_view

        return notebook_view(self)
