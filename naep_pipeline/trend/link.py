"""One year's items and reporting scales, from its responses and the year before it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline._core.summary import Summarised
from naep_pipeline.calibration import Calibration, CalibrationOptions
from naep_pipeline.calibration.calibrate import calibrate_assessment
from naep_pipeline.calibration.concurrent import calibrate_concurrently
from naep_pipeline.data import Assessment
from naep_pipeline.imputation import ScaleOptions
from naep_pipeline.imputation.reporting_scale import mean_and_sd
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent.populations.groups import moments
from naep_pipeline.linking import METHODS, Anchors, TrendOptions
from naep_pipeline.linking.anchors import DENSITY, LIKELIHOOD, THETA, Line
from naep_pipeline.linking.checks import drift, weaknesses
from naep_pipeline.linking.jackknife import leave_out, multiplier
from naep_pipeline.parallel import map_threads, threads
from naep_pipeline.trend.influence import unit_influences
from naep_pipeline.trend.takers import counts_in_both, takers
from naep_pipeline.trend.units import drift_units

_PLOTTED = np.linspace(-3, 3, 13)


@dataclass(frozen=True, eq=False)
class EarlierYear:
    """What a link needs of the year before.

    Attributes
    ----------
    assessment : Assessment
        Its students and responses.
    calibration : Calibration or None
        None if its plausible values came with the data.
    theta : dict of ndarray
        Its plausible values, before `constants` took them to the reporting scales.
    constants : dict of tuple
        Each scale's slope and intercept.
    redraw : callable
        Draws `theta` again, under other item parameters.
    alone : bool
        Whether its own responses alone gave `calibration`.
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
    """A year's items and reporting scales, on the scales of the year before.

    Attributes
    ----------
    calibration : Calibration or None
        This year's items and populations.
    scales : dict of ScaleOptions
        What takes θ on their metric to the reporting scales.
    deviations : DataFrame
        `scale, unit, shift, stretch, share`: the jackknife's changes to this year's scores, and each unit's share of
        the link. The shift is at the year's mean and in its SDs; the stretch is a proportion.
    anchors, curves : DataFrame
        Each anchor's drift, and its expected score in both years.
    flags : dict of str
        Each scale's weaknesses.
    influences : DataFrame
        `later, jurisdiction, share, scale, noise, unit, shift, stretch`: the like changes to each jurisdiction's scores
        within each year, with its share of that year's weight, and what the responses' noise adds to their squares.
    chain : DataFrame
        In a run with jurisdictions, the `link_deviations` of this link and of those before it.
    """

    calibration: Calibration | None
    scales: dict[str, ScaleOptions]
    deviations: pd.DataFrame = field(default_factory=pd.DataFrame)
    anchors: pd.DataFrame = field(default_factory=pd.DataFrame)
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    flags: dict[str, str] = field(default_factory=dict)
    influences: pd.DataFrame = field(default_factory=pd.DataFrame)
    chain: pd.DataFrame = field(default_factory=pd.DataFrame)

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
    """Calibrate this year so that it reports on the earlier year's scales.

    By default both years are calibrated together, as in NAEP, and the constants are those that give the earlier year
    its published mean and SD again. Every method's error comes from a jackknife over blocks of items, with each
    year calibrated by itself.

    Parameters
    ----------
    earlier : EarlierYear
        The year to link to.
    assessment : Assessment
        This year's.
    scales : dict of ScaleOptions
        The scales' weights and limits.
    options : TrendOptions
        The keys of `[trend]`.
    calibration : CalibrationOptions
        The keys of `[calibration]`.

    Returns
    -------
    YearLink

    References
    ----------
    Kolen and Brennan (2014), Test Equating, Scaling, and Linking, 3rd edition, chapter 6.
    """

    def defined(scale: str, **definition: float) -> ScaleOptions:
        kept = scales.get(scale, ScaleOptions())
        return ScaleOptions.model_validate({"weight": kept.weight, "limits": kept.limits} | definition)

    names = list(dict.fromkeys([*scales, *(assessment.supplied_values or assessment.items["scale"])]))
    for name in (name for name in names if name not in earlier.constants):
        raise InputError(f"Scale {name} is not in the earlier year. Rename it, or fit it by itself.")
    if options.method == "equivalent-samples":
        matched = {name: earlier.published(name) for name in names}
        items = None if assessment.supplied_values else calibrate_assessment(assessment, calibration)
        return YearLink(items, {name: defined(name, mean=mean, sd=sd) for name, (mean, sd) in matched.items()})
    if assessment.supplied_values or earlier.calibration is None:
        # Supplied values are on the scale of the earlier year's file, which a change of mode may have moved.
        moved = {} if earlier.calibration else earlier.constants
        kept = {name: moved.get(name, (1.0, 0.0)) for name in names}
        return YearLink(None, {name: defined(name, slope=a, intercept=b) for name, (a, b) in kept.items()})

    if calibration.fixed is not None:
        raise InputError("Fixed items would set this year's metric, which the link does. Keep them to the first year.")

    # Whatever the method, the anchors are checked by calibrating each year by itself.
    is_separate, without_errors = options.method in METHODS, calibration.model_copy(update={"standard_errors": False})
    separate = calibrate_assessment(assessment, calibration if is_separate else without_errors)
    earlier_items = earlier.calibration.parameters
    if options.method == "concurrent" and not earlier.alone:
        earlier_items = _calibrate_earlier(earlier.assessment, without_errors).parameters
    method, years = options.method if is_separate else LIKELIHOOD, (earlier.assessment, assessment)
    anchors = shared_items(*years, options)
    target, units = earlier_items.select(anchors), drift_units(*years, anchors, options.unit)
    taken = None
    if not is_separate:
        taken = takers(earlier.assessment, earlier_items, anchors), takers(assessment, separate.parameters, anchors)
    checks = {name: _check_scale(name, separate, target, method, taken, units.later) for name in names}
    flags = {name: check.weaknesses for name, check in checks.items()}
    influences = pd.DataFrame()
    if options.linking_error == "jackknife":
        before = _standardised(earlier_items, {name: check.earlier_moments for name, check in checks.items()})
        after = _standardised(separate.parameters, {name: check.moments for name, check in checks.items()})
        by_year = [_influences(earlier.assessment, before, units.earlier), _influences(assessment, after, units.later)]
        influences = pd.concat(by_year, keys=[False, True], names=["later"]).reset_index(0).reset_index(drop=True)
        flags |= {name: [*flags[name], flag] for name, flag in units.flags.items()}

    constants = dict(earlier.constants)
    if is_separate:
        final = separate
        for name, check in checks.items():
            (slope, intercept), (to_score, at_zero) = check.line, constants[name]
            constants[name] = to_score * slope, to_score * intercept + at_zero
    elif options.method == "fixed":
        final = calibrate_assessment(assessment, calibration, fixed=target)
    else:
        final, constants = _concurrent(earlier, assessment, anchors, calibration)
    return YearLink(
        calibration=final,
        scales={name: defined(name, slope=constants[name][0], intercept=constants[name][1]) for name in names},
        deviations=pd.concat([check.deviations for check in checks.values()], ignore_index=True),
        anchors=pd.concat([check.drift for check in checks.values()], ignore_index=True),
        curves=pd.concat([check.curves for check in checks.values()], ignore_index=True),
        flags={name: "; ".join(own) for name, own in flags.items()},
        influences=influences,
    )


