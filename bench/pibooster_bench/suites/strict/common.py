# SPDX-License-Identifier: GPL-2.0-only
"""What these suites share. They need the lab."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from pibooster.lab import Lab, LabConfig
from pibooster_bench.results import Group, Sample, StepKey
from pibooster_bench.suite import Context, Platform, Setting, Suite
from pibooster_bench.suites.cases import needs_xen


def suite(
    name: str,
    summary: str,
    run: Callable[[Context], Iterable[Sample]],
    platform: Platform,
    settings: Mapping[str, Setting],
) -> Suite:
    return Suite(
        name,
        summary,
        run,
        groups=(Group.RELAXED, Group.BASELINE, Group.PATCHED_RELAXED, Group.XEN_ONLY, Group.PATCHED),
        platform=replace(platform, adjust_lab=_with_room_for_guests),
        # Five machines, each with guests, are too slow for the quick profile.
        repeats=Setting(0, 3, "boots per group"),
        settings=settings,
        uses=("lab",),
        excludes=_excludes,
    )


def lab_of(context: Context) -> Lab:
    assert context.system.lab
    return context.system.lab


def _with_room_for_guests(config: LabConfig, _host_dir: Path) -> LabConfig:
    return replace(config, memory_mb=None)


def _excludes(key: StepKey) -> str | None:
    return needs_xen(key) if key.domain == "dom0" else "it measures Dom0, and starts its own guests"
