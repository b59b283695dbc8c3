"""The migration of a run of format 1 to format 2. It maps stored names to stored names, and knows no class.

A stage of format 1 is an archive with numbered parts, and an `index.json` that arranges them as a tree of fields.
"""

from typing import Any

import numpy as np
import pandas as pd

from naep_pipeline.runs.archive import Parts

_Fields = dict[str, Any]

_FILE_KEYS = ("table", "sheet", "encoding")  # of [items]; the rest are its scoring rules
_DESIGN_THEN = {"shared_strata": True, "standard_errors": "replicated"}
_FLAGGED_SINCE = ("comparisons", "error_components", "sensitivity_estimates")


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no private part. Jurisdictions shared the replicates of like strata, and no error was smoothed."""
    manifest["design"] |= _DESIGN_THEN
    spec = manifest["spec"]
    while isinstance(spec, dict):
        spec["design"] |= _DESIGN_THEN
        spec["report"]["protect_below"] = 5
        spec = spec["earlier"]
    return manifest | {"format_version": 2, "encodings": {}, "unused_fixed_items": []}


def migrate_stage(name: str, stored: Parts) -> Parts | None:
    """A stage's parts under the names of format 2, or None if the run had no such stage."""
    fields = _decoded(stored["index.json"], stored)
    migrations = {
        "assessment": _assessment,
        "calibration": _calibration,
        "link": _link,
        "imputation": _imputation,
        "tables": _tables,
    }
    return None if fields is None else migrations[name](fields)


def _decoded(node: dict[str, Any], stored: Parts) -> Any:
    match node:
        case {"fields": branches} | {"dict": branches}:
            return {key: _decoded(branch, stored) for key, branch in branches.items()}
        case {"categories": categories, "codes": codes}:
            return pd.Categorical.from_codes(_decoded(codes, stored), categories)
        case {"frame": name} | {"array": name}:
            return stored[name]
        case {"labels": labels, "shape": shape}:
            return np.array(labels, dtype=object).reshape(shape)
        case {"options": options}:
            return options
    return node["value"]


def _assessment(fields: _Fields) -> Parts:
    sample, supplied = fields["sample"], fields["supplied_values"]
    design = {name: sample[name] for name in ("weight", "stratum", "unit", "school") if sample[name] is not None}
    about = {
        "supplied_scales": list(supplied),
        "scoring": {key: rule for key, rule in fields["scoring"].items() if key not in _FILE_KEYS},
        "exclusions": fields["exclusions"],
        "descriptions": fields["descriptions"],
        "encodings": {},
    }
    return {
        "about.json": about,
        "design.parquet": pd.DataFrame({"jurisdiction": fields["jurisdiction"]} | design),
        "replicate_weights.npy": sample["replicate_weights"],
        **{f"supplied_values/{number}.npy": values for number, values in enumerate(supplied.values(), 1)},
        **_frames(fields, "students", "items", "responses", "status", "answers", "codes", "codebook", "joins"),
    }


def _calibration(fields: _Fields) -> Parts:
    items = fields["parameters"]
    labels = {"item": items["names"], "scale": items["scales"], "model": items["models"], "fixed": fields["is_fixed"]}
    table = pd.DataFrame(labels | {name: items[name] for name in ("a", "b", "c", "d", "D")})
    parts: Parts = {"item_parameters.parquet": table, "steps.npy": items["steps"], "fits.json": []}
    for number, (scale, fit) in enumerate(fields["fits"].items(), 1):
        parts["fits.json"].append(
            {
                "scale": scale,
                "students": fit["n"],
                "parameters": fit["n_parameters"],
                "iterations": fit["iterations"],
                "log_likelihood": fit["log_likelihood"],
                "log_posteriors": fit["trace"].tolist(),
                "populations": fit["populations"].tolist(),
                "shares": fit["share"].tolist(),
                "estimated": fit["estimated"].tolist(),
            }
        )
        parts |= {f"{name}/{number}.npy": fit[name] for name in ("grid", "density", "covariance")}
    return parts


def _link(fields: _Fields) -> Parts:
    return {
        "about.json": {"scales": fields["scales"], "flags": fields["flags"]},
        **_frames(fields, "deviations", "anchors", "curves"),
        **(_calibration(fields["calibration"]) if fields["calibration"] else {}),
    }


def _imputation(fields: _Fields) -> Parts:
    return {
        "about.json": {"scales": list(fields["theta"])},
        **{f"theta/{number}.npy": values for number, values in enumerate(fields["theta"].values(), 1)},
        **_frames(fields, "models", "contrasts", "correlations"),
    }


def _tables(tables: _Fields) -> Parts:
    flagged = {name: tables[name].assign(flag="") for name in _FLAGGED_SINCE if name in tables}
    return _frames(tables | flagged, *tables)


def _frames(fields: _Fields, *names: str) -> Parts:
    return {f"{name}.parquet": fields[name] for name in names}
