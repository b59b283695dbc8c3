import numpy as np
import pandas as pd
import pytest

from naep_pipeline._core.drawn import Held, holding
from naep_pipeline._core.errors import InputError
from naep_pipeline.comparison import check_report, compare, independent_test, tabulate
from naep_pipeline.data import DesignOptions
from naep_pipeline.estimation import Refits, ReportOptions, Tables, build_replicates, estimate
from naep_pipeline.parallel import threads
from tests.estimation.samples import JK2, LEVELS, draw, mean_of, plain, row

GAP = {"variable": "sex", "group": "girl", "versus": "boy"}
REPORT = ReportOptions(
    by=["sex", "home"],
    achievement_levels=LEVELS,
    aggregates={"North": ["A", "B"], "South": ["B", "C"]},
    versus_whole=["home"],
    jurisdiction_pairs_by=["sex"],
    gaps=[GAP, GAP | {"across": "home"}],
    effect_sizes=True,
    independent_jurisdictions=False,
)
VALUES, ASSESSMENT = draw(jurisdictions=3)


@pytest.fixture(scope="module")
def tables():
    return tabulate(VALUES, ASSESSMENT, JK2, REPORT)


def members(*labels):
    """The students who carry every label; "A+B" stands for either."""
    known = ASSESSMENT.students[["sex", "home"]].assign(place=ASSESSMENT.jurisdiction)
    return np.all([known.isin(label.split("+")).any(axis=1) for label in labels], axis=0)


@pytest.mark.parametrize(
    ("kind", "jurisdiction", "group", "versus", "added", "taken"),
    [
        ("groups", "B", "city", "town", ["B city"], ["B town"]),
        ("groups", "All", "city | boy", "farm | boy", ["city boy"], ["farm boy"]),
        ("part_whole", "A", "farm", "All", ["A farm"], ["A"]),
        ("part_whole", "All", "C", "All", ["C"], ["A+B+C"]),
        ("part_whole", "All", "girl | A", "girl | North", ["A girl"], ["A+B girl"]),
        ("jurisdictions", "All", "A", "C", ["A"], ["C"]),
        ("jurisdictions", "All", "North", "South", ["A+B"], ["B+C"]),
        ("jurisdictions", "All", "boy | B", "boy | C", ["B boy"], ["C boy"]),
        ("gaps", "All", "girl - boy | A", "girl - boy | B", ["A girl", "B boy"], ["A boy", "B girl"]),
        ("gaps", "All", "girl - boy | A", "girl - boy | All", ["A girl", "boy"], ["A boy", "girl"]),
        ("gaps", "All", "city | girl - boy", "town | girl - boy", ["city girl", "town boy"], ["city boy", "town girl"]),
    ],
)
def test_each_kind_of_difference_is_a_statistic_of_its_own(tables, kind, jurisdiction, group, versus, added, taken):
    terms = [(sign, mean_of(members(*cell.split()))) for sign, cells in [(1, added), (-1, taken)] for cell in cells]
    replicates = build_replicates(ASSESSMENT, REPORT.design_for(JK2))
    expected = plain(lambda x, w: sum(sign * mean(x, w) for sign, mean in terms), VALUES["math"], replicates)
    ours = row(tables["comparisons"], jurisdiction=jurisdiction, group=group, versus=versus, statistic="mean")
    assert ours["kind"] == kind
    assert (ours["difference"], ours["se"]) == pytest.approx(expected)


def test_an_effect_size_is_replicated_with_its_divisor(tables):
    groups = members("boy"), members("girl")

    def effect(x, w):
        spread = np.sqrt(np.mean([np.cov(x[own], aweights=w[own], ddof=0) for own in groups]))
        return (mean_of(groups[0])(x, w) - mean_of(groups[1])(x, w)) / spread

    ours = row(tables["comparisons"], jurisdiction="All", group="boy", versus="girl", statistic="effect_size")
    assert (ours["difference"], ours["se"]) == pytest.approx(
        plain(effect, VALUES["math"], build_replicates(ASSESSMENT, REPORT.design_for(JK2)))
    )


def test_rows_are_unique_complete_and_in_naeps_families(tables):
    table = tables["comparisons"]
    assert not table.duplicated(["jurisdiction", "scale", "variable", "group", "versus", "statistic"]).any()
    assert table.notna().all(axis=None)
    table = table.assign(size=table.groupby("family")["p"].transform("size")).query("statistic == 'mean'")
    assert set(table.query("kind == 'part_whole'")["size"]) == {1}
    assert set(table.query("kind == 'groups' and variable == 'home'")["size"]) == {3}
    pair = row(table, group="A", versus="B")
    assert (pair["family"], pair["size"]) == ("All: jurisdiction, all pairs; math; mean", 3)


def test_a_preset_treats_jurisdictions_as_separate_samples():
    tables = tabulate(VALUES, ASSESSMENT, DesignOptions(preset="naep"), ReportOptions())
    a, b = (row(tables["estimates"], jurisdiction=place, statistic="p50")[["estimate", "se", "df"]] for place in "AB")
    expected = independent_test(*a, *b).iloc[0]
    ours = row(tables["comparisons"], group="A", versus="B", statistic="p50")
    assert ours[expected.index].tolist() == pytest.approx(expected.tolist())


