"""Files of schools, teachers or responses, matched to the students without changing who they are."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline.data.checks.codes import refuse_codes
from naep_pipeline.data.checks.identifiers import in_full, read_identifiers
from naep_pipeline.data.options import JoinOptions
from naep_pipeline.data.problems import Problems
from naep_pipeline.data.readers.column import Column
from naep_pipeline.data.readers.table import Source, Table
from naep_pipeline.data.selection import Selection

SEVERAL = "Several"
JOIN_COLUMNS = ["file", "on", "rows", "unused_rows", "students", "matched", "match_rate", "weighted_match_rate"]


@dataclass(frozen=True)
class Join:
    """keys: the students' column for each key, and the joined file's."""

    source: Source
    keys: dict[str, str]
    options: JoinOptions

    def offered(self) -> dict[str, str]:
        """The file's columns besides the keys, by the name that the spec uses."""
        return {self.options.prefix + name: name for name in self.source.names if name not in self.keys.values()}

    def read(self, needed: Collection[str], numeric: Collection[str], keys: Collection[str]) -> Table:
        """The file's needed columns by the names that the spec uses, and its own keys. `keys` are any join's."""
        offered = {name: column for name, column in self.offered().items() if name in needed}
        numbers, texts = ([offered[name] for name in offered if name in kind] for kind in (numeric, keys))
        own = list(self.keys.values())
        table = self.source.read([*own, *offered.values()], numbers, [*own, *texts])
        columns = {name: table[name] for name in own} | {name: table[column] for name, column in offered.items()}
        return replace(table, columns=columns)


@dataclass(frozen=True, eq=False)
class Match:
    """Which rows of a file belong to each student.

    unit: for each student, a code shared by students who have the same rows, or -1 for none.
    owner, row: every pair of such a code and one of its rows, in the order of the codes.
    """

    join: Join
    file: Table
    unit: Integers
    owner: Integers
    row: Integers

    @property
    def multiple(self) -> bool:
        """Whether some student has several rows."""
        return bool((np.diff(self.owner) == 0).any())

    def report(self, rows: Integers, weight: Floats, problems: Problems) -> list[object]:
        """One row of `JOIN_COLUMNS` for the students in `rows`."""
        units, name, least = self.unit[rows], self.join.source.name, self.join.options.min_match_rate
        matched, on = units >= 0, ", ".join(self.join.keys)
        if matched.mean() < least:
            problems.append(
                f"Only {matched.sum():,} of {len(units):,} students match a row of {name} on {on}. Check that the keys "
                f"are written alike in both files, or lower the join's min_match_rate from {least}."
            )
        unused = len(self.file) - len(np.unique(self.row[np.isin(self.owner, units)]))
        rates = matched.mean(), weight[matched].sum() / weight.sum()
        return [name, on, len(self.file), unused, len(units), matched.sum(), *rates]

    def of_students(self, name: str, chosen: Selection) -> Column:
        """One value for each student: the rows' mean if continuous, else the value they agree on, else "Several"."""
        column = self.file[name]
        if not self.multiple:
            by_unit = column.take(self.row)
        elif name in chosen.continuous:
            numbers = self.file.measurements(name)
            if name not in chosen.as_given:
                refuse_codes(self.file, name, numbers)
            by_unit = Column(pd.Series(numbers[self.row]).groupby(self.owner).mean().to_numpy())
        else:
            codes, values = column.groups()
            answers = pd.Series(np.where(codes < 0, np.nan, codes)[self.row]).groupby(self.owner)
            low, high = answers.min().fillna(-1).to_numpy(int), answers.max().fillna(-1).to_numpy(int)
            agreed = Column.of_codes(np.where(low == high, low, len(values)), [*values, SEVERAL])
            by_unit = replace(column, data=agreed.data, values=agreed.values)
        return by_unit.take(self.unit, with_blanks=True)


