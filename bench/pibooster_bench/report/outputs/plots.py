# SPDX-License-Identifier: GPL-2.0-only
"""Draws panels as SVG or PDF. The same data and the same Matplotlib give the same bytes."""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from itertools import cycle, pairwise
from typing import Any, Literal

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, MaxNLocator

from pibooster_bench.analysis.tables import number, printable
from pibooster_bench.report.document.panels import Bars, Lines, Panel
from pibooster_bench.report.outputs.names import MARK

__all__ = ["Bars", "Lines", "draw"]

_INK, _QUIET = "#1c2128", "#59636e"
_STYLE: dict[str, Any] = {
    "svg.hashsalt": "pibooster",  # element ids are random otherwise
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.parse_math": False,
    "text.color": _INK,
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelcolor": _QUIET,
    "axes.edgecolor": "#aab2bc",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.major.pad": 5,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
    "legend.handlelength": 1.4,
    "legend.columnspacing": 1.4,
}
_METADATA: dict[str, dict[str, Any]] = {
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "pdf": {"CreationDate": None, "Subject": MARK},
}
# Okabe and Ito's palette, which colour-blind readers can tell apart. A group looks the same everywhere.
_GREY, _BLUE, _GREEN, _ORANGE, _RED = "#8a8f98", "#0072b2", "#009e73", "#e69f00", "#d55e00"
_COLOURS = {
    **dict.fromkeys(("baseline", "stock", "cache off"), _GREY),
    **dict.fromkeys(("patched", "pre", "cache on", "PiBooster", "here", "here, whole series"), _BLUE),
    **dict.fromkeys(("dyn", "PiBooster, switched on later"), _RED),
    **dict.fromkeys(("off", "fastpaths", "the paper"), _ORANGE),
    "native": "#222222",
    "pvh": "#8c6d31",
    "native-patched": "#c3c9d1",
    "relaxed": "#56b4e9",
    "the paper's baseline": "#c3c9d1",
    "the paper's PiBooster": "#cc79a7",
    "patched-relaxed": "#6b4c9a",
    "xen-only": _ORANGE,
    **dict.fromkeys(("cache", "cache alone", "here, cache alone"), _GREEN),
}
_OTHER_COLOURS = (_BLUE, _RED, _GREEN, "#cc79a7", _ORANGE, "#56b4e9", "#6b4c9a", "#8c6d31")
_MARKERS = "osD^v<>P"
_MOST_MARKED_POINTS = 40
# In inches.
_WIDE, _NARROW, _TEXT_LINE, _CHARACTER = 8.4, 4.0, 0.17, 0.075

Style = Mapping[str, tuple[str, str]]  # each label's colour and marker


def draw(
    *panels: Panel,
    where: str = "",
    baseline: str = "baseline",
    narrow: bool = False,
    file_format: Literal["svg", "pdf"] = "svg",
) -> bytes:
    """The panels over one legend, with `where` in small print. `narrow` stacks them, for a phone."""
    style = _style(panels, baseline)
    width, columns = (_NARROW, 1) if narrow else (_WIDE, _columns(panels))
    characters = int(width / columns / _CHARACTER)
    heights = [
        max(_height(panel, characters) for panel in panels[start : start + columns])
        for start in range(0, len(panels), columns)
    ]
    legend = [_short(label, int(width / _CHARACTER) - 10) for label in style]
    across = _legend_columns(legend, width)
    footer = _wrap(where, int(width / _CHARACTER * 1.2))
    footer_top = 0.04 + 0.14 * len(footer.splitlines())
    bottom = footer_top + 0.1 + 0.19 * math.ceil(len(legend) / across)
    height = sum(heights) + bottom

    output = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw an SVG's text
        layout = ConstrainedLayoutEngine(
            rect=(0, bottom / height, 1, sum(heights) / height), w_pad=0.08, h_pad=0.07
        )
        figure = Figure(figsize=(width, height), layout=layout)
        grid = figure.add_gridspec(len(heights), columns, height_ratios=[h - 0.7 for h in heights])
        handles = {}
        for index, panel in enumerate(panels):
            axes = figure.add_subplot(grid[divmod(index, columns)])
            if isinstance(panel, Lines):
                handles.update(_lines(axes, panel, style, characters))
            else:
                handles.update(_bars(axes, panel, style, characters))
        keys, anchor = [handles[label] for label in style], (0.5, footer_top / height)
        figure.legend(
            keys, legend, loc="lower center", bbox_to_anchor=anchor, ncols=across, borderaxespad=0.2
        )
        figure.text(0.08 / width, 0.06 / height, footer, size=7.5, color=_QUIET, va="bottom")
        figure.savefig(output, format=file_format, metadata=_METADATA[file_format])
    return output.getvalue()


