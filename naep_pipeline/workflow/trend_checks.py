"""Whether a year can follow the one before it, checked without fitting anything."""

from collections.abc import Iterator
from dataclasses import replace

from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline.data import Assessment
from naep_pipeline.imputation import COMPOSITE, ScaleOptions
from naep_pipeline.linking.options import calendar_year
from naep_pipeline.spec import Spec
from naep_pipeline.trend.link import shared_items
from naep_pipeline.trend.units import FEWEST_UNITS, drift_units


def follow(
    spec: Spec, assessment: Assessment, earlier: Spec, before: Assessment, years: list[int | str]
) -> tuple[Spec, Assessment]:
    """Return the spec with the earlier year's scales, and the assessment without its dropped items.

    years: those that the earlier run holds. One `InputError` lists every problem.
    """
    problems = [*_unknown_names(spec, assessment), *_years_out_of_order(spec, years)]
    if not problems:
        assessment = _without(assessment, list(spec.trend.drop))
        names = _scales(assessment)
        problems = list(_changed_definitions(spec, earlier, names, _scales(before)))
        spec = spec.model_copy(update={"scales": _inherited(spec, earlier, names)})
        problems += [*_published_errors(spec, names, years), *_link_faults(spec, assessment, earlier, before)]
    if problems:
        raise InputError("\n".join(f"In linking {spec.year} to {years[-1]}: {problem}" for problem in problems))
    return spec, assessment


def _scales(assessment: Assessment) -> list[str]:
    return list(dict.fromkeys(assessment.supplied_values or assessment.items["scale"]))


def _without(assessment: Assessment, items: list[str]) -> Assessment:
    if not items:
        return assessment
    frames = {name: getattr(assessment, name) for name in ("responses", "status", "answers")}
    kept = {name: frame.drop(columns=items, errors="ignore") for name, frame in frames.items()}
    table = assessment.items[~assessment.items["item"].isin(items)]
    return replace(assessment, items=table.reset_index(drop=True), **kept)


def _inherited(spec: Spec, earlier: Spec, names: list[str]) -> dict[str, ScaleOptions]:
    """The earlier year's scales. Where either year supplies its values, only the weight and limits carry over."""
    scales = dict(spec.scales)
    for name, scale in earlier.scales.items():
        if name in names:
            columns = spec.scales.get(name, ScaleOptions()).plausible_values
            supplied = ScaleOptions(weight=scale.weight, limits=scale.limits, plausible_values=columns)
            scales[name] = supplied if columns or scale.plausible_values else scale
    return scales


def _unknown_names(spec: Spec, assessment: Assessment) -> Iterator[str]:
    known = list(assessment.responses.columns)
    for key in ("split", "drop"):
        for name in getattr(spec.trend, key):
            if name not in known:
                yield f"[trend] {key} names {name!r}, which is not among this year's items.{suggest(name, known)}"
    if spec.trend.unit and spec.trend.unit not in assessment.items:
        hint = suggest(spec.trend.unit, assessment.items.columns)
        yield f"[trend] unit is {spec.trend.unit!r}, which is no column of the item table.{hint}"


def _years_out_of_order(spec: Spec, years: list[int | str]) -> Iterator[str]:
    if str(spec.year) in map(str, years) or calendar_year(str(spec.year)) < calendar_year(years[-1]):
        yield (
            f"the earlier run holds {', '.join(map(str, years))}, so {spec.year} does not come after it. Correct "
            '`year`; a second assessment in one year takes a label, such as "2017 digital".'
        )


def _changed_definitions(spec: Spec, earlier: Spec, names: list[str], before: list[str]) -> Iterator[str]:
    """A scale, a level or an aggregate of the same name must mean the same in both years."""
    for name in names:
        if name not in before:
            yield f"scale {name} is not in the earlier year.{suggest(name, before)} Rename it, or run it by itself."
    for name, scale in spec.scales.items():
        for key, value in scale.model_dump(exclude={"plausible_values"}, exclude_none=True).items():
            was = getattr(earlier.scales.get(name, ScaleOptions()), key)
            if name in before and value != was:
                yield (
                    f"[scales] gives {name} the {key} {value}, where the earlier year has {was or 'none'}. A linked "
                    "year keeps the earlier scales: remove the key."
                )
    for key in ("achievement_levels", "aggregates"):
        old = getattr(earlier.report, key)
        for name, value in getattr(spec.report, key).items():
            was = old.get(name, value)
            changed = set(value) != set(was) if isinstance(value, list) else value != was
            if changed:
                yield f"[report] {key} has {name} = {value}, but it was {was}. Keep it, or give it a new name."


def _published_errors(spec: Spec, names: list[str], years: list[int | str]) -> Iterator[str]:
    scales = [COMPOSITE, *names] if any(scale.weight for scale in spec.scales.values()) else names
    for error in (spec.trend.linking_error, *spec.trend.linking_error_since.values()):
        if isinstance(error, dict) and set(error) != set(scales):
            yield f"a linking error is given for {', '.join(error)}. Give one for each of {', '.join(scales)}."
    for year in spec.trend.linking_error_since:
        if year not in years[:-1]:
            yield f"[trend] linking_error_since names {year}, which is not a year of the run before {years[-1]}."


def _link_faults(spec: Spec, assessment: Assessment, earlier: Spec, before: Assessment) -> Iterator[str]:
    if spec.trend.method == "equivalent-samples":
        return
    if spec.items is None:
        if spec.trend.linking_error == "jackknife":
            yield "supplied plausible values have no anchors to jackknife. Give [trend] linking_error, or set it to 0."
    elif earlier.items is None:
        yield "the earlier year has plausible values but no items to link through. Run it from its responses."
    elif spec.calibration.fixed:
        yield (
            "[calibration] fixed would set this year's metric, which the link does. Keep it to the first year; "
            '[trend] method = "fixed" holds the anchors at the earlier run\'s values.'
        )
    else:
        yield from _unfit_anchors(spec, assessment, before)


def _unfit_anchors(spec: Spec, assessment: Assessment, before: Assessment) -> Iterator[str]:
    anchors = shared_items(before, assessment, spec.trend)
    old, new = (year.items.set_index("item").loc[anchors] for year in (before, assessment))
    for column in ("scale", "model", "max_score", "recode"):
        then, now = (table[column].astype(object).fillna("none") for table in (old, new))
        for name in then.index[then != now]:
            yield (
                f"anchor {name} has the {column} {now[name]}, but it had {then[name]}. Make them the same, or list it "
                "under [trend] split."
            )
    units = drift_units(before, assessment, anchors, spec.trend.unit)
    counts = units.later[anchors].groupby(new["scale"]).nunique()
    for scale in _scales(assessment):
        if scale not in counts:
            yield (
                f"nothing ties scale {scale} to the earlier year: no item was answered in both. Check that the anchors "
                "keep their names, and that their columns are filled in."
            )
        elif counts[scale] < FEWEST_UNITS and spec.trend.linking_error == "jackknife":
            yield (
                f"scale {scale} has {counts[scale]} anchors or units of anchors, and a jackknife takes {FEWEST_UNITS}. "
                "Add anchors, or give [trend] linking_error."
            )
