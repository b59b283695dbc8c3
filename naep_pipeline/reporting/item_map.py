"""The item map: items beside the scores at which students are likely to succeed on them."""

import pandas as pd

from naep_pipeline.data.problems import listing
from naep_pipeline.reporting import svg
from naep_pipeline.reporting.blocks import Chart, Figure

_LINES, _PITCH, _MARGIN = 64, 13, 12  # lines of item names, the pixels between them, and those above and below
_SPINE = 52  # where the axis runs
_CUT_ROOM = 130
_FAR_OUT = 4  # interquartile ranges from the median


def basis_of_locations(items: pd.DataFrame) -> str:
    """How a table's items were placed on a composite. One scale needs no note."""
    if "projected" in items:
        return (
            "Locations are projected on to the composite: each is the composite score whose students reach the "
            "response probability on that item."
        )
    if "scale" in items and items["scale"].nunique() > 1:
        return "Each item is placed by its own subscale's score. Locations are not projected on to the composite."
    return ""


def figure(items: pd.DataFrame, cuts: pd.DataFrame) -> Figure:
    """Items near one another share a line. Those far out sit on the first or last, and a note names them."""
    location = items["location"]
    lower, median, upper = location.quantile([0.25, 0.5, 0.75])
    usual = location[(location - median).abs() <= _FAR_OUT * (upper - lower)]
    axis = svg.Axis.over([*usual, *cuts.get("cut", [])], _MARGIN + _PITCH * _LINES, _MARGIN, ticks=10)

    shapes: list[svg.Shape] = [svg.line([(_SPINE, axis.start), (_SPINE, axis.end)], "thin grey")]
    for score, name in axis.ticks().items():
        shapes.append(svg.text(_SPINE - 8, axis(score), name, "end muted"))
        shapes.append(svg.line([(_SPINE - 4, axis(score)), (svg.WIDTH, axis(score))], "grid"))
    for cut in cuts.itertuples():
        y = axis(cut.cut)
        shapes.append(svg.line([(svg.WIDTH - _CUT_ROOM, y), (svg.WIDTH, y)], "dashed c1"))
        shapes.append(svg.text(svg.WIDTH, y - 7, f"{cut.level} ({cut.method})", "end c1 halo", room=_CUT_ROOM + 10))

    labels = items["item"].where(items["max_score"] == 1, items["item"] + " (" + items["score"].astype(str) + ")")
    on_axis = location.clip(axis.low, axis.high)
    nearest_line = ((on_axis.map(axis) - _MARGIN) / _PITCH).round()
    room = svg.WIDTH - _SPINE - 10 - (_CUT_ROOM if len(cuts) else 0)
    for line, names in labels.groupby(nearest_line):
        y = _MARGIN + _PITCH * line
        shapes.append(svg.dot(_SPINE, y, "c0", 2.5))
        shapes.append(svg.text(_SPINE + 10, y, ", ".join(names), "start small halo", room=room * 1.15))  # small print

    notes = [
        "Students at a score are likely to succeed on the items beside it and below. (2) marks a score of 2 or more."
    ]
    if basis := basis_of_locations(items):
        notes.append(basis)
    if beyond := labels[on_axis != location].tolist():
        notes.append(f"Beyond the axis, and set at its ends: {listing(beyond, 20)}.")
    return Figure("Item map", [Chart("Item map", svg.WIDTH, 2 * _MARGIN + _PITCH * _LINES, shapes)], notes)
