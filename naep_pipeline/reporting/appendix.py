"""The technical appendix: the sample, the rules, the fitted models, and how the run was made."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from naep_pipeline.data.problems import listing
from naep_pipeline.reporting import error_sources, provenance
from naep_pipeline.reporting.blocks import Block, Section, Table, folded_if_long
from naep_pipeline.reporting.differences import how_tested
from naep_pipeline.reporting.numbers import design_effect_text, rounded
from naep_pipeline.reporting.view import View, records

_METHODS = {
    "jk2": "the paired jackknife",
    "jk2-full": "the paired jackknife with both halves replicated",
    "jk1": "the delete-one jackknife",
    "brr": "balanced repeated replication",
    "fay": "Fay's balanced repeated replication",
    "bootstrap": "bootstrap replicate weights",
}


def methods(view: View) -> list[Section]:
    """The sections on the sample and the models. Those of stages that did not run are empty."""
    parts = {
        "Sample and exclusions": _sample(view),
        "Standard errors and reporting rules": _rules(view),
        "Design effects": _design_effects(view),
        "Scales and items": _scales_and_items(view),
        "Conditioning contrasts": _contrasts(view),
        "Convergence": _convergence(view),
        "Latent correlations": _correlations(view),
    }
    return [Section(title, list(blocks)) for title, blocks in parts.items()]


def origins(view: View) -> Section:
    """The seed, the inputs and the software."""
    frame = pd.DataFrame(provenance.origins(view.results.manifest), columns=["", "Name", "Value"])
    note = "manifest.json holds the spec. The command naep-pipeline verify repeats the run from its whole folder."
    table = Table("Inputs and software", frame, stubs=2, notes=[note], grouped=True)
    return Section("How this run was made", [folded_if_long(table)])


def _table(caption: str, frame: pd.DataFrame, headings: dict[str, str], **looks: Any) -> Iterator[Block]:
    """The columns that have headings, unless the frame is empty."""
    if len(frame):
        yield folded_if_long(Table(caption, frame.filter(list(headings)).rename(columns=headings), **looks))


def _sample(view: View) -> Iterator[Block]:
    manifest = view.results.manifest
    analysed, exclusions = manifest["students"], manifest["exclusions"]
    counts = [
        ("In the data", analysed + sum(exclusions.values())),
        *((f"Left out: {reason}", count) for reason, count in exclusions.items()),
        ("Analysed", analysed),
    ]
    yield Table("Students", pd.DataFrame(counts, columns=["Students", "Number"]))
    headings = {
        "file": "File",
        "rows": "Rows",
        "matched": "Students matched",
        "match_rate": "Match rate",
        "weighted_match_rate": "Weighted",
    }
    yield from _table("Joined files", pd.DataFrame(manifest["joins"]), headings, decimals=3)


def _rules(view: View) -> Iterator[Block]:
    results, design = view.results, view.results.manifest["design"]
    count = results.plausible_values.values[view.featured[0]].shape[1]
    applied_to = "the first plausible value" if design["sampling_variance"] == "first" else "every plausible value"
    sentences = [
        f"Each estimate is weighted, computed on each of {count} plausible values and averaged.",
        "Its standard error joins the variance between those values to the sampling variance, which comes from "
        f"{_METHODS[design['method']]}, applied to {applied_to}.",
    ]
    if design.get("standard_errors") == "smoothed":
        sentences.append("For percentiles and achievement levels it is smoothed, since the plain one is too large.")
    if "error_components" in results.tables:
        sentences.append(f"It also holds the rest of the total error, apart from linking: see “{error_sources.TITLE}”.")
    untested = "" if view.report["test_extreme_percentages"] else " and is not tested"
    sentences += [
        how_tested(view),
        "Numbers are rounded for display, with halves rounded away from zero.",
        "A suppressed estimate (‡) appears in no table, chart or test.",
        f"A percentage too near 0 or 100 for a symmetric interval is called extreme{untested}.",
    ]
    yield " ".join(sentences)
    fewest = max(view.report["protect_below"], view.report["min_remainder"])
    yield (
        f"Where exact figures would reveal a result for fewer than {fewest} students, as by subtraction, they are "
        "rounded in every published file, and flagged. Their intervals are widened and their p-values are upper "
        "bounds, but significance is that of the exact figures."
    )
    reasons: Counter[str] = Counter()
    for flag, estimates in results.latest("estimates")["flag"].value_counts(sort=False).items():
        reasons.update({reason: estimates for reason in str(flag).split("; ") if reason})
    frame = pd.DataFrame(sorted(reasons.items()), columns=["reason", "count"])
    yield from _table("Flagged estimates", frame, {"reason": "Reason", "count": "Estimates"})


def _design_effects(view: View) -> Iterator[Block]:
    scale, listed = view.featured[0], []
    for row in view.groups_and_jurisdictions(crossed=False):
        cell = view.cell(row, scale, "mean")
        figures = cell.n, cell.schools, design_effect_text(cell.design_effect, cell.flag)
        listed.append((row.heading, row.name, *(("‡", "‡", "‡") if cell.flag.startswith("suppressed") else figures)))
    units = "Sampling units" if view.results.assessment.sample.school is None else "Schools"
    frame = pd.DataFrame(listed, columns=["", "Group", "Students", units, "Design effect"], dtype=object)
    note = "A design effect is the mean's sampling variance over that of a simple random sample of the same size."
    caption = f"{view.label(scale)} scale: sample sizes and design effects of the means"
    yield folded_if_long(Table(caption, frame, stubs=2, notes=[note], grouped=True))


def _scales_and_items(view: View) -> Iterator[Block]:
    items = view.results.latest("item_parameters")
    if not len(items):
        yield "The plausible values came with the data, and no model was fitted."
        return
    yield from _scales(view, items)
    yield folded_if_long(_item_parameters(view, items))
    if unused := view.results.manifest["unused_fixed_items"]:
        yield f"Fixed items that the test does not hold: {listing(unused, 200)}."


def _scales(view: View, items: pd.DataFrame) -> Iterator[Block]:
    manifest = view.results.manifest
    constants = pd.DataFrame(manifest["scales"]).T.astype(float)
    item_counts = items.groupby(["scale", "model"]).size().unstack(fill_value=0).add_suffix(" items")
    weights = pd.Series({name: scale["weight"] for name, scale in manifest["spec"]["scales"].items()}, dtype=float)
    frame = constants.join(item_counts).assign(weight=weights / weights.sum(), scale=constants.index.map(view.label))
    headings = {
        "scale": "Scale",
        **{name: name for name in item_counts},
        "weight": "Weight in the composite",
        "slope": "Slope",
        "intercept": "Intercept",
    }
    note = "A score is the slope times θ, plus the intercept."
    yield from _table("Scales", frame.dropna(axis=1, how="all"), headings, notes=[note])


def _item_parameters(view: View, items: pd.DataFrame) -> Table:
    columns: dict = {"": items["scale"].map(view.label), "Item": items["item"], "Model": items["model"]}
    for parameter in items.filter(["a", "b", "c", "d"]):
        errors = items.reindex(columns=[f"se_{parameter}"]).squeeze(axis=1)
        columns[parameter, "Value"] = items[parameter]
        columns[parameter, "SE"] = ["(†)" if pd.isna(error) else f"({rounded(error, 2)})" for error in errors.tolist()]
    if steps := [name for name in items if re.fullmatch(r"d\d+", name)]:
        columns["Steps (d)"] = [
            ", ".join(rounded(step, 2) for step in item if pd.notna(step)) for item in records(items, *steps)
        ]
    note = "A parameter that was not estimated has no standard error."
    if items["D"].nunique() > 1:
        columns["D"] = [f"{constant:g}" for constant in items["D"]]
    else:
        note = f"D = {items['D'].iloc[0]:g}. {note}"
    if len(counts := view.results.latest("response_counts")):
        counts = counts.set_index("item").reindex(items["item"]).set_axis(items.index)
        for name, heading in (("scored", "Scored"), ("omitted", "Omitted"), ("not_reached", "Not reached")):
            columns["Responses", heading] = counts[name]
    scale_number, _ = pd.factorize(items["scale"])
    frame = pd.DataFrame(columns).iloc[scale_number.argsort(kind="stable")]
    return Table("Item parameters", frame, stubs=2, notes=[note], grouped=True)


def _contrasts(view: View) -> Iterator[Block]:
    headings = {
        "jurisdiction": "Jurisdiction",
        "n": "Students",
        "without_responses": "Without responses",
        "contrasts": "Contrasts",
        "direct": "Entered directly",
        "components": "Principal components",
        "variance_retained": "Variance retained",
    }
    yield from _table("Population models", _fits(view, "population"), headings)
    contrasts = view.results.latest("contrasts")
    if not len(contrasts):
        return
    by_role = contrasts.groupby(["variable", "role"], sort=False).size().unstack(fill_value=0)
    by_role = by_role.reindex(contrasts["variable"].unique()).rename(columns=str.capitalize)
    retained = contrasts.groupby("variable", sort=False)["r_squared"].agg(["mean", "min"]).dropna(axis=1, how="all")
    frame = by_role.join(retained.rename(columns={"mean": "Mean R²", "min": "Lowest R²"}))
    note = (
        "Contrasts are counted by their role, over all jurisdictions. R² is the share of a contrast's variance that "
        "the principal components retain; a direct contrast is retained whole. contrasts.csv lists each one."
    )
    yield folded_if_long(Table("Contrasts of each variable", frame.reset_index(names="Variable"), notes=[note]))


def _convergence(view: View) -> Iterator[Block]:
    calibrations, populations = _fits(view, "calibration"), _fits(view, "population")
    if "scale" in calibrations:
        calibrations["scale"] = calibrations["scale"].map(view.label)
    headings = {
        "scale": "Scale",
        "n": "Students",
        "parameters": "Parameters",
        "iterations": "Iterations",
        "log_likelihood": "Log-likelihood",
        "converged": "Converged",
    }
    yield from _table("Convergence of the item calibration", calibrations, headings, decimals=1)
    if "distance" in populations:
        populations["distance"] = populations["distance"].map("{:.1e}".format, na_action="ignore")
    headings = {
        "jurisdiction": "Jurisdiction",
        "iterations": "Iterations",
        "log_likelihood": "Log-likelihood",
        "distance": "Distance to the optimum",
        "converged": "Converged",
    }
    yield from _table("Convergence of the population models", populations, headings, decimals=1)


def _fits(view: View, stage: str) -> pd.DataFrame:
    return pd.DataFrame(view.results.manifest["convergence"].get(stage, []))


def _correlations(view: View) -> Iterator[Block]:
    rows = view.results.latest("latent_correlations")
    if not len(rows):
        return
    pairs = [f"{view.label(first)} and {view.label(second)}" for first, second in records(rows, "scale", "versus")]
    by_pair, several_models = rows.assign(pair=pairs).groupby("pair", sort=False), rows["jurisdiction"].nunique() > 1
    columns: dict = {"Scales": list(dict.fromkeys(pairs))}
    for kind in ("total", "residual"):
        if several_models:
            for summary, heading in (("median", "Median"), ("min", "Lowest"), ("max", "Highest")):
                columns[kind.capitalize(), heading] = by_pair[kind].agg(summary).tolist()
        else:
            columns[kind.capitalize()] = rows[kind].tolist()
    caption = "Correlations between the latent scales" + (", over the jurisdictions' models" if several_models else "")
    note = "Residual correlations remain after the conditioning variables; total ones include their effects."
    yield folded_if_long(Table(caption, pd.DataFrame(columns), decimals=3, notes=[note]))
