"""The technical appendix."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.data.problems import listing
from naep_pipeline.reporting import charts, provenance
from naep_pipeline.reporting.blocks import Block, Figure, Section, Table
from naep_pipeline.reporting.differences import test_note
from naep_pipeline.reporting.numbers import estimate_text, rounded
from naep_pipeline.reporting.view import View, records

_METHODS = {
    "jk2": "the paired jackknife",
    "jk2-full": "the paired jackknife with both halves replicated",
    "jk1": "the delete-one jackknife",
    "brr": "balanced repeated replication",
    "fay": "Fay's balanced repeated replication",
    "bootstrap": "bootstrap replicate weights",
}
_SOURCES = ["student_sampling", "measurement", "model_fitting", "item_sampling", "linking"]
_MOST_OPEN = 25


def sections(view: View) -> list[Section]:
    parts = {
        "Sample and exclusions": _sample,
        "Standard errors and reporting rules": _rules,
        "Design effects": _design_effects,
        "Scales and items": _items,
        "Conditioning contrasts": _contrasts,
        "Convergence": _convergence,
        "Latent correlations": _correlations,
        "How this run was made": _provenance,
    }
    return [Section(title, list(make(view))) for title, make in parts.items()]


def error_components(view: View) -> Section:
    """Each headline variance, split by source."""
    title, rows = "Sources of error", view.results.latest("error_components")
    if not len(rows):
        return Section(title, [])
    rows = rows[rows["scale"].isin(view.featured) & (rows["se_total"] > 0) & rows["estimate"].notna()]
    overall, whole = rows["variable"] == ALL, rows["jurisdiction"] == ALL
    rows = rows[(overall & whole) | ((overall | whole) & (rows["statistic"] == "mean"))]
    sources = [name for name in _SOURCES if name in rows and rows[name].notna().any()]
    names = [name.replace("_", " ").capitalize() for name in sources]
    blocks: list[Block] = []
    for scale, own in rows.groupby("scale", sort=False):
        labels, listed = [], []
        keys = records(own, "jurisdiction", "variable", "group", "statistic", "estimate", "se", "se_total", "flag")
        for place, variable, group, statistic, estimate, se, total, flag in keys:
            heading = "Mean, by " + ("jurisdiction" if place != ALL else view.label(variable))
            label = (heading, group if place == ALL else place)
            labels.append(("All students", view.heading(statistic)) if place == variable == ALL else label)
            decimals = view.unit(scale, statistic)[1]
            errors = (rounded(error, decimals + 2) for error in (se, total))
            listed.append((*labels[-1], estimate_text(estimate, se, flag, decimals=decimals)[0], *errors))
        variances = own[sources].fillna(0).clip(lower=0).to_numpy(float)
        shares = 100 * variances / variances.sum(axis=1, keepdims=True)
        frame = pd.DataFrame(listed, columns=["", "Result", "Estimate", "SE", "Total SE"])
        frame = frame.join(
            pd.DataFrame(shares, columns=pd.Index([("Percent of the variance", n) for n in names], tupleize_cols=False))
        )
        caption = f"{view.label(str(scale))} scale: the error variance of the headline results, by source"
        drawn = charts.stacked_bars(
            caption, [charts.Label(*label) for label in labels], shares.tolist(), names, "Percent of the variance"
        )
        note = "SE counts student sampling and measurement; Total SE, every source. The other tables omit only linking."
        blocks += [Figure(caption, drawn), *_folded_if_long(Table(caption, frame, 2, 0, [note], grouped=True))]
    return Section(title, blocks)


def _folded_if_long(table: Table) -> list[Block]:
    return [Section(table.caption, [table], folded=True) if len(table.frame) > _MOST_OPEN else table]


def _table(caption: str, frame: pd.DataFrame, columns: dict[str, str], **options: Any) -> list[Block]:
    """Those of `columns` that the frame has, under their headings."""
    if not len(frame):
        return []
    return _folded_if_long(Table(caption, frame.filter(list(columns)).rename(columns=columns), **options))


def _sample(view: View) -> Iterator[Block]:
    manifest = view.results.manifest
    exclusions = {f"Left out: {reason}": count for reason, count in manifest["exclusions"].items()}
    counts = {"In the data": manifest["students"] + sum(exclusions.values()), **exclusions}
    counts["Analysed"] = manifest["students"]
    yield Table("Students", pd.DataFrame({"Students": list(counts), "Number": list(counts.values())}))
    joins = pd.DataFrame(manifest["joins"])
    headings = {"file": "File", "rows": "Rows", "matched": "Students matched", "match_rate": "Match rate"}
    yield from _table("Joined files", joins, headings | {"weighted_match_rate": "Weighted"}, decimals=3)


def _rules(view: View) -> Iterator[Block]:
    design, values = view.results.manifest["design"], view.results.plausible_values.values[view.scales[0]].shape[1]
    which = "the first plausible value" if design["sampling_variance"] == "first" else "every plausible value"
    yield (
        f"Each estimate is weighted, computed on each of {values} plausible values and averaged. Its standard error "
        f"joins the variance between those values to the sampling variance, which comes from "
        f"{_METHODS[design['method']]}, applied to {which}. {test_note(view)} Numbers are rounded for display, "
        "with halves rounded away from zero. A suppressed estimate (‡) appears in no table, chart or test. A "
        "percentage too near 0 or 100 for a symmetric interval is called extreme"
        + ("." if view.report["test_extreme_percentages"] else " and is not tested.")
    )
    fewest = max(view.report["protect_below"], view.report["min_remainder"])
    yield (
        f"Where exact figures would reveal a result for fewer than {fewest} students, as by subtraction, they are "
        "rounded in every published file, and flagged. Their intervals are widened and their p-values are upper "
        "bounds, but significance is that of the exact figures."
    )
    flags: dict[str, int] = {}
    for flag, count in view.results.latest("estimates")["flag"].value_counts(sort=False).items():
        for reason in filter(None, str(flag).split("; ")):
            flags[reason] = flags.get(reason, 0) + count
    frame = pd.DataFrame(sorted(flags.items()), columns=["reason", "count"])
    yield from _table("Flagged estimates", frame, {"reason": "Reason", "count": "Estimates"})


def _design_effects(view: View) -> Iterator[Block]:
    scale, listed = view.scales[0], []
    for row in view.groups_and_jurisdictions(crossed=False):
        cell = view.cell(row, scale, "mean")
        shown = ("‡",) * 3 if cell.flag.startswith("suppressed") else (cell.n, cell.schools, cell.design_effect)
        listed.append((row.heading, row.name, *shown))
    units = "Sampling units" if view.results.assessment.sample.school is None else "Schools"
    frame = pd.DataFrame(listed, columns=["", "Group", "Students", units, "Design effect"], dtype=object)
    note = "A design effect is the mean's sampling variance over that of a simple random sample of the same size."
    caption = f"{view.label(scale)} scale: sample sizes and design effects of the means"
    yield from _folded_if_long(Table(caption, frame, 2, 1, [note], grouped=True))


def _items(view: View) -> Iterator[Block]:
    results = view.results
    items = results.latest("item_parameters")
    if not len(items):
        yield "The plausible values came with the data, and no model was fitted."
        return
    models = pd.crosstab(items["scale"], items["model"]).add_suffix(" items")
    scales = pd.DataFrame(results.manifest["scales"]).T.astype(float).join(models)
    weights = {name: scale["weight"] for name, scale in results.manifest["spec"]["scales"].items()}
    scales = scales.assign(weight=pd.Series(weights, dtype=float)).dropna(axis=1, how="all").reset_index(names="scale")
    headings = {"scale": "Scale", **{name: name for name in models}, "weight": "Weight in the composite"}
    note = "A score is the slope times θ, plus the intercept."
    yield from _table("Scales", scales, headings | {"slope": "Slope", "intercept": "Intercept"}, notes=[note])

    frame: dict = {"": items["scale"].map(view.label), "Item": items["item"], "Model": items["model"]}
    steps = [name for name in items if name[0] == "d" and name[1:].isdigit()]
    for name in ("a", "b", "c"):
        errors = items.get(f"se_{name}", items[name] * float("nan")).tolist()
        frame[name, "Value"] = items[name]
        frame[name, "SE"] = [f"({rounded(error, 2)})".replace("—", "†") for error in errors]
    if steps:
        frame["Steps (d)"] = [", ".join(rounded(d, 2) for d in own if d == d) for own in records(items, *steps)]
    if len(counts := results.latest("response_counts")):
        counts = counts.set_index("item").reindex(items["item"]).set_axis(items.index)
        for name in ("scored", "omitted", "not_reached"):
            frame["Responses", name.replace("_", " ").capitalize()] = counts[name]
    table = pd.DataFrame(frame).iloc[pd.factorize(items["scale"])[0].argsort(kind="stable")]
    note = f"D = {items['D'].iloc[0]:g}. A parameter that was not estimated has no standard error."
    yield from _folded_if_long(Table("Item parameters", table, 2, notes=[note], grouped=True))
    if unused := results.manifest["unused_fixed_items"]:
        yield f"Fixed items that the test does not hold: {listing(unused, 200)}."


def _contrasts(view: View) -> Iterator[Block]:
    contrasts = view.results.latest("contrasts")
    headings = {"jurisdiction": "Jurisdiction", "n": "Students", "without_responses": "Without responses"}
    headings |= {"contrasts": "Contrasts", "direct": "Entered directly", "components": "Principal components"}
    yield from _table(
        "Population models", _fits(view, "population"), headings | {"variance_retained": "Variance retained"}
    )
    if not len(contrasts):
        return
    variable = contrasts["variable"]
    roles = contrasts.groupby([variable, "role"], sort=False).size().unstack(fill_value=0)
    frame = roles.reindex(variable.unique()).rename(columns=str.capitalize)
    explained = contrasts["r_squared"].groupby(variable, sort=False).agg(["mean", "min"]).dropna(axis=1, how="all")
    frame = frame.join(explained.rename(columns={"mean": "Mean R²", "min": "Lowest R²"}))
    note = (
        "Contrasts are counted by their role, over all jurisdictions. R² is the share of a contrast's variance that "
        "the principal components retain; a direct contrast is retained whole. contrasts.csv lists each one."
    )
    yield from _folded_if_long(Table("Contrasts of each variable", frame.reset_index(names="Variable"), notes=[note]))


def _convergence(view: View) -> Iterator[Block]:
    headings = {"scale": "Scale", "n": "Students", "parameters": "Parameters", "iterations": "Iterations"}
    headings |= {"log_likelihood": "Log-likelihood", "converged": "Converged"}
    yield from _table("Convergence of the item calibration", _fits(view, "calibration"), headings, decimals=1)
    models = _fits(view, "population")
    if "distance" in models:
        models["distance"] = [f"{distance:.1e}" for distance in models["distance"].fillna(0)]
    headings = {"jurisdiction": "Jurisdiction", "iterations": "Iterations", "distance": "Distance to the optimum"}
    yield from _table("Convergence of the population models", models, headings | {"converged": "Converged"})


def _fits(view: View, stage: str) -> pd.DataFrame:
    return pd.DataFrame(view.results.manifest["convergence"].get(stage, []))


def _correlations(view: View) -> Iterator[Block]:
    rows = view.results.latest("latent_correlations")
    if not len(rows):
        return
    pair = [f"{view.label(first)} and {view.label(second)}" for first, second in records(rows, "scale", "versus")]
    note = "Residual correlations remain after the conditioning variables; total ones include their effects."
    rows, several = rows.assign(pair=pair), rows["jurisdiction"].nunique() > 1
    spread = rows.groupby("pair", sort=False)[["total", "residual"]].agg(["median", "min", "max"][: 1 + 2 * several])
    words = {"median": "Median", "min": "Lowest", "max": "Highest"}
    frame: dict = {"Scales": spread.index.tolist()}
    for (kind, which), column in spread.items():
        frame[(kind.capitalize(), words[which]) if several else kind.capitalize()] = column.tolist()
    caption = "Correlations between the latent scales" + ", over the jurisdictions' models" * several
    yield from _folded_if_long(Table(caption, pd.DataFrame(frame), decimals=3, notes=[note]))


def _provenance(view: View) -> Iterator[Block]:
    frame = pd.DataFrame(provenance.origins(view.results.manifest), columns=["", "Name", "Value"])
    note = "manifest.json holds the spec. The command naep-pipeline verify repeats the run from its whole folder."
    yield from _folded_if_long(Table("Inputs and software", frame, 2, notes=[note], grouped=True))
