"""Find a table's header under any title."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from naep_pipeline.data.names import fold

HEADER_ROWS = 50  # how far down a header may be
_UNSPLIT = re.compile("[;\t|]")  # the row was split at the wrong separator


class Fit(NamedTuple):
    """How like a header a row is. The better fit is the greater."""

    expected_names: int
    filled_cells: int


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> tuple[Fit, int]:
    """Return how well the header fits, and its row.

    It is the widest row with the most `expected` names; failing those, the first row about as full as any.
    """
    wanted = {fold(name) for name in expected}
    filled = [[fold(cell) for cell in row if cell.strip() and not _UNSPLIT.search(cell.strip())] for row in rows]
    if not any(filled):
        return Fit(0, 0), 0
    fits = [Fit(len(wanted.intersection(cells)), len(cells)) for cells in filled]
    best = max(fits)
    if best.expected_names:
        return best, fits.index(best)
    row = next(row for row, fit in enumerate(fits) if 2 * fit.filled_cells > best.filled_cells)
    return fits[row], row
