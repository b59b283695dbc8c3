"""Total error: the variance of each headline result, split by source."""

import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.disclosure.publish import ERROR_SOURCES
from naep_pipeline.reporting import charts
from naep_pipeline.reporting.blocks import Block, Figure, Section, Table, folded_if_long
from naep_pipeline.reporting.numbers import estimate_text, rounded
from naep_pipeline.reporting.view import Key, View, records

TITLE = "Sources of error"
_SHARE = "Percent of the variance"
_NOTE = (
    "SE counts student sampling and measurement, as it does for regressions and correlations; Total SE, every source. "
    "The other tables omit only linking."
)


def section(view: View) -> Section:
    """Every statistic of the whole sample, and the means of its groups and of the jurisdictions."""
    rows = view.results.latest("error_components")
    if not len(rows):
        return Section(TITLE, [])
    rows = rows[rows["scale"].isin(view.featured) & (rows["se_total"] > 0) & rows["estimate"].notna()]
    all_students, whole_sample = rows["variable"] == ALL, rows["jurisdiction"] == ALL
    rows = rows[(all_students & whole_sample) | ((all_students | whole_sample) & (rows["statistic"] == "mean"))]
    sources = [source for source in ERROR_SOURCES if source in rows and rows[source].notna().any()]
    by_scale = rows.groupby("scale", sort=False)
    return Section(TITLE, [block for scale, own in by_scale for block in _of_scale(view, str(scale), own, sources)])


def _of_scale(view: View, scale: str, rows: pd.DataFrame, sources: list[str]) -> list[Block]:
    labels = [_label(view, Key(*key)) for key in records(rows, *Key._fields)]
    printed = []
    for statistic, estimate, se, total, flag in records(rows, "statistic", "estimate", "se", "se_total", "flag"):
        decimals = view.decimals_of(scale, statistic)
        text = estimate_text(estimate, se, flag, decimals=decimals).estimate
        printed.append((text, rounded(se, decimals + 2), rounded(total, decimals + 2)))

    variances = rows[sources].fillna(0).clip(lower=0).to_numpy(float)
    shares = 100 * variances / variances.sum(axis=1, keepdims=True)
    names = [source.replace("_", " ").capitalize() for source in sources]
    frame: dict = {}
    frame[""], frame["Result"] = zip(*labels, strict=True)
    frame["Estimate"], frame["SE"], frame["Total SE"] = zip(*printed, strict=True)
    frame |= {(_SHARE, name): share for name, share in zip(names, shares.T, strict=True)}

    caption = f"{view.label(scale)} scale: the error variance of the headline results, by source"
    table = Table(caption, pd.DataFrame(frame), stubs=2, decimals=0, notes=[_NOTE], grouped=True)
    figure = Figure(caption, charts.stacked_bars(caption, labels, shares.tolist(), names, _SHARE))
    return [figure, folded_if_long(table)]


def _label(view: View, key: Key) -> charts.Label:
    if key.jurisdiction != ALL:
        return charts.Label("Mean, by jurisdiction", key.jurisdiction)
    if key.variable != ALL:
        return charts.Label(f"Mean, by {view.label(key.variable)}", key.group)
    return charts.Label("All students", view.heading(key.statistic))
