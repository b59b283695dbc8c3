"""Numbers that are no measurements: undeclared codes for missing data, and weights that swamp the sample."""

import numpy as np
import pandas as pd

from naep_pipeline.compiled import Floats
from naep_pipeline.data.table import Table

_NINES = 10.0 ** np.arange(2, 10)
_CODES = np.unique(
    [
        *range(7, 10),
        *(_NINES[:, None] - np.arange(1, 7)).ravel(),  # 94 to 99, 994 to 999, …
        *((_NINES - 1) / 9 * 7),
        *((_NINES - 1) / 9 * 8),
        *(_NINES - 0.1),
        *(_NINES - 0.01),
    ]
)
_CODES = np.unique(np.r_[_CODES, -_CODES, -np.arange(7.0)].astype(np.float32))
_MANY_VALUES = 100  # from here on, a variable is too fine for one value to be much commoner than the rest
_FEWEST_WEIGHTS = 30  # among fewer, none is an outlier
_WEIGHT_GAP = 10  # how many times the next weight
_SWAMPING_SHARE = 0.05
_LARGEST_FACTOR = 50  # of a replicate weight to the full weight; a bootstrap reaches about 10


def refuse_codes(table: Table, name: str, numbers: Floats, plausible_values: bool = False) -> None:
    """Refuse a usual code for missing data, such as 99 or -9, that stands apart from a column's other numbers."""
    coded = np.abs(numbers - np.rint(numbers)) < 0.11  # a quick first cut
    coded[coded] = np.isin(numbers[coded].astype(np.float32), _CODES if plausible_values else _CODES[_CODES != 0])
    if not coded.any() or len(others := numbers[~coded & ~np.isnan(numbers)]) < 2:
        return
    codes = [
        *_far_off(numbers[coded], others),
        *(-_far_off(-numbers[coded], -others)),
        *_heaped(numbers[coded], others),
    ]
    declare = (
        "Leave out the students without plausible values under [data] keep."
        if plausible_values
        else f"If it marks missing data, list it under [data] missing, as in missing = {{ {name} = [CODE] }}."
    )
    table.refuse(
        name,
        np.isin(numbers, codes),
        f"That looks like a code, as the other values have the mean {others.mean():.4g} and the SD {others.std():.3g}. "
        f'{declare} If it is a real value, set [data] as_given = ["{name}"].',
    )


def refuse_swamping(table: Table, name: str, weight: Floats, jurisdiction: pd.Categorical) -> None:
    """Refuse a few weights that lie far above the rest and hold much of a jurisdiction's total."""
    for code, place in enumerate(jurisdiction.categories):
        inside = jurisdiction.codes == code
        ordered = np.sort(weight[inside])[::-1]
        few = 1 + len(ordered) // 100 if len(ordered) >= _FEWEST_WEIGHTS else 0
        for count in np.flatnonzero(ordered[:few] > _WEIGHT_GAP * ordered[1 : few + 1]) + 1:
            held, who = ordered[:count].sum(), "One student holds" if count == 1 else f"These {count} students hold"
            if held > _SWAMPING_SHARE * ordered.sum():
                locally = f", and {held / ordered.sum():.0%} of that of jurisdiction {place}" * (
                    len(jurisdiction.categories) > 1
                )
                table.refuse(
                    name,
                    inside & (weight >= ordered[count - 1]),
                    f"{who} {held / weight.sum():.0%} of the weight{locally}, where the median weight is "
                    f'{np.median(ordered):.4g}. Correct it or, if it is right, set [data] as_given = ["{name}"].',
                )


def refuse_stray_replicates(table: Table, names: list[str], weight: Floats, replicates: Floats) -> None:
    """Refuse a student whose replicate weights cannot belong to the full weight."""
    largest, meant = replicates.max(axis=1), f'If that is meant, set [data] as_given = ["{names[0]}"].'
    table.refuse(names[0], largest == 0, f"So are the student's other replicate weights. Restore them. {meant}")
    for row in np.flatnonzero((largest > _LARGEST_FACTOR * weight) & (largest > weight.max()))[:1]:
        fault = f"The full weight is only {weight[row]:.4g}. Correct one of them. {meant}"
        table.refuse(names[replicates[row].argmax()], np.arange(len(weight)) == row, fault)


def _far_off(candidates: Floats, others: Floats) -> Floats:
    """Those above the other values and past a gap: one SD wide if the value recurs, or three if it does not."""
    values, counts = np.unique(candidates[candidates > others.max()], return_counts=True)
    if not len(values):
        return values
    distinct = np.unique(others)
    spacing = np.median(np.diff(distinct)) if len(distinct) > 1 else 1.0
    wide = np.maximum(np.where(counts > 1, 1, 3) * others.std(), 2 * spacing)
    return values[np.logical_or.accumulate(np.diff(values, prepend=others.max()) > wide)]


def _heaped(candidates: Floats, others: Floats) -> Floats:
    """Those of 77 and up that many more students have than have any other value. Scores heap at their limits."""
    values, counts = np.unique(candidates[np.abs(candidates) >= 77], return_counts=True)
    if counts.max(initial=0) < 5:
        return values[:0]
    frequencies = np.unique(others, return_counts=True)[1]
    return values[(counts >= 5 * frequencies.max()) & (len(frequencies) > _MANY_VALUES)]
