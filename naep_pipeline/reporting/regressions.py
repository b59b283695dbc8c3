"""Regressions and correlations: the whole sample's, and the jurisdictions' folded away."""

import math
from collections.abc import Iterator

import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.reporting.blocks import Block, Section, Table
from naep_pipeline.reporting.numbers import estimate_text, p_value
from naep_pipeline.reporting.view import View, records


def section(view: View) -> Section:
    """A table for each regression, and one of all correlations."""
    return Section("Regressions and correlations", [*_regressions(view), *_correlations(view)])


def _regressions(view: View) -> Iterator[Block]:
    regressions = view.results.latest("regressions")
    if not len(regressions):
        return
    for model, rows in regressions.groupby("model", sort=False):
        columns = {"Term": rows["term"].tolist(), **_estimates(rows, "Coefficient")}
        columns["p"] = [p_value(p, flag) for p, flag in records(rows, "p", "flag")]
        yield from _whole_and_parts(f"Regression: {model}", rows, columns, stubs=1)


def _correlations(view: View) -> Iterator[Block]:
    rows = view.results.latest("correlations")
    if not len(rows):
        return
    groups = [
        "All students" if variable == ALL else f"{view.label(variable)}: {group}"
        for variable, group in records(rows, "variable", "group")
    ]
    pairs = [f"{view.label(first)} and {view.label(second)}" for first, second in records(rows, "first", "second")]
    columns = {"Group": groups, "Between": pairs, **_estimates(rows, "Correlation")}
    yield from _whole_and_parts("Correlations", rows, columns, stubs=2)


def _estimates(rows: pd.DataFrame, heading: str) -> dict[str, list[str]]:
    """Two decimals, or more where a predictor's large unit makes its coefficient small."""
    printed = []
    for estimate, se, flag in records(rows, "estimate", "se", "flag"):
        decimals = max(2, -math.floor(math.log10(se))) if se > 0 else 2
        printed.append(estimate_text(estimate, se, flag, decimals=decimals))
    return {heading: [each.estimate for each in printed], "SE": [each.se for each in printed]}


def _whole_and_parts(caption: str, rows: pd.DataFrame, columns: dict[str, list[str]], stubs: int) -> Iterator[Block]:
    frame = pd.DataFrame({"": rows["jurisdiction"].tolist()} | columns)
    whole = frame[""] == ALL
    yield Table(caption, frame[whole].drop(columns=""), stubs)
    if not whole.all():
        table = Table(f"{caption}, by jurisdiction", frame[~whole], stubs + 1, grouped=True)
        yield Section("By jurisdiction", [table], folded=True)
