"""How hot loops are compiled, and the array types that they pass around."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Booleans = NDArray[np.bool_]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile on first use and cache on disk. Kernels release the GIL, so `parallel.map_threads` spreads them.

    Sums may be reordered for SIMD, which is fixed at compile time; NaN and infinity keep their meaning.
    One kernel is always inlined in another: a call would round differently when fresh and when loaded from the cache.
    numba's cache does not see edits to a kernel in another file, so kernels call only their own file's kernels.
    """
    flags = {"reassoc", "contract", "arcp", "nsz"}
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath=flags, forceinline=True)(function)
    # numba caches beside the source, or else in the user's cache folder. With neither writable, each run compiles.
    with suppress(RuntimeError, AttributeError):
        compiled.enable_caching()
    return cast(_Function, compiled)