def _style(panels: Sequence[Panel], baseline: str) -> Style:
    """A label without data here still takes its turn, so that the others look the same in the next plot."""
    labels = dict.fromkeys(
        label for panel in panels for label in (panel.curves if isinstance(panel, Lines) else panel.bars)
    )
    colours = {baseline: _COLOURS.get(baseline, _GREY)} if baseline in labels else {}
    for label in labels:
        if label in _COLOURS and _COLOURS[label] not in colours.values():
            colours.setdefault(label, _COLOURS[label])
    spare = cycle([colour for colour in _OTHER_COLOURS if colour not in colours.values()])
    style = {label: (colours.get(label) or next(spare), mark) for label, mark in zip(labels, cycle(_MARKERS))}
    return {label: style[label] for panel in panels for label in panel.labels}


def _columns(panels: Sequence[Panel]) -> int:
    """Curves stand side by side, and so do two panels of bars with the same rows."""
    rows = [panel.categories for panel in panels if isinstance(panel, Bars)]
    if rows:
        return 2 if len(rows) == len(panels) == 2 and rows[0] == rows[1] else 1
    return len(panels) if len(panels) <= 3 else 2


def _legend_columns(labels: Sequence[str], width: float) -> int:
    def fits(count: int) -> bool:
        rows, longer = divmod(len(labels), count)
        starts = [column * rows + min(column, longer) for column in range(count + 1)]
        longest = (max(map(len, labels[start:end])) for start, end in pairwise(starts))
        return sum(0.45 + length * _CHARACTER * 0.92 for length in longest) <= width

    return next((count for count in range(len(labels), 1, -1) if fits(count)), 1)


def _height(panel: Panel, characters: int) -> float:
    if isinstance(panel, Lines):
        return 2.9 if characters > 100 else 2.5
    lines = max(len(_category(name, characters).splitlines()) for name in panel.categories)
    row = max(0.06 + 0.16 * len(panel.labels), 0.06 + 0.15 * lines)
    return 0.9 + row * len(panel.categories) + _TEXT_LINE * _title(panel, characters).count("\n")


def _title(panel: Panel, characters: int) -> str:
    """It starts where the axes do, which is after the rows' names."""
    names = [_category(name, characters) for name in panel.categories] if isinstance(panel, Bars) else []
    indent = max((len(line) for name in names for line in name.splitlines()), default=8)
    return _wrap(_short(panel.title, 100), int((characters - indent) * 0.85))


def _category(name: str, characters: int) -> str:
    room = int(characters * 0.4)
    return _wrap(_short(name, 2 * room - 4), room)


