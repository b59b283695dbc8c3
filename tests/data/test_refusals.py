"""Input that would otherwise give a plausible wrong number."""

import numpy as np
import pandas as pd
import pytest

from naep_pipeline._core.errors import InputError
from naep_pipeline.data import Columns, DesignOptions, build_assessment, expand, gather, item_table


@pytest.fixture
def saved(tmp_path, read):
    def saved(frame, **options):
        frame.to_csv(tmp_path / "s.csv", index=False)
        return read(tmp_path / "s.csv", **options)

    return saved


def changed(frame, row, **cells):
    frame = frame.astype(dict.fromkeys(cells, object))
    frame.loc[row, list(cells)] = list(cells.values())
    return frame


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"id": "0002"}, "id is '0002'. The same id is in s.csv, data row 2. Remove"),
        ({"id": ""}, "id is blank"),
        ({"wt": -1}, "wt is '-1'. A weight cannot be negative"),
        ({"wt": ""}, "wt is blank. Give every student a weight"),
        ({"wt": "heavy"}, "wt is 'heavy'. Give a plain number"),
        ({"wt": "inf"}, "wt is 'inf'"),
        ({"rw3": -2}, "rw3 is '-2'"),
        ({"rw3": ""}, "rw3 is blank"),
        ({"state": ""}, "state is blank"),
        ({"state": "All"}, "state is 'All'. That name stands for the whole sample"),
        ({"zone": ""}, "zone is blank. Give every student a stratum"),
        ({"ses": "high"}, "ses is 'high'"),
        ({"support": "none"}, "support is 'none'. Other rows have 'None'"),
        ({"q1": 2}, "q1 is '2'"),
    ],
)
def test_a_faulty_cell_is_named(cells, message, students, saved):
    with pytest.raises(InputError, match=f"^In s.csv, data row 5, {message}[^\n]*$"):
        saved(changed(students, 4, **cells))


def test_every_problem_is_listed_at_once(students, saved):
    faulty = changed(students, 4, id="0002", wt=-1, q1=7, q2="x").drop(columns="rw2")
    with pytest.raises(InputError) as error:
        saved(faulty, variables=["suport"])
    lines = str(error.value).splitlines()
    expected = ["number 2 is missing before rw3", "Did you mean 'support'", "same id", "negative", "q1 is", "q2 is"]
    assert all(words in line for words, line in zip(expected, lines, strict=True))


def test_exclusions_are_counted_and_need_no_valid_data(students, saved):
    students = changed(changed(students, 0, wt=0, q1="absent"), 47, wt="", id="")
    found = saved(students, keep={"STATE": ["NA"]})
    assert found.exclusions == {"STATE is not NA": 24, "zero weight": 1}
    assert len(found) == 23
    with pytest.raises(InputError, match="Did you mean 'Québec'"):
        saved(students, keep={"state": ["NA", "Quebec"]})


def test_a_student_without_responses_stays_even_without_id_or_weight():
    students = pd.DataFrame({"q": [1, np.nan, np.nan, 0], "unread": ["a", "b", None, "c"]})
    found = build_assessment(students, pd.DataFrame({"item": ["q"]}))
    assert list(found.responses.index) == [1, 2, 3]
    assert found.sample.weight.tolist() == [1, 1, 1]


def test_ids_and_schools_may_restart_in_each_jurisdiction(students, saved):
    found = saved(students.assign(id=np.arange(48) % 24), id=["state", "id"])
    assert list(found.students.index[[0, -1]]) == ["NA-0", "Québec-9"]
    assert len(set(found.sample.school)) == 16
    assert len(set(found.sample.stratum)) == 4


def test_plain_ids_sort_as_numbers():
    assert list(build_assessment(pd.DataFrame({"id": ["10", "9", "1.0"]}), id="id").students.index) == [1, 9, 10]


@pytest.mark.parametrize("variable", ["id", "wt"])
def test_an_id_or_measurement_is_no_category(variable, students, saved):
    with pytest.raises(InputError, match=f"{variable} has 48 different values for 48 students"):
        saved(students, variables=[variable])


