"""Plausible values that carry what their population model held, so that no table on anything else is made of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from naep_pipeline._core.compiled import Floats


@dataclass(frozen=True)
class Held:
    """What a population model gave coefficients of their own.

    terms: each a variable, or a crossing of variables. by_jurisdiction: whether each had a model of its own.
    """

    terms: frozenset[frozenset[str]]
    by_jurisdiction: bool = False


class Drawn(np.ndarray):
    """An array of plausible values with `held`, which slices and rescaled copies keep. `np.asarray` drops it."""

    held: Held | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.held = getattr(source, "held", None)

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if result.ndim >= 2 and result.dtype.kind == "f":
            return holding(result, self.held)
        return np.asarray(result)[()] if return_scalar else np.asarray(result)  # a summary is no plausible value

    def __reduce__(self) -> tuple[Any, ...]:
        return holding, (np.asarray(self), self.held)


def holding(values: Floats, held: Held | None) -> Floats:
    """The same numbers, uncopied, as values whose model held this."""
    drawn = values.view(Drawn)
    drawn.held = held
    return drawn
