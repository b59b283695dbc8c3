"""A finite population of students in schools, with known abilities."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats, Integers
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
REPORTING_VARIABLES = list(_VARIABLES)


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
        Each school's, in rising order.
    variables : DataFrame
        The reporting variables.
    """

    theta: Floats
    status: Floats
    context: Floats
    variables: pd.DataFrame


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
        Its mean θ. The SD is 1.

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
    theta += spread[:, None] * _correlated(_skewed(len(school), options.skew, rng), options, rng)
    theta = shift + (theta - theta.mean(axis=0)) / theta.std(axis=0)
    names = REPORTING_VARIABLES[: options.reporting_variables]
    variables = pd.DataFrame({name: pd.Categorical.from_codes(codes[name], _VARIABLES[name][0]) for name in names})
    return Population(theta, status, context, variables)


def _correlated(common: Floats, options: SimulationOptions, rng: np.random.Generator) -> Floats:
    unique = rng.standard_normal((len(common), options.scales))
    return np.sqrt(options.correlation) * common[:, None] + np.sqrt(1 - options.correlation) * unique


def _skewed(size: int, skew: float, rng: np.random.Generator) -> Floats:
    """A standardised gamma variable of this skewness."""
    if not skew:
        return rng.standard_normal(size)
    shape = 4 / skew**2
    return (rng.standard_gamma(shape, size) - shape) * skew / 2
