"""Calibration, population models and estimates, made again under each replicate weight and without each item group."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline.estimation import Refits, Tables
from naep_pipeline.fitting import AssessmentFit, FitOptions, WarmStart, fit_assessment
from naep_pipeline.parallel import map_tasks, threads
from naep_pipeline.total_error.item_groups import item_groups
from naep_pipeline.total_error.options import TotalErrorOptions


class _Case(NamedTuple):
    name: str
    weight: Floats
    left_out: Booleans


@threads()
def refit_estimates(
    tables: Tables,
    fit: AssessmentFit,
    options: TotalErrorOptions | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Refits:
    """Jackknife the whole analysis, over the design's replicates of students and over groups of items.

    Parameters
    ----------
    tables : Tables
        The rows to estimate.
    fit : AssessmentFit
        What gave their plausible values. Its reporting scales keep their constants.
    options : TotalErrorOptions, optional
        The keys of `[total_error]`.
    progress : callable, optional
        Hears how many refits are done, and how many there are.

    Returns
    -------
    Refits
        What `comparison.tabulate` needs to report total error.
    """
    assessment, calibration = fit.assessment, fit.calibration
    if calibration is None:
        raise InputError("Total error refits the items, and these plausible values came with the data.")
    if fit.link is not None:  # what the anchors do to a linked year's metric is linking error, and counts there
        calibration = replace(calibration, is_fixed=np.zeros_like(calibration.is_fixed))
    groups = item_groups(assessment, options or TotalErrorOptions())
    pinned = fit.options.model_copy(update={"scales": fit.plausible_values.pinned(fit.options.scales)})
    estimate = partial(_estimate, tables, pinned, WarmStart.of(assessment, calibration, pinned))

    full_weight, no_items = assessment.sample.weight, np.zeros(len(assessment.items), dtype=bool)
    cases = [_Case("the full sample", full_weight, no_items)]
    cases += [_Case(f"replicate {r}", weight, no_items) for r, weight in enumerate(tables.replicates.weights.T, 1)]
    n_weights = len(cases)
    cases += [_Case(f"item group {g}", full_weight, left_out) for g, left_out in enumerate(groups, 1)]
    columns = np.array(map_tasks(estimate, [partial(_Case, *case) for case in cases], progress)).T
    return Refits(columns[:, 0], columns[:, 1:n_weights], columns[:, n_weights:])


def _estimate(tables: Tables, options: FitOptions, start: WarmStart, case: _Case) -> Floats:
    whole = tables.assessment
    responses = whole.responses * np.where(case.left_out, np.nan, 1).astype(np.float32)
    assessment = replace(whole, responses=responses, sample=replace(whole.sample, weight=case.weight))
    try:
        refit = fit_assessment(assessment, options, start=start)
    except InputError as error:
        raise type(error)(f"For [total_error], the refit for {case.name} failed. {error}") from None
    return tables.point_estimates(refit.plausible_values.values, case.weight)
