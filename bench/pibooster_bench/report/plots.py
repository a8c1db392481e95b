# SPDX-License-Identifier: GPL-2.0-only
"""Line and bar charts as SVG. The same data and the same Matplotlib give the same bytes."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter

from pibooster_bench.analysis.tables import number, printable

_STYLE: dict[str, Any] = {
    "svg.hashsalt": "pibooster",  # element ids are random otherwise
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e3e6ea",
    "legend.frameon": False,
}
# Okabe and Ito's palette, which colour-blind readers can tell apart. A group looks the same everywhere.
_COLOURS = {
    "native": "#222222",
    "native-patched": "#b8bec7",
    "relaxed": "#56b4e9",
    "baseline": "#8a8f98",
    "stock": "#8a8f98",
    "cache off": "#8a8f98",
    "cache on": "#0072b2",
    "off": "#e69f00",
    "cache": "#009e73",
    "fastpaths": "#e69f00",
    "patched": "#0072b2",
    "pre": "#0072b2",
    "dyn": "#d55e00",
}
_OTHER_COLOURS = ("#009e73", "#cc79a7", "#56b4e9", "#e69f00", "#0072b2", "#d55e00")
_MARKERS = "os^Dv"
_MOST_MARKED_POINTS = 40

Point = tuple[float, float]


@dataclass(frozen=True)
class Bar:
    value: float
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Lines:
    """A panel of curves by label. `marks` are labelled vertical lines."""

    title: str
    x_label: str
    y_label: str
    curves: Mapping[str, Sequence[Point]]
    marks: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Bars:
    """A panel of bars by label and then by category. `reference` is a horizontal line.

    With `values`, each bar has its figure above it, so that one of no height still shows.
    """

    title: str
    y_label: str
    bars: Mapping[str, Mapping[str, Bar]]
    reference: float | None = None
    values: bool = False


def draw(*panels: Lines | Bars) -> bytes:
    """The panels side by side, over one legend."""
    labels = dict.fromkeys(
        label for panel in panels for label in (panel.curves if isinstance(panel, Lines) else panel.bars)
    )
    taken = {_COLOURS.get(label) for label in labels}
    spare = cycle([colour for colour in _OTHER_COLOURS if colour not in taken])
    colours = {label: _COLOURS.get(label) or next(spare) for label in labels}
    output = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw the text
        figure = Figure(figsize=(9, 3.3), layout=ConstrainedLayoutEngine(rect=(0, 0.08, 1, 0.92)))
        handles = {}
        for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            if isinstance(panel, Lines):
                handles.update(_lines(axes, panel, colours))
            else:
                handles.update(_bars(axes, panel, colours))
            axes.set_title(_short(panel.title), loc="left")
            axes.set_ylabel(_short(panel.y_label))
            axes.set_ylim(bottom=min(0, axes.dataLim.y0))
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
            axes.grid(axis="y")
        figure.legend(handles.values(), map(_short, handles), loc="lower center", ncols=min(len(handles), 7))
        figure.savefig(output, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return output.getvalue()


def _lines(axes: Axes, panel: Lines, colours: Mapping[str, str]) -> dict[str, Any]:
    handles = {}
    for (label, points), marker in zip(panel.curves.items(), cycle(_MARKERS)):
        if not points:
            continue
        [handles[label]] = axes.plot(
            [x for x, _ in points],
            [y for _, y in points],
            color=colours[label],
            marker=marker if len(points) <= _MOST_MARKED_POINTS else "",
            markersize=3.5,
            linewidth=1.4,
            clip_on=False,  # a curve at zero is the result, and must not hide behind the axis
            in_layout=False,
            zorder=3,
        )
    for text, x in panel.marks.items():
        axes.axvline(x, color="#555555", linestyle=":", linewidth=1)
        axes.annotate(text, (x, 1), (3, -2), ("data", "axes fraction"), "offset points", va="top", size=8)
    axes.margins(y=0.12)
    axes.set_xlabel(_short(panel.x_label))
    return handles


def _bars(axes: Axes, panel: Bars, colours: Mapping[str, str]) -> dict[str, Any]:
    categories = list(dict.fromkeys(category for bars in panel.bars.values() for category in bars))
    width = 0.8 / max(len(panel.bars), 2)
    handles = {}
    for index, (label, bars) in enumerate(panel.bars.items()):
        for category, bar in bars.items():
            x = categories.index(category) + (index - (len(panel.bars) - 1) / 2) * width
            handles[label] = axes.bar(x, bar.value, width * 0.92, color=colours[label])
            if bar.interval:
                axes.vlines(
                    x, max(bar.interval[0], min(0, bar.value)), bar.interval[1], color="#111111", linewidth=1
                )
            if panel.values:
                top = bar.interval[1] if bar.interval else bar.value
                axes.annotate(
                    number(bar.value, 3), (x, top), (0, 2), textcoords="offset points", ha="center", size=8
                )
    if panel.values:
        axes.margins(y=0.12)
    if panel.reference is not None:
        axes.axhline(panel.reference, color="#555555", linestyle=":", linewidth=1)
    slanted: dict[str, Any] = {"rotation": 30, "ha": "right"} if len("".join(categories)) > 42 else {}
    axes.set_xticks(range(len(categories)), [_short(name, 28) for name in categories], **slanted)
    axes.set_xlim(-0.6, len(categories) - 0.4)
    return handles


def _short(text: str, limit: int = 70) -> str:
    return printable(text if len(text) <= limit else text[: limit - 1] + "…")
