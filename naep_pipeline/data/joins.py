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
    """An open file to join. `keys` maps the students' column for each key to the file's."""

    source: Source
    keys: dict[str, str]
    options: JoinOptions

    def offered(self) -> dict[str, str]:
        """The file's columns besides the keys, by the name that the spec uses."""
        return {self.options.prefix + name: name for name in self.source.names if name not in self.keys.values()}

    def read(self, needed: Collection[str], numeric: Collection[str], keys: Collection[str]) -> Table:
        """The file's needed columns by the names that the spec uses, and its own keys. `keys` are any join's."""
        headers = {name: header for name, header in self.offered().items() if name in needed}
        own_keys = list(self.keys.values())
        table = self.source.read(
            [*own_keys, *headers.values()],
            numeric=[header for name, header in headers.items() if name in numeric],
            verbatim=own_keys + [header for name, header in headers.items() if name in keys],
        )
        columns = {key: table[key] for key in own_keys} | {name: table[header] for name, header in headers.items()}
        return replace(table, columns=columns)


@dataclass(frozen=True, eq=False)
class Match:
    """Which rows of a file belong to each student. Students with the same rows, as in one school, form a cluster.

    student_cluster: each student's cluster, or -1 for a student who has no row.
    link_cluster, link_row: a link for each row of each cluster, in the order of the clusters.
    """

    join: Join
    file: Table
    student_cluster: Integers
    link_cluster: Integers
    link_row: Integers

    @property
    def multiple(self) -> bool:
        """Whether some student has several rows."""
        return bool((np.diff(self.link_cluster) == 0).any())

    def unused_rows(self, students: Integers | slice = slice(None)) -> int:
        """How many rows of the file belong to none of these students."""
        used = self.link_row[np.isin(self.link_cluster, self.student_cluster[students])]
        return len(self.file) - len(np.unique(used))

    def report(self, students: Integers, weight: Floats, problems: Problems) -> dict[str, object]:
        """One row of `JOIN_COLUMNS`, for the students at these positions, who have these weights."""
        name, keys, least = self.join.source.name, ", ".join(self.join.keys), self.join.options.min_match_rate
        matched = self.student_cluster[students] >= 0
        if matched.mean() < least:
            problems.append(
                f"Only {matched.sum():,} of {len(students):,} students match a row of {name} on {keys}. Check that "
                f"the keys are written alike in both files, or leave the others out with [data] keep. A join can "
                f"also lower its min_match_rate from {least}."
            )
        return {
            "file": name,
            "on": keys,
            "rows": len(self.file),
            "unused_rows": self.unused_rows(students),
            "students": len(students),
            "matched": matched.sum(),
            "match_rate": matched.mean(),
            "weighted_match_rate": weight[matched].sum() / weight.sum(),
        }

    def of_students(self, name: str, chosen: Selection) -> Column:
        """One value for each student: the rows' mean if continuous, else the value they agree on, else "Several"."""
        column = self.file[name]
        if not self.multiple:
            by_cluster = column.take(self.link_row)
        elif name in chosen.continuous:
            numbers = self.file.measurements(name)
            if name not in chosen.as_given:
                refuse_codes(self.file, name, numbers)
            by_cluster = Column(pd.Series(numbers[self.link_row]).groupby(self.link_cluster).mean().to_numpy())
        else:
            codes, values = column.groups()
            answers = pd.Series(np.where(codes < 0, np.nan, codes)[self.link_row]).groupby(self.link_cluster)
            lowest, highest = answers.min().fillna(-1).to_numpy(int), answers.max().fillna(-1).to_numpy(int)
            agreed = Column.of_codes(np.where(lowest == highest, lowest, len(values)), [*values, SEVERAL])
            by_cluster = replace(column, data=agreed.data, values=agreed.values)
        return by_cluster.take(self.student_cluster, with_blanks=True)


