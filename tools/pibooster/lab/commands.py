# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster lab run` and `pibooster lab shell`."""

import argparse
import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pibooster.arguments import positive_number
from pibooster.build.releases import XEN_SUITES
from pibooster.console import warn
from pibooster.errors import PiBoosterError, UsageError
from pibooster.lab import config, packages, terminal
from pibooster.lab.config import DomuConfig, LabConfig
from pibooster.lab.domain import Domain
from pibooster.lab.lab import Lab
from pibooster.lab.machine import pci_devices
from pibooster.target import CommandTimeoutError
from pibooster.transfer import Parcel, fetch, require_distinct

# As timeout(1) and env(1) have them, so that the command's own statuses keep their meaning.
TIMED_OUT, LAB_FAILED = 124, 125

_STATUSES = (
    f"exit status: the command's own; 2 bad usage, {TIMED_OUT} timed out, "
    f"{LAB_FAILED} the lab failed, crashed or hung, 126 or 127 the command could not be run"
)


def _variant_or_path(variants: Collection[str]) -> Callable[[str], str | Path]:
    def parse(text: str) -> str | Path:
        if text in variants:
            return text
        if not Path(text).is_file():
            raise argparse.ArgumentTypeError(f"{text!r} is neither a file nor one of {', '.join(variants)}")
        return Path(text)

    return parse


def _placed(name: str, destination: str) -> str:
    """With no destination, or in one that ends in a slash, a copy keeps its name."""
    return destination if destination and not destination.endswith("/") else destination + name


def _fetch(text: str) -> tuple[str, Path]:
    source, _, destination = text.partition(":")
    place = Path(_placed(Path(source).name, destination))
    if os.path.lexists(place):
        raise argparse.ArgumentTypeError(f"{place} exists, and is never overwritten; give {source}:NEW-PATH")
    return source, place


def _copy(text: str) -> tuple[Parcel, str]:
    source, _, destination = (text, "", "") if os.path.lexists(text) else text.partition(":")
    try:
        parcel = Parcel(Path(source or text))
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return parcel, _placed(parcel.name, destination)


