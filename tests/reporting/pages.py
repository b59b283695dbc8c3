"""A page, read as a browser reads it."""

import re
from html.parser import HTMLParser

from naep_pipeline.reporting.page import report_page
from naep_pipeline.reporting.view import View


class Page(HTMLParser):
    """tables: the rows of each table, by its caption."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.attributes, self.texts, self.tables = html, set(), set(), [], {}
        self._cell = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(attributes)
        if tag in ("td", "th", "caption"):
            self._cell = []
        if tag == "tr":
            self._rows.append([])

    def handle_data(self, data):
        self.texts.append(data)
        if self._cell is not None:
            self._cell.append(data)

    def handle_endtag(self, tag):
        if tag == "caption":
            self._rows = self.tables["".join(self._cell).split(". ", 1)[1]] = []
        if tag in ("td", "th"):
            self._rows[-1].append("".join(self._cell))

    def rows(self, words):
        return {row[0]: row[1:] for row in next(rows for name, rows in self.tables.items() if words in name)}


def page_of(results):
    page = Page(report_page(View(results)))
    assert not re.search(r"\b(nan|inf)\b", page.html)
    return page
