"""Nothing that a user has is lost, whatever else is going on."""

import errno
import io
import json
import os
import stat
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import naep_pipeline
from naep_pipeline import InputError, cli, load_run, parallel
from naep_pipeline.runs import folder as run_folder
from naep_pipeline.simulation.studies import folder as study_folder
from naep_pipeline.simulation.studies import run_study

FORMS = "form,item,a,b\n" + "".join(
    f"{form},i{j},1,{j / 2 + k}\n" for k, form in enumerate(["A", "=1+1"]) for j in range(4)
)
STUDY = {"study": "equating", "replications": 1, "factors": {"items": [20], "students": [100]}}


def contents(folder):
    return {name: (folder / name).read_bytes() for name in run_folder.files_in(folder)}


def spec_of(project):
    return naep_pipeline.load_spec(project / "data/spec.toml").model_dump(mode="json")


def test_a_run_never_replaces_a_file_that_it_reads(project):
    out, spec = project / "out", spec_of(project)
    before, holding = contents(out), spec | {"calibration": {"fixed": out / "tables/item_parameters.csv"}}
    with pytest.raises(InputError, match=r"item_parameters\.csv is one of the inputs"):
        naep_pipeline.run(holding, out)
    with pytest.raises(InputError, match="is one of the inputs"):
        naep_pipeline.run(holding).save(out)
    assert contents(out) == before


def test_no_other_command_replaces_a_file_that_it_reads(project, command):
    (project / "forms.csv").write_text(FORMS)
    os.link(project / "forms.csv", project / "same.csv")
    items, before = project / "out/tables/item_parameters.csv", contents(project)
    score = ["score", project / "data/students.csv", "--items", items, "--item-error-from", project / "out"]
    for arguments in (
        ["link", project / "forms.csv", "--base", "A", "--out", project / "same.csv"],
        [*score, "--out", project / "out/manifest.json"],
    ):
        status, printed = command(*arguments)
        assert (status, "is one of the inputs" in printed) == (2, True)
    assert contents(project) == before


def test_an_edited_file_stops_a_rerun_even_if_it_is_edited_during_the_fit(project):
    page = project / "out/report.html"

    def edit(stage, *_):
        if stage == "tables":
            page.write_text("mine")

    for progress in (edit, None):
        with pytest.raises(InputError, match=r"changed after the last run .* report\.html\. Rename or delete"):
            naep_pipeline.run(project / "data/spec.toml", project / "out", progress=progress)
        assert page.read_text() == "mine"
    page.rename(page.with_name("mine.html"))
    naep_pipeline.run(project / "data/spec.toml", project / "out")
    assert page.with_name("mine.html").read_text() == "mine"


def test_a_second_writer_is_refused_and_a_reader_still_gets_the_last_run(project):
    seen = []

    def meanwhile(stage, *_):
        if stage == "tables" and not seen:
            with pytest.raises(InputError, match="Another command is using"):
                naep_pipeline.run(project / "data/spec.toml", project / "out")
            seen.append(load_run(project / "out").spec.seed)

    naep_pipeline.run(spec_of(project) | {"seed": 4}, project / "out", progress=meanwhile)
    assert (seen, load_run(project / "out").spec.seed) == ([3], 4)
    assert not [name for name in contents(project / "out") if "lock" in name]


def test_a_reader_waits_for_an_exchange_of_files_and_does_not_undo_it(project, monkeypatch):
    later, move, seen = naep_pipeline.run(spec_of(project) | {"seed": 4}), os.replace, []
    reader = threading.Thread(target=lambda: seen.append(load_run(project / "out").spec.seed))

    def slow_move(source, target):
        move(source, target)
        if Path(target) == project / "out/report.html":
            reader.start()
            reader.join(0.5)

    monkeypatch.setattr(run_folder.os, "replace", slow_move)
    later.save(project / "out")
    reader.join()
    assert seen == [4]
    assert naep_pipeline.verify(project / "out") == []


@pytest.mark.parametrize("name", ["run", "score", "link", "item-map"])
def test_a_full_disk_gives_a_message_and_leaves_the_earlier_results(project, name):
    pytest.importorskip("resource")
    (project / "forms.csv").write_text(FORMS)
    (project / "result.csv").write_text("earlier")
    arguments, limit = {
        "run": (["data/spec.toml", "--out", "out"], 100_000),
        "score": (["data/students.csv", "--items", "out/tables/item_parameters.csv", "--out", "result.csv"], 1000),
        "link": (["forms.csv", "--base", "A", "--out", "result.csv", "--items-out", "more.csv"], 250),
        "item-map": (["out", "--out", "map"], 4000),
    }[name]
    script = f"""
import resource, numba.core.caching, naep_pipeline.cli
numba.core.caching.Cache.save_overload = lambda *_: None
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
naep_pipeline.cli.main()
"""
    before = contents(project)
    done = subprocess.run(
        [sys.executable, "-B", "-c", script, name, *arguments], cwd=project, capture_output=True, text=True
    )
    assert (done.returncode, "Free some space" in done.stderr, "Traceback" in done.stderr) == (2, True, False), (
        done.stderr
    )
    assert contents(project) == before


