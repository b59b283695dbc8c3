"""Every check of a spec against its data that needs no fitted model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from naep_pipeline._core.errors import InputError, warn_of_no_effect
from naep_pipeline._core.toml_options import OptionsError
from naep_pipeline.calibration.calibrate import check_calibration
from naep_pipeline.calibration.inputs import read_fixed
from naep_pipeline.comparison import check_report
from naep_pipeline.conditioning.conditioning_set import resolve_terms
from naep_pipeline.conditioning.contrasts import Term
from naep_pipeline.data import ALL, Assessment, expand, read_table
from naep_pipeline.data.limits import MAX_CONTRASTS
from naep_pipeline.data.problems import Problems
from naep_pipeline.imputation import COMPOSITE
from naep_pipeline.imputation.impute import conditioning_of
from naep_pipeline.imputation.reporting_scale import check_scales, composite_count
from naep_pipeline.imputation.scale_checks import check_anchored, check_scale_names
from naep_pipeline.latent_regression.fit import FEWEST_STUDENTS, check_responders, moment_method
from naep_pipeline.review import check_review
from naep_pipeline.runs.run import Run, load_run
from naep_pipeline.spec import Spec, SpecSource, load_spec
from naep_pipeline.total_error.item_groups import item_groups
from naep_pipeline.workflow.series import in_year
from naep_pipeline.workflow.trend_checks import follow


@dataclass(frozen=True, eq=False)
class Checked:
    """A year that is ready to fit, and the one before it: a saved run, or a year that is still to be fitted."""

    spec: Spec
    assessment: Assessment
    years: list[int | str]
    earlier: "Checked | Run | None"


def check(spec: SpecSource) -> Assessment:
    """Validate a spec and its data without fitting anything.

    Parameters
    ----------
    spec
        A TOML file, a dictionary or a `Spec`, as for `load_spec`.

    Returns
    -------
    Assessment
        The data as a run would use them; in a trend, the latest year's.

    Raises
    ------
    InputError
        With a line for each problem found.
    """
    problems = Problems()
    with problems.noted():
        try:
            spec = load_spec(spec)
        except OptionsError as error:
            problems.append(str(error))
            if not isinstance(error.remainder, Spec):
                raise
            spec = error.remainder
        assessment = read_and_check(spec).assessment
    problems.refuse()
    return assessment


def read_and_check(spec: Spec) -> Checked:
    """Every year of the spec, so that a fault in the last is found before the first is fitted."""
    earlier: Checked | Run | None = None
    years = []
    if isinstance(spec.earlier, Spec):
        earlier = read_and_check(spec.earlier)
        years = earlier.years
        if spec.trend.earlier_year not in (None, *years):
            warn_of_no_effect("[trend] earlier_year", f"the year before is {years[-1]}")
    elif isinstance(spec.earlier, Path):
        earlier = in_year(load_run(spec.earlier.parent), spec.trend.earlier_year)
        years = earlier.manifest["years"]
    assessment = _read(spec)
    if earlier is not None:
        spec, assessment = follow(spec, assessment, earlier.spec, earlier.assessment, years)
    check_analysis(spec, assessment)
    return Checked(spec, assessment, [] if spec.year is None else [*years, spec.year], earlier)


def _read(spec: Spec) -> Assessment:
    """If the students cannot be read, `[scales]` can still be checked against the item table."""
    problems = Problems()
    with problems.noted():
        return spec.read_assessment()
    with problems.noted():
        items = read_table(spec.items.table, ["item", "scale"]) if spec.items else {}
        if "scale" in items:
            check_scales(spec.scales, list(items["scale"].dropna().unique()))
    raise problems.error()


def check_analysis(spec: Spec, assessment: Assessment) -> None:
    """Raise one `InputError` with a line for each problem."""
    scales = list(assessment.supplied_values) or list(dict.fromkeys(assessment.items["scale"]))
    checks: list[Callable[[], object]] = [
        partial(check_scales, spec.scales, scales),
        partial(_check_tables, spec, assessment, scales),
    ]
    if spec.items is not None:
        checks += [
            partial(check_scale_names, spec.scales, assessment.items, spec.items.table.name),
            partial(_check_items, spec, assessment),
            partial(check_review, spec, assessment),
            partial(_check_population_models, spec, assessment),
        ]
    else:
        _warn_of_unused_tables(spec)
    if spec.total_error:
        checks.append(partial(item_groups, assessment, spec.total_error))
    problems = Problems()
    for each in checks:
        with problems.noted():
            each()
    problems.refuse()


def _check_tables(spec: Spec, assessment: Assessment, scales: list[str]) -> None:
    """The design and `[report]`."""
    counts = dict.fromkeys(scales, 2) | {name: own.shape[1] for name, own in assessment.supplied_values.items()}
    if weighted := {name: counts[name] for name, scale in spec.scales.items() if scale.weight and name in counts}:
        counts = {COMPOSITE: composite_count(weighted)} | counts
    stand_ins = {name: np.broadcast_to(0.0, (len(assessment), count)) for name, count in counts.items()}
    check_report(stand_ins, assessment, spec.design, spec.report.expanded(list(assessment.students)))


def _warn_of_unused_tables(spec: Spec) -> None:
    for name in ("calibration", "conditioning", "plausible_values"):
        options = getattr(spec, name)
        if options != type(options)():
            warn_of_no_effect(f"[{name}]", "the plausible values come from the data, and nothing is fitted")


def _check_items(spec: Spec, assessment: Assessment) -> None:
    options = spec.calibration
    anchored = check_calibration(assessment.calibration_responses, assessment.items, options, assessment.jurisdiction)
    if options.fixed:
        check_anchored(spec.scales, anchored, options.unanchored)
        if spec.diagnostics.sensitivity and len(read_fixed(options.fixed, assessment.items)) == len(assessment.items):
            raise InputError("[diagnostics] sensitivity refits items, but all are fixed. Remove the key.")


def _check_population_models(spec: Spec, assessment: Assessment) -> None:
    seen, scales = assessment.responses.notna().to_numpy(), assessment.items["scale"].to_numpy()
    answered = {scale: seen[:, scales == scale].any(axis=1) for scale in dict.fromkeys(scales)}
    options, key_terms, problems = spec.population_model(), spec.key_terms(assessment), Problems()
    most_direct = most_contrasts = 0
    with problems.noted():
        direct, other, _ = resolve_terms(assessment.students.columns, options, key_terms)
        most_direct, most_contrasts = (_most_contrasts(assessment, terms) for terms in (direct, direct + other))
        if options.covariance_by:
            expand(options.covariance_by, assessment.students.columns, "[conditioning] covariance_by")
        moment_method(options, len(answered))
    for name, rows in assessment.jurisdictions().items():
        count, scale = min((int(took[rows].sum()), scale) for scale, took in answered.items())
        place = "The sample" if name == ALL else f"Jurisdiction {name}"
        if count < FEWEST_STUDENTS:
            problems.append(
                f"{place} has {count} students with responses on scale {scale}: too small to model, which takes "
                f"{FEWEST_STUDENTS}. Merge it with another jurisdiction, or leave it out with [data] keep."
            )
        elif count < 2 * (1 + most_direct) or most_contrasts > MAX_CONTRASTS:  # only then is it worth coding them
            plain = options.model_copy(update={"reduction": "correlation"})
            try:
                check_responders(count, scale, conditioning_of(assessment.select(rows), plain, key_terms).n_direct)
            except InputError as error:
                problems.append(f"{place}: {error}")
    problems.refuse()


def _most_contrasts(assessment: Assessment, terms: list[Term]) -> int:
    """A variable has a contrast for each category or, if continuous, one for its value and one for a blank."""
    widths = {
        name: 2 if kind.kind == "f" else len(kind.categories) for name, kind in assessment.students.dtypes.items()
    }
    return sum(prod(widths[name] for name in term) for term in terms)
