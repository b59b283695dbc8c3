"""How well a change between two years is recovered, and how often the test finds one where there is none."""

from dataclasses import replace
from functools import cache
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.options import Options
from naep_pipeline.comparison import tabulate
from naep_pipeline.data import ALL, DesignOptions
from naep_pipeline.estimation import ReportOptions
from naep_pipeline.estimation.options import JURISDICTION
from naep_pipeline.fitting import AssessmentFit, FitOptions, fit_assessment
from naep_pipeline.imputation import COMPOSITE, ScaleOptions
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
from naep_pipeline.simulation.sampling import jurisdiction_names
from naep_pipeline.simulation.studies import Study, monte_carlo
from naep_pipeline.trend import compare_years, link_deviations, links_table
from naep_pipeline.trend.deviations import DEVIATIONS

_CUT = 0.5
_REPORT = ReportOptions(by=["SEX"], percentiles=[10, 90], achievement_levels={"cut": _CUT})
_DESIGN = DesignOptions(method="jk2", weight="WEIGHT", stratum="STRATUM", unit="UNIT", school="SCHOOL")
_STATISTICS = ["mean", "sd", "p10", "p90", "at_or_above_cut"]
_COLUMNS = [
    *("jurisdiction", "scale", "statistic"),
    *("difference", "se", "df", "ci_low", "ci_high", "significant", "linking_error"),
]


class TrendStudyOptions(Options):
    """Sizes are for each year. `change` and the drifts are in SDs of the population."""

    jurisdictions: int = Field(default=1, ge=1, le=100, description="Their means spread evenly over one SD.")
    students: int = Field(default=2_000, ge=200, le=200_000, description="Students in each jurisdiction and year.")
    schools: int = Field(default=100, ge=10, le=10_000, multiple_of=2, description="Schools in each of those.")
    scales: int = Field(default=1, ge=1, le=12, description="Subscales, of equal weight in their composite.")
    items: int = Field(default=60, ge=12, le=1_000, description="Items in each year.")
    blocks: int = Field(default=4, ge=2, le=1_000, description="Blocks of items, of which a student takes two.")
    routes: int = Field(default=0, ge=0, description="The last blocks, to which a first block's total routes.")
    anchor_share: float = Field(default=0.6, gt=0, le=1, description="The share of items that both years hold.")
    change: float = Field(default=0.0, description="Added to every ability in the later year, in SDs.")
    drift: float = Field(default=0.0, ge=0, description="The SD of each anchor's change in difficulty.")
    block_drift: float = Field(default=0.0, ge=0, description="The SD of a change that a block's items share.")
    jurisdiction_drift: float = Field(default=0.0, ge=0, description="As `drift`, in each jurisdiction by itself.")
    jurisdiction_block_drift: float = Field(default=0.0, ge=0, description="Likewise, as `block_drift`.")
    trend: TrendOptions = Field(default_factory=TrendOptions, description="How the years are linked.")

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.students > 40 * self.schools or self.items * self.anchor_share < 3 * self.scales:
            raise ValueError("a school gives at most 40 students, and a link takes at least 3 anchors a scale")
        if self.routes == 1 or self.routes >= self.blocks:
            raise ValueError("routes must be 0, or from 2 to one fewer than blocks")
        return self


def replicate(options: TrendStudyOptions, rng: np.random.Generator) -> pd.DataFrame:
    """New items and new samples from the same populations, whose abilities all rise by `change`."""
    sizes = options.model_dump(include={"students", "schools", "scales", "items", "blocks", "routes"})
    shape = SimulationOptions(**sizes, questions=0, reporting_variables=1)
    populations = _populations(shape, options.jurisdictions)
    items = make_items(shape, rng)
    first = _joined([draw_sample(population, items, shape, rng) for population in populations])

    items = _drifted(next_items(items, shape, options.anchor_share, options.drift, rng), 0, options.block_drift, rng)
    own_items = [
        _drifted(items, options.jurisdiction_drift, options.jurisdiction_block_drift, rng) for _ in populations
    ]
    moved = [replace(population, theta=population.theta + options.change) for population in populations]
    second = _joined([draw_sample(*own, shape, rng) for own in zip(moved, own_items, strict=True)])
    found = _analyse(first, second, options.trend, int(rng.integers(2**31)))

    # No gap changes, since every ability rises alike.
    rows = pd.MultiIndex.from_frame(found[["jurisdiction", "scale", "statistic"]])
    truth = _true_changes(shape, options.jurisdictions, options.change).reindex(rows, fill_value=0.0)
    sampled = (_in_sample(second) - _in_sample(first)).reindex(rows)
    difference = found["difference"].to_numpy()
    return found.assign(error=difference - truth.to_numpy(), error_in_sample=difference - sampled.to_numpy())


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
    kinds = {
        "students_of": results["jurisdiction"].where(results["jurisdiction"] == ALL, "a jurisdiction"),
        "scored_on": np.where(results["is_subscale"], "a subscale", "the main scale"),
    }
    return {"summary": monte_carlo(results.assign(**measures, **kinds), [*by, *kinds, "statistic"], list(measures))}


