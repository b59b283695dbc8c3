"""ML, WL, MAP and EAP estimates of θ, from curves tabulated once on a fine grid."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline.items import ItemParameters
from naep_pipeline.items.coefficients import SMALLEST_PROBABILITY
from naep_pipeline.latent import Grid, Likelihood, choose_grid
from naep_pipeline.latent.likelihood import score_matrix
from naep_pipeline.latent.space import ROOT_FINDING
from naep_pipeline.parallel import chunks, map_threads, threads
from naep_pipeline.scoring.item_error import ItemError, checked_covariance
from naep_pipeline.scoring.options import ScoreOptions

_STUDENTS_A_PIECE = 2_000
_CUBIC = np.linalg.inv(np.vander(np.arange(4.0), increasing=True))  # values at 0, 1, 2, 3 to coefficients
_BISECTIONS = 30


@threads()
def score(
    responses: pd.DataFrame,
    parameters: ItemParameters,
    options: ScoreOptions | None = None,
    *,
    covariance: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Estimate each student's θ on each scale, from their own responses alone.

    With `l` the log-likelihood and `I` the test information, ML solves `l' = 0`, and WL `l' + J / 2I = 0`, where
    `J = Σ P'P''/P`. MAP and EAP are the posterior's mode and mean under a normal prior.

    Parameters
    ----------
    responses : DataFrame
        Scores, with a column for each item, and NaN where the item does not count.
    parameters : ItemParameters
        The items.
    options : ScoreOptions, optional
        The method, prior and bounds.
    covariance : DataFrame, optional
        Of the item parameters, as `Calibration.covariance` has it. It widens `se`, by the part in `se_items`.

    Returns
    -------
    DataFrame
        `scale, theta, se, n_items, flag` for each student and scale, under the index of `responses`.

    References
    ----------
    Warm (1989), Psychometrika 54, 427-450. Bock and Mislevy (1982), Applied Psychological Measurement 6, 431-444.
    """
    scores, parts = score_matrix(responses, parameters.names), []
    if covariance is not None:
        covariance = checked_covariance(covariance, parameters)
    for scale, items in parameters.by_scale().items():
        likelihood = Likelihood.pack(scores[parameters.scales == scale], items.max_score, items.names, responses.index)
        table = _score_scale(likelihood, items, options or ScoreOptions(), covariance)
        parts.append(pd.DataFrame({"scale": scale, **table}, responses.index))
    return pd.concat(parts)


def _score_scale(
    likelihood: Likelihood, items: ItemParameters, options: ScoreOptions, covariance: pd.DataFrame | None
) -> dict[str, np.ndarray]:
    grid, scores = _grid(items, options), likelihood.scores.T
    estimator = (_PosteriorMean if options.method == "eap" else _Mode)(likelihood, items, grid, options)
    error = None if covariance is None else ItemError.tabulate(items, grid.axis, covariance)

    def score_rows(rows: slice) -> Floats:
        theta, variance, influence = estimator.estimate(rows)
        return np.array([theta, variance, error.variance(scores[rows], influence) if error else 0 * theta])

    theta, variance, item_variance = np.hstack(map_threads(score_rows, chunks(len(scores), _STUDENTS_A_PIECE)))
    n_items = likelihood.n_responses.astype(int)
    figures = {"theta": theta, "se": np.sqrt(variance + item_variance)}
    if error:
        figures["se_items"] = np.sqrt(item_variance)
    flag = _flags(scores, items, n_items > 0, at_bound=np.isin(theta, grid.axis[[0, -1]]))
    return {name: np.where(n_items > 0, value, np.nan) for name, value in figures.items()} | {
        "n_items": n_items,
        "flag": flag,
    }


def _grid(items: ItemParameters, options: ScoreOptions) -> Grid:
    low, high = options.range
    if not low < np.median(items.b) < high:
        raise InputError(
            f"The items of scale {items.scales[0]} have a median b of {np.median(items.b):.4g}, outside the bounds "
            f"{low:g} and {high:g}. Give the prior mean and SD, or the bounds, on the items' metric."
        )
    # An item's information is at most a quarter of this squared. One steep item bends the curves as 25 do together.
    slopes = np.abs(items.D * items.a) * items.max_score
    precision = max(np.sum(slopes**2), 25 * slopes.max() ** 2) / 4 + 1 / options.prior_sd**2
    return choose_grid((low, high), precision, ROOT_FINDING, unit=(high - low) / 12)


