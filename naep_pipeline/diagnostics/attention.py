"""The one list of items that need attention, drawn from the other tables."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from naep_pipeline.data import ALL
from naep_pipeline.diagnostics.options import DiagnosticOptions

_REASONS = (
    "routed",
    "constant",
    "computed",
    "miskeyed",
    "unrelated",
    "locally dependent",
    "drift",
    "weak link",
    "DIF",
    "misfit",
    "often omitted",
    "often not reached",
)
_ROUTED = (
    "went to students by ability. If other subscales chose it, calibrating each by itself biases every result: "
    'use subscales = "joint" and distribution = "normal"'
)
_MOST_PARTIAL = 0.45  # short tests of sound items reach about 0.3


class _Finding(NamedTuple):
    item: str
    reason: str
    detail: str


def attention_list(
    tables: Mapping[str, pd.DataFrame],
    options: DiagnosticOptions,
    anchors: pd.DataFrame | None,
    computed: pd.DataFrame,
    links: pd.DataFrame,
    routed: str | None,
) -> pd.DataFrame:
    """`item, scale, reason, detail`, the gravest reasons first. Each limit leaves room for sampling error."""
    findings = [
        *_classical(tables["item_statistics"], tables.get("distractors"), options),
        *([_Finding(routed, "routed", _ROUTED)] if routed else []),
        *_computed(computed),
        *_weakly_linking(links),
        *_dependent(tables["local_dependence"], options),
        *_misfit(tables["item_fit"], options),
        *(_differential(tables["dif"]) if "dif" in tables else ()),
        *(_drifting(anchors) if anchors is not None and len(anchors) else ()),
    ]
    scales = dict(zip(tables["item_statistics"]["item"], tables["item_statistics"]["scale"], strict=True))
    details: dict[tuple[str, str], list[str]] = {}
    for item, reason, detail in sorted(findings, key=lambda finding: _REASONS.index(finding.reason)):
        details.setdefault((item, reason), []).append(detail)
    rows = [(item, scales[item], reason, "; ".join(parts)) for (item, reason), parts in details.items()]
    return pd.DataFrame(rows, columns=["item", "scale", "reason", "detail"], dtype=str)


def _classical(table: pd.DataFrame, distractors: pd.DataFrame | None, options: DiagnosticOptions) -> Iterator[_Finding]:
    better_option = {} if distractors is None else _better_options(distractors)
    for row in table.itertuples():
        evidence = f"correlates {row.correlation:.2f} with the rest of the test (biserial {row.biserial:.2f})"
        se = 1 / np.sqrt(row.n_effective)  # of a correlation near 0
        least_biserial = options.min_biserial - max(0, 3 * se - 0.25)  # lower with under 144 students
        if min(row.p_plus, 1 - row.p_plus) < 1e-9:
            yield _Finding(row.item, "constant", f"all {row.n} students have the same score")
        elif row.item in better_option and row.biserial < options.min_biserial:
            yield _Finding(row.item, "miskeyed", f"{evidence}; abler students choose option {better_option[row.item]}")
        elif row.correlation < min(-0.05, -2.5 * se):
            yield _Finding(row.item, "miskeyed", evidence)
        elif row.biserial < least_biserial:
            yield _Finding(row.item, "unrelated", evidence)
        for kind, percent in (("omitted", row.percent_omitted), ("not reached", row.percent_not_reached)):
            if percent > options.max_missing_percent:
                yield _Finding(row.item, f"often {kind}", f"{kind} by {percent:.1f}% of students")


def _better_options(distractors: pd.DataFrame) -> dict[str, str]:
    """The wrong option, if any, whose students score clearly above the average and above the key's."""
    by_item: dict[str, list[Any]] = {}
    for row in distractors.dropna().itertuples():
        by_item.setdefault(row.item, []).append(row)

    def lower_limit(option: Any) -> float:
        return option.rest_score - 3 * option.se

    better = {}
    for item, options in by_item.items():
        best = max(options, key=lower_limit)
        to_beat = max([0.05, *(option.rest_score for option in options if option.is_key)])
        if not best.is_key and lower_limit(best) > to_beat:
            better[item] = best.option
    return better


