"""The command that links separately calibrated forms."""

from pathlib import Path
from typing import Annotated

import typer

from naep_pipeline._core.errors import InputError
from naep_pipeline.writing.whole import require_distinct, write_whole

app = typer.Typer()


@app.command()
def link(
    forms: Annotated[Path, typer.Argument(help="Item parameters, with a column `form`.")],
    base: Annotated[str, typer.Option(metavar="FORM", help="The form whose metric is kept.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="For each form's slope and intercept.")],
    method: Annotated[
        str, typer.Option(help="mean-sigma, mean-mean, mean-gmean, haebara or stocking-lord.")
    ] = "stocking-lord",
    D: Annotated[float | None, typer.Option("--D", min=0.1, help="Where none is stated; else 1.7.")] = None,
    route: Annotated[str, typer.Option(help="chain, direct or simultaneous.")] = "chain",
    drop: Annotated[list[str] | None, typer.Option(metavar="ITEM", help="Not an anchor. May be repeated.")] = None,
    unit: Annotated[str | None, typer.Option(metavar="COLUMN", help="Passages or blocks, for the jackknife.")] = None,
    drift_out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="For each anchor's drift.")] = None,
    items_out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="For the linked parameters.")] = None,
) -> None:
    """Put separately calibrated forms on one scale."""
    from naep_pipeline.cli.terminal import show
    from naep_pipeline.linking import link_forms, read_forms
    from naep_pipeline.writing.delimited import csv_bytes

    outputs = [path for path in (out, drift_out, items_out) if path]
    places = [path.resolve() for path in (forms, *outputs)]
    if len(set(places)) < len(places):
        raise InputError(f"One file would overwrite another. Give {forms} and each output a name of its own.")
    require_distinct(outputs, [forms])
    parameters, units = read_forms(forms, D=D, unit=unit)
    linked = link_forms(parameters, base, method, route=route, drop=drop or (), units=units)
    tables = (out, linked.constants), (drift_out, linked.drift), (items_out, linked.items)
    write_whole({path: csv_bytes(table) for path, table in tables if path})
    show(linked.constants.drop(columns=["method", "flag"]), f"Linked by {method}")
    for fault in dict.fromkeys(text for flag in linked.constants["flag"] if flag for text in flag.split("; ")):
        typer.echo(f"Warning: {fault}")
