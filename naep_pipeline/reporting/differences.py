"""Tests between groups and jurisdictions, gaps, regressions and correlations."""

import math
from collections.abc import Iterator

import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.estimation.options import JURISDICTION
from naep_pipeline.reporting import charts
from naep_pipeline.reporting.blocks import Block, Figure, Section, Table
from naep_pipeline.reporting.numbers import estimate_cells, estimate_text, p_value
from naep_pipeline.reporting.view import View, records, verdict

_ADJUSTMENTS = {
    "benjamini-hochberg": ", with the false discovery rate controlled within each family (Benjamini-Hochberg)",
    "benjamini-yekutieli": ", with the false discovery rate controlled within each family (Benjamini-Yekutieli)",
    "bonferroni": ", with Bonferroni's adjustment within each family",
    "none": ", without adjustment for multiple comparisons",
}
_MOST_OPEN = 40


def test_note(view: View) -> str:
    report = view.report
    return f"Tests use unrounded numbers at the {report['alpha']:g} level{_ADJUSTMENTS[report['adjustment']]}."


def between_groups(view: View, scale: str) -> Iterator[Section]:
    tests = view.tests[(view.tests["scale"] == scale) & (view.tests["jurisdiction"] == ALL)]
    tests = tests[tests["statistic"].isin(["mean", "effect_size"])]
    places = tests["variable"].str.endswith(JURISDICTION)
    for title, rows in (
        ("Differences between groups", tests[tests["kind"].isin(["groups", "part_whole"]) & ~places]),
        ("Differences between gaps", tests[tests["kind"] == "gaps"]),
    ):
        if (rows["statistic"] == "mean").any():
            table = _differences(view, scale, f"{view.label(scale)} scale: {title.lower()} in mean scores", rows)
            yield Section(title, [table], folded=len(table.frame) > _MOST_OPEN)


def _differences(view: View, scale: str, caption: str, rows: pd.DataFrame) -> Table:
    means = rows[rows["statistic"] == "mean"]
    values, errors = estimate_cells(means, view.decimals(scale), "difference")
    frame = {
        "": [view.label(name) for name in means["variable"].tolist()],
        "Group": means["group"].tolist(),
        "Compared with": means["versus"].tolist(),
        "Difference": values,
        "SE": errors,
        "Adjusted p": [p_value(*test) for test in records(means, "p_adjusted", "flag")],
    }
    if len(means) < len(rows):
        sizes = records(rows[rows["statistic"] == "effect_size"], "variable", "group", "versus", "difference")
        found = {size[:3]: size[3] for size in sizes}
        frame["Effect size"] = [found.get(pair) for pair in records(means, "variable", "group", "versus")]
    notes = [f"A difference is the first group's mean less the second's. {test_note(view)}"]
    return Table(caption, pd.DataFrame(frame), 3, notes=notes, grouped=True)


def between_jurisdictions(view: View, scale: str) -> Iterator[Section]:
    tests = view.tests[(view.tests["kind"] == "jurisdictions") & (view.tests["variable"] == JURISDICTION)]
    tests = tests[(tests["scale"] == scale) & (tests["statistic"] == "mean")]
    verdicts = {}
    for first, second, difference, significant in records(tests, "group", "versus", "difference", "significant"):
        verdicts[first, second] = verdict(difference, significant)
        verdicts[second, first] = verdict(-difference, significant)
    tested = {first for first, _ in verdicts}.difference(view.report["aggregates"])
    rows = [row for row in view.jurisdictions(scale) if row.jurisdiction in tested]
    if not rows:
        return
    names, listed = [row.name for row in rows], []
    for row in rows:
        own = {other: verdicts.get((row.name, other)) for other in names}
        cell, found = view.cell(row, scale, "mean"), list(own.values())
        mean = estimate_text(cell.estimate, cell.se, cell.flag, decimals=view.decimals(scale))[0]
        alike = ", ".join(other for other in names if own[other] == "pale") or "None"
        listed.append((row.name, mean, found.count("higher"), found.count("lower"), alike))
    caption = f"{view.label(scale)} scale: each jurisdiction's mean score against every other's"
    notes = [f"Jurisdictions run from the highest mean to the lowest. Read across a row. {test_note(view)}"]
    columns = ["Jurisdiction", "Mean", "Number below it", "Number above it", "Not significantly different from"]
    table = Table(caption, pd.DataFrame(listed, columns=columns), notes=[test_note(view)])
    figure = Figure(caption, [charts.significance_grid(caption, names, verdicts)], notes)
    yield Section("Differences between jurisdictions", [figure, Section("The same as a list", [table], folded=True)])


def models(view: View) -> Section:
    """Regressions and correlations: the whole sample's, and the jurisdictions' folded away."""
    blocks: list[Block] = []
    regressions, correlations = view.results.latest("regressions"), view.results.latest("correlations")
    for name, rows in regressions.groupby("model", sort=False) if len(regressions) else ():
        cells = {"Term": rows["term"].tolist()} | _estimates(rows, "Coefficient")
        blocks += _whole_and_parts(
            f"Regression: {name}", rows, cells | {"p": list(map(p_value, rows["p"], rows["flag"]))}, 1
        )
    if len(correlations):
        pairs = records(correlations, "variable", "group", "first", "second")
        cells = {
            "Group": ["All students" if name == ALL else f"{view.label(name)}: {group}" for name, group, *_ in pairs],
            "Between": [f"{view.label(first)} and {view.label(second)}" for *_, first, second in pairs],
        }
        blocks += _whole_and_parts("Correlations", correlations, cells | _estimates(correlations, "Correlation"), 2)
    return Section("Regressions and correlations", blocks)


def _estimates(rows: pd.DataFrame, heading: str) -> dict[str, list[str]]:
    """Two decimals, or more where a predictor's large unit makes its coefficient small."""
    cells = [
        estimate_text(value, se, flag, decimals=max(2, -math.floor(math.log10(se))) if se > 0 else 2)
        for value, se, flag in records(rows, "estimate", "se", "flag")
    ]
    return {heading: [value for value, _ in cells], "SE": [error for _, error in cells]}


def _whole_and_parts(caption: str, rows: pd.DataFrame, cells: dict[str, list[str]], stubs: int) -> Iterator[Block]:
    frame = pd.DataFrame({"": rows["jurisdiction"].tolist()} | cells)
    whole = frame[""] == ALL
    yield Table(caption, frame[whole].drop(columns=""), stubs)
    if not whole.all():
        table = Table(f"{caption}, by jurisdiction", frame[~whole], stubs + 1, grouped=True)
        yield Section("By jurisdiction", [table], folded=True)
