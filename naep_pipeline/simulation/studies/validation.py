"""Bias, interval coverage and false discoveries of the whole pipeline, over samples from one finite population."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from pydantic import Field

from naep_pipeline._core.compiled import Booleans
from naep_pipeline._core.options import Options
from naep_pipeline.calibration import CalibrationOptions
from naep_pipeline.calibration.calibrate import calibrate_assessment
from naep_pipeline.comparison import tabulate
from naep_pipeline.data import Assessment, DesignOptions
from naep_pipeline.direct_estimation import DirectOptions, estimate_directly
from naep_pipeline.estimation import ReportOptions, Tables
from naep_pipeline.fitting import FitOptions, fit_assessment
from naep_pipeline.imputation import COMPOSITE, PlausibleValueOptions, ScaleOptions
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent_regression import PopulationModelOptions
from naep_pipeline.simulation.booklets import make_items
from naep_pipeline.simulation.options import SCHOOL_SIZE, SimulationOptions
from naep_pipeline.simulation.population import (
    joined,
    jurisdiction_shifts,
    make_population,
    reporting_variables,
    scale_names,
    secondary_variables,
)
from naep_pipeline.simulation.sampling import draw_sample
from naep_pipeline.simulation.studies import Study
from naep_pipeline.simulation.studies.judging import PERCENTILES, SUBSCALE, UNRELATED, Judge, Row, Truth
from naep_pipeline.simulation.studies.targets import summarise
from naep_pipeline.total_error import TotalErrorOptions, refit_estimates

LEVELS = {"basic": -0.5, "proficient": 0.5}  # from the population's mean
_DESIGN = DesignOptions(method="jk2")


class ValidationOptions(Options):
    """Scores are θ itself, so errors are in population SDs. Every replication has new items."""

    assessment: SimulationOptions = Field(
        default=SimulationOptions(reporting_variables=4), description="The population and the sample."
    )
    population_seed: int = Field(default=0, ge=0, description="Of the population, which all replications share.")
    anchor_share: float = Field(
        default=0.5, gt=0, le=1, description="The share of items fixed at their true values, to hold the metric."
    )
    estimated_slope: float = Field(
        default=1.0, ge=0.1, le=4, description="Multiplies the slopes of the items that are not fixed."
    )
    conditioning: PopulationModelOptions = Field(default=PopulationModelOptions(), description="The population model.")
    plausible_values: PlausibleValueOptions = Field(
        default=PlausibleValueOptions(), description="How plausible values are drawn."
    )
    direct_estimation: DirectOptions | None = Field(
        default=None, description="Direct estimation, in place of plausible values."
    )
    total_error: TotalErrorOptions | None = Field(
        default=None, description="Standard errors that include model fitting and item sampling."
    )


def replicate(options: ValidationOptions, rng: np.random.Generator) -> pd.DataFrame:
    """A row for each estimate, gap and correlation, with its error, and for each family of true null hypotheses."""
    shape = options.assessment
    truth = _truth(shape, options.population_seed)
    items = make_items(shape, rng)
    is_anchor = _anchors(items, options)
    items.loc[~is_anchor, "a"] *= options.estimated_slope
    sample = draw_sample(truth.population, items, shape, rng)
    data, judge, pool = sample.to_assessment(), Judge(truth, sample), ItemParameters.from_frame(items)
    anchors = pool[is_anchor | _has_unused_score(data, pool)]

    report = ReportOptions(
        by=[*reporting_variables(shape), *UNRELATED],
        percentiles=list(PERCENTILES),
        achievement_levels=dict(truth.levels),
        level_scales=[COMPOSITE, SUBSCALE],
        compare=["mean"],
    )
    scales = dict.fromkeys(scale_names(shape.scales), ScaleOptions(weight=1 / shape.scales))
    if options.direct_estimation:
        parameters = calibrate_assessment(data, CalibrationOptions(), fixed=anchors).parameters
        tables = estimate_directly(data, parameters, _DESIGN, report, options.direct_estimation, scales)
        return _frame(list(judge.estimates(tables["direct_estimates"])), shape)

    secondary = secondary_variables(shape)
    fit_options = FitOptions(
        conditioning=options.conditioning.model_copy(
            update={"variables": (*secondary, *["Q*"] * bool(shape.questions))}
        ),
        key_terms=report.terms,
        plausible_values=options.plausible_values,
        seed=int(rng.integers(2**62)),
        scales=scales,
    )
    fit = fit_assessment(data, fit_options, fixed=anchors)
    values = fit.plausible_values.values
    judged = {scale: values[scale] for scale in (COMPOSITE, SUBSCALE)}
    refits = None
    if options.total_error:
        refits = refit_estimates(Tables(judged, data, _DESIGN, report), fit, options.total_error)
    tables = tabulate(judged, data, _DESIGN, report, refits)
    rows = [*judge.estimates(tables["estimates"]), *judge.gaps(tables["comparisons"])]
    return _frame([*rows, *judge.secondary_gaps(values, secondary), *judge.correlations(values)], shape)


@lru_cache(maxsize=32)  # the runner takes the conditions in turn, so it must hold the populations of all
def _truth(options: SimulationOptions, seed: int) -> Truth:
    rng = np.random.default_rng(seed)
    shifts = jurisdiction_shifts(options, rng) if options.jurisdictions > 1 else np.zeros(1)
    population = joined([make_population(options, rng, shift) for shift in shifts])
    coin, region = rng.integers(3, size=len(population.theta)), rng.integers(3, size=len(population.context))
    unrelated = [pd.Categorical.from_codes(codes, list("XYZ")) for codes in (coin, np.repeat(region, SCHOOL_SIZE))]
    variables = population.variables.assign(**dict(zip(UNRELATED, unrelated, strict=True)))
    levels = {name: options.location + cut for name, cut in LEVELS.items()}
    return Truth.of(replace(population, variables=variables), levels)


def _anchors(items: pd.DataFrame, options: ValidationOptions) -> Booleans:
    """Spread evenly through each subscale; but in a routed test its first items, so that the routes are calibrated."""
    of_scale, share = items.groupby("scale")["item"], options.anchor_share
    turn = of_scale.cumcount().to_numpy()
    if options.assessment.routes:
        return turn < share * of_scale.transform("size").to_numpy()
    return np.ceil(turn * share + share) > np.ceil(turn * share)


def _has_unused_score(data: Assessment, pool: ItemParameters) -> Booleans:
    """Such an item cannot be fitted."""
    scores = data.responses.to_numpy()
    return sum((scores == score).any(axis=0) for score in range(pool.max_score.max() + 1)) <= pool.max_score


def _frame(rows: list[Row], shape: SimulationOptions) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=Row._fields).assign(normal=not (shape.skew or shape.bimodality))


STUDY = Study(ValidationOptions, replicate, summarise)
