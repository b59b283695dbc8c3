import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from naep_pipeline import ConvergenceError, InputError
from naep_pipeline.calibration import CalibrationOptions, calibrate
from naep_pipeline.items import MODELS
from naep_pipeline.latent.populations.groups import moments
from naep_pipeline.parallel import threads
from tests.calibration.simulated import answer, draw_items, table_of

QUICK = CalibrationOptions(standard_errors=False)
MIXED = ["2PL", "3PL", "GPCM", "GRM"]


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def test_several_populations_are_recovered_with_honest_errors(rng):
    items, group = draw_items(MIXED * 6, rng), rng.integers(3, size=12_000)
    theta = rng.normal(np.array([-0.8, 0, 0.6])[group], np.array([0.8, 1, 1.2])[group])
    responses = answer(items, theta, rng).mask(rng.random((12_000, 24)) < 0.4)
    fit = calibrate(responses, table_of(items), populations=group)
    truth = items.transform(1 / theta.std(), -theta.mean() / theta.std())
    by_group = pd.Series((theta - theta.mean()) / theta.std()).groupby(group)
    np.testing.assert_allclose(fit.populations[["mean", "sd"]], by_group.agg(["mean", "std"]), atol=0.03)
    z = np.concatenate([(fit.table[name] - getattr(truth, name)) / fit.table[f"se_{name}"] for name in "ab"])
    assert 0.7 < z.std() < 1.3


