"""What a data file holds, and a guess at what each column is for."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from naep_pipeline.data.limits import MAX_STUDENTS
from naep_pipeline.data.names import stem
from naep_pipeline.data.options import FileOptions
from naep_pipeline.data.problems import listing
from naep_pipeline.data.programmes import PROGRAMMES
from naep_pipeline.data.programmes.naep import is_multiple_choice, layout_beside
from naep_pipeline.data.readers.column import Column
from naep_pipeline.data.readers.files import open_file

_BATCH_COLUMNS = 300
_MOST_GROUPS = 30
_LEAST_ITEMS = 3  # columns with like names, before they are taken for items
_PLACES = ("jurisdiction", "country", "state")
_USUAL_NAMES = {  # tried after the programmes' own
    "weight": [r"(student|final|sampling|total)?_?(weight|wgt|wt)"],
    "id": [r"(student|stu|pupil|person)?_?id", r"student|id_?student"],
    "jurisdiction": ["|".join(_PLACES)],
    "school": [r"(school|sch)_?(id|code)?"],
    "stratum": [r"(jk_?|variance_?)?(stratum|zone)"],
    "unit": [r"(jk_?|variance_?)?(unit|psu)"],
    "keep": [],
}
_USUAL_REPLICATE = r".*(rw|rep_?w(eight|gt|t)?|replicate(_?weight)?|jk_?w\w*|weight|wgt)_?#"
_USUAL_PLAUSIBLE = r"pv_?#.*|.*pv_?#"
_REPLICATE = re.compile("|".join([_USUAL_REPLICATE, *(programme.replicate_weights for programme in PROGRAMMES)]))
_PLAUSIBLE = re.compile("|".join([_USUAL_PLAUSIBLE, *(programme.plausible_values for programme in PROGRAMMES)]))
_DESIGN = re.compile("weight|wgt|jackknife", re.IGNORECASE)


def describe_file(path: Path | str, layout: Path | str | None = None) -> pd.DataFrame:
    """Say what each column of a data file holds, and guess what it is for.

    Parameters
    ----------
    path
        A file in any format that we read.
    layout
        Its NAEP layout or SAS catalog. A `.fr2` file beside a `.dat` file is found without it.

    Returns
    -------
    DataFrame
        `column, description, filled, distinct, minimum, maximum, values, options, role`. `values` lists those of a
        column with few. `role` is a key of `[data]` or `[design]`, `replicate weight`, `plausible value`, `item`,
        `categorical`, `continuous`, or blank.
    """
    path = Path(path)
    source = open_file(path, (), FileOptions(layout=Path(layout) if layout else layout_beside(path)))
    names = [name for name, uses in Counter(source.names).items() if name and uses == 1]
    facts = []
    for start in range(0, len(names), _BATCH_COLUMNS):
        batch = names[start : start + _BATCH_COLUMNS]
        table = source.read(batch, numeric=batch, max_rows=MAX_STUDENTS)
        facts += [_facts(name, source.descriptions.get(name, ""), table[name]) for name in batch]
    frame = pd.DataFrame(facts)
    return frame.assign(role=_roles(frame, set(source.keyed))).drop(columns=["whole", "letters"])


def _facts(name: str, description: str, column: Column) -> dict[str, object]:
    numbers, wrong = column.numbers()
    known = pd.unique(numbers[~np.isnan(numbers)]) if not wrong.any() else np.empty(0)
    values = column.groups()[1] if len(known) <= _MOST_GROUPS else []
    few = len(values) <= _MOST_GROUPS
    multiple_choice = column.key and is_multiple_choice(column.labels)
    return {
        "column": name,
        "description": description,
        "filled": int(np.count_nonzero(~column.blank())),
        "distinct": len(values) or len(known),
        "minimum": known.min() if len(known) else np.nan,
        "maximum": known.max() if len(known) else np.nan,
        "values": listing([column.labels.get(value, value) for value in values]) if few else "",
        "options": len(column.key) if multiple_choice else np.nan,
        "whole": len(known) > 0 and bool((known == np.round(known)).all()),
        "letters": len(values) > 2 and set(map(str.upper, values)) <= set("ABCDE89"),
    }


def _roles(frame: pd.DataFrame, keyed: set[str]) -> list[str]:
    roles = dict.fromkeys(frame["column"], "")
    for role, usual in _USUAL_NAMES.items():
        patterns = [programme.columns[role] for programme in PROGRAMMES if role in programme.columns] + usual
        matches = (name for pattern in patterns for name in roles if re.fullmatch(pattern, name, re.IGNORECASE))
        if name := next(matches, None):
            roles[name] = role
    scores = frame["whole"] & (frame["minimum"] == 0) & frame["maximum"].between(1, 9)
    scorable = set(frame["column"][scores | frame["letters"]])
    families = Counter(_family(name) for name in scorable)
    for column in frame.itertuples():
        name = column.column
        if roles[name] or column.distinct < 2:
            continue
        like_items = name in scorable and families[_family(name)] >= _LEAST_ITEMS
        like_ids = column.whole and column.distinct > column.filled / 2
        if name in keyed or (like_items and not keyed):
            roles[name] = "item"
        elif _REPLICATE.fullmatch(stem(name)) or "replicate weight" in column.description.lower():
            roles[name] = "replicate weight"
        elif _PLAUSIBLE.fullmatch(stem(name)) or "plausible" in column.description.lower():
            roles[name] = "plausible value"
        elif _DESIGN.search(f"{name} {column.description}") or name.lower() in _PLACES:
            continue
        elif column.distinct <= _MOST_GROUPS:
            roles[name] = "categorical"
        elif not np.isnan(column.minimum) and not like_ids:
            roles[name] = "continuous"
    return list(roles.values())


def _family(name: str) -> str:
    """What comes before the first digit or underscore. A name without those is in a family of its own."""
    return re.split(r"[0-9_]", name.casefold())[0]
