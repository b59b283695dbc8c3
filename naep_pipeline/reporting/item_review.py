"""The sections on items: what needs attention and why, the sensitivity check, and standard setting."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.reporting import svg
from naep_pipeline.reporting.blocks import Block, Chart, Figure, Section, Table
from naep_pipeline.reporting.lines import Series, line_chart
from naep_pipeline.reporting.markup import document
from naep_pipeline.reporting.results import Results

Tables = Mapping[str, pd.DataFrame]

_MOST_ROWS = 2_000
_MOST_CHARTS = 400
_MAP_LINES = 64


def sections(results: Results) -> list[Section]:
    return _sections(results.tables)


def review_page(title: str, tables: Tables) -> str:
    """A page of these sections alone."""
    parts = _sections(tables)
    if "item_parameters" in tables:
        table = Table("Item parameters", tables["item_parameters"].filter(regex=r"^(item|model|[abcd]\d*|se_[abcd])$"))
        parts.append(Section("Item parameters", [table]))
    return document(title, "Item review", parts)


def _sections(tables: Tables) -> list[Section]:
    parts = {
        "Item diagnostics": ("attention", _diagnostics),
        "Sensitivity to the item models": ("sensitivity", _sensitivity),
        "Item map and cut scores": ("item_map", _standards),
    }
    return [Section(title, list(make(tables)), appendix=True) for title, (key, make) in parts.items() if key in tables]


def _table(
    caption: str, frame: pd.DataFrame, headings: Mapping[str, Any], *notes: str, most_open: int = 30, **looks: Any
) -> Block:
    """The columns that have headings and values. A long table is folded, and a very long one cut."""
    shown = frame.filter(list(headings)).dropna(axis=1, how="all").head(_MOST_ROWS).rename(columns=headings)
    if len(frame) > _MOST_ROWS:
        notes += (f"The first {_MOST_ROWS:,} of {len(frame):,} rows; the CSV file has them all.",)
    table = Table(caption, shown, notes=notes, **looks)
    return Section(caption, [table], folded=True) if len(frame) > most_open else table


def _diagnostics(tables: Tables) -> Iterator[Block]:
    attention, count = tables["attention"], len(tables["item_statistics"])
    yield f"{attention['item'].nunique() or 'None'} of the {count} items need attention. Nothing was dropped."
    if len(attention):
        headings = {"reason": "Reason", "item": "Item", "scale": "Scale", "detail": "Evidence"}
        yield _table("Items that need attention", attention, headings, most_open=100, stubs=2)
    if "item_curves" in tables:
        yield _curves(tables["item_curves"])
    headings = {"scale": "Scale", "items": "Items", "parameters": "Parameters", "aic": "AIC", "bic": "BIC"}
    headings |= {"reliability": "Reliability", "m2": "M2", "df": "df", "p": "p", "rmsea": "RMSEA", "note": "Note"}
    decimals = {"AIC": 0, "BIC": 0, "M2": 1, "df": 0, "p": 3, "RMSEA": 3}
    note = "Reliability is that of a student's posterior mean from this scale's items alone."
    yield _table("Fit of each scale", tables["model_fit"], headings, note, decimals=decimals)
    lines = [
        Series(str(scale), rows["theta"], rows["student_information"], points=False)
        for scale, rows in tables["test_information"].groupby("scale", sort=False)
    ]
    yield Figure(
        "Test information of the average student's items", [line_chart("Information", lines, "θ", "Information")]
    )
    yield from _details(tables)


def _details(tables: Tables) -> Iterator[Block]:
    fit = tables["item_fit"]
    items = tables["item_statistics"].merge(fit.loc[fit["population"] == ALL, ["item", "rmsd"]], "left")
    if "s_x2" in tables:
        items = items.merge(tables["s_x2"][["item", "s_x2", "df", "p"]], "left")
    headings = {"item": "Item", "n": "Students", "p_plus": "p+", "correlation": "r", "biserial": "Biserial"}
    headings |= {"rmsd": "RMSD", "s_x2": "S-X²", "df": "df", "p": "p"}
    note = "p+ is the mean score over the maximum. r and the biserial are with the student's score on the other items."
    yield _table("Item statistics", items, headings, note, decimals={"RMSD": 3, "S-X²": 1, "df": 0, "p": 3})
    if "distractors" in tables:
        headings = {
            "item": "Item",
            "option": "Option",
            "is_key": "Key",
            "percent": "Percent",
            "rest_score": "Rest score",
        }
        note = "The rest score is the mean, in SDs, on the other items of those who chose the option."
        yield _table("Options chosen", tables["distractors"], headings, note, stubs=2, decimals={"Percent": 1})
    if "blocks" in tables:
        headings = {
            "block": "Block",
            "items": "Items",
            "n": "Students",
            "percent_reaching_end": "Percent reaching the end",
        }
        yield _table(
            "Blocks", tables["blocks"], headings | {"alpha": "Alpha"}, decimals={"Percent reaching the end": 1}
        )
    if "dif" in tables:
        notable = tables["dif"][~tables["dif"]["class"].isin(["A", "AA"])]
        yield f"DIF is more than negligible (class A or AA) in {len(notable):,} of {len(tables['dif']):,} comparisons."
        headings = {"item": "Item", "variable": "Variable", "focal": "Focal", "reference": "Reference", "delta": "Δ"}
        headings |= {"se": "SE", "effect_size": "SMD / SD", "class": "Class"}
        if len(notable):
            yield _table("Items with DIF", notable, headings, "Positive values favour the focal group.")


def _curves(table: pd.DataFrame) -> Block:
    charts = []
    for item, rows in list(table.groupby("item", sort=False))[:_MOST_CHARTS]:
        series = []
        for score, own in rows.groupby("score"):
            colour = (int(score) - 1) % 7
            series.append(Series(f"Score {score} or more", own["theta"], own["fitted"], points=False, colour=colour))
            series.append(Series("", own["theta"], own["observed"], line=False, colour=colour))
        charts.append(line_chart(str(item), series, "θ", "Share", y_range=(0, 1), across=3))
    note = "Lines are fitted. Points are observed, with each student spread over θ by the posterior."
    figure = Figure("Observed and fitted curves", charts, [note])
    return Section(figure.caption, [figure], folded=True) if len(charts) > 9 else figure


def _sensitivity(tables: Tables) -> Iterator[Block]:
    headings: dict[str, Any] = {"alternative": "Refit", "aic": "AIC", "curve_change": "Test curve"}
    for kind, name in (("mean", "Means"), ("percentile", "Percentiles"), ("level", "Percent at or above")):
        headings |= {f"{kind}_change": (name, "Points"), f"{kind}_change_in_se": (name, "SEs")}
    note = (
        "The largest absolute change over all groups on the main scale, and of any scale's test characteristic curve "
        "in percent of its maximum. A scale without fixed items is matched to the run's overall mean and SD. "
        "The first row shows how far new plausible values alone move the results."
    )
    yield _table("Largest changes", tables["sensitivity"], headings | {"note": "Note"}, note, decimals={"AIC": 0})
    charts = []
    for scale, rows in tables["sensitivity_curves"].groupby("scale", sort=False):
        series = [
            Series(str(name), own["score"], own["refitted"] - own["as_run"], points=False)
            for name, own in rows.groupby("alternative", sort=False)
        ]
        charts.append(line_chart(str(scale), series, "Score", "Change in percent", across=3))
    yield Figure("Change in the test characteristic curve", charts)


def _standards(tables: Tables) -> Iterator[Block]:
    if "cut_scores" in tables:
        headings: dict[str, Any] = {"method": "Method", "level": "Level", "judges": "Judges"}
        pairs = {"Cut score": ("cut", "se"), "Percent at or above": ("percent_at_or_above", "se_at_or_above")}
        for name, (value, error) in (pairs | {"Percent at": ("percent_at", "se_at")}).items():
            headings |= {value: (name, "Estimate"), error: (name, "SE")}
        note = "A cut's SE is that of choosing the judges. The percentages' SEs take the cut as given."
        yield _table("Cut scores", tables["cut_scores"], headings, note, stubs=2)
    mapped = tables["item_map"].dropna(subset="location")
    note = "Students at a score are likely to succeed on the items beside it and below. (2) marks a score of 2 or more."
    if len(mapped):
        yield Figure("Item map", [_map(mapped, tables.get("cut_scores", pd.DataFrame()))], [note])
    headings = {"page": "Page", "item": "Item", "scale": "Scale", "score": "Score", "location": "Location"}
    yield _table("Ordered item booklet", tables["ordered_item_booklet"], headings)


def _map(mapped: pd.DataFrame, cuts: pd.DataFrame) -> Chart:
    """Items near one another share a line. Those far out sit on the first or last."""
    low, middle, high = mapped["location"].quantile([0.25, 0.5, 0.75])
    usual = mapped["location"][(mapped["location"] - middle).abs() <= 4 * (high - low)]
    spacing = 13
    axis = svg.Axis.over([*usual, *cuts.get("cut", [])], 12 + spacing * _MAP_LINES, 12, ticks=10)
    shapes: list[svg.Shape] = [svg.line([(52, axis.start), (52, axis.end)], "thin grey")]
    for value, name in axis.ticks().items():
        shapes += [
            svg.text(44, axis(value), name, "end muted"),
            svg.line([(48, axis(value)), (svg.WIDTH, axis(value))], "grid"),
        ]
    for cut in cuts.itertuples():
        shapes.append(svg.line([(svg.WIDTH - 130, axis(cut.cut)), (svg.WIDTH, axis(cut.cut))], "dashed c1"))
        shapes.append(svg.text(svg.WIDTH, axis(cut.cut) - 7, f"{cut.level} ({cut.method})", "end c1 halo", room=140))
    labels = mapped["item"].where(mapped["max_score"] == 1, mapped["item"] + " (" + mapped["score"].astype(str) + ")")
    lines = ((mapped["location"].clip(axis.low, axis.high).map(axis) - 12) / spacing).round()
    for line, names in labels.groupby(lines):
        y, room = 12 + spacing * line, svg.WIDTH - 62 - 130 * bool(len(cuts))
        shapes += [svg.dot(52, y, "c0", 2.5), svg.text(62, y, ", ".join(names), "start small halo", room=room * 1.15)]
    return Chart("Item map", svg.WIDTH, 24 + spacing * _MAP_LINES, shapes)
