"""Safeguarded Anderson acceleration, which the engine's EM runs under."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from naep_pipeline._core.compiled import Floats

_MEMORY = 12
_MOST_HALVINGS = 8
_LONGEST_LEAP = 2.0


class Update(NamedTuple):
    """At one point: the plain `step` from it, the `merit` by which leaps to it are judged, and a figure to `trace`."""

    step: Floats
    merit: float
    trace: float


@dataclass(frozen=True)
class FixedPoint:
    """`point` is the last one that the update saw. `distance` estimates how far it still is from the optimum."""

    point: Floats
    converged: bool
    iterations: int
    distance: float
    trace: tuple[float, ...]


def find_fixed_point(
    update: Callable[[Floats], Update],
    start: Floats,
    *,
    tolerance: float,
    max_iterations: int,
    slack: float,
) -> FixedPoint:
    """Find where `update` steps no further (Walker and Ni, 2011).

    A leap that lowers the merit by more than `slack` gives way to the plain step, halved until it passes. A slow EM
    takes tiny steps far from its optimum, so convergence needs the extrapolated leap to be under `tolerance` too.
    """
    point = start
    step, merit, traced = update(point)
    trace, iterations = [traced], 1
    moves, changes = np.zeros((2, _MEMORY, len(start)))
    remembered, was_close = 0, False
    while True:
        leap = step + _extrapolation(step, moves[:remembered], changes[:remembered])
        longest = np.abs(leap).max(initial=0)
        distance = float(max(longest, np.abs(step).max(initial=0)))
        close = distance < tolerance
        converged = close and (was_close or remembered >= _MEMORY // 2 or distance < tolerance**2)
        if converged or iterations >= max_iterations or not np.isfinite(merit + distance):
            return FixedPoint(point, bool(converged and np.isfinite(merit)), iterations, distance, tuple(trace))
        was_close = close
        if leap @ step <= 0:  # far from the optimum, extrapolation can run backward
            leap, longest, remembered = step, np.abs(step).max(), 0
        move = leap * min(1.0, _LONGEST_LEAP / longest)
        for attempt in range(_MOST_HALVINGS + 1):
            new_step, new_merit, traced = update(point + move)
            iterations += 1
            if new_merit >= merit - slack or attempt == _MOST_HALVINGS:
                break
            move = move / 2 if attempt or not remembered else (step + move) / 2
            if attempt == 1 and remembered:
                move, remembered = step, 0
        moves[remembered % _MEMORY], changes[remembered % _MEMORY] = move, new_step - step
        remembered += 1
        point, step, merit = point + move, new_step, new_merit
        trace.append(traced)


def _extrapolation(step: Floats, moves: Floats, changes: Floats) -> Floats | float:
    """The mix of earlier moves that, to first order, cancels most of the present step."""
    if not len(moves):
        return 0.0
    gram = changes @ changes.T
    gram.flat[:: len(gram) + 1] = gram.diagonal() * (1 + 1e-9) + 1e-300
    mix = np.linalg.solve(gram, changes @ step)
    return -(mix @ moves + mix @ changes)
