"""The linking error when blocks drift, for all students or in one jurisdiction."""

import numpy as np
import pandas as pd
import pytest

from naep_pipeline import load_run, run
from naep_pipeline.data import build_assessment
from naep_pipeline.items import ItemParameters
from naep_pipeline.trend import compare_years, linking_variance
from naep_pipeline.trend.influence import unit_influences

BLOCK = np.arange(48) // 8
ITEMS = pd.DataFrame({"item": [f"I{j:02d}" for j in range(48)], "scale": ["x", "y"] * 24, "model": "2PL"})
DIFFICULTY = np.tile(np.linspace(-1, 1, 4).repeat(2), 6)
PARAMETERS = ItemParameters.from_frame(ITEMS.assign(a=1.0, b=DIFFICULTY))
DRIFT = 0.3 * np.array([1, -1, 1, -1, 1, -1])
OF_DRIFT = 100 * DRIFT.std(ddof=1) / np.sqrt(6)  # the standard error of six equal blocks' mean, in points
MEANS = "variable == 'All' and scale == 'composite' and statistic == 'mean'"


def responses(rng, n, drift=0.0, routed=False):
    """Two of six blocks for each student. A routed student's second block depends on the total of the first."""
    theta = np.sqrt(0.8) * rng.normal(size=(n, 1)) + np.sqrt(0.2) * rng.normal(size=(n, 2))
    logit = 1.7 * (np.tile(theta, 24) - DIFFICULTY - (drift * np.ones(6))[BLOCK])
    scores = (rng.logistic(size=logit.shape) < logit).astype(float)
    first, second = rng.random((n, 6)).argsort(axis=1)[:, :2].T
    if routed:
        first %= 3
        second = 3 + np.digitize((scores * (first[:, None] == BLOCK)).sum(axis=1), [3, 6])
    taken = (first[:, None] == BLOCK) | (second[:, None] == BLOCK)
    return pd.DataFrame(np.where(taken, scores, np.nan), columns=ITEMS["item"])


def influences(scores):
    return unit_influences(build_assessment(scores, ITEMS), PARAMETERS, pd.Series(BLOCK.astype(str), ITEMS["item"]))


