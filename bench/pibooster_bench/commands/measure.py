# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster measure`: what a command of the user's gains."""

from __future__ import annotations

import argparse
import importlib.util
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path, PurePosixPath

from pibooster.arguments import positive_int, positive_number
from pibooster.build.releases import DEFAULT_LINUX, DEFAULT_XEN, LINUX_SUITES, XEN_SUITES
from pibooster.console import note, warn
from pibooster.errors import PiBoosterError, UsageError
from pibooster.lab import DomuConfig, LabConfig, packages
from pibooster.lab.config import DOM0_IOMMU_MODES, IOMMUS
from pibooster.target import Command, describe
from pibooster.transfer import Parcel, require_distinct
from pibooster_bench.analysis.compare import Comparison, compare
from pibooster_bench.analysis.dataset import experiments
from pibooster_bench.analysis.tables import as_text, printable
from pibooster_bench.commands import options
from pibooster_bench.commands.outputs import save_plot
from pibooster_bench.machines.host import CacheSwitchingHost, HostOptions, RebootedHost
from pibooster_bench.machines.lab import LabMachine
from pibooster_bench.machines.system import Boot, Provider
from pibooster_bench.profile import probe
from pibooster_bench.report.sections import command_answer
from pibooster_bench.results import Group, StepKey
from pibooster_bench.results.folder import RUNS_DIR, RunWriter, load_run, new_run_path
from pibooster_bench.running import across_boots
from pibooster_bench.running.plan import Plan, plan_for
from pibooster_bench.running.runner import Runner
from pibooster_bench.suite import Platform, Setting, Suite
from pibooster_bench.suites.measure import FILES_FOLDER, NAME, OUTPUT_FOLDER, UserCommand

PLOT = "measure.svg"

_OPTIONS = {
    "lab": (
        "package",
        "domu",
        "dom0_iommu",
        "mitigations",
        "memory",
        "xen_release",
        "linux_release",
        "iommu",
    ),
    "host": ("guest", "guest_shell"),
}
#: What `--against` takes.
_SIDES = {"stock": Group.BASELINE, "cache": Group.CACHE, "pvh": Group.PVH, "native": Group.NATIVE}
#: The options that each boot of one measurement must repeat.
_REPEATED = ("against", "copy", "fetch", "repeats", "warmups", "timeout", "guest", "guest_shell")
_LONGEST_NAME = 60
_DESCRIPTION = """\
Say what a command of yours gains. In the lab it runs on stock and on patched Xen and Linux in turn.
On a Xen host it runs with the page-table cache off and on, or with --against stock in two boots."""
_EPILOG = """\
examples:
  pibooster measure --copy myproject -- 'cd myproject && ./build.sh'
  pibooster measure --copy job.sh --package jq --fetch out.json --domu -- ./job.sh
  pibooster measure --copy job.sh --against pvh,native -- ./job.sh

exit status: 0 measured, 1 the command or the machine failed, 2 bad usage, 130 interrupted
"""


def _warmups(text: str) -> int:
    return 0 if text == "0" else options.repeats(text)


