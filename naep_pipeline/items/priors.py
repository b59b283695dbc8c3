"""The log prior of item parameters, and its derivatives by the coefficients.

Priors are stated on four terms: the log of the slope α, logit c, logit d, and the difficulty `b = -mean(δ) / α`. For an
item on several dimensions, α is the length of its vector of slopes (Reckase, 1985).
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from naep_pipeline._core.compiled import Floats, Integers, kernel
from naep_pipeline.items.coefficients import CEILING, FIRST_STEP, GUESSING, Coefficients

N_TERMS = 4
LOG_SLOPE, LOGIT_GUESSING, LOGIT_CEILING, DIFFICULTY = range(N_TERMS)


class PriorTerms(NamedTuple):
    """score: (n_items, n_coefficients), the gradient of `log_prior`; information: each item's curvature."""

    log_prior: float
    score: Floats
    information: Floats


@dataclass(frozen=True, eq=False)
class ItemPriors:
    """For each item: a normal prior on the four terms, beta priors on c and d, and a soft limit on the slope.

    mean: (n_items, 4); precision: (n_items, 4, 4); beta: (n_items, 4, 2), the powers of x and 1 - x.
    max_log_slope, limit_weight: (n_items,), the limit and the weight of a cubic penalty beyond it.
    """

    mean: Floats
    precision: Floats
    beta: Floats
    max_log_slope: Floats
    limit_weight: Floats

    @classmethod
    def flat(cls, n_items: int) -> Self:
        """No prior at all."""
        shape = (n_items, N_TERMS)
        return cls(np.zeros(shape), np.zeros((*shape, N_TERMS)), np.zeros((*shape, 2)), *np.zeros((2, n_items)))

    @property
    def metric_information(self) -> tuple[float, float]:
        """How firmly the priors together hold the origin of θ, and its unit."""
        total = self.precision.sum(axis=0).diagonal()
        return total[DIFFICULTY], total[DIFFICULTY] + total[LOG_SLOPE]

    def times(self, weight: Floats) -> Self:
        """With each item's priors counted this many times."""
        blocks = weight[:, None, None]
        return replace(
            self, precision=self.precision * blocks, beta=self.beta * blocks, limit_weight=self.limit_weight * weight
        )

    def terms(self, items: Coefficients) -> PriorTerms:
        """At these coefficients."""
        shape = items.values.shape
        score, information = np.zeros(shape), np.zeros((*shape, shape[1]))
        priors = self.mean, self.precision, self.beta, self.max_log_slope, self.limit_weight
        log_prior = _fill_terms(items.values, items.max_score, items.n_dimensions, *priors, score, information)
        return PriorTerms(log_prior, score, information)


@kernel
def _fill_terms(
    values: Floats,
    max_score: Integers,
    n_dimensions: int,
    mean: Floats,
    precision: Floats,
    beta: Floats,
    max_log_slope: Floats,
    limit_weight: Floats,
    score: Floats,
    information: Floats,
) -> float:
    log_prior = 0.0
    first_step = n_dimensions + FIRST_STEP
    asymptotes = (LOGIT_GUESSING, n_dimensions + GUESSING), (LOGIT_CEILING, n_dimensions + CEILING)
    deviation, jacobian = np.zeros(N_TERMS), np.zeros((N_TERMS, values.shape[1]))
    for j in range(len(values)):
        # The four terms less their prior means, and the terms' derivatives by the coefficients.
        squares, total, b = 0.0, 0.0, 0.0
        for k in range(n_dimensions):
            squares, total = squares + values[j, k] ** 2, total + values[j, k]
        slope, width = math.copysign(math.sqrt(squares), total), first_step + max_score[j]
        for v in range(first_step, width):
            jacobian[DIFFICULTY, v] = -1 / (slope * max_score[j])
            b += jacobian[DIFFICULTY, v] * values[j, v]
        for k in range(n_dimensions):
            jacobian[LOG_SLOPE, k], jacobian[DIFFICULTY, k] = values[j, k] / squares, -b * values[j, k] / squares
        log_slope = np.log(slope)
        deviation[LOG_SLOPE], deviation[DIFFICULTY] = log_slope - mean[j, LOG_SLOPE], b - mean[j, DIFFICULTY]

        for term, u in asymptotes:
            deviation[term], jacobian[term, u] = values[j, u] - mean[j, term], 1.0
            successes, failures = beta[j, term, 0], beta[j, term, 1]
            if successes:
                x = 1 / (1 + math.exp(-values[j, u]))
                log_prior += successes * np.log(x) + failures * np.log(1 - x)
                score[j, u] += successes * (1 - x) - failures * x
                information[j, u, u] += successes * (1 - x) * (1 - x) + failures * x * x

        for term in range(N_TERMS):
            for other in range(N_TERMS):
                weight = precision[j, term, other]
                if weight == 0:
                    continue
                log_prior -= weight * deviation[term] * deviation[other] / 2
                for u in range(width):
                    score[j, u] -= weight * deviation[other] * jacobian[term, u]
                    for v in range(width):
                        information[j, u, v] += weight * jacobian[term, u] * jacobian[other, v]

        excess = log_slope - max_log_slope[j]
        if limit_weight[j] and excess > 0:
            log_prior -= limit_weight[j] * excess**3 / 3
            for k in range(n_dimensions):
                score[j, k] -= limit_weight[j] * excess**2 * jacobian[LOG_SLOPE, k]
                information[j, k, k] += 2 * limit_weight[j] * excess / squares
        # log α and b bend as α nears 0; without this term the step overshoots there.
        for k in range(n_dimensions):
            information[j, k, k] += max(score[j, k] * jacobian[LOG_SLOPE, k], 0.0)
    return log_prior
