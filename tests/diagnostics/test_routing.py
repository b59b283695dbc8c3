import numpy as np
import pytest

from naep_pipeline.calibration import calibrate
from naep_pipeline.data import build_assessment
from naep_pipeline.diagnostics import DiagnosticOptions, diagnose
from naep_pipeline.reporting.item_review import review_page
from tests.calibration.simulated import answer, draw_items, table_of

N = 3_000


def two_stages(route, seed=0, lead=0.0):
    """Eight items for all, and then one of two modules of eight. The students of place B are `lead` SDs ahead."""
    rng, in_b = np.random.default_rng(seed), np.arange(N) % 2
    items = draw_items(["2PL"] * 24, rng)
    students = answer(items, rng.standard_normal(N) + lead * in_b, rng)
    module = route(students.iloc[:, :8].sum(axis=1).to_numpy(), in_b, rng)
    students = students.mask(np.arange(24) // 8 == 2 - module[:, None]).assign(place=np.array(["A", "B"])[in_b])
    data = build_assessment(students, table_of(items), jurisdiction="place")
    fit = calibrate(data.responses, data.items, populations=data.jurisdiction)
    return diagnose(data, fit, DiagnosticOptions(m2=True, s_x2=True))


@pytest.mark.parametrize("share_at_random", [0, 0.5])
def test_routing_by_score_gives_the_reason_and_no_statistic(share_at_random):
    def route(total, _, rng):
        return np.where(rng.random(N) < share_at_random, rng.integers(2, size=N), total > np.median(total))

    tables = two_stages(route)
    assert "m2" not in tables["model_fit"]
    assert tables["s_x2"]["p"].isna().all()
    page = review_page("Routed", tables)
    assert "no M2: items were given by ability" in page
    assert "no S-X²: items were given by ability" in page


@pytest.mark.parametrize("seed", range(3))
def test_modules_given_at_random_keep_their_statistics(seed):
    tables = two_stages(lambda _, __, rng: rng.integers(2, size=N), seed, lead=1.0)
    assert tables["model_fit"]["p"][0] > 0.001
    assert tables["s_x2"]["s_x2"].sum() / tables["s_x2"]["df"].sum() < 1.25


def test_a_module_for_each_place_stops_only_the_statistic_that_pools_them():
    tables = two_stages(lambda _, in_b, __: in_b, lead=1.0)
    assert "no M2" in tables["model_fit"]["note"][0]
    assert tables["s_x2"]["s_x2"].sum() / tables["s_x2"]["df"].sum() < 1.25
