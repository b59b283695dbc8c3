"""What informative priors save in calibration students, and the sample-size planner that rests on it.

The design and the default pool follow "Using Item Parameter Predictions for Reducing Calibration Sample Requirements".
"""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import expit

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline._core.options import Options, SpecPath
from naep_pipeline.calibration import CalibrationOptions, NormalPrior, calibrate, pool_prior
from naep_pipeline.calibration.checks import CONSTANT_BY_CHANCE
from naep_pipeline.calibration.informative import read_pool, transformed
from naep_pipeline.items import ItemParameters
from naep_pipeline.scoring import ScoreOptions, score
from naep_pipeline.simulation.studies.runner import run_study
from naep_pipeline.simulation.studies.spec import Study

_Share = Annotated[float, Field(ge=0, le=0.99)]
_MEAN, _SD = np.array([-0.26, 0.06, -2.08]), np.array([0.32, 1.12, 1.50])  # of log a, b and logit c
_COVARIANCE = np.outer(_SD, _SD) * [[1, 0.27, 0.42], [0.27, 1, 0.38], [0.42, 0.38, 1]]
_SEGMENTS = {"all": (-5, 5), "lower": (-5, -1), "middle": (-1, 1), "upper": (1, 5)}
_ABILITIES = np.arange(-2.0, 3)
_EXAMINEES = 40  # at each ability
_BASELINE = 1_000
_COMPARABLE = 1.2  # times the baseline's RMSE, at most


class PriorStudyOptions(Options):
    """One condition of the study of priors."""

    pool: SpecPath | None = Field(default=None, description="A parameter table of the item pool.")
    items: int = Field(default=50, ge=5, le=1_000, description="Items in the test.")
    options: int = Field(default=5, ge=2, description="Of each item, for the default prior on c.")
    students: tuple[Annotated[int, Field(ge=20, le=100_000)], ...] = Field(
        default=(50, 100, 200, 300, 500, 750, 1_000), min_length=1, description="The sample sizes to try."
    )
    predictions: dict[str, tuple[_Share, _Share, _Share]] = Field(
        default_factory=dict, description="Named qualities of prediction: the R² of ln a, b and logit c."
    )


def plan_sample_size(
    pool: str | Path,
    r_squared: tuple[float, float, float] | None = None,
    *,
    items: int = 50,
    replications: int = 50,
    seed: int = 0,
    **running: Any,
) -> dict[str, pd.DataFrame]:
    """Find, by simulation, how many students calibrate new items as well as 1,000 do under the default priors.

    Parameters
    ----------
    pool : str or Path
        A parameter table of items like the new ones.
    r_squared : tuple of float, optional
        Of the predictions of ln a, b and logit c, if there will be any.
    items : int
        In the test.
    replications, seed : int
        Of the study.
    **running
        Passed to `run_study`.

    Returns
    -------
    dict of str to DataFrame
        `plan`, the students needed under each prior, and `rmse`, the evidence.
    """
    settings = {"pool": pool, "items": items, "predictions": {"predictions": r_squared} if r_squared else {}}
    return run_study({"study": "priors", "seed": seed, "replications": replications, "settings": settings}, **running)


def replicate(options: PriorStudyOptions, rng: np.random.Generator) -> pd.DataFrame:
    """Every prior meets the same students, and each sample is the start of the next larger one."""
    truth, pool = _test(options.pool, options.items, options.pool.stat().st_mtime_ns if options.pool else 0)
    priors = {"default": None, "pool": pool}
    priors |= {name: _predict(truth, pool, np.array(quality), rng) for name, quality in options.predictions.items()}
    sample = truth.simulate(rng.standard_normal(max(*options.students, _BASELINE)), rng)
    constant = np.ptp(sample[:CONSTANT_BY_CHANCE], axis=0) == 0  # so large a sample is refused, unless one differs
    sample[CONSTANT_BY_CHANCE - 1, constant] = 1 - sample[0, constant]
    examinees = pd.DataFrame(truth.simulate(_ABILITIES.repeat(_EXAMINEES), rng), columns=truth.names)
    table = pd.DataFrame({"item": truth.names, "model": truth.models, "options": options.options})
    rows = []
    for name, size in dict.fromkeys(
        [*((name, size) for name in priors for size in options.students), ("default", _BASELINE)]
    ):
        responses = pd.DataFrame(sample[:size], columns=truth.names)
        found = calibrate(responses, table, CalibrationOptions(standard_errors=False), prior=priors[name]).parameters
        rows += [(name, size, *row) for row in _squared_errors(found, truth, examinees)]
    return pd.DataFrame(rows, columns=["prior", "students", "criterion", "measure", "item", "squared_error"])


