"""A stratified two-stage sample from a finite population, with its weights, questionnaires and responses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline.data import Assessment, Sample
from naep_pipeline.data.assessment import ALL
from naep_pipeline.simulation.booklets import answer_booklets
from naep_pipeline.simulation.options import SCHOOL_SIZE, SimulationOptions
from naep_pipeline.simulation.population import Population, scale_names, stratum_sizes

REPLICATES = 62
ITEM_COLUMNS = ["item", "scale", "model", "options", "block"]


@dataclass(frozen=True, eq=False)
class SimulatedSample:
    """A sample of students, with the truth about them.

    Attributes
    ----------
    design : DataFrame
        `SCHOOL, STRATUM, UNIT, WEIGHT, BOOKLET`; and `STATE`, if the population has several jurisdictions.
    background : DataFrame
        The population's variables, and then the questions `Q1…`.
    responses, items, theta : DataFrame
        The scores, the items with their true parameters, and the true abilities.
    """

    design: pd.DataFrame
    background: pd.DataFrame
    responses: pd.DataFrame
    items: pd.DataFrame
    theta: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """The student file, as an agency would hold it."""
        return pd.concat([self.design, self.background, self.responses.astype("Int8")], axis=1)

    def to_assessment(self) -> Assessment:
        """What the data stage would make of it, for a paired jackknife built from strata and units."""
        codes = {name.lower(): self.design[name].to_numpy() - 1 for name in ("STRATUM", "UNIT", "SCHOOL")}
        steps = self.items.filter(regex=r"^d\d+$").notna().sum(axis=1)
        items = self.items[ITEM_COLUMNS].assign(options=self.items["options"].astype(float), max_score=steps.clip(1))
        everyone = pd.Categorical.from_codes(np.zeros(len(self.design), dtype=np.int8), [ALL])
        jurisdiction = pd.Categorical(self.design["STATE"]) if "STATE" in self.design else everyone
        return Assessment(
            self.background, jurisdiction, Sample(self.design["WEIGHT"].to_numpy(), **codes), items, self.responses
        )


def jurisdiction_names(count: int) -> list[str]:
    """The names of the first `count` jurisdictions."""
    return [f"State {number + 1:02d}" for number in range(count)]


def draw_sample(
    population: Population, items: pd.DataFrame, options: SimulationOptions, rng: np.random.Generator, size: int = 0
) -> SimulatedSample:
    """Draw two schools from each stratum, the poorer strata being smaller; then students, and their answers.

    Parameters
    ----------
    population : Population
        To draw from.
    items : DataFrame
        A table from `make_items`, or any with its columns.
    options : SimulationOptions
        The shape of the assessment.
    rng : Generator
        The source of random numbers.
    size : int
        The number of students, if not that of `options`.

    Returns
    -------
    SimulatedSample
    """
    schools, school_weight = _draw_schools(population, options, rng)
    takes = np.diff(np.arange(len(schools) + 1) * (size or options.students) // len(schools))
    rows, chance = _draw_students(population, schools, takes, options.selection, rng)
    order = np.searchsorted(schools, rows // SCHOOL_SIZE)
    theta = pd.DataFrame(population.theta[rows], columns=scale_names(options.scales))
    variables = population.variables.iloc[rows].reset_index(drop=True)
    jurisdiction = population.jurisdiction_of(rows)
    advantage = _advantage(jurisdiction, variables, len(items), options.item_variation, rng)
    booklet, scores = answer_booklets(items, theta, rng, advantage, options.routes)
    design = {
        "SCHOOL": order + 1,
        "STRATUM": order % options.schools // 2 % REPLICATES + 1,
        "UNIT": (order + rng.integers(2, size=len(schools))[order // 2]) % 2 + 1,
        "WEIGHT": (school_weight[order] / chance).round(4),
        "BOOKLET": booklet,
    }
    if population.jurisdictions > 1:
        design["STATE"] = np.array(jurisdiction_names(population.jurisdictions))[jurisdiction]
    questions = _answer_questions(population, rows, schools, order, options.questions, rng)
    responses = pd.DataFrame(scores, columns=items["item"].to_numpy())
    return SimulatedSample(pd.DataFrame(design), pd.concat([variables, questions], axis=1), responses, items, theta)


def _advantage(
    jurisdiction: Integers, variables: pd.DataFrame, n_items: int, variation: float, rng: np.random.Generator
) -> Floats | None:
    """Each item suits each jurisdiction, each sex and each GROUP a little more or less than the pool's items do."""
    if not variation:
        return None
    groups = [jurisdiction, *(column.cat.codes for _, column in variables.iloc[:, :2].items())]
    return np.sum([rng.normal(0, variation, (codes.max() + 1, n_items))[codes] for codes in groups], axis=0)


def _draw_schools(
    population: Population, options: SimulationOptions, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    count = population.jurisdictions
    sizes = np.tile(stratum_sizes(options, len(population.context) // count), count)
    first = rng.integers(sizes)
    second = (first + rng.integers(1, sizes)) % sizes
    schools = np.sort(np.column_stack([first, second]) + (sizes.cumsum() - sizes)[:, None]).ravel()
    return schools, np.repeat(sizes / 2, 2) * (1 if population.copies is None else population.copies[schools])


def _draw_students(
    population: Population, schools: Integers, takes: Integers, selection: float, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """Systematic sampling with unequal chances, down each school's shuffled list."""
    rows = rng.permuted(schools[:, None] * SCHOOL_SIZE + np.arange(SCHOOL_SIZE), axis=1)
    size = np.exp(-selection * population.theta[rows].mean(axis=2).clip(-2, 2))
    chance = np.minimum(takes[:, None] * size / size.sum(axis=1, keepdims=True), 1)
    reached = chance.cumsum(axis=1) + rng.random((len(schools), 1))
    chosen = np.diff(np.floor(reached), axis=1, prepend=0) > 0
    return rows[chosen], chance[chosen]


def _answer_questions(
    population: Population, rows: Integers, schools: Integers, order: Integers, count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Five-point answers, some missing. They reflect status, an attitude that goes with ability, or the school."""
    ability = population.theta[rows].mean(axis=1)
    school_mean = population.theta.reshape(len(population.context), -1)[schools].mean(axis=1)
    traits = [
        population.status[rows],
        0.45 * ability + 0.9 * rng.standard_normal(len(rows)),
        0.6 * population.context[schools] + 0.5 * school_mean + 0.6 * rng.standard_normal(len(schools)),
    ]
    five_points = pd.CategoricalDtype(list("12345"))
    answers = {}
    for number in range(count):
        of_school = number % 10 >= 7
        trait, loading = traits[2 if of_school else number % 2], 0.2 + 0.1 * (number % 6)
        latent = loading * trait + np.sqrt(1 - loading**2) * rng.standard_normal(len(trait))
        code = np.where(rng.random(len(trait)) < 0.04, -1, np.searchsorted([-1.1, -0.4, 0.3, 1.0], latent))
        answers[f"Q{number + 1}"] = pd.Categorical.from_codes(code[order] if of_school else code, dtype=five_points)
    return pd.DataFrame(answers, index=range(len(rows)))
