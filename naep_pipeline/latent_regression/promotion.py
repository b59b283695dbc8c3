"""Which of the reduced contrasts have effects that the fit has lost, and should enter unshrunk.

A normal prior suits many small effects. It flattens a large one on a single variable, above all on a single subscale,
and the components hold only part of any variable. So a first fit's residuals are score-tested against the original
contrasts (Rao, 1948), and those with evidence are promoted by forward selection.
"""

import numpy as np
from scipy.special import chdtrc, ndtri

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline.conditioning.candidates import Candidates
from naep_pipeline.latent.populations.regression import Design, RegressionStep
from naep_pipeline.latent.populations.regression.design import sums_by_code
from naep_pipeline.latent.populations.regression.effects import Equations, MixedModel
from naep_pipeline.parallel import map_threads

_EVIDENCE = 2.1  # as a normal deviate. A contrast promoted by chance costs only noise, for which the draws allow
_EVIDENCE_FOR_VARIABLE = 4.0  # with this much, a variable's other categories follow
_STUDENTS_A_CONTRAST = 100  # more contrasts would bring more noise than Σ can make way for
_MOST_PROMOTED = 100
_MOST_CATEGORIES = 8  # of a variable that is promoted whole
_SHORTLISTED = 3  # contrasts are tested exactly, for each that may be promoted
_LEAST_INFORMATION = 1e-3  # as a share of a contrast's own: with less, the model holds it already


