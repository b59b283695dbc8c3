"""The command that runs a simulation study."""

from itertools import accumulate
from pathlib import Path
from shutil import get_terminal_size
from typing import Annotated

import typer

from naep_pipeline.cli.runs import Jobs, Scheduler

app = typer.Typer()


@app.command()
def study(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="The study spec, a TOML file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or this study's, to go on from there.")],
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Run a simulation study, or the replications that it still lacks."""
    from naep_pipeline.cli.terminal import progress_bars, show
    from naep_pipeline.simulation.studies import run_study

    with progress_bars() as progress:
        tables = run_study(spec, out, jobs=jobs, scheduler=scheduler, progress=progress)
    name, summary = next(iter(tables.items()))
    shown = summary[[column for column in summary if column != "replications" and not column.endswith("_mcse")]].round(
        3
    )
    widths = [2 + max(len(str(cell)) for cell in [heading, "-0.000", *column]) for heading, column in shown.items()]
    fits_terminal = [right_edge <= get_terminal_size().columns for right_edge in accumulate(widths)]
    show(shown.loc[:, fits_terminal], f"From {name}.csv")
    converged, total = tables["convergence"][["converged", "replications"]].sum()
    typer.echo(f"{converged:,} of {total:,} replications converged. The tables, with Monte Carlo errors, are in {out}.")
