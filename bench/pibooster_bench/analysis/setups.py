# SPDX-License-Identifier: GPL-2.0-only
"""Finds the differences between set-ups that would spoil a comparison."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from pibooster.host import boot_options
from pibooster_bench.analysis.dataset import ANY, Experiment, is_native
from pibooster_bench.results import Step
from pibooster_bench.results.groups import GROUPS

# Boot parameters that make a group what it is, or that change from boot to boot and affect nothing.
_IGNORED_PARAMETERS = {"xen_ptcache", "xen_pv_fastpath", "BOOT_IMAGE", "placeholder"}
# Details that name the group's own binaries.
_PER_GROUP_DETAILS = {"xen-build"}


def differences(experiment: Experiment) -> list[str]:
    """One sentence for each fact in which the steps differ, apart from what their groups stand for."""
    found = list(_disagreements((step, _conditions(step)) for step in experiment.steps))
    for steps in experiment.groups.values():
        builds = (
            (s, {"Xen patches": s.setup.xen_patch_hash, "Linux patches": s.setup.linux_patch_hash})
            for s in steps
        )
        found += _disagreements(builds)
    if len({step.key.scenario == ANY for step in experiment.steps}) > 1:
        found.append("an imported file records too little of its set-up to be checked against a run's")
    return found


def _conditions(step: Step) -> dict[str, str]:
    setup = step.setup
    details = {name: value for name, value in setup.details.items() if name not in _PER_GROUP_DETAILS}
    facts = {
        "platform": "emulated" if setup.emulated else "not emulated",
        "machine": setup.machine,
        "number of CPUs": str(setup.cpus or ""),
        "Linux version": setup.linux_version,
    }
    if is_native(step.key.group):  # it differs from the others in all that has to do with Xen
        return facts
    group = GROUPS.get(step.key.group)
    facts |= {
        "domain": step.key.domain,
        "scenario": step.key.scenario,
        "Xen version": setup.xen_version,
        "IOMMU": setup.iommu,
    }
    if group and group.pvh:  # its command lines are what makes it so
        return facts | details
    return {
        **facts,
        "IOMMU mode": "" if group and group.relaxed else setup.iommu_mode,
        "Xen command line": _parameters(setup.xen_cmdline, boot_options.xen_other_parameters),
        "Linux command line": _parameters(setup.linux_cmdline, boot_options.linux_parameters),
        **details,
    }


def _parameters(cmdline: str, parse: Callable[[str], list[boot_options.Parameter]]) -> str:
    """A command line in one spelling. Only among a parameter's own values does the order matter."""
    parameters = reversed(dict.fromkeys(reversed(parse(cmdline))))  # of equal ones, the last
    words = (
        name if value is None else f"{name}={value}"
        for name, value in sorted(parameters, key=lambda parameter: parameter.name)
        if name not in _IGNORED_PARAMETERS
    )
    return " ".join(words) or ("(none)" if cmdline else "")


def _disagreements(facts: Iterable[tuple[Step, Mapping[str, str]]]) -> Iterator[str]:
    """An empty value is unknown, and disagrees with nothing."""
    holders: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for step, values in facts:
        for name, value in values.items():
            if value and step.key.group not in holders[name][value]:
                holders[name][value].append(step.key.group)
    for name, groups in holders.items():
        if len(groups) > 1:
            sides = "; ".join(f"{value!r} in {', '.join(names)}" for value, names in groups.items())
            yield f"unlike set-ups, {name}: {sides}"
