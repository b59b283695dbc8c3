"""The four specs on real data, against EdSurvey, mirt and the official results. They skip without ../shared."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import naep_pipeline
from naep_pipeline.calibration import CalibrationOptions, calibrate
from naep_pipeline.imputation.impute import condition, fit_model
from tests.brute_force import kernel_errors, make_kernel, posterior_moments

CELL = ["scale", "variable", "group", "statistic"]


@pytest.fixture(scope="module")
def run(shared):
    return cache(lambda name: naep_pipeline.run(shared / "specs" / f"{name}.toml"))


def jackknifed_sd(result, row, factor):
    members = (result.assessment.students[row.variable] == row.group).to_numpy()
    values, sample = result.plausible_values.values[row.scale][members], result.assessment.sample.select(members)
    full = factor * np.sqrt(np.cov(values.T, aweights=sample.weight, ddof=0).diagonal())
    replicates = np.sqrt([np.cov(values[:, 0], aweights=weight, ddof=0) for weight in sample.replicate_weights.T])
    return full.mean(), np.sqrt(1.2 * full.var(ddof=1) + ((replicates - full[0]) ** 2).sum())


def test_official_values_match_edsurvey(run, shared):
    result = run("primer-official-values")
    reference = pd.read_csv(shared / "reference" / "primer-edsurvey-estimates.csv")
    both = reference.merge(result.estimates, on=CELL, how="left", suffixes=("_peer", ""))
    sd = both["statistic"] == "sd"
    np.testing.assert_allclose(
        both[["estimate", "se"]][~sd], both[["estimate_peer", "se_peer"]][~sd], rtol=0, atol=1e-6
    )
    np.testing.assert_allclose(both["estimate"][sd], both["estimate_peer"][sd], rtol=0.005)
    # EdSurvey puts n / (n - 1) in the full sample's SD but not in the replicates', which inflates a small group's SE.
    # One plain jackknife gives its numbers with that factor, and ours without.
    for row in both[sd].itertuples():
        factor = np.sqrt(row.n / (row.n - 1))
        assert jackknifed_sd(result, row, 1) == pytest.approx((row.estimate, row.se), abs=1e-6)
        assert jackknifed_sd(result, row, factor) == pytest.approx((row.estimate_peer, row.se_peer), abs=1e-6)
    gaps = pd.read_csv(shared / "reference" / "primer-edsurvey-gaps.csv")
    ours = gaps[[*CELL, "versus"]].merge(result.comparisons, how="left")
    np.testing.assert_allclose(ours[["difference", "se", "df", "p"]], gaps[["difference", "se", "df", "p"]], 0, 1e-6)


@pytest.mark.parametrize("name", ["primer", "primer-published-items"])
def test_new_values_agree_with_the_official_ones(run, name):
    large = "scale == 'composite' and statistic == 'mean' and n > 2000"
    official, ours = (run(spec).estimates.query(large).set_index(CELL) for spec in ("primer-official-values", name))
    assert len(official) >= 10
    assert (ours["estimate"] - official["estimate"]).abs().max(skipna=False) < 1.5


def test_pisa_runs_and_its_pooled_calibration_matches_mirt(run, shared):
    result = run("pisa2006")
    assert len(result.manifest["convergence"]["population"]) == 26
    data, plain = result.assessment, CalibrationOptions(priors="none", populations="pooled")
    ours = calibrate(data.responses, data.items, plain, weights=data.sample.weight).table.set_index("item")
    reference = pd.read_csv(shared / "reference" / "pisa2006-mirt-item-parameters.csv", index_col="item")
    np.testing.assert_allclose(ours.loc[reference.index, ["a", "b"]], reference[["a", "b"]], rtol=0, atol=0.005)


def test_kernels_match_brute_force_on_the_primer(run):
    result = run("primer-published-items")
    data, items, model = result.assessment, result.calibration.parameters, result.spec.conditioning
    fit = fit_model(data, items, condition(data, items, model, result.spec.key_terms(data)), model)
    truth = posterior_moments(fit, items, range(400), points=2**14)
    errors = {
        name: kernel_errors(make_kernel(name, fit, 400), fit, 400, truth) for name in ("ep", "laplace", "gauss-hermite")
    }
    print(errors)
    assert errors["ep"][0] < 0.001
    assert errors["ep"][1] < 0.01
    assert errors["laplace"][0] < 0.004
    assert errors["gauss-hermite"][0] < 0.001
