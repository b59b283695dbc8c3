"""A file of responses, read as a run would read it."""

from pathlib import Path

import pandas as pd

from naep_pipeline.data import Columns, DataOptions, DesignOptions, ItemOptions, read_assessment
from naep_pipeline.items import ItemParameters
from naep_pipeline.items.table import refuse_filler_step


def read_responses(
    path: Path, id: str | None, items: ItemOptions, parameters: ItemParameters | None = None
) -> pd.DataFrame:
    """Read a file of responses, and apply the item table's keys, codes and recodes.

    Parameters
    ----------
    path : Path
        A row for each student.
    id : str or None
        The column of ids. Without one, students are numbered.
    items : ItemOptions
        The item table and the scoring rules.
    parameters : ItemParameters, optional
        They give the model and highest score of each item for which the item table states none.

    Returns
    -------
    DataFrame
        Scores by id, in its order.
    """
    known = None if parameters is None else lambda _: parameters
    assessment = read_assessment(DataOptions(students=path, id=id), DesignOptions(), items, Columns(), known)
    for name, steps in zip(parameters.names, parameters.steps, strict=True) if parameters else ():
        refuse_filler_step(name, steps, assessment.responses[name].to_numpy())
    return assessment.responses.set_axis(assessment.students.index)
