"""Files or frames to one validated assessment."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.options import InputFrame
from naep_pipeline.data.assessment import ALL, Assessment
from naep_pipeline.data.checks.codes import refuse_codes, refuse_mixed_metrics
from naep_pipeline.data.checks.identifiers import read_identifiers
from naep_pipeline.data.gather import available_columns, gather, matching_files, open_data
from naep_pipeline.data.item_table import HEADERS, Item, parse_item_table, with_known_models
from naep_pipeline.data.joins import JOIN_COLUMNS, Join
from naep_pipeline.data.names import as_list
from naep_pipeline.data.options import DataOptions, DesignOptions, ItemOptions, ScoringOptions, StudentOptions
from naep_pipeline.data.problems import Problems
from naep_pipeline.data.readers.files import open_file, warn_of_unused_keys
from naep_pipeline.data.readers.frames import Frame
from naep_pipeline.data.readers.table import Source, Table
from naep_pipeline.data.sample import read_matrix, read_sample
from naep_pipeline.data.scoring import score_responses
from naep_pipeline.data.selection import Columns, Selection, select_columns
from naep_pipeline.data.students import categorize, declare, document, exclude, identify
from naep_pipeline.items import ItemParameters
from naep_pipeline.items.conventions import ITEM_HEADERS

KnownParameters = Callable[[dict[str, str | None]], ItemParameters]
"""From each item's model in the item table, if it has one, to the parameters of those items that have any."""


def read_assessment(
    data: DataOptions,
    design: DesignOptions,
    items: ItemOptions | None,
    columns: Columns,
    known: KnownParameters | None = None,
) -> Assessment:
    """Read, join, check and score the files that the options name.

    Parameters
    ----------
    data, design
        The tables `[data]` and `[design]`.
    items
        The table `[items]`, or None where there are no responses to score.
    columns
        The background variables and plausible values to read.
    known
        Finds item parameters, which give an item its model and highest score where the item table does not.

    Returns
    -------
    Assessment

    Raises
    ------
    InputError
        With a line for each fault found.
    """
    problems = Problems()
    with problems.noted():
        listed: list[Item] = []
        encodings: dict[str, str] = {}
        if items:
            with problems.noted():
                warn_of_unused_keys([items.table], items)
                item_file = open_file(items.table, [*HEADERS, *ITEM_HEADERS], items)
                listed, encodings = parse_item_table(item_file, problems), dict(item_file.encodings)
                if known and listed:
                    models = {item.name: item.model or ("3PL" if item.options else None) for item in listed}
                    listed = with_known_models(listed, known(models))
        names = [item.name for item in listed]
        roles = [data.jurisdiction, design.weight, design.stratum, design.unit, design.school]
        expected = [*names, *as_list(data.id), *filter(None, roles), *columns.categorical, *columns.continuous]
        students, joins = open_data(data, expected, names, problems)
        assessment = _assemble(students, joins, listed, data, design, items or ScoringOptions(), columns, problems)
        for source in (students, *(join.source for join in joins)):
            encodings |= source.encodings
        return replace(assessment, encodings=encodings)
    raise problems.error()


def build_assessment(
    students: pd.DataFrame,
    items: pd.DataFrame | None = None,
    *,
    design: DesignOptions | None = None,
    columns: Columns | None = None,
    scoring: ScoringOptions | None = None,
    **data: Any,
) -> Assessment:
    """Check and score a frame of students.

    Parameters
    ----------
    students
        A row for each student, with a column for each item. A named index counts as a column.
    items
        The item table, or None where there are no responses to score.
    design
        The columns of the weights and the sample design. By default every student has weight 1.
    columns
        The background variables and plausible values to keep. By default none.
    scoring
        The keys of `[items]` that name no file.
    **data
        Those of `[data]`: `id`, `jurisdiction`, `keep`, `labels`, `missing` and `as_given`.

    Returns
    -------
    Assessment
        Sorted by id, and so not always in the order of `students`.

    Raises
    ------
    InputError
        With a line for each fault found.
    """
    problems = Problems()
    listed = [] if items is None else parse_item_table(Frame(items, "the item table"), problems)
    options = StudentOptions(**data), design or DesignOptions(), scoring or ScoringOptions(), columns or Columns()
    return _assemble(Frame(students, "the student table"), [], listed, *options, problems)


def input_files(data: DataOptions, items: ItemOptions | None) -> list[Path | InputFrame]:
    """List what `read_assessment` reads.

    Parameters
    ----------
    data, items
        The tables `[data]` and `[items]`.

    Returns
    -------
    list
        Each file, layout and frame once. A name with `*` stands for its matches.
    """
    files = [*matching_files(data.students), data.layout]
    for other in filter(None, [data.responses, *data.joins]):
        files += [*matching_files(other.file or []), other.layout]
    return list(dict.fromkeys(filter(None, [*files, items.table if items else None])))


