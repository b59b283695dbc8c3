"""How well item parameters and abilities are recovered once three chained forms are calibrated apart and linked.

The design follows "The stability of IRT parameters under several test equating conditions".
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline._core.options import Options
from naep_pipeline.calibration import CalibrationOptions, calibrate
from naep_pipeline.calibration.options import NamedPriors
from naep_pipeline.items import ItemParameters
from naep_pipeline.linking.forms import form_constants
from naep_pipeline.linking.options import METHODS, Method
from naep_pipeline.scoring import ScoreOptions, score
from naep_pipeline.simulation.studies import Study, monte_carlo

_POPULATIONS = {"base": (0.0, 1.0), "second": (-0.5, 0.8), "third": (0.5, 1.2)}  # in the order of the chain
_LOG_SLOPE_SD = np.sqrt(np.log(1 + 0.2**2))  # for slopes of mean 1 and SD 0.2
_MEASURES = ["r", "bias", "rmse", "mae", "see"]


class EquatingOptions(Options):
    """One condition of the equating study."""

    students: int = Field(default=500, ge=10, le=1_000_000, description="Students for each form.")
    items: int = Field(default=40, ge=5, le=1_000, description="Items in each form.")
    anchor_share: float = Field(default=0.2, gt=0, le=0.5, description="The share of a form's items in each link.")
    guessing: float = Field(default=0.0, ge=0, lt=0.5, description="The true c.")
    model: Literal["2PL", "3PL"] = Field(default="2PL", description="The model that is fitted.")
    methods: tuple[Method, ...] = Field(default=METHODS, min_length=1, description="The linking methods to compare.")
    route: Literal["chain", "simultaneous"] = Field(
        default="chain", description="Whether forms are linked in a chain or all at once."
    )
    priors: NamedPriors = Field(default="estimated", description="The priors on item parameters.")


def replicate(options: EquatingOptions, rng: np.random.Generator) -> pd.DataFrame:
    """New items and students for the three forms, and how well each method recovers them."""
    stride = options.items - max(1, int(options.anchor_share * options.items + 1e-9))
    count = 2 * stride + options.items
    slopes = rng.lognormal(-(_LOG_SLOPE_SD**2) / 2, _LOG_SLOPE_SD, count)
    truth: dict[str, Floats] = {"a": slopes, "b": rng.standard_normal(count)}
    pool = ItemParameters.from_frame(pd.DataFrame({"item": range(count), **truth, "c": options.guessing}), D=1)
    abilities = {name: rng.normal(mean, sd, options.students) for name, (mean, sd) in _POPULATIONS.items()}
    forms, scores = {}, {}
    for number, (name, theta) in enumerate(abilities.items()):
        items = pool[number * stride : number * stride + options.items]
        forms[name], scores[name] = _calibrate_and_score(items, theta, options, rng)
    truth["theta"] = np.concatenate(list(abilities.values()))
    constant = 1 - sum(map(len, forms.values())) / (len(forms) * options.items)
    rows = [row for method in options.methods for row in _recovery(forms, scores, truth, method, options.route)]
    return pd.DataFrame(rows, columns=["method", "parameter", "linked", *_MEASURES]).assign(constant_items=constant)


def _calibrate_and_score(
    items: ItemParameters, theta: Floats, options: EquatingOptions, rng: np.random.Generator
) -> tuple[ItemParameters, Floats]:
    """The estimated items and posterior mean abilities. A constant item is left out, as a run would demand."""
    responses = pd.DataFrame(items.simulate(theta, rng), columns=items.names)
    responses = responses.loc[:, responses.std() > 0]
    choices = round(1 / options.guessing) if options.guessing else np.nan
    table = pd.DataFrame({"item": responses.columns, "model": options.model, "options": choices})
    found = calibrate(
        responses, table, CalibrationOptions(priors=options.priors, D=1, standard_errors=False)
    ).parameters
    return found, score(responses, found, ScoreOptions(method="eap"))["theta"].to_numpy()


def _recovery(
    forms: dict[str, ItemParameters], scores: dict[str, Floats], truth: dict[str, Floats], method: str, route: str
) -> Iterator[tuple]:
    """A row for each kind of parameter. An anchor counts once for each of its forms."""
    try:
        lines = form_constants(forms, "base", method, route)
    except InputError:
        yield from ((method, name, False, *[np.nan] * len(_MEASURES)) for name in truth)
        return
    items = ItemParameters.concatenate([forms[name].transform(*lines[name]) for name in forms])
    theta, item = (
        np.concatenate([lines[name][0] * scores[name] + lines[name][1] for name in forms]),
        items.names.astype(int),
    )
    pairs = {"a": (items.a, truth["a"][item]), "b": (items.b, truth["b"][item]), "theta": (theta, truth["theta"])}
    for name, (estimate, true) in pairs.items():
        error = estimate - true
        sizes = error.mean(), np.sqrt(np.mean(error**2)), np.abs(error).mean(), error.std()
        yield method, name, True, np.corrcoef(estimate, true)[0, 1], *sizes


def summarise(results: pd.DataFrame, by: list[str]) -> dict[str, pd.DataFrame]:
    """`factors` averages over everything but one factor, as the paper's tables do; `conditions` has every cell."""
    measures, margins = [*_MEASURES, "linked", "constant_items"], []
    for factor in ["method", *by, "total"]:
        margin = monte_carlo(results.assign(total="all"), ["parameter", factor], measures)
        margins.append(margin.rename(columns={factor: "level"}).astype({"level": str}).assign(factor=factor))
    factors = pd.concat(margins).sort_values("parameter", kind="stable", ignore_index=True)
    factors.insert(1, "factor", factors.pop("factor"))
    return {"factors": factors, "conditions": monte_carlo(results, [*by, "method", "parameter"], measures)}


STUDY = Study(EquatingOptions, replicate, summarise)
