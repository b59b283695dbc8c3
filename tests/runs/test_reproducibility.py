import json
import os
import re
import shutil
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest

import naep_pipeline
from naep_pipeline import InputError, load_run, verify
from naep_pipeline.simulation import SimulationOptions, simulate


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_results_do_not_depend_on_threads_or_row_order(tmp_path, results_in):
    """Large enough that every stage cuts its work into several pieces."""
    shape = SimulationOptions(students=26_000, schools=800, schools_per_sampled_school=2, scales=1, items=16, blocks=4)
    spec = simulate(shape.model_copy(update={"questions": 4, "reporting_variables": 2}), tmp_path / "data")
    naep_pipeline.run(spec, tmp_path / "one", jobs=1)
    file = spec.with_name("students.parquet")
    pd.read_parquet(file).sample(frac=1, random_state=0).to_parquet(file, index=False)
    command = [sys.executable, "-m", "naep_pipeline", "run", spec, "--out", tmp_path / "three", "--jobs", "3"]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "2"})
    assert results_in(tmp_path / "one") == results_in(tmp_path / "three")


def test_freshly_compiled_kernels_give_the_same_bytes_as_cached_ones(sample_spec, tmp_path, results_in):
    for name in ("fresh", "cached"):
        command = [sys.executable, "-m", "naep_pipeline", "run", sample_spec, "--out", tmp_path / name]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
    assert results_in(tmp_path / "fresh") == results_in(tmp_path / "cached")


def test_a_cluster_gives_the_same_results_even_if_it_loses_a_worker(project, results_in):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
    with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster) as client:
        killed = []

        def kill_a_busy_worker():
            while not killed and client.status == "running":
                for address in [address for address, tasks in client.processing().items() if tasks][:1]:
                    os.kill(next(w.pid for w in cluster.workers.values() if w.worker_address == address), 9)
                    killed.append(address)

        threading.Thread(target=kill_a_busy_worker, daemon=True).start()
        naep_pipeline.run(project / "data/spec.toml", project / "cluster", scheduler=cluster.scheduler_address)
    assert killed
    assert results_in(project / "cluster") == results_in(project / "out")


@pytest.mark.parametrize(
    ("old", "new", "reused"),
    [
        ("basic = 225", "basic = 230", ["calibration", "imputation"]),
        ("seed = 3", "seed = 4", ["calibration"]),
        ('"SEX", "GROUP"', '"SEX", "GROUP", "Q1"', ["calibration"]),
        ("[report]", '[calibration]\npopulations = "pooled"\n[report]', []),
    ],
)
def test_a_rerun_reuses_what_is_unchanged_and_equals_a_fresh_run(project, results_in, old, new, reused):
    spec = project / "data/spec.toml"
    edit(spec, old, new)
    assert naep_pipeline.run(spec, project / "out").manifest["reused"] == reused
    naep_pipeline.run(spec, project / "fresh")
    assert results_in(project / "out") == results_in(project / "fresh")


def test_values_are_redrawn_when_a_scale_is_no_longer_matched_to_an_sd(project, results_in):
    spec = project / "data/spec.toml"
    spec.write_text(re.sub(r", mean = [\d.]+, sd = [\d.]+", "", spec.read_text()))
    assert naep_pipeline.run(spec, project / "out").manifest["reused"] == ["calibration"]
    naep_pipeline.run(spec, project / "fresh")
    assert results_in(project / "out") == results_in(project / "fresh")


def test_changed_data_or_a_damaged_stage_is_not_reused(project):
    (project / "out/students/saved/imputation.zip").write_bytes(b"damaged")
    assert naep_pipeline.run(project / "data/spec.toml", project / "out").manifest["reused"] == ["calibration"]
    edit(project / "data/students.csv", "Boy", "Male")
    assert naep_pipeline.run(project / "data/spec.toml", project / "out").manifest["reused"] == []


def test_a_saved_run_gives_new_tables_without_its_data(project):
    shutil.rmtree(project / "data")
    saved = load_run(project / "out")
    table = saved.tabulate(by=["SEX"], percentiles=[5])["estimates"].set_index(
        ["jurisdiction", "scale", "group", "statistic"]
    )
    values, weight = saved.plausible_values.values["composite"], saved.assessment.sample.weight
    fifth = np.quantile(values, 0.05, axis=0, weights=weight, method="inverted_cdf").mean()
    assert table.loc[("All", "composite", "All", "p5"), "estimate"] == pytest.approx(fifth)


@pytest.mark.parametrize(
    ("report", "reason"),
    [
        ({"by": ["Q1"]}, "Q1 did not enter the population model directly"),
        ({"by": ["BOOKLET"]}, "never saw that variable"),
        ({"cross": [["SEX", "GROUP"]]}, "GROUP × SEX did not enter"),
    ],
)
def test_a_table_that_would_be_biased_is_refused(finished, report, reason):
    with pytest.raises(InputError, match=reason):
        load_run(finished / "out").tabulate(**report)


def test_verify_passes_and_then_names_what_differs(finished, project):
    assert verify(finished / "out") == []
    edit(project / "out/tables/estimates.csv", "Girl", "Girls")
    edit(project / "out/manifest.json", '"seed": 3', '"seed": 4')
    found = "\n".join(verify(project / "out"))
    assert "tables/estimates.csv was changed after the run" in found
    assert "students/plausible_values.parquet differs on rerun" in found


def test_verify_finds_inputs_that_moved(finished, project):
    path = project / "out/students/saved/private.json"
    edit(path, json.dumps(str(finished / "data"))[1:-1], json.dumps(str(finished / "gone"))[1:-1])
    with pytest.raises(InputError, match="--inputs"):
        verify(project / "out")
    assert verify(project / "out", inputs=project)[0] == "students/saved/private.json was changed after the run."
    assert len(verify(project / "out", inputs=project)) == 1


def test_a_run_of_a_later_format_is_refused(project):
    edit(project / "out/manifest.json", '"format_version": 2', '"format_version": 3')
    with pytest.raises(InputError, match="Upgrade naep-pipeline"):
        load_run(project / "out")
