# SPDX-License-Identifier: GPL-2.0-only
"""What serving stock guests costs where the back ends are in Dom0, or in one or two driver domains."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from pibooster.lab import DOM0_ADDRESS, Domu, DomuConfig, Lab, LabConfig, packages
from pibooster.lab.config import DEVICE_MODEL, DOMU_TYPES
from pibooster_bench.profile import nested_flushes
from pibooster_bench.results import Group, Sample
from pibooster_bench.suite import Context, Platform, Setting
from pibooster_bench.suites.cases import with_instruction_twin
from pibooster_bench.suites.strict import common, work

#: Four guests fit beside Dom0.
_GUEST_MB = 192


def _driver_domain(context: Context, lab: Lab, behind: Domu | None = None) -> Domu:
    """Only the first of a chain has a device, and a PVH one can't."""
    kind, devices = str(context.settings["server"]), context.settings["devices"] == "yes" and not behind
    config = DomuConfig(
        type=kind,
        vcpus=lab.config.cpus,
        memory_mb=_GUEST_MB,
        pci=("nvme",) if devices and kind != "pvh" else (),
        network_from=behind.name if behind else None,
        xl_config=() if devices else ('passthrough = "disabled"',),
    )
    return lab.start_domu(config)


def _guest_of(server: Domu, lab: Lab) -> Domu:
    config = replace(
        work.GUEST, vcpus=lab.config.cpus, memory_mb=_GUEST_MB, disks=(), network_from=server.name
    )
    return lab.start_domu(config)


def _everything(context: Context, lab: Lab) -> Iterator[work.Work]:
    if context.settings["server"] == "dom0":
        guest = work.start_guest(lab, persistent=False)
        yield from work.disk_work(context, "disk", guest)
    else:
        first = _driver_domain(context, lab)
        guest = _guest_of(first, lab)
        yield work.stream(context, "chain", _guest_of(_driver_domain(context, lab, first), lab), DOM0_ADDRESS)
    yield work.stream(context, "bulk", guest, DOM0_ADDRESS)
    yield work.small_packets(context, guest)


def _back_ends(context: Context) -> Iterator[Sample]:
    lab = common.lab_of(context)
    everything = list(_everything(context, lab))
    nested = {"nested-flushes": partial(nested_flushes.count, context.system.host_dir)}
    with work.netserver(lab.dom0):
        yield from work.measure_all(context, everything, nested)


def _adjust(config: LabConfig, host_dir: Path) -> LabConfig:
    """The settings aren't known yet, so a machine that can run an HVM server gets its device model."""
    overlay = packages.installed(DEVICE_MODEL, config) if config.model.runs_hvm else None
    return nested_flushes.with_counter(replace(config, memory_mb=None, root_overlay=overlay), host_dir)


SUITES = with_instruction_twin(
    replace(
        common.suite(
            "back-ends",
            "flushes of the IOTLB and of nested TLBs for a guest's I/O, by the kind of domain that serves it",
            _back_ends,
            Platform(),
            {
                "server": Setting(
                    "dom0", "dom0", "Dom0, or a driver domain of this type", choices=("dom0", *DOMU_TYPES)
                ),
                "devices": Setting(
                    "yes", "yes", "whether a PV or HVM one has a device", choices=("yes", "no")
                ),
                **work.SIZES,
            },
        ),
        groups=(Group.BASELINE, Group.LINUX_ONLY, Group.PATCHED),
        platform=Platform(adjust_lab=_adjust),
    )
)
