# SPDX-License-Identifier: GPL-2.0-only
"""Suites about the price of a strict Dom0: its guests' I/O, their start and end, and ballooning."""
