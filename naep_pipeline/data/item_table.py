"""The item table: which columns are items, and how each one is scored."""

import re
from dataclasses import dataclass, replace

from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.data.assessment import Status
from naep_pipeline.data.limits import MAX_ITEMS, MAX_SCORE, check_limit
from naep_pipeline.data.names import fold
from naep_pipeline.data.problems import Problems
from naep_pipeline.data.readers.column import NO_NUMBER, as_code
from naep_pipeline.data.readers.files import text_frame
from naep_pipeline.data.readers.table import Source
from naep_pipeline.items import ItemParameters
from naep_pipeline.items.conventions import ITEM_HEADERS
from naep_pipeline.items.models import model_named
from naep_pipeline.items.table import ONLY_SCALE

HEADERS = ("item", "scale", "model", "max_score", "options", "block", "recode", "key", "codes", "position")
_STEP = re.compile(r"d[0-9]+", re.IGNORECASE)
_PARAMETER = re.compile(r"(se_)?([abc]|d[0-9]*)(_se)?", re.IGNORECASE)


@dataclass(frozen=True)
class Item:
    """One row of the item table. `codes` maps a raw code to a score or a `Status`; `recode` maps score to score."""

    name: str
    scale: str
    model: str | None
    max_score: int | None
    options: int | None
    block: str | None
    recode: dict[int, int]
    key: tuple[str, ...]
    codes: dict[str, int]
    position: int | None
    further: dict[str, str]


def parse_item_table(source: Source, problems: Problems) -> list[Item]:
    """Return the items whose rows are sound."""
    frame = text_frame(source, HEADERS)
    if "item" not in frame:
        stand_ins = [name for name in frame if fold(name) in ITEM_HEADERS]
        frame = frame.rename(columns=dict.fromkeys(stand_ins[:1], "item"))
    if "item" not in frame:
        raise InputError(f"In {source.name}, there is no column item.{suggest('item', frame)} Name the items there.")
    check_limit(len(frame), MAX_ITEMS, f"items in {source.name}", "Analyse one subject and grade at a time.")
    items: dict[str, Item] = {}
    for number, values in enumerate(frame.to_numpy(object, na_value=""), 1):
        cells = dict.fromkeys(HEADERS, "") | dict(zip(frame.columns, values, strict=True))
        with problems.noted():
            if not cells["item"]:
                raise InputError(f"In {source.name}, data row {number} has no item name. Fill it in.")
            where = f"In {source.name}, item {cells['item']}"
            if fold(cells["item"]) in items:
                raise InputError(f"{where} is listed twice. Keep one row.")
            if not cells["scale"] and "scale" in frame:
                raise InputError(f"{where} has no scale. Fill it in.")
            items[fold(cells["item"])] = _parse_row(cells, where)
    return list(items.values())


def with_known_models(items: list[Item], parameters: ItemParameters) -> list[Item]:
    """Where the item table is silent, an item with known parameters has their model and highest score."""
    models = dict(zip(parameters.names, parameters.models, strict=True))
    max_scores = dict(zip(parameters.names, parameters.max_score.tolist(), strict=True))

    def completed(item: Item) -> Item:
        model, top = models[item.name], max_scores[item.name]
        own_range = item.max_score or item.recode or item.codes or item.key or (item.model or model) != model
        return replace(item, model=item.model or model, max_score=item.max_score if own_range else top)

    return [completed(item) if item.name in models else item for item in items]


def _parse_row(row: dict[str, str], where: str) -> Item:
    cells = {name: "" if cell in NO_NUMBER or cell in ("†", "—", "–") else cell for name, cell in row.items()}

    def whole(name: str, least: int, most: int = MAX_SCORE) -> int | None:
        return _whole(cells[name], least, most, f"{where} has {name} =") if cells[name] else None

    model = model_named(cells["model"], where) if cells["model"] else None
    steps = sum(bool(cell) for name, cell in cells.items() if _STEP.fullmatch(name))
    recode = {
        _whole(old, 0, MAX_SCORE, f"{where} recodes"): _whole(new, 0, MAX_SCORE, f"{where} recodes to")
        for old, new in _pairs(cells["recode"], f"{where} has recode").items()
    }
    statuses = {status.name: status for status in Status if status}
    codes = {
        code: statuses.get(score.replace("-", "_")) or _whole(score, 0, MAX_SCORE, f"{where} maps code {code} to")
        for code, score in _pairs(cells["codes"], f"{where} has codes").items()
    }
    return Item(
        name=row["item"],
        scale=row["scale"] or ONLY_SCALE,
        model=model.name if model else None,
        max_score=whole("max_score", 1) or (steps if model and model.polytomous and steps else None),
        options=whole("options", 2),
        block=cells["block"] or None,
        recode=recode,
        key=_words(cells["key"]),
        codes=codes,
        position=whole("position", 0, MAX_ITEMS),
        further={name: cell for name, cell in row.items() if name not in HEADERS and not _PARAMETER.fullmatch(name)},
    )


def _whole(text: str, least: int, most: int, where: str) -> int:
    code = as_code(text)
    if not (re.fullmatch("[0-9]{1,9}", code) and least <= int(code) <= most):
        raise InputError(f"{where} {text!r}. Give a whole number from {least} to {most}.")
    return int(code)


def _words(text: str) -> tuple[str, ...]:
    return tuple(as_code(word) for word in re.split(r"[\s,.;|]+", text) if word)


def _pairs(text: str, where: str) -> dict[str, str]:
    pairs = [word.split("=") for word in re.split(r"[\s,;|]+", "=".join(map(str.strip, text.split("=")))) if word]
    mapping = {as_code(pair[0]): pair[-1].upper() for pair in pairs}
    if len(mapping) < len(pairs) or any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise InputError(f"{where} {text!r}. Write pairs such as '0=0 1=1 2=1', with each left side once.")
    return mapping
