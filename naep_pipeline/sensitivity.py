"""How far a run's results move under other item models and priors."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from naep_pipeline._core.errors import ConvergenceError, InputError
from naep_pipeline.calibration import Calibration, PriorOptions
from naep_pipeline.diagnostics import Alternative
from naep_pipeline.estimation import Tables
from naep_pipeline.fitting import AssessmentFit, fit_assessment
from naep_pipeline.imputation import PlausibleValues, ScaleOptions
from naep_pipeline.imputation.reporting_scale import mean_and_sd
from naep_pipeline.items import ItemParameters
from naep_pipeline.parallel import threads
from naep_pipeline.runs.run import Run

_MODELS = {
    "no guessing": {"3PL": "2PL", "4PL": "2PL"},
    "upper asymptotes": {"3PL": "4PL"},
    "equal slopes": dict.fromkeys(["2PL", "3PL", "4PL"], "1PL") | dict.fromkeys(["GPCM", "GRM"], "PCM"),
    "free slopes": {"Rasch": "2PL", "1PL": "2PL", "PCM": "GPCM"},
}
_NOISE = "new draws only"  # the run's own model under another seed: the yardstick for the others
_WEAK = PriorOptions(log_slope=(0, 1), difficulty=(0, 4), guessing_weight=5, ceiling_weight=5)
_SDS = np.linspace(-3, 3, 25)
_ROW = ["jurisdiction", "scale", "variable", "group", "statistic"]
_KINDS = {"mean": "mean", "percentile": r"p[\d.]+", "level": "at_or_above_.*"}


@threads()
def sensitivity(run: Run, alternatives: Mapping[str, Alternative] | None = None) -> dict[str, pd.DataFrame]:
    """Refit a run under other item models and priors, with the same seed, and measure what moves.

    Fixed items stay as they are. A scale that none of them holds is matched to the run's mean and SD.

    Parameters
    ----------
    run : Run
        One that estimated some items.
    alternatives : dict of Alternative, optional
        The refits, by name. By default, the usual changes of model, and weaker priors.

    Returns
    -------
    dict of str to DataFrame
        `sensitivity`, `sensitivity_estimates` and `sensitivity_curves`.
    """
    base = run.calibration
    if base is None or base.is_fixed.all():
        raise InputError("The sensitivity check refits items, and this run estimated none. Run a spec that does.")
    report = run.spec.report.expanded(list(run.assessment.students))
    plan = Tables(run.plausible_values.values, run.assessment, run.spec.design, report)
    published = run.latest("estimates")[[*_ROW, "estimate", "se"]].reset_index(drop=True)
    summary: list[dict[str, object]] = []
    estimates, curves = [], []
    for name, alternative in {_NOISE: None, **(alternatives or usual_alternatives(base))}.items():
        try:
            refit = _refit(run, base, alternative)
        except ConvergenceError as error:
            summary.append({"alternative": name, "note": str(error)})
            continue
        calibration, values = refit.calibration or base, refit.plausible_values
        moved = plan.point_estimates(values.values, run.assessment.sample.weight)
        change = moved - published["estimate"]
        rows = published.assign(refitted=moved, change=change, change_in_se=change / published["se"].replace(0, np.nan))
        estimates.append(rows.assign(alternative=name)[["alternative", *rows]].dropna(subset="change").assign(flag=""))
        curves.append(_curves(name, run, base, calibration, values))
        summary.append({"alternative": name, "aic": _aic(calibration)} | _largest(rows, curves[-1], run.main_scale))
    return {
        "sensitivity": pd.DataFrame(summary),
        "sensitivity_estimates": pd.concat(estimates, ignore_index=True),
        "sensitivity_curves": pd.concat(curves, ignore_index=True),
    }


def usual_alternatives(calibration: Calibration) -> dict[str, Alternative]:
    """Those changes of model that touch an estimated item, and weaker priors."""
    present = set(calibration.parameters.models[~calibration.is_fixed])
    changed = {name: Alternative(models=models) for name, models in _MODELS.items() if present & set(models)}
    return changed | {"weak priors": Alternative(priors=_WEAK)}


def _refit(run: Run, base: Calibration, alternative: Alternative | None) -> AssessmentFit:
    """With no alternative, only the seed changes."""
    assessment, fixed = run.assessment, base.parameters[base.is_fixed]
    options = run.spec.fit_options(assessment).model_copy(update={"scales": _matching_scales(run, fixed)})
    if alternative is None:
        return fit_assessment(assessment, options.model_copy(update={"seed": options.seed + 1}), calibration=base)
    models = assessment.items["model"]
    models = models.where(base.is_fixed, models.map(lambda name: alternative.models.get(name, name)))
    changes = {key: value for key in ("priors", "distribution") if (value := getattr(alternative, key))}
    changes |= {"fixed": None, "standard_errors": False} | ({"informative": None} if alternative.priors else {})
    return fit_assessment(
        replace(assessment, items=assessment.items.assign(model=models)),
        options.model_copy(update={"calibration": options.calibration.model_copy(update=changes)}),
        fixed=fixed if len(fixed) else None,
    )


def _matching_scales(run: Run, fixed: ItemParameters) -> dict[str, ScaleOptions]:
    """A scale that fixed items hold keeps its constants. Any other gets the mean and SD that it has in the run."""
    assert run.imputation is not None
    scales = {}
    for name, (slope, intercept) in run.plausible_values.constants.items():
        stated = run.spec.scales.get(name, ScaleOptions())
        if name in fixed.scales and (stated.mean is None or run.link is not None):
            scales[name] = stated.with_constants(slope, intercept)
        else:
            mean, sd = mean_and_sd(slope * run.imputation.theta[name] + intercept, run.assessment.sample.weight)
            scales[name] = ScaleOptions(weight=stated.weight, limits=stated.limits, mean=mean, sd=sd)
    return scales


def _curves(name: str, run: Run, base: Calibration, refitted: Calibration, values: PlausibleValues) -> pd.DataFrame:
    """Both test characteristic curves, in percent of the maximum, within 3 SDs of the mean."""
    parts = []
    for scale in values.constants:
        mean, sd = mean_and_sd(run.plausible_values.values[scale], run.assessment.sample.weight)
        table = {"alternative": name, "scale": scale, "score": mean + sd * _SDS}
        for column, fit, scaled in (("as_run", base, run.plausible_values), ("refitted", refitted, values)):
            items = fit.parameters[fit.parameters.scales == scale].transform(*scaled.constants[scale])
            table[column] = 100 * items.expected_scores(mean + sd * _SDS).sum(axis=0) / items.max_score.sum()
        parts.append(pd.DataFrame(table))
    return pd.concat(parts)


def _largest(rows: pd.DataFrame, curves: pd.DataFrame, scale: str) -> dict[str, float]:
    """The largest absolute changes: of any scale's curve, and of the main scale's estimates."""
    found = {"curve_change": (curves["refitted"] - curves["as_run"]).abs().max()}
    for kind, pattern in _KINDS.items():
        own = rows[(rows["scale"] == scale) & rows["statistic"].astype(str).str.fullmatch(pattern)]
        found |= {f"{kind}_{column}": own[column].abs().max() for column in ("change", "change_in_se")}
    return found


def _aic(calibration: Calibration) -> float:
    return sum(2 * (fit.n_parameters - fit.log_likelihood) for fit in calibration.fits.values())
