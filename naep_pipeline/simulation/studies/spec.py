"""A study's spec, and the conditions that it spells out."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline._core.options import Options
from naep_pipeline._core.toml_options import validate_options
from naep_pipeline.data.limits import check_limit
from naep_pipeline.simulation.studies.kinds import KINDS
from naep_pipeline.spec import merged

MAX_CONDITIONS = 10_000
MAX_REPLICATIONS = 1_000_000  # over all conditions


class StudySpec(Options):
    """A condition is `settings`, changed by one of the `scenarios` and by one level of every factor."""

    version: Literal[1] = Field(default=1, description="Of the spec's format.")
    study: str = Field(description="The kind of study.")
    seed: int = Field(default=0, ge=0, description="Of the whole study.")
    replications: int = Field(ge=1, description="Of each condition.")
    settings: dict[str, Any] = Field(default_factory=dict, description="The options that all conditions share.")
    scenarios: dict[str, dict[str, Any]] = Field(default_factory=dict, description="Named sets of options.")
    factors: dict[str, Any] = Field(default_factory=dict, description="Options with several values, which are crossed.")


@dataclass(frozen=True)
class Study:
    """A kind of study.

    Attributes
    ----------
    options : type
        The `Options` of one condition.
    replicate : callable
        From those options and a generator to a tidy frame. It may raise `ConvergenceError`.
    summarise : callable
        From every replication's rows, and the names of the columns that tell conditions apart, to named tables.
    """

    options: type[Options]
    replicate: Callable[[Any, np.random.Generator], pd.DataFrame]
    summarise: Callable[[pd.DataFrame, list[str]], dict[str, pd.DataFrame]]


@dataclass(frozen=True)
class Condition:
    """labels: the scenario's name and each factor's level."""

    labels: dict[str, Any]
    options: Options


def study_named(name: str) -> Study:
    """The kind of study that a spec's `study` names."""
    if name not in KINDS:
        raise InputError(f"There is no study {name!r}.{suggest(name, KINDS)} Use one of {', '.join(KINDS)}.")
    return import_module(f"{__package__}.{KINDS[name]}").STUDY


def conditions_of(spec: StudySpec, source: str, folder: Path) -> list[Condition]:
    """Every scenario crossed with every combination of levels, each validated by the kind's own options."""
    kind, factors = study_named(spec.study).options, dict(_leaves(spec.factors))
    for path, levels in factors.items():
        if not isinstance(levels, list) or not levels or len(set(map(repr, levels))) < len(levels):
            raise InputError(f"In {source}, [factors] {'.'.join(path)} is {levels!r}. Give a list of different levels.")
        for name, scenario in spec.scenarios.items():
            if path in dict(_leaves(scenario)):
                raise InputError(f"In {source}, {'.'.join(path)} is a factor, and scenario {name} sets it. Keep one.")
    count = max(len(spec.scenarios), 1) * math.prod(map(len, factors.values()))
    check_limit(count, MAX_CONDITIONS, "conditions", "Cross fewer factors.")
    check_limit(count * spec.replications, MAX_REPLICATIONS, "replications in all", "Split the study.")
    conditions = []
    for name, scenario in (spec.scenarios or {"": {}}).items():
        for levels in itertools.product(*factors.values()):
            labels = {"scenario": name} if name or not factors else {}
            values = merged(spec.settings, scenario)
            for path, level in zip(factors, levels, strict=True):
                values = merged(values, reduce(lambda inner, key: {key: inner}, reversed(path), level))
                labels[".".join(path)] = level
            place = f"{source} ({', '.join(f'{key} {label}' for key, label in labels.items() if label != '')})"
            conditions.append(Condition(labels, validate_options(kind, values, place.removesuffix(" ()"), folder)))
    return conditions


def _leaves(table: Mapping[str, Any], above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value
