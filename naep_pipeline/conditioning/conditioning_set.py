"""The conditioning stage: contrasts, less the useless ones, with all but the key variables reduced to components."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from naep_pipeline._core.alignment import aligned, rows_for
from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.drawn import Held
from naep_pipeline._core.errors import InputError
from naep_pipeline._core.summary import Summarised
from naep_pipeline._core.weights import relative_weights
from naep_pipeline.conditioning.candidates import Candidates
from naep_pipeline.conditioning.contrasts import Block, Term, code_contrasts, spell_out
from naep_pipeline.conditioning.options import ConditioningOptions
from naep_pipeline.conditioning.reduction import lasso_selection, principal_axes, sweep
from naep_pipeline.data import expand
from naep_pipeline.parallel import chunks, map_threads, thread_count, threads

_STUDENTS_A_PIECE = 2_200


@dataclass(frozen=True, eq=False, repr=False)
class ConditioningSet(Summarised):
    """The predictors of one population's latent regression.

    Attributes
    ----------
    predictors : ndarray
        `(n_students, n_predictors)`: the intercept, the direct contrasts (centred), then the components.
    names : list of str
        Of each predictor.
    n_direct : int
        The number of direct contrasts, plus 1 for the intercept.
    is_group : ndarray
        Which predictors mark a reporting group.
    contrasts : DataFrame
        Every contrast, its `role` (or why it was dropped), and its R² on the components.
    variance_retained : float
        The share of the other contrasts' variance that the components hold.
    background : DataFrame or None
        The variables that were coded, whose index names the students.
    held : Held or None
        The variables and crossings that tables may be made of.
    candidates : Candidates or None
        The contrasts that were reduced, of which the regression may promote some.
    """

    predictors: Floats
    names: list[str]
    n_direct: int
    is_group: Booleans
    contrasts: pd.DataFrame
    variance_retained: float
    background: pd.DataFrame | None = None
    held: Held | None = None
    candidates: Candidates | None = None

    def to_frame(self) -> pd.DataFrame:
        """The predictors, with a row for each student."""
        index = None if self.background is None else self.background.index
        return pd.DataFrame(self.predictors, index, self.names)

    def in_order_of(self, students: pd.Index) -> Self:
        """The same set, with its rows in these students' order."""
        if self.background is None:
            return self
        rows = rows_for(self.background.index, students, "the conditioning set")
        if rows is None:
            return self
        predictors, background = self.predictors[rows], self.background.iloc[rows]
        candidates = self.candidates and self.candidates.select(rows)
        return replace(self, predictors=predictors, background=background, candidates=candidates)

    def _summary(self) -> str:
        return f"{len(self.predictors):,} students, {len(self.names):,} predictors"

    def _main_table(self) -> pd.DataFrame:
        return self.contrasts


