"""Sampling plus imputation variance, degrees of freedom and intervals: the one route for every statistic.

With t_m a statistic on plausible value m of M, and e_mr its change under replicate weight r with multiplier f_r:
`U = mean_m Σ_r f_r e_mr²`, `B = (1 + 1/M) var_m(t_m)`, and the variance of `mean_m t_m` is `U + B`.

References
----------
Rubin (1987), Multiple Imputation for Nonresponse in Surveys.

Satterthwaite (1946), An approximate distribution of estimates of variance components, Biometrics Bulletin 2.

Johnson and Rust (1992), Population inferences and variance estimation for NAEP data, Journal of Educational
Statistics 17.

Wilson (1927), Probable inference, the law of succession, and statistical inference, Journal of the American
Statistical Association 22.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import stdtr, stdtrit

from naep_pipeline._core.compiled import Booleans, Floats, Integers, kernel
from naep_pipeline.estimation.replicates import Replicates


class Columns:
    """A dataclass of equally long arrays, whose rows can be selected and stacked."""

    def __getitem__(self, rows: Integers | Booleans | slice) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of `parts`, one part after another."""
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True, eq=False)
class Variance(Columns):
    """Estimates with the parts of their variance. `imputation` includes the factor 1 + 1/M.

    `margin` is half of an interval that does not follow from `se`, and else NaN.
    """

    estimate: Floats
    sampling: Floats
    imputation: Floats
    df: Floats
    model_fitting: Floats
    item_sampling: Floats
    margin: Floats

    @property
    def se(self) -> Floats:
        """The root of the sum of the four variances."""
        return np.sqrt(self.sampling + self.imputation + self.model_fitting + self.item_sampling)


@dataclass(frozen=True, eq=False)
class Jackknives(Columns):
    """Variances from refitted models: over the replicate weights, and over groups of items, with its df."""

    students: Floats
    items: Floats
    items_df: Floats


def summarise(replicated: Floats, multiplier: Floats, terms: Integers | None = None) -> Floats:
    """Reduce one plausible value's statistics to `(3, n)`: t, `Σ f e²` and `Σ (f e²)²`.

    `replicated` is `(n_statistics, 1 + n_replicates)`, the full weight first. `terms` holds `(n, 2)` rows of it, to
    summarise the first minus the second; -1 stands for zero.
    """
    if terms is None:
        terms = np.column_stack([np.arange(len(replicated)), np.full(len(replicated), -1)])
    summary = np.empty((3, len(terms)))
    _summarise(np.ascontiguousarray(replicated), multiplier, np.ascontiguousarray(terms), summary)
    return summary


@kernel
def _summarise(replicated: Floats, multiplier: Floats, terms: Integers, summary: Floats) -> None:
    zero = np.zeros(replicated.shape[1])
    for k in range(len(terms)):
        first = replicated[terms[k, 0]]
        second = replicated[terms[k, 1]] if terms[k, 1] >= 0 else zero
        centre = first[0] - second[0]
        squares = fourths = 0.0
        for r in range(len(first) - 1):
            square = multiplier[r] * (first[r + 1] - second[r + 1] - centre) ** 2
            squares += square
            fourths += square * square
        summary[0, k], summary[1, k], summary[2, k] = centre, squares, fourths


def replicated_values(replicates: Replicates, count: int) -> int:
    """How many of the `count` plausible values give the sampling variance."""
    return 1 if replicates.design.sampling_variance == "first" else count


@np.errstate(divide="ignore", invalid="ignore")
def pool(summaries: Floats, replicates: Replicates, design_df: Floats, measured: Booleans | bool = True) -> Variance:
    """Combine the `(n_values, 3, n)` summaries of the plausible values.

    `design_df` is the most degrees of freedom that the strata or units behind each statistic can give. `measured` says
    whether the statistic depends on the plausible values.
    """
    count = len(summaries)
    used = replicated_values(replicates, count)
    by_value, squares, fourth_powers = summaries.swapaxes(0, 1)
    estimate, sampling, fourths = by_value.mean(axis=0), squares[:used].mean(axis=0), fourth_powers[:used].mean(axis=0)
    between = ((by_value - estimate) ** 2).sum(axis=0) / (count - 1)
    imputation = np.where(measured, (1 + 1 / count) * between, 0.0)
    sampling, imputation = (np.where(part < (1e-12 * estimate) ** 2, 0.0, part) for part in (sampling, imputation))

    rule = replicates.design.degrees_of_freedom
    contrasts = len(replicates.multiplier) / replicates.copies
    df = sampling**2 / fourths / replicates.copies  # Satterthwaite's
    if rule == "replicates":
        df = np.full_like(df, contrasts - (not replicates.paired))
    elif rule != "satterthwaite":
        df = df * (3.16 - 2.77 / np.sqrt(contrasts))  # Johnson and Rust's correction
    if rule == "combined":
        df = pooled_df((sampling, np.minimum(df, design_df)), (imputation, count - 1))
    df = np.where(sampling == 0, count - 1, df)
    unestimated = {"model_fitting": np.zeros_like(df), "item_sampling": np.zeros_like(df), "margin": df * np.nan}
    return Variance(estimate, sampling, imputation, np.maximum(df, 1), **unestimated)


@np.errstate(divide="ignore", invalid="ignore")
def with_total_error(variance: Variance, jackknives: Jackknives) -> Variance:
    """Add only what each jackknife finds beyond what is counted already.

    Refitting under the replicate weights measures sampling, measurement and model fitting together. Leaving out items
    measures item sampling and, since their responses go too, measurement again.
    """
    model_fitting = np.maximum(jackknives.students - variance.sampling - variance.imputation, 0)
    item_sampling = np.maximum(jackknives.items - variance.imputation, 0)
    item_df = jackknives.items_df * (item_sampling / jackknives.items) ** 2
    df = pooled_df((variance.se**2 + model_fitting, variance.df), (item_sampling, item_df))
    df = np.where(item_sampling > 0, np.maximum(df, 1), variance.df)
    return replace(variance, model_fitting=model_fitting, item_sampling=item_sampling, df=df)


@np.errstate(divide="ignore", invalid="ignore")
def pooled_df(*parts: tuple[Floats, Floats | float]) -> Floats:
    """Welch-Satterthwaite degrees of freedom of a sum of independent `(variance, df)` parts."""
    total = sum(variance for variance, _ in parts)
    return np.divide(total**2, sum(np.where(variance > 0, variance**2 / df, 0.0) for variance, df in parts))


def critical_t(df: Floats, alpha: float) -> Floats:
    """The t value that a two-sided test at level `alpha` must pass."""
    return stdtrit(df, 1 - alpha / 2)


def two_sided_p(estimate: Floats, se: Floats, df: Floats) -> Floats:
    """The p-value of a t test against zero."""
    return 2 * stdtr(df, -np.abs(estimate / se))


@np.errstate(divide="ignore", invalid="ignore")
def wilson_interval(percent: Floats, se: Floats, n: Floats, t: Floats) -> tuple[Floats, Floats]:
    """Wilson's limits at the effective sample size `min(p(1 - p)/V, n)`, in percent."""
    p = np.clip(percent / 100, 0, 1)
    size = np.where((p == 0) | (p == 1), n, np.minimum(p * (1 - p) / (se / 100) ** 2, n))
    centre, half = p + t**2 / (2 * size), t * np.sqrt(p * (1 - p) / size + t**2 / (4 * size**2))
    low, high = ((centre + sign * half) / (1 + t**2 / size) for sign in (-1, 1))
    return 100 * np.clip(low, 0, p), 100 * np.clip(high, p, 1)
