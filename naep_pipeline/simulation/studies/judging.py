"""One replication's estimates, set against the finite population's own figures.

Most of an estimate's error is the luck of the sample, which hides a small bias. So each error comes with a control
variate, `luck`: the weighted total of the statistic's influence function over the sampled students' true abilities,
divided by the group's true size. It follows that part of the error closely, and its expectation over samples is
exactly zero. `error - luck` therefore has the same mean as `error`, and much less noise.

References
----------
Deville (1999), Variance estimation for complex statistics and estimators: linearization and residual techniques,
Survey Methodology 25.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline.data import ALL
from naep_pipeline.estimation.options import JURISDICTION
from naep_pipeline.estimation.woodruff import normal_density
from naep_pipeline.imputation import COMPOSITE
from naep_pipeline.reporting.view import records
from naep_pipeline.simulation.population import Population, scale_names
from naep_pipeline.simulation.sampling import SimulatedSample, jurisdiction_names
from naep_pipeline.simulation.truth import groups_of, statistics_of

PERCENTILES = (10, 50, 90)
SUBSCALE = scale_names(1)[0]  # the one that is judged
UNRELATED = ["COIN", "REGION"]  # drawn at random for each student and for each school
_CELL = ["scale", "variable", "group", "statistic"]
_Group = tuple[str, str]


class Row(NamedTuple):
    """One judged figure. `covered` and `false_discoveries` are 0 or 100."""

    scale: str
    variable: str
    group: str
    statistic: str
    versus: str
    measure: str
    n: int
    error: float = np.nan
    luck: float = np.nan
    se: float = np.nan
    covered: float = np.nan
    false_discoveries: float = np.nan


class _Figure(NamedTuple):
    truth: float
    luck: float
    n: int


class _Moments(NamedTuple):
    mean: Floats
    sd: Floats
    correlation: Floats


@dataclass(frozen=True, eq=False)
class Truth:
    """A population with its own figures: of the groups of the whole, and of each jurisdiction as one more group.

    Attributes
    ----------
    population : Population
        Which every replication samples.
    levels : mapping
        The cut scores.
    sizes, statistics : dict
        Each group's number of students; and its statistics on the composite and on one subscale.
    moments : dict
        Of all subscales, in the whole and in each jurisdiction.
    """

    population: Population
    levels: Mapping[str, float]
    sizes: dict[_Group, float]
    statistics: dict[tuple[str, _Group], dict[str, float]]
    moments: dict[_Group, _Moments]

    @classmethod
    def of(cls, population: Population, levels: Mapping[str, float]) -> Self:
        """Work out a population's figures."""
        theta, weight = population.theta, population.weight
        names = np.array(jurisdiction_names(population.jurisdictions))
        states = pd.Categorical.from_codes(population.jurisdiction_of(np.arange(len(theta))), names)
        sizes, moments, scores = {}, {}, _judged_scores(theta)
        statistics: dict[tuple[str, _Group], dict[str, float]] = {}
        for group, rows in _members(population.variables, states).items():
            own = None if weight is None else weight[rows]
            sizes[group] = float(len(rows) if own is None else own.sum())
            statistics |= {(scale, group): statistics_of(values[rows], levels, own) for scale, values in scores.items()}
            if group[0] in (ALL, JURISDICTION):
                moments[group] = _moments(theta[rows], own)
        return cls(population, levels, sizes, statistics, moments)


