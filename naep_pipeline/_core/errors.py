"""The faults that we report to the user as a message, never as a traceback."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A fault in the user's spec or data. The message names the place, the value and the remedy."""


class ConvergenceError(InputError):
    """A model did not reach its optimum on these data, so nothing may be reported from it."""


class OutputError(InputError, OSError):
    """The system refused to write a file. What was there before is unchanged."""


def warn_of_no_effect(option: str, reason: str) -> None:
    """Say that an option changes nothing. It is not refused: the result is right, and a stored spec must still run."""
    warnings.warn(f"{option} has no effect, since {reason}. Remove it.", stacklevel=1)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" for a near miss, or nothing."""
    spelled = {str(candidate).lower(): candidate for candidate in known}
    near = get_close_matches(name.lower(), spelled, n=1)
    return f" Did you mean {spelled[near[0]]!r}?" if near else ""
