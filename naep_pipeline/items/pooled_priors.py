"""Priors on slopes and difficulties whose centres are estimated from the items themselves.

A fixed centre pulls every item the same way. No one item minds, but the pulls add up along the metric, which only a few
anchors may hold: the scale shrinks or drifts. So each set of like items has centres of its own, and a prior that stays
the same however the set's θ is shifted or stretched. With `ā = exp(μ_set)`:

    ln a_j ~ N(μ_set, σ²)        ā (b_j - β_set) ~ N(0, 2²)

The sets' centres vary around a common one, which has a prior too. That holds a lone item about as firmly as BILOG's
prior does, and a set of n items about 1/n as firmly, since n items can tell where their centre lies.

References
----------
Mislevy (1986), Bayes modal estimation in item response models, Psychometrika 51, 177-195.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline.items.coefficients import FIRST_STEP, Coefficients
from naep_pipeline.items.priors import DIFFICULTY, LOG_SLOPE, ItemPriors, PriorTerms

USUAL_SLOPE_SD = 0.35  # σ, until it is estimated
_USUAL_SLOPE_SD_DF = 4
_SLOPE_CENTRE_SDS = 0.4, 0.5  # of a lone item's centre around the common one, and of that around the stated mean
_DIFFICULTY_CENTRE_SDS = 2.0, 2.0
_SPREAD_STEPS = 30


class _Centres:
    """One term's centres, as linear functions of the items' distances from their stated means.

    sets: each item's, or -1; precision: of each item's prior around its centre; weight: as for `PooledPriors`.
    """

    def __init__(self, sets: Integers, precision: Floats, weight: Floats, sds: tuple[float, float]) -> None:
        self.is_pooled, count = sets >= 0, sets.max() + 1
        self.design = np.column_stack([sets[:, None] == np.arange(count), self.is_pooled]).astype(float)
        sizes, weighted = np.maximum(self.design.sum(axis=0), 1), self.design.T * precision
        mean_weight = np.where(self.design.any(axis=0), weight @ self.design / sizes, 1)
        self.effect_precision = mean_weight / np.append(sds[0] ** 2 * sizes[:-1], sds[1] ** 2)
        self.information = weighted @ self.design + np.diag(self.effect_precision)
        self.estimator = np.linalg.solve(self.information, weighted)


class _Term(NamedTuple):
    """ln a or b: the sets' `effects` and the common one, each item's `centre` and `residual`, and its derivatives."""

    effects: Floats
    centre: Floats
    residual: Floats
    derivatives: Floats


class PooledPriors:
    """Item priors with estimated centres, for items on one dimension.

    Parameters
    ----------
    stated : ItemPriors
        Where a centre is estimated, the mean is only where the common one is expected.
    sets : ndarray
        `(n_items, n_terms)`, the set that shares a centre of each term, counted from 0; or -1 for a prior as stated.
    weight : ndarray
        How many times each item's priors count in `stated`. Those of the centres count likewise.
    """

    def __init__(self, stated: ItemPriors, sets: Integers, weight: Floats) -> None:
        self.stated, self.sets, self.weight = stated, sets, weight
        self._slopes, self._difficulties = (
            _Centres(sets[:, term], stated.precision[:, term, term], weight, sds)
            for term, sds in ((LOG_SLOPE, _SLOPE_CENTRE_SDS), (DIFFICULTY, _DIFFICULTY_CENTRE_SDS))
        )
        is_stated = sets < 0
        rest = replace(stated, precision=stated.precision * is_stated[:, :, None])
        of_centres = [
            each.effect_precision[:-1] @ each.design[:, :-1].any(axis=0) for each in (self._difficulties, self._slopes)
        ]
        self.metric_information = tuple(np.add(rest.metric_information, of_centres))

    def times(self, weight: Floats) -> Self:
        """With each item's priors counted this many times as often."""
        return type(self)(self.stated.times(weight), self.sets, self.weight * weight)

    def terms(self, items: Coefficients) -> PriorTerms:
        """At these coefficients, with the centres that they give. The information takes those as known."""
        slope, difficulty = self._present(items)
        priors = self._centred(slope, difficulty)
        log_prior, score, information = priors.terms(items)

        # Each item also moves the centres, and through them the priors on its set's difficulties.
        slopes, difficulties = self._slopes, self._difficulties
        pull = priors.precision[:, DIFFICULTY, DIFFICULTY] * difficulty.residual
        through_unit = -(pull * difficulty.residual) @ slopes.design @ slopes.estimator
        on_effects = pull @ difficulties.design - difficulties.effect_precision * difficulty.effects
        score += through_unit[:, None] * slope.derivatives
        score += (on_effects @ difficulties.estimator)[:, None] * difficulty.derivatives
        of_effects = slopes.effect_precision @ slope.effects**2 + difficulties.effect_precision @ difficulty.effects**2
        return PriorTerms(log_prior - of_effects / 2, score, information)

    def with_centres_held(self, items: Coefficients) -> ItemPriors:
        """Each item's own prior, around the centres that these coefficients give."""
        return self._centred(*self._present(items))

    def centre_directions(self, items: Coefficients) -> Floats:
        """`(n_centres, n_items, n_coefficients)`. Their cross-product is the information that the centres use up."""
        slope, difficulty = self._present(items)
        units = np.ones(len(slope.centre)), np.exp(slope.centre)
        parts = zip((self._slopes, self._difficulties), (slope, difficulty), units, strict=True)
        return np.concatenate(
            [
                (np.linalg.cholesky(centres.information).T @ centres.estimator * unit)[:, :, None] * term.derivatives
                for centres, term, unit in parts
            ]
        )

    def with_estimated_spread(self, items: Coefficients, information: Floats, is_free: Booleans) -> Self:
        """With the σ under which the slopes are likeliest, taking each item's likelihood as normal (MacKay, 1992).

        items: the estimates under these priors; information: each item's, with its prior's.
        """
        is_pooled, (slope, _) = self._slopes.is_pooled, self._present(items)
        if not is_pooled.any():
            return self
        blocks = np.where(is_free[:, :, None] & is_free[:, None], information, np.eye(is_free.shape[1]))[is_pooled]
        derivatives = slope.derivatives[is_pooled]
        variance = np.einsum("ju,juv,jv->j", derivatives, np.linalg.pinv(blocks, hermitian=True), derivatives)
        weight = self.weight[is_pooled]
        of_prior = self.stated.precision[is_pooled, LOG_SLOPE, LOG_SLOPE] / weight
        of_data = np.maximum(1 / variance / weight - of_prior, 1e-6)
        unshrunk, sets = slope.residual[is_pooled] * (1 + of_prior / of_data), self.sets[is_pooled, LOG_SLOPE]
        df_left, spread = 1 - 1 / np.bincount(sets)[sets], USUAL_SLOPE_SD**2
        for _ in range(_SPREAD_STEPS):
            reliability = of_data / (of_data + 1 / spread)
            squares = np.sum((reliability * unshrunk) ** 2) + _USUAL_SLOPE_SD_DF * USUAL_SLOPE_SD**2
            spread = squares / (reliability @ df_left + _USUAL_SLOPE_SD_DF)
        precision = self.stated.precision.copy()
        precision[is_pooled, LOG_SLOPE, LOG_SLOPE] = weight / spread
        return type(self)(replace(self.stated, precision=precision), self.sets, self.weight)

    def _centred(self, slope: _Term, difficulty: _Term) -> ItemPriors:
        mean, precision = self.stated.mean.copy(), self.stated.precision.copy()
        mean[:, LOG_SLOPE] += slope.centre
        mean[:, DIFFICULTY] += difficulty.centre
        precision[:, DIFFICULTY, DIFFICULTY] *= np.exp(2 * slope.centre * self._difficulties.is_pooled)
        return replace(self.stated, mean=mean, precision=precision)

    def _present(self, items: Coefficients) -> tuple[_Term, _Term]:
        is_pooled = self._slopes.is_pooled | self._difficulties.is_pooled
        slope, has_step = np.where(is_pooled, items.slopes[:, 0], 1.0), ~np.isnan(items.intercepts)
        by_intercept = has_step / -(slope * items.max_score)[:, None]
        b = np.where(has_step, by_intercept * items.intercepts, 0.0).sum(axis=1)
        of_slope, of_b = np.zeros((2, *items.values.shape))
        of_slope[:, 0], of_b[:, 0], of_b[:, 1 + FIRST_STEP :] = 1 / slope, -b / slope, by_intercept

        def term(centres: _Centres, distance: Floats, derivatives: Floats) -> _Term:
            distance = np.where(centres.is_pooled, distance, 0.0)
            centre = centres.design @ (effects := centres.estimator @ distance)
            return _Term(effects, centre, distance - centre, derivatives)

        return (
            term(self._slopes, np.log(slope) - self.stated.mean[:, LOG_SLOPE], of_slope),
            term(self._difficulties, b - self.stated.mean[:, DIFFICULTY], of_b),
        )
