"""Progress bars and small tables in the terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table

_MOST_ROWS = 30


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a function that takes a stage's name, the parts done and their total. Bars go to standard error."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    tasks: dict[str, TaskID] = {}
    console = Console(stderr=True)
    with Progress(*columns, console=console, refresh_per_second=4, disable=not console.is_terminal) as bars:

        def advance(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=done, total=total)

        yield advance


def show(frame: pd.DataFrame, title: str, digits: int = 3) -> None:
    """Print the first rows of a frame."""
    more = f"and {len(frame) - _MOST_ROWS:,} more rows" if len(frame) > _MOST_ROWS else None
    table = Table(title=title, caption=more, box=None, title_justify="left", caption_justify="left", pad_edge=False)
    for name, column in frame.items():
        table.add_column(str(name), justify="right" if column.dtype.kind in "fiu" else "left")
    for row in frame.head(_MOST_ROWS).itertuples(index=False):
        table.add_row(*(_cell(value, digits) for value in row))
    Console(markup=False, emoji=False, highlight=False).print(table)


def _cell(value: object, digits: int) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.{digits}f}" if isinstance(value, float) else str(value)