def summarise(results: pd.DataFrame, by: list[str]) -> dict[str, pd.DataFrame]:
    """A parameter's RMSE is each item's over the replications, averaged over the items."""
    keys = [*by, "prior", "students", "criterion", "measure"]
    own = np.sqrt(results.groupby([*keys, "item"], sort=False)["squared_error"].transform("mean"))
    each = results.assign(rmse=(own + results["squared_error"] / own) / 2).groupby([*keys, "replication"], sort=False)
    groups = each["rmse"].mean().groupby(keys, sort=False)
    table = pd.DataFrame({"rmse": groups.mean(), "rmse_mcse": groups.sem()}).reset_index()
    baseline = table["rmse"].where((table["prior"] == "default") & (table["students"] == _BASELINE))
    table["ratio"] = table["rmse"] / baseline.groupby([table[key] for key in [*by, "measure"]]).transform("max")

    worst = table.pivot_table("ratio", [*by, "prior", "students"], "criterion", "max", sort=False)
    worst = worst.assign(all=worst.max(axis=1)).sort_index(level="students", ascending=False, sort_remaining=False)
    holds = (worst <= _COMPARABLE).groupby([*by, "prior"]).cummin()  # at this size and at every larger one
    sizes = holds.mul(holds.index.get_level_values("students"), axis=0).where(holds)
    plan = (
        sizes.groupby([*by, "prior"]).min().reindex(pd.MultiIndex.from_frame(table[[*by, "prior"]].drop_duplicates()))
    )
    return {"plan": plan.rename_axis(columns=None).reset_index(), "rmse": table}


@lru_cache(maxsize=8)
def _test(path: Path | None, length: int, version: int) -> tuple[ItemParameters, NormalPrior]:
    """Of many tests drawn from the pool, the one whose moments are nearest the pool's; and the pool's prior."""
    rng = np.random.default_rng(0)
    if path is None:
        log_a, b, logit_c = rng.multivariate_normal(_MEAN, _COVARIANCE, 20_000, method="cholesky").T
        drawn = pd.DataFrame({"item": range(len(b)), "a": np.exp(log_a), "b": b, "c": expit(logit_c)})
        pool = ItemParameters.from_frame(drawn)
    else:
        pool = read_pool(path)
        pool = pool[np.isin(pool.models, ["2PL", "3PL"])]
        if len(pool) < length:
            raise InputError(
                f"{path} has {len(pool)} 2PL and 3PL items, and the test takes {length}. Shorten the test."
            )
    history = transformed(pool)
    z = ((history - history.mean()) / history.std()).fillna(0).to_numpy()
    moments = np.column_stack([2 * z, (z[:, :, None] * z[:, None]).reshape(len(z), 9)])
    tests, centred = (
        [rng.choice(len(pool), length, replace=False) for _ in range(2_000)],
        moments - moments.mean(axis=0),
    )
    test = pool[min(tests, key=lambda rows: np.linalg.norm(centred[rows].sum(axis=0)))]
    return test, pool_prior(pool, test.names)


def _predict(truth: ItemParameters, pool: NormalPrior, r_squared: Floats, rng: np.random.Generator) -> NormalPrior:
    """Unbiased predictions that explain these shares of the variance."""
    noise = r_squared * (1 - r_squared) * pool.covariance.diagonal()
    explained = r_squared * (transformed(truth).to_numpy() - pool.mean)
    mean = pool.mean + explained + np.sqrt(noise) * rng.standard_normal(explained.shape)
    return NormalPrior(truth.names, mean, np.outer(1 - r_squared, 1 - r_squared) * pool.covariance + np.diag(noise))


def _squared_errors(found: ItemParameters, truth: ItemParameters, examinees: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    errors = {
        "a": found.a - truth.a * truth.D / found.D,
        "b": found.b - truth.b,
        "c": (found.c - truth.c)[truth.models == "3PL"],
    }
    yield from (("parameters", name, j, value) for name, error in errors.items() for j, value in enumerate(error**2))
    for name, ends in _SEGMENTS.items():
        theta = np.linspace(*ends, 30)
        yield "curves", name, 0, ((found.expected_scores(theta) - truth.expected_scores(theta)) ** 2).mean()
    scores = score(examinees, found, ScoreOptions(method="eap"))["theta"].to_numpy().reshape(-1, _EXAMINEES)
    for ability, own in zip(_ABILITIES, scores, strict=True):
        yield "abilities", f"θ = {ability:g}", 0, ((own - ability) ** 2).mean()


STUDY = Study(PriorStudyOptions, replicate, summarise)
