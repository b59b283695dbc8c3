"""The calibration stage: all populations together and, by default, all scales."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from naep_pipeline._core.alignment import aligned
from naep_pipeline._core.weights import relative_weights
from naep_pipeline.calibration.checks import check_parameter_count, check_populations_linked, populations_that_took
from naep_pipeline.calibration.fitting import fit_scales
from naep_pipeline.calibration.informative import read_prior
from naep_pipeline.calibration.inputs import Populations, item_names_of, read_fixed, split_scales
from naep_pipeline.calibration.options import CalibrationOptions
from naep_pipeline.calibration.priors import NormalPrior
from naep_pipeline.calibration.result import Calibration
from naep_pipeline.data import Assessment, check_estimable
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent.likelihood import score_matrix
from naep_pipeline.parallel import threads


@threads()
def calibrate(
    responses: pd.DataFrame,
    items: pd.DataFrame,
    options: CalibrationOptions | None = None,
    *,
    weights: ArrayLike | None = None,
    populations: ArrayLike | None = None,
    fixed: ItemParameters | None = None,
    prior: NormalPrior | None = None,
    start: Calibration | None = None,
) -> Calibration:
    """Estimate item parameters by weighted marginal maximum likelihood, with priors.

    It maximises `Σ_i w_i log ∫ Π_j P_j(x_ij | θ) g_p(i)(θ) dθ` plus the items' log priors, where θ has a dimension for
    each scale, and `g_p` is population p's distribution of it. On a scale without fixed items, all populations together
    get mean 0 and SD 1.

    Parameters
    ----------
    responses : DataFrame
        Scores, with a column for each item, and NaN where the item does not count.
    items : DataFrame
        The columns `item, model` and optionally `scale, options, max_score`.
    options : CalibrationOptions, optional
        The keys of `[calibration]`.
    weights : array_like, optional
        One for each student. Here and in `populations`, a Series is matched to `responses` by index.
    populations : array_like, optional
        A label for each student. Each label gets an ability distribution of its own.
    fixed : ItemParameters, optional
        Items held at these values, in place of `options.fixed`. They set the metric.
    prior : NormalPrior, optional
        An informative prior, in place of `options.informative`.
    start : Calibration, optional
        Of similar data, to start from. A scale with other items or models starts afresh.

    Returns
    -------
    Calibration

    Raises
    ------
    ConvergenceError
        If a scale's fit has not converged.

    References
    ----------
    Bock and Aitkin (1981), Psychometrika 46, 443-459. Mislevy (1986), Psychometrika 51, 177-195.
    """
    options = options or CalibrationOptions()
    weight = relative_weights(weights, responses.index)
    groups = Populations.of(aligned(populations, responses.index, "populations"), len(responses), options)
    if fixed is None and options.fixed is not None:
        fixed = read_fixed(options.fixed, items, options.D)
    names = item_names_of(items)
    scales = split_scales(score_matrix(responses, names), responses.index, items, fixed)
    if prior is None and options.informative is not None:
        prior = read_prior(options.informative, names)

    fitted = fit_scales(scales, groups, weight, options, prior, start)
    return fitted.calibration(np.isin(names, [] if fixed is None else fixed.names))


def calibrate_assessment(
    assessment: Assessment,
    options: CalibrationOptions | None = None,
    *,
    fixed: ItemParameters | None = None,
    start: Calibration | None = None,
) -> Calibration:
    """`calibrate` on an assessment's own responses, items, weights and jurisdictions."""
    students = {"weights": assessment.sample.weight, "populations": assessment.jurisdiction}
    return calibrate(assessment.calibration_responses, assessment.items, options, fixed=fixed, start=start, **students)


def check_calibration(
    responses: pd.DataFrame, items: pd.DataFrame, options: CalibrationOptions, populations: ArrayLike | None
) -> list[str]:
    """Raise what `calibrate` would before it fits. Return the scales that have fixed items."""
    fixed = None if options.fixed is None else read_fixed(options.fixed, items, options.D)
    check_estimable(responses, items, fixed=() if fixed is None else fixed.names)
    groups, names = Populations.of(populations, len(responses), options), item_names_of(items)
    scales = split_scales(score_matrix(responses, names), responses.index, items, fixed)
    for scale in scales:
        if len(groups.labels) > 1 or scale.is_fixed.any():
            takers = np.bincount(groups.codes, ~np.isnan(scale.scores).all(axis=0))
            check_populations_linked(scale, groups, populations_that_took(scale, groups), int(takers.argmax()))
    if options.standard_errors:
        counts = [scale.unknowns().parameter_numbers().max() + 1 + 2 * len(groups.labels) for scale in scales]
        check_parameter_count(sum(counts) if options.is_joint else max(counts))
    if options.informative is not None:  # whatever is wrong with features shows under the quickest learner too
        read_prior(options.informative.model_copy(update={"learner": "ridge"}), names)
    return [scale.scale for scale in scales if scale.is_fixed.any()]
