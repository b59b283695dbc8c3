"""Fewer columns: SWEEP, then principal components or the lasso."""

import numpy as np

from naep_pipeline._core.compiled import Booleans, Floats

_PANEL = 64


def sweep(correlation: Floats, tolerance: float) -> Booleans:
    """Go through the columns in order, and keep each whose 1 - R² on those kept so far reaches `tolerance`."""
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
    count = min(int(np.searchsorted(values.cumsum(), share * values.sum() * (1 - 1e-12))) + 1, most, len(values))
    vectors = vectors[:, :count]
    return values[:count], vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])


def lasso_selection(candidates: Floats, direct: Floats, proxy: Floats, weights: Floats, most: int) -> Booleans:
    """The standardised candidates that a cross-validated lasso keeps for predicting `proxy`, beyond `direct`."""
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    root = np.sqrt(weights)[:, None]
    both = root * np.column_stack([proxy, candidates])
    both -= (root * direct) @ np.linalg.lstsq(root * direct, both)[0]
    folds = PredefinedSplit(np.arange(len(both)) % 5)
    lasso = LassoCV(eps=0.02, cv=folds, fit_intercept=False, tol=1e-3).fit(both[:, 1:], both[:, 0])
    size = np.abs(lasso.coef_)
    return (size > 0) & (np.argsort(np.argsort(-size, kind="stable")) < most)
