"""Tests between groups, between gaps and between jurisdictions."""

from collections.abc import Iterator

import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.estimation.groups import SEPARATOR
from naep_pipeline.estimation.options import JURISDICTION
from naep_pipeline.reporting import charts
from naep_pipeline.reporting.blocks import Figure, Section, Table
from naep_pipeline.reporting.numbers import estimate_cells, flagged, p_value
from naep_pipeline.reporting.view import View, records, verdict

_ADJUSTMENTS = {
    "benjamini-hochberg": "with the false discovery rate controlled within each family (Benjamini-Hochberg)",
    "benjamini-yekutieli": "with the false discovery rate controlled within each family (Benjamini-Yekutieli)",
    "bonferroni": "with Bonferroni's adjustment within each family",
    "none": "without adjustment for multiple comparisons",
}
_MOST_OPEN = 40


def how_tested(view: View, tests: pd.DataFrame | None = None) -> str:
    """The level and adjustment of these tests, or of all. Tests that are each alone in a family are not adjusted."""
    adjustment = view.report["adjustment"]
    if tests is not None:
        # A family's other tests may have been withheld, which shows in the adjusted p of the one that is left.
        alone = tests["family"].astype(str).map(view.family_sizes).eq(1) & tests["p_adjusted"].eq(tests["p"])
        adjustment = "none" if alone.all() else adjustment
    return f"Tests use unrounded numbers at the {view.report['alpha']:g} level, {_ADJUSTMENTS[adjustment]}."


def between_groups(view: View, scale: str) -> Iterator[Section]:
    """The whole sample's differences between the means of groups, and between gaps."""
    tests = view.tests[(view.tests["scale"] == scale) & (view.tests["jurisdiction"] == ALL)]
    tests = tests[tests["statistic"].isin(["mean", "effect_size"])]
    of_jurisdictions = (tests["variable"] == JURISDICTION) | tests["variable"].str.endswith(SEPARATOR + JURISDICTION)
    for title, rows in (
        ("Differences between groups", tests[tests["kind"].isin(["groups", "part_whole"]) & ~of_jurisdictions]),
        ("Differences between gaps", tests[tests["kind"] == "gaps"]),
    ):
        if (rows["statistic"] == "mean").any():
            table = _differences(view, scale, f"{view.label(scale)} scale: {title.lower()} in mean scores", rows)
            yield Section(title, [table], folded=len(table.frame) > _MOST_OPEN)


def between_jurisdictions(view: View, scale: str) -> Iterator[Section]:
    """Each jurisdiction's mean against every other's, as a grid and as a list."""
    tests = view.tests[(view.tests["kind"] == "jurisdictions") & (view.tests["variable"] == JURISDICTION)]
    tests = tests[(tests["scale"] == scale) & (tests["statistic"] == "mean")]
    verdicts = {}
    for first, second, difference, significant in records(tests, "group", "versus", "difference", "significant"):
        verdicts[first, second] = verdict(difference, significant)
        verdicts[second, first] = verdict(-difference, significant)
    tested = {first for first, _ in verdicts}.difference(view.report["aggregates"])
    rows = [row for row in view.jurisdictions(ranked_on=scale) if row.jurisdiction in tested]
    if not rows:
        return

    names, listed = [row.name for row in rows], []
    for row in rows:
        against = [verdicts.get((row.name, other)) for other in names]
        alike = [other for other, found in zip(names, against, strict=True) if found == "pale"]
        listed.append(
            {
                "Jurisdiction": row.name,
                "Mean": view.printed(row, scale, "mean").estimate,
                "Number below it": against.count("higher"),
                "Number above it": against.count("lower"),
                "Not significantly different from": ", ".join(alike) or "None",
            }
        )
    caption, note = (
        f"{view.label(scale)} scale: each jurisdiction's mean score against every other's",
        how_tested(view, tests),
    )
    grid = charts.significance_grid(caption, names, verdicts)
    figure = Figure(
        caption, [grid], [f"Jurisdictions run from the highest mean to the lowest. Read across a row. {note}"]
    )
    table = Table(caption, pd.DataFrame(listed), notes=[note])
    yield Section("Differences between jurisdictions", [figure, Section("The same as a list", [table], folded=True)])


def _differences(view: View, scale: str, caption: str, tests: pd.DataFrame) -> Table:
    means, effects = tests[tests["statistic"] == "mean"], tests[tests["statistic"] == "effect_size"]
    differences, errors = estimate_cells(means, view.decimals(scale), "difference")
    frame = {
        "": [view.label(name) for name in means["variable"].tolist()],
        "Group": means["group"].tolist(),
        "Compared with": means["versus"].tolist(),
        "Difference": differences,
        "SE": errors,
        "Adjusted p": [p_value(p, flag) for p, flag in records(means, "p_adjusted", "flag")],
    }
    if len(effects):
        pair = "variable", "group", "versus"
        printed = [flagged(size, 2, flag) for size, flag in records(effects, "difference", "flag")]
        sizes = dict(zip(records(effects, *pair), printed, strict=True))
        frame["Effect size"] = [sizes.get(compared, "—") for compared in records(means, *pair)]
    note = f"A difference is the first group's mean less the second's. {how_tested(view, means)}"
    return Table(caption, pd.DataFrame(frame), stubs=3, notes=[note], grouped=True)
