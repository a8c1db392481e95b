# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster bench run`."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from pibooster.arguments import positive_int
from pibooster.errors import PiBoosterError, UsageError
from pibooster.host.machine import Machine
from pibooster.lab.config import DOM0_TYPES
from pibooster_bench.commands import options
from pibooster_bench.machines.host import HostMachine, HostOptions
from pibooster_bench.machines.lab import LabMachine
from pibooster_bench.machines.load import BUSY_STATES
from pibooster_bench.machines.system import Provider
from pibooster_bench.results import StepKey
from pibooster_bench.results.folder import RUNS_DIR, RunWriter, new_run_path
from pibooster_bench.results.groups import DOMAINS, GROUPS, SCENARIOS
from pibooster_bench.running.forecast import Forecast
from pibooster_bench.running.plan import BUSY, Plan, Selection, all_settings, make_plan
from pibooster_bench.running.runner import Runner
from pibooster_bench.suite import PROFILES
from pibooster_bench.suites.catalog import CATALOG, SETS

_OPTIONS = {
    "lab": ("xen_release", "linux_release", "iommu", "cpus", "dom0_type"),
    "host": tuple(field.name for field in fields(HostOptions)),
}
#: With those of `_OPTIONS`, all that a resumed run takes from its folder instead.
_CHOICES = ("profile", "suite", "group", "domain", "scenario", "repeats", "duration", "busy_state", "set")


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected SUITE.NAME=VALUE, not {text!r}")
    return name, value


def register(parser: argparse.ArgumentParser) -> None:
    parser.description = "Run the benchmarks, in the lab or on this Xen host, and keep every sample."
    parser.epilog = "exit status: 0 every step finished, 1 some did not (resume the run), 2 bad usage"
    add = parser.add_argument_group("what to run (lists take commas)").add_argument
    add("--profile", choices=PROFILES, help="quick (the default), or the paper's full durations")
    for option, choices, summary in (
        ("--suite", [*CATALOG, *SETS], f"suites, or the sets {', '.join(SETS)} (default: all)"),
        ("--group", GROUPS, f"{', '.join(GROUPS)} (default: each suite's own)"),
        ("--domain", DOMAINS, "the one measured: dom0 or domu (default: each suite's own)"),
        ("--scenario", SCENARIOS, ", ".join(SCENARIOS)),
    ):
        add(option, type=options.names(choices), action="extend", metavar="NAMES", help=summary)
    add("--repeats", type=options.repeats, metavar="N", help="boots per group")
    add(
        "--duration", type=positive_int, metavar="SECONDS", help="for each suite that has a `seconds` setting"
    )
    add("--busy-state", choices=BUSY_STATES, help="the background load (quick: process; paper: firefox)")
    add(
        "--set",
        type=_assignment,
        action="append",
        metavar="SUITE.NAME=VALUE",
        help="change a setting; `all` stands for every suite that has it",
    )
    add("--list", action="store_true", help="show the suites and their settings, and stop")
    add(
        "--dry-run",
        action="store_true",
        help="show the boots, their steps and the time that they take, and stop",
    )

    add = parser.add_argument_group("where the results go").add_mutually_exclusive_group().add_argument
    options.add_output_option(add)
    add("--resume", type=Path, metavar="FOLDER", help="finish this run, with the options that it began with")

    add = parser.add_argument_group("where to run").add_argument
    options.add_site_option(add)
    add("--xen-release", metavar="RELEASE", help="lab: 4.17 (the default) or 4.20")
    add("--linux-release", metavar="RELEASE", help="lab: 6.12 (the default) or 7.3")
    add("--iommu", choices=("vtd", "amd"), help="lab: the emulated IOMMU (default: vtd)")
    add("--dom0-type", choices=DOM0_TYPES, help="lab: pv (the default), or pvh with --iommu amd")
    add("--cpus", type=positive_int, metavar="N", help="lab: CPUs, except where instructions are counted")
    add("--disk-dir", metavar="FOLDER", help="host: a folder on the disk under test, for a temporary file")
    add("--peer", metavar="ADDRESS", help="host: a machine of yours that runs netserver")
    options.add_guest_options(add)
    parser.set_defaults(run=_run)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _site(args: argparse.Namespace) -> dict[str, Any]:
    """Where to run, in the form in which the run stores it."""
    where = args.on or options.default_site()
    given = {name: value for names in _OPTIONS.values() for name in names if (value := getattr(args, name))}
    if foreign := [name for name in given if name not in _OPTIONS[where]]:
        raise UsageError(f"{options.flag(foreign[0])} has no meaning with --on {where}")
    if where == "host" and Machine().platform().role == "domu" and not args.scenario:
        raise UsageError("a DomU can't see how Xen was booted; say so with --scenario")
    return {"on": where, "options": given}


