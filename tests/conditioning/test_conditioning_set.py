import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from naep_pipeline import InputError
from naep_pipeline.conditioning import ConditioningOptions, build_conditioning_set
from naep_pipeline.conditioning.reduction import sweep


def background(n=600, seed=0):
    rng = np.random.default_rng(seed)
    answers = {f"Q{j}": rng.choice(["a", "b", "c", None], n, p=[0.5, 0.25, 0.15, 0.1]) for j in range(1, 7)}
    return pd.DataFrame(answers | {"SEX": rng.choice(["F", "M"], n), "AGE": rng.normal(160, 6, n)})


def unexplained(columns, predictors):
    columns = np.asarray(columns, dtype=float)
    return np.abs(columns - predictors @ np.linalg.lstsq(predictors, columns)[0]).max()


@pytest.mark.parametrize("reduction", ["correlation", "covariance"])
def test_components_match_a_weighted_svd(reduction):
    frame, weights = background(), np.random.default_rng(1).uniform(0.2, 3, 600)
    options = ConditioningOptions(variables=["Q*"], reduction=reduction)
    result = build_conditioning_set(frame, options, weights=weights)
    dummies = pd.get_dummies(frame.filter(like="Q").fillna("z"), drop_first=True).to_numpy(float)
    dummies -= np.average(dummies, axis=0, weights=weights)
    if reduction == "correlation":
        dummies /= np.sqrt(np.average(dummies**2, axis=0, weights=weights))
    _, values, axes = np.linalg.svd(dummies * np.sqrt(weights / weights.sum())[:, None], full_matrices=False)
    share = np.cumsum(values**2) / np.sum(values**2)
    count = np.argmax(share >= 0.9) + 1
    np.testing.assert_allclose(
        np.abs(result.predictors[:, 1:]), np.abs(dummies @ axes.T / values)[:, :count], atol=1e-8
    )
    assert result.variance_retained == pytest.approx(share[count - 1])


@given(st.integers(0, 10_000), st.integers(1, 150))
def test_sweep_keeps_what_least_squares_cannot_predict(seed, size):
    rng = np.random.default_rng(seed)
    columns = rng.standard_normal((400, size))
    copies = [k for k in range(1, size) if rng.random() < 0.2]
    for k in copies:
        columns[:, k] = columns[:, :k] @ rng.standard_normal(k) / np.sqrt(k)
    kept = sweep(np.atleast_2d(np.corrcoef(columns.T)), 1e-6)
    assert np.flatnonzero(~kept).tolist() == copies


def test_key_variables_and_their_crossings_are_held_exactly():
    frame = background()
    options = ConditioningOptions(variables=["Q*"], variance_retained=0.3)
    result = build_conditioning_set(frame, options, key_terms=[("SEX", "Q1")])
    cells = pd.get_dummies(frame["SEX"] + frame["Q1"].fillna("?"))
    assert result.n_direct == 8
    assert unexplained(cells, result.predictors[:, :8]) < 1e-9


def test_duplicated_constant_and_rare_contrasts_are_removed_and_listed():
    frame = background()
    plain = build_conditioning_set(frame, ConditioningOptions(variables=["Q*"]), key_terms=["SEX"])
    frame = frame.assign(TWIN=frame["Q2"], GENDER=frame["SEX"], SAME=7.0, ONE="a", RARE=["x"] * 598 + ["y"] * 2)
    options = ConditioningOptions(variables=["Q*", "TWIN", "GENDER", "RARE", "ONE"], continuous=["SAME"])
    result = build_conditioning_set(frame, options, key_terms=["SEX"])
    roles = result.contrasts.groupby("variable")["role"].agg(set)
    assert roles[["TWIN", "GENDER", "SAME", "RARE"]].tolist() == [{"collinear"}] * 2 + [{"constant"}, {"near-constant"}]
    assert roles["ONE"] == {"constant"}
    assert "RARE=y" not in result.contrasts["contrast"].tolist()
    np.testing.assert_allclose(result.predictors, plain.predictors, atol=1e-9)


def test_a_continuous_variable_keeps_its_values_and_flags_the_missing():
    frame = background()
    frame.loc[:49, "AGE"] = np.nan
    options = ConditioningOptions(continuous=["AGE"], interactions=[["AGE", "SEX"]], variance_retained=1)
    result = build_conditioning_set(frame, options)
    age, girl = frame["AGE"].fillna(0), frame["SEX"] == "F"
    assert unexplained(np.column_stack([age, age == 0, girl, age * girl]), result.predictors) < 1e-8


def test_components_are_capped_in_a_small_sample():
    result = build_conditioning_set(background(100), ConditioningOptions(variables=["Q*"]))
    assert result.predictors.shape == (100, 1 + 5)


def test_lasso_picks_the_contrast_that_matters():
    frame = background()
    proxy = (frame["Q3"] == "b").to_numpy(float) + np.random.default_rng(2).normal(0, 0.5, 600)
    result = build_conditioning_set(frame, ConditioningOptions(variables=["Q*"], reduction="lasso"), proxy=proxy)
    assert "Q3=b" in result.names
    assert len(result.names) < 12


def test_too_many_contrasts_are_refused_with_the_cause():
    frame = pd.DataFrame({"X": np.arange(30_000) % 200, "Y": np.arange(30_000) // 200})
    with pytest.raises(InputError, match="the limit; X × Y alone gives"):
        build_conditioning_set(frame, ConditioningOptions(interactions=[["X", "Y"]]))


def test_a_pattern_among_the_key_terms_names_variables_and_not_their_crossing():
    frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(200, 3)), columns=["Q1", "Q2", "Q3"])
    result = build_conditioning_set(frame, key_terms=["Q*"])
    assert result.contrasts["variable"].tolist() == ["Q1", "Q2", "Q3"]
