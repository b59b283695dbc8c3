"""Priors on item parameters, gathered into the arrays that the M-step reads."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.calibration.options import PriorOptions
from naep_pipeline.items.cells import NAEP_D
from naep_pipeline.items.models import CEILING, GUESSING, SLOPE

DIFFICULTY = 3
_WALL = 100.0  # the weight of the slope's limit, for each response
_USUAL_GUESSING = 0.2
_BARRIER = 1e-3  # keeps a maximum-likelihood c off 0 and d off 1, for at most this much log-likelihood


@dataclass(frozen=True, eq=False)
class NormalPrior:
    """A multivariate normal prior on `(log a, b, logit c)` that replaces the default for the named items.

    mean: (n_items, 3), NaN where the default stays; covariance: (3, 3), or one for each item.
    An item takes the margin of the parameters that its model frees.
    """

    names: NDArray[Any]
    mean: Floats
    covariance: Floats
    D: float = NAEP_D

    @property
    def covariances(self) -> Floats:
        return np.broadcast_to(self.covariance, (len(self.names), 3, 3))


@dataclass(frozen=True, eq=False)
class Penalty:
    """Each item's log prior: normal in `(log α, logit c, logit d, b)`, plus beta terms in c and d.

    mean: (n_items, 4); precision: (n_items, 4, 4); beta: (n_items, 4, 2), the powers of x and 1 - x.
    wall: (n_items, 2), the limit of log α and the weight of a cubic penalty beyond it.
    """

    mean: Floats
    precision: Floats
    beta: Floats
    wall: Floats
    informative: bool


def build_penalty(
    priors: Literal["bilog", "none"] | PriorOptions,
    informative: NormalPrior | None,
    names: NDArray[Any],
    options: Floats,
    free: Booleans,
    slope_owner: Integers,
    n_responses: Floats,
) -> Penalty:
    """`options` counts each multiple-choice item's choices; `free` marks the coefficients to estimate."""
    free = free[:, : DIFFICULTY + 1]
    mean, precision, beta = np.zeros(free.shape), np.zeros((*free.shape, 4)), np.zeros((*free.shape, 2))
    wall = np.zeros((len(free), 2))
    if priors != "none":
        stated = priors if isinstance(priors, PriorOptions) else PriorOptions()
        normals = {SLOPE: stated.log_slope, DIFFICULTY: stated.difficulty}
        normals |= {GUESSING: stated.logit_guessing or "none", CEILING: stated.logit_ceiling or "none"}
        for k, normal in normals.items():
            if isinstance(normal, tuple):
                mean[:, k], precision[:, k, k] = normal[0], free[:, k] / normal[1] ** 2
        mean[:, SLOPE] += np.log(NAEP_D)
        precision[:, SLOPE, SLOPE] *= slope_owner == np.arange(len(free))  # a shared slope has one prior
        if stated.max_slope != "none":
            wall[:, 0], wall[:, 1] = np.log(NAEP_D * stated.max_slope), _WALL * n_responses * free[:, SLOPE]
        if stated.logit_guessing is None:
            mode = np.where(options > 1, 1 / options, _USUAL_GUESSING)
            beta[:, GUESSING] = stated.guessing_weight * np.column_stack([mode, 1 - mode])
        if stated.logit_ceiling is None:
            beta[:, CEILING] = stated.ceiling_weight * np.array([stated.ceiling, 1 - stated.ceiling])
    replaced = False
    if informative is not None:
        place = np.array([SLOPE, DIFFICULTY, GUESSING])
        rows = {name: row for row, name in enumerate(informative.names)}
        centres, covariances = informative.mean + np.array([np.log(informative.D), 0, 0]), informative.covariances
        for j in np.flatnonzero(np.array([name in rows for name in names]) & free.any(axis=1)):
            row = rows[names[j]]
            used = free[j, place] & np.isfinite(centres[row])
            mean[j, place[used]] = centres[row, used]
            precision[j][np.ix_(place[used], place[used])] = _inverse(covariances[row][np.ix_(used, used)])
            beta[j, place[used]] = 0
            replaced = True
    unguarded = (beta.sum(axis=2) == 0) & (np.einsum("jkk->jk", precision) == 0)
    beta[unguarded & [False, True, True, False]] = _BARRIER
    return Penalty(mean, precision, beta * free[:, :, None], wall, replaced)


def _inverse(covariance: Floats) -> Floats:
    if not np.isfinite(covariance).all() or np.linalg.eigvalsh(covariance).min(initial=1) <= 1e-10:
        raise InputError(
            f"The prior's covariance {covariance.round(4).tolist()} is not positive definite. Build it from more items."
        )
    return np.linalg.inv(covariance)