@cache
def _populations(shape: SimulationOptions, count: int) -> list[Population]:
    rng = np.random.default_rng(0)
    return [make_population(shape, rng, shift) for shift in (np.arange(count) + 0.5) / count - 0.5]


def _drifted(items: pd.DataFrame, by_item: float, by_block: float, rng: np.random.Generator) -> pd.DataFrame:
    """The same items, with difficulties that move by normal amounts of these SDs."""
    block, blocks = pd.factorize(items["block"])
    return items.assign(b=items["b"] + rng.normal(0, by_item, len(items)) + rng.normal(0, by_block, len(blocks))[block])


def _joined(samples: list[SimulatedSample]) -> SimulatedSample:
    """One sample, in which each of these is a jurisdiction."""
    if len(samples) == 1:
        return samples[0]
    designs = [
        sample.design.assign(STATE=name, SCHOOL=sample.design["SCHOOL"] + number * sample.design["SCHOOL"].max())
        for number, (name, sample) in enumerate(zip(jurisdiction_names(len(samples)), samples, strict=True))
    ]
    frames = {name: [getattr(sample, name) for sample in samples] for name in ("background", "responses", "theta")}
    joined = {name: pd.concat(parts, ignore_index=True) for name, parts in (frames | {"design": designs}).items()}
    return replace(samples[0], **joined)


@cache
def _true_changes(shape: SimulationOptions, count: int, change: float) -> pd.Series:
    populations = _populations(shape, count)
    theta = np.vstack([population.theta for population in populations])
    jurisdiction, weights = np.repeat(jurisdiction_names(count), len(theta) // count), np.ones(len(theta))
    return _statistics(theta + change, jurisdiction, weights) - _statistics(theta, jurisdiction, weights)


def _in_sample(sample: SimulatedSample) -> pd.Series:
    jurisdiction = sample.design["STATE"].to_numpy() if "STATE" in sample.design else np.full(len(sample.design), ALL)
    return _statistics(sample.theta.to_numpy(), jurisdiction, sample.design["WEIGHT"].to_numpy())


def _statistics(theta: Floats, jurisdiction: np.ndarray, weights: Floats) -> pd.Series:
    """`_STATISTICS` of true abilities, by jurisdiction, scale and name."""
    scores = {COMPOSITE: theta.mean(axis=1)} | dict(zip(scale_names(theta.shape[1]), theta.T, strict=True))
    places = {name: jurisdiction == name for name in np.unique(jurisdiction)} | {ALL: np.ones(len(theta), bool)}
    found: dict[tuple[str, str, str], float] = {}
    for (place, rows), (scale, values) in product(places.items(), scores.items()):
        own, weight = values[rows], weights[rows]
        points = np.quantile(own, [0.1, 0.9], weights=weight, method="inverted_cdf")
        numbers = *mean_and_sd(own, weight), *points, 100 * np.average(own >= _CUT, weights=weight)
        found |= {(place, scale, name): number for name, number in zip(_STATISTICS, numbers, strict=True)}
    return pd.Series(found)


def _analyse(first: SimulatedSample, second: SimulatedSample, options: TrendOptions, seed: int) -> pd.DataFrame:
    """Both years, on scales that give the first sample its true means and SDs.

    Return the tests of whole jurisdictions and of gaps in means, with the share of anchors flagged for drift.
    """
    before, after = first.to_assessment(), second.to_assessment()
    has_composite, scales = first.theta.shape[1] > 1, {}
    for name, theta in first.theta.items():
        mean, sd = mean_and_sd(theta.to_numpy(), before.sample.weight)
        scales[name] = ScaleOptions(mean=mean, sd=sd, weight=1 / first.theta.shape[1] if has_composite else None)
    fit_options = FitOptions(trend=options, key_terms=_REPORT.terms, seed=seed, scales=scales)
    earlier = fit_assessment(before, fit_options)
    later = fit_assessment(after, fit_options, earlier=earlier)

    def tables(year: int, fit: AssessmentFit) -> dict[str, pd.DataFrame]:
        made = tabulate(fit.plausible_values.values, fit.assessment, _DESIGN, _REPORT)
        return {name: table.assign(year=year) for name, table in made.items()}

    old, new, link = tables(1, earlier), tables(2, later), later.link
    assert link is not None
    linked = link, later.plausible_values, after.sample.weight
    links = links_table(*linked, old["estimates"], new["estimates"], options)
    tests = compare_years(old, new | {DEVIATIONS: link_deviations(*linked, 1, 2)}, links)
    wholes = tests["changes"].query("variable == 'All' and statistic in @_STATISTICS")
    gaps = tests["gap_changes"].query("statistic == 'mean'")
    gaps = gaps.assign(statistic=np.where(gaps["variable"] == JURISDICTION, "jurisdiction_gap", "gap"))
    found = pd.concat([wholes, gaps], ignore_index=True).dropna(subset="p")[_COLUMNS]
    is_subscale = has_composite & (found["scale"] != COMPOSITE)
    return found.assign(is_subscale=is_subscale, drifting=link.anchors.get("drifting", pd.Series()).mean())


STUDY = Study(TrendStudyOptions, replicate, summarise)
