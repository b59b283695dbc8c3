"""How well a change between two years is recovered, and how often the test finds one where there is none."""

from dataclasses import replace
from functools import cache
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.options import Options
from naep_pipeline.calibration import CalibrationOptions
from naep_pipeline.comparison import tabulate
from naep_pipeline.data import DesignOptions
from naep_pipeline.estimation import ReportOptions
from naep_pipeline.fitting import AssessmentFit, FitOptions, fit_assessment
from naep_pipeline.imputation import ScaleOptions
from naep_pipeline.imputation.reporting_scale import mean_and_sd
from naep_pipeline.linking import TrendOptions
from naep_pipeline.simulation import (
    Population,
    SimulatedSample,
    SimulationOptions,
    draw_sample,
    make_items,
    make_population,
)
from naep_pipeline.simulation.population import scale_names
from naep_pipeline.simulation.studies import Study, monte_carlo
from naep_pipeline.trend import compare_years, links_table

_REPORT = ReportOptions(by=["SEX"], percentiles=[10, 90], achievement_levels={"cut": 0.5})
_CALIBRATION = CalibrationOptions(standard_errors=False)
_DESIGN = DesignOptions(method="jk2", weight="WEIGHT", stratum="STRATUM", unit="UNIT", school="SCHOOL")
_STATISTICS = ["mean", "sd", "p10", "p90", "at_or_above_cut"]


class TrendStudyOptions(Options):
    """Sizes are for each year. `change` and `drift` are in SDs of the population."""

    students: int = Field(default=2_000, ge=200, le=200_000, description="Students in each year.")
    schools: int = Field(default=100, ge=10, le=10_000, multiple_of=2, description="Schools in each year.")
    items: int = Field(
        default=60, ge=12, le=1_000, description="Items in each year, in four blocks of which a student takes two."
    )
    anchor_share: float = Field(default=0.6, gt=0, le=1, description="The share of items that both years hold.")
    change: float = Field(default=0.0, description="Added to every ability in the later year, in SDs.")
    drift: float = Field(default=0.0, ge=0, description="The SD of each anchor's change in difficulty.")
    trend: TrendOptions = Field(default_factory=TrendOptions, description="How the years are linked.")

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.students > 40 * self.schools or self.items * self.anchor_share < 3:
            raise ValueError("a school gives at most 40 students, and a link takes at least 3 anchors")
        return self


def replicate(options: TrendStudyOptions, rng: np.random.Generator) -> pd.DataFrame:
    """New items and new samples from one population, whose abilities all rise by `change`."""
    shape = SimulationOptions(
        students=options.students, schools=options.schools, items=options.items, blocks=4, scales=1, questions=0,
        reporting_variables=1,
    )  # fmt: skip
    population = _population(shape)
    items = make_items(shape, rng)
    first = draw_sample(population, items, shape, rng)
    moved = replace(population, theta=population.theta + options.change)
    second = draw_sample(moved, next_items(items, shape, options.anchor_share, options.drift, rng), shape, rng)
    found, drifting = _analyse(first, second, options.trend, int(rng.integers(2**31)))

    def true(theta: Floats, weights: Floats | None = None) -> Floats:
        points = np.quantile(theta, [0.1, 0.9], weights=weights, method="inverted_cdf")
        return np.array([*mean_and_sd(theta, weights), *points, 100 * np.average(theta >= 0.5, weights=weights)])

    truth = true(moved.theta[:, 0]) - true(population.theta[:, 0])
    sampled = [true(each.theta.to_numpy()[:, 0], each.design["WEIGHT"].to_numpy()) for each in (first, second)]
    found["error"] = found["difference"] - [*truth, 0]
    found["error_in_sample"] = found["difference"] - [*(sampled[1] - sampled[0]), np.nan]
    return found.assign(drifting=drifting)


def next_items(
    items: pd.DataFrame, shape: SimulationOptions, share: float, drift: float, rng: np.random.Generator
) -> pd.DataFrame:
    """The next year's table: new items, but for a random share whose difficulties move by `N(0, drift²)`."""
    kept = rng.permutation(len(items)) < round(share * len(items))
    anchors = items.assign(b=(items["b"] + rng.normal(0, drift, len(items))).round(3))
    return pd.concat([anchors[kept], make_items(shape, rng, prefix="N")[~kept]]).sort_index()


def summarise(results: pd.DataFrame, by: list[str]) -> dict[str, pd.DataFrame]:
    """`bias_in_sample` is against the change in the sampled students' true abilities, which removes sampling noise."""
    measures = {
        "bias": results["error"],
        "bias_in_sample": results["error_in_sample"],
        "rejected": results["significant"],
        "covered": (results["difference"] - results["error"]).between(results["ci_low"], results["ci_high"]),
        "squared_error": results["error"] ** 2,
        "variance": results["se"] ** 2,
        "linking_error": results["linking_error"],
        "drifting": results["drifting"],
    }
    return {"summary": monte_carlo(results.assign(**measures), [*by, "statistic"], list(measures))}


@cache
def _population(shape: SimulationOptions) -> Population:
    return make_population(shape, np.random.default_rng(0))


def _analyse(
    first: SimulatedSample, second: SimulatedSample, options: TrendOptions, seed: int
) -> tuple[pd.DataFrame, float]:
    """Both years, on a scale that gives the first sample its true mean and SD.

    Return the tests of the whole population and of the gap in means, and the share of anchors flagged for drift.
    """
    before, after = first.to_assessment(), second.to_assessment()
    mean, sd = mean_and_sd(first.theta.to_numpy(), before.sample.weight)
    scales = {scale_names(1)[0]: ScaleOptions(mean=mean, sd=sd)}
    fit_options = FitOptions(calibration=_CALIBRATION, trend=options, key_terms=_REPORT.terms, seed=seed, scales=scales)
    earlier = fit_assessment(before, fit_options)
    later = fit_assessment(after, fit_options, earlier=earlier)

    def tables(year: int, fit: AssessmentFit) -> dict[str, pd.DataFrame]:
        made = tabulate(fit.plausible_values.values, fit.assessment, _DESIGN, _REPORT)
        return {name: table.assign(year=year) for name, table in made.items()}

    old, new, link = tables(1, earlier), tables(2, later), later.link
    assert link is not None
    links = links_table(link, later.plausible_values, after.sample.weight, old["estimates"], new["estimates"], options)
    tests = compare_years(old, new, links)
    whole = tests["changes"].query("variable == 'All'").set_index("statistic").loc[_STATISTICS].reset_index()
    gap = tests["gap_changes"].query("statistic == 'mean'").assign(statistic="gap")
    columns = ["statistic", "difference", "se", "df", "ci_low", "ci_high", "significant", "linking_error"]
    return pd.concat([whole, gap], ignore_index=True)[columns], link.anchors.get("drifting", pd.Series()).mean()


STUDY = Study(TrendStudyOptions, replicate, summarise)
