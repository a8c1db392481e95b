# SPDX-License-Identifier: GPL-2.0-only
"""The report as Markdown, which links to its plots."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from pibooster_bench.analysis.tables import Table, printable
from pibooster_bench.report.document.blocks import (
    Block,
    Figure,
    Glossary,
    Note,
    Notice,
    Paragraph,
    Report,
    Section,
)
from pibooster_bench.report.outputs.names import MARK


def as_markdown(report: Report, plot_path: Callable[[Figure], str]) -> str:
    lead = report.lead
    parts = [MARK, f"# {_escape(report.title)}", f"**{_escape(lead.sentence)}**", _escape(lead.where)]
    parts += [part for block in (*lead.blocks, *report.sections) for part in _parts(block, 2, plot_path)]
    return "\n\n".join(filter(None, parts)) + "\n"


def table_index(captions: Iterable[tuple[str, str]]) -> str:
    """Each CSV file's name and caption. `earlier_report` reads it back."""
    lines = "".join(f"- [{name}]({name}): {_escape(caption)}\n" for name, caption in captions)
    return f"{MARK}\n\n# The report's tables\n\n{lines}"


def _parts(block: Block, level: int, plot_path: Callable[[Figure], str]) -> Iterator[str]:
    match block:
        case Section(appendix=False):
            yield f"{'#' * level} {_escape(block.title)}"
            for inner in block.blocks:
                yield from _parts(inner, level + 1, plot_path)
        case Paragraph() | Note():
            yield _escape(block.text)
        case Glossary():
            yield "\n".join(f"- **{_escape(term)}**: {_escape(text)}" for term, text in block.terms.items())
        case Notice():
            yield f"> {_escape(block.text)}"
        case Figure():
            yield f"![{_escape(block.description)}]({plot_path(block)})"
            yield _escape(block.explanation)
        case Table():
            rule = ["---:" if index in block.numeric else "---" for index in range(len(block.header))]
            rows = [_cells(block.header), rule, *map(_cells, block.rows)]
            yield f"**{_escape(block.caption)}**"
            yield "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cells(row: Sequence[str]) -> list[str]:
    return [_escape(cell) for cell in row]


def _escape(text: str) -> str:
    """Keep text from becoming markup, raw HTML, mathematics or an automatic link."""
    text = printable(text).strip().replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    text = re.sub(r"[\\`*_\[\]|~$#@]|:(?=//)|(?<=www)\.|^[-+=](?=.)", r"\\\g<0>", text)
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", text)
