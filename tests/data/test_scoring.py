import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from naep_pipeline._core.errors import InputError
from naep_pipeline.data import DesignOptions, ScoringOptions, build_assessment, check_estimable

nan = np.nan


def score(answers, table, **options):
    items = pd.DataFrame([{"item": name, **row} for name, row in table.items()])
    return build_assessment(pd.DataFrame(answers), items, scoring=ScoringOptions(**options))


def sheets(rows, blocks="AAAA", **options):
    """Answer sheets such as "A.B.", for four-option items keyed A."""
    names = [f"q{number}" for number in range(len(blocks))]
    answers = pd.DataFrame([[mark.strip(".") for mark in row] for row in rows], columns=names)
    table = {name: {"key": "A", "options": 4, "block": block} for name, block in zip(names, blocks, strict=True)}
    return score(answers.assign(form=range(len(rows))), table, **options)


def statuses(assessment):
    return ["".join("SORN"[code] for code in row) for row in assessment.status.to_numpy()]


def test_scoring_is_per_item():
    answers = {"rated": ["01", "11", "21", "1"], "scored": [0, 1, 2, 1], "chosen": ["a", "B", "C", "b"]}
    found = score(answers, {"rated": {"codes": "01=0 11=1 21=2"}, "scored": {}, "chosen": {"key": "B", "options": 3}})
    assert found.responses.T.to_numpy().tolist() == [[0, 1, 2, 0], [0, 1, 2, 1], [0, 1, 0, 1]]
    assert found.items[["model", "max_score"]].to_numpy().tolist() == [["GPCM", 2], ["GPCM", 2], ["3PL", 1]]
    assert found.answers.to_dict("list") == {"chosen": [1, 2, 3, 2]}


@pytest.mark.parametrize(
    ("values", "row", "message"),
    [
        ([1, 11, 12], {"codes": "01=0 11=1"}, "data row 3, q is '12'.*no score for 12"),
        ([0, 1, 2, 2], {"model": "2PL"}, r"data row 3, q is '2' \(one of 2 such rows\).*from 0 to 1"),
        ([0, 1, 4], {"model": "GPCM", "max_score": 3}, "from 0 to 3, and 4 cannot"),
        ([0, 1, 3], {"model": "GPCM", "d1": 0.5, "d2": -0.5}, "from 0 to 2, and 3 cannot"),
        ([0, 1, -9], {}, "-9 cannot be scored.*omitted_codes"),
        ([0, 1, 0.5], {}, "0.5 cannot be scored"),
        (["A", "B"], {}, "A, B cannot be scored. Give the item a key"),
        ([1, 2, 9], {"key": 2, "options": 4}, "no score for 9"),
        (["A"], {"key": "E", "options": 4}, "has the key E and options = 4"),
        ([0, 1, 2], {"recode": "0=0 1=1"}, "no score for 2"),
        ([1, 2], {"model": "2PL", "codes": "1=0 2=2"}, "scored up to 2, but its model"),
        ([0, 8], {"model": "3PL", "codes": "8=omitted"}, "gives it no options"),
        ([1], {"codes": "1=0 01=1"}, "each left side once"),
        ([1], {"model": "5PL"}, "item q has the model '5PL'"),
    ],
)
def test_what_cannot_be_scored_is_named(values, row, message):
    with pytest.raises(InputError, match=message):
        score({"q": values}, {"q": row})


@pytest.mark.parametrize(
    ("rules", "conditioning", "calibration"),
    [
        ("naep", [0.25, nan, nan], [0.25, nan, nan]),
        ("timss", [0, 0, nan], [0, nan, nan]),
        ("pisa", [0, nan, nan], [0, nan, nan]),
    ],
)
def test_each_convention_scores_non_response(rules, conditioning, calibration):
    table = {"choice": {"key": 2, "options": 4}, "essay": {"model": "2PL"}}
    found = score({"choice": [8, 9, nan], "essay": 8}, table, rules=rules, omitted_codes=[8], not_reached_codes=[9])
    np.testing.assert_array_equal(found.responses["choice"], conditioning)
    np.testing.assert_array_equal(found.calibration_responses["choice"], calibration)
    assert (found.responses["essay"] == 0).all()
    assert found.response_counts.to_numpy().tolist() == [["choice", 0, 1, 1, 1], ["essay", 0, 3, 0, 0]]
    assert found.select(np.array([1])).response_counts["not_reached"].tolist() == [1, 0]


