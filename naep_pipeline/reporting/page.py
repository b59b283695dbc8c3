"""The pages: which sections each has, and in what order."""

import pandas as pd

from naep_pipeline.reporting import appendix, error_sources, findings, item_review, links, regressions, trend
from naep_pipeline.reporting.blocks import Section, Table
from naep_pipeline.reporting.markup import document, fragment
from naep_pipeline.reporting.results import Results
from naep_pipeline.reporting.view import View


def report_page(view: View) -> str:
    """The whole of report.html."""
    results = view.results
    sections = [findings.headline(view), trend.section(view)]
    for scale in view.featured:
        if view.jurisdictions():
            sections.append(findings.by_jurisdiction(view, scale))
        if len(view.groups()) > 1 or not view.jurisdictions():
            sections.append(findings.by_group(view, scale))
    technical = [
        *appendix.methods(view),
        links.section(results),
        *item_review.sections(results.tables),
        appendix.origins(view),
    ]
    sections += [
        findings.by_scale(view),
        regressions.section(view),
        error_sources.section(view),
        findings.within_jurisdictions(view),
        Section("Technical appendix", _with_content(technical)),
    ]
    return document(results.title, view.subtitle, _with_content(sections))


def notebook_view(results: Results) -> str:
    """The headline results, the main scale's summaries and a list of the tables."""
    view = View(results)
    sections = [findings.headline(view)]
    for by, rows in reversed(view.breakdowns().items()):
        sections.append(Section(f"By {by}", findings.summary(view, view.featured[0], rows, by), folded=len(rows) > 30))
    listed = [(name, len(table), ", ".join(table.columns)) for name, table in results.tables.items()]
    table = Table("The frames in .tables", pd.DataFrame(listed, columns=["Name", "Rows", "Columns"]))
    return fragment(results.title, view.subtitle, [*sections, Section("Tables", [table], folded=True)])


def _with_content(sections: list[Section]) -> list[Section]:
    return [section for section in sections if section.blocks]
