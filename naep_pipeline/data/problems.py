"""Faults are collected, so that one message lists them all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from naep_pipeline._core.errors import InputError


class Problems(list[str]):
    """The messages of the faults found so far."""

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Keep the block's `InputError`, and carry on after the block."""
        try:
            yield
        except InputError as error:
            self.append(str(error))

    def error(self) -> InputError:
        """One error that has each line once."""
        return InputError("\n".join(dict.fromkeys(line for fault in self for line in fault.splitlines())))

    def refuse(self) -> None:
        """Raise `error` if any fault was found."""
        if self:
            raise self.error()


def listing(names: Sequence[object], most: int = 5) -> str:
    """The first few names for a message, and how many more there are."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def counted(count: int, noun: str = "student") -> str:
    """A number with its noun, as in "1 student" and "1,200 students"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
