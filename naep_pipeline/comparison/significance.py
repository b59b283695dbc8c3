"""Two-sided t tests, and their adjustment for the size of a family."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from naep_pipeline._core.alignment import aligned
from naep_pipeline._core.compiled import Floats
from naep_pipeline.estimation.options import Adjustment
from naep_pipeline.estimation.rules import EXTREME_PERCENTAGE
from naep_pipeline.estimation.variance import critical_t, pooled_df, two_sided_p


def independent_test(
    estimate_a: ArrayLike,
    se_a: ArrayLike,
    df_a: ArrayLike,
    estimate_b: ArrayLike,
    se_b: ArrayLike,
    df_b: ArrayLike,
    added_variance: ArrayLike = 0.0,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """Test a minus b for independent samples, such as two years.

    The variance is `V = se_a² + se_b² + added_variance`, on `V² / (se_a⁴ / df_a + se_b⁴ / df_b)` degrees of freedom.

    Parameters
    ----------
    estimate_a, se_a, df_a, estimate_b, se_b, df_b : array-like
        Each side's estimates, standard errors and degrees of freedom. Series are matched by index.
    added_variance : array-like
        A variance that is taken as known exactly, such as a squared linking error.
    alpha : float
        One minus the level of the intervals.

    Returns
    -------
    DataFrame
        `difference, se, df, ci_low, ci_high, p`, under the index of the first Series.

    References
    ----------
    Welch (1947), The generalization of "Student's" problem when several different population variances are involved,
    Biometrika 34.
    """
    given = (estimate_a, se_a, df_a, estimate_b, se_b, df_b, added_variance)
    index = next((part.index for part in given if isinstance(part, pd.Series)), None)
    arrays = (np.atleast_1d(np.asarray(aligned(part, index, "a later argument"), float)) for part in given)
    a, error_a, freedom_a, b, error_b, freedom_b, added = np.broadcast_arrays(*arrays)
    df = pooled_df((error_a**2, freedom_a), (error_b**2, freedom_b), (added, np.inf))
    return pd.DataFrame(t_test(a - b, np.sqrt(error_a**2 + error_b**2 + added), df, alpha), index)


@np.errstate(divide="ignore", invalid="ignore")
def t_test(difference: Floats, se: Floats, df: Floats, alpha: float) -> dict[str, Floats]:
    """The columns of a two-sided test against zero, with the interval at `1 - alpha`."""
    half = critical_t(df, alpha) * se
    interval = {"ci_low": difference - half, "ci_high": difference + half}
    return {"difference": difference, "se": se, "df": df, **interval, "p": two_sided_p(difference, se, df)}


def adjust_within_families(
    tests: pd.DataFrame, method: Adjustment = "benjamini-hochberg", alpha: float = 0.05
) -> pd.DataFrame:
    """Adjust p-values for the size of their family.

    In a family of m, the k-th smallest p is multiplied by `m / k` (Benjamini-Hochberg), by that times `Σ_{i ≤ m} 1 / i`
    (Benjamini-Yekutieli), or by m (Bonferroni). It is then lowered to the least product of any larger p.

    Parameters
    ----------
    tests : DataFrame
        With the columns `p` and `family`. A row without p is in no family.
    method : {"benjamini-hochberg", "benjamini-yekutieli", "bonferroni", "none"}
        The adjustment.
    alpha : float
        The level of the tests.

    Returns
    -------
    DataFrame
        `tests`, with `p_adjusted` and `significant`.

    References
    ----------
    Benjamini and Hochberg (1995), Controlling the false discovery rate, Journal of the Royal Statistical Society B 57.

    Benjamini and Yekutieli (2001), The control of the false discovery rate in multiple testing under dependency,
    Annals of Statistics 29.
    """
    p, family = tests["p"].to_numpy(float), pd.factorize(tests["family"], use_na_sentinel=False)[0]
    order = np.flatnonzero(~np.isnan(p))
    order = order[np.lexsort((-p[order], family[order]))]  # each family from its largest p down
    family = family[order]
    sizes = np.bincount(family)
    size, rank = sizes[family], np.cumsum(sizes)[family] - np.arange(len(order))
    factor = {
        "benjamini-hochberg": size / rank,
        "benjamini-yekutieli": size / rank * np.cumsum(1 / np.arange(1, len(order) + 1))[size - 1],
        "bonferroni": size,
        "none": 1,
    }[method]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = pd.Series(np.minimum(p[order] * factor, 1)).groupby(family).cummin()
    return tests.assign(p_adjusted=adjusted, significant=adjusted <= alpha)


def testable(estimates: pd.DataFrame) -> pd.Series:
    """Find the rows of an estimates table that may enter a test.

    Parameters
    ----------
    estimates : DataFrame
        With the columns `se` and `flag`.

    Returns
    -------
    Series
        True for a row that has a standard error and is no extreme percentage.
    """
    return (estimates["se"] > 0) & ~estimates["flag"].fillna("").astype(str).str.contains(EXTREME_PERCENTAGE)
