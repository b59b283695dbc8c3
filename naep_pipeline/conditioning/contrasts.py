"""Dummy coding, with missing as a category. Contrasts are kept as codes and spelled out a few students at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import product

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.data.limits import MAX_CONTRASTS

Term = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Block:
    """Contrasts of which a student has at most one: number `code`, or none if -1, with `value` or else 1."""

    term: Term
    labels: list[str]
    code: Integers
    value: Floats | None = None


def code_contrasts(
    background: pd.DataFrame, terms: Sequence[Term], continuous: set[str], weights: Floats
) -> list[Block]:
    """The commonest category is the reference; an interaction is the products of its main effects' contrasts."""

    @cache
    def main_effect(name: str) -> list[Block]:
        column = background[name]
        return _continuous(name, column, weights) if name in continuous else [_categorical(name, column)]

    blocks: list[Block] = []
    total = 0
    for term in terms:
        for parts in product(*map(main_effect, term)):
            blocks.append(reduce(_cross, parts))
            total += len(blocks[-1].labels)
            if total > MAX_CONTRASTS:
                widest = max(blocks, key=lambda block: len(block.labels))
                raise InputError(
                    f"The conditioning variables give over {MAX_CONTRASTS:,} contrasts, the limit; "
                    f"{' × '.join(widest.term)} alone gives {len(widest.labels):,}. "
                    "List such variables under [conditioning] continuous, or leave them out."
                )
    return blocks


def spell_out(blocks: Sequence[Block], rows: slice) -> Floats:
    """`(n_contrasts, n_students)` for these students."""
    students = np.arange(rows.stop - rows.start)
    matrix = np.zeros((sum(len(block.labels) for block in blocks) + 1, len(students)))
    end = len(matrix)
    for block in reversed(blocks):  # a code of -1 lands on the row before the block, which is then cleared
        start = end - len(block.labels)
        matrix[start + block.code[rows], students] = 1.0 if block.value is None else block.value[rows]
        matrix[start - 1] = 0.0
        end = start
    return matrix[1:]


def _categorical(name: str, column: pd.Series) -> Block:
    values = column.array if isinstance(column.dtype, pd.CategoricalDtype) else pd.Categorical(column)
    codes = values.codes.astype(np.intp) + 1
    counts = np.bincount(codes)
    if np.count_nonzero(counts) > 1:  # a constant keeps its one column, to be dropped and listed as such
        counts[counts.argmax()] = 0
    used = np.flatnonzero(counts)
    number = np.full(len(counts), -1, dtype=np.int32)
    number[used] = np.arange(len(used))
    labels = ["(missing)", *values.categories.tolist()]
    return Block((name,), [f"{name}={labels[code]}" for code in used], number[codes])


def _continuous(name: str, column: pd.Series, weights: Floats) -> list[Block]:
    """Standardised, with the mean in place of a missing value and a contrast that marks it."""
    values = pd.to_numeric(column, errors="coerce").to_numpy(float)
    missing = column.isna().to_numpy()
    wrong = ~missing & ~np.isfinite(values)
    if wrong.any():
        raise InputError(
            f"The continuous variable {name} has the value {column.iloc[wrong.argmax()]!r} for student "
            f"{column.index[wrong.argmax()]}. Give numbers, or take it off the continuous list."
        )
    known = np.where(missing, 0, weights)
    values = np.where(missing, 0, values)
    if known.any() and np.ptp(values[known > 0]):
        values = np.where(missing, 0, values - np.average(values, weights=known))
        values /= np.sqrt(np.average(values**2, weights=known))
    else:
        values[:] = 0
    blocks = [Block((name,), [name], np.zeros(len(values), dtype=np.int32), values)]
    if missing.any():
        blocks.append(Block((name,), [f"{name}=(missing)"], missing.astype(np.int32) - 1))
    return blocks


def _cross(left: Block, right: Block) -> Block:
    both = (left.code >= 0) & (right.code >= 0)
    width = len(right.labels)
    cells, number = np.unique(left.code[both].astype(np.int64) * width + right.code[both], return_inverse=True)
    code = np.full(len(both), -1, dtype=np.int32)
    code[both] = number
    values = [block.value for block in (left, right) if block.value is not None]
    labels = [f"{left.labels[cell // width]} × {right.labels[cell % width]}" for cell in cells]
    return Block(left.term + right.term, labels, code, np.prod(values, axis=0) if values else None)
