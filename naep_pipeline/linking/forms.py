"""Many separately calibrated forms, put on the metric of one of them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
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
from naep_pipeline.linking.anchors import Anchors, Line, location_moments, method_named
from naep_pipeline.linking.checks import drift, weaknesses
from naep_pipeline.linking.jackknife import leave_out, multiplier
from naep_pipeline.linking.options import ROUTES
from naep_pipeline.parallel import threads

Forms = Mapping[str, ItemParameters]
MAX_FORMS = 300
MAX_LINKS = 5_000


@dataclass(frozen=True, eq=False, repr=False)
class Linking(Summarised):
    """Forms on the metric of their base. Each table has a column `scale` where the forms have several.

    Attributes
    ----------
    constants : DataFrame
        A row for each form but the base: `from, to, slope, intercept, se_slope, se_intercept, method, path, anchors,
        flag`.
    drift : DataFrame
        A row for each anchor of each direct link that was used.
    items : DataFrame
        Every form's parameters on the base's metric.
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
    """The direct link from one form to another."""

    source: str
    target: str
    anchors: Anchors
    weights: Floats
    line: Line
    centre: float  # of the anchors, on the source's metric


def read_forms(path: str | Path, *, D: float | None = None, unit: str | None = None) -> tuple[Forms, dict[str, str]]:
    """Read the item parameters of several forms from one table.

    Parameters
    ----------
    path : str or Path
        An item parameter table with a column `form`.
    D : float, optional
        The scaling constant of rows that state none; by default 1.7.
    unit : str, optional
        The column that names each item's passage or block.

    Returns
    -------
    forms : dict of str to ItemParameters
        In the order of the file.
    units : dict of str to str
        Each item's entry in the column `unit`, for `link_forms`.
    """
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
    if not unit:
        return forms, {}
    units = table[["item", unit]].dropna().drop_duplicates()
    for item in units["item"][units["item"].duplicated()]:
        raise InputError(f"In {path}, the forms differ in the {unit} of item {item}. Give it the same one in each.")
    return forms, dict(zip(units["item"], units[unit], strict=True))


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

    Along a chain, the links `A₁θ + B₁` and then `A₂θ + B₂` give `A₂A₁θ + A₂B₁ + B₂`. Simultaneous linking fits the
    constants to every direct link by weighted least squares; with mean-gmean and dichotomous items, that is
    Haberman's regression. Standard errors come from a jackknife over anchors.

    Parameters
    ----------
    forms : mapping of str to ItemParameters
        Each form's calibration.
    base : str
        The form whose metric is kept.
    method : str
        One of `METHODS`, for each direct link. See `Anchors.constants`.
    route : {"chain", "direct", "simultaneous"}
        Take the fewest links, allow only one, or use every pair of forms.
    drop : collection of str
        Items that are not to serve as anchors.
    units : mapping of str to str, optional
        The passage or block of items that drift together, which the jackknife leaves out whole.

    Returns
    -------
    Linking
        The constants, each anchor's drift and the linked parameters.

    References
    ----------
    Haberman (2009), Linking parameter estimates derived from an item response model through separate calibrations,
    ETS Research Report RR-09-40.
    """
    method, units = method_named(method), {} if units is None else dict(units)
    known = {name for items in forms.values() for name in items.names}
    for name in sorted(set(drop) - known):
        raise InputError(f"Item {name} is to be dropped, but no form has it.{suggest(name, known)}")
    if units and known.isdisjoint(units):
        raise InputError("The units name no item of any form. Map each item's name to its passage or block.")
    _check_base(forms, base)
    scales = list(dict.fromkeys(scale for items in forms.values() for scale in items.scales))
    if len(scales) == 1:
        return Linking(*_link_scale(forms, base, method, route, set(drop), units))
    parts = []
    for scale in scales:
        on_scale = {name: items[items.scales == scale] for name, items in forms.items() if scale in items.scales}
        try:
            tables = _link_scale(on_scale, base, method, route, set(drop), units)
        except InputError as error:
            raise type(error)(f"On scale {scale}: {error}") from None
        parts.append([table.assign(scale=scale) for table in tables])
    return Linking(*(pd.concat(tables, ignore_index=True) for tables in zip(*parts, strict=True)))


def form_constants(forms: Forms, base: str, method: str, route: str = "chain") -> dict[str, Line]:
    """Only the slope and intercept of each form, for forms of one scale."""
    paths, links = _plan(forms, base, method_named(method), route)
    constants = _constants_to_base(list(paths), links, [link.line for link in links])
    return {name: (slope, intercept) for name, (slope, intercept) in zip(paths, constants, strict=True)}


def _check_base(forms: Forms, base: str) -> None:
    if base not in forms:
        raise InputError(f"The base {base!r} is none of the forms, {', '.join(forms)}.{suggest(base, forms)}")
    if len(forms) == 1:
        raise InputError(f"Form {base} is the only one, so there is nothing to link. Add the other forms' items.")


def _link_scale(
    forms: Forms, base: str, method: str, route: str, drop: set[str], units: Mapping[str, str]
) -> list[pd.DataFrame]:
    """The three tables of `Linking`, for one scale."""
    usable = {name: items[np.array([item not in drop for item in items.names])] for name, items in forms.items()}
    paths, links = _plan(usable, base, method, route)
    names = list(paths)
    constants = _constants_to_base(names, links, [link.line for link in links])
    jackknives = [leave_out(link.anchors, method, link.line, link.weights, units) for link in links]
    errors = _standard_errors(names, links, jackknives, constants)

    drift_of_link, error_of_link = {}, {}
    for link, jackknife in zip(links, jackknives, strict=True):
        changes = np.array([intercept for _, intercept in jackknife.values()]) - link.line[1]
        error_of_link[link.source, link.target] = np.sqrt(multiplier(len(changes)) * changes @ changes)
        drift_of_link[link.source, link.target] = drift(link.anchors, link.line)
    drifts = pd.concat(drift_of_link, names=["from", "to"]).reset_index(["from", "to"]).reset_index(drop=True)

    rows = []
    for name, (slope, intercept), (se_slope, se_intercept) in zip(names[1:], constants[1:], errors[1:], strict=True):
        # What the form's constants rest on: the drift and the error of each link, or of all its links as one.
        if route == "simultaneous":
            path = "all forms"
            evidence = {name: (drifts[(drifts["from"] == name) | (drifts["to"] == name)], se_intercept)}
        else:
            path = " > ".join(paths[name])
            evidence = {" to ".join(step): (drift_of_link[step], error_of_link[step]) for step in pairwise(paths[name])}
        flags = [f"{label}: {text}" for label, (table, error) in evidence.items() for text in weaknesses(table, error)]
        fewest_anchors = min(table["item"].nunique() for table, _ in evidence.values())
        rows.append(
            {"from": name, "to": base, "slope": slope, "intercept": intercept}
            | {"se_slope": se_slope, "se_intercept": se_intercept}
            | {"method": method, "path": path, "anchors": fewest_anchors, "flag": "; ".join(flags)}
        )
    linked = [forms[name].transform(*line).to_frame() for name, line in zip(names, constants, strict=True)]
    items = pd.concat(linked, keys=names, names=["form"]).reset_index("form").reset_index(drop=True)
    return [pd.DataFrame(rows), drifts, items]


def _standard_errors(
    names: list[str], links: list[_Link], jackknives: list[dict[str, Line]], constants: Floats
) -> Floats:
    """`(n_forms, 2)`, from leaving each unit out of every link at once. Each link is a stratum of the jackknife."""
    variance = np.zeros(constants.shape)
    for unit in dict.fromkeys(unit for jackknife in jackknives for unit in jackknife):
        lines = [jackknife.get(unit, link.line) for link, jackknife in zip(links, jackknives, strict=True)]
        stratum_size = max(len(jackknife) for jackknife in jackknives if unit in jackknife)  # of its largest link
        variance += multiplier(stratum_size) * (_constants_to_base(names, links, lines) - constants) ** 2
    return np.sqrt(variance)


def _plan(forms: Forms, base: str, method: str, route: str) -> tuple[dict[str, list[str]], list[_Link]]:
    """Each form's path to the base, nearest forms first; and the direct links that the route needs."""
    if route not in ROUTES:
        raise InputError(f"There is no route {route!r}. Use one of {', '.join(ROUTES)}.")
    _check_base(forms, base)
    item_names = {form: set(items.names) for form, items in forms.items()}

    def anchors_of(source: str, target: str) -> Anchors | None:
        """None unless they are enough for a link."""
        if item_names[source].isdisjoint(item_names[target]):
            return None
        anchors = Anchors.between(forms[source], forms[target])
        return anchors if anchors.determine(method, np.ones(len(anchors))) else None

    paths = _shortest_paths(list(forms), base, anchors_of, direct=route == "direct")
    for form in (form for form in forms if form not in paths):
        need = "two anchors of different difficulty" if method == "mean-sigma" else "an anchor"
        way = f"direct link to the base {base}" if route == "direct" else f"path to the base {base}"
        raise InputError(f"Form {form} has no {way}: each link needs {need}. Give shared items the same name.")

    simultaneous = route == "simultaneous"
    if simultaneous:
        pairs = [(far, near) for near, far in combinations(paths, 2) if item_names[far] & item_names[near]]
    else:
        pairs = [(form, path[1]) for form, path in paths.items() if form != base]
    check_limit(len(pairs), MAX_LINKS, "pairs of forms with shared items", "Link them by the route chain.")
    forms_with_item = Counter(item for names in item_names.values() for item in names)
    links = []
    for source, target in pairs:
        if anchors := anchors_of(source, target):
            weights = np.array([1 / forms_with_item[item] if simultaneous else 1.0 for item in anchors.source.names])
            centre, _ = location_moments(anchors.source, weights)
            links.append(_Link(source, target, anchors, weights, anchors.constants(method, weights), centre))
    return paths, links


