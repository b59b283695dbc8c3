"""The work on items that a spec asks for: diagnostics, standard setting and the sensitivity check."""

from dataclasses import replace

import pandas as pd

from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.calibration import Calibration
from naep_pipeline.calibration.calibrate import calibrate_assessment
from naep_pipeline.data import Assessment
from naep_pipeline.diagnostics import Minimums, check_diagnostics, diagnose
from naep_pipeline.estimation.rules import fewest_students
from naep_pipeline.imputation import COMPOSITE
from naep_pipeline.imputation.scale_checks import check_scale_names
from naep_pipeline.runs.run import Run
from naep_pipeline.runs.stages import Stages
from naep_pipeline.spec import Spec
from naep_pipeline.standard_setting import (
    StandardSettingOptions,
    angoff_cuts,
    bookmark_cuts,
    item_map,
    on_reporting_scale,
    ordered_item_booklet,
    read_ratings,
    students_at_levels,
)
from naep_pipeline.standard_setting.cuts import checked_angoff_ratings, checked_bookmarks

_SCORING_COLUMNS = ["options", "block", "position", "key", "codes", "recode"]


def reviewed(run: Run, anchors: pd.DataFrame | None, stages: Stages) -> Run:
    """The run with the tables on its items. anchors: their drift since the earlier year, if there is one."""
    if run.calibration is None:
        return run
    with stages.timed("diagnostics"):
        tables = _diagnose(run.spec, run.assessment, run.calibration, anchors)
        if run.spec.standard_setting is not None:
            tables |= set_standards(run, run.spec.standard_setting)
    if wanted := run.spec.diagnostics.sensitivity:
        from naep_pipeline.sensitivity import sensitivity

        with stages.timed("sensitivity"):
            tables |= sensitivity(run, None if wanted is True else wanted)
    return replace(run, tables=run.tables | tables)


def review_items(spec: Spec) -> dict[str, pd.DataFrame]:
    """Calibrate and diagnose, with no population model: for a field test, or before a run.

    Parameters
    ----------
    spec
        As `load_spec` gives it, with `[items]`.

    Returns
    -------
    dict of str to DataFrame
        `item_parameters`, and the tables that `[diagnostics]` asks for.
    """
    if spec.items is None:
        raise InputError("The spec has no [items], so there is nothing to calibrate. Add the item table.")
    assessment = spec.read_assessment()
    check_scale_names(spec.scales, assessment.items, spec.items.table.name)
    check_diagnostics(assessment, spec.diagnostics, spec.report.exclude_groups)
    calibration = calibrate_assessment(assessment, spec.calibration)
    return _diagnose(spec, assessment, calibration) | {"item_parameters": parameter_table(calibration, assessment)}


def parameter_table(calibration: Calibration, assessment: Assessment) -> pd.DataFrame:
    """The parameters with the columns that score the responses, which makes them a full item table."""
    scoring = assessment.items.filter(_SCORING_COLUMNS).dropna(axis=1, how="all").reset_index(drop=True)
    return pd.concat([calibration.table, scoring], axis=1)


def set_standards(run: Run, options: StandardSettingOptions) -> dict[str, pd.DataFrame]:
    """Map the items on a reporting scale and, from judges' ratings, set cut scores.

    Parameters
    ----------
    run
        A run with `[items]`.
    options
        The scale, the response probability and any ratings, as files or DataFrames.

    Returns
    -------
    dict of str to DataFrame
        `item_map` and `ordered_item_booklet`; with ratings, also `cut_scores` and `judge_cuts`.
    """
    if run.calibration is None:
        raise InputError("This run took its plausible values from a file and has no items. Use a run with [items].")
    values, scale = run.plausible_values, options.scale or run.main_scale
    _check_scale(scale, list(values.values))
    parts = [scale] if scale in values.constants else [name for name, own in run.spec.scales.items() if own.weight]
    items = on_reporting_scale(run.calibration.parameters, {name: values.constants[name] for name in parts})
    choices = run.assessment.items.set_index("item")["options"].reindex(items.names)
    booklet = ordered_item_booklet(items, options.response_probability)
    tables = {"item_map": item_map(items, choices, options.response_probability), "ordered_item_booklet": booklet}
    cuts = []
    if options.bookmark:
        cuts.append(bookmark_cuts(read_ratings(options.bookmark), booklet, str(options.bookmark)))
    if options.angoff:
        cuts.append(angoff_cuts(read_ratings(options.angoff), items, str(options.angoff)))
    if cuts:
        shares = [students_at_levels(own.table, values.values[scale], run.assessment, run.spec.design) for own in cuts]
        for name, frames in (("cut_scores", shares), ("judge_cuts", [own.judges for own in cuts])):
            tables[name] = pd.concat(frames, ignore_index=True)
            tables[name].insert(0, "scale", scale)
    return tables


def check_review(spec: Spec, assessment: Assessment) -> None:
    """The faults that need no fitted model."""
    check_diagnostics(assessment, spec.diagnostics, spec.report.exclude_groups)
    standards, items = spec.standard_setting, assessment.items
    if standards is None:
        return
    weighted = [name for name, scale in spec.scales.items() if scale.weight]
    names = list(dict.fromkeys([*([COMPOSITE] if weighted else []), *spec.scales, *items["scale"]]))
    scale = standards.scale or names[0]
    _check_scale(scale, names)
    own = items[items["scale"].isin(weighted if weighted and scale == COMPOSITE else [scale])]
    if standards.bookmark:
        checked_bookmarks(read_ratings(standards.bookmark), int(own["max_score"].sum()), str(standards.bookmark))
    if standards.angoff:
        max_scores = dict(zip(own["item"], own["max_score"], strict=True))
        checked_angoff_ratings(read_ratings(standards.angoff), max_scores, str(standards.angoff))


def _diagnose(
    spec: Spec, assessment: Assessment, calibration: Calibration, anchors: pd.DataFrame | None = None
) -> dict[str, pd.DataFrame]:
    minimums = Minimums(max(fewest_students(spec.report, spec.design), spec.report.protected), spec.report.min_schools)
    excluded = spec.report.exclude_groups
    return diagnose(
        assessment, calibration, spec.diagnostics, minimums=minimums, exclude_groups=excluded, anchors=anchors
    )


def _check_scale(scale: str, known: list[str]) -> None:
    if scale not in known:
        raise InputError(
            f"Standard setting names the scale {scale!r}.{suggest(scale, known)} Use one of {', '.join(known)}."
        )
