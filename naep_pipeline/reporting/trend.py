"""The report's account of trend: results by year, changes, changes in gaps, and the links behind them."""

from collections.abc import Iterator

import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.linking.options import calendar_year
from naep_pipeline.reporting.blocks import Block, Chart, Figure, Section, Table
from naep_pipeline.reporting.lines import COLOURS, Series, line_chart
from naep_pipeline.reporting.numbers import estimate_cells
from naep_pipeline.reporting.results import Results
from naep_pipeline.reporting.view import Row, View

_YEARS_SHOWN = 5  # in a table: the first and the latest ones
_MOST_ANCHOR_CHARTS = 120  # a scale; those that drift most come first
_OPEN_ROWS = 30
_KEY = ["jurisdiction", "variable", "group", "scale", "statistic"]

Line = tuple[str, str, tuple[str, str, str, str, str]]
"""A table's row: its heading, its name and its key."""


def sections(results: Results) -> list[Section]:
    if "links" not in results.tables:
        return []
    trend = _Trend(results)
    view, blocks = trend.view, list[Block](trend.cautions())
    for scale in view.featured:
        blocks += [trend.chart(scale), trend.overall(scale)]
        for what, rows in (("student group", view.groups(crossed=False)), ("jurisdiction", view.jurisdictions())):
            if len(rows) > 1:
                blocks.append(
                    Section(f"{view.label(scale)} by {what}", trend.means(scale, rows, what), len(rows) > _OPEN_ROWS)
                )
        blocks += trend.gaps(scale)
    return [Section("Trend", blocks), Section("Linking", list(_linking(results)), appendix=True)]


