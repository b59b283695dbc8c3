"""Smoothed standard errors of percentiles and levels: against the real spread, and against plain NumPy."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from naep_pipeline.comparison import tabulate
from naep_pipeline.data import DesignOptions, Sample
from naep_pipeline.estimation import ReportOptions, build_replicates, estimate
from naep_pipeline.parallel import threads
from tests.estimation.samples import JK2, LEVELS, assessment_of, draw, row

STUDENTS, SCHOOLS, SAMPLES, GAP = 800, 80, 400, 0.5
CUTS = {"low": -0.5, "high": 0.8}
SCHOOL = np.arange(STUDENTS) * SCHOOLS // STUDENTS
IS_SMALL = np.arange(STUDENTS) % 5 == 0


@cache
def samples(count, reliability):
    """Each scale is one more sample: proper draws of θ ~ N(μ_group, 1), which is seen with a normal error."""
    rng, error = np.random.default_rng(count), 1 / reliability - 1
    values = np.empty((SAMPLES, STUDENTS, count))
    for members, true_mean in ((~IS_SMALL, 0), (IS_SMALL, GAP)):
        n = members.sum()
        seen = rng.normal(true_mean, np.sqrt(1 + error), (SAMPLES, n, 1))
        variance = n * seen.var(axis=1, keepdims=True) / rng.chisquare(n - 1, (SAMPLES, 1, count))
        mean, kept = rng.normal(seen.mean(axis=1, keepdims=True), np.sqrt(variance / n)), 1 - error / variance
        values[:, members] = rng.normal(mean + kept * (seen - mean), np.sqrt(kept * error))
    return {f"sample {number}": own for number, own in enumerate(values)}


def judged(method, count, reliability, **keys):
    """The standard errors' ratio to the real spread, and the coverage, of each kind of figure."""
    sample, values = Sample(np.ones(STUDENTS), None, SCHOOL // 2, SCHOOL % 2, SCHOOL), samples(count, reliability)
    if method == "jk1":
        sample = Sample(sample.weight, school=SCHOOL)
    elif method == "bootstrap":
        times = np.random.default_rng(0).multinomial(SCHOOLS - 1, np.full(SCHOOLS, 1 / SCHOOLS), 100)
        sample = Sample(sample.weight, times.T[SCHOOL] * SCHOOLS / (SCHOOLS - 1), school=SCHOOL)
    students = pd.DataFrame({"size": pd.Categorical(np.where(IS_SMALL, "small", "large"))})
    report = ReportOptions(by=["size"], percentiles=[10, 50, 90], achievement_levels=CUTS, level_scales=list(values))
    with threads(1):
        tables = tabulate(values, assessment_of(students, sample), DesignOptions(method=method, **keys), report)

    truth = pd.DataFrame(
        {
            group: {f"p{p}": norm.ppf(p / 100, mean) for p in (10, 50, 90)}
            | {f"at_or_above_{name}": 100 * norm.sf(cut, mean) for name, cut in CUTS.items()}
            for group, mean in (("large", 0), ("small", GAP))
        }
    ).eval("gap = large - small")
    gaps = tables["comparisons"].rename(columns={"difference": "estimate"}).assign(group="gap")
    rows = pd.concat([tables["estimates"], gaps]).join(truth.stack().rename("truth"), ["statistic", "group"], "inner")
    rows = rows.assign(covered=rows.eval("ci_low <= truth <= ci_high"), stated=rows["se"] ** 2)
    cells = rows.groupby(["group", "statistic"])
    figures = {"ratio": np.sqrt(cells["stated"].mean() / cells["estimate"].var()), "coverage": cells["covered"].mean()}
    return pd.DataFrame(figures).groupby(lambda cell: "percentile" if cell[1][0] == "p" else "level").mean()


@pytest.mark.parametrize(
    ("method", "count", "reliability"),
    [("jk2", 10, 0.8), ("jk2", 5, 0.999), ("fay", 10, 0.8), ("jk1", 5, 0.8), ("bootstrap", 5, 0.8)],
)
def test_errors_match_the_real_spread(method, count, reliability):
    figures = judged(method, count, reliability)
    assert figures["ratio"].between(0.9, 1.1).tolist() == [True, True]
    assert figures["coverage"].between(0.93, 0.97).tolist() == [True, True]


def test_replicated_errors_are_too_large():
    assert (judged("jk2", 10, 0.8, standard_errors="replicated")["ratio"] > 1.15).all()


@pytest.mark.parametrize("decimals", [8, -1])
@pytest.mark.parametrize(("method", "strata"), [("jk2", 12), ("fay", 20)])
def test_a_percentile_and_a_band_match_their_plain_twins(method, strata, decimals):
    values, assessment = draw(strata=strata, values=4)
    design, scores = DesignOptions(method=method), values["math"].round(decimals)
    replicates = build_replicates(assessment, design)
    w = np.column_stack([replicates.weight, replicates.weights])
    w = w / w.sum(axis=0)
    mean = scores.T @ w  # (n_values, 1 + n_replicates), as are the statistics below
    sd = np.sqrt((scores**2).T @ w - mean**2)

    def woodruff(x, share=0.25):
        points, z, reach = pd.Series(w[:, 0]).groupby(x).sum(), norm.ppf(share), 2 * len(x) ** (-1 / 3)
        lower, upper = np.interp(norm.cdf([z - reach, z + reach]), points.cumsum() - points / 2, points.index)
        percentile = np.quantile(x, share, weights=w[:, 0], method="inverted_cdf")
        below = (x <= percentile) @ w
        return percentile - (below - below[0]) * (upper - lower) / (2 * reach * norm.pdf(z))

    def shift_and_stretch(point):
        return mean - mean.mean(axis=0) + (sd - sd.mean(axis=0)) * (point - mean[:, 0].mean()) / sd[:, 0].mean()

    def level(cut):
        above = (scores >= cut).T @ w
        return 100 * np.array(
            [above, norm.pdf(norm.ppf(above[:, 0].mean())) / sd[:, 0].mean() * shift_and_stretch(cut)]
        )

    def sampling(t):
        return ((t[:, 1:] - t[:, :1]) ** 2 @ replicates.multiplier).mean()

    quartile = np.array([woodruff(x) for x in scores.T])
    twins = {"p25": (quartile, shift_and_stretch(quartile[:, 0].mean())), "at_basic": level(230) - level(270)}
    table = estimate({"math": scores}, assessment, design, ReportOptions(achievement_levels=LEVELS)).table
    for name, (own, predicted) in twins.items():
        smooth = own.mean(axis=0) + predicted
        rest, noise = (own - smooth)[:, 0], max(sampling(own) - sampling(smooth), 0) * 4 / 3
        between = np.var(smooth[:, 0] + rest * np.sqrt(max(1 - noise / rest.var(ddof=1), 0)), ddof=1)
        ours = row(table, statistic=name)[["estimate", "sampling_variance", "imputation_variance"]]
        assert tuple(ours) == pytest.approx((own[:, 0].mean(), sampling(smooth), 1.25 * between), rel=1e-7)


def test_values_that_differ_in_shape_keep_that_variance():
    _, assessment = draw(size=200)
    z = np.random.default_rng(0).standard_normal((len(assessment), 1))
    values = {"math": z + np.linspace(-0.15, 0.15, 5) * (z**2 - 1)}  # one mean and SD, but five skews
    smoothed, replicated = (
        row(estimate(values, assessment, DesignOptions(standard_errors=kind), ReportOptions()).table, statistic="p50")
        for kind in ("smoothed", "replicated")
    )
    assert smoothed["imputation_variance"] == pytest.approx(replicated["imputation_variance"], rel=0.02)


def test_smoothing_changes_only_the_errors_of_percentiles_and_levels():
    values, assessment = draw(jurisdictions=2)
    report = ReportOptions(by=["sex"], achievement_levels=LEVELS, compare=["*"], effect_sizes=True)
    smoothed, replicated = (
        tabulate(values, assessment, DesignOptions(method="jk2", standard_errors=kind), report)
        for kind in ("smoothed", "replicated")
    )
    for name, column in (("estimates", "estimate"), ("comparisons", "difference")):
        np.testing.assert_allclose(smoothed[name][column], replicated[name][column], rtol=0, atol=1e-10)
        others = smoothed[name]["statistic"].isin(["mean", "sd", "percent_of_students", "effect_size"])
        assert (smoothed[name]["se"] == replicated[name]["se"]).tolist() == others.tolist()


def test_threads_change_no_digit():
    values, assessment = draw(size=400, values=5)
    tables = []
    for count in (1, 2):
        with threads(count):
            tables.append(estimate(values, assessment, JK2, ReportOptions(achievement_levels=LEVELS)).table)
    pd.testing.assert_frame_equal(*tables, check_exact=True)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "smoothed"),
        ({"method": "fay", "percentile_intervals": "averaged"}, "smoothed"),
        ({"preset": "pisa"}, "replicated"),
        ({"sampling_variance": "first"}, "replicated"),
        ({"percentile_intervals": "standard-error"}, "replicated"),
        ({"preset": "timss", "standard_errors": "smoothed"}, "smoothed"),
    ],
)
def test_a_programmes_formula_is_kept_where_it_is_asked_for(keys, expected):
    assert build_replicates(draw()[1], DesignOptions(**keys)).design.standard_errors == expected
