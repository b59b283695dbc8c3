import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from naep_pipeline import ConvergenceError, InputError
from naep_pipeline._core.options import Options
from naep_pipeline.simulation.studies import Study, monte_carlo, run_study
from naep_pipeline.simulation.studies.kinds import KINDS


class Shape(Options):
    mean: float = 0
    sd: float = 1


class Draws(Options):
    shape: Shape = Shape()
    fail_above: float = 99


@pytest.fixture
def calls(monkeypatch):
    """Register a toy study; the list gains an entry for each replication that is run."""
    made = []

    def replicate(options, rng):
        made.append(options)
        value = rng.normal(options.shape.mean, options.shape.sd)
        if value > options.fail_above:
            raise ConvergenceError("too far")
        return pd.DataFrame({"value": [value]})

    study = Study(Draws, replicate, lambda results, by: {"summary": monte_carlo(results, by, ["value"])})
    monkeypatch.setitem(KINDS, "toy", "toy")
    monkeypatch.setitem(sys.modules, "naep_pipeline.simulation.studies.toy", SimpleNamespace(STUDY=study))
    return made


def toy(replications=3, means=(0, 10), **more):
    return {"study": "toy", "replications": replications, "factors": {"shape": {"mean": list(means)}}} | more


def test_scenarios_cross_factors_and_the_summary_has_monte_carlo_errors(calls):
    tables = run_study(toy(50, scenarios={"narrow": {}, "wide": {"shape": {"sd": 3}}}), jobs=1)
    summary, results = tables["summary"], tables["results"]
    assert summary[["scenario", "shape.mean"]].to_numpy().tolist() == [
        [s, m] for s in ("narrow", "wide") for m in (0, 10)
    ]
    last = results.query("condition == 4")["value"]
    assert summary.iloc[3][["value", "value_mcse"]].tolist() == pytest.approx([last.mean(), last.std() / np.sqrt(50)])
    assert last.mean() == pytest.approx(10, abs=1.5)
    assert last.std() == pytest.approx(3, abs=1)


def test_a_study_goes_on_from_its_folder_and_ends_as_a_fresh_one_does(calls, tmp_path):
    run_study(toy(), tmp_path / "a", jobs=1)
    run_study(toy(4, (5, 10, 0)), tmp_path / "a", jobs=1)
    assert len(calls) == 12
    run_study(toy(4, (5, 10, 0)), tmp_path / "b", jobs=1)
    assert (tmp_path / "a/results.csv").read_bytes() == (tmp_path / "b/results.csv").read_bytes()


@pytest.mark.parametrize("change", [{"seed": 1}, {"settings": {"shape": {"sd": 2}}}])
def test_a_changed_condition_is_not_mixed_with_old_results(calls, tmp_path, change):
    old = run_study(toy(), tmp_path, jobs=1)["results"]["value"]
    assert not run_study(toy(**change), tmp_path, jobs=1)["results"]["value"].isin(old).any()


def test_an_interrupted_study_keeps_what_was_done(calls, tmp_path):
    def interrupt(_, done, total):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_study(toy(), tmp_path, jobs=1, progress=interrupt)
    calls.clear()
    assert len(run_study(toy(), tmp_path, jobs=1)["results"]) == 6
    assert len(calls) == 2


def test_a_finished_study_stands_when_its_kind_gains_an_option(calls, tmp_path, monkeypatch):
    class Later(Draws):
        added: bool = False

    first = run_study(toy(), tmp_path, jobs=1)
    module = sys.modules["naep_pipeline.simulation.studies.toy"]
    monkeypatch.setattr(module, "STUDY", replace(module.STUDY, options=Later))
    pd.testing.assert_frame_equal(run_study(toy(), tmp_path, jobs=1)["results"], first["results"], check_dtype=False)
    assert len(calls) == 6


def test_failures_are_counted(calls):
    tables = run_study(toy(settings={"fail_above": 5}), jobs=1)
    assert tables["convergence"]["rate"].tolist() == [1, 0]
    assert tables["failures"]["failure"].tolist() == ["too far"] * 3


def test_a_foreign_folder_is_refused(calls, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match="will not be overwritten"):
        run_study(toy(), tmp_path, jobs=1)
    assert [path.name for path in tmp_path.iterdir()] == ["results.csv"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"study": "tyo"}, "no study 'tyo'"),
        ({"factors": {"fail_above": 3}}, "Give a list"),
        ({"settings": {"fail_abov": 3}}, "Did you mean 'fail_above'"),
        ({"scenarios": {"a": {"shape": {"mean": 1}}}}, "is a factor"),
        ({"replications": 10**9}, "the limit is"),
    ],
)
def test_faults_in_the_spec_are_named(calls, change, message):
    with pytest.raises(InputError, match=message):
        run_study(toy() | change, jobs=1)
