# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster bench profile`."""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

from pibooster import build
from pibooster.errors import UsageError
from pibooster.lab import Lab, LabConfig, guest_program
from pibooster.lab.commands import add_software_options
from pibooster_bench.profile import probe, summary
from pibooster_bench.profile.summary import Profile
from pibooster_bench.profile.symbols import Symbols
from pibooster_bench.profile.workloads import NAMES, Workload

_DEFAULT_WORKLOADS = ("exit", "exec", "sh", "dirty64")


def register(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "workloads",
        nargs="*",
        default=_DEFAULT_WORKLOADS,
        metavar="WORKLOAD",
        help=f"{NAMES}, with an optional :<operations per process> (default: {' '.join(_DEFAULT_WORKLOADS)})",
    )
    add_software_options(parser)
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


def _symbols(args: argparse.Namespace) -> Symbols:
    vmlinux, xen_syms = args.vmlinux, args.xen_syms
    if not vmlinux:
        own = isinstance(args.linux, Path)
        vmlinux = _symbol_file(args.linux, "vmlinux") if own else build.linux(args.linux).vmlinux
    if args.xen == "none":
        xen_syms = None
    elif not xen_syms:
        own = isinstance(args.xen, Path)
        xen_syms = (
            _symbol_file(args.xen, "xen-syms") if own else build.xen(args.xen, args.xen_release).symbols
        )
    return Symbols.load(vmlinux, xen_syms)


def _measure(config: LabConfig, workloads: Sequence[Workload], symbols: Symbols | None) -> Iterator[Profile]:
    with tempfile.TemporaryDirectory(prefix="pibooster-profile-") as name:
        directory = Path(name)
        with Lab(probe.with_probe(config, directory) if symbols else config) as lab:
            for workload in workloads:
                program = f"/tmp/{workload.source.stem}"
                lab.dom0.put(program, guest_program(workload.source).read_bytes(), 0o755)
                instructions = fmean(workload.run(lab.dom0, program) for _ in range(workload.processes))
                operations = workload.count * workload.processes
                if symbols:
                    counts = probe.take_counts(directory, symbols)
                    yield Profile.of(workload.name, operations, instructions, counts)
                else:
                    yield Profile(workload.name, operations, instructions)
            for problem in lab.log_problems():
                print(f"pibooster: warning: {lab.serial_log} says: {problem}", file=sys.stderr)


def _run(args: argparse.Namespace) -> int:
    workloads = [Workload.parse(text) for text in args.workloads]
    config = LabConfig(
        xen=args.xen,
        linux=args.linux,
        xen_release=args.xen_release,
        dom0_iommu=args.dom0_iommu,
        mitigations=args.mitigations,
        xen_args=tuple(args.xen_arg),
        linux_args=tuple(args.linux_arg),
        dom0_memory_mb=max(workload.memory_mb for workload in workloads),
        icount=True,
        devices=(),
    )
    summaries = list(_measure(config, workloads, None if args.totals else _symbols(args)))
    if args.json:
        print(json.dumps([asdict(each) for each in summaries], indent=1))
        return 0
    print("Counted in QEMU on one CPU. Instructions are not time on hardware.\n")
    print(*summary.overview(summaries), sep="\n")
    for each in summaries:
        if each.functions and (args.top > 0 or args.function):
            print("", *summary.functions(each, args.top, args.function), sep="\n")
    return 0
