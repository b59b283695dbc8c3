"""Other people's parameter tables, restated in our columns. docs/calibration.md gives each convention."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline.items.cells import NAEP_D, item_names, number_column, refuse_item, with_standard_headers
from naep_pipeline.items.models import model_named

ITEM_HEADERS = ("naep id", "naepid", "item id", "item name")  # stand for `item`, as does an unnamed first column
LANDMARKS = ("item", "a", "b", "aj", "bj", "a1", "alpha", "beta", "xsi", "slope (aj)", *ITEM_HEADERS)  # of a header row

_OURS = re.compile(r"(se_)?([abc]|d[0-9]*)(_se)?|D|item|form|scale|model|max_score|options|key|codes|recode|block")
_ERROR = re.compile(r"(^|[^a-z])(s\.?e|sd|std.?err.*|error)($|[^a-z])")
_SUBSCRIPTED = re.compile(r"(?:.*\()?([abcd])_?j_?([0-9]*)\)?")  # aj, dj1, Slope (aj)
_PARAMETER_LIKE = re.compile(
    r"[gu]|[abcdg][._ ]?([0-9]+|par.*|value|irt|est.*)|(irt|par|param)[._ ]?[cd][0-9]*|ak[0-9]+|b\.cat.*|a?xsi.*"
    r"|.*(guess|asym|threshold|const).*|(step|tau|delta|gamma|lower|upper|ceiling|chance|scaling|metric)([^a-z].*)?"
)
_SLOPE_LIKE = re.compile(r".*(slope|discrimination|alpha).*")


def in_standard_columns(
    frame: pd.DataFrame, source: str, models: Mapping[str, str | None] | None = None
) -> pd.DataFrame:
    """Restate a table of NAEP, the IEA, mirt or TAM as `item, a, b, c, d, d1…, D`. Ours comes back as it is.

    models: those that the item table gives, which settle whether a table's thresholds are graded or partial credit.
    """
    frame = with_item_column(frame, source)
    table = _Table(frame, source, models or {})
    if any(_SUBSCRIPTED.fullmatch(name) for name in frame):
        frame = _from_naep(table)
    elif "a1" in frame and "a" not in frame:
        frame = _from_mirt_intercepts(table)
    elif {"alpha", "beta"} <= set(frame):
        frame = _from_tam_irt(table)
    elif any(re.fullmatch(r"xsi(\.item)?|axsi_?\.cat1", name) for name in frame):
        frame = _from_tam_intercepts(table)
    elif "b1" in frame or {"g", "u"} <= set(frame) or {"g", "D"} <= set(frame):
        frame = _from_mirt_locations(table)
    refuse_unknown_parameters(frame, source)
    return frame


def with_item_column(frame: pd.DataFrame, source: str) -> pd.DataFrame:
    """The table under lower-case headers, with its items' names in `item`, whatever it calls them."""
    frame = with_standard_headers(frame, source, [])
    if "item" not in frame:
        named = [name for name in frame if name in ITEM_HEADERS]
        named += [name for name in frame.columns[:1] if name in ("", "x", "...1", "unnamed: 0")]
        frame = frame.rename(columns=dict.fromkeys(named[:1], "item"))
    return with_standard_headers(frame, source, ["item"])


def refuse_unknown_parameters(frame: pd.DataFrame, source: str) -> None:
    """Refuse a column of numbers that we would ignore, if its name or its values are those of a parameter."""
    for name in frame:
        if _OURS.fullmatch(name) or _ERROR.search(name) or name.startswith("note"):
            continue
        numbers = pd.to_numeric(frame[name], errors="coerce").dropna().astype(float)
        named = _PARAMETER_LIKE.fullmatch(name) or ("a" not in frame and _SLOPE_LIKE.fullmatch(name))
        small = numbers.between(0, 0.6).all() and 0.05 < numbers.quantile(0.9) < 0.35
        if len(numbers) and (named or ("c" not in frame and small) or numbers.between(1.7, 1.702).all()):
            raise InputError(
                f"In {source}, the column {name} (first value {numbers.iloc[0]:g}) could be an item parameter, but is "
                "none that this table's other headers allow. Rename it to a, b, c, d, d1… or D, and give a column D. "
                f"If it is no parameter, rename it to note_{name}."
            )


