"""Weights that would give plausible wrong numbers: one that swamps the sample, and replicates that are cut short."""

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline.data.assessment import Sample
from naep_pipeline.data.programmes import PROGRAMMES
from naep_pipeline.data.readers.table import Table

_FEWEST_WEIGHTS = 30  # among fewer, none is an outlier
_WEIGHT_GAP, _CERTAIN_GAP = 10, 200  # how many times the next weight; groups are oversampled up to a hundredfold
_SWAMPING_SHARE = 0.05
_LARGEST_FACTOR = 50  # of a replicate weight to the full weight; a bootstrap reaches about 10
_STEP = 0.05  # the least change of a weight that shows a replicate to reach its student
_MOST_UNMOVED = 0.025
_USUAL_HALF_SAMPLES = 80  # PISA's and PIAAC's


def refuse_swamping(table: Table, name: str, weight: Floats, jurisdiction: pd.Categorical) -> None:
    """Refuse a few weights that lie far above the rest and hold much of a jurisdiction's total."""
    for code, place in enumerate(jurisdiction.categories):
        inside = jurisdiction.codes == code
        ordered = np.sort(weight[inside])[::-1]
        if len(ordered) >= _FEWEST_WEIGHTS and (count := _swamping(ordered)):
            held, who = ordered[:count].sum(), "One student holds" if count == 1 else f"These {count} students hold"
            several = len(jurisdiction.categories) > 1
            locally = f", and {held / ordered.sum():.0%} of that of jurisdiction {place}" if several else ""
            table.refuse(
                name,
                inside & (weight >= ordered[count - 1]),
                f"{who} {held / weight.sum():.0%} of the weight{locally}, where "
                f"the median is {np.median(ordered):.4g}. Correct it or, if it is right, set "
                f'[data] as_given = ["{name}"].',
            )


def _swamping(ordered: Floats) -> int:
    """How many of these falling weights swamp the rest."""
    shares = ordered / ordered.sum()
    alone = np.count_nonzero((shares > _SWAMPING_SHARE) & (ordered > _WEIGHT_GAP * np.median(ordered)))
    # Together, the largest few may do so too, where a gap sets them apart from the next.
    few = np.arange(1, len(ordered) // 10 + 1)
    gap_to_next = ordered[few - 1] / ordered[few]
    least_gap = np.where(few <= 1 + len(ordered) // 100, _WEIGHT_GAP, _CERTAIN_GAP)
    together = (gap_to_next > least_gap) & (shares.cumsum()[few - 1] > _SWAMPING_SHARE)
    return int(few[together].max(initial=alone))


def refuse_stray_replicates(table: Table, names: list[str], weight: Floats, replicates: Floats) -> None:
    """Refuse a student whose replicate weights cannot belong to the full weight."""
    largest, meant = replicates.max(axis=1), f'If that is meant, set [data] as_given = ["{names[0]}"].'
    table.refuse(names[0], largest == 0, f"So are the student's other replicate weights. Restore them. {meant}")
    for row in np.flatnonzero((largest > _LARGEST_FACTOR * weight) & (largest > weight.max()))[:1]:
        fault = f"The full weight is only {weight[row]:.4g}. Correct one of them. {meant}"
        table.refuse(names[replicates[row].argmax()], np.arange(len(weight)) == row, fault)


def refuse_cut_short(table: Table, names: list[str], sample: Sample, jurisdiction: pd.Categorical) -> None:
    """A jackknife that lacks its last replicates leaves their strata unmoved, and their variance out.

    A jurisdiction that no replicate moves is a census, and a stratum of one school was taken with certainty.
    """
    assert sample.replicate_weights is not None
    weights, places = sample.replicate_weights, jurisdiction.codes.astype(np.int64)
    moved = (weights.max(axis=1) > (1 + _STEP) * sample.weight) | (weights.min(axis=1) < (1 - _STEP) * sample.weight)
    sampled = (np.bincount(places, moved) > 0)[places]
    unmoved = sampled & ~moved
    if sample.stratum is not None and sample.school is not None and unmoved.any():
        schools = pd.Series(sample.school).groupby([places, sample.stratum]).transform("nunique")
        unmoved &= schools.to_numpy() > 1
    if (share := unmoved.sum() / max(sampled.sum(), 1)) > _MOST_UNMOVED:
        raise InputError(
            f"None of the {len(names)} replicate weights, {names[0]} to {names[-1]}, changes the weight of {share:.0%} "
            f"of the students, first in {table.place(int(unmoved.argmax()))}, so standard errors would be too small. "
            "Check that no replicate is missing from the file or from [design] replicate_weights. If those students "
            f'were taken with certainty, set [data] as_given = ["{names[0]}"].'
        )


def refuse_unbalanced(names: list[str], sample: Sample, jurisdiction: pd.Categorical, fully_balanced: bool) -> None:
    """R balanced half-samples tell at most R contrasts apart. With more, some replicates are missing.

    fully_balanced: whether the contrasts must be orthogonal too.
    """
    assert sample.replicate_weights is not None
    if len(names) >= _USUAL_HALF_SAMPLES:
        return
    # The first 40 of PISA's are balanced too, so only their names show that the rest are missing.
    known_series = any(names[0].lower().startswith(programme.half_samples) for programme in PROGRAMMES)
    for code in range(len(jurisdiction.categories)):
        rows = np.flatnonzero(jurisdiction.codes == code)
        raised = sample.replicate_weights[rows] > sample.weight[rows, None]
        # The two halves of a stratum have opposite patterns, which become one when taken relative to replicate 1.
        patterns, students = np.unique(raised ^ raised[:, :1], axis=0, return_counts=True)
        contrasts = np.where(patterns[students >= 3], 1, -1)
        first = contrasts[: len(names)]
        products = (first @ first.T)[np.triu_indices(len(first), 1)]
        orthogonal = np.count_nonzero(products) <= len(products) / 50
        if known_series or len(contrasts) > len(names) or (fully_balanced and not orthogonal):
            raise InputError(
                f"The {len(names)} replicate weights, {names[0]} to {names[-1]}, are not a whole, balanced set of "
                "half-samples. Check that no replicate is missing from the file or from [design] replicate_weights. "
                f'If they are all that there are, set [data] as_given = ["{names[0]}"].'
            )
