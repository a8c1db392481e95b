# SPDX-License-Identifier: GPL-2.0-only
"""Serving guests costs no flushes, loses no byte, and refuses what stock refuses."""
