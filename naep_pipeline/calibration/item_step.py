"""The M-step for items: one Fisher-scoring step on the expected counts and the priors."""

import math

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers, kernel
from naep_pipeline.calibration.priors import DIFFICULTY, Penalty
from naep_pipeline.items.models import CEILING, FIRST_STEP, GUESSING, SLOPE

_LONGEST_STEP = 1.0


def prior_terms(coefficients: Floats, max_score: Integers, penalty: Penalty) -> tuple[float, Floats, Floats]:
    """Return the log prior, its gradient by the coefficients, and a positive curvature for each item."""
    score, information = np.zeros(coefficients.shape), np.zeros((*coefficients.shape, coefficients.shape[1]))
    arrays = penalty.mean, penalty.precision, penalty.beta, penalty.wall
    return _prior_terms(coefficients, max_score, *arrays, score, information), score, information


@kernel
def _prior_terms(
    coefficients: Floats,
    max_score: Integers,
    mean: Floats,
    precision: Floats,
    beta: Floats,
    wall: Floats,
    score: Floats,
    information: Floats,
) -> float:
    log_prior = 0.0
    offset, jacobian = np.zeros(4), np.zeros((4, coefficients.shape[1]))
    for j in range(len(coefficients)):
        slope, steps = coefficients[j, SLOPE], max_score[j]
        width = FIRST_STEP + steps
        b = 0.0
        for v in range(FIRST_STEP, width):
            b -= coefficients[j, v] / (slope * steps)
            jacobian[DIFFICULTY, v] = -1 / (slope * steps)
        jacobian[DIFFICULTY, SLOPE], jacobian[SLOPE, SLOPE] = -b / slope, 1 / slope
        jacobian[GUESSING, GUESSING] = jacobian[CEILING, CEILING] = 1.0
        offset[SLOPE], offset[DIFFICULTY] = np.log(slope) - mean[j, SLOPE], b - mean[j, DIFFICULTY]
        for k in range(GUESSING, CEILING + 1):
            offset[k] = coefficients[j, k] - mean[j, k]
            if beta[j, k, 0]:
                x = 1 / (1 + math.exp(-coefficients[j, k]))
                log_prior += beta[j, k, 0] * np.log(x) + beta[j, k, 1] * np.log(1 - x)
                score[j, k] += beta[j, k, 0] * (1 - x) - beta[j, k, 1] * x
                information[j, k, k] += beta[j, k, 0] * (1 - x) * (1 - x) + beta[j, k, 1] * x * x
        for k in range(4):
            for m in range(4):
                if precision[j, k, m] == 0:
                    continue
                log_prior -= precision[j, k, m] * offset[k] * offset[m] / 2
                for u in range(width):
                    score[j, u] -= precision[j, k, m] * offset[m] * jacobian[k, u]
                    for v in range(width):
                        information[j, u, v] += precision[j, k, m] * jacobian[k, u] * jacobian[m, v]
        excess = np.log(slope) - wall[j, 0]
        if wall[j, 1] and excess > 0:
            log_prior -= wall[j, 1] * excess**3 / 3
            score[j, SLOPE] -= wall[j, 1] * excess**2 / slope
            information[j, SLOPE, SLOPE] += 2 * wall[j, 1] * excess / slope**2
        # log α and b bend as α nears 0; without this term the step overshoots there.
        information[j, SLOPE, SLOPE] += max(score[j, SLOPE] / slope, 0.0)
    return log_prior


@kernel
def add_likelihood_terms(
    counts: Floats,
    probability: Floats,
    gradient: Floats,
    max_score: Integers,
    free: Booleans,
    score: Floats,
    information: Floats,
) -> None:
    """Add the gradient and Fisher information of the expected complete-data log-likelihood."""
    n_nodes = counts.shape[2]
    students, ratio = np.empty(n_nodes), np.empty(n_nodes)
    for j in range(len(counts)):
        for q in range(n_nodes):
            students[q] = 0.0
            for k in range(max_score[j] + 1):
                students[q] += counts[j, k, q]
        for k in range(max_score[j] + 1):
            for u in range(free.shape[1]):
                if not free[j, u]:
                    continue
                total = 0.0
                for q in range(n_nodes):
                    ratio[q] = gradient[j, u, k, q] / probability[j, k, q]
                    total += ratio[q] * counts[j, k, q]
                score[j, u] += total
                for v in range(free.shape[1]):
                    if free[j, v]:
                        total = 0.0
                        for q in range(n_nodes):
                            total += ratio[q] * students[q] * gradient[j, v, k, q]
                        information[j, u, v] += total


@kernel
def solve_steps(score: Floats, information: Floats, free: Booleans, slope_owner: Integers, step: Floats) -> None:
    """Solve each item's equations in place, the slope last, so that items with one `slope_owner` can share it."""
    n_items, width = free.shape
    pooled = np.zeros((n_items, 2))
    for j in range(n_items):
        for u in range(width - 1, 0, -1):
            if free[j, u]:
                information[j, u, u] += 1e-9
                for v in range(u):
                    factor = information[j, v, u] / information[j, u, u]
                    score[j, v] -= factor * score[j, u]
                    for w in range(u):
                        information[j, v, w] -= factor * information[j, u, w]
        pooled[slope_owner[j], 0] += score[j, SLOPE]
        pooled[slope_owner[j], 1] += information[j, SLOPE, SLOPE] + 1e-9
    for j in range(n_items):
        if free[j, SLOPE]:
            step[j, SLOPE] = pooled[slope_owner[j], 0] / pooled[slope_owner[j], 1]
        longest = abs(step[j, SLOPE])
        for u in range(1, width):
            if free[j, u]:
                for v in range(u):
                    score[j, u] -= information[j, u, v] * step[j, v]
                step[j, u] = score[j, u] / information[j, u, u]
                longest = max(longest, abs(step[j, u]))
        for u in range(width):
            step[j, u] /= max(1.0, longest / _LONGEST_STEP)
    for j in range(n_items):
        step[j, SLOPE] = step[slope_owner[j], SLOPE]
