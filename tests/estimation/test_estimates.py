from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from naep_pipeline._core.errors import InputError
from naep_pipeline.data import DesignOptions
from naep_pipeline.estimation import ReportOptions, Tables, build_replicates, estimate
from naep_pipeline.estimation.variance import wilson_interval
from tests.estimation.samples import JK2, LEVELS, draw, mean_of, plain, row, with_sample


def percentile(p):
    return lambda x, w: np.quantile(x, p / 100, weights=w, method="inverted_cdf")


TWINS = {
    "mean": lambda x, w: np.average(x, weights=w),
    "sd": lambda x, w: np.sqrt(np.cov(x, aweights=w, ddof=0)),
    "p0.5": percentile(0.5),
    "p50": percentile(50),
    "p99.9": percentile(99.9),
    "at_or_above_proficient": lambda x, w: 100 * np.average(x >= 270, weights=w),
    "below_basic": lambda x, w: 100 * np.average(x < 230, weights=w),
    "at_basic": lambda x, w: 100 * np.average((x >= 230) & (x < 270), weights=w),
}


@settings(max_examples=20)
@given(
    seed=st.integers(0, 999),
    method=st.sampled_from(["jk2", "jk2-full", "jk1", "brr", "fay"]),
    strata=st.sampled_from([7, 20]),
    tied=st.booleans(),
)
def test_every_statistic_matches_its_plain_twin(seed, method, strata, tied):
    values, assessment = draw(seed, strata, size=600 // strata, jurisdictions=2, values=2)
    scores = values["math"].round() if tied else values["math"]
    if tied:
        assessment = with_sample(assessment, weight=np.ones(len(assessment)))
    design = DesignOptions(method=method, standard_errors="replicated")
    report = ReportOptions(by=["home", "sex"], percentiles=[99.9, 0.5, 50], achievement_levels=LEVELS)
    table, replicates = (
        estimate({"math": scores}, assessment, design, report).table,
        build_replicates(assessment, design),
    )
    place = ["All", "B"][seed % 2]
    members = (assessment.students["sex"] == "girl").to_numpy() & (
        (assessment.jurisdiction == place) | (place == "All")
    )
    own = replace(replicates, weight=replicates.weight[members], weights=replicates.weights[members])
    cell = table.query("jurisdiction == @place and group == 'girl'").set_index("statistic")
    for name, twin in TWINS.items():
        expected = plain(twin, scores[members], own)
        assert (cell["estimate"][name], np.nan_to_num(cell["se"][name])) == pytest.approx(expected, abs=1e-8), name


def test_percentiles_are_keyed_by_number_and_never_decrease():
    table = estimate(*draw(), JK2, ReportOptions(percentiles=[50, 5, 25, 5])).table
    percentiles = table[table["statistic"].str.startswith("p")]
    assert percentiles["statistic"].tolist() == ["p5", "p25", "p50"]
    assert percentiles["estimate"].is_monotonic_increasing


def test_shares_leave_out_excluded_groups_and_add_up_within_the_first_variable():
    values, assessment = draw()
    report = ReportOptions(by=["h*"], cross=[["sex", "home"]], exclude_groups=["Farm", 9])
    table = estimate(values, assessment, JK2, report).table
    shares = table.query("statistic == 'percent_of_students'").set_index("group")["estimate"]
    assert list(shares.index) == ["city", "town", "boy | city", "boy | town", "girl | city", "girl | town"]
    np.testing.assert_allclose(shares.to_numpy().reshape(3, 2).sum(axis=1), 100)
    assert row(table, group="All", statistic="mean")["n"] == len(assessment)
    members = (assessment.students[["sex", "home"]] == ["girl", "town"]).all(axis=1).to_numpy()
    expected = plain(mean_of(members), values["math"], build_replicates(assessment, JK2))
    assert tuple(row(table, group="girl | town", statistic="mean")[["estimate", "se"]]) == pytest.approx(expected)


def test_levels_apply_to_the_composite_or_to_the_scales_named():
    values, assessment = draw()
    values |= {"reading": values["math"][:, :2]}
    with pytest.raises(InputError, match="level_scales must name a scale"):
        estimate(values, assessment, JK2, ReportOptions(achievement_levels=LEVELS))
    values |= {"composite": values["math"]}
    for named, expected in [(None, "composite"), (["reading"], "reading")]:
        table = estimate(values, assessment, JK2, ReportOptions(achievement_levels=LEVELS, level_scales=named)).table
        assert row(table, statistic="at_basic")["scale"] == expected


def test_wilson_limits_match_statsmodels_at_the_effective_sample_size():
    percent, size = np.array([0.0, 4, 50, 100]), np.array([80, 50, 20, 80])
    limits = wilson_interval(percent, np.sqrt(percent * (100 - percent) / size), np.full(4, 80), 1.959963984540054)
    expected = proportion_confint(percent * size / 100, size, method="wilson")
    np.testing.assert_allclose(limits, 100 * np.array(expected), atol=1e-9)


def test_degrees_of_freedom_follow_the_values_where_their_variance_dominates():
    values, assessment = draw(strata=40)
    shifted = estimate({"math": values["math"] + np.array([-50, 0, 50])}, assessment, JK2, ReportOptions()).table
    assert shifted["df"][0] == pytest.approx(2, abs=0.01)
    flat = estimate({"math": np.tile([1.0, 2, 4], (len(assessment), 1))}, assessment, JK2, ReportOptions()).table
    assert (flat["sampling_variance"][0], flat["df"][0]) == (0, 2)


def test_default_intervals_cover_with_few_strata():
    tables = [estimate(*draw(seed, strata=6, size=8), JK2, ReportOptions(percentiles=[])).table for seed in range(400)]
    covered = np.mean([table["ci_low"][0] < 250 < table["ci_high"][0] for table in tables])
    assert covered == pytest.approx(0.95, abs=0.03)  # 2.7 binomial standard errors


def test_point_estimates_follow_the_rows_of_the_table():
    values, assessment = draw(jurisdictions=2)
    report = ReportOptions(cross=[["sex", "home"]], achievement_levels=LEVELS, min_students=100)
    weight, others = assessment.sample.weight[::-1], {"math": values["math"][:, :2] + 3}
    expected = estimate(others, with_sample(assessment, weight=weight), JK2, report).table["estimate"]
    assert expected.isna().any()
    np.testing.assert_allclose(Tables(values, assessment, JK2, report).point_estimates(others, weight), expected)


def test_the_options_list_the_terms_that_a_model_must_hold():
    report = ReportOptions(
        by=["a*"],
        gaps=[{"variable": "sex", "group": "boy", "versus": "girl", "across": "home"}],
        regressions=[{"predictors": ["a2"], "continuous": ["books"]}],
    ).expanded(["a10", "a2", "b"])
    assert report.terms == [("a2",), ("a10",), ("home",), ("sex",), ("books",), ("home", "sex")]
    assert (report.variables, report.continuous) == (["a2", "a10", "home", "sex", "books"], ["books"])


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"by": ["sexx"]}, "Did you mean 'sex'"),
        ({"aggregates": {"North": ["A", "Q"]}}, "lists 'Q', which is not a jurisdiction"),
        ({"aggregates": {"A": ["B"]}}, "already names a jurisdiction"),
        ({"by": ["books"]}, "12,000 groups, and the limit is 10,000"),
    ],
)
def test_a_bad_report_is_refused(report, message):
    with pytest.raises(InputError, match=message):
        estimate(*draw(size=250, jurisdictions=2), JK2, ReportOptions(**report))


