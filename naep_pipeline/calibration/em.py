"""One scale's marginal likelihood, and the EM that maximises it for every item model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from naep_pipeline._core.acceleration import FixedPoint, find_fixed_point
from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline.calibration.item_step import add_likelihood_terms, prior_terms, solve_steps
from naep_pipeline.calibration.options import CalibrationOptions
from naep_pipeline.calibration.patterns import Patterns
from naep_pipeline.calibration.populations import MultinomialPopulations, NormalPopulations
from naep_pipeline.calibration.priors import DIFFICULTY, Penalty
from naep_pipeline.items.models import FIRST_STEP, SLOPE, category_curves


@dataclass(frozen=True, eq=False)
class ScaleModel:
    """The data and present values of one scale. A point lists the free coefficients, then the free population values.

    coefficients, free: (n_items, n_coefficients), laid out as in `items.models`.
    slope_owner: (n_items,), the item whose slope each item shares, which is itself unless it is 1PL.
    """

    patterns: Patterns
    population: Integers
    weights: Floats
    coefficients: Floats
    free: Booleans
    slope_owner: Integers
    max_score: Integers
    adjacent: Booleans
    penalty: Penalty
    populations: NormalPopulations | MultinomialPopulations

    def fit(self, options: CalibrationOptions) -> tuple[Self, FixedPoint]:
        with np.errstate(all="ignore"):  # a leap to impossible values has a merit of NaN, and is refused
            found = find_fixed_point(
                self._update,
                self.point,
                tolerance=options.tolerance,
                max_iterations=options.max_iterations,
                slack=1e-10 * len(self.weights) * len(self.free),
            )
        coefficients, values = self.unpack(found.point)
        return replace(self, coefficients=coefficients, populations=replace(self.populations, values=values)), found

    @property
    def point(self) -> Floats:
        return self.pack(self.coefficients, self.populations.values)

    def pack(self, by_item: Floats, by_population: Floats) -> Floats:
        return np.concatenate([by_item[self.free], by_population[self.populations.free]])

    def unpack(self, point: Floats) -> tuple[Floats, Floats]:
        coefficients, values = self.coefficients.copy(), self.populations.values.copy()
        split = np.count_nonzero(self.free)
        coefficients[self.free], values[self.populations.free] = point[:split], point[split:]
        return coefficients, values

    def curves(self, coefficients: Floats) -> tuple[Floats, Floats]:
        return category_curves(coefficients, self.max_score, self.adjacent, self.populations.grid, gradients=True)

    def _expect(self, coefficients: Floats, values: Floats) -> tuple[float, Floats, Floats, Floats, Floats]:
        """The log posterior, the items' gradient and information, and the populations' gradient and step."""
        probability, gradient = self.curves(coefficients)
        density = self.populations.density(values) if self._estimates_populations else self._held_density
        by_item, by_population, merit = self.patterns.expected_counts(
            probability, density, self.population, self.weights
        )
        log_prior, score, information = prior_terms(coefficients, self.max_score, self.penalty)
        add_likelihood_terms(by_item, probability, gradient, self.max_score, self.free, score, information)
        if not self._estimates_populations:
            return merit + log_prior, score, information, np.zeros(values.shape), np.zeros(values.shape)
        population_prior, population_score, population_step = self.populations.update(values, density, by_population)
        return merit + log_prior + population_prior, score, information, population_score, population_step

    def _update(self, point: Floats) -> tuple[Floats, float]:
        coefficients, values = self.unpack(point)
        merit, score, information, population_score, population_step = self._expect(coefficients, values)
        step = np.zeros(score.shape)
        shift, stretch = self._metric_step(coefficients, score, values, population_score)
        solve_steps(score, information, self.free, self.slope_owner, step)
        if shift or stretch:
            step[:, FIRST_STEP:] -= shift * coefficients[:, :1]
            step[:, SLOPE] -= stretch * coefficients[:, SLOPE]
            if self._estimates_populations:
                population_step[:, 0] += shift + stretch * values[:, 0]
                population_step[:, 1] += stretch
        return self.pack(step, population_step), merit

    def _metric_step(
        self, coefficients: Floats, score: Floats, values: Floats, population_score: Floats
    ) -> tuple[float, float]:
        """Shift and stretch all items at once: plain EM is slowest in these two directions (parameter expansion)."""
        to_shift, to_stretch = self._metric_variance
        if not to_shift:
            return 0.0, 0.0
        by_coefficient = (coefficients[:, SLOPE] @ score).tolist()
        shift, stretch = -sum(by_coefficient[FIRST_STEP:]), -by_coefficient[SLOPE]
        if self._estimates_populations:
            by_mean, by_spread = (population_score * self.populations.free).T
            shift, stretch = shift + by_mean.sum(), stretch + by_spread.sum() + by_mean @ values[:, 0]
        return min(max(shift * to_shift, -0.5), 0.5), min(max(stretch * to_stretch, -0.3), 0.3)

    @cached_property
    def _metric_variance(self) -> tuple[float, float]:
        """How loosely the reference population and the priors hold the origin and the unit; 0 where items hold them."""
        held = ~self.populations.free
        if not held.any():
            return 0.0, 0.0
        reference = held[:, 0].argmax()
        size = self.weights[(self.population == reference) & (self.patterns.n_responses > 0)].sum()
        prior = self.penalty.precision.sum(axis=0).diagonal()
        to_stretch = held[reference, 1] / (2 * size + prior[SLOPE] + prior[DIFFICULTY])
        return float(1 / (size + prior[DIFFICULTY])), float(to_stretch)

    @cached_property
    def _held_density(self) -> Floats:
        return self.populations.density(self.populations.values)

    @cached_property
    def _estimates_populations(self) -> bool:
        return bool(self.populations.free.any())
