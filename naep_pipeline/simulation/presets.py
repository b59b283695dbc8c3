"""A simulated assessment on disk: data, a spec that runs on it, and the truth."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from naep_pipeline._core.errors import InputError
from naep_pipeline.imputation import COMPOSITE
from naep_pipeline.simulation.booklets import make_items
from naep_pipeline.simulation.options import PRESETS, SimulationOptions
from naep_pipeline.simulation.population import (
    jurisdiction_shifts,
    make_population,
    reporting_variables,
    scale_names,
    secondary_variables,
)
from naep_pipeline.simulation.sampling import ITEM_COLUMNS, draw_sample, jurisdiction_names
from naep_pipeline.simulation.truth import population_statistics
from naep_pipeline.writing.whole import require_empty, write_new_folder

MEAN, SD = 250, 50
LEVELS = {"basic": 225, "proficient": 275, "advanced": 325}
_MOST_IN_A_CSV = 20_000


def simulate(preset: str | SimulationOptions, out: str | Path, *, seed: int = 0) -> Path:
    """Write a synthetic assessment, with a spec that runs on it and the truth.

    Parameters
    ----------
    preset : str or SimulationOptions
        One of `PRESETS` by name, or any shape.
    out : str or Path
        A new or empty folder.
    seed : int
        The same seed gives the same files.

    Returns
    -------
    Path
        Of the spec.
    """
    if isinstance(preset, str) and preset not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Use one of {', '.join(PRESETS)}.")
    options, out = PRESETS[preset] if isinstance(preset, str) else preset, Path(out)
    require_empty(out)
    rng = np.random.default_rng(seed)
    items = make_items(options, rng)
    shifts = jurisdiction_shifts(options, rng)
    sizes = np.diff(np.arange(options.jurisdictions + 1) * options.students // options.jurisdictions)
    parts = [
        _jurisdiction(name, shift, size, items, options, rng)
        for name, shift, size in zip(jurisdiction_names(options.jurisdictions), shifts, sizes, strict=True)
    ]
    students, abilities, truth = (pd.concat(frames, ignore_index=True) for frames in zip(*parts, strict=True))
    for frame in (students, abilities):
        frame.insert(0, "ID", np.arange(1, len(frame) + 1))

    large = len(students) > _MOST_IN_A_CSV
    texts = {
        "items.csv": items[ITEM_COLUMNS].to_csv(index=False),
        "truth/item_parameters.csv": items.to_csv(index=False),
        "truth/abilities.csv": abilities.to_csv(index=False, float_format="%.2f"),
        "truth/estimates.csv": truth.to_csv(index=False, float_format="%.3f"),
        "spec.toml": _spec(options, seed, large, abilities, students["WEIGHT"]),
    }
    files = {name: text.encode() for name, text in texts.items()}
    if large:
        files["students.parquet"] = pd.concat([students, _replicate_weights(students)], axis=1).to_parquet(index=False)
    else:
        files["students.csv"] = students.to_csv(index=False).encode()
    write_new_folder(out, files)
    return out / "spec.toml"


def _jurisdiction(
    name: str, shift: float, size: int, items: pd.DataFrame, options: SimulationOptions, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    population = make_population(options, rng, shift)
    sample = draw_sample(population, items, options, rng, size)
    scores = dict(zip(scale_names(options.scales), MEAN + SD * population.theta.T, strict=True))
    if options.scales > 1:
        scores = {COMPOSITE: MEAN + SD * population.theta.mean(axis=1)} | scores
    truth = population_statistics(scores, population.variables, LEVELS, population.weight)
    students = sample.to_frame()
    students = pd.concat([pd.Series(name, students.index, name="STATE"), students], axis=1)
    return students, MEAN + SD * sample.theta, truth.assign(jurisdiction=name)[["jurisdiction", *truth]]


def _replicate_weights(students: pd.DataFrame) -> pd.DataFrame:
    stratum, doubled = students["STRATUM"], 2.0 * (students["UNIT"] == 2)
    return pd.DataFrame({f"RW{r}": students["WEIGHT"] * doubled.where(stratum == r, 1.0) for r in stratum.unique()})


def _spec(options: SimulationOptions, seed: int, large: bool, abilities: pd.DataFrame, weights: pd.Series) -> str:
    scales = []
    for name in scale_names(options.scales):
        mean = np.average(abilities[name], weights=weights)
        sd = np.sqrt(np.average((abilities[name] - mean) ** 2, weights=weights))
        weight = f"weight = {1 / options.scales:.4g}, " if options.scales > 1 else ""
        scales.append(f"{name} = {{ {weight}mean = {mean:.2f}, sd = {sd:.2f} }}")
    conditioned = secondary_variables(options) + ["Q*"] * (options.questions > 0)
    lines = [
        "# Synthetic data from `naep-pipeline simulate`: no real student or school.",
        f'title = "Simulated mathematics assessment"\nseed = {seed}',
        f'\n[data]\nstudents = "students.{"parquet" if large else "csv"}"\nid = "ID"',
        *['jurisdiction = "STATE"'] * (options.jurisdictions > 1),
        '\n[design]\nmethod = "jk2"\nweight = "WEIGHT"\nstratum = "STRATUM"',
        'replicate_weights = "RW*"' if large else 'unit = "UNIT"',
        'school = "SCHOOL"\n\n[items]\ntable = "items.csv"',
        "\n[scales]  # each is set to the weighted mean and SD of the sampled students' true scores",
        *scales,
        *[f"\n[conditioning]\nvariables = {json.dumps(conditioned)}"] * bool(conditioned),
        f"\n[report]\nby = {json.dumps(reporting_variables(options))}",
        f"achievement_levels = {{ {', '.join(f'{name} = {cut}' for name, cut in LEVELS.items())} }}",
    ]
    return "\n".join(lines) + "\n"
