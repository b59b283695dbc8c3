"""Bias, interval coverage and false discoveries of the whole pipeline, over samples from one finite population."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from pydantic import Field

from naep_pipeline._core.options import Options
from naep_pipeline.calibration import CalibrationOptions
from naep_pipeline.calibration.calibrate import calibrate_assessment
from naep_pipeline.comparison import tabulate
from naep_pipeline.data import DesignOptions
from naep_pipeline.direct_estimation import DirectOptions, estimate_directly
from naep_pipeline.estimation import ReportOptions, Tables
from naep_pipeline.fitting import FitOptions, fit_assessment
from naep_pipeline.imputation import COMPOSITE, PlausibleValueOptions, ScaleOptions
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent_regression import PopulationModelOptions
from naep_pipeline.reporting.view import records
from naep_pipeline.simulation.booklets import make_items
from naep_pipeline.simulation.options import SCHOOL_SIZE, SimulationOptions
from naep_pipeline.simulation.population import Population, make_population, scale_names
from naep_pipeline.simulation.sampling import draw_sample
from naep_pipeline.simulation.studies import Study, monte_carlo
from naep_pipeline.simulation.truth import population_statistics
from naep_pipeline.total_error import TotalErrorOptions, refit_estimates

LEVELS = {"basic": -0.5, "proficient": 0.5}
UNRELATED = ["COIN", "REGION"]  # drawn at random for each student and for each school
_CELL = ["scale", "variable", "group", "statistic"]
_MEASURES = {"mean": "mean", "sd": "sd", "p10": "p10", "p90": "p90"} | {f"at_or_above_{x}": "level" for x in LEVELS}
_LARGE_GROUP = 200
_Truth = dict[tuple, float]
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
    """A row for each estimate and gap, with its error and coverage, and for each family of true null hypotheses."""
    shape = options.assessment
    population, truth = _population(shape, options.population_seed)
    items = make_items(shape, rng)
    data = draw_sample(population, items, shape, rng).to_assessment()
    turn = items.groupby("scale").cumcount().to_numpy() * options.anchor_share
    pool, scores = ItemParameters.from_frame(items), data.responses.to_numpy()
    gapped = sum((scores == score).any(axis=0) for score in range(pool.max_score.max() + 1)) <= pool.max_score
    anchors = pool[gapped | (np.ceil(turn + options.anchor_share) > np.ceil(turn))]  # an unused score cannot be fitted
    calibration = CalibrationOptions(standard_errors=False)
    report = ReportOptions(
        by=list(population.variables), percentiles=[10, 90], achievement_levels=LEVELS, compare=["mean"]
    )
    scales = dict.fromkeys(scale_names(shape.scales), ScaleOptions(weight=1 / shape.scales))
    if options.direct_estimation:
        parameters = calibrate_assessment(data, calibration, fixed=anchors).parameters
        tables = estimate_directly(data, parameters, _DESIGN, report, options.direct_estimation, scales)
        return _judge(truth, tables["direct_estimates"])
    fit_options = FitOptions(
        calibration=calibration,
        conditioning=options.conditioning.model_copy(update={"variables": ("Q*",) if shape.questions else ()}),
        key_terms=report.terms,
        plausible_values=options.plausible_values,
        seed=int(rng.integers(2**62)),
        scales=scales,
    )
    fit = fit_assessment(data, fit_options, fixed=anchors)
    judged = {scale: fit.plausible_values.values[scale] for scale in (COMPOSITE, scale_names(1)[0])}
    refits = None
    if options.total_error:
        refits = refit_estimates(Tables(judged, data, _DESIGN, report), fit, options.total_error)
    tables = tabulate(judged, data, _DESIGN, report, refits)
    return _judge(truth, tables["estimates"], tables["comparisons"])


@lru_cache(maxsize=8)
def _population(options: SimulationOptions, seed: int) -> tuple[Population, _Truth]:
    """The population, and its statistics on the composite and on the first subscale."""
    rng = np.random.default_rng(seed)
    population = make_population(options, rng)
    coin, region = rng.integers(3, size=len(population.theta)), rng.integers(3, size=len(population.context))
    unrelated = [pd.Categorical.from_codes(codes, list("XYZ")) for codes in (coin, np.repeat(region, SCHOOL_SIZE))]
    variables = population.variables.assign(**dict(zip(UNRELATED, unrelated, strict=True)))
    scores = {COMPOSITE: population.theta.mean(axis=1), scale_names(1)[0]: population.theta[:, 0]}
    truth = population_statistics(scores, variables, LEVELS).set_index(_CELL)["truth"].to_dict()
    return replace(population, variables=variables), truth


def _judge(truth: _Truth, estimates: pd.DataFrame, comparisons: pd.DataFrame | None = None) -> pd.DataFrame:
    """An SD's error is in percent, a level's in percentage points. A gap that shrinks has a negative error.

    In a family of true nulls every discovery is false, so its false discovery proportion is 1 if there is any.
    """
    rows, sizes = [], {}
    families: dict[tuple[str, str], bool] = {}
    for *cell, estimate, low, high, n in records(estimates, *_CELL, "estimate", "ci_low", "ci_high", "n"):
        true, sizes[*cell] = truth.get(tuple(cell)), n
        if true is not None and cell[3] in _MEASURES and not np.isnan(low):
            error = 100 * (estimate - true) / true if cell[3] == "sd" else estimate - true
            rows.append((*cell, "", _MEASURES[cell[3]], n, error, 100.0 * (low <= true <= high), np.nan))
    columns = *_CELL, "versus", "difference", "ci_low", "ci_high", "significant"
    for *cell, versus, difference, low, high, found in () if comparisons is None else records(comparisons, *columns):
        other = cell[0], cell[1], versus, cell[3]
        true, n = truth[*cell] - truth[other], min(sizes[*cell], sizes[other])
        rows.append(
            (*cell, versus, "gap", n, (difference - true) * np.sign(true), 100.0 * (low <= true <= high), np.nan)
        )
        if cell[1] in UNRELATED:
            families[cell[0], cell[1]] = families.get((cell[0], cell[1]), False) or found
    rows += [(*family, "", "", "", "family", 0, np.nan, np.nan, 100.0 * found) for family, found in families.items()]
    return pd.DataFrame(rows, columns=[*_CELL, "versus", "measure", "n", "error", "covered", "false_discoveries"])


def summarise(results: pd.DataFrame, by: list[str]) -> dict[str, pd.DataFrame]:
    """Coverage and bias are pooled over the groups that average 200 students or more; `worst_bias` is one group's.

    A gap's sign is turned so that shrinking toward zero is a negative bias.
    """
    results = results.assign(scale=results["scale"].where(results["scale"] == COMPOSITE, "subscale"))
    keys, cell = [*by, "scale", "measure"], ["variable", "group", "versus", "statistic"]
    rows = results[results["measure"] != "family"].rename(columns={"error": "bias", "covered": "coverage"})
    rows = rows[rows.groupby(keys + cell, dropna=False)["n"].transform("mean") >= _LARGE_GROUP]
    cells = monte_carlo(rows, keys + cell, ["bias", "coverage"])
    worst = cells.loc[cells["bias"].abs().groupby([cells[key] for key in keys], sort=False, dropna=False).idxmax()]
    worst = worst[[*keys, "bias", "bias_mcse"]].rename(columns=lambda name: name.replace("bias", "worst_bias"))
    tables = {"summary": monte_carlo(rows, keys, ["coverage", "bias"]).merge(worst), "groups": cells}
    if len(families := results[results["measure"] == "family"]):
        tables["false_discovery_rate"] = monte_carlo(families, [*by, "scale"], ["false_discoveries"])
    return tables


STUDY = Study(ValidationOptions, replicate, summarise)