def attach(table: Table, join: Join, file: Table, earlier: Sequence[Match], chosen: Selection) -> Match:
    """Add the columns of a joined `file` to the students' `table`, blank for a student who has no row there."""
    students, student_columns = _students_keys(table, join, earlier, chosen)
    file_columns = [read_identifiers(file, own, name in chosen.as_given) for name, own in join.keys.items()]
    student_keys, file_keys = match_keys(student_columns, file_columns)
    _check_cardinality(table, join, file, students, student_keys, file_keys)

    # Students with one key each share the rows of that key. Through a file of links, each has rows of their own.
    everyone = np.arange(len(table))
    one_key_each = np.array_equal(students, everyone)
    cluster_keys = pd.DataFrame({"cluster": student_keys if one_key_each else students, "key": student_keys})
    rows = pd.DataFrame({"key": file_keys, "row": np.arange(len(file))})
    links = cluster_keys.drop_duplicates().merge(rows).sort_values(["cluster", "row"])
    link_cluster, clusters = pd.factorize(links["cluster"])
    student_cluster = clusters.get_indexer(student_keys if one_key_each else everyone)
    match = Match(join, file, student_cluster, link_cluster, links["row"].to_numpy())
    for name in join.offered():
        if name in file.columns:
            table.columns[name], table.origins[name] = match.of_students(name, chosen), join.source.name
    return match


def _check_cardinality(
    table: Table, join: Join, file: Table, students: Integers, student_keys: Integers, file_keys: Integers
) -> None:
    student_column, file_column = list(join.keys.items())[-1]  # a message shows the last key's cell
    keys = " and ".join(join.keys.values())
    file.refuse(file_column, file_keys < 0, "Give every row its keys.")
    if join.options.cardinality != "many-to-many":
        remedy = 'Remove the duplicate, add a key to the join, or declare cardinality = "many-to-many".'
        file.refuse(file_column, pd.Index(file_keys).duplicated(), f"An earlier row has the same {keys}. {remedy}")
    if join.options.cardinality == "one-to-one":
        repeats = students[pd.Index(student_keys).duplicated() & (student_keys >= 0)]
        fault = f"An earlier student has the same {keys}, but the join is one-to-one."
        table.refuse(student_column, np.isin(np.arange(len(table)), repeats), fault)


def _students_keys(
    table: Table, join: Join, earlier: Sequence[Match], chosen: Selection
) -> tuple[Integers, list[Column]]:
    """Each pair of a student and a key: the student's row, and the key's columns.

    A key that an earlier many-to-many join brought in keeps all of its values, such as each of a student's teachers.
    """
    pairs = pd.DataFrame({"student": np.arange(len(table))})
    homes = dict.fromkeys(join.keys, (table, "student"))  # each key's table, and the column of `pairs` with its rows
    for number, match in enumerate(earlier, 1):
        if match.multiple and (brought_in := join.keys.keys() & match.join.offered()):
            links = pd.DataFrame({"cluster": match.link_cluster, f"row in join {number}": match.link_row})
            pairs = pairs.assign(cluster=match.student_cluster[pairs["student"]]).merge(links)
            homes |= dict.fromkeys(brought_in, (match.file, f"row in join {number}"))
    columns = [
        read_identifiers(home, name, name in chosen.as_given).take(pairs[rows].to_numpy())
        for name, (home, rows) in homes.items()
    ]
    return pairs["student"].to_numpy(), columns


def match_keys(left: Sequence[Column], right: Sequence[Column]) -> tuple[Integers, Integers]:
    """Number the right side's distinct keys from 0, and look up the left's. A blank or absent key gets -1."""
    n_right = len(right[0].data)
    keys = np.zeros(n_right + len(left[0].data), np.int64)  # the right side's rows, then the left's
    for sides in zip(right, left, strict=True):
        codes, values = Column.concat(_comparable(sides)).coded()
        so_far = pd.factorize(keys)[0]  # renumbered, so that the product cannot overflow
        keys = np.where((codes < 0) | (keys < 0), -1, so_far * len(values) + codes)
    right_keys, left_keys = keys[:n_right], keys[n_right:]
    distinct = pd.Index(pd.unique(right_keys[right_keys >= 0]))
    return distinct.get_indexer(left_keys), distinct.get_indexer(right_keys)


def _comparable(sides: Sequence[Column]) -> list[Column]:
    """Let "007" match 7, unless leading zeros tell keys apart within a file. A declared missing key matches nothing."""
    coded = [in_full(column).coded() for column in sides]
    zeros_matter = any(len(set(map(_without_zeros, values))) < len(values) for _, values in coded)
    spell = str if zeros_matter else _without_zeros
    return [
        Column.of_codes(codes, ["" if value in column.missing else spell(value) for value in values])
        for column, (codes, values) in zip(sides, coded, strict=True)
    ]


def _without_zeros(key: str) -> str:
    return (key.lstrip("0") or "0") if key.isdecimal() else key
