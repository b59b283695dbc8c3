import numpy as np
import pytest
from scipy.stats import norm, zscore
from statsmodels.stats.contingency_tables import StratifiedTable

from naep_pipeline.calibration import calibrate
from naep_pipeline.data import Columns, DesignOptions, ScoringOptions, build_assessment
from naep_pipeline.diagnostics import DiagnosticOptions, diagnose
from naep_pipeline.diagnostics.classical import Takers, item_statistics
from naep_pipeline.items import MODELS
from tests.brute_force import log_likelihoods
from tests.calibration.simulated import answer, draw_items, mirt_case, table_of


def review(students, items, options, **reading):
    assessment = build_assessment(students, table_of(items), **reading)
    fit = calibrate(assessment.responses, assessment.items, weights=assessment.sample.weight)
    return diagnose(assessment, fit, DiagnosticOptions(**options)), fit


@pytest.mark.parametrize("model", MODELS)
def test_m2_and_s_x2_match_mirt(model):
    responses, fit, theirs, test = mirt_case(model)
    tables = diagnose(build_assessment(responses, table_of(fit.parameters)), fit, DiagnosticOptions(m2=True, s_x2=True))
    ours = tables["model_fit"].iloc[0]
    assert ours["df"] == test["df"]
    assert ours["m2"] == pytest.approx(test["m2"], abs=0.01)
    if model not in ("3PL", "4PL", "GPCM"):  # mirt_models.R says what is amended for these
        assert ours["m2"] == pytest.approx(test["m2_as_shipped"], abs=0.01)
    for name in ("rmsea", "rmsea_low", "rmsea_high"):
        assert ours[name] == pytest.approx(test[name], abs=1e-4)
    np.testing.assert_array_equal(tables["s_x2"]["df"], theirs["s_x2_df"])
    np.testing.assert_allclose(tables["s_x2"]["s_x2"], theirs["s_x2"], atol=0.02)


def test_fit_statistics_hold_their_size_with_booklets_and_weights():
    rng = np.random.default_rng(4)
    ratios = []
    for _ in range(6):
        items = draw_items(["2PL", "3PL", "GPCM"] * 6, rng)
        students = answer(items, rng.standard_normal(4_500), rng).mask(
            np.arange(18) // 6 == np.arange(4_500)[:, None] % 3
        )
        students["W"] = rng.uniform(10, 90, 4_500)
        tables, _ = review(students, items, {"m2": True, "s_x2": True}, design=DesignOptions(weight="W"))
        ratios.append(
            [
                tables[name][key].sum() / tables[name]["df"].sum()
                for name, key in (("model_fit", "m2"), ("s_x2", "s_x2"))
            ]
        )
    np.testing.assert_allclose(np.mean(ratios, axis=0), 1, atol=0.12)


@pytest.fixture(scope="module")
def booklets():
    """Two booklets, two groups, and no item with DIF."""
    rng = np.random.default_rng(6)
    items, group = draw_items(["2PL"] * 13 + ["GPCM"], rng), rng.random(3_000) < 0.4
    students = answer(items, rng.normal(-0.4 * group, 1), rng)
    students.iloc[::2, :2] = np.nan
    students = students.assign(G=np.where(group, "focal", "reference"))
    return students, items, review(students, items, {"dif": ["G"]}, columns=Columns(categorical=["G"]))[0]["dif"]


def strata(students, items):
    return students.groupby([students["I0"].isna(), students[items.names].sum(axis=1)])


def test_mantel_haenszel_matches_statsmodels(booklets):
    students, items, found = booklets
    for name, ours in found.set_index("item")[:13].iterrows():
        tables = [
            [[((rows["G"] == group) & (rows[name] == x)).sum() for x in (1, 0)] for group in ("reference", "focal")]
            for _, rows in strata(students, items)
            if rows[name].count() > 1
        ]
        theirs = StratifiedTable(tables)
        assert ours["delta"] == pytest.approx(-2.35 * theirs.logodds_pooled, rel=1e-9)
        assert ours["se"] == pytest.approx(2.35 * theirs.logodds_pooled_se, rel=0.01)  # Holland's, against Robins's
        if ours["chi_square"]:
            assert ours["chi_square"] == pytest.approx(theirs.test_null_odds(correction=True).statistic, rel=1e-9)


def test_polytomous_dif_matches_the_formulas(booklets):
    students, items, found = booklets
    gap = variance = difference = size = 0
    for _, rows in strata(students, items):
        x, focal = rows["I13"].astype(float), rows["G"] == "focal"
        if 0 < focal.sum() < len(rows):
            gap += x[focal].sum() - focal.sum() * x.mean()
            variance += focal.sum() * (~focal).sum() / len(x) * x.var()
            difference, size = difference + focal.sum() * (x[focal].mean() - x[~focal].mean()), size + focal.sum()
    np.testing.assert_allclose(found[["chi_square", "smd"]].iloc[-1], [gap**2 / variance, difference / size])
    assert found["class"].iloc[-1] == "AA"


