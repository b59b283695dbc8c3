"""The diagnostics stage."""

from collections.abc import Callable, Collection
from functools import cache

import numpy as np
import pandas as pd

from naep_pipeline._core.errors import InputError
from naep_pipeline.calibration import Calibration
from naep_pipeline.calibration.joint import cavities
from naep_pipeline.calibration.links import population_links
from naep_pipeline.data import Assessment
from naep_pipeline.data.routing import routed_item
from naep_pipeline.diagnostics import classical, fit
from naep_pipeline.diagnostics.attention import attention_list
from naep_pipeline.diagnostics.computed import computed_items
from naep_pipeline.diagnostics.dependence import ItemPairs, local_dependence
from naep_pipeline.diagnostics.dif import dif, dif_groups
from naep_pipeline.diagnostics.margins import m2
from naep_pipeline.diagnostics.options import DiagnosticOptions
from naep_pipeline.diagnostics.publishing import Minimums
from naep_pipeline.diagnostics.summed_scores import s_x2
from naep_pipeline.latent import Grid, Subtest
from naep_pipeline.latent.likelihood import Likelihood, score_matrix
from naep_pipeline.parallel import map_threads, threads

_QUIETLY = np.errstate(divide="ignore", invalid="ignore")  # an item without variance has no correlation
_MOST_CURVES = 8  # of flagged items, unless all are asked for


@threads()
@_QUIETLY
def diagnose(
    assessment: Assessment,
    calibration: Calibration,
    options: DiagnosticOptions | None = None,
    *,
    minimums: Minimums | None = None,
    exclude_groups: Collection[str] = (),
    anchors: pd.DataFrame | None = None,
) -> dict[str, pd.DataFrame]:
    """Analyse the items: classically, for fit and local dependence under their calibration, and for DIF.

    Parameters
    ----------
    assessment : Assessment
        The students and their responses.
    calibration : Calibration
        Its populations are the jurisdictions, or one. The likelihood columns of `model_fit` are its own.
    options : DiagnosticOptions, optional
        The keys of `[diagnostics]`.
    minimums : Minimums, optional
        How few students and schools a figure may describe.
    exclude_groups : collection of str
        Labels that DIF leaves out.
    anchors : DataFrame, optional
        A link's table of drift between years.

    Returns
    -------
    dict of str to DataFrame
        The tables by name, `attention` first.
    """
    options, minimums = options or DiagnosticOptions(), minimums or Minimums()
    scales = _evidence(assessment, calibration)
    places = {name: (scale, j) for scale in scales for j, name in enumerate(scale.items.names)}
    takers, names = classical.Takers.of(assessment), assessment.responses.columns.to_numpy(object)
    residuals = [scale.residuals[j] for scale, j in map(places.__getitem__, names)]

    pairs = cache(lambda: ItemPairs.of(takers, residuals))  # by the first job that needs them

    jobs: dict[str, Callable[[], pd.DataFrame]] = {
        "item_statistics": lambda: classical.item_statistics(takers, assessment.items),
        "local_dependence": lambda: local_dependence(takers, residuals, pairs(), names, options.max_q3),
        "item_fit": lambda: pd.concat([fit.item_fit(scale, minimums) for scale in scales], ignore_index=True),
        "model_fit": lambda: pd.DataFrame(
            [fit.information_criteria(s) | (m2(s) if options.m2 else {}) for s in scales]
        ),
        "test_information": lambda: pd.concat([fit.information_curve(scale) for scale in scales], ignore_index=True),
    }
    if options.blocks:
        jobs["blocks"] = lambda: classical.blocks(takers, assessment.items)
    if options.s_x2:
        jobs["s_x2"] = lambda: pd.concat([s_x2(scale) for scale in scales], ignore_index=True)
    if options.dif:
        jobs["dif"] = lambda: dif(takers, assessment, dif_groups(assessment, options.dif, exclude_groups), minimums)
    tables = dict(zip(jobs, map_threads(_QUIETLY(lambda job: job()), jobs.values()), strict=True))
    suspect = np.flatnonzero((tables["item_statistics"]["biserial"] < options.min_biserial) | options.distractors)
    if len(suspect) and len(chosen := classical.distractors(takers, assessment, suspect)):
        tables["distractors"] = chosen

    computed, links = computed_items(takers, pairs().within_booklets(), names), _links(scales, calibration)
    attention = attention_list(tables, options, anchors, computed, links, _routed(assessment, calibration))
    if len(links):
        tables["population_links"] = links.assign(items=links["items"].map(len))
    drawn = (
        names
        if options.curves
        else attention["item"][~attention["reason"].str.startswith(("often", "weak", "routed"))].unique()[:_MOST_CURVES]
    )
    if curves := [row for name in drawn for row in fit.item_curves(*places[name], minimums)]:
        tables["item_curves"] = pd.DataFrame(curves, columns=["item", "score", "theta", "n", "observed", "fitted"])
    return {"attention": attention} | tables


def check_diagnostics(assessment: Assessment, options: DiagnosticOptions, exclude_groups: Collection[str] = ()) -> None:
    """Raise what `diagnose` would, before anything is fitted.

    Parameters
    ----------
    assessment, options, exclude_groups
        As for `diagnose`.
    """
    dif_groups(assessment, options.dif, exclude_groups)


def _evidence(assessment: Assessment, calibration: Calibration) -> list[fit.ScaleEvidence]:
    names, labels = assessment.responses.columns.to_numpy(object), assessment.jurisdiction
    parameters, scores = calibration.parameters.select(names), score_matrix(assessment.calibration_responses, names)
    is_fixed = pd.Index(names).isin(calibration.parameters.names[calibration.is_fixed])

    known = pd.Index(next(iter(calibration.fits.values())).populations)
    group = known.get_indexer(labels.categories)[labels.codes] * (len(known) > 1)
    if (group < 0).any():
        raise InputError(f"The calibration has no population {labels[group.argmin()]}. Calibrate by jurisdiction.")
    by_scale = parameters.by_scale()

    def packed(scale: str) -> Subtest:
        items, students = by_scale[scale], assessment.students.index
        likelihood = Likelihood.pack(scores[parameters.scales == scale], items.max_score, items.names, students)
        return Subtest(likelihood, items.coefficients, Grid(calibration.fits[scale].grid))

    subtests = dict(zip(by_scale, map_threads(packed, by_scale), strict=True))
    given_others = {} if calibration.correlation is None else cavities(calibration, subtests, group)

    def gather(scale: str) -> fit.ScaleEvidence:
        fitted = by_scale[scale], is_fixed[parameters.scales == scale], calibration.fits[scale]
        return fit.ScaleEvidence.gather(subtests[scale], *fitted, assessment.sample, group, given_others.get(scale))

    return map_threads(gather, by_scale)


def _routed(assessment: Assessment, calibration: Calibration) -> str | None:
    """Routing biases only items that were estimated one subscale at a time."""
    return None if calibration.correlation is not None or calibration.is_fixed.all() else routed_item(assessment)


def _links(scales: list[fit.ScaleEvidence], calibration: Calibration) -> pd.DataFrame:
    took = {
        name: row
        for each in scales
        for name, row in zip(each.items.names, each.counts.sum(axis=(2, 3)).T > 0, strict=True)
    }
    nobody = np.zeros(len(scales[0].members), dtype=bool)
    return population_links(calibration, np.array([took.get(name, nobody) for name in calibration.parameters.names]))
