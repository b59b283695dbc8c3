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
    """descriptions: of every column, in order. variables: the reporting variable behind each of the last columns."""

    def __init__(self, results: Results) -> None:
        self.results, assessment = results, results.assessment
        replicates = build_replicates(assessment, DesignOptions(**results.manifest["design"]))
        self.descriptions = {"id": "Student"}
        self._columns: list[np.ndarray | pd.api.extensions.ExtensionArray] = [assessment.students.index.array]
        for scale, values in results.plausible_values.values.items():
            numbered = enumerate(value_columns(scale, values.shape[1]), 1)
            self._add({name: f"{results.label(scale)}: plausible value {m}" for m, name in numbered}, values)
        self._add({"jurisdiction": "Jurisdiction"}, assessment.jurisdiction)
        self._add({"weight": "Full-sample weight"}, replicates.weight)
        method, multipliers = replicates.design.method, enumerate(replicates.multiplier.tolist(), 1)
        notes = [f"Replicate weight {r} ({method}), variance multiplier {f!r}" for r, f in multipliers]
        self._add(dict(zip(replicate_columns(len(notes)), notes, strict=True)), replicates.weights)
        for role in ("stratum", "unit", "school"):
            if (codes := getattr(assessment.sample, role)) is not None:
                self._add({role: f"{role.capitalize()}, numbered in the order of the data's codes"}, codes + 1)

        report = ReportOptions(**results.manifest["spec"]["report"]).expanded(list(assessment.students))
        self.variables = {}
        for variable in report.variables:
            name, taken = variable, {name.casefold() for name in self.descriptions}
            while name.casefold() in taken:
                name += "_group"
            self.variables[name] = variable
            self._add({name: results.label(variable)}, assessment.students[variable].array)

    def _add(self, descriptions: dict[str, str], values: Floats | pd.api.extensions.ExtensionArray) -> None:
        self.descriptions |= descriptions
        self._columns += list(values.T) if values.ndim == 2 else [values]

    def table(self, rows: slice = slice(None)) -> pa.Table:
        return pa.table([pa.array(column[rows], from_pandas=True) for column in self._columns], list(self.descriptions))

    def pieces(self) -> Iterator[pa.Table]:
        return map(self.table, chunks(len(self.results.assessment), 1 + _CELLS_A_PIECE // len(self._columns)))


def write_students(results: Results, folder: Path, formats: Sequence[str]) -> None:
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

        for name, write, ending in (("spss", write_spss, "sav"), ("stata", write_stata, "dta")):
            if name in formats:
                write(file, folder / f"plausible_values.{ending}")


def _write_parquet(file: StudentFile, path: Path) -> None:
    schema = file.table(slice(1)).schema
    labelled = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    with pq.ParquetWriter(path, schema, use_dictionary=labelled, write_statistics=False) as writer:
        for piece in file.pieces():
            writer.write_table(piece)
