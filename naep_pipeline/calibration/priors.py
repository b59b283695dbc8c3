"""The priors that a calibration's options ask for, as the arrays that the engine reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.calibration.options import BILOG, NamedPriors, PriorOptions
from naep_pipeline.items.cells import NAEP_D
from naep_pipeline.items.pooled_priors import USUAL_SLOPE_SD, PooledPriors
from naep_pipeline.items.priors import DIFFICULTY, LOG_SLOPE, LOGIT_CEILING, LOGIT_GUESSING, ItemPriors
from naep_pipeline.items.unknowns import USUAL_GUESSING, Unknowns

_LIMIT_WEIGHT = 100.0  # of the slope's soft limit, for each response
_BARRIER = 1e-3  # keeps a maximum-likelihood c off 0 and d off 1, for at most this much log-likelihood


@dataclass(frozen=True, eq=False)
class NormalPrior:
    """A multivariate normal prior on `(log a, b, logit c)` that replaces the default for the named items.

    An item takes the margin of the parameters that its model frees.

    Attributes
    ----------
    names : ndarray of str
        The items.
    mean : ndarray
        `(n_items, 3)`, NaN where the default stays.
    covariance : ndarray
        `(3, 3)`, or one such for each item.
    D : float
        The scaling constant of `a`.
    """

    names: NDArray[Any]
    mean: Floats
    covariance: Floats
    D: float = NAEP_D

    @property
    def covariances(self) -> Floats:
        """One for each item."""
        return np.broadcast_to(self.covariance, (len(self.names), 3, 3))


def item_priors(
    stated: NamedPriors | PriorOptions,
    informative: NormalPrior | None,
    names: NDArray[Any],
    n_options: Floats,
    unknowns: Unknowns,
    n_responses: Floats,
    sets: Integers,
    weight: Floats,
) -> ItemPriors | PooledPriors:
    """The `stated` priors, but for what `informative` replaces.

    n_options: each item's number of choices, if any; sets: of like items, which share any estimated centres;
    weight: how many times each item's priors count, but for BILOG's, which count once.
    """
    priors, estimated = ItemPriors.flat(len(names)), unknowns.estimated
    is_free = np.zeros(priors.mean.shape, dtype=bool)
    is_free[:, LOG_SLOPE], is_free[:, DIFFICULTY] = estimated.slope, estimated.difficulty
    is_free[:, LOGIT_GUESSING], is_free[:, LOGIT_CEILING] = estimated.guessing, estimated.ceiling
    is_pooled, weight = np.zeros(is_free.shape, dtype=bool), np.ones(len(names)) if stated == "bilog" else weight
    if stated != "none":
        stated = stated if isinstance(stated, PriorOptions) else BILOG if stated == "bilog" else PriorOptions()
        _fill_stated(priors, stated, is_free, n_options)
        priors.precision[unknowns.repeats_a_slope, LOG_SLOPE, LOG_SLOPE] = 0
        priors.limit_weight[:] *= n_responses
        for term, prior in ((LOG_SLOPE, stated.log_slope), (DIFFICULTY, stated.difficulty)):
            is_pooled[:, term] = (prior == "estimated") & (priors.precision[:, term, term] > 0)
    if informative is not None:
        is_pooled &= ~_fill_informative(priors, informative, names, is_free)
    for term in (LOGIT_GUESSING, LOGIT_CEILING):
        has_no_prior = (priors.beta[:, term].sum(axis=1) == 0) & (priors.precision[:, term, term] == 0)
        priors.beta[has_no_prior, term] = _BARRIER
    priors.beta[~is_free] = 0
    priors = priors.times(weight)
    return PooledPriors(priors, np.where(is_pooled, sets[:, None], -1), weight) if is_pooled.any() else priors


def as_stated(priors: ItemPriors | PooledPriors) -> ItemPriors:
    """Before any centre is estimated."""
    return priors.stated if isinstance(priors, PooledPriors) else priors


def starting_guessing(priors: ItemPriors) -> Floats:
    """Each c starts at the mode of its beta prior, if that has any weight."""
    beta = priors.beta[:, LOGIT_GUESSING]
    return np.where(beta[:, 0] >= 1, beta[:, 0] / np.maximum(beta.sum(axis=1), 1), USUAL_GUESSING)


def _fill_stated(priors: ItemPriors, stated: PriorOptions, is_free: Booleans, n_options: Floats) -> None:
    normals = {
        LOG_SLOPE: (0.0, USUAL_SLOPE_SD) if stated.log_slope == "estimated" else stated.log_slope,
        LOGIT_GUESSING: stated.logit_guessing,
        LOGIT_CEILING: stated.logit_ceiling,
        DIFFICULTY: BILOG.difficulty if stated.difficulty == "estimated" else stated.difficulty,
    }
    for term, normal in normals.items():
        if isinstance(normal, tuple):
            mean, sd = normal
            priors.mean[:, term], priors.precision[:, term, term] = mean, is_free[:, term] / sd**2
    priors.mean[:, LOG_SLOPE] += np.log(NAEP_D)
    if stated.max_slope != "none":
        priors.max_log_slope[:] = np.log(NAEP_D * stated.max_slope)
        priors.limit_weight[:] = _LIMIT_WEIGHT * is_free[:, LOG_SLOPE]
    if stated.logit_guessing is None:
        mode = np.where(n_options > 1, 1 / n_options, USUAL_GUESSING)
        priors.beta[:, LOGIT_GUESSING] = stated.guessing_weight * np.column_stack([mode, 1 - mode])
    if stated.logit_ceiling is None:
        priors.beta[:, LOGIT_CEILING] = stated.ceiling_weight * np.array([stated.ceiling, 1 - stated.ceiling])


def _fill_informative(priors: ItemPriors, informative: NormalPrior, names: NDArray[Any], is_free: Booleans) -> Booleans:
    """Return which terms of which items it has replaced."""
    terms, is_replaced = np.array([LOG_SLOPE, DIFFICULTY, LOGIT_GUESSING]), np.zeros(is_free.shape, dtype=bool)
    rows = {name: row for row, name in enumerate(informative.names)}
    centres, covariances = informative.mean + np.array([np.log(informative.D), 0, 0]), informative.covariances
    for j in np.flatnonzero(np.array([name in rows for name in names]) & is_free.any(axis=1)):
        row = rows[names[j]]
        used = is_free[j, terms] & np.isfinite(centres[row])
        priors.mean[j, terms[used]] = centres[row, used]
        priors.precision[j][np.ix_(terms[used], terms[used])] = _inverse(covariances[row][np.ix_(used, used)])
        priors.beta[j, terms[used]], is_replaced[j, terms[used]] = 0, True
    return is_replaced


def _inverse(covariance: Floats) -> Floats:
    if not np.isfinite(covariance).all() or np.linalg.eigvalsh(covariance).min(initial=1) <= 1e-10:
        raise InputError(
            f"The prior's covariance {covariance.round(4).tolist()} is not positive definite. Build it from more items."
        )
    return np.linalg.inv(covariance)
