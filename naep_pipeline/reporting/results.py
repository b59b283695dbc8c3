"""Everything that a run hands to the writers."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from naep_pipeline.calibration import Calibration
from naep_pipeline.data import Assessment
from naep_pipeline.estimation.groups import SEPARATOR
from naep_pipeline.estimation.options import JURISDICTION
from naep_pipeline.imputation import PlausibleValues


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """A run's tables, with the students and models behind them.

    Attributes
    ----------
    tables : dict of str to pandas.DataFrame
        Every table, exact, by the stem of its file.
    manifest : dict
        How the run was made: manifest.json, with its private parts.
    assessment : Assessment
        The students, their responses and the sample design.
    plausible_values : PlausibleValues
        On the reporting scales.
    calibration : Calibration or None
        None if the plausible values came with the data.
    """

    tables: dict[str, pd.DataFrame]
    manifest: dict[str, Any]
    assessment: Assessment
    plausible_values: PlausibleValues
    calibration: Calibration | None

    @property
    def estimates(self) -> pd.DataFrame:
        """Each statistic of each group, exact, with its standard error and flags."""
        return self.tables["estimates"]

    @property
    def comparisons(self) -> pd.DataFrame:
        """The tests between groups and between jurisdictions, exact."""
        return self.tables["comparisons"]

    @property
    def title(self) -> str:
        """The spec's title."""
        return self.manifest["spec"]["title"]

    @property
    def main_scale(self) -> str:
        """The composite, or else the first scale."""
        return next(iter(self.plausible_values.values))

    @property
    def unused_labels(self) -> list[str]:
        """The keys of `[output] labels` that name no variable, scale or achievement level of this run."""
        known = {JURISDICTION, *self.assessment.students, *self._scales_and_levels}
        return [name for name in self.manifest["spec"]["output"]["labels"] if name not in known]

    def latest(self, name: str) -> pd.DataFrame:
        """One table, for the latest year only.

        Parameters
        ----------
        name : str
            The table's key in `tables`.

        Returns
        -------
        pandas.DataFrame
            Its rows of that year, without the column `year`. Empty if the run has no such table.
        """
        table = self.tables.get(name, pd.DataFrame())
        if "year" in table:
            return table[table["year"].astype(str) == str(self.manifest["year"])].drop(columns="year")
        return table

    def decimals(self, scale: str) -> int:
        """The decimals to which the page prints a scale's scores.

        Parameters
        ----------
        scale : str
            The scale's name in the tables.

        Returns
        -------
        int
            `[output] decimals` if it is set. Otherwise 0 if the scale's SD is 15 or more, 1 if 2 or more, and else 2.
        """
        declared = self.manifest["spec"]["output"]["decimals"]
        if declared is not None:
            return declared
        sd = self.plausible_values.values[scale][:, 0].std()
        return 0 if sd >= 15 else 1 if sd >= 2 else 2

    def label(self, name: str) -> str:
        """What readers call something that the tables name.

        Parameters
        ----------
        name : str
            A variable, a crossing of variables, a scale or an achievement level.

        Returns
        -------
        str
            Its label in `[output] labels` or in the data, or else its name. A shared label is followed by the name.
        """
        if SEPARATOR in name:
            return " by ".join(map(self.label, name.split(SEPARATOR)))
        given = self.assessment.descriptions | self.manifest["spec"]["output"]["labels"]
        labels = {
            each: given.get(each) or (each.capitalize() if each.islower() else each)
            for each in (name, *given, *self._scales_and_levels)
        }
        is_shared = list(labels.values()).count(labels[name]) > 1
        return f"{labels[name]} ({name})" if is_shared and labels[name] != name else labels[name]

    @property
    def _scales_and_levels(self) -> list[str]:
        return [*self.plausible_values.values, *self.manifest["spec"]["report"]["achievement_levels"]]

    def __repr__(self) -> str:
        tables = ", ".join(self.tables)
        return f"<{type(self).__name__} {self.title!r}: {len(self.assessment):,} students; tables {tables}>"

    def _repr_html_(self) -> str:
        from naep_pipeline.reporting.page import notebook_view

        return notebook_view(self)
