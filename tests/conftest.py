import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import settings

from naep_pipeline import cli
from naep_pipeline.items import ItemParameters
from naep_pipeline.simulation import SimulationOptions, draw_sample, make_items, make_population

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the real assessment data in ../shared is not present")
    return folder


@pytest.fixture(scope="session")
def sample_spec():
    return Path(__file__).resolve().parents[1] / "specs" / "sample.toml"


@pytest.fixture(scope="session")
def state():
    """A small simulated state: its sample, the assessment made of it, and the true item parameters."""
    options = SimulationOptions(students=1500, schools=60, scales=3, items=60, blocks=5, questions=8, correlation=0.85)
    rng = np.random.default_rng(11)
    items = make_items(options, rng)
    sample = draw_sample(make_population(options, rng), items, options, rng)
    return SimpleNamespace(sample=sample, assessment=sample.to_assessment(), items=ItemParameters.from_frame(items))


@pytest.fixture
def command(monkeypatch, capsys):
    """Call the command line, and return its exit status and what it printed."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["naep-pipeline", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        printed = capsys.readouterr()
        return stopped.value.code, printed.out + printed.err

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setattr(cli, "gc", Mock())
    return call
