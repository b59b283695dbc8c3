"""A run that follows another: its link, and tables that hold every year."""

from dataclasses import replace
from typing import Any

import pandas as pd

from naep_pipeline._core.errors import InputError
from naep_pipeline.disclosure import Rounding
from naep_pipeline.fitting import AssessmentFit
from naep_pipeline.runs.run import Run, dated, of_year, rounding_of
from naep_pipeline.trend.changes import compare_years
from naep_pipeline.trend.deviations import DEVIATIONS, link_deviations, with_aggregates
from naep_pipeline.trend.link import YearLink
from naep_pipeline.trend.linking_error import links_table

_OF_EVERY_YEAR = [
    *("estimates", "comparisons", "regressions", "correlations"),
    *("changes", "gap_changes", "links", "anchors", "earlier_item_parameters"),
]


def in_year(saved: Run, year: int | str | None) -> Run:
    """A saved run to follow. `year` is `[trend] earlier_year`, for one that states none."""
    stated = saved.spec.year
    if stated is None and year is None:
        raise InputError("The earlier run states no year. Give its year as [trend] earlier_year.")
    if stated is not None and year not in (None, stated):
        raise InputError(f"[trend] earlier_year is {year}, but the earlier run is of {stated}. Remove the key.")
    if stated is not None:
        return saved
    manifest, spec = saved.manifest | {"year": year, "years": [year]}, saved.spec.model_copy(update={"year": year})
    rounding = saved.rounding and saved.rounding.dated(year)
    return replace(saved, tables=dated(saved.tables, year), manifest=manifest, spec=spec, rounding=rounding)


def fit_of(run: Run) -> AssessmentFit:
    """A run's latest year, as a later one links to it."""
    options = run.spec.fit_options(run.assessment)
    return AssessmentFit(run.assessment, options, run.calibration, run.imputation, run.plausible_values, run.link)


def identity(run: Run) -> list[Any]:
    """Whatever of an earlier run can change a link to it."""
    manifest, spec = run.manifest, run.spec
    return [
        manifest["stage_keys"],
        manifest["scales"],
        [*manifest["inputs"].values()],
        spec.data,
        spec.design,
        spec.scales,
    ]


def continued(earlier: Run, run: Run, link: YearLink) -> Run:
    """`run` with the earlier years' rows, as they were, and with its tests against each of those years."""
    spec, years = run.spec, earlier.manifest["years"]
    before = [{name: of_year(earlier.tables[name], year) for name in ("estimates", "comparisons")} for year in years]
    estimates = before[-1]["estimates"], run.estimates
    links = links_table(link, run.plausible_values, run.assessment.sample.weight, *estimates, spec.trend)
    parts = [earlier.tables, run.tables, {"links": links}]
    every_link = pd.concat([part["links"] for part in parts if "links" in part])
    link = replace(link, chain=_chain(earlier, run, link, links))
    latest = run.tables | {DEVIATIONS: link.chain}
    parts += [compare_years(old, latest, every_link, spec.report, spec.trend.families) for old in before]
    tables = dict(run.tables)
    if len(link.anchors):
        parts.append({"anchors": _labelled(link.anchors, spec.year)})
        tables["anchor_curves"] = link.curves
    if "item_parameters" in earlier.tables:
        parts.append({"earlier_item_parameters": _labelled(earlier.tables["item_parameters"], years[-1])})
    years = [*years, spec.year]
    kind = int if all(isinstance(year, int) for year in years) else str
    for name in _OF_EVERY_YEAR:
        if frames := [part[name] for part in parts if name in part]:
            typed = [
                frame.astype({column: kind for column in ("year", "earlier_year") if column in frame})
                for frame in frames
            ]
            tables[name] = pd.concat(typed, ignore_index=True)
    rounding = Rounding.joined(rounding_of(each, spec.report.protected) for each in (earlier, run))
    return replace(run, tables=tables, manifest=run.manifest | {"years": years}, link=link, rounding=rounding)


def _chain(earlier: Run, run: Run, link: YearLink, links: pd.DataFrame) -> pd.DataFrame:
    """The deviations of every link so far that measured the jurisdictions' own drift."""
    chain = earlier.link.chain if earlier.link else pd.DataFrame()
    if links["jurisdiction_error"].notna().any():
        years = earlier.manifest["years"][-1], run.manifest["year"]
        latest = link_deviations(link, run.plausible_values, run.assessment.sample.weight, *years)
        chain = pd.concat([chain, latest], ignore_index=True)
    return with_aggregates(chain, run.spec.report.aggregates)


def _labelled(table: pd.DataFrame, year: int | str | None) -> pd.DataFrame:
    return table.assign(year=year)[["year", *table]]
