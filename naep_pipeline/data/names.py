"""Column names: patterns, natural order and numbered series."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from unicodedata import normalize

from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.data.problems import listing

_DIGITS = re.compile(r"([0-9]{1,30})")


def expand(patterns: str | Iterable[str], available: Iterable[str], where: str = "The spec") -> list[str]:
    """Find the columns that names and `*` patterns match, whatever their letter case.

    Parameters
    ----------
    patterns
        A name or pattern, or several.
    available
        The columns to choose from.
    where
        How an error message begins.

    Returns
    -------
    list of str
        Each column once. Patterns keep their order, and each one's matches come in natural order.

    Raises
    ------
    InputError
        If one matches no column, or a name could mean several.
    """
    spellings: dict[str, list[str]] = {}
    for name in available:
        spellings.setdefault(fold(name), []).append(name)
    found, faults = [], []
    for pattern in as_list(patterns):
        if "*" in pattern:
            glob = re.sub(r"([?\[])", r"[\1]", fold(pattern))
            keys = sorted((key for key in spellings if key and fnmatchcase(key, glob)), key=natural)
            matches = [name for key in keys for name in spellings[key]]
        else:
            matches = spellings.get(fold(pattern), [])
            matches = [pattern] if pattern in matches else matches
        if not matches:
            near = suggest(pattern.replace("*", ""), (names[0] for names in spellings.values()))
            faults.append(f"{where} names {pattern!r}, but no column matches it.{near or ' Check the name.'}")
        elif len(matches) > 1 and "*" not in pattern:
            faults.append(f"{where} names {pattern!r}, which could be {listing(matches)}. Spell it as one of them.")
        found += matches
    if faults:
        raise InputError("\n".join(faults))
    return list(dict.fromkeys(found))


def as_list(names: str | Iterable[str] | None) -> list[str]:
    """The names of a key that takes none, one or several."""
    return [names] if isinstance(names, str) else list(names or ())


def fold(name: str) -> str:
    """The name as names are compared: without regard to letter case, stray spaces or the encoding of accents."""
    return normalize("NFC", " ".join(name.split())).casefold()


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2 before 10."""
    parts = _DIGITS.split(name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def stem(name: str) -> str:
    """The name with `#` for each number in it."""
    return _DIGITS.sub("#", fold(name))


def check_series(names: list[str], where: str, first: int | None = None) -> None:
    """Refuse a gap in columns that differ only in one number. With `first`, they must start no later than that."""
    if len(names) < 2 or len({stem(name) for name in names}) > 1:
        return
    numbers_in_names = [[int(digits) for digits in _DIGITS.findall(name)] for name in names]
    varying = [numbers for numbers in zip(*numbers_in_names, strict=True) if len(set(numbers)) > 1]
    if len(varying) != 1:
        return
    series = sorted(zip(varying[0], names, strict=True))
    previous = (min(varying[0]) if first is None else first) - 1
    for number, name in series:
        if number > previous + 1:
            raise InputError(
                f"{where} has a gap: number {previous + 1} is missing before {name}. "
                "Restore the column, or correct the pattern."
            )
        previous = number
