# SPDX-License-Identifier: GPL-2.0-only
"""The page-table cache saves the flushes and loses nothing, whatever happens to its domain."""
