# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster bench profile`."""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import fmean

from pibooster import build
from pibooster.arguments import positive_int
from pibooster.errors import PiBoosterError, UsageError
from pibooster.lab import Lab, LabConfig, guest_program, packages
from pibooster.lab.commands import add_software_options
from pibooster.lab.config import DOM0_TYPES, IOMMUS
from pibooster.target import argv_of
from pibooster.transfer import Parcel, require_distinct
from pibooster_bench.commands import options
from pibooster_bench.machines.lab import SMALL_PAGES
from pibooster_bench.profile import probe, summary
from pibooster_bench.profile.command import CountedCommand
from pibooster_bench.profile.counts import Counts
from pibooster_bench.profile.summary import Profile
from pibooster_bench.profile.symbols import Symbols
from pibooster_bench.profile.workloads import NAMES, Workload
from pibooster_bench.results.groups import PVH_REMARK

_DEFAULT_WORKLOADS = ("exit", "exec", "sh", "dirty64")


def register(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"{NAMES}, with an optional :<operations per process> (default: {' '.join(_DEFAULT_WORKLOADS)})",
    )
    add = parser.add_argument_group("a command of yours, in the workloads' place").add_argument
    add("--command", metavar="TEXT", help="/bin/sh runs it twice, and the second run is counted")
    options.add_copy_option(add)
    packages.add_option(add)
    add_software_options(parser)
    add = parser.add_argument_group("machine").add_argument
    add("--cpus", type=positive_int, default=1, metavar="N", help="2 or more show shootdowns (default: 1)")
    add("--dom0-type", choices=DOM0_TYPES, default="pv", help="default: %(default)s")
    add("--iommu", choices=IOMMUS, help="default: vtd, or amd for a PVH Dom0")
    add("--memory", type=positive_int, metavar="MIB", help="default: what the workloads need, or 768")
    add = parser.add_argument_group("symbols, for images given by path").add_argument
    add("--xen-syms", type=Path, metavar="FILE", help="default: xen-syms beside the image")
    add("--vmlinux", type=Path, metavar="FILE", help="default: vmlinux beside the image or atop its tree")
    add = parser.add_argument_group("output").add_argument
    add("--totals", action="store_true", help="count instructions only, which is faster and needs no symbols")
    add("--top", type=int, default=20, metavar="N", help="functions to list for each workload (default: 20)")
    add(
        "--function",
        action="append",
        default=[],
        metavar="NAME",
        help="list this function too, with all its callers; repeat for more",
    )
    add("--json", action="store_true", help="print everything as JSON")
    parser.set_defaults(run=_run)


def _symbol_file(image: Path, name: str) -> Path:
    # A bzImage is in arch/x86/boot, three folders below its vmlinux.
    for folder in image.resolve().parents[:4:3]:
        if (folder / name).is_file():
            return folder / name
    raise UsageError(f"cannot find the {name} of {image}; name it with --{name}, or use --totals")


def _vmlinux(args: argparse.Namespace) -> Path:
    if isinstance(args.linux, Path):
        return args.vmlinux or _symbol_file(args.linux, "vmlinux")
    return args.vmlinux or build.linux(args.linux, release=args.linux_release).vmlinux


def _xen_syms(args: argparse.Namespace) -> Path | None:
    if args.xen == "none":
        return None
    own = isinstance(args.xen, Path)
    return args.xen_syms or (
        _symbol_file(args.xen, "xen-syms") if own else build.xen(args.xen, args.xen_release).symbols
    )


def _workload(lab: Lab, workload: Workload, take: Callable[[], Counts] | None) -> Profile:
    program = f"/tmp/{workload.source.stem}"
    lab.dom0.put(program, guest_program(workload.source).read_bytes(), 0o755)
    outcomes = [workload.run(lab.dom0, program) for _ in range(workload.processes)]
    instructions = fmean(outcome.nanoseconds for outcome in outcomes)
    operations = workload.count * workload.processes
    profile = Profile(workload.name, operations, instructions)
    if take:
        counts = take()
        if not _clock_counts(lab.config):
            instructions = counts.instructions.total() / operations
        profile = Profile.of(workload.name, operations, instructions, counts)
    return replace(profile, resident_kib=outcomes[-1].resident_kib)


