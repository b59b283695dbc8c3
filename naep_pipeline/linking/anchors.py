"""The items that two calibrations share, and the line `slope * θ + intercept` from one metric to the other."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import ConvergenceError, InputError, suggest
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent.space import INTEGRATION, choose_grid
from naep_pipeline.linking.options import METHODS

Line = tuple[float, float]
"""A slope and an intercept."""

LIKELIHOOD = "likelihood"
"""Haebara's criterion over each score's probability: it weighs the anchors as a likelihood does."""

THETA = choose_grid((-6, 6), 1, INTEGRATION).axis  # curves are compared under a standard normal
DENSITY = np.exp(-(THETA**2) / 2) / np.exp(-(THETA**2) / 2).sum()
"""The standard normal weights of `THETA`, the points at which curves are compared."""

_FARTHEST_CENTRE = 10
_LEAST_PROBABILITY = 1e-3
_TOLERANCE = 1e-8
_MOST_EVALUATIONS = 1_000


def link_constants(source: ItemParameters, target: ItemParameters, method: str = "stocking-lord") -> Line:
    """Find the line that puts `source` on the metric of `target`, from the items of the same name.

    Parameters
    ----------
    source, target : ItemParameters
        Two calibrations of one scale.
    method : str
        One of `METHODS`. `Anchors.constants` has their formulas and sources.

    Returns
    -------
    slope, intercept : float
        θ on the target's metric is `slope * θ + intercept`. `source.transform(slope, intercept)` applies them.
    """
    anchors = Anchors.between(source, target)
    for side in (anchors.source, anchors.target):
        if len(scales := list(dict.fromkeys(side.scales))) > 1:
            raise InputError(
                f"The anchors lie on the scales {', '.join(scales)}, and each needs constants of its own. "
                "Pass the items of one scale, or use link_forms."
            )
    return anchors.constants(method_named(method))


def method_named(name: str) -> str:
    """One of `METHODS`, from its name in any letter case."""
    if name.lower() not in METHODS:
        raise InputError(
            f"There is no linking method {name!r}.{suggest(name, METHODS)} Use one of {', '.join(METHODS)}."
        )
    return name.lower()


@dataclass(frozen=True, eq=False)
class Anchors:
    """The same items, in the same order, as two calibrations found them.

    Attributes
    ----------
    source : ItemParameters
        The anchors on the metric that is to be moved.
    target : ItemParameters
        The anchors on the metric that is kept.
    density : ndarray or None
        `(n_anchors, n_theta)`: in Haebara's criterion, each anchor's own weights of `THETA`, in place of `DENSITY`.
    """

    source: ItemParameters
    target: ItemParameters
    density: Floats | None = None

    @classmethod
    def between(cls, source: ItemParameters, target: ItemParameters) -> Self:
        """The items of `source` whose names `target` has too. Each must be scored alike in both."""
        known = set(target.names)
        source = source[np.array([name in known for name in source.names], dtype=bool)]
        if not len(source):
            raise InputError("The two calibrations share no item, so nothing ties their scales. Use the same names.")
        target = target.select(source.names)
        other_formula = (source.max_score > 1) & (source.adjacent != target.adjacent)
        for j in np.flatnonzero((source.max_score != target.max_score) | other_formula):
            raise InputError(
                f"Item {source.names[j]} is {source.models[j]} with scores up to {source.max_score[j]} in one "
                f"calibration and {target.models[j]} up to {target.max_score[j]} in the other. Drop it from the link."
            )
        return cls(source, target)

    def __len__(self) -> int:
        return len(self.source)

    def determine(self, method: str, weights: Floats) -> bool:
        """Whether the anchors of positive weight suffice: mean-sigma needs two different locations on each side."""
        if method != "mean-sigma" or not weights.any():
            return bool(weights.any())
        locations = ((side.b[:, None] - side.steps)[weights > 0] for side in (self.source, self.target))
        return all(np.fmax.reduce(side, None) - np.fmin.reduce(side, None) > 1e-9 for side in locations)

    def constants(self, method: str, weights: Floats | pd.Series | None = None, start: Line | None = None) -> Line:
        """Estimate the slope A and intercept B that take the source's θ to the target's.

        The moment methods set `B = mean(b_target) - A mean(b_source)`, with a location `b - d_v` for each step, and
        A to `SD(b_target) / SD(b_source)` (mean-sigma) or `mean(Da_source) / mean(Da_target)` (mean-mean; mean-gmean
        takes geometric means). With `g_jk(θ)` the gap between the two probabilities of score k on item j, the curve
        methods minimise the N(0, 1) average of `Σ_j Σ_k g_jk²` (haebara) or `(Σ_j Σ_k k g_jk)²` (stocking-lord).

        Parameters
        ----------
        method : str
            One of `METHODS`, or `LIKELIHOOD`.
        weights : ndarray or Series, optional
            How much each anchor counts; by default, equally. A Series is matched by item name.
        start : (float, float), optional
            Where a curve method begins its search; by default, at the mean-gmean constants.

        Returns
        -------
        slope, intercept : float
            A and B.

        References
        ----------
        Marco (1977), Item characteristic curve solutions to three intractable testing problems, Journal of
        Educational Measurement 14.

        Loyd and Hoover (1980), Vertical equating using the Rasch model, Journal of Educational Measurement 17.

        Haebara (1980), Equating logistic ability scales by a weighted least squares method, Japanese Psychological
        Research 22.

        Stocking and Lord (1983), Developing a common metric in item response theory, Applied Psychological
        Measurement 7.
        """
        method = method if method == LIKELIHOOD else method_named(method)
        weights = np.ones(len(self)) if weights is None else for_items(weights, self.source, "the weights")
        if not self.determine(method, weights):
            raise InputError(f"The anchors are too few for {method}. Add some, or use another method.")
        if method.startswith("mean-"):
            return self._match_moments(method, weights)
        return self._match_curves(method, weights, start or self._match_moments("mean-gmean", weights))

    @cached_property
    def target_curves(self) -> Floats:
        """`(n_anchors, n_scores, n_theta)`: the target's probability of each score at `THETA`."""
        centre = np.median(self.target.b)
        if abs(centre) > _FARTHEST_CENTRE:
            raise InputError(
                f"The anchors' difficulties centre on {centre:.4g}, but curves are compared where θ is standard "
                "normal. Give the parameters on a θ metric, not on a reporting scale."
            )
        return self.target.probabilities(THETA)

    def _match_moments(self, method: str, weights: Floats) -> Line:
        source_mean, source_sd = location_moments(self.source, weights)
        target_mean, target_sd = location_moments(self.target, weights)
        source_slopes, target_slopes = self.source.D * self.source.a, self.target.D * self.target.a
        if method == "mean-sigma":
            slope = target_sd / source_sd
        elif method == "mean-mean":
            slope = float(weights @ source_slopes / (weights @ target_slopes))
        else:
            slope = np.exp(np.average(np.log(source_slopes / target_slopes), weights=weights))
        return float(slope), float(target_mean - slope * source_mean)

    def _match_curves(self, method: str, weights: Floats, start: Line) -> Line:
        """Each criterion is a sum of squares, which Levenberg-Marquardt minimises."""
        from scipy.optimize import leastsq  # slow to load

        target = self.target_curves
        scores, root_density = np.arange(target.shape[1]), np.sqrt(DENSITY)
        if method != "stocking-lord":
            score_weights = weights[:, None, None] * self._score_weights(method)
            item, score = np.nonzero(score_weights[:, :, 0])
            density = DENSITY if self.density is None else self.density[item]
            root_weights = np.sqrt(score_weights[item, score] * density)

        def weighted(curves: Floats) -> Floats:
            if method == "stocking-lord":
                return weights @ (scores @ curves) * root_density  # the test characteristic curve
            return root_weights * curves[item, score]

        @lru_cache(maxsize=1)  # the optimiser asks for the two in turn
        def gaps_and_jacobian(slope: float, intercept: float) -> tuple[Floats, Floats]:
            source_theta, probability, derivative = _source_curves(self.source, slope, intercept)
            by_intercept = weighted(derivative) / -slope
            by_slope = by_intercept * source_theta
            return weighted(probability - target).ravel(), np.array([by_slope.ravel(), by_intercept.ravel()])

        (slope, intercept), *_, status = leastsq(
            lambda line: gaps_and_jacobian(*line)[0].copy(),  # the optimiser writes into what it is given
            start,
            Dfun=lambda line: gaps_and_jacobian(*line)[1],
            col_deriv=True,
            full_output=True,
            xtol=_TOLERANCE,
            ftol=1e-14,
            gtol=1e-7,  # the cosine between the gaps and either column of the Jacobian
            maxfev=_MOST_EVALUATIONS,
            factor=0.25,  # a short first step, lest it land where the curves are flat
            diag=(1, 1),
        )
        if status not in (1, 2, 3, 4) or not slope > 0:
            raise ConvergenceError(
                f"The {method} link did not converge: the anchors' curves disagree. Check the anchors."
            )
        return float(slope), float(intercept)

    def _score_weights(self, method: str) -> Floats:
        """`(n_anchors, n_scores, n_theta or 1)`: what each score's squared gap counts for in Haebara's criterion."""
        target, max_score = self.target_curves, self.target.max_score
        possible = (np.arange(target.shape[1]) <= max_score[:, None])[:, :, None]
        weights = possible / (target + _LEAST_PROBABILITY if method == LIKELIHOOD else 1)
        # The gaps for right and for wrong have the same size, so one term serves for both.
        weights[max_score == 1, 1] += weights[max_score == 1, 0]
        weights[max_score == 1, 0] = 0
        return weights


