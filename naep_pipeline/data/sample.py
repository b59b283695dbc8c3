"""The design columns, checked against the declared design."""

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.data.assessment import Sample
from naep_pipeline.data.checks.weights import (
    refuse_cut_short,
    refuse_stray_replicates,
    refuse_swamping,
    refuse_unbalanced,
)
from naep_pipeline.data.options import DesignOptions
from naep_pipeline.data.problems import Problems
from naep_pipeline.data.readers.table import Table
from naep_pipeline.data.selection import Selection

_COLUMNS_AT_ONCE = 8  # a cache line
_INSPECTED = 2_000  # students of each jurisdiction, evenly spread
_MOVED = 0.04  # less than this is only the re-adjustment of a student whom no replicate touches
_FITS = (0.7, 1.4)
_FITS_LOOSELY = (0.4, 2.5)  # one jurisdiction among several, or a bootstrap


def read_sample(
    table: Table, chosen: Selection, design: DesignOptions, jurisdiction: pd.Categorical, problems: Problems
) -> Sample:
    """Read the weights and the design's codes, and check the replicates once the weights are sound."""
    earlier_faults, names = len(problems), chosen.single
    weight = _weights(table, [names["weight"]], problems)[:, 0] if "weight" in names else np.ones(len(table))
    replicates = _weights(table, chosen.replicates, problems) if chosen.replicates else None
    if len(problems) == earlier_faults and "weight" in names and names["weight"] not in chosen.as_given:
        with problems.noted():
            refuse_swamping(table, names["weight"], weight, jurisdiction)
    weights_are_sound = len(problems) == earlier_faults and ("weight" in names or not design.weight)

    codes: dict[str, Integers] = {}
    for role in (role for role in ("school", "stratum", "unit") if role in names):
        codes[role] = table[names[role]].groups()[0].astype(np.int64)
        with problems.noted():
            table.refuse(names[role], codes[role] < 0, f"Give every student a {role}.")
    if "school" in codes:  # ids may restart in each jurisdiction
        jurisdiction_and_school = jurisdiction.codes.astype(np.int64) * len(table) + codes["school"]
        codes["school"] = np.unique(jurisdiction_and_school, return_inverse=True)[1]
    sample = Sample(weight, replicates, **codes)

    if replicates is not None and weights_are_sound:
        with problems.noted():
            _check_replicates(weight, replicates, design, jurisdiction)
            if chosen.as_given.isdisjoint(chosen.replicates):
                refuse_stray_replicates(table, chosen.replicates, weight, replicates)
                refuse_cut_short(table, chosen.replicates, sample, jurisdiction)
                if design.replication_method in ("brr", "fay"):
                    fully_balanced = design.programme is not None and design.programme.fully_balanced
                    refuse_unbalanced(chosen.replicates, sample, jurisdiction, fully_balanced)
    return sample


def read_matrix(table: Table, names: list[str], if_missing: str, problems: Problems) -> Floats:
    """`(n_students, n_names)` numbers. Only the first faulty column is named, as the rest tend to share its fault."""
    matrix = np.ones((len(table), len(names)))
    with problems.noted():
        for start in range(0, len(names), _COLUMNS_AT_ONCE):
            block = slice(start, start + _COLUMNS_AT_ONCE)
            matrix[:, block] = np.array([table.numbers(name, if_missing) for name in names[block]]).T
    return matrix


def _weights(table: Table, names: list[str], problems: Problems) -> Floats:
    weights = read_matrix(table, names, "Give every student a weight; a full weight of 0 leaves one out.", problems)
    with problems.noted():
        for column in np.flatnonzero(weights.min(axis=0) < 0):
            table.refuse(names[column], weights[:, column] < 0, "A weight cannot be negative. Correct it.")
    return weights


def _check_replicates(weight: Floats, replicates: Floats, design: DesignOptions, jurisdiction: pd.Categorical) -> None:
    """Under every method, multiplier · Σ_r (w_r / w - 1)² is about 1 for a student whose weight the replicates move.

    That is the variance of a total to which only this student adds. Medians allow for re-adjusted weights, triples
    and certainty units. A `multiplier` in the spec is taken on trust.
    """
    method = design.replication_method
    count = replicates.shape[1]
    for column in np.flatnonzero(~replicates.any(axis=0)):
        raise InputError(f"Replicate weight {column + 1} of {count} is 0 for every student. Check its column.")
    if design.multiplier or not method:
        return
    multiplier = design.usual_multiplier(count)
    _check_factors(weight, replicates, np.arange(len(weight)), method, multiplier, jurisdiction=None)
    if len(jurisdiction.categories) > 1:
        for code, name in enumerate(jurisdiction.categories):
            _check_factors(weight, replicates, np.flatnonzero(jurisdiction.codes == code), method, multiplier, name)


def _check_factors(
    weight: Floats, replicates: Floats, rows: Integers, method: str, multiplier: float, jurisdiction: str | None
) -> None:
    """Check the ratios of replicate to full weight in these rows: one jurisdiction's, or the whole sample's."""
    count, whole_sample = replicates.shape[1], jurisdiction is None
    place = "" if whole_sample else f" of {jurisdiction}"
    where = f'The {count} replicate weights{place} do not fit method = "{method}"'
    rows = rows[:: 1 + len(rows) // _INSPECTED]
    factors = replicates[rows] / weight[rows, None]
    squares = np.square(factors - 1).sum(axis=1)
    moved = squares > _MOVED
    if not moved.any():
        if whole_sample:
            raise InputError(f"{where}: they hardly differ from the full weight. Check [design] replicate_weights.")
        return  # a census
    variance = multiplier * np.median(squares[moved])
    low, high = _FITS if whole_sample and method != "bootstrap" else _FITS_LOOSELY
    fits = low < variance < high
    # Both jackknives have a variance of 1, but only the paired one doubles a weight.
    share_raised = np.mean(factors[moved].max(axis=1) > 1.25)
    paired_as_single = method == "jk1" and count > 8 and share_raised > 0.3
    single_as_paired = method == "jk2" and share_raised < 0.1
    if not fits or (whole_sample and (paired_as_single or single_as_paired)):
        smallest, largest = np.median(factors[moved].min(axis=1)), np.median(factors[moved].max(axis=1))
        effect = "" if fits else f", so variances would be {variance:.2g} times their size"
        raise InputError(
            f"{where}: a typical student's run from {smallest:.2g} to {largest:.2g} times the full weight{effect}. "
            "Check method, fay_factor and weight under [design], or state the survey's own multiplier there."
        )
