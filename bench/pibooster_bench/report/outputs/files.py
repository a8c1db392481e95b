# SPDX-License-Identifier: GPL-2.0-only
"""Turns a report into files: a self-contained HTML page, Markdown with its plots, and the exports."""

from __future__ import annotations

from functools import partial

from pibooster_bench.analysis.tables import Table
from pibooster_bench.report.document.blocks import Figure, Report
from pibooster_bench.report.outputs.html import as_html, data_url
from pibooster_bench.report.outputs.markdown import as_markdown, table_index
from pibooster_bench.report.outputs.names import (
    HTML_FILE,
    MARK,
    MARKDOWN_FILE,
    PLOT_FOLDER,
    TABLE_FOLDER,
    TABLE_INDEX,
    unique,
)
from pibooster_bench.report.outputs.plots import draw
from pibooster_bench.report.outputs.spreadsheet import as_csv


def render(report: Report, *, csv: bool = False, pdf: bool = False) -> dict[str, bytes]:
    """The content of each output file, by relative path."""
    found: dict[str, bytes] = {}
    links: dict[int, dict[str, str]] = {}  # a block's exports, by its identity
    images, paths = {}, {}

    figures = [block for block in report.blocks() if isinstance(block, Figure)]
    for figure, name in zip(figures, unique(figure.name for figure in figures), strict=True):
        drawn = partial(draw, *figure.panels, where=figure.where, baseline=figure.baseline)
        wide, narrow = drawn(), drawn(narrow=True)
        images[figure] = data_url(wide), data_url(narrow)
        paths[figure] = f"{PLOT_FOLDER}/{name}.svg"
        found[paths[figure]] = wide + f"{MARK}\n".encode()
        if pdf:
            path = f"{PLOT_FOLDER}/{name}.pdf"
            found[path] = drawn(file_format="pdf")
            links[id(figure)] = {"PDF": path, "SVG": paths[figure]}

    if csv:
        shown = [(block.caption, block) for block in report.blocks() if isinstance(block, Table)]
        tables, captions = [*report.exports, *shown], []
        for (title, table), name in zip(tables, unique(title for title, _ in tables), strict=True):
            path = f"{TABLE_FOLDER}/{name}.csv"
            found[path] = as_csv(table, captioned=title == table.caption)
            links[id(table)] = {"CSV": path}
            captions.append((f"{name}.csv", table.caption))
        found[TABLE_INDEX] = table_index(captions).encode()

    page, summary = as_html(report, images, links), as_markdown(report, paths.__getitem__)
    return {HTML_FILE: page.encode(), MARKDOWN_FILE: summary.encode(), **found}