def attach(table: Table, join: Join, file: Table, earlier: Sequence[Match], chosen: Selection) -> Match:
    """Add the columns of a joined `file` to the students' `table`, blank for a student who has no row there."""
    students, left = _students_keys(table, join, earlier, chosen)
    right = [read_identifiers(file, own, name in chosen.as_given) for name, own in join.keys.items()]
    wanted, offered = match_keys(left, right)
    last, cardinality, on = list(join.keys.values())[-1], join.options.cardinality, " and ".join(join.keys.values())
    file.refuse(last, offered < 0, "Give every row its keys.")
    if cardinality != "many-to-many":
        remedy = 'Remove the duplicate, add a key to the join, or declare cardinality = "many-to-many".'
        file.refuse(last, pd.Index(offered).duplicated(), f"An earlier row has the same {on}. {remedy}")
    if cardinality == "one-to-one":
        again = np.isin(np.arange(len(table)), students[pd.Index(wanted).duplicated() & (wanted >= 0)])
        table.refuse(list(join.keys)[-1], again, f"An earlier student has the same {on}, but the join is one-to-one.")

    # Students with one key each share the rows of that key. Through a file of links, each has rows of their own.
    chained = len(students) != len(table) or (students != np.arange(len(table))).any()
    links = pd.DataFrame({"owner": students if chained else wanted, "key": wanted}).drop_duplicates()
    pairs = links.merge(pd.DataFrame({"key": offered, "row": np.arange(len(offered))})).sort_values(["owner", "row"])
    owner, owners = pd.factorize(pairs["owner"])
    unit = owners.get_indexer(np.arange(len(table)) if chained else wanted)
    match = Match(join, file, unit, owner, pairs["row"].to_numpy())
    for name in join.offered():
        if name in file.columns:
            table.columns[name], table.origins[name] = match.of_students(name, chosen), join.source.name
    return match


def _students_keys(
    table: Table, join: Join, earlier: Sequence[Match], chosen: Selection
) -> tuple[Integers, list[Column]]:
    """Each pair of a student and a key: the student's row, and the key's columns.

    A key that an earlier many-to-many join brought in keeps all of its values, such as each of a student's teachers.
    """
    origins = {name: match for match in earlier if match.multiple for name in join.keys if name in match.join.offered()}
    pairs = pd.DataFrame({"student": np.arange(len(table))})
    for match in dict.fromkeys(origins.values()):
        rows = pd.DataFrame({"unit": match.owner, earlier.index(match): match.row})
        pairs = pairs.assign(unit=match.unit[pairs["student"]]).merge(rows)
    columns = []
    for name in join.keys:
        holder, rows_of = (origins[name].file, earlier.index(origins[name])) if name in origins else (table, "student")
        columns.append(read_identifiers(holder, name, name in chosen.as_given).take(pairs[rows_of].to_numpy()))
    return pairs["student"].to_numpy(), columns


def match_keys(left: Sequence[Column], right: Sequence[Column]) -> tuple[Integers, Integers]:
    """Number the right side's distinct keys from 0, and look up the left's. A blank or absent key gets -1."""
    length = len(right[0].data)
    combined = np.zeros(length + len(left[0].data), np.int64)
    for pair in zip(right, left, strict=True):
        column = Column.concat(_comparable(pair))
        codes, values = column.coded()
        combined = np.where((codes < 0) | (combined < 0), -1, pd.factorize(combined)[0] * len(values) + codes)
    known = pd.Index(pd.unique(combined[:length][combined[:length] >= 0]))
    return known.get_indexer(combined[length:]), known.get_indexer(combined[:length])


def _comparable(pair: Sequence[Column]) -> list[Column]:
    """Let "007" match 7, unless leading zeros tell keys apart within a file. A declared missing key matches nothing."""
    coded = [in_full(column).coded() for column in pair]
    bare = [[(value.lstrip("0") or "0") if value.isdecimal() else value for value in values] for _, values in coded]
    alike = all(len(set(values)) == len(values) for values in bare)
    columns = []
    for column, (codes, values), stripped in zip(pair, coded, bare, strict=True):
        texts = zip(values, stripped if alike else values, strict=True)
        columns.append(Column.of_codes(codes, ["" if value in column.missing else text for value, text in texts]))
    return columns
