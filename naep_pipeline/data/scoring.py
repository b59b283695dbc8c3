"""Raw answers to scores, with a rule for each kind of non-response."""

import re
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.errors import InputError, warn_of_no_effect
from naep_pipeline.data.assessment import Status
from naep_pipeline.data.checks.undeclared import refuse_stray_blanks, refuse_unkeyed_answers
from naep_pipeline.data.item_table import Item
from naep_pipeline.data.limits import MAX_SCORE
from naep_pipeline.data.options import ScoringOptions
from naep_pipeline.data.position import BLANK, classify_blanks
from naep_pipeline.data.problems import Problems, listing
from naep_pipeline.data.programmes import NON_RESPONSE
from naep_pipeline.data.programmes.naep import is_multiple_choice
from naep_pipeline.data.readers.column import NO_NUMBER, Column, as_code, as_number
from naep_pipeline.data.readers.table import Table
from naep_pipeline.data.selection import Selection
from naep_pipeline.items.models import model_named

_OMITTED_LABEL = "omitted|omit|omitted or invalid|no response"
_LABELS: dict[str, int] = {  # what the value labels of a file mean: a status, or a score
    _OMITTED_LABEL: Status.OMITTED,
    "multiple|multiple marks?|invalid": Status.OMITTED,
    "not reached": Status.NOT_REACHED,
    "not (presented|administered|admin|applicable)|n a|valid skip": Status.NOT_PRESENTED,
    "illegible|off task|non rate?able": 0,
}


def score_responses(
    table: Table,
    items: Sequence[Item],
    chosen: Selection,
    jurisdiction: pd.Categorical,
    stated: ScoringOptions,
    preset: str | None,
    index: pd.Index,
    problems: Problems,
) -> dict[str, Any]:
    """Return the fields of `Assessment` that concern items, or none if an item could not be scored.

    stated: the rules as the spec gives them. preset: the design's, which may supply the rest.
    """
    options = stated.resolved(preset)
    scores = np.empty((len(items), len(table)), np.float32)
    status = np.empty(scores.shape, np.int8)
    answers, scored_items, omissions_marked = {}, [], bool(options.omitted_codes)
    for row, item in enumerate(items):
        if item.name in chosen.items:
            with problems.noted():
                name = chosen.items[item.name]
                item = _with_layout_key(item, table[name])
                omissions_marked |= _marks_omissions(item, table[name])
                scores[row], status[row] = _score(table, name, item, _meanings(item, table[name], options))
                scored_items.append(_with_range(item, highest_seen=int(np.fmax.reduce(scores[row], initial=0))))
                if item.key:
                    answers[item.name] = _options_chosen(item, table[name])
    if len(scored_items) < len(items):
        return {}
    names = [item.name for item in items]
    with problems.noted():
        assumed_polytomous = [
            scored.max_score != 1 and not (listed.model or listed.max_score or listed.recode or _is_raw(scored))
            for listed, scored in zip(items, scored_items, strict=True)
        ]
        refuse_unkeyed_answers(scores, names, np.array(assumed_polytomous, bool))
    with problems.noted():
        blanks = _rule_for_blanks(scored_items, status, omissions_marked, options)
        options = options.model_copy(update={"blanks": blanks})
        if blanks == "by-position":
            classify_blanks(status, scored_items, table, chosen.single.get("booklet"), jurisdiction.codes, options)
        else:
            _warn_of_keys_of_position(stated, str(options.rules))
            if not stated.blanks and len(jurisdiction.categories) > 1:
                blank = status == BLANK
                refuse_stray_blanks(blank, ~blank & (status != Status.NOT_PRESENTED.value), jurisdiction)
    for row, item in enumerate(scored_items):
        with problems.noted():
            _credit_non_response(scores[row], status[row], item, options)
    return {
        "items": _describe(scored_items),
        "responses": pd.DataFrame(scores.T, index, names, copy=False),
        "status": pd.DataFrame(status.T, index, names, copy=False),
        "answers": pd.DataFrame(answers, index, copy=False),
        "scoring": options,
    }


def _marks_omissions(item: Item, column: Column) -> bool:
    """Whether the item has a code for no answer. One for multiple marks scores alike, but says nothing of blanks."""
    labelled = any(re.fullmatch(_OMITTED_LABEL, _label_words(label)) for label in column.labels.values())
    return labelled or any(meaning is Status.OMITTED for meaning in item.codes.values())


def _label_words(label: str) -> str:
    return " ".join(re.findall("[a-z]+", label.lower()))


