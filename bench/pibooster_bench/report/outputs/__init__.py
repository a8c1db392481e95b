# SPDX-License-Identifier: GPL-2.0-only
"""A document as HTML, Markdown, plots and CSV. `files` makes them all."""
