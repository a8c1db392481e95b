# SPDX-License-Identifier: GPL-2.0-only
"""The report as one HTML page, which needs no other file."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import quote

import jinja2

from pibooster_bench.analysis.tables import Numeric, printable
from pibooster_bench.report.document.blocks import Figure, Report
from pibooster_bench.report.outputs.names import (
    MARK,
    unique,
)


def data_url(svg: bytes) -> str:
    """Percent-encoded, which is smaller than Base64, and compresses far better."""
    text = " ".join(svg[svg.index(b"<svg") :].decode().split()).replace("> <", "><")
    text = re.sub(r"<[^>]*>", lambda tag: re.sub(r"(\.\d{3})\d+", r"\1", tag[0]), text)
    return "data:image/svg+xml," + quote(text, safe="/:;=()")


def _figure_parts(cell: str) -> list[str]:
    """A figure, and its margin or interval if it has one."""
    return re.split(r" (?=[±\[])", cell, maxsplit=1) if isinstance(cell, Numeric) else [cell]


def as_html(
    report: Report, images: Mapping[Figure, tuple[str, str]], links: Mapping[int, Mapping[str, str]]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pibooster_bench.report.outputs"),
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
    sections = list(zip(unique(section.title for section in report.sections), report.sections, strict=True))
    template = environment.get_template("report.html")
    return template.render(report=report, sections=sections, images=images, mark=MARK)
