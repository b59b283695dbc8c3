"""The stages, in order."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pandas as pd

from naep_pipeline._core.errors import InputError, warn_of_no_effect
from naep_pipeline.calibration import Calibration
from naep_pipeline.comparison import tabulate
from naep_pipeline.conditioning.conditioning_set import resolve_terms
from naep_pipeline.data import Assessment, input_files
from naep_pipeline.data.problems import listing
from naep_pipeline.direct_estimation import estimate_directly
from naep_pipeline.estimation import Tables
from naep_pipeline.fitting import AssessmentFit, fit_assessment
from naep_pipeline.imputation import Imputation
from naep_pipeline.parallel import cluster, threads
from naep_pipeline.review import parameter_table, reviewed
from naep_pipeline.runs.booklets import pages_to_keep
from naep_pipeline.runs.folder import claimed, replacing
from naep_pipeline.runs.manifest import describe_run, files_read, hash_inputs
from naep_pipeline.runs.provenance import fingerprint
from naep_pipeline.runs.run import Run, dated, write_run
from naep_pipeline.runs.stages import Progress, Stages
from naep_pipeline.spec import Spec, SpecSource, load_spec
from naep_pipeline.total_error import error_components, refit_estimates
from naep_pipeline.trend import linking_variance
from naep_pipeline.workflow.preflight import Checked, read_and_check
from naep_pipeline.workflow.series import continued, fit_of, identity


def run(
    spec: SpecSource,
    out: str | Path | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Run:
    """Run a spec, from its data to its tables.

    Parameters
    ----------
    spec : str, Path, dict or Spec
        A TOML file, or the same keys as a dictionary, in which a DataFrame may stand for any data file.
    out : str or Path, optional
        The folder to write the results to. The unchanged stages of a run that is there are reused.
    jobs : int, optional
        Threads, by default one a core. Neither this nor `scheduler` changes any result.
    scheduler : str, optional
        The address of a Dask cluster.
    progress : callable, optional
        Hears a stage's name, how many of its parts are done, and how many there are.

    Returns
    -------
    Run

    Raises
    ------
    InputError
        With a line for each fault in the spec or the data, or for a model that has not converged.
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
        if unused := result.unused_labels:
            warn_of_no_effect(f"[output] labels of {listing(unused, 20)}", "nothing in this run is called so")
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
    """One year: its fit, its tables and the review of its items; then its tests against the earlier years."""
    with stages.timed("data"):
        hashes, pages = hash_inputs(spec), pages_to_keep(spec, assessment, stages)
    options = spec.fit_options(assessment)
    stages.keys |= _stage_keys(spec, assessment, earlier, hashes)
    fit = fit_assessment(assessment, options, earlier=fit_of(earlier) if earlier else None, run_stage=stages.reuse_or)
    tables = _result_tables(spec, fit, stages)
    calibration, imputation, values, link = fit.calibration, fit.imputation, fit.plausible_values, fit.link
    if calibration is not None and imputation is not None:
        tables |= _model_tables(assessment, calibration, imputation)
    manifest = describe_run(spec, assessment, calibration, imputation, values, stages, hashes)
    result = Run(dated(tables, spec.year), manifest, assessment, values, calibration, spec, imputation)
    result = reviewed(result, link.anchors if link else None, stages, pages)
    if earlier is None or link is None:
        return result
    with stages.timed("tables"):
        result = continued(earlier, result, link)
    if spec.total_error:
        latest = result.latest("estimates").assign(year=spec.year)
        linking = linking_variance(latest, result.tables["links"], deviations=(result.link or link).chain)
        result.tables["error_components"] = error_components(latest, linking)
    return result


def _stage_keys(spec: Spec, assessment: Assessment, earlier: Run | None, hashes: dict[str, str]) -> dict[str, str]:
    """A fingerprint of all that each saved stage depends on. A link takes the calibration's place."""
    files, keys = input_files(spec.data, spec.items), {}
    of_items = [files, spec.data, spec.design.weight, spec.design.preset, spec.items, spec.calibration]
    if earlier is not None:
        of_link = [of_items, spec.design.school, spec.scales, spec.trend, identity(earlier)]
        keys["calibration"] = keys["link"] = fingerprint(of_link, hashes)
    if spec.items is not None:
        calibration, model = keys.setdefault("calibration", fingerprint(of_items, hashes)), spec.population_model()
        terms = resolve_terms(assessment.students.columns, model, spec.key_terms(assessment))[:2]
        matched = [name for name, scale in spec.scales.items() if scale.sd]
        of_values = calibration, spec.design.school, model, terms, spec.plausible_values, spec.seed, matched
        keys["imputation"] = fingerprint(of_values, hashes)
    return keys


def _result_tables(spec: Spec, fit: AssessmentFit, stages: Stages) -> dict[str, pd.DataFrame]:
    assessment, values = fit.assessment, fit.plausible_values
    report, refits = spec.report.expanded(list(assessment.students)), None
    if spec.total_error:
        with stages.timed("total error") as progress:
            rows = Tables(values.values, assessment, spec.design, report)
            refits = refit_estimates(rows, fit, spec.total_error, progress)
    with stages.timed("tables"):
        tables = tabulate(values.values, assessment, spec.design, report, refits)
    if refits:
        tables["error_components"] = error_components(tables["estimates"])
    if spec.direct_estimation and fit.calibration:
        with stages.timed("direct estimation"):
            options = spec.design, report, spec.direct_estimation, values.pinned(spec.scales)
            tables |= estimate_directly(assessment, fit.calibration.parameters, *options)
    return tables


def _model_tables(assessment: Assessment, calibration: Calibration, imputation: Imputation) -> dict[str, pd.DataFrame]:
    return {
        "item_parameters": parameter_table(calibration, assessment),
        "response_counts": assessment.response_counts,
        "contrasts": imputation.contrasts,
        "latent_correlations": imputation.correlations,
    }
