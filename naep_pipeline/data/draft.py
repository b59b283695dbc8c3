"""A first spec for a data file, for its user to check."""

import json
import os
import re
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

import pandas as pd

from naep_pipeline.data.describe import describe_file
from naep_pipeline.data.programmes import PROGRAMMES
from naep_pipeline.data.programmes.naep import layout_beside
from naep_pipeline.data.readers.files import read_table
from naep_pipeline.writing.delimited import csv_bytes

_ITEM_TABLE = "items.csv"
_GUESS = "  # GUESS"
_REPORTED = 5
_LINE_WIDTH = 100


def draft_spec(path: Path | str, out_folder: Path | str, layout: Path | str | None = None) -> str:
    """Draft a commented spec for a data file, with each guess marked.

    Parameters
    ----------
    path
        The students' file.
    out_folder
        Where the spec will be saved, from which its paths count.
    layout
        The file's NAEP layout or SAS catalog. A `.fr2` file beside a `.dat` file is found without it.

    Returns
    -------
    str
        The spec as TOML. Nothing is written.
    """
    return draft_files(path, out_folder, layout)["spec.toml"]


def draft_files(path: Path | str, out_folder: Path | str, layout: Path | str | None = None) -> dict[str, str]:
    """Draft a spec and, where it needs an item table and none is beside the data, that table.

    Parameters
    ----------
    path
        The students' file.
    out_folder
        Where the spec will be saved, from which its paths count.
    layout
        The file's NAEP layout or SAS catalog. A `.fr2` file beside a `.dat` file is found without it.

    Returns
    -------
    dict of str to str
        The text of `spec.toml`, and of any `items.csv`. Nothing is written.
    """
    path, folder = Path(path), Path(out_folder)
    layout = Path(layout) if layout else layout_beside(path)
    facts = describe_file(path, layout)
    roles: dict[str, list[str]] = {role: list(rows["column"]) for role, rows in facts.groupby("role")}
    files = {}
    lines = [
        f"# A draft. Check each line marked GUESS, then run: naep-pipeline check spec.toml\ntitle = {_toml(path.stem)}",
        f"seed = 1\n\n[data]\nstudents = {_relative(path, folder)}",
        *([f"layout = {_relative(layout, folder)}"] if layout else []),
        _key(roles, "id", "without it, the row number is the id"),
        _key(roles, "jurisdiction", "each jurisdiction gets its own population model"),
        *(f"keep = {{ {name} = [1] }}{_GUESS}: the reporting sample" for name in roles.get("keep", [])),
        *_design(roles, facts),
    ]
    table = path.with_name(_ITEM_TABLE)
    if "plausible value" in roles:
        lines += ["\n[scales]  # To fit a model instead, add [items] and [conditioning]."]
        for scale, pattern in _plausible_values(roles["plausible value"], facts).items():
            lines += [f"{scale} = {{ plausible_values = {_toml(pattern)} }}{_GUESS}"]
    else:
        items = read_table(table, ["item", "scale"]) if table.is_file() else pd.DataFrame()
        if "item" not in items:
            table, items = folder / _ITEM_TABLE, _item_table(facts[facts["role"] == "item"])
            files[_ITEM_TABLE] = csv_bytes(items).decode()
        listed = set(items["item"].str.casefold())
        for role in ("categorical", "continuous"):  # an item is no background variable, however it looks
            roles[role] = [name for name in roles.get(role, []) if name.casefold() not in listed]
        lines += _model(_relative(table, folder), items, roles)
    background = roles.get("categorical", [])
    lines += [
        f"\n[report]\nby = {_toml(background[:_REPORTED])}{_GUESS}: the first categorical columns",
        '# exclude_groups = ["Omitted", "Multiple"]',
        "# achievement_levels = { basic = 262, proficient = 299, advanced = 333 }",
    ]
    return {"spec.toml": "\n".join(lines) + "\n", **files}


