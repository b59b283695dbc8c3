"""The appendix's account of the links between years, and of each anchor's drift."""

from collections.abc import Iterator, Mapping

import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.reporting.blocks import Block, Figure, Section, Table, folded_if_long
from naep_pipeline.reporting.lines import Series, line_chart
from naep_pipeline.reporting.results import Results

MOST_ANCHOR_CHARTS = 120  # a scale; those that drift most come first


def section(results: Results) -> Section:
    """Every link, and the anchors of the latest. Empty, unless the run has several years."""
    if "links" not in results.tables:
        return Section("Linking", [])
    blocks: list[Block] = [_links(results), *_of_jurisdictions(results)]
    if "anchor_curves" in results.tables:
        curves = dict(list(results.tables["anchor_curves"].groupby("item")))
        earlier, later = map(str, results.manifest["years"][-2:])
        for scale, anchors in results.latest("anchors").groupby("scale", sort=False):
            name, by_drift = results.label(scale), anchors.sort_values("rmsd", ascending=False, kind="stable")
            parts: list[Block] = [
                _parameters(anchors, name, earlier, later),
                _drift(by_drift, name, earlier, later),
                _curves(by_drift["item"].tolist(), curves, name, earlier, later),
            ]
            blocks.append(Section(f"Anchors of {name}", parts, folded=not anchors["drifting"].any()))
    return Section("Linking", blocks)


def _links(results: Results) -> Table:
    links = results.tables["links"].astype({"year": str, "earlier_year": str})
    headings = {
        "year": "Year",
        "earlier_year": "Linked to",
        "scale": "Scale",
        "method": "Method",
        "anchors": "Anchors",
        "units": "Units",
        "linking_error": "Linking error",
        "jurisdiction_error": "Of a jurisdiction",
        "stretch_error": "Error of the slope",
        "flag": "To review",
    }
    # A run of an earlier release has no units, and only a jackknife in several jurisdictions gives them an error.
    optional = links.reindex(columns=["units", "jurisdiction_error"])
    headings = {name: text for name, text in headings.items() if name not in optional or optional[name].any()}
    frame = links.assign(scale=links["scale"].map(results.label))[list(headings)].rename(columns=headings)
    notes = ["The linking error is in score points, at the year's mean. The slope's is a proportion of the slope."]
    if "units" in headings:
        notes.append(
            "Units are the blocks, testlets or items that are taken to drift as one. An error of 0 means that they "
            "differ by no more than the noise that the estimates' standard errors already count."
        )
    if "jurisdiction_error" in headings:
        notes.append("A jurisdiction's error holds its own item drift too. Shown is their root mean square.")
    for key, fate in (("split", "Given parameters of their own in each year"), ("drop", "Left out of this year")):
        if items := results.manifest["spec"]["trend"][key]:
            notes.append(f"{fate}: {', '.join(items)}.")
    return Table("Links between years", frame, stubs=3, decimals={"Units": 0, "Error of the slope": 3}, notes=notes)


def _of_jurisdictions(results: Results) -> Iterator[Block]:
    """The linking error of each one's change in the mean, where the latest link has measured their own drift."""
    if results.latest("links").reindex(columns=["jurisdiction_error"]).isna().all(axis=None):
        return
    changes = results.latest("changes")
    means = changes[(changes[["scale", "variable", "statistic"]] == [results.main_scale, ALL, "mean"]).all(axis=1)]
    places = means["jurisdiction"].unique()
    errors = {
        f"Since {year}": rows.set_index("jurisdiction")["linking_error"].reindex(places).to_numpy()
        for year, rows in means.groupby("earlier_year", sort=False)
    }
    caption = f"{results.label(results.main_scale)}: linking error of the change in each jurisdiction's mean"
    note = "Where it is far above that of all students, the items have drifted in their own way in that jurisdiction."
    yield folded_if_long(Table(caption, pd.DataFrame({"Jurisdiction": places, **errors}), notes=[note]))


def _parameters(anchors: pd.DataFrame, scale: str, earlier: str, later: str) -> Figure:
    stable, drifting = anchors[~anchors["drifting"]], anchors[anchors["drifting"]]
    charts = []
    for title, x, y in (("Difficulty", "earlier_b", "b"), ("Slope", "earlier_a", "a")):
        diagonal = anchors[[x, y]].stack().agg(["min", "max"])
        series = [
            Series("", diagonal, diagonal, points=False, dashed=True, colour="grey"),
            Series("Stable", stable[x], stable[y], line=False, colour=0),
            Series("Drifting", drifting[x], drifting[y], line=False, colour=1, labels=drifting["item"].tolist()),
        ]
        charts.append(line_chart(title, series, earlier, later, across=2))
    return Figure(f"{scale}: the anchors, calibrated apart in each year and linked", charts)


def _drift(anchors: pd.DataFrame, scale: str, earlier: str, later: str) -> Table:
    columns = {
        "Item": anchors["item"],
        (earlier, "a"): anchors["earlier_a"],
        (earlier, "b"): anchors["earlier_b"],
        (later, "a"): anchors["a"],
        (later, "b"): anchors["b"],
        "Shift": anchors["shift"],
        "z": anchors["z"],
        "RMSD": anchors["rmsd"],
        "Drifting": anchors["drifting"],
    }
    note = (
        f"Shift: how much harder the item is in {later}, in θ. RMSD: the gap between its curves, over its maximum "
        "score."
    )
    return Table(f"{scale}: drift of each anchor", pd.DataFrame(columns), decimals={"RMSD": 3, "z": 1}, notes=[note])


def _curves(items: list[str], curves: Mapping[str, pd.DataFrame], scale: str, earlier: str, later: str) -> Figure:
    charts = []
    for item in items[:MOST_ANCHOR_CHARTS]:
        curve = curves[item]
        series = [
            Series(earlier, curve["theta"], curve["earlier"], points=False),
            Series(later, curve["theta"], curve["later"], points=False, dashed=True),
        ]
        charts.append(line_chart(item, series, "θ", "Share of points", y_range=(0, 1), across=4))
    notes = [f"These are the first {len(charts)} of {len(items):,} anchors."] if len(charts) < len(items) else []
    return Figure(f"{scale}: each anchor's expected score in both years, from the largest gap down", charts, notes)
