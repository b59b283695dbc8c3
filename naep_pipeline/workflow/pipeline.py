"""The stages, in order."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from naep_pipeline._core.errors import InputError
from naep_pipeline.calibration import Calibration
from naep_pipeline.comparison import tabulate
from naep_pipeline.conditioning.conditioning_set import resolve_terms
from naep_pipeline.data import Assessment, input_files
from naep_pipeline.direct_estimation import estimate_directly
from naep_pipeline.estimation import Tables
from naep_pipeline.imputation import Imputation, PlausibleValues, to_reporting_scale
from naep_pipeline.parallel import cluster, threads
from naep_pipeline.review import parameter_table, reviewed
from naep_pipeline.runs.folder import claimed, replacing
from naep_pipeline.runs.manifest import describe_run, files_read, hash_inputs
from naep_pipeline.runs.provenance import fingerprint
from naep_pipeline.runs.run import Run, dated, write_run
from naep_pipeline.runs.stages import Progress, Stages
from naep_pipeline.spec import Spec, SpecSource, load_spec
from naep_pipeline.total_error import error_components, refit_estimates
from naep_pipeline.trend import YearLink, link_year, linking_variance
from naep_pipeline.workflow.preflight import Checked, read_and_check
from naep_pipeline.workflow.series import as_earlier_year, continued, identity


def run(
    spec: SpecSource,
    out: str | Path | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Run:
    """Run a spec, and write the results to `out` if given, reusing the unchanged stages of a run that is there.

    jobs: threads, by default one a core. scheduler: the address of a Dask cluster. Neither changes any result.
    """
    spec = load_spec(spec)
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs is {jobs}. Give 1 or more.")
    folder = None if out is None else Path(out)
    if folder:
        _require_apart(spec, folder)
    with claimed(folder, files_read(spec)) if folder else nullcontext() as earlier, threads(jobs), cluster(scheduler):
        stages = Stages(folder, earlier, progress)
        with stages.timed("data"):
            checked = read_and_check(spec)
        result = analyse_years(checked, stages)
        if folder:
            with stages.timed("reporting"), replacing(folder, earlier) as staging:
                write_run(result, staging)
    return result


def _require_apart(spec: Spec, out: Path) -> None:
    if isinstance(spec.earlier, Spec):
        _require_apart(spec.earlier, out)
    elif isinstance(spec.earlier, Path) and spec.earlier.is_relative_to(out.resolve()):
        raise InputError(f"{out} holds the earlier run, which must stay as it is. Name another folder for this one.")


def analyse_years(checked: Checked, stages: Stages, root: Stages | None = None) -> Run:
    """Fit the spec's years in order. `root` is the latest year's stages, in whose folder the others lie."""
    earlier, root = checked.earlier, root or stages
    if not isinstance(earlier, Checked):
        return analyse(checked.spec, checked.assessment, stages, earlier)
    with stages.timed("earlier years"):
        before = analyse_years(earlier, root.of_year(earlier.spec.year), root)
    result = analyse(checked.spec, checked.assessment, stages, before)
    return replace(result, earlier_runs=(*before.earlier_runs, replace(before, earlier_runs=())))


def analyse(spec: Spec, assessment: Assessment, stages: Stages, earlier: Run | None = None) -> Run:
    with stages.timed("data"):
        hashes = hash_inputs(spec)
    link = None if earlier is None else link_stage(spec, assessment, earlier, stages, hashes)
    calibration = imputation = None
    if spec.items is not None:
        calibration = (link and link.calibration) or calibrate_stage(spec, assessment, stages, hashes)
        imputation = impute_stage(spec, assessment, calibration, stages, hashes)
    theta = assessment.supplied_values if imputation is None else imputation.theta
    values = to_reporting_scale(theta, link.scales if link else spec.scales, assessment.sample.weight)
    tables = table_stages(spec, assessment, calibration, values, stages)
    if calibration is not None and imputation is not None:
        tables |= _model_tables(assessment, calibration, imputation)
    manifest = describe_run(spec, assessment, calibration, imputation, values, stages, hashes)
    result = Run(dated(tables, spec.year), manifest, assessment, values, calibration, spec, imputation)
    result = reviewed(result, link.anchors if link else None, stages)
    if earlier is None or link is None:
        return result
    with stages.timed("tables"):
        result = continued(earlier, result, link)
    if spec.total_error:
        latest = result.latest("estimates").assign(year=spec.year)
        result.tables["error_components"] = error_components(latest, linking_variance(latest, result.tables["links"]))
    return result


def calibrate_stage(spec: Spec, assessment: Assessment, stages: Stages, hashes: dict[str, str]) -> Calibration:
    key = fingerprint(_calibration_inputs(spec), hashes)
    return stages.reuse_or("calibration", key, lambda _: spec.calibrate(assessment))


def link_stage(spec: Spec, assessment: Assessment, earlier: Run, stages: Stages, hashes: dict[str, str]) -> YearLink:
    """It takes the calibration's place in a year that follows another."""

    def compute(_: Callable[[int, int], None]) -> YearLink:
        return link_year(as_earlier_year(earlier), assessment, spec.scales, spec.trend, spec.calibration)

    key = fingerprint([_calibration_inputs(spec), spec.scales, spec.trend, identity(earlier)], hashes)
    stages.keys["calibration"] = key
    return stages.reuse_or("link", key, compute)


def _calibration_inputs(spec: Spec) -> list[Any]:
    files = input_files(spec.data, spec.items)
    return [files, spec.data, spec.design.weight, spec.design.preset, spec.items, spec.calibration]


def impute_stage(
    spec: Spec, assessment: Assessment, calibration: Calibration, stages: Stages, hashes: dict[str, str]
) -> Imputation:
    model = spec.population_model()
    terms = resolve_terms(assessment.students.columns, model, spec.key_terms(assessment))[:2]
    inputs = stages.keys["calibration"], spec.design.school, model, terms, spec.plausible_values, spec.seed
    compute = partial(spec.impute, assessment, calibration.parameters)
    imputation = stages.reuse_or("imputation", fingerprint(inputs, hashes), compute)
    return imputation.of_model(assessment.students.columns, model, spec.key_terms(assessment))


def table_stages(
    spec: Spec, assessment: Assessment, calibration: Calibration | None, values: PlausibleValues, stages: Stages
) -> dict[str, pd.DataFrame]:
    report, scales, refits = spec.report.expanded(list(assessment.students)), values.pinned(spec.scales), None
    if spec.total_error and calibration:
        with stages.timed("total error") as progress:
            refits = refit_estimates(
                Tables(values.values, assessment, spec.design, report),
                calibration if spec.earlier is None else replace(calibration, is_fixed=calibration.is_fixed & False),
                scales,
                spec.total_error,
                calibration_options=spec.calibration,
                model=spec.population_model(),
                seed=spec.seed,
                progress=progress,
            )  # what the anchors do to a linked year's metric is linking error, and must not be counted here too
    with stages.timed("tables"):
        tables = tabulate(values.values, assessment, spec.design, report, refits)
    if refits:
        tables["error_components"] = error_components(tables["estimates"])
    if spec.direct_estimation and calibration:
        with stages.timed("direct estimation"):
            options = spec.design, report, spec.direct_estimation, scales
            tables |= estimate_directly(assessment, calibration.parameters, *options)
    return tables


def _model_tables(assessment: Assessment, calibration: Calibration, imputation: Imputation) -> dict[str, pd.DataFrame]:
    return {
        "item_parameters": parameter_table(calibration, assessment),
        "response_counts": assessment.response_counts,
        "contrasts": imputation.contrasts,
        "latent_correlations": imputation.correlations,
    }