def _machine(site: Mapping[str, Any]) -> Provider:
    if site["on"] == "host":
        return HostMachine(HostOptions(**site["options"]))
    return LabMachine(**site["options"])


def _selection(args: argparse.Namespace) -> Selection:
    overrides = dict(args.set or ())
    if args.busy_state:
        overrides[f"{BUSY}.state"] = args.busy_state
    return Selection(
        profile=args.profile or "quick",
        suites=[suite for name in args.suite or () for suite in SETS.get(name, (name,))],
        groups=args.group or (),
        domains=args.domain or (),
        scenarios=args.scenario or (),
        repeats=args.repeats,
        duration=args.duration,
        overrides=overrides,
    )


def _list() -> None:
    for name, settings in all_settings(CATALOG).items():
        if suite := CATALOG.get(name):
            print(f"{name}: {suite.summary}")
            print(f"  groups {','.join(suite.groups)}; in {','.join(suite.domains)}; ", end="")
            print(
                f"{','.join(suite.scenarios)}; repeats {suite.repeats.quick} (paper: {suite.repeats.paper})"
            )
        else:
            print(f"{name}: the background load of the suites that have one")
        for key, setting in settings.items():
            paper = "" if setting.paper == setting.quick else f" (paper: {setting.paper})"
            print(f"  {f'{key}={setting.quick}{paper}':40} {setting.help}")


def _run(args: argparse.Namespace) -> int:
    if args.list:
        _list()
        return 0
    if args.resume:
        return _resume(args)
    site, selection = _site(args), _selection(args)
    machine = _machine(site)
    plan, left_out = make_plan(selection, CATALOG, machine)
    for line in left_out:
        _say(f"Left out: {line}")
    if not plan.steps:
        raise PiBoosterError("nothing is left to run; the lines above say why")
    if args.dry_run:
        for boot, keys in plan.boots(CATALOG):
            suites = " ".join(key.suite for key in keys)
            print(f"repeat {keys[0].repeat + 1}, {boot.group}, {boot.domain}, {boot.scenario}: {suites}")
        sys.stdout.flush()
        _forecast(plan, machine, lambda _: False)
        return 0
    path = args.output or new_run_path(RUNS_DIR, selection.profile)
    with (
        machine.reserved(),
        RunWriter.create(path, profile=selection.profile, plan={**site, **plan.to_json()}) as writer,
    ):
        return _carry_out(plan, machine, writer)


def _resume(args: argparse.Namespace) -> int:
    for name in (*_CHOICES, "on", "dry_run", *_OPTIONS["lab"], *_OPTIONS["host"]):
        if getattr(args, name):
            raise UsageError(f"a run resumes as it began; drop {options.flag(name)}, or start a new run")
    with RunWriter.resume(args.resume) as writer:
        if writer.profile not in PROFILES:
            raise PiBoosterError(f"`pibooster bench run` did not make {args.resume}, and can't resume it")
        plan = Plan.from_json(writer.plan, CATALOG)
        where, given = str(writer.plan.get("on")), writer.plan.get("options")
        if where not in _OPTIONS or not isinstance(given, dict) or given.keys() - _OPTIONS[where]:
            raise PiBoosterError(f"the run in {args.resume} doesn't say where it ran; start a new run")
        machine = _machine(writer.plan)
        with machine.reserved():
            return _carry_out(plan, machine, writer)


def _forecast(plan: Plan, machine: Provider, is_done: Callable[[StepKey], bool]) -> Forecast:
    lab = isinstance(machine, LabMachine)
    forecast = Forecast(plan, CATALOG, is_done, lab=lab)
    if not all(map(is_done, plan.steps)):
        _say(f"This takes {forecast.text}{', once Xen and Linux are built' * lab}")
    return forecast


def _carry_out(plan: Plan, machine: Provider, writer: RunWriter) -> int:
    path = shlex.quote(str(writer.path))
    resume = f"`pibooster bench run --resume {path}`"
    _say(f"Results go to {writer.path}")
    forecast = _forecast(plan, machine, writer.is_done)
    try:
        unfinished = Runner(plan, CATALOG, machine, writer, _say, forecast=forecast).run()
    except (KeyboardInterrupt, SystemExit, PiBoosterError):
        _say(f"The finished steps are kept; {resume} does the rest")
        raise
    if unfinished:
        raise PiBoosterError(
            f"{len(unfinished)} of {len(plan.steps)} steps did not finish; {resume} retries them"
        )
    if len({key.group for key in plan.steps}) == 1:
        _say(f"Finished. `pibooster bench report {path}` shows the results")
    else:
        _say(
            f"Finished. `pibooster bench compare {path}` and `pibooster bench report {path}` show the results"
        )
    return 0
