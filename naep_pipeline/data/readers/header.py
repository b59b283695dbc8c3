"""Find a table's header under any title."""

import re
from collections.abc import Collection, Sequence

from naep_pipeline.data.names import fold

HEADER_ROWS = 50  # how far down a header may be
_UNSPLIT = re.compile("[;\t|]")  # the row was split at the wrong separator


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> tuple[tuple[int, int], int]:
    """Return how well the header fits, and its row.

    It is the widest row with the most `expected` names; failing those, the first row about as full as any.
    """
    wanted = {fold(name) for name in expected}
    filled = [[fold(cell) for cell in row if cell.strip() and not _UNSPLIT.search(cell.strip())] for row in rows]
    if not any(filled):
        return (0, 0), 0
    fits = [(len(wanted.intersection(cells)), len(cells)) for cells in filled]
    hits, width = max(fits)
    if hits:
        return (hits, width), fits.index((hits, width))
    row = next(row for row, cells in enumerate(filled) if 2 * len(cells) > width)
    return fits[row], row
