"""The NAEP Primer, whole and by stage, against the R tool chain; and the national run against Dire's one model."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import naep_pipeline
from naep_pipeline.imputation.impute import condition, fit_model
from tests.benchmarks.processes import COMMAND, Timing, best_of, in_python, median, on_command_line, timed

TAM_STEPS = 10


def measure(rscript, folder, shared):
    spec = shared / "specs" / "primer.toml"
    first = timed(COMMAND, "run", spec, "--out", folder / "first", NUMBA_CACHE_DIR=str(folder / "empty-cache"))
    timed(COMMAND, "run", spec, "--out", folder / "warm-up")
    whole, (python, stages) = on_command_line(spec, folder / "primer", 5), in_python(spec, 5)
    total_error = folder / "total-error.toml"
    total_error.write_text(spec.read_text().replace('"../', f'"{shared.resolve().as_posix()}/') + "\n[total_error]\n")
    timed(COMMAND, "simulate", "--preset", "national", "--seed", 1, "--out", folder / "national")
    rows = [
        whole.row("Whole run"),
        python.row("Whole run", "naep-pipeline from Python, writing nothing", seconds=stages["all"]),
        python.row("Calibration", seconds=stages["calibration"]),
        python.row("Conditioning and plausible values", seconds=stages["imputation"]),
        python.row("One EM step", seconds=_step_seconds(spec)),
        python.row("Tables", seconds=stages["tables"]),
        first.row("First run"),
        on_command_line(total_error, folder / "total-error", 1).row("Total error"),
        on_command_line(folder / "national" / "spec.toml", folder / "national-run", 1).row("National run"),
        median(timed(COMMAND, "--help") for _ in range(9)).row("--help"),
        median(timed(sys.executable, "-c", "import numpy") for _ in range(9)).row("--help", "import numpy"),
    ]
    rows += _peers(rscript, folder / "peers", shared) if rscript else []
    order = list(dict.fromkeys(row["case"] for row in rows))
    return sorted(rows, key=lambda row: order.index(row["case"]))


def _step_seconds(spec):
    run = naep_pipeline.run(spec)
    data, items, model = run.assessment, run.calibration.parameters, run.spec.conditioning
    conditioning = condition(data, items, model, run.spec.key_terms(data))
    steps = fit_model(data, items, conditioning, model).em.iterations
    return best_of(3, lambda: fit_model(data, items, conditioning, model)) / steps


def _peers(rscript, folder, shared):
    """Only a peer's own calls are timed, not its start-up or its reading of the data."""
    timed(sys.executable, shared / "peers" / "prepare_primer.py", folder)

    def peer(task, cores=1):
        timing = timed(
            rscript, Path(__file__).with_suffix(".R"), task, folder, shared / "peers" / "time_primer.R", cores
        )
        return Timing(float(re.search(rf"{task} ([\d.]+)", timing.printed)[1]), timing.peak_mb, "")

    mirt, edsurvey, tam, dire = map(
        peer, ["mirt-calibration", "edsurvey-tables", "tam-conditioning", "dire-conditioning"]
    )
    agreement, cores = _dire_agreement(folder, shared), len(os.sched_getaffinity(0))
    parts = mirt, dire, edsurvey
    chain = Timing(sum(part.seconds for part in parts), max(part.peak_mb for part in parts), "")
    return [
        chain.row("Whole run", "mirt + Dire + EdSurvey"),
        mirt.row("Calibration", "mirt"),
        dire.row("Conditioning and plausible values", "Dire", agreement),
        peer("dire-conditioning", cores).row("Conditioning and plausible values", f"Dire on {cores} cores"),
        tam.row("One EM step", "TAM", seconds=tam.seconds / TAM_STEPS),
        edsurvey.row("Tables", "EdSurvey", _edsurvey_agreement(folder, shared)),
        edsurvey.row("First run", "EdSurvey's tables"),
        dire.row("Total error", "Dire's one fit"),
        dire.row("National run", "Dire's one fit of the Primer"),
    ]


def _edsurvey_agreement(folder, shared):
    ours = naep_pipeline.run(shared / "specs" / "primer-official-values.toml").estimates
    both = ours.query("scale == 'composite' and statistic == 'mean'").merge(
        pd.read_csv(folder / "edsurvey.csv"), on=["variable", "group"]
    )
    return f"{len(both)} group means within {(both['estimate_x'] - both['estimate_y']).abs().max():.0e}"


def _dire_agreement(folder, shared):
    """Each student's mean plausible value of θ, both from the published item parameters."""
    theta = naep_pipeline.run(shared / "specs" / "primer-published-items.toml").imputation.theta
    drawn = pd.read_csv(folder / "dire.csv")
    rows = drawn["id"].to_numpy() - 1
    pairs = [
        (values[rows].mean(axis=1), drawn.filter(like=f"{scale}_dire").mean(axis=1)) for scale, values in theta.items()
    ]
    return f"students' means correlate at {min(np.corrcoef(*pair)[0, 1] for pair in pairs):.3f} or more"
