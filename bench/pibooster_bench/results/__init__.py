# SPDX-License-Identifier: GPL-2.0-only
"""Stored results: samples, steps and runs, the folder that holds them, and what their groups mean."""

from pibooster_bench.results.groups import Group
from pibooster_bench.results.model import Better, Kind, Run, Sample, Setup, Step, StepKey

__all__ = ["Better", "Group", "Kind", "Run", "Sample", "Setup", "Step", "StepKey"]
