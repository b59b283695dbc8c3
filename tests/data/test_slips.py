"""Ordinary slips in the data, each of which would give a plausible wrong number."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard

from naep_pipeline._core.errors import InputError
from naep_pipeline.data import (
    Columns,
    DataOptions,
    DesignOptions,
    ScoringOptions,
    build_assessment,
    check_estimable,
    read_assessment,
)

N = 1200
ROW = np.arange(N)
SHAPES = {
    "index": lambda rng: rng.normal(size=N).round(3),
    "score": lambda rng: rng.normal(500, 100, N).round(2),
    "count": lambda rng: rng.poisson(2, N),
    "percent": lambda rng: rng.integers(0, 101, N),
    "attendance": lambda rng: rng.integers(88, 100, N),
    "age": lambda rng: rng.integers(16, 66, N),
    "grade": lambda rng: rng.integers(7, 10, N),
    "likert": lambda rng: rng.integers(1, 6, N),
    "status": lambda rng: rng.integers(16, 91, N),
    "change": lambda rng: rng.normal(0, 0.9, N).round(),
    "grades": lambda rng: rng.choice([3, 4, 5, 8], N),
    "schooling": lambda rng: rng.choice([9, 12, 13, 14], N),
    "clipped": lambda rng: rng.normal(750, 130, N).clip(200, 999).round(2),
    "income": lambda rng: rng.lognormal(10, 1, N).round(),
}


def with_variable(numbers, **data):
    return build_assessment(pd.DataFrame({"x": numbers}), columns=Columns(continuous=["x"]), **data)


@given(st.sampled_from(list(SHAPES)), st.integers(0, 10**6))
def test_sound_variables_pass(shape, seed):
    numbers = SHAPES[shape](np.random.default_rng(seed))
    np.testing.assert_array_equal(with_variable(numbers).students["x"], numbers)


@pytest.mark.parametrize(
    ("shape", "code", "count"),
    [
        *[("index", 99, 85), ("index", 9, 20), ("index", -99, 1), ("index", 9999.99, 3), ("score", 999, 20)],
        *[("count", 98, 1), ("count", -9, 5), ("percent", 999, 2), ("age", 99, 4), ("income", 99999, 40)],
        *[("status", 99, 80), ("likert", -1, 50), ("likert", 9, 3), ("index", 66, 30), ("index", 99.9999, 2)],
    ],
)
def test_an_undeclared_code_is_refused_until_it_is_declared_or_meant(shape, code, count):
    numbers = SHAPES[shape](np.random.default_rng(0)).astype(float)
    numbers[5 : 5 + count] = code
    with pytest.raises(InputError, match=rf"data row 6, x is '{code}'.*\[data\] missing.*as_given"):
        with_variable(numbers)
    assert with_variable(numbers, missing={"x": [code]}).students["x"].isna().sum() == count
    assert with_variable(numbers, as_given=["x"]).students["x"].iloc[5] == code


def test_a_label_makes_a_code_missing_or_leaves_it_refused():
    numbers = SHAPES["count"](np.random.default_rng(0))
    numbers[:30] = 99
    assert with_variable(numbers, labels={"x": {"99": "Refused"}}).students["x"].isna().sum() == 30
    with pytest.raises(InputError, match="looks like a code"):
        with_variable(numbers, labels={"x": {"99": "Nicht beantwortet"}})


@pytest.mark.parametrize("code", [999, 9999, -9])
def test_a_code_among_plausible_values_is_refused(code):
    frame = pd.DataFrame(np.random.default_rng(0).normal(500, 80, (N, 2)), columns=["pv1", "pv2"])
    frame.loc[:9, "pv2"] = code
    with pytest.raises(InputError, match=f"pv2 is '{code}'.*without plausible values"):
        build_assessment(frame, columns=Columns(plausible_values={"math": "pv*"}))


def test_a_plausible_value_on_another_metric_is_refused():
    frame = pd.DataFrame(np.random.default_rng(0).normal([500, 0], [80, 1], (N, 2)), columns=["pv1", "pv2"])
    with pytest.raises(InputError, match="pv1 and pv2 have the SDs"):
        build_assessment(frame, columns=Columns(plausible_values={"math": "pv*"}))


@pytest.mark.parametrize("large", [[7999, 999], [99999] * 40, [9999] * 5])
def test_large_weights_do_not_hide_one_another(large):
    weight = np.r_[large, np.random.default_rng(0).uniform(40, 120, N)]
    with pytest.raises(InputError, match="of the weight, where the median is"):
        build_assessment(pd.DataFrame({"w": weight}), design=DesignOptions(weight="w"))


def test_half_samples_that_are_cut_short_are_refused():
    signs = hadamard(32)[1 + ROW // 60] * np.where(ROW // 30 % 2, 1, -1)[:, None]
    frame = pd.DataFrame(1 + signs / 2, columns=[f"rw{r + 1}" for r in range(32)])
    build_assessment(frame, design=DesignOptions(preset="pisa", replicate_weights="rw*"))
    for kept, design in ((24, {"preset": "pisa"}), (12, {"method": "fay"})):
        with pytest.raises(InputError, match=f"rw1 to rw{kept}, are not a whole, balanced set"):
            build_assessment(frame.iloc[:, :kept], design=DesignOptions(replicate_weights="rw*", **design))
    with pytest.raises(InputError, match="W_FSTRW1 to W_FSTRW32, are not a whole"):
        build_assessment(
            frame.rename(columns=str.upper).add_prefix("W_FST"),
            design=DesignOptions(method="fay", replicate_weights="W_*"),
        )


def test_a_weight_that_swamps_the_sample_is_refused_but_oversampling_is_not():
    frame = pd.DataFrame({"w": np.where(ROW % 10, 1.0, 100.0), "state": ROW // 400})
    options = {"design": DesignOptions(weight="w"), "jurisdiction": "state"}
    assert build_assessment(frame, **options).sample.weight.max() == 100
    frame.loc[500, "w"] = 9999
    with pytest.raises(InputError, match=r"row 501, w is '9999'\. One student holds 44% of the weight.*as_given"):
        build_assessment(frame, **options)
    assert build_assessment(frame, **options, as_given=["w"]).sample.weight.max() == 9999


def jackknife(replicates=20):
    frame = pd.DataFrame({"w": 10.0, "zone": ROW // 60, "school": ROW // 30})
    for zone in range(replicates):
        frame[f"rw{zone + 1}"] = np.where(frame["zone"] == zone, 20.0 * (frame["school"] % 2), 10)
    return frame


@pytest.mark.parametrize("more", [{}, {"stratum": "zone", "school": "school"}])
def test_replicate_weights_that_are_cut_short_are_refused(more):
    design = DesignOptions(method="jk2", weight="w", replicate_weights="rw*", **more)
    build_assessment(jackknife(), design=design)
    with pytest.raises(InputError, match=r"rw1 to rw18, changes the weight of 10% of the students.*data row 1081"):
        build_assessment(jackknife(18), design=design)
    assert build_assessment(jackknife(18), design=design, as_given=["rw*"]).sample.replicate_weights.shape == (N, 18)


def test_a_school_taken_with_certainty_needs_no_replicate():
    frame = jackknife(18).assign(zone=lambda frame: frame["zone"].where(frame["zone"] < 18, frame["school"]))
    design = DesignOptions(method="jk2", weight="w", replicate_weights="rw*", stratum="zone", school="school")
    assert len(build_assessment(frame, design=design)) == N


@pytest.mark.parametrize(("columns", "value", "message"), [("rw", 0, "So are the student's"), ("rw7", 9999, "only 10")])
def test_a_students_stray_replicate_weights_are_refused(columns, value, message):
    frame = jackknife()
    frame.loc[1100:, frame.filter(like=columns).columns] = value
    with pytest.raises(InputError, match=f"data row 1101.*{message}"):
        build_assessment(frame, design=DesignOptions(method="jk2", weight="w", replicate_weights="rw*"))


def booklets():
    """Three states, and booklets of two blocks out of three."""
    rng = np.random.default_rng(2)
    scores = (rng.normal(size=(N, 1)) + rng.logistic(size=(N, 18)) > 0).astype(float)
    scores[np.arange(18) // 6 == ROW[:, None] % 3] = np.nan
    items = pd.DataFrame({"item": [f"q{j}" for j in range(18)], "block": np.arange(18) // 6})
    return pd.DataFrame(scores, columns=items["item"]).assign(state=np.array(list("ABC"))[ROW // 400]), items


@pytest.mark.parametrize("states", [["A"], ["A", "C"]])
def test_stray_blanks_in_some_jurisdictions_are_refused_until_the_spec_says_what_they_are(states):
    frame, items = booklets()
    skipped = (frame[items["item"]] == 0) & (np.random.default_rng(0).random((N, 18)) < 0.15)
    frame[items["item"]] = frame[items["item"]].mask(skipped & frame["state"].isin(states).to_numpy()[:, None])
    with pytest.raises(InputError, match=r"In A \(\d\.\d%\).*\[items\] blanks"):
        build_assessment(frame, items[["item"]], jurisdiction="state")
    found = build_assessment(frame, items, jurisdiction="state", scoring=ScoringOptions(blanks="by-position"))
    assert found.response_counts["omitted"].sum() > 200


def test_a_few_blanks_everywhere_a_withdrawn_item_and_other_booklets_pass():
    frame, items = booklets()
    frame[items["item"]] = frame[items["item"]].mask(np.random.default_rng(0).random((N, 18)) < 0.01)
    frame.loc[:399, "q3"] = frame.loc[400:599, "q4"] = frame.loc[800:, "q12":"q17"] = np.nan
    assert len(build_assessment(frame, items, jurisdiction="state")) == N


def answers(lowest):
    rng = np.random.default_rng(3)
    right = rng.normal(size=(N, 1)) + rng.logistic(size=(N, 12)) > 0
    chosen = np.where(right, np.arange(12) % 4 + 1, rng.integers(lowest, 5, (N, 12)))
    return pd.DataFrame(chosen).add_prefix("q"), pd.DataFrame({"item": [f"q{j}" for j in range(12)]})


@pytest.mark.parametrize(("columns", "message"), [({"options": 4}, "has 4 options .* no key"), ({}, "do not rise")])
@pytest.mark.parametrize("lowest", [0, 1])
def test_raw_answers_without_a_key_are_refused(lowest, columns, message):
    frame, items = answers(lowest)
    with pytest.raises(InputError, match=message):
        build_assessment(frame, items.assign(**columns))


def test_partial_credit_needs_no_model():
    frame, items = answers(0)
    rng = np.random.default_rng(0)
    frame[:] = (rng.normal(size=(N, 1)) + rng.normal(2, 1.5, (N, 12))).round().clip(0, 4).astype(int)
    assert set(build_assessment(frame, items).items["model"]) == {"GPCM"}


def test_a_recode_is_suggested_only_where_the_values_are_known_to_be_scores():
    items = pd.DataFrame({"item": ["q"], "max_score": [3]})
    with pytest.raises(InputError, match="'0=0 1=1 2=2 3=2'"):
        check_estimable(pd.DataFrame({"q": [0, 1, 2]}), items)
    with pytest.raises(InputError, match=r"Its values are 10, 79\.[^=]*$"):
        check_estimable(pd.DataFrame({"q": [10, 79]}), items.assign(max_score=79))


@pytest.fixture
def joined(tmp_path):
    def joined(students, *files, columns=None, **data):
        joins = []
        for number, (frame, options) in enumerate([(students, None), *files]):
            pd.DataFrame(frame).to_csv(tmp_path / f"{number}.csv", index=False)
            joins += [{"file": tmp_path / f"{number}.csv", **options}] if options else []
        options = DataOptions(students=tmp_path / "0.csv", id="id", joins=joins, **data)
        return read_assessment(options, DesignOptions(school="school"), None, columns or Columns())

    return joined


@pytest.mark.parametrize("spelling", ["1e+05", "1E+05", "1,00E+05"])
def test_a_whole_id_in_scientific_notation_joins(joined, spelling):
    students = {"id": ["99999", spelling, "100001"], "school": ["99999", spelling, "100000"]}
    schools = {"school": [99999, 100000], "type": ["a", "b"]}
    found = joined(students, (schools, {"on": "school"}), columns=Columns(["type"]))
    assert found.students["type"].to_dict() == {99999: "a", 100000: "b", 100001: "b"}
    assert found.sample.school.tolist() == [0, 1, 1]


def test_ids_that_rounding_has_merged_are_refused(joined):
    students = {"id": [1, 2, 3], "school": ["98765432101", "1.23457E+11", "1.23457E+11"]}
    with pytest.raises(InputError, match=r"data row 2, school is '1\.23457E\+11'.*rounded away.*as_given"):
        joined(students)
    assert joined(students, as_given=["school"]).sample.school.tolist() == [0, 1, 1]
    assert joined(students | {"school": ["12E3", "12000", "12E3"]}).sample.school.tolist() == [1, 0, 1]


@pytest.mark.parametrize(("kind", "first"), [(np.float32, 36_000_001), (np.float64, 10**17 + 1), (str, 10**15)])
def test_ids_past_a_floating_point_types_digits_are_refused(kind, first):
    frame = pd.DataFrame({"school": np.arange(first, first + 80, 10).astype(kind)})
    with pytest.raises(InputError, match="rounded away"):
        build_assessment(frame, design=DesignOptions(school="school"))


@given(st.integers(0, 10**6), st.sampled_from(["many-to-one", "many-to-many"]))
def test_a_chained_join_gives_each_student_all_of_their_teachers(tmp_path_factory, seed, cardinality):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("chain")
    links = pd.DataFrame({"id": rng.integers(0, 12, 30), "teacher": rng.integers(0, 7, 30)}).drop_duplicates()
    teachers = pd.DataFrame({"teacher": range(6), "degree": rng.choice(["no", "yes"], 6), "years": [99, 1, 2, 4, 5, 6]})
    for name, frame in {"students": pd.DataFrame({"id": range(12)}), "links": links, "teachers": teachers}.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    joins = [
        {"file": folder / "links.csv", "on": "id", "cardinality": "many-to-many", "min_match_rate": 0.01},
        {"file": folder / "teachers.csv", "on": "teacher", "cardinality": cardinality, "min_match_rate": 0.01},
    ]
    data = DataOptions(students=folder / "students.csv", id="id", joins=joins, missing={"years": [99]})
    found = read_assessment(data, DesignOptions(), None, Columns(["degree"], ["years"])).students
    own = links.merge(teachers.replace({"years": {99: np.nan}})).groupby("id")
    degrees = own["degree"].first().where(own["degree"].nunique() == 1, "Several")
    assert found["degree"].dropna().astype(str).to_dict() == degrees.to_dict()
    np.testing.assert_allclose(found["years"], own["years"].mean().reindex(range(12)))
