"""Many separately calibrated forms, put on the metric of one of them."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline._core.summary import Summarised
from naep_pipeline.data.limits import check_limit
from naep_pipeline.data.parameter_table import read_parameter_table
from naep_pipeline.items import ItemParameters
from naep_pipeline.linking.anchors import Anchors, Line, locations, method_named
from naep_pipeline.linking.checks import drift, weaknesses
from naep_pipeline.linking.jackknife import leave_out, multiplier
from naep_pipeline.linking.options import ROUTES
from naep_pipeline.parallel import threads

Forms = Mapping[str, ItemParameters]
MAX_FORMS = 300
MAX_LINKS = 5_000
_COLUMNS = ["from", "to", "slope", "intercept", "se_slope", "se_intercept", "method", "path", "anchors", "flag"]


@dataclass(frozen=True, eq=False, repr=False)
class Linking(Summarised):
    """constants: a row for each form but the base. drift: a row for each anchor of each direct link that was used.
    items: every form's parameters on the base's metric. Each has `scale` where the forms have several.
    """

    constants: pd.DataFrame
    drift: pd.DataFrame
    items: pd.DataFrame

    def _summary(self) -> str:
        return f"{len(self.constants):,} sets of constants, {len(self.items):,} items"

    def _main_table(self) -> pd.DataFrame:
        return self.constants


@dataclass(frozen=True, eq=False)
class _Link:
    source: str
    target: str
    anchors: Anchors
    weights: Floats
    line: Line
    centre: float  # of the anchors, on the source's metric


def read_forms(path: str | Path, *, D: float | None = None, unit: str | None = None) -> tuple[Forms, dict[str, str]]:
    """Read an item parameter table with a column `form`. Return the forms, and each item's entry in column `unit`."""
    unit = unit and unit.lower()
    table = read_parameter_table(path, "form", *([unit] if unit else []))
    for column in filter(None, ("form", unit)):
        if column not in table:
            raise InputError(f"{path} has no column {column}.{suggest(column, table.columns)} Add it.")
    if table["form"].isna().any():
        raise InputError(f"In {path}, item {table['item'][table['form'].isna()].iloc[0]} has no form. Fill it in.")
    check_limit(table["form"].nunique(), MAX_FORMS, "forms", "Link them in batches.")
    forms = {
        str(name): ItemParameters.from_frame(rows.reset_index(drop=True), D=D, source=f"{path}, form {name}")
        for name, rows in table.groupby("form", sort=False)
    }
    return forms, table.dropna(subset=unit).set_index("item")[unit].to_dict() if unit else {}


@threads()
def link_forms(
    forms: Forms,
    base: str,
    method: str = "stocking-lord",
    *,
    route: str = "chain",
    drop: Collection[str] = (),
    units: Mapping[str, str] | None = None,
) -> Linking:
    """Link every form to `base` through the items of the same name, each scale by itself.

    route: "chain" takes the fewest links, "direct" allows only one, and "simultaneous" uses every pair of forms.
    drop: items that are not to serve as anchors. units: the passage or block of items that drift together.
    """
    known = {name for items in forms.values() for name in items.names}
    for name in sorted(set(drop) - known):
        raise InputError(f"Item {name} is to be dropped, but no form has it.{suggest(name, known)}")
    _check_base(forms, base)
    scales = list(dict.fromkeys(scale for items in forms.values() for scale in items.scales))
    parts = []
    for scale in scales:
        own = {name: items[items.scales == scale] for name, items in forms.items() if scale in items.scales}
        try:
            part = _link_scale(own, base, method_named(method), route, set(drop), units or {})
        except InputError as error:
            raise error if len(scales) == 1 else type(error)(f"On scale {scale}: {error}") from None
        parts.append(part if len(scales) == 1 else [frame.assign(scale=scale) for frame in part])
    return Linking(*(pd.concat(frames, ignore_index=True) for frames in zip(*parts, strict=True)))


def form_constants(forms: Forms, base: str, method: str, route: str = "chain") -> dict[str, Line]:
    """Only the slope and intercept of each form, for forms of one scale."""
    paths, links = _plan(forms, base, method_named(method), route)
    lines = _reconcile(list(paths), links, [link.line for link in links])
    return {name: (slope, intercept) for name, (slope, intercept) in zip(paths, lines, strict=True)}


def _check_base(forms: Forms, base: str) -> None:
    if base not in forms:
        raise InputError(f"The base {base!r} is none of the forms, {', '.join(forms)}.{suggest(base, forms)}")
    if len(forms) == 1:
        raise InputError(f"Form {base} is the only one, so there is nothing to link. Add the other forms' items.")