def _flags(scores: Floats, items: ItemParameters, responded: Booleans, at_bound: Booleans) -> np.ndarray:
    reasons = {
        "no responses": ~responded,
        "zero score": ~(scores > 0).any(axis=1),
        "perfect score": ~(scores < items.max_score).any(axis=1),
    }
    flag, at_bound = np.select(list(reasons.values()), list(reasons), "").astype(object), at_bound & responded
    flag[at_bound] += np.where(flag[at_bound] == "", "at the bound", "; at the bound").astype(object)
    return flag


class _Estimates(NamedTuple):
    """influence: (n_students, n_nodes), how a change in the log-likelihood at each node would move θ."""

    theta: Floats
    variance: Floats
    influence: Floats


class _PosteriorMean:
    def __init__(self, likelihood: Likelihood, items: ItemParameters, grid: Grid, options: ScoreOptions) -> None:
        self._likelihood, self._theta = likelihood, grid.axis
        self._log_likelihood = likelihood.pattern_sums(items.log_probabilities(grid.axis))
        self._log_prior = -(((grid.axis - options.prior_mean) / options.prior_sd) ** 2) / 2
        self._log_prior[[0, -1]] -= np.log(2)  # the trapezoid rule

    def estimate(self, rows: slice) -> _Estimates:
        log_posterior = self._likelihood.student_sums(self._log_likelihood, rows) + self._log_prior
        posterior = np.exp(log_posterior - log_posterior.max(axis=1, keepdims=True))
        posterior /= posterior.sum(axis=1, keepdims=True)
        theta = posterior @ self._theta
        influence = posterior * (self._theta - theta[:, None])
        return _Estimates(theta, influence @ self._theta, influence)


class _Mode:
    """The grid finds the highest of the modes that guessing can make, and a cubic through four nodes refines it."""

    def __init__(self, likelihood: Likelihood, items: ItemParameters, grid: Grid, options: ScoreOptions) -> None:
        self._likelihood, self._grid, self._options = likelihood, grid, options
        probability, derivative = items.probabilities_and_slopes(grid.axis)
        log_derivative, nudge = derivative / np.maximum(probability, SMALLEST_PROBABILITY), grid.spacing / 100
        ahead, behind = (items.probabilities_and_slopes(grid.axis + shift)[1] for shift in (nudge, -nudge))
        self._log_likelihood_slope = likelihood.pattern_sums(log_derivative)
        self._item_information = (log_derivative * derivative).sum(axis=1)
        self._item_j = (log_derivative * (ahead - behind) / (2 * nudge)).sum(axis=1)  # Warm's

    def estimate(self, rows: slice) -> _Estimates:
        equation, information = self._estimating_equation(rows)
        n_nodes, students = equation.shape[1], np.arange(len(equation))[:, None]

        # The first node past the highest mode: the equation turns negative there, or the grid ends.
        height = np.pad(equation.cumsum(axis=1) - equation / 2, ((0, 0), (0, 1)), "edge")
        is_rising = np.pad(equation > 0, ((0, 0), (1, 1)), constant_values=(True, False))
        past_mode = np.where(is_rising[:, :-1] & ~is_rising[:, 1:], height, -np.inf).argmax(axis=1)

        # Bisect the cubic between that node and the one before, counting in nodes from the first of the four.
        first = (past_mode - 2).clip(0, n_nodes - 4)
        four_nodes = first[:, None] + np.arange(4)
        low, high = ((end.clip(0, n_nodes - 1) - first).astype(float) for end in (past_mode - 1, past_mode))
        cubic = _CUBIC @ equation[students, four_nodes].T
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_below = cubic[0] + middle * (cubic[1] + middle * (cubic[2] + middle * cubic[3])) > 0
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)

        powers = np.vander(low, 4, increasing=True)
        variance = np.exp(-(powers @ _CUBIC * np.log(information[students, four_nodes])).sum(axis=1))
        influence = np.zeros(equation.shape)
        slope_weights = (powers[:, :3] * [1, 2, 3]) @ _CUBIC[1:] / self._grid.spacing
        influence[students, four_nodes] = slope_weights * variance[:, None]
        return _Estimates(np.interp(first + low, np.arange(n_nodes), self._grid.axis), variance, influence)

    def _estimating_equation(self, rows: slice) -> tuple[Floats, Floats]:
        """Its value at each node, and the information there."""
        options, taken = self._options, (~np.isnan(self._likelihood.scores[:, rows].T)).astype(float)
        information = taken @ self._item_information + SMALLEST_PROBABILITY
        equation = self._likelihood.student_sums(self._log_likelihood_slope, rows)
        if options.method == "wl":
            equation += taken @ self._item_j / (2 * information)
        if options.method == "map":
            equation -= (self._grid.axis - options.prior_mean) / options.prior_sd**2
            information += 1 / options.prior_sd**2
        return equation, information
