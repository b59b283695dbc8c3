"""A finite population of students in schools, with known abilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline.simulation.options import SCHOOL_SIZE, SimulationOptions

_SCALE_NAMES = ["number", "geometry", "algebra", "data", "measurement"]

# Each variable cuts a latent trait at these points: its labels, the cuts, and each label's effect on ability.
_VARIABLES = {
    "SEX": (["Boy", "Girl"], [0.0], [0.04, -0.04]),
    "GROUP": (["A", "B", "C", "D"], [0.15, 0.75, 1.5], [0.2, -0.15, -0.35, 0.1]),
    "PARENTS": (["No diploma", "Diploma", "Some college", "Degree"], [-1.2, -0.4, 0.2], [-0.1, -0.05, 0.0, 0.1]),
    "LOCALE": (["City", "Suburb", "Town", "Rural"], [-0.5, 0.4, 0.85], [-0.05, 0.08, 0.0, 0.0]),
    "LUNCH": (["Eligible", "Not eligible"], [-0.15], [-0.08, 0.08]),
    "DISABILITY": (["No", "Yes"], [1.15], [0.0, -0.7]),
    "LANGUAGE": (["Native", "Learner"], [1.3], [0.0, -0.45]),
    "BOOKS": (["0-10", "11-25", "26-100", "Over 100"], [-1.0, -0.3, 0.6], [-0.12, -0.05, 0.03, 0.12]),
    "AGE": (["Younger", "Typical", "Older"], [-1.3, 0.8], [0.05, 0.0, -0.15]),
    "SECTOR": (["Public", "Private"], [1.1], [0.0, 0.1]),
}
OVERSAMPLE = "SAMPLE"  # the variable that tells the oversampled group from the rest
_OVERSAMPLE_GAP = -0.8
_JURISDICTION_SD = 0.2

# Variables that no table reports: the share with "Yes", whether schools have it, and whether one subscale gains alone.
_SECONDARY = {
    "HOMEWORK": (0.5, False, False),
    "FUNDING": (0.3, True, False),
    "COURSE": (0.35, False, True),
    "CURRICULUM": (0.5, True, True),
}


@dataclass(frozen=True, eq=False)
class Population:
    """A finite population. School s holds the `SCHOOL_SIZE` rows from `s * SCHOOL_SIZE`.

    Attributes
    ----------
    theta : ndarray
        `(n_students, n_scales)`.
    status : ndarray
        Each student's socio-economic status.
    context : ndarray
        Each school's, in rising order within a jurisdiction.
    variables : DataFrame
        The reporting variables, and then any secondary ones.
    copies : ndarray or None
        How many schools just like it each school stands for, if not 1. So a group can be rare without a vast rest.
    jurisdictions : int
        How many lie one after another, all of one size.
    """

    theta: Floats
    status: Floats
    context: Floats
    variables: pd.DataFrame
    copies: Floats | None = None
    jurisdictions: int = 1

    @property
    def weight(self) -> Floats | None:
        """How many students each row stands for, if not 1."""
        return None if self.copies is None else np.repeat(self.copies, SCHOOL_SIZE)

    def jurisdiction_of(self, rows: Integers) -> Integers:
        """Counted from 0."""
        return rows * self.jurisdictions // len(self.theta)


def reporting_variables(options: SimulationOptions) -> list[str]:
    """The variables that tables are made of."""
    return list(_VARIABLES)[: options.reporting_variables] + [OVERSAMPLE] * options.has_oversample


def secondary_variables(options: SimulationOptions) -> list[str]:
    """The variables that affect ability and are conditioned on, but not reported."""
    effects = {False: options.secondary_effect, True: options.subscale_effect}
    return [name for name, (_, _, on_one_subscale) in _SECONDARY.items() if effects[on_one_subscale]]


def stratum_sizes(options: SimulationOptions, n_schools: int) -> Integers:
    """The number of a jurisdiction's schools in each stratum, the poorer strata being smaller."""
    shares = np.linspace(0.6, 1.4, options.schools // 2).cumsum()
    return np.diff(np.round(shares / shares[-1] * n_schools), prepend=0).astype(int)


def jurisdiction_shifts(options: SimulationOptions, rng: np.random.Generator) -> Floats:
    """Each jurisdiction's mean θ, less their average."""
    shifts = rng.normal(0, _JURISDICTION_SD, options.jurisdictions)
    return shifts - shifts.mean()


def scale_names(count: int) -> list[str]:
    """The names of the first `count` subscales."""
    return [_SCALE_NAMES[k] if k < len(_SCALE_NAMES) else f"scale{k + 1}" for k in range(count)]


def make_population(options: SimulationOptions, rng: np.random.Generator, shift: float = 0.0) -> Population:
    """Simulate one jurisdiction's schools and students.

    Parameters
    ----------
    options : SimulationOptions
        The shape of the assessment.
    rng : Generator
        The source of random numbers.
    shift : float
        Its mean θ, less `options.location`. The SD is 1.

    Returns
    -------
    Population
    """
    n_schools = options.schools * options.schools_per_sampled_school
    school = np.repeat(np.arange(n_schools), SCHOOL_SIZE)

    def noise() -> Floats:
        return rng.standard_normal(len(school))

    context = np.sort(rng.standard_normal(n_schools))
    status = 0.5 * context[school] + np.sqrt(0.75) * noise()
    traits = {
        "GROUP": -0.3 * context[school] + 0.5 * rng.standard_normal(n_schools)[school] + np.sqrt(0.66) * noise(),
        "LOCALE": rng.standard_normal(n_schools)[school],
        "SECTOR": (0.6 * context + 0.8 * rng.standard_normal(n_schools))[school],
    } | {name: 0.8 * status + 0.6 * noise() for name in ("PARENTS", "LUNCH", "BOOKS")}
    codes: dict[str, Integers] = {
        name: np.searchsorted(cuts, traits[name] if name in traits else noise())
        for name, (_, cuts, _) in _VARIABLES.items()
    }
    explained = 0.25 * status + sum(np.take(effects, codes[name]) for name, (_, _, effects) in _VARIABLES.items())

    spread = np.sqrt(options.variance_ratio ** (1.0 * (codes["SEX"] == 0) + (codes["GROUP"] == 0)))
    spread *= np.sqrt((1 - explained.var() - options.school_share) / np.mean(spread**2))
    theta = explained[:, None] * rng.uniform(0.9, 1.1, options.scales)
    theta += np.sqrt(options.school_share) * _correlated(rng.standard_normal(n_schools), options, rng)[school]
    residual = spread[:, None] * _correlated(_skewed(len(school), options.skew, rng), options, rng)
    names = list(_VARIABLES)[: options.reporting_variables]
    variables = {name: pd.Categorical.from_codes(codes[name], _VARIABLES[name][0]) for name in names}

    copies = None
    if options.has_oversample:
        rare = _oversampled_schools(options, n_schools)
        copies, members = np.where(rare, 1.0, options.oversampling), rare[school]
        residual[members] = _OVERSAMPLE_GAP + options.oversampled_sd * residual[members]
        variables[OVERSAMPLE] = pd.Categorical.from_codes(1 * members, ["Main", "Oversampled"])
    theta += residual

    theta[:, 0] += options.subscale_effect * (codes["SEX"] == 0)
    for name in secondary_variables(options):
        share, of_school, on_one_subscale = _SECONDARY[name]
        has = (rng.random(n_schools)[school] if of_school else rng.random(len(school))) < share
        if on_one_subscale:
            theta[has, 0] += options.subscale_effect
        else:
            theta[has] += options.secondary_effect
        variables[name] = pd.Categorical.from_codes(1 * has, ["No", "Yes"])

    if options.bimodality:
        theta += np.sqrt(options.bimodality / (1 - options.bimodality)) * rng.choice([-1, 1], (len(school), 1))
    theta = options.location + shift + _standardised(theta, None if copies is None else copies[school])
    return Population(theta, status, context, pd.DataFrame(variables), copies)


def joined(parts: Sequence[Population]) -> Population:
    """Jurisdictions of one shape as one population, so that a single draw samples them all."""
    theta, status, context = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("theta", "status", "context")
    )
    variables = pd.concat([part.variables for part in parts], ignore_index=True)
    copies = [part.copies for part in parts if part.copies is not None]
    return Population(theta, status, context, variables, np.concatenate(copies) if copies else None, len(parts))


def _oversampled_schools(options: SimulationOptions, n_schools: int) -> Booleans:
    sizes = stratum_sizes(options, n_schools)
    return np.repeat(np.arange(len(sizes)) % 5 == 2, sizes)


def _standardised(theta: Floats, weight: Floats | None) -> Floats:
    centred = theta - np.average(theta, axis=0, weights=weight)
    return centred / np.sqrt(np.average(centred**2, axis=0, weights=weight))


def _correlated(common: Floats, options: SimulationOptions, rng: np.random.Generator) -> Floats:
    unique = rng.standard_normal((len(common), options.scales))
    return np.sqrt(options.correlation) * common[:, None] + np.sqrt(1 - options.correlation) * unique


def _skewed(size: int, skew: float, rng: np.random.Generator) -> Floats:
    """A standardised gamma variable of this skewness."""
    if not skew:
        return rng.standard_normal(size)
    shape = 4 / skew**2
    return (rng.standard_gamma(shape, size) - shape) * skew / 2
