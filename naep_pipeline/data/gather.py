"""Open the files that `[data]` names, and read the needed columns into one table."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from naep_pipeline._core.errors import InputError, warn_of_no_effect
from naep_pipeline._core.options import InputFrame
from naep_pipeline.data.joins import Join, Match, attach
from naep_pipeline.data.limits import MAX_RESPONSES, MAX_STUDENTS
from naep_pipeline.data.long import LongFile
from naep_pipeline.data.names import as_list, expand, fold
from naep_pipeline.data.options import DataOptions, FileOptions, JoinOptions, Paths
from naep_pipeline.data.problems import Problems
from naep_pipeline.data.readers.files import open_file, warn_of_unused_keys
from naep_pipeline.data.readers.stack import Stack
from naep_pipeline.data.readers.table import Source, Table
from naep_pipeline.data.selection import Selection


def open_data(
    data: DataOptions, expected: Collection[str], items: Sequence[str], problems: Problems
) -> tuple[Source, list[Join]]:
    """Return the students' file and what is joined to it. `expected` names help to find headers."""
    long, ids = data.responses, as_list(data.id)
    expected = [*expected, *([long.item, long.response, *as_list(long.id)] if long else [])]
    students = _open(data.students, data, expected)
    joins: list[Join] = []
    if long and long.file:
        with problems.noted():
            responses = LongFile(_open(long.file, long, expected), ids, items, long, has_students=False)
            if len(responses.ids) != len(ids):
                raise InputError("[data.responses] id needs as many columns as [data] id.")
            keys = dict(zip(expand(ids, students.names, "[data] id"), responses.ids, strict=True))
            joins.append(Join(responses, keys, JoinOptions(file=long.file, on=keys, cardinality="one-to-one")))
    elif long:
        if long.sheet or long.encoding or long.layout:
            warn_of_no_effect("A sheet, encoding or layout under [data.responses]", "that table names no file")
        students = LongFile(students, ids, items, long, has_students=True)
    for options in data.joins:
        with problems.noted():
            joins.append(_open_join(options, available_columns(students, joins), expected))
    return students, joins


def _open_join(options: JoinOptions, student_columns: list[str], expected: Collection[str]) -> Join:
    on = options.on if isinstance(options.on, dict) else {name: name for name in as_list(options.on)}
    source = _open(options.file, options, [*expected, *on.values()])
    where = f"The join of {source.name}"
    keys = {
        expand(ours, student_columns, where)[0]: expand(theirs, source.names, f"{where}, in that file,")[0]
        for ours, theirs in on.items()
    }
    return Join(source, keys, options)


def available_columns(students: Source, joins: Sequence[Join]) -> list[str]:
    """Every column once. One that several files hold has the first file's spelling."""
    names = list(dict.fromkeys(filter(None, students.names)))
    for join in joins:
        known = set(map(fold, names))
        names += [name for name in join.offered() if name and fold(name) not in known]
    return names


def gather(
    students: Source, joins: Sequence[Join], chosen: Selection, declare: Callable[[Table], None], problems: Problems
) -> tuple[Table, list[Match]]:
    """Read the students' rows, with every needed column from whichever file has it.

    declare: adds the spec's labels and missing codes to a file's columns, before any rows are matched or averaged.
    """
    keys = [name for join in joins for name in join.keys]
    needed = dict.fromkeys([*chosen.needed(), *keys])
    _refuse_columns_in_two_files(students, joins, needed, problems)
    own_columns = set(students.names)
    table = students.read(
        [name for name in needed if name in own_columns],
        numeric=chosen.numeric(),
        verbatim=[*chosen.id, *keys],
        max_rows=min(MAX_STUDENTS, MAX_RESPONSES // max(len(chosen.items), 1)),
    )
    declare(table)
    matches: list[Match] = []
    for join in joins:
        joined = join.read(needed, chosen.numeric(), keys)
        declare(joined)
        matches.append(attach(table, join, joined, matches, chosen))
    for match in matches:
        if isinstance(match.join.source, LongFile) and (strays := match.unused_rows()):
            problems.append(
                f"{match.join.source.name} has responses for {strays:,} ids that are not in {students.name}. Add "
                "those students, with weight 0 if they are to be left out, or remove their responses."
            )
    return table, matches


def _refuse_columns_in_two_files(
    students: Source, joins: Sequence[Join], needed: Collection[str], problems: Problems
) -> None:
    file_of = {fold(name): students.name for name in students.names}
    wanted = set(map(fold, needed))
    for join in joins:
        for name in join.offered():
            if fold(name) in wanted and fold(name) in file_of:
                problems.append(
                    f"Both {file_of[fold(name)]} and {join.source.name} have the column {name}. Make it a key of the "
                    "join, or give the join a prefix for its columns."
                )
                problems.refuse()
            file_of[fold(name)] = join.source.name


def matching_files(patterns: Paths) -> list[Path | InputFrame]:
    """The files and frames named. A `*` in a file's name stands for any text; its matches come in natural order."""
    files: list[Path | InputFrame] = []
    for path in patterns if isinstance(patterns, list) else [patterns]:
        if isinstance(path, Path) and "*" in path.name and path.parent.is_dir():
            visible = [file.name for file in path.parent.iterdir() if file.name[0] not in ".~"]
            try:
                names = expand(path.name, visible)
            except InputError:
                raise InputError(f"No file matches {path}. Paths in a spec start from the spec's folder.") from None
            files += [path.with_name(name) for name in names]
        else:
            files.append(path)
    return list(dict.fromkeys(files))


def _open(patterns: Paths, how: FileOptions, expected: Collection[str]) -> Source:
    paths = matching_files(patterns)
    warn_of_unused_keys(paths, how)
    sources = [open_file(path, expected, how) for path in paths]
    return sources[0] if len(sources) == 1 else Stack(sources)