class _Trend:
    """Each year's estimates, and the latest year's tests against the others."""

    def __init__(self, results: Results) -> None:
        self.results, self.view = results, View(results)
        self.years = [str(year) for year in results.manifest["years"]]
        self.shown = list(dict.fromkeys([self.years[0], *self.years[1 - _YEARS_SHOWN :]]))
        estimates, changes = (
            table[(table["statistic"] == "mean") | (table["variable"] == ALL)]
            for table in (results.estimates, results.latest("changes"))
        )
        self._estimates = {str(year): rows.set_index(_KEY) for year, rows in estimates.groupby("year")}
        self._changes = {str(year): rows.set_index(_KEY) for year, rows in changes.groupby("earlier_year")}
        for year, tests in self._changes.items():
            self._estimates[year] = self._estimates[year].join(tests["significant"])
        single = results.manifest["spec"]["trend"]["families"] == "single"
        self.notes = [
            f"A star marks a significant change to {self.years[-1]}. Standard errors (SE) are in parentheses; those of "
            "changes include the linking error. "
            + (
                "Each test is a family of one."
                if single
                else "A variable's groups are adjusted together, year by year."
            )
        ]

    def cautions(self) -> Iterator[str]:
        for row in self.results.tables["links"].query("flag != ''").itertuples():
            yield f"Review the link of {self.view.label(row.scale)} from {row.year} to {row.earlier_year}: {row.flag}."
        for year, rows in self._changes.items():
            for flag in rows["flag"][rows["flag"].str.startswith("not compared")].str.split("; ").str[0].unique():
                yield f"Against {year}, some results are {flag}."

    def overall(self, scale: str) -> Table:
        view = self.view
        statistics = ["mean", "sd", *view.percentiles(scale), *view.levels(scale)]
        lines = [
            (
                "Percentage of students" if view.unit(scale, name)[0] == "%" else "Score",
                view.heading(name),
                (ALL, ALL, ALL, scale, name),
            )
            for name in statistics
        ]
        parts = [name for name in view.scales if name not in view.featured and scale == view.featured[0]]
        lines += [("Mean of a subscale", view.label(name), (ALL, ALL, ALL, name, "mean")) for name in parts]
        return self._table(f"{view.label(scale)}: all students, by year", lines, "Statistic")

    def means(self, scale: str, rows: list[Row], what: str) -> list[Block]:
        lines = [(row.heading, row.name, (*row[:3], scale, "mean")) for row in rows]
        caption, charts = f"{self.view.label(scale)}: mean scores by {what} and year", []
        for heading in dict.fromkeys(line[0] for line in lines[1:]):
            own = [line for line in lines[1:] if line[0] == heading]
            if len(own) <= COLOURS:
                charts.append(
                    Figure(
                        f"{self.view.label(scale)}: mean scores by {heading or what}",
                        [self._lines("Mean score", own, 1)],
                    )
                )
        return [self._table(caption, lines, what.capitalize()), *charts]

    def chart(self, scale: str) -> Figure:
        view = self.view
        parts = {"Mean score": ["mean"], "Percentiles": view.percentiles(scale)[:COLOURS]}
        charts = [
            self._lines(title, [("", "", (ALL, ALL, ALL, scale, name)) for name in names], 2)
            for title, names in parts.items()
            if names
        ]
        note = f"A star marks a significant difference from {self.years[-1]}. Whiskers are confidence intervals."
        if parts["Percentiles"]:
            names = ", ".join(view.heading(name).split()[0] for name in parts["Percentiles"])
            note += f" From the bottom up: {names} percentile."
        return Figure(f"{view.label(scale)}: trend for all students", charts, [note])

    def gaps(self, scale: str) -> Iterator[Section]:
        rows = self.results.latest("gap_changes").astype({"earlier_year": str})
        rows = rows[(rows["jurisdiction"] == ALL) & (rows["scale"] == scale) & (rows["statistic"] == "mean")]
        rows = rows[rows["variable"].isin({row.variable for row in self.view.groups(crossed=False)})]
        if rows.empty:
            return
        keys, decimals = ["variable", "group", "versus"], self.view.decimals(scale)
        pairs = rows.drop_duplicates(keys).set_index(keys)
        frame: dict = {"Variable": [self.view.label(key[0]) for key in pairs.index]}
        frame["Gap"] = [f"{group} − {versus}" for _, group, versus in pairs.index]
        since = {
            year: rows[rows["earlier_year"] == year].set_index(keys).reindex(pairs.index) for year in self.shown[:-1]
        }
        sizes = {year: own["earlier_estimate"] for year, own in since.items()} | {self.years[-1]: pairs["estimate"]}
        frame |= {("Gap in", year): size.to_numpy() for year, size in sizes.items()}
        for year, own in since.items():
            frame[f"Since {year}", "Change"], frame[f"Since {year}", "SE"] = estimate_cells(own, decimals, "difference")
        notes = [
            *self.notes,
            "A shift of the whole scale cancels in a gap, so only the error of the link's slope counts.",
        ]
        table = Table(
            f"{self.view.label(scale)}: gaps between mean scores", pd.DataFrame(frame), 2, decimals, notes, True
        )
        yield Section(f"{self.view.label(scale)}: changes in gaps", [table], len(pairs) > _OPEN_ROWS)

    def _table(self, caption: str, lines: list[Line], stub: str) -> Table:
        headings, names, keys = zip(*lines, strict=True)
        decimals = [self.view.unit(*key[3:])[1] for key in keys]

        def cells(table: pd.DataFrame, column: str) -> Iterator[list[str]]:
            rows = table.reindex(list(keys))
            texts = {places: estimate_cells(rows, places, column) for places in set(decimals)}
            return ([texts[places][part][i] for i, places in enumerate(decimals)] for part in (0, 1))

        frame: dict = {"": headings, stub: names}
        for year in self.shown:
            frame[year, "Estimate"], frame[year, "SE"] = cells(self._estimates[year], "estimate")
        for year in dict.fromkeys([self.years[0], self.years[-2]]):
            frame[f"Since {year}", "Change"], frame[f"Since {year}", "SE"] = cells(self._changes[year], "difference")
        return Table(caption, pd.DataFrame(frame), 2, notes=self.notes, grouped=True)

    def _lines(self, title: str, lines: list[Line], across: int) -> Chart:
        places = [float(calendar_year(year)) for year in self.years]
        x = places if len(set(places)) == len(places) else [float(place) for place in range(len(places))]
        series = []
        for _, name, key in lines:
            rows = pd.concat([self._estimates[year].reindex([key]) for year in self.years])
            labels = None if name else estimate_cells(rows, self.view.decimals(key[3]))[0]  # groups' would collide
            low, high = (rows[end] if len(lines) == 1 else None for end in ("ci_low", "ci_high"))
            series.append(
                Series(name, x, rows["estimate"], low=low, high=high, labels=labels, colour=None if name else 0)
            )
        return line_chart(title, series, "Year", "Score", x_ticks=dict(zip(x, self.years, strict=True)), across=across)


