"""Calibrate or link, impute, and scale."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline._core.summary import Summarised
from naep_pipeline.calibration import Calibration
from naep_pipeline.calibration.calibrate import calibrate_assessment
from naep_pipeline.data import Assessment
from naep_pipeline.fitting.options import FitOptions
from naep_pipeline.fitting.warm_start import WarmStart
from naep_pipeline.imputation import Imputation, PlausibleValues, impute, to_reporting_scale
from naep_pipeline.items import ItemParameters
from naep_pipeline.parallel import threads
from naep_pipeline.trend import EarlierYear, YearLink, link_year

Progress = Callable[[int, int], None]
RunStage = Callable[[str, Callable[[Progress | None], Any]], Any]
"""Takes a stage's name and what computes it, and returns its result: so a caller can time it, or reuse a saved one."""


@dataclass(frozen=True, eq=False, repr=False)
class AssessmentFit(Summarised):
    """An assessment with its fitted models and plausible values.

    Attributes
    ----------
    assessment : Assessment
        The data.
    options : FitOptions
        How they were fitted.
    calibration : Calibration or None
        None where the data held the plausible values.
    imputation : Imputation or None
        The values on the items' metric, with a summary of the population models. None likewise, and in a refit.
    plausible_values : PlausibleValues
        On the reporting scales.
    link : YearLink or None
        To the year before.
    """

    assessment: Assessment
    options: FitOptions
    calibration: Calibration | None
    imputation: Imputation | None
    plausible_values: PlausibleValues
    link: YearLink | None = None

    def _summary(self) -> str:
        return self.plausible_values._summary()

    def _main_table(self) -> pd.DataFrame:
        return self.plausible_values._main_table()


@threads()
def fit_assessment(
    assessment: Assessment,
    options: FitOptions | None = None,
    *,
    fixed: ItemParameters | None = None,
    calibration: Calibration | None = None,
    earlier: AssessmentFit | None = None,
    start: WarmStart | None = None,
    run_stage: RunStage = lambda name, compute: compute(None),
) -> AssessmentFit:
    """Calibrate the items, draw each jurisdiction's plausible values, and put them on the reporting scales.

    Values that came with the data are only put on the scales. At most one of `fixed`, `calibration`, `earlier` and
    `start` may be given, since each settles the items' metric.

    Parameters
    ----------
    assessment : Assessment
        The students, their responses and their weights.
    options : FitOptions, optional
        Of each stage.
    fixed : ItemParameters, optional
        Items to hold, in place of `options.calibration.fixed`.
    calibration : Calibration, optional
        To use as it is.
    earlier : AssessmentFit, optional
        Of the year before, whose reporting scales this year is linked to.
    start : WarmStart, optional
        From a fit to the same students. The result is a refit, which differs from others by its data alone.
    run_stage : callable, optional
        Runs the stages "link", "calibration" and "imputation".

    Returns
    -------
    AssessmentFit
    """
    options = options or FitOptions()
    given = {"fixed": fixed, "calibration": calibration, "earlier": earlier, "start": start}
    if len(named := [name for name, value in given.items() if value is not None]) > 1:
        raise InputError(f"{' and '.join(named)} would each set the items' metric. Give one of them.")
    if assessment.supplied_values and named and earlier is None:
        raise InputError(f"The plausible values came with the data, so no item is fitted. Leave out `{named[0]}`.")

    link = imputation = None
    if earlier is not None:
        year = _as_earlier_year(earlier)
        link = run_stage(
            "link", lambda _: link_year(year, assessment, options.scales, options.trend, options.calibration)
        )
        calibration = link.calibration

    scales = link.scales if link else options.scales
    if assessment.supplied_values:
        theta = assessment.supplied_values
    elif start is not None:
        calibration = start.recalibrate(assessment, options)
        theta = start.redraw(assessment, calibration.parameters, options)
    else:
        calibration = calibration or run_stage(
            "calibration", lambda _: calibrate_assessment(assessment, options.calibration, fixed=fixed)
        )
        matched = [name for name, scale in scales.items() if scale.sd]
        imputation = run_stage("imputation", partial(_impute, assessment, options, calibration, matched=matched))
        imputation = imputation.of_model(assessment.students.columns, options.conditioning, options.key_terms)
        theta = imputation.theta

    values = to_reporting_scale(theta, scales, assessment.sample.weight)
    return AssessmentFit(assessment, options, calibration, imputation, values, link)


def _impute(
    assessment: Assessment,
    options: FitOptions,
    items: Calibration | ItemParameters,
    progress: Progress | None = None,
    matched: Collection[str] = (),
) -> Imputation:
    model, draws, terms = options.conditioning, options.plausible_values, options.key_terms
    return impute(
        assessment, items, model, draws, key_terms=terms, matched=matched, seed=options.seed, progress=progress
    )


def _as_earlier_year(fit: AssessmentFit) -> EarlierYear:
    def redraw(parameters: ItemParameters) -> dict[str, Floats]:
        """With the same random numbers as the first time, so that their noise stays out of the link."""
        return _impute(fit.assessment, fit.options, parameters).theta

    if fit.calibration is None:
        return EarlierYear(fit.assessment, None, fit.assessment.supplied_values, fit.plausible_values.constants, redraw)
    if fit.imputation is None:
        raise InputError("`earlier` is a refit, which no year can be linked to. Give the fit that it started from.")
    was_concurrent = fit.link is not None and fit.options.trend.method == "concurrent"
    alone = not (was_concurrent or fit.calibration.is_fixed.any())
    constants = fit.plausible_values.constants
    return EarlierYear(fit.assessment, fit.calibration, fit.imputation.theta, constants, redraw, alone)
