# SPDX-License-Identifier: GPL-2.0-only
"""Joins runs and foreign result files, and sorts their steps into what may be compared."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pibooster_bench.readers import read_file
from pibooster_bench.results import Group, Run, Setup, Step, StepKey
from pibooster_bench.results.folder import HEADER_FILE, STEPS_FILE, find_runs, is_run, load_run
from pibooster_bench.results.groups import GROUPS

ANY = ""  # the domain and scenario of a foreign file, which doesn't record them
_LONGEST_COMMAND = 60


@dataclass(frozen=True)
class Experiment:
    """The steps of one suite in one domain and scenario, by group."""

    suite: str
    domain: str
    scenario: str
    groups: Mapping[str, Sequence[Step]]
    #: What `measure` ran, where that tells this experiment from another.
    command: str = ""
    #: The kind of domain whose back ends were measured, if the suite has a choice.
    server: str = ""

    @property
    def place(self) -> str:
        """The domain, as it is written."""
        return {"dom0": "Dom0", "domu": "DomU"}.get(self.domain, self.domain)

    @property
    def conditions(self) -> str:
        return ", ".join(filter(None, (self.server or self.place, *self.scenario.split("+"))))

    @property
    def title(self) -> str:
        name = f"{self.suite} “{self.command[:_LONGEST_COMMAND]}”" if self.command else self.suite
        return f"{name} ({self.conditions})" if self.conditions else name

    @property
    def steps(self) -> list[Step]:
        return [step for steps in self.groups.values() for step in steps]

    @property
    def emulated(self) -> bool:
        return any(step.setup.emulated for step in self.steps)


def load_folders(paths: Iterable[Path]) -> list[Run]:
    """The runs in or below `paths`, each once, in an order that depends on nothing but the runs."""
    folders = {folder.resolve(): folder for path in paths for folder in find_runs(path)}
    return sorted(map(load_run, folders.values()), key=lambda run: (run.created, run.name))


def load_input(path: Path) -> list[Run]:
    """A run, a folder of runs, or a foreign file as a run whose one group has the file's name."""
    if path.name in (HEADER_FILE, STEPS_FILE) and is_run(path.parent):
        path = path.parent
    if path.is_dir():
        return load_folders([path])
    imported = read_file(path)
    key = StepKey(imported.suite, path.stem, domain=ANY, scenario=ANY)
    step = Step(key, Setup(emulated=False, details=imported.details), imported.samples, imported.warnings)
    return [Run(path.name, steps=(step,))]


def regroup(run: Run, group: str) -> Run:
    """`run` as the group `group`. If it has several groups, they become `group/NAME`."""
    several = len({step.key.group for step in run.steps}) > 1
    steps = (
        replace(step, key=replace(step.key, group=f"{group}/{step.key.group}" if several else group))
        for step in run.steps
    )
    return replace(run, steps=tuple(steps))


def group_names(runs: Iterable[Run]) -> list[str]:
    """In the order in which they first appear."""
    return list(dict.fromkeys(step.key.group for run in runs for step in run.steps))


def work_of(step: Step) -> str:
    """The command that `measure` ran and the files that it had, as recorded. Empty for any other step."""
    settings = step.setup.details.get("settings", "")
    if not settings.startswith("command="):
        return ""
    return re.sub(r"( packages=\S*)? warmups=\d+$", "", settings)


def command_of(step: Step) -> str:
    words = shlex.shlex(work_of(step), posix=True)
    words.whitespace_split, words.commenters = True, ""
    with contextlib.suppress(ValueError):
        return (words.get_token() or "").removeprefix("command=")
    return ""


def server_of(step: Step) -> str:
    """The kind of domain that served the guests of `back-ends`. Empty for any other step."""
    settings = re.match(r"server=(\w+) devices=(\w+)", step.setup.details.get("settings", ""))
    if not settings:
        return ""
    kind, devices = settings.groups()
    dom0 = "PVH Dom0" if "dom0=pvh" in step.setup.xen_cmdline.split() else "PV Dom0"
    if kind == "dom0":
        return dom0
    device = " with a device" if devices == "yes" and kind != "pvh" else ""
    return f"{kind.upper()} driver domain{device}, {dom0}"


def experiments(
    runs: Iterable[Run], baseline: str = Group.BASELINE, *, across_commands: bool = False
) -> list[Experiment]:
    """Pool the steps of `runs` by suite, domain and scenario.

    Unless `across_commands`, steps that differ in `work_of` or in `server_of` stay apart too.
    """
    pools: dict[tuple[str, str, str], list[Step]] = defaultdict(list)
    seen: dict[StepKey, list[Step]] = defaultdict(list)
    for run in runs:
        for step in run.steps:
            if step not in seen[step.key]:  # a copy of a run is not a repeat of it
                seen[step.key].append(step)
                work, server = ("", "") if across_commands else (work_of(step), server_of(step))
                pools[step.key.suite, work, server].append(step)
    counts = Counter(suite for suite, _, _ in pools)
    return [
        replace(found, command=command_of(steps[0]) if counts[suite] > 1 else "", server=server)
        for (suite, _, server), steps in sorted(pools.items(), key=lambda pool: pool[0][0])
        for found in _split(suite, steps, baseline)
    ]


def _split(suite: str, steps: Sequence[Step], baseline: str) -> Iterator[Experiment]:
    """Native Linux and foreign files have no scenario of their own, so they join each of the others."""
    shared = []
    places: dict[tuple[str, str], list[Step]] = defaultdict(list)
    for step in steps:
        if is_native(step.key.group) or step.key.scenario == ANY:
            shared.append(step)
        else:
            places[step.key.domain, step.key.scenario].append(step)
    with_baseline = [place for place, own in places.items() if any(s.key.group == baseline for s in own)]
    for place in sorted(places) or [(ANY, ANY)]:
        members = [*places[place], *shared]
        if len(with_baseline) == 1 and place not in with_baseline:
            # The only baseline there is. Its unlike set-up is reported with the comparison.
            members += [step for step in places[with_baseline[0]] if step.key.group == baseline]
        groups: dict[str, list[Step]] = defaultdict(list)
        for step in members:
            groups[step.key.group].append(step)
        yield Experiment(suite, *place, {name: groups[name] for name in sorted(groups, key=_group_rank)})


def is_native(group: str) -> bool:
    return group in GROUPS and not GROUPS[group].xen


def _group_rank(group: str) -> int:
    """Known groups sort in their own order. The others follow, in the order in which they came."""
    known = list(GROUPS)
    return known.index(group) if group in known else len(known)