def _computed(table: pd.DataFrame) -> Iterator[_Finding]:
    for row in table.itertuples():
        yield _Finding(row.item, "computed", f"follows from {row.parts}; keep it or them")


def _weakly_linking(links: pd.DataFrame) -> Iterator[_Finding]:
    """A weak link is listed once, under the first of its items."""
    for row in links.to_dict("records"):
        if row["weak"]:
            others = f"with {len(row['items']) - 1} more, ties" if len(row["items"]) > 1 else "alone ties"
            doubt = f"its mean uncertain by {row['shift_error']:.2f} SD and its SD by {row['stretch_error']:.0%}"
            yield _Finding(
                row["items"][0], "weak link", f"{others} {row['population']} to {row['linked_to']}, leaving {doubt}"
            )


def _dependent(table: pd.DataFrame, options: DiagnosticOptions) -> Iterator[_Finding]:
    def clearly_above(correlation: float, limit: float, n: float) -> bool:
        return correlation - 3 * (1 - correlation**2) / np.sqrt(n) > limit

    for row in table.itertuples():
        n = row.n_effective
        if clearly_above(row.q3, options.max_q3, n) or clearly_above(row.partial_correlation, _MOST_PARTIAL, n):
            kind = "nearly a copy of" if row.correlation > 0.8 else "tied to"
            evidence = f"correlation {row.correlation:.2f}, Q3 {row.q3:.2f}"
            for item, other in ((row.item, row.versus), (row.versus, row.item)):
                yield _Finding(item, "locally dependent", f"{kind} {other} ({evidence})")


def _misfit(table: pd.DataFrame, options: DiagnosticOptions) -> Iterator[_Finding]:
    moved = table["mean_deviation"].abs() > np.maximum(options.max_drift, 3.5 * table["se_mean_deviation"])
    for row in table[moved].itertuples():
        change = f"{'easier' if row.mean_deviation > 0 else 'harder'} than its fixed parameters say"
        yield _Finding(row.item, "drift", f"{change}, by {abs(100 * row.mean_deviation):.1f} percentage points")
    poor = table[table["rmsd"] ** 2 > options.max_rmsd**2 + 2 / table["n_effective"]]
    for item, rows in poor.groupby("item", sort=False) if len(poor) else ():
        worst = rows.nlargest(3, "rmsd")
        places = ["the whole sample" if name == ALL else name for name in worst["population"]]
        listed = ", ".join(f"{rmsd:.2f} in {place}" for rmsd, place in zip(worst["rmsd"], places, strict=True))
        yield _Finding(item, "misfit", f"RMSD {listed}" + (f" and {len(rows) - 3} more" if len(rows) > 3 else ""))


def _drifting(anchors: pd.DataFrame) -> Iterator[_Finding]:
    for row in anchors[anchors["drifting"]].itertuples():
        change = f"{'harder' if row.shift > 0 else 'easier'} than in the earlier year"
        yield _Finding(row.item, "drift", f"{change}, by {abs(row.shift):.2f} in θ (RMSD {row.rmsd:.2f})")


def _differential(table: pd.DataFrame) -> Iterator[_Finding]:
    """Class C, and class B where chance is an unlikely explanation."""
    clear = table["class"].isin(["C", "CC"]) | (table["class"].isin(["B", "BB"]) & (table["p"] < 0.01))
    for row in table[clear].to_dict("records"):
        favoured, other = (row["focal"], row["reference"]) if row["smd"] > 0 else (row["reference"], row["focal"])
        detail = f"class {row['class']} by {row['variable']}: favours {favoured} over {other}"
        yield _Finding(row["item"], "DIF", detail)
