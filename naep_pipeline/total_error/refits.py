"""Calibration, population models and estimates, made again under each replicate weight and without each item group."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline.calibration import Calibration, CalibrationOptions, calibrate
from naep_pipeline.conditioning import ConditioningSet
from naep_pipeline.data import Assessment
from naep_pipeline.estimation import Refits, Tables
from naep_pipeline.imputation import ScaleOptions, to_reporting_scale
from naep_pipeline.imputation.draws import draw_smoothly
from naep_pipeline.imputation.impute import condition, fit_model, jurisdiction_seed
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent.populations.regression import RegressionParameters as Parameters
from naep_pipeline.latent_regression import PopulationModelOptions
from naep_pipeline.linking import link_constants
from naep_pipeline.parallel import map_tasks, map_threads, threads
from naep_pipeline.total_error.item_groups import item_groups
from naep_pipeline.total_error.options import TotalErrorOptions

_TOLERANCE = 2e-4  # a hundredth or less of what a replicate moves


@threads()
def refit_estimates(
    tables: Tables,
    calibration: Calibration,
    scales: Mapping[str, ScaleOptions],
    options: TotalErrorOptions | None = None,
    *,
    calibration_options: CalibrationOptions | None = None,
    model: PopulationModelOptions | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
) -> Refits:
    """Return what `comparison.tabulate` needs to report total error for the rows of `tables`.

    scales: each scale's `slope` and `intercept`, and its `weight` in the composite.
    """
    assessment, model = tables.assessment, model or PopulationModelOptions()
    groups = item_groups(assessment, options or TotalErrorOptions())
    quick = {"fixed": None, "standard_errors": False}
    analysis = _Analysis(
        tables,
        calibration,
        (calibration_options or CalibrationOptions()).model_copy(update=quick),
        model.model_copy(update={"tolerance": max(model.tolerance, _TOLERANCE)}),
        scales,
        seed,
    )
    weight, nothing = assessment.sample.weight, np.zeros(len(assessment.items), dtype=bool)
    items = analysis.recalibrate(weight, nothing)
    analysis = replace(analysis, calibration=replace(calibration, parameters=items))

    def start(part: Assessment) -> tuple[ConditioningSet, Parameters]:
        conditioning = condition(part, items, model, tables.report.terms)
        return conditioning, fit_model(part, items, conditioning, model).parameters

    starts = map_threads(lambda rows: start(assessment.select(rows)), assessment.jurisdictions().values())
    cases = [("the full sample", weight, nothing)]
    cases += [(f"replicate {r}", own, nothing) for r, own in enumerate(tables.replicates.weights.T, 1)]
    cases += [(f"item group {g}", weight, left_out) for g, left_out in enumerate(groups, 1)]
    columns = np.array(
        map_tasks(partial(analysis.estimate, starts), [partial(tuple, case) for case in cases], progress)
    ).T
    split = len(cases) - len(groups)
    return Refits(columns[:, 0], columns[:, 1:split], columns[:, split:])


@dataclass(frozen=True, eq=False)
class _Analysis:
    tables: Tables
    calibration: Calibration
    calibration_options: CalibrationOptions
    model: PopulationModelOptions
    scales: Mapping[str, ScaleOptions]
    seed: int

    def estimate(self, starts: list[tuple[ConditioningSet, Parameters]], case: tuple) -> Floats:
        """Every refit draws the same random numbers, so only the weights, items and models move its estimates."""
        name, weight, left_out = case
        assessment = self.tables.assessment
        assessment = replace(assessment, responses=assessment.responses * np.where(left_out, np.nan, 1).astype("f4"))
        count = next(iter(self.tables.values.values())).shape[1]
        theta: dict[str, Floats] = {}
        try:
            items = self.recalibrate(weight, left_out)
            for (place, rows), (conditioning, start) in zip(assessment.jurisdictions().items(), starts, strict=True):
                fit = fit_model(
                    assessment.select(rows), items, conditioning, self.model, weights=weight[rows], start=start
                )
                drawn = draw_smoothly(fit, count, seed=jurisdiction_seed(self.seed, place))
                for scale, values in zip(fit.scales, drawn, strict=True):
                    theta.setdefault(scale, np.empty((len(assessment), count)))[rows] = values
        except InputError as error:
            raise type(error)(f"For [total_error], the refit for {name} failed. {error}") from None
        return self.tables.point_estimates(to_reporting_scale(theta, self.scales).values, weight)

    def recalibrate(self, weight: Floats, left_out: Booleans) -> ItemParameters:
        """New parameters on the run's own metric: held there by fixed items, or else linked back to it."""
        assessment, base, fixed = self.tables.assessment, self.calibration.parameters, self.calibration.is_fixed
        if (fixed | left_out).all():
            return base
        new = calibrate(
            assessment.calibration_responses,
            assessment.items[~left_out],
            self.calibration_options,
            weights=weight,
            populations=assessment.jurisdiction,
            fixed=base[fixed & ~left_out] if (fixed & ~left_out).any() else None,
            start=self.calibration,
        )
        parts = [base[left_out]]
        for scale in new.fits:
            own = new.parameters.scales == scale
            part = new.parameters[own]
            parts.append(
                part if new.is_fixed[own].any() else part.transform(*link_constants(part, base, "stocking-lord"))
            )
        return ItemParameters.concatenate(parts).select(base.names)