def test_five_chained_groups_reach_the_anchors_of_the_first(rng):
    group, errors = np.repeat(range(5), [300, 20_000, 300, 2_000, 800]), []
    for _ in range(8):
        items, theta = draw_items(["2PL"] * 60, rng), rng.normal(group / 2, 1)
        items.b[:] += np.repeat([0, 0.25, 0.75, 1.25, 1.75, 2], 10)
        responses = answer(items, theta, rng).where(np.isin(np.arange(60) // 10 - group[:, None], [0, 1]))
        fit = calibrate(responses, table_of(items), QUICK, populations=group, fixed=items[:10])
        errors.append(fit.populations["mean"] - pd.Series(theta).groupby(group).mean())
        np.testing.assert_array_equal(fit.parameters.b[:10], items.b[:10])
    # Plain maximum likelihood errs by an SD of 0.18 at the far end, since two links rest on 300 students.
    assert np.sqrt(np.mean(np.square(errors), axis=0)).max() < 0.18


def test_fixed_anchors_set_the_metric_and_a_new_item_keeps_its_model(rng):
    items = draw_items(["3PL"] * 16, rng)
    fit = calibrate(answer(items, rng.normal(1, 0.7, 8_000), rng), table_of(items), fixed=items[:15])
    np.testing.assert_allclose(fit.populations[["mean", "sd"]], [[1, 0.7]], atol=0.04)
    new = fit.table.iloc[-1]
    assert new["model"] == "3PL"
    assert abs(new["b"] - items.b[-1]) < 3 * new["se_b"]
    assert fit.table["se_b"][:15].isna().all()


def test_a_cohort_without_anchor_responses_is_refused(rng):
    items = draw_items(["2PL"] * 10, rng)
    responses = answer(items, rng.standard_normal(300), rng)
    responses.iloc[:, :5] = np.nan
    with pytest.raises(InputError, match="nothing ties population All to the fixed items"):
        calibrate(responses, table_of(items), fixed=items[:5])


def test_a_population_without_weight_is_refused(rng):
    items, group = draw_items(["2PL"] * 10, rng), np.repeat(["North", "South"], 150)
    responses = answer(items, rng.standard_normal(300), rng)
    with pytest.raises(InputError, match="every student of population South who has responses has a weight of 0"):
        calibrate(responses, table_of(items), weights=group == "North", populations=group)


def test_the_multinomial_pass_recovers_a_skewed_population(rng):
    items, theta = draw_items(["2PL"] * 30, rng), (rng.gamma(4, size=10_000) - 4) / 2
    responses = answer(items, theta, rng)
    normal, free = (
        calibrate(responses, table_of(items), CalibrationOptions(distribution=d)) for d in ("normal", "multinomial")
    )
    fit = free.fits["theta"]
    np.testing.assert_allclose(np.ravel(moments(fit.grid, fit.density)), [0, 1], atol=1e-9)
    assert fit.density[0] @ fit.grid**3 == pytest.approx(1, abs=0.25)
    assert np.abs(free.parameters.a - items.a).mean() < np.abs(normal.parameters.a - items.a).mean() / 2
    np.testing.assert_allclose(free.table["se_b"], normal.table["se_b"], rtol=0.3)


def test_weights_act_as_copies_in_any_unit(rng):
    items, copies = draw_items(MIXED * 2, rng), rng.integers(1, 4, 800)
    responses, options = answer(items, rng.standard_normal(800), rng), CalibrationOptions(priors="none", tolerance=1e-7)
    table = table_of(items).replace("3PL", "2PL")
    weighted = calibrate(responses, table, options, weights=1000 * copies).parameters
    copied = calibrate(responses.loc[responses.index.repeat(copies)], table, options).parameters
    np.testing.assert_allclose(weighted.coefficients.values, copied.coefficients.values, atol=1e-5)


def test_a_thousand_items_do_not_underflow(rng):
    items, theta = draw_items(["2PL"] * 1000, rng), rng.standard_normal(400)
    plain = CalibrationOptions(priors="none", standard_errors=False)  # so that the students alone set the unit
    fit = calibrate(answer(items, (theta - theta.mean()) / theta.std(), rng), table_of(items), plain)
    assert np.corrcoef(fit.parameters.b, items.b)[0, 1] > 0.98
    assert np.mean(fit.parameters.a / items.a) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("model", ["2PL", "3PL"])
@pytest.mark.parametrize("fault", ["miskeyed", "unrelated", "nearly a copy", "a copy"])
def test_a_bad_item_stays_finite(model, fault, rng):
    items = draw_items([model] * 15, rng)
    responses = answer(items, rng.standard_normal(4_000), rng)
    responses["I0"] = {
        "miskeyed": 1 - responses["I0"],
        "unrelated": rng.integers(2, size=4_000),
        "nearly a copy": responses["I1"].mask(rng.random(4_000) < 0.03, 1 - responses["I1"]),
        "a copy": responses["I1"],
    }[fault]
    table = calibrate(responses, table_of(items)).table
    assert np.isfinite(table[["a", "b", "se_a", "se_b"]]).all(axis=None)
    assert table["a"].between(0, 4.2).all()
    assert np.corrcoef(table["b"][2:], items.b[2:])[0, 1] > 0.95


def test_a_runaway_slope_without_priors_stops_the_fit(rng):
    items = draw_items(["2PL"] * 10, rng)
    responses = answer(items, rng.standard_normal(500), rng).assign(I0=lambda frame: frame["I1"])
    with pytest.raises(ConvergenceError, match=r"item I[01] has the most extreme"):
        calibrate(responses, table_of(items), CalibrationOptions(priors="none", max_iterations=200))


@settings(max_examples=80)
@given(st.integers(0, 10**6), st.sampled_from([25, 50]), st.integers(5, 60), st.sampled_from(list(MODELS)[:5]))
def test_every_tiny_sample_converges(seed, n, length, model):
    rng = np.random.default_rng(seed)
    items = draw_items(["3PL"] * length, rng)
    items.b[:] *= 2
    fit = calibrate(answer(items, rng.standard_normal(n), rng), table_of(items).assign(model=model), QUICK)
    assert np.abs(fit.parameters.b).max() < 8


def test_a_constant_item_needs_a_prior_and_a_small_sample(rng):
    items = draw_items(["2PL"] * 10, rng)
    responses = answer(items, rng.standard_normal(600), rng).assign(I0=1.0)
    assert -5 < calibrate(responses[:25], table_of(items)).parameters.b[0] < -2
    for rows, options in ((responses, None), (responses[:25], CalibrationOptions(priors="none"))):
        with pytest.raises(InputError, match="Item I0 is constant"):
            calibrate(rows, table_of(items), options)


def test_threads_change_no_digit(rng):
    items = draw_items(MIXED * 3, rng)
    responses, tables = answer(items, rng.standard_normal(30_000), rng), []
    for count in (1, 3):
        with threads(count):
            tables.append(calibrate(responses, table_of(items), populations=np.arange(30_000) % 2).table)
    pd.testing.assert_frame_equal(*tables, check_exact=True)
