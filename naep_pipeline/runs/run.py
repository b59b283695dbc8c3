"""A finished run: saving it, loading it, and asking it for new tables."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import pandas as pd

from naep_pipeline._core.errors import InputError
from naep_pipeline._core.toml_options import validate_options
from naep_pipeline.comparison import tabulate
from naep_pipeline.data import expand, input_files
from naep_pipeline.disclosure import Rounding, blanket_rounding, plan_rounding, publishable_tables
from naep_pipeline.disclosure.rounding import ROW_KEYS
from naep_pipeline.estimation import ReportOptions
from naep_pipeline.estimation.modelled import REFIT
from naep_pipeline.imputation import Imputation, PlausibleValues, to_reporting_scale
from naep_pipeline.items import ItemParameters
from naep_pipeline.parallel import map_threads, threads
from naep_pipeline.reporting import Results, write_outputs
from naep_pipeline.runs.folder import claimed, files_in, reading, replacing
from naep_pipeline.runs.manifest import files_hashed
from naep_pipeline.runs.manifest_files import (
    MANIFEST,
    read_manifest,
    whole_manifest,
    write_private_part,
    write_public_part,
)
from naep_pipeline.runs.page_order import BOOKLET, in_place_of
from naep_pipeline.runs.provenance import file_hash
from naep_pipeline.runs.stages import YEARS, Stages
from naep_pipeline.runs.store import load_stage, save_stages
from naep_pipeline.spec import Spec
from naep_pipeline.standard_setting import ProjectedItems, on_composite, on_reporting_scale
from naep_pipeline.standard_setting.options import check_scale
from naep_pipeline.trend import YearLink
from naep_pipeline.trend.deviations import DEVIATIONS, with_aggregates


@dataclass(frozen=True, eq=False, repr=False)
class Run(Results):
    """A finished run, from `run` or `load_run`. Its tables are exact; `published` gives those that may be published.

    Attributes
    ----------
    tables : dict of str to DataFrame
        Every table, by the stem of its file. `estimates` and `comparisons` are attributes too.
    manifest : dict
        How the run was made: manifest.json, with its private parts.
    assessment : Assessment
        The students, their scored responses and the sample design.
    plausible_values : PlausibleValues
        On the reporting scales, in the order of the assessment's students.
    calibration : Calibration or None
        The item parameters. None where the data held the plausible values.
    spec : Spec
        The spec that was run; in a trend, the latest year's.
    imputation : Imputation or None
        The plausible values on the items' metric, and a summary of each population model.
    link : YearLink or None
        The link to the year before.
    earlier_runs : tuple of Run
        The runs of the earlier years that the spec itself names.
    rounding : Rounding or None
        What protects small groups in the published tables, if it has been planned.
    """

    spec: Spec
    imputation: Imputation | None
    link: YearLink | None = None
    earlier_runs: tuple["Run", ...] = ()
    rounding: Rounding | None = None

    def published(self, more: Mapping[str, pd.DataFrame] | None = None) -> dict[str, pd.DataFrame]:
        """The tables as `tables/` has them: rounded wherever exact ones would reveal a result for a few students.

        Parameters
        ----------
        more
            Further tables of this run's estimates, such as those of `sensitivity`, to return in place of its own.

        Returns
        -------
        dict of str to DataFrame
        """
        report, tables = self.spec.report, self.tables | dict(more or {})
        protected = publishable_tables(tables, rounding_of(self, report.protected), report, self.spec.year)
        return {name: protected.get(name, tables[name]) for name in more or tables}

    @threads()
    def save(self, out: str | Path) -> None:
        """Write the run's tables, report and stages, so that `load_run` opens it.

        Parameters
        ----------
        out
            A new or empty folder, or an earlier run's, which is replaced.
        """
        folder, inputs = Path(out), [Path(name) for name in files_hashed(self.spec, self.manifest["inputs"])]
        with claimed(folder, inputs) as earlier, replacing(folder, earlier) as staging:
            write_run(self._with_own_manifest(Stages(folder, earlier)), staging)

    def tabulate(self, **report: Any) -> dict[str, pd.DataFrame]:
        """Make new tables from the same plausible values.

        Parameters
        ----------
        **report
            The keys of `[report]` to change.

        Returns
        -------
        dict of str to DataFrame
            `estimates`, `comparisons` and any regressions or correlations; in a trend, of the latest year, with the
            `link_deviations` that `compare_years` needs for jurisdictions.

        Raises
        ------
        InputError
            For a variable that the population model did not hold directly, as its differences would shrink.
        """
        options = validate_options(
            ReportOptions, self.spec.report.model_dump(exclude_unset=True) | report, "tabulate()"
        )
        if self.spec.total_error:
            raise InputError(
                "This run reports total error, which takes refits. Change [report] and run the spec again."
            )
        assessment = self.assessment
        if self.imputation is None:
            assessment = replace(assessment, students=self._read_again(options))
        else:
            self._require_known(options)
        options = options.expanded(list(assessment.students.columns))
        tables = dated(tabulate(self.plausible_values.values, assessment, self.spec.design, options), self.spec.year)
        if self.link and len(self.link.chain):
            tables[DEVIATIONS] = with_aggregates(self.link.chain, options.aggregates)
        return tables

    def items_on_scale(self, scale: str | None = None) -> ItemParameters | ProjectedItems:
        """The items with their curves on a reporting scale. On a composite, the curves are projected.

        Parameters
        ----------
        scale
            By default the composite, or else the first.

        Returns
        -------
        ItemParameters or ProjectedItems
            For `item_map`, `ordered_item_booklet` and `angoff_cuts`.
        """
        if self.calibration is None or self.imputation is None:
            raise InputError("This run took its plausible values from a file and has no items. Use a run with [items].")
        values, scale = self.plausible_values, scale or self.main_scale
        check_scale(scale, list(values.values))
        if scale in values.constants:
            return on_reporting_scale(self.calibration.parameters, {scale: values.constants[scale]})
        scales = values.pinned(self.link.scales if self.link else self.spec.scales)
        return on_composite(self.calibration.parameters, self.imputation.theta, scales, self.assessment.sample.weight)

    def _with_own_manifest(self, place: Stages) -> "Run":
        """A copy for `write_run`, which records the files that it writes in the manifest."""
        earlier_runs = tuple(each._with_own_manifest(place.of_year(each.spec.year)) for each in self.earlier_runs)
        manifest = in_place_of(place, deepcopy(self.manifest), self.tables.get(BOOKLET))
        return replace(self, manifest=manifest, earlier_runs=earlier_runs)

    def _require_known(self, report: ReportOptions) -> None:
        columns = list(self.assessment.students)
        try:
            expand(report.expanded(columns).variables, columns, "[report]")
        except InputError as error:
            raise InputError(f"{error}\nThe population model never saw that variable. {REFIT}") from None

    def _read_again(self, report: ReportOptions) -> pd.DataFrame:
        """The background variables, from the saved run if it has them, and else from the unchanged data files."""
        students = self.assessment.students
        numeric = students.select_dtypes("number").columns
        if set(report.variables) <= set(students) and set(report.variables) & set(numeric) == set(report.continuous):
            return students
        remedy = "since this run, so no variable can be added. Run the spec again."
        for path in input_files(self.spec.data, None):
            if isinstance(path, Path) and file_hash(path) != self.manifest["inputs"].get(str(path)):
                raise InputError(f"{path} has changed {remedy}")
        again = self.spec.model_copy(update={"report": report}).read_assessment()
        same_joins = list(again.joins["rows"]) == list(self.assessment.joins["rows"])
        if not (same_joins and again.students.index.equals(students.index)):
            raise InputError(f"The files that match a name with * have changed {remedy}")
        return again.students


def write_run(run: Run, folder: Path) -> None:
    """Write a run's files into an empty folder, the manifest last. Their hashes are added to `run.manifest`."""

    def save_for_loading() -> None:
        stages = {
            "assessment": run.assessment,
            "calibration": None if run.link and run.link.calibration else run.calibration,
            "link": run.link,
            "imputation": run.imputation,
            "tables": run.tables,
            "rounding": run.rounding,
        }
        save_stages(stages, folder, run if "parquet" in run.spec.output.plausible_values else None)
        write_private_part(run.manifest, folder)

    start = perf_counter()
    run = replace(run, rounding=rounding_of(run, run.spec.report.protected))
    write_outputs(run, run.published(), folder, run.spec.output, alongside=save_for_loading)
    for earlier in run.earlier_runs:
        write_run(earlier, folder / YEARS / str(earlier.spec.year))
    names = files_in(folder)
    run.manifest["outputs"] = dict(zip(names, map_threads(file_hash, map(folder.joinpath, names)), strict=True))
    run.manifest["seconds"]["reporting"] = perf_counter() - start
    write_public_part(run.manifest, folder)


