import os
import subprocess
import sys
import zipfile

import pytest

import naep_pipeline
from naep_pipeline import ConvergenceError, InputError, load_run
from naep_pipeline.runs import folder as run_folder


def contents(folder):
    return {name: (folder / name).read_bytes() for name in run_folder.files_in(folder)}


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "tables/estimates.csv"])
def test_someone_elses_folder_is_refused(finished, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="will not be overwritten"):
        naep_pipeline.run(finished / "data/spec.toml", tmp_path)
    assert contents(tmp_path) == {name: b"{}"}


def test_files_that_users_add_survive_a_rerun(project):
    (project / "out/tables/mine.csv").write_text("mine")
    naep_pipeline.run(project / "data/spec.toml", project / "out")
    assert (project / "out/tables/mine.csv").read_text() == "mine"


def test_a_failed_run_leaves_the_earlier_one_whole(project):
    before, spec = contents(project / "out"), project / "data/spec.toml"
    spec.write_text(spec.read_text().replace("[conditioning]", "[conditioning]\nmax_iterations = 2"))
    with pytest.raises(ConvergenceError, match="In jurisdiction State 01"):
        naep_pipeline.run(spec, project / "out")
    assert contents(project / "out") == before


@pytest.mark.parametrize("moves", [0, 3, 30])
def test_an_interruption_while_files_change_places_is_undone(project, monkeypatch, moves):
    before, countdown, move = contents(project / "out"), iter(range(moves, -1000, -1)), os.replace

    def interrupted(*paths):
        if next(countdown) == 0:
            raise KeyboardInterrupt
        move(*paths)

    saved = load_run(project / "out")
    monkeypatch.setattr(run_folder.os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        saved.save(project / "out")
    assert contents(project / "out") == before


def test_a_process_killed_while_files_change_places_is_undone_on_next_use(project):
    before = contents(project / "out")
    script = """
import os, sys, naep_pipeline
saved, move, countdown = naep_pipeline.load_run(sys.argv[1]), os.replace, iter(range(28, -1, -1))
os.replace = lambda *paths: move(*paths) if next(countdown) else os._exit(9)
saved.save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, project / "out"]).returncode == 9
    load_run(project / "out")
    assert before.items() <= contents(project / "out").items()


def test_nothing_is_pickled_and_no_id_is_published(finished):
    for path in (finished / "out/students/saved").glob("*.zip"):
        assert {name.rsplit(".")[-1] for name in zipfile.ZipFile(path).namelist()} <= {"json", "npy", "parquet"}
    for name, table in load_run(finished / "out").tables.items():
        assert "id" not in table, name
        assert len(table) != 700, name
