"""Tell omitted from not reached by position, where the file has a blank for both."""

from collections.abc import Iterator, Sequence

import numpy as np

from naep_pipeline._core.compiled import Booleans, Integers
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.data.assessment import Status
from naep_pipeline.data.item_table import Item
from naep_pipeline.data.options import ScoringOptions
from naep_pipeline.data.problems import listing
from naep_pipeline.data.readers.column import as_code
from naep_pipeline.data.readers.table import Table

BLANK = -1  # a status, until the rule for blanks has been applied


def classify_blanks(
    status: Integers,
    items: Sequence[Item],
    table: Table,
    booklet: str | None,
    jurisdiction: Integers,
    options: ScoringOptions,
) -> None:
    """Fill in `status: (n_items, n_students)` within each timed session that a student began.

    An item that is blank throughout a jurisdiction was not given there.
    """
    for of_item in status:
        never_given = np.bincount(jurisdiction, of_item != BLANK) == 0
        of_item[never_given[jurisdiction]] = Status.NOT_PRESENTED
    for students, rows in _sessions(status, items, table, booklet, options):
        cells = np.ix_(np.array(rows, int), students)
        session = status[cells]
        answered = (session == Status.SCORED.value) | (session == Status.OMITTED.value)
        coded_not_reached = session == Status.NOT_REACHED.value
        began = (answered | coded_not_reached).any(axis=0)
        blank = (session == BLANK) & began
        after_last_answer = ~np.logical_or.accumulate(answered[::-1])[::-1]
        trailing = blank & after_last_answer
        if options.first_trailing_blank == "omitted":  # unless a code before it says that the student had stopped
            unanswered = (blank | coded_not_reached) & after_last_answer
            trailing &= np.cumsum(unanswered, axis=0, dtype=np.int16) > 1
        session[blank] = Status.OMITTED
        session[trailing] = Status.NOT_REACHED
        status[cells] = session


def _sessions(
    status: Integers, items: Sequence[Item], table: Table, booklet: str | None, options: ScoringOptions
) -> Iterator[tuple[Integers, list[int]]]:
    """Yield who sat each session, and its items in order. Without booklets, every block is a session."""
    blocks = _blocks(items)
    if booklet is None:
        yield from ((np.arange(len(table)), rows) for rows in blocks.values())
        return
    codes, values = table[booklet].coded()
    forms = np.array([*map(as_code, values), ""], object)[codes]
    plans = {as_code(name): plan for name, plan in options.booklets.items()}
    responded: Booleans = (status != BLANK) & (status != Status.NOT_PRESENTED.value)
    table.refuse(booklet, ~np.isin(forms, list(plans)) & responded.any(axis=0), "List it under [items.booklets].")
    for name, plan in plans.items():
        sat, outside = forms == name, np.ones(len(items), bool)
        for session in plan:
            rows = []
            for block in session if isinstance(session, list) else [session]:
                if as_code(block) not in blocks:
                    near = suggest(str(block), blocks) or " Check the item table's block column."
                    raise InputError(f"[items.booklets] {name} names the block {block!r}, which has no item.{near}")
                rows += blocks[as_code(block)]
            outside[rows] = False
            yield np.flatnonzero(sat), rows
        for row in np.flatnonzero(outside).tolist():
            table.refuse(booklet, sat & responded[row], f"That booklet lacks {items[row].name}, yet it has a response.")


def _blocks(items: Sequence[Item]) -> dict[str, list[int]]:
    """Each block's items by `position`, or in the table's order."""
    if unplaced := [item.name for item in items if not item.block]:
        raise InputError(
            f"Blanks are read by position, but the item table gives no block for {listing(unplaced)}. Fill in the "
            "block column; for a test of one part, give every item the same block."
        )
    blocks: dict[str, list[int]] = {}
    for row, item in enumerate(items):
        blocks.setdefault(as_code(item.block), []).append(row)
    for block, rows in blocks.items():
        positions = {items[row].position for row in rows}
        if positions != {None} and len(positions - {None}) < len(rows):
            raise InputError(f"In block {block}, a position is missing or used twice. Give each item its own.")
        rows.sort(key=lambda row: items[row].position or 0)
    return blocks
