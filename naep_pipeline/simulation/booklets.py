"""Simulated items, their blocks, and the responses to booklets of two blocks."""

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline.items import ItemParameters
from naep_pipeline.simulation.options import SimulationOptions
from naep_pipeline.simulation.population import scale_names


def make_items(options: SimulationOptions, rng: np.random.Generator, prefix: str = "M") -> pd.DataFrame:
    """Simulate a NAEP-like mix of items.

    Parameters
    ----------
    options : SimulationOptions
        The shape of the assessment.
    rng : Generator
        The source of random numbers.
    prefix : str
        Of the items' names.

    Returns
    -------
    DataFrame
        `item, scale, model, options, block` and the true parameters.
    """
    index = np.arange(options.items)
    model = rng.choice(["3PL", "2PL", "GPCM"], options.items, p=[0.6, 0.2, 0.2])
    choice, polytomous = model == "3PL", model == "GPCM"
    step = np.where(polytomous, rng.uniform(0.1, 0.8, options.items), np.nan)
    table = {
        "item": [f"{prefix}{j + 1:03d}" for j in index],
        "scale": np.array(scale_names(options.scales))[index % options.scales],
        "model": model,
        "options": pd.array(np.where(choice, 4, np.nan), dtype="Int64"),
        "block": index * options.blocks // options.items + 1,
        "a": rng.lognormal(np.where(polytomous, -0.35, 0.0), 0.25),
        "b": rng.normal(0, 0.9, options.items).clip(-2, 2),
        "c": np.where(choice, rng.beta(18, 62, options.items), 0.0),
        "d1": step,
        "d2": -step,
        "D": 1.7,
    }
    return pd.DataFrame(table).round(3)


def answer_booklets(
    items: pd.DataFrame, theta: pd.DataFrame, rng: np.random.Generator, advantage: Floats | None = None
) -> tuple[Integers, Floats]:
    """Spiral every pair of blocks through the students. Return each one's booklet, and scores with NaN for the rest.

    advantage: (n_students, n_items), added to θ on that item alone.
    """
    parameters, (block, blocks) = ItemParameters.from_frame(items), pd.factorize(items["block"])
    first, second = np.triu_indices(len(blocks), 1)
    booklet = rng.permutation(len(first))[np.arange(len(theta)) % len(first)]
    scores = np.full((len(theta), len(items)), np.nan, dtype=np.float32, order="F")
    ability = {scale: theta[scale].to_numpy() for scale in theta}
    for number in range(len(blocks)):
        takers = np.flatnonzero((first[booklet] == number) | (second[booklet] == number))
        for scale, values in ability.items():
            for j in np.flatnonzero((block == number) & (parameters.scales == scale)):
                acting = values[takers] if advantage is None else values[takers] + advantage[takers, j]
                scores[takers, j] = parameters[j : j + 1].simulate(acting, rng)[:, 0]
    return booklet + 1, scores