def _design(roles: dict[str, list[str]], facts: pd.DataFrame) -> list[str]:
    replicates = roles.get("replicate weight", [])
    weight = roles.get("weight", [""])[0].lower()
    preset = next((known.presets[0] for known in PROGRAMMES if re.fullmatch(known.columns["weight"], weight)), None)
    methods = "jk2, jk2-full, jk1, brr, fay or bootstrap"
    method = "fay" if len(replicates) == 80 else "jk2"
    lines = [f'preset = "{preset}"{_GUESS}' if preset else f'method = "{method}"{_GUESS}: one of {methods}']
    lines += [_key(roles, "weight", "without it, every student has weight 1")]
    if replicates:
        lines += [f"replicate_weights = {_toml(_pattern(replicates, facts))}{_GUESS}: {len(replicates)} columns"]
    else:
        lines += ['# replicate_weights = "COLUMN*"  # or give stratum and unit, from which they are built']
        lines += [_key(roles, "unit", "the variance unit within a stratum")]
    return [
        "\n[design]",
        *lines,
        _key(roles, "stratum", "the variance stratum"),
        _key(roles, "school", "for the rule of 5"),
    ]


def _model(table: str, items: pd.DataFrame, roles: dict[str, list[str]]) -> list[str]:
    scales = list(items["scale"].dropna().unique()) if "scale" in items else ["theta"]
    return [
        f"\n[items]\ntable = {table}{_GUESS}: check its {len(items)} items, and give keys where answers are raw",
        "# omitted_codes = [8]\n# not_reached_codes = [9]",
        "\n[scales]  # A weight on each scale forms a composite.",
        *(f"{_toml(scale)} = {{ mean = 500, sd = 100 }}{_GUESS}" for scale in scales),
        f"\n[conditioning]\nvariables = {_toml(roles['categorical'])}{_GUESS}",
        *([f"# continuous = {json.dumps(roles['continuous'], ensure_ascii=False)}"] if roles["continuous"] else []),
    ]


def _item_table(facts: pd.DataFrame) -> pd.DataFrame:
    """A blank model follows from the item's options and scores."""
    blank = dict.fromkeys(["model", "key", "block"], "")
    return pd.DataFrame(
        {"item": facts["column"], "scale": "score", "options": facts["options"].astype("Int64"), **blank}
    )


def _plausible_values(names: list[str], facts: pd.DataFrame) -> dict[str, str | list[str]]:
    """Each scale's columns: those whose names differ only in the number of the value."""
    descriptions = dict(zip(facts["column"], facts["description"], strict=True))
    subscales = "|".join(programme.subscale for programme in PROGRAMMES if programme.subscale)
    series: dict[str, list[str]] = {}
    for name in names:
        subscale = re.match(subscales, name, re.IGNORECASE)
        without_last_number = re.sub(r"[0-9]+(?=[^0-9]*$)", "", name)
        series.setdefault(subscale[0] if subscale else without_last_number, []).append(name)
    scales = {}
    for number, (common, columns) in enumerate(series.items(), 1):
        described = re.search(r"\((.+)\)", descriptions[columns[0]])
        words = described[1] if described else re.sub("^pv|pv$", "", common, flags=re.IGNORECASE)
        scale = "_".join(re.findall("[a-z0-9]+", words.lower())) or "score"
        scales[f"{scale}_{number}" if scale in scales else scale] = _pattern(columns, facts)
    return scales


def _pattern(names: list[str], facts: pd.DataFrame) -> str | list[str]:
    """A pattern that matches just these columns, or else their list."""
    pieces = zip(*(re.split("([0-9]+)", name) for name in names), strict=False)
    pattern = "".join(piece[0] if len(set(piece)) == 1 else _common_start(piece) + "*" for piece in pieces)
    matched = {name for name in facts["column"] if fnmatchcase(name.casefold(), pattern.casefold())}
    return pattern if matched == set(names) else names


def _common_start(texts: tuple[str, ...]) -> str:
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in alike)


def _key(roles: dict[str, list[str]], key: str, note: str) -> str:
    return f"{key} = {_toml(roles[key][0])}{_GUESS}: {note}" if key in roles else f'# {key} = "COLUMN"  # {note}'


def _relative(path: Path, folder: Path) -> str:
    same_drive = path.resolve().drive == folder.resolve().drive
    return _toml(Path(os.path.relpath(path.resolve(), folder.resolve()) if same_drive else path.resolve()).as_posix())


def _toml(value: str | list[str]) -> str:
    """JSON's strings and lists of strings are TOML's too."""
    text = json.dumps(value, ensure_ascii=False)
    if len(text) <= _LINE_WIDTH or isinstance(value, str):
        return text
    rows = (", ".join(map(_toml, value[start : start + 8])) for start in range(0, len(value), 8))
    return "[\n" + "".join(f"    {row},\n" for row in rows) + "]"
