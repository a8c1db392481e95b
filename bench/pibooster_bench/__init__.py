# SPDX-License-Identifier: GPL-2.0-only
"""Benchmark suites, their result format, statistics and the report."""
