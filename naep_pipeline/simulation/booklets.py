"""Simulated items, their blocks, and the responses to booklets of two blocks: spiralled, or routed."""

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline.items import ItemParameters
from naep_pipeline.simulation.options import SimulationOptions
from naep_pipeline.simulation.population import scale_names

_HARDEST_ROUTE = 0.9  # its mean difficulty; the easiest is as far below 0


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
        "a": options.slope * rng.lognormal(np.where(polytomous, -0.35, 0.0), 0.25),
        "b": rng.normal(0, 0.9, options.items).clip(-2, 2),
        "c": np.where(choice, rng.beta(18, 62, options.items), 0.0),
        "d1": step,
        "d2": -step,
        "D": 1.7,
    }
    items = pd.DataFrame(table)
    if options.routes:
        route = items["block"] - 1 - (options.blocks - options.routes)
        centre = _HARDEST_ROUTE * (2 * route / (options.routes - 1) - 1)
        items["b"] = items["b"].where(route < 0, centre + items["b"] / 2)
    return items.round(3)


def answer_booklets(
    items: pd.DataFrame,
    theta: pd.DataFrame,
    rng: np.random.Generator,
    advantage: Floats | None = None,
    routes: int = 0,
) -> tuple[Integers, Floats]:
    """Give each student two blocks. Return each one's booklet, and scores with NaN for the rest.

    advantage: (n_students, n_items), added to θ on that item alone.
    routes: how many of the blocks, the last ones, form a second stage. With none, every pair of blocks is spiralled.
    """
    parameters, (block, blocks) = ItemParameters.from_frame(items), pd.factorize(items["block"])
    scores = np.full((len(theta), len(items)), np.nan, dtype=np.float32, order="F")
    ability = {scale: theta[scale].to_numpy() for scale in theta}

    def answer(number: int, takes: Booleans) -> None:
        takers = np.flatnonzero(takes)
        for scale, values in ability.items():
            columns = np.flatnonzero((block == number) & (parameters.scales == scale))
            if advantage is not None:
                for j in columns:
                    scores[takers, j] = _draw_scores(parameters[j : j + 1], values[takers] + advantage[takers, j], rng)
            elif len(columns):
                scores[takers, columns[:, None]] = _draw_scores(parameters[columns], values[takers], rng)

    if not routes:
        first, second = np.triu_indices(len(blocks), 1)
        booklet = rng.permutation(len(first))[np.arange(len(theta)) % len(first)]
        for number in range(len(blocks)):
            answer(number, (first[booklet] == number) | (second[booklet] == number))
        return booklet + 1, scores

    n_routers = len(blocks) - routes
    router = rng.permutation(n_routers)[np.arange(len(theta)) % n_routers]
    for number in range(n_routers):
        answer(number, router == number)
    route = _route(np.nansum(scores, axis=1), router, routes, rng)
    for number in range(routes):
        answer(n_routers + number, route == number)
    return router * routes + route + 1, scores


def _draw_scores(parameters: ItemParameters, theta: Floats, rng: np.random.Generator) -> Integers:
    """`(n_items, n_students)`."""
    below = parameters.probabilities(theta)[:, :-1].cumsum(axis=1)
    return (rng.random((len(parameters), 1, len(theta))) > below).sum(axis=1)


def _route(total: Floats, router: Integers, routes: int, rng: np.random.Generator) -> Integers:
    """Split each first block's takers into equal parts by their total over all subscales, ties at random."""
    share_below = pd.Series(total + rng.random(len(total))).groupby(router).rank(pct=True).to_numpy()
    return np.ceil(share_below * routes).astype(int) - 1
