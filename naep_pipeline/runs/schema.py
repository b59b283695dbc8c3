"""Today's stored format: each stage's result to named tables and arrays, and back. docs/format.md lists them.

The quoted names are the format, and the classes are not: renaming a field changes only its side of a line here.
Changing a quoted name, or what it means, needs a new format version and a migration.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline.calibration.result import Calibration, ScaleFit
from naep_pipeline.data import Assessment, Sample, ScoringOptions
from naep_pipeline.disclosure import Rounding
from naep_pipeline.imputation import Imputation, ScaleOptions
from naep_pipeline.items import ItemParameters
from naep_pipeline.runs.archive import Parts
from naep_pipeline.trend import YearLink

REPLICATE_WEIGHTS = "replicate_weights.npy"
SUPPLIED_VALUES = "supplied_values/{}.npy"  # scales go by number, from 1, since their names are users' text
_THETA = "theta/{}.npy"


def _assessment_parts(assessment: Assessment) -> Parts:
    sample = assessment.sample
    design = {
        "jurisdiction": assessment.jurisdiction,
        "weight": sample.weight,
        "stratum": sample.stratum,
        "unit": sample.unit,
        "school": sample.school,
    }
    return {
        "about.json": {
            "supplied_scales": list(assessment.supplied_values),
            "scoring": assessment.scoring.model_dump(mode="json", include=set(ScoringOptions.model_fields)),
            "exclusions": assessment.exclusions,
            "descriptions": assessment.descriptions,
            "encodings": assessment.encodings,
        },
        "students.parquet": assessment.students,
        "design.parquet": pd.DataFrame({name: column for name, column in design.items() if column is not None}),
        REPLICATE_WEIGHTS: sample.replicate_weights,
        **_numbered(SUPPLIED_VALUES, assessment.supplied_values),
        "items.parquet": assessment.items,
        "responses.parquet": assessment.responses,
        "status.parquet": assessment.status,
        "answers.parquet": assessment.answers,
        "codes.parquet": assessment.codes,
        "codebook.parquet": assessment.codebook,
        "joins.parquet": assessment.joins,
    }


def _assessment(parts: Parts) -> Assessment:
    about, design = parts["about.json"], parts["design.parquet"]
    codes = {name: design[name].to_numpy(copy=True) for name in ("stratum", "unit", "school") if name in design}
    sample = Sample(
        weight=design["weight"].to_numpy(copy=True),
        replicate_weights=parts.get(REPLICATE_WEIGHTS),
        stratum=codes.get("stratum"),
        unit=codes.get("unit"),
        school=codes.get("school"),
    )
    return Assessment(
        students=parts["students.parquet"],
        jurisdiction=pd.Categorical(design["jurisdiction"]),
        sample=sample,
        items=parts["items.parquet"],
        responses=parts["responses.parquet"],
        supplied_values=_by_scale(SUPPLIED_VALUES, about["supplied_scales"], parts),
        exclusions=about["exclusions"],
        status=parts["status.parquet"],
        answers=parts["answers.parquet"],
        scoring=ScoringOptions(**about["scoring"]),
        codes=parts["codes.parquet"],
        codebook=parts["codebook.parquet"],
        descriptions=about["descriptions"],
        joins=parts["joins.parquet"],
        encodings=about["encodings"],
    )


def _calibration_parts(calibration: Calibration) -> Parts:
    items = calibration.parameters
    labels = {"item": items.names, "scale": items.scales, "model": items.models, "fixed": calibration.is_fixed}
    numbers = {"a": items.a, "b": items.b, "c": items.c, "d": items.d, "D": items.D}
    parts: Parts = {"item_parameters.parquet": pd.DataFrame(labels | numbers), "steps.npy": items.steps}
    fits = []
    for number, (scale, fit) in enumerate(calibration.fits.items(), 1):
        fits.append(
            {
                "scale": scale,
                "students": int(fit.n),
                "parameters": int(fit.n_parameters),
                "iterations": int(fit.iterations),
                "log_likelihood": float(fit.log_likelihood),
                "log_posteriors": fit.trace.tolist(),
                "populations": fit.populations.tolist(),
                "shares": fit.share.tolist(),
                "estimated": fit.estimated.tolist(),
            }
        )
        parts[f"grid/{number}.npy"] = fit.grid
        parts[f"density/{number}.npy"] = fit.density
        parts[f"covariance/{number}.npy"] = fit.covariance
    of_all = {"correlation.npy": calibration.correlation, "metric_covariance.npy": calibration.metric_covariance}
    return parts | of_all | {"fits.json": fits}


def _calibration(parts: Parts) -> Calibration:
    table = parts["item_parameters.parquet"]
    names, scales, models = (table[name].to_numpy(object, copy=True) for name in ("item", "scale", "model"))
    a, b, c, d, D = (table[name].to_numpy(copy=True) for name in ("a", "b", "c", "d", "D"))
    items = ItemParameters(names=names, scales=scales, models=models, a=a, b=b, c=c, d=d, steps=parts["steps.npy"], D=D)
    fits = {
        fit["scale"]: ScaleFit(
            populations=np.array(fit["populations"], object),
            share=np.array(fit["shares"], float),
            grid=parts[f"grid/{number}.npy"],
            density=parts[f"density/{number}.npy"],
            n=fit["students"],
            n_parameters=fit["parameters"],
            iterations=fit["iterations"],
            log_likelihood=fit["log_likelihood"],
            trace=np.array(fit["log_posteriors"], float),
            estimated=np.array(fit["estimated"], object).reshape(-1, 2),
            covariance=parts.get(f"covariance/{number}.npy"),
        )
        for number, fit in enumerate(parts["fits.json"], 1)
    }
    return Calibration(
        parameters=items,
        is_fixed=table["fixed"].to_numpy(copy=True),
        fits=fits,
        correlation=parts.get("correlation.npy"),
        metric_covariance=parts.get("metric_covariance.npy"),
    )


def _imputation_parts(imputation: Imputation) -> Parts:
    return {
        "about.json": {"scales": list(imputation.theta)},
        **_numbered(_THETA, imputation.theta),
        "models.parquet": imputation.models,
        "contrasts.parquet": imputation.contrasts,
        "correlations.parquet": imputation.correlations,
    }


def _imputation(parts: Parts) -> Imputation:
    return Imputation(
        theta=_by_scale(_THETA, parts["about.json"]["scales"], parts),
        models=parts["models.parquet"],
        contrasts=parts["contrasts.parquet"],
        correlations=parts["correlations.parquet"],
    )


def _link_parts(link: YearLink) -> Parts:
    scales = {name: scale.model_dump(mode="json") for name, scale in link.scales.items()}
    return {
        "about.json": {"scales": scales, "flags": link.flags},
        "deviations.parquet": link.deviations,
        "anchors.parquet": link.anchors,
        "curves.parquet": link.curves,
        "influences.parquet": link.influences if len(link.influences) else None,
        "chain.parquet": link.chain if len(link.chain) else None,
        **(_calibration_parts(link.calibration) if link.calibration else {}),
    }


def _link(parts: Parts) -> YearLink:
    return YearLink(
        calibration=_calibration(parts) if "fits.json" in parts else None,
        scales={name: ScaleOptions(**keys) for name, keys in parts["about.json"]["scales"].items()},
        deviations=parts["deviations.parquet"],
        anchors=parts["anchors.parquet"],
        curves=parts["curves.parquet"],
        flags=parts["about.json"]["flags"],
        influences=parts.get("influences.parquet", pd.DataFrame()),
        chain=parts.get("chain.parquet", pd.DataFrame()),
    )


def _rounding_parts(rounding: Rounding) -> Parts:
    return {"about.json": {"protect_below": rounding.protect_below}, **_table_parts(rounding.steps)}


def _rounding(parts: Parts) -> Rounding:
    return Rounding(protect_below=parts["about.json"]["protect_below"], steps=_tables(parts))


def _table_parts(tables: dict[str, pd.DataFrame]) -> Parts:
    return {f"{name}.parquet": table for name, table in tables.items()}


def _tables(parts: Parts) -> dict[str, pd.DataFrame]:
    return {name.removesuffix(".parquet"): table for name, table in parts.items() if name.endswith(".parquet")}


def _numbered(pattern: str, values: dict[str, Floats]) -> Parts:
    return {pattern.format(number): own for number, own in enumerate(values.values(), 1)}


def _by_scale(pattern: str, scales: list[str], parts: Parts) -> dict[str, Floats]:
    return {scale: parts[pattern.format(number)] for number, scale in enumerate(scales, 1)}


class Layout(NamedTuple):
    """How one stage's result is taken apart, and put together again."""

    parts_of: Callable[[Any], Parts]
    result_of: Callable[[Parts], Any]


STAGES = {
    "assessment": Layout(_assessment_parts, _assessment),
    "calibration": Layout(_calibration_parts, _calibration),
    "link": Layout(_link_parts, _link),
    "imputation": Layout(_imputation_parts, _imputation),
    "tables": Layout(_table_parts, _tables),
    "rounding": Layout(_rounding_parts, _rounding),
}
