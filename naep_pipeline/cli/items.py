"""The commands that judge items, score students and set standards."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import naep_pipeline
from naep_pipeline._core.errors import InputError
from naep_pipeline.cli.runs import Jobs, SpecFile
from naep_pipeline.writing.whole import require_distinct, require_empty, write_new_folder, write_whole

app = typer.Typer()

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A saved run's folder.")]
NewFolder = Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")]
Scale = Annotated[str | None, typer.Option(help="By default the composite, or else the first.")]
Probability = Annotated[float | None, typer.Option(help="By default the run's, or 0.65.")]
Codes = Annotated[list[str] | None, typer.Option(metavar="CODE", help="May be repeated.")]
_MOST_NAMED = 8


@app.command()
def score(
    responses: Annotated[Path, typer.Argument(help="A row for each student, a column for each item.")],
    items: Annotated[Path, typer.Option(metavar="ITEMS.csv", help="The item parameters.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="For id, theta and se.")],
    id: Annotated[str | None, typer.Option(metavar="COLUMN", help="By default, the row number.")] = None,
    method: Annotated[str, typer.Option(help="ml, wl, eap or map.")] = "wl",
    D: Annotated[float | None, typer.Option("--D", help="For rows that state none; by default, 1.7.")] = None,
    prior_mean: Annotated[float, typer.Option(help="For eap and map.")] = 0.0,
    prior_sd: Annotated[float, typer.Option(help="For eap and map.")] = 1.0,
    bounds: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="LOW HIGH", help="Of θ; by default, 6 either side of the prior mean, or 6 prior SDs if more."
        ),
    ] = None,
    item_error: Annotated[bool, typer.Option("--item-error", help="Add the error in the se_ columns.")] = False,
    item_error_from: Annotated[Path | None, typer.Option(metavar="RUN", help="Add it, covariances included.")] = None,
    omitted: Codes = None,
    not_reached: Codes = None,
    not_presented: Codes = None,
) -> None:
    """Estimate each student's ability. These scores are not for group tables."""
    from naep_pipeline import scoring
    from naep_pipeline._core.toml_options import validate_options
    from naep_pipeline.data import ItemOptions
    from naep_pipeline.data.parameter_table import read_parameter_table
    from naep_pipeline.items import ItemParameters
    from naep_pipeline.runs.manifest_files import MANIFEST

    if item_error and item_error_from:
        raise InputError("--item-error and --item-error-from are two sources of the same error. Give one of them.")
    require_distinct([out], [responses, items])
    chosen = {"method": method.lower(), "prior_mean": prior_mean, "prior_sd": prior_sd, "bounds": bounds}
    options = validate_options(scoring.ScoreOptions, chosen, "the options")
    table = read_parameter_table(items)
    parameters = ItemParameters.from_frame(table, D=D, source=str(items))
    covariance = scoring.independent_errors(table, str(items)) if item_error else None
    if item_error_from:
        saved = naep_pipeline.load_run(item_error_from)
        require_distinct([out], map(item_error_from.joinpath, [MANIFEST, *saved.manifest["outputs"]]))
        covariance = scoring.errors_from(saved.calibration, parameters)
    codes = {"omitted_codes": omitted, "not_reached_codes": not_reached, "not_presented_codes": not_presented}
    rules = validate_options(ItemOptions, {"table": items} | {k: v or [] for k, v in codes.items()}, "the options")
    answers = scoring.read_responses(responses, id, rules, parameters)
    scores = scoring.score(answers, parameters, options, covariance=covariance)
    several_scales = scores["scale"].nunique() > 1
    _write((scores if several_scales else scores.drop(columns="scale")).reset_index(names="id"), out)
    for flag, count in scores["flag"][scores["flag"] != ""].value_counts().items():
        typer.echo(f"{count:,} scores have the flag: {flag}")
    typer.echo(f"Scores for {scores.index.nunique():,} students are in {out}.")


@app.command("items")
def review_items(
    spec: SpecFile,
    out: NewFolder,
    every: Annotated[bool, typer.Option("--all", help="Add distractors, blocks, curves, S-X² and M2.")] = False,
    jobs: Jobs = None,
) -> None:
    """Calibrate the items and diagnose them, without plausible values."""
    from naep_pipeline import review
    from naep_pipeline.parallel import threads

    require_empty(out)
    parsed = naep_pipeline.load_spec(spec)
    if every:
        switches = dict.fromkeys(["distractors", "blocks", "curves", "s_x2", "m2"], True)
        parsed = parsed.model_copy(update={"diagnostics": parsed.diagnostics.model_copy(update=switches)})
    with threads(jobs):
        tables = review.review_items(parsed)
    name_flagged_items(tables)
    _publish(tables, parsed.title, out)


