"""One year's items and reporting scales, from its responses and the year before it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline._core.summary import Summarised
from naep_pipeline._core.weights import relative_weights
from naep_pipeline.calibration import Calibration, CalibrationOptions, calibrate
from naep_pipeline.data import ALL, Assessment
from naep_pipeline.imputation import ScaleOptions
from naep_pipeline.imputation.reporting_scale import mean_and_sd
from naep_pipeline.items import ItemParameters
from naep_pipeline.linking import METHODS, Anchors, TrendOptions
from naep_pipeline.linking.anchors import LIKELIHOOD, Line
from naep_pipeline.linking.checks import drift, weaknesses
from naep_pipeline.linking.jackknife import leave_out, multiplier
from naep_pipeline.parallel import threads

_EARLIER = "the earlier year's "
_PLOTTED = np.linspace(-3, 3, 13)


@dataclass(frozen=True, eq=False)
class EarlierYear:
    """theta: its plausible values before `constants` took them to the reporting scales.

    redraw: draws them again, under other item parameters. alone: whether its own responses alone gave `calibration`.
    """

    assessment: Assessment
    calibration: Calibration | None
    theta: Mapping[str, Floats]
    constants: Mapping[str, Line]
    redraw: Callable[[ItemParameters], Mapping[str, Floats]]
    alone: bool = True

    def published(self, scale: str) -> tuple[float, float]:
        """The mean and SD on the reporting scale, before any limits."""
        slope, intercept = self.constants[scale]
        mean, sd = mean_and_sd(self.theta[scale], self.assessment.sample.weight)
        return slope * mean + intercept, slope * sd


@dataclass(frozen=True, eq=False, repr=False)
class YearLink(Summarised):
    """calibration: this year's items and populations. scales: what takes θ on their metric to the reporting scales.

    deviations: `scale, unit, shift, stretch`, the jackknife's changes to this year's scores, whose squares sum to
        their variances. The shift is at the year's mean and in its SDs; the stretch is a proportion.
    anchors, curves: each anchor's drift, and its expected score in both years. flags: each scale's weaknesses.
    """

    calibration: Calibration | None
    scales: dict[str, ScaleOptions]
    deviations: pd.DataFrame = field(default_factory=pd.DataFrame)
    anchors: pd.DataFrame = field(default_factory=pd.DataFrame)
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    flags: dict[str, str] = field(default_factory=dict)

    def _summary(self) -> str:
        return f"{', '.join(self.scales)}, by {len(self.anchors):,} anchors"

    def _main_table(self) -> pd.DataFrame:
        return self.anchors


@threads()
def link_year(
    earlier: EarlierYear,
    assessment: Assessment,
    scales: Mapping[str, ScaleOptions],
    options: TrendOptions,
    calibration: CalibrationOptions,
) -> YearLink:
    """Calibrate this year so that it reports on the earlier year's scales. `scales` gives their weights and limits."""

    def defined(scale: str, **definition: float) -> ScaleOptions:
        kept = scales.get(scale, ScaleOptions())
        return ScaleOptions.model_validate({"weight": kept.weight, "limits": kept.limits} | definition)

    names = list(dict.fromkeys([*scales, *(assessment.supplied_values or assessment.items["scale"])]))
    if options.method == "equivalent-samples":
        matched = {name: earlier.published(name) for name in names}
        own = None if assessment.supplied_values else _calibrate_year(assessment, calibration)
        return YearLink(own, {name: defined(name, mean=mean, sd=sd) for name, (mean, sd) in matched.items()})
    if assessment.supplied_values or earlier.calibration is None:
        # Supplied values are on the scale of the earlier year's file, which a change of mode may have moved.
        moved = {} if earlier.calibration else earlier.constants
        kept = {name: moved.get(name, (1.0, 0.0)) for name in names}
        return YearLink(None, {name: defined(name, slope=a, intercept=b) for name, (a, b) in kept.items()})

    separate, quick = options.method in METHODS, calibration.model_copy(update={"standard_errors": False})
    own = final = _calibrate_year(assessment, calibration if separate else quick)
    target = earlier.calibration.parameters
    if options.method == "concurrent" and not earlier.alone:
        target = _calibrate_earlier(earlier.assessment, quick).parameters
    target = target.select(shared_items(earlier.assessment, assessment, options))
    method = options.method if separate else LIKELIHOOD
    lines, *tables, flags = zip(
        *(_check_scale(name, own, target, method, earlier.assessment, assessment, options.unit) for name in names),
        strict=True,
    )
    constants = dict(earlier.constants)
    if separate:
        for name, (slope, intercept) in zip(names, lines, strict=True):
            constants[name] = constants[name][0] * slope, constants[name][0] * intercept + constants[name][1]
    elif options.method == "fixed":
        final = _calibrate_year(assessment, calibration, target)
    else:
        final, constants = _concurrent(earlier, assessment, list(target.names), calibration)
    reporting = {name: defined(name, slope=constants[name][0], intercept=constants[name][1]) for name in names}
    deviations, anchors, curves = (pd.concat(parts, ignore_index=True) for parts in tables)
    return YearLink(final, reporting, deviations, anchors, curves, dict(zip(names, flags, strict=True)))


