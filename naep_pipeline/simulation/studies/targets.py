"""The validation study's tables: bias, coverage and the size of standard errors, and the limits that they must meet."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from naep_pipeline.imputation import COMPOSITE
from naep_pipeline.simulation.studies.judging import PERCENTILES
from naep_pipeline.simulation.studies.monte_carlo import monte_carlo

_FEWEST_STUDENTS = 90  # on average; a smaller group is too often suppressed to be judged
_SMALL_GROUP = 600
_CELL = ["variable", "group", "versus", "statistic"]
_OF_SHAPE = {f"p{point}": f"P{point}" for point in PERCENTILES} | {"level": "levels"}
_WITH_INTERVALS = {"mean": "means", "gap": "gaps", "sd": "SDs"} | _OF_SHAPE


class _Target(NamedTuple):
    """`figure` of the rows of `measure`, plus `offset`, must lie from `low` to `high`. It is best at `ideal`."""

    name: str
    measure: str
    figure: str
    low: float = -np.inf
    high: float = np.inf
    ideal: float = 0.0
    offset: float = 0.0

    @property
    def limits(self) -> str:
        if self.high == np.inf:
            return "none" if self.low == -np.inf else f"at least {self.low:g}"
        return f"within {self.high:g}" if self.low == -self.high else f"{self.low:g} to {self.high:g}"


def summarise(results: pd.DataFrame, by: list[str]) -> dict[str, pd.DataFrame]:
    """`targets`, `summary`, `groups` and `false_discovery_rate`, from the rows of every replication."""
    results = results.assign(scale=results["scale"].where(results["scale"] == COMPOSITE, "subscale"))
    keys = [*by, "scale", "measure"]
    rows = _with_figures(results[results["measure"] != "family"], keys)
    cells = _averaged(rows, [*keys, *_CELL, "students"])
    worst = cells.loc[cells["bias"].abs().groupby([cells[key] for key in keys], sort=False, dropna=False).idxmax()]
    worst = worst[[*keys, "bias", "bias_mcse"]].rename(columns=lambda name: name.replace("bias", "worst_bias"))
    tables = {
        "targets": _targets_table(rows, cells, by),
        "summary": _averaged(rows, keys).merge(worst),
        "groups": cells,
    }
    if len(families := results[results["measure"] == "family"]):
        tables["false_discovery_rate"] = monte_carlo(families, [*by, "scale"], ["false_discoveries"])
    return tables


def _with_figures(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Add the columns whose means over replications are wanted.

    The mean of `excess` is a cell's real variance over its mean squared standard error. It is that ratio's
    linearisation, so its own spread gives the ratio's Monte Carlo error.
    """
    cell = rows.groupby(keys + _CELL, sort=False, dropna=False).ngroup()

    def in_cell(column: pd.Series, statistic: str = "mean") -> pd.Series:
        return column.groupby(cell).transform(statistic)

    count, stated = in_cell(rows["error"], "count"), in_cell(rows["se"] ** 2)
    squares = (rows["error"] - in_cell(rows["error"])) ** 2 * count / (count - 1) / stated
    excess = squares - in_cell(squares) * (rows["se"] ** 2 / stated - 1)
    rows = rows.assign(
        students=in_cell(rows["n"]).round(), bias=rows["error"] - rows["luck"], coverage=rows["covered"], excess=excess
    )
    return rows[rows["students"] >= _FEWEST_STUDENTS]


def _averaged(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    table = monte_carlo(rows, keys, ["coverage", "bias", "excess"])
    ratio = table.pop("excess") ** -0.5
    return table.assign(se_ratio=ratio, se_ratio_mcse=ratio**3 * table.pop("excess_mcse") / 2)


def _targets_table(rows: pd.DataFrame, cells: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """A row for each target on each scale, pooled over the groups, with the group that is furthest from the ideal."""
    keys = [*by, "scale", "measure"]
    rows, cells = (frame.assign(measure=_parts(frame)) for frame in (rows, cells))
    both_sizes = [frame[frame["measure"].str.endswith(" sd")].assign(measure="sd") for frame in (rows, cells)]
    pooled = pd.concat([_averaged(part, [*keys, "normal"]) for part in (rows, both_sizes[0])], ignore_index=True)
    cells = pd.concat([cells, both_sizes[1]], ignore_index=True)
    secondary = [name for name in pooled["measure"].unique() if name.startswith("gap by ")]

    parts = []
    for target in _targets(secondary):
        figure, error = target.figure, f"{target.figure}_mcse"
        own = cells[cells["measure"] == target.measure].dropna(subset=figure)
        distance = (own[figure] + target.offset - target.ideal).abs()
        worst = own.loc[distance.groupby([own[key] for key in keys], sort=False, dropna=False).idxmax()]
        both = pooled.merge(worst, on=keys, suffixes=("", "_worst"))
        value = both[figure] + target.offset
        applies = (both["normal"] | (target.measure not in _OF_SHAPE)) & (target.limits != "none")
        columns = {
            "measure": target.name,
            "value": value,
            "mcse": both[error],
            "limits": np.where(applies, target.limits, "none"),
            "met": value.between(target.low, target.high).astype("boolean").where(applies),
            "worst": both[f"{figure}_worst"] + target.offset,
            "worst_mcse": both[f"{error}_worst"],
            "worst_group": [_label(*cell) for cell in both[_CELL].itertuples(index=False)],
        }
        parts += [both[[*by, "scale"]].assign(**columns)] if len(both) else []
    order = cells[[*by, "scale"]].drop_duplicates()
    return order.merge(pd.concat(parts, ignore_index=True)) if parts else order


def _parts(frame: pd.DataFrame) -> pd.Series:
    """The measure, split where its parts have limits of their own: SDs by size, and secondary gaps by variable."""
    measure = frame["measure"]
    sds, gaps, small = measure == "sd", measure == "secondary_gap", frame["students"] <= _SMALL_GROUP
    return (
        measure.mask(sds & small, "small sd").mask(sds & ~small, "large sd").mask(gaps, "gap by " + frame["variable"])
    )


def _targets(secondary: list[str]) -> Iterator[_Target]:
    yield _Target("bias of means", "mean", "bias", -0.01, 0.01)
    yield _Target("bias of gaps", "gap", "bias", -0.01, 0.01)
    yield _Target(f"% bias of SDs, over {_SMALL_GROUP} students", "large sd", "bias", -1.5, 1.5)
    yield _Target(f"% bias of SDs, {_SMALL_GROUP} or fewer", "small sd", "bias", -3, 3)
    yield _Target("bias of correlations", "correlation", "bias", -0.03, 0.03)
    for measure in secondary:
        yield _Target(f"% kept of the {measure}", measure, "bias", low=90, ideal=100, offset=100)
    for measure, words in _OF_SHAPE.items():
        yield _Target(f"bias of {words}", measure, "bias")
    for measure, words in _WITH_INTERVALS.items():
        yield _Target(f"coverage of {words}", measure, "coverage", 93, 97, ideal=95)
    for measure, words in _WITH_INTERVALS.items():
        yield _Target(f"SE over spread of {words}", measure, "se_ratio", 0.9, 1.1, ideal=1)


def _label(variable: str, group: str, versus: str, statistic: str) -> str:
    who = group if variable == group else f"{variable} {group}"
    return f"{who}{f' less {versus}' if versus else ''}: {statistic}"
