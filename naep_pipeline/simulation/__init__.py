"""Synthetic assessments with known truth, and studies built on them."""

from importlib import import_module
from typing import Any

from naep_pipeline.simulation.booklets import make_items
from naep_pipeline.simulation.options import PRESETS, SimulationOptions
from naep_pipeline.simulation.population import Population, make_population
from naep_pipeline.simulation.presets import simulate
from naep_pipeline.simulation.sampling import SimulatedSample, draw_sample

__all__ = [
    "PRESETS",
    "Population",
    "SimulatedSample",
    "SimulationOptions",
    "draw_sample",
    "make_items",
    "make_population",
    "simulate",
]


def __getattr__(name: str) -> Any:
    """The studies import the whole workflow, so they are loaded on first use."""
    if name != "studies":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.studies")
