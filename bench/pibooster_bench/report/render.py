# SPDX-License-Identifier: GPL-2.0-only
"""Renders a report as one self-contained HTML page, and as a Markdown summary with plot files."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Sequence

import jinja2

from pibooster_bench.analysis.tables import Table, printable
from pibooster_bench.report import HTML_FILE, MARK, MARKDOWN_FILE, PLOT_FOLDER
from pibooster_bench.report.document import Block, Figure, Notice, Paragraph, Section


def files(report: Section) -> dict[str, bytes]:
    """The content of each output file, by relative path. Every one of them holds `MARK`."""
    plots = {_plot_path(figure): figure.svg + f"{MARK}\n".encode() for figure in report.figures()}
    summary = "\n\n".join([MARK, *_markdown(report, 1)]) + "\n"
    return {HTML_FILE: _html(report).encode(), MARKDOWN_FILE: summary.encode(), **plots}


def _html(report: Section) -> str:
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
        slug=slug,
        kind=lambda block: type(block).__name__,
        base64=lambda data: base64.b64encode(data).decode(),
    )
    return environment.get_template("report.html").render(report=report, mark=MARK)


def slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")


def _plot_path(figure: Figure) -> str:
    return f"{PLOT_FOLDER}/{slug(figure.name)[:100]}.svg"


def _markdown(block: Block, level: int) -> Iterator[str]:
    match block:
        case Section(folded=False):
            yield f"{'#' * level} {_escape(block.title)}"
            for inner in block.blocks:
                yield from _markdown(inner, level + 1)
        case Paragraph():
            yield _escape(block.text)
        case Notice():
            yield f"> {_escape(block.text)}"
        case Figure():
            yield f"![{_escape(block.caption)}]({_plot_path(block)})"
            yield _escape(block.caption)
        case Table():
            rule = ["---:" if index in block.numeric else "---" for index in range(len(block.header))]
            rows = [_cells(block.header), rule, *map(_cells, block.rows)]
            if block.caption:
                yield f"**{_escape(block.caption)}**"
            yield "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cells(row: Sequence[str]) -> list[str]:
    return [_escape(cell) for cell in row]


def _escape(text: str) -> str:
    """Keep text from becoming markup, raw HTML, mathematics or an automatic link."""
    text = printable(text).strip().replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    text = re.sub(r"[\\`*_\[\]|~$#@]|:(?=//)|(?<=www)\.|^[-+=](?=.)", r"\\\g<0>", text)
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", text)
