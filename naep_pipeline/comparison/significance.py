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
    """Test a minus b for independent samples, such as two years, on Welch-Satterthwaite degrees of freedom.

    `added_variance`, such as a squared linking error, is taken as known exactly. Series are matched by index, and the
    result has the first one's.
    """
    given = (estimate_a, se_a, df_a, estimate_b, se_b, df_b, added_variance)
    index = next((part.index for part in given if isinstance(part, pd.Series)), None)
    arrays = (np.atleast_1d(np.asarray(aligned(part, index, "a later argument"), float)) for part in given)
    a, sa, dfa, b, sb, dfb, added = np.broadcast_arrays(*arrays)
    df = pooled_df((sa**2, dfa), (sb**2, dfb), (added, np.inf))
    return pd.DataFrame(t_test(a - b, np.sqrt(sa**2 + sb**2 + added), df, alpha), index)


@np.errstate(divide="ignore", invalid="ignore")
def t_test(difference: Floats, se: Floats, df: Floats, alpha: float) -> dict[str, Floats]:
    half = critical_t(df, alpha) * se
    interval = {"ci_low": difference - half, "ci_high": difference + half}
    return {"difference": difference, "se": se, "df": df, **interval, "p": two_sided_p(difference, se, df)}


def adjust_within_families(
    tests: pd.DataFrame, method: Adjustment = "benjamini-hochberg", alpha: float = 0.05
) -> pd.DataFrame:
    """Add `p_adjusted` and `significant` to a frame with `p` and `family`. A row without p is in no family."""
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
    """Which rows of an estimates table may enter a test: those with a standard error that are not extreme."""
    return (estimates["se"] > 0) & ~estimates["flag"].fillna("").astype(str).str.contains(EXTREME_PERCENTAGE)
