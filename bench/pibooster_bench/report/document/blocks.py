# SPDX-License-Identifier: GPL-2.0-only
"""The parts of a report. All strings in them are plain text: only a renderer writes markup."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pibooster_bench.analysis.tables import INTERVAL, Table
from pibooster_bench.report.document.panels import Panel
from pibooster_bench.results import Group


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Note:
    """Small print: how to read the table above."""

    text: str


@dataclass(frozen=True)
class Notice:
    """Something that limits what the figures mean: an unlike set-up, a failure."""

    text: str


@dataclass(frozen=True)
class Glossary:
    terms: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Figure:
    name: str  # the plot's file is named after it
    caption: str
    panels: Sequence[Panel]
    where: str  # printed in the plot, which may travel without the report
    baseline: str = Group.BASELINE  # the label that is drawn in grey

    @property
    def explanation(self) -> str:
        intervals = any(panel.has_intervals for panel in self.panels)
        return f"{self.caption} {f'Thin lines show the {INTERVAL}.' if intervals else ''}".strip()

    @property
    def description(self) -> str:
        """For a reader who can't see it."""
        return f"Chart: {'; '.join(panel.title for panel in self.panels if panel.title)}"


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    folded: bool = False  # closed until clicked
    appendix: bool = False  # on the HTML page only


Block = Paragraph | Note | Notice | Glossary | Figure | Table | Section


@dataclass(frozen=True)
class Lead:
    """The first screen."""

    sentence: str
    where: str = ""
    blocks: Sequence[Block] = ()  # the chart, and what casts doubt on it

    def shows(self, block: Block) -> bool:
        """Whether `block` would repeat its chart."""
        charts = [own for own in self.blocks if isinstance(own, Figure)]
        return isinstance(block, Figure) and any(list(own.panels) == list(block.panels) for own in charts)


@dataclass(frozen=True)
class Report:
    title: str
    lead: Lead
    sections: Sequence[Section]
    #: Tables that are too long to read, and are only exported, by name.
    exports: Sequence[tuple[str, Table]] = ()

    def blocks(self) -> Iterator[Block]:
        """All of them in order, but for the appendix."""
        return _walk([*self.lead.blocks, *self.sections])


def _walk(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if not isinstance(block, Section):
            yield block
        elif not block.appendix:
            yield block
            yield from _walk(block.blocks)