def _link_scale(
    forms: Forms, base: str, method: str, route: str, drop: set[str], units: Mapping[str, str]
) -> list[pd.DataFrame]:
    usable = {name: items[np.array([item not in drop for item in items.names])] for name, items in forms.items()}
    paths, links = _plan(usable, base, method, route)
    names, full = list(paths), [link.line for link in links]
    lines = _reconcile(names, links, full)
    without = [leave_out(link.anchors, method, link.line, link.weights, units) for link in links]
    variance = np.zeros(lines.shape)
    for unit in dict.fromkeys(unit for own in without for unit in own):
        replicate = _reconcile(names, links, [own.get(unit, line) for own, line in zip(without, full, strict=True)])
        # Each link is a stratum of the jackknife; a unit that serves several counts in the largest.
        variance += multiplier(max(len(own) for own in without if unit in own)) * (replicate - lines) ** 2

    checked, errors = {}, {}
    for link, own in zip(links, without, strict=True):
        checked[link.source, link.target] = drift(link.anchors, link.line)
        errors[link.source, link.target] = np.sqrt(
            multiplier(len(own)) * sum((line[1] - link.line[1]) ** 2 for line in own.values())
        )
    drifts = pd.concat(checked, names=["from", "to"]).reset_index(["from", "to"])
    rows = []
    for name, line, se in list(zip(names, lines, np.sqrt(variance), strict=True))[1:]:
        if route == "simultaneous":
            path, ties = "all forms", {name: (drifts[(drifts["from"] == name) | (drifts["to"] == name)], se[1])}
        else:
            path, ties = (
                " > ".join(paths[name]),
                {" to ".join(step): (checked[step], errors[step]) for step in pairwise(paths[name])},
            )
        flag = "; ".join(f"{label}: {text}" for label, tie in ties.items() for text in weaknesses(*tie))
        rows.append(
            (name, base, *line, *se, method, path, min(tie[0]["item"].nunique() for tie in ties.values()), flag)
        )
    moved = [forms[name].transform(*line).to_frame() for name, line in zip(names, lines, strict=True)]
    items = pd.concat(moved, keys=names, names=["form"]).reset_index("form")
    return [pd.DataFrame(rows, columns=_COLUMNS), drifts, items]


def _plan(forms: Forms, base: str, method: str, route: str) -> tuple[dict[str, list[str]], list[_Link]]:
    """Each form's path to the base, nearest forms first; and the direct links that the route needs."""
    if route not in ROUTES:
        raise InputError(f"There is no route {route!r}. Use one of {', '.join(ROUTES)}.")
    _check_base(forms, base)
    names = {form: set(items.names) for form, items in forms.items()}

    def anchors(source: str, target: str) -> Anchors | None:
        if names[source].isdisjoint(names[target]):
            return None
        found = Anchors.between(forms[source], forms[target])
        return found if found.determine(method, np.ones(len(found))) else None

    paths, cost, nearer = {base: [base]}, {base: 0.0}, [base]
    while nearer and (route != "direct" or nearer == [base]):
        reached = []
        for form in (form for form in forms if form not in paths):
            ways = [(cost[to] + 1 / len(found), to) for to in nearer if (found := anchors(form, to))]
            if ways:
                cost[form], to = min(ways)
                paths[form] = [form, *paths[to]]
                reached.append(form)
        nearer = reached
    for form in (form for form in forms if form not in paths):
        need = "two anchors of different difficulty" if method == "mean-sigma" else "an anchor"
        way = f"direct link to the base {base}" if route == "direct" else f"path to the base {base}"
        raise InputError(f"Form {form} has no {way}: each link needs {need}. Give shared items the same name.")

    together = route == "simultaneous"
    pairs = (
        [(b, a) for a, b in combinations(paths, 2)] if together else [path[:2] for path in paths.values() if path[1:]]
    )
    pairs = [(source, target) for source, target in pairs if not names[source].isdisjoint(names[target])]
    check_limit(len(pairs), MAX_LINKS, "pairs of forms with shared items", "Link them by the route chain.")
    uses, links = Counter(item for own in names.values() for item in own), []
    for source, target in pairs:
        if found := anchors(source, target):
            weights = np.array([1 / uses[item] if together else 1.0 for item in found.source.names])
            centre = locations(found.source, weights)[0]
            links.append(_Link(source, target, found, weights, found.constants(method, weights), centre))
    return paths, links


def _reconcile(names: list[str], links: list[_Link], lines: list[Line]) -> Floats:
    """`(n_forms, 2)` constants to the first form that fit the direct links' `lines` best; NaN for a form cut off.

    Weighted least squares gives the log slopes, and then the intercepts that join each link's anchors at their
    centre. A chain has no link to spare, so its links are simply composed.
    """
    position = {name: f for f, name in enumerate(names)}
    slope, intercept = np.array(lines).T
    known = ~np.isnan(slope)
    rows = [(position[link.source], position[link.target], link.weights.sum(), link.centre) for link in links]
    source, target, weight, centre = (np.array(column)[known] for column in zip(*rows, strict=True))
    slope, intercept, count = slope[known], intercept[known], len(names)
    tied = np.arange(count) == 0
    while (loose := tied[source] != tied[target]).any():
        tied[source[loose]] = tied[target[loose]] = True
    free = np.flatnonzero(tied)[1:]
    joined = np.zeros((count, count))
    joined[source, target] = joined[target, source] = weight
    normal = (np.diag(joined.sum(axis=1)) - joined)[np.ix_(free, free)]

    def solve(differences: Floats) -> Floats:
        """The values, 0 for the base, whose source minus target comes closest to these."""
        pull = np.where(tied[source], weight * differences, 0)
        values = np.where(tied, 0.0, np.nan)
        values[free] = np.linalg.solve(
            normal, (np.bincount(source, pull, count) - np.bincount(target, pull, count))[free]
        )
        return values

    slopes = np.exp(solve(np.log(slope)))
    return np.column_stack([slopes, solve(slopes[target] * (slope * centre + intercept) - slopes[source] * centre)])
