# SPDX-License-Identifier: GPL-2.0-only
"""Turns a report into files: a self-contained HTML page, Markdown with its plots, and the exports."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import count
from urllib.parse import quote

import jinja2

from pibooster_bench.analysis.tables import Numeric, Table, printable
from pibooster_bench.report import HTML_FILE, MARK, MARKDOWN_FILE, PLOT_FOLDER, TABLE_FOLDER, TABLE_INDEX
from pibooster_bench.report.document import Figure, Report
from pibooster_bench.report.markdown import as_markdown, table_index
from pibooster_bench.report.plots import draw
from pibooster_bench.report.spreadsheet import as_csv


def files(report: Report, *, csv: bool = False, pdf: bool = False) -> dict[str, bytes]:
    """The content of each output file, by relative path."""
    found: dict[str, bytes] = {}
    links: dict[int, dict[str, str]] = {}  # a block's exports, by its identity
    images, paths = {}, {}

    figures = [block for block in report.blocks() if isinstance(block, Figure)]
    for figure, name in zip(figures, _unique(figure.name for figure in figures), strict=True):
        drawn = partial(draw, *figure.panels, where=figure.where, baseline=figure.baseline)
        wide, narrow = drawn(), drawn(narrow=True)
        images[figure] = _data_url(wide), _data_url(narrow)
        paths[figure] = f"{PLOT_FOLDER}/{name}.svg"
        found[paths[figure]] = wide + f"{MARK}\n".encode()
        if pdf:
            path = f"{PLOT_FOLDER}/{name}.pdf"
            found[path] = drawn(file_format="pdf")
            links[id(figure)] = {"PDF": path, "SVG": paths[figure]}

    if csv:
        shown = [(block.caption, block) for block in report.blocks() if isinstance(block, Table)]
        tables, captions = [*report.exports, *shown], []
        for (title, table), name in zip(tables, _unique(title for title, _ in tables), strict=True):
            path = f"{TABLE_FOLDER}/{name}.csv"
            found[path] = as_csv(table, captioned=title == table.caption)
            links[id(table)] = {"CSV": path}
            captions.append((f"{name}.csv", table.caption))
        found[TABLE_INDEX] = table_index(captions).encode()

    page, summary = _html(report, images, links), as_markdown(report, paths.__getitem__)
    return {HTML_FILE: page.encode(), MARKDOWN_FILE: summary.encode(), **found}


def _unique(titles: Iterable[str]) -> list[str]:
    """Names for files and anchors. Titles that differ only in what a name leaves out are numbered."""
    names: list[str] = []
    for title in titles:
        stem = re.sub("[^a-z0-9]+", "-", title.lower()).strip("-")[:100] or "untitled"
        numbered = (f"{stem}--{number}" for number in count(2))
        names.append(stem if stem not in names else next(name for name in numbered if name not in names))
    return names


def _data_url(svg: bytes) -> str:
    """Percent-encoded, which is smaller than Base64, and compresses far better."""
    text = " ".join(svg[svg.index(b"<svg") :].decode().split()).replace("> <", "><")
    text = re.sub(r"<[^>]*>", lambda tag: re.sub(r"(\.\d{3})\d+", r"\1", tag[0]), text)
    return "data:image/svg+xml," + quote(text, safe="/:;=()")


def _figure_parts(cell: str) -> list[str]:
    """A figure, and its margin or interval if it has one."""
    return re.split(r" (?=[±\[])", cell, maxsplit=1) if isinstance(cell, Numeric) else [cell]


def _html(
    report: Report, images: Mapping[Figure, tuple[str, str]], links: Mapping[int, Mapping[str, str]]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pibooster_bench.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        text=printable,
        kind=lambda block: type(block).__name__,
        links=lambda block: links.get(id(block), {}),
        parts=_figure_parts,
    )
    sections = list(zip(_unique(section.title for section in report.sections), report.sections, strict=True))
    template = environment.get_template("report.html")
    return template.render(report=report, sections=sections, images=images, mark=MARK)
