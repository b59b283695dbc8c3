"""One validated assessment: students, their scored responses and the sample design."""

from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from naep_pipeline._core.alignment import aligned
from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.summary import Summarised
from naep_pipeline.data.options import ScoringOptions

ALL = "All"


class Status(IntEnum):
    """What became of one item for one student.

    Attributes
    ----------
    SCORED
        The student answered.
    OMITTED
        The student passed it over, or marked several options.
    NOT_REACHED
        The student had stopped before it.
    NOT_PRESENTED
        The student was not given it.
    """

    SCORED = 0
    OMITTED = 1
    NOT_REACHED = 2
    NOT_PRESENTED = 3


@dataclass(frozen=True, eq=False)
class Sample:
    """The design columns, one row a student. Codes count from 0 in the order of the file's own values.

    Attributes
    ----------
    weight : ndarray
        The full-sample weights.
    replicate_weights : ndarray or None
        `(n_students, n_replicates)`; None where the design builds them from `stratum` and `unit`.
    stratum, unit : ndarray or None
        The codes of the variance strata, and of the units within them.
    school : ndarray or None
        The codes of the schools, which are never shared between jurisdictions.
    """

    weight: Floats
    replicate_weights: Floats | None = None
    stratum: Integers | None = None
    unit: Integers | None = None
    school: Integers | None = None

    def select(self, rows: Integers | Booleans) -> Self:
        """The same columns for only these students.

        Parameters
        ----------
        rows
            Their positions, or a true or false for each student.

        Returns
        -------
        Sample
        """
        columns = (getattr(self, column.name) for column in fields(self))
        return type(self)(*(None if column is None else column[rows] for column in columns))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False, repr=False)
class Assessment(Summarised):
    """Students, their scored responses and the sample design.

    Every table has the same students in the same order: sorted by id, each with a positive weight.

    Attributes
    ----------
    students : DataFrame
        Indexed by `id`. Background variables are Categoricals of text labels (NaN where missing), in the order of their
        codes; those declared continuous are floats.
    jurisdiction : Categorical
        One label a student; `All` where the spec names no jurisdiction.
    sample : Sample
        The weights and the design's codes.
    items : DataFrame
        `item, scale, model, max_score, options, block, recode, key, codes`, then the item table's further columns.
        `options` is NaN unless the item is multiple choice; `max_score` is after any `recode`.
    responses : DataFrame
        float32 scores, one column an item in the order of `items`; NaN where the item does not count.
    supplied_values : dict of str to ndarray
        Plausible values that the file holds, `(n_students, n_values)` for each scale.
    exclusions : dict of str to int
        How many rows were left out, by reason.
    status : DataFrame
        An int8 `Status` for each cell of `responses`.
    answers : DataFrame
        For each item with a key, the int8 option chosen, counted from 1; -1 for none.
    scoring : ScoringOptions
        The rules that were applied.
    codes : DataFrame
        The categorical variables in the files' own codes, those declared missing included.
    codebook : DataFrame
        `variable, code, label, missing`.
    descriptions : dict of str to str
        The files' own label of each background variable that has one.
    joins : DataFrame
        One row for each joined file, with its match rates.
    encodings : dict of str to str
        What each text file was read as.
    """

    students: pd.DataFrame
    jurisdiction: pd.Categorical
    sample: Sample
    items: pd.DataFrame
    responses: pd.DataFrame
    supplied_values: dict[str, Floats] = field(default_factory=dict)
    exclusions: dict[str, int] = field(default_factory=dict)
    status: pd.DataFrame = field(default_factory=pd.DataFrame)
    answers: pd.DataFrame = field(default_factory=pd.DataFrame)
    scoring: ScoringOptions = field(default_factory=ScoringOptions)
    codes: pd.DataFrame = field(default_factory=pd.DataFrame)
    codebook: pd.DataFrame = field(default_factory=pd.DataFrame)
    descriptions: dict[str, str] = field(default_factory=dict)
    joins: pd.DataFrame = field(default_factory=pd.DataFrame)
    encodings: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.students)

    @property
    def calibration_responses(self) -> pd.DataFrame:
        """`responses`, without the not-reached ones where the rules count those only after calibration."""
        if self.scoring.not_reached != "ignore-in-calibration":
            return self.responses
        return self.responses.mask(self.status == Status.NOT_REACHED.value)

    @cached_property
    def responded(self) -> Booleans:
        """Who has a response that counts. Where the plausible values came with the data, everyone."""
        if not self.responses.shape[1]:
            return np.ones(len(self), bool)
        return ~np.isnan(self.responses.to_numpy(np.float32)).all(axis=1)

    @property
    def response_counts(self) -> pd.DataFrame:
        """`item, scored, omitted, not_reached, not_presented`: unweighted numbers of students."""
        cells = self.status.to_numpy(np.int8)
        counts = {status.name.lower(): np.count_nonzero(cells == status.value, axis=0) for status in Status}
        return pd.DataFrame({"item": self.status.columns, **counts})

    def jurisdictions(self) -> dict[str, Integers]:
        """Find each jurisdiction's students.

        Returns
        -------
        dict of str to ndarray
            Their row positions, by the jurisdiction's label.
        """
        codes = self.jurisdiction.codes
        return {self.jurisdiction.categories[code]: np.flatnonzero(codes == code) for code in np.unique(codes)}

    def select(self, rows: Integers | Booleans | pd.Series) -> Self:
        """The same assessment with only these students.

        Parameters
        ----------
        rows
            Their positions, or a true or false for each student. A Series of those is matched by id.

        Returns
        -------
        Assessment
        """
        if isinstance(rows, pd.Series) and rows.dtype.kind == "b":
            rows = aligned(rows, self.students.index, "rows").to_numpy(bool)
        frames = {name: getattr(self, name) for name in ("students", "responses", "status", "answers", "codes")}
        return replace(
            self,
            jurisdiction=self.jurisdiction[rows],
            sample=self.sample.select(rows),
            supplied_values={scale: values[rows] for scale, values in self.supplied_values.items()},
            **{name: frame.iloc[rows] for name, frame in frames.items() if len(frame)},
        )

    def _summary(self) -> str:
        return f"{len(self):,} students, {len(self.items):,} items, {self.students.shape[1]:,} background variables"

    def _main_table(self) -> pd.DataFrame:
        return pd.Series(self.jurisdiction, name="jurisdiction").value_counts(sort=False).reset_index(name="students")
