"""The one EM: it iterates, accelerates, decides convergence and reports the marginal log-likelihood."""

from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from naep_pipeline._core.acceleration import Update, find_fixed_point
from naep_pipeline._core.compiled import Floats
from naep_pipeline.latent.expansion import expansion_step
from naep_pipeline.latent.model import AnyPopulation, LatentModel

_ROUNDING_SLACK = 1e-10  # of the log posterior, for each student and item
_LENGTHENING_SLACK = 0.7  # of the log of a step's length: a leap may double it
_ROUGH_TOLERANCE = 0.03
_STEPS_A_ROUND = 40


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Generic[AnyPopulation]):
    """Where the EM stopped.

    Attributes
    ----------
    model : LatentModel
        At the estimates.
    expectations, population_step
        The E-step and the population's M-step there.
    converged : bool
        Whether `distance` is within the tolerance.
    iterations : int
        The number of E-steps.
    distance : float
        How far any parameter may still be from the optimum.
    trace : tuple of float
        The log-likelihood plus the log priors, after each accepted step.
    """

    model: LatentModel[AnyPopulation]
    expectations: Any
    population_step: Any
    converged: bool
    iterations: int
    distance: float
    trace: tuple[float, ...]

    @property
    def log_likelihood(self) -> float:
        """The marginal log-likelihood: θ is integrated out, and every parameter is at its estimate."""
        return float(self.expectations.log_likelihood)

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return f"<Fit: {state} after {self.iterations} steps, within {self.distance:.1e}>"


def fit_by_em(model: LatentModel[AnyPopulation], *, tolerance: float, max_iterations: int) -> Fit[AnyPopulation]:
    """Estimate a model's free parameters, starting from their present values.

    Each M-step is one step of Fisher scoring, and Anderson's method extrapolates from the steps so far. Where the
    steps climb the log posterior, a leap that lowers it is refused. Where they solve estimating equations, a leap that
    doubles the next step is refused; and the fit goes in rounds, each of which works out its curvature afresh.

    Parameters
    ----------
    model : LatentModel
        What is free in it is estimated.
    tolerance : float
        The largest remaining distance of a parameter from the optimum.
    max_iterations : int
        The fit stops at about this many E-steps, converged or not.

    Returns
    -------
    Fit

    References
    ----------
    Bock and Aitkin (1981), Psychometrika 46, 443-459. Mislevy (1984), Psychometrika 49, 359-381.
    """
    em, climbs = _EM(model), model.population.climbs
    n_items = sum(len(subtest.likelihood.scores) for subtest in model.subtests)
    rounding = len(model.weights) * (_ROUNDING_SLACK * n_items + model.posterior.rounding)
    slack = rounding if climbs else _LENGTHENING_SLACK
    point, iterations = np.concatenate(model.parts), 0
    trace: tuple[float, ...] = ()
    goal = tolerance if climbs else max(tolerance, _ROUGH_TOLERANCE)
    while True:
        em.population_step = None
        remaining = max_iterations - iterations
        allowed = remaining if climbs else min(remaining, _STEPS_A_ROUND)
        with np.errstate(all="ignore"):  # a leap to impossible values has a merit of NaN, and is refused
            found = find_fixed_point(em.update, point, tolerance=goal, max_iterations=allowed, slack=slack)
        point, iterations, trace = found.point, iterations + found.iterations, (*trace, *found.trace)
        converged = found.converged and goal == tolerance
        if converged or climbs or iterations >= max_iterations or not np.isfinite(found.distance):
            return Fit(em.model, em.expectations, em.population_step, converged, iterations, found.distance, trace)
        goal = tolerance


class _EM(Generic[AnyPopulation]):
    """One step at a time. It keeps the model, the E-step and the M-step of the latest point."""

    def __init__(self, model: LatentModel[AnyPopulation]) -> None:
        self.model = model
        self.expectations: Any = None
        self.population_step: Any = None

    def update(self, point: Floats) -> Update:
        try:
            step, log_posterior = self._step(point)
        except np.linalg.LinAlgError:  # a leap too far, which is then refused
            return Update(np.full(len(point), np.nan), np.nan, np.nan)
        merit = log_posterior if self.model.population.climbs else -np.log(np.linalg.norm(step) + 1e-300)
        return Update(step, merit, log_posterior)

    def _step(self, point: Floats) -> tuple[Floats, float]:
        model = self.model = self.model.at(point)
        self.expectations = model.expect()
        self.population_step = model.population.step(self.expectations, self.population_step)
        log_posterior = self.expectations.log_likelihood + self.population_step.log_prior
        estimated = [subtest for subtest in model.subtests if subtest.is_estimated]
        scores, changes = [], []
        for subtest, counts in zip(estimated, self.expectations.item_counts, strict=True):
            log_prior, score, information = subtest.parameter_map.terms(subtest.coefficients, subtest.curves, counts)
            changes.append(subtest.parameter_map.point(subtest.parameter_map.scoring_step(score, information)))
            scores.append(score)
            log_posterior += log_prior
        step = np.concatenate([*changes, self.population_step.change])
        return step + expansion_step(model, scores, self.population_step), log_posterior
