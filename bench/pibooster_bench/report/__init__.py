# SPDX-License-Identifier: GPL-2.0-only
"""The report: one document, built from raw runs and rendered as HTML and as Markdown."""

HTML_FILE = "report.html"
MARKDOWN_FILE = "report.md"
PLOT_FOLDER = "plots"
TABLE_FOLDER = "tables"
TABLE_INDEX = f"{TABLE_FOLDER}/README.md"
MARK = "<!-- Written by `pibooster bench report` from the raw data. Edits will be lost. -->"
