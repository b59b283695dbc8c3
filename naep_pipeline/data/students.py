"""Who is in the analysis, in what order, and their background variables."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Integers
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.data.limits import MAX_CATEGORIES
from naep_pipeline.data.names import expand, fold
from naep_pipeline.data.options import Codes, StudentOptions
from naep_pipeline.data.problems import Problems, listing
from naep_pipeline.data.readers.column import Column, as_code, as_number
from naep_pipeline.data.readers.table import Table
from naep_pipeline.data.selection import Selection

_PLAIN_INTEGER = r"0|[1-9][0-9]{0,17}"
_FEW_CATEGORIES = 30  # up to here, a column is never taken for an id or a measurement


def declare(table: Table, names: Collection[str], chosen: Selection, data: StudentOptions, problems: Problems) -> None:
    """Add the spec's own value labels and missing codes to those of the columns that were read.

    Patterns reach only background variables.
    """
    for key, declared in (("labels", data.labels), ("missing", data.missing)):
        for pattern, codes in declared.items():
            with problems.noted():
                reach = chosen.background.values() if "*" in pattern else table.columns
                for name in set(expand(pattern, names, f"[data] {key}")).intersection(reach, table.columns):
                    column = table[name]
                    values = {value: as_code(value) for value in column.coded()[1]}
                    if isinstance(codes, dict):
                        given = {as_code(code): label.strip() for code, label in codes.items()}
                        labels = {value: given[code] for value, code in values.items() if code in given}
                        table.columns[name] = replace(column, labels={**column.labels, **labels})
                    else:
                        listed = set(map(as_code, codes))
                        missing = column.missing.union(value for value, code in values.items() if code in listed)
                        table.columns[name] = replace(column, missing=missing)


def exclude(
    table: Table, chosen: Selection, data: StudentOptions, problems: Problems
) -> tuple[Booleans, dict[str, int]]:
    """Return the rows that stay, and how many leave for each reason."""
    tests = {}
    for name, column in chosen.keep.items():
        with problems.noted():
            wanted = data.keep[name]
            tests[f"{name} is not {' or '.join(map(str, wanted))}"] = _matches(table[column], wanted, name)
    if "weight" in chosen.single:
        tests["zero weight"] = table[chosen.single["weight"]].numbers()[0] != 0
    kept, exclusions = np.ones(len(table), bool), {}
    for reason, passes in tests.items():
        if count := int(np.count_nonzero(kept & ~passes)):
            exclusions[reason] = count
        kept &= passes
    if not kept.any():
        problems.append(f"No student is left ({listing(list(exclusions))}). Check [data] keep and the weights.")
        problems.refuse()
    return kept, exclusions


def _matches(column: Column, wanted: Codes, name: str) -> Booleans:
    """The rows that hold one of these codes or labels."""
    codes, values = column.groups(with_missing=True)
    spellings = [{as_code(value), as_code(column.labels.get(value, value))} for value in values]
    present, asked = set().union(*spellings), set(map(as_code, wanted))
    for code in (code for code in wanted if as_code(code) not in present):
        near = suggest(str(code), [*values, *column.labels.values()]) or " Check the value."
        raise InputError(f"[data] keep asks for {name} = {code!r}, but it holds only {listing(values)}.{near}")
    return np.array([not spelling.isdisjoint(asked) for spelling in spellings] + [False])[codes]


def identify(table: Table, names: list[str], rows: Integers) -> pd.Index:
    """The ids of these rows: integers if all are plain integers, else text. Several columns are joined by "-"."""
    if not names:
        return pd.Index(table.rows[rows] + 1, name="id")
    part = Table({name: table[name] for name in names}, table.rows, table.files).take(rows)
    texts = []
    for name in names:
        codes, values = part[name].coded()
        unknown = [values.index(value) for value in part[name].missing if value in values]
        part.refuse(name, np.isin(codes, [-1, *unknown]), "Give every student an id.")
        texts.append(pd.Series(pd.array(values, "str").take(codes)))
    text = texts[0].str.cat(texts[1:], "-") if texts[1:] else texts[0]
    plain = text.str.fullmatch(_PLAIN_INTEGER).all()
    ids = pd.Index(text.astype("int64[pyarrow]").to_numpy(np.int64) if plain else text, name="id")
    if not ids.is_unique:
        again = ids.duplicated()
        first = part.place(int(np.argmax(ids == ids[again.argmax()])))
        remedy = 'Remove the duplicate or, if ids restart in each country or school, give id = ["COUNTRY", "ID"].'
        part.refuse(names[-1], again, f"The same id is in {first}. {remedy}")
    return ids


def categorize(table: Table, name: str, merged: Collection[str]) -> pd.Categorical:
    """Label the values. Codes that share a label stay apart as "label (code)", unless the spec gave it (`merged`)."""
    column = table[name]
    codes, values = column.groups()
    _check_categories(table, name, codes, values)
    labels = [column.labels.get(value) or value for value in values]
    uses = Counter(labels)
    labels = [
        label if uses[label] == 1 or label in merged else f"{label} ({value})"
        for label, value in zip(labels, values, strict=True)
    ]
    places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
    codes = np.array([*map(places.get, labels), -1], codes.dtype).take(codes)
    return pd.Categorical.from_codes(codes, pd.Index(list(places), "str"), validate=False)


def _check_categories(table: Table, name: str, codes: Integers, values: list[str]) -> None:
    count, labels = len(values), table[name].labels
    if count > _FEW_CATEGORIES:
        students = np.count_nonzero(codes >= 0)
        fractional = sum(as_number(value) % 1 > 0 for value in values[:MAX_CATEGORIES])
        if count > min(MAX_CATEGORIES, students / 2) or fractional > _FEW_CATEGORIES:
            raise InputError(
                f"{name} has {count:,} different values for {students:,} students, so it looks like an id or a "
                f"measurement, not a category (the limit is {MAX_CATEGORIES:,}). Leave it out, or list it under "
                "[conditioning] continuous."
            )
    spellings: dict[str, str] = {}
    for place, value in enumerate(values):
        other = value if value in labels else spellings.setdefault(fold(as_code(value)), value)
        if other != value:
            remedy = "Spell them alike, or give them labels under [data] labels."
            table.refuse(name, codes == place, f"Other rows have {other!r}, which may be the same group. {remedy}")


def document(table: Table, variables: Mapping[str, str], index: pd.Index) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The variables in the files' own codes, and the codebook that explains those."""
    coded, entries = {}, []
    for variable, name in variables.items():
        column = table[name]
        codes, values = column.groups(with_missing=True)
        coded[variable] = pd.Categorical.from_codes(codes, pd.Index(values, "str"), validate=False)
        known = dict.fromkeys([*values, *column.labels, *sorted(column.missing)])
        entries += [(variable, code, column.labels.get(code), code in column.missing) for code in known]
    return pd.DataFrame(coded, index, copy=False), pd.DataFrame(
        entries, columns=["variable", "code", "label", "missing"]
    )