def shared_items(earlier: Assessment, later: Assessment, options: TrendOptions) -> list[str]:
    """The anchors: items of the same name that are not split, and that students answered in both years."""
    names = [name for name in later.responses if name in earlier.responses and name not in options.split]
    return [name for name in names if later.responses[name].notna().any() and earlier.responses[name].notna().any()]


def _calibrate_earlier(year: Assessment, options: CalibrationOptions) -> Calibration:
    try:
        return calibrate_assessment(year, options.model_copy(update={"informative": None}))
    except InputError as error:
        remedy = 'With [trend] method = "fixed", the earlier year is not calibrated again.'
        raise type(error)(f"In calibrating the earlier year again: {error}\n{remedy}") from None


class _ScaleCheck(NamedTuple):
    line: Line
    deviations: pd.DataFrame
    drift: pd.DataFrame
    curves: pd.DataFrame
    weaknesses: list[str]
    moments: tuple[float, float]  # the later year's mean and SD, on its own metric

    @property
    def earlier_moments(self) -> tuple[float, float]:
        """The same mean and SD, on the earlier year's metric."""
        (slope, intercept), (mean, sd) = self.line, self.moments
        return slope * mean + intercept, slope * sd


def _check_scale(
    scale: str,
    separate: Calibration,
    target: ItemParameters,
    method: str,
    taken: tuple[pd.DataFrame, pd.DataFrame] | None,
    units: pd.Series,
) -> _ScaleCheck:
    """Link the two years' separate calibrations: the line, its jackknife, the drift, the curves and the weaknesses."""
    anchors = Anchors.between(separate.parameters, target[target.scales == scale])
    names, weights = anchors.source.names, np.ones(len(anchors))
    if taken:  # as in a likelihood, an anchor counts by its takers, and where they are
        earlier, later = (year.loc[names] for year in taken)
        counts = counts_in_both(earlier, later, anchors.constants(method))
        weights = counts.sum(axis=1)
        anchors = replace(anchors, density=counts / weights[:, None])
    slope, intercept = line = anchors.constants(method, weights)

    fit = separate.fits[scale]
    mean, sd = map(float, moments(fit.grid, fit.share @ fit.density))
    without = leave_out(anchors, method, line, weights, units.to_dict())
    changes = (np.array(list(without.values())) - line) * np.sqrt(multiplier(len(without))) / slope
    deviations = pd.DataFrame({"unit": list(without), "shift": changes @ [mean, 1] / sd, "stretch": changes[:, 0]})
    at_theta = anchors.target.information(THETA) * (DENSITY if anchors.density is None else anchors.density)
    information = pd.Series(weights * at_theta.sum(axis=1), units[names].to_numpy())
    deviations["share"] = deviations["unit"].map(information.groupby(level=0).sum() / information.sum())

    checked = drift(anchors, line)
    found = weaknesses(checked, float(np.linalg.norm(deviations["shift"])))
    sides = {"earlier": anchors.target, "later": anchors.source.transform(slope, intercept)}
    curves = {name: (side.expected_scores(_PLOTTED) / side.max_score[:, None]).ravel() for name, side in sides.items()}
    plotted = pd.DataFrame({"item": names.repeat(len(_PLOTTED)), "theta": np.tile(_PLOTTED, len(names)), **curves})
    checked = checked.rename(columns={"target_a": "earlier_a", "target_b": "earlier_b"})
    deviations, checked, plotted = (
        frame.assign(scale=scale)[["scale", *frame]] for frame in (deviations, checked, plotted)
    )
    return _ScaleCheck(line, deviations, checked, plotted, found, (mean, sd))