def _lines(axes: Axes, panel: Lines, style: Style, characters: int) -> dict[str, Any]:
    handles = {}
    for label in panel.labels:
        points, (colour, marker) = panel.curves[label], style[label]
        [handles[label]] = axes.plot(
            [x for x, _ in points],
            [y for _, y in points],
            color=colour,
            marker=marker if len(points) <= _MOST_MARKED_POINTS else "",
            markersize=3.2,
            linewidth=1.5,
            clip_on=False,  # a curve at zero is the result, and must not hide behind the axis
            in_layout=False,
            zorder=4 if colour == _BLUE else 3,
        )
        for (x, y), interval in zip(points, panel.intervals.get(label, ()), strict=False):
            if interval:
                axes.vlines(x, max(interval[0], min(0, y)), interval[1], color=colour, linewidth=1)
    for text, x in panel.marks.items():
        axes.axvline(x, color=_QUIET, linestyle=":", linewidth=1)
        axes.annotate(
            _short(text, 24),
            (x, 1),
            (3, -2),
            ("data", "axes fraction"),
            "offset points",
            rotation=90 if len(panel.marks) > 1 else 0,
            va="top",
            size=8,
            color=_QUIET,
            in_layout=False,
        )
    xs = sorted({x for points in panel.curves.values() for x, _ in points})
    if panel.sweep and len(xs) > 2 and xs[0] > 0 and all(b >= 1.5 * a for a, b in pairwise(xs)):
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks(xs[:: math.ceil(len(xs) * 7 / characters)])
    elif panel.sweep and len(xs) <= 6:
        axes.set_xticks(xs)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(max(4, characters // 11), steps=[1, 2, 5, 10]))
    axes.margins(x=0.03, y=0.14)
    axes.set_ylim(bottom=min(0, axes.dataLim.y0), top=None if axes.dataLim.y1 else 1)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    _format_ticks(axes.xaxis)
    _format_ticks(axes.yaxis)
    axes.set_title(_title(panel, characters))
    axes.set_xlabel(_wrap(_short(panel.x_label), characters - 8))
    axes.set_ylabel(_wrap(_short(panel.y_label), 30))
    axes.spines["left"].set_visible(False)
    axes.grid(axis="y")
    return handles


def _bars(axes: Axes, panel: Bars, style: Style, characters: int) -> dict[str, Any]:
    categories, labels = panel.categories, panel.labels
    left, right = _limits(panel)
    step = 0.8 / len(labels)
    handles: dict[str, Any] = {}
    for index, label in enumerate(labels):
        colour, marker = style[label]
        bars = list(panel.bars[label].values())
        ys = [categories.index(name) + (index - (len(labels) - 1) / 2) * step for name in panel.bars[label]]
        values = [bar.value for bar in bars]
        if panel.ratios:
            [handles[label]] = axes.plot(
                values, ys, marker, color=colour, markersize=5, zorder=3, clip_on=False, in_layout=False
            )
        else:
            # The edge shows a bar of no length, which is often the result.
            edge: dict[str, Any] = {"edgecolor": colour, "linewidth": 1.2, "clip_on": False, "zorder": 2.6}
            handles[label] = axes.barh(ys, values, min(0.6, step * 0.78), color=colour, **edge)
        for y, bar in zip(ys, bars, strict=True):
            low, high = bar.interval or (bar.value, bar.value)
            low, high = max(low, left), min(high, right)
            if low < high:
                axes.plot(
                    [low, high], [y, y], color=colour if panel.ratios else _INK, linewidth=1, zorder=2.8
                )
            if panel.ratios:  # in a column on the right
                text, x, place = _ratio(bar.value, right - left), 1.0, axes.get_yaxis_transform()
            else:
                text, x, place = _amount(bar.value), max(high, 0), axes.transData
            axes.annotate(
                text,
                (x, y),
                (4, 0),
                place,
                "offset points",
                va="center_baseline",
                size=8,
                annotation_clip=False,
            )
    if panel.ratios:
        axes.axvline(1, color=_QUIET, linewidth=1, zorder=1)
        axes.spines["left"].set_visible(False)
        for row in range(0, len(categories) if len(labels) > 1 else 0, 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f4f6f8", linewidth=0, zorder=0)
    room = 0.03 if panel.ratios else 0.08 if characters > 100 else 0.2
    axes.set_xlim(left, right + (right - left) * room)
    axes.set_ylim(len(categories) - 0.5, -0.5)
    axes.set_yticks(range(len(categories)), [_category(name, characters) for name in categories])
    axes.xaxis.set_major_locator(MaxNLocator(max(4, characters // 14), steps=[1, 2, 5, 10]))
    _format_ticks(axes.xaxis)
    axes.set_title(_title(panel, characters))
    axes.set_xlabel(_wrap(_short(panel.unit, 90), int(characters * 0.65)))
    axes.grid(axis="both" if panel.ratios and len(labels) == 1 else "x")
    return handles


def _limits(panel: Bars) -> tuple[float, float]:
    """A very wide interval is cut short, or it would squeeze all the values into a corner."""
    bars = [bar for bars in panel.bars.values() for bar in bars.values()]
    values = [float(panel.ratios), *(bar.value for bar in bars)]
    ends = [*values, *(end for bar in bars for end in bar.interval or ())]
    right = min(max(ends), 2 * max(values))
    left = max(min(ends), min(0, 2 * min(values)))
    if not panel.ratios:
        return left, right if right > left else 1
    margin = max(0.02, (right - left) * 0.06)
    return min(0, left) if left < 0.6 else left - margin, max(right, 1.02)


def _ratio(value: float, span: float) -> str:
    return "<0.01×" if 0 < value < 0.005 else f"{value:,.{2 if span > 0.3 else 3}f}×"


def _amount(value: float) -> str:
    for scale, suffix in ((1e9, "G"), (1e6, "M")):
        if scale <= abs(value) < 1e13:
            return f"{number(value / scale, 3)}{suffix}"
    return f"{value:.3g}" if abs(value) >= 1e13 else number(value, 3)


def _format_ticks(axis: Axis) -> None:
    largest = max(map(abs, axis.get_view_interval()))
    scale, suffix = (1e9, "G") if largest >= 2e9 else (1e6, "M") if largest >= 2e6 else (1, "")
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: f"{value / scale:,.8g}{suffix}" if value else "0")
    )


def _wrap(text: str, width: int) -> str:
    return textwrap.fill(printable(text), max(width, 10))


def _short(text: str, limit: int = 70) -> str:
    """Names that are too long often differ at their ends, so the middle goes."""
    half = (limit - 1) // 2
    return printable(text if len(text) <= limit else f"{text[:half]}…{text[-half:]}")
