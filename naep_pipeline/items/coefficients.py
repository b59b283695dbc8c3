"""Items in slope-intercept form, and their curves.

An item is a row of coefficients `(α_1 … α_K, logit c, logit d, δ_1 … δ_m)`. Step `v` has the logit `z_v = α·θ + δ_v`,
which on one dimension is `Da(θ - b + d_v)`. Two formulas serve every model:

- Cumulative (Birnbaum, 1968; Samejima, 1969): `P(X ≥ v) = c + (d - c) / (1 + exp(-z_v))`.
- Adjacent categories (Muraki, 1992): `P(X = k) ∝ exp(z_1 + … + z_k)`.

Code outside this package takes a row as a vector, and does not know what its columns mean.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers, kernel

GUESSING, CEILING, FIRST_STEP = range(3)  # counted from the column after the slopes
SMALLEST_PROBABILITY = 1e-100


class Curves(NamedTuple):
    """Each score's probability, and its derivatives by the coefficients. Both are 0 above an item's maximum score.

    probability: (n_items, n_scores, n_nodes); gradient: (n_items, n_coefficients, n_scores, n_nodes), or empty.
    """

    probability: Floats
    gradient: Floats

    def log_probability(self) -> Floats:
        """Finite, even above an item's maximum score."""
        return np.log(np.maximum(self.probability, SMALLEST_PROBABILITY))


@dataclass(frozen=True, eq=False)
class Coefficients:
    """`values` has a row for each item, which is NaN beyond its last step. `adjacent` chooses its formula."""

    values: Floats
    max_score: Integers
    adjacent: Booleans
    n_dimensions: int = 1

    @classmethod
    def from_parts(
        cls, slopes: Floats, logit_c: Floats, logit_d: Floats, intercepts: Floats, adjacent: Booleans
    ) -> Self:
        """slopes: (n_items, n_dimensions); intercepts: (n_items, most steps), NaN beyond an item's last."""
        values = np.ascontiguousarray(np.column_stack([slopes, logit_c, logit_d, intercepts]))
        return cls(values, np.count_nonzero(~np.isnan(intercepts), axis=1), adjacent, slopes.shape[1])

    @property
    def slopes(self) -> Floats:
        """α, `(n_items, n_dimensions)`."""
        return self.values[:, : self.n_dimensions]

    @property
    def logit_guessing(self) -> Floats:
        """Of the lower asymptote c."""
        return self.values[:, self.n_dimensions + GUESSING]

    @property
    def logit_ceiling(self) -> Floats:
        """Of the upper asymptote d."""
        return self.values[:, self.n_dimensions + CEILING]

    @property
    def intercepts(self) -> Floats:
        """δ, `(n_items, most steps)`."""
        return self.values[:, self.n_dimensions + FIRST_STEP :]

    def with_values(self, values: Floats) -> Self:
        """The same items with other coefficients."""
        return type(self)(values, self.max_score, self.adjacent, self.n_dimensions)

    def curves(self, nodes: Floats, *, gradients: bool = False) -> Curves:
        """At `nodes: (n_dimensions, n_nodes)`."""
        n_items, n_coefficients = self.values.shape
        shape = (n_coefficients - self.n_dimensions - FIRST_STEP + 1, nodes.shape[1])
        curves = Curves(np.zeros((n_items, *shape)), np.zeros((n_items, n_coefficients if gradients else 0, *shape)))
        _fill_curves(self.values, self.max_score, self.adjacent, nodes, *curves)
        return curves

    def derivatives_by_theta(self, curves: Curves) -> Floats:
        """Of the probabilities in `curves`, `(n_dimensions, n_items, n_scores, n_nodes)`."""
        by_logit = curves.gradient[:, self.n_dimensions + FIRST_STEP :].sum(axis=1)
        return self.slopes.T[:, :, None, None] * by_logit

    def metric_directions(self) -> Floats:
        """How the coefficients must move to keep every curve, as each dimension's θ is shifted and is stretched.

        The shape is `(2 * n_dimensions, n_items, n_coefficients)`, with the shifts first.
        """
        count = self.n_dimensions
        directions = np.zeros((2 * count, *self.values.shape))
        for k in range(count):
            opposite = -self.values[:, k]
            directions[k, :, count + FIRST_STEP :] = opposite[:, None]
            directions[count + k, :, k] = opposite
        return directions


