# SPDX-License-Identifier: GPL-2.0-only
"""Suites that run whole programs, timed in the busy state or counted in instructions."""
