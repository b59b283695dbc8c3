"""The original contrasts, kept as codes beside their components."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline.conditioning.contrasts import Block


@dataclass(frozen=True, eq=False)
class Candidates:
    """Every contrast of a conditioning set, numbered as the rows of its table, with those that may be promoted.

    Attributes
    ----------
    blocks : list of Block
        The contrasts.
    mean : ndarray
        Of each.
    r_squared : ndarray
        Of each on the components, or 0.
    is_eligible : ndarray
        False for one that is direct, constant or too rare.
    """

    blocks: list[Block]
    mean: Floats
    r_squared: Floats
    is_eligible: Booleans

    @cached_property
    def block_of(self) -> Integers:
        """Each contrast's block."""
        return np.repeat(np.arange(len(self.blocks)), [len(block.labels) for block in self.blocks])

    def select(self, rows: Integers) -> Self:
        """For these students."""
        blocks = [
            replace(block, code=block.code[rows], value=None if block.value is None else block.value[rows])
            for block in self.blocks
        ]
        return replace(self, blocks=blocks)

    def labels(self, contrasts: Sequence[int]) -> list[str]:
        """Of these contrasts."""
        return [block.labels[code] for block, code in map(self._place, contrasts)]

    def columns(self, contrasts: Sequence[int]) -> Floats:
        """`(n_students, len(contrasts))`, centred."""
        wanted = np.array(contrasts, dtype=np.intp)
        columns = np.tile(-self.mean[wanted], (len(self.blocks[0].code), 1))
        column_of = np.full(len(self.mean), -1)
        column_of[wanted] = np.arange(len(wanted))
        for number in np.unique(self.block_of[wanted]):
            block = self.blocks[number]
            column = np.append(column_of[self.block_of == number], -1)[block.code]  # a code of -1 has no contrast
            rows = np.flatnonzero(column >= 0)
            columns[rows, column[rows]] += 1 if block.value is None else block.value[rows]
        return columns

    def _place(self, contrast: int) -> tuple[Block, int]:
        number = self.block_of[contrast]
        return self.blocks[number], contrast - int(self.block_of.searchsorted(number))
