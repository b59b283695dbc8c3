import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.optimize import brentq, minimize_scalar
from typer.testing import CliRunner

from naep_pipeline import InputError
from naep_pipeline.calibration import calibrate
from naep_pipeline.cli import app
from naep_pipeline.items import MODELS, ItemParameters
from naep_pipeline.scoring import ScoreOptions, errors_from, independent_errors, score
from tests.brute_force import log_likelihoods
from tests.calibration.simulated import answer, draw_items, table_of

METHODS = ["ml", "wl", "eap", "map"]


def command(*arguments):
    return CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("method", ["ml", "wl", "eap"])
def test_the_command_matches_catr(method, shared, tmp_path):
    folder, out = shared / "reference", tmp_path / "scores.csv"
    files = folder / "scoring-responses.csv", "--items", folder / "scoring-items.csv", "--out", out
    command(*files, "--id", "student", "--method", method, "--D", 1)
    theirs = pd.read_csv(folder / "scoring-catr.csv").query("method == @method.upper()")
    np.testing.assert_allclose(pd.read_csv(out)[["id", "theta", "se"]], theirs[["student", "theta", "se"]], atol=1e-4)


@given(st.integers(0, 10**6), st.sampled_from(METHODS))
def test_scores_match_direct_search_and_integration(seed, method):
    rng = np.random.default_rng(seed)
    # Warm's weight is the root of the information only where no item has an asymptote.
    items = draw_items(list(rng.choice(["2PL", "GPCM", "Rasch"] if method == "wl" else list(MODELS), 12)), rng)
    responses = answer(items, rng.standard_normal(1), rng)
    responses.iloc[0, 0] = np.nan
    prior = {"prior_mean": 0.3, "prior_sd": 0.9} if method in ("map", "eap") else {}
    found = score(responses, items, ScoreOptions(method=method, bounds=(-6, 6), **prior)).iloc[0]

    def height(theta):
        value = log_likelihoods(items, responses.to_numpy(), theta)[0]
        if method == "wl":
            return value + np.log(items[1:].information(theta).sum(axis=0)) / 2
        return value - (method != "ml") * ((theta - 0.3) / 0.9) ** 2 / 2

    if method == "eap":
        mass, first, second = (quad(lambda x, k=k: x**k * np.exp(height(x)[0] + 8), -6, 6)[0] for k in range(3))
        expected = first / mass, np.sqrt(second / mass - (first / mass) ** 2)
    else:
        grid = np.linspace(-6, 6, 1201)
        best = grid[height(grid).argmax()]
        bounds = max(best - 0.01, -6), min(best + 0.01, 6)
        theta = minimize_scalar(lambda x: -height(x)[0], bounds=bounds, options={"xatol": 1e-7}).x
        expected = theta, (items[1:].information(theta).sum() + (method == "map") / 0.81) ** -0.5
    np.testing.assert_allclose([found["theta"], found["se"]], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_zero_perfect_and_empty_patterns(method):
    items = draw_items(["3PL", "GRM"] * 5, np.random.default_rng(0))
    rows = [np.zeros(10), items.max_score - (np.arange(10) == 0), items.max_score, np.full(10, np.nan)]
    found = score(pd.DataFrame(rows, columns=items.names), items, ScoreOptions(method=method))
    bound = "; at the bound" * (method == "ml")
    assert found["flag"].tolist() == ["zero score" + bound, "", "perfect score" + bound, "no responses"]
    assert found["theta"][:3].is_monotonic_increasing
    assert np.isfinite(found[["theta", "se"]]).all(axis=1).tolist() == [True, True, True, False]


def test_a_thousand_items_and_a_reporting_metric():
    rng = np.random.default_rng(1)
    items, theta = draw_items(["3PL"] * 1000, rng), rng.standard_normal(200)
    responses = answer(items, theta, rng)
    found = score(responses, items, ScoreOptions(method="eap"))
    assert ((found["theta"] - theta) / found["se"]).std() == pytest.approx(1, abs=0.15)
    scaled = score(responses, items.transform(35, 250), ScoreOptions(method="eap", prior_mean=250, prior_sd=35))
    np.testing.assert_allclose(scaled["theta"], 250 + 35 * found["theta"], atol=1e-6)
    with pytest.raises(InputError, match="outside the bounds"):
        score(responses, items.transform(35, 250))


@pytest.mark.parametrize("method", ["wl", "eap", "map"])
def test_item_error_matches_rescoring_under_drawn_parameters(method):
    rng = np.random.default_rng(2)
    items = draw_items(["2PL", "3PL", "GPCM"] * 5, rng)
    responses, options = answer(items, rng.standard_normal(3_000), rng), ScoreOptions(method=method)
    fit = calibrate(responses, table_of(items))
    found = score(responses[:10], fit.parameters, options, covariance=errors_from(fit, fit.parameters))
    values, vectors = np.linalg.eigh(fit.covariance)
    variance, plain = 0, score(responses[:10], fit.parameters, options)
    for direction in (vectors * np.sqrt(values.clip(0))).T:
        change = pd.Series(direction / 100, fit.covariance.index).unstack()
        table = fit.parameters.to_frame().set_index("item")
        table[change.columns] += change.fillna(0)
        moved = score(responses[:10], ItemParameters.from_frame(table.reset_index()), options)
        variance += (100 * (moved["theta"] - plain["theta"])) ** 2
    # WL's correction moves with the parameters too, which the delta method leaves out.
    np.testing.assert_allclose(found["se_items"], np.sqrt(variance), rtol=0.15 if method == "wl" else 0.1)
    np.testing.assert_allclose(found["se"] ** 2, plain["se"] ** 2 + found["se_items"] ** 2)


def test_the_command_reads_keys_codes_and_scales(tmp_path):
    (tmp_path / "items.csv").write_text(
        "item,scale,a,b,se_b,key,options\nQ1,x,1,0,0.1,B,4\nQ2,x,1,1,0.1,,\nQ3,y,1,0,0.1,,\n"
    )
    (tmp_path / "data.csv").write_text("who,Q1,Q2,Q3\n007,B,1,0\n=1+1,A,9,1\n")
    files = tmp_path / "data.csv", "--items", tmp_path / "items.csv", "--id", "who"
    with pytest.raises(InputError, match="data row 2, Q2 is '9'"):
        command(*files, "--out", tmp_path / "out.csv")
    with pytest.raises(InputError, match="one of the inputs"):
        command(*files, "--out", tmp_path / "data.csv")
    command(*files, "--out", tmp_path / "out.csv", "--not-reached", 9, "--item-error")
    found = pd.read_csv(tmp_path / "out.csv", dtype={"id": str}).set_index(["id", "scale"])
    assert found["n_items"].to_dict() == {("007", "x"): 2, ("007", "y"): 1, ("'=1+1", "x"): 1, ("'=1+1", "y"): 1}
    assert found.loc[("007", "x"), "flag"] == "perfect score"
    assert (found["se_items"] > 0).all()


@pytest.mark.parametrize("method", METHODS)
def test_the_command_matches_the_4pl_estimating_equations(method, tmp_path):
    rng, names = np.random.default_rng(3), [f"I{j}" for j in range(40)]
    a, b, c, d = rng.uniform([0.8, -2, 0, 0.9], [2, 2, 0.2, 1], (40, 4)).T

    def curves(theta):
        """P, and its first two derivatives."""
        logistic = 1 / (1 + np.exp(-a * (theta - b)))
        first = (d - c) * a * logistic * (1 - logistic)
        return c + (d - c) * logistic, first, first * a * (1 - 2 * logistic)

    def information(theta):
        p, first, _ = curves(theta)
        return (first**2 / (p * (1 - p))).sum()

    def equation(theta, x):
        p, first, second = curves(theta)
        warm = (first * second / (p * (1 - p))).sum() / (2 * information(theta))
        return ((x - p) * first / (p * (1 - p))).sum() + {"ml": 0, "wl": warm, "map": -theta}[method]

    def expected(x):
        if method != "eap":
            theta = brentq(equation, -4, 4, (x,))
            return theta, (information(theta) + (method == "map")) ** -0.5
        grid = np.linspace(-6, 6, 601)
        p = curves(grid[:, None])[0]
        posterior = np.where(x, p, 1 - p).prod(axis=1) * np.exp(-(grid**2) / 2)
        return np.average(grid, weights=posterior), np.sqrt(np.cov(grid, aweights=posterior, ddof=0))

    responses = (rng.random((12, 40)) < curves(np.linspace(-1.5, 1.5, 12)[:, None])[0]).astype(int)
    pd.DataFrame({"item": names, "a": a, "b": b, "c": c, "d": d}).to_csv(tmp_path / "items.csv", index=False)
    pd.DataFrame(responses, columns=names).to_csv(tmp_path / "data.csv", index_label="student")
    files = tmp_path / "data.csv", "--items", tmp_path / "items.csv", "--out", tmp_path / "scores.csv"
    command(*files, "--id", "student", "--method", method, "--D", 1)
    found = pd.read_csv(tmp_path / "scores.csv", index_col="id").loc[range(12), ["theta", "se"]]
    np.testing.assert_allclose(found, [expected(x) for x in responses], rtol=0, atol=1e-4)


@pytest.fixture(scope="module")
def calibrated():
    rng = np.random.default_rng(0)
    items = draw_items(["2PL"] * 8, rng)
    responses = answer(items, rng.standard_normal(500), rng)
    return responses, calibrate(responses, table_of(items))


def test_no_students_give_no_rows(calibrated):
    responses, fit = calibrated
    assert score(responses[:0], fit.parameters).shape == (0, 5)


def test_a_covariance_on_another_metric_is_refused(calibrated):
    responses, fit = calibrated
    on_scale = ScoreOptions(prior_mean=250, prior_sd=35)
    with pytest.raises(InputError, match=r"in which item I0 has b = .* Score on that calibration's metric"):
        score(responses, fit.parameters.transform(35, 250), on_scale, covariance=fit.covariance)


def test_errors_of_other_items_are_refused(calibrated):
    responses, fit = calibrated
    errors = independent_errors(fit.table.assign(item=fit.table["item"].str.lower()))
    with pytest.raises(InputError, match="are of other items than I0"):
        score(responses, fit.parameters, covariance=errors)


@pytest.mark.parametrize("column", ["se_a1", "se_d"])
def test_the_errors_of_slopes_and_intercepts_are_not_taken_for_ours(calibrated, column):
    responses, fit = calibrated
    table = pd.DataFrame({"item": fit.parameters.names, "a1": 1.2, "d": 0.3, column: 0.1})
    with pytest.raises(InputError, match=f"has an error for {column[3:]}, but its parameters as a 2PL item"):
        score(responses, ItemParameters.from_frame(table), covariance=independent_errors(table))


def test_a_prior_that_nothing_uses_is_named():
    with pytest.warns(UserWarning, match="prior_sd has no effect, since wl has no prior"):
        ScoreOptions(prior_sd=2, bounds=(-4, 4))
