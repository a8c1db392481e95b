# SPDX-License-Identifier: GPL-2.0-only
"""The report: one document, built from raw runs and rendered as HTML and as Markdown."""
