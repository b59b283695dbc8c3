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
    """Add `[data] labels` and `missing` to the file's own, in the columns that were read.

    names: every column that the files offer. A pattern covers only background variables.
    """

    def columns_of(pattern: str, key: str) -> set[str]:
        covered = chosen.background.values() if "*" in pattern else table.columns
        with problems.noted():
            return set(expand(pattern, names, f"[data] {key}")).intersection(covered, table.columns)
        return set()

    for pattern, labels in data.labels.items():
        for name in columns_of(pattern, "labels"):
            table.columns[name] = _with_labels(table[name], labels)
    for pattern, codes in data.missing.items():
        for name in columns_of(pattern, "missing"):
            table.columns[name] = _with_missing(table[name], codes)


def _with_labels(column: Column, labels: Mapping[str, str]) -> Column:
    by_code = {as_code(code): label.strip() for code, label in labels.items()}
    by_value = {value: by_code[as_code(value)] for value in column.coded()[1] if as_code(value) in by_code}
    return replace(column, labels={**column.labels, **by_value}, merged=column.merged.union(by_code.values()))


def _with_missing(column: Column, codes: Codes) -> Column:
    listed = {as_code(code) for code in codes}
    # In single precision, which is Stata's default, the code 99.9 is held as 99.90000152587891.
    fractions = [number for number in map(as_number, listed) if number % 1 > 0]
    listed |= {as_code(float(np.float32(number))) for number in fractions}
    found = (value for value in column.coded()[1] if as_code(value) in listed)
    return replace(column, missing=column.missing.union(found))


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
    kept: set[str] = set()
    for asked in wanted:
        by_code = [value for value in values if as_code(value) == as_code(asked)]
        by_label = [value for value in values if as_code(column.labels.get(value, value)) == as_code(asked)]
        where = f"[data] keep asks for {name} = {asked!r}"
        if not by_code and not by_label:
            near = suggest(str(asked), [*values, *column.labels.values()]) or " Check the value."
            raise InputError(f"{where}, but it holds only {listing(values)}.{near}")
        if by_code and by_label and by_code[0] not in by_label:
            raise InputError(
                f"{where}, which is both the code of {column.labels[by_code[0]]!r} and the label of code "
                f"{by_label[0]}. Give the groups labels that are no codes under [data] labels, and keep those."
            )
        kept.update(by_code, by_label)
    return np.array([value in kept for value in values] + [False])[codes]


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
    first_part, *further_parts = texts
    text = first_part.str.cat(further_parts, "-") if further_parts else first_part
    plain = text.str.fullmatch(_PLAIN_INTEGER).all()
    ids = pd.Index(text.astype("int64[pyarrow]").to_numpy(np.int64) if plain else text, name="id")
    if not ids.is_unique:
        again = ids.duplicated()
        first = part.place(int(np.argmax(ids == ids[again.argmax()])))
        remedy = 'Remove the duplicate or, if ids restart in each country or school, give id = ["COUNTRY", "ID"].'
        part.refuse(names[-1], again, f"The same id is in {first}. {remedy}")
    return ids


def categorize(table: Table, name: str) -> pd.Categorical:
    """Label the values. Codes that share a label stay apart as "label (code)", unless the spec gave it."""
    column = table[name]
    codes, values = column.groups()
    _check_categories(table, name, codes, values)
    labels = [column.labels.get(value) or value for value in values]
    uses = Counter(labels)
    labels = [
        label if uses[label] == 1 or label in column.merged else f"{label} ({value})"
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
                f"measurement, not a category (the limit is {MAX_CATEGORIES:,}). Leave it out, or list it as "
                "continuous under [conditioning], or in a regression or correlation."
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
    codebook = pd.DataFrame(entries, columns=["variable", "code", "label", "missing"])
    return pd.DataFrame(coded, index, copy=False), codebook