def _shortest_paths(
    forms: list[str], base: str, anchors_of: Callable[[str, str], Anchors | None], *, direct: bool
) -> dict[str, list[str]]:
    """Search outward from the base. Of equally short paths, take the one with the least sum of 1 / anchors."""
    paths, cost, frontier = {base: [base]}, {base: 0.0}, [base]
    while frontier:
        added = []
        for form in (form for form in forms if form not in paths):
            ways = [(cost[via] + 1 / len(anchors), via) for via in frontier if (anchors := anchors_of(form, via))]
            if ways:
                cost[form], via = min(ways)
                paths[form] = [form, *paths[via]]
                added.append(form)
        frontier = [] if direct else added
    return paths


def _constants_to_base(names: list[str], links: list[_Link], lines: list[Line]) -> Floats:
    """`(n_forms, 2)` constants to the first form that fit the direct links' `lines` best; NaN for a form cut off.

    Weighted least squares gives the log slopes, and then the intercepts that join each link's anchors at their
    centre. A chain has no link to spare, so its links are simply composed.
    """
    n_forms, position = len(names), {name: f for f, name in enumerate(names)}
    known = ~np.isnan([slope for slope, _ in lines])
    link_slope, link_intercept = np.array(lines)[known].T
    source = np.array([position[link.source] for link in links])[known]
    target = np.array([position[link.target] for link in links])[known]
    weight = np.array([link.weights.sum() for link in links])[known]
    centre = np.array([link.centre for link in links])[known]

    connected = np.arange(n_forms) == 0
    while (outward := connected[source] != connected[target]).any():
        connected[source[outward]] = connected[target[outward]] = True
    free = np.flatnonzero(connected)[1:]
    pair_weight = np.zeros((n_forms, n_forms))
    pair_weight[source, target] = pair_weight[target, source] = weight
    normal_matrix = (np.diag(pair_weight.sum(axis=1)) - pair_weight)[np.ix_(free, free)]

    def least_squares(differences: Floats) -> Floats:
        """A value for each form, 0 for the base, whose source minus target comes closest to each link's difference."""
        weighted = np.where(connected[source], weight * differences, 0)
        right_side = np.bincount(source, weighted, n_forms) - np.bincount(target, weighted, n_forms)
        values = np.where(connected, 0.0, np.nan)
        values[free] = np.linalg.solve(normal_matrix, right_side[free])
        return values

    slopes = np.exp(least_squares(np.log(link_slope)))
    centre_on_target = link_slope * centre + link_intercept
    intercepts = least_squares(slopes[target] * centre_on_target - slopes[source] * centre)
    return np.column_stack([slopes, intercepts])