def test_the_design_preset_sets_the_rules():
    frames = pd.DataFrame({"q": [1]}), pd.DataFrame({"item": ["q"]})
    assert build_assessment(*frames, design=DesignOptions(preset="pirls")).scoring.omitted == "wrong"


def test_blanks_are_read_by_position():
    rows = ["....", "A.BA", "AB..", "ABCD"]
    assert statuses(sheets(rows)) == ["NNNN", "SOSS", "SSRR", "SSSS"]
    assert statuses(sheets(rows, rules="timss")) == ["NNNN", "SOSS", "SSOR", "SSSS"]
    assert statuses(sheets(rows, "AABB")) == ["NNNN", "SRSS", "SSNN", "SSSS"]
    assert statuses(sheets(rows, blanks="not-presented")) == ["NNNN", "SNSS", "SSNN", "SSSS"]


def test_booklets_give_the_order_of_blocks_within_a_session():
    plans = {"0": [["A", "B"]], "1": [["B", "A"]], "2": ["A", "B"]}
    found = sheets(["AB..", "AB..", "..AA"], "AABB", booklet="form", booklets=plans)
    assert statuses(found) == ["SSRR", "SSOO", "NNSS"]
    with pytest.raises(InputError, match=r"data row 3, form is '2'.*lacks q2"):
        sheets(["AB..", "AB..", "..AA"], "AABB", booklet="form", booklets=plans | {"2": ["A"]})


def test_an_item_that_a_jurisdiction_did_not_give_is_not_omitted():
    students = pd.DataFrame({"state": [1, 1, 2, 2], "a": [nan, 1, nan, nan], "b": 1})
    items = pd.DataFrame({"item": ["a", "b"], "key": 1, "options": 2, "block": 1})
    assert statuses(build_assessment(students, items, jurisdiction="state")) == ["OS", "SS", "NS", "NS"]


def test_blanks_among_raw_answers_need_a_rule():
    with pytest.raises(InputError, match="could be omitted or not presented"):
        score({"q": ["A", ""], "other": 1}, {"q": {"key": "A", "options": 4}})


def test_value_labels_mark_non_response_and_an_unexplained_missing_code_is_refused(tmp_path, students, read):
    students["q3"] = np.tile([0, 1, 2, 6, 7, 9], 8)
    labels = {"q3": {6: "Not reached", 7: "Not Administered", 9: "Omitted or invalid"}}
    pyreadstat.write_sav(students, tmp_path / "a.sav", variable_value_labels=labels, missing_ranges={"q3": [6, 7, 9]})
    assert read(tmp_path / "a.sav").response_counts.iloc[2].tolist() == ["q3", 24, 8, 8, 8]
    pyreadstat.write_sav(students, tmp_path / "a.sav", missing_ranges={"q3": [6, 7, 9]})
    with pytest.raises(InputError, match="6, 7, 9 cannot be scored"):
        read(tmp_path / "a.sav")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2, 3, 4, 5], "nobody scored 0.*give the item a key[^=]*$"),
        ([0, 2, 3], "nobody scored 1.*join each empty one[^=]*$"),
        ([1, 1], "Item q is constant"),
        ([nan, nan], "Item q was answered by nobody"),
    ],
)
def test_an_item_that_cannot_be_estimated_is_named_unless_fixed(values, message):
    found = score({"q": values, "other": 1}, {"q": {}})
    np.testing.assert_array_equal(found.responses["q"], values)
    with pytest.raises(InputError, match=message):
        check_estimable(found.responses, found.items)
    check_estimable(found.responses, found.items, fixed=["q"])


