# SPDX-License-Identifier: GPL-2.0-only
"""What the report's files are called, and the mark that they carry."""

import re
from collections.abc import Iterable
from itertools import count

HTML_FILE = "report.html"
MARKDOWN_FILE = "report.md"
PLOT_FOLDER = "plots"
TABLE_FOLDER = "tables"
TABLE_INDEX = f"{TABLE_FOLDER}/README.md"
MARK = "<!-- Written by `pibooster bench report` from the raw data. Edits will be lost. -->"


def unique(titles: Iterable[str]) -> list[str]:
    """Names for files and anchors. Titles that differ only in what a name leaves out are numbered."""
    names: list[str] = []
    for title in titles:
        stem = re.sub("[^a-z0-9]+", "-", title.lower()).strip("-")[:100] or "untitled"
        numbered = (f"{stem}--{number}" for number in count(2))
        names.append(stem if stem not in names else next(name for name in numbered if name not in names))
    return names
