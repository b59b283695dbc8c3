import numpy as np
import pandas as pd
import pytest

from naep_pipeline import InputError
from naep_pipeline.estimation import build_replicates
from naep_pipeline.items import MODELS
from naep_pipeline.standard_setting import (
    angoff_cuts,
    bookmark_cuts,
    item_map,
    on_reporting_scale,
    ordered_item_booklet,
    students_at_levels,
)
from tests.calibration.simulated import draw_items
from tests.estimation.samples import JK2, draw, plain

ITEMS = draw_items(list(MODELS) * 3, np.random.default_rng(0)).transform(35, 250)


def ratings_at(cuts, level="basic"):
    rows = [zip(ITEMS.names, ITEMS.expected_scores(cut)[:, 0], strict=True) for cut in cuts]
    listed = [(f"J{judge}", level, *pair) for judge, row in enumerate(rows) for pair in row]
    return pd.DataFrame(listed, columns=["judge", "level", "item", "rating"])


def test_every_location_has_its_response_probability():
    mapped = item_map(ITEMS, np.select([ITEMS.models == "3PL", ITEMS.models == "4PL"], [4, 5], np.nan))
    assert len(mapped) == ITEMS.max_score.sum()
    for row in mapped.itertuples():
        item = ITEMS.select([row.item])
        expected = {"3PL": 0.74, "4PL": 0.72}.get(item.models[0], 0.65)
        assert item.probabilities(row.location)[0, row.score :].sum() == pytest.approx(expected, abs=1e-9)


def test_the_booklet_is_ordered_and_skips_what_never_reaches_the_probability():
    booklet = ordered_item_booklet(ITEMS, 0.96)
    assert booklet["location"].is_monotonic_increasing
    assert booklet["page"].tolist() == list(range(1, len(booklet) + 1))
    assert set(ITEMS.names) - set(booklet["item"]) == set(ITEMS.names[ITEMS.models == "4PL"])


def test_bookmark_cuts_are_the_last_rounds_median():
    booklet, pages = ordered_item_booklet(ITEMS), np.array([9, 14, 11, 12, 17, 10, 13])
    last = pd.DataFrame({"Judge": range(7), "Level": ["Basic"] * 6 + ["basic "], "Page": pages, "round": 2})
    found = bookmark_cuts(pd.concat([last.assign(Page=1, round=1), last]), booklet).table
    cuts = booklet["location"].to_numpy()[pages - 1]
    assert found[["level", "cut", "judges"]].to_numpy().tolist() == [["Basic", np.median(cuts), 7]]
    medians = np.median(np.random.default_rng(0).choice(cuts, (100_000, 7)), axis=1)
    assert found["se"][0] == pytest.approx(medians.std(), rel=0.02)


def test_angoff_recovers_the_judges_cuts():
    cuts = np.array([240, 250, 245, 255, 235])
    found = angoff_cuts(pd.concat([ratings_at(cuts + 40, "proficient"), ratings_at(cuts)]), ITEMS)
    np.testing.assert_allclose(found.judges["cut"], [*cuts + 40, *cuts], atol=1e-6)
    assert found.table["level"].tolist() == ["basic", "proficient"]
    np.testing.assert_allclose(found.table["cut"], [245, 285], atol=0.5)
    np.testing.assert_allclose(found.table["se"], cuts.std(ddof=1) / np.sqrt(5), rtol=0.03)


def test_angoff_weights_the_two_kinds_of_item_by_information():
    simple = ITEMS.max_score == 1
    found = angoff_cuts(ratings_at([240]).where(pd.Series(simple), ratings_at([270]), axis=0), ITEMS).table
    weights = ITEMS[simple].information(240).sum(), ITEMS[~simple].information(270).sum()
    assert found["cut"][0] == pytest.approx(np.average([240, 270], weights=weights))
    assert np.isnan(found["se"][0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rating": 65}, "data row 1, judge J0 gives item I0 the rating 65.*not a percentage"),
        ({"rating": 0}, "no score fits the mean ratings for level basic"),
        ({"rating": "high"}, "data row 1 has rating = 'high'"),
        ({"judge": "Ann"}, "the same rating twice"),
        ({"item": lambda table: table["item"] + "x"}, "item I0x, which is not on this scale"),
    ],
)
def test_faulty_ratings_are_named(change, message):
    with pytest.raises(InputError, match=message):
        angoff_cuts(ratings_at([240, 250]).assign(**change), ITEMS)


