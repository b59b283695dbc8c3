"""A DataFrame may stand wherever a spec names a data file."""

import json
import tomllib
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import naep_pipeline
from naep_pipeline import InputError, Spec
from naep_pipeline.data import DataOptions, DesignOptions, ItemOptions
from naep_pipeline.data.options import JoinOptions
from naep_pipeline.review import review_items, set_standards
from naep_pipeline.simulation import SimulationOptions, simulate
from naep_pipeline.spec import merged
from naep_pipeline.standard_setting import StandardSettingOptions

ROOT = Path(__file__).parents[1]
SMALL = SimulationOptions(
    jurisdictions=2, schools=20, students=700, scales=1, items=40, blocks=4, questions=3, reporting_variables=2
)
BOOKMARKS = pd.DataFrame({"judge": ["A", "B", "C"], "level": "basic", "page": [8, 11, 15]})


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    return simulate(SMALL, tmp_path_factory.mktemp("simulated") / "data", seed=3)


@pytest.fixture
def own(simulated):
    """The simulated project as frames, and its spec with those in place of its files."""
    students, items, truth = (
        pd.read_csv(simulated.parent / f"{name}.csv") for name in ("students", "items", "truth/item_parameters")
    )
    frames = {"data": {"students": students}, "items": {"table": items}, "plausible_values": {"count": 3}}
    spec = merged(tomllib.loads(simulated.read_text()), frames)
    return SimpleNamespace(students=students, items=items, truth=truth.drop(columns=["options", "block"]), spec=spec)


def with_files(value, folder):
    """The same spec, with each frame saved as a CSV file."""
    if isinstance(value, pd.DataFrame):
        path = folder / f"{len(list(folder.iterdir()))}.csv"
        value.to_csv(path, index=value.index.name is not None)
        return path
    if isinstance(value, dict):
        return {key: with_files(part, folder) for key, part in value.items()}
    return [with_files(part, folder) for part in value] if isinstance(value, list) else value


