"""The sections on items: what needs attention and why, the sensitivity check, and standard setting."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.reporting import item_map
from naep_pipeline.reporting.blocks import Block, Figure, Section, Table, folded_if_long
from naep_pipeline.reporting.lines import Series, line_chart
from naep_pipeline.reporting.markup import document
from naep_pipeline.reporting.numbers import p_value

Tables = Mapping[str, pd.DataFrame]

MOST_CHARTS = 400
_DECIMALS = {"AIC": 0, "BIC": 0, "df": 0, "M2": 1, "S-X²": 1, "RMSD": 3, "RMSEA": 3}


def sections(tables: Tables) -> list[Section]:
    """A section for each kind of review that these tables hold."""
    found = []
    if "attention" in tables:
        found.append(Section("Item diagnostics", [*_attention(tables), *_scale_fit(tables), *_statistics(tables)]))
    if "sensitivity" in tables:
        found.append(Section("Sensitivity to the item models", list(_sensitivity(tables))))
    if "item_map" in tables:
        found.append(Section("Item map and cut scores", list(_standards(tables))))
    return found


def review_page(title: str, tables: Tables) -> str:
    """A page of these sections alone."""
    parts = sections(tables)
    if "item_parameters" in tables:
        parameters = tables["item_parameters"].filter(regex=r"^(item|model|[abcd]\d*|D|se_[abcd])$")
        table = Table("Item parameters", parameters.assign(D=parameters["D"].map("{:g}".format)))
        parts.append(Section("Item parameters", [table]))
    return document(title, "Item review", parts)


def _table(
    caption: str, frame: pd.DataFrame, headings: Mapping[str, Any], note: str = "", most_open: int = 30, **looks: Any
) -> Block:
    """The columns that have headings and values. A long table is folded."""
    shown = frame.filter(list(headings)).dropna(axis=1, how="all")
    if "p" in shown:
        shown = shown.assign(p=shown["p"].map(p_value))
    looks.setdefault("decimals", _DECIMALS)
    return folded_if_long(Table(caption, shown.rename(columns=headings), notes=[note], **looks), most_open)


def _attention(tables: Tables) -> Iterator[Block]:
    attention, count = tables["attention"], len(tables["item_statistics"])
    yield f"{attention['item'].nunique() or 'None'} of the {count} items need attention. Nothing was dropped."
    if len(attention):
        headings = {"reason": "Reason", "item": "Item", "scale": "Scale", "detail": "Evidence"}
        yield _table("Items that need attention", attention, headings, most_open=100, stubs=2)
    if "item_curves" in tables:
        yield _curves(tables["item_curves"])


def _curves(curves: pd.DataFrame) -> Block:
    items, charts = list(curves.groupby("item", sort=False)), []
    for item, rows in items[:MOST_CHARTS]:
        series = []
        for score, curve in rows.groupby("score"):
            theta, colour = curve["theta"], int(score) - 1
            series.append(Series(f"Score {score} or more", theta, curve["fitted"], points=False, colour=colour))
            series.append(Series("", theta, curve["observed"], line=False, colour=colour))
        charts.append(line_chart(str(item), series, "θ", "Share", y_range=(0, 1), across=3))
    notes = ["Lines are fitted. Points are observed, with each student spread over θ by the posterior."]
    if len(charts) < len(items):
        notes.append(f"These are the first {len(charts)} of {len(items):,} items.")
    figure = Figure("Observed and fitted curves", charts, notes)
    return Section(figure.caption, [figure], folded=True) if len(charts) > 9 else figure


def _scale_fit(tables: Tables) -> Iterator[Block]:
    headings = {
        "scale": "Scale",
        "items": "Items",
        "parameters": "Parameters",
        "aic": "AIC",
        "bic": "BIC",
        "reliability": "Reliability",
        "m2": "M2",
        "df": "df",
        "p": "p",
        "rmsea": "RMSEA",
        "note": "Note",
    }
    note = "Reliability is that of a student's posterior mean from this scale's items alone."
    if len(tables["model_fit"]) > 1:
        note += " To compare models, sum AIC or BIC over the scales."
    yield _table("Fit of each scale", tables["model_fit"], headings, note)
    series = [
        Series(str(scale), rows["theta"], rows["student_information"], points=False)
        for scale, rows in tables["test_information"].groupby("scale", sort=False)
    ]
    chart = line_chart("Information", series, "θ", "Information")
    yield Figure("Test information of the average student's items", [chart])


def _statistics(tables: Tables) -> Iterator[Block]:
    overall_fit = tables["item_fit"][tables["item_fit"]["population"] == ALL]
    items = tables["item_statistics"].merge(overall_fit[["item", "rmsd"]], "left", on="item")
    if "s_x2" in tables:
        items = items.merge(tables["s_x2"][["item", "s_x2", "df", "p"]], "left", on="item")
    headings = {
        "item": "Item",
        "n": "Students",
        "p_plus": "p+",
        "correlation": "r",
        "biserial": "Biserial",
        "rmsd": "RMSD",
        "s_x2": "S-X²",
        "df": "df",
        "p": "p",
    }
    note = "p+ is the mean score over the maximum. r and the biserial are with the student's score on the other items."
    yield _table("Item statistics", items, headings, note)
    if "note" in tables.get("s_x2", ()):
        yield from (f"On one scale there is {reason}." for reason in tables["s_x2"]["note"].dropna().unique())
    if "distractors" in tables:
        yield _distractors(tables["distractors"])
    if "blocks" in tables:
        yield _blocks(tables["blocks"])
    if "dif" in tables:
        yield from _dif(tables["dif"])


def _distractors(options: pd.DataFrame) -> Block:
    headings = {"item": "Item", "option": "Option", "is_key": "Key", "percent": "Percent", "rest_score": "Rest score"}
    note = "The rest score is the mean, in SDs, on the other items of those who chose the option."
    return _table("Options chosen", options, headings, note, stubs=2, decimals={"Percent": 1})


def _blocks(blocks: pd.DataFrame) -> Block:
    finished = "Percent reaching the end"
    headings = {"block": "Block", "items": "Items", "n": "Students", "percent_reaching_end": finished, "alpha": "Alpha"}
    return _table("Blocks", blocks, headings, decimals={finished: 1})


def _dif(comparisons: pd.DataFrame) -> Iterator[Block]:
    notable = comparisons[~comparisons["class"].isin(["A", "AA"])]
    yield f"DIF is more than negligible (class A or AA) in {len(notable):,} of {len(comparisons):,} comparisons."
    headings = {
        "item": "Item",
        "variable": "Variable",
        "focal": "Focal",
        "reference": "Reference",
        "delta": "Δ",
        "se": "SE",
        "effect_size": "SMD / SD",
        "class": "Class",
    }
    if len(notable):
        yield _table("Items with DIF", notable, headings, "Positive values favour the focal group.")


def _sensitivity(tables: Tables) -> Iterator[Block]:
    headings: dict[str, Any] = {"alternative": "Refit", "aic": "AIC", "curve_change": "Test curve"}
    for kind, name in (("mean", "Means"), ("percentile", "Percentiles"), ("level", "Percent at or above")):
        headings |= {f"{kind}_change": (name, "Points"), f"{kind}_change_in_se": (name, "SEs")}
    note = (
        "The largest absolute change over all groups on the main scale, and of any scale's test characteristic curve "
        "in percent of its maximum. A scale without fixed items is matched to the run's overall mean and SD. "
        "The first row shows how far new plausible values alone move the results."
    )
    yield _table("Largest changes", tables["sensitivity"], headings | {"note": "Note"}, note)
    charts = []
    for scale, rows in tables["sensitivity_curves"].groupby("scale", sort=False):
        series = [
            Series(str(refit), curve["score"], curve["refitted"] - curve["as_run"], points=False)
            for refit, curve in rows.groupby("alternative", sort=False)
        ]
        charts.append(line_chart(str(scale), series, "Score", "Change in percent", across=3))
    yield Figure("Change in the test characteristic curve", charts)


def _standards(tables: Tables) -> Iterator[Block]:
    if "cut_scores" in tables:
        headings = {
            "method": "Method",
            "level": "Level",
            "judges": "Judges",
            "cut": ("Cut score", "Estimate"),
            "se": ("Cut score", "SE"),
            "percent_at_or_above": ("Percent at or above", "Estimate"),
            "se_at_or_above": ("Percent at or above", "SE"),
            "percent_at": ("Percent at", "Estimate"),
            "se_at": ("Percent at", "SE"),
        }
        note = "A cut's SE is that of choosing the judges. The percentages' SEs take the cut as given."
        yield _table("Cut scores", tables["cut_scores"], headings, note, stubs=2)
    if len(located := tables["item_map"].dropna(subset="location")):
        yield item_map.figure(located, tables.get("cut_scores", pd.DataFrame()))
    headings = {"page": "Page", "item": "Item", "scale": "Scale", "score": "Score", "location": "Location"}
    booklet = tables["ordered_item_booklet"]
    notes = [item_map.basis_of_locations(booklet)]
    if (booklet["location"].diff() < -1e-6).any():
        notes.append(
            "The pages keep the order of an earlier booklet, so locations do not always rise from page to page. A "
            "bookmark's cut is the location of its own page."
        )
    yield _table("Ordered item booklet", booklet, headings, " ".join(filter(None, notes)))