class _Table:
    """A table on its way to our columns. `take` uses up a column, and `restated` adds ours."""

    def __init__(self, frame: pd.DataFrame, source: str, models: Mapping[str, str | None]) -> None:
        self.frame, self.source, self.names = frame.copy(), source, item_names(frame, source)
        stated = frame["model"].fillna("").astype(str).str.strip() if "model" in frame else [""] * len(frame)
        self.stated = np.array(
            [
                model and model_named(model, f"In {source}, item {name}").name
                for name, model in zip(self.names, stated, strict=True)
            ],
            object,
        )
        self.expected = np.where(self.stated != "", self.stated, [models.get(name) or "" for name in self.names])

    def take(self, column: str, default: float = np.nan) -> Floats:
        numbers = number_column(self.frame, column, self.names, self.source, default)
        self.frame = self.frame.drop(columns=column, errors="ignore")
        return numbers

    def take_series(self, pattern: str, first: int = 1) -> Floats:
        """`(n_items, n_columns)` of the numbered columns, or one column of NaN if there are none."""

        def columns() -> Iterator[Floats]:
            number = first
            while pattern.format(number) in self.frame or number == first:
                yield self.take(pattern.format(number))
                number += 1

        return np.column_stack(list(columns()))

    def only_slope(self, slopes: Floats) -> Floats:
        """Each item's slope, from a column for each dimension."""
        several = np.count_nonzero(np.nan_to_num(slopes), axis=1) > 1
        self.refuse(several, "has slopes on several dimensions, but an item measures one scale. Fit it on one.")
        return np.where(np.isnan(slopes).all(axis=1), np.nan, np.nansum(slopes, axis=1))

    def refuse(self, wrong: Booleans | np.bool_, fault: str) -> None:
        refuse_item(self.names, self.source, np.asarray(wrong), lambda _: fault)

    def restated(
        self, slope: Floats, locations: Floats, polytomous_model: np.ndarray | str, **more: Floats
    ) -> pd.DataFrame:
        """locations: `(n_items, n_steps)`, where each step sits. R's packages have no scaling constant, so D is 1."""
        count = np.count_nonzero(~np.isnan(locations), axis=1)
        b = np.where(count > 0, np.nansum(locations, axis=1) / np.maximum(count, 1), np.nan)
        c, ceiling = (more.get(name, np.full(len(b), np.nan)) for name in ("c", "d"))
        implied = np.select([count > 1, ceiling < 1, c > 0], [polytomous_model, "4PL", "3PL"], "2PL")
        model = np.where(self.stated != "", self.stated, implied)
        stepped = np.isin(model, ["PCM", "GPCM", "GRM"]) | (count > 1)
        steps = {f"d{v}": np.where(stepped, b - own, np.nan) for v, own in enumerate(locations.T, 1)}
        columns = {"a": slope, "b": b, "c": c, "d": np.where((model == "4PL") | (ceiling < 1), ceiling, np.nan)} | steps
        scaling = self.take("D", 1.0)
        for name in self.frame.columns.intersection(list(columns)):
            raise InputError(f"In {self.source}, the column {name} is mixed with another program's. Keep one set.")
        return self.frame.assign(model=model, **columns, D=scaling)


def _from_naep(table: _Table) -> pd.DataFrame:
    """NAEP and the IEA share our notation, with D = 1.7. The IEA calls a standard error an SD."""
    renamed: dict[str, str] = {}
    previous = None
    for name in table.frame:
        if _ERROR.search(name):
            renamed |= {name: f"se_{previous}"} if previous and not name.startswith("se_") else {}
            previous = None
        elif match := _SUBSCRIPTED.fullmatch(name):
            renamed[name] = previous = match[1] + match[2]
    scaling = table.take("D", NAEP_D)
    return with_standard_headers(table.frame.rename(columns=renamed), table.source, []).assign(D=scaling)


