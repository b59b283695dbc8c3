"""The bias of individual scores by estimator, calibration sample and model, on data from the 4PL.

The design follows "Sources of Error in IRT Trait Estimation".
"""

from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from naep_pipeline._core.options import Options
from naep_pipeline.calibration import CalibrationOptions, PriorOptions, calibrate
from naep_pipeline.items import ItemParameters
from naep_pipeline.scoring import ScoreOptions, score
from naep_pipeline.simulation.studies import Study, monte_carlo

_THETA = np.arange(-6, 7) / 2
_ESTIMATORS = {"ML": ("ml", 1), "WL": ("wl", 1), "EAP1": ("eap", 1), "EAP2": ("eap", 2)}  # the method and prior SD
_PRIORS = PriorOptions(log_slope="none", difficulty="none", logit_guessing=(-1.8, 1), logit_ceiling=(1.8, 1))


class TraitOptions(Options):
    """One condition of the study of individual scores."""

    items: int = Field(default=100, ge=5, le=1_000, description="Items in the test.")
    model: Literal["true", "1PL", "2PL", "3PL", "4PL"] = Field(
        default="true", description='The model that is fitted. "true" uses the generating parameters.'
    )
    students: int = Field(default=20_000, ge=500, le=1_000_000, description="Students in the calibration.")
    examinees: int = Field(default=200, ge=1, le=100_000, description="Examinees at each θ.")
    estimators: tuple[Literal["ML", "WL", "EAP1", "EAP2"], ...] = Field(
        default=("EAP2",), min_length=1, description="The estimators of θ to compare."
    )


def replicate(options: TraitOptions, rng: np.random.Generator) -> pd.DataFrame:
    """Each replication draws its own test, so that the results belong to the design and not to one set of items."""
    n = options.items
    drawn = {
        "a": rng.lognormal(0, 0.5, n),
        "b": rng.uniform(-2.5, 2.5, n),
        "c": rng.beta(2, 40, n),
        "d": rng.beta(40, 2, n),
    }
    used = truth = ItemParameters.from_frame(pd.DataFrame({"item": range(n), **drawn}), D=1)
    if options.model != "true":
        sample = pd.DataFrame(truth.simulate(rng.standard_normal(options.students), rng), columns=truth.names)
        table = pd.DataFrame({"item": truth.names, "model": options.model})
        used = calibrate(sample, table, CalibrationOptions(priors=_PRIORS, standard_errors=False, D=1)).parameters
    theta = _THETA.repeat(options.examinees)
    responses, parts = pd.DataFrame(truth.simulate(theta, rng), columns=truth.names), []
    for name in options.estimators:
        method, sd = _ESTIMATORS[name]
        found = score(
            responses, used, ScoreOptions.model_validate({"method": method, "prior_sd": sd, "bounds": (-4, 4)})
        )
        error = found["theta"] - theta
        each = pd.DataFrame(
            {"estimator": name, "theta": theta, "bias": error, "coverage": error.abs() < 1.96 * found["se"]}
        )
        parts.append(each.groupby(["estimator", "theta"], as_index=False).mean())
    return pd.concat(parts, ignore_index=True)


def summarise(results: pd.DataFrame, by: list[str]) -> dict[str, pd.DataFrame]:
    """`bias` has the whole values of θ side by side, as the paper does; `scores` has every θ, with coverage."""
    table = monte_carlo(results, [*by, "estimator", "theta"], ["bias", "coverage"])
    whole = table[table["theta"] % 1 == 0].pivot_table("bias", [*by, "estimator"], "theta", sort=False)
    return {"bias": whole.rename(columns="{:g}".format).reset_index(), "scores": table}


STUDY = Study(TraitOptions, replicate, summarise)