@threads()
def build_conditioning_set(
    background: pd.DataFrame,
    options: ConditioningOptions | None = None,
    *,
    weights: ArrayLike | None = None,
    key_terms: Sequence[str | Term] = (),
    proxy: Floats | None = None,
) -> ConditioningSet:
    """Code and reduce the background variables of one population.

    Categories become dummies, with missing as one of them. Near-constant and collinear contrasts are dropped. The key
    variables' contrasts enter directly; the others give way to their first weighted principal components, scaled to
    variance 1, or to those that a lasso selects.

    Parameters
    ----------
    background : DataFrame
        A row for each student.
    options : ConditioningOptions, optional
        The variables, and how they are reduced.
    weights : array-like, optional
        Sampling weights. A Series is matched by index.
    key_terms : sequence of str or tuple
        The variables, and tuples of crossed variables, that tables will be made of.
    proxy : array-like, optional
        A provisional score for each student, which the lasso needs.

    Returns
    -------
    ConditioningSet
        The predictors, and what became of each contrast.

    References
    ----------
    Mislevy, Johnson and Muraki (1992), Scaling procedures in NAEP, Journal of Educational Statistics 17.
    """
    options = options or ConditioningOptions()
    weight = relative_weights(weights, background.index)
    direct_terms, other_terms, continuous = resolve_terms(background.columns, options, key_terms)
    blocks = code_contrasts(background, direct_terms + other_terms, continuous, weight)
    block_of = np.repeat(np.arange(len(blocks)), [len(block.labels) for block in blocks])
    is_direct = np.array([block.term in direct_terms for block in blocks], dtype=bool)[block_of]
    is_dummy = np.array([block.value is None for block in blocks], dtype=bool)[block_of]
    pieces = chunks(len(weight), _STUDENTS_A_PIECE)
    mean, covariance, count = _moments(blocks, weight, pieces)

    is_rare = is_dummy & (count < options.min_students)
    role = np.where(is_direct, "direct", "component").astype(object)
    role[is_rare & ~is_direct] = "near-constant"
    role[covariance.diagonal() < 1e-12] = "constant"
    varying = np.flatnonzero((role == "direct") | (role == "component"))
    sd = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    correlation = covariance / sd / sd[:, None]
    role[varying[~sweep(correlation[np.ix_(varying, varying)], options.collinearity)]] = "collinear"
    direct, reduced = np.flatnonzero(role == "direct"), np.flatnonzero(role == "component")

    def project(loadings: Floats) -> Floats:
        """The intercept, the direct contrasts, and these combinations of the others."""
        out = np.ones((len(weight), 1 + len(direct) + loadings.shape[1]))
        padded = np.zeros((len(mean), loadings.shape[1]))
        padded[reduced] = loadings

        def fill(rows: slice) -> None:
            contrasts = spell_out(blocks, rows)
            out[rows, 1 : 1 + len(direct)] = contrasts[direct].T - mean[direct]
            out[rows, 1 + len(direct) :] = contrasts.T @ padded - mean @ padded

        map_threads(fill, pieces)
        return out

    labels = np.array([label for block in blocks for label in block.labels], dtype=object)
    most_components = int(options.max_components_per_student * np.count_nonzero(weight))
    explained, retained = np.full(len(role), np.nan), np.nan
    if not len(reduced):
        predictors, names = project(np.zeros((0, 0))), []
    elif options.reduction == "lasso":
        if proxy is None:
            raise InputError('reduction = "lasso" needs a provisional score for each student. Pass `proxy`.')
        leading, others = np.hsplit(project(np.diag(1 / sd[reduced])), [1 + len(direct)])
        scores = np.asarray(aligned(proxy, background.index, "proxy"))
        chosen = lasso_selection(others, leading, scores, weight, most_components)
        role[reduced] = np.where(chosen, "selected", "not selected")
        predictors, names = np.hstack([leading, others[:, chosen]]), list(labels[reduced[chosen]])
    else:
        standardise = options.reduction == "correlation"
        matrix = (correlation if standardise else covariance)[np.ix_(reduced, reduced)]
        eigenvalues, eigenvectors = principal_axes(matrix, options.variance_retained, most_components)
        explained[reduced] = eigenvectors**2 @ eigenvalues / matrix.diagonal()
        retained = eigenvalues.sum() / matrix.trace()
        predictors = project(eigenvectors / np.sqrt(eigenvalues) / (sd[reduced, None] if standardise else 1))
        names = [f"pc{k + 1}" for k in range(len(eigenvalues))]

    variables = np.array([" × ".join(block.term) for block in blocks], dtype=object)[block_of]
    # The table is published, and a rare category's label could point to a student.
    shown = np.where(is_rare, variables + "=(a rare category)", labels)
    table = pd.DataFrame({"variable": variables, "contrast": shown, "role": role, "r_squared": explained})
    is_group = np.concatenate([[False], is_dummy[direct], np.zeros(len(names), dtype=bool)])
    names = ["intercept", *labels[direct], *names]
    held = held_terms(background.columns, options, key_terms)
    is_candidate = ~is_direct & ~np.isin(role, ["constant", "near-constant"])
    candidates = Candidates(blocks, mean, np.nan_to_num(explained), is_candidate) if is_candidate.any() else None
    background = background.copy(deep=False)
    return ConditioningSet(
        predictors, names, 1 + len(direct), is_group, table, float(retained), background, held, candidates
    )


def held_terms(columns: pd.Index, options: ConditioningOptions, key_terms: Sequence[str | Term]) -> Held:
    """The key terms and the direct variables, even if the options then reduce them to components as NAEP does."""
    terms = resolve_terms(columns, options.model_copy(update={"key_variables": "direct"}), key_terms)[0]
    return Held(frozenset(map(frozenset, terms)))


def resolve_terms(
    columns: pd.Index, options: ConditioningOptions, key_terms: Sequence[str | Term]
) -> tuple[list[Term], list[Term], set[str]]:
    """Return the terms that enter directly, the other terms, and the continuous variables."""
    available = list(columns)

    def named(patterns: Sequence[str], key: str) -> list[str]:
        return list(expand(list(patterns), available, where=f"[conditioning] {key}")) if patterns else []

    def with_margins(terms: Sequence[Sequence[str]], key: str) -> list[Term]:
        spelled = []
        for term in terms:
            matches = sorted(named(term, key))
            # A lone pattern stands for several variables, not for their crossing.
            spelled += [matches] if len(term) > 1 else [[name] for name in matches]
        return [part for size in (1, 2, 3, 4) for term in spelled for part in combinations(term, size)]

    continuous = named(options.continuous, "continuous")
    key = with_margins([(term,) if isinstance(term, str) else term for term in key_terms], "key variables")
    key += [(name,) for name in named(options.direct, "direct")]
    other = [(name,) for name in named(options.variables, "variables") + continuous]
    terms = list(dict.fromkeys(key + other + with_margins(options.interactions, "interactions")))
    split = len(set(key)) if options.key_variables == "direct" else 0
    return terms[:split], terms[split:], set(continuous)


def _moments(blocks: list[Block], weights: Floats, pieces: list[slice]) -> tuple[Floats, Floats, Floats]:
    """The contrasts' weighted means and covariances, and for dummies the number of students."""
    share = weights / weights.sum()

    def sums(rows: slice) -> tuple[Floats, Floats, Floats]:
        contrasts = spell_out(blocks, rows)
        first, count = contrasts @ share[rows], contrasts @ np.sign(share[rows])
        contrasts *= np.sqrt(share[rows])
        return first, contrasts @ contrasts.T, count

    totals: list[Floats] = [np.zeros(())] * 3
    for start in range(0, len(pieces), 2 * thread_count()):  # a few at a time, as each holds a square matrix
        for part in map_threads(sums, pieces[start : start + 2 * thread_count()]):
            totals = [total + addition for total, addition in zip(totals, part, strict=True)]
    mean, second, count = totals
    return mean, second - np.outer(mean, mean), count
