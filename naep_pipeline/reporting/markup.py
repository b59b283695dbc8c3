"""Sections as HTML, through the Jinja templates in `templates/`. They escape every text."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import count

from jinja2 import Environment, PackageLoader, StrictUndefined

from naep_pipeline.reporting import svg
from naep_pipeline.reporting.blocks import Figure, KeyFigures, Section, Table
from naep_pipeline.reporting.layout import lay_out

_TYPES = {  # what a template may ask of a block or a shape, as in `block is table`
    "section": Section,
    "table": Table,
    "figure": Figure,
    "key_figures": KeyFigures,
    "text": svg.Text,
    "path": svg.Path,
    "dot": svg.Dot,
}


def document(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    """A whole page, with its contents listed first."""
    return _render("page.html", title, subtitle, sections)


def fragment(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    """The same for a notebook, with styles that reach nothing outside it."""
    return _render("notebook.html", title, subtitle, sections)


def _render(template: str, title: str, subtitle: str, sections: Sequence[Section]) -> str:
    numbering = {"next_table": count(1).__next__, "next_figure": count(1).__next__}
    return _environment().get_template(template).render(numbering, title=title, subtitle=subtitle, sections=sections)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("naep_pipeline.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        optimized=False,  # folding constants takes longer than it saves on one page
    )
    environment.filters |= {"laid_out": lay_out, "px": "{:g}".format}
    environment.tests |= {name: _is_a(kind) for name, kind in _TYPES.items()}
    return environment


def _is_a(kind: type) -> Callable[[object], bool]:
    return lambda value: isinstance(value, kind)