def year(seed, routed=False, **drifts):
    rng, n = np.random.default_rng(seed), 2_400
    parts = [responses(rng, n, drifts.get(name, 0.0), routed).assign(J=name) for name in "ABC"]
    students = pd.concat(parts, ignore_index=True)
    students = students.assign(W=1.0, STRATUM=students.index // 2 % 30, UNIT=students.index % 2)
    return {"data": {"students": students, "jurisdiction": "J"}, "items": {"table": ITEMS}}


def spec(**keys):
    return {
        "design": {"method": "jk2", "weight": "W", "stratum": "STRATUM", "unit": "UNIT"},
        "calibration": {"standard_errors": False},
        "scales": {name: {"weight": 0.5, "mean": 500, "sd": 100} for name in "xy"},
        "plausible_values": {"count": 3},
        "report": {"aggregates": {"AB": ["A", "B"], "ABC": ["A", "B", "C"]}},
    } | keys


def errors(result, since=1):
    rows = result.latest("changes").query(f"{MEANS} and earlier_year == {since}")
    return rows.set_index("jurisdiction")["linking_error"]


@pytest.fixture(scope="module")
def own_folder(tmp_path_factory):
    """Blocks drift in jurisdiction A alone."""
    folder = tmp_path_factory.mktemp("own")
    run(spec(years={1: year(1), 2: year(2, A=DRIFT)}), folder)
    return folder


@pytest.fixture(scope="module")
def own(own_folder):
    return load_run(own_folder)


def test_a_unit_moves_the_scores_by_its_share_of_its_drift():
    found = influences(responses(np.random.default_rng(0), 30_000, DRIFT)).query("not noise")
    expected = DRIFT[found["unit"].astype(int)] / np.sqrt(6 * 5)  # without a harder block, scores rise
    np.testing.assert_allclose(found["shift"], expected, rtol=0.15)


@pytest.mark.parametrize("routed", [False, True])
def test_without_drift_the_squares_are_all_noise(routed):
    rng = np.random.default_rng(1)
    found = pd.concat([influences(responses(rng, 1_000, routed=routed)) for _ in range(40)])
    squares = (found[["shift", "stretch"]] ** 2).groupby(found["noise"]).sum()
    # Each sum has some 400 degrees of freedom, so a relative error of 7%.
    np.testing.assert_allclose(squares.loc[False], squares.loc[True], rtol=0.2)


def test_blocks_that_drift_count_whole_unless_items_are_asked_for():
    years = {1: year(1), 2: year(2, A=DRIFT, B=DRIFT, C=DRIFT)}
    by_block, by_item = (run(spec(years=years, trend=trend)) for trend in ({}, {"unit": "item"}))
    np.testing.assert_allclose(errors(by_block), OF_DRIFT, rtol=0.15)
    np.testing.assert_allclose(errors(by_item), 100 * 0.3 / np.sqrt(46), rtol=0.25)
    links = [each.tables["links"].set_index("scale").loc["composite"] for each in (by_block, by_item)]
    assert [link["units"] for link in links] == [6, 48]
    assert links[0]["jackknife_df"] == pytest.approx(5, abs=0.1)
    between = by_block.tables["gap_changes"].query("scale == 'composite' and statistic == 'mean'")
    assert between["linking_error"].max() < OF_DRIFT / 4  # a drift that all share leaves their gaps alone


def test_the_jackknife_undoes_the_stretch_from_a_block_that_only_the_ablest_take():
    harder = dict.fromkeys("ABC", 0.4 * (np.arange(6) == 5))
    result = run(spec(years={1: year(1, routed=True), 2: year(1, routed=True, **harder)}))
    change = result.tables["changes"].query("jurisdiction == 'All' and scale != 'composite' and statistic == 'sd'")
    without = result.link.deviations.query("unit == 'block I40'")["stretch"] / np.sqrt(5 / 6)
    assert (change["difference"] < -4).all()
    np.testing.assert_allclose(100 * without, -change["difference"], rtol=0.25)


def test_a_jurisdictions_own_drift_is_in_its_changes_its_gaps_and_its_aggregates(own):
    found = errors(own)
    np.testing.assert_allclose(found[["A", "AB", "All"]], OF_DRIFT / np.array([1, 2, 3]), rtol=0.2)
    assert found[["B", "C"]].max() < OF_DRIFT / 5
    assert found["ABC"] == pytest.approx(found["All"])
    gaps = own.tables["gap_changes"].query("scale == 'composite' and statistic == 'mean'")
    gaps = gaps.set_index(["group", "versus"])["linking_error"]
    np.testing.assert_allclose(gaps[[("A", "B"), ("A", "All")]], OF_DRIFT * np.array([1, 2 / 3]), rtol=0.2)
    assert gaps["B", "C"] < OF_DRIFT / 5


def test_it_is_in_the_links_table_and_on_the_page_and_its_parts_are_not_published(own, own_folder):
    link = own.tables["links"].set_index("scale").loc["composite"]
    assert link["jurisdiction_error"] == pytest.approx(np.sqrt((errors(own)[["A", "B", "C"]] ** 2).mean()), rel=0.02)
    page = (own_folder / "report.html").read_text(encoding="utf-8")
    assert "linking error of the change in each jurisdiction" in page
    assert not list((own_folder / "tables").glob("*deviations*"))


def test_new_tables_of_a_saved_run_get_the_same_errors(own):
    old, new = (each.tabulate() for each in (own.earlier_runs[0], own))
    changes = compare_years(old, new, own.tables["links"])["changes"]
    np.testing.assert_allclose(changes["linking_error"], own.tables["changes"]["linking_error"])
    variance = linking_variance(new["estimates"], own.tables["links"], deviations=new["link_deviations"])
    np.testing.assert_allclose(np.sqrt(variance[new["estimates"].eval(MEANS)]), errors(own))
    del new["link_deviations"]
    with pytest.warns(UserWarning, match="leave out their own item drift"):
        compare_years(old, new, own.tables["links"])


def test_a_lasting_effect_cancels_for_anchors_and_not_for_replaced_items():
    first, second = year(1, A=DRIFT, B=-DRIFT), year(2, A=DRIFT, B=-DRIFT)
    assert errors(run(spec(years={1: first, 2: second}))).max() < OF_DRIFT / 5
    renamed = {name: f"N{name}" for name in ITEMS["item"][BLOCK >= 4]}
    second["data"]["students"] = second["data"]["students"].rename(columns=renamed)
    second["items"]["table"] = ITEMS.replace({"item": renamed})
    found = errors(run(spec(years={1: first, 2: second})))
    np.testing.assert_allclose(found[["A", "B"]], OF_DRIFT * np.sqrt(4 / 6), rtol=0.2)  # two blocks of each year
    assert found[["All", "C"]].max() < OF_DRIFT / 5


@pytest.mark.parametrize("lasts", [True, False])
def test_along_a_chain_a_drift_counts_only_if_it_lasts(own_folder, lasts):
    third = run(spec(year=3, earlier=str(own_folder)) | year(3, A=DRIFT * lasts))
    drifted, quiet = (errors(third, since)["A"] for since in ((1, 2) if lasts else (2, 1)))
    assert drifted == pytest.approx(OF_DRIFT, rel=0.2)
    assert quiet < OF_DRIFT / 5


def test_a_published_error_is_the_same_for_every_jurisdiction(own_folder):
    third = run(spec(year=3, earlier=str(own_folder), trend={"linking_error": 2.0}) | year(3))
    assert (errors(third, 2) == 2).all()
    assert errors(third, 1)["A"] == pytest.approx(np.hypot(2, errors(load_run(own_folder))["A"]), rel=0.05)


def test_total_error_has_each_jurisdictions_own_linking_variance():
    second = year(2, A=DRIFT) | {"total_error": {"item_groups": "none"}}
    second["data"]["students"]["STRATUM"] %= 5
    result = run(spec(years={1: year(1), 2: second}))
    parts = result.tables["error_components"].query(MEANS).set_index("jurisdiction")["linking"]
    np.testing.assert_allclose(np.sqrt(parts), errors(result)[parts.index])
    assert parts["A"] > 4 * parts["B"]
