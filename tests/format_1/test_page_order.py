"""Page numbers land on the items that the judges saw, or are refused. The booklets are of commit 7273862."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import naep_pipeline
from naep_pipeline import InputError, load_run
from naep_pipeline.review import set_standards
from naep_pipeline.standard_setting import StandardSettingOptions, ordered_item_booklet

BOOKLET, SEEN = "ordered_item_booklet", "../booklet/ordered_item_booklet.csv"
NOT_PROJECTED, PROJECTED = "not projected on to the composite", "are projected on to the composite"


@pytest.fixture(autouse=True)
def _in_data_folder(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("standards.zip"), tmp_path)
    monkeypatch.chdir(tmp_path / "data")


def spec(name="plain", **changes):
    return tomllib.loads(Path(f"{name}.toml").read_text()) | changes


def pages(booklet):
    return booklet[["page", "item", "score"]].to_numpy().tolist()


def cuts(run, **options):
    return set_standards(run, StandardSettingOptions(**{"bookmark": "marks.csv"} | options))


def assert_lands_on_the_items_seen(tables, run):
    seen, fresh = pd.read_csv(SEEN), ordered_item_booklet(run.items_on_scale())
    marked = pd.read_csv("marks.csv").merge(seen[["page", "item", "score"]])
    assert pages(fresh) != pages(seen)
    np.testing.assert_allclose(tables["judge_cuts"]["cut"], marked.merge(fresh, on=["item", "score"])["location"])


@pytest.mark.parametrize("name", ["stored", "plain"])
def test_a_run_keeps_its_page_order_with_projected_locations(name, command):
    run = load_run(f"../{name}")
    run.save("../migrated")
    for each in (run, load_run("../migrated")):
        tables = cuts(each)
        assert pages(tables[BOOKLET]) == pages(pd.read_csv(SEEN))
        assert_lands_on_the_items_seen(tables, run)
    assert not command("item-map", f"../{name}", "--out", "map")[0]
    assert pages(pd.read_csv(f"map/{BOOKLET}.csv")) == pages(pd.read_csv(SEEN))
    assert not command("cut-scores", f"../{name}", "--bookmark", "marks.csv", "--out", "cuts")[0]
    assert_lands_on_the_items_seen({"judge_cuts": pd.read_csv("cuts/judge_cuts.csv")}, run)
    page = Path("cuts/report.html").read_text(encoding="utf-8")
    assert page.count(PROJECTED) == 2
    assert "keep the order of an earlier booklet" in page


def test_stored_tables_stay_as_they_are_and_are_not_called_projected():
    run = load_run("../stored")
    cuts(run)
    run.save("../migrated")
    for name in (BOOKLET, "item_map", "cut_scores", "judge_cuts"):
        before, after = (pd.read_csv(f"../{folder}/tables/{name}.csv") for folder in ("stored", "migrated"))
        pd.testing.assert_frame_equal(after, before, check_dtype=False)
    page = Path("../migrated/report.html").read_text(encoding="utf-8")
    assert (page.count(NOT_PROJECTED), page.count(PROJECTED)) == (2, 0)


def test_one_scales_locations_are_as_they_were():
    found = set_standards(load_run("../plain"), StandardSettingOptions(scale="number"))[BOOKLET]
    expected = pd.read_csv(SEEN).query("scale == 'number'").drop(columns="page").reset_index(drop=True)
    pd.testing.assert_frame_equal(found.drop(columns="page"), expected, check_dtype=False, rtol=1e-10)


@pytest.mark.parametrize("name", ["stored", "plain"])
def test_a_rerun_in_the_same_folder_keeps_the_pages_and_verifies(name):
    for seed in (0, 7):
        run = naep_pipeline.run(spec("stored", seed=seed), f"../{name}")
        assert_lands_on_the_items_seen(run.tables, run)
    assert_lands_on_the_items_seen(cuts(load_run(f"../{name}")), run)
    assert naep_pipeline.verify(f"../{name}") == []


def test_a_rerun_before_the_ratings_come_keeps_the_stored_pages():
    run = naep_pipeline.run(spec(standard_setting={}), "../stored")
    assert_lands_on_the_items_seen(cuts(load_run("../stored")), run)


@pytest.mark.parametrize("out", [None, "../new"])
def test_a_new_run_takes_page_numbers_only_with_their_booklet(out):
    heard = set()
    with pytest.raises(InputError, match=r"marks\.csv, the judges give page numbers.*new booklet.*as booklet"):
        naep_pipeline.run(spec("stored"), out, progress=lambda stage, *_: heard.add(stage))
    assert heard == {"data"}
    run = naep_pipeline.run(spec(standard_setting={"bookmark": "marks.csv", "booklet": SEEN}), out)
    assert_lands_on_the_items_seen(run.tables, run)
    assert_lands_on_the_items_seen(cuts(run), run)
    if out:
        assert "/booklet/" not in Path(out, "manifest.json").read_text()


def test_ratings_that_name_their_items_need_no_booklet():
    marks = pd.read_csv("marks.csv").merge(pd.read_csv(SEEN)[["page", "item", "score"]])
    run = naep_pipeline.run(spec(standard_setting={"bookmark": marks}))
    assert run.tables[BOOKLET]["location"].is_monotonic_increasing
    assert_lands_on_the_items_seen(run.tables, run)
    with pytest.raises(InputError, match="judge A gives score 3 of item M007, which has no page"):
        cuts(run, bookmark=marks.assign(score=3))


@pytest.mark.parametrize("name", ["stored", "plain"])
@pytest.mark.parametrize("replace", [naep_pipeline.run, lambda spec, out: naep_pipeline.run(spec).save(out)])
def test_a_run_that_took_the_place_of_another_booklet_asks_for_it(name, replace, command):
    for _ in range(2):
        replace(spec(), f"../{name}")
    arguments = "cut-scores", f"../{name}", "--bookmark", "marks.csv", "--out", "cuts"
    status, printed = command(*arguments)
    assert (status, "took the place of another" in printed, "--booklet" in printed) == (2, True, True)
    with pytest.raises(InputError, match="took the place of another"):
        naep_pipeline.run(spec("stored"), f"../{name}")
    assert not command(*arguments, "--booklet", SEEN)[0]
    assert_lands_on_the_items_seen({"judge_cuts": pd.read_csv("cuts/judge_cuts.csv")}, load_run(f"../{name}"))


def test_only_a_rerun_that_can_move_the_pages_puts_them_in_doubt():
    first = cuts(naep_pipeline.run(spec(), "../new"))
    again = cuts(naep_pipeline.run(spec(report={"percentiles": [10]}), "../new"))
    pd.testing.assert_frame_equal(again["cut_scores"], first["cut_scores"])
    with pytest.raises(InputError, match="took the place of another"):
        cuts(naep_pipeline.run(spec(seed=7), "../new"))


@pytest.mark.parametrize("other", [{"response_probability": 0.5}, {"scale": "number"}])
def test_another_probability_or_scale_is_not_the_stored_booklet(other):
    run, marks = load_run("../stored"), pd.read_csv("marks.csv").head(3)
    with pytest.raises(InputError, match=r"is of composite at a response probability of 0\.65, not of"):
        cuts(run, bookmark=marks, **other)
    with pytest.raises(InputError, match=r"made for a response probability of 0\.65|which this scale lacks"):
        cuts(run, bookmark=marks, booklet=SEEN, **other)
    booklet = set_standards(run, StandardSettingOptions(**other))[BOOKLET]
    found = cuts(run, bookmark=marks, booklet=booklet, **other)["judge_cuts"]["cut"]
    np.testing.assert_array_equal(found, booklet["location"][marks["page"] - 1])

    with pytest.raises(InputError, match=r"ordered_item_booklet\.csv, and this run cannot keep its pages"):
        naep_pipeline.run(spec(standard_setting=other), "../stored")
    Path(f"../stored/tables/{BOOKLET}.csv").rename("moved.csv")
    rerun = naep_pipeline.run(spec(standard_setting=other), "../stored")
    with pytest.raises(InputError, match="took the place of another"):
        cuts(rerun, bookmark=marks)


def test_the_scale_and_probability_are_the_runs_own_unless_given():
    run = naep_pipeline.run(spec(standard_setting={"scale": "number", "response_probability": 0.5}))
    pd.testing.assert_frame_equal(set_standards(run, StandardSettingOptions())[BOOKLET], run.tables[BOOKLET])


def test_a_rerun_with_other_items_does_not_replace_the_booklet():
    fewer = {"table": pd.read_csv("items.csv").query("item != 'M012'")}
    with pytest.raises(InputError, match="items or scores that this run lacks"):
        naep_pipeline.run(spec(items=fewer, standard_setting={}), "../stored")
    run = naep_pipeline.run(spec(items=fewer, standard_setting={}), "../new")
    assert_lands_on_the_items_seen(cuts(run, booklet=pd.read_csv(SEEN).query("item != 'M012'")), run)
    with pytest.raises(InputError, match="no page for item M012"):
        naep_pipeline.run(spec(standard_setting={}), "../new")


def test_items_named_like_formulas_or_numbers_keep_their_pages():
    names = {"M001": "=1+1", "M002": "007"}
    students, items = pd.read_csv("students.csv").rename(columns=names), pd.read_csv("items.csv").replace(names)
    renamed = spec(data={"students": students, "id": "ID"}, items={"table": items}, standard_setting={})
    first, again = (naep_pipeline.run(renamed | {"seed": seed}, "../new") for seed in (0, 7))
    assert pages(cuts(again)[BOOKLET]) == pages(first.tables[BOOKLET])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda booklet: booklet.assign(page=1), "is there twice"),
        (lambda booklet: booklet.assign(page=booklet["page"] + 0.5), "data row 1 has page = '1.5'"),
        (lambda booklet: booklet.drop(columns="score"), "no column score"),
        (lambda booklet: booklet.replace({"M012": "M12"}), "item M12, which this scale lacks"),
        (lambda booklet: booklet.query("page != 7"), "judge B gives the page 7"),
    ],
)
def test_check_names_a_faulty_booklet(change, message):
    with pytest.raises(InputError, match=message):
        naep_pipeline.check(spec(standard_setting={"bookmark": "marks.csv", "booklet": change(pd.read_csv(SEEN))}))
