# SPDX-License-Identifier: GPL-2.0-only
"""Tells the files of an earlier report, which may be replaced, from a user's own."""

from __future__ import annotations

import re
from pathlib import Path

from pibooster_bench.report.outputs.names import (
    HTML_FILE,
    MARK,
    MARKDOWN_FILE,
    PLOT_FOLDER,
    TABLE_FOLDER,
    TABLE_INDEX,
)


def earlier_files(folder: Path) -> set[str]:
    """Those that hold `MARK`, by relative path. CSV has no room for it, so the tables' index lists those."""
    plots = [path for suffix in ("svg", "pdf") for path in (folder / PLOT_FOLDER).glob(f"*.{suffix}")]
    candidates = [folder / HTML_FILE, folder / MARKDOWN_FILE, folder / TABLE_INDEX, *plots]
    found = [path for path in candidates if path.is_file() and MARK.encode() in path.read_bytes()]
    if folder / TABLE_INDEX in found:
        listed = re.findall(rb"^- \[([a-z0-9-]+\.csv)\]", (folder / TABLE_INDEX).read_bytes(), re.MULTILINE)
        found += [path for name in listed if (path := folder / TABLE_FOLDER / name.decode()).is_file()]
    return {str(path.relative_to(folder)) for path in found}
