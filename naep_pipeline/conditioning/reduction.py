"""Fewer columns: SWEEP, then principal components or the lasso."""

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats

_PANEL = 64


def sweep(correlation: Floats, tolerance: float) -> Booleans:
    """Go through the columns in order, and keep each whose 1 - R² on those kept so far reaches `tolerance`.

    References
    ----------
    Goodnight (1979), A tutorial on the SWEEP operator, The American Statistician 33.
    """
    size = len(correlation)
    kept, factor = np.zeros(size, dtype=bool), np.zeros((size, size))
    for start in range(0, size, _PANEL):  # a Cholesky factorisation by panels, in which a dropped column stays zero
        panel = slice(start, start + _PANEL)
        residual = correlation[panel, start:] - factor[:start, panel].T @ factor[:start, start:]
        for k, row in enumerate(residual, start):
            row = row - factor[start:k, k] @ factor[start:k, start:]
            if row[k - start] >= tolerance:
                kept[k] = True
                factor[k, start:] = row / np.sqrt(row[k - start])
    return kept


def principal_axes(matrix: Floats, share: float, most: int) -> tuple[Floats, Floats]:
    """The fewest eigenvalues that reach `share` of the trace, at most `most`, and their eigenvectors."""
    values, vectors = np.linalg.eigh(matrix)
    values, vectors = values[::-1], vectors[:, ::-1]
    needed = int(np.searchsorted(values.cumsum(), share * values.sum() * (1 - 1e-12))) + 1
    count = min(needed, most, len(values))
    vectors = vectors[:, :count]
    largest_loading = vectors[np.abs(vectors).argmax(axis=0), np.arange(count)]  # made positive, to fix each sign
    return values[:count], vectors * np.sign(largest_loading)


def lasso_selection(candidates: Floats, direct: Floats, proxy: Floats, weights: Floats, most: int) -> Booleans:
    """The standardised candidates that a cross-validated lasso keeps for predicting `proxy`, beyond `direct`.

    References
    ----------
    Tibshirani (1996), Regression shrinkage and selection via the lasso, Journal of the Royal Statistical Society B 58.
    """
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    root_weights = np.sqrt(weights)[:, None]
    weighted, weighted_direct = root_weights * np.column_stack([proxy, candidates]), root_weights * direct
    weighted -= weighted_direct @ np.linalg.lstsq(weighted_direct, weighted)[0]  # partial out the direct contrasts
    outcome, predictors = weighted[:, 0], weighted[:, 1:]
    folds = PredefinedSplit(np.arange(len(outcome)) % 5)
    size = np.abs(LassoCV(eps=0.02, cv=folds, fit_intercept=False, tol=1e-3).fit(predictors, outcome).coef_)
    rank = np.argsort(np.argsort(-size, kind="stable"))
    return (size > 0) & (rank < most)
