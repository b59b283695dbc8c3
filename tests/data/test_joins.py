"""Data in several files."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from naep_pipeline._core.errors import InputError
from naep_pipeline.data import DataOptions, input_files

ITEMS = ["q1", "q2", "q3"]


@pytest.fixture
def save(tmp_path):
    def save(frame, name):
        pd.DataFrame(frame).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


def test_stacked_files_read_as_one(tmp_path, students, save, read, clean, assert_same):
    first = save(students[24:].rename(columns=str.upper), "part2.csv")
    second = tmp_path / "part10.sav"
    pyreadstat.write_sav(students[:24], second)
    assert_same(read([first, second]), clean)
    assert_same(read(tmp_path / "part*"), clean)
    assert input_files(DataOptions(students=tmp_path / "part*"), None) == [first, second]


def test_a_fault_in_a_stack_names_its_file(students, save, read):
    first = save(students[:24], "a.csv")
    with pytest.raises(InputError, match=r"In b\.csv, data row 1, id is '0024'. The same id is in a\.csv, data row 24"):
        read([first, save(students[23:], "b.csv")])
    with pytest.raises(InputError, match=r"For b\.csv, the spec names 'q2'"):
        read([first, save(students[24:].drop(columns="q2"), "b.csv")])


def test_stacked_codes_must_mean_the_same(tmp_path, students, read):
    for name, rows, label in [("a.sav", students[:24], "Few"), ("b.sav", students[24:], "Many")]:
        pyreadstat.write_sav(rows, tmp_path / name, variable_value_labels={"books": {1: label}})
    with pytest.raises(InputError, match=r"Code 1 of books is 'Few' in a\.sav but 'Many' in b\.sav"):
        read(tmp_path / "*.sav")


def test_long_and_separate_responses_read_as_wide(students, save, read, clean, assert_same):
    people = save(students.drop(columns=ITEMS), "people.csv")
    long = students.melt("id", ITEMS, "item", "response").dropna().sample(frac=1, random_state=1)
    assert_same(read(people, responses={"file": save(long, "long.csv")}), clean)
    wide = save(students[["id", *ITEMS]][::-1], "wide.csv")
    assert_same(read(people, joins=[{"file": wide, "on": "id", "cardinality": "one-to-one"}]), clean)
    whole = students.melt(students.columns.drop(ITEMS), ITEMS, "Question", "Score")
    assert_same(read(save(whole, "whole.csv"), responses={"item": "question", "response": "score"}), clean)


def test_faulty_long_responses_are_refused(students, save, read):
    people = save(students.drop(columns=ITEMS), "people.csv")
    long = students.melt("id", ITEMS, "item", "response")
    with pytest.raises(InputError, match=r"data row 145, item is 'q1'\. An earlier row has the same student and item"):
        read(people, responses={"file": save(pd.concat([long, long[:1]]), "long.csv")})
    with pytest.raises(InputError, match="has responses for 1 id"):
        read(people, responses={"file": save(long.replace({"id": {"0001": "x"}}), "long.csv")})
    with pytest.raises(InputError, match="has no row for q2"):
        read(people, responses={"file": save(long.replace({"item": {"q2": "q02"}}), "long.csv")})
    whole = students.melt(students.columns.drop(ITEMS), ITEMS, "item", "response")
    whole.loc[48, "wt"] = 1
    with pytest.raises(InputError, match=r"data row 49, wt is '1'\. An earlier row of the same student"):
        read(save(whole, "whole.csv"), responses={})


@pytest.fixture
def teachers():
    """School 8 has no teacher, and schools 1 and 2 have two."""
    schools = ["01", "01", "02", "02", "03", "04", "05", "06", "07", "99"]
    return pd.DataFrame({"sch": schools, "degree": list("abccaaaaaa"), "ses": [1, 2, 5, np.nan, 0, 0, 0, 0, 0, 0]})


def test_a_join_keeps_every_student_once(students, teachers, save, read):
    join = {"file": save(teachers, "teachers.csv"), "on": {"school": "sch"}}
    path = save(students.drop(columns="ses"), "s.csv")
    with pytest.raises(InputError, match=r"In teachers\.csv, data row 2, sch is '01'.*many-to-many"):
        read(path, joins=[join], variables=["degree"])
    found = read(path, joins=[join | {"cardinality": "many-to-many"}], variables=["degree"])
    np.testing.assert_array_equal(found.sample.weight, students["wt"])
    by_school = found.students.groupby(students["school"].to_numpy()).first()
    assert by_school["degree"].cat.add_categories("-").fillna("-").tolist() == ["Several", "c", *"aaaaa-"]
    np.testing.assert_array_equal(by_school["ses"], [1.5, 5, 0, 0, 0, 0, 0, np.nan])
    share = students["wt"][students["school"] < 8].sum() / students["wt"].sum()
    assert found.joins.iloc[0].tolist() == ["teachers.csv", "school", 10, 1, 48, 42, 0.875, pytest.approx(share)]


def test_a_join_on_two_keys_with_a_prefix(students, save, read):
    schools = students.groupby(["state", "school"], as_index=False)["books"].max()
    path, join = save(students, "s.csv"), {"file": save(schools, "schools.csv"), "on": ["state", "school"]}
    with pytest.raises(InputError, match=r"Both s\.csv and schools\.csv have the column books"):
        read(path, joins=[join])
    found = read(path, joins=[join | {"prefix": "school_"}], variables=["school_books"])
    expected = students.groupby(["state", "school"])["books"].transform("max")
    np.testing.assert_array_equal(found.students["school_books"].astype(float), expected)


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        (["S1", "S2", "3"], {}, "Only 6 of 48 students match"),
        (range(1, 9), {"cardinality": "one-to-one"}, "data row 2, school is '1'.*one-to-one"),
        (["1", ""], {}, "data row 2, school is blank"),
    ],
)
def test_a_join_that_breaks_its_declaration_is_refused(keys, options, message, students, save, read):
    join = {"file": save({"school": keys, "type": "public"}, "schools.csv"), "on": "school", **options}
    with pytest.raises(InputError, match=message):
        read(save(students, "s.csv"), joins=[join], variables=["type"])