def add_software_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose Xen, Linux and their boot parameters."""
    defaults = LabConfig()
    xen, linux = _variant_or_path(config.XEN_VARIANTS), _variant_or_path(config.LINUX_VARIANTS)

    add = parser.add_argument_group("software").add_argument
    add(
        "--xen",
        type=xen,
        default=defaults.xen,
        metavar="VARIANT",
        help="patched (the default), stock, counters, cache, debug, none (native Linux), or an image's path",
    )
    add(
        "--linux",
        type=linux,
        default=defaults.linux,
        metavar="VARIANT",
        help="patched (the default), stock, debug, or an image's path",
    )
    add("--xen-release", choices=XEN_SUITES, default=defaults.xen_release, help="default: %(default)s")
    add(
        "--dom0-iommu",
        choices=config.DOM0_IOMMU_MODES,
        default=defaults.dom0_iommu,
        help="default: %(default)s",
    )
    add("--mitigations", action="store_true", help="leave speculation mitigations on in Xen and Linux")
    add("--xen-arg", action="append", default=[], metavar="ARG", help="add a Xen boot parameter")
    add(
        "--linux-arg",
        action="append",
        default=[],
        metavar="ARG",
        help="add a Linux boot parameter, in every domain",
    )


def _add_options(parser: argparse.ArgumentParser) -> None:
    defaults = LabConfig()
    linux = _variant_or_path(config.LINUX_VARIANTS)
    add_software_options(parser)

    add = parser.add_argument_group("machine").add_argument
    add("--iommu", choices=config.IOMMUS, default=defaults.iommu, help="VT-d (the default) or AMD-Vi")
    add("--caching-mode", action="store_true", help="make VT-d ask for a flush after each map too")
    add("--cpus", type=int, default=defaults.cpus, metavar="N", help="for every domain (default: 1)")
    add(
        "--memory",
        type=int,
        default=defaults.dom0_memory_mb,
        metavar="MIB",
        help="Dom0's memory (default: %(default)s)",
    )
    add(
        "--device",
        action="append",
        choices=config.DEVICES,
        help="a device for the domain that runs the command; repeat for more (default: nvme)",
    )
    add("--icount", action="store_true", help="make a guest nanosecond one instruction")
    add("--qemu-arg", action="append", default=[], metavar="ARG", help="add an argument, as --qemu-arg=-s")

    add = parser.add_argument_group("guest").add_argument
    add("--domu", action="store_true", help="run in a PV DomU that has the devices passed through")
    add("--domu-linux", type=linux, metavar="VARIANT", help="the DomU's kernel (default: as --linux)")
    add("--domu-memory", type=int, metavar="MIB", help=f"default: {DomuConfig.memory_mb}")

    add = parser.add_argument_group("run").add_argument
    add(
        "--copy",
        type=_copy,
        action="append",
        default=[],
        metavar="PATH[:THERE]",
        help="copy a file or folder in first; the default place is the working directory, /root",
    )
    packages.add_option(add)
    add(
        "--fetch",
        type=_fetch,
        action="append",
        default=[],
        metavar="PATH[:HERE]",
        help="bring a file or folder back afterwards; the default place is this directory",
    )
    add(
        "--boot-timeout",
        type=positive_number,
        default=defaults.boot_timeout,
        metavar="SECONDS",
        help="for each domain (default: %(default)g)",
    )
    add("--show-qemu", action="store_true", help="print QEMU's command line and the serial log's path")


def register(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    summary = "boot the lab, run a command, and return its output and exit status"
    run = actions.add_parser(
        "run",
        help=summary,
        description=f"{summary.capitalize()}.",
        usage="%(prog)s [options] -- COMMAND [ARG ...]",
        epilog=_STATUSES,
    )
    run.add_argument("command", nargs="+", metavar="COMMAND", help="a single word is run by /bin/sh")
    _add_options(run)
    run.add_argument(
        "--timeout", type=positive_number, metavar="SECONDS", help="for the command (default: none)"
    )
    run.set_defaults(run=_run)

    summary = "boot the lab and open a shell in it"
    shell = actions.add_parser(
        "shell", help=summary, description=f"{summary.capitalize()}.", usage="%(prog)s [options]"
    )
    _add_options(shell)
    shell.set_defaults(run=_shell)


def configs(args: argparse.Namespace) -> tuple[LabConfig, DomuConfig | None]:
    """Return the machine, and the guest if any, that the options ask for."""
    if not args.domu and (args.domu_linux or args.domu_memory is not None):
        raise UsageError("--domu-linux and --domu-memory describe a DomU; add --domu")
    if args.domu and args.xen == "none":
        raise UsageError("--domu needs a hypervisor; drop --xen none")
    domu_mb = DomuConfig.memory_mb if args.domu_memory is None else args.domu_memory
    try:
        machine = LabConfig(
            xen=args.xen,
            linux=args.linux,
            xen_release=args.xen_release,
            dom0_iommu=args.dom0_iommu,
            iommu=args.iommu,
            caching_mode=args.caching_mode,
            cpus=args.cpus,
            memory_mb=args.memory + max(domu_mb + 2 * config.XEN_OWN_MB, config.SPARE_MB),
            dom0_memory_mb=args.memory,
            mitigations=args.mitigations,
            icount=args.icount,
            devices=tuple(args.device or LabConfig.devices),
            xen_args=tuple(args.xen_arg),
            linux_args=tuple(args.linux_arg),
            qemu_args=tuple(args.qemu_arg),
            boot_timeout=args.boot_timeout,
        )
        guest = DomuConfig(
            linux=args.domu_linux,
            vcpus=args.cpus,
            memory_mb=domu_mb,
            pci=tuple(pci_devices(machine)),
            linux_args=machine.linux_args,
        )
    except PiBoosterError as error:
        raise UsageError(str(error)) from None
    return machine, guest if args.domu else None


@contextlib.contextmanager
def _booted(args: argparse.Namespace) -> Iterator[Domain]:
    machine, guest = configs(args)
    require_distinct("--copy", (destination for _, destination in args.copy))
    require_distinct("--fetch", (str(place) for _, place in args.fetch))
    try:
        lab = Lab(replace(machine, root_overlay=packages.installed(args.package, machine)))
        if args.show_qemu:
            print(f"cd {shlex.quote(str(lab.directory))} && {lab.command_line}", file=sys.stderr)
            print(f"Serial log: {lab.serial_log}", file=sys.stderr)
        if os.isatty(2):
            print("Booting the lab...", file=sys.stderr, flush=True)
        with lab:
            domain = lab.start_domu(guest) if guest else lab.dom0
            for parcel, destination in args.copy:
                parcel.put(domain, destination)
            yield domain
            if problems := lab.log_problems():
                lines = "".join(f"\n  | {line}" for line in problems[:10])
                warn(f"the logs in {lab.directory} say:{lines}")
    except PiBoosterError as error:
        error.exit_status = TIMED_OUT if isinstance(error, CommandTimeoutError) else LAB_FAILED
        raise


def _session(args: argparse.Namespace, work: Callable[[Domain], int]) -> int:
    """Files come back however the command ends. A missing one doesn't hide the command's own failure."""
    with _booted(args) as domain:
        try:
            status = work(domain)
        except CommandTimeoutError:
            _bring_back(domain, args.fetch)
            raise
        complete = _bring_back(domain, args.fetch)
    return status or (0 if complete else LAB_FAILED)


def _bring_back(domain: Domain, wanted: Sequence[tuple[str, Path]]) -> bool:
    complete = True
    for source, place in wanted:
        try:
            fetch(domain, source, place)
        except PiBoosterError as error:
            warn(str(error))
            complete = False
    return complete


def _run(args: argparse.Namespace) -> int:
    command = args.command[0] if len(args.command) == 1 else args.command
    return _session(args, lambda domain: terminal.run_piped(domain, command, args.timeout))


def _shell(args: argparse.Namespace) -> int:
    if os.isatty(0):
        return _session(args, lambda domain: terminal.run_interactive(domain, ["bash", "-i"]))
    return _session(args, lambda domain: terminal.run_piped(domain, ["bash"], None))
