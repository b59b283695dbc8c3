"""A run on supplied plausible values and replicate weights, as on the NAEP Primer, against plain NumPy."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import hadamard

import naep_pipeline
from tests.estimation.samples import draw, row

STRATA, VALUES = 16, 5
SPEC = """
data = { students = "students.csv" }
scales = { composite = { plausible_values = "PVC*" }, geometry = { plausible_values = "PVG*" } }

[report]
by = ["sex", "home"]
exclude_groups = ["Omitted"]
achievement_levels = { basic = 230, proficient = 260, advanced = 290 }
regressions = [{ predictors = ["sex", "home"] }]

[design]
weight = "W"
replicate_weights = "RW*"
stratum = "STRATUM"
school = "SCHOOL"
"""
# The spec's keys; each stratum's change of weight by replicate; the multiplier; the values that are replicated.
DESIGNS = {
    "naep": ('method = "jk2"\nsampling_variance = "first"', np.eye(STRATA), 1, 1),
    "timss": ('preset = "timss"', np.kron(np.eye(STRATA), [1, -1]), 0.5, VALUES),
    "pisa": ('preset = "pisa"', 0.5 * hadamard(32)[1 : STRATA + 1], 1 / (32 * 0.5**2), VALUES),
}


def percentile(p):
    def first_to_reach(x, w):
        order = x.argsort()
        return x[order][np.argmax(w[order].cumsum() >= p / 100 * w.sum())]

    return first_to_reach


def at_or_above(cut):
    return lambda x, w: 100 * np.average(x >= cut, weights=w)


STATISTICS = {
    "mean": lambda x, w: np.average(x, weights=w),
    "sd": lambda x, w: np.sqrt(np.cov(x, aweights=w, ddof=0)),
    **{f"p{p}": percentile(p) for p in (10, 25, 50, 75, 90)},
    "at_or_above_basic": at_or_above(230),
    "at_or_above_proficient": at_or_above(260),
    "at_or_above_advanced": at_or_above(290),
}


@pytest.fixture(scope="module", params=DESIGNS)
def case(request, tmp_path_factory):
    keys, changes, multiplier, replicated_values = DESIGNS[request.param]
    values, assessment = draw(3, STRATA, size=40, values=VALUES)
    sample, rng = assessment.sample, np.random.default_rng(3)
    scores = {"composite": values["math"], "geometry": rng.normal(0.8 * values["math"] + 45, 12)}
    replicates = sample.weight[:, None] * (1 + changes[sample.stratum] * (2 * sample.unit[:, None] - 1))
    students = assessment.students[["sex", "home"]].astype(str)
    students.loc[rng.random(len(students)) < 0.1, "home"] = "Omitted"
    table = students.assign(W=sample.weight, STRATUM=sample.stratum, SCHOOL=sample.school)
    for stem, columns in {"RW": replicates, "PVC": scores["composite"], "PVG": scores["geometry"]}.items():
        table = table.join(pd.DataFrame(columns).rename(columns=lambda k, stem=stem: f"{stem}{k + 1}"))
    folder = tmp_path_factory.mktemp(request.param)
    table.to_csv(folder / "students.csv", index=False)
    (folder / "spec.toml").write_text(SPEC + keys)

    def pooled(statistic, scale):
        """The estimate, standard error and degrees of freedom of `statistic(x, w)`."""
        full = np.array([statistic(x, sample.weight) for x in scores[scale].T])
        again = np.array([[statistic(x, w) for w in replicates.T] for x in scores[scale].T[:replicated_values]])
        errors = again - full[:replicated_values, None]
        squares, fourths = ((errors**power).sum(axis=1).mean(axis=0) for power in (2, 4))
        se = np.sqrt(multiplier * squares + (1 + 1 / VALUES) * full.var(axis=0, ddof=1))
        johnson_rust = (3.16 - 2.77 / np.sqrt(STRATA)) * squares**2 / fourths
        df = {"naep": johnson_rust, "timss": johnson_rust / 2, "pisa": 0 * se + replicates.shape[1]}[request.param]
        return full.mean(axis=0), se, df

    return SimpleNamespace(students=students, pooled=pooled, tables=naep_pipeline.run(folder / "spec.toml").tables)


def in_group(statistic, members):
    members = members.to_numpy()
    return lambda x, w: statistic(x[members], w[members])


@pytest.mark.parametrize(("scale", "variable", "group"), [("composite", "home", "farm"), ("geometry", "sex", "girl")])
def test_estimates(case, scale, variable, group):
    members, answered = case.students[variable] == group, case.students[variable] != "Omitted"
    twins = {name: in_group(twin, members) for name, twin in STATISTICS.items()}
    twins["percent_of_students"] = lambda x, w: 100 * w[members].sum() / w[answered].sum()
    for name, twin in twins.items():
        if scale == "composite" or not name.startswith("at_"):
            ours = row(case.tables["estimates"], scale=scale, group=group, statistic=name)
            assert tuple(ours[["estimate", "se", "df"]]) == pytest.approx(case.pooled(twin, scale), abs=1e-8), name


@pytest.mark.parametrize("name", ["mean", "p10", "at_or_above_proficient"])
@pytest.mark.parametrize(("variable", "group", "versus"), [("sex", "boy", "girl"), ("home", "city", "town")])
def test_gaps(case, name, variable, group, versus):
    first, second = (in_group(STATISTICS[name], case.students[variable] == label) for label in (group, versus))
    difference, se, df = case.pooled(lambda x, w: first(x, w) - second(x, w), "composite")
    ours = row(case.tables["comparisons"], scale="composite", group=group, versus=versus, statistic=name)
    expected = difference, se, df, 2 * stats.t.sf(abs(difference) / se, df)
    assert tuple(ours[["difference", "se", "df", "p"]]) == pytest.approx(expected, abs=1e-8)


def test_regression(case):
    sex, home = case.students["sex"], case.students["home"]
    answered = home != "Omitted"
    predictors = np.column_stack([np.ones(len(sex)), sex == "girl", home == "farm", home == "town"])[answered]

    def coefficients(x, w):
        return np.linalg.solve(predictors.T * w @ predictors, predictors.T * w @ x)

    estimate, se, df = case.pooled(in_group(coefficients, answered), "composite")
    ours = case.tables["regressions"]
    assert ours["term"].tolist() == ["intercept", "sex = girl", "home = farm", "home = town"]
    expected = estimate, se, estimate / se, df, 2 * stats.t.sf(np.abs(estimate) / se, df)
    np.testing.assert_allclose(ours[["estimate", "se", "t", "df", "p"]].T, expected, rtol=0, atol=1e-7)
