"""Undeclared codes for missing data, such as 99 or -9, among measurements and plausible values."""

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.data.readers.table import Table

_POWERS = 10.0 ** np.arange(2, 10)
_HIGH = np.r_[
    7:10,
    (_POWERS[:, None] - [1, 2, 3, 4, 5, 6, 0.1, 0.01, 0.001, 0.0001]).ravel(),  # 94 to 99, 99.9, 994 to 999, …
    (_POWERS - 1) / 9 * 7,
    (_POWERS - 1) / 9 * 8,
]
_USUAL = np.unique(np.r_[_HIGH, -_HIGH, -6:0].astype(np.float32))
_GROUP_SHARE = 0.3
_MOST_CODES = 8  # of one variable
_MANY_VALUES = 100  # from here on, a variable is too fine for one value to be much commoner than the rest


def refuse_codes(table: Table, name: str, numbers: Floats, plausible_values: bool = False) -> None:
    """Refuse values that stand apart from a column's other numbers as codes do, whatever their labels say."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    code_like = _like_codes(values, plausible_values)
    if code_like.all():
        return
    at_top = _set_apart(values, counts, code_like & (values > 0))
    at_bottom = _set_apart(-values[::-1], counts[::-1], (code_like & (values <= 0))[::-1])[::-1]
    codes = values[at_top | at_bottom | _heaped(values, counts, code_like)]
    if not len(codes):
        return
    coded = np.isin(numbers, codes)
    remedy = f"If it marks missing data, list it under [data] missing, as in missing = {{ {name} = [CODE] }}."
    table.refuse(
        name,
        coded,
        f"That looks like a code, as the other values run from {np.nanmin(numbers[~coded]):.4g} to "
        f"{np.nanmax(numbers[~coded]):.4g}. "
        f"{'Leave out the students without plausible values under [data] keep.' if plausible_values else remedy} "
        f'If it is a real value, set [data] as_given = ["{name}"].',
    )


def refuse_mixed_metrics(names: list[str], values: Floats) -> None:
    """A scale's plausible values are draws from one distribution. values: `(n_values, n_students)`."""
    spreads = values.std(axis=1)
    if values.shape[1] >= _MANY_VALUES and spreads.max() > 2 * spreads.min():
        wide, narrow = names[spreads.argmax()], names[spreads.argmin()]
        raise InputError(
            f"The plausible values {wide} and {narrow} have the SDs {spreads.max():.3g} and {spreads.min():.3g}, so "
            f'they are not on one scale. Check them or, if they are right, set [data] as_given = ["{narrow}"].'
        )


def _like_codes(values: Floats, plausible_values: bool) -> Booleans:
    """Which values are among those in common use as codes. Among plausible values, 0 is one too."""
    code_like = np.abs(values - np.rint(values)) < 0.11  # a quick first cut
    near_whole = values[code_like]
    code_like[code_like] = np.isin(near_whole.astype(np.float32), _USUAL) | ((near_whole == 0) & plausible_values)
    if 9 not in values:  # 7 and 8 are codes only beside it
        code_like &= (values != 7) & (values != 8)
    return code_like


def _set_apart(values: Floats, counts: Integers, code_like: Booleans) -> Booleans:
    """Which of the ascending distinct values are the few at the top that a gap sets apart from the rest."""
    apart, total = np.zeros(len(values), bool), counts.sum()
    for first in range(max(len(values) - _MOST_CODES, 1), len(values)):  # the lowest of the suspected codes
        rest, gap, students = values[:first], values[first] - values[first - 1], counts[first:].sum()
        if not code_like[first:].all():  # any value that recurs is a code, if it is far enough out
            recurs, far_out = counts[first:].max() >= 3, len(rest) > 2 and gap > 5 * np.ptp(rest)
            apart[first:] |= recurs and far_out and students < total / 2
        elif students < _GROUP_SHARE * total or abs(values[first]) >= 9:  # else it is a group, such as grade 8
            usual_step = np.median(np.diff(rest)) if len(rest) > 1 else 1.0
            sd = max(float(np.sqrt(np.cov(rest, fweights=counts[:first], ddof=0))), 1e-12)
            is_common = students >= max(5, total / 100) and 2 < len(rest) <= _MANY_VALUES
            is_outlying = gap / usual_step >= 4 and gap / sd > (1 if students > 1 else 3)
            apart[first:] |= (is_common and gap / usual_step >= 2) or is_outlying
    return apart


def _heaped(values: Floats, counts: Integers, code_like: Booleans) -> Booleans:
    """Codes of 77 and up that are far commoner than any other value of a fine variable."""
    if len(values) <= _MANY_VALUES:
        return np.zeros(len(values), bool)
    heaped = code_like & (np.abs(values) >= 77) & (counts >= 5 * counts[~code_like].max())
    # Scores also heap at a limit that they run into, so the highest must lie further out than ten steps below it span.
    heaped[-1] &= values[-1] - values[-2] > values[-2] - values[-12]
    return heaped