def load_run(folder: str | Path) -> Run:
    """Open a saved run of any format. The data files are not needed.

    Parameters
    ----------
    folder
        Where `run` or `Run.save` wrote it.

    Returns
    -------
    Run
    """
    with reading(Path(folder)):
        return read_run(Path(folder))


def read_run(folder: Path) -> Run:
    """`load_run`, for a caller that is already `reading` the folder."""
    stored = read_manifest(folder)
    manifest, load = whole_manifest(folder, stored), partial(load_stage, folder=folder, manifest=stored)
    spec = validate_options(Spec, manifest["spec"], str(folder / MANIFEST))
    assessment, link, imputation = load("assessment"), load("link"), load("imputation")
    if imputation:
        columns = assessment.students.columns
        imputation = imputation.of_model(columns, spec.population_model(), spec.key_terms(assessment))
    theta = imputation.theta if imputation else assessment.supplied_values
    constants = {name: (found["slope"], found["intercept"]) for name, found in manifest["scales"].items()}
    scales = PlausibleValues({}, constants).pinned(link.scales if link else spec.scales)
    years = [year for year in manifest["years"] if f"{YEARS}/{year}/{MANIFEST}" in manifest["outputs"]]
    return Run(
        tables=load("tables"),
        manifest=manifest,
        assessment=assessment,
        plausible_values=to_reporting_scale(theta, scales),
        calibration=(link and link.calibration) or load("calibration"),
        spec=spec,
        imputation=imputation,
        link=link,
        earlier_runs=tuple(read_run(folder / YEARS / str(year)) for year in years),
        rounding=load("rounding"),
    )


