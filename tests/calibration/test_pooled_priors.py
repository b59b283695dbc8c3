"""Priors whose centres and spread are estimated from the items."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from naep_pipeline.calibration import CalibrationOptions, calibrate
from naep_pipeline.calibration.priors import item_priors
from naep_pipeline.items import MODELS
from naep_pipeline.items.unknowns import Unknowns
from tests.calibration.simulated import answer, draw_items, table_of

MEANS, SDS = [0, -0.6, 0.6, -0.5], [1, 1.6, 0.7, 1.8]


def chain(rng, slope, n=700, anchors=8):
    """Four groups, each sharing a few items with the next. The first group's own items are fixed."""
    items = draw_items(["2PL"] * 80, rng)
    items = replace(items, a=items.a * np.where(np.arange(80) < 20, 1, slope))
    group = np.repeat(range(4), n)
    theta = np.concatenate([mean + sd * rng.standard_normal(n) for mean, sd in zip(MEANS, SDS, strict=True)])
    item = np.arange(80)
    took = (item >= 20 * group[:, None]) & (item < 20 * group[:, None] + 20 + anchors)
    return items, answer(items, theta, rng).where(took), group


@pytest.mark.parametrize("slope", [0.35, 1.8])
def test_a_chain_of_weak_or_strong_items_keeps_its_sds(slope):
    items, responses, group = chain(np.random.default_rng(0), slope)

    fits = {
        priors: calibrate(
            responses, table_of(items), CalibrationOptions(priors=priors), populations=group, fixed=items[:20]
        )
        for priors in ("none", "estimated", "bilog")
    }
    link_error = np.sqrt(fits["none"].metric_covariance.diagonal()[3::2])  # of the linked groups' log SDs
    pull = {name: np.log(fit.populations["sd"] / fits["none"].populations["sd"])[1:] for name, fit in fits.items()}
    assert np.abs(pull["estimated"] / link_error).max() < 0.5
    assert np.abs(pull["bilog"] / link_error).max() > 1


@pytest.mark.parametrize("spread", [0.05, 0.6])
def test_slopes_are_drawn_together_as_far_as_they_are_alike(spread):
    rng = np.random.default_rng(1)
    items = draw_items(["2PL"] * 60, rng)
    items = replace(items, a=rng.lognormal(-0.3, spread, 60))
    responses = answer(items, rng.standard_normal(250), rng)
    error = {
        priors: np.log(
            calibrate(responses, table_of(items), CalibrationOptions(priors=priors)).parameters.a / items.a
        ).std()
        for priors in ("estimated", "bilog")
    }
    assert error["estimated"] < error["bilog"] * (0.7 if spread < 0.1 else 1.02)


def priors_of(items, sets):
    unknowns = Unknowns([MODELS[name] for name in items.models], items.max_score)
    nothing = np.full(len(items), np.nan)
    return item_priors(
        "estimated", None, items.names, nothing, unknowns, np.ones(len(items)), sets, np.ones(len(items))
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_score_is_the_gradient_of_the_log_prior(seed):
    rng = np.random.default_rng(seed)
    items = draw_items(["2PL", "3PL", "GPCM"] * 4, rng).transform(*rng.uniform(0.5, 2, 2))
    priors, at = priors_of(items, rng.integers(3, size=12)), items.coefficients
    nudge = np.where(np.isfinite(at.values), rng.normal(0, 1e-6, at.values.shape), 0)
    above, below = (priors.terms(at.with_values(at.values + sign * nudge)).log_prior for sign in (1, -1))
    assert (above - below) / 2 == pytest.approx(np.sum(priors.terms(at).score * nudge), rel=1e-5)


def test_moving_the_metric_under_many_items_costs_no_more_than_under_one():
    items = draw_items(["2PL"] * 200, np.random.default_rng(2))
    priors = priors_of(items, np.zeros(200, int))
    here, there = (priors.terms(each.coefficients).log_prior for each in (items, items.transform(2, 1)))
    assert abs(here - there) < 1.5


def test_a_table_of_priors_estimates_what_it_does_not_state():
    items, responses, group = chain(np.random.default_rng(3), 0.5, n=300)
    fits = [
        calibrate(responses, table_of(items), CalibrationOptions(priors=priors), populations=group).table
        for priors in ("estimated", {"guessing_weight": 20}, "bilog", {"log_slope": (0, 0.5), "difficulty": (0, 2)})
    ]
    pd.testing.assert_frame_equal(*fits[:2])
    pd.testing.assert_frame_equal(*fits[2:])