def test_patterns_take_only_background_variables(students, saved):
    assert list(saved(students, variables=["*"]).students) == ["books", "ses", "support"]


def test_expand():
    assert expand(["x*", "A", "X2"], ["a", "x10", "X2", "x[1]"]) == ["X2", "x10", "x[1]", "a"]
    with pytest.raises(InputError, match="could be ab, Ab"):
        expand("AB", ["ab", "Ab"])


def test_the_spec_may_give_labels_and_missing_codes(students, saved):
    found = saved(students, labels={"books": {"1": "Few", "2": "Few"}}, missing={"b*": [10]})
    assert found.students["books"].value_counts().to_dict() == {"Few": students["books"].isin([1, 2]).sum()}


@pytest.mark.parametrize(
    ("names", "pattern", "message"),
    [
        (["PV1M", "PV2M", "PV4M"], "PV*M", "number 3 is missing before PV4M"),
        (["PV1M", "PV2M", "PV1R"], "PV*", "different series: PV2M, PV1R"),
        (["S11", "S12", "S21"], "S*", "has a gap"),
    ],
)
def test_plausible_values_form_one_whole_series(names, pattern, message):
    with pytest.raises(InputError, match=message):
        build_assessment(pd.DataFrame(1.0, [0], names), columns=Columns(plausible_values={"x": pattern}))


def test_replicates_form_one_whole_series(students, saved):
    with pytest.raises(InputError, match="number 1 is missing before rw2"):
        saved(students.drop(columns="rw1"))
    with pytest.raises(InputError, match="leaves out rw4"):
        saved(students, design={"weight": "wt", "replicate_weights": ["rw1", "rw2", "rw3"]})


def replicated(method, rng):
    """Replicate factors for 16 zones of 2 units, re-adjusted by a few percent."""
    zone, unit = np.divmod(np.arange(320) // 10, 2)
    own, sign = np.eye(16)[zone], (2.0 * unit - 1)[:, None]
    halves = sign * rng.choice([-1, 1], (16, 20))[zone]
    factors = {
        "jk2": 1 + own * sign,
        "jk2-full": 1 + np.hstack([own, -own]) * sign,
        "jk1": (1 - np.eye(32)[2 * zone + unit]) * 32 / 31,
        "brr": 1 + halves,
        "fay": 1 + halves / 2,
    }[method]
    weight = rng.uniform(5, 50, 320)
    weights = weight[:, None] * factors * rng.uniform(0.97, 1.03, factors.shape)
    return pd.DataFrame(weights).add_prefix("r").assign(w=weight)


METHODS = ["jk2", "jk2-full", "jk1", "brr", "fay"]


@pytest.mark.parametrize("made", METHODS)
@pytest.mark.parametrize("declared", METHODS)
def test_replicates_fit_only_the_method_that_made_them(made, declared):
    students = replicated(made, np.random.default_rng(2))
    design = DesignOptions(method=declared, weight="w", replicate_weights="r*")
    if made == declared:
        assert len(build_assessment(students, design=design)) == 320
    else:
        with pytest.raises(InputError, match=f'do not fit method = "{declared}"'):
            build_assessment(students, design=design)


@pytest.mark.parametrize("design", [{"preset": "naep"}, {"method": "fay", "fay_factor": 0.3}])
def test_presets_and_the_fay_factor_are_checked(design):
    students = replicated("fay", np.random.default_rng(3))
    with pytest.raises(InputError, match="do not fit"):
        build_assessment(students, design=DesignOptions(weight="w", replicate_weights="r*", **design))


def test_limits_are_kept(students, saved, monkeypatch):
    monkeypatch.setattr(gather, "MAX_RESPONSES", 120)
    with pytest.raises(InputError, match="over 40 rows in s"):
        saved(students)
    monkeypatch.setattr(item_table, "MAX_ITEMS", 2)
    with pytest.raises(InputError, match=r"3 items in items\.csv; the limit is 2"):
        saved(students)
