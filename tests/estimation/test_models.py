"""Regressions, correlations and user-written statistics."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from naep_pipeline._core.errors import InputError
from naep_pipeline.estimation import ReportOptions, build_replicates, correlate, estimate, estimate_statistic, regress
from tests.estimation.samples import JK2, draw, plain, row, with_group


def fitted(values, assessment, **model):
    return regress(values, assessment, JK2, ReportOptions(regressions=[model])).set_index("term")


def test_a_scale_predicts_a_background_outcome_as_in_statsmodels():
    values, assessment = draw(strata=6, values=2)
    girl = (assessment.students["sex"] == "girl").to_numpy(float)

    def slope(x, w):
        return sm.GLM(girl, sm.add_constant(x), sm.families.Binomial(), freq_weights=w).fit(tol=1e-12).params[1]

    ours = fitted(values, assessment, outcome="sex", event="girl", predictor_scales=["math"]).loc["math"]
    assert (ours["estimate"], ours["se"]) == pytest.approx(
        plain(slope, values["math"], build_replicates(assessment, JK2))
    )


def test_a_small_group_is_neither_a_coefficient_nor_recoverable_as_the_reference():
    values, assessment = draw()
    assessment = with_group(assessment, np.arange(20) * 29)
    assert fitted(values, assessment, predictors=["kind"])["suppressed"].to_dict() == {
        "intercept": False,
        "kind = rare": True,
    }
    declared = fitted(values, assessment, predictors=["kind", "sex"], reference={"kind": "rare"})
    assert declared["estimate"].isna().tolist() == [True, True, False]


def test_collinear_and_separated_terms_are_withheld_and_the_others_kept():
    values, assessment = draw()
    students = assessment.students.assign(twin=assessment.students["sex"], one=1.0)
    assessment = replace(assessment, students=students)
    twice = fitted(values, assessment, predictors=["sex", "twin"], continuous=["books"])
    once = fitted(values, assessment, predictors=["sex"], continuous=["books"])
    assert set(twice["flag"][["sex = girl", "twin = girl"]]) == {"suppressed: cannot be estimated from these students"}
    assert twice["se"]["books"] == pytest.approx(once["se"]["books"])
    assert np.isnan(fitted(values, assessment, continuous=["one"])["estimate"]["one"])

    values["math"][(students["home"] == "town").to_numpy()] = 0
    separated = fitted(values, assessment, predictors=["home"], at_or_above=250)
    assert separated["se"].isna().tolist() == [False, False, True]
    assert separated["suppressed"]["home = town"]


def test_students_without_an_answer_are_left_out_even_a_whole_jurisdiction():
    values, assessment = draw(jurisdictions=2)
    assessment.students.loc[:649, "books"] = np.nan
    report = ReportOptions(
        regressions=[{"predictors": ["sex"], "continuous": ["books"]}], correlations=[{"continuous": ["books"]}]
    )
    for table in (
        regress(values, assessment, JK2, report).query("term == 'books'"),
        correlate(values, assessment, JK2, report),
    ):
        assert table["n"].tolist() == [550, 0, 550]
        assert table["suppressed"].tolist() == [False, True, False]


def test_a_correlation_near_one_has_an_interval_below_one():
    values, assessment = draw()
    values["other"] = values["math"].copy()
    values["other"][0] += 30
    cell = correlate(values, assessment, JK2, ReportOptions(correlations=[{}])).iloc[0]
    assert cell["ci_low"] < cell["estimate"] < cell["ci_high"] < 1 < cell["estimate"] + 2 * cell["se"]


def test_a_user_written_statistic_gets_the_same_variance_and_rules():
    values, assessment = draw(strata=8)
    assessment, report = with_group(assessment, [3, 4]), ReportOptions(by=["kind"])

    def moments(students, weight):
        assert len(students) > 2
        return {"mean": np.average(students["math"], weights=weight), "books": students["books"] @ weight}

    table = estimate_statistic(moments, values, assessment, JK2, report)
    built_in = estimate(values, assessment, JK2, report).table.query("statistic == 'mean'")
    shared = ["group", "estimate", "se", "df", "n", "ci_low"]
    pd.testing.assert_frame_equal(*(own[shared].reset_index(drop=True) for own in (table.iloc[::2], built_in)))
    assert row(table, group="All", statistic="books")["imputation_variance"] == 0


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"scale": "maths"}, "Did you mean 'math'"),
        ({"predictors": ["sex"], "reference": {"sex": "Girl"}}, "Did you mean 'girl'"),
        ({"at_or_above": "basic"}, "which achievement_levels lacks"),
        ({"continuous": ["sex"]}, "read as labels"),
        ({"predictors": ["books"]}, "list it under `continuous`"),
    ],
)
def test_a_bad_model_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        fitted(*draw(), **model)


def test_a_scale_that_a_jurisdiction_did_not_take_is_suppressed_in_every_table():
    values, assessment = draw(jurisdictions=2)
    values["reading"] = draw(1, jurisdictions=2)[0]["math"]
    responses = pd.DataFrame({"M": 1.0, "R": np.where(assessment.jurisdiction == "A", 1, np.nan)})
    items = pd.DataFrame({"item": ["M", "R"], "scale": ["math", "reading"]})
    assessment = replace(assessment, items=items, responses=responses)
    models = [
        {"name": "sound", "scale": "math", "continuous": ["books"]},
        {"name": "outcome", "scale": "reading", "continuous": ["books"]},
        {"name": "predictor", "outcome": "sex", "event": "girl", "predictor_scales": ["reading"]},
    ]
    report = ReportOptions(regressions=models, correlations=[{"continuous": ["books"]}])

    def suppressed(table, *labels):
        return set(table[table["suppressed"]][["jurisdiction", *labels]].itertuples(index=False, name=None))

    regressions = regress(values, assessment, JK2, report)
    assert suppressed(regressions, "model") == {("B", "outcome"), ("B", "predictor")}
    assert regressions["suppressed"].sum() == 4
    correlations = correlate(values, assessment, JK2, report)
    assert suppressed(correlations, "first", "second") == {("B", "math", "reading"), ("B", "reading", "books")}
    estimates = estimate(values, assessment, JK2, report)
    assert suppressed(estimates.table, "scale") == {("B", "reading")}
    again = estimates.tables.point_estimates(values, assessment.sample.weight)
    np.testing.assert_allclose(again, estimates.table["estimate"])


@pytest.mark.parametrize("stage", [regress, correlate])
def test_a_report_without_models_is_refused(stage):
    with pytest.raises(InputError, match="The report has no"):
        stage(*draw(), JK2, ReportOptions())
