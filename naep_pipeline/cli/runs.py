"""The commands that make, check and verify a run."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import naep_pipeline
from naep_pipeline._core.errors import InputError
from naep_pipeline.writing.whole import write_whole

if TYPE_CHECKING:
    from naep_pipeline.reporting import Results

app = typer.Typer()

SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="The analysis spec, a TOML file.")]
Jobs = Annotated[int | None, typer.Option(min=1, help="Cores to use; by default, all. Results do not depend on it.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to send the work to.")]


@app.command()
def run(
    spec: SpecFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or an earlier run's.")],
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Run every stage, and write the tables and the report."""
    from naep_pipeline.cli.terminal import progress_bars

    with progress_bars() as progress:
        result = naep_pipeline.run(spec, out, jobs=jobs, scheduler=scheduler, progress=progress)
    _show_means(result)
    _name_cautions(result)
    typer.echo(f"Results for {len(result.assessment):,} students are in {out}; start with report.html.")


@app.command()
def check(spec: SpecFile) -> None:
    """Validate a spec and its data without fitting."""
    assessment = naep_pipeline.check(spec)
    _name_encodings(assessment.encodings)
    left_out = sum(assessment.exclusions.values())
    typer.echo(f"No problems: {len(assessment):,} students ({left_out:,} left out) and {len(assessment.items)} items.")


@app.command()
def init(
    data: Annotated[Path, typer.Argument(help="A student file.")],
    out: Annotated[Path | None, typer.Option(metavar="SPEC", help="A new file; by default, standard output.")] = None,
    layout: Annotated[Path | None, typer.Option(help="The .fr2 layout of a NAEP .dat file.")] = None,
) -> None:
    """Draft a commented spec from a data file."""
    from naep_pipeline.data import draft_files

    folder = Path() if out is None else out.parent
    drafts = draft_files(data, folder, layout)
    spec = drafts.pop("spec.toml")
    files = {folder / name: text for name, text in drafts.items()} | ({} if out is None else {out: spec})
    for path in files:
        if path.exists():
            raise InputError(f"{path} exists and will not be overwritten. Move it, or give --out in another folder.")
    write_whole({path: text.encode() for path, text in files.items()})
    for path in files:
        typer.echo(f"Wrote {path}. Review its guesses, then run `naep-pipeline check` on the spec.", err=True)
    if out is None:  # TOML's escapes come through any shell's code page unchanged
        typer.echo(re.sub(r"[^\x00-\x7f]", lambda letter: f"\\U{ord(letter[0]):08X}", spec), nl=False)


@app.command()
def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A saved run.")],
    inputs: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the data files are, if they moved.")] = None,
    jobs: Jobs = None,
) -> None:
    """Rerun a saved run and report what differs (exit status 1, or 3 if another release made it)."""
    from naep_pipeline.cli.terminal import progress_bars
    from naep_pipeline.workflow.verification import OTHER_RELEASE

    with progress_bars() as progress:
        differences = naep_pipeline.verify(folder, inputs=inputs, jobs=jobs, progress=progress)
    typer.echo("\n".join(differences) or "Reproduced: the inputs, every table and every plausible value are identical.")
    if differences:
        raise typer.Exit(3 if differences[0].startswith(OTHER_RELEASE) else 1)


@app.command()
def simulate(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    preset: Annotated[str, typer.Option(help="sample, state or national.")] = "sample",
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Write a synthetic assessment, its spec and the truth."""
    from naep_pipeline import simulation

    typer.echo(f"Run it with: naep-pipeline run {simulation.simulate(preset, out, seed=seed)} --out results")


def _show_means(result: "Results") -> None:
    """The main scale's mean in each jurisdiction and in the whole sample's groups, a digit finer than on the page."""
    from naep_pipeline.cli.terminal import show

    scale = result.main_scale
    means = result.latest("estimates").query("statistic == 'mean' and (variable == 'All' or jurisdiction == 'All')")
    means = means.loc[means["scale"] == scale, ["jurisdiction", "variable", "group", "estimate", "se", "n", "flag"]]
    short_flags = means["flag"].str.split(":").str[0]
    show(means.assign(flag=short_flags), f"Mean score: {scale}", digits=result.decimals(scale) + 1)


def _name_cautions(result: "Results") -> None:
    """What an analyst should know before opening the results."""
    from naep_pipeline.cli.items import name_flagged_items
    from naep_pipeline.data.problems import listing
    from naep_pipeline.reporting.files import EXACT
    from naep_pipeline.reporting.provenance import publishable_manifest

    name_flagged_items(result.tables)
    if "links" in result.tables:
        for link in result.tables["links"].query("flag != ''").itertuples():
            typer.echo(f"Warning: the link of {link.scale} from {link.year} to {link.earlier_year}: {link.flag}")
    _name_encodings(result.assessment.encodings)
    if unused := result.manifest["unused_fixed_items"]:
        typer.echo(f"Fixed items that the test does not hold: {listing(unused, 20)}")
    for reason, count in publishable_manifest(result.manifest)["exclusions"].items():
        typer.echo(f"Left out: {count:,} ({reason})")
    if any(name.startswith(EXACT) for name in result.manifest["outputs"]):
        typer.echo(f"Some figures are rounded, and flagged, to protect small groups. The exact ones are in {EXACT}.")
    if result.manifest["reused"]:
        typer.echo(f"Reused from the last run: {', '.join(result.manifest['reused'])}")


def _name_encodings(encodings: dict[str, str]) -> None:
    for name, encoding in encodings.items():
        if not encoding.replace("-", "_").lower().startswith(("utf", "ascii")):
            typer.echo(f"Read {name} as {encoding}. If its labels look wrong, name its own with the key encoding.")
