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
from pibooster.build.releases import DEFAULT_LINUX, LINUX_SUITES, XEN_SUITES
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
        help="patched (the default), stock, debug, distro, or an image's path",
    )
    add("--xen-release", choices=XEN_SUITES, default=defaults.xen_release, help="default: %(default)s")
    add("--linux-release", choices=LINUX_SUITES, help=f"default: {DEFAULT_LINUX}")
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
    add("--iommu", choices=config.IOMMUS, help="default: vtd, or amd if a domain is PVH or HVM")
    add("--dom0-type", choices=config.DOM0_TYPES, default=defaults.dom0_type, help="default: %(default)s")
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
    add("--domu", action="store_true", help="run in a DomU, which has the devices if Xen can give it any")
    add("--domu-type", choices=config.DOMU_TYPES, help="implies --domu (default: pv)")
    add(
        "--driver-domain",
        choices=config.DOMU_TYPES,
        help="implies --domu; a guest of this type serves its network, and the nvme device as /dev/xvdb",
    )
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


def _passed(args: argparse.Namespace, machine: LabConfig, kind: str) -> tuple[str, ...]:
    """The devices for a guest of this type. Those that the user named are never left out in silence."""
    possible = "pvh" not in (kind, machine.dom0_type)
    return tuple(pci_devices(machine)) if possible or args.device else ()


def _served(args: argparse.Namespace, machine: LabConfig, guest: DomuConfig) -> tuple[DomuConfig, DomuConfig]:
    """A driver domain and its guest. If it can't have the NVMe device, it gets that as a virtual disk."""
    pci = _passed(args, machine, args.driver_domain)
    lent = (config.SCRATCH_DISK,) if "nvme" in machine.devices and not pci else ()
    server = replace(guest, type=args.driver_domain, name="driver", linux=None, pci=pci, disks=lent)
    disks = ("/dev/xvdb",) if lent else (config.SCRATCH_DISK,) if "nvme" in pci else ()
    return server, replace(guest, network_from=server.name, disks_from=server.name, disks=disks)


def configs(args: argparse.Namespace) -> tuple[LabConfig, list[DomuConfig]]:
    """Return the machine and its guests, as the options ask for them. The last runs the command."""
    in_domu = args.domu or args.domu_type or args.driver_domain
    if not in_domu and (args.domu_linux or args.domu_memory is not None):
        raise UsageError("--domu-linux and --domu-memory describe a DomU; add --domu")
    if in_domu and args.xen == "none":
        raise UsageError("--domu needs a hypervisor; drop --xen none")
    translated = {args.dom0_type, args.domu_type, args.driver_domain} & {"pvh", "hvm"}
    domu_mb = DomuConfig.memory_mb if args.domu_memory is None else args.domu_memory
    all_guests_mb = domu_mb * (2 if args.driver_domain else 1)
    try:
        machine = LabConfig(
            xen=args.xen,
            linux=args.linux,
            xen_release=args.xen_release,
            linux_release=args.linux_release,
            dom0_iommu=args.dom0_iommu,
            dom0_type=args.dom0_type,
            iommu=args.iommu or ("amd" if translated else LabConfig.iommu),
            caching_mode=args.caching_mode,
            cpus=args.cpus,
            memory_mb=args.memory + max(all_guests_mb + 2 * config.XEN_OWN_MB, config.SPARE_MB),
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
            type=args.domu_type or DomuConfig.type,
            linux=args.domu_linux,
            vcpus=args.cpus,
            memory_mb=domu_mb,
            pci=(),
            linux_args=machine.linux_args,
        )
        guests: list[DomuConfig] = []
        if args.driver_domain:
            guests += _served(args, machine, guest)
        elif in_domu:
            guests.append(replace(guest, pci=_passed(args, machine, guest.type)))
        for each in guests:
            machine.require_room_for(each)
    except PiBoosterError as error:
        raise UsageError(str(error)) from None
    return machine, guests


@contextlib.contextmanager
def _booted(args: argparse.Namespace) -> Iterator[Domain]:
    machine, guests = configs(args)
    model = config.DEVICE_MODEL if any(guest.type == "hvm" for guest in guests) else ()
    require_distinct("--copy", (destination for _, destination in args.copy))
    require_distinct("--fetch", (str(place) for _, place in args.fetch))
    try:
        lab = Lab(replace(machine, root_overlay=packages.installed([*args.package, *model], machine)))
        if args.show_qemu:
            print(f"cd {shlex.quote(str(lab.directory))} && {lab.command_line}", file=sys.stderr)
            print(f"Serial log: {lab.serial_log}", file=sys.stderr)
        if os.isatty(2):
            print("Booting the lab...", file=sys.stderr, flush=True)
        with lab:
            domain = [lab.dom0, *map(lab.start_domu, guests)][-1]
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