@pytest.mark.parametrize("noticed", ["before the fit", "in the exchange"])
def test_a_workbook_that_is_open_in_excel_gives_a_message_and_changes_nothing(project, monkeypatch, noticed):
    """Windows answers both calls with a sharing violation, which Python raises as PermissionError."""
    book, before = project / "out/tables.xlsx", contents(project / "out")
    owner, name = (Path, "open") if noticed == "before the fit" else (os, "replace")
    usual = getattr(owner, name)

    def held_open(path, *more, **options):
        if Path(path) == book and "rb" not in (*more, *options.values()):
            raise PermissionError(errno.EACCES, "It is being used by another process", str(path))
        return usual(path, *more, **options)

    monkeypatch.setattr(owner, name, held_open)
    with pytest.raises(InputError, match=r"Cannot write .*tables\.xlsx.*Close it if it is open in Excel"):
        naep_pipeline.run(spec_of(project) | {"seed": 4}, project / "out")
    assert contents(project / "out") == before


def test_no_folder_on_the_way_is_private_to_its_owner(project, monkeypatch):
    """On Windows, mode 0o700 sets an owner-only access list, which files keep when they are moved out."""
    modes, make = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode=0o777, **more: (modes.append(mode), make(path, mode, **more)))
    load_run(project / "out").save(project / "again")
    assert set(modes) == {0o777}


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
def test_a_replaced_file_keeps_its_permissions_and_its_text_stays_text(tmp_path, command):
    (tmp_path / "forms.csv").write_text(FORMS)
    (tmp_path / "links.csv").touch(0o600)
    assert command("link", tmp_path / "forms.csv", "--base", "A", "--out", tmp_path / "links.csv")[0] == 0
    assert pd.read_csv(tmp_path / "links.csv")[["from", "path"]].iloc[0].tolist() == ["'=1+1", "'=1+1 > A"]
    assert stat.S_IMODE((tmp_path / "links.csv").stat().st_mode) == 0o600


@pytest.mark.parametrize("workers", [0, 1])
def test_a_cluster_without_workers_gives_a_message(project, monkeypatch, workers):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(parallel, "WORKER_PATIENCE", 0.5)
    local = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=workers, **local) as cluster:

        def lose_them(stage, *_):
            if stage == "calibration":
                cluster.scale(0)
                cluster.sync(cluster._correct_state)

        with pytest.raises(InputError, match="has had no workers"):
            naep_pipeline.run(project / "data/spec.toml", scheduler=cluster.scheduler_address, progress=lose_them)


def test_a_finished_study_is_not_restamped_and_its_edited_tables_stay(tmp_path, monkeypatch):
    run_study(STUDY, tmp_path, jobs=1)
    before = contents(tmp_path)
    monkeypatch.setattr(study_folder, "versions", lambda: {"numpy": "later"})
    run_study(STUDY, tmp_path, jobs=1)
    assert contents(tmp_path) == before
    run_study(STUDY | {"replications": 2}, tmp_path, jobs=1)
    record = json.loads((tmp_path / "study.json").read_text())
    assert record["versions"] == json.loads(before["study.json"])["versions"]
    assert (record["later_versions"], record["spec"]["replications"]) == ([{"numpy": "later"}], 2)
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match=r"results\.csv is not as the study wrote it"):
        run_study(STUDY | {"replications": 3}, tmp_path, jobs=1)


def redirected(monkeypatch, *arguments):
    """The bytes that a command writes where standard output has a legacy code page."""
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "argv", ["naep-pipeline", *map(str, arguments)])
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    return stream.buffer.getvalue()


def test_output_and_a_drafted_spec_survive_a_legacy_code_page(project, monkeypatch, command):
    monkeypatch.chdir(project / "data")
    students = pd.read_csv("students.csv").rename(columns={"SEX": "PŁEĆ"}).replace("Boy", "Chłopiec")
    students.to_csv("students.csv", index=False)
    draft = redirected(monkeypatch, "init", "students.csv")
    assert "PŁEĆ" in tomllib.loads(draft.decode("ascii"))["report"]["by"]
    Path("draft.toml").write_text(draft.decode(), "utf-16")  # as Windows PowerShell's > saves it
    assert b"Ch\\u0142opiec" in redirected(monkeypatch, "run", "draft.toml", "--out", project / "new")
    assert b"M2" in redirected(monkeypatch, "items", "--help")