@app.command()
def priors(
    pool: Annotated[Path, typer.Option(metavar="FILE", help="The parameters of calibrated items.")],
    features: Annotated[Path, typer.Option(metavar="FILE", help="item, then features, of the pool and of new items.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="For the predictions.")],
    learner: Annotated[str, typer.Option(help="ridge, random-forest or gradient-boosting.")] = "ridge",
) -> None:
    """Predict item parameters from features, for informative priors."""
    from naep_pipeline._core.toml_options import validate_options
    from naep_pipeline.calibration import InformativePriorOptions, prediction_quality
    from naep_pipeline.calibration.informative import read_sources
    from naep_pipeline.cli.terminal import show

    require_distinct([out], [pool, features])
    chosen = {"pool": pool, "features": features, "learner": learner}
    history, predictions = read_sources(validate_options(InformativePriorOptions, chosen, "the options"))
    assert history is not None
    _write(predictions, out)
    show(prediction_quality(history, predictions), "Cross-validated quality")
    typer.echo(f"Name {out} as predictions, beside the pool, under [calibration.informative].")


@app.command()
def plan_sample(
    pool: Annotated[Path, typer.Option(metavar="FILE", help="The parameters of calibrated 3PL or 2PL items.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or this plan's, to go on from there.")],
    r_squared: Annotated[
        tuple[float, float, float] | None, typer.Option(metavar="A B C", help="Of the predicted log a, b and logit c.")
    ] = None,
    length: Annotated[int, typer.Option(help="The items of one test.")] = 50,
    replications: int = 50,
    seed: int = 0,
    jobs: Jobs = None,
) -> None:
    """Find the smallest calibration sample that matches the default priors at 1,000 students."""
    from naep_pipeline.cli.terminal import progress_bars, show
    from naep_pipeline.simulation.studies.priors import plan_sample_size

    chosen: dict[str, Any] = {"items": length, "replications": replications, "seed": seed}
    with progress_bars() as progress:
        tables = plan_sample_size(pool, r_squared, **chosen, out=out, jobs=jobs, progress=progress)
    show(tables["plan"].drop(columns="scenario"), "Students needed", digits=0)
    typer.echo(f"An empty cell needs more than any size tried. The RMSEs are in {out}.")


@app.command()
def sensitivity(run: RunFolder, out: NewFolder, jobs: Jobs = None) -> None:
    """Refit a run under other item models and priors, and show how far its results move."""
    from naep_pipeline import sensitivity as refits
    from naep_pipeline.cli.terminal import show
    from naep_pipeline.parallel import threads

    require_empty(out)
    saved = naep_pipeline.load_run(run)
    named = saved.spec.diagnostics.sensitivity
    with threads(jobs):
        tables = refits.sensitivity(saved, named if isinstance(named, dict) else None)
    show(tables["sensitivity"].filter(regex="alternative|change$|note"), "Largest changes", digits=2)
    _publish(saved.published(tables), saved.title, out)


@app.command()
def item_map(run: RunFolder, out: NewFolder, scale: Scale = None, response_probability: Probability = None) -> None:
    """Write a run's item map and ordered item booklet."""
    _set_standards(run, out, scale=scale, response_probability=response_probability)
    typer.echo(f"Keep {out / 'ordered_item_booklet.csv'}, and give it to cut-scores as --booklet.")


@app.command()
def cut_scores(
    run: RunFolder,
    out: NewFolder,
    bookmark: Annotated[Path | None, typer.Option(metavar="FILE", help="judge, level, page.")] = None,
    angoff: Annotated[Path | None, typer.Option(metavar="FILE", help="judge, level, item, rating.")] = None,
    booklet: Annotated[Path | None, typer.Option(metavar="FILE", help="The booklet that the judges used.")] = None,
    scale: Scale = None,
    response_probability: Probability = None,
) -> None:
    """Turn judges' ratings into cut scores, with the share of students at each level."""
    if not (bookmark or angoff):
        raise InputError("There are no ratings. Give --bookmark or --angoff.")
    files = {"bookmark": bookmark, "booklet": booklet, "angoff": angoff}
    _set_standards(run, out, scale=scale, response_probability=response_probability, **files)


def name_flagged_items(tables: Mapping[str, Any]) -> None:
    """A line for each reason in the attention table."""
    if "attention" not in tables:
        return
    for reason, rows in tables["attention"].groupby("reason", sort=False):
        more = f" and {len(rows) - _MOST_NAMED} more" if len(rows) > _MOST_NAMED else ""
        typer.echo(f"Items to check, {reason}: {', '.join(rows['item'].head(_MOST_NAMED))}{more}")


def _set_standards(run: Path, out: Path, **chosen: Any) -> None:
    from naep_pipeline._core.toml_options import validate_options
    from naep_pipeline.cli.terminal import show
    from naep_pipeline.review import set_standards
    from naep_pipeline.standard_setting import StandardSettingOptions

    require_empty(out)
    saved = naep_pipeline.load_run(run)
    given = {key: value for key, value in chosen.items() if value is not None}
    tables = set_standards(saved, validate_options(StandardSettingOptions, given, "the options"))
    if "cut_scores" in tables:
        show(tables["cut_scores"].filter(["method", "level", "cut", "se", "percent_at_or_above"]), "Cut scores", 2)
    _publish(tables, saved.title, out)


def _publish(tables: Mapping[str, Any], title: str, out: Path) -> None:
    from naep_pipeline.reporting.item_review import review_page
    from naep_pipeline.writing.delimited import csv_bytes

    files = {f"{name}.csv": csv_bytes(table) for name, table in tables.items()}
    write_new_folder(out, files | {"report.html": review_page(title, tables).encode()})
    typer.echo(f"The tables are in {out}; start with report.html.")


def _write(table: Any, path: Path) -> None:
    from naep_pipeline.writing.delimited import csv_bytes

    write_whole({path: csv_bytes(table)})
