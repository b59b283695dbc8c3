"""ML, WL, MAP and EAP estimates of θ, from curves tabulated once on a fine grid."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline.calibration.inputs import score_matrix
from naep_pipeline.items import ItemParameters
from naep_pipeline.items.models import SLOPE, SMALLEST_PROBABILITY, sum_over_responses
from naep_pipeline.parallel import chunks, map_threads, threads
from naep_pipeline.scoring.item_error import ItemError
from naep_pipeline.scoring.options import ScoreOptions

_STUDENTS_A_PIECE = 2_000
_CUBIC = np.linalg.inv(np.vander(np.arange(4.0), increasing=True))  # values at 0, 1, 2, 3 to coefficients


@threads()
def score(
    responses: pd.DataFrame,
    parameters: ItemParameters,
    options: ScoreOptions | None = None,
    *,
    covariance: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Return `scale, theta, se, n_items, flag` for each student and scale, under the index of `responses`.

    covariance: of the item parameters, as `Calibration.covariance` has it. It widens `se`, by the part in `se_items`.
    """
    scores = score_matrix(responses, parameters.names)
    for j, i in np.argwhere((scores < 0) | (scores > parameters.max_score[:, None]))[:1]:
        raise InputError(
            f"Student {responses.index[i]} has the score {scores[j, i]:g} on item {parameters.names[j]}, which allows "
            f"0 to {parameters.max_score[j]}. Recode it, or leave it blank."
        )
    parts = []
    for scale in dict.fromkeys(parameters.scales):
        own = parameters.scales == scale
        table = _score_scale(scores[own].T, parameters[own], options or ScoreOptions(), covariance)
        parts.append(pd.DataFrame({"scale": scale, **table}, responses.index))
    return pd.concat(parts)


def _score_scale(
    scores: Floats, items: ItemParameters, options: ScoreOptions, covariance: pd.DataFrame | None
) -> dict[str, np.ndarray]:
    curves = _Curves.tabulate(items, options)
    error = None if covariance is None else ItemError.tabulate(items, curves.grid, covariance)

    def score_rows(rows: slice) -> Floats:
        theta, variance, influence = (_mean if options.method == "eap" else _mode)(scores[rows], curves, options)
        return np.array([theta, variance, error.variance(scores[rows], influence) if error else 0 * theta])

    theta, variance, added = np.hstack(map_threads(score_rows, chunks(len(scores), _STUDENTS_A_PIECE)))
    count = np.count_nonzero(~np.isnan(scores), axis=1)
    reasons = {
        "no responses": count == 0,
        "zero score": ~(scores > 0).any(axis=1),
        "perfect score": ~(scores < items.max_score).any(axis=1),
    }
    flag = np.select(list(reasons.values()), list(reasons), "").astype(object)
    bounded = np.isin(theta, curves.grid[[0, -1]]) & (count > 0)
    flag[bounded] += np.where(flag[bounded] == "", "at the bound", "; at the bound").astype(object)
    table = {"theta": theta, "se": np.sqrt(variance + added)} | ({"se_items": np.sqrt(added)} if error else {})
    return {name: np.where(count > 0, value, np.nan) for name, value in table.items()} | {
        "n_items": count,
        "flag": flag,
    }


@dataclass(frozen=True, eq=False)
class _Curves:
    """log_probability, slope (of that log, by θ): (n_items, n_scores, n_nodes).
    information, warm (Warm's J = Σ P'P''/P): (n_items, n_nodes).
    """

    grid: Floats
    log_probability: Floats
    slope: Floats
    information: Floats
    warm: Floats

    @classmethod
    def tabulate(cls, items: ItemParameters, options: ScoreOptions) -> Self:
        low, high = options.range
        if not low < np.median(items.b) < high:
            raise InputError(
                f"The items of scale {items.scales[0]} have a median b of {np.median(items.b):.4g}, outside the bounds "
                f"{low:g} and {high:g}. Give the prior mean and SD, or the bounds, on the items' metric."
            )
        slopes = np.abs(items.coefficients[:, SLOPE]) * items.max_score
        fineness = max(5 * slopes.max(), np.sqrt(slopes @ slopes), 2 / options.prior_sd)  # nodes in one unit
        grid = np.linspace(low, high, int(np.clip((high - low) * fineness, 241, 2001)))
        probability, rise = items.probabilities_and_slopes(grid)
        probability, nudge = np.maximum(probability, SMALLEST_PROBABILITY), (grid[1] - grid[0]) / 100
        ahead, behind = (items.probabilities_and_slopes(grid + shift)[1] for shift in (nudge, -nudge))
        slope, bend = rise / probability, (ahead - behind) / (2 * nudge)
        return cls(grid, np.log(probability), slope, (slope * rise).sum(axis=1), (slope * bend).sum(axis=1))


def _mean(scores: Floats, curves: _Curves, options: ScoreOptions) -> tuple[Floats, Floats, Floats]:
    """θ, its variance, and how a change in the log-likelihood at each node would move θ."""
    log_prior = -(((curves.grid - options.prior_mean) / options.prior_sd) ** 2) / 2
    log_prior[[0, -1]] -= np.log(2)  # the trapezoid rule
    posterior = sum_over_responses(curves.log_probability, scores, np.tile(log_prior, (len(scores), 1)))
    posterior = np.exp(posterior - posterior.max(axis=1, keepdims=True))
    posterior /= posterior.sum(axis=1, keepdims=True)
    theta = posterior @ curves.grid
    influence = posterior * (curves.grid - theta[:, None])
    return theta, influence @ curves.grid, influence


def _mode(scores: Floats, curves: _Curves, options: ScoreOptions) -> tuple[Floats, Floats, Floats]:
    """As `_mean`. The grid finds the highest of the modes that guessing can make, and a cubic refines it."""
    grid, taken, students = curves.grid, (~np.isnan(scores)).astype(float), np.arange(len(scores))[:, None]
    information = taken @ curves.information + SMALLEST_PROBABILITY
    equation = sum_over_responses(curves.slope, scores, np.zeros(information.shape))
    if options.method == "wl":
        equation += taken @ curves.warm / (2 * information)
    if options.method == "map":
        equation -= (grid - options.prior_mean) / options.prior_sd**2
        information += 1 / options.prior_sd**2
    height = equation.cumsum(axis=1) - equation / 2
    signs = np.pad(equation > 0, ((0, 0), (1, 1)), constant_values=(True, False))
    node = np.where(signs[:, :-1] & ~signs[:, 1:], np.pad(height, ((0, 0), (0, 1)), "edge"), -np.inf).argmax(axis=1)

    near = (node - 2).clip(0, len(grid) - 4)[:, None] + np.arange(4)
    low, high = ((end.clip(0, len(grid) - 1) - near[:, 0]).astype(float) for end in (node - 1, node))
    cubic = _CUBIC @ equation[students, near].T
    for _ in range(30):
        middle = (low + high) / 2
        rising = cubic[0] + middle * (cubic[1] + middle * (cubic[2] + middle * cubic[3])) > 0
        low, high = np.where(rising, middle, low), np.where(rising, high, middle)
    powers = np.vander(low, 4, increasing=True)
    variance = np.exp(-(powers @ _CUBIC * np.log(information[students, near])).sum(axis=1))
    influence = np.zeros(equation.shape)
    influence[students, near] = (powers[:, :3] * [1, 2, 3]) @ _CUBIC[1:] * variance[:, None] / (grid[1] - grid[0])
    return np.interp(near[:, 0] + low, np.arange(len(grid)), grid), variance, influence
