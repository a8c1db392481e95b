# SPDX-License-Identifier: GPL-2.0-only
"""The report: `sections` builds a `document` from raw runs, and `outputs` turns that into files."""