@lru_cache(maxsize=16)  # every replicate of a jackknife starts from the same line
def _source_curves(source: ItemParameters, slope: float, intercept: float) -> tuple[Floats, Floats, Floats]:
    """`THETA` on the source's metric, and the probabilities there with their derivatives."""
    source_theta = (THETA - intercept) / slope
    return source_theta, *source.probabilities_and_slopes(source_theta)


def location_moments(items: ItemParameters, weights: Floats) -> tuple[float, float]:
    """The weighted mean and SD of the locations `b - d_v`, of which a polytomous item has one for each step."""
    by_step = items.b[:, None] - items.steps
    present = ~np.isnan(by_step)
    locations, step_weights = by_step[present], (weights[:, None] * present)[present]
    mean = locations @ step_weights / step_weights.sum()
    return mean, np.sqrt((locations - mean) ** 2 @ step_weights / step_weights.sum())


def for_items(values: ArrayLike, items: ItemParameters, name: str) -> Floats:
    """One number for each item: from a Series by item name, and from anything else by position."""
    if isinstance(values, pd.Series):
        for item in items.names[~pd.Index(items.names).isin(values.index)]:
            raise InputError(f"The index of {name} lacks item {item}. A Series is matched by item name.")
        values = values.loc[items.names]
    numbers = np.asarray(values, dtype=float)
    if numbers.ndim and numbers.shape != (len(items),):
        raise InputError(f"There are {len(items)} items, but {name} have the shape {numbers.shape}. Give one for each.")
    return numbers if numbers.ndim else np.full(len(items), numbers)