def test_a_page_beyond_the_booklet_is_refused():
    with pytest.raises(InputError, match=r"page 99\. The booklet has pages 1 to 33"):
        bookmark_cuts(pd.DataFrame({"judge": [1], "level": "basic", "page": 99}), ordered_item_booklet(ITEMS))


def test_locations_of_right_or_wrong_items_match_the_closed_form():
    simple = ITEMS[ITEMS.max_score == 1]
    expected = simple.b + np.log((0.65 - simple.c) / (simple.d - 0.65)) / (simple.D * simple.a)
    found = ordered_item_booklet(simple).set_index("item")["location"]
    np.testing.assert_allclose(found[simple.names], expected, rtol=0, atol=1e-9)


def test_numbers_of_options_are_matched_by_item_name():
    options = pd.Series(np.where(ITEMS.models == "3PL", 4, np.nan), ITEMS.names)
    found = item_map(ITEMS, options[::-1]).groupby("item")["response_probability"].first()
    assert set(found[ITEMS.names[ITEMS.models == "3PL"]]) == {0.74}
    assert set(found[ITEMS.names[ITEMS.c == 0]]) == {0.65}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: item_map(ITEMS, pd.Series([4] * len(ITEMS))), "matched by item name"),
        (lambda: item_map(ITEMS, [4, 5]), "Give one for each"),
        (lambda: item_map(ITEMS, response_probability=65), "between 0 and 1"),
        (lambda: ordered_item_booklet(ITEMS, 65), "between 0 and 1"),
        (lambda: on_reporting_scale(ITEMS, {"theta": (1, 0), "algebra": (1, 0)}), "'algebra', which has no item"),
    ],
)
def test_faulty_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_students_at_each_level_do_not_depend_on_the_order_of_the_cuts():
    values, assessment = draw()
    cuts, replicates = pd.DataFrame({"cut": [280, 220, 250, 250]}, [9, 3, 5, 4]), build_replicates(assessment, JK2)

    def between(low, high):
        return plain(lambda x, w: 100 * np.average((low <= x) & (x < high), weights=w), values["math"], replicates)

    found = students_at_levels(
        cuts, values["math"], assessment, JK2.model_copy(update={"standard_errors": "replicated"})
    )
    within = [between(280, np.inf), between(220, 250), (0, np.nan), between(250, 280)]
    np.testing.assert_allclose(found[["percent_at", "se_at"]], within)
    np.testing.assert_allclose(
        found[["percent_at_or_above", "se_at_or_above"]], [between(cut, np.inf) for cut in cuts["cut"]]
    )
    with pytest.raises(InputError, match="one method's at a time"):
        students_at_levels(cuts.assign(method=["angoff", "bookmark"] * 2), values["math"], assessment, JK2)


def test_a_bookmark_in_pages_that_do_not_rise_has_its_own_pages_location():
    booklet = pd.DataFrame({"page": [1, 2, 3, 4], "location": [200, 230, 220, np.nan]})
    marks = pd.DataFrame({"judge": "A", "level": ["basic", "advanced"]})
    assert bookmark_cuts(marks.assign(page=[1, 3]), booklet).table["cut"].tolist() == [200, 220]
    with pytest.raises(InputError, match="level advanced is marked later in the booklet than basic, but its cut is lo"):
        bookmark_cuts(marks.assign(page=[2, 3]), booklet)
    with pytest.raises(InputError, match="marks page 4, whose item no longer reaches"):
        bookmark_cuts(marks.assign(page=[1, 4]), booklet)
