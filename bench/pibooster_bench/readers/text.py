# SPDX-License-Identifier: GPL-2.0-only
"""The lines that a benchmark printed, without what a terminal, a logger or a mail has added."""

from __future__ import annotations

import json
import re
from typing import NamedTuple

# Colours and cursor movements, a window's title, a choice of character set, and padding.
_TERMINAL_CODES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\x1b[()]?[0-Z]|[\0\x07\x0e\x0f\ufeff]"
)
_ERASED = re.compile(r"[^\x08\n]\x08")
_MOST_ERASED = 100
_CLOCK = r"(?:\d{4}-\d\d-\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?"
_MARGIN = re.compile(rf"((?:\s*>)*) ?(?:(?:\[ *\d+\.\d+\]|\[{_CLOCK}\]|{_CLOCK})(?: |$))?")


class Text(NamedTuple):
    lines: list[str]
    #: How often each line has been quoted in mail.
    depths: list[int]


def read_text(data: bytes) -> Text:
    # Everything that a reader interprets is ASCII, so stray bytes of a legacy encoding are replaced.
    text = data.decode(json.detect_encoding(data), errors="replace")
    text = _TERMINAL_CODES.sub("", text).replace("\xa0", " ").replace("\u202f", " ")
    for _ in range(_MOST_ERASED if "\b" in text else 0):
        text = _ERASED.sub("", text)
    lines, depths = [], []
    for line in re.split(r"\r{0,3}\n|\r", text):
        margin = _MARGIN.match(line)
        assert margin
        lines.append((line[margin.end() :] if margin[0].strip() else line).rstrip())
        depths.append(margin[1].count(">"))
    return Text(lines, depths)
