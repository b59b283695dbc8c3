"""The files for secondary analysis: plausible values, the design and the reporting variables."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from naep_pipeline._core.compiled import Floats
from naep_pipeline.data import DesignOptions
from naep_pipeline.estimation import ReportOptions, build_replicates
from naep_pipeline.imputation.reporting_scale import value_columns
from naep_pipeline.parallel import chunks
from naep_pipeline.reporting.results import Results
from naep_pipeline.writing.delimited import write_csv

STUDENT_FILE = "plausible_values.parquet"
_CELLS_A_PIECE = 8_000_000


def replicate_columns(count: int) -> list[str]:
    """The names of the replicate weights in the students' file."""
    return [f"replicate{r}" for r in range(1, count + 1)]


class StudentFile:
    """The columns of the students' file, from which each format is written.

    descriptions: of every column, in order. variables: the reporting variable behind each of the last columns.
    """

    def __init__(self, results: Results) -> None:
        self.results = results
        self.descriptions = {"id": "Student"}
        self.variables: dict[str, str] = {}
        self._columns: list[np.ndarray | pd.api.extensions.ExtensionArray] = [results.assessment.students.index.array]
        self._add_plausible_values()
        self._add_design()
        self._add_reporting_variables()

    def table(self, rows: slice = slice(None)) -> pa.Table:
        """Every column, for these students."""
        return pa.table([pa.array(column[rows], from_pandas=True) for column in self._columns], list(self.descriptions))

    def pieces(self) -> Iterator[pa.Table]:
        """The whole table in runs of rows, so that no copy of it all is held at once."""
        return map(self.table, chunks(len(self.results.assessment), 1 + _CELLS_A_PIECE // len(self._columns)))

    def _add_plausible_values(self) -> None:
        for scale, values in self.results.plausible_values.values.items():
            label, numbered = self.results.label(scale), enumerate(value_columns(scale, values.shape[1]), 1)
            self._add({name: f"{label}: plausible value {number}" for number, name in numbered}, values)

    def _add_design(self) -> None:
        assessment = self.results.assessment
        replicates = build_replicates(assessment, DesignOptions(**self.results.manifest["design"]))
        self._add({"jurisdiction": "Jurisdiction"}, assessment.jurisdiction)
        self._add({"weight": "Full-sample weight"}, replicates.weight)
        descriptions = [
            f"Replicate weight {number} ({replicates.design.method}), variance multiplier {multiplier!r}"
            for number, multiplier in enumerate(replicates.multiplier.tolist(), 1)
        ]
        self._add(dict(zip(replicate_columns(len(descriptions)), descriptions, strict=True)), replicates.weights)
        for role in ("stratum", "unit", "school"):
            if (codes := getattr(assessment.sample, role)) is not None:
                self._add({role: f"{role.capitalize()}, numbered in the order of the data's codes"}, codes + 1)

    def _add_reporting_variables(self) -> None:
        students = self.results.assessment.students
        for variable in ReportOptions(**self.results.manifest["spec"]["report"]).expanded(list(students)).variables:
            name, taken = variable, {column.casefold() for column in self.descriptions}
            while name.casefold() in taken:
                name += "_group"
            self.variables[name] = variable
            self._add({name: self.results.label(variable)}, students[variable].array)

    def _add(self, descriptions: dict[str, str], values: Floats | pd.api.extensions.ExtensionArray) -> None:
        self.descriptions |= descriptions
        self._columns += list(values.T) if values.ndim == 2 else [values]


def write_students(results: Results, folder: Path, formats: Sequence[str]) -> None:
    """Write the students' file in each of these formats, with columns.csv to describe it."""
    if not formats:
        return
    file = StudentFile(results)
    described = pd.DataFrame({"column": list(file.descriptions), "description": list(file.descriptions.values())})
    write_csv([described], folder / "columns.csv")
    if "parquet" in formats:
        _write_parquet(file, folder / STUDENT_FILE)
    if "csv" in formats:
        write_csv((piece.to_pandas() for piece in file.pieces()), folder / "plausible_values.csv")
    if {"spss", "stata"} & set(formats):
        from naep_pipeline.reporting.labelled import write_spss, write_stata

        if "spss" in formats:
            write_spss(file, folder / "plausible_values.sav")
        if "stata" in formats:
            write_stata(file, folder / "plausible_values.dta")


def _write_parquet(file: StudentFile, path: Path) -> None:
    schema = file.table(slice(1)).schema
    labelled = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    with pq.ParquetWriter(path, schema, use_dictionary=labelled, write_statistics=False) as writer:
        for piece in file.pieces():
            writer.write_table(piece)
