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

    Parameters
    ----------
    results : Results
        The run, with its exact tables.
    published : mapping of str to pandas.DataFrame
        The same tables as they may be published. Nothing outside `students/` sees any others.
    folder : pathlib.Path
        Where the files go. It is made if need be.
    options : OutputOptions
        The students' formats, the labels and the decimals, in place of those that the run had.
    alongside : callable, optional
        More writing, which shares the threads.
    """
    # Every spec imports this package for its options, so the writers and their libraries wait until here.
    from naep_pipeline.reporting.page import report_page
    from naep_pipeline.reporting.provenance import publishable_manifest
    from naep_pipeline.reporting.students import write_students
    from naep_pipeline.reporting.view import View
    from naep_pipeline.reporting.workbook import write_workbook
    from naep_pipeline.writing.delimited import write_csv

    spec = results.manifest["spec"] | {"output": options.model_dump(mode="json")}
    results = replace(results, manifest=results.manifest | {"spec": spec})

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
