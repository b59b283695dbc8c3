"""What `[data]` says about files and codes takes effect, on the right columns, or is refused."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from naep_pipeline import InputError
from naep_pipeline.data import Columns, DataOptions, DesignOptions, build_assessment, read_assessment
from naep_pipeline.data.options import FileOptions
from naep_pipeline.data.readers.files import warn_of_unused_keys


@pytest.mark.parametrize(
    ("name", "key"),
    [("a.csv", "sheet"), ("a.parquet", "encoding"), ("a.xlsx", "encoding"), ("a.xlsx", "layout"), ("a.sav", "layout")],
)
def test_a_key_that_the_format_has_no_use_for_is_named(tmp_path, name, key):
    with pytest.warns(UserWarning, match=f"The key {key} of {name} has no effect"):
        warn_of_unused_keys([tmp_path / name], FileOptions(**{key: "cp1251"}))


def test_a_key_may_be_for_some_of_the_stacked_files(tmp_path, students, read, clean, assert_same):
    students[24:].to_csv(tmp_path / "a.csv", index=False, encoding="cp1252")
    assert_same(read([tmp_path / "a.csv", students[:24]], encoding="cp1252"), clean)
    with pytest.warns(UserWarning, match="The key encoding of students has no effect"):
        assert_same(read(students, encoding="cp1252"), clean)


def test_long_responses_without_a_file_take_no_keys_of_one(students, read):
    items = ["q1", "q2", "q3"]
    long = students.melt(students.columns.drop(items), items, "item", "response")
    with pytest.warns(UserWarning, match=r"under \[data.responses\] has no effect"):
        read(long, responses={"sheet": "Answers"})


def test_a_value_to_keep_that_is_one_groups_code_and_anothers_label_is_refused():
    students = pd.DataFrame({"grade": [1, 2, 3, 3]})
    labels = {"grade": {"1": "3", "2": "4", "3": "5"}}
    with pytest.raises(InputError, match="both the code of '5' and the label of code 1"):
        build_assessment(students, labels=labels, keep={"grade": [3]})
    assert list(build_assessment(students, labels=labels, keep={"grade": [4, 5]}).students.index) == [2, 3, 4]
    merged = build_assessment(students, labels={"grade": {"1": "2"}}, keep={"grade": [2]})
    assert list(merged.students.index) == [1, 2]


def test_a_label_given_to_one_variable_merges_no_groups_of_another(tmp_path, students, read):
    pyreadstat.write_sav(students, tmp_path / "a.sav", variable_value_labels={"books": {1: "Other", 2: "Other"}})
    found = read(tmp_path / "a.sav", labels={"support": {"None": "Other", "Élevé": "Other"}}).students
    assert list(found["books"].cat.categories) == ["Other (1)", "Other (2)", "10"]
    assert list(found["support"].cat.categories) == ["Other", "Some, paid"]


def test_a_fractional_missing_code_is_found_in_single_precision():
    students = pd.DataFrame({"index": np.array([-2.5, 0.5, 1.25, -9.99], np.float32)})
    found = build_assessment(students, columns=Columns(continuous=["index"]), missing={"index": [-9.99]})
    np.testing.assert_array_equal(found.students["index"], [-2.5, 0.5, 1.25, np.nan])


def test_stacked_columns_that_differ_only_in_case_stay_apart():
    part = pd.DataFrame({"x": [1.5], "X": [2.5]})
    data = DataOptions(students=[part, part + 2])
    found = read_assessment(data, DesignOptions(), None, Columns(continuous=["x"]))
    assert found.students["x"].tolist() == [1.5, 3.5]


def test_ids_that_may_be_rounded_are_refused_in_any_stacked_file():
    parts = [pd.DataFrame({"id": [1, 2]}), pd.DataFrame({"id": np.array([3, 123456789], np.float32)})]
    with pytest.raises(InputError, match="Its last digits may have been rounded away"):
        read_assessment(DataOptions(students=parts, id="id"), DesignOptions(), None, Columns())


def test_a_series_selects_students_by_id(clean):
    wanted = (clean.students["books"] == "1").sample(frac=1, random_state=0)
    found = clean.select(wanted)
    assert list(found.students.index) == sorted(wanted.index[wanted])
    np.testing.assert_array_equal(found.sample.weight, clean.sample.weight[wanted.sort_index()])
    with pytest.raises(InputError, match="The index of rows lacks"):
        clean.select(wanted.reset_index(drop=True))
