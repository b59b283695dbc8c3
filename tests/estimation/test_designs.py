"""Strata that each jurisdiction numbers afresh, and a jackknife that deletes single students."""

import numpy as np
import pytest
from scipy.stats import norm

from naep_pipeline.comparison import tabulate
from naep_pipeline.data import DesignOptions, Sample
from naep_pipeline.estimation import ReportOptions, build_replicates, estimate
from tests.estimation.samples import JK2, assessment_of, draw, row, with_group, with_sample


def in_score_order(values, assessment):
    """Unit 1 is the better school of each stratum."""
    school = assessment.sample.school
    means = np.bincount(school, values["math"][:, 0]).reshape(-1, 2)
    return with_sample(assessment, unit=(school % 2 == means.argmax(axis=1)[school // 2]).astype(int))


@pytest.mark.parametrize("numbering", ["as drawn", "score order", "running on"])
def test_independent_jurisdictions_add_their_variances_however_units_are_numbered(numbering):
    values, assessment = draw(jurisdictions=3)
    if numbering == "score order":
        assessment = in_score_order(values, assessment)
    elif numbering == "running on":
        assessment = with_sample(assessment, stratum=assessment.sample.school // 2)
    tables = tabulate(values, assessment, JK2, ReportOptions())
    own = tables["estimates"].query("statistic == 'mean'").set_index("jurisdiction")
    test = row(tables["comparisons"], group="A", versus="B", statistic="mean")
    assert test["se"] == pytest.approx(np.hypot(own["se"]["A"], own["se"]["B"]))
    assert own["sampling_variance"]["All"] == pytest.approx(own["sampling_variance"][1:].sum() / 9, rel=0.1)


def test_many_strata_share_replicates_without_adding_up_their_contrasts():
    values, assessment = draw(strata=60, size=6, jurisdictions=8)
    assessment = in_score_order(values, assessment)
    assert build_replicates(assessment, JK2).weights.shape[1] == 60
    variances = estimate(values, assessment, JK2, ReportOptions()).table.query("statistic == 'mean'")[
        "sampling_variance"
    ]
    assert variances.iloc[0] == pytest.approx(variances.iloc[1:].sum() / 64, rel=0.5)  # in step, 5 times that


def test_regions_of_one_sample_and_a_programmes_jurisdictions_keep_their_shared_strata():
    _, assessment = draw(jurisdictions=2)
    sample = assessment.sample.select(slice(600))
    regions = assessment_of(assessment.students[:600], sample, np.array(["A", "B"])[sample.unit])
    assert build_replicates(regions, JK2).weights.shape[1] == 12
    assert build_replicates(assessment, DesignOptions(preset="naep")).weights.shape[1] == 12
    assert build_replicates(assessment, DesignOptions(method="jk2", shared_strata=True)).weights.shape[1] == 12
    assert build_replicates(assessment, JK2).weights.shape[1] == 24


@pytest.mark.parametrize("size", [1, 2])
def test_percentile_errors_are_valid_when_a_replicate_deletes_a_student_or_two(size):
    n, shares, students = 400, np.array([0.1, 0.25, 0.5, 0.75, 0.9]), draw()[1].students[:400]
    truth, errors, covered = norm.ppf(shares, 250, 50), [], []
    for seed in range(60):
        scores = np.random.default_rng(seed).normal(250, 50, (n, 1)).repeat(2, axis=1)
        assessment = assessment_of(students, Sample(np.ones(n), unit=np.arange(n) // size))
        table = estimate({"math": scores}, assessment, DesignOptions(method="jk1"), ReportOptions()).table[2:]
        np.testing.assert_array_equal(table["estimate"], np.quantile(scores[:, 0], shares, method="inverted_cdf"))
        errors.append(table["se"] * norm.pdf(truth, 250, 50) / np.sqrt(shares * (1 - shares) / n))
        covered.append((table["ci_low"] < truth) & (truth < table["ci_high"]))
    assert np.mean(errors, axis=0) == pytest.approx(1, abs=0.1)
    assert 0.4 < np.min(errors) < np.max(errors) < 2
    assert np.mean(covered) > 0.91


def test_a_standard_error_that_is_one_students_result_is_withheld():
    values, assessment = draw(strata=2, size=100)
    assessment = with_sample(with_group(assessment, slice(101)), school=np.arange(400) // 10)
    mean = row(estimate(values, assessment, JK2, ReportOptions(by=["kind"])).table, group="rare", statistic="mean")
    assert np.isnan(mean["se"])
    assert "would reveal the few students of one sampling unit" in mean["flag"]