def rounding_of(run: Run, protect_below: int) -> Rounding:
    """What protects each year of a run's tables: the rounding that it came with, if that is strict enough.

    Otherwise each year is planned from its students. One whose run is not at hand has every group rounded.
    """
    if run.rounding is not None and run.rounding.protect_below >= protect_below:
        return run.rounding
    years = run.manifest["years"] or [None]
    at_hand = {str(each.spec.year): each for each in (run, *run.earlier_runs)}
    parts = []
    for year in years:
        # A table without years is of the latest.
        held = (name for name in ROW_KEYS if name in run.tables and ("year" in run.tables[name] or year == years[-1]))
        tables = {name: of_year(run.tables[name], year) for name in held}
        if source := at_hand.get(str(year)) or _saved_year(run, year):
            report = source.spec.report.expanded(list(source.assessment.students))
            students = source.plausible_values.values, source.assessment, source.spec.design
            parts.append(plan_rounding(tables, *students, report, protect_below, source.decimals).dated(year))
        else:
            parts.append(blanket_rounding(tables, protect_below, run.decimals).dated(year))
    return Rounding.joined(parts)


def _saved_year(run: Run, year: int | str | None) -> Run | None:
    """The run of an earlier year, if the chain of saved runs that this one follows is still in place."""
    first = (*run.earlier_runs, run)[0]
    path = first.spec.earlier
    if not isinstance(path, Path) or not path.is_file() or file_hash(path) != first.manifest["inputs"].get(str(path)):
        return None
    try:
        earlier = load_run(path.parent)
    except InputError:
        return None
    for each in (earlier, *earlier.earlier_runs):
        if each.spec.year is None or str(each.spec.year) == str(year):
            return each
    return _saved_year(earlier, year)


def of_year(table: pd.DataFrame, year: int | str | None) -> pd.DataFrame:
    """One year's rows of a table, or all of one that has no years."""
    return table[table["year"].astype(str) == str(year)].reset_index(drop=True) if "year" in table else table


def dated(tables: dict[str, pd.DataFrame], year: int | str | None) -> dict[str, pd.DataFrame]:
    """The same tables, in which those of results begin with `year`, if there is one."""
    names = () if year is None else ("estimates", "comparisons", "regressions", "correlations")
    return {
        name: table.assign(year=year)[["year", *table]] if name in names else table for name, table in tables.items()
    }
