"""Which of the files' columns an analysis needs, and for what."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from naep_pipeline._core.errors import InputError
from naep_pipeline.data.item_table import Item
from naep_pipeline.data.names import as_list, check_series, expand, fold, stem
from naep_pipeline.data.options import DesignOptions, StudentOptions
from naep_pipeline.data.problems import Problems, listing

_MOST_NAMED = 20  # absent columns that each get a line
_SPEC_TABLES = {"jurisdiction": "data", "booklet": "items"}


@dataclass(frozen=True)
class Columns:
    """The other columns that an analysis needs, as names or `*` patterns.

    Attributes
    ----------
    categorical, continuous
        The background variables. One in both lists is continuous.
    plausible_values
        For each scale whose plausible values are in the data, their columns.
    """

    categorical: Sequence[str] = ()
    continuous: Sequence[str] = ()
    plausible_values: Mapping[str, str | Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Selection:
    """Column names as the files spell them. What could not be found is left out.

    single: the columns of `jurisdiction`, `booklet`, `weight`, `stratum`, `unit` and `school`.
    values: the columns of each scale's plausible values.
    items: the column of each item.
    background: the column of each variable, by its name in the results.
    keep: the column of each key of `[data] keep`.
    as_given: the columns whose odd-looking values the user vouches for.
    """

    id: list[str]
    single: dict[str, str]
    replicates: list[str]
    values: dict[str, list[str]]
    items: dict[str, str]
    background: dict[str, str]
    continuous: list[str]
    keep: dict[str, str]
    as_given: frozenset[str]

    def numeric(self) -> list[str]:
        """The columns to hold as numbers: weights, continuous variables and plausible values."""
        weight = [name for role, name in self.single.items() if role == "weight"]
        plausible_values = [name for names in self.values.values() for name in names]
        return [*weight, *self.replicates, *self.continuous, *plausible_values]

    def needed(self) -> list[str]:
        """Every column to read, once."""
        groups = (self.single, self.items, self.background, self.keep)
        return list(dict.fromkeys([*self.id, *self.numeric(), *(name for group in groups for name in group.values())]))


def select_columns(
    available: Sequence[str],
    keyed: Collection[str],
    items: Sequence[Item],
    roles: Mapping[str, str | None],
    data: StudentOptions,
    design: DesignOptions,
    columns: Columns,
    problems: Problems,
) -> Selection:
    """Match every name of the spec to the `available` columns. `keyed` ones are items according to their layout."""
    present, folded = set(available), set(map(fold, available))

    def find(patterns: str | Sequence[str] | None, where: str, among: Sequence[str] = available) -> list[str]:
        """The columns that match. A pattern looks only `among` these."""
        found = []
        for pattern in as_list(patterns):
            with problems.noted():
                found += expand(pattern, among if "*" in pattern else available, where)
        return list(dict.fromkeys(found))

    def find_each(names: Sequence[str], where: str) -> dict[str, str]:
        """The one column of each name."""
        absent = [name for name in names if fold(name) not in folded]
        if len(absent) > _MOST_NAMED:
            problems.append(f"{where} names {listing(absent)}, but no column matches them. Check the file and names.")
            names = [name for name in names if fold(name) in folded]
        found = {name: [name] if name in present else find(name, where) for name in names}
        problems.extend(f"{where} names {name!r}, but takes no pattern." for name in found if len(found[name]) > 1)
        return {name: matches[0] for name, matches in found.items() if matches}

    ids = find(data.id, "[data] id")
    single = {}
    for role, name in roles.items():
        where = f"[{_SPEC_TABLES.get(role, 'design')}] {role}"
        for column in find_each(as_list(name), where).values():
            single[role] = column

    besides_weight = [name for name in available if name != single.get("weight")]
    replicates = find(design.replicate_weights, "[design] replicate_weights", besides_weight)
    with problems.noted():
        _check_replicate_names(replicates, besides_weight)
    values = {}
    for scale, patterns in columns.plausible_values.items():
        where = f"[scales] {scale} plausible_values"
        values[scale] = find(patterns, where)
        with problems.noted():
            _check_value_names(values[scale], patterns, where)
    item_columns = find_each([item.name for item in items], "The item table")

    taken = {*ids, *single.values(), *replicates, *item_columns.values(), *keyed}.union(*values.values())
    free = [name for name in available if name not in taken]
    where = "The list of variables"
    continuous, categorical = find(columns.continuous, where, free), find(columns.categorical, where, free)
    # A variable that the spec names in full keeps the spec's spelling.
    spelled = {fold(name): name.strip() for name in (*columns.continuous, *columns.categorical)}
    background = {spelled.get(fold(column), column): column for column in categorical + continuous}
    keep = find_each(list(data.keep), "[data] keep")
    as_given = frozenset(find(data.as_given, "[data] as_given"))
    return Selection(ids, single, replicates, values, item_columns, background, continuous, keep, as_given)


def _check_replicate_names(names: list[str], available: Sequence[str]) -> None:
    where = "[design] replicate_weights"
    check_series(names, where, first=1)
    strays = [name for name in names if "#" not in stem(name)]
    if 0 < len(strays) < len(names) / 2:
        raise InputError(f"{where} takes in {listing(strays)}, outside the numbered series. Narrow the pattern.")
    stems, chosen = {stem(name) for name in names if "#" in stem(name)}, set(names)
    if left_out := [name for name in available if stem(name) in stems and name not in chosen]:
        raise InputError(f"{where} leaves out {listing(left_out)}. Give a pattern that matches every replicate.")


def _check_value_names(names: list[str], patterns: str | Sequence[str], where: str) -> None:
    kinds = {stem(name): name for name in names}
    if isinstance(patterns, str) and len(kinds) > 1:
        raise InputError(f"{where} matches different series: {listing(list(kinds.values()))}. Narrow the pattern.")
    check_series(names, where)