def test_a_declared_collapse_travels_with_the_items():
    first = score({"q": [0, 2, 3]}, {"q": {"recode": "3 = 2, 0=0, 1=0, 2=1", "unit": "u1", "a": 1.2}})
    check_estimable(first.responses, first.items)
    assert first.items[["recode", "max_score", "unit"]].iloc[0].tolist() == ["0=0 1=0 2=1 3=2", 2, "u1"]
    assert "a" not in first.items
    second = build_assessment(pd.DataFrame({"q": [0, 1, 2, 3]}), first.items)
    assert second.responses["q"].tolist() == [0, 0, 1, 2]
    pd.testing.assert_frame_equal(second.items, first.items)


@given(st.lists(st.text("AB.", min_size=6, max_size=6), max_size=6), st.sampled_from(["naep", "timss"]))
def test_position_rules_agree_with_a_plain_statement(rows, rules):
    def expected(block):
        reached = len(block.rstrip(".")) + (rules == "timss")
        for place, mark in enumerate(block):
            wrong = 0.25 if rules == "naep" else 0
            yield {"A": 1, "B": 0}.get(mark, wrong if block.strip(".") and place < reached else nan)

    rows = ["AAAAAA", *rows]
    found = sheets(rows, "111122", rules=rules).calibration_responses
    np.testing.assert_array_equal(found, [[*expected(row[:4]), *expected(row[4:])] for row in rows])


CELL = st.sampled_from(["", "0", "1", "2", "4", "A", "-1", "1e9", "²", "1=1 2=0", "0=omitted", "0=1 1=0", "=", "NA"])


@given(
    st.lists(CELL | st.floats() | st.text(max_size=3), min_size=1, max_size=3),
    st.dictionaries(st.sampled_from(["key", "options", "codes", "recode", "max_score", "position"]), CELL, max_size=3),
)
def test_any_item_gives_scores_in_range_or_our_own_error(values, row):
    try:
        found = score({"q": pd.Series(values, dtype=object), "other": 1}, {"q": row})
    except InputError:
        return
    scores = found.responses["q"]
    assert scores.dropna().between(0, found.items["max_score"][0]).all()
    assert scores.isna().equals(found.status["q"] >= 2)


def test_a_blank_after_a_code_for_not_reached_is_not_reached():
    found = sheets(["A9..", "A.9.", "9A..", "ABCD"], rules="timss", not_reached_codes=[9])
    assert statuses(found) == ["SRRR", "SORR", "RSOR", "SSSS"]


def test_a_label_for_multiple_marks_does_not_make_blanks_not_presented():
    answers = pd.DataFrame({"q0": ["A", "A", "*"], "q1": [None, "B", "A"], "q2": ["A", "A", "B"]})
    items = pd.DataFrame({"item": list(answers), "key": "A", "options": 4, "block": 1})
    found = build_assessment(answers, items, labels={"q0": {"*": "Multiple"}})
    assert statuses(found) == ["SOS", "SSS", "OSS"]
    assert found.responses["q1"].tolist() == [0.25, 0, 1]
    assert statuses(build_assessment(answers, items, labels={"q0": {"*": "Omitted"}}))[0] == "SNS"


def test_keys_for_reading_by_position_are_named_where_blanks_are_not_presented():
    rows = ["AB..", "ABCD"]
    with pytest.warns(UserWarning, match=r"\[items\] first_trailing_blank has no effect"):
        sheets(rows, first_trailing_blank="omitted", omitted_codes=[9])
    with pytest.warns(UserWarning, match=r"\[items\] booklet, with booklets, has no effect"):
        sheets(rows, blanks="not-presented", booklet="form", booklets={"0": ["A"], "1": ["A"]})
    applied = sheets(rows, omitted_codes=[9]).scoring
    assert statuses(sheets(rows, **applied.model_dump())) == ["SSNN", "SSSS"]
