"""The command line. A command's module imports the stages only when it runs, so that `--help` is quick."""

import gc
import io
import os
import sys
import warnings

import typer

from naep_pipeline import __version__
from naep_pipeline._core.errors import InputError
from naep_pipeline.cli import items, link, runs, study

app = typer.Typer(
    help="Take a large-scale assessment from raw responses to publishable group-score tables.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, which hold students' data
)
for group in (runs.app, items.app, link.app, study.app):
    app.add_typer(group)


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        typer.echo(f"naep-pipeline {__version__}")
        raise typer.Exit


def _show_warning(message: Warning | str, category: type[Warning], file: str, line: int, *_: object) -> None:
    """Advice to the user needs no line of our source. Any other warning keeps it, for a bug report."""
    if issubclass(category, UserWarning):
        typer.echo(f"Warning: {message}", err=True)
    else:
        typer.echo(warnings.formatwarning(message, category, file, line), err=True, nl=False)


def main() -> None:
    """Run a command. A fault in the input, or a file that cannot be used, ends in a message and the status 2."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # we bring our own threads
    for stream in (sys.stdout, sys.stderr):  # redirected on Windows, they take a code page that lacks θ and much else
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000, 20, 20)  # imports make a million lasting objects, which the default would rescan
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            app(prog_name="naep-pipeline")
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
    except OSError as error:
        typer.echo(f"Error: {error}. Check the path, its permissions and the free space.", err=True)
        sys.exit(2)
    finally:
        gc.freeze()  # spares the interpreter a last pass over them as it exits
