"""M2 (Maydeu-Olivares and Joe): whether the model reproduces the margins of items and of pairs.

A polytomous pair gives one moment, the mean product of its scores, as in Cai and Monroe's C2. Each moment is taken
over the students who answered its items, so booklets need no complete data.
"""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtrc, chndtr, chndtrinc

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline.diagnostics.fit import ScaleEvidence
from naep_pipeline.diagnostics.routing import unrepresentative_takers
from naep_pipeline.latent import Grid, ParameterMap
from naep_pipeline.parallel import chunks

_FEWEST_STUDENTS = 100  # of one margin
_MOST_MOMENTS = 6_000


def m2(evidence: ScaleEvidence) -> dict[str, object]:
    """`m2, df, p, rmsea` and RMSEA's 90% interval; or a `note` on why there is none."""
    if reason := unrepresentative_takers(evidence, within_populations=False):
        return {"note": f"no M2: {reason}"}
    items, taken = evidence.items, ~np.isnan(evidence.scores)
    together = taken.astype(np.float32) @ taken.T.astype(np.float32)
    common = np.flatnonzero(together.diagonal() >= _FEWEST_STUDENTS)
    single = [(j, j, k) for j in common for k in range(1, items.max_score[j] + 1)]
    pairs = np.argwhere(np.triu(together, 1) >= _FEWEST_STUDENTS)
    if not len(pairs):
        return {"note": f"no M2: no pair of items has {_FEWEST_STUDENTS} students"}
    if len(single) + len(pairs) > _MOST_MOMENTS:
        return {"note": f"no M2: over {_MOST_MOMENTS:,} margins"}
    moments = np.vstack([np.array(single), np.pad(pairs, ((0, 0), (0, 1)))])  # first item, second item, and score or 0

    observed, overlap = _observed(evidence, moments)
    expected, covariance, jacobian = _expected(evidence, moments)
    if len(moments) <= jacobian.shape[1]:
        return {"note": "no M2: too few items for their parameters"}
    try:
        root = np.linalg.cholesky(covariance * overlap)
    except np.linalg.LinAlgError:
        return {"note": "no M2: an item is all but constant"}
    residual, jacobian = (solve_triangular(root, part, lower=True) for part in (observed - expected, jacobian))
    basis = np.linalg.qr(jacobian).Q
    statistic, df = float(residual @ residual - ((residual @ basis) ** 2).sum()), len(moments) - jacobian.shape[1]
    bounds = [chndtrinc(statistic, df, level) if chndtr(statistic, df, 0) > level else 0 for level in (0.95, 0.05)]
    rmsea = np.sqrt(np.array([max(statistic - df, 0), *bounds]) / (df * ((1 / overlap.diagonal()).mean() - 1)))
    names = ("m2", "df", "p", "rmsea", "rmsea_low", "rmsea_high")
    return dict(zip(names, (statistic, df, chdtrc(df, statistic), *rmsea), strict=True))


def _observed(evidence: ScaleEvidence, moments: Integers) -> tuple[Floats, Floats]:
    """The moments, and the factor that turns one student's covariance of two of them into the sample's."""
    first, second, score = moments.T
    taken, weights = ~np.isnan(evidence.scores), evidence.sample.weight
    scores, single = np.floor(np.nan_to_num(evidence.scores)), np.flatnonzero(score)
    sums, size = (((part * weights) @ part.T)[first, second] for part in (scores, taken))
    sums[single] = [weights @ (scores[first[m]] == score[m]) for m in single]
    _, example, booklet = np.unique(np.packbits(taken, axis=0).T, axis=0, return_index=True, return_inverse=True)
    root, overlap = np.sqrt(np.bincount(booklet.ravel(), weights**2)), np.zeros((len(moments),) * 2)
    for part in chunks(len(example), 2_000):
        has = taken[:, example[part]]
        counted = (has[first] & has[second]) * root[part]
        overlap += counted @ counted.T
    return sums / size, overlap / size / size[:, None]


def _expected(evidence: ScaleEvidence, moments: Integers) -> tuple[Floats, Floats, Floats]:
    """The model's moments, their covariance for one student, and their derivatives by what was estimated."""
    items, fit, (first, second, score) = evidence.items, evidence.fit, moments.T
    density = fit.share @ fit.density
    probability, gradient = items.coefficients.curves(Grid(fit.grid).nodes, gradients=True)
    points = np.arange(probability.shape[1])
    mean = points @ probability
    variance = points**2 @ probability - mean**2
    given_theta = np.where(score[:, None] > 0, probability[first, score], mean[first] * mean[second])
    expected = given_theta @ density

    # The covariance has a part between values of θ, a part from a pair's two items together, and one from each item.
    covariance = ((given_theta - expected[:, None]) * density) @ (given_theta - expected[:, None]).T
    covariance[np.diag_indices(len(moments))] += (score == 0) * ((variance[first] * variance[second]) @ density)
    by_coefficient = np.zeros((*gradient.shape[:2], len(moments)))
    for j in np.unique(moments[:, :2]):
        with_item = np.flatnonzero((first == j) | (second == j))
        partner_mean, counted_score = mean[first[with_item] + second[with_item] - j], score[with_item, None, None]
        given_score = np.where(
            counted_score > 0, points[:, None] == counted_score, points[:, None] * partner_mean[:, None]
        )
        deviations = (given_score - given_theta[with_item, None]) * np.sqrt(probability[j] * density)
        deviations = deviations.reshape(len(with_item), -1)
        covariance[np.ix_(with_item, with_item)] += deviations @ deviations.T
        by_coefficient[j][:, with_item] = np.einsum("ukq,mkq->um", gradient[j] * density, given_score)

    unknowns = evidence.unknowns()
    by_parameter = ParameterMap(unknowns.parameter_numbers()).by_parameter(by_coefficient)
    centred, log_density_gradients = fit.grid - density @ fit.grid, []
    if evidence.is_fixed.any():  # the population's mean was estimated
        log_density_gradients.append(centred)
    if not unknowns.estimated.slope.all():  # and its SD
        log_density_gradients.append(centred**2 - density @ centred**2)
    by_population = [given_theta @ (density * each) for each in log_density_gradients]
    return expected, covariance, np.vstack([by_parameter[by_parameter.any(axis=1)], *by_population]).T
