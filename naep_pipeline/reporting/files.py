"""The files of a run's folder."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from naep_pipeline.parallel import map_threads
from naep_pipeline.reporting.options import OutputOptions
from naep_pipeline.reporting.results import Results

EXACT = "students/tables"  # the tables whose published form is rounded


def write_outputs(
    results: Results,
    published: Mapping[str, pd.DataFrame],
    folder: Path,
    options: OutputOptions,
    alongside: Callable[[], None] = lambda: None,
) -> None:
    """Write the tables, the workbook, the page and the students' files into an empty folder.

    published: the results' tables as they may be published. Nothing outside `students/` sees any others.
    alongside: more writing, which shares the threads.
    """
    from naep_pipeline.reporting.page import report_page
    from naep_pipeline.reporting.provenance import publishable_manifest
    from naep_pipeline.reporting.students import write_students
    from naep_pipeline.reporting.view import View
    from naep_pipeline.reporting.workbook import write_workbook
    from naep_pipeline.writing.delimited import write_csv

    def for_people() -> None:
        view = View(replace(results, tables=dict(published), manifest=publishable_manifest(results.manifest)))
        (folder / "report.html").write_bytes(report_page(view).encode())
        write_workbook(view, folder / "tables.xlsx")

    def for_programs() -> None:
        write_students(results, folder / "students", options.plausible_values)
        for name, table in published.items():
            write_csv([table], folder / "tables" / f"{name}.csv")
            if table is not results.tables[name]:
                (folder / EXACT).mkdir(exist_ok=True)
                write_csv([results.tables[name]], folder / EXACT / f"{name}.csv")

    for name in ("tables", "students"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    map_threads(lambda job: job(), [for_people, for_programs, alongside])