def _linking(results: Results) -> Iterator[Block]:
    links = results.tables["links"].astype({"year": str, "earlier_year": str})
    headings = {"year": "Year", "earlier_year": "Linked to", "scale": "Scale", "method": "Method", "anchors": "Anchors"}
    headings |= {"linking_error": "Linking error", "stretch_error": "Error of the slope", "flag": "To review"}
    notes = ["The linking error is in score points, at the year's mean. The error of the slope is a proportion of it."]
    for key, fate in (("split", "Given parameters of their own in each year"), ("drop", "Left out of this year")):
        notes += [f"{fate}: {', '.join(names)}." for names in [results.manifest["spec"]["trend"][key]] if names]
    frame = links.assign(scale=links["scale"].map(results.label))[list(headings)].rename(columns=headings)
    yield Table("Links between years", frame, 3, {"Linking error": 2, "Error of the slope": 3}, notes)
    if "anchor_curves" in results.tables:
        curves = dict(list(results.tables["anchor_curves"].groupby("item")))
        for scale, anchors in results.latest("anchors").groupby("scale", sort=False):
            blocks = list(_anchors(anchors, curves, results.label(scale), *map(str, results.manifest["years"][-2:])))
            yield Section(f"Anchors of {results.label(scale)}", blocks, folded=not anchors["drifting"].any())


def _anchors(anchors: pd.DataFrame, curves: dict[str, pd.DataFrame], scale: str, old: str, new: str) -> Iterator[Block]:
    stable, drifting = anchors[~anchors["drifting"]], anchors[anchors["drifting"]]
    charts = []
    for name, title in (("b", "Difficulty"), ("a", "Slope")):
        ends = anchors[[name, f"earlier_{name}"]].stack().agg(["min", "max"])
        series = [
            Series("", ends, ends, points=False, dashed=True, colour="grey"),
            Series("Stable", stable[f"earlier_{name}"], stable[name], line=False, colour=0),
            Series(
                "Drifting",
                drifting[f"earlier_{name}"],
                drifting[name],
                line=False,
                colour=1,
                labels=list(drifting["item"]),
            ),
        ]
        charts.append(line_chart(title, series, old, new, across=2))
    yield Figure(f"{scale}: the anchors, calibrated apart in each year and linked", charts)

    anchors = anchors.sort_values("rmsd", ascending=False, kind="stable")
    headings = {"item": "Item", "earlier_a": (old, "a"), "earlier_b": (old, "b"), "a": (new, "a"), "b": (new, "b")}
    headings |= {"shift": "Shift", "z": "z", "rmsd": "RMSD", "drifting": "Drifting"}
    note = (
        f"Shift: how much harder the item is in {new}, in θ. RMSD: the gap between its curves, over its maximum score."
    )
    frame = pd.DataFrame({heading: anchors[name] for name, heading in headings.items()})
    yield Table(f"{scale}: drift of each anchor", frame, decimals={"RMSD": 3, "z": 1}, notes=[note])
    charts = []
    for item in anchors["item"][:_MOST_ANCHOR_CHARTS]:
        own = curves[item]
        series = [
            Series(old, own["theta"], own["earlier"], points=False),
            Series(new, own["theta"], own["later"], points=False, dashed=True),
        ]
        charts.append(line_chart(item, series, "θ", "Share of points", y_range=(0, 1), across=4))
    yield Figure(f"{scale}: each anchor's expected score in both years, from the largest gap down", charts)