def _from_mirt_intercepts(table: _Table) -> pd.DataFrame:
    """`a1 θ + d`. A graded item has an intercept for each step; a partial-credit item, their sums from `d0` on."""
    slope, single = table.only_slope(table.take_series("a{}")), table.take("d")
    origin, intercepts, scoring = table.take("d0"), table.take_series("d{}"), table.take_series("ak{}", first=0)
    nominal = (np.abs(scoring - np.arange(scoring.shape[1])) > 1e-9).any(axis=1)
    table.refuse(nominal, "has scoring coefficients ak other than 0, 1, 2, … Fit it as gpcm or graded.")
    table.refuse(~np.isnan(single) & ~np.isnan(intercepts[:, 0]), "has both d and d1. Keep one.")
    marked, stepped = ~np.isnan(origin) | ~np.isnan(scoring[:, 0]), (~np.isnan(intercepts[:, 1:])).any(axis=1)
    summed = marked | np.isin(table.expected, ["GPCM", "PCM"])
    if not (np.diff(intercepts[~marked]) >= 0).any():  # falling throughout, as a graded model's must
        conflict = (
            "is partial credit in the item table, but has the intercepts of mirt's graded model. Give it a model here."
        )
        table.refuse(stepped & summed & ~marked & (table.stated == ""), conflict)
    intercepts[summed] = np.diff(intercepts, prepend=np.nan_to_num(origin)[:, None])[summed]
    intercepts[:, 0] = np.where(np.isnan(single), intercepts[:, 0], single)
    locations = _locations(table, -intercepts, slope)
    return table.restated(slope, locations, np.where(summed, "GPCM", "GRM"), c=table.take("g"), d=table.take("u"))


def _from_mirt_locations(table: _Table) -> pd.DataFrame:
    """With IRTpars, `b1…` are the steps' places under either polytomous model, and nothing says under which."""
    if "c" in table.frame and "D" not in table.frame:
        raise InputError(
            f"In {table.source}, b1 is mirt's header but c is not, so the metric is unknown. Add a column D."
        )
    single, locations = table.take("b"), table.take_series("b{}")
    table.refuse(~np.isnan(single) & ~np.isnan(locations[:, 0]), "has both b and b1. Keep one.")
    locations[:, 0] = np.where(np.isnan(single), locations[:, 0], single)
    disordered = (np.diff(locations, axis=1) <= 0).any(axis=1)
    unsettled = (~np.isnan(locations[:, 1:])).any(axis=1) & ~disordered & (table.expected == "")
    table.refuse(unsettled, "has thresholds b1, b2, … that could be GPCM's or GRM's. Give it a model.")
    model = np.where(table.expected == "GRM", "GRM", "GPCM")
    guessing = table.take("g" if "g" in table.frame else "c")
    return table.restated(table.take("a"), locations, model, c=guessing, d=table.take("u"))


def _from_tam_irt(table: _Table) -> pd.DataFrame:
    """`item_irt`: step k sits at beta + tau_k."""
    beta, tau = table.take("beta"), table.take_series("tau.cat{}" if "tau.cat1" in table.frame else "tau{}")
    tau[:, 0] = np.nan_to_num(tau[:, 0])
    return table.restated(table.take("alpha"), beta[:, None] + tau, "GPCM", c=table.take("guess"))


def _from_tam_intercepts(table: _Table) -> pd.DataFrame:
    """`item`: score k has the logit `B_k θ - AXsi_k`, where `B_k` is k times the slope. For one step, AXsi_ is xsi."""
    single = np.fmin(table.take("xsi"), table.take("xsi.item"))
    sign, pattern = (-1, "axsi.cat{}") if "axsi.cat1" in table.frame else (1, "axsi_.cat{}")
    sums = sign * table.take_series(pattern)
    sums[:, 0] = np.where(np.isnan(sums[:, 0]), single, sums[:, 0])
    by_score = np.column_stack(
        [table.only_slope(table.take_series(f"b.cat{k}.dim{{}}")) for k in range(1, sums.shape[1] + 1)]
    )
    slope = np.where(np.isnan(by_score[:, 0]), table.take("b"), by_score[:, 0])
    slope[np.isnan(slope) & np.isin(table.stated, ["Rasch", "PCM"])] = 1
    table.refuse(np.isnan(slope), "has xsi but no slope. Give TAM's table `item`, or a column model with Rasch.")
    uneven = (np.abs(by_score / np.arange(1, sums.shape[1] + 1) - slope[:, None]) > 0.01) & ~np.isnan(sums)
    table.refuse(uneven.any(axis=1), 'has slopes B that are not 1, 2, … times the first. Fit irtmodel = "GPCM".')
    table.take("est.guess")
    return table.restated(slope, _locations(table, np.diff(sums, prepend=0), slope), "GPCM", c=table.take("guess"))


def _locations(table: _Table, difficulties: Floats, slope: Floats) -> Floats:
    """From each step's logit `slope θ - difficulty`."""
    table.refuse(slope <= 0, "has a slope of 0 or less. Check the item's key, or drop it.")
    table.refuse(table.take("D", 1.0) != 1, "has intercepts, which take no D other than 1. Remove the column D.")
    return difficulties / slope[:, None]