def _assemble(
    source: Source,
    joins: Sequence[Join],
    items: Sequence[Item],
    data: StudentOptions,
    design: DesignOptions,
    scoring: ScoringOptions,
    columns: Columns,
    problems: Problems,
) -> Assessment:
    """Each step notes its faults and leaves a stand-in, so that the later steps can find theirs."""
    available = available_columns(source, joins)
    roles = {"jurisdiction": data.jurisdiction, "booklet": scoring.booklet}
    roles |= design.model_dump(include={"weight", "stratum", "unit", "school"})
    chosen = select_columns(available, source.keyed, items, roles, data, design, columns, problems)
    declared = partial(declare, names=available, chosen=chosen, data=data, problems=problems)
    table, matches = gather(source, joins, chosen, declared, problems)
    identifiers = [*chosen.id, *(column for role, column in chosen.single.items() if role != "weight")]
    for name in identifiers:
        with problems.noted():
            table.columns[name] = read_identifiers(table, name, name in chosen.as_given)

    kept, exclusions = exclude(table, chosen, data, problems)
    rows = np.flatnonzero(kept)
    ids = identify(table, [], rows)  # row numbers, which stand in if the ids are at fault
    with problems.noted():
        ids = identify(table, chosen.id, rows)
    by_id = ids.argsort()
    rows, index = rows[by_id], ids[by_id]
    table = table.take(rows)

    jurisdiction = pd.Categorical.from_codes(np.zeros(len(table), np.int8), [ALL])
    if "jurisdiction" in chosen.single:
        with problems.noted():
            jurisdiction = _jurisdiction(table, chosen.single["jurisdiction"])
    sample = read_sample(table, chosen, design, jurisdiction, problems)
    joined = [match.report(rows, sample.weight, problems) for match in matches]
    background = _background(table, chosen, problems)
    supplied = {scale: _plausible_values(table, names, chosen, problems) for scale, names in chosen.values.items()}
    categorical = {variable: name for variable, name in chosen.background.items() if name not in chosen.continuous}
    codes, codebook = document(table, categorical, index)

    table.keep_only([*chosen.items.values(), *chosen.single.values()])
    scored = score_responses(table, items, chosen, jurisdiction, scoring, design.preset, index, problems)
    problems.refuse()
    return Assessment(
        students=pd.DataFrame(background, index, copy=False),
        jurisdiction=jurisdiction,
        sample=sample,
        supplied_values=supplied,
        exclusions=exclusions,
        codes=codes,
        codebook=codebook,
        descriptions=_descriptions(source, joins, chosen),
        joins=pd.DataFrame(joined, columns=JOIN_COLUMNS),
        **scored,
    )


def _descriptions(source: Source, joins: Sequence[Join], chosen: Selection) -> dict[str, str]:
    joined = {name: join.source.descriptions.get(header) for join in joins for name, header in join.offered().items()}
    described = joined | dict(source.descriptions)
    return {variable: text for variable, name in chosen.background.items() if (text := described.get(name))}


def _jurisdiction(table: Table, name: str) -> pd.Categorical:
    jurisdiction = categorize(table, name)
    table.refuse(name, jurisdiction.codes < 0, "Give every student a jurisdiction.")
    if len(jurisdiction.categories) > 1:
        table.refuse(name, jurisdiction == ALL, "That name stands for the whole sample in the tables. Rename it.")
    return jurisdiction


def _background(table: Table, chosen: Selection, problems: Problems) -> dict[str, pd.Categorical | Floats]:
    variables: dict[str, pd.Categorical | Floats] = {}
    for variable, name in chosen.background.items():
        with problems.noted():
            if name not in chosen.continuous:
                variables[variable] = categorize(table, name)
                continue
            variables[variable] = numbers = table.measurements(name)
            if name not in chosen.as_given:
                refuse_codes(table, name, numbers)
    return variables


def _plausible_values(table: Table, names: list[str], chosen: Selection, problems: Problems) -> Floats:
    earlier_faults = len(problems)
    values = read_matrix(table, names, "Leave out the students without plausible values under [data] keep.", problems)
    vouched_for = not chosen.as_given.isdisjoint(names)  # the user's word for one value holds for all
    if len(problems) == earlier_faults and not vouched_for:
        with problems.noted():
            by_value = np.ascontiguousarray(values.T)
            for name, numbers in zip(names, by_value, strict=True):
                refuse_codes(table, name, numbers, plausible_values=True)
            refuse_mixed_metrics(names, by_value)
    return values