def _rule_for_blanks(items: Sequence[Item], status: Integers, omissions_marked: bool, options: ScoringOptions) -> str:
    """Among scores, or where the file marks omissions, a blank is not presented. Among raw answers it may be either."""
    if options.blanks or options.booklet:
        return options.blanks or "by-position"
    if omissions_marked or not any(map(_is_raw, items)) or status.min(initial=0) != BLANK:
        return "not-presented"
    if any(item.block for item in items):
        return "by-position"
    raise InputError(
        "The answers have blanks, and no code marks an omitted item, so a blank could be omitted or not presented. "
        'Add a block column to the item table to tell them apart by position, or set [items] blanks = "not-presented".'
    )


def _warn_of_keys_of_position(stated: ScoringOptions, rules: str) -> None:
    """These act only on blanks that are read by position."""
    reason = 'blanks here are taken as not presented, and not as blanks = "by-position"'
    if stated.booklet:
        warn_of_no_effect("[items] booklet, with booklets,", reason)
    # An assessment's own `scoring` has every key filled in, and may be given again.
    filled_in = stated.blanks and stated.first_trailing_blank == NON_RESPONSE[rules].first_trailing_blank
    if stated.first_trailing_blank and not filled_in:
        warn_of_no_effect("[items] first_trailing_blank", reason)


def _options_chosen(item: Item, column: Column) -> Integers:
    """Each student's option, counted from 1; -1 for none."""
    codes, values = column.coded()
    choices = _choices(item)
    return np.array([*(choices.get(as_code(value), -1) for value in values), -1], np.int8)[codes]


def _score(table: Table, name: str, item: Item, meanings: dict[str, int]) -> tuple[Floats, Integers]:
    """Each student's score and status. Every distinct value is looked at once."""
    column = table[name]
    codes, values = column.coded()
    points, states = np.full(len(values) + 1, np.nan, np.float32), np.full(len(values) + 1, BLANK, np.int8)
    unknown = np.zeros(len(values) + 1, bool)
    for place, value in enumerate(values):
        meaning = _meaning(value, meanings, item, column)
        if isinstance(meaning, Status):
            states[place] = meaning
        elif meaning is not None:
            points[place], states[place] = item.recode.get(meaning, meaning), Status.SCORED
        else:
            unknown[place] = value not in NO_NUMBER or value in column.missing
    if unknown.any() and (wrong := unknown[codes]).any():
        table.refuse(name, wrong, _unknown_code(item, [values[place] for place in np.unique(codes[wrong])]))
    return points.take(codes), states.take(codes)


def _with_layout_key(item: Item, column: Column) -> Item:
    """The item with the codes, and any key and options, that a layout's score key gives: digit j scores code j."""
    if not column.key or item.key:
        return item
    codes = {str(code): int(digit) for code, digit in enumerate(column.key, 1)} | item.codes
    if not is_multiple_choice(column.labels):
        return replace(item, codes=codes)
    key = tuple(code for code, score in codes.items() if score and not isinstance(score, Status))
    return replace(item, codes=codes, key=key, options=item.options or len(column.key))


def _choices(item: Item) -> dict[str, int]:
    """The options of an item with a key, counted from 1: letters if the key is a letter, else numbers."""
    numbers = range(1, (item.options or 0) + 1)
    names = ascii_uppercase if item.key and item.key[0].isalpha() else map(str, numbers)
    return dict(zip(names, numbers, strict=False))


def _meanings(item: Item, column: Column, options: ScoringOptions) -> dict[str, int]:
    """What each declared code means. The item's own codes come before the spec's, and those before value labels."""
    meanings: dict[str, int] = {}
    for code, label in column.labels.items():
        words = _label_words(label)
        meanings |= {as_code(code): meaning for pattern, meaning in _LABELS.items() if re.fullmatch(pattern, words)}
    for status, codes in options.special_codes().items():
        meanings |= dict.fromkeys(map(as_code, codes), Status[status])
    if item.key:
        choices = _choices(item)
        if not set(item.key) <= set(choices):
            raise InputError(
                f"Item {item.name} has the key {' '.join(item.key)} and options = {item.options or 'blank'}. Give the "
                "number of options and a key among them (A, B, … or 1, 2, …), or map each answer under codes."
            )
        meanings |= {choice: int(choice in item.key) for choice in choices}
    return meanings | item.codes