def most_promoted(design: Design) -> int:
    """How many contrasts the sample can bear."""
    return min(int(design.weights.sum() + 0.5) // _STUDENTS_A_CONTRAST, _MOST_PROMOTED)


def promoted_contrasts(candidates: Candidates, design: Design, step: RegressionStep) -> tuple[int, ...]:
    """The contrasts to add to the model whose last `step` this is."""
    equations, room = step.equations, most_promoted(design)
    residuals = _residual_scores(design, step)
    listed = _shortlist(candidates, design, equations, residuals, _SHORTLISTED * room + _MOST_CATEGORIES)
    columns, block = candidates.columns(listed.tolist()), candidates.block_of[listed]
    score = (residuals.T * design.weights) @ columns
    information, own = _information(design, equations, columns)

    # A small variable's reference category is tested too, as the sum of the others, and promotes them all.
    families = [np.flatnonzero(block == number) for number in np.unique(block)]
    families = [members for members in families if 1 < len(members) < _MOST_CATEGORIES]
    tests = np.eye(len(listed))[[*range(len(listed)), *[0] * len(families)]]
    for test, members in zip(tests[len(listed) :], families, strict=True):
        test[:] = np.isin(np.arange(len(listed)), members)
    family_of = {int(member): members for members in families for member in members}

    chosen: list[int] = []
    least = _LEAST_INFORMATION * own
    while len(chosen) < room:
        variance = np.hstack(
            [
                np.einsum("kjj->kj", information),
                *(information[:, members[:, None], members].sum(axis=(1, 2))[:, None] for members in families),
            ]
        )
        is_open = variance[-1] > tests @ least
        evidence = np.zeros(len(tests))
        evidence[is_open] = _evidence((score @ tests.T)[:, is_open], variance[:, is_open], equations.basis)
        best = evidence.argmax()
        if evidence[best] < _EVIDENCE:
            break
        entering = np.flatnonzero(tests[best])
        if evidence[best] > _EVIDENCE_FOR_VARIABLE:
            entering = np.r_[entering, family_of.get(int(entering[0]), entering)]
        for j in entering:
            if len(chosen) < room and information[-1, j, j] > least[j]:
                slopes = information[:, j] / information[:, j, j, None]
                score -= slopes * score[:, j, None]
                information -= slopes[:, :, None] * information[:, j, None, :]
                chosen.append(int(listed[j]))
        if not np.isin(listed[entering], chosen).any():
            break
    return tuple(sorted(chosen))


def _residual_scores(design: Design, step: RegressionStep) -> Floats:
    """The students' canonical scores, less what the first fit's next step and the direct contrasts would take."""
    equations, n_direct = step.equations, design.n_direct
    n_coefficients, n_scales = design.gram.shape[0] * len(equations.basis), len(equations.basis)
    changes = np.split(step.change, [n_coefficients, n_coefficients + design.n_schools * n_scales])[:2]
    moved = design.fitted(slice(None), *(change.reshape(-1, n_scales) for change in changes))
    scores = step.scores.score @ equations.basis - moved @ np.linalg.inv(equations.basis).T * equations.reliability
    of_direct = np.linalg.lstsq(design.gram[:n_direct, :n_direct], design.direct.T @ (scores * design.weights[:, None]))
    return scores - design.direct @ of_direct[0]


def _shortlist(candidates: Candidates, design: Design, equations: Equations, residuals: Floats, count: int) -> Integers:
    """The contrasts with the most evidence by a quick test, each with the rest of a small variable."""
    weights, block_of = design.weights, candidates.block_of
    size, values = weights.sum(), np.column_stack([np.ones(len(weights)), residuals])
    sums, squares = [], []
    for block in candidates.blocks:
        weighted = weights if block.value is None else weights * block.value
        sums.append(sums_by_code(block.code, len(block.labels), weighted, values))
        squares.append(
            sums[-1][:, :1]
            if block.value is None
            else sums_by_code(block.code, len(block.labels), weighted, block.value[:, None])
        )
    totals, square = np.vstack(sums), np.vstack(squares)[:, 0]

    fitted = [model.predictor_df[design.components].sum() / max(design.n_components, 1) for model in equations.models]

    def test(totals: Floats, square: Floats, r_squared: Floats) -> Floats:
        spread = np.maximum(square - totals[:, 0] ** 2 / size, 1.0)
        variance = np.outer(equations.reliability, spread) * (1 - np.outer(fitted, r_squared))
        return _evidence(totals[:, 1:].T, variance, equations.basis)

    evidence = test(totals, square, candidates.r_squared) * candidates.is_eligible
    by_block = test(  # of the reference categories
        np.array([each.sum(axis=0) for each in sums]),
        np.array([each.sum() for each in squares]),
        np.full(len(sums), candidates.r_squared[candidates.is_eligible].mean()),
    )
    np.maximum.at(by_block, block_of, evidence)
    is_small = np.bincount(block_of, candidates.is_eligible, len(by_block))[block_of] < _MOST_CATEGORIES
    order = np.argsort(-np.where(is_small, by_block[block_of], evidence), kind="stable")
    return np.sort(order[candidates.is_eligible[order]][:count])


def _information(design: Design, equations: Equations, columns: Floats) -> tuple[Floats, Floats]:
    """`(n_directions, n_columns, n_columns)`, beyond the model's effects; and each column's own, in the last."""
    (cross, gram), by_school = design.products(columns), design.school_sums(columns)

    def in_direction(direction: tuple[float, MixedModel]) -> Floats:
        rho, model = direction
        beside_predictors = (rho * cross - rho * by_school.T @ model.school_slopes) @ model.root.T
        beside_schools = rho * by_school.T / np.sqrt(model.school_information)
        return rho * gram - beside_schools @ beside_schools.T - beside_predictors @ beside_predictors.T

    information = map_threads(in_direction, zip(equations.reliability, equations.models, strict=True))
    return np.array(information), equations.reliability[-1] * (gram.diagonal() + 1)


def _evidence(score: Floats, variance: Floats, basis: Floats) -> Floats:
    """The strongest test, as a normal deviate: of an effect on all scales alike, on any one, or of any pattern.

    score, variance: (n_directions, n_contrasts).
    """
    n_scales, variance = len(basis), np.maximum(variance, 1e-300)
    patterns = np.linalg.solve(basis, np.column_stack([np.ones(n_scales), np.eye(n_scales)])).T
    directed = (np.abs(patterns @ score) / np.sqrt(patterns**2 @ variance)).max(axis=0)
    any_pattern = -ndtri(np.maximum(chdtrc(n_scales, (score**2 / variance).sum(axis=0)), 1e-300) / 2)
    return np.maximum(directed, any_pattern)
