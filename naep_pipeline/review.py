"""The work on items that a spec asks for: diagnostics, standard setting and the sensitivity check."""

from dataclasses import replace

import pandas as pd

from naep_pipeline._core.errors import InputError
from naep_pipeline._core.options import InputFrame
from naep_pipeline.calibration import Calibration
from naep_pipeline.calibration.calibrate import calibrate_assessment
from naep_pipeline.data import Assessment
from naep_pipeline.diagnostics import Minimums, check_diagnostics, diagnose
from naep_pipeline.estimation.rules import fewest_students
from naep_pipeline.imputation.scale_checks import check_scale_names
from naep_pipeline.runs.booklets import booklet_of, marks_pages, require_every_page, scale_and_max_scores
from naep_pipeline.runs.page_order import BOOKLET, in_place_of, scale_and_probability
from naep_pipeline.runs.run import Run
from naep_pipeline.runs.stages import Stages
from naep_pipeline.spec import Spec
from naep_pipeline.standard_setting import (
    StandardSettingOptions,
    angoff_cuts,
    bookmark_cuts,
    item_map,
    read_ratings,
    students_at_levels,
)
from naep_pipeline.standard_setting.pages import read_pages
from naep_pipeline.standard_setting.ratings import checked_angoff_ratings, checked_bookmarks

_SCORING_COLUMNS = ["options", "block", "position", "key", "codes", "recode"]


def reviewed(run: Run, anchors: pd.DataFrame | None, stages: Stages, pages: InputFrame | None) -> Run:
    """The run with the tables on its items.

    anchors: their drift since the earlier year, if there is one. pages: from `pages_to_keep`.
    """
    if run.calibration is None:
        return replace(run, manifest=in_place_of(stages, run.manifest, None))
    with stages.timed("diagnostics"):
        tables, options = _diagnose(run.spec, run.assessment, run.calibration, anchors), run.spec.standard_setting
        if options is not None:
            tables |= set_standards(run, options.model_copy(update={"booklet": options.booklet or pages}))
            if pages and not options.bookmark:
                require_every_page(tables, pages)
    if not (options and pages and marks_pages(options)):  # else the pages are those of the run that was there
        run = replace(run, manifest=in_place_of(stages, run.manifest, tables.get(BOOKLET)))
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

    On a composite, the items' curves are projected on to it. The booklet has the pages of `options.booklet`, or else
    those that the run has always had.

    Parameters
    ----------
    run
        A run with `[items]`.
    options
        The scale and the response probability, by default the run's own; any ratings and their booklet, as files or
        DataFrames.

    Returns
    -------
    dict of str to DataFrame
        `item_map` and `ordered_item_booklet`; with ratings, also `cut_scores` and `judge_cuts`.

    Raises
    ------
    InputError
        For bookmarks by page number that may be of another booklet than the run's.
    """
    own_scale, own_probability = scale_and_probability(run.manifest)
    scale = options.scale or own_scale
    given = "response_probability" in options.model_fields_set
    probability = options.response_probability if given else own_probability
    items = run.items_on_scale(scale)
    choices = run.assessment.items.set_index("item")["options"].reindex(items.names)
    booklet = booklet_of(run, items, options.model_copy(update={"scale": scale, "response_probability": probability}))
    tables = {"item_map": item_map(items, choices, probability), BOOKLET: booklet}
    cuts = []
    if options.bookmark:
        cuts.append(bookmark_cuts(read_ratings(options.bookmark), booklet, str(options.bookmark)))
    if options.angoff:
        cuts.append(angoff_cuts(read_ratings(options.angoff), items, str(options.angoff)))
    if cuts:
        values = run.plausible_values.values[scale]
        shares = [students_at_levels(own.table, values, run.assessment, run.spec.design) for own in cuts]
        for name, frames in (("cut_scores", shares), ("judge_cuts", [own.judges for own in cuts])):
            tables[name] = pd.concat(frames, ignore_index=True)
            tables[name].insert(0, "scale", scale)
    return tables


def check_review(spec: Spec, assessment: Assessment) -> None:
    """The faults that need no fitted model."""
    check_diagnostics(assessment, spec.diagnostics, spec.report.exclude_groups)
    standards = spec.standard_setting
    if standards is None:
        return
    _, max_scores = scale_and_max_scores(spec, standards, assessment)
    if standards.booklet:
        pages = read_pages(standards.booklet, max_scores, standards.response_probability)
    else:
        scores = [(item, score) for item, highest in max_scores.items() for score in range(1, highest + 1)]
        pages = pd.DataFrame(scores, columns=["item", "score"]).assign(page=range(1, len(scores) + 1))
    if standards.bookmark:
        checked_bookmarks(read_ratings(standards.bookmark), pages, str(standards.bookmark))
    if standards.angoff:
        checked_angoff_ratings(read_ratings(standards.angoff), max_scores, str(standards.angoff))


def _diagnose(
    spec: Spec, assessment: Assessment, calibration: Calibration, anchors: pd.DataFrame | None = None
) -> dict[str, pd.DataFrame]:
    minimums = Minimums(max(fewest_students(spec.report, spec.design), spec.report.protected), spec.report.min_schools)
    excluded = spec.report.exclude_groups
    return diagnose(
        assessment, calibration, spec.diagnostics, minimums=minimums, exclude_groups=excluded, anchors=anchors
    )
