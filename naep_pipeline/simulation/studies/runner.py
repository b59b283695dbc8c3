"""Running a study's replications in parallel, and keeping each as soon as it is done."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from naep_pipeline import __version__
from naep_pipeline._core.errors import ConvergenceError, InputError
from naep_pipeline._core.options import Options
from naep_pipeline._core.toml_options import read_options, validate_options
from naep_pipeline.parallel import cluster, thread_count, threads
from naep_pipeline.runs.provenance import file_hash, named_paths
from naep_pipeline.simulation.studies.folder import study_folder
from naep_pipeline.simulation.studies.spec import Condition, Study, StudySpec, conditions_of, study_named

_FAILURE = "failure"


@dataclass(frozen=True)
class _Replication:
    condition: int
    number: int
    seed: tuple[int, int, int]
    file: str


def run_study(
    spec: str | Path | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> dict[str, pd.DataFrame]:
    """Run a simulation study's replications, and summarise them.

    Parameters
    ----------
    spec : str, Path or dict
        A TOML file, or the same keys.
    out : str or Path, optional
        A folder. Replications that it holds already are not run again.
    jobs : int, optional
        Processes, by default one a core. Neither this nor `scheduler` changes any result.
    scheduler : str, optional
        The address of a Dask cluster.
    progress : callable, optional
        Hears "replications", how many are done, and how many there are.

    Returns
    -------
    dict of str to DataFrame
        The study's summaries, `convergence` and `results`.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs is {jobs}. Give 1 or more.")
    if isinstance(spec, Mapping):
        parsed = validate_options(StudySpec, spec, "the study")
        conditions = conditions_of(parsed, "the study", Path())
    else:
        parsed = read_options(StudySpec, spec)
        conditions = conditions_of(parsed, str(spec), Path(spec).parent)
    study = study_named(parsed.study)
    plan = [each for number, condition in enumerate(conditions) for each in _plan(parsed, number, condition.options)]
    inputs = {path for condition in conditions for path in named_paths(condition.options)}
    with nullcontext() if out is None else study_folder(Path(out), parsed, inputs) as folder:
        done = folder.replications([each.file for each in plan]) if folder else {}
        if folder and not done and (earlier := folder.earlier_tables(len(plan))):
            return earlier
        # In order of replication, so that an interrupted study has as many of one condition as of another.
        waiting = {each.file: each for each in sorted(plan, key=lambda each: each.number) if each.file not in done}
        finished = _in_parallel(study, conditions, list(waiting.values()), jobs or thread_count(), scheduler)
        for count, (file, frame) in enumerate(finished, 1):
            done[file] = frame
            if folder:
                folder.add_replication(file, frame)
            if progress:
                progress("replications", count, len(waiting))
        tables = _tabulate(study, conditions, plan, done)
        if folder:
            folder.finish(tables)
    return tables


def _plan(spec: StudySpec, condition: int, options: Options) -> list[_Replication]:
    """Seeds follow from what the condition changes; its folder from everything that shapes its results."""
    contents = {str(path): file_hash(path) for path in named_paths(options)}

    def digest(*parts: Any) -> str:
        return hashlib.sha256(
            json.dumps(parts, sort_keys=True, default=lambda x: contents[str(x)]).encode()
        ).hexdigest()

    stream = int(digest(options.model_dump(exclude_defaults=True))[:16], 16)
    key = digest(__version__, spec.study, spec.seed, options.model_dump())[:16]
    return [
        _Replication(condition, number, (spec.seed, stream, number), f"replications/{key}/{number}.parquet")
        for number in range(1, spec.replications + 1)
    ]


def _in_parallel(
    study: Study, conditions: list[Condition], waiting: list[_Replication], jobs: int, scheduler: str | None
) -> Iterator[tuple[str, pd.DataFrame]]:
    from joblib import Parallel, delayed, parallel_config

    backend = {"backend": "dask"} if scheduler else {"backend": "loky", "inner_max_num_threads": 1}
    with cluster(scheduler), parallel_config(**backend):
        spread = Parallel(-1 if scheduler else min(jobs, max(len(waiting), 1)), return_as="generator_unordered")
        yield from spread(delayed(_replicate)(study, conditions[each.condition].options, each) for each in waiting)


def _replicate(study: Study, options: Options, replication: _Replication) -> tuple[str, pd.DataFrame]:
    try:
        with threads(1):
            return replication.file, study.replicate(options, np.random.default_rng(replication.seed))
    except ConvergenceError as error:
        return replication.file, pd.DataFrame({_FAILURE: [str(error)]})


def _tabulate(
    study: Study, conditions: list[Condition], plan: list[_Replication], done: dict[str, pd.DataFrame]
) -> dict[str, pd.DataFrame]:
    labels = pd.DataFrame([condition.labels for condition in conditions])
    labels = labels.map(lambda level: json.dumps(level) if isinstance(level, list | dict) else level)
    by, labels = list(labels), labels.assign(condition=np.arange(1, len(labels) + 1))
    frames = {(each.condition + 1, each.number): done[each.file] for each in plan}
    failed = {key: frame for key, frame in frames.items() if _FAILURE in frame}

    def stacked(parts: dict[tuple[int, int], pd.DataFrame]) -> pd.DataFrame:
        rows = pd.concat(parts, names=["condition", "replication"]).droplevel(-1).reset_index()
        return labels.merge(rows.drop(columns=by, errors="ignore"), on="condition")

    total = len(plan) // len(conditions)
    converged = total - np.bincount([condition - 1 for condition, _ in failed], minlength=len(conditions))
    rate = converged / total
    counts = {
        "replications": total,
        "converged": converged,
        "rate": rate,
        "rate_mcse": np.sqrt(rate * (1 - rate) / total),
    }
    tables = {
        "convergence": labels.assign(**counts),
        "failures": stacked(failed) if failed else pd.DataFrame(columns=[*labels, "replication", _FAILURE]),
    }
    if len(failed) == len(frames):
        raise ConvergenceError(f"No replication converged. The first said: {tables['failures'][_FAILURE].iloc[0]}")
    results = stacked({key: frame for key, frame in frames.items() if key not in failed})
    return study.summarise(results, by) | tables | {"results": results}