def assert_same_tables(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        pd.testing.assert_frame_equal(found[name], expected[name], check_exact=True, obj=name)


def stacked_joined_and_long(own):
    answers = own.students.melt("ID", list(own.items["item"]), "item", "response").dropna()
    students = own.students.drop(columns=own.items["item"]).set_index("ID")
    schools = students[["STATE", "SCHOOL"]].drop_duplicates()
    schools["SHIFT"] = np.resize(["early", "late", "late"], len(schools))
    data = {
        "students": [part for _, part in students.groupby("STATE")],
        "responses": {"file": answers},
        "joins": [{"file": schools.reset_index(drop=True), "on": ["STATE", "SCHOOL"]}],
    }
    return {"data": data, "report": {"by": ["SHIFT"]}}


def fixed_items_and_ratings(own):
    highest = own.truth.filter(regex=r"d\d").count(axis=1).clip(lower=1)
    ratings = [
        pd.DataFrame({"judge": judge, "level": "basic", "item": own.truth["item"], "rating": share * highest})
        for judge, share in {"A": 0.45, "B": 0.5, "C": 0.6}.items()
    ]
    booklet = own.truth[["item"]].assign(score=1, page=range(1, len(own.truth) + 1))
    return {
        "calibration": {"fixed": own.truth.iloc[:20].set_index("item")},
        "standard_setting": {"bookmark": BOOKMARKS, "booklet": booklet, "angoff": pd.concat(ratings)},
    }


def predictions(own):
    predicted = own.truth[["item"]].assign(b=own.truth["b"] + np.resize([-0.3, 0.1, 0.2], len(own.truth)))
    return {"calibration": {"informative": {"pool": own.truth, "predictions": predicted}}}


def features(own):
    described = own.truth[["item", "model"]].assign(words=(40 + 10 * own.truth["b"]).round())
    return {"calibration": {"informative": {"pool": own.truth, "features": described}}}


@pytest.mark.parametrize("keys", [stacked_joined_and_long, fixed_items_and_ratings, predictions, features])
def test_frames_give_the_tables_of_the_same_data_in_files(own, tmp_path, keys):
    spec = merged(own.spec, keys(own))
    assert_same_tables(naep_pipeline.run(spec).tables, naep_pipeline.run(with_files(spec, tmp_path)).tables)


@pytest.mark.parametrize(
    "retyped",
    [
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype("category"),
        lambda frame: frame.astype(str),
        lambda frame: frame.set_index(list(frame.columns[:2])),
        lambda frame: frame.set_axis([7] * len(frame)),
    ],
    ids=["nullable", "arrow", "object", "category", "text", "two levels", "a repeated index"],
)
def test_the_types_of_the_columns_make_no_difference(own, retyped):
    own.students["SES"] = np.where(own.students.index % 9, np.sin(own.students.index).round(3), np.nan)
    spec = merged(own.spec, {"conditioning": {"continuous": ["SES"]}})
    expected = naep_pipeline.check(spec)
    frames = {"data": {"students": retyped(own.students)}, "items": {"table": retyped(own.items)}}
    found = naep_pipeline.check(merged(spec, frames))
    for name in ("students", "responses", "status"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(expected, name), check_exact=True)
    pd.testing.assert_frame_equal(found.items[list(expected.items)], expected.items)
    np.testing.assert_array_equal(found.sample.weight, expected.sample.weight)


def test_a_review_takes_frames(own, tmp_path):
    found, expected = (naep_pipeline.load_spec(spec) for spec in (own.spec, with_files(own.spec, tmp_path)))
    assert_same_tables(review_items(found), review_items(expected))
    run = naep_pipeline.run(found)
    ratings = (StandardSettingOptions(bookmark=table) for table in (BOOKMARKS, with_files(BOOKMARKS, tmp_path)))
    assert_same_tables(*(set_standards(run, options) for options in ratings))


def test_the_frame_is_not_changed_and_later_changes_do_not_reach_the_spec(own):
    students = own.students.set_index("ID")
    before = deepcopy(students)
    spec = naep_pipeline.load_spec(merged(own.spec, {"data": {"students": students}}))
    first = naep_pipeline.run(spec)
    pd.testing.assert_frame_equal(students, before)
    students["WEIGHT"].array[:100] = 1.0  # past pandas' copy on write
    students.loc[:, "SEX"] = students["SEX"].to_numpy()[::-1]
    np.testing.assert_array_equal(first.assessment.sample.weight, before["WEIGHT"].sort_index())
    assert_same_tables(naep_pipeline.run(spec).tables, first.tables)


def test_messages_name_the_key(own):
    def refusal(**changes):
        with pytest.raises(InputError) as raised:
            naep_pipeline.check(merged(own.spec, changes))
        return str(raised.value)

    first, second = own.students.iloc[:300], own.students.iloc[300:].copy()
    second.iloc[4, second.columns.get_loc("WEIGHT")] = -1
    assert "In [data] students #2, data row 5, WEIGHT is '-1'" in refusal(data={"students": [first, second]})
    assert "In [items] table, item M001 is listed twice" in refusal(items={"table": own.items.iloc[[0, *range(40)]]})
    assert "In [calibration] fixed, item M001 has the slope" in refusal(calibration={"fixed": own.truth.assign(a=-1)})
    listed = own.students.assign(SEX=[[1, 2]] * len(own.students))
    assert "In [data] students, SEX cannot be read" in refusal(data={"students": listed})
    assert "no rows of data in [data] students" in refusal(data={"students": pd.DataFrame()})
    assert "[data] layout is a DataFrame:" in refusal(data={"layout": own.items})
    assert "a file's name or, from Python, a DataFrame" in refusal(items={"table": 5})
    years = {2022: {}, 2024: {"data": {"students": second}}}
    assert "In [years.2024.data] students, data row 5" in refusal(years=years)


def test_a_saved_run_opens_whole_and_publishes_nothing_of_its_frames(own, tmp_path):
    own.students["ID"] = "pupil-" + own.students["ID"].astype(str)
    own.students["SURNAME"] = "Unpublished"
    run = naep_pipeline.run(own.spec, tmp_path / "out")
    loaded = naep_pipeline.load_run(tmp_path / "out")
    assert loaded.spec == run.spec
    assert_same_tables(loaded.tables, run.tables)
    assert_same_tables(loaded.tabulate(percentiles=[5]), run.tabulate(percentiles=[5]))
    loaded.save(tmp_path / "copy")
    assert naep_pipeline.load_run(tmp_path / "copy").spec == run.spec

    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert list(manifest["inputs"]) == ["[data] students", "[items] table"]
    digest = manifest["inputs"]["[data] students"]
    assert manifest["spec"]["data"]["students"] == {"frame": "[data] students", "sha256": digest}
    assert digest in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    for name in ["manifest.json", *manifest["outputs"]]:
        content = (tmp_path / "out" / name).read_bytes()
        assert b"Unpublished" not in content
        assert name.startswith("students/") or b"pupil-" not in content
    with pytest.raises(InputError, match=r"\[data\] students was a DataFrame, of which a saved run keeps only"):
        naep_pipeline.run(loaded.spec)


def test_stages_are_reused_only_while_the_contents_are_the_same(own, tmp_path):
    spec = merged(own.spec, {"calibration": {"fixed": own.truth}})

    def reused(**changes):
        return naep_pipeline.run(merged(spec, changes), tmp_path / "out").manifest["reused"]

    assert reused() == []
    assert reused(data={"students": own.students.set_axis(own.students.index + 5)}) == ["calibration", "imputation"]
    own.students.loc[0, "WEIGHT"] += 1e-9
    assert reused() == []
    own.truth.loc[0, "b"] += 0.01
    assert reused() == []
    assert reused(data={"students": own.students.rename(columns={"Q1": "Q2", "Q2": "Q1"})}) == []


def test_verify_needs_the_very_frames(own, tmp_path, command):
    own.items.to_csv(tmp_path / "items.csv", index=False)
    halves = [own.students.iloc[:300], own.students.iloc[300:]]
    out = tmp_path / "out"
    naep_pipeline.run(merged(own.spec, {"data": {"students": halves}, "items": {"table": tmp_path / "items.csv"}}), out)
    assert naep_pipeline.verify(out, frames=halves[::-1]) == []
    with pytest.raises(InputError, match=r"without the DataFrames that it read as \[data\] students #2, of which"):
        naep_pipeline.verify(out, frames=[halves[0], halves[1].assign(WEIGHT=1.0)])
    status, printed = command("verify", out)
    assert status == 2
    assert "frames=[...]" in printed


def test_options_built_one_by_one_keep_the_hash_of_every_frame(own):
    joins = [JoinOptions(file=own.students[["ID"]].assign(**{name: 1}), on="ID") for name in ("A", "B")]
    data = DataOptions(students=own.students, id="ID", joins=joins)
    spec = Spec(data=data, design=DesignOptions(**own.spec["design"]), items=ItemOptions(table=own.items))
    hashes = naep_pipeline.run(spec).manifest["inputs"]
    assert list(hashes) == ["students", "file", "file (2)", "table"]
    assert len(set(hashes.values())) == 4
    assert naep_pipeline.load_spec(spec.model_dump()).data.students.contents.equals(own.students)


def test_supplied_values_take_a_new_variable_while_the_frame_is_at_hand(own, tmp_path):
    students = own.students.assign(PV1=np.sin(own.students.index), PV2=np.cos(own.students.index))
    spec = {"data": {"students": students}, "design": own.spec["design"], "scales": {"m": {"plausible_values": "PV*"}}}
    expected = naep_pipeline.run(spec | {"report": {"by": ["SEX"]}}).estimates
    run = naep_pipeline.run(spec, tmp_path / "out")
    pd.testing.assert_frame_equal(run.tabulate(by=["SEX"])["estimates"], expected)
    with pytest.raises(InputError, match=r"\[data\] students was a DataFrame"):
        naep_pipeline.load_run(tmp_path / "out").tabulate(by=["SEX"])


def test_a_trend_takes_frames_in_its_years_and_follows_a_saved_run_of_frames(tmp_path):
    spec = tomllib.loads((ROOT / "specs/trend.toml").read_text()) | {"plausible_values": {"count": 3}}
    frames, years = [], {}
    for year in spec.pop("years"):
        frames += [pd.read_csv(ROOT / f"data_samples/trend/{name}-{year}.csv") for name in ("students", "items")]
        years[year] = {"data": {"students": frames[-2]}, "items": {"table": frames[-1]}}
    expected = naep_pipeline.run(spec | {"years": with_files(years, tmp_path)}).tables
    naep_pipeline.run(spec | {"years": years}, tmp_path / "both")
    assert_same_tables(naep_pipeline.load_run(tmp_path / "both").tables, expected)
    assert naep_pipeline.verify(tmp_path / "both", frames=frames) == []

    naep_pipeline.run(merged(spec | {"year": 2022, "trend": {}}, years["2022"]), tmp_path / "first")
    second = naep_pipeline.run(merged(spec | {"year": 2024, "earlier": tmp_path / "first"}, years["2024"]))
    assert_same_tables(second.tables, expected)