class Judge:
    """Sets what was estimated from one sample against the truth."""

    def __init__(self, truth: Truth, sample: SimulatedSample) -> None:
        self._truth, self._theta, self._weight = truth, sample.theta.to_numpy(), sample.design["WEIGHT"].to_numpy()
        states = pd.Categorical(sample.design.get("STATE", []))
        self._members = _members(sample.background[list(truth.population.variables)], states)
        self._figures: dict[tuple[str, ...], _Figure] = {}
        for scale, scores in _judged_scores(self._theta).items():
            for group, rows in self._members.items():
                facts, share = truth.statistics[scale, group], self._weight[rows] / truth.sizes[group]
                for name, influence in _influences(scores[rows], facts, truth.levels):
                    self._figures[scale, *group, name] = _Figure(facts[name], share @ influence, len(rows))

    def estimates(self, table: pd.DataFrame) -> Iterator[Row]:
        """An SD's error is in percent of the truth, a level's in percentage points."""
        table = table[((table["jurisdiction"] == ALL) | (table["variable"] == ALL)) & table["ci_low"].notna()]
        columns = "jurisdiction", *_CELL, "estimate", "se", "ci_low", "ci_high"
        for place, scale, variable, group, statistic, estimate, se, low, high in records(table, *columns):
            cell = (scale, variable, group, statistic) if place == ALL else (scale, JURISDICTION, place, statistic)
            if cell in self._figures:
                true, luck, n = self._figures[cell]
                unit = 100 / true if statistic == "sd" else 1
                measure = "level" if statistic.startswith("at_or_above") else statistic
                covered = 100.0 * (low <= true <= high)
                yield Row._make(
                    (*cell, "", measure, n, unit * (estimate - true), unit * luck, unit * se, covered, np.nan)
                )

    def gaps(self, table: pd.DataFrame) -> Iterator[Row]:
        """A gap that shrinks has a negative error. Each jurisdiction is judged against the next one only.

        In a family of true nulls every discovery is false, so its false discovery proportion is 1 if there is any.
        """
        table = table[(table["jurisdiction"] == ALL) & table["kind"].isin(["groups", "jurisdictions"])]
        neighbours = set(pairwise(jurisdiction_names(self._truth.population.jurisdictions)))
        families: dict[tuple[str, str], bool] = {}
        columns = *_CELL, "versus", "difference", "se", "ci_low", "ci_high", "significant"
        for *cell, versus, difference, se, low, high, found in records(table, *columns):
            scale, variable, group, statistic = cell
            if variable == JURISDICTION and (group, versus) not in neighbours:
                continue
            true, luck, n = self._gap(scale, variable, group, versus)
            sign, covered = np.sign(true), 100.0 * (low <= true <= high)
            error = sign * (difference - true)
            yield Row(scale, variable, group, statistic, versus, "gap", n, error, sign * luck, se, covered)
            if variable in UNRELATED:
                families[scale, variable] = families.get((scale, variable), False) or found
        for (scale, variable), found in families.items():
            yield Row(scale, variable, "", "", "", "family", 0, false_discoveries=100.0 * found)

    def secondary_gaps(self, values: Mapping[str, Floats], variables: Sequence[str]) -> Iterator[Row]:
        """Gaps that no table has, worked out as a secondary analyst would. Errors are in percent of the true gap."""
        for scale in (COMPOSITE, SUBSCALE):
            scores = values[scale].mean(axis=1)
            for variable in variables:
                sides = [self._members[variable, group] for group in ("Yes", "No")]
                if all(map(len, sides)):
                    first, second = (np.average(scores[rows], weights=self._weight[rows]) for rows in sides)
                    true, luck, n = self._gap(scale, variable, "Yes", "No")
                    error = 100 * (first - second - true) / true
                    yield Row(scale, variable, "Yes", "mean", "No", "secondary_gap", n, error, 100 * luck / true)

    def correlations(self, values: Mapping[str, Floats]) -> Iterator[Row]:
        """Of each pair of subscales, in the whole and in each jurisdiction."""
        names = scale_names(self._theta.shape[1])
        draws = np.stack([values[name].T for name in names], axis=2)  # (n_values, n_students, n_scales)
        for group, true in self._truth.moments.items():
            rows = self._members[group]
            weight, z = self._weight[rows], (self._theta[rows] - true.mean) / true.sd
            errors = _moments(draws[:, rows], weight).correlation.mean(axis=0) - true.correlation
            products = (z.T * weight) @ z / self._truth.sizes[group]
            luck = products - true.correlation * np.add.outer(products.diagonal(), products.diagonal()) / 2
            for j, k in combinations(range(len(names)), 2):
                pair = f"{names[j]} and {names[k]}"
                yield Row(SUBSCALE, *group, pair, "", "correlation", len(rows), errors[j, k], luck[j, k])

    def _gap(self, scale: str, variable: str, group: str, versus: str) -> _Figure:
        first, second = (self._figures[scale, variable, side, "mean"] for side in (group, versus))
        return _Figure(first.truth - second.truth, first.luck - second.luck, min(first.n, second.n))


def _judged_scores(theta: Floats) -> dict[str, Floats]:
    return {COMPOSITE: theta.mean(axis=1), SUBSCALE: theta[:, 0]}


def _members(variables: pd.DataFrame, states: pd.Categorical) -> dict[_Group, Integers]:
    if len(states.categories) > 1:
        variables = variables.assign(**{JURISDICTION: states})
    return {group: np.flatnonzero(members) for group, members in groups_of(variables).items()}


def _moments(theta: Floats, weight: Floats | None) -> _Moments:
    """Over the students, who are the last axis but one."""
    share = np.full(theta.shape[-2], 1 / theta.shape[-2]) if weight is None else weight / weight.sum()
    mean = share @ theta
    centred = theta - mean[..., None, :]
    covariance = (centred.swapaxes(-1, -2) * share) @ centred
    sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    return _Moments(mean, sd, covariance / (sd[..., :, None] * sd[..., None, :]))


def _influences(
    scores: Floats, facts: Mapping[str, float], levels: Mapping[str, float]
) -> Iterator[tuple[str, Floats]]:
    """Each statistic's influence function. A percentile's takes a normal density, since any factor keeps it centred."""
    mean, sd = facts["mean"], facts["sd"]
    yield "mean", scores - mean
    yield "sd", ((scores - mean) ** 2 - sd**2) / (2 * sd)
    for point in PERCENTILES:
        density = normal_density(ndtri(point / 100)) / sd
        yield f"p{point}", (point / 100 - (scores <= facts[f"p{point}"])) / density
    for level, cut in levels.items():
        yield f"at_or_above_{level}", 100.0 * (scores >= cut) - facts[f"at_or_above_{level}"]
