"""The background of students without responses, as the population model should see it.

An absent student leaves the questionnaire blank too. As a category of its own, "missing" would then have a coefficient
that few or no responses inform, and its wild draws would pass into every table. So would that of a group in which
nobody responded. Such values are taken from a student who did respond (a hot deck), for conditioning only.
"""

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Integers
from naep_pipeline.data import Assessment

_GOLDEN = (np.sqrt(5) - 1) / 2  # its multiples spread evenly over 0 to 1, in no order that the data could share


def borrowed_background(assessment: Assessment) -> pd.DataFrame:
    """`assessment.students`, with each absent student's blanks and unmeasured groups filled in from one donor."""
    students, responded = assessment.students, assessment.responded
    absent = np.flatnonzero(~responded)
    if not len(absent) or not responded.any():
        return students
    donors, filled = _donors(assessment, absent), {}
    for name, column in students.items():
        if column.dtype.kind == "f":
            unknown = np.isnan(column.to_numpy()[absent])
        else:
            codes = pd.Categorical(column).codes.astype(np.intp) + 1
            measured = np.bincount(codes, responded) > 0
            unknown = (codes[absent] == 0) | ~measured[codes[absent]]
        source = np.arange(len(students))
        source[absent[unknown]] = donors[unknown]
        filled[name] = column.array.take(source) if unknown.any() else column.array
    return pd.DataFrame(filled, students.index, copy=False)


def _donors(assessment: Assessment, absent: Integers) -> Integers:
    """A schoolmate with responses or, failing one, any student with responses, chosen in proportion to weight."""
    sample = assessment.sample
    school = np.zeros(len(assessment), np.int64) if sample.school is None else sample.school
    pool = np.flatnonzero(assessment.responded)
    pool = pool[np.argsort(school[pool], kind="stable")]
    cumulative = np.r_[0, sample.weight[pool].cumsum()]
    start, stop = (school[pool].searchsorted(school[absent], side) for side in ("left", "right"))
    alone = start == stop
    start[alone], stop[alone] = 0, len(pool)
    fraction = _GOLDEN * np.arange(1, len(absent) + 1) % 1
    drawn = cumulative[start] + fraction * (cumulative[stop] - cumulative[start])
    return pool[np.clip(cumulative.searchsorted(drawn) - 1, start, stop - 1)]