def register(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND [ARG ...]"
    parser.description, parser.epilog = _DESCRIPTION, _EPILOG
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("command", nargs="+", metavar="COMMAND", help="a single word is run by /bin/sh")

    add = parser.add_argument_group("files (repeat for more)").add_argument
    options.add_copy_option(add)
    packages.add_option(add)
    add(
        "--fetch",
        action="append",
        default=[],
        metavar="PATH",
        help=f"bring a file or folder back from each measured run, to the result's {FILES_FOLDER}/",
    )

    add = parser.add_argument_group("runs").add_argument
    add(
        "--against",
        type=options.names(_SIDES),
        action="extend",
        default=[],
        metavar="SIDES",
        help="add pvh, native, or in the lab cache. On a host, stock, pvh and native each take a boot",
    )
    add("--repeats", type=options.repeats, default=3, metavar="N", help="measured runs a side (default: 3)")
    add("--warmups", type=_warmups, default=1, metavar="N", help="unmeasured runs before each (default: 1)")
    add(
        "--timeout", type=positive_number, default=600.0, metavar="SECONDS", help="for one run (default: 600)"
    )
    options.add_output_option(add)

    add = parser.add_argument_group("where to run").add_argument
    options.add_site_option(add)
    add("--domu", action="store_true", help="lab: in a PV DomU with PCI passthrough, not in Dom0")
    add("--dom0-iommu", choices=DOM0_IOMMU_MODES, help="lab: Dom0's IOMMU mode (default: strict)")
    add("--mitigations", action="store_true", help="lab: leave the speculation mitigations on")
    add(
        "--memory",
        type=positive_int,
        metavar="MIB",
        help=f"lab: more than Dom0's {LabConfig.dom0_memory_mb} or a DomU's {DomuConfig.memory_mb}",
    )
    add("--xen-release", choices=XEN_SUITES, help=f"lab: default {DEFAULT_XEN}")
    add("--linux-release", choices=LINUX_SUITES, help=f"lab: default {DEFAULT_LINUX}")
    add("--iommu", choices=IOMMUS, help="lab: the emulated IOMMU (default: vtd, or amd against pvh)")
    options.add_guest_options(add)
    parser.set_defaults(run=_run)


def _machine(args: argparse.Namespace) -> Provider:
    where = args.on or options.default_site()
    other = "host" if where == "lab" else "lab"
    for name in _OPTIONS[other]:
        if getattr(args, name):
            raise UsageError(
                f"{options.flag(name)} has no meaning with --on {where}; drop it, or add --on {other}"
            )
    if where == "host":
        if "cache" in args.against:
            raise UsageError("on a host, the cache's own gain is what is measured without --against")
        kind = RebootedHost if args.against else CacheSwitchingHost
        host = kind(HostOptions(guest=args.guest, guest_shell=args.guest_shell))
        if "native" in args.against and host.domain == "domu":
            raise UsageError("there is no DomU without Xen; drop native from --against")
        return host
    if "cache" in args.against and args.dom0_iommu == "relaxed" and not args.domu:
        raise UsageError("a relaxed Dom0 has no cache; drop cache from --against")
    if "pvh" in args.against:
        if args.iommu == "vtd":
            raise UsageError("only the AMD machine runs PVH, and all sides must share one; drop --iommu vtd")
        args.iommu = "amd"
    least = DomuConfig.memory_mb if args.domu else LabConfig.dom0_memory_mb
    if args.memory and args.memory < least:
        raise UsageError(f"--memory can only add to the {least} MiB that this domain has")
    names = ("xen_release", "linux_release", "iommu")
    return LabMachine(**{name: value for name in names if (value := getattr(args, name))})


def _suite(args: argparse.Namespace, task: UserCommand, machine: Provider) -> Suite:
    # Recorded with every step, so that `compare` warns of runs that did unlike work.
    settings: dict[str, int | str] = {
        "command": shlex.quote(describe(task.command)),
        "copy": ",".join(parcel.name for parcel in task.parcels),
        "packages": ",".join(args.package),
        "warmups": task.warmups,
    }
    suite = Suite(
        NAME,
        "a command of yours",
        task.step,
        groups=tuple(dict.fromkeys((Group.BASELINE, Group.PATCHED, *map(_SIDES.__getitem__, args.against)))),
        scenarios=("unknown",),  # a real DomU can't see how Xen was booted
        repeats=Setting.fixed(args.repeats),
        settings={name: Setting.fixed(value) for name, value in settings.items() if value != ""},
    )
    if not isinstance(machine, LabMachine):
        return suite
    like = LabConfig(linux="stock", xen_release=machine.xen_release, linux_release=machine.linux_release)
    overlay = packages.installed(args.package, like)
    return replace(
        suite,
        domains=("domu" if args.domu else "dom0",),
        scenarios=((args.dom0_iommu or "strict") + "+mitigations" * args.mitigations,),
        platform=Platform(
            icount=True,
            profiled=True,
            xen_counters=True,
            memory_mb=args.memory or 0,
            adjust_lab=lambda config, place: probe.with_probe(replace(config, root_overlay=overlay), place),
        ),
    )


def _run(args: argparse.Namespace) -> int:
    command: Command = args.command[0] if len(args.command) == 1 else args.command
    if not args.command[0].strip():
        raise UsageError("the command is empty; name one after --")
    machine = _machine(args)
    parcels = [Parcel(path) for path in args.copy]
    require_distinct("--copy", (parcel.name for parcel in parcels))
    require_distinct("--fetch", (PurePosixPath(path).name for path in args.fetch))
    folder = args.output or new_run_path(RUNS_DIR, NAME)
    task = UserCommand(command, folder, args.timeout, args.warmups, parcels, args.fetch)
    suite = _suite(args, task, machine)
    if isinstance(machine, RebootedHost):
        if _this_boot(args, folder, suite, machine):
            _answer(folder, describe(command))
        return 0
    try:
        plan = plan_for(suite, machine)
    except PiBoosterError as error:
        raise PiBoosterError(
            f"{error}; --against stock compares two boots of a Xen host, and --on lab two in an emulator"
        ) from error
    with (
        machine.reserved(),
        RunWriter.create(folder, profile=NAME, plan={"steps": [*map(asdict, plan.steps)]}) as writer,
    ):
        _carry_out(plan, suite, machine, writer)
    _answer(folder, describe(command))
    return 0


def _carry_out(plan: Plan, suite: Suite, machine: Provider, writer: RunWriter) -> None:
    try:
        Runner(plan, {NAME: suite}, machine, writer, note, stop_at_failure=True).run()
    except PiBoosterError as error:
        raise PiBoosterError(f"{error}\n{_what_is_kept(plan, writer)}") from error
    except (KeyboardInterrupt, SystemExit):
        print(_what_is_kept(plan, writer), file=sys.stderr)
        raise


def _this_boot(args: argparse.Namespace, folder: Path, suite: Suite, machine: RebootedHost) -> bool:
    """Measure the side that this boot is, and say what comes next. Return whether that was the last."""
    task = {name: setting.quick for name, setting in suite.settings.items()} | {
        "sides": ",".join(sorted(suite.groups)),
        "repeats": args.repeats,
        "domain": args.guest or str(machine.domain),
        "directory": "(fresh copies)" if args.copy or args.guest else os.getcwd(),
    }
    begun = across_boots.begun(folder, task)
    plan = plan_for(suite, machine)
    if begun:
        plan = replace(plan, steps=tuple(replace(key, scenario=begun.plan["scenario"]) for key in plan.steps))
    done = {step.key for step in begun.steps} if begun else set()
    left = [key for key in plan.steps if key not in done]
    lacks = {key: machine.lacks(Boot(key.group, key.domain, key.scenario, suite.platform)) for key in left}
    # The first boot sets the conditions, which only a PV one has.
    now = [key for key in left if not lacks[key] and (begun or key.group in (Group.BASELINE, Group.PATCHED))]
    if left and not now:
        raise PiBoosterError(
            f"this boot is no side that is still to be measured: {left[0].group} needs {lacks[left[0]]}\n"
            + _next_steps(args, folder, left, machine)
        )
    header = {
        across_boots.TASK: task,
        "scenario": plan.steps[0].scenario,
        "steps": [*map(asdict, plan.steps)],
    }
    with (
        machine.reserved(),
        RunWriter.resume(folder) if begun else RunWriter.create(folder, profile=NAME, plan=header) as writer,
    ):
        _carry_out(replace(plan, steps=tuple(now)), suite, machine, writer)
    if left := [key for key in left if key not in now]:
        print(f"The side {now[0].group} is measured, and kept in {folder}.")
        print(_next_steps(args, folder, left, machine))
    return not left


def _next_steps(
    args: argparse.Namespace, folder: Path, left: Sequence[StepKey], machine: RebootedHost
) -> str:
    words = ["sudo", "pibooster", "measure", "--on", "host", "-o", str(folder.absolute())]
    for name in _REPEATED:
        given = getattr(args, name)
        for value in given if isinstance(given, list) else [given] * (given is not None):
            words.append(f"{options.flag(name)}={value}")
    again = f"cd {shlex.quote(os.getcwd())} && {shlex.join([*words, '--', *args.command])}"
    return f"Next, boot {across_boots.next_boot(left, machine.pvh_dom0)}\nThen run: {again}"


def _what_is_kept(plan: Plan, writer: RunWriter) -> str:
    done = [key for key in plan.steps if writer.is_done(key)]
    if not done:
        return "No run had finished, so there is no sample."
    kept = f"{len(done)} of {len(plan.steps)} runs had finished, and {writer.path} keeps their samples"
    both = len({key.group for key in done}) > 1
    return f"{kept}: see `pibooster bench compare {shlex.quote(str(writer.path))}`" if both else f"{kept}."


def _answer(folder: Path, command: str) -> None:
    [experiment] = experiments([load_run(folder)])
    intervals = importlib.util.find_spec("scipy") is not None
    comparison = compare(experiment, intervals=intervals)
    subject = f"`{command}`" if len(command) <= _LONGEST_NAME else "your command"
    print(
        "\n".join(
            [printable(command_answer.sentence(comparison, subject)), *command_answer.details(comparison)]
        ),
        as_text(command_answer.table(comparison)),
        sep="\n\n",
    )
    print(flush=True)
    if save_plot(folder / PLOT, lambda: _plot(comparison)):
        print(f"Plot: {folder / PLOT}")
    print(f"Samples: {folder}\nThe command's output: {folder / OUTPUT_FOLDER}")
    if (folder / FILES_FOLDER).exists():
        print(f"Its files: {folder / FILES_FOLDER}")
    sys.stdout.flush()
    for remark in comparison.warnings:
        warn(printable(remark))
    if not intervals:
        warn("nothing is tested for significance, because the Python module scipy is not installed")


def _plot(comparison: Comparison) -> bytes:
    from pibooster_bench.report.outputs import plots
    from pibooster_bench.report.sections import own_command

    return plots.draw(*own_command.panels(comparison))