def _command(lab: Lab, command: str, parcels: Sequence[Parcel], take: Callable[[], Counts]) -> Profile:
    """The second of two runs, each among fresh copies."""
    counted = CountedCommand(lab.dom0, "/tmp")
    for place, argv in (("/root/warm-up", argv_of(command)), ("/root/work", counted.argv(command))):
        lab.dom0.run(["mkdir", place])
        for parcel in parcels:
            parcel.put(lab.dom0, f"{place}/{parcel.name}")
        lab.dom0.run(["sync"], timeout=None)
        result = lab.dom0.run(["env", f"--chdir={place}", "--", *argv], timeout=None, check=False)
        if result.status:
            raise PiBoosterError(f"`{command}` ended with status {result.status}\n{result.tail()}".strip())
    counts = take()
    profile = Profile.of("command", 1, counts.instructions.total(), counts)
    return replace(profile, resident_kib=counted.resident_kib())


def _clock_counts(config: LabConfig) -> bool:
    """Whether the guest's clock gives its instructions. A PVH one's runs on in QEMU's own exits."""
    return config.cpus == 1 and config.dom0_type == "pv"


def _config(args: argparse.Namespace, workloads: Sequence[Workload]) -> LabConfig:
    small_pages = workloads and (args.xen == "none" or args.dom0_type == "pvh")
    try:
        return LabConfig(
            xen=args.xen,
            linux=args.linux,
            xen_release=args.xen_release,
            linux_release=args.linux_release,
            dom0_type=args.dom0_type,
            dom0_iommu=args.dom0_iommu,
            iommu=args.iommu or ("amd" if args.dom0_type == "pvh" else "vtd"),
            cpus=args.cpus,
            mitigations=args.mitigations,
            xen_args=tuple(args.xen_arg),
            linux_args=(*([SMALL_PAGES] if small_pages else []), *args.linux_arg),
            dom0_memory_mb=args.memory
            or max((workload.memory_mb for workload in workloads), default=LabConfig.dom0_memory_mb),
            icount=True,
            devices=(),
            # If idle time were skipped, a wait for the host's disk would fill up with timer interrupts.
            qemu_args=() if workloads else ("-icount", "sleep=on"),
        )
    except PiBoosterError as error:
        raise UsageError(str(error)) from None


def _check(args: argparse.Namespace, config: LabConfig) -> None:
    if args.command is None and (args.copy or args.package):
        raise UsageError("--copy and --package are for a command of yours; name it with --command")
    if args.command is not None and not args.command.strip():
        raise UsageError("--command is empty")
    if args.command and args.workloads:
        raise UsageError("profile either workloads or a --command")
    if args.totals and (args.command or not _clock_counts(config)):
        raise UsageError(
            "--totals reads the clock, which counts only a workload's instructions on one PV or native CPU"
        )


def _run(args: argparse.Namespace) -> int:
    workloads = [
        Workload.parse(text) for text in args.workloads or (() if args.command else _DEFAULT_WORKLOADS)
    ]
    config = _config(args, workloads)
    _check(args, config)
    parcels = [Parcel(path) for path in args.copy]
    require_distinct("--copy", (parcel.name for parcel in parcels))
    xen_syms = None if args.totals else _xen_syms(args)
    symbols = None if args.totals else Symbols.load(_vmlinux(args), xen_syms)
    config = replace(config, root_overlay=packages.installed(args.package, config))
    with tempfile.TemporaryDirectory(prefix="pibooster-profile-") as name:
        directory, translated = Path(name), config.dom0_type == "pvh"
        take = partial(probe.take_counts, directory, symbols, translated=translated) if symbols else None
        with Lab(probe.with_probe(config, directory, xen_syms) if symbols else config) as lab:
            summaries = [_workload(lab, workload, take) for workload in workloads]
            if args.command and take:
                summaries.append(_command(lab, args.command, parcels, take))
            for problem in lab.log_problems():
                print(f"pibooster: warning: {lab.serial_log} says: {problem}", file=sys.stderr)
    if args.json:
        print(json.dumps([asdict(each) for each in summaries], indent=1))
        return 0
    cpus = "one CPU" if config.cpus == 1 else f"{config.cpus} CPUs, with their waiting for each other"
    print(f"Counted in QEMU on {cpus}. Instructions are not time on hardware.")
    print(f"Also, {PVH_REMARK}.\n" if translated else "")
    print(*summary.overview(summaries), sep="\n")
    for each in summaries:
        if each.functions and (args.top > 0 or args.function):
            print("", *summary.functions(each, args.top, args.function), sep="\n")
    return 0
