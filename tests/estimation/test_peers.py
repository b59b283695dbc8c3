"""Agreement with EdSurvey on the NAEP Primer, and with R's survey and mitools for every design."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from naep_pipeline.comparison import tabulate
from naep_pipeline.data import Columns, DataOptions, DesignOptions, Sample, read_assessment
from naep_pipeline.estimation import ReportOptions
from tests.estimation.samples import assessment_of, row

REFERENCE = Path(__file__).parents[1] / "reference"


@pytest.fixture(scope="module")
def primer(shared):
    spec = tomllib.loads((shared / "specs/primer-official-values.toml").read_text())
    report = ReportOptions(**spec["report"], regressions=[{"predictors": ["DSEX", "B017451"]}])
    design, data = (
        DesignOptions(**spec["design"]),
        DataOptions.model_validate(spec["data"], context={"folder": shared / "specs"}),
    )
    values = {scale: own["plausible_values"] for scale, own in spec["scales"].items()}
    assessment = read_assessment(data, design, None, Columns(report.variables, plausible_values=values))
    return assessment, tabulate(assessment.supplied_values, assessment, design, report)


def beside(shared, name, table, keys):
    reference = pd.read_csv(shared / f"reference/primer-edsurvey-{name}.csv")
    return reference.merge(
        table, how="left", on=["scale", "variable", "group", "statistic", *keys], suffixes=("_r", "")
    )


def test_estimates_match_edsurvey(shared, primer):
    both = beside(shared, "estimates", primer[1]["estimates"], []).query("statistic != 'sd'")
    np.testing.assert_allclose(both[["estimate", "se"]], both[["estimate_r", "se_r"]], rtol=0, atol=1e-9)


def test_sds_differ_from_edsurvey_only_by_its_divisor(shared, primer):
    """EdSurvey puts n/(n - 1) into the full sample's SD but not into the replicates', which inflates its SE."""
    assessment, tables = primer
    weights = np.column_stack([assessment.sample.weight, assessment.sample.replicate_weights])
    for cell in beside(shared, "estimates", tables["estimates"], []).query("statistic == 'sd'").itertuples():
        members = (assessment.students[cell.variable] == cell.group).to_numpy()
        x, w = assessment.supplied_values[cell.scale][members], weights[members] / weights[members].sum(axis=0)
        sds = np.sqrt((x**2).T @ w - (x.T @ w) ** 2)
        for factor, expected in [(1, (cell.estimate, cell.se)), (cell.n / (cell.n - 1), (cell.estimate_r, cell.se_r))]:
            full = sds[:, 0] * np.sqrt(factor)
            se = np.sqrt(((sds[0, 1:] - full[0]) ** 2).sum() + 1.2 * full.var(ddof=1))
            assert (full.mean(), se) == pytest.approx(expected, abs=1e-8)


def test_gaps_match_edsurvey(shared, primer):
    both, columns = beside(shared, "gaps", primer[1]["comparisons"], ["versus"]), ["difference", "se", "df", "p"]
    np.testing.assert_allclose(both[columns], both[[f"{column}_r" for column in columns]], rtol=0, atol=1e-8)


def test_regression_matches_edsurvey(shared, primer):
    reference = pd.read_csv(shared / "reference/primer-edsurvey-regression.csv").iloc[:, 1:]
    ours = primer[1]["regressions"][["estimate", "se", "t", "df", "p"]]
    np.testing.assert_allclose(ours, reference, rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "options", "columns"),
    [
        ("jk2", {"method": "jk2"}, {"stratum": "stratum", "unit": "unit"}),
        ("jk2", {"method": "jk2"}, {"stratum": "stratum", "school": "school"}),
        ("jk2-full", {"preset": "timss"}, {"stratum": "stratum", "unit": "unit"}),
        ("jk1", {}, {"school": "school"}),
        ("jk1-stratified", {"method": "jk1"}, {"stratum": "region", "unit": "school"}),
        ("jk1", {"method": "jk1"}, None),
        ("brr", {"method": "brr"}, None),
        ("fay", {"method": "fay", "fay_factor": 0.3}, None),
        ("bootstrap", {"method": "bootstrap"}, None),
    ],
)
def test_each_design_matches_survey_with_mitools(name, options, columns):
    students = pd.read_csv(REFERENCE / "survey_students.csv", dtype={"sex": "category"})
    weight = students["weight"].to_numpy()
    if columns:
        sample = Sample(weight, **{key: students[column].to_numpy() - 1 for key, column in columns.items()})
    else:
        factors = pd.read_csv(REFERENCE / "survey_factors.csv", index_col="school").filter(like=f"{name}_")
        sample = Sample(weight, factors.loc[students["school"]].to_numpy() * weight[:, None])
    model = {"predictors": ["sex"], "continuous": ["books"]}
    report = ReportOptions(
        by=["sex"],
        achievement_levels={"high": 260},
        regressions=[model | {"name": "linear"}, model | {"name": "logistic", "at_or_above": "high"}],
        correlations=[{"continuous": ["books"], "by": ["sex"]}],
    )
    values = {"math": students.filter(like="pv").to_numpy()}
    design = DesignOptions(**options) if "preset" in options else DesignOptions(**options, standard_errors="replicated")
    tables = tabulate(values, assessment_of(students, sample), design, report)
    others = {
        "difference": row(tables["comparisons"], statistic="mean").rename({"difference": "estimate"}),
        "correlation": row(tables["correlations"], group="girl"),
        "linear": row(tables["regressions"], model="linear", term="sex = girl"),
        "logistic": row(tables["regressions"], model="logistic", term="books"),
    }
    expected = pd.read_csv(REFERENCE / "survey_results.csv").query("design == @name")
    assert len(expected) == 9
    for statistic, estimate, se in expected[["statistic", "estimate", "se"]].to_numpy():
        ours = others[statistic] if statistic in others else row(tables["estimates"], group="girl", statistic=statistic)
        assert (ours["estimate"], ours["se"]) == pytest.approx((estimate, se), abs=1e-8), statistic