def _standardised(items: ItemParameters, moments: Mapping[str, tuple[float, float]]) -> ItemParameters:
    """The items of these scales, on the metric where each scale's mean and SD become 0 and 1."""
    by_scale = items.by_scale()
    return ItemParameters.concatenate([by_scale[name].transform(1 / sd, -m / sd) for name, (m, sd) in moments.items()])


def _influences(year: Assessment, items: ItemParameters, units: pd.Series) -> pd.DataFrame:
    """`unit_influences` in each jurisdiction of one year."""
    members, weight = year.jurisdictions(), year.sample.weight

    def of(name: str) -> pd.DataFrame:
        rows = members[name]
        try:
            own = unit_influences(year.select(rows) if len(members) > 1 else year, items, units)
        except InputError as error:
            remedy = "With a published [trend] linking_error, this model is not fitted."
            raise type(error)(f"In measuring the drift of jurisdiction {name}: {error}\n{remedy}") from None
        labels = {"jurisdiction": name, "share": weight[rows].sum() / weight.sum()}
        return own.assign(**labels)[[*labels, *own]]

    return pd.concat(map_threads(of, list(members)), ignore_index=True)


def _concurrent(
    earlier: EarlierYear, later: Assessment, anchors: list[str], options: CalibrationOptions
) -> tuple[Calibration, dict[str, Line]]:
    """Calibrate both years together. The constants give the earlier year its published mean and SD again."""
    items, calibration = calibrate_concurrently(earlier.assessment, later, anchors, options)
    constants = {}
    for scale, theta in earlier.redraw(items).items():
        published_mean, published_sd = earlier.published(scale)
        mean, sd = mean_and_sd(theta, earlier.assessment.sample.weight)
        constants[scale] = published_sd / sd, published_mean - published_sd / sd * mean
    return calibration, constants