@kernel
def _fill_curves(
    values: Floats, max_score: Integers, adjacent: Booleans, nodes: Floats, probability: Floats, gradient: Floats
) -> None:
    n_dimensions, n_nodes = nodes.shape
    alpha_theta = np.empty(n_nodes)
    for j in range(len(values)):
        for q in range(n_nodes):
            alpha_theta[q] = values[j, 0] * nodes[0, q]
        for k in range(1, n_dimensions):
            for q in range(n_nodes):
                alpha_theta[q] += values[j, k] * nodes[k, q]
        after_slopes, their_gradient = values[j, n_dimensions:], gradient[j, n_dimensions:]
        if adjacent[j]:
            _adjacent(after_slopes, max_score[j], alpha_theta, probability[j], their_gradient)
        else:
            _cumulative(after_slopes, max_score[j], alpha_theta, probability[j], their_gradient)
        # A slope moves every step's logit by θ.
        for k in range(n_dimensions if len(their_gradient) else 0):
            for v in range(max_score[j]):
                for score in range(max_score[j] + 1):
                    for q in range(n_nodes):
                        gradient[j, k, score, q] += their_gradient[FIRST_STEP + v, score, q] * nodes[k, q]


@kernel
def _cumulative(item: Floats, steps: int, alpha_theta: Floats, probability: Floats, gradient: Floats) -> None:
    c = 1 / (1 + math.exp(-item[GUESSING]))
    d = 1 / (1 + math.exp(-item[CEILING]))
    for q in range(len(alpha_theta)):
        reached, missed = 1.0, 0.0  # the step below; both tails are kept so that neither loses its digits
        for v in range(steps):
            odds = math.exp(min(max(alpha_theta[q] + item[FIRST_STEP + v], -200.0), 200.0))
            low = 1 / (1 + odds)
            high = odds * low
            above, below = c + (d - c) * high, 1 - d + (d - c) * low
            probability[v, q] = max(reached - above if reached < 0.5 else below - missed, SMALLEST_PROBABILITY)
            reached, missed = above, below
            if len(gradient):
                for score, sign in ((v, -1.0), (v + 1, 1.0)):
                    gradient[GUESSING, score, q] += sign * low * c * (1 - c)
                    gradient[CEILING, score, q] += sign * high * d * (1 - d)
                    gradient[FIRST_STEP + v, score, q] = sign * (d - c) * high * low
        probability[steps, q] = max(reached, SMALLEST_PROBABILITY)


@kernel
def _adjacent(item: Floats, steps: int, alpha_theta: Floats, probability: Floats, gradient: Floats) -> None:
    for q in range(len(alpha_theta)):
        largest = 0.0
        for v in range(steps):  # `probability` holds the summed logits at first
            probability[v + 1, q] = probability[v, q] + alpha_theta[q] + item[FIRST_STEP + v]
            largest = max(largest, probability[v + 1, q])
        total = 0.0
        for score in range(steps + 1):
            probability[score, q] = math.exp(probability[score, q] - largest)
            total += probability[score, q]
        for score in range(steps + 1):
            probability[score, q] = max(probability[score, q] / total, SMALLEST_PROBABILITY)
        if len(gradient):
            above = 0.0
            for v in range(steps - 1, -1, -1):
                above += probability[v + 1, q]
                for score in range(steps + 1):
                    gradient[FIRST_STEP + v, score, q] = probability[score, q] * ((score > v) - above)
