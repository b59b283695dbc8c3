"""What can be worked out about a few students from everything that is published."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_predict

import naep_pipeline
from naep_pipeline.comparison import tabulate
from naep_pipeline.disclosure import plan_rounding, publishable_tables
from naep_pipeline.disclosure.exposure import Span, find_exposure
from naep_pipeline.disclosure.ledger import Ledger
from naep_pipeline.estimation import ReportOptions
from tests.disclosure.attacks import KINDS, MEAN, SD, design, recovered_scores, true_scores
from tests.estimation.samples import JK2, LEVELS, draw, with_group


def rms(errors):
    return np.sqrt(np.mean(np.concatenate(errors) ** 2))


@pytest.fixture(scope="module")
def attacked(tmp_path_factory):
    """Each kind of design with groups of 1 to 4, and its exact and published tables."""
    path, cases = tmp_path_factory.mktemp("designs") / "students.parquet", []
    for seed, (kind, size) in enumerate(product(KINDS, [1, 1, 1, 1, 2, 3, 4])):
        frame, spec = design(seed, kind, size)
        frame.to_parquet(path)
        run = naep_pipeline.run(spec | {"data": spec["data"] | {"students": path}})
        cases.append((frame, spec["report"], run.tables, run.published()))
    return cases


def errors_of(frame, report, tables, **how):
    return (recovered_scores(frame, report, tables, **how) - true_scores(frame))[frame["EXPOSED"]]


def test_the_attack_recovers_each_small_group_from_the_exact_tables(attacked):
    for frame, report, exact, _ in attacked:
        assert abs(np.average(errors_of(frame, report, exact), weights=frame["W"][frame["EXPOSED"]])) < 1e-3


@pytest.mark.parametrize("naive", [False, True])
def test_the_linear_system_of_everything_published_recovers_no_score(attacked, naive):
    errors = [errors_of(frame, report, published, naive=naive) for frame, report, _, published in attacked]
    assert rms(errors) >= 0.9 * SD
    assert rms([own for own in errors if len(own) == 1]) >= 0.9 * SD


def test_large_groups_stay_published_and_say_how_they_were_rounded(attacked):
    at_page_digits = []
    for _, _, exact, published in attacked:
        before, after = exact["estimates"], published["estimates"]
        step = after["flag"].str.extract(r"nearest (\S+) to protect")[0].astype(float).fillna(0)
        shown = after["estimate"].notna()
        assert ((after["estimate"] - before["estimate"]).abs()[shown] <= step[shown] / 2 + 1e-9).all()
        assert after["flag"][~shown].str.startswith("suppressed").all()
        covered = (after["ci_low"] <= before["ci_low"] + 1e-9) & (after["ci_high"] >= before["ci_high"] - 1e-9)
        assert covered[after["ci_low"].notna()].all()
        headline = (before["statistic"] == "mean") & (before["scale"] == "composite") & (before["n"] >= 400)
        at_page_digits += (shown & (step <= 1))[headline].tolist()
    assert np.mean(at_page_digits) > 0.8


def test_verdicts_are_exact_and_p_values_are_bounds(attacked):
    for _, _, exact, published in attacked:
        keys = ["jurisdiction", "scale", "variable", "group", "versus", "statistic"]
        both = published["comparisons"].merge(exact["comparisons"], on=keys, suffixes=("", "_exact"))
        assert len(both) == len(published["comparisons"]) > 0
        assert (both["significant"] == both["significant_exact"]).all()
        assert (both["significant"] == (both["p_adjusted"] <= 0.05)).all()
        for name in ("p", "p_adjusted"):
            assert (both[name] >= both[f"{name}_exact"] * (1 - 1e-9)).all()
        unflagged = both[both["flag"] == ""]
        assert (unflagged["difference"] == unflagged["difference_exact"]).all()


def test_sds_standard_errors_and_percentiles_tell_nothing_of_a_lone_student():
    """Two groups differ by one student. A learner sees all their figures, with that student's score in other years."""
    report = ReportOptions(by=["kind"], versus_whole=["kind"], achievement_levels=LEVELS, effect_sizes=True)
    figures, scores = {"exact": [], "published": []}, []
    for seed in range(150):
        values, assessment = draw(seed, size=40)
        assessment = with_group(assessment, [7])
        values["math"][7] += 50 * np.random.default_rng(seed).normal() + MEAN - values["math"][7].mean()
        exact = tabulate(values, assessment, JK2, report)
        rounding = plan_rounding(exact, values, assessment, JK2, report, 5, lambda _: 0)
        scores.append(values["math"][7].mean() - MEAN)
        for name, tables in (("exact", exact), ("published", publishable_tables(exact, rounding, report, None))):
            rows = tables["estimates"].query("statistic != 'percent_of_students'").set_index(["group", "statistic"])
            numbers = rows.select_dtypes(float)
            gaps = (numbers.loc["All"] - numbers.loc["usual"]).to_numpy().ravel()
            test = tables["comparisons"].query("statistic == 'mean'")[["se", "df"]].sum().to_numpy()
            figures[name].append(np.nan_to_num([*gaps, *test]))

    def unexplained(name, target):
        learners = RidgeCV(np.logspace(-4, 4, 9)), ExtraTreesRegressor(40, min_samples_leaf=3, random_state=0)
        guesses = (cross_val_predict(learner, np.array(figures[name]), target, cv=5) for learner in learners)
        return min(np.std(guess - target) for guess in guesses) / np.std(target)

    for target in (np.array(scores), np.abs(scores)):
        assert unexplained("exact", target) < 0.6
        assert unexplained("published", target) >= 0.9


@given(st.integers(0, 10**6), st.integers(3, 7), st.integers(2, 5))
def test_the_search_finds_what_trying_every_set_finds(seed, groups, fewest):
    members = (np.random.default_rng(seed).random((12, groups)) < 0.6).astype(float)
    members = members[:, members.any(axis=0)]
    ledger = Ledger(sparse.csr_array(members), sparse.eye_array(members.shape[1], format="csr"), pd.DataFrame())
    found = find_exposure(Span(ledger), fewest)
    projection = members @ np.linalg.pinv(members)
    for few in map(list, combinations(range(12), fewest - 1)):
        values, axes = np.linalg.eigh(projection[np.ix_(few, few)])
        if values[-1] > 1 - 1e-9:  # some combination is 0 on all the others
            vector = np.zeros(12)
            vector[few] = axes[:, -1]
            assert np.linalg.norm(vector[found.students] @ found.vectors) > 0.999