def shared_items(earlier: Assessment, later: Assessment, options: TrendOptions) -> list[str]:
    """The anchors: items of the same name that are not split, and that students answered in both years."""
    names = [name for name in later.responses if name in earlier.responses and name not in options.split]
    return [name for name in names if later.responses[name].notna().any() and earlier.responses[name].notna().any()]


def anchor_units(assessment: Assessment, column: str | None) -> dict[str, str]:
    return assessment.items.set_index("item")[column].dropna().astype(str).to_dict() if column else {}


def _calibrate_year(year: Assessment, options: CalibrationOptions, fixed: ItemParameters | None = None) -> Calibration:
    students = {"weights": year.sample.weight, "populations": year.jurisdiction}
    return calibrate(year.calibration_responses, year.items, options, fixed=fixed, **students)


def _calibrate_earlier(year: Assessment, options: CalibrationOptions) -> Calibration:
    try:
        return _calibrate_year(year, options.model_copy(update={"informative": None}))
    except InputError as error:
        remedy = 'With [trend] method = "fixed", the earlier year is not calibrated again.'
        raise type(error)(f"In calibrating the earlier year again: {error}\n{remedy}") from None


def _check_scale(
    scale: str,
    own: Calibration,
    target: ItemParameters,
    method: str,
    earlier: Assessment,
    later: Assessment,
    unit: str | None,
) -> tuple[Line, pd.DataFrame, pd.DataFrame, pd.DataFrame, str]:
    """Link the two years' separate calibrations: the line, its jackknife, the drift, the curves and the weaknesses."""
    anchors = Anchors.between(own.parameters, target[target.scales == scale])
    names, weights = anchors.source.names, np.ones(len(anchors))
    if method == LIKELIHOOD:
        weights = 1 / np.sum([1 / year.responses[names].count() for year in (earlier, later)], axis=0)
    slope, intercept = line = anchors.constants(method, weights)

    fit = own.fits[scale]
    density = fit.share @ fit.density
    mean = density @ fit.grid
    sd = np.sqrt(density @ (fit.grid - mean) ** 2)
    without = leave_out(anchors, method, line, weights, anchor_units(later, unit))
    changes = (np.array(list(without.values())) - line) * np.sqrt(multiplier(len(without))) / slope
    deviations = pd.DataFrame({"unit": list(without), "shift": changes @ [mean, 1] / sd, "stretch": changes[:, 0]})

    checked = drift(anchors, line)
    flag = "; ".join(weaknesses(checked, float(np.linalg.norm(deviations["shift"]))))
    sides = {"earlier": anchors.target, "later": anchors.source.transform(slope, intercept)}
    curves = {name: (side.expected_scores(_PLOTTED) / side.max_score[:, None]).ravel() for name, side in sides.items()}
    plotted = pd.DataFrame({"item": names.repeat(len(_PLOTTED)), "theta": np.tile(_PLOTTED, len(names)), **curves})
    checked = checked.rename(columns={"target_a": "earlier_a", "target_b": "earlier_b"})
    deviations, checked, plotted = (
        frame.assign(scale=scale)[["scale", *frame]] for frame in (deviations, checked, plotted)
    )
    return line, deviations, checked, plotted, flag


def _concurrent(
    earlier: EarlierYear, later: Assessment, anchors: list[str], options: CalibrationOptions
) -> tuple[Calibration, dict[str, Line]]:
    """Calibrate both years together. The constants give the earlier year its published mean and SD again."""
    before = earlier.assessment
    names = {name: name if name in anchors else _EARLIER + name for name in before.items["item"]}
    responses = pd.concat([before.calibration_responses.rename(columns=names), later.calibration_responses])
    items = pd.concat([later.items, before.items.assign(item=list(names.values()))]).drop_duplicates("item")
    # Each year counts by its number of students, whatever the unit of its weights.
    weights = np.concatenate([relative_weights(year.sample.weight, year.students.index) for year in (before, later)])
    old, new = (
        np.full(len(year), ALL, object) if options.populations == "pooled" else np.asarray(year.jurisdiction, object)
        for year in (before, later)
    )
    apart = options.model_copy(update={"populations": "jurisdiction"})
    both = calibrate(responses, items, apart, weights=weights, populations=np.concatenate([_EARLIER + old, new]))

    theta = earlier.redraw(replace(both.parameters.select(names.values()), names=np.array(list(names), object)))
    constants = {}
    for scale, values in theta.items():
        (published_mean, published_sd), (mean, sd) = earlier.published(scale), mean_and_sd(values, before.sample.weight)
        constants[scale] = published_sd / sd, published_mean - published_sd / sd * mean
    return _later_part(both, len(later.items)), constants


def _later_part(both: Calibration, count: int) -> Calibration:
    """The first `count` items, and the later year's populations."""
    parameters, fits = both.parameters[:count], {}
    for scale in dict.fromkeys(parameters.scales):
        fit = both.fits[scale]
        later = np.array([not label.startswith(_EARLIER) for label in fit.populations])
        own = np.isin(fit.estimated[:, 0], parameters.names)
        fits[scale] = replace(
            fit,
            populations=fit.populations[later],
            share=fit.share[later] / fit.share[later].sum(),
            density=fit.density[later],
            estimated=fit.estimated[own],
            covariance=None if fit.covariance is None else fit.covariance[np.ix_(own, own)],
        )
    return replace(both, parameters=parameters, is_fixed=both.is_fixed[:count], fits=fits)