def test_missing_or_misshapen_values_are_refused():
    values, assessment = draw()
    with pytest.raises(InputError, match="one row for each of the 600 students"):
        estimate({"math": values["math"].T}, assessment, JK2, ReportOptions())
    values["math"][:7, 1] = np.nan
    with pytest.raises(InputError, match="7 students lack plausible values of math"):
        estimate(values, assessment, JK2, ReportOptions())


def test_a_variable_that_nobody_answered_adds_no_rows():
    values, assessment = draw()
    blank = assessment.students.assign(blank=pd.Categorical([None] * len(assessment)))
    table = estimate(values, replace(assessment, students=blank), JK2, ReportOptions(by=["blank", "sex"])).table
    assert set(table["variable"]) == {"All", "sex"}


def test_a_replicated_percentiles_interval_comes_from_replicates_averaged_over_the_values():
    values, assessment = draw(values=5)
    replicates = build_replicates(assessment, JK2)
    weights = np.column_stack([replicates.weight, replicates.weights])
    each = np.array([np.quantile(values["math"], 0.1, axis=0, weights=w, method="inverted_cdf") for w in weights.T])
    variance = ((each[1:] - each[0]).mean(axis=1) ** 2).sum() + 1.2 * each[0].var(ddof=1)
    design = DesignOptions(method="jk2", degrees_of_freedom="replicates", standard_errors="replicated")
    smooth, usual = (
        estimate(values, assessment, design.model_copy(update={"percentile_intervals": kind}), ReportOptions())
        .table.set_index("statistic")
        .loc["p10"]
        for kind in (None, "standard-error")
    )
    t = stats.t.ppf(0.975, 12)
    assert smooth["ci_high"] - smooth["estimate"] == pytest.approx(t * np.sqrt(variance))
    assert usual["ci_high"] - usual["estimate"] == pytest.approx(t * smooth["se"])


def test_point_estimates_match_a_series_of_weights_by_index():
    values, assessment = draw()
    tables, weight = Tables(values, assessment, JK2, ReportOptions()), pd.Series(assessment.sample.weight)
    assert tables.point_estimates(values, weight[::-1])[0] == pytest.approx(
        np.average(values["math"].mean(axis=1), weights=weight)
    )
    with pytest.raises(InputError, match="599 weights for 600 students"):
        tables.point_estimates(values, weight.to_numpy()[1:])
