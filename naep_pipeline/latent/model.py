"""A latent variable model: responses given θ, and θ given a population."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

from naep_pipeline._core.compiled import Floats
from naep_pipeline.items.coefficients import Coefficients
from naep_pipeline.latent.likelihood import Likelihood
from naep_pipeline.latent.parameter_map import ParameterMap
from naep_pipeline.latent.space import Grid


class Subtest:
    """Items that load on the same dimensions, with their curves on the grid of those dimensions.

    Parameters
    ----------
    likelihood : Likelihood
        The responses, with a row for each entry of the parameter map.
    coefficients : Coefficients
        The entries' present values.
    grid : Grid
        It has as many dimensions as the items have slopes.
    parameter_map : ParameterMap, optional
        Without one, the items are held.
    """

    def __init__(
        self, likelihood: Likelihood, coefficients: Coefficients, grid: Grid, parameter_map: ParameterMap | None = None
    ) -> None:
        self.likelihood, self.coefficients, self.grid = likelihood, coefficients, grid
        self.parameter_map = parameter_map or ParameterMap.holding(coefficients)
        self.is_estimated = self.parameter_map.n_parameters > 0
        self.curves = coefficients.curves(grid.nodes, gradients=self.is_estimated)

    @property
    def point(self) -> Floats:
        """The free parameters."""
        return self.parameter_map.point(self.coefficients.values)

    def at(self, point: Floats) -> Self:
        """The same items with other free parameters."""
        if not self.is_estimated:
            return self
        coefficients = self.parameter_map.coefficients(point, self.coefficients)
        return type(self)(self.likelihood, coefficients, self.grid, self.parameter_map)


@dataclass(frozen=True, eq=False)
class Expectations:
    """What an E-step gives. Each posterior adds what its kind of population needs.

    log_likelihood: the weighted sum of the students' marginal log-likelihoods.
    item_counts: for each subtest that is estimated, the expected weight `(n_entries, n_scores, n_nodes)`.
    """

    log_likelihood: float
    item_counts: list[Floats]


@dataclass(frozen=True, eq=False)
class PopulationStep:
    """What an M-step gives: the `change` of the population's free parameters, and their log prior before it."""

    change: Floats
    log_prior: float


@dataclass(frozen=True, eq=False)
class MetricStep(PopulationStep):
    """The M-step of a population whose reference group holds the metric, with what parameter expansion needs.

    The metric's directions are the shift of every dimension, and then its stretch.
    score: its part of the gradient in those directions; directions: how its free parameters move in each.
    information: the reference group's, about the directions; 0 in the rows of those that it does not hold.
    share: how much of the likelihood's gradient is to come from the free parameters. `score` has all the rest.
    """

    score: Floats
    directions: Floats
    information: Floats
    share: float = 1.0


class Population(ABC):
    """A distribution of θ for each student, and the M-step of its parameters. It is never changed in place."""

    climbs: ClassVar[bool] = True
    """Whether its steps climb the log posterior. If not, they solve estimating equations."""

    @property
    @abstractmethod
    def point(self) -> Floats:
        """The free parameters."""

    @abstractmethod
    def at(self, point: Floats) -> Self:
        """The same population with other free parameters."""

    @abstractmethod
    def prior(self) -> Any:
        """The students' priors, in the form that the model's posterior takes."""

    @abstractmethod
    def step(self, expectations: Any, previous: Any) -> PopulationStep:
        """The M-step. It may reuse what is slow to work out from the `previous` step, unless that is None."""


class Posterior(ABC):
    """A way of integrating over θ."""

    rounding: ClassVar[float] = 0.0
    """The noise in a student's log-likelihood, beyond that of double precision."""

    @abstractmethod
    def expect(self, subtests: Sequence[Subtest], prior: Any, weights: Floats) -> Expectations:
        """The E-step."""


AnyPopulation = TypeVar("AnyPopulation", bound=Population)


@dataclass(frozen=True, eq=False)
class LatentModel(Generic[AnyPopulation]):
    """A choice of each part of the engine, with the present values of the parameters.

    Calibration frees the items, latent regression frees the population, and joint estimation frees both.

    Attributes
    ----------
    subtests : sequence of Subtest
        Their dimensions, in order, are the population's.
    population : Population
        `NormalGroups` and `MultinomialGroups` go with the posterior `OnGrid`, and the others with `ByMoments`.
    posterior : Posterior
        How θ is integrated out.
    weights : ndarray
        One for each student.
    """

    subtests: Sequence[Subtest]
    population: AnyPopulation
    posterior: Posterior
    weights: Floats

    @property
    def parts(self) -> list[Floats]:
        """The free parameters of each subtest, and then of the population."""
        return [*(subtest.point for subtest in self.subtests), self.population.point]

    def at(self, point: Floats) -> Self:
        """The same model with other free parameters, given as its `parts` end to end."""
        subtests, start = [], 0
        for subtest in self.subtests:
            stop = start + subtest.parameter_map.n_parameters
            subtests.append(subtest.at(point[start:stop]))
            start = stop
        return type(self)(subtests, self.population.at(point[start:]), self.posterior, self.weights)

    def expect(self) -> Any:
        """The E-step at the present values."""
        return self.posterior.expect(self.subtests, self.population.prior(), self.weights)
