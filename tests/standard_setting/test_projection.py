"""Locations on a composite are where the students of that composite score reach the response probability."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq

from naep_pipeline import InputError
from naep_pipeline.imputation import ScaleOptions
from naep_pipeline.items import MODELS, ItemParameters
from naep_pipeline.standard_setting import angoff_cuts, item_map, on_composite, on_reporting_scale, ordered_item_booklet
from tests.calibration.simulated import draw_items

NAMES = ["number", "geometry", "algebra"]
WEIGHTS, SLOPES, INTERCEPTS = np.array([[0.5, 0.2, 0.3], [30, 50, 40], [250, 235, 265]])
CORRELATIONS = 0.7 + 0.3 * np.eye(3)
PROFILES = np.array([[-1.3, -0.3, -0.9], [0.4, -0.5, 0.3], [0.5, 1.2, 0.6]])
_DRAWN = draw_items(list(MODELS) * 3, np.random.default_rng(0)).to_frame()
ITEMS = ItemParameters.from_frame(_DRAWN.assign(scale=np.sort(np.resize(NAMES, len(_DRAWN)))))


def abilities(count, seed=0):
    return np.random.default_rng(seed).multivariate_normal(np.zeros(3), CORRELATIONS, (count, 5))


def scales(limits=None):
    lines = zip(NAMES, WEIGHTS, SLOPES, INTERCEPTS, strict=True)
    return {name: ScaleOptions(weight=w, slope=a, intercept=b, limits=limits) for name, w, a, b in lines}


def projected(theta, weights=None, limits=None):
    return on_composite(ITEMS, {name: theta[..., k] for k, name in enumerate(NAMES)}, scales(limits), weights)


def normal_curve(name, composite):
    """An item's score probabilities at one composite score, if the abilities are normal."""
    item, loadings = ITEMS.select([name]), WEIGHTS * SLOPES
    covariance, variance = (CORRELATIONS @ loadings)[NAMES.index(item.scales[0])], loadings @ CORRELATIONS @ loadings
    nodes, chances = np.polynomial.hermite_e.hermegauss(41)
    theta = covariance / variance * (composite - WEIGHTS @ INTERCEPTS) + np.sqrt(1 - covariance**2 / variance) * nodes
    return item.probabilities(theta)[0] @ chances / chances.sum()


@pytest.fixture(scope="module")
def normal():
    return projected(abilities(40_000))


@pytest.mark.parametrize("probability", [0.65, 0.93])  # the second puts items beyond all but a few students
def test_normal_abilities_give_the_locations_of_the_closed_form(normal, probability):
    def excess(composite, row):
        return normal_curve(row.item, composite)[row.score :].sum() - row.response_probability

    booklet = ordered_item_booklet(normal, probability)
    assert booklet["location"].is_monotonic_increasing
    for table in (booklet, item_map(normal, response_probability=probability).dropna()):
        expected = [brentq(excess, -500, 1500, (row,)) for row in table.itertuples()]
        np.testing.assert_allclose(table["location"], expected, atol=1)  # 0.03 SD; sampling error is about 0.3
        assert table["projected"].all()


def test_what_never_reaches_the_probability_has_no_page(normal):
    assert set(ITEMS.names) - set(ordered_item_booklet(normal, 0.96)["item"]) == set(ITEMS.names[ITEMS.models == "4PL"])


@pytest.mark.parametrize("limits", [None, (190, 310)])
def test_students_at_a_location_reach_the_probability_in_an_oversampled_mix_of_profiles(limits):
    rng = np.random.default_rng(1)
    shares = np.array([0.7, 0.2, 0.1])
    sampled = rng.choice(3, 30_000, p=shares)
    items = projected(0.8 * abilities(30_000) + PROFILES[sampled, None], 1 / shares[sampled], limits)
    others = 0.8 * abilities(200_000, seed=2).reshape(-1, 3) + PROFILES[rng.integers(3, size=1_000_000)]
    composite = (SLOPES * others + INTERCEPTS).clip(*limits or (-np.inf, np.inf)) @ WEIGHTS
    pages = ordered_item_booklet(items).query("200 < location < 300")
    assert len(pages) > 20
    for row in pages.itertuples():
        theta = others[np.abs(composite - row.location) < 1, NAMES.index(row.scale)]
        reached = ITEMS.select([row.item]).probabilities(theta)[0, row.score :].sum(axis=0).mean()
        assert reached == pytest.approx(0.65, abs=0.01)  # about a point


def test_angoff_recovers_the_composite_score_that_the_judges_describe(normal):
    curves = {(cut, name): normal_curve(name, cut) for cut in (210, 300) for name in ITEMS.names}
    rows = [("A", str(cut), name, np.arange(len(curve)) @ curve) for (cut, name), curve in curves.items()]
    ratings = pd.DataFrame(rows, columns=["judge", "level", "item", "rating"])
    np.testing.assert_allclose(angoff_cuts(ratings, normal).table["cut"], [210, 300], atol=0.3)
    of_geometry = ratings[ratings["item"].isin(ITEMS.names[ITEMS.scales == "geometry"])]
    np.testing.assert_allclose(angoff_cuts(of_geometry, normal).table["cut"], [210, 300], atol=0.5)


def test_a_composite_of_one_scale_is_that_scale():
    scale = {"number": ScaleOptions(weight=1, slope=30, intercept=250)}
    found = on_composite(ITEMS, {"number": abilities(300)[..., 0]}, scale, None)
    expected = on_reporting_scale(ITEMS, {"number": (30, 250)})
    np.testing.assert_allclose(item_map(found)["location"], item_map(expected)["location"], atol=0.05)
    np.testing.assert_allclose(found.information([230, 270]), expected.information([230, 270]), rtol=0.03)


def test_frames_are_matched_by_index():
    theta, weights = abilities(500), pd.Series(np.arange(500.0))
    frames = {name: pd.DataFrame(theta[..., k]).sample(frac=1, random_state=k) for k, name in enumerate(NAMES)}
    found = on_composite(ITEMS, frames, scales(), weights)
    np.testing.assert_allclose(found.curves, projected(theta, weights.to_numpy()).curves, atol=1e-9)


def test_items_of_several_scales_that_are_not_projected_draw_a_warning():
    with pytest.warns(UserWarning, match="each is placed on its own.*on_composite"):
        ordered_item_booklet(ITEMS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda theta: on_composite(ITEMS, {"number": theta[..., 0]}, {}, None), "No scale has a weight"),
        (lambda theta: projected(theta, np.ones(3)), "3 weights for 50 students"),
        (lambda theta: projected(theta * np.nan), "lack plausible values"),
        (lambda theta: projected(theta, limits=(0, 1)), "does not vary"),
    ],
)
def test_faulty_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(abilities(50))
