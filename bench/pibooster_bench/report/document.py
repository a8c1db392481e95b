# SPDX-License-Identifier: GPL-2.0-only
"""The parts of a report. All strings in them are plain text: only a renderer writes markup."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pibooster_bench.analysis.tables import Table


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Notice:
    """Something that limits what the figures mean: a missing suite, an unlike set-up, a failure."""

    text: str


@dataclass(frozen=True)
class Figure:
    name: str  # the plot's file name, without its extension
    caption: str
    svg: bytes


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    folded: bool = False  # closed until clicked, and left out of the Markdown summary

    def figures(self) -> Iterator[Figure]:
        for block in self.blocks:
            if isinstance(block, Figure):
                yield block
            elif isinstance(block, Section):
                yield from block.figures()


Block = Paragraph | Notice | Figure | Table | Section