def test_classical_statistics_rmsd_and_q3_match_plain_twins():
    rng = np.random.default_rng(7)
    items = draw_items(["2PL"] * 8, rng)
    x, w = answer(items, rng.standard_normal(1_500), rng).astype(float), rng.uniform(1, 4, 1_500)
    x["I1"] = x["I1"].where(rng.random(1_500) < 0.4, x["I0"])
    omitted = (rng.random(1_500) < 0.3) & (x["I7"] == 0)
    reading = {"design": DesignOptions(weight="W"), "scoring": ScoringOptions(omitted_codes=[8])}
    tables, fit = review(x.assign(W=w, I7=x["I7"].mask(omitted, 8)), items, {"blocks": True}, **reading)

    def correlation(*pair):
        c = np.cov(pair, aweights=w)
        return c[0, 1] / np.sqrt(c[0, 0] * c[1, 1])

    p, r = np.average(x, 0, w), np.array([correlation(x[name], x.sum(axis=1) - x[name]) for name in x])
    expected = {"p_plus": p, "correlation": r, "biserial": r * np.sqrt(p * (1 - p)) / norm.pdf(norm.ppf(p))}
    for name, values in (expected | {"delta": 13 - 4 * norm.ppf(p)}).items():
        np.testing.assert_allclose(tables["item_statistics"][name], values, rtol=1e-6)
    assert tables["item_statistics"]["percent_omitted"][7] == pytest.approx(100 * np.average(omitted, weights=w))
    c = np.cov(x.T, aweights=w)
    assert tables["blocks"]["alpha"][0] == pytest.approx(8 / 7 * (1 - c.trace() / c.sum()))

    scale, x = fit.fits["theta"], x.to_numpy()
    curves, posterior = (
        fit.parameters.expected_scores(scale.grid),
        np.exp(log_likelihoods(fit.parameters, x, scale.grid)),
    )
    posterior *= scale.density / (posterior @ scale.density.T)
    at_node = w @ posterior
    rmsd = np.sqrt(((x.T * w) @ posterior / at_node - curves) ** 2 @ at_node / w.sum())
    np.testing.assert_allclose(tables["item_fit"]["rmsd"], rmsd, rtol=1e-6)
    pair = tables["local_dependence"].iloc[0]
    assert (pair["item"], pair["versus"]) == ("I0", "I1")
    assert pair["q3"] == pytest.approx(correlation(*(x - posterior @ curves.T).T[:2]), abs=1e-5)


def test_dif_leaves_out_excluded_groups_in_any_letter_case_and_tests_each_once(booklets):
    students, items, _ = booklets
    students = students.assign(G=students["G"].mask(students.index < 500, "Omitted"))
    assessment = build_assessment(students, table_of(items), columns=Columns(categorical=["G"]))
    fit = calibrate(assessment.responses, assessment.items)
    found = diagnose(assessment, fit, DiagnosticOptions(dif=["G", "G*"]), exclude_groups=["omitted"])["dif"]
    assert found["focal"].tolist() == ["focal"] * len(items)


def test_the_second_pass_of_dif_matches_on_the_sound_items_and_the_studied_one():
    rng = np.random.default_rng(8)
    items, focal, theta = draw_items(["2PL"] * 12, rng), rng.random(4_000) < 0.4, rng.standard_normal(4_000)
    students = answer(items, theta, rng).assign(G=np.where(focal, "focal", "reference"))
    students["I0"] = items[:1].simulate(theta - 1.2 * focal, rng)[:, 0]
    found = review(students, items, {"dif": ["G"]}, columns=Columns(categorical=["G"]))[0]["dif"].set_index("item")
    assert found.query("`class` == 'C'").index.tolist() == ["I0"]
    for name, matched_on in [("I0", items.names), ("I5", items.names[1:])]:
        tables = [
            [[((rows["G"] == group) & (rows[name] == x)).sum() for x in (1, 0)] for group in ("reference", "focal")]
            for _, rows in students.groupby(students[matched_on].sum(axis=1))
        ]
        assert found["delta"][name] == pytest.approx(-2.35 * StratifiedTable(tables).logodds_pooled, rel=1e-9)


def test_a_polyserial_recovers_the_latent_correlation_and_a_constant_has_none():
    rng = np.random.default_rng(9)
    items, theta = draw_items(["GPCM"] * 2 + ["2PL"] * 30, rng), rng.standard_normal(8_000)
    students = answer(items, theta, rng).assign(I1=1)
    rest = zscore(students[items.names[1:]].sum(axis=1).to_numpy(float))
    students["I0"] = np.digitize(0.6 * rest + 0.8 * rng.standard_normal(8_000), [-0.5, 0.9])
    students["W"] = rng.uniform(1, 3, 8_000)
    assessment = build_assessment(students, table_of(items), design=DesignOptions(weight="W"))
    found = item_statistics(Takers.of(assessment), assessment.items)
    assert found["biserial"][0] == pytest.approx(0.6, abs=0.03)  # 3 standard errors
    assert found.loc[1, ["correlation", "biserial"]].isna().all()