def test_a_declared_family_is_adjusted_together():
    family = {"name": "A against the others", "involving": ["A"], "statistic": ["mean"]}
    table = tabulate(VALUES, ASSESSMENT, JK2, ReportOptions(families=[family], adjustment="bonferroni"))["comparisons"]
    own = table[table["family"] == family["name"]]
    assert own["versus"].tolist() == ["All", "B", "C"]
    np.testing.assert_allclose(own["p_adjusted"], np.minimum(3 * own["p"], 1))


def test_past_the_limit_for_pairs_groups_are_set_against_the_whole():
    table = tabulate(*draw(), JK2, ReportOptions(by=["sex", "home"], max_pairwise_groups=2, compare=["sd"]))[
        "comparisons"
    ]
    assert table["versus"].tolist() == ["girl", "All", "All", "All"]
    assert table["family"].nunique() == 2


def test_a_part_that_is_its_whole_is_not_tested():
    table = tabulate(VALUES, ASSESSMENT, JK2, ReportOptions(aggregates={"Nation": ["A", "B", "C"]}))["comparisons"]
    assert "Nation" not in set(table["group"])


def test_the_stages_give_the_tables_of_the_single_call(tables):
    estimates = estimate(VALUES, ASSESSMENT, JK2, REPORT)
    pd.testing.assert_frame_equal(estimates.table, tables["estimates"], check_exact=True)
    pd.testing.assert_frame_equal(compare(estimates, REPORT).table, tables["comparisons"], check_exact=True)
    assert set(compare(estimates, ReportOptions(compare=["sd"])).table["statistic"]) == {"sd"}


def test_the_number_of_threads_changes_no_bit():
    sample, results = draw(size=200, jurisdictions=3), []
    for count in (1, 3):
        with threads(count):
            results.append(tabulate(*sample, JK2, REPORT))
    for name, table in results[0].items():
        pd.testing.assert_frame_equal(table, results[1][name], check_exact=True)


def test_total_error_counts_nothing_twice_and_cancels_in_differences(tables):
    plan, weight = Tables(VALUES, ASSESSMENT, JK2, REPORT), ASSESSMENT.sample.weight
    centre, *shifted = (plan.point_estimates({"math": VALUES["math"] + by}, weight) for by in (0, -3, 3))
    unrefitted = np.column_stack([plan.point_estimates(VALUES, w) for w in plan.replicates.weights.T])
    wider = tabulate(VALUES, ASSESSMENT, JK2, REPORT, Refits(centre, unrefitted, np.column_stack(shifted)))
    before, after = (own["estimates"].query("statistic == 'mean'") for own in (tables, wider))
    np.testing.assert_allclose(after["se"] ** 2, before["sampling_variance"] + 9)
    assert not after["model_fitting_variance"].any()
    before, after = (own["comparisons"].query("statistic == 'mean'") for own in (tables, wider))
    np.testing.assert_allclose(after["se"], before["se"])


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"compare": ["means"]}, "Did you mean 'mean'"),
        ({"gaps": [GAP | {"group": "girls"}]}, "Did you mean 'girl'"),
        ({"gaps": [GAP]}, "needs a variable in `across`"),
        ({"regressions": [{}, {}]}, "two are called 'math ~ 1'"),
        ({"correlations": [{}]}, "needs two or more"),
    ],
)
@pytest.mark.parametrize("stage", [tabulate, check_report])
def test_a_bad_report_is_refused(stage, report, message):
    with pytest.raises(InputError, match=message):
        stage(*draw(), JK2, ReportOptions(**report))


def test_a_gap_of_an_excluded_group_is_named():
    with pytest.warns(UserWarning, match="has no effect, since exclude_groups leaves out girl"):
        tabulate(*draw(), JK2, ReportOptions(gaps=[GAP | {"across": "home"}], exclude_groups=["Girl"]))


def test_a_family_that_matches_nothing_is_refused():
    with pytest.raises(InputError, match="no comparison matches 'mine'"):
        tabulate(*draw(), JK2, ReportOptions(families=[{"name": "mine", "variable": ["home"]}]))


def test_another_report_is_checked_against_what_the_model_held():
    held = Held(frozenset([frozenset(["sex"])]), by_jurisdiction=True)
    estimates = estimate({"math": holding(VALUES["math"], held)}, ASSESSMENT, JK2, ReportOptions())
    assert "sex" in set(compare(estimates, ReportOptions(by=["sex"])).table["variable"])
    with pytest.raises(InputError, match="home did not enter the population model"):
        compare(estimates, ReportOptions(by=["home"]))


def test_another_report_decides_afresh_whether_strata_are_shared(tables):
    estimates = estimate(VALUES, ASSESSMENT, JK2, ReportOptions())
    pd.testing.assert_frame_equal(compare(estimates, REPORT).table, tables["comparisons"], check_exact=True)


def test_refits_serve_only_the_rows_that_they_were_made_for():
    report = ReportOptions(by=["sex"], percentiles=[10])
    plan = Tables(VALUES, ASSESSMENT, JK2, report)
    each = np.column_stack([plan.point_estimates(VALUES, w) for w in plan.replicates.weights.T])
    refits = Refits(plan.point_estimates(VALUES, plan.replicates.weight), each, each[:, :2])
    estimates = estimate(VALUES, ASSESSMENT, JK2, report, refits)
    assert set(compare(estimates, report.model_copy(update={"compare": ["sd"]})).table["statistic"]) == {"sd"}
    with pytest.raises(InputError, match="belong to other groups or statistics"):
        compare(estimates, ReportOptions(by=["sex"], percentiles=[90]))
