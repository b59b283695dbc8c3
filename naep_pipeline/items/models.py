"""The item response models: two formulas, and which of their parameters each model frees.

Kernels take an item as a row of coefficients `(α, logit c, logit d, δ_1 … δ_m)`, where `α = Da` and step `v` has the
logit `z_v = αθ + δ_v = Da(θ - b + d_v)`.

- Cumulative: `P(X ≥ v) = c + (d - c) / (1 + exp(-z_v))`.
- Adjacent categories: `P(X = k) ∝ exp(z_1 + … + z_k)`.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers, kernel
from naep_pipeline._core.errors import InputError

SLOPE, GUESSING, CEILING, FIRST_STEP = 0, 1, 2, 3
SMALLEST_PROBABILITY = 1e-100


@dataclass(frozen=True)
class Model:
    name: str
    slope: Literal["unit", "common", "free"] = "free"
    guessing: bool = False
    ceiling: bool = False
    polytomous: bool = False
    adjacent: bool = False


MODELS = {
    model.name: model
    for model in (
        Model("Rasch", slope="unit"),
        Model("1PL", slope="common"),
        Model("2PL"),
        Model("3PL", guessing=True),
        Model("4PL", guessing=True, ceiling=True),
        Model("PCM", slope="unit", polytomous=True, adjacent=True),
        Model("GPCM", polytomous=True, adjacent=True),
        Model("GRM", polytomous=True),
    )
}
_BY_SPELLING = {name.upper(): model for name, model in MODELS.items()} | {"GRADED": MODELS["GRM"]}  # mirt's


def model_named(name: object, place: str) -> Model:
    """Look a model up in any letter case. `place` says where the name stood, for the message."""
    model = _BY_SPELLING.get(str(name).strip().upper())
    if model is None:
        raise InputError(f"{place} has the model {name!r}. Use one of {', '.join(MODELS)}.")
    return model


def category_curves(
    coefficients: Floats, max_score: Integers, adjacent: Booleans, theta: Floats, *, gradients: bool = False
) -> tuple[Floats, Floats]:
    """Return each score's probability and, if asked, its derivatives by the coefficients.

    Shapes are `(n_items, n_scores, n_theta)` and `(n_items, n_coefficients, n_scores, n_theta)`. Both are zero above
    an item's maximum score.
    """
    n_items, n_coefficients = coefficients.shape
    shape = (n_coefficients - FIRST_STEP + 1, len(theta))
    probability = np.zeros((n_items, *shape))
    gradient = np.zeros((n_items, n_coefficients if gradients else 0, *shape))
    _fill_curves(coefficients, max_score, adjacent, theta, probability, gradient)
    return probability, gradient


@kernel
def _fill_curves(
    coefficients: Floats, max_score: Integers, adjacent: Booleans, theta: Floats, probability: Floats, gradient: Floats
) -> None:
    for j in range(len(coefficients)):
        if adjacent[j]:
            _adjacent(coefficients[j], max_score[j], theta, probability[j], gradient[j])
        else:
            _cumulative(coefficients[j], max_score[j], theta, probability[j], gradient[j])


@kernel
def _cumulative(item: Floats, steps: int, theta: Floats, probability: Floats, gradient: Floats) -> None:
    c = 1 / (1 + math.exp(-item[GUESSING]))
    d = 1 / (1 + math.exp(-item[CEILING]))
    for q in range(len(theta)):
        reached, missed = 1.0, 0.0  # the step below; both tails are kept so that neither loses its digits
        for v in range(steps):
            odds = math.exp(min(max(item[SLOPE] * theta[q] + item[FIRST_STEP + v], -200.0), 200.0))
            low = 1 / (1 + odds)
            high = odds * low
            above, below = c + (d - c) * high, 1 - d + (d - c) * low
            probability[v, q] = max(reached - above if reached < 0.5 else below - missed, SMALLEST_PROBABILITY)
            reached, missed = above, below
            if len(gradient):
                rise = (d - c) * high * low
                for score, sign in ((v, -1.0), (v + 1, 1.0)):
                    gradient[SLOPE, score, q] += sign * rise * theta[q]
                    gradient[GUESSING, score, q] += sign * low * c * (1 - c)
                    gradient[CEILING, score, q] += sign * high * d * (1 - d)
                    gradient[FIRST_STEP + v, score, q] = sign * rise
        probability[steps, q] = max(reached, SMALLEST_PROBABILITY)


@kernel
def _adjacent(item: Floats, steps: int, theta: Floats, probability: Floats, gradient: Floats) -> None:
    for q in range(len(theta)):
        largest = 0.0
        for v in range(steps):
            probability[v + 1, q] = probability[v, q] + item[SLOPE] * theta[q] + item[FIRST_STEP + v]
            largest = max(largest, probability[v + 1, q])
        total = 0.0
        for k in range(steps + 1):
            probability[k, q] = math.exp(probability[k, q] - largest)
            total += probability[k, q]
        for k in range(steps + 1):
            probability[k, q] = max(probability[k, q] / total, SMALLEST_PROBABILITY)
        if len(gradient):
            above = 0.0
            for v in range(steps - 1, -1, -1):
                above += probability[v + 1, q]
                for k in range(steps + 1):
                    change = probability[k, q] * ((k > v) - above)
                    gradient[FIRST_STEP + v, k, q] = change
                    gradient[SLOPE, k, q] += change * theta[q]


def sum_over_responses(table: Floats, scores: Floats, out: Floats) -> Floats:
    """Add to each student's row of `out` the rows of `table` that their scores pick.

    With log probabilities this is the log-likelihood. A missing score adds nothing, and fractional credit `u` adds
    `u` of the row above and `1 - u` of the row below.

    table: (n_items, n_scores, n_theta); scores: (n_students, n_items); out: (n_students, n_theta).
    """
    scores = np.require(scores, np.float32, ["C", "W"])
    if np.nanmin(scores, initial=0) < 0 or np.nanmax(scores, initial=0) > table.shape[1] - 1:
        raise InputError(f"Scores must lie between 0 and {table.shape[1] - 1}. Score the responses first.")
    _add_rows(np.ascontiguousarray(table, dtype=out.dtype), scores, out)
    return out


@kernel
def _add_rows(table: Floats, scores: Floats, out: Floats) -> None:
    for i in range(scores.shape[0]):
        for j in range(scores.shape[1]):
            if math.isnan(scores[i, j]):
                continue
            whole = int(scores[i, j])
            part = scores[i, j] - whole
            if part:
                for q in range(out.shape[1]):
                    out[i, q] += (1 - part) * table[j, whole, q] + part * table[j, whole + 1, q]
            else:
                for q in range(out.shape[1]):
                    out[i, q] += table[j, whole, q]
