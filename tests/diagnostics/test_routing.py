import numpy as np
import pytest

from naep_pipeline.calibration import CalibrationOptions, calibrate
from naep_pipeline.conditioning import build_conditioning_set
from naep_pipeline.data import Columns, DesignOptions, build_assessment
from naep_pipeline.diagnostics import DiagnosticOptions, diagnose
from naep_pipeline.direct_estimation import DirectOptions, estimate_directly
from naep_pipeline.estimation import ReportOptions
from naep_pipeline.latent_regression import fit_latent_regression
from naep_pipeline.reporting.item_review import review_page
from tests.calibration.simulated import answer, draw_items, table_of
from tests.calibration.test_joint import subscales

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


DESIGN = DesignOptions(method="jk2", weight="weight", stratum="stratum", unit="unit")


def routed_on_the_total(n, at_random=False):
    """On four subscales, one item each chooses between two modules. The students of place B are 1 SD ahead."""
    rng, in_b = np.random.default_rng(0), np.arange(n) // 2 % 2
    items, table, responses = subscales(rng, n, 4, ["2PL"] * 7, 0.95, shift=in_b - 0.5)
    module = (np.arange(28) % 7 + 2) // 3
    total = responses.loc[:, module == 0].sum(axis=1) + rng.random(n)
    is_harder = rng.random(n) < 0.5 if at_random else (total > total.median()).to_numpy()
    sampling = {"weight": 1.0, "stratum": np.arange(n) // 4 % 6, "unit": np.arange(n) % 2, "place": in_b}
    students = responses.mask(module == 2 - is_harder[:, None]).assign(**sampling)
    return items, build_assessment(students, table, design=DESIGN, columns=Columns(["place"]))


@pytest.mark.parametrize(
    ("how", "at_random", "is_listed"), [("separate", False, True), ("joint", False, False), ("separate", True, False)]
)
def test_routing_across_subscales_is_listed_if_they_were_calibrated_apart(how, at_random, is_listed):
    _, data = routed_on_the_total(2_000, at_random)
    attention = diagnose(data, calibrate(data.responses, data.items, CalibrationOptions(subscales=how)))["attention"]
    assert ("routed" in set(attention["reason"])) == is_listed


def test_direct_estimation_fits_routed_subscales_together():
    items, data = routed_on_the_total(6_000)
    report = ReportOptions(by=["place"], min_strata=1)
    table = estimate_directly(data, items, DESIGN, report, DirectOptions())["direct_estimates"]
    means = table.query("variable == 'place'").groupby("group", observed=True)["estimate"].mean()
    together = fit_latent_regression(data.responses, items, build_conditioning_set(data.students, key_terms=["place"]))
    assert means.diff().iloc[1] == pytest.approx(abs(together.coefficients.iloc[1].mean()), abs=0.005)
    assert means.diff().iloc[1] == pytest.approx(1, abs=0.07)
    assert table["se"].between(0.005, 0.08).all()