def _meaning(value: str, meanings: dict[str, int], item: Item, column: Column) -> int | None:
    """The score before any recode, the status, or None for a value that the item does not allow."""
    meaning = meanings.get(as_code(value))
    if meaning is None and not _is_raw(item) and value not in column.missing:
        number = {"TRUE": 1.0, "FALSE": 0.0}.get(value.upper(), as_number(value))
        if item.options and abs(number - 1 / item.options) < 0.005:
            return Status.OMITTED  # fractional credit, already given
        meaning = int(number) if number.is_integer() and 0 <= number <= MAX_SCORE else None
    if meaning is None or isinstance(meaning, Status):
        return meaning
    allowed = meaning in item.recode if item.recode else _is_raw(item) or meaning <= _top(item)
    return meaning if allowed else None


def _is_raw(item: Item) -> bool:
    """Whether the item's column holds answers or codes, and not scores."""
    return bool(item.key or _scores(item))


def _scores(item: Item) -> list[int]:
    return [score for score in item.codes.values() if not isinstance(score, Status)]


def _top(item: Item) -> int:
    """The highest score that the table allows."""
    return 1 if item.model and not model_named(item.model, "").polytomous else item.max_score or MAX_SCORE


def _unknown_code(item: Item, values: list[str]) -> str:
    special = "declare it under [items] omitted_codes, not_reached_codes or not_presented_codes"
    found = listing(sorted(values))
    if item.recode or _is_raw(item):
        return (
            f"The item's key, codes or recode give no score for {found}. Add each to them in the item table, or "
            f"{special}."
        )
    top = f" from 0 to {_top(item)}" if _top(item) < MAX_SCORE else ""
    return (
        f"The item's scores are whole numbers{top}, and {found} cannot be scored. Give the item a key, codes, or "
        f"another model or max_score in the item table; for a missing response, {special}."
    )


def _with_range(item: Item, highest_seen: int) -> Item:
    """The item with its highest score and its model, from the item table or else from the data."""
    declared = max(item.recode.values() or _scores(item) or [1 if item.key else 0])
    top = item.max_score or declared or max(highest_seen, 1)
    if item.options and top > 1 and not (declared or item.max_score or item.model):
        raise InputError(
            f"Item {item.name} has {item.options} options and values up to {top}, but no key. Give its key in the item "
            "table. If the values are scores, give it a model or max_score there."
        )
    if max(declared, top) > _top(item):
        raise InputError(
            f"Item {item.name} is scored up to {max(declared, top)}, but its model or max_score allows 0 to "
            f"{_top(item)}. Correct the item table, or collapse the scores under recode."
        )
    model = item.model or ("GPCM" if top > 1 else "3PL" if item.options else "2PL")
    return replace(item, max_score=top, model=model)


def _credit_non_response(scores: Floats, status: Integers, item: Item, options: ScoringOptions) -> None:
    """Score one item's omitted and not-reached responses, in place."""
    status[status == BLANK] = Status.NOT_PRESENTED
    omitted = status == Status.OMITTED.value
    fractional = options.omitted == "fractional" and item.max_score == 1
    if fractional and not item.options and model_named(item.model, "").guessing and omitted.any():
        raise InputError(
            f"Item {item.name} is {item.model}, so an omission scores 1/options, but the item table gives it no "
            'options. Fill them in, or set [items] omitted = "wrong".'
        )
    if options.omitted != "ignore":
        scores[omitted] = 1 / item.options if fractional and item.options else 0
    if options.not_reached != "ignore":
        scores[status == Status.NOT_REACHED.value] = 0


def _describe(items: Sequence[Item]) -> pd.DataFrame:
    def text(cells: list[str | None]) -> pd.api.extensions.ExtensionArray:
        return pd.array([cell or None for cell in cells], "str")

    def pairs(mapping: dict[int, int] | dict[str, int]) -> str:
        return " ".join(f"{old}={new.name.lower() if isinstance(new, Status) else new}" for old, new in mapping.items())

    columns = {
        "item": text([item.name for item in items]),
        "scale": text([item.scale for item in items]),
        "model": text([item.model for item in items]),
        "max_score": np.array([item.max_score for item in items], int),
        "options": np.array([item.options for item in items], float),
        "block": text([item.block for item in items]),
        "recode": text([pairs(dict(sorted(item.recode.items()))) for item in items]),
        "key": text([" ".join(item.key) for item in items]),
        "codes": text([pairs(item.codes) for item in items]),
    }
    if any(item.position is not None for item in items):
        columns["position"] = np.array([item.position for item in items], float)
    for name in items[0].further if items else ():
        columns[name] = text([item.further[name] for item in items])
    return pd.DataFrame(columns)
